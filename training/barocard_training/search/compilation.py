"""The numba decorators of the solvers, so that all compiled code shares one set of options."""

import sys
from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numba.core import event
from numba.extending import register_jitable

# NumPy's error model omits the check for division by zero, which would prevent vectorization.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. The machine code is cached on disk."""
    return cast(F, njit(cache=True, nogil=True, **_OPTIONS)(function))


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, without the cost of a Python wrapper."""
    return register_jitable(**_OPTIONS)(function)


def inline_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into its callers, where a call would cost more than its body."""
    return cast(F, njit(inline="always", **_OPTIONS)(function))


class _CompilationNotice(event.Listener):
    """Says once why the first training after an install is slow. A cache hit sends no event."""

    def __init__(self) -> None:
        self.has_printed = False

    def on_start(self, started: event.Event) -> None:
        module_name = started.data["dispatcher"].py_func.__module__ or ""
        if module_name.startswith(__package__) and not self.has_printed:
            self.has_printed = True
            print("Compiling the solver, which happens once after an install", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


NOTICE = _CompilationNotice()
event.register("numba:compile", NOTICE)
