"""Predictions paired with measurements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.bootstrap import Clusters

type Measurements = NDArray[Any]
"""The measured outcome of each row, along the first axis. Only an `Outcome` interprets it."""


@dataclass(frozen=True)
class PredictionSample:
    """Predictions with their measured outcomes. Every array's first axis is the prediction.

    Repeated cross-validation gives a table row several predictions, all of the same patient.
    """

    scores: Scores
    risks: FloatArray
    """The probability of each of the outcome's conditions, of shape (predictions, conditions)."""
    y: Measurements
    row_indices: NDArray[np.intp]
    """The table row of each prediction."""
    patients: NDArray[np.intp]
    """The patient of each prediction."""

    @classmethod
    def concatenate(cls, samples: Sequence[Self]) -> Self:
        """Join the predictions of `samples`."""
        return cls._combine_arrays(samples, np.concatenate)

    @classmethod
    def _combine_arrays(
        cls, samples: Sequence[Self], combine: Callable[[Sequence[Any]], NDArray[Any]]
    ) -> Self:
        """Build a sample from `combine` of the corresponding arrays of `samples`."""
        scores = zip(*(sample.scores for sample in samples), strict=True)
        arrays = [(item.risks, item.y, item.row_indices, item.patients) for item in samples]
        return cls(Scores(*map(combine, scores)), *map(combine, zip(*arrays, strict=True)))

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def clusters(self) -> Clusters:
        """The patients, as the units of the bootstrap."""
        return Clusters.from_labels(self.patients)

    @cached_property
    def has_estimate(self) -> NDArray[np.bool_]:
        """Whether each prediction has an estimate. One without can still have a flag."""
        return ~np.isnan(self.scores.estimate)

    @cached_property
    def estimated(self) -> Self:
        """The predictions that have an estimate."""
        return self if self.has_estimate.all() else self.select(self.has_estimate)

    def select(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        """Return the predictions at `rows`, a mask or indices."""
        return self._combine_arrays([self], lambda arrays: arrays[0][rows])

    def join_patients(self) -> Self:
        """Return the sample as one cluster, which is faster for statistics without intervals."""
        return replace(self, patients=np.zeros(len(self), np.intp))

    def drop_repeats(self) -> Self:
        """Return the first prediction of each table row."""
        return self.select(~pd.Index(self.row_indices).duplicated())
