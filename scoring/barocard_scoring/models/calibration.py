"""Prediction intervals and risk curves, as numbers that can be printed on a card."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from barocard_scoring.schema.columns import Bounds, resolve_bounds
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.frozen_model import FrozenModel, Number
from barocard_scoring.utils.number_text import count_decimal_places

COVERAGE = 0.9

MAX_EXPONENT = 700  # exp overflows above 709.
_MAX_TOTAL = 1e100  # An infinite total times a slope of zero would be NaN.


class _IntervalArrays(NamedTuple):
    cuts: FloatArray
    low_offsets: FloatArray
    high_offsets: FloatArray


class IntervalWidening(FrozenModel):
    """Further offsets of the interval, for the records on one row of a card."""

    rule: str
    """The row's condition, as the card prints it."""
    low: Annotated[Number, Field(le=0)]
    high: Annotated[Number, Field(ge=0)]


class PredictionInterval(FrozenModel):
    """The 90% prediction interval, as offsets from the estimate for each band of estimates."""

    cuts: tuple[Number, ...] = ()
    """The edges between bands. An estimate on a cut is in the band above."""
    low: tuple[Number, ...]
    high: tuple[Number, ...]
    limits: Bounds | None = None
    """The limits of the target, to which the interval is clipped."""
    widenings: tuple[IntervalWidening, ...] = ()
    """For a card, the rows whose errors are larger than those of their bands."""

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if not len(self.low) == len(self.high) == len(self.cuts) + 1:
            raise ValueError("an interval needs one low and one high for each band")

        ordered_pairs = [
            *pairwise(self.cuts),
            *zip(self.low, self.high, strict=True),
            resolve_bounds(self.limits),
        ]
        if any(low > high for low, high in ordered_pairs):
            raise ValueError("an interval's cuts must increase, and no low may exceed its high")
        return self

    @cached_property
    def decimal_places(self) -> int:
        """The decimal places of the offsets."""
        extra_offsets = [
            end for widening in self.widenings for end in (widening.low, widening.high)
        ]
        return count_decimal_places([*self.low, *self.high, *extra_offsets])

    @cached_property
    def _arrays(self) -> _IntervalArrays:
        return _IntervalArrays(np.array(self.cuts), np.array(self.low), np.array(self.high))

    def compute_bounds(
        self,
        min_total: FloatArray,
        max_total: FloatArray,
        decimal_places: int,
        widening: FloatArray | None = None,
    ) -> FloatArray:
        """Return the lower bound for `min_total` and the upper bound for `max_total`.

        Parameters
        ----------
        min_total, max_total : ndarray of shape (n_records,)
            The range of each record's total. They are equal if all its values are known.
        decimal_places : int
            The decimal places of the totals.
        widening : ndarray of shape (2, n_records), optional
            The sums of the `widenings` that apply to each record.

        Returns
        -------
        ndarray of shape (2, n_records)
        """
        arrays = self._arrays
        lower = min_total + arrays.low_offsets[arrays.cuts.searchsorted(min_total, "right")]
        upper = max_total + arrays.high_offsets[arrays.cuts.searchsorted(max_total, "right")]

        bounds = np.array([lower, upper])
        if widening is not None:
            bounds += widening
        bounds = bounds.round(max(decimal_places, self.decimal_places))
        return bounds.clip(*resolve_bounds(self.limits)) if self.limits else bounds


class RiskCurve(FrozenModel):
    """The probability of the flagged condition: 1 / (1 + exp(−(intercept + slope × total)))."""

    intercept: Number
    slope: Number

    def predict_probability(self, total: FloatArray) -> FloatArray:
        """Return the probability for each total."""
        log_odds_against = np.minimum(-self.intercept - self.slope * total, MAX_EXPONENT)
        odds_against: FloatArray = np.exp(log_odds_against)
        return 1 / (1 + odds_against)

    def predict_risks(self, totals: FloatArray) -> FloatArray:
        """Like `predict_probability`, with the shape (1, n_records)."""
        return self.predict_probability(totals)[None]

    def compute_risk_range(self, low: FloatArray, high: FloatArray, risk_index: int) -> FloatArray:
        """Return the extremes of the risk over each range of totals, of shape (2, n_records)."""
        finite_totals = np.array([low, high]).clip(-_MAX_TOTAL, _MAX_TOTAL)
        return np.sort(self.predict_probability(finite_totals), axis=0)
