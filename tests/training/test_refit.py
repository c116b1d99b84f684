"""Refitting a card to local data. The tables are synthetic unless they come from a fixture."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from barocard import BarocardError, RegScore, RiskScore, TrainingWarning, evaluate, load, refit
from support.cards import (
    FIELDS,
    make_card,
    make_categorical_feature,
    make_level_term,
    make_numeric_feature,
    make_step_term,
    make_synthetic_clinic,
)

pytestmark = pytest.mark.slow

X, Y = make_synthetic_clinic(1500)
EVENT_FLAG = {"name": "event", "comparator": ">", "threshold": 0.5, "cutoff": 5}


def make_mpap_table(row_count):
    """Return values of the mPAP card's features, and noise for a target."""
    rng = np.random.default_rng(row_count)
    ranges = [(1, 14), (0.2, 1.4), (20, 70), (400, 1200), (130, 200)]
    columns = {
        name: rng.uniform(*bounds, row_count) for name, bounds in zip(FIELDS, ranges, strict=True)
    }
    return pd.DataFrame(columns), rng.normal(0, 3, row_count)


def make_event_table(row_count, weights, intercept):
    """Return a table whose log-odds are linear in the rules of `risk_card`, and those rules."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": rng.uniform(20, 90, row_count), "sex": rng.choice(["f", "m"], row_count)}
    )
    indicators = np.c_[table.age >= 60, table.sex == "m"]
    table["y"] = rng.logistic(size=row_count) < indicators @ weights + intercept
    return table, indicators


@pytest.fixture
def risk_card():
    features = [make_numeric_feature("age"), make_categorical_feature("sex", "f", "m")]
    terms = [make_step_term("age", [60], [0, 10]), make_level_term("sex", {"f": 0, "m": 9})]
    return make_card(features, terms, link="logistic", flag=EVENT_FLAG)


@pytest.fixture
def class_card(risk_card):
    return risk_card.model_copy(update={"target": {"name": "y", "classes": ["no", "yes"]}})


def test_refit_large_table_matches_least_squares(mpap):
    table, noise = make_mpap_table(5000)
    indicators = mpap.predict(table).filter(like="points_") != 0
    y = 30 + indicators @ np.array([-4, 12, 3, -9, 6]) + noise

    card = refit(mpap, table.assign(mpap=y))

    expected = LinearRegression().fit(indicators, y)
    assert [rule.rule for rule in card.rules] == [rule.rule for rule in mpap.rules]
    assert [rule.points for rule in card.rules] == pytest.approx(expected.coef_, abs=0.05)
    assert card.baseline == pytest.approx(expected.intercept_, abs=0.05)


def test_refit_published_card_gains_interval_and_risk_curve(mpap):
    table, noise = make_mpap_table(500)
    card = refit(mpap, table.assign(mpap=mpap.predict(table).estimate + noise))
    assert card.interval is not None
    assert card.risk is not None
    assert card.condition == "mpap > 25"


def test_refit_small_table_with_constant_feature_keeps_proportions(mpap):
    table, noise = make_mpap_table(40)
    table = table.assign(vmi=0.5)
    card = refit(mpap, table.assign(mpap=10 + mpap.predict(table).estimate / 2 + noise))
    ratios = [new.points / old.points for new, old in zip(card.rules, mpap.rules, strict=True)]
    assert ratios == pytest.approx([0.5] * 5, abs=0.15)


@pytest.mark.parametrize(("effect", "expected"), [(-2, -2), (20, 0)])
def test_refit_many_missing_values_adds_unknown_row_within_known_points(mpap, effect, expected):
    table, noise = make_mpap_table(1000)
    y = mpap.predict(table).estimate + noise
    y[:200] += effect + 5.9 * (table.rvef[:200] >= 49.17)
    table.loc[:199, "rvef"] = np.nan
    table.loc[:9, "vmi"] = np.nan

    card = refit(mpap, table.assign(mpap=y), update="points")

    points = {row.rule: row.points for row in card.rows}
    assert points["rvef unknown"] == pytest.approx(expected, abs=0.6)
    assert points["vmi unknown (training average)"] == pytest.approx(8.14 * 0.56, abs=0.8)


def test_refit_risk_score_matches_logistic_regression_with_integer_points(risk_card):
    table, indicators = make_event_table(6000, [2.0, 0.4], -2)

    card = refit(risk_card, table)

    expected = LogisticRegression(alpha=1e-6).fit(indicators, table.y).predict_proba(indicators)
    assert [rule.points for rule in card.rules] == [10, 2]
    assert card.predict(table).probability.to_numpy() == pytest.approx(expected[:, 1], abs=0.02)


def test_refit_image_model_raises(stored):
    with pytest.raises(BarocardError, match="only a card"):
        refit(stored.load("plr"), X)


def test_refit_coarse_step_warns_of_lost_rule(mpap):
    table, noise = make_mpap_table(2000)
    with pytest.warns(TrainingWarning, match="rvef ≥ 49.17 has 0 points"):
        refit(mpap, table.assign(mpap=mpap.predict(table).estimate + noise), step=15)


def test_refit_coarse_step_measures_rounded_card(mpap):
    table, noise = make_mpap_table(2000)
    table["mpap"] = mpap.predict(table).estimate + noise

    card = refit(mpap, table, step=15)

    metrics = evaluate(card, table).figures["value"]
    assert metrics["mae"] == pytest.approx(card.provenance.metrics["mae"], rel=0.02)
    assert metrics["coverage"] == pytest.approx(0.9, rel=0.02)


def test_refit_trained_card_inherits_group_step_and_sensitivity():
    table = X.assign(pressure=Y, patient=X.index // 3)
    original = RegScore(4, step=5, flag=">120", sensitivity=0.95).fit(X, Y, table.patient).card_

    card = refit(original, table)

    assert card.provenance.group == "patient"
    assert not (card.predict(table).filter(like="points_") % 5).any(axis=None)
    assert evaluate(card, table).figures["value"]["sensitivity"] >= 0.95


def test_refit_binary_target_rejects_flag(class_card):
    with pytest.raises(BarocardError, match="this card is for y = yes"):
        refit(class_card, X, flag="<0.5")


def test_card_binary_target_rejects_reversed_flag(class_card):
    with pytest.raises(BarocardError, match="the second class"):
        class_card.model_copy(update={"flag": EVENT_FLAG | {"comparator": "<"}})


@pytest.mark.parametrize(
    ("edit", "has_metrics"), [({"notice": "Ours."}, True), ({"baseline": 300}, False)]
)
def test_card_prints_metrics_unless_points_were_edited(edit, has_metrics):
    card = RegScore(flag=">120").fit(X, Y).card_.model_copy(update=edit)
    assert ("mean absolute error" in str(card)) == has_metrics


def test_refit_group_that_is_also_feature_keeps_its_rules():
    table = X.assign(pressure=Y)
    card = refit(RegScore().fit(X, Y).card_, table, group="effusion")
    assert card.provenance.group == "effusion"
    assert "effusion" in card.columns


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([1.0, 0.9], "intercept"), ([2.5, 2.25], "slope"), ([2.0, 0], "points")],
)
def test_refit_risk_score_selects_smallest_sufficient_update(risk_card, weights, expected):
    card = risk_card.model_copy(update={"risk": {"intercept": 0, "slope": 0.1}})
    table = make_event_table(2000, weights, -2)[0]
    assert refit(card, table).provenance.chosen["update"] == expected


@pytest.mark.parametrize("update", ["intercept", "slope"])
def test_refit_risk_curve_update_keeps_totals(risk_card, update):
    table = make_event_table(500, [2.0, 0.4], -2)[0]
    card = refit(risk_card, table, update=update)
    assert card.predict(table).estimate.tolist() == risk_card.predict(table).estimate.tolist()
    assert card.predict(table).probability.mean() == pytest.approx(table.y.mean(), abs=0.005)


def test_refit_slope_update_matches_logistic_regression_on_total(risk_card):
    table = make_event_table(2000, [2.0, 0.4], -2)[0]
    totals = risk_card.predict(table)[["estimate"]]
    expected = LogisticRegression(alpha=1e-9).fit(totals, table.y)
    risk = refit(risk_card, table, update="slope").risk
    assert risk.slope == pytest.approx(expected.coef_[0, 0], rel=0.01)
    assert risk.intercept == pytest.approx(expected.intercept_[0], rel=0.01)


def test_refit_shifted_target_moves_only_baseline(mpap):
    table, noise = make_mpap_table(200)
    card = refit(mpap, table.assign(mpap=mpap.predict(table).estimate + 7 + noise))
    assert card.rules == mpap.rules
    assert card.baseline == pytest.approx(mpap.baseline + 7 + noise.mean(), abs=0.01)


def test_refit_prints_unchanged_and_update_errors(mpap):
    table, noise = make_mpap_table(200)
    card = refit(mpap, table.assign(mpap=mpap.predict(table).estimate + 7 + noise))
    unchanged_rmse = np.sqrt(np.mean((7 + noise) ** 2))
    assert f"by update: unchanged {unchanged_rmse:.4g}, intercept" in " ".join(str(card).split())


def test_refit_six_events_moves_at_most_the_intercept(cases_directory):
    original = load(cases_directory / "rare_card")
    table = pd.read_csv(cases_directory / "refit_few_events.csv")

    card = refit(original, table)

    columns = ["estimate", "flag"]
    pd.testing.assert_frame_equal(card.predict(table)[columns], original.predict(table)[columns])
    assert card.risk.slope == original.risk.slope


def test_refit_unknown_update_raises(mpap):
    with pytest.raises(BarocardError, match="update must be one of"):
        refit(mpap, X, update="all")


@pytest.mark.parametrize(("rows", "is_apparent"), [(slice(700), True), (slice(700, 1400), False)])
def test_refit_training_table_is_labeled_apparent(rows, is_apparent):
    original = RegScore().fit(X[:700], Y[:700]).card_
    text = " ".join(str(refit(original, X.assign(pressure=Y)[rows])).split())
    assert ("apparent performance" in text) == is_apparent
    assert ("corrected for optimism" in text) != is_apparent


def test_refit_sensitivity_of_zero_raises(risk_card):
    table, _ = make_event_table(200, [1, 1], -1)
    with pytest.raises(BarocardError, match="sensitivity"):
        refit(risk_card, table, sensitivity=0)


def test_refit_to_a_table_like_the_old_one_changes_nothing(risk_card):
    original = risk_card.model_copy(update={"risk": {"intercept": -2, "slope": 0.1}})
    card = refit(original, make_event_table(300, [1.0, 0.9], -2)[0])
    assert card.provenance.chosen["update"] == "none"
    assert (card.risk, card.rules, card.flag) == (original.risk, original.rules, original.flag)


def make_linear_table(weights, seed=0, row_count=3000):
    """Return two numbers, one with missing values, and a numeric target that is linear in them."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(20, 80, (row_count, 2)).round(1), columns=["age", "rvef"])
    table["y"] = (table - 50) @ weights + rng.logistic(size=row_count)
    return table.assign(rvef=table.rvef.mask(table.index % 20 == 0))


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([0.2, -0.1], "none"), ([0.4, -0.2], "slope"), ([0.1, -0.3], "points")],
)
def test_refit_slopes_recovers_the_local_gradients(weights, expected):
    table = make_linear_table([0.2, -0.1])
    original = RegScore(2).fit(table.drop(columns="y"), table.y).card_

    card = refit(original, make_linear_table(weights, seed=2, row_count=1000))

    assert card.provenance.chosen["update"] == expected
    assert [term.slope for term in card.terms] == pytest.approx(weights, rel=0.06)
    assert [term.clip_bounds for term in card.terms] == [
        term.clip_bounds for term in original.terms
    ]


@pytest.mark.parametrize("update", ["none", "intercept", "slope", "points"])
def test_refit_staircases_keeps_whole_points_and_is_calibrated(update):
    table, local = make_linear_table([0.08, -0.04]), make_linear_table([0.03, -0.08], seed=1)
    original = RiskScore(2).fit(table.drop(columns="y"), table.y > 0).card_

    predictions = refit(original, local.assign(y=local.y > 0), update=update).predict(local)

    assert set(predictions.filter(like="points_").to_numpy().flat) <= set(range(-5, 6))
    assert predictions.probability.mean() == pytest.approx((local.y > 0).mean(), abs=0.03)
    has_same_totals = predictions.estimate.equals(original.predict(local).estimate)
    assert has_same_totals == (update != "points")


def test_refit_drops_a_slope_without_local_effect_with_a_warning():
    table, local = make_linear_table([0.08, -0.04]), make_linear_table([0.08, 0], seed=1)
    original = RiskScore(2, max_points=3).fit(table.drop(columns="y"), table.y > 0).card_
    with pytest.warns(TrainingWarning, match="rvef.* has 0 points here"):
        card = refit(original, local.assign(y=local.y > 0), update="points")
    assert card.columns == ["age"]


def test_refit_equation_without_ends_matches_least_squares():
    features = [make_numeric_feature("age"), make_numeric_feature("rvef")]
    terms = [{"feature": "age", "slope": 0.5}, {"feature": "rvef", "slope": 0.23}]
    table = make_linear_table([0.3, -0.2]).dropna()

    card = refit(make_card(features, terms, format=3), table)

    expected = LinearRegression().fit(table[["age", "rvef"]], table.y)
    assert [term.slope for term in card.terms] == pytest.approx(expected.coef_, rel=0.02)


@pytest.mark.parametrize(
    ("risk", "expected"),
    [
        (None, "slope"),
        ({"table": [[0, 0.12], [9, 0.25], [10, 0.27], [19, 0.48]]}, "none"),
        ({"table": [[0, 0.5], [10, 0.9]]}, "slope"),
    ],
)
def test_refit_published_score_without_a_curve_ends_calibrated(risk_card, risk, expected):
    original = risk_card.model_copy(update={"format": 3, "risk": risk})
    table = make_event_table(1000, [1.0, 0.9], -2)[0]
    card = refit(original, table)
    assert card.provenance.chosen["update"] == expected
    assert card.predict(table).probability.mean() == pytest.approx(table.y.mean(), abs=0.03)


def test_refit_keeps_bands_and_counts_their_local_risks(mpap):
    bands = [{"name": "low", "max": 35, "risk": 0.01}, {"name": "high", "risk": 0.5}]
    original = mpap.model_copy(update={"format": 3, "bands": bands})
    table, noise = make_mpap_table(1000)
    table["mpap"] = mpap.predict(table).estimate + noise

    predictions = refit(original, table).predict(table)

    expected = (table.mpap > 25).groupby(predictions.band).transform("mean")
    assert predictions.probability.tolist() == pytest.approx(expected.tolist(), abs=0.01)
