"""A loaded model version: it schedules calls of `infer`, and feeds the drift metrics."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec import json

from barocard_registry.history import ModelVersion
from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import PreprocessedImage, Preprocessing
from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.models.histogram import FeatureHistogram
from barocard_scoring.models.image_model import MAX_BATCH_SIZE, ImageModel
from barocard_scoring.models.loading import AnyModel
from barocard_scoring.predictions.inference import infer
from barocard_scoring.predictions.outputs import Output
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.schema.parsing import FloatArray, parse_columns
from barocard_scoring.utils.environment import RuntimeSettings
from barocard_service.inference.batching import Batcher
from barocard_service.inference.decoder_pool import DecoderPool, lower_cpu_priority
from barocard_service.inference.model_info import ModelDetails, describe_version
from barocard_service.inference.records import RecordBatch, make_rejection_error
from barocard_service.monitoring.drift import DriftMonitor, Observations
from barocard_service.monitoring.outcomes import get_outcome_counters, get_target_cuts
from barocard_service.settings import MIB

MAX_BATCHED_RECORD_COUNT = 16  # per request
MAX_BATCHED_CARD_REQUEST_COUNT = 64

type Images = Sequence[PreprocessedImage | ImageError]

# One thread is enough, since ONNX Runtime spreads a batch over the cores itself.
_NETWORK_EXECUTOR = ThreadPoolExecutor(1, "network", lower_cpu_priority)
# Another thread, so that no production image waits behind a shadow's.
_BACKGROUND_EXECUTOR = ThreadPoolExecutor(1, "shadow-network", lower_cpu_priority)


class PredictOptions(NamedTuple):
    """The options of one predict request. Requests with equal options can share a batch."""

    detail: bool = False
    """Whether to add the outputs in `DETAIL_FIELDS`."""
    monitor: bool = True
    """Whether the records count in the drift metrics."""
    client_name: str = ""


class RequestContext(NamedTuple):
    """What the pipeline, the log and the shadow know of a request, in any protocol."""

    request_id: str
    traceparent: str
    body_bytes: int
    options: PredictOptions


class Predictor(ABC):
    """One version of a model, warmed up and ready to score."""

    memory_bytes: int
    """An estimate of the memory that it holds."""
    device = "cpu"
    preprocessing: Preprocessing | None = None
    """How to prepare each record's image. None if the model takes no image."""
    bounds: tuple[float, float] | None = None
    """The lowest and highest possible estimate, if the model has any."""

    def __init__(self, version: ModelVersion, model: Model, max_batched_requests: int) -> None:
        model.warm_up()
        self.version = version
        self.model = model
        self.feature_names = tuple(feature.name for feature in model.features)
        self.labels = version.name, str(version.number)
        self.model_info = describe_version(version, model)
        self._batchers = defaultdict[PredictOptions, Batcher[RecordBatch, Predictions]](
            partial(Batcher, max_batched_requests)
        )
        self._drift_monitor: DriftMonitor | None = None

    async def predict(self, batch: RecordBatch, options: PredictOptions) -> Predictions:
        """Score every record, or raise `InvalidRecordsError` if any is rejected."""
        if batch.record_count > MAX_BATCHED_RECORD_COUNT:
            (predictions,) = await self._predict_batches(options, [batch])
        else:  # a call's overhead exceeds the work for one record, so small requests share a call
            predict_batches = partial(self._predict_batches, options)
            predictions = await self._batchers[options].submit(predict_batches, batch)
        if predictions.has_rejections:
            raise make_rejection_error(predictions, batch, self.feature_names)
        return predictions

    async def infer_in_background(self, values: FloatArray, images: Images) -> Predictions:
        """Score encoded values without monitoring them, and without delaying `predict`."""
        return await self._infer(values, images, detail=False, executor=_BACKGROUND_EXECUTOR)

    @cached_property
    def empty_outputs(self) -> dict[str, Output]:
        """The outputs for no records, which tell each output's name, kind and shape."""
        return infer(self.model, np.empty((len(self.feature_names), 0))).outputs

    @cached_property
    def details_json(self) -> bytes:
        """The body of `GET /v1/models/{name}`."""
        return json.encode(ModelDetails.from_model(self.model_info, self.model, self.bounds))

    def start_monitoring(self) -> None:
        """Create this version's value metrics. Only versions with an alias have them."""
        if self._drift_monitor:
            return
        stored_histograms = {histogram.name: histogram for histogram in self.model.spreads}
        histograms = [
            stored_histograms.get(feature.name)
            or FeatureHistogram.empty(feature.name, self._get_cuts(feature.name), feature.levels)
            for feature in self.model.features
        ]
        estimate_cuts = self._choose_estimate_cuts()
        self._drift_monitor = DriftMonitor(self.model, self.labels, histograms, estimate_cuts)
        get_outcome_counters(self.model, self.labels, delay_seconds=0)

    @abstractmethod
    async def _infer(
        self, values: FloatArray, images: Images, detail: bool, executor: ThreadPoolExecutor
    ) -> Predictions:
        """Call `infer`, on `executor` if it would block the event loop."""

    async def _predict_batches(
        self, options: PredictOptions, batches: list[RecordBatch]
    ) -> list[Predictions]:
        batch = RecordBatch.concatenate(batches)
        values = parse_columns(self.model.features, batch.columns, batch.record_count)
        predictions = await self._infer(values, batch.images, options.detail, _NETWORK_EXECUTOR)
        parts = predictions.split([batch.record_count for batch in batches])
        if self._drift_monitor and options.monitor:
            for part in parts if predictions.has_rejections else [predictions]:
                if not part.has_rejections:
                    self._drift_monitor.add(options.client_name, self._observe(part))
        return parts

    def _observe(self, predictions: Predictions) -> Observations:
        is_unusual = np.zeros(len(predictions), bool)
        if self.preprocessing:
            is_unusual = predictions.get_numbers("unusual_image") == 1
        return Observations(
            values=predictions.values,
            issue_codes=predictions.issue_codes[: len(self.feature_names)],
            estimates=predictions.get_numbers("estimate"),
            flags=predictions.get_numbers("flag"),
            is_unusual_image=is_unusual,
        )

    def _get_cuts(self, feature_name: str) -> Sequence[float]:
        """Return the bin edges for a feature that has no training histogram."""
        return ()

    def _choose_estimate_cuts(self) -> Sequence[float]:
        return get_target_cuts(self.model)


class CardPredictor(Predictor):
    """The predictor of a card. It scores on the event loop."""

    model: Card

    def __init__(self, version: ModelVersion, card: Card) -> None:
        super().__init__(version, card, MAX_BATCHED_CARD_REQUEST_COUNT)
        self.bounds = card.bounds if np.isfinite(card.bounds).all() else None
        self.memory_bytes = MIB + 2000 * len(card.rows)

    async def _infer(
        self, values: FloatArray, images: Images, detail: bool, executor: ThreadPoolExecutor
    ) -> Predictions:
        return infer(self.model, values, detail=detail)

    def _get_cuts(self, feature_name: str) -> Sequence[float]:
        cuts = (term.get_breakpoints().get(feature_name, ()) for term in self.model.terms)
        return sorted(set().union(*cuts))

    def _choose_estimate_cuts(self) -> Sequence[float]:
        target_cuts = super()._choose_estimate_cuts()
        if target_cuts and self.model.link_function.estimates_target:
            return target_cuts
        if not np.isfinite(self.model.bounds).all():
            return ()
        inner_points = np.linspace(*self.model.bounds, 6)[1:-1]
        return sorted({float(f"{point:.2g}") for point in inner_points})


class ImagePredictor(Predictor):
    """The predictor of an image model. Its network runs on a thread."""

    def __init__(self, version: ModelVersion, model: ImageModel) -> None:
        super().__init__(version, model, MAX_BATCH_SIZE)
        self.preprocessing = model.preprocessing
        self.device = RuntimeSettings.load().device
        self.memory_bytes = 64 * MIB + 3 * sum(map(len, model.serialize_files().values()))

    async def _infer(
        self, values: FloatArray, images: Images, detail: bool, executor: ThreadPoolExecutor
    ) -> Predictions:
        return await asyncio.wrap_future(executor.submit(infer, self.model, values, images, detail))


def make_predictor(decoders: DecoderPool, version: ModelVersion, model: AnyModel) -> Predictor:
    """Warm up `model`. This blocks, so call it off the event loop."""
    if isinstance(model, Card):
        return CardPredictor(version, model)

    decoders.warm_up()
    # ONNX Runtime's threads inherit the priority of the thread that creates the session.
    with ThreadPoolExecutor(1, initializer=lower_cpu_priority) as executor:
        return executor.submit(ImagePredictor, version, model).result()
