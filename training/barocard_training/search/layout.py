"""The linear map from the weights of rules to the rows that a pocket score prints.

The search weights thresholds such as age ≥ 60, but a card prints bins such as 60 ≤ age < 70, whose
points are sums of those weights. The bound on the points applies to what is printed, so rounding
works on the printed rows. A feature has either a table or slopes. A slope's row is the points at
its far end, which it reaches by a staircase.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from barocard_scoring.models.terms import AnyTerm, SlopeTerm
from barocard_scoring.schema.columns import resolve_bounds
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.numerics.rounding import AVERAGE_STEP, round_significant
from barocard_training.search.conditions import Condition
from barocard_training.search.gram import IndexArray
from barocard_training.search.integer_points import PointConstraints, PointEffects
from barocard_training.search.slopes import Rule, Slope
from barocard_training.search.staircases import MAX_STEP_COUNT, Staircase, StaircaseFitter
from barocard_training.search.terms import build_terms, make_feature_bins


class LayoutContext(NamedTuple):
    """What the layouts of all the fits to one cohort share."""

    cohort: Cohort
    constraints: FeatureConstraints
    max_points: int
    get_staircase_fitter: Callable[[Slope, tuple[float, float]], StaircaseFitter]
    """It takes a slope and the bounds of its ends."""


class FittedColumn(NamedTuple):
    """A column of a model with real-valued weights."""

    rule: Rule
    mean: float
    weight: float
    curvature: float
    """The second derivative of the loss by the weight."""


class RoundedSlope(NamedTuple):
    """The staircase that replaces a slope."""

    slope: Slope
    staircase: Staircase
    increment: float
    """The change in points at each cut."""

    def build_term(self, name: str) -> SlopeTerm:
        """Return the term of the feature `name` that rounds to this staircase of several steps."""
        staircase = self.staircase
        index = staircase.reference_index
        return SlopeTerm(
            feature=name,
            slope=round_significant(self.increment / staircase.width, 6),
            start=staircase.get_band_center(0),
            end=staircase.get_band_center(len(staircase.cuts)),
            reference=staircase.get_band_center(index) if index else None,
            step=abs(self.increment),
        )


class CardLayout:
    """The rows of a pocket score with the given `columns`.

    Attributes
    ----------
    row_weights : ndarray of shape (rows, columns)
        Maps column weights to the points of every row that is not a feature's reference.
    constraints : PointConstraints
    effects : PointEffects
    """

    def __init__(self, columns: list[FittedColumn], context: LayoutContext) -> None:
        features = np.array([column.rule.feature for column in columns])
        self._layouts: list[_FeatureLayout] = []
        for index in np.unique(features).tolist():
            feature_columns = [column for column in columns if column.rule.feature == index]
            has_slopes = isinstance(feature_columns[0].rule, Slope)
            layout_class = _SlopeLayout if has_slopes else _TableLayout
            self._layouts.append(layout_class(feature_columns, context))

        layouts = self._layouts
        grouped_weights = block_diag(*(layout.row_weights for layout in layouts))
        self.row_weights = grouped_weights[:, features.argsort(kind="stable").argsort()]
        self.constraints = PointConstraints(
            np.concatenate([layout.constraints.low for layout in layouts]),
            np.concatenate([layout.constraints.high for layout in layouts]),
            block_diag(*(layout.constraints.inequalities for layout in layouts)),
            np.concatenate([layout.constraints.minimums for layout in layouts]),
        )
        self.effects = PointEffects(
            np.vstack([layout.effects.values for layout in layouts]),
            np.vstack([layout.effects.noise for layout in layouts]),
        )

    def build_terms(self, points: FloatArray) -> list[AnyTerm]:
        """Build the terms, in the cohort's order of features, from the `points` of each row."""
        return [term for layout, rows in self._split(points) for term in layout.build_terms(rows)]

    def list_slopes(self, points: FloatArray) -> list[RoundedSlope]:
        """Return the staircase of each slope that has `points`."""
        return [slope for layout, rows in self._split(points) for slope in layout.list_slopes(rows)]

    def _split(self, points: FloatArray) -> Iterator[tuple[_FeatureLayout, FloatArray]]:
        offsets = np.cumsum([len(layout.row_weights) for layout in self._layouts])
        return zip(self._layouts, np.split(points, offsets[:-1]), strict=True)


class _FeatureLayout(ABC):
    """The rows of one feature, with the attributes of `CardLayout`. A row for unknown is last."""

    row_weights: FloatArray
    constraints: PointConstraints
    effects: PointEffects

    def __init__(self, columns: list[FittedColumn], context: LayoutContext) -> None:
        self._cohort, constraints, self._max_points, self._get_fitter = context
        self._columns = columns
        self._index = columns[0].rule.feature
        self._weights = np.array([column.weight for column in columns])
        self._is_rule = np.array([column.rule != Condition(self._index) for column in columns])
        self._has_unknown_row = not self._is_rule.all()
        # For an unknown value, a rule is imputed by its mean and the indicator is false.
        self._unknown_values = self._is_rule * [column.mean for column in columns]
        self._lay_out(constraints.directions.get(self._index, 0))

        if self._index in constraints.required:  # its largest row must not round to 0
            known_count = max(1, len(self.row_weights) - self._has_unknown_row)
            known_points = self.row_weights[:known_count] @ self._weights
            largest = np.abs(known_points).argmax()
            if known_points[largest] > 0:
                self.constraints.low[largest] = 1
            elif known_points[largest] < 0:
                self.constraints.high[largest] = -1

    @abstractmethod
    def _lay_out(self, direction: int) -> None:
        """Set the attributes. `direction` is that of a monotone feature, or 0."""

    @abstractmethod
    def build_terms(self, points: FloatArray) -> list[AnyTerm]:
        """Build the feature's terms from the `points` of its rows."""

    def list_slopes(self, points: FloatArray) -> list[RoundedSlope]:
        """Return the staircase of each slope that has `points`."""
        return []

    def _set_rows(
        self, row_weights: FloatArray, bound: int, inequalities: FloatArray, minimum: float = 0
    ) -> None:
        """Give the rows exact points within ±`bound`, with `inequalities` · points ≥ `minimum`."""
        low, high = np.full((2, len(row_weights)), [[-bound], [bound]], float)
        minimums = np.full(len(inequalities), minimum)
        self.row_weights = row_weights
        self.constraints = PointConstraints(low, high, inequalities, minimums)
        self.effects = PointEffects.make_exact(len(row_weights), 2 * self._max_points)


def _choose_reference(effects: FloatArray, bin_counts: IndexArray) -> int:
    """Return the index of the effect that gets 0 points: the one that keeps the others smallest.

    Ties go to the effect with the most bins, and then to the lowest, for positive points.
    """
    largest_points = np.abs(effects - effects[:, None]).max(axis=1)
    return int(np.lexsort((effects, -bin_counts, largest_points))[0])


class _TableLayout(_FeatureLayout):
    def _lay_out(self, direction: int) -> None:
        rules = [column.rule for column in self._columns]
        self._bins = bins = make_feature_bins(self._cohort, self._index, rules)
        bin_values = np.array([rule.evaluate(bins.starts) for rule in rules], float).T
        values = np.vstack([bin_values, self._unknown_values])

        # Bins with the same values share a row.
        row_of_values: dict[bytes, int] = {}
        rows = [row_of_values.setdefault(row.tobytes(), len(row_of_values)) for row in bin_values]
        known_row_count = len(row_of_values)
        bin_rows = np.eye(known_row_count + 1)[[*rows, known_row_count]]
        row_values = values[bin_rows.argmax(axis=0)]

        reference = _choose_reference(row_values[:-1] @ self._weights, np.bincount(rows))
        is_printed = np.arange(known_row_count + 1) != reference
        is_printed[-1] = self._has_unknown_row
        if not self._is_rule.any():  # a checkbox scores when it is filled in
            reference, is_printed = -1, np.array([True, False])

        # One-hot, (bins + 1, rows): the row of each bin and of unknown. The reference has none.
        self._bin_rows = bin_rows = bin_rows[:, is_printed]
        steps = np.diff(bin_rows[:-1], axis=0) if direction else bin_rows[:0]
        self._set_rows(
            (row_values - row_values[reference])[is_printed], self._max_points, direction * steps
        )

    def build_terms(self, points: FloatArray) -> list[AnyTerm]:
        *bin_points, unknown_points = (self._bin_rows @ points + 0.0).tolist()
        return build_terms(self._bins, bin_points, [], unknown_points, AVERAGE_STEP)


class _SlopeLayout(_FeatureLayout):
    """Slopes that do not overlap. The points are constant on the plateaus between them.

    A feature's only slope may rise by twice `max_points`, and then has its 0 between its ends.
    """

    def _lay_out(self, direction: int) -> None:
        rules = [column.rule for column in self._columns]
        self._slopes = slopes = sorted(rule for rule in rules if isinstance(rule, Slope))
        plateaus = np.array([slopes[0].start, *(slope.end for slope in slopes)])
        values = np.array([rule.evaluate(plateaus) for rule in rules], float).T
        self._reference = _choose_reference(values @ self._weights, np.ones(len(values), int))

        # A slope gives its points on the side away from the reference plateau.
        is_below = np.arange(len(slopes)) < self._reference
        row_weights = np.diff(values, axis=0) * np.where(is_below, -1, 1)[:, None]
        plateau_rows = np.abs(np.tri(len(values), len(slopes), -1) - is_below)
        if self._has_unknown_row:
            row_weights = np.vstack([row_weights, self._unknown_values - values[self._reference]])
            plateau_rows = np.pad(plateau_rows, ((0, 0), (0, 1)))
        bound = self._max_points * (2 if len(slopes) == 1 else 1)
        self._set_rows(row_weights, bound, np.vstack([plateau_rows, -plateau_rows]), -bound)

        self._staircases = [self._fit_staircases(row, bound) for row in range(len(slopes))]
        for row, slope in enumerate(slopes):
            is_positive = row_weights[row] @ self._weights > 0
            (self.constraints.low if is_positive else self.constraints.high)[row] = 0
            self._set_effects(row, bound, self._columns[rules.index(slope)].curvature)

    def _fit_staircases(self, row: int, bound: int) -> dict[int, Staircase]:
        """Return the best staircase for each number of points that the slope of `row` can have."""
        slopes = self._slopes
        low, high = resolve_bounds(self._cohort.features[self._index].limits)
        ends = [low, *((left.end + right.start) / 2 for left, right in pairwise(slopes)), high]
        fit = self._get_fitter(slopes[row], (ends[row], ends[row + 1])).get_staircase

        def iter_options(points: int) -> Iterator[Staircase]:
            for count in range(1, min(points, MAX_STEP_COUNT) + 1):
                height, remainder = divmod(points, count)
                shift = max(0, count - self._max_points // height)  # the steps under 0 points
                if remainder or shift * height > self._max_points:
                    continue
                if staircase := fit(count, count - shift if row < self._reference else shift):
                    yield staircase

        options = {points: list(iter_options(points)) for points in range(1, bound + 1)}
        return {
            points: max(staircases, key=lambda option: option.rise**2 / (option.noise + 1e-9))
            for points, staircases in options.items()
            if staircases
        }

    def _set_effects(self, row: int, bound: int, curvature: float) -> None:
        slope, zero_index = self._slopes[row], self.effects.values.shape[1] // 2
        row_curvature = curvature * (slope.scale / (slope.end - slope.start)) ** 2
        for points in range(1, bound + 1):
            indices = [zero_index + points, zero_index - points]
            self.effects.noise[row, indices] = inf
            if staircase := self._staircases[row].get(points):
                height = points / len(staircase.cuts)
                self.effects.values[row, indices] = np.multiply([1, -1], height * staircase.rise)
                self.effects.noise[row, indices] = height**2 * staircase.noise * row_curvature

    def list_slopes(self, points: FloatArray) -> list[RoundedSlope]:
        slopes = []
        for row in np.flatnonzero(points[: len(self._slopes)]).tolist():
            staircase = self._staircases[row][abs(int(points[row]))]
            increment = points[row] / len(staircase.cuts) * (-1 if row < self._reference else 1)
            slopes.append(RoundedSlope(self._slopes[row], staircase, float(increment)))
        return slopes

    def build_terms(self, points: FloatArray) -> list[AnyTerm]:
        """Build a slope for each staircase of several steps, and one table for the others."""
        slopes, name = self.list_slopes(points), self._cohort.features[self._index].name
        steps = {
            Condition(self._index, float(slope.staircase.cuts[0])): slope
            for slope in slopes
            if len(slope.staircase.cuts) == 1
        }
        bins = make_feature_bins(self._cohort, self._index, list(steps))
        bin_points = np.zeros(len(bins.starts))
        for step, (_, staircase, increment) in steps.items():
            bin_points += increment * (step.evaluate(bins.starts) - staircase.reference_index)
        terms = [slope.build_term(name) for slope in slopes if len(slope.staircase.cuts) > 1]

        # The row for unknown is relative to the reference plateau, which may not have 0 points.
        plateau = [self._slopes[0].start, *(slope.end for slope in self._slopes)][self._reference]
        unknown_points = points[-1] + sum(
            increment * ((rule.start < plateau) * len(staircase.cuts) - staircase.reference_index)
            for rule, staircase, increment in slopes
        )
        return build_terms(bins, bin_points.tolist(), terms, float(unknown_points), AVERAGE_STEP)
