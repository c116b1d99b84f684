"""Training a score for ordered classes."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import somersd

import barocard
from barocard import BarocardError, OrdinalScore, evaluate
from support.prognosis import make_staged_cohort

pytestmark = pytest.mark.slow

NAMES = np.array(["none", "mild", "moderate", "severe"])


def train_card(table, **settings):
    return barocard.train(table, "stage", method="ordinal", **settings).model


@pytest.fixture(scope="module")
def cohort():
    return make_staged_cohort(2000)[0]


@pytest.fixture(scope="module")
def card(cohort):
    return train_card(cohort)


def test_risks_match_true_risks_of_new_patients(card):
    table, expected = make_staged_cohort(1000, 1)

    predictions = card.predict(table)

    assert abs(predictions[["risk_2", "risk_3", "risk_4"]].to_numpy() - expected).mean() < 0.04
    assert predictions["probability"].equals(predictions["risk_4"])


def test_evaluation_has_concordance_and_every_boundary(card):
    table, _ = make_staged_cohort(600, 2)
    predictions = card.predict(table)

    result = evaluate(card, table)

    values = result.figures["value"]
    expected = (somersd(table["stage"], predictions["estimate"]).statistic + 1) / 2
    assert values["concordance"] == pytest.approx(expected)
    expected_ratio = (table["stage"] >= 3).mean() / predictions["risk_3"].mean()
    assert values["observed_over_expected@3"] == pytest.approx(expected_ratio)
    assert len(result.risk_calibrations) == 3


def test_schema_levels_define_order(card, cohort):
    schema = {"columns": [{"name": "stage", "levels": list(NAMES)}]}

    named = train_card(cohort.assign(stage=NAMES[cohort["stage"] - 1]), schema=schema)

    assert named.risk == card.risk
    assert named.risk_labels == ["mild", "moderate", "severe"]


def test_positive_names_lowest_flagged_class(cohort):
    card = train_card(cohort, positive=3)

    assert card.condition == "stage = 3 or higher"
    assert barocard.train(cohort, like=card).model.condition == card.condition


@pytest.mark.parametrize("classes", [NAMES, np.array([1, 2, 3, 9])])
def test_classes_without_known_order_stop(cohort, classes):
    with pytest.raises(BarocardError, match="order of the classes of stage is not known"):
        train_card(cohort.assign(stage=classes[cohort["stage"] - 1]))


def test_default_method_points_to_ordinal(cohort):
    with pytest.raises(BarocardError, match="ordinal"):
        barocard.train(cohort.assign(stage=NAMES[cohort["stage"] - 1]), "stage")


def test_estimator_follows_ordered_categorical(card, cohort):
    X = cohort.drop(columns="stage")
    y = pd.Series(pd.Categorical(NAMES[cohort["stage"] - 1], NAMES, ordered=True))

    model = OrdinalScore().fit(X, y)

    assert model.card_.risk == card.risk
    assert list(model.classes_) == list(NAMES)
    fractions = y.value_counts(normalize=True)[NAMES].to_numpy()
    assert model.predict_proba(X).mean(axis=0) == pytest.approx(fractions, abs=0.02)
    assert model.score(X, y) == pytest.approx(
        evaluate(card, cohort).figures["value"]["concordance"]
    )


def test_class_of_one_patient_survives_resampling(cohort):
    table = cohort.head(300).copy()
    table.loc[0, "stage"] = 0
    card = train_card(table)

    validation = barocard.validate(card, table, resamples=10, n_jobs=1)

    assert validation.figures["value"]["concordance"] > 0.7
    assert "Concordance" in barocard.report(card, table, validation=validation)


def test_comparison_has_ordinal_regression(cohort):
    means = barocard.compare(cohort, "stage", method="ordinal", rules=[3], folds=3).means

    concordances = means["concordance"]
    expected = concordances["ordinal regression"]
    assert concordances["OrdinalScore, 3 rules"] == pytest.approx(expected, abs=0.02)
