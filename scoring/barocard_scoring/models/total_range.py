"""The lowest and highest sum of terms that share unknown features."""

from collections.abc import Collection, Sequence
from itertools import chain
from math import inf

import numpy as np

from barocard_scoring.models.terms import AnyTerm, BinLookup, SlopeTerm, Term
from barocard_scoring.models.variable_elimination import Factor, maximize_factor_sum
from barocard_scoring.schema.columns import Feature, resolve_bounds
from barocard_scoring.schema.parsing import FloatArray


class RangeSolver:
    """Finds the extremes of a sum of terms, over all valid values of some features.

    The cuts and ends of a feature split its values into segments. A table is constant on each, and
    a slope has its extremes at a segment's two ends. Where slopes of opposite sign overlap, the
    range may be wider than the true one.

    Parameters
    ----------
    terms : sequence of Term or SlopeTerm
        The terms to add.
    features : sequence of Feature
        The features, in the order of the encoded feature matrix.
    scale : float
        The power of ten that makes all points integers. The results are multiplied by it.

    Attributes
    ----------
    segment_starts : dict of int to ndarray
        The lowest value of each segment, by the index of each feature that the terms use.
    """

    def __init__(self, terms: Sequence[AnyTerm], features: Sequence[Feature], scale: float) -> None:
        self._terms = terms
        self._features = features
        self._scale = scale
        self._lookups = [
            [BinLookup.from_axis(axis, features) for axis in term.row_axes] for term in terms
        ]

        edges = {lookup.feature_index: [-inf] for lookup in chain(*self._lookups)}
        for term, lookups in zip(terms, self._lookups, strict=True):
            for lookup in lookups:
                edges[lookup.feature_index] += lookup.edges[:-1].tolist()
            if isinstance(term, SlopeTerm):
                edges[lookups[0].feature_index] += term.get_breakpoints()[term.feature]
        self.segment_starts = {index: np.unique(starts) for index, starts in edges.items()}

    def compute_known_range(self) -> tuple[float, float]:
        """Return the extremes over all records without an unknown value."""
        return self.compute_range(np.zeros(len(self._features)), self.segment_starts)

    def compute_range(
        self, record: FloatArray, free_indices: Collection[int]
    ) -> tuple[float, float]:
        """Return the extremes when the features at `free_indices` of `record` take any value.

        They leave out the slopes of known values, so they depend only on the record's bins.
        """
        min_factors, max_factors = [], []
        for term, lookups in zip(self._terms, self._lookups, strict=True):
            variables = tuple(lookup.feature_index for lookup in lookups)
            starts = [
                self.segment_starts[index] if index in free_indices else record[[index]]
                for index in variables
            ]
            if isinstance(term, Term):
                bins = map(BinLookup.find_bins, lookups, starts, strict=True)
                min_points = max_points = np.round(term.to_array()[np.ix_(*bins)] * self._scale)
            elif variables[0] in free_indices:
                min_points, max_points = self.find_slope_extremes(term, variables[0])
            else:
                points = np.where(np.isnan(starts[0]), term.unknown or 0, 0)
                min_points = max_points = np.round(points * self._scale)
            min_factors.append(Factor(variables, -min_points))
            max_factors.append(Factor(variables, max_points))
        return 0.0 - maximize_factor_sum(min_factors), maximize_factor_sum(max_factors)

    def find_slope_extremes(self, term: SlopeTerm, feature_index: int) -> FloatArray:
        """Return the lowest and highest points on each segment, of shape (2, n_segments)."""
        edges = np.append(self.segment_starts[feature_index], inf)
        valid_edges = edges.clip(*resolve_bounds(self._features[feature_index].limits))
        points = term.arrays.count_steps(valid_edges) * round(term.step * self._scale)
        return np.sort([points[:-1], points[1:]], axis=0)
