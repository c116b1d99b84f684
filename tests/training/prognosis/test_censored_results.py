"""The counts, intervals and sentences of a result allow for censoring."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import barocard
from barocard import BarocardError, evaluate
from barocard_registry.promotion_checks import find_breaking_changes
from barocard_scoring.models.risk import Band
from barocard_training.evaluation.presentation.cohort import build_characteristics_table
from barocard_training.statistics.censoring import EventTimes
from support.prognosis import make_censored_cohort, make_staged_cohort


def train_card(table, horizons=(5, 2), **settings):
    return barocard.train(table, "status", time="years", horizons=horizons, **settings).model


@pytest.fixture(scope="module")
def table():
    return make_censored_cohort(400)[0]


@pytest.fixture(scope="module")
def card(table):
    return train_card(table)


def test_site_with_short_follow_up_counts_its_events(card, table):
    is_short = table.index < 100
    is_cut = is_short & (table["years"] > 3)
    table = table.assign(
        site=np.where(is_short, "short", "long"),
        status=table["status"].mask(is_cut, 0),
        years=table["years"].mask(is_cut, 3),
    )

    counts = evaluate(card, table, by=["site"]).subgroup_counts

    assert counts["site = short"]["events"] == table["status"][is_short].sum()


def test_rows_are_cases_controls_or_censored(card, table):
    result = evaluate(card, table)
    is_early = table["years"] < 5
    case_count = (is_early & (table["status"] == 1)).sum()
    censored_count = is_early.sum() - case_count

    _, *counts, _ = build_characteristics_table(result, {}).rows[0]

    assert list(map(int, counts)) == [400, case_count, (~is_early).sum(), censored_count]
    assert f"and {censored_count} censored earlier" in " ".join(repr(result).split())


def test_observed_risk_matches_incidence_at_every_horizon(card, table):
    values = evaluate(card, table).figures["value"]
    event_times = EventTimes(table["status"].to_numpy(), table["years"].to_numpy())

    expected = event_times.estimate_incidence(np.array([5, 2]))

    assert values[["prevalence", "prevalence@2"]].tolist() == pytest.approx(expected)


def test_median_follow_up_does_not_count_events_as_ends():
    statuses, times = np.array([1, 1, 1, 1, 0, 0, 0]), np.arange(1.0, 8)

    assert EventTimes(statuses, times).estimate_median_follow_up() == 6
    assert EventTimes(np.ones(7), times).estimate_median_follow_up() is None


def test_band_interval_does_not_narrow_with_rows_censored_at_start(card, table):
    card = card.model_copy(update={"bands": (Band(name="low", max=1), Band(name="high"))})
    padded = pd.concat([table, table.assign(status=0, years=1e-6)], ignore_index=True)

    expected, actual = (evaluate(card, rows, group=False).band_figures for rows in (table, padded))

    pd.testing.assert_frame_equal(actual, expected, atol=0.002)


def test_card_without_flag_has_no_flag_metrics(card, table):
    card = card.model_copy(update={"flag": None})

    result = evaluate(card, table)

    assert {"prevalence", "auc", "brier"} <= set(result.figures.index)
    assert not {"accuracy", "sensitivity", "undecided"} & set(result.figures.index)
    assert "By the flag" not in barocard.report(card, table)


def test_removed_horizon_is_breaking_change(card, table):
    changes = list(find_breaking_changes(card, train_card(table, [5])))

    assert "its risks no longer have 2" in changes


def test_label_of_status_zero_is_censored_by_default(tmp_path):
    table, _ = make_censored_cohort(300, competing=True)
    labels = {"status": {0: "Well", 1: "Relapse", 2: "Death"}}
    pyreadstat.write_sav(table, str(tmp_path / "cohort.sav"), variable_value_labels=labels)

    follow_up = train_card(tmp_path / "cohort.sav", positive="Relapse").target.follow_up

    assert (follow_up.censored, follow_up.competing) == ("Well", ("Death",))


def test_statuses_without_zero_need_censored():
    table, _ = make_censored_cohort(300, competing=True)

    with pytest.raises(BarocardError, match="Name the one that means censored"):
        train_card(table.assign(status=table["status"] + 1), positive=2)


def test_dates_as_time_are_rejected(table):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["years"].round(), "D")

    with pytest.raises(BarocardError, match="subtract the start from the end"):
        train_card(table.assign(years=dates))


def test_rare_highest_class_points_to_positive():
    table, _ = make_staged_cohort(300)
    table.loc[0, "stage"] = 5

    with pytest.raises(BarocardError, match="name a lower class with `positive`"):
        barocard.train(table, "stage", method="ordinal")
    assert barocard.train(table, "stage", method="ordinal", positive=4).model.terms


def test_times_in_finer_unit_are_rejected(card, table):
    with pytest.raises(BarocardError, match="Check that it is in the unit of years"):
        evaluate(card, table.assign(years=365 * table["years"] + 6))


def test_compared_cox_model_is_not_overshrunk(tables):
    table = pd.read_csv(tables / "gbsg.csv")

    result = barocard.compare(table, "status", time="rfstime", horizons=[1826], rules=[1], folds=3)

    assert 0.5 < result.means["calibration_slope"]["Cox regression"] < 1.8
