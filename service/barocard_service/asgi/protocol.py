"""Limits on connections, which an ASGI application cannot enforce and uvicorn does not."""

import asyncio
import sys
from math import inf
from time import monotonic

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from barocard_service.asgi.request import BODY_RECEIVED
from barocard_service.memory import MAX_CONNECTIONS, MAX_HEADER_BYTES

HEADER_TIMEOUT_SECONDS = 10
WRITE_TIMEOUT_SECONDS = 10
# A request fails if the server closes an idle connection just as the client reuses it. So outlast
# the idle timeouts of clients and load balancers, which are commonly 5 to 60 seconds.
KEEP_ALIVE_SECONDS = 75
CHECK_INTERVAL_SECONDS = 1
MAX_PIPELINED_REQUESTS = 128
MIN_OPEN_FILE_LIMIT = 8 * MAX_CONNECTIONS  # a burst is accepted before any connection is closed

_HEADERS_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)


def raise_open_file_limit() -> None:
    """At the usual soft limit of 1,024, idle connections would make the key file unreadable."""
    if sys.platform == "win32":
        return
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = hard_limit == resource.RLIM_INFINITY
    limit = MIN_OPEN_FILE_LIMIT if is_unlimited else min(MIN_OPEN_FILE_LIMIT, hard_limit)
    if 0 <= soft_limit < limit:  # RLIM_INFINITY may be -1
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))


class LimitedHttpProtocol(HttpToolsProtocol):
    """Close a connection whose headers are too large or too slow, or whose reader has stalled."""

    _header_deadline = inf
    """When the next request's headers are due. Infinite while a request is being handled."""
    _idle_start_time = inf
    """When it began to wait for a request. Infinite while a request is being handled."""
    _write_deadline = inf
    _framing_byte_count = 0
    """Bytes received since the last body data: headers, chunk extensions or trailers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # so that any unsent byte starts the write timeout
        self.timeout_keep_alive = max(self.timeout_keep_alive, KEEP_ALIVE_SECONDS)
        self._wait_for_headers(HEADER_TIMEOUT_SECONDS)
        self._timer = self.loop.call_later(CHECK_INTERVAL_SECONDS, self._check_deadlines)
        if len(self.connections) > MAX_CONNECTIONS:
            self._close_longest_idle_connection()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._framing_byte_count += len(data)
        super().data_received(data)
        if len(self.pipeline) > MAX_PIPELINED_REQUESTS:
            self.transport.abort()
        elif self._framing_byte_count > MAX_HEADER_BYTES:
            self._reject_headers()

    def on_message_begin(self) -> None:
        self._header_deadline = monotonic() + HEADER_TIMEOUT_SECONDS
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        # The running count includes any body data that arrived with the headers.
        may_be_too_large = self._framing_byte_count > MAX_HEADER_BYTES
        self._framing_byte_count = 0
        if may_be_too_large and self._count_header_bytes() > MAX_HEADER_BYTES:
            self._reject_headers()
            raise ValueError("the headers are too large")  # this stops the parser
        self._idle_start_time = self._header_deadline = inf
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._framing_byte_count = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.scope["state"][BODY_RECEIVED] = True
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        else:  # uvicorn would also start a keep-alive timer, which the header deadline replaces
            self._wait_for_headers(self.timeout_keep_alive)
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        self._write_deadline = monotonic() + WRITE_TIMEOUT_SECONDS
        super().pause_writing()

    def resume_writing(self) -> None:
        self._write_deadline = inf
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def _wait_for_headers(self, timeout_seconds: float) -> None:
        self._idle_start_time = monotonic()
        self._header_deadline = min(self._header_deadline, self._idle_start_time + timeout_seconds)

    def _reject_headers(self) -> None:
        self.transport.write(_HEADERS_TOO_LARGE)
        self.transport.close()

    def _count_header_bytes(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def _check_deadlines(self) -> None:
        if monotonic() > min(self._header_deadline, self._write_deadline):
            self.transport.abort()  # `close` would wait for the client to read
        else:
            self._timer = self.loop.call_later(CHECK_INTERVAL_SECONDS, self._check_deadlines)

    def _close_longest_idle_connection(self) -> None:
        """Make room, so that connections without a request cannot lock out those with one."""
        open_connections = [
            connection
            for connection in self.connections
            if isinstance(connection, LimitedHttpProtocol) and not connection.transport.is_closing()
        ]
        oldest = min(open_connections, key=lambda connection: connection._idle_start_time)
        oldest.transport.abort()
