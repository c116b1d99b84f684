"""The one path from decoded records to predictions, which every protocol takes."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from barocard_registry.reference import PRODUCTION, SHADOW
from barocard_service.asgi.request import Request
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.predictor import PredictionStruct, PredictOptions, Predictor
from barocard_service.inference.records import ID_FIELD, RecordBatch
from barocard_service.pipeline.shadow import ShadowScorer
from barocard_service.prediction_log.logger import PredictionLogger

_ID_TYPES = str, int, float


class PredictionPipeline:
    """Score a batch, log it, and pass a copy to the shadow version."""

    def __init__(self, models: ModelCache, prediction_logger: PredictionLogger | None) -> None:
        self._models = models
        self.prediction_logger = prediction_logger
        self._shadow_scorer = ShadowScorer(prediction_logger)

    def get_extra_field_names(self, predictor: Predictor) -> tuple[str, ...]:
        """Return what a codec puts in `extra_columns`: `id`, and the shadow's own features."""
        shadow = self.find_shadow(predictor)
        if shadow is None and ID_FIELD not in predictor.feature_names:
            return (ID_FIELD,)
        names = dict.fromkeys([ID_FIELD, *(shadow.feature_names if shadow else ())])
        return tuple(name for name in names if name not in predictor.feature_names)

    async def predict(
        self, predictor: Predictor, batch: RecordBatch, request: Request, options: PredictOptions
    ) -> Sequence[PredictionStruct]:
        """Return a prediction for each record, or raise `HTTPError`."""
        predictions = await predictor.predict(batch, options)
        record_ids = batch.extra_columns.get(ID_FIELD)
        if record_ids and record_ids.count(...) < len(record_ids):
            predictions = _attach_ids(predictions, record_ids)

        if self.prediction_logger and predictions:
            self.prediction_logger.log_request(predictor, batch, request, options, predictions)
        if options.monitor and predictions and (shadow := self.find_shadow(predictor)):
            self._shadow_scorer.submit(predictor, shadow, batch, request, predictions)
        return predictions

    def close(self) -> None:
        """Flush the log."""
        if self.prediction_logger:
            self.prediction_logger.close()

    def find_shadow(self, predictor: Predictor) -> Predictor | None:
        """Return the shadow version, if `predictor` is in production and is not the shadow."""
        state = self._models.snapshot.models.get(predictor.version.name)
        shadow = state.predictors.get(SHADOW) if state else None
        if state is None or shadow is None or shadow is predictor:
            return None
        return shadow if state.predictors.get(PRODUCTION) is predictor else None


def _attach_ids(
    predictions: Sequence[PredictionStruct], record_ids: Sequence[Any]
) -> list[PredictionStruct]:
    """Copy the predictions, since equal records may share one."""
    return [
        replace(prediction, id=record_id) if type(record_id) in _ID_TYPES else prediction
        for prediction, record_id in zip(predictions, record_ids, strict=True)
    ]
