"""Multiply a few columns of the packed design matrix by a vector."""

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.beam_search import SparseModel
from barocard_training.search.compilation import kernel
from barocard_training.search.gram import WORD_BITS, IndexArray, NormalEquations, WordArray


def compute_linear_predictor(
    problem: NormalEquations, model: SparseModel, words: slice
) -> FloatArray:
    """Return Xβ for each bit of `words`."""
    design, (columns, weights) = problem.design, model
    raw_columns = np.r_[columns, design.known_column[columns]]
    raw_weights = np.r_[weights, -weights * problem.means[columns]]
    sums = np.zeros((words.stop - words.start, WORD_BITS))
    _add_weighted_columns(design.bits, raw_columns, raw_weights, words.start, sums)
    return sums.ravel()


def multiply_transposed(
    problem: NormalEquations, columns: IndexArray, values: FloatArray
) -> FloatArray:
    """Return Xᵀ · values for `columns`. `values` has an entry for each bit."""
    raw_columns = np.r_[columns, problem.design.known_column[columns]]
    sums_by_bit = np.zeros((len(raw_columns), WORD_BITS))
    _add_selected_values(
        problem.design.bits, raw_columns, values.reshape(-1, WORD_BITS), sums_by_bit
    )
    rule_sums, known_sums = sums_by_bit.sum(axis=1).reshape(2, -1)
    products: FloatArray = rule_sums - problem.means[columns] * known_sums
    return products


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
