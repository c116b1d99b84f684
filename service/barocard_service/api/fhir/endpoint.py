"""The predict route for a FHIR Bundle. Decoding and encoding run on a thread of their own.

The unit library takes about a second to load, so the first request imports it on that thread.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import TYPE_CHECKING

from barocard_scoring.dicomweb.types import StudyQuery
from barocard_scoring.schema.columns import Feature
from barocard_service.api.json_parsing import build_record_batch
from barocard_service.api.requests import get_context
from barocard_service.api.study_requests import StudyReader
from barocard_service.asgi.admission import WorkQueue
from barocard_service.asgi.request import JSON_LIMITS, Request
from barocard_service.asgi.responses import FHIR_JSON, Response
from barocard_service.inference.predictor import PredictOptions, Predictor
from barocard_service.inference.records import ID_FIELD
from barocard_service.pipeline.prediction_pipeline import PredictionPipeline

if TYPE_CHECKING:
    from barocard_service.api.fhir.decoding import DecodedBundle

MAX_QUEUE_SIZE = 256


class FhirEndpoint:
    """The handler of predict requests whose body is a FHIR Bundle."""

    def __init__(
        self, pipeline: PredictionPipeline, studies: StudyReader, max_age_days: float
    ) -> None:
        self._pipeline = pipeline
        self._studies = studies
        self._max_age_days = max_age_days
        self._queue = WorkQueue(1, MAX_QUEUE_SIZE)
        self._thread = ThreadPoolExecutor(1, "fhir")

    async def predict(
        self, request: Request, predictor: Predictor, options: PredictOptions, as_of: date | None
    ) -> Response:
        """Score the request's Bundle, and respond with a Bundle."""
        inputs = await self._read_bundle(request, predictor, as_of)
        subject = inputs.subject
        record = {ID_FIELD: subject.reference or None} | inputs.record
        extra_names = self._pipeline.get_extra_field_names(predictor)
        batch = build_record_batch(predictor.feature_names, [record], extra_names)
        patient_check = None
        if inputs.study:
            study_uid, series_number = inputs.study
            pacs_config = self._studies.authorize(request).config
            patient_ids = subject.list_patient_ids(pacs_config.patient_id_system)
            query = StudyQuery(study_uid, predictor.preprocessing, series_number, patient_ids)
            patient_check = await self._studies.add_image(request, predictor, batch, query)

        predictions = await self._pipeline.predict(predictor, batch, get_context(request, options))
        (prediction,) = predictions.with_fields(patient_check=[patient_check]).to_records()

        from barocard_service.api.fhir.encoding import encode_bundle

        body = await self._run_in_thread(
            lambda: encode_bundle(predictor, prediction, inputs, request.id)
        )
        return Response(body, media_type=FHIR_JSON)

    async def _read_bundle(
        self, request: Request, predictor: Predictor, as_of: date | None
    ) -> DecodedBundle:
        body = await request.read_body(JSON_LIMITS)
        shadow_features = self._list_shadow_features(predictor)

        def decode() -> DecodedBundle:
            from barocard_service.api.fhir.decoding import BundleQuery, decode_bundle

            query = BundleQuery(
                features=predictor.model.features,
                max_age_days=self._max_age_days,
                as_of=as_of,
                optional_features=shadow_features,
                needs_study=predictor.preprocessing is not None,
            )
            return decode_bundle(body, query)

        async with self._queue.acquire(request.client):
            return await self._run_in_thread(decode)

    def _list_shadow_features(self, predictor: Predictor) -> Sequence[Feature]:
        """List the features that only the shadow version reads."""
        shadow = self._pipeline.find_shadow(predictor)
        features = shadow.model.features if shadow else ()
        return [feature for feature in features if feature.name not in predictor.feature_names]

    async def _run_in_thread[R](self, function: Callable[[], R]) -> R:
        return await asyncio.wrap_future(self._thread.submit(function))
