"""The promotion check that a new version performs no worse than the current one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.groups import GroupChoice, find_model_group
from barocard_training.data.labeled_rows import select_labeled_rows
from barocard_training.evaluation.labeled_predictions import (
    predict_with_targets,
)

SIGNIFICANCE_LEVEL = 0.05
MIN_PATIENT_COUNT = 10


def find_performance_regressions(
    old: Model, new: Model, table: pd.DataFrame, group: GroupChoice
) -> Iterator[str]:
    """Describe each way in which `new` performs worse than `old` on `table`.

    Losses are compared by a one-sided paired t-test, clustered by the column `group`.

    Raises
    ------
    TableError
        If fewer than MIN_PATIENT_COUNT patients have a target value and both estimates.
    """
    if group is None:
        group = find_model_group(old, table) or find_model_group(new, table)
    table, measurements, groups, _ = select_labeled_rows(old, table, None, group, new.columns)
    before = predict_with_targets(old, table, measurements)
    after = predict_with_targets(new, table, measurements)
    lost_count = int(np.sum(before.is_usable & ~after.is_usable))
    if lost_count:
        yield f"it gives no estimate for {lost_count:,} row(s) of the table that have one now"

    is_paired = before.is_usable & after.is_usable
    patient_ids = np.flatnonzero(is_paired) if groups is None else groups[is_paired]
    patients, patient_indices = np.unique(patient_ids, return_inverse=True)
    if len(patients) < MIN_PATIENT_COUNT:
        raise TableError(
            f"the table must have at least {MIN_PATIENT_COUNT} patients with a target value and "
            f"estimates from both versions, got {len(patients)}"
        )

    y = before.y[is_paired]
    if not (old.link_function.estimates_target or new.link_function.estimates_target):
        metric = "Brier score"
        is_positive = old.flag.evaluate_condition(y) if old.flag else y
        old_losses = np.square(before.scores.probability[is_paired] - is_positive)
        new_losses = np.square(after.scores.probability[is_paired] - is_positive)
    else:
        metric = "mean absolute error"
        old_losses = np.abs(before.scores.estimate[is_paired] - y)
        new_losses = np.abs(after.scores.estimate[is_paired] - y)

    p_value = _compute_p_value(new_losses - old_losses, patient_indices)
    if p_value < SIGNIFICANCE_LEVEL:
        yield (
            f"its {metric} on the table is {new_losses.mean():.4g}, against "
            f"{old_losses.mean():.4g} (p = {p_value:.2g}, {len(y):,} rows)"
        )


def _compute_p_value(differences: FloatArray, cluster_indices: NDArray[np.intp]) -> float:
    """Test whether the mean of `differences` is positive, with a cluster-robust standard error."""
    mean = differences.mean()
    cluster_residuals = np.bincount(cluster_indices, differences - mean)
    cluster_count = len(cluster_residuals)
    variance_of_sum = np.sum(cluster_residuals**2) * cluster_count / (cluster_count - 1)
    standard_error = np.sqrt(variance_of_sum) / len(differences)

    t_statistic = mean / max(standard_error, 1e-300)
    return float(stdtr(cluster_count - 1, -t_statistic))
