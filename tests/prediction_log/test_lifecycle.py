"""Real workers and MinIO: the loop from drift to promotion."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from barocard import Registry, RegScore
from support.cards import make_synthetic_clinic
from support.cli import run_cli
from support.prediction_log import LogFixture, name_outcomes
from support.server import run_server, sum_metric, wait_until

pytestmark = pytest.mark.slow

MARKER = "73173173"  # stands for a patient value, which only the private key may reveal
BATCH_SIZE = 25


def post_shifted_batch(client, seed):
    """Score older patients, whose pressure is 6 above what the training data would suggest."""
    X, y = make_synthetic_clinic(BATCH_SIZE, 100 + seed)
    ages = np.minimum(X.age + 30, 89)
    y = y + 6 + 15 * ((ages >= 60) & (X.age < 60))
    ids = [f"{MARKER}-{seed}-{index}" for index in range(BATCH_SIZE)]
    records = X.assign(age=ages, id=ids).to_dict("records")
    response = client.post("/v1/models/clinic/predict", json={"records": records})
    return response, name_outcomes(response, y)


def post_until_both_workers_respond(post):
    """Call `post` concurrently, which spreads its connections, and return all its results."""
    results = []
    with ThreadPoolExecutor(4) as pool:
        while len({response.headers["x-request-id"][:12] for response, _ in results}) < 2:
            assert len(results) < 400
            results += pool.map(post, range(len(results), len(results) + 8))
    return results


def post_outcomes(client, outcomes):
    body = {"outcomes": outcomes}
    return client.post("/v1/models/clinic@1/outcomes", json=body).raise_for_status(), outcomes


def compute_drift(client, feature):
    """Return the total variation distance between the served and the training histogram."""
    samples = [
        sample
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.labels.get("feature") == feature
    ]
    counts, shares = (
        pd.Series({sample.labels["bin"]: sample.value for sample in samples if sample.name == name})
        for name in ("barocard_feature_bins_total", "barocard_feature_training_share")
    )
    return (counts / counts.sum() - shares).abs().sum() / 2


def test_drift_leads_to_refit_shadow_promotion_and_replay(tmp_path, minio):
    registry = Registry(minio.url)
    card = RegScore(3, flag=">120").fit(*make_synthetic_clinic()).card_
    registry.promote(registry.publish(card, "clinic"))
    log = LogFixture(tmp_path, "s3://models/log")
    registry_option = ["--registry", registry.location]
    table_path = tmp_path / "served.csv"
    variables = log.variables | {"BAROCARD_POLL_SECONDS": "0.2"}

    with run_server(tmp_path, registry, 2, {"connection": "close"}, **variables) as client:
        # Serve a shifted population, and see the drift.
        visits = post_until_both_workers_respond(lambda seed: post_shifted_batch(client, seed))
        record_count = len(visits) * BATCH_SIZE
        wait_until(lambda: sum_metric(client, "records_total") == record_count)
        assert compute_drift(client, "age") > 0.2
        assert compute_drift(client, "smoker") < 0.2

        # Post outcomes twice. The first batch goes to both workers at once.
        post_until_both_workers_respond(lambda _: post_outcomes(client, visits[0][1]))
        for _, outcomes in visits[:8] * 2:
            post_outcomes(client, outcomes)
        # The first batch is split between the workers, which count it with their next block.
        assert 7 * BATCH_SIZE <= sum_metric(client, "outcomes_total") <= 8 * BATCH_SIZE

        # Export, refit, and put the result in shadow.
        assert len(log.export("clinic")) == record_count
        run_cli("log", "export", "clinic", "--out", table_path, *log.options)
        assert pd.read_csv(table_path)["pressure"].count() == 8 * BATCH_SIZE
        run_cli("refit", "clinic", table_path, "--out", tmp_path / "refit", *registry_option)
        registry.promote(registry.publish(tmp_path / "refit", "clinic"), "shadow")

        def serve_until_shadow_has_scored():
            _, outcomes = post_shifted_batch(client, next(seeds))
            post_outcomes(client, outcomes)
            return sum_metric(client, "shadow_records_total", shadow="2") >= 4 * BATCH_SIZE

        # Later outcomes judge both versions.
        seeds = iter(range(1000, 2000))
        wait_until(serve_until_shadow_has_scored)
        assert sum_metric(client, "shadow_difference_total", direction="higher") > 0
        wait_until(lambda: log.export("clinic")["barocard_shadow_estimate"].count() >= 100)
        judged = log.export("clinic").dropna(subset="barocard_shadow_estimate")
        production_error = (judged["barocard_estimate"] - judged["pressure"]).abs().mean()
        shadow_error = (judged["barocard_shadow_estimate"] - judged["pressure"]).abs().mean()
        assert shadow_error < production_error / 2

        # Promote through the gate, on rows that the refit did not see.
        judged.to_parquet(tmp_path / "judged.parquet")
        run_cli(
            "promote", "clinic@shadow", "--table", tmp_path / "judged.parquet", *registry_option
        )
        wait_until(lambda: client.get("/v1/models/clinic").json()["version"] == 2)
        metrics_text = client.get("/metrics").text

    # Replay a request from before the promotion.
    response = visits[0][0]
    request_id = response.headers["x-request-id"]
    output = run_cli("log", "replay", request_id, "--json", *registry_option, *log.options).stdout
    replay = json.loads(output)
    assert replay["version"] == 1
    assert replay["agrees"]
    assert [record["prediction"] for record in replay["records"]] == response.json()["predictions"]

    assert MARKER not in metrics_text
    assert MARKER not in (tmp_path / "log").read_text()
    stored_paths = [path for path in (minio.directory / "data/models").rglob("*") if path.is_file()]
    assert not [path for path in stored_paths if MARKER.encode() in bytes(path) + path.read_bytes()]
