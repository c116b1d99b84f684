"""Correct cross-validated metrics for the choice of settings and cutoff, without refitting.

The best of several settings, and the best cutoff, owe part of their out-of-fold metrics to chance.
Each bootstrap resample repeats both choices on the patients that it draws, and measures the result
on those that it leaves out: Tsamardinos, Greasidou and Borboudakis (2018), "Bootstrapping the
out-of-sample predictions for efficient and accurate cross-validation".

Patients are pooled at random into a fixed number of blocks, and blocks are resampled. So all
resamples together cost one pass over the rows and a few small matrix products.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.bootstrap import CONFIDENCE, Clusters
from barocard_training.statistics.events import (
    EventCounter,
    Events,
    ValueBins,
    compute_auc,
    select_cutoff_index,
)
from barocard_training.statistics.metrics import MetricArrays, WeightedMetrics
from barocard_training.statistics.sample import Measurements

RESAMPLE_COUNT = 400
MAX_BLOCKS = 200
MAX_SCORE_BINS = 128
IN_BAG_FRACTION = 0.632


class FlagRule(NamedTuple):
    """How a trainer chooses its cutoff, for scores that increase with the risk."""

    events: Events
    cutoff: float
    """Scores from here up are always flagged."""
    is_fixed: bool
    """Whether `cutoff` is the final one. Otherwise a lower one may be chosen."""
    sensitivity: float | None
    """The required sensitivity. None maximizes the Youden index."""


class Correction(NamedTuple):
    """What to add to a naive metric for its corrected value, and for its confidence limits."""

    bias: float
    low: float
    high: float


@np.errstate(all="ignore")
def estimate_corrections(
    outcome: Outcome,
    candidates: Sequence[FloatArray],
    y: Measurements,
    flag_rule: FlagRule | None,
    groups: NDArray[np.intp],
    seed: int,
) -> dict[str, Correction]:
    """Estimate the selection bias and the sampling error of each metric.

    Parameters
    ----------
    outcome : Outcome
        How a setting is chosen, and what is measured besides the flag.
    candidates : sequence of ndarray of shape (rows,)
        The held-out predictions of every setting, on the outcome's common scale.
    y : ndarray of shape (rows, ...)
        The measurements.
    flag_rule : FlagRule or None
        The choice of the cutoff. An outcome that is tuned by the AUC needs one.
    groups : ndarray of shape (rows,)
        Consecutive group indices. A group is resampled whole.
    seed : int
        The random seed.

    Returns
    -------
    dict of str to Correction
        For each defined metric of the totals, and for auc, sensitivity, specificity and youden.
    """
    rng = np.random.default_rng(seed)
    group_count = int(groups.max()) + 1
    block_count = min(group_count, MAX_BLOCKS)
    blocks = Clusters((rng.permutation(group_count) % block_count)[groups], block_count)
    # The first resample is the naive one, which both chooses and measures on all blocks.
    draws = blocks.draw_weights(RESAMPLE_COUNT, rng)
    in_bag = np.hstack([blocks.unit_weights, draws])
    out_of_bag = np.hstack([blocks.unit_weights, draws == 0])

    def compute_losses(totals: FloatArray) -> FloatArray:
        losses = outcome.compute_tuning_losses(totals, y, blocks, in_bag)
        if losses is not None:
            return losses
        assert flag_rule
        counter = _build_counter(outcome.direction * totals, flag_rule, blocks)
        return -compute_auc(*counter.count_events(in_bag))

    best_indices = np.argmin(list(map(compute_losses, candidates)), axis=0)
    replicates: MetricArrays = defaultdict(lambda: np.full(len(best_indices), np.nan))
    for index in np.unique(best_indices):
        totals, is_best = candidates[index], best_indices == index
        weights = out_of_bag[:, is_best]
        functions = outcome.measure_totals(totals, y, blocks)
        metrics = WeightedMetrics(functions, blocks).compute_batch(weights)
        if flag_rule:
            counter = _build_counter(outcome.direction * totals, flag_rule, blocks)
            metrics |= _measure_flag(counter, flag_rule, in_bag[:, is_best], weights)
        for name, values in metrics.items():
            replicates[name][is_best] = values

    return {
        name: _summarize_replicates(values, name in ("auc", *outcome.rank_metrics))
        for name, values in replicates.items()
        if np.isfinite(values[0]) and np.isfinite(values[1:]).mean() > 0.5
    }


def _build_counter(scores: FloatArray, rule: FlagRule, blocks: Clusters) -> EventCounter:
    """Count the events between a limited number of cutoffs, of which one is the rule's."""
    distinct_scores = np.unique(scores)
    cutoffs = distinct_scores[:: 1 + len(distinct_scores) // MAX_SCORE_BINS]
    bins = ValueBins.from_edges(scores, np.union1d(cutoffs, [rule.cutoff]))
    return EventCounter(bins, rule.events, blocks)


def _measure_flag(
    counter: EventCounter, rule: FlagRule, in_bag: FloatArray, out_of_bag: FloatArray
) -> MetricArrays:
    """Return the out-of-bag metrics of each resample, at the cutoff that it chooses in bag."""
    indices = np.full(in_bag.shape[1], counter.centers.searchsorted(rule.cutoff))
    if not rule.is_fixed:
        chosen_indices = select_cutoff_index(counter.count_events(in_bag), rule.sensitivity)
        is_capped = rule.sensitivity is None
        indices = np.minimum(chosen_indices, indices) if is_capped else chosen_indices

    counts = counter.count_events(out_of_bag)
    sensitivities, false_positive_rates = (
        flagged[indices, np.arange(len(indices))] / flagged[0]
        for flagged in counts.accumulate_from_top()
    )
    return {
        "auc": compute_auc(*counts),
        "sensitivity": sensitivities,
        "specificity": 1 - false_positive_rates,
        "youden": sensitivities - false_positive_rates,
    }


def _summarize_replicates(values: FloatArray, is_rank_metric: bool) -> Correction:
    """Return the bias, and the replicates' spread around the corrected value.

    The first of `values` is the naive one. A resample chooses from only 63.2% of the patients, so
    its out-of-bag result is pessimistic. The .632 estimator weights it against the naive one. For a
    metric of ranks, the weight rises to 1 as the naive advantage over 0.5 proves to be all chance,
    which is the .632+ estimator.
    """
    naive_value, replicates = values[0], values[1:]
    differences = replicates[np.isfinite(replicates)] - naive_value
    weight = IN_BAG_FRACTION
    if is_rank_metric:
        overfitting_rate = np.clip(-differences.mean() / max(naive_value - 0.5, 1e-9), 0, 1)
        weight /= 1 - (1 - IN_BAG_FRACTION) * overfitting_rate
    bias = float(weight * differences.mean())

    tail = (1 - CONFIDENCE) / 2
    low, high = np.quantile(differences - differences.mean() + bias, [tail, 1 - tail])
    return Correction(bias, float(low), float(high))
