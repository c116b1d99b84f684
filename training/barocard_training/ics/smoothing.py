"""Fit log-odds to the cells of an effect space:  min log loss + smoothing · wᵀRw / 2.

R penalizes roughness between bins. The hinge loss locates the steps, but says little about their
heights far from the margin, which is why they are refitted.
"""

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.ics.effects import BinnedFeature, EffectSpace
from barocard_training.numerics.logistic import fit_logistic
from barocard_training.numerics.sparse import make_indicator_matrix

RIDGE = 1e-3  # identifies the constant that each effect could otherwise exchange with the bias
MIN_BIN_SPACING = 0.05  # in standard deviations
SLOPE_PENALTY = 0.02  # between ordered bins, relative to the penalty on curvature


class SmoothedLogisticModel:
    """A logistic regression on the cells of an effect space, with a roughness penalty."""

    def __init__(self, space: EffectSpace, initial_weights: FloatArray | None = None) -> None:
        """`initial_weights` is a solution for the leading effects of `space`."""
        size = space.cell_count + 1
        self._space = space
        self._design = make_indicator_matrix(space.pattern_cells, size)
        self._ridge = np.diag(np.r_[np.full(space.cell_count, RIDGE), 0])
        self._weights = np.zeros(size)
        if initial_weights is not None:
            self._weights[: len(initial_weights) - 1] = initial_weights[:-1]
            self._weights[-1] = initial_weights[-1]

        self._roughness = np.zeros((size, size))
        for effect, grid in zip(space.effects, space.split(np.arange(size)), strict=True):
            for axis, binned in enumerate(effect):
                lines = np.moveaxis(grid, axis, -1).reshape(-1, binned.bin_count)
                line_roughness = _compute_roughness(binned) / len(lines)
                self._roughness[lines[:, :, None], lines[:, None]] += line_roughness

    def fit(self, y: FloatArray, train_mask: NDArray[np.bool_], smoothing: float) -> FloatArray:
        """Return each cell's weight, followed by the bias. Starts from the previous solution."""
        positives, negatives = self._space.count_classes(y, train_mask)
        row_counts = positives + negatives
        penalty = smoothing * self._roughness + self._ridge
        self._weights = fit_logistic(
            self._design, positives / row_counts.clip(1), row_counts, penalty, self._weights
        )
        return self._weights


def _compute_roughness(binned: BinnedFeature) -> FloatArray:
    """Return the quadratic form of the squared steps, and squared curvatures at bin medians."""
    (lower, upper, costs), identity = binned.edges, np.eye(binned.bin_count)
    steps = (identity[upper] - identity[lower]) * np.sqrt(costs[:, None])
    if binned.levels or binned.known_bin_count <= 2:
        return np.asarray(steps.T @ steps)

    medians, row_counts = binned.bin_medians, np.bincount(binned.bin_indices)
    deviation = np.sqrt(np.cov(medians, fweights=row_counts[: len(medians)]))
    spacings = np.maximum(np.diff(medians)[:, None] / deviation, MIN_BIN_SPACING)
    slopes = steps[: len(spacings)] / spacings
    curvatures = np.diff(slopes, axis=0) / np.sqrt((spacings[1:] + spacings[:-1]) / 2)

    steps[: len(spacings)] *= np.sqrt(SLOPE_PENALTY)
    operator = np.r_[steps, curvatures]
    return np.asarray(operator.T @ operator)
