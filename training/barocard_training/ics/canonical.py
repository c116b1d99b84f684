"""An order of rows, columns and levels that depends only on the data.

The linear program can have many optima, and the folds depend on the order of rows. In this order,
shuffling a table or renaming its levels cannot change the result. It comes from color refinement
(the Weisfeiler-Leman algorithm): a row is hashed from its cells, and a level or a column from the
hashes of its rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort

HashArray = NDArray[np.uint64]

REFINEMENT_ROUNDS = 3


class _Column(NamedTuple):
    feature: Feature
    values: FloatArray
    distinct_values: FloatArray
    codes: NDArray[np.intp]
    """Each row's index into `distinct_values`."""


def canonicalize_cohort(cohort: Cohort) -> Cohort:
    """Reorder the cohort's rows and features, and renumber its groups and levels."""
    columns = [
        _Column(feature, values, *np.unique(values, return_inverse=True))
        for feature, values in zip(cohort.features, cohort.values, strict=True)
    ]
    groups = cohort.group_indices
    row_hashes = _mix_bits(cohort.y.astype(np.uint64) + np.uint64(1))
    for _ in range(REFINEMENT_ROUNDS):
        value_hashes = [_hash_values(column, row_hashes) for column in columns]
        column_hashes = [hashes.sum(dtype=np.uint64) for hashes in value_hashes]
        totals = row_hashes + _mix_bits(_sum_by_code(groups, row_hashes))[groups]
        for index, column in enumerate(columns):
            totals += _mix_bits(value_hashes[index] ^ column_hashes[index])[column.codes]
        row_hashes = _mix_bits(totals)

    group_hashes = _sum_by_code(groups, row_hashes)
    group_ranks = group_hashes.argsort(kind="stable").argsort()
    row_order = np.lexsort((row_hashes, group_hashes[groups]))
    column_order = sorted(
        range(len(columns)), key=lambda index: (column_hashes[index], columns[index].feature.name)
    )
    reordered = [_sort_levels(columns[index], value_hashes[index]) for index in column_order]
    return replace(
        cohort,
        features=tuple(feature for feature, _ in reordered),
        values=tuple(values[row_order] for _, values in reordered),
        y=cohort.y[row_order],
        groups=None if cohort.groups is None else group_ranks[groups][row_order],
        rows=cohort.rows[row_order],
    )


def _hash_values(column: _Column, row_hashes: HashArray) -> HashArray:
    """Hash each distinct value from its rows and, for a number, its rank."""
    ranks = 0 if column.feature.levels else np.arange(len(column.distinct_values))
    seeds = np.where(np.isnan(column.distinct_values), -1, ranks).astype(np.uint64)
    return _mix_bits(_sum_by_code(column.codes, row_hashes) + seeds)


def _sort_levels(column: _Column, value_hashes: HashArray) -> tuple[Feature, FloatArray]:
    """Return the feature and its values, with a category's levels in the order of their hashes."""
    feature = column.feature
    if not feature.levels:
        return feature, column.values

    is_known = ~np.isnan(column.distinct_values)
    level_hashes = np.zeros(len(feature.levels), np.uint64)
    level_hashes[column.distinct_values[is_known].astype(int)] = value_hashes[is_known]
    level_order = np.argsort(level_hashes, kind="stable")
    new_indices = np.append(level_order.argsort(), np.nan)  # index -1 keeps a missing value
    values = new_indices[np.nan_to_num(column.values, nan=-1).astype(int)]
    levels = [feature.levels[index] for index in level_order]
    return feature.model_copy(update={"levels": levels}), values


def _sum_by_code(codes: NDArray[np.intp], hashes: HashArray) -> HashArray:
    sums = np.zeros(codes.max() + 1, np.uint64)
    np.add.at(sums, codes, hashes)
    return sums


def _mix_bits(words: HashArray) -> HashArray:
    """Apply SplitMix64's finaliser."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(multiplier)
    return words ^ (words >> np.uint64(31))
