"""Request ids: the worker, the second in which the request arrived, and a serial number."""

import re
import secrets
import time
from collections.abc import Iterator
from itertools import count

REQUEST_ID_PATTERN = re.compile("[0-9a-f]{12}-[0-9a-f]{8}-[0-9a-f]{1,16}")


def generate_request_ids() -> Iterator[str]:
    """Yield ids that no other worker yields."""
    worker_id = secrets.token_hex(6)
    for number in count(1):
        yield f"{worker_id}-{int(time.time()):08x}-{number:x}"


def get_request_second(request_id: str) -> int:
    """Return the Unix time at which the request arrived."""
    return int(request_id.split("-")[1], 16)
