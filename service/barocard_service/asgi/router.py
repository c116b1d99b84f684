"""Dispatch of requests to the handlers of a route table, as plain ASGI."""

import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

from msgspec import Struct
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from barocard_service.asgi.admission import AdmissionController
from barocard_service.asgi.api_keys import KeyScope
from barocard_service.asgi.auth import Authenticator, check_scope
from barocard_service.asgi.request import Request
from barocard_service.asgi.request_ids import generate_request_ids
from barocard_service.asgi.responses import (
    FHIR_JSON,
    HTTPError,
    Response,
    encode_operation_outcome,
    encode_problem,
    encode_protocol_error,
    to_http_error,
)
from barocard_service.memory import MAX_UNPOOLED_BYTES
from barocard_service.settings import MIB

RESPONSE_CHUNK_BYTES = 256 * 1024

_COMMON_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


@dataclass(frozen=True, kw_only=True)
class Route:
    """One row of the route table."""

    name: str
    """The `route` label of metrics and audit lines."""
    method: str = "GET"
    paths: Sequence[str]
    """Path templates. Their parameters go to `handler` as keyword arguments."""
    handler: Callable[..., Awaitable[Response]]
    scopes: Sequence[KeyScope]
    """A key needs one of these. An empty sequence makes the route public."""
    summary: str = ""
    """A route without a summary is left out of the OpenAPI document."""
    request_model: type[Struct] | None = None
    response_model: type[Struct] | None = None
    """None means plain text."""
    error_statuses: Sequence[int] = ()
    """The handler's errors, without those of authentication."""


class RequestObserver(Protocol):
    """A receiver of each finished request, such as the audit log."""

    def record(self, request: Request, status: int, seconds: float, error_cause: str) -> None:
        """Record a request that finished with `status` after `seconds`."""

    def close(self) -> None:
        """Flush what has been recorded, at shutdown."""


class Router:
    """The ASGI application. It passes lifespan events on to `lifespan_app`."""

    def __init__(
        self,
        routes: Sequence[Route],
        authenticator: Authenticator,
        observer: RequestObserver,
        lifespan_app: ASGIApp,
        on_shutdown: Callable[[], None],
    ) -> None:
        self._patterns = [
            (compile_path(path)[0], route) for route in routes for path in route.paths
        ]
        self._authenticator = authenticator
        self._observer = observer
        self._lifespan_app = lifespan_app
        self._on_shutdown = on_shutdown
        self._admission = AdmissionController()
        self._request_ids = generate_request_ids()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request = Request(next(self._request_ids), scope, receive, self._admission)
            await self._handle_request(request, send)
        elif scope["type"] == "lifespan":
            await self._handle_lifespan(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _handle_request(self, request: Request, send: Send) -> None:
        start_time = perf_counter()
        try:
            response, error_cause = await self._build_response(request)
            seconds = perf_counter() - start_time
            self._observer.record(request, response.status, seconds, error_cause)
            await _send_response(response, request.id, send)
        finally:
            request.release(self._admission.requests, self._admission.json_bytes)

    async def _build_response(self, request: Request) -> tuple[Response, str]:
        """Return the response and its error cause. The body is freed by the time this returns."""
        try:
            response, error_cause = await self._dispatch(request), ""
        except Exception as exception:
            response, error_cause = _encode_exception(request, exception)
        finally:
            request.release(self._admission.upload_bytes, self._admission.json_bytes)
        if len(response.body) <= MAX_UNPOOLED_BYTES:
            return response, error_cause
        try:
            self._reserve_response(request, len(response.body))
        except HTTPError as error:
            return _encode_exception(request, error)
        return response, error_cause

    def _dispatch(self, request: Request) -> Awaitable[Response]:
        route, path_parameters = self._find_route(request.scope["path"])
        request.route_name = route.name
        method = "GET" if request.scope["method"] == "HEAD" else request.scope["method"]
        if method != route.method:
            allow_header = b"allow", route.method.encode()
            raise HTTPError(405, f"this route takes {route.method}", headers=[allow_header])
        if route.scopes:
            request.client = self._authenticator.authenticate(request)
            check_scope(request.client, route.scopes)
            request.reserve(self._admission.requests, 1)
        return route.handler(request, **path_parameters)

    def _reserve_response(self, request: Request, byte_count: int) -> None:
        """Count a large response against the budget until the client has read it."""
        quota = self._admission.json_bytes
        max_bytes = quota.get_limit(request.client)
        if byte_count > max_bytes:
            detail = f"the response would exceed {max_bytes // MIB} MiB: send fewer records"
            raise HTTPError(413, detail)
        request.reserve(quota, byte_count)

    def _find_route(self, path: str) -> tuple[Route, dict[str, str]]:
        path = path.removesuffix("/") or "/"
        for pattern, route in self._patterns:
            if match := pattern.match(path):
                return route, match.groupdict()
        raise HTTPError(404, "there is no such route: see GET /openapi.json")

    async def _handle_lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def flush_on_shutdown(message: Message) -> None:
            # uvicorn ends by raising the signal that stopped it, so no exit handler runs.
            if message["type"].startswith("lifespan.shutdown"):
                self._observer.close()
                self._on_shutdown()
            await send(message)

        await self._lifespan_app(scope, receive, flush_on_shutdown)


def _encode_exception(request: Request, exception: Exception) -> tuple[Response, str]:
    error = to_http_error(exception)
    _clear_tracebacks(exception)
    if request.scope["path"].startswith("/v2"):
        return encode_protocol_error(error), error.cause
    if request.media_type == FHIR_JSON:
        return encode_operation_outcome(error), error.cause
    return encode_problem(error), error.cause


def _clear_tracebacks(exception: BaseException | None) -> None:
    """Drop the frames' variables, which hold the body and may be part of a reference cycle."""
    while exception is not None:
        traceback.clear_frames(exception.__traceback__)
        exception.__traceback__ = None
        exception = exception.__context__


async def _send_response(response: Response, request_id: str, send: Send) -> None:
    """Send a large body in chunks. Each waits for the client, so none piles up in a buffer."""
    body = response.body
    headers = [
        (b"content-type", response.media_type.encode()),
        (b"content-length", b"%d" % len(body)),
        (b"x-request-id", request_id.encode()),
        *_COMMON_HEADERS,
        *response.headers,
    ]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    for start in range(0, len(body) or 1, RESPONSE_CHUNK_BYTES):
        end = start + RESPONSE_CHUNK_BYTES
        await send(
            {"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)}
        )
