"""The endpoints of the Open Inference Protocol, under /v2."""

from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError
from importlib.metadata import version as get_package_version

from msgspec import json

from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import PreprocessedImage, Preprocessing
from barocard_service.api.requests import find_predictor, get_context, read_options
from barocard_service.api.schemas import ModelMetadata, ReadinessResponse, ServerMetadata
from barocard_service.api.v2_codec import (
    JSON_LENGTH_HEADER,
    decode_infer_request,
    describe_inputs,
    describe_outputs,
    encode_infer_response,
)
from barocard_service.asgi.api_keys import Client
from barocard_service.asgi.request import JSON_LIMITS, UPLOAD_LIMITS, Request
from barocard_service.asgi.responses import Response
from barocard_service.inference.decoder_pool import DecoderPool, Payload
from barocard_service.inference.image_jobs import preprocess_stream
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.records import make_image_error
from barocard_service.pipeline.prediction_pipeline import PredictionPipeline


class V2Endpoints:
    """The handlers of the routes under /v2."""

    def __init__(
        self, models: ModelCache, decoders: DecoderPool, pipeline: PredictionPipeline
    ) -> None:
        self._models = models
        self._decoders = decoders
        self._pipeline = pipeline

    async def infer(self, request: Request, name: str, version: str | None = None) -> Response:
        """Score the request's input tensors, and respond with output tensors."""
        predictor = await find_predictor(self._models, request, name, version)
        options = read_options(request, has_detail=False)
        json_length = request.headers.get(JSON_LENGTH_HEADER)
        has_binary_images = json_length and predictor.preprocessing
        body = await request.read_body(UPLOAD_LIMITS if has_binary_images else JSON_LIMITS)
        extra_names = self._pipeline.get_extra_field_names(predictor)
        decoded = decode_infer_request(predictor, body, json_length, extra_names)
        if predictor.preprocessing:
            decoded.batch.images = await self._preprocess_images(
                request.client, decoded.image_files, predictor.preprocessing
            )
        predictions = await self._pipeline.predict(
            predictor, decoded.batch, get_context(request, options)
        )
        return encode_infer_response(predictor, decoded, predictions)

    async def get_model_metadata(
        self, request: Request, name: str, version: str | None = None
    ) -> Response:
        """Respond with a model's versions, inputs and outputs."""
        predictor = await find_predictor(self._models, request, name, version)
        history = self._models.snapshot.histories[predictor.version.name]
        metadata = ModelMetadata(
            name=history.name,
            versions=list(map(str, history.servable_numbers)),
            platform=f"barocard_{predictor.model.kind}",
            inputs=describe_inputs(predictor),
            outputs=describe_outputs(predictor),
        )
        return Response(json.encode(metadata))

    async def check_model_readiness(
        self, request: Request, name: str, version: str | None = None
    ) -> Response:
        """Respond with 200 once the requested version is loaded."""
        predictor = await find_predictor(self._models, request, name, version)
        return Response(json.encode(ReadinessResponse(True, predictor.version.name)))

    async def get_server_metadata(self, request: Request) -> Response:
        """Respond with the server's name, version and protocol extensions."""
        try:
            version = get_package_version("barocard")
        except PackageNotFoundError:  # a Bento carries the code without installing it
            version = "bento"
        metadata = ServerMetadata("barocard", version, extensions=["binary_tensor_data"])
        return Response(json.encode(metadata))

    async def _preprocess_images(
        self, client: Client, contents: Sequence[Payload], preprocessing: Preprocessing
    ) -> list[PreprocessedImage | ImageError]:
        images = []
        for index, content in enumerate(contents):
            try:
                image = await self._decoders.run(client, preprocess_stream, content, preprocessing)
            except ImageError as error:
                raise make_image_error(index, error) from None
            images.append(image)
        return images
