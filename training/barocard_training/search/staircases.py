"""Approximate a slope by staircases of equal steps, whose cuts and ends are round numbers."""

from math import ceil, floor, inf, log10
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.rounding import round_significant
from barocard_training.search.candidates import Candidates
from barocard_training.search.slopes import MIN_BAND_FRACTION, Slope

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
        is_closed_right = _find_closed_right(len(self.cuts), self.reference_index)
        thresholds = np.where(is_closed_right, np.nextafter(self.cuts, inf), self.cuts)
        counts = thresholds.searchsorted(values, "right")
        return np.where(np.isnan(values), 0, counts - self.mean)


class _Cuts(NamedTuple):
    """Candidate staircases. A first axis of 2 is for a value on a cut going up, and down."""

    cuts: FloatArray
    """Shape (staircases, steps)."""
    widths: FloatArray
    fractions_above: FloatArray
    """Shape (2, staircases, steps)."""
    covariances: FloatArray
    """Each step's covariance with the slope, over the slope's variance. The same shape."""


class StaircaseFitter:
    """Finds the staircases that correlate best with one slope.

    Parameters
    ----------
    candidates : Candidates
    slope : Slope
    bounds : tuple of (float, float)
        The range that a staircase's ends must lie in.
    """

    def __init__(self, candidates: Candidates, slope: Slope, bounds: tuple[float, float]) -> None:
        values = candidates.cohort.values[slope.feature]
        values = np.sort(values[~np.isnan(values)])
        ramp = (values.clip(slope.start, slope.end) - slope.start) / (slope.end - slope.start)
        ramp -= ramp.mean()
        self._variance = ramp @ ramp / len(values)
        covariance_by_rank = -np.append(0, ramp.cumsum()) / (ramp @ ramp)

        def measure(cuts: FloatArray, widths: FloatArray) -> _Cuts:
            ranks = np.array([values.searchsorted(cuts), values.searchsorted(cuts, "right")])
            return _Cuts(cuts, widths, 1 - ranks / len(values), covariance_by_rank[ranks])

        round_cuts = np.array(candidates.list_cuts(slope.feature))
        self._single_cuts = measure(round_cuts[:, None], np.zeros(len(round_cuts)))
        self._grids = measure(*_list_grids(slope, is_integer=not (values % 1).any()))

        # A neighboring staircase leaves as many rows on its side of a bound.
        self._bounds = max(bounds[0], 0 if values[0] >= 0 else -inf), bounds[1]
        below, above = (values < bounds[0]).mean(), (values > bounds[1]).mean()
        self._max_above = 1 - below - (MIN_BAND_FRACTION / 2 if below else MIN_TAIL_FRACTION)
        self._min_above = above + (MIN_BAND_FRACTION / 2 if above else MIN_TAIL_FRACTION)
        self._staircases: dict[tuple[int, int], Staircase | None] = {}

    def get_staircase(self, step_count: int, reference_index: int) -> Staircase | None:
        """Return the best staircase, or None if each has a band with too few rows."""
        key = step_count, reference_index
        if key not in self._staircases:
            self._staircases[key] = self._fit(step_count, reference_index)
        return self._staircases[key]

    def _fit(self, step_count: int, reference_index: int) -> Staircase | None:
        options = self._grids if step_count > 1 else self._single_cuts
        steps = np.arange(step_count)
        sides = _find_closed_right(step_count, reference_index).astype(int)
        cuts, widths = options.cuts[:, :step_count], options.widths
        above = options.fractions_above[sides, :, steps]  # (steps, staircases)

        half_widths = widths * (0.5 - 1e-6)
        is_valid = (above[0] <= self._max_above) & (above[-1] >= self._min_above)
        is_valid &= (above[:-1] - above[1:] >= MIN_BAND_FRACTION).all(axis=0)
        is_valid &= cuts[:, 0] - half_widths >= self._bounds[0]
        is_valid &= cuts[:, -1] + half_widths <= self._bounds[1]
        if not is_valid.any():
            return None

        means, rises = above.sum(axis=0), options.covariances[sides, :, steps].sum(axis=0)
        variances = np.where(is_valid, (2 * steps + 1) @ above - means**2, inf)
        best = (rises**2 / variances).round(9).argmax()
        noise = max(0, variances[best] / self._variance - rises[best] ** 2)
        return Staircase(cuts[best], widths[best], reference_index, means[best], rises[best], noise)


def _find_closed_right(step_count: int, reference_index: int) -> NDArray[np.bool_]:
    """Return whether a value on each cut is below it. A single step is an ordinary cut.

    A slope's halves are rounded away from zero, so a value on a cut moves away from the reference.
    """
    return (np.arange(step_count) < reference_index) & (step_count > 1)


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
