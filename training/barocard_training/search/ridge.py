"""Ridge regression on a few columns, and the rank-one updates that the searches share.

A model's *state* has shape (3, columns). With the model's columns projected out, its rows are:

- NORM: x_j · x_j + λ
- MOMENT: x_j · y
- MIN_NORM: the norm at or below which column j is collinear with the model

Adding column j to the model then lowers the objective by MOMENT² / NORM, its *gain*.
"""

from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.compilation import kernel, subroutine
from barocard_training.search.gram import IndexArray, NormalEquations, get_gram_row

NORM, MOMENT, MIN_NORM = range(3)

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
        gram_row = get_gram_row(problem, columns[i])
        for j in range(len(gram_row)):
            gram_rows[i, j] = gram_row[j]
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
    """Build the state of the empty model. Only a rule whose norm is above 0 can be added to it."""
    norms = problem.norms
    is_eligible = problem.design.is_rule & (norms > COLLINEARITY_TOLERANCE)
    min_norms = np.where(is_eligible, COLLINEARITY_TOLERANCE * (norms + 1), np.inf)
    return np.array([norms + l2, problem.moments, min_norms])


@subroutine
def project_out(
    state: FloatArray, left: FloatArray, right: FloatArray, target_coefficient: float
) -> None:
    """Subtract left · rightᵀ from the Gram matrix, and left · target_coefficient from Xᵀy."""
    for j in range(len(left)):
        state[NORM, j] -= left[j] * right[j]
        state[MOMENT, j] -= left[j] * target_coefficient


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
