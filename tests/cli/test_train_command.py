import json

import numpy as np
import pytest

from barocard import IntervalCodedScore, RegScore, load
from support.cards import FIELDS
from support.cli import run_cli

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("clinic")]


def run_train(*options, table="clinic.csv", status=0):
    return run_cli("train", table, "--target", "pressure", "--out", "card", *options, status=status)


@pytest.fixture
def binary_target(clinic):
    """Replace the target in clinic.csv with two classes."""
    X, y = clinic
    X.assign(pressure=np.where(y > 118, "Yes", "No")).to_csv("clinic.csv", index=False)


def test_train_matches_python_api(clinic, tmp_path):
    X, y = clinic
    visits = X.assign(pressure=y, patient=X.index // 3, leak=y)
    visits.to_csv("clinic.csv", index=False)

    result = run_train(
        "--rules", 4, "--flag", ">120", "--group", "Patient", "--ignore", "leak", "--seed", 3
    )

    estimator = RegScore(4, flag=">120", random_state=3).fit(X, y, visits.patient)
    assert load("card") == estimator.card_
    assert result.stdout == run_cli("show", "card").stdout == f"{estimator.card_}\n"
    assert (tmp_path / "card/schema.json").read_text("utf-8") == estimator.schema_.to_json()


def test_train_european_csv_gives_same_card(clinic, tmp_path):
    X, y = clinic
    text = X.assign(pressure=y).to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "eu.csv").write_bytes(f"\ufeffKlinik;;;;\r\n\r\n{text};;;;\r\n".encode())

    run_train(table="eu.csv")

    assert load("card") == RegScore().fit(X, y).card_


def test_train_workbook_gives_same_card(clinic):
    X, y = clinic
    X.assign(pressure=y).to_excel("clinic.xlsx", index=False, startrow=1)

    run_train(table="clinic.xlsx")

    assert load("card") == RegScore().fit(X, y).card_


def test_train_parquet_gives_same_card(clinic):
    X, y = clinic
    X.assign(pressure=y).to_parquet("clinic.parquet")

    run_train(table="clinic.parquet")

    assert load("card") == RegScore().fit(X, y).card_


def test_train_reads_schema_in_table_directory(tmp_path):
    columns = [
        {"name": "age", "unit": "years", "limits": [18, 110]},
        {"name": "pressure", "unit": "mmHg"},
    ]
    (tmp_path / "schema.json").write_text(json.dumps({"synthetic": True, "columns": columns}))

    output = run_train().stdout

    assert "synthetic" in output
    assert "points (mmHg)" in output
    assert load("card").features[0].valid_values_text == "a number, 18 to 110 years"
    assert "card (synthetic)" in run_cli("predict", "card", "clinic.csv").stdout


def test_train_existing_model_requires_overwrite():
    run_train()

    assert "--overwrite" in run_train("--rules", 1, status=2).stderr
    assert len(load("card").rules) > 1

    run_train("--rules", 1, "--overwrite")
    assert len(load("card").rules) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "presure"], "no column 'presure' (the nearest spelling is 'pressure')"),
        (["--target", "effusion"], "rows 2, 3, 4, 5, 6 and 595 more, effusion is not a finite"),
        (["--group", "pressure"], "target cannot also be the group"),
        (["--flag", "120"], "such as '>20'"),
        (["--flag", ">500"], "no row meets"),
        (["--rules", "0"], "rules"),
        (["--method", "ics", "--step", "3"], "--step does not apply to --method ics"),
        (["--method", "prs"], "needs --image"),
        (["--require", "weight"], "no column 'weight'"),
        (["--schema", "nowhere.json"], "nowhere.json: No such file"),
        (["--schema", "clinic.csv"], "not valid JSON"),
    ],
)
def test_train_invalid_input_is_reported_and_writes_nothing(tmp_path, options, message):
    assert message in run_train(*options, status=2).stderr
    assert not (tmp_path / "card").exists()


def test_train_ics_with_flag_matches_python_api(clinic):
    run_train("--method", "ics", "--flag", "high > 118")

    assert load("card") == IntervalCodedScore(flag="high > 118").fit(*clinic).card_


@pytest.mark.usefixtures("binary_target")
def test_train_binary_target_without_method_is_a_risk_score():
    result = run_train("--rules", "auto", "--sensitivity", "0.9", "--alternatives", "1")

    assert load("card").provenance.method == "riskscore"
    assert "AUC by number of rules: 1: " in result.stderr
    assert "alternative-1: AUC" in result.stderr


@pytest.mark.usefixtures("binary_target")
def test_train_regscore_with_two_text_classes_suggests_riskscore():
    assert "use riskscore or ics" in run_train("--method", "regscore", status=2).stderr


@pytest.mark.usefixtures("binary_target")
def test_train_ics_binary_target_infers_positive_class():
    assert "pressure = Yes" in run_train("--method", "ics").stdout


@pytest.mark.usefixtures("binary_target")
def test_train_ics_positive_option_selects_class():
    assert "pressure = No" in run_train("--method", "ics", "--positive", "no").stdout

    evaluation = json.loads(run_cli("evaluate", "card", "clinic.csv", "--json").stdout)
    assert evaluation["figures"]["auc"]["value"] > 0.95


@pytest.mark.parametrize("command", ["train --like mpap", "refit mpap"])
def test_retraining_bundled_card_drops_its_notice(example, command):
    run_cli(*command.split(), example / "cohort.csv", "--out", "card")

    card = load("card")
    assert card.provenance.synthetic
    assert card.condition == "mpap > 25"
    assert set(card.columns) <= set(FIELDS)
    assert "referral" not in card.notice
