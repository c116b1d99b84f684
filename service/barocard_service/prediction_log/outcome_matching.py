"""Decide which outcome is a record's label. A worker cannot, since it cannot read the log."""

from collections.abc import Iterable, Iterator, Sequence
from math import isclose
from typing import NamedTuple

from barocard_service.prediction_log.entries import OutcomeEntry, PredictionSummary

FLOAT32_TOLERANCE = 1e-6
MAX_DECIMAL_PLACES = 15


class UnmatchedOutcome(NamedTuple):
    """An outcome that is not a label. It holds no patient value."""

    request_id: str
    record_index: int
    cause: str

    def __str__(self) -> str:
        name = f"request {self.request_id}, index {self.record_index}"
        return f"the outcome for {name}, {self.cause}"


def apply_withdrawals(outcomes: Iterable[OutcomeEntry]) -> list[OutcomeEntry]:
    """Return one record's outcomes that still stand, from all of them in order of time.

    A withdrawal removes the earlier outcomes with its estimate or, if it has none, all of them.
    """
    remaining: list[OutcomeEntry] = []
    for outcome in outcomes:
        if outcome.measured is not None:
            remaining.append(outcome)
        elif outcome.estimate is None:
            remaining.clear()
        else:
            remaining = [item for item in remaining if item.estimate != outcome.estimate]
    return remaining


def find_mismatch(
    outcome: OutcomeEntry, target: str, predictions: Sequence[PredictionSummary | None]
) -> str | None:
    """Return why `outcome` does not belong to the record that it names, or None if it does.

    `predictions` are those of the whole request, with None for an erased record.
    """
    if outcome.target != target:
        return "is of another target than the prediction"
    if outcome.index is None and len(predictions) > 1:
        candidates = _iter_candidates(outcome.estimate, predictions)
        if next(candidates, None) != 0 or next(candidates, None) is not None:
            return "has no index, and its estimate does not single out the request's first record"
        return None

    prediction = predictions[outcome.record_index]
    assert prediction
    if outcome.estimate is None or is_same_estimate(outcome.estimate, prediction.estimate):
        return None
    return "has another estimate than the prediction"


def _iter_candidates(
    sent_estimate: float | None, predictions: Sequence[PredictionSummary | None]
) -> Iterator[int]:
    """Yield the records that may have had `sent_estimate`."""
    for index, prediction in enumerate(predictions):
        if prediction and is_same_estimate(sent_estimate, prediction.estimate):
            yield index


def is_same_estimate(sent_estimate: float | None, logged_estimate: float | None) -> bool:
    """Allow for a client that stored the estimate with fewer decimals, or in single precision."""
    if sent_estimate is None or logged_estimate is None:
        return sent_estimate is logged_estimate
    if isclose(sent_estimate, logged_estimate, rel_tol=FLOAT32_TOLERANCE):
        return True
    decimal_places = next(
        (
            count
            for count in range(MAX_DECIMAL_PLACES)
            if round(sent_estimate, count) == sent_estimate
        ),
        MAX_DECIMAL_PLACES,
    )
    return bool(
        abs(sent_estimate - logged_estimate) <= 0.5 * 10**-decimal_places * (1 + FLOAT32_TOLERANCE)
    )
