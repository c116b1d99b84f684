"""The endpoints for operators: health checks, metrics and the index."""

import asyncio
from itertools import chain

from msgspec import json
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.core import GaugeMetricFamily

from barocard_service.api.schemas import LivenessResponse, ReadinessResponse
from barocard_service.asgi.auth import Authenticator
from barocard_service.asgi.request import Request
from barocard_service.asgi.responses import HTTPError, Response
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.model_gauges import collect_model_gauges
from barocard_service.monitoring.metrics import render_metrics


class HealthEndpoints:
    """The handlers of the health checks, the metrics and the index."""

    def __init__(
        self, models: ModelCache, authenticator: Authenticator, memory_budget_bytes: int
    ) -> None:
        self._models = models
        self._authenticator = authenticator
        self._memory_budget_bytes = memory_budget_bytes

    async def check_liveness(self, request: Request) -> Response:
        """Respond with 200 while the process runs."""
        return Response(json.encode(LivenessResponse(live=True)))

    async def check_readiness(self, request: Request) -> Response:
        """Respond with 200 if a production model can be served, or else with 503."""
        if not self._authenticator.accepts_any_client:
            raise HTTPError(503, "BAROCARD_API_KEYS_FILE has no valid key: see the server's log")
        snapshot = self._models.snapshot
        if snapshot.production_predictors:
            return Response(json.encode(ReadinessResponse(ready=True)))
        if not snapshot.is_reachable:
            raise HTTPError(503, "the registry cannot be reached: see the server's log")
        if any(state.load_error for state in snapshot.models.values()):
            raise HTTPError(503, "no model in production can be loaded: see the server's log")
        raise HTTPError(503, "no model is in production: publish one and promote it")

    async def get_metrics(self, request: Request) -> Response:
        """Respond with the Prometheus metrics."""
        worker_gauges = [
            GaugeMetricFamily(
                "barocard_api_keys_invalid",
                "Whether the key file is unreadable or empty, or has an invalid entry.",
                self._authenticator.has_key_errors,
            ),
            GaugeMetricFamily(
                "barocard_memory_budget_bytes",
                "The memory budget of one worker with its decoders.",
                self._memory_budget_bytes,
            ),
        ]
        gauges = chain(worker_gauges, collect_model_gauges(self._models.poller))
        body = await asyncio.to_thread(render_metrics, gauges)
        return Response(body, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def get_index(self, request: Request) -> Response:
        """Respond with links to the page, the models and the OpenAPI document."""
        links = {"page": "/ui", "models": "/v1/models", "openapi": "/openapi.json"}
        return Response(json.encode({"service": "barocard"} | links))
