"""The one path from decoded records to predictions, which every protocol takes."""

from functools import lru_cache

from barocard_registry.reference import PRODUCTION, SHADOW
from barocard_scoring.predictions.predictions import Predictions
from barocard_service.asgi.request_ids import list_prediction_ids
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.predictor import Predictor, RequestContext
from barocard_service.inference.records import ID_FIELD, RecordBatch
from barocard_service.pipeline.shadow import ShadowScorer
from barocard_service.prediction_log.logger import PredictionLogger

_ID_TYPES = str, int, float


class PredictionPipeline:
    """Score a batch, log it, and pass a copy to the shadow version."""

    def __init__(self, models: ModelCache, prediction_logger: PredictionLogger | None) -> None:
        self._models = models
        self._prediction_logger = prediction_logger
        self._logged_names = prediction_logger.extra_field_names if prediction_logger else ()
        self._shadow_scorer = ShadowScorer(prediction_logger)

    def get_extra_field_names(self, predictor: Predictor) -> tuple[str, ...]:
        """Return what a codec puts in `extra_columns`: `id`, and what the shadow or log keeps."""
        shadow = self.find_shadow(predictor)
        shadow_names = shadow.feature_names if shadow else ()
        return _list_extra_names(predictor.feature_names, shadow_names, self._logged_names)

    async def predict(
        self, predictor: Predictor, batch: RecordBatch, context: RequestContext
    ) -> Predictions:
        """Return a prediction for each record once it is logged, or raise `ServiceError`."""
        predictions = await predictor.predict(batch, context.options)
        if not batch.record_count:
            return predictions
        cells = batch.extra_columns.get(ID_FIELD)
        if cells and cells.count(...) < len(cells):
            record_ids = [cell if type(cell) in _ID_TYPES else None for cell in cells]
            predictions = predictions.with_fields(id=record_ids)

        shadow = self.find_shadow(predictor)
        if self._prediction_logger:
            await self._prediction_logger.log_request(
                predictor, shadow, batch, context, predictions
            )
        if shadow and context.options.monitor:
            self._shadow_scorer.submit(predictor, shadow, batch, context, predictions)
        prediction_ids = list_prediction_ids(context.request_id, batch.record_count)
        return predictions.with_fields(prediction_id=prediction_ids)

    def close(self) -> None:
        """Close the log."""
        if self._prediction_logger:
            self._prediction_logger.close()

    def find_shadow(self, predictor: Predictor) -> Predictor | None:
        """Return the shadow version, if `predictor` is in production and is not the shadow."""
        state = self._models.snapshot.models.get(predictor.version.name)
        shadow = state.predictors.get(SHADOW) if state else None
        if state is None or shadow is None or shadow is predictor:
            return None
        return shadow if state.predictors.get(PRODUCTION) is predictor else None


@lru_cache(maxsize=256)
def _list_extra_names(
    feature_names: tuple[str, ...], shadow_names: tuple[str, ...], logged_names: tuple[str, ...]
) -> tuple[str, ...]:
    names = dict.fromkeys([ID_FIELD, *shadow_names, *logged_names])
    return tuple(name for name in names if name not in feature_names)
