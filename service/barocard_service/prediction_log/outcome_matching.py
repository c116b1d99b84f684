"""Decide which outcome is a record's label. A worker cannot, since it cannot read the log."""

from collections.abc import Iterable, Sequence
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
    # A withdrawal applies to the record that it names, with or without an index.
    if outcome.index is None and len(predictions) > 1 and outcome.measured is not None:
        # An erased record may have had any estimate, so it can never be ruled out.
        if None in predictions or _find_candidates(outcome, predictions) != [0]:
            return "has no index, and its estimate does not single out the request's first record"
        return None

    prediction = predictions[outcome.record_index]
    assert prediction
    if outcome.estimate is None or _is_same_estimate(outcome.estimate, prediction.estimate):
        return None
    return "has another estimate than the prediction"


def may_belong_to(
    outcome: OutcomeEntry, index: int, predictions: Sequence[PredictionSummary | None]
) -> bool:
    """Return whether an unmatched `outcome` may have been meant for the record at `index`."""
    return index in (_find_candidates(outcome, predictions) or [outcome.record_index])


def _find_candidates(
    outcome: OutcomeEntry, predictions: Sequence[PredictionSummary | None]
) -> Sequence[int]:
    """Return the indices of the records that `outcome`'s estimate does not rule out."""
    if outcome.estimate is None:
        return range(len(predictions)) if outcome.index is None else [outcome.index]
    return [
        index
        for index, prediction in enumerate(predictions)
        if prediction and _is_same_estimate(outcome.estimate, prediction.estimate)
    ]


def _is_same_estimate(sent_estimate: float, logged_estimate: float | None) -> bool:
    """Allow for a client that stored the estimate with fewer decimals, or in single precision."""
    if logged_estimate is None:
        return False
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
