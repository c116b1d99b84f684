"""Generate the candidate slopes of one number, and the round cuts that compete with them."""

from math import inf, nextafter, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import resolve_bounds
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.binning import QUANTILE_COUNT, compute_learned_cuts
from barocard_training.data.cohort import Cohort
from barocard_training.numerics.rounding import find_shortest_decimal, round_significant
from barocard_training.search.conditions import Condition, get_min_support

MIN_BAND_FRACTION = 0.05  # of the known values, between two cuts or the ends of a slope
ROUNDING_FRACTION = 1 / 8  # a round number is no more precise than the width of this many values
# The inner ends of slopes divide the values into this many parts: more for more rows.
MIN_PART_COUNT, MAX_PART_COUNT, ROWS_PER_PART = 6, 12, 120
OUTER_END_QUANTILE = 0.01
# A number this many of its ranges from 0 has no slope, whose points would need too many digits.
MAX_RELATIVE_OFFSET = 1e5


class Slope(NamedTuple):
    """The column  (value clipped to [start, end] − origin) / scale."""

    feature: int
    start: float
    end: float
    origin: float
    scale: float

    def evaluate(self, values: FloatArray) -> FloatArray:
        """Return the column's entry for each of `values`. NaN stays NaN."""
        column: FloatArray = (values.clip(self.start, self.end) - self.origin) / self.scale
        return column


type Rule = Condition | Slope


class NumberCandidates(NamedTuple):
    """The steps and slopes of one number."""

    steps: list[Condition]
    is_round: NDArray[np.bool_]
    """Whether each step may be on a card. The others only help to approximate the slopes."""
    slopes: list[Slope]
    increments: FloatArray
    """The rise of each slope's mean value at each step, of shape (slopes, steps)."""
    conflicts: NDArray[np.bool_]
    """Which pairs of the steps and slopes, in that order, may not be on one card."""


def generate_number_candidates(
    cohort: Cohort, feature: int, is_pocket_score: bool
) -> NumberCandidates:
    """Generate the candidates of the number at the index `feature`."""
    values, limits = cohort.values[feature], resolve_bounds(cohort.features[feature].limits)
    known_values = np.sort(values[~np.isnan(values)]).astype(float, copy=False)
    cuts, is_round = list_cuts(known_values, len(values))
    ranks = known_values.searchsorted(cuts)
    slopes, increments = (
        _make_slopes(feature, known_values, limits, ranks) if len(cuts) > 1 else ([], [])
    )

    is_narrow = np.abs(ranks - ranks[:, None]) < MIN_BAND_FRACTION * len(known_values)
    starts, ends = np.array([(slope.start, slope.end) for slope in slopes]).reshape(-1, 2).T
    overlaps = (starts < ends[:, None]) & (ends > starts[:, None])
    if not is_pocket_score:  # two slopes that share an end are printed as two adjacent ones
        overlaps &= (starts != starts[:, None]) & (ends != ends[:, None])
    is_mixed = np.full((len(cuts), len(slopes)), is_pocket_score)
    conflicts = np.block([[is_narrow, is_mixed], [is_mixed.T, overlaps]])

    steps = [Condition(feature, cut) for cut in cuts.tolist()]
    shape = len(slopes), len(steps)
    return NumberCandidates(steps, is_round, slopes, np.reshape(increments, shape), conflicts)


def list_cuts(known_values: FloatArray, row_count: int) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return cuts near the quantiles of the sorted `known_values`, and whether each is round.

    A round cut is a multiple of the largest of …, 0.5, 1, 5, 10, … that does not exceed the width
    of an eighth of the values beside it. Half of such a power of ten also counts, in two digits.
    """
    min_support = get_min_support(row_count)
    cuts = np.array(compute_learned_cuts(known_values, min_support, 1 / (2 * QUANTILE_COUNT)))

    # The roundest numbers are candidates even if they lie between two quantiles.
    widths = _measure_widths(known_values, cuts)
    is_spread = widths > 0
    coarse_units = 5 * 10 ** np.floor(np.log10(widths[is_spread]))
    coarse_cuts = (cuts[is_spread] / coarse_units).round() * coarse_units
    cuts = np.append(cuts, [round_significant(cut, 14) for cut in set(coarse_cuts.tolist())])
    ranks, first_indices = np.unique(known_values.searchsorted(cuts), return_index=True)
    cuts = cuts[first_indices][np.minimum(ranks, len(known_values) - ranks) >= min_support]

    widths = _measure_widths(known_values, cuts)
    units = _floor_to_unit(np.where(widths > 0, widths, 1))
    units[(np.log10(units).round(9) % 1 == 0) & (np.abs(cuts) < 10 * units)] /= 2
    is_multiple = np.abs(cuts - (cuts / units).round() * units) < 1e-6 * units
    return cuts, is_multiple | (widths == 0)


def _measure_widths(known_values: FloatArray, cuts: FloatArray) -> FloatArray:
    """Return the range of ROUNDING_FRACTION of the values on the denser side of each cut."""
    ranks, count = known_values.searchsorted(cuts), int(ROUNDING_FRACTION * len(known_values))
    below = known_values[ranks - 1] - known_values.take(ranks - 1 - count, mode="clip")
    above = known_values.take(ranks + count, mode="clip") - known_values[ranks]
    is_near_start, is_near_end = ranks <= count, ranks + count >= len(known_values)
    return np.select([is_near_start, is_near_end], [above, below], np.minimum(below, above))


def _floor_to_unit(numbers: FloatArray) -> FloatArray:
    """Round positive `numbers` down to one of …, 0.5, 1, 5, 10, …"""
    numbers = numbers * (1 + 1e-9)
    powers = 10 ** np.floor(np.log10(numbers))
    return np.where(numbers >= 5 * powers, 5 * powers, powers)


def _make_slopes(
    feature: int, known_values: FloatArray, limits: tuple[float, float], cut_ranks: NDArray[np.intp]
) -> tuple[list[Slope], list[FloatArray]]:
    """Return the slopes from the lowest end and to the highest, and their rises at the cuts."""
    ends = _list_ends(known_values, limits)
    if max(map(abs, ends)) > MAX_RELATIVE_OFFSET * (ends[-1] - ends[0]):
        return [], []
    shifted_values = known_values.clip(ends[0], ends[-1]) - ends[0]
    deviation = shifted_values.std()

    # Clipping to [start, end] is the difference of two hinges, and so are its sums in the bins.
    bin_edges = np.r_[0, cut_ranks, len(known_values)]
    bin_sizes = np.diff(bin_edges)
    hinge_edges = np.maximum(bin_edges, known_values.searchsorted(ends)[:, None])
    cumulative_sums = np.append(0, shifted_values.cumsum())[hinge_edges]
    hinges = np.diff(cumulative_sums - np.subtract(ends, ends[0])[:, None] * hinge_edges)
    hinges[-1] = 0

    last = len(ends) - 1
    pairs = [*((0, high) for high in range(1, last + 1)), *((low, last) for low in range(1, last))]
    slopes, increments = [], []
    for low, high in pairs:
        heights = (hinges[low] - hinges[high]) / bin_sizes
        rises = heights[1:] - heights[:-1]
        rises[rises < 1e-7 * (ends[high] - ends[low])] = 0
        if np.count_nonzero(rises) > 1:  # otherwise it is a step
            deviations = heights - heights @ bin_sizes / len(known_values)
            variance = deviations**2 @ bin_sizes / len(known_values)
            # The longest slope has a variance of about 1, and a step one of at most 1/4. So the
            # ridge penalty favors long slopes over short ones, and those over steps.
            scale = float(sqrt(deviation * sqrt(variance)))
            origin = float(ends[low] + heights[0])
            slopes.append(Slope(feature, ends[low], ends[high], origin, scale))
            increments.append(rises / scale)
    return slopes, increments


def _list_ends(known_values: FloatArray, limits: tuple[float, float]) -> list[float]:
    """Return round numbers with MIN_BAND_FRACTION of the sorted values between any two."""

    def get_quantiles(fractions: FloatArray) -> FloatArray:
        return known_values.take((fractions * (len(known_values) - 1)).round().astype(int))

    # Each end is the roundest number in a window up to as wide as ROUNDING_FRACTION of the values.
    outer_fractions = OUTER_END_QUANTILE + np.array([0, ROUNDING_FRACTION])
    outer_windows = [
        outer + np.array([-0.5, 0.5]) * abs(inner - outer)
        for outer, inner in map(get_quantiles, (outer_fractions, 1 - outer_fractions))
    ]
    part_count = min(max(len(known_values) // ROWS_PER_PART, MIN_PART_COUNT), MAX_PART_COUNT)
    inner_window = np.array([-0.5, 0.5]) * min(ROUNDING_FRACTION, 1 / part_count)
    inner_fractions = np.arange(1, part_count)[:, None] / part_count + inner_window
    windows = np.vstack([outer_windows[0], get_quantiles(inner_fractions), outer_windows[1]])
    candidates = [
        find_shortest_decimal(nextafter(low, -inf), high)
        for low, high in windows.clip(*limits).tolist()
    ]
    ends = candidates[:1]
    for end in candidates[1:]:
        start_rank, end_rank = known_values.searchsorted([ends[-1], end], "right")
        if end_rank - start_rank >= MIN_BAND_FRACTION * len(known_values):
            ends.append(end)
    if len(ends) > 1:
        ends[-1] = max(ends[-1], candidates[-1])
    return ends
