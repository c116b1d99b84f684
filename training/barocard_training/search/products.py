"""Evaluate a few columns of the design matrix on its rows. Here a slope has its exact values."""

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.beam_search import SparseModel
from barocard_training.search.candidates import Candidates
from barocard_training.search.compilation import kernel
from barocard_training.search.gram import (
    WORD_BITS,
    IndexArray,
    NormalEquations,
    RowPatterns,
    WordArray,
)


def compute_linear_predictor(
    candidates: Candidates,
    problem: NormalEquations,
    model: SparseModel,
    words: slice,
    step: float | None = None,
) -> FloatArray:
    """Return Xβ for each bit of `words`. With a `step`, each slope's points are rounded to it."""
    design, is_slope = problem.design, model.columns >= len(problem.design.bits)
    columns, weights = model.columns[~is_slope], model.weights[~is_slope]
    raw_columns = np.concatenate([columns, design.known_column[columns]])
    raw_weights = np.concatenate([weights, -weights * problem.means[columns]])
    sums = np.zeros((words.stop - words.start, WORD_BITS))
    _add_weighted_columns(design.bits, raw_columns, raw_weights, words.start, sums)

    predictor, rows = sums.ravel(), candidates.get_rows(words)
    for column, weight in zip(model.columns[is_slope], model.weights[is_slope], strict=True):
        points = weight * _center_slope(candidates, problem, column, rows)
        if step:  # as on a card, from the end with the fewest points
            ends = candidates.rules[column].evaluate(np.array([-np.inf, np.inf]))
            lowest = (weight * (ends - problem.means[column])).min()
            points = lowest + ((points - lowest) / step).round() * step
        predictor += points
    return predictor


def multiply_transposed(
    candidates: Candidates, problem: NormalEquations, columns: IndexArray, values: FloatArray
) -> FloatArray:
    """Return Xᵀ · values for `columns`. `values` has an entry for each bit, and 0 for padding."""
    design, is_slope = problem.design, columns >= len(problem.design.bits)
    binary_columns = columns[~is_slope]
    raw_columns = np.concatenate([binary_columns, design.known_column[binary_columns]])
    sums_by_bit = np.zeros((len(raw_columns), WORD_BITS))
    _add_selected_values(design.bits, raw_columns, values.reshape(-1, WORD_BITS), sums_by_bit)
    rule_sums, known_sums = sums_by_bit.sum(axis=1).reshape(2, len(binary_columns))

    products = np.empty(len(columns))
    products[~is_slope] = rule_sums - problem.means[binary_columns] * known_sums
    for i in np.flatnonzero(is_slope):
        products[i] = (
            _center_slope(candidates, problem, columns[i], candidates.row_indices) @ values
        )
    return products


def build_matrix(
    candidates: Candidates,
    problem: NormalEquations,
    columns: IndexArray,
    bit_mask: NDArray[np.bool_],
) -> RowPatterns:
    """Return `columns` in the rows of `bit_mask`. Without a slope, equal rows are merged."""
    design, is_slope = problem.design, columns >= len(problem.design.bits)
    binary_columns, rows = columns[~is_slope], candidates.row_indices[bit_mask]
    raw_bytes = design.bits[np.append(binary_columns, design.known_column[binary_columns])]
    raw_values = np.unpackbits(raw_bytes.view(np.uint8), axis=1, bitorder="little")
    raw_values = raw_values.compress(bit_mask, axis=1)

    row_patterns = np.arange(len(rows))
    if not is_slope.any():
        keys = np.zeros(len(rows), np.uint64)
        for raw_column in raw_values:
            keys = keys * np.uint64(0x9E3779B97F4A7C15) + raw_column  # a polynomial hash
        _, first_rows, row_patterns = np.unique(keys, return_index=True, return_inverse=True)
        raw_values = raw_values[:, first_rows]

    values = np.empty((len(columns), raw_values.shape[1]))
    is_true, is_known = np.split(raw_values, 2)
    values[~is_slope] = is_true - problem.means[binary_columns, None] * is_known
    for i in np.flatnonzero(is_slope):
        values[i] = _center_slope(candidates, problem, columns[i], rows)
    return RowPatterns(values.T, row_patterns)


def _center_slope(
    candidates: Candidates, problem: NormalEquations, column: int, rows: IndexArray
) -> FloatArray:
    """Return the slope of `column` minus its mean in the cohort's `rows`, and 0 where missing."""
    slope = candidates.rules[column]
    values = candidates.cohort.values[slope.feature].take(rows)
    centered: FloatArray = slope.evaluate(values) - problem.means[column]
    if problem.design.known_column[column]:
        centered[np.isnan(values)] = 0
    return centered


@kernel
def _add_weighted_columns(
    bits: WordArray, columns: IndexArray, weights: FloatArray, first_word: int, sums: FloatArray
) -> None:
    """Add each column's weight to `sums` (words, 64) wherever that column is true."""
    for word in range(len(sums)):
        for j in range(len(columns)):
            column_bits, weight = bits[columns[j], first_word + word], weights[j]
            for bit in range(WORD_BITS):
                sums[word, bit] += weight if (column_bits >> np.uint64(bit)) & np.uint64(1) else 0.0


@kernel
def _add_selected_values(
    bits: WordArray, columns: IndexArray, values: FloatArray, sums: FloatArray
) -> None:
    """Add `values` (words, 64) to `sums` (columns, 64) wherever each column is true."""
    for word in range(len(values)):
        for j in range(len(columns)):
            column_bits = bits[columns[j], word]
            for bit in range(WORD_BITS):
                is_true = (column_bits >> np.uint64(bit)) & np.uint64(1)
                sums[j, bit] += values[word, bit] if is_true else 0.0
