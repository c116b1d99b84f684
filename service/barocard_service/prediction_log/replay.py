"""Find one logged request, and score its records again."""

from math import isclose
from typing import Any

from msgspec import json

from barocard_registry.errors import NotFoundError, RegistryError
from barocard_registry.registry import Registry
from barocard_scoring.errors import BarocardError
from barocard_scoring.models.card import Card
from barocard_scoring.predictions.inference import infer
from barocard_scoring.schema.parsing import extract_columns, parse_columns
from barocard_service.asgi.request_ids import (
    PREDICTION_ID_PATTERN,
    REQUEST_ID_PATTERN,
    get_request_second,
)
from barocard_service.prediction_log.reader import PredictionLog
from barocard_service.prediction_log.records import LoggedRecord, ReadReport, join_records

type JsonObject = dict[str, Any]


def replay_request(log: PredictionLog, registry: Registry, request_id: str) -> JsonObject:
    """Describe a past request, and compare a card's logged predictions with new ones.

    Parameters
    ----------
    log : PredictionLog
        The log, with its private keys.
    registry : Registry
        The registry with the version that served the request.
    request_id : str
        The response's `X-Request-ID`, or the `prediction_id` of one of its records.

    Returns
    -------
    dict
        The output of `barocard log replay --json`. `agrees` is None for an image model, since the
        log has no pixels.
    """
    if match := PREDICTION_ID_PATTERN.fullmatch(request_id):
        request_id = match["request_id"]
    logged_records = _find_records(log, request_id)
    header, entry = logged_records[0].request.header, logged_records[0].request.entry
    records = [record.describe() for record in logged_records]

    agrees = None
    if not header.takes_image:
        card = _load_card(registry, f"{header.model}@{header.version}", header.checksum)
        for record, replayed in zip(records, _score_again(card, records), strict=True):
            record["differences"] = {
                name: value
                for name, value in replayed.items()
                if not _is_equal(value, record["prediction"].get(name))
            }
        agrees = not any(record["differences"] for record in records)

    return {
        "request_id": request_id,
        "time": entry.time.isoformat(timespec="milliseconds"),
        "key": entry.key,
        "traceparent": entry.traceparent or None,
        "trial": entry.is_trial,
        "model": header.model,
        "version": header.version,
        "checksum": header.checksum,
        "agrees": agrees,
        "records": records,
    }


def _find_records(log: PredictionLog, request_id: str) -> list[LoggedRecord]:
    if not REQUEST_ID_PATTERN.fullmatch(request_id):
        raise BarocardError("the id must be a prediction_id, or the X-Request-ID of a response")
    report = ReadReport()
    for model in log.list_models():
        keys = log.list_keys_of_second(model, get_request_second(request_id))
        records = join_records(log, model, keys, report)
        if request_records := [record for record in records if record.key[0] == request_id]:
            return request_records
    if report.gaps:
        raise BarocardError(f"request {request_id} cannot be read: {report.gaps[0]}")
    raise NotFoundError(
        f"{log.location} has no request {request_id}: it was rejected, or its entry has expired, "
        "been erased or been lost"
    )


def _load_card(registry: Registry, reference: str, checksum: str) -> Card:
    version = registry.resolve(reference)
    if version.checksum != checksum:
        raise RegistryError(
            f"{reference} in {registry.location} is not the model that served the request, "
            f"whose checksum is {checksum}"
        )
    card = registry.load(version)
    assert isinstance(card, Card)
    return card


def _score_again(card: Card, records: list[JsonObject]) -> list[JsonObject]:
    """Return each record's prediction as JSON, without the messages, whose wording may change."""
    names = [feature.name for feature in card.features]
    columns = extract_columns(names, [record["fields"] for record in records])
    values = parse_columns(card.features, columns, len(records))
    return [
        {name: value for name, value in fields.items() if name not in ("warnings", "notes")}
        for fields in json.decode(infer(card, values).to_json())
    ]


def _is_equal(replayed: object, logged: object) -> bool:
    """Allow for a probability's last bits, which depend on the CPU."""
    if isinstance(replayed, float) and isinstance(logged, float):
        return isclose(replayed, logged, rel_tol=1e-12)
    if isinstance(replayed, dict) and isinstance(logged, dict) and replayed.keys() == logged.keys():
        return all(_is_equal(replayed[name], logged[name]) for name in replayed)
    if isinstance(replayed, list) and isinstance(logged, list) and len(replayed) == len(logged):
        return all(map(_is_equal, replayed, logged, strict=True))
    return replayed == logged
