"""Split a cohort by patient, so that no patient is in two subsets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import assign_folds

RowMask = NDArray[np.bool_]


class CohortSplit(NamedTuple):
    """The row masks of the training stages and of validation."""

    pretraining_mask: RowMask
    """All rows of the training patients, with or without a target."""
    train_mask: RowMask
    """Their rows with a target."""
    validation_mask: RowMask
    """The rows with a target of a fifth of the patients, for early stopping and calibration."""


def split_cohort(cohort: Cohort, seed: int, fold: int = 0) -> CohortSplit:
    """Hold out the fifth `fold` of the patients that have a target, with all their rows."""
    has_target = ~np.isnan(cohort.y)
    labeled = cohort.select_rows(has_target)
    validation_mask = np.zeros(len(cohort.y), bool)
    validation_mask[has_target] = assign_folds(labeled.y, labeled.groups, seed) == fold

    groups = cohort.group_indices
    pretraining_mask = ~np.isin(groups, groups[validation_mask])
    train_mask = pretraining_mask & has_target
    if min(validation_mask.sum(), train_mask.sum()) < 2:
        raise TableError("too few patients have a target to hold some out for validation")
    return CohortSplit(pretraining_mask, train_mask, validation_mask)
