"""Limits on the work that one worker accepts, in total and from each client."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from barocard_service.asgi.api_keys import Client
from barocard_service.errors import make_overloaded_error
from barocard_service.memory import JSON_POOL_BYTES, MAX_CONNECTIONS, UPLOAD_POOL_BYTES

MAX_LOOP_LAG_SECONDS = 0.3
GUARANTEED_SECONDS_PER_CLIENT = 0.05


class Quota:
    """An amount that clients share. One API key may hold half of it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self._used_by_client = defaultdict[str, int](int)

    def get_limit(self, client: Client) -> int:
        """Return the most that `client` may use: half of the capacity if it has an API key."""
        return self.capacity // 2 if client.has_api_key else self.capacity

    def check_available(self, client: Client, amount: int) -> None:
        """Raise `UnavailableError` if `amount` more exceeds the capacity or the client's limit."""
        is_over_client_limit = self._used_by_client[client.name] + amount > self.get_limit(client)
        if is_over_client_limit or self.used + amount > self.capacity:
            raise make_overloaded_error()

    def acquire(self, client: Client, amount: int) -> None:
        """Take `amount`, or raise `UnavailableError`."""
        self.check_available(client, amount)
        self.used += amount
        self._used_by_client[client.name] += amount

    def release(self, client: Client, amount: int) -> None:
        """Return `amount` that `client` had acquired."""
        self.used -= amount
        self._used_by_client[client.name] -= amount


class AdmissionController:
    """Bound the requests in progress, their buffered bytes, and the event loop's lag."""

    def __init__(self) -> None:
        self.requests = Quota(MAX_CONNECTIONS)
        self.json_bytes = Quota(JSON_POOL_BYTES)
        self.upload_bytes = Quota(UPLOAD_POOL_BYTES)
        self._iteration_start_time = 0.0
        self._last_admission_time = 0.0
        self._last_client_name = ""
        self._seconds_by_client = defaultdict[str, float](float)

    def admit(self, client: Client) -> None:
        """Raise `UnavailableError` if this event-loop iteration has run too long.

        Cards are scored on the event loop, so a backlog shows as one long iteration. Rejecting
        the work that would lengthen it keeps every wait short, that of a health check included.
        A client that has used little of the iteration is still admitted.
        """
        now = monotonic()
        if self._iteration_start_time:
            self._seconds_by_client[self._last_client_name] += now - self._last_admission_time
        else:
            self._iteration_start_time = now
            asyncio.get_running_loop().call_soon(self._end_iteration)
        self._last_admission_time = now
        self._last_client_name = client.name

        is_lagging = now - self._iteration_start_time > MAX_LOOP_LAG_SECONDS
        if is_lagging and self._seconds_by_client[client.name] > GUARANTEED_SECONDS_PER_CLIENT:
            raise make_overloaded_error()

    def _end_iteration(self) -> None:
        self._iteration_start_time = 0.0
        self._seconds_by_client.clear()


class WorkQueue:
    """Run at most `concurrency` jobs at once, and reject those beyond `max_size`.

    Each client's jobs first wait for each other, so a backlog of one delays another little.
    """

    def __init__(self, concurrency: int, max_size: int) -> None:
        self._slots = Quota(max_size)
        self._semaphore = asyncio.Semaphore(concurrency)
        self._client_semaphores = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(concurrency)
        )

    @asynccontextmanager
    async def acquire(self, client: Client) -> AsyncIterator[None]:
        """Wait until the job may run. Raise `UnavailableError` at once if the queue is full."""
        self._slots.acquire(client, 1)
        try:
            async with self._client_semaphores[client.name], self._semaphore:
                yield
        finally:
            self._slots.release(client, 1)
