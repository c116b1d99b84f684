"""A fixed model's predictions for a table, paired with the table's measurements."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from barocard_scoring.models.base import Model
from barocard_scoring.models.scores import Scores
from barocard_training.data.labeled_rows import LabeledRows
from barocard_training.outcomes import get_outcome
from barocard_training.statistics.sample import PredictionSample


class LabeledPredictions(NamedTuple):
    """The predictions that can be measured, and the counts of the other rows."""

    sample: PredictionSample
    """The accepted rows that have a measurement. Its `row_indices` are positions in the table."""
    rejection_reasons: dict[str, int]
    """The number of rejected rows with each error message, most frequent first."""
    unlabeled_count: int


def predict_labeled_rows(model: Model, rows: LabeledRows) -> LabeledPredictions:
    """Score `rows`, and keep those that the model accepts and that have a measurement."""
    outcome = get_outcome(model)
    scores, errors = predict_scores(model, rows.table)
    row_indices = np.arange(len(errors))
    patients = row_indices if rows.groups is None else rows.groups
    sample = PredictionSample(scores, outcome.predict_risks(scores), rows.y, row_indices, patients)
    is_accepted, is_measured = errors.isna().to_numpy(), outcome.find_measured(rows.y)
    return LabeledPredictions(
        sample.select(is_accepted & is_measured),
        count_reasons(errors),
        int(np.sum(is_accepted & ~is_measured)),
    )


def predict_scores(model: Model, table: pd.DataFrame) -> tuple[Scores, pd.Series]:
    """Return each row's scores, which are NaN if it is rejected, and its error message."""
    predictions = model.predict(table)
    columns = (predictions[name].to_numpy(float, na_value=np.nan) for name in Scores._fields)
    return Scores(*columns), predictions["error"]


def count_reasons(errors: pd.Series) -> dict[str, int]:
    """Return the number of rows with each error message, most frequent first."""
    return {str(reason): count for reason, count in errors.value_counts().items()}
