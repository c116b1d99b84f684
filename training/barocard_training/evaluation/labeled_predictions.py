"""Predictions paired with measured targets, for evaluation and promotion."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.base import Model, Scores
from barocard_scoring.schema.parsing import FloatArray


class LabeledPredictions(NamedTuple):
    """A model's predictions for a table, and the table's measurements.

    Attributes
    ----------
    scores : Scores
        The predictions.
    y : ndarray of shape (n_rows,)
        The measured target, as 0 and 1 for two classes, and NaN where it is missing.
    errors : pandas.Series of shape (n_rows,)
        The error of each rejected row.
    """

    scores: Scores
    y: FloatArray
    errors: pd.Series

    @property
    def is_usable(self) -> NDArray[np.bool_]:
        """Whether each row has both a measurement and an estimate."""
        is_usable: NDArray[np.bool_] = ~np.isnan(self.y) & ~np.isnan(self.scores.estimate)
        return is_usable


def predict_with_targets(model: Model, table: pd.DataFrame, y: FloatArray) -> LabeledPredictions:
    """Score a table whose encoded measurements are `y`."""
    predictions = model.predict(table)
    score_columns = [predictions[name].to_numpy(float, na_value=np.nan) for name in Scores._fields]
    return LabeledPredictions(Scores(*score_columns), y, predictions["error"])
