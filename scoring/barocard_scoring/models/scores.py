"""The numbers that every model derives from its totals."""

from typing import NamedTuple

import numpy as np

from barocard_scoring.predictions.outputs import Flags, Numbers, Output, Ranges
from barocard_scoring.schema.parsing import FloatArray


class Scores(NamedTuple):
    """Predictions, as arrays of shape (n_records,) with NaN for null.

    The field names are the output columns of `predict`, so they are a public interface.
    """

    estimate: FloatArray
    low: FloatArray
    high: FloatArray
    range_low: FloatArray
    range_high: FloatArray
    flag: FloatArray
    probability: FloatArray

    @property
    def extremes(self) -> tuple[FloatArray, FloatArray]:
        """Each record's lowest and highest total: its range, or else its estimate."""
        has_range = ~np.isnan(self.range_low)
        return (
            np.where(has_range, self.range_low, self.estimate),
            np.where(has_range, self.range_high, self.estimate),
        )

    def to_outputs(self) -> dict[str, Output]:
        """Return the fields of `Prediction` that these arrays fill."""
        return {
            "estimate": Numbers(self.estimate),
            "interval": Ranges(self.low, self.high, column_prefix=""),
            "range": Ranges(self.range_low, self.range_high, column_prefix="range_"),
            "flag": Flags(self.flag),
            "probability": Numbers(self.probability),
        }
