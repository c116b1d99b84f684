"""The design matrix of a refit.

total = intercept + slope × (the card's points) + Σ change_j × (whether card row j applies)

For the row of a slope term, the last factor is the term's points as a fraction of its largest.
"""

from collections import defaultdict
from math import floor, log10, nan
from typing import Any

import numpy as np
from scipy import sparse

from barocard_scoring.models.card import Card
from barocard_scoring.models.card_scorer import list_stored_points
from barocard_scoring.models.terms import AnyTerm, SlopeTerm, Term
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import count_decimal_places
from barocard_training.data.features import MIN_MISSING_COUNT
from barocard_training.numerics.rounding import round_significant, round_to_step, round_within
from barocard_training.numerics.sparse import make_indicator_matrix

INTERCEPT, SLOPE, CHANGES = 0, 1, slice(2, None)

MAX_STAIRCASE_STEPS = 20
# Steps per unit at which a staircase has short cuts, up to a power of ten.
ROUND_RATES = (1, 1.25, 2, 2.5, 4, 5, 10)


class RefitDesign:
    """One column for the intercept, one for the card's points, and one for each card row.

    Parameters
    ----------
    card : Card
        The card to refit.
    values : ndarray of shape (features, records)
        The encoded values of the card's features.

    Attributes
    ----------
    points : ndarray of shape (card rows,)
        The card's points, with 0 for a row that has none. A slope has its largest points.
    indicators : sparse array of shape (records, card rows)
        Which rows apply to each record. An unknown value without points is spread over its
        term's other rows, in proportion to their frequencies.
    sums : ndarray of shape (records,)
        Each record's total without the baseline.
    matrix : sparse array of shape (records, 2 + card rows)
        The design. The column of a known value with 0 points is empty, so it keeps 0 points.
    """

    def __init__(self, card: Card, values: FloatArray) -> None:
        self.card = card
        self._term_rows = [card.scorer.get_term_rows(index) for index in range(len(card.terms))]
        self._term_indices = np.repeat(range(len(card.terms)), list(map(len, self._term_rows)))
        row_indices = card.find_row_indices(values)
        points, self._fractions = self._list_points(values)
        has_points = ~np.isnan(points)
        self.points = np.nan_to_num(points)
        self._row_indices = row_indices

        applies = make_indicator_matrix(row_indices.T, len(points))
        indicators = applies.copy()
        indicators.data = self._fractions.T.flatten()
        counts = (applies.sum(axis=0) + 1e-9) * has_points
        term_counts = np.bincount(self._term_indices, counts)[self._term_indices]
        self._means = (indicators.sum(axis=0) + 1e-9) * has_points / term_counts
        row_terms = make_indicator_matrix(self._term_indices[:, None], len(card.terms))
        imputed = (applies * ~has_points) @ row_terms @ (row_terms.T * self._means)
        self.indicators: Any = indicators * has_points + imputed

        is_free = has_points & np.array([row.unknown or row.points != 0 for row in card.rows])
        self.sums: FloatArray = self.indicators @ self.points
        leading = sparse.csr_array(np.c_[np.ones(len(self.sums)), self.sums])
        self.matrix: Any = sparse.hstack([leading, self.indicators * is_free], format="csr")
        self.matrix.eliminate_zeros()

    def compute_points(self, coefficients: FloatArray) -> FloatArray:
        """Return the unrounded points of each card row."""
        points: FloatArray = coefficients[SLOPE] * self.points + coefficients[CHANGES]
        return self.clip_unknown_rows(points) if coefficients[CHANGES].any() else points

    def clip_unknown_rows(self, points: FloatArray) -> FloatArray:
        """Return `points`, with each row for an unknown value within its feature's known points."""
        points = points.copy()
        terms_by_features = defaultdict(list)
        for index, term in enumerate(self.card.terms):
            terms_by_features[term.features].append(index)
        for indices in terms_by_features.values():
            term = self.card.terms[indices[0]]
            if len(indices) == 1 and isinstance(term, Term):
                _clip_grid(term, self._get_grid(points, indices[0]))
                continue
            unknown_rows = [self._term_rows[index][-1] for index in indices]
            totals = (points[self._row_indices[indices]] * self._fractions[indices]).sum(axis=0)
            known_totals = totals[self._row_indices[indices[0]] != unknown_rows[0]]
            if term.row_axes[0].unknown and len(known_totals):
                unknown_total = points[unknown_rows].sum()
                points[unknown_rows] = 0
                points[unknown_rows[0]] = unknown_total.clip(known_totals.min(), known_totals.max())
        return points

    def build_penalty_matrix(self, penalty: float) -> FloatArray:
        """Return a ridge `penalty` on the changes, and a negligible one on the slope."""
        return np.diag([0, 1e-6 * (1 + self.points.var()), *[penalty] * len(self.points)])

    def build_terms(self, points: FloatArray, step: float, average_step: float) -> list[AnyTerm]:
        """Return the card's terms with `points`, rounded to multiples of `step`.

        A slope whose points round to 0 is left out.
        """
        rounded = np.array([round_to_step(row_points, step) for row_points in points])
        terms: list[AnyTerm] = []
        for index, (term, rows) in enumerate(zip(self.card.terms, self._term_rows, strict=True)):
            fields: dict[str, Any] = {"average": None}
            if not all(axis.unknown for axis in term.row_axes):
                fields["average"] = round_to_step(rounded[rows] @ self._means[rows], average_step)
            if isinstance(term, Term):
                grid = self._get_grid(rounded, index)
                grid = grid[tuple(slice(axis.bin_count + axis.unknown) for axis in term.axes)]
                terms.append(term.model_copy(update=fields | {"points": grid.tolist()}))
            elif rounded[rows[0]]:
                fields |= _scale_slope(term, self.points[rows[0]], points[rows[0]], step)
                fields["unknown"] = None if term.unknown is None else rounded[rows[1]]
                terms.append(term.model_copy(update=fields))
        return terms

    def scale_terms(self, factor: float, step: float, average_step: float) -> list[AnyTerm]:
        """Return the card's terms times `factor`. A term keeps its average, if it has one."""
        terms = self.build_terms(factor * self.points, step, average_step)
        originals = {get_term_key(term): term for term in self.card.terms}
        for index, term in enumerate(terms):
            if (average := originals[get_term_key(term)].average) is not None:
                average_step = min(average_step, 10.0 ** -count_decimal_places([average]))
                average = round_to_step(factor * average, average_step)
                terms[index] = term.model_copy(update={"average": average})
        return terms

    def _get_grid(self, points: FloatArray, term_index: int) -> FloatArray:
        """Return a view of one term's `points`, with a last bin for unknown on every axis."""
        rows, axes = self._term_rows[term_index], self.card.terms[term_index].row_axes
        return points[rows.start : rows.stop].reshape([axis.bin_count + 1 for axis in axes])

    def _list_points(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each row's points, and the fraction of them that each (term, record) gets."""
        card = self.card
        points = np.array([row.points for row in card.rows])
        fractions = np.ones((len(card.terms), values.shape[1]))
        columns = dict(zip((feature.name for feature in card.features), values, strict=True))
        slope_names = {term.name for term in card.terms if isinstance(term, SlopeTerm)}
        for index, (term, rows) in enumerate(zip(card.terms, self._term_rows, strict=True)):
            if term.name not in slope_names:
                continue
            # The card has one row for all the terms of such a feature. Here each has its own.
            points[rows[-1]] = nan if term.average is None else term.average
            if term.row_axes[0].unknown:
                points[rows[-1]] = term.unknown if isinstance(term, SlopeTerm) else term.points[-1]
            if isinstance(term, SlopeTerm):
                is_known = ~np.isnan(columns[term.name])
                ends = term.get_breakpoints()[term.name]
                known_points = term.compute_points(np.append(columns[term.name][is_known], ends))
                largest = (
                    min(np.ptp(known_points), np.abs(known_points).max()) if is_known.any() else 0
                )
                points[rows[0]] = largest = round_significant(largest, 12) or term.step
                fractions[index, is_known] = known_points[: is_known.sum()] / largest
        return points, fractions


def count_point_places(card: Card) -> int:
    """Return the decimal places of the card's points, apart from its averages."""
    points = [points for term in card.terms for points in list_stored_points(term)]
    return count_decimal_places(points)


def get_term_key(term: AnyTerm) -> object:
    """Return what identifies a term of a card before and after a refit."""
    return term.name, term.clip_bounds if isinstance(term, SlopeTerm) else None


def _clip_grid(term: Term, grid: FloatArray) -> None:
    """Clip each axis's unknown bin to its known bins, in place. A checkbox has only one."""
    stored_bins = grid[tuple(slice(axis.bin_count + axis.unknown) for axis in term.axes)]
    for dimension, axis in enumerate(term.axes):
        if axis.bin_count > 1:
            known = stored_bins.take(range(axis.bin_count), dimension)
            low, high = known.min(dimension, keepdims=True), known.max(dimension, keepdims=True)
            stored_bins.clip(low, high, out=stored_bins)


def _scale_slope(
    term: SlopeTerm, old_points: float, new_points: float, step: float
) -> dict[str, float]:
    """Return the `slope` and `step` that change a term's largest points, and keep its ends."""
    slope = term.slope * new_points / old_points
    if abs(new_points - old_points) < step / 2 and round_to_step(term.step, step) == term.step:
        return {}
    step_count = abs(new_points) / step
    if step_count > MAX_STAIRCASE_STEPS:
        return {
            "slope": round_within(slope, abs(slope) * max(0.01, 0.5 / step_count)),
            "step": step,
        }

    rate = abs(slope) / step
    rates = np.array(ROUND_RATES) * 10.0 ** floor(log10(rate))
    # The nearest rate that does not add a step.
    rates = rates[rates * step_count / rate < round(step_count) + 0.5]
    rate = rates[np.abs(rates - rate).argmin()] if len(rates) else rate
    return {"slope": round_significant(np.copysign(rate * step, slope), 6), "step": step}


def add_unknown_bins(card: Card, values: FloatArray) -> Card:
    """Add an unknown bin, at its term's mean, to each feature with enough missing `values`."""
    columns = dict(zip((feature.name for feature in card.features), values, strict=True))
    names = {
        name for name, column in columns.items() if np.isnan(column).sum() >= MIN_MISSING_COUNT
    }
    terms: list[AnyTerm] = []
    for term in card.terms:
        if isinstance(term, SlopeTerm):
            fields: dict[str, Any] = {"average": None}
            if term.unknown is None and term.name in names:
                points = term.compute_points(columns[term.name])
                mean = np.nansum(points) / max(1, np.isfinite(points).sum())
                fields["unknown"] = round_to_step(mean, term.step)
            terms.append(term.model_copy(update=fields))
            continue
        axes, grid = list(term.axes), term.to_array()
        for index, axis in enumerate(term.axes):
            if not axis.unknown and axis.feature in names:
                axes[index] = axis.model_copy(update={"unknown": True})
                mean = grid.mean(index, keepdims=True).round(count_decimal_places(grid.flat))
                grid = np.concatenate([grid, mean], index)
        terms.append(Term(axes=tuple(axes), points=grid.tolist()))
    return card.model_copy(update={"terms": terms, "interval": None})
