"""Responses, and the errors that become responses."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple, NotRequired, TypedDict, cast

from msgspec import Struct, json

from barocard_registry.errors import NotFoundError, RetiredError
from barocard_scoring.dicomweb.types import StudyNotFoundError
from barocard_scoring.errors import BarocardError, PacsError, PacsTimeoutError
from barocard_service.errors import (
    CrashError,
    InvalidRecordsError,
    ServiceError,
    TooLargeError,
    UnavailableError,
    report_crash,
)
from barocard_service.settings import logger

JSON = "application/json"
BINARY = "application/octet-stream"
PROBLEM_JSON = "application/problem+json"
FHIR_JSON = "application/fhir+json"

Headers = Sequence[tuple[bytes, bytes]]

# The errors whose message the client may read.
_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    RetiredError: 410,
    TooLargeError: 413,
    InvalidRecordsError: 422,
    CrashError: 500,
    PacsError: 502,
    UnavailableError: 503,
    PacsTimeoutError: 504,
}
_DEFAULT_CAUSES = {
    400: "malformed",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "wrong_method",
    408: "too_slow",
    410: "retired",
    413: "too_large",
    415: "wrong_media_type",
    422: "invalid_record",
    500: "bug",
    502: "pacs_failed",
    503: "unavailable",
    504: "pacs_timeout",
}
# FHIR's IssueType for each status. The default is "invalid".
_FHIR_ISSUE_TYPES = {
    400: "structure",
    401: "login",
    403: "forbidden",
    404: "not-found",
    405: "not-supported",
    408: "timeout",
    410: "deleted",
    413: "too-long",
    415: "not-supported",
    500: "exception",
    502: "transient",
    503: "transient",
    504: "timeout",
}


class Response(NamedTuple):
    """A complete HTTP response."""

    body: bytes
    status: int = 200
    media_type: str = JSON
    headers: Headers = ()


class RecordError(TypedDict):
    """Why one record was rejected. `series` lists the choices in a study with several stacks."""

    index: int
    field: str | None
    cause: str
    series: NotRequired[list[int]]


class ProblemDetails(Struct, omit_defaults=True):
    """RFC 9457. It repeats no value from the request. Under /v2, `error` has the detail again."""

    type: str
    title: str
    status: int
    detail: str
    errors: Sequence[RecordError] | None = None
    error: str = ""


class HTTPError(ServiceError):
    """An error response with a `status`, and optionally extra `headers`."""

    def __init__(
        self,
        status: int,
        detail: str,
        errors: Sequence[Mapping[str, object]] = (),
        headers: Headers = (),
        cause: str = "",
    ) -> None:
        super().__init__(detail, errors, cause or _DEFAULT_CAUSES[status])
        self.args = status, detail  # so that it can return from a decoder process
        self.status = status
        self.headers = [*headers, (b"retry-after", b"1")] if status == 503 else headers

    def to_problem(self) -> ProblemDetails:
        """Return the RFC 9457 problem document."""
        title = HTTPStatus(self.status).phrase
        errors = cast(Sequence[RecordError], self.errors) or None
        return ProblemDetails("about:blank", title, self.status, self.detail, errors)


def encode_problem(error: HTTPError) -> Response:
    """Encode `error` as an RFC 9457 problem document."""
    return Response(json.encode(error.to_problem()), error.status, PROBLEM_JSON, error.headers)


def encode_protocol_error(error: HTTPError) -> Response:
    """Encode an error for Open Inference Protocol clients, which read `error` from plain JSON."""
    problem = error.to_problem()
    problem.error = error.detail
    return Response(json.encode(problem), error.status, JSON, error.headers)


def encode_operation_outcome(error: HTTPError) -> Response:
    """Encode an error for FHIR clients, with one issue for each rejected value."""
    code = _FHIR_ISSUE_TYPES.get(error.status, "invalid")
    issues = []
    for entry in error.errors or [{"cause": error.detail}]:
        issue = {"severity": "error", "code": code, "diagnostics": entry["cause"]}
        if "expression" in entry:
            issue["expression"] = [entry["expression"]]
        issues.append(issue)
    body = json.encode({"resourceType": "OperationOutcome", "issue": issues})
    return Response(body, error.status, FHIR_JSON, error.headers)


def to_http_error(error: Exception) -> HTTPError:
    """Translate any exception. An unexpected one is logged without its text."""
    if isinstance(error, HTTPError):
        return error
    status = next((_STATUSES[base] for base in type(error).__mro__ if base in _STATUSES), None)
    if status and isinstance(error, ServiceError):
        return HTTPError(status, error.detail, error.errors, cause=error.cause)
    if status:
        return HTTPError(status, str(error))
    if isinstance(error, StudyNotFoundError):
        return HTTPError(404, "the PACS has no study with this UID", cause="no_study")
    if isinstance(error, BarocardError):
        logger.error("%s", error)
        return HTTPError(503, "this model is unavailable: see the server's log")
    return to_http_error(report_crash(error))
