"""Formulas and checks in training. All tables are synthetic."""

import numpy as np
import pandas as pd
import pytest

from barocard import BarocardError, RegScore, TrainingWarning, evaluate, refit, train, validate

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "weight": RNG.uniform(50, 120, 300).round(),
        "height": RNG.uniform(1.5, 2, 300).round(2),
        "edv": RNG.uniform(120, 200, 300).round(),
        "esv": RNG.uniform(40, 110, 300).round(),
    }
)
BMI = TABLE.weight / TABLE.height**2
TABLE["y"] = 10 * (BMI >= 30) + RNG.normal(20, 3, 300)
BMI_COLUMN = {"name": "bmi", "formula": "weight / height^2"}
SCHEMA = {"columns": [BMI_COLUMN], "checks": ["esv < edv", "height < weight"]}
SWAPPED_TABLE = TABLE.assign(esv=TABLE.esv.mask(TABLE.index < 5, 205))


@pytest.fixture(scope="module")
def card():
    with pytest.warns(TrainingWarning, match="esv < edv fails in rows 0, 1, 2, 3, 4, which"):
        return train(SWAPPED_TABLE, "y", schema=SCHEMA, n_rules=1).model


def test_train_derived_feature_gives_card_of_its_values(card):
    expected = train(TABLE.assign(bmi=BMI.round(9))[5:], "y", n_rules=1).model
    assert card.terms == expected.terms
    assert card.predict(TABLE).estimate.equals(expected.predict(TABLE.assign(bmi=BMI)).estimate)


def test_train_card_keeps_inputs_and_their_checks(card):
    assert card.columns == ["weight", "height"]
    assert card.checks == ("height < weight",)


@pytest.mark.parametrize("method", ["riskscore", "ics"])
def test_train_ignored_input_still_feeds_its_formula(method):
    settings = {"method": method, "flag": ">25", "n_rules": 1, "ignore": ["weight", "height"]}
    card = train(TABLE, "y", schema=SCHEMA, **settings).model
    assert card.provenance.candidates == ("edv", "esv", "bmi")
    assert np.corrcoef(card.predict(TABLE).probability, BMI >= 30)[0, 1] > 0.8


def test_estimator_predict_derives_features():
    estimator = RegScore(1, schema=SCHEMA).fit(TABLE.drop(columns="y"), TABLE.y)
    assert estimator.card_.terms[0].features == ("bmi",)
    assert estimator.predict(TABLE).tolist() == estimator.card_.predict(TABLE).estimate.tolist()


def test_broken_check_leaves_out_the_same_rows_everywhere(card):
    evaluation = evaluate(card, SWAPPED_TABLE)
    validation = validate(card, SWAPPED_TABLE, resamples=20, n_jobs=1)
    assert card.provenance.rows == evaluation.rows["used"] == 295
    assert evaluation.kind == "apparent"
    assert validation.nested.rows["used"] == 295
    assert refit(card, SWAPPED_TABLE).provenance.rows == 295
    assert train(SWAPPED_TABLE, like=card).model.provenance.rows == 295


def test_refit_keeps_formula_and_checks(card):
    refitted = refit(card, TABLE)
    assert refitted.checks == card.checks
    assert refitted.features[-1].formula == BMI_COLUMN["formula"]


@pytest.mark.parametrize(
    ("table", "formula", "message"),
    [
        (TABLE, "ln(weight - 60)", "bmi cannot be derived"),
        (TABLE.assign(bmi=BMI + 5), "weight / height^2", "bmi differs from weight / height"),
        (TABLE, "weight / hight^2", "no column 'hight' .* formulas"),
        (TABLE, "weight / y", "a formula reads the target"),
    ],
    ids=["undefined", "contradicted", "missing input", "target"],
)
def test_train_invalid_formula_stops_with_its_cause(table, formula, message):
    with pytest.raises(BarocardError, match=message):
        train(table, "y", schema={"columns": [{"name": "bmi", "formula": formula}]})
