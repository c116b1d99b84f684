"""Refitting a survival or ordinal score to another cohort."""

import numpy as np
import pytest

import barocard
from barocard import evaluate, refit
from support.prognosis import make_censored_cohort, make_staged_cohort

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def card():
    return barocard.train(make_censored_cohort(3000)[0], "status", time="years", horizons=[5]).model


def test_refit_keeps_risks_for_similar_cohort(card):
    table, _ = make_censored_cohort(400, 1)

    refitted = refit(card, table)

    assert refitted.provenance.chosen["update"] == "none"
    assert refitted.risk == card.risk


@pytest.mark.parametrize("update", ["auto", "intercept", "slope", "points"])
def test_refit_recalibrates_to_lower_hazard(card, update):
    table, test_table = (
        make_censored_cohort(2500, seed)[0].eval("months = 2 * years").drop(columns="years")
        for seed in (2, 3)
    )

    refitted = refit(card, table, time="months", update=update)

    before, after = (
        evaluate(model, test_table, time="months").figures["value"]["observed_over_expected"]
        for model in (card, refitted)
    )
    assert before < 0.7
    assert after == pytest.approx(1, abs=0.1)


def test_refit_changes_points_of_reversed_effect(card):
    table, _ = make_censored_cohort(2500, 4)
    table["smoker"] = np.where(table["smoker"] == "yes", "no", "yes")

    refitted = refit(card, table)

    assert refitted.provenance.chosen["update"] == "points"
    risks = refitted.predict(table)["probability"].groupby(table["smoker"]).mean()
    assert risks["no"] > risks["yes"] + 0.15


def test_refit_moves_every_boundary_of_ordinal_score():
    card = barocard.train(make_staged_cohort(1500)[0], "stage", method="ordinal").model
    table, _ = make_staged_cohort(1500, 1)
    table.loc[(table["stage"] == 2) & (table.index % 2 == 0), "stage"] = 3

    predictions = refit(card, table).predict(table)

    for stage in (2, 3, 4):
        expected = (table["stage"] >= stage).mean()
        assert predictions[f"risk_{stage}"].mean() == pytest.approx(expected, abs=0.01)
