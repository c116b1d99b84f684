"""The keys of the log's objects.

A request id includes the second in which the request arrived. The request's predictions, its
shadow predictions and its later outcomes are all stored under that second. So a lookup lists one
hour, a join holds one second in memory, and deletion by age removes all three together.
"""

import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple, Self

from barocard_registry.reference import NAME_PATTERN
from barocard_service.asgi.request_ids import get_request_second

ROOT_PREFIX = "predictions"

_KEY_PATTERN = re.compile(
    rf"{ROOT_PREFIX}/(?P<model>{NAME_PATTERN})/(?P<day>\d{{4}}-\d\d-\d\d)/(?P<hour>\d\d)/"
    r"(?P<minute_and_second>\d{4})-(?P<kind>served|shadow|outcome)-(?P<name>[0-9a-f-]+)\.zst\.age"
)


class ObjectKind(StrEnum):
    """What an object of the log contains. The values are part of its key."""

    PREDICTION = "served"
    SHADOW = "shadow"
    OUTCOME = "outcome"


class LogKey(NamedTuple):
    """The key of one object. Keys are not encrypted, so they hold no patient value."""

    model: str
    second: int
    """The Unix time in the request ids of the object's entries."""
    kind: ObjectKind
    name: str

    @classmethod
    def for_segment(
        cls, model: str, second: int, kind: ObjectKind, checksum: str, segment_id: str
    ) -> Self:
        """Return the key of a batch of entries from the version that has `checksum`."""
        return cls(model, second, kind, f"{checksum[:16]}-{segment_id}")

    @classmethod
    def for_outcome(cls, model: str, request_id: str, index: int, revision: int = 0) -> Self:
        """Return the key of an outcome. A record's revisions sort in order, from 0."""
        name = f"{request_id}-{index}-{revision:016x}"
        return cls(model, get_request_second(request_id), ObjectKind.OUTCOME, name)

    @classmethod
    def parse(cls, path: str) -> Self | None:
        """Parse the path of an object, or return None if it is not one of the log's."""
        match = _KEY_PATTERN.fullmatch(path)
        if not match:
            return None
        timestamp = f"{match['day']}T{match['hour']}{match['minute_and_second']}Z"
        second = int(datetime.fromisoformat(timestamp).timestamp())
        return cls(match["model"], second, ObjectKind(match["kind"]), match["name"])

    @property
    def checksum_prefix(self) -> str:
        """For a segment: the start of its version's checksum."""
        return self.name.partition("-")[0]

    def __str__(self) -> str:
        prefix = get_hour_prefix(self.model, self.second)
        minute, second = divmod(self.second % 3600, 60)
        return f"{prefix}/{minute:02}{second:02}-{self.kind}-{self.name}.zst.age"


def get_hour_prefix(model: str, second: int) -> str:
    """Return the prefix of a model's objects in the hour of the Unix time `second`."""
    return f"{ROOT_PREFIX}/{model}/{datetime.fromtimestamp(second, UTC):%Y-%m-%d/%H}"
