"""The OpenAPI document, built from the route table and the production models' features."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import Struct, json
from pydantic.json_schema import models_json_schema

from barocard_scoring.images.types import FrameSelection, SeriesSelection
from barocard_scoring.models.card import Card
from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.predictions.record import DETAIL_FIELDS
from barocard_scoring.schema.columns import Feature
from barocard_scoring.utils.number_text import parse_number
from barocard_service.api import schemas
from barocard_service.api.multipart import MULTIPART
from barocard_service.asgi.request import Request
from barocard_service.asgi.responses import (
    BINARY,
    FHIR_JSON,
    JSON,
    PROBLEM_JSON,
    ProblemDetails,
    Response,
)
from barocard_service.asgi.router import Route
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.predictor import Predictor

JsonObject = dict[str, Any]

_SCHEMA_REFERENCE = "#/components/schemas/{model}"
_ERROR_DESCRIPTIONS = {
    400: "The body or a parameter is malformed.",
    401: "The API key is absent or wrong.",
    403: "The API key lacks the scope, or is limited to other models.",
    404: "The registry has no such model, version or alias, or the PACS no such study.",
    408: "The body arrived too slowly.",
    410: "The version is retired.",
    413: f"Over {schemas.MAX_RECORDS:,} records, or over a size limit.",
    415: "The model takes another media type.",
    422: "A record was rejected, so none was scored. `errors` lists each index, field and cause.",
    502: "The PACS is unreachable, or its response is unusable.",
    503: "The server is busy, or cannot load the model. See Retry-After.",
    504: "The PACS is too slow.",
}
_PATH_PARAMETER_DESCRIPTIONS = {
    "name": "`NAME` for the production version, `NAME@NUMBER` or `NAME@ALIAS`.",
    "version": "A number or an alias.",
}
_DETAIL_PARAMETER = {
    "name": "detail",
    "in": "query",
    "description": f"Add those of {', '.join(sorted(DETAIL_FIELDS))} that the model has.",
    "schema": {"type": "boolean", "default": False},
}
_MONITOR_PARAMETER = {
    "name": "monitor",
    "in": "query",
    "description": "False keeps a trial request out of the metrics of patient values.",
    "schema": {"type": "boolean", "default": True},
}
_AS_OF_PARAMETER = {
    "name": "as_of",
    "in": "query",
    "description": "For a FHIR Bundle: the day to score as of. The default is today.",
    "schema": {"type": "string", "format": "date"},
}
_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


class OpenApiEndpoint:
    """The handler that serves the OpenAPI document."""

    def __init__(self, routes: Sequence[Route], models: ModelCache) -> None:
        self._routes = routes
        self._models = models

    async def get_document(self, request: Request) -> Response:
        """Respond with a document that describes only the models that the client may use."""
        predictors = {
            name: predictor
            for name, predictor in self._models.snapshot.production_predictors.items()
            if request.client.may_use_model(name)
        }
        document = await asyncio.to_thread(build_openapi_document, self._routes, predictors)
        return Response(json.encode(document))


def build_openapi_document(
    routes: Sequence[Route], predictors: Mapping[str, Predictor]
) -> JsonObject:
    """Describe each route that has a summary, and the predict route of each predictor."""
    paths: JsonObject = {}
    for route in routes:
        for path in route.paths if route.summary else ():
            paths[path] = {
                "parameters": _describe_path_parameters(path),
                route.method.lower(): _describe_operation(route, path),
            }

    predict_operation = paths["/v1/models/{name}/predict"]["post"]
    body_types = (body for route in routes for body in (route.request_model, route.response_model))
    definitions = _build_component_schemas((ProblemDetails, *filter(None, body_types)))
    paths |= _specialize_predict_operation(predict_operation, predictors)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "barocard",
            "version": "1",
            "description": "Research software, not a medical device.",
        },
        "paths": paths,
        "security": [{"bearer": []}, {"key": []}, {}],
        "components": {"schemas": definitions, "securitySchemes": _SECURITY_SCHEMES},
    }


def _describe_path_parameters(path: str) -> list[JsonObject]:
    return [
        {
            "name": name,
            "in": "path",
            "required": True,
            "description": _PATH_PARAMETER_DESCRIPTIONS[name],
            "schema": {"type": "string"},
        }
        for name in re.findall(r"{(\w+)}", path)
    ]


def _describe_operation(route: Route, path: str) -> JsonObject:
    content = {"text/plain": {"schema": {"type": "string"}}}
    if route.response_model:
        content = _describe_content(route.response_model)
    responses = {"200": {"description": "Success.", "content": content}}

    error_content = _describe_content(ProblemDetails, PROBLEM_JSON, JSON)
    for status in sorted([*route.error_statuses, *([401, 403] if route.scopes else [])]):
        description = _ERROR_DESCRIPTIONS[status]
        responses[str(status)] = {"description": description, "content": error_content}

    operation: JsonObject = {
        "operationId": _make_operation_id(route, path),
        "summary": route.summary,
        "responses": responses,
    }
    if not route.scopes:
        operation["security"] = []
    if route.request_model:
        request_content = _describe_content(route.request_model)
        operation["requestBody"] = {"required": True, "content": request_content}
    if route.request_model is schemas.InferRequest:
        operation["parameters"] = [_MONITOR_PARAMETER]
        content[BINARY] = {"schema": {"type": "string", "format": "binary"}}
    if route.request_model is schemas.PredictRequest:
        operation["parameters"] = [_DETAIL_PARAMETER, _MONITOR_PARAMETER, _AS_OF_PARAMETER]
        request_content |= _describe_upload({"type": "object"}) | _describe_fhir("Bundle")
        content |= _describe_fhir("Bundle")
        error_content |= _describe_fhir("OperationOutcome")
    return operation


def _make_operation_id(route: Route, path: str) -> str:
    """Return the route's name, with a suffix for any path but its first."""
    if path == route.paths[0]:
        return route.name
    return f"{route.name}_version" if "{version}" in path else f"{route.name}_v2"


def _describe_content(model: type[Struct], *media_types: str) -> JsonObject:
    schema = {"$ref": _SCHEMA_REFERENCE.format(model=model.__name__)}
    return {media_type: {"schema": schema} for media_type in media_types or [JSON]}


def _specialize_predict_operation(
    operation: JsonObject, predictors: Mapping[str, Predictor]
) -> JsonObject:
    """Return a path for each model, whose request body has that model's features."""
    paths = {}
    for name, predictor in predictors.items():
        features = predictor.model.features
        record = _describe_object(
            required={item.name: _describe_feature(item) for item in features if not item.formula},
            optional={item.name: _describe_feature(item) for item in features if item.formula},
        )
        if predictor.preprocessing:
            content = _describe_upload(record) | _describe_study_request(record)
        else:
            content = _describe_records(record)
        overrides = {
            "operationId": f"predict_{name}",
            "summary": f"Score with {name}",
            "requestBody": {"required": True, "content": content},
        }
        paths[f"/v1/models/{name}/predict"] = {"post": operation | overrides}
    return paths


def _describe_object(required: JsonObject, optional: JsonObject | None = None) -> JsonObject:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _describe_records(record: JsonObject) -> JsonObject:
    return {JSON: {"schema": _describe_object({"records": {"type": "array", "items": record}})}}


def _describe_image_request(
    record: JsonObject, required: JsonObject, optional: JsonObject
) -> JsonObject:
    """A model without features needs no record."""
    if record.get("required"):
        return _describe_object({"record": record} | required, optional)
    return _describe_object(required, {"record": record} | optional)


def _describe_upload(record: JsonObject) -> JsonObject:
    files = {"type": "array", "items": {"type": "string", "format": "binary"}, "minItems": 1}
    frames = {"$ref": _SCHEMA_REFERENCE.format(model="FrameSelection")}
    optional = {"frames": frames, "series": {"type": "integer"}}
    schema = _describe_image_request(record, {"image": files}, optional)
    encoding = {name: {"contentType": JSON} for name in ("record", "frames")}
    return {MULTIPART: {"schema": schema, "encoding": encoding}}


def _describe_study_request(record: JsonObject) -> JsonObject:
    study_uid = {"type": "string", "description": "A study in the PACS. Needs the scope pacs."}
    patient_id = {"type": "string", "description": "Required, unless the operator waives it."}
    optional = {"patient_id": patient_id, "series": {"type": "integer"}}
    schema = _describe_image_request(record, {"study_uid": study_uid}, optional)
    return {JSON: {"schema": schema | {"additionalProperties": False}}}


def _describe_fhir(resource_type: str) -> JsonObject:
    return {FHIR_JSON: {"schema": _describe_object({"resourceType": {"const": resource_type}})}}


def _describe_feature(feature: Feature) -> JsonObject:
    usage = f"by default {feature.formula}" if feature.formula else "null means unknown"
    description = "; ".join(filter(None, [feature.label, feature.unit, usage]))
    if feature.levels:  # not an enum, since other spellings of a level are accepted too
        types = ["string", "number", "boolean", "null"]
        return {"description": description, "type": types, "examples": list(feature.levels)}

    schema: JsonObject = {"type": ["number", "null"]}
    for keyword, limit in zip(("minimum", "maximum"), feature.limits or (), strict=False):
        if limit is not None:
            schema[keyword] = limit
    if feature.unknown_codes:
        numbers = [code for code in map(parse_number, feature.unknown_codes) if code is not None]
        schema = {"anyOf": [schema, {"enum": [*feature.unknown_codes, *numbers]}]}
    return {"description": description} | schema


@cache
def _build_component_schemas(body_types: tuple[type[Struct], ...]) -> JsonObject:
    """Describe the bodies with msgspec, and the stored models in them with pydantic."""
    stored_types = Card, ImageModel, FrameSelection, SeriesSelection
    _, stored = models_json_schema(
        [(model, "validation") for model in stored_types], ref_template=_SCHEMA_REFERENCE
    )
    _, bodies = json.schema_components(
        body_types,
        schema_hook=lambda model: {"$ref": _SCHEMA_REFERENCE.format(model=model.__name__)},
        ref_template=_SCHEMA_REFERENCE.format(model="{name}"),
    )
    return bodies | dict(stored["$defs"])
