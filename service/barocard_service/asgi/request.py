"""One HTTP request, and the limits on reading its body."""

import asyncio
import re
from contextlib import suppress
from datetime import date
from time import monotonic
from typing import NamedTuple
from urllib.parse import parse_qs

from starlette.types import Receive, Scope

from barocard_service.asgi.admission import AdmissionController, Quota
from barocard_service.asgi.api_keys import Client
from barocard_service.asgi.responses import HTTPError
from barocard_service.memory import MAX_UNPOOLED_BYTES
from barocard_service.settings import MIB

STALL_TIMEOUT_SECONDS = 10
BODY_RECEIVED = "barocard.body_received"  # the protocol sets this key of a scope's state

# Version 00 of W3C Trace Context, in which neither id may be all zeros.
_TRACEPARENT_PATTERN = re.compile(rb"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_ANONYMOUS = Client("", scopes=frozenset())


class BodyLimits(NamedTuple):
    """The maximum size of a request's body, and the timeout for receiving it."""

    max_bytes: int
    timeout_seconds: float


JSON_LIMITS = BodyLimits(16 * MIB, 60)
UPLOAD_LIMITS = BodyLimits(256 * MIB, 300)


class Request:
    """The ASGI scope and body of a request, with the labels that the audit log records."""

    def __init__(
        self, request_id: str, scope: Scope, receive: Receive, admission: AdmissionController
    ) -> None:
        self.id = request_id
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        content_type = self.headers.get(b"content-type", b"")
        self.media_type = content_type.partition(b";")[0].strip().lower().decode("latin-1")
        self.client = _ANONYMOUS
        self.body_bytes = 0
        self._receive = receive
        self._admission = admission
        self._reservations: dict[Quota, int] = {}

        # These reach the audit log and the metrics, so none is ever text that the client chose.
        self.route_name = "unknown"
        self.model_name = ""
        self.model_version = 0
        self.model_checksum = ""

    @property
    def traceparent(self) -> str:
        """The header `traceparent`, or "" unless it is valid."""
        header = self.headers.get(b"traceparent")
        return header.decode() if header and _TRACEPARENT_PATTERN.fullmatch(header) else ""

    def get_bool_query_param(self, name: str, default: bool) -> bool:
        """Return the query parameter `name`. Raise a 400 unless it is absent, true or false."""
        values = self._get_query_values(name)
        if values is None:
            return default
        if values not in (["true"], ["false"]):
            raise HTTPError(400, f"{name} must be true or false")
        return values == ["true"]

    def get_date_query_param(self, name: str) -> date | None:
        """Return the query parameter `name`. Raise a 400 unless it is absent or one date."""
        values = self._get_query_values(name)
        if values is None:
            return None
        with suppress(ValueError):
            if len(values) == 1 and _DATE_PATTERN.fullmatch(values[0]):
                return date.fromisoformat(values[0])
        raise HTTPError(400, f"{name} must be one date, as YYYY-MM-DD")

    async def read_body(self, limits: BodyLimits) -> bytearray:
        """Read the whole body. Raise `HTTPError` past any limit, or if the worker is overloaded."""
        if self.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise HTTPError(415, "send the body without compression")
        admission = self._admission
        quota = admission.upload_bytes if limits is UPLOAD_LIMITS else admission.json_bytes
        declared_bytes = int(self.headers.get(b"content-length", 0))
        _check_body_size(declared_bytes, limits)
        if declared_bytes > MAX_UNPOOLED_BYTES:
            quota.check_available(self.client, declared_bytes - MAX_UNPOOLED_BYTES)
        try:
            body = await self._receive_body(limits, quota)
        except TimeoutError:
            raise HTTPError(
                408,
                f"the body must arrive within {limits.timeout_seconds} seconds, "
                f"and with no pause over {STALL_TIMEOUT_SECONDS} seconds",
            ) from None
        admission.admit(self.client)
        self.body_bytes = len(body)
        return body

    def reserve(self, quota: Quota, amount: int) -> None:
        """Hold `amount` of `quota` in total, until `release` is called for it."""
        quota.acquire(self.client, amount - self._reservations.get(quota, 0))
        self._reservations[quota] = amount

    def reserve_upload_bytes(self, byte_count: int) -> None:
        """Hold `byte_count` of the upload quota in total, for an image from another source."""
        self.reserve(self._admission.upload_bytes, byte_count)

    def release(self, *quotas: Quota) -> None:
        """Release what this request has reserved from each of `quotas`."""
        for quota in quotas:
            if quota in self._reservations:
                quota.release(self.client, self._reservations.pop(quota))

    def _get_query_values(self, name: str) -> list[str] | None:
        query = self.scope["query_string"]
        return (
            parse_qs(query.decode("latin-1"), keep_blank_values=True).get(name) if query else None
        )

    async def _receive_body(self, limits: BodyLimits, quota: Quota) -> bytearray:
        body = bytearray()
        deadline = monotonic() + limits.timeout_seconds
        while True:
            if BODY_RECEIVED in self.scope.get("state", ()):  # then a timer would only cost time
                message = await self._receive()
            else:
                async with asyncio.timeout(min(deadline - monotonic(), STALL_TIMEOUT_SECONDS)):
                    message = await self._receive()
            if message["type"] == "http.disconnect":
                raise HTTPError(400, "the connection closed before the end of the body")
            body += message.get("body", b"")
            if len(body) > MAX_UNPOOLED_BYTES:
                _check_body_size(len(body), limits)
                self.reserve(quota, len(body) - MAX_UNPOOLED_BYTES)
            if not message.get("more_body"):
                return body


def _check_body_size(byte_count: int, limits: BodyLimits) -> None:
    if byte_count > limits.max_bytes:
        detail = f"the body of this request may be at most {limits.max_bytes // MIB} MiB"
        raise HTTPError(413, detail)
