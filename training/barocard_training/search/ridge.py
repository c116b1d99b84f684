"""Ridge regression on a few columns, and the rank-one updates that the searches share.

A model's *state* has shape (4, columns). With the model's columns projected out, its rows are:

- NORM: x_j · x_j + λ
- MOMENT: x_j · y
- CROSS: the inner product of x_j with its indicator column
- MIN_NORM: the norm at or below which column j is collinear with the model

Adding column j to the model then lowers the objective by MOMENT² / NORM, its *gain*.
"""

from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.compilation import kernel, subroutine
from barocard_training.search.gram import (
    RUN_END,
    RUN_INDICATOR,
    RUN_START,
    IndexArray,
    NormalEquations,
    compute_gram_row,
)

NORM, MOMENT, CROSS, MIN_NORM = range(4)

COLLINEARITY_TOLERANCE = 1e-7
MIN_RELATIVE_GAIN = 1e-10  # as a fraction of the explained sum of squares


class RidgeFit(NamedTuple):
    """The ridge solution for one set of columns."""

    gram_rows: FloatArray
    """The rows of XᵀX + λI for the model's columns, of shape (model columns, all columns)."""
    inverse: FloatArray
    """The inverse of the model's square block of that matrix."""
    weights: FloatArray
    explained: float
    """The decrease in the objective from that of the empty model."""


@kernel
def fit_ridge(problem: NormalEquations, columns: IndexArray, l2: float) -> RidgeFit:
    """Minimise ‖y − Xβ‖² + l2 · ‖β‖² over the weights of `columns`."""
    size = len(columns)
    gram_rows = np.empty((size, len(problem.norms)))
    inverse = np.empty((size, size))
    for i in range(size):
        compute_gram_row(problem, columns[i], gram_rows[i])
        gram_rows[i, columns[i]] += l2
        for j in range(size):
            inverse[i, j] = gram_rows[i, columns[j]]
    invert_in_place(inverse)

    weights, explained = np.empty(size), 0.0
    for i in range(size):
        weight = 0.0
        for j in range(size):
            weight += inverse[i, j] * problem.moments[columns[j]]
        weights[i] = weight
        explained += weight * problem.moments[columns[i]]
    return RidgeFit(gram_rows, inverse, weights, explained)


@subroutine
def invert_in_place(matrix: FloatArray) -> None:
    """Invert a positive definite matrix by Gauss-Jordan elimination.

    numba takes several seconds to compile `np.linalg.inv`, which a first training would wait for.
    """
    size = len(matrix)
    for pivot in range(size):
        scale = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for j in range(size):
            matrix[pivot, j] *= scale
        for i in range(size):
            if i != pivot:
                factor = matrix[i, pivot]
                matrix[i, pivot] = 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[pivot, j]


def make_initial_state(problem: NormalEquations, l2: float) -> FloatArray:
    """Build the state of the empty model. A column of norm 0 can never be added to it."""
    norms = problem.norms
    state = np.zeros((4, len(norms)))  # each rule is initially orthogonal to its indicator
    state[NORM] = norms + l2
    state[MOMENT] = problem.moments
    state[MIN_NORM] = np.where(norms > 0, COLLINEARITY_TOLERANCE * (norms + 1), np.inf)
    return state


@subroutine
def compute_gains(runs: IndexArray, state: FloatArray, gains: FloatArray) -> None:
    """Fill `gains` with each rule's gain, including its indicator's if the model lacks that."""
    for run in range(len(runs)):
        indicator = runs[run, RUN_INDICATOR]
        is_new = state[NORM, indicator] > state[MIN_NORM, indicator]
        inverse_norm = 1 / state[NORM, indicator] if is_new else 0.0
        indicator_weight = state[MOMENT, indicator] * inverse_norm
        indicator_gain = state[MOMENT, indicator] * indicator_weight
        for j in range(np.uint64(runs[run, RUN_START]), np.uint64(runs[run, RUN_END])):
            norm = state[NORM, j] - state[CROSS, j] * state[CROSS, j] * inverse_norm
            moment = state[MOMENT, j] - state[CROSS, j] * indicator_weight
            gain = indicator_gain + moment * moment / norm
            gains[j] = gain if norm > state[MIN_NORM, j] else 0.0


@subroutine
def update_state(
    runs: IndexArray,
    state: FloatArray,
    left: FloatArray,
    right: FloatArray,
    target_coefficient: float,
    sign: float,
) -> None:
    """Add sign · left · rightᵀ to the Gram matrix, and sign · left · target_coefficient to Xᵀy.

    With a row of the Cholesky factor as both `left` and `right`, a `sign` of -1 projects a column
    out, and a `sign` of 1 restores it.
    """
    for j in range(len(left)):
        state[NORM, j] += sign * left[j] * right[j]
        state[MOMENT, j] += sign * left[j] * target_coefficient
    for run in range(len(runs)):
        if runs[run, RUN_INDICATOR]:
            factor = sign * right[runs[run, RUN_INDICATOR]]
            for j in range(np.uint64(runs[run, RUN_START]), np.uint64(runs[run, RUN_END])):
                state[CROSS, j] += factor * left[j]


@subroutine
def copy_state(source: FloatArray, destination: FloatArray) -> None:
    """Copy a state, several times faster than numba's broadcasting slice assignment."""
    for row in range(source.shape[0]):
        for j in range(source.shape[1]):
            destination[row, j] = source[row, j]


@subroutine
def hash_column(column: int) -> np.uint64:
    """Hash a column index with SplitMix64. A set's hash is the XOR of its columns' hashes."""
    word = np.uint64(column) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))
