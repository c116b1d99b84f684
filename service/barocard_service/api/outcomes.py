"""The body of `POST /v1/models/{name}/outcomes`, and its way into the log and the metrics."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import numpy as np

from barocard_scoring.schema.columns import resolve_bounds
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_service.api.json_parsing import read_json_records
from barocard_service.api.schemas import MAX_RECORDS
from barocard_service.asgi.request import Request
from barocard_service.asgi.request_ids import REQUEST_ID_PATTERN, get_request_second
from barocard_service.inference.predictor import Predictor
from barocard_service.inference.records import RecordBatch, make_validation_error, validate_records
from barocard_service.monitoring.outcomes import build_outcome_fields, record_outcomes
from barocard_service.prediction_log.entries import OutcomeEntry
from barocard_service.prediction_log.logger import PredictionLogger

MAX_CLOCK_SKEW = timedelta(hours=1)


async def accept_outcomes(
    request: Request, predictor: Predictor, prediction_logger: PredictionLogger | None
) -> int:
    """Read, store and count the request's outcomes, and return their number."""
    batch = await read_json_records(
        request, "outcomes", ("estimate", "measured"), ("request_id", "index", "interval")
    )
    estimates, measured = _parse_values(batch, predictor, is_log_on=bool(prediction_logger))
    intervals = _parse_intervals(batch)

    is_counted = np.ones(batch.record_count, bool)
    is_first: dict[int, bool] = {}
    try:
        if prediction_logger:
            is_counted[:] = False
            entries = _build_entries(request, predictor, batch, estimates, measured)
            latest_entries = _select_latest_entries(entries)
            await prediction_logger.store_outcomes(predictor.version.name, latest_entries, is_first)
            is_counted[:] = [entry is None for entry in entries]
    finally:
        # A retry will find these in the store, so they count now even if others have failed.
        is_counted[[position for position in is_first if is_first[position]]] = True
        is_counted &= ~np.isnan(estimates)
        record_outcomes(
            predictor.model,
            predictor.labels,
            request.client.name,
            estimates[is_counted],
            measured[is_counted],
            intervals[is_counted],
        )
    return batch.record_count


def _parse_values(
    batch: RecordBatch, predictor: Predictor, is_log_on: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the estimates and the measurements.

    An outcome that the log stores may have a null estimate, which is returned as NaN.
    """
    estimate_cells, measured_cells = batch.columns
    is_null = [
        is_log_on and cell is None and request_id not in (..., None)
        for cell, request_id in zip(estimate_cells, batch.extra_columns["request_id"], strict=True)
    ]

    # The validator rejects every null, so an allowed one is validated as the lowest valid estimate.
    fields = build_outcome_fields(predictor.model, predictor.bounds)
    placeholder, _ = resolve_bounds(fields[0].limits)
    pairs = zip(estimate_cells, is_null, strict=True)
    filled_cells = [placeholder if is_allowed else cell for cell, is_allowed in pairs]
    filled_batch = replace(batch, columns=[filled_cells, measured_cells])

    validator = FeatureValidator(fields, {}, reject_unknown=True)
    (estimates, measured), _ = validate_records(filled_batch, fields, validator)
    return np.where(is_null, np.nan, estimates), measured


def _parse_intervals(batch: RecordBatch) -> FloatArray:
    """Return the served intervals, of shape (outcomes, 2), with NaN where none was sent."""
    intervals = np.full((batch.record_count, 2), np.nan)
    for position, cell in enumerate(batch.extra_columns["interval"]):
        if cell in (..., None):
            continue
        try:
            low, high = msgspec.convert(cell, tuple[float, float])
        except msgspec.ValidationError:
            raise _make_error(position, "interval", "must be two numbers, or null") from None
        if low > high:
            raise _make_error(position, "interval", "must have its lower bound first")
        intervals[position] = low, high
    return intervals


def _build_entries(
    request: Request,
    predictor: Predictor,
    batch: RecordBatch,
    estimates: FloatArray,
    measured: FloatArray,
) -> list[OutcomeEntry | None]:
    """Return an entry for each outcome that names its prediction, and None for the others."""
    now = datetime.now(UTC)
    target = predictor.model.target_feature
    names = zip(batch.extra_columns["request_id"], batch.extra_columns["index"], strict=True)
    entries: list[OutcomeEntry | None] = []
    for position, (request_id, index) in enumerate(names):
        if request_id in (..., None):
            entries.append(None)
            continue
        index = 0 if index in (..., None) else index
        _check_prediction_name(position, request_id, index, now)
        value = float(measured[position])
        entry = OutcomeEntry(
            request_id=request_id,
            index=index,
            time=now,
            key=request.client.name,
            target=target.name,
            estimate=None if np.isnan(estimates[position]) else float(estimates[position]),
            measured=target.levels[int(value)] if target.levels else value,
        )
        entries.append(entry)
    return entries


def _check_prediction_name(position: int, request_id: Any, index: Any, now: datetime) -> None:
    is_well_formed = type(request_id) is str and REQUEST_ID_PATTERN.fullmatch(request_id)
    # An id from the future would escape deletion by age.
    if not is_well_formed or get_request_second(request_id) > (now + MAX_CLOCK_SKEW).timestamp():
        raise _make_error(position, "request_id", "must be the X-Request-ID of a response")
    if type(index) is not int or not 0 <= index < MAX_RECORDS:
        raise _make_error(position, "index", f"must be an integer in [0, {MAX_RECORDS - 1}]")


def _select_latest_entries(entries: list[OutcomeEntry | None]) -> dict[int, OutcomeEntry]:
    """Return the last entry for each prediction, by its position in the request."""
    latest: dict[tuple[str, int], tuple[int, OutcomeEntry]] = {}
    for position, entry in enumerate(entries):
        if entry is None:
            continue
        _, previous = latest.get((entry.request_id, entry.index), (position, entry))
        if previous.estimate != entry.estimate:
            cause = "names the same prediction as an earlier outcome that has another estimate"
            raise _make_error(position, "index", cause)
        latest[entry.request_id, entry.index] = position, entry
    return dict(latest.values())


def _make_error(position: int, field: str, predicate: str) -> Exception:
    error = {"index": position, "field": field, "cause": f"{field} {predicate}"}
    return make_validation_error([error], 1)
