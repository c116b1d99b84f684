"""Records of how far each history has reached, which reveal a truncated or forked history.

A truncated log is still a valid log, so the evidence must be kept outside it. There are two copies:
one in the registry, for every reader, and one in the user's data directory, which survives a
restore of the whole registry from a backup.
"""

from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple, Self

from barocard_registry.errors import HistoryConflictError, StoreError
from barocard_registry.history import Checksum, History
from barocard_registry.object_store import ObjectStore, open_user_store
from barocard_registry.reference import PRODUCTION
from barocard_scoring.errors import ModelError
from barocard_scoring.utils.frozen_model import FrozenModel

_PREFIX = "checkpoints"


class Checkpoint(FrozenModel):
    """A summary of a history. The field names are the stored keys."""

    event_count: int
    digest: Checksum
    first_event_time: datetime
    latest_event_time: datetime
    last_version_number: int

    @classmethod
    def from_history(cls, history: History) -> Self:
        """Summarize a history that has at least one event."""
        return cls(
            event_count=len(history.events),
            digest=history.compute_digest(),
            first_event_time=history.events[0].time,
            latest_event_time=max(event.time for event in history.events),
            last_version_number=history.last_version_number,
        )

    def verify(self, history: History) -> None:
        """Raise HistoryConflictError unless `history` extends this one, or was recovered since."""
        if history.compute_digest(self.event_count) == self.digest:
            return
        recoveries = (event for event in history.events if event.action == "recover")
        if any(event.time > self.latest_event_time for event in recoveries):
            return

        name = history.name
        if len(history.events) < self.event_count:
            conflict = f"has shrunk from {self.event_count} events to {len(history.events)}"
        else:
            conflict = f"has forked: its first {self.event_count} events have changed"
        number = history.aliases.get(PRODUCTION)
        production = f"{name}@{number}" if number else "no version"
        raise HistoryConflictError(
            f"the history of {name} {conflict} since {self.latest_event_time:%Y-%m-%d %H:%M} UTC. "
            f"Restore models/{name}/events, or accept it, with {production} in production, by "
            f"running: barocard recover {name} --reason TEXT"
        )


class SavedCheckpoints(NamedTuple):
    """A model's two checkpoints. None means that one is absent or corrupt."""

    shared: Checkpoint | None
    local: Checkpoint | None

    def select(self, history: History) -> list[Checkpoint]:
        """Return the checkpoints that apply to `history`."""
        checkpoints = [self.shared] if self.shared else []
        # With another first event, the local one is of an earlier registry at the same location.
        first_event_time = history.events[0].time if history.events else None
        if self.local and self.local.first_event_time == first_event_time:
            checkpoints.append(self.local)
        return checkpoints


class CheckpointStore:
    """Reads and writes `checkpoints/NAME.json` in a registry, and the user's local copy."""

    def __init__(self, store: ObjectStore) -> None:
        self._shared_store = store
        self._local_store = open_user_store(_PREFIX)
        self._local_prefix = sha256(store.location.encode(errors="replace")).hexdigest()[:32]

    def list_names(self) -> list[str]:
        """List the models that have a checkpoint in the registry."""
        file_names = (key.rpartition("/")[2] for key in self._shared_store.list_keys(_PREFIX))
        return [name.removesuffix(".json") for name in file_names if name.endswith(".json")]

    def read(self, name: str) -> SavedCheckpoints:
        """Read a model's checkpoints. Call it before reading the events, which may only grow."""
        local = None
        if self._local_store:
            with suppress(StoreError):
                local = _read_checkpoint(self._local_store, f"{self._local_prefix}/{name}.json")
        shared = _read_checkpoint(self._shared_store, f"{_PREFIX}/{name}.json")
        return SavedCheckpoints(shared, local)

    def write_shared(self, name: str, checkpoint: Checkpoint) -> None:
        """Replace the registry's checkpoint."""
        self._shared_store.write(f"{_PREFIX}/{name}.json", checkpoint.to_json().encode())

    def write_local(self, name: str, checkpoint: Checkpoint) -> None:
        """Replace the user's checkpoint, unless the data directory is read-only, as in a pod."""
        if not self._local_store:
            return
        key = f"{self._local_prefix}/{name}.json"
        with suppress(StoreError):
            if _read_checkpoint(self._local_store, key) != checkpoint:
                self._local_store.write(key, checkpoint.to_json().encode())


def _read_checkpoint(store: ObjectStore, key: str) -> Checkpoint | None:
    try:
        return Checkpoint.from_json(store.read(key) or b"", key)
    except ModelError:  # the next write replaces it
        return None
