"""Generate the candidate conditions on one feature."""

from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.binning import Bins, compute_fixed_cuts, compute_learned_cuts
from barocard_training.data.cohort import Cohort

MIN_SUPPORT = 10  # rows on each side of a learned rule, or a twentieth of a small table
MAX_SET_SIZE = 8  # levels in one rule
MIN_F_STATISTIC = 10


class Condition(NamedTuple):
    """low ≤ value < high, or membership of `levels`. It is false for a missing value.

    Without bounds or levels, it only indicates that the value is known.
    """

    feature: int
    low: float = -inf
    high: float = inf
    levels: tuple[int, ...] = ()

    def evaluate(self, values: FloatArray) -> NDArray[np.bool_]:
        """Return the mask of the encoded `values` for which the condition is true."""
        if self.levels:
            return np.isin(values, self.levels)
        is_above = values >= self.low
        return is_above if self.high == inf else is_above & (values < self.high)


def get_min_support(row_count: int) -> int:
    """Return the number of rows that a learned rule needs on each side."""
    return min(MIN_SUPPORT, max(1, row_count // 20))


def generate_conditions(
    cohort: Cohort, feature_index: int, bins: Bins, is_monotone: bool = False
) -> list[Condition]:
    """Generate a feature's rules.

    A monotone feature gets only thresholds, so that one sign for all their weights is a direction.
    """
    values = cohort.values[feature_index]
    is_category = cohort.features[feature_index].type == "category"
    min_support = get_min_support(len(values)) if bins == "learned" else 1
    if values.dtype == np.int8 and is_category:  # a complete boolean column has one rule
        true_count = np.count_nonzero(values)
        has_support = min(true_count, len(values) - true_count) >= min_support
        return [Condition(feature_index, 1)] if has_support else []

    known_values = values[~np.isnan(values)]
    if is_category and not is_monotone:
        counts = np.bincount(known_values.astype(np.intp))
        levels = np.flatnonzero(np.minimum(counts, len(known_values) - counts) >= min_support)
        level_sets = _find_level_sets(cohort, values, levels) if bins == "learned" else []
        return [
            *(Condition(feature_index, level, level + 1) for level in levels.tolist()),
            *(Condition(feature_index, levels=level_set) for level_set in level_sets),
        ]

    if is_category:
        cuts = np.unique(known_values)[1:].tolist()
    elif bins == "learned":
        cuts = compute_learned_cuts(known_values, min_support)
    else:
        cuts = compute_fixed_cuts(values, cohort.y, bins)

    if bins == "learned" or is_monotone or not cuts:
        return [Condition(feature_index, cut) for cut in cuts]
    return [Condition(feature_index, low, high) for low, high in pairwise([-inf, *cuts, inf])]


def _find_level_sets(
    cohort: Cohort, values: FloatArray, levels: NDArray[np.intp]
) -> list[tuple[int, ...]]:
    """Return sets of the `levels` with the highest, or the lowest, mean targets.

    The ranking uses all rows, so cross-validation cannot detect its overfitting. There are
    therefore no sets unless a one-way analysis of variance exceeds MIN_F_STATISTIC.
    """
    if len(levels) < 4:
        return []
    row_mask = np.isin(values, levels)
    codes, y = levels.searchsorted(values[row_mask]), cohort.y[row_mask]
    level_means = np.bincount(codes, y) / np.bincount(codes)

    group_count = cohort.count_groups(row_mask)
    between_levels = np.var(level_means[codes]) * (group_count - len(levels))
    within_levels = np.var(y - level_means[codes]) * (len(levels) - 1)
    if between_levels <= MIN_F_STATISTIC * within_levels:
        return []

    ascending = levels[np.argsort(level_means, kind="stable")].tolist()
    # Sets from the two ends are disjoint, so k rules give at most k + 1 distinct points.
    sizes = range(2, min(MAX_SET_SIZE, len(levels) // 2) + 1)
    return [
        tuple(sorted(ranking[:size])) for ranking in (ascending, ascending[::-1]) for size in sizes
    ]
