"""The CPUs and the rank of this process.

The command line imports this module at start-up, so it uses only the standard library.
"""

import os

# The CPUs that this process may use, which can be fewer than the host has.
CPU_COUNT = os.process_cpu_count() or 1
DEFAULT_THREAD_COUNT = min(CPU_COUNT, 8)


def get_rank() -> int:
    """Return this process's rank under `torchrun`, or 0 outside it."""
    text = os.environ.get("RANK", "")
    return int(text) if text.isdecimal() else 0
