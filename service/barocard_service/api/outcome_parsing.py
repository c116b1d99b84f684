"""The body of `POST /v1/models/{name}/outcomes`."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf, isfinite, nan
from typing import Any

import msgspec

from barocard_scoring.schema.columns import Feature, resolve_bounds
from barocard_scoring.schema.validation import FeatureValidator
from barocard_service.api.json_parsing import read_json_records
from barocard_service.api.schemas import MAX_RECORDS
from barocard_service.asgi.request import Request
from barocard_service.asgi.request_ids import (
    PREDICTION_ID_PATTERN,
    REQUEST_ID_PATTERN,
    get_request_second,
)
from barocard_service.errors import InvalidRecordsError
from barocard_service.inference.predictor import Predictor
from barocard_service.inference.records import RecordBatch, make_validation_error, validate_records
from barocard_service.monitoring.outcomes import build_outcome_fields

MAX_CLOCK_SKEW_SECONDS = 3600

_VALUE_FIELDS = "estimate", "measured"
_OTHER_FIELDS = "prediction_id", "request_id", "index", "interval", "withdrawn", "status", "time"


@dataclass(slots=True)
class Outcome:
    """One outcome of a request. `parse_measurements` sets its values."""

    position: int
    """Its index in the request's `outcomes`."""
    cells: dict[str, Any]
    """The fields that were sent, and are not null."""
    request_id: str = ""
    """Empty if it names no prediction."""
    index: int | None = None
    is_stored: bool = False
    is_withdrawal: bool = False
    interval: tuple[float, float] = nan, nan
    estimate: float | None = None
    measured: float | None = None
    """A number, or the index of a class or status."""
    time: float | None = None
    """The follow-up time, for a time-to-event model."""

    @property
    def id_field(self) -> str:
        """The field that names the request."""
        return "prediction_id" if "prediction_id" in self.cells else "request_id"

    @property
    def index_field(self) -> str:
        """The field that names the record."""
        return "prediction_id" if "prediction_id" in self.cells else "index"


async def read_outcomes(request: Request, is_log_on: bool) -> tuple[RecordBatch, list[Outcome]]:
    """Read the body, and validate the fields that depend on no version."""
    batch = await read_json_records(request, "outcomes", _VALUE_FIELDS, _OTHER_FIELDS)
    columns = dict(zip(_VALUE_FIELDS, batch.columns, strict=True)) | batch.extra_columns
    outcomes = []
    for position, row in enumerate(zip(*columns.values(), strict=True)):
        pairs = zip(columns, row, strict=True)
        outcome = Outcome(position, {name: cell for name, cell in pairs if cell not in (..., None)})
        _parse_prediction_name(outcome, is_log_on)
        outcome.is_stored = is_log_on and bool(outcome.request_id)
        _parse_withdrawal(outcome)
        _parse_interval(outcome)
        outcomes.append(outcome)
    return batch, outcomes


def parse_measurements(batch: RecordBatch, outcomes: list[Outcome], predictor: Predictor) -> None:
    """Validate and set the values of `outcomes`, which are those of `batch` for one version."""
    fields = build_outcome_fields(predictor.model, predictor.bounds)
    attributes = [field.name for field in fields]
    sent_columns = dict(zip(_VALUE_FIELDS, batch.columns, strict=True)) | batch.extra_columns
    if predictor.model.target.follow_up:  # its measurement is called a status
        pairs = zip(sent_columns["status"], sent_columns["measured"], strict=True)
        sent_columns["status"] = [other if cell is ... else cell for cell, other in pairs]
        fields[1] = fields[1].model_copy(update={"name": "status"})

    # Errors name positions in the request, so each other cell is replaced with a valid one.
    columns = [[_get_valid_cell(field)] * batch.record_count for field in fields]
    for field, cells in zip(fields, columns, strict=True):
        for outcome in _select_owners(outcomes, field.name):
            cells[outcome.position] = sent_columns[field.name][outcome.position]
    validator = FeatureValidator(fields, {}, reject_unknown=True)
    values, _ = validate_records(replace(batch, columns=columns), fields, validator)

    for attribute, numbers in zip(attributes, values.tolist(), strict=True):
        for outcome in _select_owners(outcomes, attribute):
            setattr(outcome, attribute, numbers[outcome.position])


def make_outcome_error(position: int, field: str, predicate: str) -> InvalidRecordsError:
    """Return the error for one field of the outcome at `position`."""
    error = {"index": position, "field": field, "cause": f"{field} {predicate}"}
    return make_validation_error([error], 1)


def _select_owners(outcomes: list[Outcome], field: str) -> list[Outcome]:
    """Return the outcomes that have `field`, or must have it. The log knows the estimate."""
    if field == "estimate":
        return [item for item in outcomes if field in item.cells or not item.is_stored]
    return [outcome for outcome in outcomes if not outcome.is_withdrawal]


def _get_valid_cell(field: Feature) -> float | str:
    if field.levels:
        return field.levels[0]
    low, high = resolve_bounds(field.limits)
    candidates = (low, high, min(max(low, 0), high), low + 1, high - 1)
    return next(
        cell for cell in candidates if isfinite(cell) and not field.is_unknown_code(f"{cell:g}")
    )


def _parse_prediction_name(outcome: Outcome, is_log_on: bool) -> None:
    cells, position = outcome.cells, outcome.position
    request_id, index = cells.get("request_id"), cells.get("index")
    if "prediction_id" in cells:
        match = PREDICTION_ID_PATTERN.fullmatch(str(cells["prediction_id"]))
        if not match or not _is_request_id(match["request_id"]):
            raise make_outcome_error(position, "prediction_id", "must be that of a prediction")
        if request_id not in (None, match["request_id"]) or index not in (
            None,
            int(match["index"]),
        ):
            raise make_outcome_error(position, "prediction_id", "contradicts request_id or index")
        request_id, index = match["request_id"], int(match["index"])
    elif not _is_request_id(request_id):
        if request_id is None or not is_log_on:
            return
        raise make_outcome_error(position, "request_id", "must be the X-Request-ID of a response")

    if index is not None and (type(index) is not int or not 0 <= index < MAX_RECORDS):
        predicate = f"must name a record by an integer in [0, {MAX_RECORDS - 1}]"
        raise make_outcome_error(position, outcome.index_field, predicate)
    outcome.request_id, outcome.index = str(request_id), index


def _is_request_id(cell: object) -> bool:
    """An id from the future would escape deletion by age."""
    if type(cell) is not str or not REQUEST_ID_PATTERN.fullmatch(cell):
        return False
    return get_request_second(cell) <= datetime.now(UTC).timestamp() + MAX_CLOCK_SKEW_SECONDS


def _parse_withdrawal(outcome: Outcome) -> None:
    is_withdrawal = outcome.cells.get("withdrawn", False)
    if type(is_withdrawal) is not bool:
        raise make_outcome_error(outcome.position, "withdrawn", "must be true or false")
    if is_withdrawal and not outcome.is_stored:
        predicate = "needs a prediction_id, and a server with the prediction log on"
        raise make_outcome_error(outcome.position, "withdrawn", predicate)
    outcome.is_withdrawal = is_withdrawal


def _parse_interval(outcome: Outcome) -> None:
    if "interval" not in outcome.cells:
        return
    try:
        low, high = msgspec.convert(outcome.cells["interval"], tuple[float | None, float | None])
    except msgspec.ValidationError:
        predicate = "must be two numbers, or null"
        raise make_outcome_error(outcome.position, "interval", predicate) from None
    outcome.interval = -inf if low is None else low, inf if high is None else high
    if outcome.interval[0] > outcome.interval[1]:
        raise make_outcome_error(outcome.position, "interval", "must have its lower bound first")
