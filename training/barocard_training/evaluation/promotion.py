"""The promotion check that a new version performs no worse than the current one."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_training.data.groups import GroupChoice, find_model_group
from barocard_training.data.labeled_rows import select_labeled_rows
from barocard_training.evaluation.labeled_predictions import predict_labeled_rows
from barocard_training.outcomes import get_outcome
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.sample import PredictionSample
from barocard_training.statistics.significance import compute_p_value, run_clustered_t_test

SIGNIFICANCE_LEVEL = 0.05  # one-sided
MIN_PATIENT_COUNT = 10


def find_performance_regressions(
    old: Model, new: Model, table: pd.DataFrame, group: GroupChoice
) -> Iterator[str]:
    """Describe each way in which `new` performs worse than `old` on `table`.

    Raises
    ------
    TableError
        If fewer than MIN_PATIENT_COUNT patients have a target value and both estimates.
    """
    if group is None:
        group = find_model_group(old, table) or find_model_group(new, table)
    rows = select_labeled_rows(old, table, None, group, new.columns)
    before, after = (predict_labeled_rows(model, rows).sample.estimated for model in (old, new))
    is_kept = np.isin(before.row_indices, after.row_indices)
    if not is_kept.all():
        yield f"it gives no estimate for {np.sum(~is_kept):,} row(s) of the table that have one now"

    after = after.select(np.isin(after.row_indices, before.row_indices))
    before = before.select(is_kept)
    if before.clusters.size < MIN_PATIENT_COUNT:
        raise TableError(
            f"the table must have at least {MIN_PATIENT_COUNT} patients with a target value and "
            f"estimates from both versions, got {before.clusters.size}"
        )
    yield from _compare_losses(get_outcome(old), before, get_outcome(new), after)


def _compare_losses(
    old: Outcome, before: PredictionSample, new: Outcome, after: PredictionSample
) -> Iterator[str]:
    """Run a paired t-test of the losses. Without a loss in common, compare the AUCs instead."""
    old_losses, new_losses = old.compute_losses(before), new.compute_losses(after)
    if type(old) is type(new) and np.isfinite(old_losses + new_losses).all():
        label = old.loss_label
        old_value, new_value = float(old_losses.mean()), float(new_losses.mean())
        is_worse = new_value > old_value
        p_value = run_clustered_t_test(new_losses - old_losses, before.clusters) / 2
    else:
        old_metrics, new_metrics = old.build_metrics(before), new.build_metrics(after)
        label = "AUC"
        old_value = old_metrics.compute_values().get("auc", np.nan)
        new_value = new_metrics.compute_values().get("auc", np.nan)
        if np.isnan(old_value + new_value):
            yield "the two versions have neither a loss nor an AUC in common on the table"
            return
        is_worse = new_value < old_value
        old_aucs, new_aucs = (
            before.clusters.bootstrap(partial(metrics.stack_batch, ["auc"]), seed=0)
            for metrics in (old_metrics, new_metrics)
        )
        p_value = compute_p_value(new_value - old_value, np.nanstd(new_aucs - old_aucs)) / 2

    if is_worse and p_value < SIGNIFICANCE_LEVEL:
        yield (
            f"its {label} on the table is {new_value:.4g}, against {old_value:.4g} "
            f"(p = {p_value:.2g}, {len(before):,} rows)"
        )
