"""Backward elimination: merge the bins that matter least, which gives a card of every size.

Each smaller model is the one with fewer bins whose risks are closest to the full model's, as in
projection predictive selection (Piironen, Paasiniemi and Vehtari, 2020). A merge is a set of
constraints Cw = 0. With Σ the inverse of the Hessian, it raises the divergence by about half the
Wald statistic (Cw)ᵀ(CΣCᵀ)⁻¹Cw, and moves w by −ΣCᵀ(CΣCᵀ)⁻¹Cw, so that correlated effects
compensate. Each step takes the merge with the least increase per constraint.
"""

from collections.abc import Collection, Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.features import MIN_MISSING_COUNT
from barocard_training.ics.effects import Effect, EffectSpace, IndexArray
from barocard_training.numerics.logistic import fit_logistic, sigmoid
from barocard_training.numerics.sparse import make_indicator_matrix

RIDGE = 1e-3
JITTER = 1e-9
MIN_CURVATURE = 0.01  # without it, merging well-separated cells would seem free
REFIT_FRACTION = 0.7  # the approximation is renewed when the card has shrunk to this fraction


class PrunedModel(NamedTuple):
    """The model at one step of backward elimination."""

    rule_count: int
    """An upper bound on the rules of its card."""
    weights: FloatArray


class _Merges(NamedTuple):
    """Candidate merges on one axis of an effect. Each ties two equally long lists of cells."""

    axis: int
    removed_bins: IndexArray | None
    """The bin that each merge removes, or None if it removes the whole effect."""
    kept_cells: IndexArray
    """Shape (merges, constraints)."""
    removed_cells: IndexArray


class _EffectGrid:
    """The cells of one effect that still have weights of their own."""

    def __init__(
        self, effect: Effect, cells: IndexArray, is_required: bool, direction: int
    ) -> None:
        self.effect, self.cells = effect, cells
        self.is_required, self.direction = is_required, direction
        self.merges = self._list_merges()

    @property
    def known_shape(self) -> list[int]:
        sizes = zip(self.effect, self.cells.shape, strict=True)
        return [size - bool(binned.missing_count) for binned, size in sizes]

    @property
    def rule_count(self) -> int:
        """One cell gets 0 points. An effect with only an unknown row counts as one rule."""
        return max(1, prod(self.known_shape) - 1)

    def remove_bin(self, axis: int, bin_index: int) -> None:
        self.cells = np.delete(self.cells, bin_index, axis)
        self.merges = self._list_merges()

    def _list_merges(self) -> list[_Merges]:
        merges, cells = [], self.cells.ravel()
        for axis, known_count in enumerate(self.known_shape):
            binned = self.effect[axis]
            has_unknown_row = binned.missing_count >= MIN_MISSING_COUNT and not self.is_required
            if known_count <= (1 if has_unknown_row else 2):
                merges.append(_Merges(axis, None, cells[None, :-1], cells[None, 1:]))
                continue
            kept, removed = np.arange(known_count - 1), np.arange(1, known_count)
            if binned.levels:
                kept, removed = np.triu_indices(known_count, 1)
            slices = np.moveaxis(self.cells, axis, 0).reshape(self.cells.shape[axis], -1)
            merges.append(_Merges(axis, removed, slices[kept], slices[removed]))
        return merges


class _Choice(NamedTuple):
    grid: _EffectGrid
    merges: _Merges
    merge_index: int


class _Projection:
    """The model closest to the full one under the merges so far, and its covariance Σ."""

    def __init__(
        self, space: EffectSpace, weights: FloatArray, train_mask: NDArray[np.bool_]
    ) -> None:
        self.weights = weights
        self._pattern_cells = space.pattern_cells
        self._row_counts = np.bincount(space.row_patterns, train_mask).astype(float)
        self._target_risks = sigmoid(weights[space.pattern_cells].sum(axis=1))
        self._cell_labels = np.arange(len(weights))  # merged cells share a label
        self.refit()

    def refit(self) -> None:
        """Minimise the Kullback-Leibler divergence exactly, and update Σ there."""
        _, first_cells, labels = np.unique(
            self._cell_labels, return_index=True, return_inverse=True
        )
        design = make_indicator_matrix(labels[self._pattern_cells], len(first_cells))
        ridge = RIDGE * np.eye(len(first_cells))
        free_weights = fit_logistic(
            design, self._target_risks, self._row_counts, ridge, self.weights[first_cells]
        )

        risks = sigmoid(design @ free_weights)
        curvatures = self._row_counts * (risks * (1 - risks) + MIN_CURVATURE)
        covariance = np.linalg.inv((design.T * curvatures) @ design + ridge)
        self.weights, self.covariance = free_weights[labels], covariance[np.ix_(labels, labels)]

    def merge(self, kept_cells: IndexArray, removed_cells: IndexArray) -> None:
        """Tie pairs of cells, and update the weights and Σ by the quadratic approximation."""
        cross_covariance = self.covariance[kept_cells] - self.covariance[removed_cells]
        block = cross_covariance[:, kept_cells] - cross_covariance[:, removed_cells]
        gain = np.linalg.solve(block + JITTER * np.eye(len(block)), cross_covariance)
        differences = self.weights[kept_cells] - self.weights[removed_cells]
        self.covariance -= cross_covariance.T @ gain

        labels = self._cell_labels
        for kept, removed in zip(kept_cells, removed_cells, strict=True):
            labels[labels == labels[removed]] = labels[kept]
        self.weights = (self.weights - differences @ gain)[labels]  # exactly equal, when merged


def iter_pruned_models(
    space: EffectSpace,
    weights: FloatArray,
    train_mask: NDArray[np.bool_],
    required: Collection[str] = (),
    directions: Mapping[str, int] = {},
    dropped: Collection[str] = (),
) -> Iterator[PrunedModel]:
    """Yield ever smaller models that satisfy the constraints, which are given by feature name.

    None has the main effect of a `dropped` feature. The last has one rule for each required
    feature, and no other.
    """
    projection, grids = _Projection(space, weights, train_mask), []
    for effect, cells in zip(space.effects, space.split(np.arange(len(weights))), strict=True):
        name = effect[0].feature.name if len(effect) == 1 else ""
        if name in dropped:
            projection.merge(cells[:-1], cells[1:])
        else:
            grids.append(_EffectGrid(effect, cells, name in required, directions.get(name, 0)))

    refitted_count = sum(grid.rule_count for grid in grids)
    while True:
        rule_count = sum(grid.rule_count for grid in grids)
        if rule_count < REFIT_FRACTION * refitted_count:
            projection.refit()
            refitted_count = rule_count

        choice = _find_violation(grids, projection.weights)
        if not choice:
            yield PrunedModel(rule_count, projection.weights)
            choice = _find_cheapest_merge(grids, projection.weights, projection.covariance)
        if not choice:
            return

        grid, merges, index = choice
        projection.merge(merges.kept_cells[index], merges.removed_cells[index])
        if merges.removed_bins is None:
            grids.remove(grid)
        else:
            grid.remove_bin(merges.axis, merges.removed_bins[index])


def _find_violation(grids: list[_EffectGrid], weights: FloatArray) -> _Choice | None:
    """Return the merge of two adjacent bins whose order contradicts a monotone direction."""
    for grid in (grid for grid in grids if grid.direction):
        steps = grid.direction * np.diff(weights[grid.cells[: grid.known_shape[0]]])
        if len(steps) and steps.min() < 0:
            return _Choice(grid, grid.merges[0], int(steps.argmin()))
    return None


def _find_cheapest_merge(
    grids: list[_EffectGrid], weights: FloatArray, covariance: FloatArray
) -> _Choice | None:
    best, best_cost = None, np.inf
    for grid in grids:
        for merges in grid.merges:
            if grid.is_required and merges.removed_bins is None:
                continue
            costs = _compute_costs(merges, weights, covariance)
            index = int(costs.argmin())
            if costs[index] < best_cost:
                best, best_cost = _Choice(grid, merges, index), costs[index]
    return best


def _compute_costs(merges: _Merges, weights: FloatArray, covariance: FloatArray) -> FloatArray:
    """Return each merge's Wald statistic, divided by its number of constraints."""
    kept, removed = merges.kept_cells, merges.removed_cells
    differences = weights[kept] - weights[removed]
    cross = covariance[kept[:, :, None], removed[:, None]]
    blocks = covariance[kept[:, :, None], kept[:, None]] - cross - cross.mT
    blocks += covariance[removed[:, :, None], removed[:, None]]
    constraint_count = kept.shape[1]
    if constraint_count == 1:
        return np.asarray(differences[:, 0] ** 2 / (blocks[:, 0, 0] + JITTER))
    solutions = np.linalg.solve(blocks + JITTER * np.eye(constraint_count), differences[..., None])
    return np.asarray(np.vecdot(differences, solutions[..., 0]) / constraint_count)
