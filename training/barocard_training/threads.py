"""Limit BLAS to one thread while a card trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# Finding the loaded libraries takes longer than a small fit, so it is done once.
_get_controller = cache(ThreadpoolController)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """The matrices are small, and the order of sums must not depend on the CPU count."""
    with _get_controller().limit(limits=1, user_api="blas"):
        yield
