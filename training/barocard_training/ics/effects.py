"""The binary feature space: each feature's bins, and the grid of cells of each effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, compress, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.binning import compute_quantile_cuts
from barocard_training.numerics.sparse import make_indicator_matrix

IndexArray = NDArray[np.intp]

MIN_LEVEL_ROWS = 5


class Edges(NamedTuple):
    """The pairs of bins or cells whose difference in weight is penalized."""

    lower: IndexArray
    upper: IndexArray
    costs: FloatArray


class ClassCounts(NamedTuple):
    """The counts of positive and of negative rows."""

    positives: FloatArray
    negatives: FloatArray


@dataclass(frozen=True, eq=False)
class BinnedFeature:
    """A feature with its bins, and the bin of each row."""

    feature: Feature
    cuts: tuple[float, ...]
    levels: tuple[tuple[str, ...], ...]
    """For a category, the levels of each bin."""
    bin_indices: IndexArray
    """Each row's bin. Missing values, if there are any, have the last bin."""
    missing_count: int
    values: FloatArray

    @property
    def known_bin_count(self) -> int:
        """The number of bins for known values."""
        return len(self.levels) or len(self.cuts) + 1

    @property
    def bin_count(self) -> int:
        """The number of bins, including any for missing values."""
        return self.known_bin_count + bool(self.missing_count)

    @cached_property
    def is_checkbox(self) -> bool:
        """Whether the feature has one value or is blank. A blank is then not an unknown value."""
        return bool(np.nanmin(self.values) == np.nanmax(self.values))

    @cached_property
    def bin_medians(self) -> FloatArray:
        """The median of the values in each bin for known values."""
        known_bins = range(self.known_bin_count)
        return np.array([np.median(self.values[self.bin_indices == index]) for index in known_bins])

    @cached_property
    def edges(self) -> Edges:
        """Adjacent bins of a number. Each level, and the unknown bin, pairs with every other."""
        known_bins = range(self.known_bin_count)
        if self.levels:
            cost = 1 / (self.bin_count - 1)
            edges = [(*pair, cost) for pair in combinations(range(self.bin_count), 2)]
        else:
            edges = [(*pair, 1.0) for pair in pairwise(known_bins)]
            if self.missing_count:
                edges += [(index, len(known_bins), 1 / len(known_bins)) for index in known_bins]
        lower, upper, costs = np.reshape(edges, (-1, 3)).T
        return Edges(lower.astype(np.intp), upper.astype(np.intp), costs)


Effect = tuple[BinnedFeature, ...]


def bin_feature(feature: Feature, values: FloatArray, bin_count: int) -> BinnedFeature:
    """Bin a number at its quantiles, or a category by its levels.

    Rare levels share a bin. Unobserved levels join that bin, or else the most frequent level's.
    """
    is_missing = np.isnan(values)
    known_values, cuts, levels = values[~is_missing], [], []
    if feature.levels:
        counts = np.bincount(known_values.astype(np.intp), minlength=len(feature.levels))
        is_rare = counts < MIN_LEVEL_ROWS
        shared_label = -1 if counts[is_rare].any() else counts.argmax()
        labels = np.where(is_rare, shared_label, np.arange(len(counts)))
        _, level_bins = np.unique(labels, return_inverse=True)
        levels = [
            tuple(compress(feature.levels, level_bins == index))
            for index in range(level_bins.max() + 1)
        ]
        known_bins = level_bins[known_values.astype(np.intp)]
    else:
        cuts = compute_quantile_cuts(known_values, bin_count, tolerance=0.2 / bin_count)
        known_bins = np.searchsorted(cuts, known_values, "right")

    bin_indices = np.full(len(values), len(levels) or len(cuts) + 1)
    bin_indices[~is_missing] = known_bins
    missing_count = int(is_missing.sum())
    return BinnedFeature(feature, tuple(cuts), tuple(levels), bin_indices, missing_count, values)


def get_effect_shape(effect: Effect) -> tuple[int, ...]:
    """Return the shape of the effect's grid: the bin count of each of its features."""
    return tuple(binned.bin_count for binned in effect)


def get_cell_indices(effect: Effect) -> IndexArray:
    """Return each row's cell in the effect's flattened grid."""
    cell_indices = effect[0].bin_indices
    for binned in effect[1:]:
        cell_indices = cell_indices * binned.bin_count + binned.bin_indices
    return cell_indices


class EffectSpace:
    """The paper's matrices Z and D for some effects.

    A weight vector has an entry for each cell of each effect, followed by the bias. Rows with the
    same cells form one *pattern*, and Z has a row for each pattern.

    Attributes
    ----------
    row_patterns : ndarray of shape (rows,)
    pattern_cells : ndarray of shape (patterns, effects + 1)
        The columns of Z that are 1, the last being the bias.
    differences : sparse array of shape (edges, cell_count + 1)
        D, whose rows `costs` weights.
    """

    def __init__(self, effects: Sequence[Effect], row_count: int) -> None:
        self.effects = effects
        self.offsets = np.cumsum([0, *(prod(get_effect_shape(effect)) for effect in effects)])
        self.cell_count = int(self.offsets[-1])

        row_cells = [
            get_cell_indices(effect) + offset
            for effect, offset in zip(effects, self.offsets, strict=False)
        ]
        self.row_patterns = np.zeros(row_count, np.intp)
        for cells in row_cells:
            keys = self.row_patterns * self.cell_count + cells
            _, self.row_patterns = np.unique(keys, return_inverse=True)
        _, first_rows = np.unique(self.row_patterns, return_index=True)
        bias_column = np.full(len(first_rows), self.cell_count)
        self.pattern_cells = np.array([*(cells[first_rows] for cells in row_cells), bias_column]).T

        lower, upper, self.costs = self._find_edges()
        upper_cells = make_indicator_matrix(upper[:, None], self.cell_count + 1)
        self.differences = upper_cells - make_indicator_matrix(lower[:, None], self.cell_count + 1)

    def split(self, weights: NDArray[Any]) -> list[NDArray[Any]]:
        """Split a weight vector into one grid for each effect."""
        return [
            weights[start:end].reshape(get_effect_shape(effect))
            for effect, (start, end) in zip(self.effects, pairwise(self.offsets), strict=True)
        ]

    def count_classes(
        self, y: FloatArray, row_mask: NDArray[np.bool_] | bool = True
    ) -> ClassCounts:
        """Count each pattern's rows of each class, within `row_mask`."""
        positives = np.bincount(self.row_patterns, y * row_mask)
        negatives = np.bincount(self.row_patterns, (1 - y) * row_mask)
        return ClassCounts(positives.astype(float), negatives.astype(float))

    def compute_scores(self, weights: FloatArray) -> FloatArray:
        """Return each row's sum of weights."""
        scores: FloatArray = weights[self.pattern_cells].sum(axis=1)[self.row_patterns]
        return scores

    def _find_edges(self) -> Edges:
        parts = [Edges(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
        for effect, grid in zip(self.effects, self.split(np.arange(self.cell_count)), strict=True):
            for axis, binned in enumerate(effect):
                lower, upper, costs = binned.edges
                lines = np.moveaxis(grid, axis, -1).reshape(-1, binned.bin_count)
                line_costs = np.tile(costs, len(lines))
                parts.append(Edges(lines[:, lower].ravel(), lines[:, upper].ravel(), line_costs))
        return Edges(*map(np.concatenate, zip(*parts, strict=True)))
