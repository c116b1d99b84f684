"""The mappings from a total to probabilities: a logistic curve, a table, or named bands."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from math import inf, nan, nextafter
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from barocard_scoring.models.calibration import RiskCurve
from barocard_scoring.schema.columns import Name
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.frozen_model import FrozenModel, Number, validate_unique

MAX_TABLE_ROWS = 1000


class RiskSteps(NamedTuple):
    """Probabilities that are constant between edges on the total.

    Attributes
    ----------
    edges : ndarray of shape (n_edges,)
        The lowest total of each step but the first.
    risks : ndarray of shape (n_risks, n_edges + 1)
        The probabilities of each step. NaN means that it has none.
    """

    edges: FloatArray
    risks: FloatArray

    def predict_risks(self, totals: FloatArray) -> FloatArray:
        """Return the probabilities for each total, of shape (n_risks, n_records)."""
        risks = self.risks.take(self.edges.searchsorted(totals, "right"), axis=1)
        return np.where(np.isnan(totals), nan, risks)

    def compute_risk_range(self, low: FloatArray, high: FloatArray, risk_index: int) -> FloatArray:
        """Return the extremes of one risk over each range of totals, of shape (2, n_records)."""
        # A published table need not increase, so every step in the range counts.
        steps = self.edges.searchsorted(np.array([low, high]), "right")
        boundaries = (steps + np.array([[0], [1]])).T.ravel()
        risks = np.append(self.risks[risk_index], nan)
        extremes = [ufunc.reduceat(risks, boundaries)[::2] for ufunc in (np.minimum, np.maximum)]
        return np.where(np.isnan(low), nan, extremes)


class RiskTable(FrozenModel):
    """The risks of each score. A total between two scores takes those of the lower one."""

    table: Annotated[
        tuple[Annotated[tuple[Number, ...], Field(min_length=2)], ...],
        Field(min_length=1, max_length=MAX_TABLE_ROWS),
    ]
    """Rows of a score and its probability, or one for each horizon, or each class or higher."""
    at_risk: tuple[tuple[NonNegativeInt, ...], ...] = ()
    """For each row, the training patients who were still at risk at each horizon."""

    @model_validator(mode="after")
    def _validate_table(self) -> Self:
        if any(len(row) != self.risk_count + 1 for row in self.table):
            raise ValueError("the rows of a risk table must have the same length")
        if any(low[0] >= high[0] for low, high in pairwise(self.table)):
            raise ValueError("the scores of a risk table must increase")
        if not all(0 <= risk <= 1 for _, *risks in self.table for risk in risks):
            raise ValueError("the risks of a risk table must be in [0, 1]: write 2.2% as 0.022")
        if self.at_risk and list(map(len, self.at_risk)) != [self.risk_count] * len(self.table):
            raise ValueError("at_risk needs one count for each probability of the table")
        return self

    @property
    def risk_count(self) -> int:
        """The number of probabilities for each score."""
        return len(self.table[0]) - 1

    @cached_property
    def steps(self) -> RiskSteps:
        """The table as arrays. A total below the first score has no probability."""
        columns = np.array(self.table).T
        return RiskSteps(columns[0], np.insert(columns[1:], 0, nan, axis=1))


class Band(FrozenModel):
    """A named range of the total. It starts above the `max` of the band before it."""

    name: Name
    max: Number | None = None
    """The highest total in the band. The last band has none."""
    risk: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The probability of the flagged condition in this band."""


def validate_bands(bands: Sequence[Band]) -> None:
    """Raise `ValueError` unless `bands` partition the totals, and all or none have a risk."""
    validate_unique((band.name for band in bands), "band")
    maxima = [band.max for band in bands[:-1] if band.max is not None]
    if len(maxima) != len(bands) - 1 or bands[-1].max is not None:
        raise ValueError("every band needs a max, except the last, which must have none")
    if any(low >= high for low, high in pairwise(maxima)):
        raise ValueError("the bands must be in increasing order of max")
    if len({band.risk is None for band in bands}) > 1:
        raise ValueError("either all bands or none must have a risk")


def build_band_steps(bands: Sequence[Band]) -> RiskSteps:
    """Return one step for each band."""
    edges = [nextafter(band.max, inf) for band in bands if band.max is not None]
    return RiskSteps(np.array(edges), np.array([[band.risk for band in bands]], float))


def find_band_indices(bands: Sequence[Band], low: FloatArray, high: FloatArray) -> NDArray[np.intp]:
    """Return the band that holds each range of totals, or -1 if the range spans several."""
    maxima = np.array([band.max for band in bands[:-1]], float)
    lowest, highest = maxima.searchsorted(low), maxima.searchsorted(high)
    return np.where(lowest == highest, lowest, -1)


def _parse_risk(fields: object) -> object:
    """Choose the class by the keys, so that an error is reported for only one of them."""
    if not isinstance(fields, dict):
        return fields
    return (RiskTable if "table" in fields else RiskCurve).model_validate(fields)


RiskField = Annotated[RiskCurve | RiskTable, BeforeValidator(_parse_risk)]
RiskFunction = RiskCurve | RiskSteps
