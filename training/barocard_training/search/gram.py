"""The Gram matrix of the candidate rules, computed one row at a time from bit-packed columns.

Binary column j represents  x_j = bits_j − mean_j · bits_known(j),  where known(j) marks the rows in
which its feature is not missing, and mean_j is the fraction of those in which the rule is true.
Every column is therefore centered, which accounts for the intercept, and a missing value is imputed
with the feature's mean.

The slopes follow the binary columns, and have no bits. Each is a weighted sum of the nested steps
of its feature: the staircase of its mean values between their cuts. Its inner products are the same
sum of theirs.

Rows are grouped by fold, and each fold is padded to whole 64-bit words. One pass over the bits
then gives the counts of every fold, which all the searches of a cross-validation share.
"""

from collections.abc import Sequence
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
COUNT_CACHE_BYTES = 128 * 2**20
ROW_CACHE_BYTES = 16 * 2**20


class StepSum(NamedTuple):
    """A column that rises by `increments[i]` where binary column `first_step + i` is true."""

    first_step: int
    increments: FloatArray


class PackedDesignMatrix(NamedTuple):
    """Binary columns, then slopes, and a target. Column 0 is true in every row."""

    bits: WordArray
    """Shape (binary columns, words)."""
    fold_offsets: IndexArray
    """The first word of each fold, followed by the number of words."""
    first_steps: IndexArray
    """For each slope, the binary column of its first increment."""
    increment_offsets: IndexArray
    """Slope i has the `increments` from entry i of this array up to entry i + 1."""
    increments: FloatArray
    known_column: IndexArray
    """For each column, the column that is true where its feature is not missing."""
    is_rule: NDArray[np.bool_]
    """Whether the search may select each column."""
    sums: FloatArray
    """The sum of each uncentered column, of shape (folds, columns)."""
    square_sums: FloatArray
    """Likewise, of its squares."""
    target_sums: FloatArray
    """Likewise, of its products with the centered target."""
    cached_counts: NDArray[np.int32]
    """Co-occurrence counts of a binary column with all, of shape (slots, folds, binary columns)."""
    cached_columns: IndexArray
    """The column whose counts each cache slot contains, or -1."""
    required_group: IndexArray
    """For a rule on a required feature, that feature's number from 1. Otherwise 0."""
    signs: FloatArray
    """The sign that each column's weight must have, or 0 for either."""
    conflict_offsets: IndexArray
    """Column j has the `conflicts` from entry j of this array up to entry j + 1."""
    conflicts: IndexArray
    """The columns that may not be in one model with a column."""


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
    cached_rows: FloatArray
    """Rows of the Gram matrix, of shape (slots, columns)."""
    cached_columns: IndexArray
    """The column whose row each cache slot contains, or -1."""


class RowPatterns(NamedTuple):
    """A matrix, as rows that may each stand for several of its rows."""

    values: FloatArray
    """Rows of some centered columns, of shape (patterns, columns)."""
    row_patterns: IndexArray
    """The index in `values` of each row of the matrix."""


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
    is_rule: NDArray[np.bool_],
    slopes: Sequence[StepSum] = (),
) -> PackedDesignMatrix:
    """Build an unconstrained design. `target` has an entry for every bit, padding included."""
    column_count, fold_count = len(is_rule), len(fold_offsets) - 1
    step_counts = [len(slope.increments) for slope in slopes]
    # All the steps of a slope must fit in the cache together.
    slot_count = COUNT_CACHE_BYTES // (np.dtype(np.int32).itemsize * fold_count * len(bits))
    slot_count = min(len(bits), max(1, slot_count, *step_counts))
    design = PackedDesignMatrix(
        bits=bits,
        fold_offsets=fold_offsets,
        first_steps=np.array([slope.first_step for slope in slopes], np.int64),
        increment_offsets=np.array([0, *step_counts]).cumsum(),
        increments=np.concatenate([np.empty(0), *(slope.increments for slope in slopes)]),
        known_column=known_column,
        is_rule=is_rule,
        sums=np.zeros((fold_count, column_count)),
        square_sums=np.zeros((fold_count, column_count)),
        target_sums=np.zeros((fold_count, column_count)),
        cached_counts=np.empty((slot_count, fold_count, len(bits)), np.int32),
        cached_columns=np.full(slot_count, -1),
        required_group=np.zeros(column_count, np.int64),
        signs=np.zeros(column_count),
        conflict_offsets=np.zeros(column_count + 1, np.int64),
        conflicts=np.empty(0, np.int64),
    )
    _sum_by_fold(design, target)
    return design


def make_complete_design(columns: NDArray[np.bool_], target: FloatArray) -> PackedDesignMatrix:
    """Build a design of one fold, with no missing value. `columns[j]` becomes column j + 1."""
    bits = np.vstack([pack_bits(np.ones((1, len(target)), bool)), pack_bits(columns)])
    column_count, word_count = bits.shape
    padded_target = np.zeros(WORD_BITS * word_count)
    padded_target[: len(target)] = target - target.mean()
    known_column, is_rule = np.zeros(column_count, np.int64), np.arange(column_count) > 0
    return make_design(bits, padded_target, np.array([0, word_count]), known_column, is_rule)


def build_normal_equations(
    design: PackedDesignMatrix, validation_fold: int | None = None
) -> NormalEquations:
    """Build the normal equations on every fold except `validation_fold`."""
    fold_weights = np.ones(len(design.sums))
    if validation_fold is not None:
        fold_weights[validation_fold] = 0

    sums = fold_weights @ design.sums
    target_sums = fold_weights @ design.target_sums
    means = sums / np.maximum(sums[design.known_column], 1)
    norms = fold_weights @ design.square_sums - sums + sums * (1 - means)
    moments = target_sums - means * target_sums[design.known_column]

    slot_count = min(len(sums), max(1, ROW_CACHE_BYTES // sums.nbytes))
    cached_rows, cached_columns = np.empty((slot_count, len(sums))), np.full(slot_count, -1)
    return NormalEquations(design, fold_weights, means, norms, moments, cached_rows, cached_columns)


@kernel
def get_gram_row(problem: NormalEquations, column: int) -> FloatArray:
    """Return the inner products of `column` with all columns. The next call may overwrite them."""
    slot = column % len(problem.cached_columns)
    gram_row: FloatArray = problem.cached_rows[slot]
    if problem.cached_columns[slot] != column:
        _compute_gram_row(problem, column, gram_row)
        problem.cached_columns[slot] = column
    return gram_row


@subroutine
def _compute_gram_row(problem: NormalEquations, column: int, gram_row: FloatArray) -> None:
    design, means = problem.design, problem.means
    known_column, offsets = design.known_column, design.increment_offsets
    binary_count = len(design.bits)
    for j in range(binary_count):
        gram_row[j] = 0.0

    coefficient = np.ones(1)
    if column < binary_count:
        _add_counts(problem, column, coefficient, gram_row)
    else:
        slope = column - binary_count
        increments = design.increments[offsets[slope] : offsets[slope + 1]]
        _add_counts(problem, design.first_steps[slope], increments, gram_row)
    coefficient[0] = -means[column]
    _add_counts(problem, known_column[column], coefficient, gram_row)

    # In descending order, because each known_column precedes the columns that refer to it.
    for j in range(binary_count - 1, 0, -1):
        gram_row[j] -= means[j] * gram_row[np.uint64(known_column[j])]
    gram_row[0] = 0.0

    for slope in range(len(design.first_steps)):
        product, first_step = 0.0, np.uint64(design.first_steps[slope])
        first_increment = np.uint64(offsets[slope])
        for i in range(np.uint64(offsets[slope + 1] - offsets[slope])):
            product += design.increments[first_increment + i] * gram_row[first_step + i]
        gram_row[binary_count + slope] = product


@subroutine
def _add_counts(
    problem: NormalEquations, first_column: int, coefficients: FloatArray, gram_row: FloatArray
) -> None:
    """Add the weighted co-occurrence counts of consecutive binary columns to `gram_row`."""
    design = problem.design
    counts = design.cached_counts
    _count_cooccurrences(design, first_column, first_column + len(coefficients))
    for i in range(len(coefficients)):
        slot, coefficient = (first_column + i) % len(counts), coefficients[i]
        for fold in range(len(problem.fold_weights)):
            if problem.fold_weights[fold]:
                for j in range(len(design.bits)):
                    gram_row[j] += coefficient * counts[slot, fold, j]


def _emit_popcount(_context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


_popcount: Any = intrinsic(_emit_popcount)


@subroutine
def _count_cooccurrences(design: PackedDesignMatrix, start: int, end: int) -> None:
    """Cache the counts of the columns from `start` up to `end`, in one pass over the bits."""
    bits, fold_offsets, counts = design.bits, design.fold_offsets, design.cached_counts
    columns, slots = np.empty(end - start, np.uint64), np.empty(end - start, np.uint64)
    miss_count = 0
    for column in range(start, end):
        slot = column % len(counts)
        if design.cached_columns[slot] != column:
            design.cached_columns[slot] = column
            columns[miss_count], slots[miss_count] = column, slot
            miss_count += 1
    if not miss_count:
        return

    for fold in range(len(fold_offsets) - 1):
        # An unsigned index avoids numba's negative-index check, which prevents vectorization.
        first_word, end_word = np.uint64(fold_offsets[fold]), np.uint64(fold_offsets[fold + 1])
        for j in range(len(bits)):
            for miss in range(miss_count):
                count, source = 0, columns[miss]
                for word in range(first_word, end_word):
                    count += _popcount(bits[source, word] & bits[j, word])
                counts[slots[miss], fold, j] = count


@kernel
def _sum_by_fold(design: PackedDesignMatrix, target: FloatArray) -> None:
    """Fill the `sums`, `square_sums` and `target_sums` of `design`, which are initially 0.

    Four rows have 16 possible sums, which are tabulated once and looked up by every column.
    """
    bits, fold_offsets = design.bits, design.fold_offsets
    sums, square_sums, target_sums = design.sums, design.square_sums, design.target_sums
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
                sums[fold, j] += _popcount(column_bits)
                target_sums[fold, j] += total
        for j in range(len(bits)):
            square_sums[fold, j] = sums[fold, j]

        for slope in range(len(design.first_steps)):
            j, step, height = len(bits) + slope, design.first_steps[slope], 0.0
            for i in range(design.increment_offsets[slope], design.increment_offsets[slope + 1]):
                increment = design.increments[i]
                sums[fold, j] += increment * sums[fold, step]
                square_sums[fold, j] += increment * (2 * height + increment) * sums[fold, step]
                target_sums[fold, j] += increment * target_sums[fold, step]
                step, height = step + 1, height + increment
