"""Folds for cross-validation."""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import get_target_column

FOLD_COUNT = 5


def assign_folds(
    y: FloatArray, groups: NDArray[np.intp] | None, seed: int, count: int = FOLD_COUNT
) -> NDArray[np.intp]:
    """Assign rows to folds that are stratified by the target and never split a group.

    Groups are sorted by their mean target, and each run of `count` groups is spread over the
    folds in random order.

    Parameters
    ----------
    y : ndarray of shape (rows,)
        The target, without missing values.
    groups : ndarray of shape (rows,) or None
        Consecutive group indices from 0. None makes each row a group.
    seed : int
        The random seed.
    count : int, default=5
        The number of folds, reduced to the number of groups if that is lower.

    Returns
    -------
    ndarray of shape (rows,)
        The fold index of each row.
    """
    groups = np.arange(len(y)) if groups is None else groups
    group_means = np.bincount(groups, get_target_column(y)) / np.bincount(groups)
    group_count = len(group_means)
    fold_count = min(count, group_count)

    rng = np.random.default_rng(seed)
    runs = np.tile(np.arange(fold_count), (ceil(group_count / fold_count), 1))
    fold_sequence = rng.permuted(runs, axis=1).ravel()[:group_count]
    group_order = np.argsort(group_means)
    if not np.diff(group_means[group_order]).all():  # break ties at random
        group_order = np.lexsort((rng.random(group_count), group_means))

    group_folds = np.empty(group_count, np.intp)
    group_folds[group_order] = fold_sequence
    return group_folds[groups]


def compute_out_of_fold_means(y: FloatArray, folds: NDArray[np.intp]) -> FloatArray:
    """Return, for each row, the mean target of the other folds: the null model's prediction."""
    means: FloatArray = (y.sum() - np.bincount(folds, y)) / (len(y) - np.bincount(folds))
    return means[folds]
