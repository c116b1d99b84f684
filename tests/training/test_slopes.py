"""Training with slopes and fixed cuts, and the points of unknown values. Tables are synthetic."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import barocard
from barocard import BarocardError, IntervalCodedScore, RegScore, RiskScore, TrainingWarning
from barocard_scoring.models.terms import SlopeTerm
from barocard_training.search.slopes import list_cuts
from support.cli import run_cli

pytestmark = pytest.mark.slow


def make_table(row_count=2000, seed=0):
    """Return features, and a signal with a line, a hinge and a step."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 91, row_count),
            "rvef": rng.uniform(15, 75, row_count).round(1),
            "albumin": rng.normal(3.5, 0.42, row_count).round(2),
            "crp": rng.lognormal(2, 1, row_count).round(1),
            "smoker": rng.random(row_count) < 0.3,
        }
    )
    return table, 0.1 * table.age + 0.2 * (55 - table.rvef).clip(0) + 4 * (table.albumin < 3.2)


def draw_targets(signal, seed=0):
    """Return a numeric and a binary target."""
    rng = np.random.default_rng(seed + 100)
    risks = expit(2 * (signal - signal.mean()) / signal.std())
    y = 20 + signal + rng.normal(0, signal.std() / 4, len(signal))
    return y.rename("y"), (rng.random(len(signal)) < risks).rename("event")


X, SIGNAL = make_table()
Y, EVENT = draw_targets(SIGNAL)
BOTH_METHODS = pytest.mark.parametrize(
    ("estimator", "y"), [(RegScore, Y), (RiskScore, EVENT)], ids=["regscore", "riskscore"]
)


def list_slopes(card, name=None):
    slopes = [term for term in card.terms if isinstance(term, SlopeTerm)]
    return [term for term in slopes if name in (None, term.name)]


def compute_points(card, table, name):
    return card.predict(table)[f"points_{name}"]


def make_curved_table(seed):
    """Return numbers with smooth effects of several shapes, some missing, and their signal."""
    table, _ = make_table(500, seed)
    rng = np.random.default_rng(seed + 200)
    ranks = table.drop(columns="smoker").rank(pct=True)
    signal = np.sin(ranks * rng.uniform(1, 7, 4) + rng.uniform(0, 6, 4)) @ rng.uniform(0.3, 1, 4)
    is_missing = rng.random(table.shape) < [0, 0.15, 0.02, 0.2, 0]
    return table.mask(is_missing), signal + is_missing[:, 1]


def test_regscore_finds_a_planted_line_hinge_and_step():
    card = RegScore(3).fit(X, Y).card_
    slopes = {term.name: term.slope for term in list_slopes(card)}
    assert slopes == pytest.approx({"age": 0.1, "rvef": -0.2}, rel=0.1)
    assert list_slopes(card, "rvef")[0].end == 55
    assert {rule.rule: rule.points for rule in card.rules}["albumin < 3.2"] == pytest.approx(
        4, 0.05
    )


def test_riskscore_with_slopes_is_nearer_the_true_risks_than_one_of_steps():
    table, signal = make_table(seed=1)
    risks = expit(2 * (signal - SIGNAL.mean()) / SIGNAL.std())
    sloped, stepped = (
        np.abs(RiskScore(3, slopes=slopes).fit(X, EVENT).predict_proba(table)[:, 1] - risks).mean()
        for slopes in (True, False)
    )
    assert sloped < 0.7 * stepped


@BOTH_METHODS
def test_u_shaped_effect_gets_a_falling_and_a_rising_slope(estimator, y):
    signal = (40 - X.rvef).clip(0) + (X.rvef - 55).clip(0)
    target = draw_targets(signal)[y is EVENT]
    terms = list_slopes(estimator(2).fit(X, target).card_, "rvef")
    assert [np.sign(term.slope) for term in terms] == [-1, 1]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("estimator", [RegScore, RiskScore])
def test_random_card_keeps_its_size_bands_and_unknown_rows(estimator, seed):
    table, signal = make_curved_table(seed)
    n_rules = [3, 8][seed % 2]
    card = estimator(n_rules).fit(table, draw_targets(signal, seed)[estimator is RiskScore]).card_
    assert 1 <= len(card.rules) <= n_rules

    for term in card.terms:
        values = table[term.name].dropna()
        if not isinstance(term, SlopeTerm):
            bands = [values.between(*pair, "left") for pair in pairwise(term.axes[0].cuts)]
        elif estimator is RegScore:
            bands = [values.between(term.start, term.end)]
        else:
            points = term.compute_points(values.to_numpy(float))
            levels = np.arange(points.min(), points.max(), term.step)[1:]
            bands = [points == level for level in levels]
        assert min((band.mean() for band in bands), default=1) >= 0.05

    for name in card.columns:
        points, is_missing = compute_points(card, table, name), table[name].isna()
        assert points[is_missing].between(*points[~is_missing].agg(["min", "max"])).all()
        assert all(left.end <= right.start for left, right in pairwise(list_slopes(card, name)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("estimator", [RegScore, RiskScore])
def test_points_follow_a_direction_against_a_curved_effect(estimator, seed):
    table, signal = make_curved_table(seed)
    directions = {"age": 1, "rvef": -1, "albumin": 1, "crp": -1}
    y = draw_targets(signal, seed)[estimator is RiskScore]
    card = estimator(8, monotone=directions).fit(table, y).card_
    for name in directions.keys() & card.columns:
        points = compute_points(card, table.dropna(subset=name).sort_values(name), name)
        assert (np.diff(points) * directions[name] >= 0).all()


@BOTH_METHODS
def test_required_number_without_an_effect_gets_points(estimator, y):
    card = estimator(3, require=["crp"]).fit(X, y).card_
    assert compute_points(card, X, "crp").nunique() > 1


@BOTH_METHODS
def test_alternatives_have_slopes_and_other_features(estimator, y):
    twin = X.rvef + np.random.default_rng(5).normal(0, 2, len(X)).round(1)
    pool = estimator(3, alternatives=1).fit(X.assign(twin=twin), y).pool_
    assert set(pool[0].columns) ^ set(pool[1].columns) == {"rvef", "twin"}
    assert all(map(list_slopes, pool))


@BOTH_METHODS
def test_copy_of_a_number_is_not_selected_beside_it(estimator, y):
    assert "copy" not in estimator(6, l2=3000).fit(X.assign(copy=X.rvef), y).card_.columns


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@BOTH_METHODS
def test_unit_of_a_number_does_not_change_the_points(estimator, y, scale):
    tables = X, X.assign(rvef=[float(f"{value * scale:.6g}") for value in X.rvef])
    expected, scaled = (compute_points(estimator(3).fit(t, y).card_, t, "rvef") for t in tables)
    assert scaled.tolist() == expected.tolist()


@BOTH_METHODS
def test_number_with_a_huge_offset_gets_steps(estimator, y):
    card = estimator(3).fit(X.assign(rvef=X.rvef + 1e10), y).card_
    assert "rvef" in card.columns
    assert not list_slopes(card, "rvef")


def test_huber_slopes_resist_outliers():
    y = Y + 100 * (X.index % 50 == 0)
    squared, huber = (RegScore(3, loss=loss).fit(X, y).predict(X) for loss in ("squared", "huber"))
    assert np.abs(huber - 20 - SIGNAL).mean() < np.abs(squared - 20 - SIGNAL).mean() / 3


def test_printed_error_includes_the_rounding_of_slopes_to_a_coarse_step():
    model = RegScore(3, step=4).fit(X, Y)
    assert set(model.predict(X) % 4) == {0}
    error = np.abs(model.predict(X) - Y).mean()
    assert model.card_.provenance.metrics["mae"] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize(
    ("name", "grid", "example"), [("albumin", 0.1, 3.2), ("age", 5, 65), ("rvef", 5, 40)]
)
def test_cuts_are_round_numbers(name, grid, example):
    cuts, is_round = list_cuts(np.sort(X[name].to_numpy(float)), len(X))
    assert cuts[is_round] / grid == pytest.approx((cuts[is_round] / grid).round())
    assert example in cuts[is_round]


@pytest.mark.parametrize("seed", range(20))
def test_every_decade_of_age_is_a_candidate(seed):
    rng = np.random.default_rng(seed)
    ages = np.sort(rng.normal(60, rng.uniform(12, 25), rng.integers(300, 3000)).round())
    cuts, is_round = list_cuts(ages, len(ages))
    assert {50, 60, 65, 70} <= set(cuts[is_round])


def test_cut_above_a_common_zero_is_a_candidate():
    values = np.sort(X.crp.where(X.index % 3 == 0, 0).to_numpy())
    cuts, is_round = list_cuts(values, len(values))
    assert (values >= cuts[is_round][0]).mean() == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(
    "settings", [{"slopes": False}, {"bins": "tertile"}, {"bins": "mdlp"}, {"solver": "exact"}]
)
def test_setting_gives_a_card_of_steps(settings):
    card = RegScore(3, **settings).fit(X, Y).card_
    assert not list_slopes(card)
    assert card.provenance.settings["slopes"] is False


@pytest.mark.parametrize(("stored_format", "slopes"), [(2, None), (2, True), (3, None)])
def test_like_an_older_card_gives_steps_unless_slopes_are_requested(stored_format, slopes):
    template = RegScore(3, slopes=False).fit(X, Y).card_
    settings = {
        name: value for name, value in template.provenance.settings.items() if name != "slopes"
    }
    provenance = template.provenance.model_copy(update={"settings": settings})
    template = template.model_copy(update={"format": stored_format, "provenance": provenance})
    requested = {} if slopes is None else {"slopes": slopes}
    card = barocard.train(X.assign(y=Y), like=template, **requested).model
    assert bool(list_slopes(card)) == (stored_format == 3 or bool(slopes))


@BOTH_METHODS
def test_fixed_cuts_replace_a_numbers_slopes_and_learned_cuts(estimator, y):
    card = estimator(4, cuts={"age": [65, 45]}).fit(X, y).card_
    (term,) = (term for term in card.terms if term.name == "age")
    assert term.axes[0].cuts == (45, 65)
    assert list_slopes(card, "rvef")


def test_fixed_cut_outside_the_values_warns():
    with pytest.warns(TrainingWarning, match="cut of age at 650"):
        card = RegScore(4, cuts={"age": [45, 650]}).fit(X, Y).card_
    assert card.terms[0].axes[0].cuts == (45,)


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        ({"smoker": [1]}, "category"),
        ({"agee": [1]}, "agee"),
        ({"age": []}, "cuts"),
        ({"age": [np.nan]}, "cuts"),
    ],
)
def test_invalid_cuts_are_rejected(cuts, message):
    with pytest.raises(BarocardError, match=message):
        RegScore(cuts=cuts).fit(X, Y)


def test_train_command_takes_cuts_and_no_slopes(tmp_path):
    X.assign(y=Y).to_csv(tmp_path / "table.csv", index=False)
    arguments = "train", tmp_path / "table.csv", "--target", "y", "--out", tmp_path / "card"
    run_cli(*arguments, "--no-slopes", "--cuts", "age=45,65")
    expected = RegScore(slopes=False, cuts={"age": [45, 65]}).fit(X, Y).card_
    assert barocard.load(tmp_path / "card").terms == expected.terms
    assert "as age=45,65" in run_cli(*arguments, "--cuts", "45,65", status=2).stderr


CLASSIFIERS = pytest.mark.parametrize(
    "classifier",
    [RiskScore(), RiskScore(slopes=False), IntervalCodedScore(max_order=1)],
    ids=["slopes", "steps", "ics"],
)


@CLASSIFIERS
def test_record_with_every_value_unknown_has_about_the_prevalence(classifier, tables):
    table = pd.read_csv(tables / "cleveland.csv")
    y = table.pop("disease")
    prediction = classifier.fit(table, y).card_.predict(table[:1].where(table[:1].isna())).iloc[0]
    assert prediction.probability == pytest.approx(y.mean(), abs=0.04)
    assert prediction.probability_low < 0.2 < 0.8 < prediction.probability_high


@CLASSIFIERS
def test_unknown_row_of_an_informative_blank_has_the_highest_known_points(classifier):
    is_missing = np.random.default_rng(3).random(len(X)) < 0.01 + 0.2 * EVENT
    table = X.assign(age=X.age.mask(is_missing))
    points = compute_points(classifier.fit(table, EVENT).card_, table, "age")
    assert set(points[is_missing]) == {points[~is_missing].max()}
