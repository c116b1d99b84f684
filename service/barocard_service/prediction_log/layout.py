"""The keys of the log's objects, under `LOCATION/predictions`. No key holds a patient value.

    MODEL/DAY/HOUR/MMSS-KIND-NAME.zst.age   a segment: the encrypted entries of one commit
    MODEL/manifests/DAY/NAME.zst            the keys of segments that one worker has written
    MODEL/markers/DAY/PREDICTION_ID         a prediction that has had an outcome, or was erased
    MODEL/expiries/SECOND                   requests before this Unix time were deleted on purpose

A request's predictions, its shadow predictions and its later outcomes are all stored under the
second in which the request arrived. So a lookup lists one hour, a join holds one second in memory,
and deletion by age removes all three together.
"""

import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple, Self

from barocard_registry.reference import NAME_PATTERN
from barocard_service.asgi.request_ids import get_prediction_id, get_request_second

ROOT_PREFIX = "predictions"
MANIFESTS = "manifests"
MARKERS = "markers"
EXPIRIES = "expiries"
ERASED_MARKER = b"erased"

DAY_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_KEY_PATTERN = re.compile(
    rf"(?P<model>{NAME_PATTERN})/(?P<day>{DAY_PATTERN.pattern})/(?P<hour>\d\d)/"
    r"(?P<minute_and_second>\d{4})-(?P<kind>served|shadow|outcome)-(?P<name>[0-9a-f-]+)\.zst\.age"
)


class SegmentKind(StrEnum):
    """What a segment contains. The values are part of its key."""

    PREDICTION = "served"
    SHADOW = "shadow"
    OUTCOME = "outcome"


class SegmentKey(NamedTuple):
    """The key of one segment."""

    path: str
    model: str
    second: int
    """The Unix time in the request ids of the segment's entries."""
    kind: SegmentKind
    name: str

    @classmethod
    def create(cls, model: str, second: int, kind: SegmentKind, name: str) -> Self:
        """Return the key of a new segment."""
        time = datetime.fromtimestamp(second, UTC)
        path = f"{model}/{time:%Y-%m-%d/%H/%M%S}-{kind}-{name}.zst.age"
        return cls(path, model, second, kind, name)

    @classmethod
    def parse(cls, path: str) -> Self | None:
        """Parse the path of an object, or return None if it is not a segment's."""
        match = _KEY_PATTERN.fullmatch(path)
        if not match:
            return None
        timestamp = f"{match['day']}T{match['hour']}{match['minute_and_second']}Z"
        second = int(datetime.fromisoformat(timestamp).timestamp())
        return cls(path, match["model"], second, SegmentKind(match["kind"]), match["name"])

    @property
    def header_id(self) -> str:
        """The start of the name, which is the same for segments with the same header."""
        return self.name.partition("-")[0]


def format_day(second: int) -> str:
    """Return the UTC date of the Unix time `second`."""
    return datetime.fromtimestamp(second, UTC).date().isoformat()


def get_hour_prefix(model: str, second: int) -> str:
    """Return the prefix of a model's segments in the hour of the Unix time `second`."""
    return f"{model}/{datetime.fromtimestamp(second, UTC):%Y-%m-%d/%H}"


def get_marker_key(model: str, request_id: str, index: int) -> str:
    """Return the key of a prediction's marker."""
    day = format_day(get_request_second(request_id))
    return f"{model}/{MARKERS}/{day}/{get_prediction_id(request_id, index)}"
