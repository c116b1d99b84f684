"""Why the service refuses work, in any protocol. `asgi.responses` gives each its HTTP status."""

from collections.abc import Mapping, Sequence

from barocard_scoring.errors import describe_crash
from barocard_service.settings import logger


class ServiceError(Exception):
    """A refusal that the client may read.

    Parameters
    ----------
    detail
        The explanation for the client. It must hold no value from the request.
    errors
        The `index`, `field` and `cause` of each rejected value. For a FHIR Bundle, its `cause`
        and its FHIRPath `expression`.
    cause
        The label in `barocard_errors_total`. The default follows from the class.
    """

    def __init__(
        self, detail: str, errors: Sequence[Mapping[str, object]] = (), cause: str = ""
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.errors = errors
        self.cause = cause


class InvalidRecordsError(ServiceError):
    """A record or an image was rejected, so none of the request's records was scored."""


class TooLargeError(ServiceError):
    """The request would exceed a limit of size."""


class UnavailableError(ServiceError):
    """The same request may succeed later."""


class CrashError(ServiceError):
    """An unexpected exception, which has been logged without its text."""


def make_overloaded_error() -> UnavailableError:
    """Return the error for a request that exceeds a quota or a queue."""
    return UnavailableError("the server is busy: try again shortly", cause="overloaded")


def report_crash(error: Exception) -> CrashError:
    """Log where an unexpected exception came from. Its text may quote a patient value."""
    logger.error("A request failed: %s", describe_crash(error))
    return CrashError("the server failed: see its log")
