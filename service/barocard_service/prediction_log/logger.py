"""Turn predictions and outcomes into entries of the prediction log."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from time import time_ns
from typing import Any, cast
from weakref import WeakKeyDictionary

from msgspec import Raw, json

from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore
from barocard_scoring.errors import BarocardError
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.predictions.record import DETAIL_FIELDS
from barocard_service.asgi.request_ids import get_request_second
from barocard_service.errors import TooLargeError, UnavailableError
from barocard_service.inference.predictor import Predictor, RequestContext
from barocard_service.inference.records import RecordBatch
from barocard_service.monitoring import metrics
from barocard_service.prediction_log.encryption import Recipient, encrypt_lines, parse_recipients
from barocard_service.prediction_log.entries import (
    OutcomeEntry,
    PredictionEntry,
    PredictionSummary,
    SegmentHeader,
    ShadowEntry,
)
from barocard_service.prediction_log.layout import LogKey, ObjectKind
from barocard_service.prediction_log.writer import LogWriter, SegmentGroup
from barocard_service.settings import MIB, ServiceSettings, logger

OUTCOME_THREAD_COUNT = 16
MAX_SHADOW_BUFFER_FRACTION = 0.5  # the rest is kept for what was served

_ENCODER = json.Encoder()
_HEADER_LINES = WeakKeyDictionary[Predictor, bytes]()
_PROBE_KEY = ".write-test"


class PredictionLogger:
    """The write side of the log. It has public keys only, so it cannot read what it wrote."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._store, self._recipients = _parse_settings(settings)
        self._writer = LogWriter(self._store, self._recipients, settings.log_buffer_mb * MIB)
        self._outcome_pool = ThreadPoolExecutor(OUTCOME_THREAD_COUNT, "outcomes")

    def log_request(
        self,
        predictor: Predictor,
        batch: RecordBatch,
        context: RequestContext,
        predictions: Predictions,
    ) -> None:
        """Buffer an entry, or raise `ServiceError`, so that no prediction is served unlogged."""
        if context.options.detail:
            predictions = predictions.without_outputs(DETAIL_FIELDS)
        entry = PredictionEntry[Any](
            request_id=context.request_id,
            time=datetime.now(UTC),
            key=context.options.client_name,
            columns=batch.columns,
            predictions=cast(Any, Raw(predictions.to_json())),
            is_trial=not context.options.monitor,
            traceparent=context.traceparent,
        )
        if batch.images:
            entry.image_sha256 = [
                image.sha256 for image in batch.images if isinstance(image, PreprocessedImage)
            ]
        line = _encode_line(entry)
        if self._writer.append(
            _get_group(predictor, ObjectKind.PREDICTION, context.request_id), line
        ):
            return

        if len(line) > self._writer.max_bytes:
            max_mib = self._writer.max_bytes // MIB
            raise TooLargeError(f"the log entry would exceed {max_mib} MiB: send fewer records")
        raise _make_unavailable_error()

    def log_shadow_predictions(
        self,
        shadow: Predictor,
        request_id: str,
        first_index: int,
        predictions: list[PredictionSummary | None],
    ) -> None:
        """Buffer an entry, unless the buffer is filling up."""
        line = _encode_line(ShadowEntry(request_id, first_index, predictions))
        group = _get_group(shadow, ObjectKind.SHADOW, request_id)
        self._writer.append(group, line, MAX_SHADOW_BUFFER_FRACTION)

    async def store_outcomes(
        self, model: str, outcomes: Mapping[int, OutcomeEntry], is_first: dict[int, bool]
    ) -> None:
        """Store `outcomes` durably, and set `is_first` by position for each that is stored.

        Raise `UnavailableError` if the store fails. `is_first` then covers those that were stored.
        """
        loop = asyncio.get_running_loop()
        remaining = iter(outcomes.items())
        errors: list[StoreError] = []

        async def store_remaining() -> None:
            while not errors and (item := next(remaining, None)):
                position, outcome = item
                try:
                    is_first[position] = await loop.run_in_executor(
                        self._outcome_pool, self._store_outcome, model, outcome
                    )
                except StoreError as error:
                    errors.append(error)

        await asyncio.gather(*(store_remaining() for _ in range(OUTCOME_THREAD_COUNT)))
        if errors:
            metrics.LOG_WRITE_ERRORS.inc()
            logger.error("%s", errors[0])
            raise _make_unavailable_error()

    def close(self) -> None:
        """Close the writer, which first stores the buffered entries."""
        self._writer.close()

    def _store_outcome(self, model: str, outcome: OutcomeEntry) -> bool:
        """Return whether this is the record's first outcome, on any worker.

        A later one may be a retry or a correction. The first is unreadable here, so both are kept.
        """
        content = encrypt_lines([_encode_line(outcome)], self._recipients)
        first_key = LogKey.for_outcome(model, outcome.request_id, outcome.index)
        if self._store.create(str(first_key), content):
            return True
        revision_key = LogKey.for_outcome(model, outcome.request_id, outcome.index, time_ns())
        self._store.write(str(revision_key), content)
        return False


def validate_log_settings(settings: ServiceSettings) -> None:
    """Raise `BarocardError` if the variables are invalid, or a directory cannot be written."""
    if not settings.prediction_log and not settings.log_recipient:
        return
    store, _ = _parse_settings(settings)
    if not store.is_remote:  # S3 may be down for a moment, which the buffer covers
        store.write(_PROBE_KEY, b"")
        store.delete(_PROBE_KEY)


def _parse_settings(settings: ServiceSettings) -> tuple[ObjectStore, list[Recipient]]:
    if not settings.prediction_log or not settings.log_recipient:
        raise BarocardError(
            "set both BAROCARD_PREDICTION_LOG and BAROCARD_LOG_RECIPIENT, or neither. "
            "`barocard log keygen FILE` prints a recipient"
        )
    recipients = parse_recipients(settings.log_recipient)
    return ObjectStore(settings.prediction_log, "prediction log"), recipients


def _encode_line(entry: Any) -> bytes:
    return _ENCODER.encode_lines((entry,))


def _get_group(predictor: Predictor, kind: ObjectKind, request_id: str) -> SegmentGroup:
    version = predictor.version
    second = get_request_second(request_id)
    if predictor not in _HEADER_LINES:
        _HEADER_LINES[predictor] = _encode_line(SegmentHeader.from_model(version, predictor.model))
    header_line = _HEADER_LINES[predictor]
    return SegmentGroup(version.name, version.checksum, header_line, kind, second)


def _make_unavailable_error() -> UnavailableError:
    detail = "the prediction log cannot be written: try again shortly"
    return UnavailableError(detail, cause="log_unavailable")
