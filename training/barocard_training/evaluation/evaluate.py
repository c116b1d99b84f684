"""Evaluate any kind of model on a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_training.data.groups import GroupChoice
from barocard_training.data.labeled_rows import select_labeled_rows
from barocard_training.evaluation.distributions import is_training_table
from barocard_training.evaluation.labeled_predictions import (
    LabeledPredictions,
    predict_with_targets,
)
from barocard_training.evaluation.paired import compare_paired
from barocard_training.evaluation.result import Evaluation
from barocard_training.evaluation.sample import PredictionSample
from barocard_training.evaluation.subgroups import find_subgroups


def evaluate(
    model: Model,
    table: pd.DataFrame,
    *,
    target: str | None = None,
    group: GroupChoice = None,
    by: Sequence[str] = (),
    against: Model | None = None,
    seed: int = 0,
) -> Evaluation:
    """Measure a model's error, discrimination, calibration and net benefit on a table.

    Parameters
    ----------
    model : Card or ImageModel
        The model to evaluate.
    table : DataFrame
        The model's inputs and the measured target. On the table that the model was trained on,
        the result is labelled as apparent performance.
    target : str, optional
        The column of measurements, if its name differs from the model's target.
    group : str or False, optional
        The column that identifies each row's patient. By default, the column that training
        grouped by, or else a detected identifier. False treats every row as another patient.
    by : sequence of str
        Columns that define subgroups: their levels, or the tertiles of a number.
    against : Card or ImageModel, optional
        Another model of the same target, for a paired comparison.
    seed : int
        The seed of the bootstrap.

    Returns
    -------
    Evaluation
        The metrics with their 95% intervals, the curves and the subgroups.

    Raises
    ------
    BarocardError
        If a column is missing, a measurement is invalid, or fewer than two rows are usable.

    Examples
    --------
    >>> result = evaluate(card, table, by=["sex"])  # doctest: +SKIP
    >>> result.figures.loc["auc", ["value", "low", "high"]]  # doctest: +SKIP
    """
    by = [by] if isinstance(by, str) else by
    table, y, groups, _ = select_labeled_rows(model, table, target, group, by)
    labeled = predict_with_targets(model, table, y)
    rejection_reasons = labeled.errors.value_counts().to_dict()
    if labeled.is_usable.sum() < 2:
        reason = f": {next(iter(rejection_reasons))}" if rejection_reasons else ""
        raise TableError(f"fewer than two rows have both an estimate and a measurement{reason}")

    row_indices = np.arange(len(table))
    clusters = row_indices if groups is None else groups
    sample = PredictionSample(labeled.scores, labeled.y, row_indices, clusters)
    sample = sample.select(labeled.is_usable)

    comparison = None
    if against is not None:
        other_scores = predict_with_targets(against, table, y).scores
        other_is_apparent = is_training_table(against, table, labeled.y)
        comparison = compare_paired(model, sample, against, other_scores, other_is_apparent, seed)
    return Evaluation(
        model=model,
        kind="apparent" if is_training_table(model, table, labeled.y) else "validation",
        sample=sample,
        rows=_count_rows(labeled),
        groups=None if groups is None else len(np.unique(sample.clusters)),
        seed=seed,
        subgroup_masks=find_subgroups(model, table, by, sample.row_indices),
        rejection_reasons={str(reason): count for reason, count in rejection_reasons.items()},
        against=comparison,
    )


def _count_rows(labeled: LabeledPredictions) -> dict[str, int]:
    is_rejected = labeled.errors.notna().to_numpy()
    lacks_target = np.isnan(labeled.y) & ~is_rejected
    lacks_estimate = ~(labeled.is_usable | is_rejected | lacks_target)
    return {
        "used": int(labeled.is_usable.sum()),
        "refused": int(is_rejected.sum()),
        "without_target": int(lacks_target.sum()),
        "without_estimate": int(lacks_estimate.sum()),
    }
