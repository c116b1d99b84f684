"""The one path from decoded records to predictions, which every protocol takes."""

from barocard_registry.reference import PRODUCTION, SHADOW
from barocard_scoring.predictions.predictions import Predictions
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
        self, predictor: Predictor, batch: RecordBatch, context: RequestContext
    ) -> Predictions:
        """Return a prediction for each record, or raise `ServiceError`."""
        predictions = await predictor.predict(batch, context.options)
        if not batch.record_count:
            return predictions
        cells = batch.extra_columns.get(ID_FIELD)
        if cells and cells.count(...) < len(cells):
            record_ids = [cell if type(cell) in _ID_TYPES else None for cell in cells]
            predictions = predictions.with_fields(id=record_ids)

        if self.prediction_logger:
            self.prediction_logger.log_request(predictor, batch, context, predictions)
        if context.options.monitor and (shadow := self.find_shadow(predictor)):
            self._shadow_scorer.submit(predictor, shadow, batch, context, predictions)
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
