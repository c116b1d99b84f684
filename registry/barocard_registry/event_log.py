"""An append-only log of events for each model, at `models/NAME/events/NUMBER.json`.

The conditional create of an event is the only step that changes what readers see. A writer that
loses the race for a sequence number reads the winner's event and retries, so no lock is needed.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from barocard_registry.checkpoints import Checkpoint, CheckpointStore, LostEvents
from barocard_registry.errors import RegistryError
from barocard_registry.history import History, RegistryEvent
from barocard_registry.object_store import ObjectStore
from barocard_registry.reference import NAME_PATTERN, check_name
from barocard_scoring.errors import ModelError
from barocard_scoring.utils.concurrency import map_in_threads

READER_THREAD_COUNT = 16  # S3 requests are I/O-bound

type EventBuilder = Callable[[History], RegistryEvent | None]


class EventLog:
    """Reads and appends the events in a store, and caches each model's history."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._checkpoints = CheckpointStore(store)
        self._histories: dict[str, History] = {}

    def list_names(self) -> list[str]:
        """List the models that have an event or a checkpoint, in alphabetical order."""
        names = {name for name in self._checkpoints.list_names() if _is_valid_name(name)}
        for name in filter(_is_valid_name, self._store.list_prefixes("models")):
            if name in names or name in self._histories or self.get_last_sequence_number(name):
                names.add(name)
        return sorted(names)

    def read_change_token(self) -> object:
        """Return a value that changes after an append, which ends by writing a checkpoint."""
        return self._checkpoints.read_change_token()

    def read_history(self, name: str) -> History:
        """Read a model's history. If it is unchanged, this takes two requests at any length.

        Raises
        ------
        HistoryConflictError
            If the history has shrunk or forked.
        """
        check_name(name)
        cached = self._histories.get(name)
        if cached and self._is_cache_valid(cached):
            next_key = _get_event_key(name, len(cached.events) + 1)
            if self._store.read(next_key) is None:
                return cached
        return self._read_verified_history(name)

    def get_last_sequence_number(self, name: str, after: int = 0) -> int:
        """Return the number of a model's last event, or `after` if no event follows that one."""
        keys = self._store.list_keys(f"models/{name}/events", after=_get_event_key(name, after))
        matches = (re.search(r"/([0-9]{8})\.json$", key) for key in keys)
        return max((int(match[1]) for match in matches if match), default=after)

    def append(self, name: str, build_event: EventBuilder) -> History:
        """Append the event that `build_event` returns, if any, and return the new history.

        `build_event` gets the current history, and is called again after each lost race.
        """
        check_name(name)
        while True:
            history = self._read_verified_history(name)
            event = build_event(history)
            if event is None:
                return history
            if new_history := self._try_append(history, event):
                return new_history

    def find_lost_events(self, name: str) -> LostEvents:
        """Compare a model's stored history with its checkpoints."""
        check_name(name)
        return LostEvents.from_checkpoints(*self._read_unverified_history(name))

    def recover(self, name: str, reason: str) -> History:
        """Append a `recover` event, which supersedes every earlier checkpoint of the model."""
        check_name(name)
        while True:
            history, checkpoints = self._read_unverified_history(name)
            if not checkpoints:
                history.check_has_versions()

            number = history.last_version_number
            time = datetime.now(UTC)
            for checkpoint in checkpoints:
                number = max(number, checkpoint.last_version_number)
                # Another writer's clock may have been ahead of this one.
                time = max(time, checkpoint.latest_event_time + timedelta(microseconds=1))

            event = RegistryEvent.create("recover", number, time=time, reason=reason)
            if new_history := self._try_append(history, event):
                return new_history

    def create_event(self, name: str, sequence_number: int, event: RegistryEvent) -> bool:
        """Store `event`, and return False if another event has that `sequence_number`."""
        return self._store.create(_get_event_key(name, sequence_number), event.to_json().encode())

    def _try_append(self, history: History, event: RegistryEvent) -> History | None:
        """Append `event` to `history`, or return None if another writer appended first."""
        new_history = history.apply_events([event])
        if not self.create_event(history.name, len(new_history.events), event):
            return None

        self._histories[history.name] = new_history
        # The event is committed, so a failure from here on must not fail the command.
        with suppress(RegistryError):
            self._write_checkpoints(new_history)
        return new_history

    def _write_checkpoints(self, history: History) -> None:
        """Save `history`, and repeat while it grows: this write may replace a newer checkpoint."""
        name = history.name
        while True:
            checkpoint = Checkpoint.from_history(history)
            self._checkpoints.write_local(name, checkpoint)
            self._checkpoints.write_shared(name, checkpoint)

            new_events = self._read_events(name, after=len(history.events))
            if not new_events:
                return
            history = history.apply_events(new_events)

    def _read_verified_history(self, name: str) -> History:
        history, checkpoints = self._read_unverified_history(name)
        for checkpoint in checkpoints:
            checkpoint.verify(history)

        if history.events and history is not self._histories.get(name):
            self._histories[name] = history
            self._checkpoints.write_local(name, Checkpoint.from_history(history))
        return history

    def _read_unverified_history(self, name: str) -> tuple[History, list[Checkpoint]]:
        """Read the stored history, and the checkpoints that it must agree with."""
        saved = self._checkpoints.read(name)
        checkpoints = []

        history = self._histories.get(name, History(name))
        if history.events and not self._is_cache_valid(history):
            checkpoints.append(Checkpoint.from_history(history))
            history = History(name)

        history = history.apply_events(self._read_events(name, after=len(history.events)))
        return history, checkpoints + saved.select(history)

    def _is_cache_valid(self, cached: History) -> bool:
        """Check that the store still has the last event of `cached`."""
        key = _get_event_key(cached.name, len(cached.events))
        content = self._store.read(key) or b""
        with suppress(ModelError):
            return RegistryEvent.from_json(content, key) == cached.events[-1]
        return False

    def _read_events(self, name: str, after: int) -> list[RegistryEvent]:
        # Keys come from a range, since a listing may skip an event that is created while it runs.
        last = self.get_last_sequence_number(name, after)
        keys = [_get_event_key(name, number) for number in range(after + 1, last + 1)]
        if self._store.is_remote and len(keys) > 2:
            return map_in_threads(self._read_event, keys, threads=READER_THREAD_COUNT)
        return [self._read_event(key) for key in keys]

    def _read_event(self, key: str) -> RegistryEvent:
        content = self._store.read(key)
        if content is None:
            raise RegistryError(f"the history cannot be read: {key} is missing")
        try:
            return RegistryEvent.from_json(content, key)
        except ModelError as error:
            raise RegistryError(f"the history cannot be read: {error}") from None


def _is_valid_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def _get_event_key(name: str, sequence_number: int) -> str:
    return f"models/{name}/events/{sequence_number:08d}.json"
