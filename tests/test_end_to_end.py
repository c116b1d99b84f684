"""Train, publish, promote and score on real patients, through every interface."""

import io
import json

import pandas as pd
import pytest

from barocard import RegScore, load
from support.cards import sum_decimals
from support.cli import BIN, run_cli
from support.server import run_server_command

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rules", [5, 20])
def test_nhanes_estimates_match_across_interfaces(tables, tmp_path, monkeypatch, rules):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAROCARD_REGISTRY", "registry")
    table = pd.read_csv(tables / "nhanes_sbp.csv", keep_default_na=False, na_values=[""])
    train, test = table[table.index % 5 != 0], table[table.index % 5 == 0]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)

    with run_server_command(tmp_path / "log", BIN / "barocard", "serve") as client:
        options = ["--target", "BPSysAve", "--flag", ">=140", "--rules", rules, "--out", "card"]
        run_cli("train", "train.csv", *options)
        run_cli("promote", run_cli("publish", "card", "sbp").stdout.strip())
        body = {"records": json.loads(test.to_json(orient="records"))}
        response = client.post("/v1/models/sbp/predict", json=body).raise_for_status()
    http_rows = pd.DataFrame(response.json()["predictions"])
    cli_rows = pd.read_csv(io.StringIO(run_cli("predict", "sbp", "test.csv").stdout))
    model = RegScore(rules, flag=">=140").fit(train.drop(columns="BPSysAve"), train.BPSysAve)

    estimates = http_rows.estimate.tolist()
    assert estimates == cli_rows.estimate.tolist() == model.predict(test).tolist()
    assert estimates == load("sbp").predict(test).estimate.tolist()
    assert estimates == [
        sum_decimals(row.baseline, *(item["points"] for item in row.contributions))
        for row in http_rows.itertuples()
    ]

    flagged = http_rows.flag.eq(True)
    is_positive = test.BPSysAve.to_numpy() >= 140
    assert flagged.tolist() == cli_rows.flag.eq(True).tolist()
    assert flagged[is_positive].mean() >= 0.6
    assert flagged[~is_positive].mean() < 0.5
    if rules == 20:  # the small card may use only columns without missing values
        assert any("unknown" in item["rule"] for row in http_rows.contributions for item in row)
