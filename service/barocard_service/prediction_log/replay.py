"""Find one logged request, and score its records again."""

from math import isclose
from typing import Any

from msgspec import json, to_builtins

from barocard_registry.errors import NotFoundError, RegistryError
from barocard_registry.registry import Registry
from barocard_scoring.errors import BarocardError
from barocard_scoring.models.card import Card
from barocard_scoring.predictions.inference import infer
from barocard_scoring.schema.parsing import parse_columns
from barocard_service.asgi.request_ids import REQUEST_ID_PATTERN, get_request_second
from barocard_service.prediction_log.entries import PredictionEntry
from barocard_service.prediction_log.reader import PredictionLog, Segment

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
        The response's `X-Request-ID`.

    Returns
    -------
    dict
        The output of `barocard log replay --json`. `agrees` is None for an image model, since the
        log has no pixels.
    """
    segment, entry = _find_request(log, request_id)
    header = segment.header
    records = [_describe_record(segment, entry, index) for index in range(len(entry.predictions))]

    agrees = None
    if not header.takes_image:
        card = _load_card(registry, f"{header.model}@{header.version}", header.checksum)
        for record, replayed in zip(records, _score_again(card, entry), strict=True):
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


def _find_request(
    log: PredictionLog, request_id: str
) -> tuple[Segment[JsonObject], PredictionEntry[JsonObject]]:
    if not REQUEST_ID_PATTERN.fullmatch(request_id):
        raise BarocardError("REQUEST_ID must be the X-Request-ID header of a response")
    for model in log.list_models():
        keys = log.list_keys_of_second(model, get_request_second(request_id))
        for segment in log.iter_segments(keys, dict[str, Any]):
            for entry in segment.entries:
                if entry.request_id == request_id:
                    return segment, entry
    raise NotFoundError(
        f"{log.location} has no request {request_id}: only requests that were scored are logged"
    )


def _describe_record(
    segment: Segment[JsonObject], entry: PredictionEntry[JsonObject], index: int
) -> JsonObject:
    names = [feature.name for feature in segment.header.parsed_features]
    outcome = segment.later_events.outcomes.get((entry.request_id, index))
    shadow = segment.later_events.shadow_predictions.get((entry.request_id, index))
    return {
        "index": index,
        "fields": {name: cells[index] for name, cells in zip(names, entry.columns, strict=True)},
        "image_sha256": entry.image_sha256[index] if entry.image_sha256 else None,
        "prediction": entry.predictions[index],
        "shadow": shadow and {"version": shadow.version} | to_builtins(shadow.prediction),
        "measured": outcome.measured if outcome else None,
    }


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


def _score_again(card: Card, entry: PredictionEntry[JsonObject]) -> list[JsonObject]:
    """Return each record's prediction as JSON, without the messages, whose wording may change."""
    values = parse_columns(card.features, entry.columns, len(entry.predictions))
    return [
        {name: value for name, value in fields.items() if name not in ("warnings", "notes")}
        for fields in json.decode(infer(card, values).to_json())
    ]


def _is_equal(replayed: object, logged: object) -> bool:
    """Allow for a probability's last bits, which depend on the CPU."""
    if isinstance(replayed, float) and isinstance(logged, float):
        return isclose(replayed, logged, rel_tol=1e-12)
    return replayed == logged
