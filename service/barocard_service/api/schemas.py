"""The bodies of requests and responses. The endpoints encode them, and OpenAPI describes them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from barocard_scoring.predictions.record import Prediction
from barocard_service.inference.model_info import ModelInfo

MAX_RECORDS = 20_000
MAX_IMAGES = 16


class PredictRequest(Struct):
    records: Annotated[
        list[dict[str, Any]], Meta(description="Each has the model's inputs. Null means unknown.")
    ]


class PredictResponse(ModelInfo, frozen=True):
    predictions: Annotated[list[Prediction], Meta(description="One for each record, in order.")]


class ModelEntry(Struct):
    model: str
    versions: Sequence[int]
    aliases: Mapping[str, int]


class ModelList(Struct):
    models: list[ModelEntry]


class Outcome(Struct):
    prediction_id: Annotated[
        str | None,
        Meta(description="It joins the outcome to its prediction, and selects the version."),
    ] = None
    estimate: Annotated[
        float | None,
        Meta(description="Required unless the log stores the outcome. The metrics need it."),
    ] = None
    measured: Annotated[
        float | str | bool | None,
        Meta(description="A number or one of the target's classes. Required unless `withdrawn`."),
    ] = None
    status: Annotated[
        float | str | bool | None,
        Meta(description="For a time-to-event card: how follow-up ended, in place of `measured`."),
    ] = None
    time: Annotated[
        float | None, Meta(description="For a time-to-event card: the follow-up time, in its unit.")
    ] = None
    interval: Annotated[
        tuple[float | None, float | None] | None,
        Meta(description="The interval that was served. By default it follows from the estimate."),
    ] = None
    withdrawn: Annotated[
        bool, Meta(description="Whether to withdraw the prediction's earlier outcomes.")
    ] = False
    request_id: Annotated[
        str | None, Meta(description="The prediction's X-Request-ID, in place of `prediction_id`.")
    ] = None
    index: Annotated[int | None, Meta(description="The record's position in that request.")] = None


class OutcomesRequest(Struct):
    outcomes: list[Outcome]


class OutcomesResponse(Struct):
    model: str
    version: int
    accepted: int


class LivenessResponse(Struct):
    live: bool


class ReadinessResponse(Struct, omit_defaults=True):
    ready: bool
    name: str = ""


class TensorMetadata(Struct, omit_defaults=True):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, Any] | None = None


class Tensor(Struct, omit_defaults=True):
    name: str
    datatype: str
    shape: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(max_length=2)]
    parameters: dict[str, Any] | None = None
    data: list[Any] | None = None


class RequestedOutput(Struct):
    name: str
    parameters: dict[str, Any] | None = None


class InferRequest(Struct):
    inputs: Annotated[list[Tensor], Meta(max_length=10_000)]
    id: Annotated[str, Meta(max_length=256)] | None = None
    outputs: list[RequestedOutput] | None = None
    parameters: dict[str, Any] | None = None


class InferResponse(Struct):
    model_name: str
    model_version: str
    id: str
    parameters: dict[str, str | bool]
    outputs: list[Tensor]


class ModelMetadata(Struct):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(Struct):
    name: str
    version: str
    extensions: list[str]
