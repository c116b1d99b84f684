"""Evaluate any kind of model on a table."""

from collections.abc import Sequence

import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_training.data.groups import GroupChoice
from barocard_training.data.labeled_rows import rename_time_column, select_labeled_rows
from barocard_training.evaluation.distributions import find_missing_features, is_training_table
from barocard_training.evaluation.labeled_predictions import predict_labeled_rows, predict_scores
from barocard_training.evaluation.paired import compare_paired
from barocard_training.evaluation.presentation.printable import PrintableEvaluation
from barocard_training.evaluation.subgroups import find_subgroups
from barocard_training.outcomes import get_outcome


def evaluate(
    model: Model,
    table: pd.DataFrame,
    *,
    target: str | None = None,
    time: str | None = None,
    group: GroupChoice = None,
    by: Sequence[str] = (),
    against: Model | None = None,
    seed: int = 0,
) -> PrintableEvaluation:
    """Measure a model's error, discrimination, calibration and net benefit on a table.

    Parameters
    ----------
    model : Card or ImageModel
        The model to evaluate.
    table : DataFrame
        The model's inputs and the measured target. On the table that the model was trained on,
        the result is labeled as apparent performance.
    target : str, optional
        The column of measurements, if its name differs from the model's target.
    time : str, optional
        The column of follow-up times, if it is not named as in the model.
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
    rows = select_labeled_rows(model, rename_time_column(model, table, time), target, group, by)
    table, predictions = rows.table, predict_labeled_rows(model, rows)
    sample = predictions.sample
    if len(sample.estimated) < 2:
        reasons = "".join(f": {reason}" for reason in list(predictions.rejection_reasons)[:1])
        raise TableError(f"fewer than two rows have both an estimate and a measurement{reasons}")

    comparison = None
    if against is not None:
        scores, _ = predict_scores(against, table)
        is_apparent = is_training_table(against, table, rows.y)
        comparison = compare_paired(get_outcome(model), sample, against, scores, is_apparent, seed)
    return PrintableEvaluation(
        model=model,
        kind="apparent" if is_training_table(model, table, rows.y) else "validation",
        predictions=predictions,
        is_grouped=rows.groups is not None,
        seed=seed,
        subgroup_masks=find_subgroups(model, table, by, sample.row_indices),
        missing_features=find_missing_features(model, table.iloc[sample.row_indices]),
        against=comparison,
        bands=model.bands,
    )
