"""Grouping of equal records, so that each result is formatted once."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_GROUPED_RECORD_COUNT = 100  # for fewer, grouping costs more than it saves
_SLOTS_PER_RECORD = 4


class DistinctRecords(NamedTuple):
    """A partition of records into groups.

    Attributes
    ----------
    example_indices : ndarray of shape (n_groups,)
        The index of one record of each group.
    inverse : ndarray of shape (n_records,)
        The group of each record.
    """

    example_indices: NDArray[np.intp]
    inverse: NDArray[np.intp]


def find_distinct_records(
    keys: NDArray[np.intp], arrays: Iterable[NDArray[Any]]
) -> DistinctRecords:
    """Group records in linear time. A group's records are identical in all of `arrays`.

    A hash of `keys` proposes an example for each record, and a record that differs from its example
    forms a group of its own. So poor keys or a hash collision cost time, never correctness.

    Parameters
    ----------
    keys : ndarray of shape (n_keys, n_records)
        Integers that usually determine the other values.
    arrays : iterable of ndarray of shape (n_records,) or (n_rows, n_records)
        They are not read if most keys are distinct.
    """
    record_count = keys.shape[1]
    record_indices = np.arange(record_count)
    if record_count < MIN_GROUPED_RECORD_COUNT:
        return DistinctRecords(record_indices, record_indices)

    slot_count = _SLOTS_PER_RECORD * record_count + 1
    slots = np.einsum("k,kn->n", _generate_multipliers(len(keys)), keys) % slot_count
    example_by_slot = np.empty(slot_count, np.intp)
    example_by_slot[slots] = record_indices
    examples = example_by_slot.take(slots)
    if 2 * np.count_nonzero(examples == record_indices) > record_count:
        return DistinctRecords(record_indices, record_indices)

    # Floats compare by their bits, so that NaN equals NaN.
    rows = [array.view(np.int64) if array.dtype.kind == "f" else array for array in arrays]
    is_different = np.zeros(record_count, bool)
    for bits in rows:
        if bits.any():  # issue codes are often all 0
            mismatches = bits != bits.take(examples, axis=-1, mode="wrap")
            is_different |= mismatches if bits.ndim == 1 else mismatches.any(axis=0)
    examples = np.where(is_different, record_indices, examples)
    is_example = examples == record_indices
    return DistinctRecords(np.flatnonzero(is_example), (is_example.cumsum() - 1).take(examples))


def to_key(numbers: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the upper half of each number's bits, since the lower half is often 0."""
    return numbers.view(np.int64) >> 32


@cache
def _generate_multipliers(count: int) -> NDArray[np.intp]:
    return np.random.default_rng(0).integers(2**31, size=count)
