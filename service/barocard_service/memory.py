"""The memory budget of one worker with its decoders, and the means of keeping to it."""

import ctypes
import gc
import sys
import threading
from pathlib import Path
from platform import libc_ver
from time import sleep, thread_time

from barocard_service.settings import MIB, ServiceSettings

# Enforced limits.
UPLOAD_POOL_BYTES = 512 * MIB
JSON_POOL_BYTES = 384 * MIB  # request bodies, and responses that are not yet read
DECODER_JOB_BYTES = 768 * MIB
SHADOW_QUEUE_BYTES = 64 * MIB
MAX_CONNECTIONS = 2048
MAX_HEADER_BYTES = 32 * 1024
MAX_UNPOOLED_BYTES = 64 * 1024  # a smaller body or response is bounded by MAX_CONNECTIONS instead

# Allowances for what cannot be limited.
WORKER_BASE_BYTES = 768 * MIB  # the interpreters, the aliased models, and one request being scored
DECODER_BASE_BYTES = 128 * MIB

RECLAIM_INTERVAL_SECONDS = 10
MAX_RECLAIM_CPU_FRACTION = 0.005

_M_ARENA_MAX = -8  # a parameter of glibc's `mallopt`


def compute_memory_budget(settings: ServiceSettings) -> int:
    """Return the most bytes that one worker and its decoders use together."""
    connection_bytes = MAX_CONNECTIONS * (MAX_HEADER_BYTES + MAX_UNPOOLED_BYTES)
    request_bytes = UPLOAD_POOL_BYTES + JSON_POOL_BYTES + connection_bytes
    decoder_bytes = settings.decoders * (DECODER_BASE_BYTES + DECODER_JOB_BYTES)
    queue_bytes = settings.log_buffer_mb * MIB + SHADOW_QUEUE_BYTES
    model_bytes = settings.cache_mb * MIB
    return WORKER_BASE_BYTES + model_bytes + request_bytes + queue_bytes + decoder_bytes


def configure_garbage_collection() -> None:
    """Collect on a timer, not by allocation count, which would interrupt every large request."""
    freeze_imported_objects()
    gc.set_threshold(100_000, 50, 1000)
    if libc_ver()[0] == "glibc":  # `malloc_trim` leaves up to 64 MiB in each other thread's arena
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

    def reclaim_forever() -> None:
        cpu_seconds = 0.0
        while True:  # a collection visits every loaded model, so with very many it waits longer
            sleep(max(RECLAIM_INTERVAL_SECONDS, cpu_seconds / MAX_RECLAIM_CPU_FRACTION))
            start_cpu_seconds = thread_time()
            reclaim_memory()
            cpu_seconds = thread_time() - start_cpu_seconds

    threading.Thread(target=reclaim_forever, name="reclaimer", daemon=True).start()


def freeze_imported_objects() -> None:
    """Exempt the objects that exist now from later collections, which keeps those short."""
    gc.collect()
    gc.freeze()


def reclaim_memory() -> None:
    """Free reference cycles, and return free pages to the system, which glibc would keep."""
    gc.collect()
    if libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def limit_memory_growth(max_bytes: int) -> None:
    """On Linux, make allocations fail once this process has grown by `max_bytes`."""
    if sys.platform != "linux":
        return
    import resource

    data_page_count = int(Path("/proc/self/statm").read_text().split()[5])
    limit = data_page_count * resource.getpagesize() + max_bytes
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if hard_limit == resource.RLIM_INFINITY or limit < hard_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
