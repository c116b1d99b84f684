"""Turn predictions and outcomes into entries of the prediction log."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

from msgspec import Raw, json

from barocard_registry.errors import StoreError
from barocard_scoring.errors import BarocardError
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.predictions.record import DETAIL_FIELDS
from barocard_service.asgi.request_ids import get_request_second
from barocard_service.errors import TooLargeError
from barocard_service.inference.predictor import Predictor, RequestContext
from barocard_service.inference.records import RecordBatch
from barocard_service.prediction_log import writer
from barocard_service.prediction_log.encryption import Recipient, parse_recipients
from barocard_service.prediction_log.entries import (
    ABSENT_CELL,
    OutcomeEntry,
    PredictionEntry,
    PredictionSummary,
    SegmentHeader,
    ShadowEntry,
)
from barocard_service.prediction_log.layout import ERASED_MARKER, SegmentKind, get_marker_key
from barocard_service.prediction_log.store import create_store
from barocard_service.prediction_log.writer import GroupCommitter, SegmentGroup, SegmentWriter
from barocard_service.settings import MIB, ServiceSettings

OUTCOME_THREAD_COUNT = 16
MAX_SHADOW_BUFFER_FRACTION = 0.5  # the rest is kept for predictions that a client waits for

_ENCODER = json.Encoder(enc_hook=lambda absent: ABSENT_CELL)  # `...` is all that JSON lacks


class _EncodedHeader(NamedTuple):
    line: bytes
    extra_names: Sequence[str]
    """The fields that follow the model's own features."""


@dataclass
class OutcomeReceipt:
    """What the log made of a request's outcomes, by their indices in that request."""

    first_indices: set[int] = field(default_factory=set)
    """Those that are the first for their prediction, on any worker."""
    erased_indices: set[int] = field(default_factory=set)
    """Those whose prediction has been erased. They are not stored."""


class PredictionLogger:
    """The write side of the log. It has public keys only, so it cannot read what it wrote."""

    def __init__(self, settings: ServiceSettings) -> None:
        recipients = _parse_recipients(settings)
        self.extra_field_names = _parse_field_names(settings)
        self._store = create_store(settings.prediction_log)
        self._writer = SegmentWriter(self._store, recipients)
        is_remote = self._store.is_remote
        thread_count = writer.S3_THREAD_COUNT if is_remote else writer.DIRECTORY_THREAD_COUNT
        self._committer = GroupCommitter(self._writer, thread_count)
        self._max_pending_bytes = settings.log_buffer_mb * MIB
        self._outcome_pool = ThreadPoolExecutor(OUTCOME_THREAD_COUNT, "outcomes")
        self._headers = WeakKeyDictionary[Predictor, dict[str, _EncodedHeader]]()

    async def log_request(
        self,
        predictor: Predictor,
        shadow: Predictor | None,
        batch: RecordBatch,
        context: RequestContext,
        predictions: Predictions,
    ) -> None:
        """Return once the request's entry is durable, or raise `ServiceError`."""
        header = self._get_header(predictor, shadow)
        line = _encode_request(batch, header.extra_names, context, predictions)
        if len(line) > self._max_pending_bytes:
            max_mib = self._max_pending_bytes // MIB
            raise TooLargeError(f"the log entry would exceed {max_mib} MiB: send fewer records")
        if self._committer.pending_bytes + len(line) > self._max_pending_bytes:
            raise writer.make_unavailable_error()

        second = get_request_second(context.request_id)
        group = SegmentGroup(predictor.version.name, second, SegmentKind.PREDICTION, header.line)
        await self._committer.append(group, line).wait()

    def log_shadow_predictions(
        self,
        shadow: Predictor,
        request_id: str,
        first_index: int,
        predictions: list[PredictionSummary | None],
    ) -> None:
        """Queue an entry, unless the store is behind. No client waits for it."""
        if self._committer.pending_bytes > MAX_SHADOW_BUFFER_FRACTION * self._max_pending_bytes:
            return
        second, header = get_request_second(request_id), self._get_header(shadow, None)
        group = SegmentGroup(shadow.version.name, second, SegmentKind.SHADOW, header.line)
        line = _encode_line(ShadowEntry(request_id, first_index, predictions))
        self._committer.append(group, line)

    async def store_outcomes(
        self, model: str, outcomes: Mapping[int, OutcomeEntry], receipt: OutcomeReceipt
    ) -> None:
        """Return once `outcomes` are durable, or raise `UnavailableError`.

        `receipt` is filled in either case, since a retry finds the markers that were created.
        """

        def create_marker(index: int) -> None:
            key = get_marker_key(model, outcomes[index].request_id, outcomes[index].record_index)
            if self._store.create(key, secrets.token_bytes(16)):
                receipt.first_indices.add(index)
            elif self._store.read(key) == ERASED_MARKER:
                receipt.erased_indices.add(index)

        def write_segment(second: int) -> None:
            group = SegmentGroup(model, second, SegmentKind.OUTCOME)
            self._writer.write(group, lines_by_second[second])

        await self._run_store_calls(create_marker, outcomes)
        lines_by_second = defaultdict[int, list[bytes]](list)
        for index, outcome in outcomes.items():
            if index not in receipt.erased_indices:
                second = get_request_second(outcome.request_id)
                lines_by_second[second].append(_encode_line(outcome))
        await self._run_store_calls(write_segment, lines_by_second)

    def close(self) -> None:
        """Write the manifests. Every entry that a client has waited for is already durable."""
        self._writer.close()

    def _get_header(self, predictor: Predictor, shadow: Predictor | None) -> _EncodedHeader:
        headers = self._headers.setdefault(predictor, {})
        shadow_checksum = shadow.version.checksum if shadow else ""
        if shadow_checksum not in headers:
            shadow_features = shadow.model.features if shadow else ()
            header = SegmentHeader.from_model(
                predictor.version, predictor.model, shadow_features, self.extra_field_names
            )
            extra_names = header.field_names[len(header.features) :]
            headers[shadow_checksum] = _EncodedHeader(_encode_line(header), extra_names)
        return headers[shadow_checksum]

    async def _run_store_calls(self, call: Callable[[int], None], items: Iterable[int]) -> None:
        """Run `call` for each item on the threads, up to the first failure."""
        remaining = iter(items)
        errors: list[Exception] = []

        async def run_remaining() -> None:
            while not errors and (item := next(remaining, None)) is not None:
                try:
                    async with asyncio.timeout(writer.COMMIT_TIMEOUT_SECONDS):
                        await asyncio.wrap_future(self._outcome_pool.submit(call, item))
                except (StoreError, TimeoutError) as error:
                    errors.append(error)

        await asyncio.gather(*(run_remaining() for _ in range(OUTCOME_THREAD_COUNT)))
        if errors:
            self._writer.report_failure(errors[0])
            raise writer.make_unavailable_error()


def validate_log_settings(settings: ServiceSettings) -> None:
    """Raise `BarocardError` if the variables are invalid, or a directory cannot be written."""
    if settings.prediction_log or settings.log_recipient:
        _parse_recipients(settings)
        _parse_field_names(settings)
        create_store(settings.prediction_log)


def _parse_recipients(settings: ServiceSettings) -> list[Recipient]:
    if not settings.prediction_log or not settings.log_recipient:
        raise BarocardError(
            "set both BAROCARD_PREDICTION_LOG and BAROCARD_LOG_RECIPIENT, or neither. "
            "`barocard log keygen FILE` prints a recipient"
        )
    return parse_recipients(settings.log_recipient)


def _parse_field_names(settings: ServiceSettings) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(filter(None, map(str.strip, settings.log_fields.split(",")))))
    for name in names:
        if name.startswith("barocard_"):
            raise BarocardError(f"BAROCARD_LOG_FIELDS must not start with barocard_, got {name}")
    return names


def _encode_request(
    batch: RecordBatch,
    extra_names: Sequence[str],
    context: RequestContext,
    predictions: Predictions,
) -> bytes:
    if context.options.detail:
        predictions = predictions.without_outputs(DETAIL_FIELDS)
    extra_columns = [_select_scalar_cells(batch, name) for name in extra_names]
    entry = PredictionEntry[Any](
        request_id=context.request_id,
        time=datetime.now(UTC),
        key=context.options.client_name,
        columns=[*batch.columns, *extra_columns],
        predictions=cast(Any, Raw(predictions.to_json())),
        is_trial=not context.options.monitor,
        traceparent=context.traceparent,
    )
    if batch.images:
        entry.image_sha256 = [
            image.sha256 for image in batch.images if isinstance(image, PreprocessedImage)
        ]
    return _encode_line(entry)


def _select_scalar_cells(batch: RecordBatch, name: str) -> list[Any]:
    """No validator has seen these cells. An array or object is not a value, and is not kept."""
    cells = batch.extra_columns.get(name) or [...] * batch.record_count
    return [... if isinstance(cell, dict | list) else cell for cell in cells]


def _encode_line(entry: Any) -> bytes:
    return _ENCODER.encode_lines((entry,))
