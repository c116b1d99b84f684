"""The sparse ridge solvers, against dense linear algebra and brute force."""

from itertools import combinations, count
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from barocard import Schema
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import assign_folds
from barocard_training.search import branch_and_bound, gram
from barocard_training.search.beam_search import run_beam_search
from barocard_training.search.branch_and_bound import solve_exact
from barocard_training.search.candidates import Candidates, make_candidates
from barocard_training.search.conditions import Condition
from barocard_training.search.gram import build_normal_equations, make_complete_design
from barocard_training.search.products import compute_linear_predictor
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow


class IncompleteData(NamedTuple):
    cohort: Cohort
    folds: np.ndarray
    candidates: Candidates


def make_correlated_bits(seed, column_count, row_count=150):
    """Return boolean columns of shape (columns, rows), and a target that is linear in them."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(column_count, 4)) @ rng.normal(size=(4, row_count))
    bits = latent + rng.normal(size=latent.shape) > rng.normal(size=(column_count, 1))
    return bits, rng.normal(size=column_count) @ bits + rng.normal(size=row_count)


def make_incomplete_data(seed, has_slopes=False):
    """Make features whose missingness carries signal. The last has too few missing values."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 4, (300, 5)) + rng.integers(0, 2, (300, 1)), dtype=float)
    is_missing = rng.random(X.shape) < [0.3, 0.3, 0.2, 0, 0.04]
    y = (X >= 2) @ rng.normal(size=5) + is_missing @ rng.normal(size=5) + rng.normal(size=300)
    cohort = make_cohort(X.mask(is_missing), y, None, Schema())
    folds = assign_folds(cohort.y, None, seed)
    candidates = make_candidates(cohort, folds, FeatureConstraints(), has_slopes=has_slopes)
    return IncompleteData(cohort, folds, candidates)


def make_problem(bits, y):
    return build_normal_equations(make_complete_design(bits, y))


def to_dense(cohort, candidates, train_mask):
    """Return the design as (rows, columns), imputing each rule with its training mean."""
    columns = [np.zeros(len(train_mask))]
    for rule in candidates.rules[1:]:
        values = cohort.values[rule.feature]
        column = rule.evaluate(values)
        is_missing = np.isnan(values) & (rule != Condition(rule.feature))
        columns.append(np.where(is_missing, column[train_mask & ~is_missing].mean(), column))
    return np.transpose(columns)


def has_conflict(design, rules):
    offsets = design.conflict_offsets
    return any(
        (rules - {rule}) & set(design.conflicts[offsets[rule] : offsets[rule + 1]])
        for rule in rules
    )


def compute_ridge_loss(X, y, l2):
    fit = Ridge(alpha=l2, solver="svd").fit(X, y)
    return np.sum((y - fit.predict(X)) ** 2) + l2 * fit.coef_ @ fit.coef_


def compute_min_loss(X, y, l2, subsets):
    X, y = X - X.mean(axis=0), y - y.mean()
    gram, moments = X.T @ X + l2 * np.eye(X.shape[1]), y @ X

    def compute_explained(subset):
        weights, *_ = np.linalg.lstsq(gram[np.ix_(subset, subset)], moments[subset], rcond=1e-11)
        return moments[subset] @ weights

    return y @ y - max(compute_explained(list(subset)) for subset in subsets)


@pytest.mark.parametrize("l2", [1e-8, 10.0])
@pytest.mark.parametrize("seed", range(10))
def test_beam_search_matches_brute_force_ridge(seed, l2):
    bits, y = make_correlated_bits(seed, 10)
    subsets = map(list, combinations(range(10), 3))
    expected = min(subsets, key=lambda subset: compute_ridge_loss(bits[subset].T, y, l2))

    model = run_beam_search(make_problem(bits, y), 3, l2, 10)

    assert list(model.columns - 1) == expected
    assert model.weights == pytest.approx(Ridge(alpha=l2).fit(bits[expected].T, y).coef_)


def test_beam_search_skips_duplicate_constant_and_complementary_columns():
    bits, y = make_correlated_bits(0, 4)
    redundant = np.vstack([bits, bits, ~bits, np.ones_like(bits), np.zeros_like(bits)])

    columns = run_beam_search(make_problem(redundant, y), 20, 0.0, 10).columns

    assert len(columns) == 4
    loss = compute_ridge_loss(redundant[columns - 1].T, y, 0)
    assert loss == pytest.approx(compute_ridge_loss(bits.T, y, 0))


@pytest.mark.parametrize("l2", [1e-8, 20.0])
@pytest.mark.parametrize("seed", range(6))
def test_local_search_with_missing_values_ends_at_a_local_optimum(seed, l2):
    cohort, folds, candidates = make_incomplete_data(seed, has_slopes=seed % 2)
    design, train_mask = candidates.design, folds != 2
    X, y = to_dense(cohort, candidates, train_mask)[train_mask], cohort.y[train_mask]

    columns = run_beam_search(build_normal_equations(design, 2), 4, l2, 1).columns

    rules = set(columns)
    assert len(rules) == 4
    assert not has_conflict(design, rules)
    neighbors = [
        rules - {removed} | {added}
        for removed in rules
        for added in set(np.flatnonzero(design.is_rule)) - rules
    ]
    neighbor_losses = [
        compute_min_loss(X, y, l2, [other])
        for other in neighbors
        if not has_conflict(design, other)
    ]
    assert compute_ridge_loss(X[:, columns], y, l2) <= min(neighbor_losses) + 1e-6


@pytest.mark.parametrize("has_slopes", [False, True])
def test_validation_fold_predictions_match_ridge_on_the_other_folds(has_slopes):
    cohort, folds, candidates = make_incomplete_data(0, has_slopes)
    train_mask, problem = folds != 1, build_normal_equations(candidates.design, 1)
    model = run_beam_search(problem, 8, 5.0, 10)
    start, end = candidates.design.fold_offsets[1:3]
    padded_rows = candidates.row_indices[64 * start : 64 * end]
    rows = padded_rows[padded_rows >= 0]

    offsets = compute_linear_predictor(candidates, problem, model, slice(start, end))

    X = to_dense(cohort, candidates, train_mask)[:, model.columns]
    expected = Ridge(alpha=5.0).fit(X[train_mask], cohort.y[train_mask]).predict(X[rows])
    assert (model.columns >= len(candidates.design.bits)).any() == has_slopes
    assert sorted(rows) == np.flatnonzero(~train_mask).tolist()
    assert cohort.y[train_mask].mean() + offsets[padded_rows >= 0] == pytest.approx(expected)


def test_gram_cache_eviction_changes_no_result(monkeypatch):
    def search():
        design = make_incomplete_data(1, has_slopes=True).candidates.design
        return run_beam_search(build_normal_equations(design), 8, 1.0, 10)

    expected = search()
    monkeypatch.setattr(gram, "COUNT_CACHE_BYTES", 1)
    monkeypatch.setattr(gram, "ROW_CACHE_BYTES", 1)
    np.testing.assert_equal(search(), expected)


@pytest.mark.parametrize("seed", range(60))
def test_exact_solver_from_a_poor_start_matches_brute_force(seed):
    n_rules, l2 = 1 + seed % 6, [1e-8, 0.0, 3.0, 50.0][seed // 6 % 4]
    bits, y = make_correlated_bits(seed, 13, row_count=[40, 150][seed % 2])
    if seed % 5 == 0:  # one-hot columns, which are collinear
        bits[-3:] = np.eye(3, dtype=bool)[np.random.default_rng(seed).integers(3, size=len(y))].T
    problem, X = make_problem(bits, y), bits.T.astype(float)
    initial_columns = np.flatnonzero(problem.norms)[:1]

    solution = solve_exact(problem, n_rules, l2, initial_columns, len(y) * y.var(), 60)

    expected = compute_min_loss(X, y, l2, combinations(range(13), n_rules))
    assert solution.gap == 0
    assert len(solution.columns) <= n_rules
    assert compute_min_loss(X, y, l2, [solution.columns - 1]) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_exact_solver_with_missing_values_matches_brute_force(seed):
    cohort, folds, candidates = make_incomplete_data(seed)
    design, n_rules = candidates.design, 2 + seed % 2
    problem, X = build_normal_equations(design), to_dense(cohort, candidates, folds >= 0)
    initial_columns = run_beam_search(problem, 1, 1.0, 1).columns

    solution = solve_exact(problem, n_rules, 1.0, initial_columns, 300 * cohort.y.var(), 60)

    subsets = combinations(np.flatnonzero(design.is_rule), n_rules)
    expected = compute_min_loss(X, cohort.y, 1.0, subsets)
    assert solution.gap == 0
    assert compute_min_loss(X, cohort.y, 1.0, [solution.columns]) == pytest.approx(expected)


@pytest.mark.parametrize("timeout_ticks", [1, 18, 22, 30, 60])
def test_exact_solver_timeout_reports_a_valid_gap(timeout_ticks, monkeypatch):
    bits, y = make_correlated_bits(3, 16)
    problem, X = make_problem(bits, y), bits.T.astype(float)
    monkeypatch.setattr(branch_and_bound, "monotonic", count().__next__)
    monkeypatch.setattr(branch_and_bound, "OPERATIONS_PER_TIMEOUT_CHECK", 500)

    solution = solve_exact(problem, 6, 0.1, np.array([1]), len(y) * y.var(), timeout_ticks)

    loss = compute_min_loss(X, y, 0.1, [solution.columns - 1])
    optimum = compute_min_loss(X, y, 0.1, combinations(range(16), 6))
    assert 0 <= loss * (1 - solution.gap) <= optimum * (1 + 1e-9)
    assert solution.gap > 0 or timeout_ticks > 22
