"""The route table, and the assembly of the ASGI application."""

from functools import partial

from starlette.types import ASGIApp

from barocard_registry.cache import RegistryCache
from barocard_registry.registry import Registry
from barocard_scoring.dicomweb.types import load_pacs_config
from barocard_service.api import schemas
from barocard_service.api.health import HealthEndpoints
from barocard_service.api.openapi import OpenApiEndpoint
from barocard_service.api.outcomes import OutcomesEndpoint
from barocard_service.api.static_files import get_static_file
from barocard_service.api.study_requests import StudyReader
from barocard_service.api.v1 import V1Endpoints
from barocard_service.api.v2 import V2Endpoints
from barocard_service.asgi.api_keys import KeyScope
from barocard_service.asgi.auth import Authenticator
from barocard_service.asgi.router import Route, Router
from barocard_service.inference.decoder_pool import DecoderPool
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.model_info import ModelDetails
from barocard_service.inference.pacs import StudyFetcher
from barocard_service.inference.poller import RegistryPoller
from barocard_service.inference.predictor import make_predictor
from barocard_service.memory import compute_memory_budget
from barocard_service.monitoring.audit_log import AuditLogger
from barocard_service.pipeline.prediction_pipeline import PredictionPipeline
from barocard_service.prediction_log.logger import PredictionLogger
from barocard_service.settings import MIB, ServiceSettings

_V2_MODEL_PATHS = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
_PUBLIC = ()
_MODEL_USERS = KeyScope.PREDICT, KeyScope.OUTCOMES
_LOAD_ERRORS = 404, 410, 503
_POST_ERRORS = 400, 404, 408, 410, 413, 415, 422, 503


def create_app(settings: ServiceSettings, registry: Registry, lifespan_app: ASGIApp) -> Router:
    """Load the registry's aliased models, and return the application that serves them."""
    authenticator = Authenticator(settings)
    decoders = DecoderPool(settings.decoders)
    registry_cache = None
    if settings.registry_cache:
        max_age_seconds = 3600 * settings.registry_cache_hours
        registry_cache = RegistryCache(settings.registry_cache, registry, max_age_seconds)
    poller = RegistryPoller(registry, partial(make_predictor, decoders), registry_cache)
    poller.start(settings.poll_seconds)
    models = ModelCache(poller, settings.cache_mb * MIB)
    prediction_logger = PredictionLogger(settings) if settings.prediction_log else None
    pipeline = PredictionPipeline(models, prediction_logger)
    pacs_config = load_pacs_config()
    studies = StudyReader(StudyFetcher(pacs_config, decoders) if pacs_config else None)
    routes = build_routes(
        V1Endpoints(models, decoders, pipeline, studies, settings.fhir_max_age_days),
        V2Endpoints(models, decoders, pipeline),
        OutcomesEndpoint(models, prediction_logger),
        HealthEndpoints(models, authenticator, compute_memory_budget(settings)),
        models,
    )
    return Router(routes, authenticator, AuditLogger(), lifespan_app, pipeline.close)


def build_routes(
    v1: V1Endpoints,
    v2: V2Endpoints,
    outcomes: OutcomesEndpoint,
    health: HealthEndpoints,
    models: ModelCache,
) -> list[Route]:
    """Return the table that drives dispatch, authentication and the OpenAPI document.

    Paths are tried in order, so the busiest routes come first. A route's name is a metric label
    and an audit field, and must not change.
    """
    routes = [
        Route(
            name="predict",
            method="POST",
            paths=["/v1/models/{name}/predict"],
            handler=v1.predict,
            scopes=[KeyScope.PREDICT],
            summary="Score with any version",
            request_model=schemas.PredictRequest,
            response_model=schemas.PredictResponse,
            error_statuses=[*_POST_ERRORS, 502, 504],
        ),
        Route(
            name="infer",
            method="POST",
            paths=[f"{path}/infer" for path in _V2_MODEL_PATHS],
            handler=v2.infer,
            scopes=[KeyScope.PREDICT],
            summary="Score tensors",
            request_model=schemas.InferRequest,
            response_model=schemas.InferResponse,
            error_statuses=_POST_ERRORS,
        ),
        Route(
            name="live",
            paths=["/livez", "/v2/health/live"],
            handler=health.check_liveness,
            scopes=_PUBLIC,
            summary="Whether the process runs",
            response_model=schemas.LivenessResponse,
        ),
        Route(
            name="ready",
            paths=["/readyz", "/v2/health/ready"],
            handler=health.check_readiness,
            scopes=_PUBLIC,
            summary="Whether a production model is loaded",
            response_model=schemas.ReadinessResponse,
            error_statuses=[503],
        ),
        Route(
            name="metrics",
            paths=["/metrics"],
            handler=health.get_metrics,
            scopes=[KeyScope.METRICS],
            summary="Metrics for Prometheus",
        ),
        Route(
            name="outcomes",
            method="POST",
            paths=["/v1/models/{name}/outcomes"],
            handler=outcomes.post_outcomes,
            scopes=[KeyScope.OUTCOMES],
            summary="Report what was later measured",
            request_model=schemas.OutcomesRequest,
            response_model=schemas.OutcomesResponse,
            error_statuses=_POST_ERRORS,
        ),
        Route(
            name="model",
            paths=["/v1/models/{name}"],
            handler=v1.get_model,
            scopes=_MODEL_USERS,
            summary="A model's inputs and card",
            response_model=ModelDetails,
            error_statuses=_LOAD_ERRORS,
        ),
        Route(
            name="models",
            paths=["/v1/models"],
            handler=v1.list_models,
            scopes=_MODEL_USERS,
            summary="Models, versions and aliases",
            response_model=schemas.ModelList,
        ),
        Route(
            name="model_ready",
            paths=[f"{path}/ready" for path in _V2_MODEL_PATHS],
            handler=v2.check_model_readiness,
            scopes=_MODEL_USERS,
            summary="Whether a model is loaded",
            response_model=schemas.ReadinessResponse,
            error_statuses=_LOAD_ERRORS,
        ),
        Route(
            name="metadata",
            paths=_V2_MODEL_PATHS,
            handler=v2.get_model_metadata,
            scopes=_MODEL_USERS,
            summary="A model's tensors",
            response_model=schemas.ModelMetadata,
            error_statuses=_LOAD_ERRORS,
        ),
        Route(
            name="server",
            paths=["/v2"],
            handler=v2.get_server_metadata,
            scopes=_MODEL_USERS,
            summary="Open Inference Protocol: the server",
            response_model=schemas.ServerMetadata,
        ),
        Route(name="page", paths=["/ui", "/ui/{name}"], handler=get_static_file, scopes=_PUBLIC),
        Route(name="index", paths=["/"], handler=health.get_index, scopes=_PUBLIC),
    ]
    openapi = OpenApiEndpoint(routes, models)
    openapi_paths = ["/openapi.json", "/docs.json"]  # the second is BentoML's convention
    openapi_route = Route(
        name="openapi", paths=openapi_paths, handler=openapi.get_document, scopes=_MODEL_USERS
    )
    return [*routes, openapi_route]
