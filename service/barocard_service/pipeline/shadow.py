"""Score copies of production's requests with the shadow version, after their responses."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, islice
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from barocard_scoring.errors import ImageError, describe_crash
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.base import Model
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray, parse_columns
from barocard_service.inference.predictor import Predictor, RequestContext
from barocard_service.inference.records import RecordBatch, concatenate_columns
from barocard_service.memory import SHADOW_QUEUE_BYTES
from barocard_service.monitoring import metrics
from barocard_service.monitoring.shadow_differences import record_differences
from barocard_service.prediction_log.entries import PredictionSummary
from barocard_service.prediction_log.logger import PredictionLogger
from barocard_service.settings import MIB, logger

BATCH_DELAY_SECONDS = 0.02
MAX_LOOP_LAG_SECONDS = 0.1  # a third of the lag at which requests are rejected
MAX_WAIT_SECONDS = 5
MAX_RECORDS_PER_STEP = 1000  # a few milliseconds of the event loop

_BYTES_PER_CELL = 40
_BYTES_PER_PREDICTION = 600
_FEATURE_MATCHES = WeakKeyDictionary[Predictor, WeakKeyDictionary[Predictor, list[int | None]]]()


class _Pairing(NamedTuple):
    """Copies with the same pairing are scored together."""

    production: Predictor
    shadow: Predictor
    client_name: str


class _QueuedRecords(NamedTuple):
    """Consecutive records of one request."""

    pairing: _Pairing
    request_id: str
    first_index: int
    extra_columns: Sequence[Sequence[Any]]
    """The cells of the shadow version's features that production has not encoded."""
    images: Sequence[PreprocessedImage | ImageError]
    production_predictions: Predictions
    memory_bytes: int
    deadline: float


class ShadowScorer:
    """A bounded queue of copies, which are dropped when the worker has other work."""

    def __init__(self, prediction_logger: PredictionLogger | None) -> None:
        self._prediction_logger = prediction_logger
        self._queue: deque[_QueuedRecords] = deque()
        self._queued_bytes = 0
        self._task: asyncio.Task[None] | None = None

    def submit(
        self,
        production: Predictor,
        shadow: Predictor,
        batch: RecordBatch,
        context: RequestContext,
        predictions: Predictions,
    ) -> None:
        """Queue a copy of a request that `production` has scored."""
        record_count = batch.record_count
        if shadow.preprocessing and not _has_same_image_input(production, shadow):
            _count_copies(shadow, "rejected", record_count)
            return

        columns = _select_extra_columns(batch, production, shadow)
        images = batch.images if shadow.preprocessing else ()
        memory_bytes = _estimate_memory_bytes(batch, context.body_bytes, len(shadow.feature_names))
        if self._queued_bytes + memory_bytes > SHADOW_QUEUE_BYTES:
            _count_copies(shadow, "dropped", record_count)
            return

        pairing = _Pairing(production, shadow, context.options.client_name)
        deadline = monotonic() + MAX_WAIT_SECONDS
        item = _QueuedRecords(
            pairing, context.request_id, 0, columns, images, predictions, memory_bytes, deadline
        )
        self._queued_bytes += memory_bytes
        if record_count > MAX_RECORDS_PER_STEP:
            self._queue.extend(_split_records(item))
        else:
            self._queue.append(item)
        if self._task is None:
            self._task = asyncio.get_running_loop().create_task(self._drain_queue())

    async def _drain_queue(self) -> None:
        delay_seconds = BATCH_DELAY_SECONDS
        while self._queue:
            wake_time = monotonic() + delay_seconds
            await asyncio.sleep(delay_seconds)
            is_overloaded = monotonic() - wake_time > MAX_LOOP_LAG_SECONDS
            record_count = await self._run_step(is_overloaded)
            delay_seconds = 0 if record_count >= MAX_RECORDS_PER_STEP else BATCH_DELAY_SECONDS
        self._task = None

    async def _run_step(self, is_overloaded: bool) -> int:
        """Score or drop the oldest copies, and return their number of records."""
        items_by_pairing = defaultdict[_Pairing, list[_QueuedRecords]](list)
        record_count = memory_bytes = 0
        while self._queue and record_count < MAX_RECORDS_PER_STEP:
            item = self._queue.popleft()
            items_by_pairing[item.pairing].append(item)
            record_count += len(item.production_predictions)
            memory_bytes += item.memory_bytes

        for pairing, items in items_by_pairing.items():
            # An image takes long, so each request is checked against its deadline on its own.
            groups = [[item] for item in items] if pairing.shadow.preprocessing else [items]
            for group in groups:
                is_late = is_overloaded or monotonic() > group[0].deadline
                if is_late or not await self._try_score_records(pairing, group):
                    dropped_count = sum(len(item.production_predictions) for item in group)
                    _count_copies(pairing.shadow, "dropped", dropped_count)
        self._queued_bytes -= memory_bytes
        return record_count

    async def _try_score_records(self, pairing: _Pairing, items: list[_QueuedRecords]) -> bool:
        try:
            await self._score_records(pairing, items)
        except Exception as error:
            logger.error("The shadow %s failed: %s", pairing.shadow.version, describe_crash(error))
            return False
        return True

    async def _score_records(self, pairing: _Pairing, items: list[_QueuedRecords]) -> None:
        production, shadow, client_name = pairing
        production_parts = [item.production_predictions for item in items]
        if _has_unit_conflict(production.model, shadow.model):
            _count_copies(shadow, "rejected", sum(map(len, production_parts)))
            return

        values = _encode_shadow_values(pairing, items)
        predictions = await shadow.infer_in_background(values, items[0].images)
        is_valid = ~predictions.is_rejected

        def compare_output(name: str) -> FloatArray:
            production_numbers = np.concatenate(
                [part.get_numbers(name) for part in production_parts]
            )
            return np.array([production_numbers, predictions.get_numbers(name)])[:, is_valid]

        output_name = _choose_compared_output(production.model, shadow.model)
        compared = compare_output(output_name or "estimate")
        record_differences(
            (*production.labels, str(shadow.version.number)),
            client_name,
            compared if output_name else np.full_like(compared, np.nan),
            compare_output("flag"),
        )
        _count_copies(shadow, "scored", int(is_valid.sum()))
        _count_copies(shadow, "rejected", int(predictions.is_rejected.sum()))

        if self._prediction_logger:
            summaries = _summarize_predictions(predictions)
            for item in items:
                item_summaries = list(islice(summaries, len(item.production_predictions)))
                self._prediction_logger.log_shadow_predictions(
                    shadow, item.request_id, item.first_index, item_summaries
                )


def _has_same_image_input(production: Predictor, shadow: Predictor) -> bool:
    """Return whether the shadow version can take the image that was prepared for production."""
    if not production.preprocessing or not shadow.preprocessing:
        return False
    # Each training has its own mean plane, which does not change the pixels.
    excluded = {"plane"}
    expected = shadow.preprocessing.model_dump(exclude=excluded)
    return production.preprocessing.model_dump(exclude=excluded) == expected


def _choose_compared_output(production: Model, shadow: Model) -> str | None:
    """Return the output that means the same in both versions. A score never does."""
    if production.link_function.estimates_target and shadow.link_function.estimates_target:
        return "estimate" if production.target.name == shadow.target.name else None
    return "probability" if production.condition == shadow.condition else None


def _has_unit_conflict(production: Model, shadow: Model) -> bool:
    """Return whether the versions declare different units for a feature or for the target."""
    columns = (production.target_feature, *production.features)
    units = {column.name: column.unit for column in columns if column.unit}
    return any(
        column.unit and column.unit != units.get(column.name, column.unit)
        for column in (shadow.target_feature, *shadow.features)
    )


def _match_features(production: Predictor, shadow: Predictor) -> list[int | None]:
    """Return the row of production's values that encodes each of the shadow's features, if any."""
    if production not in _FEATURE_MATCHES:
        _FEATURE_MATCHES[production] = WeakKeyDictionary()
    matches = _FEATURE_MATCHES[production]
    if shadow not in matches:
        features = production.model.features
        # Deriving a feature overwrites its row and those of absent inputs, so they are not as sent.
        changed_names = {
            name for item in features if item.formula for name in (item.name, *item.input_names)
        }
        rows = {
            _get_encoding(feature): row
            for row, feature in enumerate(features)
            if feature.name not in changed_names
        }
        matches[shadow] = [rows.get(_get_encoding(feature)) for feature in shadow.model.features]
    return matches[shadow]


def _get_encoding(feature: Feature) -> Hashable:
    return feature.name, feature.type, feature.levels, feature.unknown_codes


def _select_extra_columns(
    batch: RecordBatch, production: Predictor, shadow: Predictor
) -> list[Sequence[Any]]:
    rows = _match_features(production, shadow)
    if None not in rows:
        return []
    columns = dict(zip(production.feature_names, batch.columns, strict=True)) | batch.extra_columns
    return [
        columns.get(name) or [...] * batch.record_count
        for name, row in zip(shadow.feature_names, rows, strict=True)
        if row is None
    ]


def _encode_shadow_values(pairing: _Pairing, items: Sequence[_QueuedRecords]) -> FloatArray:
    """Reuse production's encoded values, and parse only the other features."""
    production_values = np.hstack([item.production_predictions.values for item in items])
    record_count = production_values.shape[1]
    rows = _match_features(pairing.production, pairing.shadow)
    is_extra = np.array([row is None for row in rows], bool)
    extra_features = list(compress(pairing.shadow.model.features, is_extra))
    extra_columns = concatenate_columns(item.extra_columns for item in items)

    values = np.empty((len(rows), record_count))
    values[~is_extra] = production_values[[row for row in rows if row is not None]]
    values[is_extra] = parse_columns(extra_features, extra_columns, record_count)
    return values


def _estimate_memory_bytes(batch: RecordBatch, body_bytes: int, column_count: int) -> int:
    object_bytes = batch.record_count * (_BYTES_PER_PREDICTION + column_count * _BYTES_PER_CELL)
    if not batch.images:
        return object_bytes + body_bytes
    images = [image for image in batch.images if isinstance(image, PreprocessedImage)]
    text_bytes = min(body_bytes, MIB)
    return object_bytes + text_bytes + sum(image.pixels.nbytes for image in images)


def _split_records(item: _QueuedRecords) -> Iterator[_QueuedRecords]:
    """Split a copy without images into steps. The last part releases the memory of all."""
    record_count = len(item.production_predictions)
    starts = range(0, record_count, MAX_RECORDS_PER_STEP)
    counts = [min(MAX_RECORDS_PER_STEP, record_count - start) for start in starts]
    for start, predictions in zip(starts, item.production_predictions.split(counts), strict=True):
        end = start + MAX_RECORDS_PER_STEP
        yield item._replace(
            first_index=start,
            extra_columns=[cells[start:end] for cells in item.extra_columns],
            production_predictions=predictions,
            memory_bytes=item.memory_bytes if end >= record_count else 0,
        )


def _summarize_predictions(predictions: Predictions) -> Iterator[PredictionSummary | None]:
    columns = (predictions.outputs[name].to_list() for name in ("estimate", "flag", "probability"))
    summaries = map(PredictionSummary, *columns, strict=True)
    pairs = zip(summaries, predictions.is_rejected.tolist(), strict=True)
    return (None if is_rejected else summary for summary, is_rejected in pairs)


def _count_copies(shadow: Predictor, result: str, record_count: int) -> None:
    metrics.SHADOW_COPIES.labels(*shadow.labels, result).inc(record_count)
