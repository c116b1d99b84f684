"""Fit the table of risks of a score for a time to an event, or for ordered classes."""

from math import ceil, floor

import numpy as np

from barocard_scoring.models.card import Card
from barocard_scoring.models.risk import MAX_TABLE_ROWS, RiskTable
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.outcomes import get_prognostic_outcome

MIN_RISK = 0.0001  # no risk is stated as a certainty


def list_table_scores(card: Card, totals: FloatArray, step: float = 1) -> FloatArray:
    """Return multiples of `step` that span every total of `card`, or else the given `totals`."""
    low, high = np.where(np.isfinite(card.bounds), card.bounds, [totals.min(), totals.max()])
    step *= max(1, ceil((high - low) / step / (MAX_TABLE_ROWS - 2)))
    return (np.arange(floor(low / step + 1e-9), floor(high / step + 1e-9) + 1) * step).round(12)


def fit_risk_table(
    card: Card, validation: ValidationPredictions, scores: FloatArray, slope: float
) -> Card:
    """Return `card` with the risks of each of `scores`.

    `slope` is the log hazard ratio or log odds ratio of one point. The baseline risk is fitted to
    the rows of `validation`.
    """
    outcome, y = get_prognostic_outcome(card), validation.cohort.y
    row_indices = (scores.searchsorted(validation.fitted, "right") - 1).clip(0)
    risks = outcome.build_regression(y).predict_risks(slope * scores[row_indices], slope * scores)
    risks = risks.clip(MIN_RISK, 1 - MIN_RISK)
    risks = np.where(abs(risks - 0.5) < 0.49, risks.round(3), risks.round(4))  # finer within 1%
    at_risk = [outcome.count_at_risk(y[row_indices == index]) for index in range(len(scores))]

    table = RiskTable(table=np.c_[scores, risks].tolist(), at_risk=tuple(filter(None, at_risk)))
    return card.model_copy(update={"risk": table})
