"""The ids of requests and predictions. They hold no patient value.

A request id is `WORKER-SECOND-SERIAL`, followed by `-VERSION-CHECKSUM` once a version is chosen.
A prediction id is `REQUEST_ID-INDEX`. So an id tells where the log holds its request and which
version served it, although a worker cannot read the log.
"""

import re
import secrets
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from barocard_scoring.predictions.predictions import NumberedIds

CHECKSUM_PREFIX_LENGTH = 8
REQUEST_ID_PATTERN = re.compile("[0-9a-f]{12}-[0-9a-f]{8}-[0-9a-f]{1,16}(-[0-9]{1,9}-[0-9a-f]{8})?")
PREDICTION_ID_PATTERN = re.compile(
    f"(?P<request_id>{REQUEST_ID_PATTERN.pattern})-(?P<index>0|[1-9][0-9]{{0,8}})"
)


class VersionTag(NamedTuple):
    """The version that a request id names. A restored registry may reuse a number."""

    number: int
    checksum_prefix: str


def generate_request_ids() -> Iterator[str]:
    """Yield ids that no other worker yields."""
    worker_id = secrets.token_hex(6)
    for number in count(1):
        yield f"{worker_id}-{int(time.time()):08x}-{number:x}"


def add_version(request_id: str, number: int, checksum: str) -> str:
    """Return `request_id` with the tag of the version that serves the request."""
    return f"{request_id}-{number}-{checksum[:CHECKSUM_PREFIX_LENGTH]}"


def get_version_tag(request_id: str) -> VersionTag | None:
    """Return the version that `request_id` names. The ids in a log of format 1 name none."""
    match request_id.split("-"):
        case [_, _, _, number, checksum_prefix]:
            return VersionTag(int(number), checksum_prefix)
    return None


def get_request_second(request_id: str) -> int:
    """Return the Unix time at which the request arrived."""
    return int(request_id.split("-")[1], 16)


def get_prediction_id(request_id: str, index: int) -> str:
    """Return the `prediction_id` of the record at `index` in a request."""
    return f"{request_id}-{index}"


def list_prediction_ids(request_id: str, record_count: int) -> NumberedIds:
    """Return the `prediction_id` of each record of a request."""
    return NumberedIds(f"{request_id}-", record_count)
