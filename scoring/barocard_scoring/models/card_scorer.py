"""Exact decimal summation of a card's points.

Points are scaled to integer multiples of the card's last decimal place. Their sums have no
rounding error, and one division then gives the float nearest to the true total.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain, product
from math import floor, isfinite, isnan, log10, nan, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.row_finder import RowFinder
from barocard_scoring.models.terms import AnyTerm, BinLookup, SlopeArrays, SlopeTerm, Term
from barocard_scoring.models.total_range import RangeSolver
from barocard_scoring.schema.columns import Feature, resolve_bounds
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import count_decimal_places

MAX_ROWS = 100_000
MAX_SLOPES = 1000

# A float holds integers of this many digits exactly, and powers of ten up to this exponent.
_MAX_EXACT_DIGITS = 15
_MAX_EXACT_EXPONENT = 22
_MAX_SLOPE_DIGITS = 12
_AVERAGE_SUFFIX = " (training average)"


class CardRow(NamedTuple):
    """One row of a card, as it is printed and as it appears in a prediction.

    Attributes
    ----------
    rule : str
        The condition, such as 'age ≥ 60', or the description of a slope.
    features : tuple of str
        The features in the condition.
    points : float
        For a slope, the points per unit. NaN if a value is unknown, and the card has neither a bin
        nor an average for it.
    unknown : bool
        Whether the condition includes an unknown value.
    is_slope : bool
        Whether the row's points depend on the value.
    is_merged : bool
        Whether an earlier term on the same feature has this row's points for an unknown value.
    """

    rule: str
    features: tuple[str, ...]
    points: float
    unknown: bool
    is_slope: bool = False
    is_merged: bool = False

    @property
    def is_shown(self) -> bool:
        """Whether the row is printed. Zero points are printed only for an unknown value."""
        return not (isnan(self.points) or self.is_merged) and (self.unknown or self.points != 0)


class ScaledPoints(NamedTuple):
    """A row's contribution to each of the four totals, with the points scaled to integers."""

    points: float = 0.0
    min_points: float = 0.0
    max_points: float = 0.0
    has_unknown_range: bool = False


class _Entry(NamedTuple):
    row: CardRow
    scaled_points: ScaledPoints


class CardScorer:
    """A card's terms, flattened into one table of rows. Every axis ends in a bin for unknowns.

    A slope has a row for a known value, whose points are computed, and one for an unknown value.
    The terms that have one feature to themselves share the unknown row of the first of them.

    Parameters
    ----------
    baseline : float
        The card's baseline.
    terms : sequence of Term or SlopeTerm
        The card's terms.
    features : sequence of Feature
        The features, in the order of the encoded feature matrix.

    Attributes
    ----------
    rows : list of CardRow
        The rows of all terms, each term's in row-major order.
    decimal_places : int
        The decimal places of the points.
    scale : float
        10 to the power of `decimal_places`.
    features_without_unknown_bin : set of str
        The names of the features whose unknown value gives a range of totals.
    shared_names : list of str
        Those of them that are in a grid and in another term, so that their ranges do not add up.

    Raises
    ------
    ValueError
        If there are too many rows or slopes, or the points cannot be added exactly.
    """

    def __init__(
        self, baseline: float, terms: Sequence[AnyTerm], features: Sequence[Feature]
    ) -> None:
        self.baseline = baseline
        self.terms = terms
        self.features = features
        self._shapes = [tuple(axis.bin_count + 1 for axis in term.row_axes) for term in terms]
        self._offsets = np.cumsum([0, *map(prod, self._shapes)]).tolist()
        self._slopes = {
            index: term for index, term in enumerate(terms) if isinstance(term, SlopeTerm)
        }
        if self._offsets[-1] > MAX_ROWS or len(self._slopes) > MAX_SLOPES:
            raise ValueError(f"a card may have at most {MAX_ROWS:,} bins and {MAX_SLOPES:,} slopes")

        self.decimal_places = _count_card_decimal_places(baseline, terms)
        self.scale = float(10**self.decimal_places)
        self._baseline = float(round(baseline * self.scale))
        self._baseline_totals = np.array([self._baseline, self._baseline, self._baseline, 0])
        self._max_values = {
            index: self._find_max_value(term) for index, term in self._slopes.items()
        }

        entries = self._build_entries()
        self.rows = [entry.row for entry in entries]
        row_totals = np.array([entry.scaled_points for entry in entries], np.float64)
        self._row_totals = row_totals.reshape(-1, len(ScaledPoints._fields))
        self._row_points = self._row_totals[:, 0].copy()
        self._lookups = [
            [BinLookup.from_axis(axis, features) for axis in term.row_axes] for term in terms
        ]

        axes = [axis for term in terms for axis in term.row_axes]
        unbinned_names = {axis.feature for axis in axes if not axis.unknown}
        group_counts = Counter(chain(*{term.features for term in terms}))
        self.features_without_unknown_bin = unbinned_names
        self.shared_names = sorted(name for name in unbinned_names if group_counts[name] > 1)
        self._unbinned_indices = self._find_feature_indices(unbinned_names)
        self._shared_indices = self._find_feature_indices(self.shared_names)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """A lower and an upper bound on the total. They are infinite for an unbounded slope."""
        low = high = self._baseline
        for term in self.terms:
            if isinstance(term, Term):
                extremes = np.round(term.to_array() * self.scale).ravel().tolist()
            else:
                extremes = [*RangeSolver([term], self.features, self.scale).compute_known_range()]
                extremes += [] if term.unknown is None else [round(term.unknown * self.scale)]
            low, high = low + min(extremes), high + max(extremes)
        return low / self.scale, high / self.scale

    @cached_property
    def known_range(self) -> tuple[float, float]:
        """The lowest and highest total of a record without unknown values."""
        low, high = self._range_solver.compute_known_range()
        return (self._baseline + low) / self.scale, (self._baseline + high) / self.scale

    def restrict_limits(self) -> list[Feature]:
        """Return the features, with limits that exclude values too large for an exact sum."""
        features = list(self.features)
        for term_index, term in self._slopes.items():
            index, max_value = (
                self._lookups[term_index][0].feature_index,
                self._max_values[term_index],
            )
            low, high = resolve_bounds(features[index].limits)
            low = max(low, -max_value) if term.start is None else low
            high = min(high, max_value) if term.end is None else high
            limits = [limit if isfinite(limit) else None for limit in (low, high)]
            features[index] = features[index].model_copy(update={"limits": limits})
        return features

    def get_term_rows(self, term_index: int) -> range:
        """Return the indices in `rows` of one term's rows."""
        return range(*self._offsets[term_index : term_index + 2])

    def get_scaled_points(self, row_index: int) -> ScaledPoints:
        """Return what a row adds to the totals, apart from the computed points of a slope."""
        return ScaledPoints(*self._row_totals[row_index].tolist())

    def get_slope_arrays(self, term_index: int) -> SlopeArrays:
        """Return a slope's parameters, with finite ends that only a rejected value can exceed."""
        arrays, max_value = self._slopes[term_index].arrays, self._max_values[term_index]
        return arrays._replace(start=max(arrays.start, -max_value), end=min(arrays.end, max_value))

    def get_row_range(self, row_index: int) -> tuple[float, float] | None:
        """Return the range of points of a row for an unknown value without a bin, or else None."""
        scaled = self.get_scaled_points(row_index)
        if not scaled.has_unknown_range:
            return None
        return scaled.min_points / self.scale, scaled.max_points / self.scale

    def find_row_indices(self, values: FloatArray) -> NDArray[np.intp]:
        """Return each record's index in `rows` for each term, of shape (n_terms, n_records)."""
        return self._row_finder.find_row_indices(values)

    def compute_slope_points(self, values: FloatArray) -> FloatArray:
        """Return the scaled points of each slope, of shape (n_slopes, n_records). Unknown is 0."""
        if not self._slopes:
            return np.empty((0, values.shape[1]))
        slope_values = values[self._slope_feature_indices]
        points = self._slope_arrays.count_steps(slope_values) * self._scaled_steps
        return np.where(np.isnan(slope_values), 0.0, points)

    def compute_points(self, row_indices: NDArray[np.intp], slope_points: FloatArray) -> FloatArray:
        """Return the points of each term, of shape (n_terms, n_records)."""
        points = self._row_points.take(row_indices)
        if self._slopes:
            points[list(self._slopes)] += slope_points
        return points / self.scale

    def sum_points(
        self, row_indices: NDArray[np.intp], slope_points: FloatArray, values: FloatArray
    ) -> FloatArray:
        """Return the totals that `Model.compute_scores` takes, of shape (4, n_records)."""
        totals = np.zeros((len(ScaledPoints._fields), values.shape[1]))
        if np.count_nonzero(np.isnan(values)):
            totals += (
                self._row_totals.take(row_indices, axis=0).sum(axis=0) + self._baseline_totals
            ).T
            if self._shared_indices:
                self._tighten_ranges(totals, row_indices, values)
        else:  # Without an unknown value, the minimum and the maximum are the estimate.
            totals[:3] = self._row_points.take(row_indices).sum(axis=0) + self._baseline
        if self._slopes:
            totals[:3] += slope_points.sum(axis=0)
        return totals / self.scale

    def compute_estimates(self, values: FloatArray) -> FloatArray:
        """Return only the estimates of `sum_points`, of shape (n_records,)."""
        row_points = self._row_points.take(self.find_row_indices(values)).sum(axis=0)
        estimates: FloatArray = row_points + self.compute_slope_points(values).sum(axis=0)
        return (estimates + self._baseline) / self.scale

    @cached_property
    def _row_finder(self) -> RowFinder:
        return RowFinder(self._lookups, self._shapes, self._offsets, self.features)

    @cached_property
    def _range_solver(self) -> RangeSolver:
        return RangeSolver(self.terms, self.features, self.scale)

    @cached_property
    def _slope_feature_indices(self) -> list[int]:
        return [self._lookups[index][0].feature_index for index in self._slopes]

    @cached_property
    def _slope_arrays(self) -> SlopeArrays:
        """The parameters of all slopes, for one NumPy call."""
        parameters = list(map(self.get_slope_arrays, self._slopes))
        return SlopeArrays(*np.array(parameters).T[..., None])

    @cached_property
    def _scaled_steps(self) -> FloatArray:
        return np.round([[term.step * self.scale] for term in self._slopes.values()])

    def _find_feature_indices(self, names: Collection[str]) -> list[int]:
        return [index for index, feature in enumerate(self.features) if feature.name in names]

    def _find_max_value(self, term: SlopeTerm) -> float:
        """Return the magnitude up to which a value's points have `_MAX_SLOPE_DIGITS` digits."""
        exponent = floor(_MAX_SLOPE_DIGITS - self.decimal_places - log10(abs(term.slope)))
        max_value = float(f"1e{exponent}")
        parameters = [term.reference_value, *term.get_breakpoints()[term.feature]]
        if max(map(abs, parameters)) > max_value or term.step * self.scale > 10**_MAX_SLOPE_DIGITS:
            raise ValueError(
                f"the slope of {term.feature} needs more than {_MAX_SLOPE_DIGITS} digits: "
                "round or rescale the points"
            )
        return max_value

    def _build_entries(self) -> list[_Entry]:
        entries: list[_Entry] = []
        term_indices_by_name = defaultdict(list)
        for index, term in enumerate(self.terms):
            if isinstance(term, Term):
                entries += _build_table_entries(term, self.scale)
            else:
                row = CardRow(term.format_rule(), term.features, term.slope, False, is_slope=True)
                entries.append(_Entry(row, ScaledPoints()))
                row = CardRow(f"{term.feature} unknown", term.features, 0.0, True)
                entries.append(_Entry(row, ScaledPoints()))
            term_indices_by_name[term.features].append(index)

        for term_indices in term_indices_by_name.values():
            if self._slopes.keys().isdisjoint(term_indices):
                continue
            first_index, *other_indices = (self._offsets[index + 1] - 1 for index in term_indices)
            entries[first_index] = self._merge_unknown_rows([self.terms[i] for i in term_indices])
            merged_row = entries[first_index].row._replace(points=0.0, is_merged=True)
            for row_index in other_indices:
                entries[row_index] = _Entry(merged_row, ScaledPoints())
        return entries

    def _merge_unknown_rows(self, terms: Sequence[AnyTerm]) -> _Entry:
        """Return the one row for an unknown value of the feature that `terms` all have alone."""
        (axis,) = terms[0].row_axes
        rule = f"{axis.feature} unknown"
        solver = RangeSolver(terms, self.features, self.scale)
        if axis.unknown:
            points, _ = solver.compute_range(np.full(len(self.features), nan), ())
            scaled = ScaledPoints(points, points, points)
        else:
            low, high = solver.compute_known_range()
            points = nan
            averages = [
                round(term.average * self.scale) for term in terms if term.average is not None
            ]
            if len(averages) == len(terms):
                points = min(max(sum(averages), low), high)
                rule += _AVERAGE_SUFFIX
            scaled = ScaledPoints(points, low, high, has_unknown_range=True)
        return _Entry(CardRow(rule, (axis.feature,), points / self.scale, True), scaled)

    def _tighten_ranges(
        self,
        totals: FloatArray,
        row_indices: NDArray[np.intp],
        values: FloatArray,
    ) -> None:
        """Replace the summed extremes with exact ones, less the points of known slopes."""
        is_unknown = np.isnan(values)
        range_cache: dict[bytes, FloatArray] = {}
        for index in np.flatnonzero(is_unknown[self._shared_indices].any(axis=0)):
            cache_key = row_indices[:, index].tobytes()
            if cache_key not in range_cache:
                free_indices = {free for free in self._unbinned_indices if is_unknown[free, index]}
                extremes = self._range_solver.compute_range(values[:, index], free_indices)
                range_cache[cache_key] = np.array(extremes) + self._baseline
            totals[1:3, index] = range_cache[cache_key]


def list_stored_points(term: AnyTerm) -> list[float]:
    """Return the numbers whose multiples and sums are the points of `term`, except its average."""
    if isinstance(term, SlopeTerm):
        return [term.step, term.unknown or 0]
    return list(term.to_array().flat)


def _count_card_decimal_places(baseline: float, terms: Sequence[AnyTerm]) -> int:
    """Return the exponent of the power of ten that makes all points integers."""
    point_lists = [[baseline], *([*list_stored_points(term), term.average or 0] for term in terms)]
    decimal_places = count_decimal_places(chain(*point_lists))
    max_magnitude = sum(max(map(abs, points)) for points in point_lists)

    magnitude_limit = 10.0 ** (_MAX_EXACT_DIGITS - decimal_places)
    if decimal_places > _MAX_EXACT_EXPONENT or max_magnitude >= magnitude_limit:
        raise ValueError(
            f"the points need more than {_MAX_EXACT_DIGITS} digits to add up: round or rescale them"
        )
    return decimal_places


def _build_table_entries(term: Term, scale: float) -> Iterator[_Entry]:
    """Yield a row for each combination of bins, including the unknown bin of every axis."""
    scaled_grid = np.round(term.to_array() * scale)
    conditions = {axis.feature: axis.format_bin_conditions() for axis in term.axes}

    for bin_indices in product(*(range(axis.bin_count + 1) for axis in term.axes)):
        axis_bins = list(zip(term.axes, bin_indices, strict=True))
        rule = " and ".join(conditions[axis.feature][bin_index] for axis, bin_index in axis_bins)
        is_unknown = any(bin_index == axis.bin_count for axis, bin_index in axis_bins)

        # An unknown value without its own bin could be in any bin of its axis.
        selection = tuple(
            slice(None) if bin_index == axis.bin_count and not axis.unknown else bin_index
            for axis, bin_index in axis_bins
        )
        has_unknown_range = slice(None) in selection
        min_points = float(scaled_grid[selection].min())
        max_points = float(scaled_grid[selection].max())

        if not has_unknown_range:
            points = min_points
        elif term.average is None:
            points = nan
        else:
            points = min(max(round(term.average * scale), min_points), max_points)
            rule += _AVERAGE_SUFFIX

        row = CardRow(rule, term.features, points / scale, is_unknown)
        yield _Entry(row, ScaledPoints(points, min_points, max_points, has_unknown_range))
