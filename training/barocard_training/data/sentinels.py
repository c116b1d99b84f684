"""Detect numbers such as -99 or 999 that stand for a missing value.

A sentinel is a conventional code beyond a wide gap. The gap that is required depends on how likely
a real measurement is to equal the code by chance: one 99 may be an outlier, but five 999s are not.
A 0 is a common dose, count or duration, so it is a code only in a column that is named like a
measurement that cannot be 0.
"""

import json
from math import inf

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Bounds, Column, resolve_bounds
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import format_number
from barocard_training.data.column_heuristics import is_positive_measurement_name
from barocard_training.data.diagnostics import ColumnError

NINES = {
    float("9" * length + decimals) for length in range(1, 10) for decimals in ("", ".9", ".99")
} - {9.9, 9.99}
OTHER_CODES = {
    float(code)
    for length in range(2, 10)
    for code in ("7" * length, "8" * length, "9" * (length - 1) + "7", "9" * (length - 1) + "8")
}
POSITIVE_CODES = NINES | OTHER_CODES
CODES = np.array([*POSITIVE_CODES, *(-code for code in POSITIVE_CODES), -1, -7, -8])

MIN_SPIKE_COUNT = 3
MIN_CONTINUOUS_VALUES = 20
MIN_GAP_STEPS = 3  # in median distances between the other values
MIN_RELATIVE_GAP = 0.1  # of the code, so that a saturation of 97 above 94 and 95 is a measurement
MIN_ZERO_GAP = 0.25  # between 0 and the next value, as a fraction of the median


def check_sentinels(column: Column, numbers: FloatArray, accepted_range: Bounds | None) -> None:
    """Raise a `ColumnError` if a column holds an undeclared sentinel.

    Parameters
    ----------
    column : Column
        The column's declaration.
    numbers : ndarray of shape (rows,)
        Its values, with NaN where missing.
    accepted_range : tuple or None
        Limits within which every value is known to be a measurement.
    """
    name = column.name
    sentinels = find_sentinels(numbers[np.isfinite(numbers)], name)
    if accepted_range:
        low, high = resolve_bounds(accepted_range)
        sentinels = [code for code in sentinels if not low <= code <= high]
    if not sentinels:
        return
    codes = ", ".join(map(format_number, sentinels))
    entry = f'{{"name": {json.dumps(name, ensure_ascii=False)}, "unknown_codes": [{codes}]}}'
    raise ColumnError(
        f"{name} holds {codes}, far from its other values, which looks like a code for unknown",
        f'If it is one, add {entry} to the "columns" of the schema. If it is a measurement, '
        'declare "limits" that include it',
        column.model_copy(update={"unknown_codes": (*column.unknown_codes, *sentinels)}),
    )


def find_sentinels(numbers: FloatArray, name: str = "") -> list[float]:
    """Return the sentinels among the finite `numbers` of the column `name`, in increasing order."""
    distinct, counts = np.unique(numbers, return_counts=True)
    is_code = np.isin(distinct, CODES)
    is_sentinel = np.zeros(len(distinct), bool)

    # Negative codes first, then each side outward, so that no sentinel hides the next one.
    for index in sorted(np.flatnonzero(is_code), key=lambda i: (distinct[i] > 0, abs(distinct[i]))):
        code = distinct[index]
        distances = (distinct - code) * np.sign(code)
        inner = distinct[(distances < 0) & ~is_sentinel]
        outer_count = counts[(distances > 0) & ~is_code].sum()
        if len(inner) and outer_count < counts[index]:
            is_sentinel[index] = _is_isolated(code, counts[index], inner)

    if 0 in distinct and _is_zero_sentinel(name, distinct[~is_sentinel], counts[~is_sentinel]):
        is_sentinel |= distinct == 0
    return list(map(float, distinct[is_sentinel] + 0.0))


def _is_zero_sentinel(name: str, distinct: FloatArray, counts: NDArray[np.intp]) -> bool:
    """Return whether 0 is a spike far below a continuous measurement, given its sorted values."""
    is_spike = distinct[0] == 0 and counts[0] >= MIN_SPIKE_COUNT
    is_continuous = len(distinct) > MIN_CONTINUOUS_VALUES
    if not (is_spike and is_continuous and is_positive_measurement_name(name)):
        return False
    return bool(distinct[1] >= MIN_ZERO_GAP * np.median(distinct[1:].repeat(counts[1:])))


def _is_isolated(code: float, count: int, inner: FloatArray) -> bool:
    """Return whether `code` is too far from `inner`, the distinct values on its side toward 0."""
    gap = np.abs(inner - code).min()
    if code < 0 <= inner.min():  # the only negative value
        if code <= -10:
            return abs(code) in NINES or count > 1
        spacing = np.median(np.diff(inner)) if len(inner) > 1 else inf
        return bool(count >= MIN_SPIKE_COUNT and gap >= MIN_GAP_STEPS * spacing)
    if gap < MIN_RELATIVE_GAP * abs(code) or (len(inner) == 1 and abs(code) < 100):
        return False
    min_ratio = _get_min_gap_ratio(abs(code), count, len(inner))
    return min_ratio is not None and bool(gap >= min_ratio * np.ptp(inner))


def _get_min_gap_ratio(magnitude: float, count: int, inner_count: int) -> float | None:
    """Return the gap that makes a code a sentinel, in ranges of the other values, if any does."""
    if magnitude < 10:
        return 1 if magnitude == 9 and count >= MIN_SPIKE_COUNT else None
    if count >= MIN_SPIKE_COUNT:
        return 0.25 if inner_count >= MIN_CONTINUOUS_VALUES else 1
    if magnitude not in NINES:
        return None
    if magnitude > 100:
        return 2
    return 10 if count > 1 else None
