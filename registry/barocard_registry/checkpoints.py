"""Records of how far each history has reached, which reveal a truncated or forked history.

A truncated log is still a valid log, so the evidence must be kept outside it. One copy is in the
registry, for every reader. Two survive a restore of the whole registry from a backup: one in the
user's data directory, and the servers' cache, where `BAROCARD_REGISTRY_CACHE` names it.
"""

import os
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple, Self

from barocard_registry.cache_index import CACHE_VARIABLE, open_cache_store, read_cache_index
from barocard_registry.errors import HistoryConflictError, StoreError
from barocard_registry.history import Checksum, History, RegistryEvent
from barocard_registry.object_store import ObjectStore, open_user_store
from barocard_registry.reference import PRODUCTION
from barocard_scoring.errors import ModelError
from barocard_scoring.utils.frozen_model import FrozenModel

RECENT_EVENT_COUNT = 100

_PREFIX = "checkpoints"


class Checkpoint(FrozenModel):
    """A summary of a history. The field names are the stored keys."""

    event_count: int
    digest: Checksum
    first_event_time: datetime
    latest_event_time: datetime
    last_version_number: int
    recent_events: tuple[RegistryEvent, ...] = ()
    """The last events, so that a recovery can list those that were lost."""

    @classmethod
    def from_history(cls, history: History) -> Self:
        """Summarize a history that has at least one event."""
        return cls(
            event_count=len(history.events),
            digest=history.compute_digest(),
            first_event_time=history.events[0].time,
            latest_event_time=max(event.time for event in history.events),
            last_version_number=history.last_version_number,
            recent_events=history.events[-RECENT_EVENT_COUNT:],
        )

    def has_same_origin(self, history: History) -> bool:
        """With another first event, `history` is of a new registry at the same location."""
        return bool(history.events) and history.events[0].time == self.first_event_time

    def agrees_with(self, history: History) -> bool:
        """Return whether `history` extends this one, or was recovered since."""
        recoveries = (event for event in history.events if event.action == "recover")
        is_recovered = any(event.time > self.latest_event_time for event in recoveries)
        return is_recovered or history.compute_digest(self.event_count) == self.digest

    def verify(self, history: History) -> None:
        """Raise HistoryConflictError unless this checkpoint agrees with `history`."""
        if self.agrees_with(history):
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
    """A model's checkpoints. None means that one is absent or corrupt."""

    shared: Checkpoint | None
    local: Checkpoint | None
    cached: Checkpoint | None

    def select(self, history: History) -> list[Checkpoint]:
        """Return the checkpoints that apply to `history`."""
        outside = filter(None, (self.local, self.cached))
        checkpoints = [checkpoint for checkpoint in outside if checkpoint.has_same_origin(history)]
        return [self.shared, *checkpoints] if self.shared else checkpoints


class LostEvents(NamedTuple):
    """What a history has lost, as far as its checkpoints know.

    Attributes
    ----------
    events : list of RegistryEvent
        The lost events that a checkpoint holds, oldest first.
    is_complete : bool
        False if a checkpoint shows that further events were lost, and does not hold them.
    """

    events: list[RegistryEvent]
    is_complete: bool

    @classmethod
    def from_checkpoints(cls, history: History, checkpoints: list[Checkpoint]) -> Self:
        """Compare `history` with each of `checkpoints`."""
        events: list[RegistryEvent] = []
        is_complete = True
        for checkpoint in checkpoints:
            if checkpoint.agrees_with(history):
                continue
            lost = [event for event in checkpoint.recent_events if event not in history.events]
            events += [event for event in lost if event not in events]
            # The list reaches back far enough if the history shares one of its events.
            is_complete &= len(lost) < len(checkpoint.recent_events) or (
                len(lost) == checkpoint.event_count
            )
        return cls(sorted(events, key=lambda event: event.time), is_complete)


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

    def read_change_token(self) -> object:
        """Return a value that changes when any model's checkpoint is written."""
        return self._shared_store.read_change_token(_PREFIX)

    def read(self, name: str) -> SavedCheckpoints:
        """Read a model's checkpoints. Call it before reading the events, which may only grow."""
        local = None
        if self._local_store:
            with suppress(StoreError):
                local = _read_checkpoint(self._local_store, f"{self._local_prefix}/{name}.json")
        shared = _read_checkpoint(self._shared_store, f"{_PREFIX}/{name}.json")
        return SavedCheckpoints(shared, local, self._read_cached(name))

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

    def _read_cached(self, name: str) -> Checkpoint | None:
        directory = os.environ.get(CACHE_VARIABLE)
        if not directory:
            return None
        index = read_cache_index(open_cache_store(directory), self._shared_store.location)
        events = index.events.get(name) if index else None
        return Checkpoint.from_history(History(name).apply_events(events)) if events else None


def _read_checkpoint(store: ObjectStore, key: str) -> Checkpoint | None:
    try:
        return Checkpoint.from_json(store.read(key) or b"", key)
    except ModelError:  # the next write replaces it
        return None
