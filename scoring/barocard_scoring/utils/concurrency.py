"""Parallel work on threads, for functions that release the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import length_hint

from barocard_scoring.settings import CPU_COUNT, DEFAULT_THREAD_COUNT
from barocard_scoring.utils.progress import track_progress

# One thread produces the items of a stream, and cannot supply more workers than this.
MAX_STREAM_THREAD_COUNT = 4


def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    label: str = "",
    threads: int = DEFAULT_THREAD_COUNT,
) -> list[R]:
    """Apply `function` to each item, and return the results in order.

    A nonempty `label` shows a progress bar. The first exception cancels the pending items.
    """
    executor = ThreadPoolExecutor(threads)
    try:
        results = executor.map(function, items)
        return list(track_progress(results, label, length_hint(items)) if label else results)
    finally:
        executor.shutdown(cancel_futures=True)


def stream_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map_in_threads`, but lazy: only a few items and results are in memory at a time."""
    thread_count = min(CPU_COUNT, MAX_STREAM_THREAD_COUNT)
    executor = ThreadPoolExecutor(thread_count)
    try:
        yield from executor.map(function, items, buffersize=thread_count)
    finally:
        executor.shutdown(cancel_futures=True)
