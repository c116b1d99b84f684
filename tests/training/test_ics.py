import doctest
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from barocard import IntervalCodedScore, Schema, TrainingWarning
from barocard_training.ics import estimator, pruning
from barocard_training.ics.effects import (
    EffectSpace,
    bin_feature,
    get_cell_indices,
    get_effect_shape,
)
from barocard_training.ics.linear_program import MARGIN_WEIGHTS, HingeLinearProgram, sample_patterns
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow


def make_planted_data(rows, seed=0):
    """An interaction, a nominal feature, one that counts as high if it is missing, and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)).round(2), columns=["a", "b", "lab", "noise"])
    X["site"] = rng.choice(list("pqrst"), rows)
    X.loc[rng.random(rows) < 0.2, "lab"] = np.nan
    log_odds = 2.5 * np.sign(X.a * X.b) + 2 * X.site.isin(["p", "s"]) + 2 * ~(X.lab < 0.5) - 1.5
    return X, pd.Series(rng.random(rows) < expit(log_odds), name="event"), expit(log_odds)


X, Y, _ = make_planted_data(1200)


@pytest.fixture(scope="module")
def model():
    return IntervalCodedScore().fit(X, Y)


@parametrize_with_checks([IntervalCodedScore()])
def test_ics_passes_estimator_checks(estimator, check):
    check(estimator)


def test_docstring_example_runs():
    result = doctest.testmod(estimator)
    assert result.attempted == 3
    assert result.failed == 0


def test_ics_finds_the_planted_effects(model):
    assert model.effects_ == [("lab",), ("site",), ("a", "b")]


def test_points_are_small_integers(model):
    assert {row.points for row in model.card_.rows if "average" not in row.rule} <= set(range(31))


def test_informative_missing_values_get_points(model):
    assert "lab unknown" in [row.rule for row in model.card_.rows if row.points]


def test_predicted_risks_are_near_the_true_risks(model):
    new, y, risks = make_planted_data(20_000, 1)
    predicted = model.predict_proba(new)[:, 1]
    assert roc_auc_score(y, predicted) > roc_auc_score(y, risks) - 0.02
    assert np.abs(predicted - risks).mean() < 0.05
    assert predicted == pytest.approx(model.card_.predict(new).probability)


def test_row_order_column_order_and_level_names_do_not_change_scores(model):
    names = dict(zip("pqrst", "zaybm", strict=True))
    other = X.assign(site=X.site.map(names)).sample(frac=1, random_state=0).iloc[:, ::-1]
    refitted = IntervalCodedScore().fit(other, Y[other.index])
    assert (
        refitted.decision_function(other.sort_index()).tolist()
        == model.decision_function(X).tolist()
    )


def test_pattern_sample_keeps_frequent_patterns_and_sums():
    counts = np.r_[900.0, 0, np.random.default_rng(3).integers(1, 6, 20_000)]
    kept, factors = sample_patterns(counts, 1000)
    assert len(kept) == 1000
    assert kept[0] == 0
    assert factors[0] == 1
    assert 1 not in kept
    for part in (counts == 1, counts > 1):
        assert (counts * part)[kept] @ factors == pytest.approx(counts[part].sum(), rel=0.2)
    assert sample_patterns(counts[:5], 1000).indices.tolist() == [0, 2, 3, 4]


def test_sampled_program_finds_the_planted_effects_in_any_order(monkeypatch):
    monkeypatch.setattr("barocard_training.ics.linear_program.MAX_PATTERNS", 150)
    other = X.assign(site=X.site.map(dict(zip("pqrst", "zaybm", strict=True)))).iloc[::-1, ::-1]
    first, second = IntervalCodedScore().fit(X, Y), IntervalCodedScore().fit(other, Y[::-1])
    assert set(first.effects_) >= {("lab",), ("site",), ("a", "b")}
    assert first.decision_function(X).tolist() == second.decision_function(other)[::-1].tolist()


def test_max_order_one_gives_only_main_effects():
    assert {len(effect) for effect in IntervalCodedScore(1).fit(X, Y).effects_} == {1}


def test_max_order_three_finds_a_triple():
    table = X[["a", "b", "noise"]]
    assert IntervalCodedScore(3).fit(table, table.prod(axis=1) > 0).effects_ == [
        ("a", "b", "noise")
    ]


def test_main_effects_are_preferred_to_an_equivalent_interaction():
    y = np.random.default_rng(1).random(len(X)) < expit(2 * X.a - 2 * X.b)
    assert IntervalCodedScore().fit(X, y).effects_ == [("a",), ("b",)]


def test_empty_card_flags_nobody_for_a_rare_condition():
    card = IntervalCodedScore(1).fit(X[["noise"]], X.index % 8 == 0).card_
    assert card.terms == ()
    assert not card.predict(X).flag.any()


def test_rare_class_is_detected_with_a_calibrated_risk():
    table, *_ = make_planted_data(4000, 2)
    y = np.random.default_rng(2).random(4000) < expit(2.5 * (table.a > 0.8) - 4.5)
    predictions = IntervalCodedScore().fit(table, y).card_.predict(table)
    assert predictions.flag[y].mean() > 0.65
    assert predictions.probability.mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_pure_noise_yields_an_empty_card_and_a_warning(seed):
    rng = np.random.default_rng(seed)
    with pytest.warns(TrainingWarning, match="no effect is distinguishable from noise"):
        model = IntervalCodedScore().fit(rng.normal(size=(400, 6)), rng.random(400) < 0.4)
    assert model.card_.terms == ()


def test_default_size_is_the_smallest_within_tolerance_of_the_best_auc(model):
    provenance = model.card_.provenance
    aucs = pd.Series(provenance.curves["auc_by_rules"], provenance.curves["rules"])
    expected = aucs.index[aucs >= aucs.max() - 0.005].min()
    assert provenance.chosen["suggested_rules"] == expected
    assert len(model.card_.rules) <= expected


def test_pruned_models_are_logistic_fits_to_the_full_model(monkeypatch):
    monkeypatch.setattr(pruning, "REFIT_FRACTION", 1.0)
    cohort = make_cohort(X[["a", "site"]], Y, None, Schema(), two_classes=True)
    effects = [
        (bin_feature(feature, values, 5),)
        for feature, values in zip(cohort.features, cohort.values, strict=True)
    ]
    space = EffectSpace(effects, len(Y))
    weights = np.random.default_rng(0).normal(size=space.cell_count + 1)
    risks = expit(space.compute_scores(weights))

    path = list(pruning.iter_pruned_models(space, weights, np.ones(len(Y), bool)))

    assert [model.rule_count for model in path] == list(range(8, -1, -1))
    for model in path:
        grids = zip(effects, space.split(model.weights), strict=True)
        merged_bins = pd.DataFrame([grid[get_cell_indices(effect)] for effect, grid in grids]).T
        design = pd.get_dummies(merged_bins.astype(str))
        peer = LogisticRegression(alpha=1e-3, tol=1e-8).fit(
            pd.concat([design, design]), np.repeat([1, 0], len(Y)), np.r_[risks, 1 - risks]
        )
        expected = peer.decision_function(design)
        assert space.compute_scores(model.weights) == pytest.approx(expected, abs=1e-2)


def solve_primal(effects, signs, gamma, margins):
    """The paper's primal program, written out with a row for each patient and each difference."""
    sizes = [int(np.prod(get_effect_shape(effect))) for effect in effects]
    Z = np.hstack(
        [
            np.eye(size)[get_cell_indices(effect)]
            for effect, size in zip(effects, sizes, strict=True)
        ]
    )
    D, start = [], 0
    for effect, size in zip(effects, sizes, strict=True):
        cells = list(np.ndindex(get_effect_shape(effect)))
        for (i, low), (j, high) in combinations(enumerate(cells), 2):
            if np.abs(np.subtract(low, high)).sum() == 1:
                D.append(np.eye(Z.shape[1])[start + j] - np.eye(Z.shape[1])[start + i])
        start += size
    D, A = np.c_[np.array(D), np.zeros(len(D))], -signs[:, None] * np.c_[Z, np.ones(len(Z))]
    rows = np.vstack([D, -D, *[A] * len(margins)])
    slacks = np.zeros((len(rows), len(rows) - len(D)))
    slacks[np.arange(len(rows)), np.r_[: len(D), : slacks.shape[1]]] = -1
    costs = np.r_[
        np.zeros(D.shape[1]), np.ones(len(D)), gamma * np.repeat(list(margins.values()), len(Z))
    ]
    limits = np.r_[np.zeros(2 * len(D)), -np.repeat(list(margins), len(Z))]
    bounds = [(None, None)] * D.shape[1] + [(0, None)] * slacks.shape[1]
    return linprog(costs, np.c_[rows, slacks], limits, bounds=bounds).fun


@pytest.mark.parametrize("margins", [{1.0: 1.0}, MARGIN_WEIGHTS], ids=["one hinge", "graded"])
@pytest.mark.parametrize("seed", range(4))
def test_dual_program_reaches_the_primal_objective(seed, margins):
    table, y, _ = make_planted_data(120, seed)
    cohort = make_cohort(table[["a", "b", "noise"]], y, None, Schema(), two_classes=True)
    variables = [
        bin_feature(feature, values, 4)
        for feature, values in zip(cohort.features, cohort.values, strict=True)
    ]
    effects = [*combinations(variables, 1), *combinations(variables, 2)][seed:]
    program = HingeLinearProgram(space := EffectSpace(effects, 120), cohort.y, margins)
    for gamma in (0.3, 5.0, 1.0):  # each solve restarts from the previous basis
        counts = space.count_classes(cohort.y)
        objective = program.solve([gamma * count for count in counts], space.costs).objective
        assert objective == pytest.approx(solve_primal(effects, 2 * cohort.y - 1, gamma, margins))
