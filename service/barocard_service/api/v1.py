"""The endpoints under /v1."""

from functools import lru_cache

from msgspec import json
from msgspec.structs import asdict

from barocard_service.api.fhir.endpoint import FhirEndpoint
from barocard_service.api.json_parsing import read_json_records
from barocard_service.api.multipart import read_upload
from barocard_service.api.requests import find_predictor, get_context, read_options
from barocard_service.api.schemas import ModelEntry, ModelList, PredictResponse
from barocard_service.api.study_requests import StudyReader
from barocard_service.asgi.request import Request
from barocard_service.asgi.responses import FHIR_JSON, JSON, Response
from barocard_service.inference.decoder_pool import DecoderPool
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.model_info import ModelInfo
from barocard_service.pipeline.prediction_pipeline import PredictionPipeline


class V1Endpoints:
    """The handlers of the routes under /v1/models."""

    def __init__(
        self,
        models: ModelCache,
        decoders: DecoderPool,
        pipeline: PredictionPipeline,
        studies: StudyReader,
        fhir_max_age_days: float,
    ) -> None:
        self._models = models
        self._decoders = decoders
        self._pipeline = pipeline
        self._studies = studies
        self._fhir = FhirEndpoint(pipeline, studies, fhir_max_age_days)

    async def predict(self, request: Request, name: str) -> Response:
        """Score the records, upload, study or FHIR Bundle in the request."""
        predictor = await find_predictor(self._models, request, name)
        options = read_options(request, has_detail=True)
        as_of = request.get_date_query_param("as_of")
        if request.media_type == FHIR_JSON:
            return await self._fhir.predict(request, predictor, options, as_of)

        extra_names = self._pipeline.get_extra_field_names(predictor)
        patient_check = None
        if predictor.preprocessing and request.media_type == JSON:
            batch, patient_check = await self._studies.read_request(request, predictor, extra_names)
        elif predictor.preprocessing:
            batch = await read_upload(request, predictor, self._decoders, extra_names)
        else:
            batch = await read_json_records(
                request, "records", predictor.feature_names, extra_names
            )
        predictions = await self._pipeline.predict(predictor, batch, get_context(request, options))
        if patient_check:
            predictions = predictions.with_fields(patient_check=[patient_check])
        return Response(predictions.to_json(_encode_response_prefix(predictor.model_info), b"}"))

    async def get_model(self, request: Request, name: str) -> Response:
        """Respond with a version's metadata, its `model.json` and its printed form."""
        predictor = await find_predictor(self._models, request, name)
        return Response(predictor.details_json)

    async def list_models(self, request: Request) -> Response:
        """Respond with the versions and aliases of each model that the client may use."""
        entries = [
            ModelEntry(name, history.servable_numbers, history.aliases)
            for name, history in sorted(self._models.snapshot.histories.items())
            if request.client.may_use_model(name)
        ]
        return Response(json.encode(ModelList(entries)))


@lru_cache(maxsize=1024)
def _encode_response_prefix(info: ModelInfo) -> bytes:
    """Return the JSON of a `PredictResponse` up to the value of its last field, `predictions`."""
    return json.encode(PredictResponse(**asdict(info), predictions=[])).removesuffix(b"[]}")
