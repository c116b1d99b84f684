"""`barocard.train`: one stop for a table's problems, and the same rows in every command."""

import json

import numpy as np
import pandas as pd
import pytest

from barocard import (
    BarocardError,
    Registry,
    RiskScore,
    TrainingWarning,
    evaluate,
    read_table,
    train,
)
from support.cards import make_synthetic_clinic
from support.cli import run_cli

X, Y = make_synthetic_clinic()
ROWS = np.arange(len(X))
TABLE = X.assign(pressure=Y)
FAULTY_TABLE = TABLE.assign(
    age=X.age.mask(ROWS < 9, 999),
    noise=X.noise.astype(object).mask(ROWS == 4, "not done"),
    billed=2 * Y,
    pressure=Y.mask(ROWS == 20, -99),
)


def make_outcome_table(negative, positive):
    return X.assign(outcome=np.where(Y + 5 * X.noise.to_numpy()[::-1] > 118, positive, negative))


def test_train_faulty_table_reports_every_problem_at_once():
    with pytest.raises(BarocardError) as error:
        train(FAULTY_TABLE, "pressure")
    named_columns = [problem.split()[0] for problem in error.value.problems]
    assert sorted(named_columns) == ["age", "billed", "noise", "pressure"]


def test_train_draft_schema_gives_card_of_corrected_table():
    with pytest.raises(BarocardError) as error:
        train(FAULTY_TABLE, "pressure")
    card = train(FAULTY_TABLE, "pressure", schema=error.value.draft_schema).model

    corrected = TABLE.assign(
        age=X.age.mask(ROWS < 9), noise=X.noise.mask(ROWS == 4), pressure=Y.mask(ROWS == 20)
    )
    assert card.terms == train(corrected, "pressure").model.terms


@pytest.mark.parametrize("problem", ["class", "detection limit"])
def test_train_draft_schema_leaves_judgment_to_the_user(problem):
    table = make_outcome_table("remission", "relapse")
    if problem == "detection limit":
        table = make_outcome_table(0, 1).assign(noise=X.noise.astype(str).mask(ROWS == 4, "<0.1"))
    with pytest.raises(BarocardError) as first:
        train(table, "outcome")
    with pytest.raises(BarocardError) as second:
        train(table, "outcome", schema=first.value.draft_schema)
    assert second.value.problems == first.value.problems


def test_train_command_writes_draft_that_it_accepts(tmp_path):
    FAULTY_TABLE.to_csv(tmp_path / "table.csv", index=False)
    arguments = ["train", tmp_path / "table.csv", "--target=pressure", "--out", tmp_path / "card"]
    edited_draft = tmp_path / "card-draft-1.json"
    edited_draft.write_text("{}")

    stderr = run_cli(*arguments, status=2).stderr
    assert "the table has 4 problems" in stderr
    assert "with --ignore" in stderr
    assert edited_draft.read_text() == "{}"
    assert json.loads((tmp_path / "card-draft-2.json").read_text())["ignore"] == ["billed"]

    stderr = run_cli(*arguments, "--schema", tmp_path / "card-draft-2.json").stderr
    assert "no feature, as it is ignored: billed" in stderr


def test_train_result_lists_every_column_once():
    table = TABLE.assign(mrn=ROWS // 2, constant=1, cost=Y, visit="2021-03-04")
    columns = train(table, "pressure", ignore=["cost"], n_rules=1).columns
    assert sorted(name for names in columns.values() for name in names) == sorted(table)
    assert columns["patient"] == ["mrn"]
    assert columns["no feature, as it holds dates"] == ["visit"]


def test_train_like_repeats_the_training():
    table = TABLE.assign(patient=ROWS // 2)
    card = train(table, "pressure", n_rules=3, flag=">120", seed=4).model
    retrained = train(table, like=card, all_fields=True).model
    assert retrained.fingerprint == card.fingerprint
    assert retrained.provenance.group == "patient"


@pytest.mark.parametrize(
    "classes", [("0", "1"), ("false", "true"), ("No", "Yes"), ("N", "Y")], ids="/".join
)
def test_train_certain_classes_need_no_option(classes):
    card = train(make_outcome_table(*classes), "outcome", n_rules=1).model
    assert card.target.classes == classes


@pytest.mark.parametrize(
    "classes",
    [("remission", "relapse"), ("ctrl", "case"), ("Unchecked", "Checked"), ("2", "1")],
    ids="/".join,
)
def test_train_other_classes_stop_for_positive(classes):
    table = make_outcome_table(*classes)
    with pytest.raises(BarocardError, match=r"either could be the event\. Name it with `positive`"):
        train(table, "outcome")
    assert train(table, "outcome", positive=classes[1], n_rules=1).model.target.classes == classes


@pytest.mark.parametrize("classes", [("relapse", "remission"), (-1, 1), (2, 10)])
def test_classifier_ambiguous_classes_keep_order_and_name_the_flag(classes):
    table = make_outcome_table(*classes)
    with pytest.warns(TrainingWarning, match="which sorts last"):
        estimator = RiskScore(1).fit(X, table.outcome)
    assert tuple(estimator.classes_) == classes
    assert estimator.card_.flag.name == estimator.card_.target.classes[1] == str(classes[1])


def test_train_long_integer_identifier_is_not_candidate(cases_directory):
    result = train(cases_directory / "phone.csv", "noise")
    assert result.model.provenance.candidates == ("age",)


def test_train_text_in_target_points_to_unknown_codes(cases_directory):
    with pytest.raises(BarocardError, match="unknown_codes"):
        train(cases_directory / "target_unk.csv", "died")


@pytest.mark.parametrize("name", ["total_row", "total_only_target"])
def test_evaluate_training_table_leaves_out_its_total(cases_directory, name):
    table = read_table(cases_directory / f"{name}.csv")
    card = train(table, "mpap", n_rules=3).model
    result = evaluate(card, table)
    errors = card.predict(table[:-1]).estimate - table.mpap[:-1].astype(float)
    assert result.kind == "apparent"
    assert result.figures.loc["mae", "value"] == pytest.approx(errors.abs().mean())


def test_promote_blank_patient_id_is_separate_patient(tmp_path):
    table = TABLE.assign(patient_id=pd.Series(ROWS // 2).mask(ROWS == 3))
    registry = Registry(tmp_path)
    for rule_count in (2, 3):
        card = train(table, "pressure", n_rules=rule_count, ignore=["effusion", "smoker", "noise"])
        version = registry.publish(card.model, "clinic")
        registry.promote(version, table=table)
    assert registry.load("clinic").origin == "clinic@2"
    assert evaluate(card.model, table).groups == len(X) // 2 + 1


def test_train_ambiguous_text_among_decimal_commas_stops():
    cells = pd.Series([f"{900 + row / 10:.1f}".replace(".", ",") for row in ROWS])
    with pytest.raises(BarocardError, match="volume has decimal commas"):
        train(TABLE.assign(volume=cells.mask(ROWS == 7, "1.050")), "pressure")


def test_train_declaration_that_matches_two_columns_stops():
    table = TABLE.assign(Age=X.noise)
    with pytest.raises(BarocardError, match="two columns are named 'AGE'"):
        train(table, "pressure", schema={"columns": [{"name": "AGE"}]})


def test_train_total_in_the_first_row_is_left_out():
    table = pd.concat([pd.DataFrame({"pressure": [Y.sum()]}), TABLE], ignore_index=True)
    with pytest.warns(TrainingWarning, match="in row 0 look like totals"):
        card = train(table, "pressure", n_rules=1).model
    assert card.provenance.rows == evaluate(card, table).rows["used"] == len(TABLE)
