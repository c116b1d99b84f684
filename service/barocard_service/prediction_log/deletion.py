"""Remove entries from the log: one patient's by erasure, and old ones by expiry."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from math import ceil
from typing import Any

from msgspec import json

from barocard_registry.errors import NotFoundError
from barocard_service.asgi.request_ids import get_request_second
from barocard_service.prediction_log.encryption import UnreadableSegmentError
from barocard_service.prediction_log.entries import OutcomeEntry, PredictionEntry, ShadowEntry
from barocard_service.prediction_log.layout import (
    ERASED_MARKER,
    EXPIRIES,
    MANIFESTS,
    MARKERS,
    SegmentKey,
    SegmentKind,
    get_marker_key,
)
from barocard_service.prediction_log.reader import (
    CONCURRENT_REQUEST_COUNT,
    Gap,
    PredictionLog,
    Segment,
)
from barocard_service.prediction_log.records import LoggedRecord, ReadReport, find_patient_records
from barocard_service.prediction_log.reencryption import replace_lines


@dataclass
class _Selection:
    """What to erase from the segments of one second."""

    indices: dict[str, set[int]] = field(default_factory=dict)
    """The records, by request id."""
    outcomes: list[OutcomeEntry] = field(default_factory=list)
    """Those that match no record, and may have been meant for an erased one."""


@dataclass
class ErasurePlan:
    """What the log holds of one patient."""

    records: list[LoggedRecord]
    report: ReadReport


def plan_erasure(log: PredictionLog, patient_id: str) -> ErasurePlan:
    """Find a patient's records in every model. It reads the whole log, and changes nothing."""
    models = log.list_models()
    if not models:
        raise NotFoundError(f"the prediction log {log.location} is empty: check its location")
    report = ReadReport()
    return ErasurePlan(find_patient_records(log, models, patient_id, report), report)


def erase_records(log: PredictionLog, plan: ErasurePlan) -> list[Gap]:
    """Rewrite the segments that hold `plan`'s records, and return those that could not be read.

    Servers never change a segment, and each one is replaced atomically, so an interruption loses
    nothing. The record that carries the patient's id goes last, so a second run finds what is left.
    That run also removes what reached the log after an earlier erasure of any patient.
    """
    record_keys = [(record.request.header.model, record.key) for record in plan.records]
    selections = defaultdict[int, _Selection](_Selection)
    for model, (request_id, index) in record_keys + plan.report.incomplete_erasures:
        log.store.write(get_marker_key(model, request_id, index), ERASED_MARKER)
        selections[get_request_second(request_id)].indices.setdefault(request_id, set()).add(index)
    for record in plan.records:
        second = get_request_second(record.request.entry.request_id)
        selections[second].outcomes += record.unmatched_outcomes

    gaps = []
    models = log.list_models()
    for second, selection in selections.items():
        for key in _iter_keys_to_erase(log, models, second):
            try:
                _erase_from_segment(log, key, selection)
            except UnreadableSegmentError as error:
                gaps.append(Gap(key.path, str(error)))
    log.store.delete_temporary_files("")
    return gaps


def delete_before(log: PredictionLog, model: str, cutoff: datetime) -> int:
    """Delete the requests that arrived before `cutoff`, and return the number of their segments."""
    expiry = ceil(cutoff.timestamp())
    last_day = cutoff.astimezone(UTC).date()
    # The expiry is recorded first, so that no reader takes a deleted segment for a gap.
    if expiry > log.read_expiry(model):
        earlier_paths = log.store.list_keys(f"{model}/{EXPIRIES}")
        log.store.write(f"{model}/{EXPIRIES}/{expiry}", b"")
        _delete_objects(log, earlier_paths)

    keys = log.iter_keys(model, last_day=last_day)
    segment_count = _delete_objects(log, (key.path for key in keys if key.second < expiry))
    markers = _iter_paths(log, f"{model}/{MARKERS}", last_day)
    _delete_objects(
        log, (path for path in markers if get_request_second(path.rpartition("/")[2]) < expiry)
    )
    _delete_objects(log, _iter_paths(log, f"{model}/{MANIFESTS}", last_day - timedelta(days=1)))
    for day in log.list_days(model, date.min, last_day):
        log.store.delete_temporary_files(f"{model}/{day}")
    return segment_count


def _iter_keys_to_erase(log: PredictionLog, models: list[str], second: int) -> Iterator[SegmentKey]:
    """Yield a second's segments with the predictions last, then any that servers added since.

    They are those of every model, since a client may have sent an outcome to the wrong one.
    """

    def list_keys() -> set[SegmentKey]:
        return {key for model in models for key in log.list_keys_of_second(model, second)}

    keys = list_keys()
    yield from sorted(keys, key=lambda key: (key.kind == SegmentKind.PREDICTION, key))
    yield from list_keys() - keys


def _erase_from_segment(log: PredictionLog, key: SegmentKey, selection: _Selection) -> None:
    """Retry if another erasure changes the segment first, so that neither undoes the other."""
    while (content := log.store.read(key.path)) is not None:
        segment = log.decode_segment(key, content)
        entry_lines = list(_iter_remaining_lines(segment, selection))
        if entry_lines == segment.entry_lines:
            return
        lines = [segment.header_line, *entry_lines] if segment.header_line else entry_lines
        if log.store.replace(key.path, content, replace_lines(content, lines, log.identities)):
            return


def _iter_remaining_lines(segment: Segment, selection: _Selection) -> Iterator[bytes]:
    for entry, line in zip(segment.entries, segment.entry_lines, strict=True):
        erased_indices = selection.indices.get(entry.request_id)
        if not erased_indices:
            yield line
        elif segment.key.kind == SegmentKind.PREDICTION:
            yield _erase_predictions(line, erased_indices)
        elif segment.key.kind == SegmentKind.SHADOW:
            yield _erase_shadow_predictions(entry, erased_indices)
        elif entry.record_index not in erased_indices and entry not in selection.outcomes:
            yield line


def _erase_predictions(line: bytes, indices: set[int]) -> bytes:
    """An erased record becomes null, so that the others keep the indices that outcomes name."""
    entry = json.decode(line, type=PredictionEntry[Any])
    entry.columns = [_replace_with_null(cells, indices) for cells in entry.columns]
    entry.predictions = _replace_with_null(entry.predictions, indices)
    entry.image_sha256 = _replace_with_null(entry.image_sha256, indices)
    if not any(entry.predictions):
        entry.traceparent = ""  # the client's traces may tell whose request it was
    return json.encode(entry) + b"\n"


def _erase_shadow_predictions(entry: ShadowEntry, indices: set[int]) -> bytes:
    entry.predictions = _replace_with_null(entry.predictions, indices, entry.first_index)
    return json.encode(entry) + b"\n"


def _replace_with_null[T](items: Iterable[T], indices: set[int], start: int = 0) -> list[T | None]:
    return [None if index in indices else item for index, item in enumerate(items, start)]


def _iter_paths(log: PredictionLog, prefix: str, last_day: date) -> Iterator[str]:
    for day in log.list_days(prefix, date.min, last_day):
        yield from log.store.list_keys(f"{prefix}/{day}")


def _delete_objects(log: PredictionLog, paths: Iterable[str]) -> int:
    with ThreadPoolExecutor(CONCURRENT_REQUEST_COUNT) as pool:
        deletions = pool.map(log.store.delete, paths, buffersize=CONCURRENT_REQUEST_COUNT)
        return sum(1 for _ in deletions)
