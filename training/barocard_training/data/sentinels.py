"""Detect numbers such as -99 or 999 that stand for a missing value.

A sentinel is a value that the rest of its column does not reach. How wide the gap must be depends
on how likely a measurement is to have that value by chance: one 99 may be an outlier, but five 999s
are not. The column's name plays no part.
"""

import json
from math import inf

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Bounds, Column, resolve_bounds
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import format_number
from barocard_training.data.diagnostics import ColumnError, warn_training

# 7, 88, 666, 99.9, 97, 9998 and the like, of either sign, and -9 to 0.
CONVENTIONAL_CODES = {*range(-9, 1)} | {
    sign * float(code)
    for sign in (1, -1)
    for length in range(1, 10)
    for code in (
        *(digit * length for digit in ("789" if length < 3 else "6789")),
        *("9" * length + ending for ending in ("6", "7", "8", "9.9", "9.99")),
    )
}

MAX_SENTINELS = 10
MIN_SPIKE_COUNT = 3
MIN_CLASS_COUNT = 20  # rows with each of two values, for them to be classes and not a count
MIN_CONTINUOUS_VALUES = 20
MIN_GAP_STEPS = 2  # in median distances between the other values
FAR_GAP_RANGES = 2  # in ranges of the other values
MIN_RELATIVE_GAP = 0.1  # of the code, so that a saturation of 99 above 90 to 95 is a measurement
MIN_ZERO_GAP = 1 / 3  # of the median
LOW_END_QUANTILE = 0.2
MIN_ASSOCIATION_Z = 3


def check_sentinels(
    column: Column, numbers: FloatArray, accepted_range: Bounds | None, y: FloatArray | None = None
) -> None:
    """Raise a `ColumnError` that names every undeclared sentinel of a column.

    Parameters
    ----------
    column : Column
        The column's declaration.
    numbers : ndarray of shape (rows,)
        Its values, with NaN where missing.
    accepted_range : tuple or None
        Limits within which every value is known to be a measurement.
    y : ndarray of shape (rows,), optional
        The target. With it, 0 is accepted where reading it as a measurement does no harm.
    """
    low, high = resolve_bounds(accepted_range) if accepted_range else (inf, -inf)
    sentinels = [code for code in find_sentinels(numbers) if not low <= code <= high]
    if sentinels == [0] and y is not None and not _do_zeros_mislead(numbers, y):
        warn_training(
            f"{column.name} holds 0, far below its other values, which is read as a measurement: "
            "if it means unknown, add it to the column's unknown_codes in the schema"
        )
        return
    if not sentinels:
        return
    codes = ", ".join(map(format_number, sentinels))
    entry = f'{{"name": {json.dumps(column.name, ensure_ascii=False)}, "unknown_codes": [{codes}]}}'
    raise ColumnError(
        f"{column.name} holds {codes}, far from its other values, which looks like a code for "
        "unknown",
        f'If it is one, add {entry} to the "columns" of the schema. If it is a measurement, '
        'declare "limits" that include it',
        column.model_copy(update={"unknown_codes": (*column.unknown_codes, *sentinels)}),
    )


def find_sentinels(numbers: FloatArray) -> list[float]:
    """Return the sentinels among the finite `numbers`, in increasing order."""
    distinct, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    is_sentinel = np.zeros(len(distinct), bool)
    rest: slice | NDArray[np.bool_] = slice(None)
    # The codes at one end stretch the column's range, so each end is tested without the other's.
    for step in (1, -1, 1):
        indices = _find_top_codes(distinct[rest][::step], counts[rest][::step])
        if len(indices):
            is_sentinel[np.flatnonzero(~is_sentinel)[::step][indices]] = True
            rest = ~is_sentinel
    return list(map(float, distinct[is_sentinel] + 0.0))


def _do_zeros_mislead(numbers: FloatArray, y: FloatArray) -> bool:
    """Return whether the rows with 0 would get points that do not fit them, as the lowest values'.

    A 0 is also a common dose or count. It misleads if the feature predicts the target, and the rows
    with 0 have an ordinary target instead of continuing the trend of the low values. If most rows
    have 0, they set the points of their range themselves.
    """
    is_known = np.isfinite(numbers) & np.isfinite(y)
    numbers, ranks = numbers[is_known], pd.Series(y[is_known]).rank().to_numpy()
    is_zero = numbers == 0
    if not 0 < is_zero.mean() < 0.5 or not np.ptp(ranks[~is_zero]):
        return False
    ranks = (ranks - ranks[~is_zero].mean()) / ranks[~is_zero].std()
    other_numbers, other_ranks = numbers[~is_zero], ranks[~is_zero]
    low_ranks = other_ranks[other_numbers <= np.quantile(other_numbers, LOW_END_QUANTILE)]

    correlation = np.corrcoef(pd.Series(other_numbers).rank(), other_ranks)[0, 1]
    z_scores = np.sqrt([len(other_ranks), len(low_ranks)]) * (correlation, low_ranks.mean())
    zero_rank, low_rank = ranks[is_zero].mean(), low_ranks.mean()
    reaches_low_end = zero_rank * np.sign(low_rank) >= abs(low_rank)
    is_ordinary = abs(zero_rank) < 1
    return bool(abs(z_scores).max() >= MIN_ASSOCIATION_Z and is_ordinary and not reaches_low_end)


def _find_top_codes(distinct: FloatArray, counts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the indices of the sentinels at the end of `distinct`, which is sorted either way."""
    first = max(1, len(distinct) - MAX_SENTINELS)
    is_code = np.array([value in CONVENTIONAL_CODES for value in distinct[first:].tolist()], bool)
    is_suspect = is_code | (counts[first:] >= MIN_SPIKE_COUNT)
    # The innermost gap comes first, so that 666 does not pass as a value below 888.
    for offset in np.flatnonzero(is_suspect).tolist():
        start = first + offset
        if counts[start:][~is_suspect[offset:]].sum() >= counts[start]:
            continue
        code_counts = counts[start:][is_code[offset:] & is_code[offset]]
        if _is_isolated(distinct[start], code_counts, distinct[:start], counts[:start]):
            indices: NDArray[np.intp] = start + np.flatnonzero(is_suspect[offset:])
            return indices
    return np.empty(0, np.intp)


def _is_isolated(
    value: float, code_counts: NDArray[np.intp], others: FloatArray, counts: NDArray[np.intp]
) -> bool:
    """Return whether `value` lies too far beyond the sorted distinct `others` to be one of them.

    `code_counts` has the number of rows of each conventional code from `value` on. It is empty if
    `value` is only a repeated one.
    """
    code_count = int(code_counts.sum())
    gap = abs(value - others[-1])
    if value > 0 and (value < others[-1] or gap < MIN_RELATIVE_GAP * value):
        return False
    if len(others) == 1:
        return bool(code_count) and abs(value) >= 100
    if not code_count and len(others) < MIN_CONTINUOUS_VALUES:
        return False
    if gap <= MIN_GAP_STEPS * np.median(abs(np.diff(others))):
        return False

    is_far = gap >= FAR_GAP_RANGES * np.ptp(others)
    if not code_count:
        return bool(is_far)
    median = np.quantile(others, 0.5, weights=counts, method="inverted_cdf")
    is_far_from_zero = others.min() >= MIN_ZERO_GAP * median > 0
    is_below_continuous = len(others) >= MIN_CONTINUOUS_VALUES and is_far_from_zero
    is_only_negative = value < 0 <= others.min()
    if code_count < MIN_SPIKE_COUNT:
        is_unlikely = abs(value) >= 100 or (code_count > 1 and abs(value) >= 10)
        is_beside_classes = len(others) == 2 and counts.min() >= MIN_CLASS_COUNT
        is_negative_code = is_only_negative and (value <= -10 or is_below_continuous)
        return bool((is_far and is_unlikely) or is_beside_classes or is_negative_code)
    if value == 0:
        return bool(is_below_continuous)
    deviation = np.sqrt(np.cov(others, fweights=counts))
    is_spike = code_counts.max() >= MIN_SPIKE_COUNT or value <= -10  # unlike a tail of -1, -2, -4
    return bool((is_only_negative and is_spike) or gap >= deviation)
