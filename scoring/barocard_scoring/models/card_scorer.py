"""Exact decimal summation of a card's points.

Points are scaled to integer multiples of the card's last decimal place. Their sums have no
rounding error, and one division then gives the float nearest to the true total.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, product
from math import isnan, nan, prod
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.terms import Axis, Term
from barocard_scoring.models.variable_elimination import Factor, maximize_factor_sum
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import UNKNOWN, FloatArray, find_bin_indices
from barocard_scoring.utils.number_text import count_decimal_places

MAX_ROWS = 100_000

# A float holds integers of this many digits exactly, and powers of ten up to this exponent.
_MAX_EXACT_DIGITS = 15
_MAX_EXACT_EXPONENT = 22


class CardRow(NamedTuple):
    """One row of a card, as it is printed and as it appears in a prediction.

    Attributes
    ----------
    rule : str
        The condition, such as 'age ≥ 60'.
    features : tuple of str
        The features in the condition.
    points : float
        NaN if a value is unknown, and the card has neither a bin nor an average for it.
    unknown : bool
        Whether the condition includes an unknown value.
    """

    rule: str
    features: tuple[str, ...]
    points: float
    unknown: bool

    @property
    def is_shown(self) -> bool:
        """Whether the row is printed. Zero points are printed only for an unknown value."""
        return not isnan(self.points) and (self.unknown or self.points != 0)


class _ScaledPoints(NamedTuple):
    """A row's contribution to each of the four totals, with the points scaled to integers."""

    points: float
    min_points: float
    max_points: float
    has_unknown_range: bool


class _BinLookup(NamedTuple):
    """An axis, prepared for searching. NaN sorts last, so the last edge selects the unknown bin."""

    feature_index: int
    edges: FloatArray
    bin_indices: NDArray[np.intp]
    has_unknown_bin: bool

    @classmethod
    def from_axis(cls, axis: Axis, feature: Feature, feature_index: int) -> Self:
        edges, bin_indices = axis.get_bin_lookup(feature)
        return cls(
            feature_index=feature_index,
            edges=np.array([*edges, UNKNOWN]),
            bin_indices=np.array([*bin_indices, axis.bin_count]),
            has_unknown_bin=axis.unknown,
        )

    def find_bins(self, values: FloatArray) -> NDArray[np.intp]:
        return self.bin_indices.take(find_bin_indices(self.edges, values))


class CardScorer:
    """A card's terms, flattened into one table of rows. Every axis ends in a bin for unknowns.

    Parameters
    ----------
    baseline : float
        The card's baseline.
    terms : sequence of Term
        The card's terms.
    features : sequence of Feature
        The features, in the order of the encoded feature matrix.

    Attributes
    ----------
    rows : list of CardRow
        The rows of all terms, each term's in row-major order.
    decimal_places : int
        The decimal places of the points.

    Raises
    ------
    ValueError
        If there are more than `MAX_ROWS` rows, or the points cannot be added exactly.
    """

    def __init__(self, baseline: float, terms: Sequence[Term], features: Sequence[Feature]) -> None:
        self.baseline = baseline
        self.terms = terms
        self.features_without_unknown_bin = {
            axis.feature for term in terms for axis in term.axes if not axis.unknown
        }
        self._shapes = [tuple(axis.bin_count + 1 for axis in term.axes) for term in terms]
        self._offsets = np.cumsum([0, *map(prod, self._shapes)]).tolist()
        if self._offsets[-1] > MAX_ROWS:
            raise ValueError(f"a card may have at most {MAX_ROWS:,} bins")

        self.decimal_places = _count_card_decimal_places(baseline, terms)
        self._scale = float(10**self.decimal_places)
        self._baseline = float(round(baseline * self._scale))
        self._baseline_totals = np.array([self._baseline, self._baseline, self._baseline, 0])

        entries = [entry for term in terms for entry in _build_rows(term, self._scale)]
        self.rows = [row for row, _ in entries]
        row_totals = np.array([scaled_points for _, scaled_points in entries], np.float64)
        self._row_totals = row_totals.reshape(-1, len(_ScaledPoints._fields))

        self._lookups = [_build_lookups(term, features) for term in terms]
        term_counts = Counter(
            lookup.feature_index for lookup in chain(*self._lookups) if not lookup.has_unknown_bin
        )
        self._shared_feature_indices = [index for index, count in term_counts.items() if count > 1]

    @property
    def bounds(self) -> tuple[float, float]:
        """A lower and an upper bound on the total."""
        term_points = [term.to_array() for term in self.terms]
        low = self.baseline + sum(float(points.min()) for points in term_points)
        high = self.baseline + sum(float(points.max()) for points in term_points)
        return round(low, self.decimal_places), round(high, self.decimal_places)

    def find_row_indices(self, values: FloatArray) -> NDArray[np.intp]:
        """Return each record's index in `rows` for each term, of shape (n_terms, n_records)."""
        row_indices = np.empty((len(self._lookups), values.shape[1]), np.intp)
        for term_index, (first_lookup, *other_lookups) in enumerate(self._lookups):
            cell_indices = first_lookup.find_bins(values[first_lookup.feature_index])
            for lookup, size in zip(other_lookups, self._shapes[term_index][1:], strict=True):
                cell_indices = cell_indices * size + lookup.find_bins(values[lookup.feature_index])
            row_indices[term_index] = cell_indices + self._offsets[term_index]
        return row_indices

    def sum_points(self, row_indices: NDArray[np.intp], values: FloatArray) -> FloatArray:
        """Return the totals that `Model.compute_scores` takes, of shape (4, n_records)."""
        term_totals = self._row_totals.take(row_indices, axis=0)
        totals: FloatArray = (term_totals.sum(axis=0) + self._baseline_totals).T
        if self._shared_feature_indices:
            self._tighten_ranges(totals, row_indices, values)
        return totals / self._scale

    def sum_estimates(self, row_indices: NDArray[np.intp]) -> FloatArray:
        """Return only the estimates of `sum_points`, of shape (n_records,)."""
        term_points = self._row_totals[:, 0].take(row_indices)
        estimates: FloatArray = term_points.sum(axis=0) + self._baseline
        return estimates / self._scale

    def get_row_range(self, row_index: int) -> tuple[float, float] | None:
        """Return the range of points of a row for an unknown value without a bin, or else None."""
        scaled = _ScaledPoints(*self._row_totals[row_index].tolist())
        if not scaled.has_unknown_range:
            return None
        return scaled.min_points / self._scale, scaled.max_points / self._scale

    def _tighten_ranges(
        self, totals: FloatArray, row_indices: NDArray[np.intp], values: FloatArray
    ) -> None:
        """Replace the summed extremes with exact ones where terms share an unknown feature."""
        has_shared_unknown = np.isnan(values[self._shared_feature_indices]).any(axis=0)
        range_cache: dict[bytes, tuple[float, float]] = {}
        for record_index in np.flatnonzero(has_shared_unknown):
            cache_key = row_indices[:, record_index].tobytes()
            if cache_key not in range_cache:
                range_cache[cache_key] = self._compute_exact_range(values[:, record_index])
            totals[1:3, record_index] = range_cache[cache_key]

    def _compute_exact_range(self, record: FloatArray) -> tuple[float, float]:
        factors = list(self._iter_factors(record))
        negated_factors = [Factor(factor.variables, -factor.table) for factor in factors]
        min_total = self._baseline - maximize_factor_sum(negated_factors)
        max_total = self._baseline + maximize_factor_sum(factors)
        return min_total, max_total

    def _iter_factors(self, record: FloatArray) -> Iterator[Factor]:
        """Yield each term's points over the values that the record's unknowns could take."""
        # An unknown feature has one candidate value for each interval between all of its cuts.
        candidates: dict[int, FloatArray] = {}
        for lookup in chain(*self._lookups):
            index = lookup.feature_index
            if np.isnan(record[index]) and not lookup.has_unknown_bin:
                candidates[index] = np.union1d(candidates.get(index, [-np.inf]), lookup.edges[:-1])
            else:
                candidates[index] = record[[index]]

        for term_index, lookups in enumerate(self._lookups):
            start, stop = self._offsets[term_index : term_index + 2]
            points = self._row_totals[start:stop, 0].reshape(self._shapes[term_index])
            bins = [lookup.find_bins(candidates[lookup.feature_index]) for lookup in lookups]
            variables = tuple(lookup.feature_index for lookup in lookups)
            yield Factor(variables, points[np.ix_(*bins)])


def _build_lookups(term: Term, features: Sequence[Feature]) -> list[_BinLookup]:
    feature_names = [feature.name for feature in features]
    feature_indices = map(feature_names.index, term.features)
    return [
        _BinLookup.from_axis(axis, features[feature_index], feature_index)
        for axis, feature_index in zip(term.axes, feature_indices, strict=True)
    ]


def _count_card_decimal_places(baseline: float, terms: Sequence[Term]) -> int:
    """Return the exponent of the power of ten that makes all points integers."""
    point_lists = [[baseline], *([*term.to_array().flat, term.average or 0] for term in terms)]
    decimal_places = count_decimal_places(chain(*point_lists))
    max_magnitude = sum(max(map(abs, points)) for points in point_lists)

    magnitude_limit = 10.0 ** (_MAX_EXACT_DIGITS - decimal_places)
    if decimal_places > _MAX_EXACT_EXPONENT or max_magnitude >= magnitude_limit:
        raise ValueError(
            f"the points need more than {_MAX_EXACT_DIGITS} digits to add up: round or rescale them"
        )
    return decimal_places


def _build_rows(term: Term, scale: float) -> Iterator[tuple[CardRow, _ScaledPoints]]:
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
            rule += " (training average)"

        row = CardRow(rule, term.features, points / scale, is_unknown)
        yield row, _ScaledPoints(points, min_points, max_points, has_unknown_range)
