"""Score copies of production's requests with the shadow version, after their responses."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import compress, islice
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError, describe_crash
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.base import Model, Scores
from barocard_scoring.schema.parsing import FloatArray, parse_columns
from barocard_service.asgi.request import Request
from barocard_service.inference.predictor import FLAG_VALUES, PredictionStruct, Predictor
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


class _Pairing(NamedTuple):
    """Copies with the same pairing are scored together."""

    production: Predictor
    shadow: Predictor
    client_name: str


class _Copy(NamedTuple):
    """Consecutive records of one request."""

    pairing: _Pairing
    request_id: str
    first_index: int
    columns: Sequence[Sequence[Any]]
    """The cells of the shadow version's features."""
    images: Sequence[PreprocessedImage | ImageError]
    production_predictions: Sequence[PredictionStruct]
    memory_bytes: int
    deadline: float


class ShadowScorer:
    """A bounded queue of copies, which are dropped when the worker has other work."""

    def __init__(self, prediction_logger: PredictionLogger | None) -> None:
        self._prediction_logger = prediction_logger
        self._queue: deque[_Copy] = deque()
        self._queued_bytes = 0
        self._task: asyncio.Task[None] | None = None

    def submit(
        self,
        production: Predictor,
        shadow: Predictor,
        batch: RecordBatch,
        request: Request,
        predictions: Sequence[PredictionStruct],
    ) -> None:
        """Queue a copy of a request that `production` has scored."""
        record_count = batch.record_count
        if shadow.preprocessing and not _has_same_image_input(production, shadow):
            _count_copies(shadow, "rejected", record_count)
            return

        columns = _select_columns(batch, production, shadow)
        images = batch.images if shadow.preprocessing else ()
        memory_bytes = _estimate_memory_bytes(batch, request, len(columns))
        if self._queued_bytes + memory_bytes > SHADOW_QUEUE_BYTES:
            _count_copies(shadow, "dropped", record_count)
            return

        pairing = _Pairing(production, shadow, request.client.name)
        deadline = monotonic() + MAX_WAIT_SECONDS
        copy = _Copy(pairing, request.id, 0, columns, images, predictions, memory_bytes, deadline)
        self._queued_bytes += memory_bytes
        if record_count > MAX_RECORDS_PER_STEP:
            self._queue.extend(_split_copy(copy))
        else:
            self._queue.append(copy)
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
        copies_by_pairing = defaultdict[_Pairing, list[_Copy]](list)
        record_count = memory_bytes = 0
        while self._queue and record_count < MAX_RECORDS_PER_STEP:
            copy = self._queue.popleft()
            copies_by_pairing[copy.pairing].append(copy)
            record_count += len(copy.production_predictions)
            memory_bytes += copy.memory_bytes

        for pairing, copies in copies_by_pairing.items():
            # An image takes long, so each request is checked against its deadline on its own.
            groups = [[copy] for copy in copies] if pairing.shadow.preprocessing else [copies]
            for group in groups:
                is_late = is_overloaded or monotonic() > group[0].deadline
                if is_late or not await self._try_scoring(pairing, group):
                    dropped_count = sum(len(copy.production_predictions) for copy in group)
                    _count_copies(pairing.shadow, "dropped", dropped_count)
        self._queued_bytes -= memory_bytes
        return record_count

    async def _try_scoring(self, pairing: _Pairing, copies: list[_Copy]) -> bool:
        try:
            await self._score_copies(pairing, copies)
        except Exception as error:
            logger.error("The shadow %s failed: %s", pairing.shadow.version, describe_crash(error))
            return False
        return True

    async def _score_copies(self, pairing: _Pairing, copies: list[_Copy]) -> None:
        production, shadow, client_name = pairing
        production_predictions = [
            prediction for copy in copies for prediction in copy.production_predictions
        ]
        if _has_unit_conflict(production.model, shadow.model):
            _count_copies(shadow, "rejected", len(production_predictions))
            return

        columns = concatenate_columns(copy.columns for copy in copies)

        model = shadow.model
        values = parse_columns(model.features, columns, len(production_predictions))
        is_valid = ~model.validator.is_error[model.validator.validate(values)].any(axis=0)
        scores, is_valid = await shadow.score_copies(values, copies[0].images, is_valid)

        valid_predictions = list(compress(production_predictions, is_valid.tolist()))
        record_differences(
            (*production.labels, str(shadow.version.number)),
            client_name,
            _get_compared_values(production, shadow, valid_predictions, scores),
            np.array([[prediction.flag for prediction in valid_predictions], scores.flag], float),
        )
        _count_copies(shadow, "scored", len(valid_predictions))
        _count_copies(shadow, "rejected", len(production_predictions) - len(valid_predictions))

        if self._prediction_logger:
            summaries = _summarize_scores(scores, is_valid)
            for copy in copies:
                predictions = list(islice(summaries, len(copy.production_predictions)))
                self._prediction_logger.log_shadow_predictions(
                    shadow, copy.request_id, copy.first_index, predictions
                )


def _has_same_image_input(production: Predictor, shadow: Predictor) -> bool:
    """Return whether the shadow version can take the image that was prepared for production."""
    if not production.preprocessing or not shadow.preprocessing:
        return False
    # Each training has its own mean plane, which does not change the pixels.
    excluded = {"plane"}
    expected = shadow.preprocessing.model_dump(exclude=excluded)
    return production.preprocessing.model_dump(exclude=excluded) == expected


def _has_unit_conflict(production: Model, shadow: Model) -> bool:
    """Return whether the versions declare different units for a feature or for the target."""
    columns = (production.target_feature, *production.features)
    units = {column.name: column.unit for column in columns if column.unit}
    return any(
        column.unit and column.unit != units.get(column.name, column.unit)
        for column in (shadow.target_feature, *shadow.features)
    )


def _select_columns(
    batch: RecordBatch, production: Predictor, shadow: Predictor
) -> Sequence[Sequence[Any]]:
    if production.feature_names == shadow.feature_names:
        return batch.columns
    columns = dict(zip(production.feature_names, batch.columns, strict=True)) | batch.extra_columns
    return [columns.get(name) or [...] * batch.record_count for name in shadow.feature_names]


def _estimate_memory_bytes(batch: RecordBatch, request: Request, column_count: int) -> int:
    object_bytes = batch.record_count * (_BYTES_PER_PREDICTION + column_count * _BYTES_PER_CELL)
    if not batch.images:
        return object_bytes + request.body_bytes
    images = [image for image in batch.images if isinstance(image, PreprocessedImage)]
    text_bytes = min(request.body_bytes, MIB)
    return object_bytes + text_bytes + sum(image.pixels.nbytes for image in images)


def _split_copy(copy: _Copy) -> Iterator[_Copy]:
    """Split a copy without images into steps. The last part releases the memory of all."""
    record_count = len(copy.production_predictions)
    for start in range(0, record_count, MAX_RECORDS_PER_STEP):
        end = start + MAX_RECORDS_PER_STEP
        yield copy._replace(
            first_index=start,
            columns=[cells[start:end] for cells in copy.columns],
            production_predictions=copy.production_predictions[start:end],
            memory_bytes=copy.memory_bytes if end >= record_count else 0,
        )


def _get_compared_values(
    production: Predictor, shadow: Predictor, predictions: list[PredictionStruct], scores: Scores
) -> FloatArray:
    """Return both versions' values, (2, records). Risk scores compare only as probabilities."""
    links = production.model.link_function, shadow.model.link_function
    if all(link.estimates_target for link in links):
        return np.array([[prediction.estimate for prediction in predictions], scores.estimate])
    return np.array([[prediction.probability for prediction in predictions], scores.probability])


def _summarize_scores(
    scores: Scores, is_valid: NDArray[np.bool_]
) -> Iterator[PredictionSummary | None]:
    flags = map(FLAG_VALUES.get, scores.flag.tolist())
    summaries = map(
        PredictionSummary, scores.estimate.tolist(), flags, scores.probability.tolist(), strict=True
    )
    return (next(summaries) if is_scored else None for is_scored in is_valid.tolist())


def _count_copies(shadow: Predictor, result: str, record_count: int) -> None:
    metrics.SHADOW_COPIES.labels(*shadow.labels, result).inc(record_count)
