"""The design matrix of a refit.

total = intercept + slope × (the card's points) + Σ change_j × (whether card row j applies)
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from barocard_scoring.models.card import Card
from barocard_scoring.models.terms import Term
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import count_decimal_places
from barocard_training.data.cohort import Cohort
from barocard_training.data.features import MIN_MISSING_COUNT
from barocard_training.numerics.rounding import round_to_step
from barocard_training.numerics.sparse import make_indicator_matrix

INTERCEPT, SLOPE, CHANGES = 0, 1, slice(2, None)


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
        The card's points, with 0 for a row that has none.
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
        points = np.array([row.points for row in card.rows])
        has_points = ~np.isnan(points)
        self.points = np.nan_to_num(points)
        self._term_indices = pd.factorize(pd.Series([row.features for row in card.rows]))[0]

        indicators = make_indicator_matrix(card.find_row_indices(values).T, len(points))
        counts = (indicators.sum(axis=0) + 1e-9) * has_points
        self._frequencies = counts / np.bincount(self._term_indices, counts)[self._term_indices]
        row_terms = make_indicator_matrix(self._term_indices[:, None], len(card.terms))
        imputed = (indicators * ~has_points) @ row_terms @ (row_terms.T * self._frequencies)
        self.indicators: Any = indicators * has_points + imputed

        is_free = has_points & np.array([row.unknown or row.points != 0 for row in card.rows])
        self.sums: FloatArray = self.indicators @ self.points
        leading = sparse.csr_array(np.c_[np.ones(len(self.sums)), self.sums])
        self.matrix: Any = sparse.hstack([leading, self.indicators * is_free], format="csr")
        self.matrix.eliminate_zeros()

    def compute_points(self, coefficients: FloatArray) -> FloatArray:
        """Return the unrounded points of each card row."""
        points: FloatArray = coefficients[SLOPE] * self.points + coefficients[CHANGES]
        return points

    def build_penalty_matrix(self, penalty: float) -> FloatArray:
        """Return a ridge `penalty` on the changes, and a negligible one on the slope."""
        return np.diag([0, 1e-6 * (1 + self.points.var()), *[penalty] * len(self.points)])

    def build_terms(self, points: FloatArray, step: float) -> list[Term]:
        """Return the card's terms with `points`, rounded to multiples of `step`."""
        rounded = np.array([round_to_step(row_points, step) for row_points in points])
        terms = []
        for term_index, term in enumerate(self.card.terms):
            in_term = self._term_indices == term_index
            grid = rounded[in_term].reshape([axis.bin_count + 1 for axis in term.axes])
            grid = grid[tuple(slice(axis.bin_count + axis.unknown) for axis in term.axes)]
            average = None
            if not all(axis.unknown for axis in term.axes):
                average = round_to_step(rounded[in_term] @ self._frequencies[in_term], step)
            terms.append(Term(axes=term.axes, points=grid.tolist(), average=average))
        return terms

    def scale_terms(self, factor: float, step: float) -> list[Term]:
        """Return the card's terms times `factor`. A term keeps its average, if it has one."""
        terms = self.build_terms(factor * self.points, step)
        for index, original in enumerate(self.card.terms):
            if original.average is not None:
                average = round_to_step(factor * original.average, step)
                terms[index] = terms[index].model_copy(update={"average": average})
        return terms


def add_unknown_bins(card: Card, cohort: Cohort) -> Card:
    """Add an unknown bin, at its term's mean, to each feature with enough missing values."""
    missing_counts = {
        feature.name: np.isnan(values).sum()
        for feature, values in zip(cohort.features, cohort.values, strict=True)
    }
    terms = []
    for term in card.terms:
        assert isinstance(term, Term)
        axes, grid = list(term.axes), term.to_array()
        for index, axis in enumerate(term.axes):
            if not axis.unknown and missing_counts[axis.feature] >= MIN_MISSING_COUNT:
                axes[index] = axis.model_copy(update={"unknown": True})
                mean = grid.mean(index, keepdims=True).round(count_decimal_places(grid.flat))
                grid = np.concatenate([grid, mean], index)
        terms.append(Term(axes=tuple(axes), points=grid.tolist()))
    return card.model_copy(update={"terms": terms})
