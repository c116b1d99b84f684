"""The Gram matrix of the candidate rules, computed one row at a time from bit-packed columns.

Column j represents  x_j = bits_j − mean_j · bits_known(j),  where known(j) marks the rows in which
its feature is not missing, and mean_j is the fraction of those in which the rule is true. Every
column is therefore centred, which accounts for the intercept, and a missing value is imputed with
the feature's mean.

Rows are grouped by fold, and each fold is padded to whole 64-bit words. One pass over the bits
then gives the counts of every fold, which all the searches of a cross-validation share.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.compilation import kernel, subroutine

IndexArray = NDArray[np.int64]
WordArray = NDArray[np.uint64]

WORD_BITS = 64
CACHE_BYTES = 256 * 2**20
RUN_START, RUN_END, RUN_INDICATOR = range(3)


class PackedDesignMatrix(NamedTuple):
    """Binary columns and a target. Column 0 is true in every row."""

    bits: WordArray
    """Shape (columns, words)."""
    fold_offsets: IndexArray
    """The first word of each fold, followed by the number of words."""
    known_column: IndexArray
    """For each column, the column that is true where its feature is not missing."""
    indicator_column: IndexArray
    """The missingness indicator that enters a model with each rule, uncounted, or 0 for none."""
    is_rule: NDArray[np.bool_]
    runs: IndexArray
    """Consecutive rules that share an indicator: (runs, [RUN_START, RUN_END, RUN_INDICATOR])."""
    row_counts: FloatArray
    """The number of rows in which each column is true, of shape (folds, columns)."""
    target_sums: FloatArray
    """The centred target summed over those rows, of shape (folds, columns)."""
    cached_counts: NDArray[np.int32]
    """Co-occurrence counts of a column with all columns, of shape (slots, folds, columns)."""
    cached_columns: IndexArray
    """The column whose counts each cache slot contains, or -1."""
    required_group: IndexArray
    """For a rule on a required feature, that feature's number from 1. Otherwise 0."""
    signs: FloatArray
    """The sign that each column's weight must have, or 0 for either."""


class NormalEquations(NamedTuple):
    """The least-squares problem on the training folds."""

    design: PackedDesignMatrix
    fold_weights: FloatArray
    """1 for each training fold, and 0 for a validation fold."""
    means: FloatArray
    norms: FloatArray
    """x_j · x_j"""
    moments: FloatArray
    """x_j · y"""


class RowPatterns(NamedTuple):
    """Distinct rows, and the index of each original row among them."""

    values: FloatArray
    """The distinct rows of some centred columns, of shape (patterns, columns)."""
    row_patterns: IndexArray


def pack_bits(columns: NDArray[np.bool_]) -> WordArray:
    """Pack booleans of shape (columns, rows) into words of shape (columns, ⌈rows / 64⌉)."""
    packed_bytes = np.packbits(columns, axis=1, bitorder="little")
    byte_count = packed_bytes.shape[1]
    padded_bytes = np.zeros((len(columns), byte_count + -byte_count % 8), np.uint8)
    padded_bytes[:, :byte_count] = packed_bytes
    return padded_bytes.view(np.uint64)


def make_design(
    bits: WordArray,
    target: FloatArray,
    fold_offsets: IndexArray,
    known_column: IndexArray,
    indicator_column: IndexArray,
    is_rule: NDArray[np.bool_],
) -> PackedDesignMatrix:
    """Build an unconstrained design. `target` has an entry for every bit, padding included."""
    column_count, fold_count = len(bits), len(fold_offsets) - 1
    row_counts, target_sums = np.zeros((2, fold_count, column_count))
    _sum_by_fold(bits, target, fold_offsets, row_counts, target_sums)

    slot_bytes = np.dtype(np.int32).itemsize * row_counts.size
    slot_count = min(column_count, max(1, CACHE_BYTES // slot_bytes))
    return PackedDesignMatrix(
        bits=bits,
        fold_offsets=fold_offsets,
        known_column=known_column,
        indicator_column=indicator_column,
        is_rule=is_rule,
        runs=_find_runs(indicator_column, is_rule),
        row_counts=row_counts,
        target_sums=target_sums,
        cached_counts=np.empty((slot_count, fold_count, column_count), np.int32),
        cached_columns=np.full(slot_count, -1),
        required_group=np.zeros(column_count, np.int64),
        signs=np.zeros(column_count),
    )


def make_complete_design(columns: NDArray[np.bool_], target: FloatArray) -> PackedDesignMatrix:
    """Build a design of one fold, with no missing value. `columns[j]` becomes column j + 1."""
    bits = np.vstack([pack_bits(np.ones((1, len(target)), bool)), pack_bits(columns)])
    column_count, word_count = bits.shape
    padded_target = np.zeros(WORD_BITS * word_count)
    padded_target[: len(target)] = target - target.mean()
    no_column = np.zeros(column_count, np.int64)
    is_rule = np.arange(column_count) > 0
    fold_offsets = np.array([0, word_count])
    return make_design(bits, padded_target, fold_offsets, no_column, no_column, is_rule)


def build_normal_equations(
    design: PackedDesignMatrix, validation_fold: int | None = None
) -> NormalEquations:
    """Build the normal equations on every fold except `validation_fold`."""
    fold_weights = np.ones(len(design.row_counts))
    if validation_fold is not None:
        fold_weights[validation_fold] = 0

    row_counts = fold_weights @ design.row_counts
    target_sums = fold_weights @ design.target_sums
    means = row_counts / np.maximum(row_counts[design.known_column], 1)
    norms = row_counts * (1 - means)
    moments = target_sums - means * target_sums[design.known_column]
    return NormalEquations(design, fold_weights, means, norms, moments)


def group_rows(
    problem: NormalEquations, columns: IndexArray, bit_mask: NDArray[np.bool_]
) -> RowPatterns:
    """Group the rows within `bit_mask` by their values in `columns`."""
    design = problem.design
    raw_bytes = design.bits[np.append(columns, design.known_column[columns])].view(np.uint8)
    raw_values = np.unpackbits(raw_bytes, axis=1, bitorder="little").compress(bit_mask, axis=1)

    keys = np.zeros(raw_values.shape[1], np.uint64)
    for values in raw_values:
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + values  # a polynomial hash
    _, first_rows, row_patterns = np.unique(keys, return_index=True, return_inverse=True)
    is_true, is_known = np.split(raw_values[:, first_rows].T, 2, axis=1)
    return RowPatterns(is_true - problem.means[columns] * is_known, row_patterns)


@kernel
def compute_gram_row(problem: NormalEquations, column: int, gram_row: FloatArray) -> None:
    """Fill `gram_row` with the inner products of `column` with all columns."""
    design, means = problem.design, problem.means
    known_column, counts = design.known_column, design.cached_counts
    for j in range(len(gram_row)):
        gram_row[j] = 0.0

    for source, coefficient in ((column, 1.0), (known_column[column], -means[column])):
        slot = source % len(design.cached_columns)
        if design.cached_columns[slot] != source:
            _count_cooccurrences(design.bits, design.fold_offsets, source, counts[slot])
            design.cached_columns[slot] = source
        for fold in range(len(problem.fold_weights)):
            if problem.fold_weights[fold]:
                for j in range(len(gram_row)):
                    gram_row[j] += coefficient * counts[slot, fold, j]

    # In descending order, because each known_column precedes the columns that refer to it.
    for j in range(len(gram_row) - 1, 0, -1):
        gram_row[j] -= means[j] * gram_row[np.uint64(known_column[j])]
    gram_row[0] = 0.0


def _emit_popcount(_context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


_popcount: Any = intrinsic(_emit_popcount)


@subroutine
def _count_cooccurrences(
    bits: WordArray, fold_offsets: IndexArray, column: int, counts: NDArray[np.int32]
) -> None:
    """Fill `counts` (folds, columns) with the rows in which both `column` and each are true."""
    for j in range(len(bits)):
        for fold in range(len(fold_offsets) - 1):
            count = 0
            # An unsigned index avoids numba's negative-index check, which prevents vectorisation.
            for word in range(np.uint64(fold_offsets[fold]), np.uint64(fold_offsets[fold + 1])):
                count += _popcount(bits[column, word] & bits[j, word])
            counts[fold, j] = count


def _find_runs(indicator_column: IndexArray, is_rule: NDArray[np.bool_]) -> IndexArray:
    """Find the ranges of consecutive rules with one indicator, over which loops vectorise."""
    run_keys = np.where(is_rule, indicator_column, -1)
    starts = np.flatnonzero(run_keys[1:] != run_keys[:-1]) + 1
    runs = np.empty((len(starts), 3), np.int64)
    runs[:, RUN_START] = starts
    runs[:-1, RUN_END] = starts[1:]
    runs[-1:, RUN_END] = len(is_rule)
    runs[:, RUN_INDICATOR] = run_keys[starts]
    return runs[is_rule[starts]]


@kernel
def _sum_by_fold(
    bits: WordArray,
    target: FloatArray,
    fold_offsets: IndexArray,
    row_counts: FloatArray,
    target_sums: FloatArray,
) -> None:
    """Add each column's true rows to `row_counts`, and their target to `target_sums`.

    Four rows have 16 possible sums, which are tabulated once and looked up by every column.
    """
    nibble_sums = np.empty((16, 16))
    for fold in range(len(fold_offsets) - 1):
        for word in range(fold_offsets[fold], fold_offsets[fold + 1]):
            for nibble in range(16):
                nibble_sums[nibble, 0] = 0.0
                for bit in range(4):
                    value = target[WORD_BITS * word + 4 * nibble + bit]
                    for lower_bits in range(1 << bit):
                        lower_sum = nibble_sums[nibble, lower_bits]
                        nibble_sums[nibble, (1 << bit) + lower_bits] = lower_sum + value

            for j in range(len(bits)):
                column_bits, total = bits[j, word], 0.0
                for nibble in range(16):
                    nibble_bits = (column_bits >> np.uint64(4 * nibble)) & np.uint64(15)
                    total += nibble_sums[nibble, nibble_bits]
                row_counts[fold, j] += _popcount(column_bits)
                target_sums[fold, j] += total
