"""Choose the cuts of a numeric feature. A value equal to a cut is in the bin above it."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.rounding import find_shortest_decimal

Bins = Literal["learned", "mdlp", "tertile"]

QUANTILE_COUNT = 32
FIXED_BIN_TOLERANCE = 1 / 500


def compute_learned_cuts(
    values: FloatArray, min_support: int, tolerance: float = 1 / (3 * QUANTILE_COUNT)
) -> list[float]:
    """Return candidate cuts near 32 quantiles, each with `min_support` values on either side.

    Rounding a cut moves at most the fraction `tolerance` of the values to another bin.
    """
    sorted_values, count = np.sort(values), len(values)
    ranks = _find_boundary_ranks(sorted_values)
    ranks = ranks[(ranks >= min_support) & (ranks <= count - min_support)]
    if len(ranks) <= QUANTILE_COUNT:
        return _round_cuts(sorted_values, ranks, tolerance=0)

    # The tails have finer cuts, since that is where a measurement becomes abnormal.
    fractions = np.array([0.125, 0.25, 0.5, *range(1, QUANTILE_COUNT)]) / QUANTILE_COUNT
    target_ranks = count * np.union1d(fractions, 1 - fractions)
    ranks = np.unique(_find_nearest_ranks(ranks, target_ranks))
    cuts = _round_cuts(sorted_values, ranks, tolerance)
    return [
        cut for cut in cuts if min_support <= sorted_values.searchsorted(cut) <= count - min_support
    ]


def compute_quantile_cuts(
    values: FloatArray, bin_count: int, tolerance: float = 1 / 50
) -> list[float]:
    """Return the cuts of equal-frequency bins, as far as ties allow.

    Rounding a cut moves at most the fraction `tolerance` of the values to another bin.
    """
    sorted_values = np.sort(values)
    ranks = _find_boundary_ranks(sorted_values)
    if len(ranks) >= max(bin_count, 1):
        ranks = _find_nearest_ranks(ranks, len(values) * np.arange(1, bin_count) / bin_count)
    return _round_cuts(sorted_values, ranks, tolerance)


def compute_fixed_cuts(
    values: FloatArray, y: FloatArray, bins: Literal["mdlp", "tertile"]
) -> list[float]:
    """Return the cuts of one of the RegScore paper's methods. `values` may contain NaN."""
    is_known = ~np.isnan(values)
    if bins == "tertile":
        return compute_tertile_cuts(values[is_known])
    return compute_mdlp_cuts(values[is_known], binarize_at_median(y)[is_known])


def compute_tertile_cuts(values: FloatArray) -> list[float]:
    """Return the cuts that split `values` into three bins of about equal size."""
    return compute_quantile_cuts(values, 3, FIXED_BIN_TOLERANCE)


def compute_mdlp_cuts(values: FloatArray, classes: NDArray[np.bool_]) -> list[float]:
    """Split recursively by information gain, while the gain exceeds the description length.

    Fayyad and Irani (1993), "Multi-interval discretization of continuous-valued attributes".
    """
    order = np.argsort(values)
    sorted_values, positives_below = values[order], np.r_[0, np.cumsum(classes[order])]
    boundaries = _find_boundary_ranks(sorted_values)
    accepted_ranks, intervals = [], [(0, len(values))]
    while intervals:
        start, end = intervals.pop()
        ranks = boundaries[boundaries.searchsorted(start + 1) : boundaries.searchsorted(end)]
        if not len(ranks):
            continue

        count = end - start
        entropy = _compute_entropy(positives_below[end] - positives_below[start], count)
        left = _compute_entropy(positives_below[ranks] - positives_below[start], ranks - start)
        right = _compute_entropy(positives_below[end] - positives_below[ranks], end - ranks)
        gains = entropy - ((ranks - start) * left + (end - ranks) * right) / count
        best = int(gains.argmax())
        # The paper's k · entropy is 2 · entropy, because an interval with one class has entropy 0.
        cost = np.log2(count - 1) + np.log2(3**2 - 2) - 2 * (entropy - left[best] - right[best])
        if count * gains[best] > cost:
            accepted_ranks.append(ranks[best])
            intervals += [(start, ranks[best]), (ranks[best], end)]
    return _round_cuts(sorted_values, accepted_ranks, FIXED_BIN_TOLERANCE)


def binarize_at_median(y: FloatArray) -> NDArray[np.bool_]:
    """Split the target at its median, which gives MDLP its two classes."""
    is_above: NDArray[np.bool_] = y > np.median(y)
    return is_above if is_above.any() else y >= np.median(y)


def _compute_entropy(positives: NDArray[np.int64], count: NDArray[np.int64] | int) -> FloatArray:
    fractions = np.array([positives / count, 1 - positives / count])
    entropy: FloatArray = -(fractions * np.log2(np.where(fractions > 0, fractions, 1))).sum(axis=0)
    return entropy


def _find_boundary_ranks(sorted_values: FloatArray) -> NDArray[np.int64]:
    """Return the ranks at which a new value starts."""
    return np.flatnonzero(sorted_values[1:] != sorted_values[:-1]) + 1


def _find_nearest_ranks(ranks: NDArray[np.int64], targets: FloatArray) -> NDArray[np.int64]:
    midpoints = (ranks[1:] + ranks[:-1]) / 2
    return ranks[midpoints.searchsorted(targets)]


def _round_cuts(sorted_values: FloatArray, ranks: Iterable[int], tolerance: float) -> list[float]:
    """Return the shortest decimal near each rank, within the fraction `tolerance` of all ranks."""
    cuts, count = set(), len(sorted_values)
    for rank in ranks:
        margin = min(int(tolerance * count), rank // 4, (count - rank) // 4)
        low, high = sorted_values[rank - 1 - margin], sorted_values[rank + margin]
        cuts.add(find_shortest_decimal(float(low), float(high)))

    # Two cuts may round into the same gap between values, which would leave an empty bin.
    sorted_cuts = np.sort(list(cuts))
    _, first_indices = np.unique(sorted_values.searchsorted(sorted_cuts), return_index=True)
    return [float(cut) for cut in sorted_cuts[first_indices]]
