"""Approximate a slope by staircases of equal steps, whose cuts and ends are round numbers."""

from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.rounding import round_significant
from barocard_training.search.slopes import MIN_BAND_FRACTION, Slope, list_cuts

MAX_STEP_COUNT = 10
MIN_TAIL_FRACTION = 0.01
# The widths of a step whose reciprocal is a short decimal, each with the grid that its ends lie on.
GRID_BY_WIDTH = {5: 5, 4: 2, 2: 1, 1: 0.5}


class Staircase(NamedTuple):
    """Equal steps at `cuts`. With several, each cut is in the middle of its `width`."""

    cuts: FloatArray
    width: float
    reference_index: int
    """The number of cuts below the band that gets no points."""
    mean: float
    """The mean number of cuts below a value."""
    rise: float
    """The rise, in steps, of the multiple of the slope that is closest to this staircase."""
    noise: float
    """The variance of their difference, over that of the slope with a rise of 1."""

    def get_band_center(self, index: int) -> float:
        """Return the middle of the band above `index` cuts. The outer two are the slope's ends."""
        center = float(self.cuts[0] + self.width * (index - 0.5))
        return round(center, 2 - floor(log10(self.width))) + 0.0

    def count_steps(self, values: FloatArray) -> FloatArray:
        """Return the number of cuts below each value, minus its mean. A missing value has 0."""
        counts = _get_thresholds(self.cuts, self.reference_index).searchsorted(values, "right")
        return np.where(np.isnan(values), 0, counts - self.mean)


class StaircaseFitter:
    """Finds the staircases that correlate best with one slope.

    Parameters
    ----------
    known_values : ndarray of shape (rows,)
        The feature's sorted values.
    slope : Slope
    bounds : tuple of (float, float)
        The range that a staircase's ends must lie in.
    """

    def __init__(self, known_values: FloatArray, slope: Slope, bounds: tuple[float, float]) -> None:
        self._values, self._bounds, row_count = known_values, bounds, len(known_values)
        ramp = (known_values.clip(slope.start, slope.end) - slope.start) / (slope.end - slope.start)
        ramp -= ramp.mean()
        self._variance = ramp @ ramp / row_count
        self._step_covariances = -np.append(0, ramp.cumsum()) / row_count  # by the step's rank

        # A neighboring staircase leaves as many rows on its side of a bound.
        low_rank = known_values.searchsorted(bounds[0])
        high_rank = known_values.searchsorted(bounds[1], "right")
        low_margin = MIN_BAND_FRACTION / 2 if low_rank else MIN_TAIL_FRACTION
        high_margin = MIN_BAND_FRACTION / 2 if high_rank < row_count else MIN_TAIL_FRACTION
        self._min_rank = low_rank + low_margin * row_count
        self._max_rank = high_rank - high_margin * row_count
        self._cuts, self._widths = _list_grids(slope, is_integer=not (known_values % 1).any())

    def fit(self, step_count: int, reference_index: int) -> Staircase | None:
        """Return the best staircase, or None if each has a band with too few rows."""
        values, row_count = self._values, len(self._values)
        cuts, widths = self._cuts[:, :step_count], self._widths
        if step_count == 1:  # an ordinary cut
            all_cuts, is_round = list_cuts(values, row_count)
            cuts, widths = all_cuts[is_round, None], np.zeros(is_round.sum())

        ranks = values.searchsorted(_get_thresholds(cuts, reference_index))
        is_valid = (ranks[:, 0] >= self._min_rank) & (ranks[:, -1] <= self._max_rank)
        is_valid &= (ranks[:, 1:] - ranks[:, :-1] >= MIN_BAND_FRACTION * row_count).all(axis=1)
        half_widths = widths * (0.5 - 1e-6)
        is_valid &= cuts[:, 0] - half_widths >= self._bounds[0]
        is_valid &= cuts[:, -1] + half_widths <= self._bounds[1]
        if not is_valid.any():
            return None

        cuts, widths, ranks = cuts[is_valid], widths[is_valid], ranks[is_valid]
        fractions_above = 1 - ranks / row_count
        means = fractions_above.sum(axis=1)
        variances = fractions_above @ np.arange(1, 2 * step_count, 2) - means**2
        rises = self._step_covariances[ranks].sum(axis=1) / self._variance
        best = (rises**2 / variances).round(9).argmax()
        noise = max(0, variances[best] / self._variance - rises[best] ** 2)
        return Staircase(cuts[best], widths[best], reference_index, means[best], rises[best], noise)


def _get_thresholds(cuts: FloatArray, reference_index: int) -> FloatArray:
    """Return the lowest value above each of `cuts` (…, steps).

    A slope's halves are rounded away from zero, so a value on a cut moves away from the reference.
    """
    if cuts.shape[-1] == 1:
        return cuts
    is_below = np.arange(cuts.shape[-1]) < reference_index
    return np.where(is_below, np.nextafter(cuts, np.inf), cuts)


def _list_grids(slope: Slope, is_integer: bool) -> tuple[FloatArray, FloatArray]:
    """Return even cuts of shape (grids, MAX_STEP_COUNT), and each grid's width, widest first."""
    span = slope.end - slope.start
    cuts, widths = [np.empty((0, MAX_STEP_COUNT))], [np.empty(0)]
    for exponent in range(ceil(log10(span)), floor(log10(span)) - 3, -1):
        for digit, grid_digit in GRID_BY_WIDTH.items():
            width = round_significant(digit * 10.0**exponent, 1)
            if not max(span / (2 * MAX_STEP_COUNT), is_integer) <= width <= span:
                continue
            grid = max(grid_digit * 10.0**exponent, is_integer)
            starts = grid * np.arange(floor((slope.start - width) / grid), slope.end / grid)
            offsets = width * (np.arange(MAX_STEP_COUNT) + 0.5)
            cuts.append(np.add.outer(starts, offsets).round(2 - exponent))
            widths.append(np.full(len(starts), width))
    return np.vstack(cuts), np.concatenate(widths)
