"""Processes that decode images.

Decoding holds the GIL, which would stall every other request, and a corrupt file can crash a
decoder. Each process runs one job at a time within limits of CPU time and memory, so such a file
fails alone. A job's input is streamed to it, so that neither process holds a second copy.
"""

import asyncio
import atexit
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from barocard_scoring.errors import BarocardError, ImageError
from barocard_service.asgi.admission import WorkQueue
from barocard_service.asgi.api_keys import Client
from barocard_service.errors import ServiceError, UnavailableError, report_crash
from barocard_service.memory import (
    DECODER_JOB_BYTES,
    freeze_imported_objects,
    limit_memory_growth,
    reclaim_memory,
)
from barocard_service.settings import MIB

MAX_QUEUE_SIZE = 64
CPU_TIMEOUT_SECONDS = 30
CHUNK_BYTES = MIB

type Payload = bytes | bytearray | memoryview | list[bytearray]
"""One buffer, which is sent in chunks of CHUNK_BYTES, or a list of buffers that are sent whole."""


class _Job(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    chunk_count: int
    cpu_timeout_seconds: float


class DecoderPool:
    """Up to `size` processes, started on demand. A server of cards never starts any."""

    def __init__(self, size: int) -> None:
        self._queue = WorkQueue(size, MAX_QUEUE_SIZE)
        self._threads = ThreadPoolExecutor(size, "decoder")
        self._idle_decoders: list[_Decoder] = []
        self._is_warm = False

    def warm_up(self) -> None:
        """Start the first process, and wait for it."""
        if not self._is_warm:
            self._is_warm = True
            self._threads.submit(self._run_blocking, list, b"", ()).result()

    async def run[R](
        self, client: Client, function: Callable[..., R], payload: Payload, *arguments: Any
    ) -> R:
        """Return `function(chunks, *arguments)`, where `chunks` iterates over `payload`.

        Raise `ImageError` if it crashes or exceeds a limit, and `ServiceError` for other failures.
        """
        async with self._queue.acquire(client):
            future = self._threads.submit(self._run_blocking, function, payload, arguments)
            result: R = await asyncio.wrap_future(future)
            return result

    def _run_blocking(
        self, function: Callable[..., Any], payload: Payload, arguments: tuple[Any, ...]
    ) -> Any:
        decoder = self._take_decoder()
        result = decoder.run(function, _split_payload(payload), arguments)
        self._idle_decoders.append(decoder)
        if isinstance(result, _Failure):
            raise result.error
        return result

    def _take_decoder(self) -> _Decoder:
        with suppress(IndexError):
            while True:
                decoder = self._idle_decoders.pop()
                if decoder.is_alive:
                    return decoder
                decoder.stop()
        return _Decoder()


class _Failure(NamedTuple):
    error: BarocardError | ServiceError


class _Decoder:
    """The worker's handle on one process."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve_jobs, args=(child_connection,))
        self._process.start()
        child_connection.close()
        atexit.register(self.stop)  # it runs before multiprocessing's handler, which would wait

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._connection.close()
        self._process.kill()
        self._process.join()

    def run(
        self, function: Callable[..., Any], chunks: list[memoryview], arguments: tuple[Any, ...]
    ) -> Any:
        with suppress(EOFError, OSError):
            self._connection.send(_Job(function, arguments, len(chunks), CPU_TIMEOUT_SECONDS))
            for chunk in chunks:
                self._connection.send_bytes(chunk)
            return self._connection.recv()

        self._process.join(timeout=5)
        was_killed = self._process.exitcode == -9  # SIGKILL comes from outside, not from the image
        self.stop()
        if was_killed:
            raise UnavailableError("the image decoder was stopped: try again")
        raise ImageError(
            f"crashes its decoder, or takes over {CPU_TIMEOUT_SECONDS} seconds to decode"
        )


def lower_cpu_priority() -> None:
    """Raise this thread's nice value to at least 10, so that cards and health checks run first."""
    if sys.platform == "linux":
        os.setpriority(os.PRIO_PROCESS, 0, max(10, os.nice(0)))


def _split_payload(payload: Payload) -> list[memoryview]:
    if isinstance(payload, list):
        return [memoryview(buffer) for buffer in payload]
    view = memoryview(payload)
    return [view[offset : offset + CHUNK_BYTES] for offset in range(0, len(view), CHUNK_BYTES)]


def _serve_jobs(connection: Connection) -> None:
    """Run in the decoder process until the worker closes `connection` or dies."""
    # BentoML signals a worker's children too, but they must outlive its last request.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_IGN)
    import_module("barocard_scoring.images.preprocessing")
    threadpool_limits(1)
    lower_cpu_priority()
    freeze_imported_objects()
    limit_memory_growth(DECODER_JOB_BYTES)

    with suppress(EOFError, OSError):
        while True:
            connection.send(_run_job(connection.recv(), connection))
            reclaim_memory()


def _run_job(job: _Job, connection: Connection) -> Any:
    if sys.platform != "win32":  # CPU time, so that a busy machine does not fail a valid image
        signal.setitimer(signal.ITIMER_PROF, job.cpu_timeout_seconds)
    chunks: Iterator[bytes] = (connection.recv_bytes() for _ in range(job.chunk_count))
    try:
        return job.function(chunks, *job.arguments)
    except (BarocardError, ServiceError) as error:
        return _Failure(error)
    except MemoryError:
        return _Failure(ImageError(f"needs over {DECODER_JOB_BYTES // MIB} MiB to decode"))
    except Exception as error:
        return _Failure(report_crash(error))
    finally:
        deque(chunks, maxlen=0)  # read what the job left, to reach the next job
