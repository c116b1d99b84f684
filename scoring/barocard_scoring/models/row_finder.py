"""Finds each record's row in every term, with the same few NumPy calls for any number of terms."""

from collections.abc import Sequence
from itertools import chain
from math import prod

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.terms import BinLookup
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray, find_bin_indices

MAX_COMPARED_CUT_COUNT = 8  # An axis with more is searched on its own.


class RowFinder:
    """The axes of all terms, side by side.

    A value's interval on an axis is the number of edges at or below it, and the last interval is
    for an unknown value. One table has each interval's share of its term's row index.

    Parameters
    ----------
    lookups : sequence of sequence of BinLookup
        The axes of each term.
    shapes : sequence of tuple of int
        The number of bins on each axis of each term.
    offsets : sequence of int
        The index of each term's first row.
    features : sequence of Feature
        The features, in the order of the encoded feature matrix.
    """

    def __init__(
        self,
        lookups: Sequence[Sequence[BinLookup]],
        shapes: Sequence[tuple[int, ...]],
        offsets: Sequence[int],
        features: Sequence[Feature],
    ) -> None:
        axes = list(chain(*lookups))
        tables = [
            lookup.bin_indices * prod(shape[index + 1 :]) + (offset if index == 0 else 0)
            for term_lookups, shape, offset in zip(lookups, shapes, offsets, strict=False)
            for index, lookup in enumerate(term_lookups)
        ]
        self._table = np.array(list(chain(*tables)), np.intp)
        table_ends = np.cumsum([0, *map(len, tables)])[:, None]
        self._first_entries, self._unknown_entries = table_ends[:-1], table_ends[1:] - 1
        self._first_axes = np.cumsum([0, *map(len, lookups)])[:-1]
        self._feature_indices = np.array([axis.feature_index for axis in axes], np.intp)

        # A level's encoded value is its interval. Other axes have 0 here.
        level_counts = [len(features[axis.feature_index].levels) or 1 for axis in axes]
        self._max_levels = np.array(level_counts, float)[:, None] - 1
        self._has_levels = any(count > 1 for count in level_counts)

        cuts = {
            index: axis.edges
            for index, axis in enumerate(axes)
            if not features[axis.feature_index].levels
        }
        self._searched_edges = {
            index: edges for index, edges in cuts.items() if len(edges) > MAX_COMPARED_CUT_COUNT
        }
        compared = {index: cuts[index][:-1] for index in cuts.keys() - self._searched_edges}
        cut_count = max(map(len, compared.values()), default=0)
        self._compared_cuts = np.full((cut_count, len(axes), 1), np.nan)  # No value reaches NaN.
        for index, axis_cuts in compared.items():
            self._compared_cuts[: len(axis_cuts), index, 0] = axis_cuts

    def find_row_indices(self, values: FloatArray) -> NDArray[np.intp]:
        """Return each record's row in each term, of shape (n_terms, n_records)."""
        axis_values = values.take(self._feature_indices, axis=0)
        is_above = (axis_values >= self._compared_cuts).view(np.uint8)
        entries = self._first_entries + np.add.reduce(is_above, dtype=np.uint8)
        if self._has_levels:
            entries += np.fmin(np.fmax(axis_values, 0), self._max_levels).astype(np.intp)
        for index, edges in self._searched_edges.items():
            entries[index] += find_bin_indices(edges, axis_values[index])
        if np.count_nonzero(is_unknown := np.isnan(axis_values)):
            np.copyto(entries, self._unknown_entries, where=is_unknown)

        shares: NDArray[np.intp] = self._table.take(entries)
        has_grid = len(self._first_axes) < len(shares)
        return np.add.reduceat(shares, self._first_axes) if has_grid else shares
