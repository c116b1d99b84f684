"""Correct cross-validated metrics for the choice of settings and cutoff, without refitting.

The best of several settings, and the best cutoff, owe part of their out-of-fold metrics to chance.
Each bootstrap resample repeats both choices on the patients that it draws, and measures the result
on those that it leaves out: Tsamardinos, Greasidou and Borboudakis (2018), "Bootstrapping the
out-of-sample predictions for efficient and accurate cross-validation".

Patients are pooled at random into a fixed number of blocks, and blocks are resampled. So all
resamples together cost one pass over the rows and a few small matrix products.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.metrics import MetricArrays

RESAMPLE_COUNT = 400
MAX_BLOCKS = 200
MAX_SCORE_BINS = 128
CONFIDENCE = 0.95
IN_BAG_FRACTION = 0.632


class FlagRule(NamedTuple):
    """How a trainer chooses its cutoff, for scores that increase with the risk."""

    cases: NDArray[np.bool_]
    """Whether each row has the condition."""
    sign: int
    """The factor, 1 or -1, that turns a candidate's predictions into such scores."""
    cutoff: float
    """Scores from here up are always flagged."""
    is_fixed: bool
    """Whether `cutoff` is the final one. Otherwise a lower one may be chosen."""
    sensitivity: float | None
    """The required sensitivity. None maximises the Youden index."""


class Correction(NamedTuple):
    """What to add to a naive metric for its corrected value, and for its confidence limits."""

    bias: float
    low: float
    high: float


class _FlagCounts(NamedTuple):
    """The rows of each block that each cutoff flags, of shape (blocks, cutoffs + 1)."""

    cases: FloatArray
    controls: FloatArray
    cutoffs: FloatArray
    """In increasing order, from one that flags all rows. The last column of counts flags none."""


class _Resamples(NamedTuple):
    """Block weights of shape (resamples, blocks), and the block of each row."""

    in_bag: FloatArray
    out_of_bag: FloatArray
    blocks: NDArray[np.intp]

    def sum_by_block(self, terms: FloatArray) -> FloatArray:
        return np.bincount(self.blocks, terms)

    def select(self, mask: NDArray[np.bool_]) -> _Resamples:
        return _Resamples(self.in_bag[mask], self.out_of_bag[mask], self.blocks)


@np.errstate(all="ignore")
def estimate_corrections(
    candidates: list[FloatArray],
    y: FloatArray | None,
    flag_rule: FlagRule | None,
    groups: NDArray[np.intp] | None,
    seed: int,
) -> dict[str, Correction]:
    """Estimate the selection bias and the sampling error of each metric.

    Parameters
    ----------
    candidates : list of ndarray of shape (rows,)
        The held-out predictions of every setting: estimates of `y`, or else log-odds.
    y : ndarray of shape (rows,) or None
        The numeric target, for a choice by squared error. None for a risk score, which is chosen
        by AUC and needs a `flag_rule`.
    flag_rule : FlagRule or None
        The choice of the cutoff.
    groups : ndarray of shape (rows,) or None
        Consecutive group indices. A group is resampled whole.
    seed : int
        The random seed.

    Returns
    -------
    dict of str to Correction
        For each of mae, rmse, r, auc, sensitivity, specificity and youden that is defined.
    """
    resamples = _draw_resamples(len(candidates[0]), groups, seed)
    losses = [
        _compute_in_bag_losses(candidate, y, flag_rule, resamples) for candidate in candidates
    ]
    best_indices = np.argmin(losses, axis=0)

    replicates: MetricArrays = defaultdict(lambda: np.full(len(best_indices), np.nan))
    for index in np.unique(best_indices):
        is_best = best_indices == index
        metrics: MetricArrays = {}
        if y is not None:
            metrics |= _measure_errors(candidates[index], y, resamples.select(is_best))
        if flag_rule:
            metrics |= _measure_flag(candidates[index], flag_rule, resamples.select(is_best))
        for name, values in metrics.items():
            replicates[name][is_best] = values

    return {
        name: _summarize_replicates(name, values[0], values[1:])
        for name, values in replicates.items()
        if np.isfinite(values[0]) and np.isfinite(values[1:]).mean() > 0.5
    }


def _draw_resamples(row_count: int, groups: NDArray[np.intp] | None, seed: int) -> _Resamples:
    """Draw the resamples. The first is the naive one, which both chooses and measures on all."""
    rng = np.random.default_rng(seed)
    groups = np.arange(row_count) if groups is None else groups
    group_count = int(groups.max()) + 1
    block_count = min(group_count, MAX_BLOCKS)
    blocks = (rng.permutation(group_count) % block_count)[groups]

    draws = rng.integers(block_count, size=(RESAMPLE_COUNT, block_count))
    cells = draws + block_count * np.arange(RESAMPLE_COUNT)[:, None]
    counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
    all_blocks = np.ones(block_count)
    return _Resamples(np.vstack([all_blocks, counts]), np.vstack([all_blocks, counts == 0]), blocks)


def _compute_in_bag_losses(
    predictions: FloatArray, y: FloatArray | None, rule: FlagRule | None, resamples: _Resamples
) -> FloatArray:
    """Return what each resample minimises to choose a setting."""
    if y is not None:
        return resamples.in_bag @ resamples.sum_by_block((predictions - y) ** 2)
    assert rule
    counts = _count_flagged(predictions, rule, resamples)
    return -_compute_roc_area(resamples.in_bag @ counts.cases, resamples.in_bag @ counts.controls)


def _measure_errors(estimates: FloatArray, y: FloatArray, resamples: _Resamples) -> MetricArrays:
    """Return the out-of-bag regression metrics of each resample."""
    row_counts = resamples.out_of_bag @ np.bincount(resamples.blocks)

    def compute_means(terms: FloatArray) -> FloatArray:
        means: FloatArray = resamples.out_of_bag @ resamples.sum_by_block(terms) / row_counts
        return means

    def compute_covariances(first: FloatArray, second: FloatArray) -> FloatArray:
        return compute_means(first * second) - compute_means(first) * compute_means(second)

    errors = estimates - y
    estimates, y = estimates - estimates.mean(), y - y.mean()
    variance_products = compute_covariances(estimates, estimates) * compute_covariances(y, y)
    return {
        "mae": compute_means(np.abs(errors)),
        "rmse": np.sqrt(compute_means(errors**2)),
        "r": compute_covariances(estimates, y) / np.sqrt(variance_products),
    }


def _count_flagged(predictions: FloatArray, rule: FlagRule, resamples: _Resamples) -> _FlagCounts:
    scores = rule.sign * predictions
    distinct_scores = np.unique(scores)
    cutoffs = distinct_scores[:: 1 + len(distinct_scores) // MAX_SCORE_BINS]
    cutoffs = np.union1d(cutoffs, [rule.cutoff])
    shape = resamples.in_bag.shape[1], len(cutoffs) + 1
    cells = np.ravel_multi_index(
        (resamples.blocks, cutoffs.searchsorted(scores, "right") - 1), shape
    )

    def count_from_top(mask: NDArray[np.bool_]) -> FloatArray:
        histograms = np.bincount(cells, mask, shape[0] * shape[1]).reshape(shape)
        return histograms.sum(axis=1, keepdims=True) - histograms.cumsum(axis=1) + histograms

    return _FlagCounts(count_from_top(rule.cases), count_from_top(~rule.cases), cutoffs)


def _compute_roc_area(true_positives: FloatArray, false_positives: FloatArray) -> FloatArray:
    """Return each resample's AUC, from counts of shape (resamples, cutoffs + 1)."""
    pair_counts = true_positives[:, 0] * false_positives[:, 0]
    return np.asarray(-np.trapezoid(true_positives, false_positives) / pair_counts)


def _measure_flag(predictions: FloatArray, rule: FlagRule, resamples: _Resamples) -> MetricArrays:
    """Return the out-of-bag metrics of each resample, at the cutoff that it chooses in bag."""
    counts = _count_flagged(predictions, rule, resamples)
    cutoff_indices = _select_cutoff_indices(
        resamples.in_bag @ counts.cases,
        resamples.in_bag @ counts.controls,
        rule,
        int(counts.cutoffs.searchsorted(rule.cutoff)),
    )

    true_positives = resamples.out_of_bag @ counts.cases
    false_positives = resamples.out_of_bag @ counts.controls
    case_counts, control_counts = true_positives[:, 0], false_positives[:, 0]
    at_cutoff = np.arange(len(cutoff_indices)), cutoff_indices
    sensitivities = true_positives[at_cutoff] / case_counts
    specificities = 1 - false_positives[at_cutoff] / control_counts
    return {
        "auc": _compute_roc_area(true_positives, false_positives),
        "sensitivity": sensitivities,
        "specificity": specificities,
        "youden": sensitivities + specificities - 1,
    }


def _select_cutoff_indices(
    true_positives: FloatArray, false_positives: FloatArray, rule: FlagRule, highest_index: int
) -> NDArray[np.intp]:
    """Return each resample's cutoff index, from counts of shape (resamples, cutoffs)."""
    if rule.is_fixed:
        return np.full(len(true_positives), highest_index)
    sensitivities = true_positives / true_positives[:, :1]
    indices: NDArray[np.intp]
    if rule.sensitivity is not None:
        indices = ((sensitivities >= rule.sensitivity - 1e-9).sum(axis=1) - 1).clip(0)
        return indices

    youden_indices = sensitivities - false_positives / false_positives[:, :1]
    indices = youden_indices[:, :-1].argmax(axis=1).clip(max=highest_index)
    return indices


def _summarize_replicates(name: str, naive_value: float, replicates: FloatArray) -> Correction:
    """Return the bias, and the replicates' spread around the corrected value.

    A resample chooses from only 63.2% of the patients, so its out-of-bag result is pessimistic. The
    .632 estimator weights it against the naive one. For the AUC, the weight rises to 1 as the naive
    advantage over 0.5 proves to be all chance, which is the .632+ estimator.
    """
    differences = replicates[np.isfinite(replicates)] - naive_value
    weight = IN_BAG_FRACTION
    if name == "auc":
        overfitting_rate = np.clip(-differences.mean() / max(naive_value - 0.5, 1e-9), 0, 1)
        weight /= 1 - (1 - IN_BAG_FRACTION) * overfitting_rate
    bias = float(weight * differences.mean())

    tail = (1 - CONFIDENCE) / 2
    low, high = np.quantile(differences - differences.mean() + bias, [tail, 1 - tail])
    return Correction(bias, float(low), float(high))
