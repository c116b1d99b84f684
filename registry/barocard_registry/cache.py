"""A local copy of the aliased versions, from which a server can start during a store outage."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from barocard_registry.cache_index import INDEX_KEY, CacheIndex, open_cache_store, read_cache_index
from barocard_registry.errors import RegistryError, StoreError
from barocard_registry.history import History, ModelVersion
from barocard_registry.model_files import download_model, get_file_key, read_file
from barocard_registry.object_store import ObjectStore
from barocard_registry.registry import Registry
from barocard_scoring.models.loading import AnyModel

DEFAULT_MAX_AGE_SECONDS = 24 * 3600
REFRESH_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class CachedRegistry:
    """The cached state of a registry."""

    store: ObjectStore
    histories: Mapping[str, History]
    verified_at: float

    @property
    def age_seconds(self) -> float:
        """The time since the cache last matched the registry."""
        return time.time() - self.verified_at

    def load(self, version: ModelVersion) -> AnyModel:
        """Load a version that had an alias, and verify its checksums."""
        return download_model(self.store, version)


class RegistryCache:
    """Keeps a registry's histories and aliased versions in a local directory.

    Parameters
    ----------
    directory : str or Path
        The cache's directory. Servers of the same registry may share it.
    registry : Registry
        The registry to copy.
    max_age_seconds : float, default=86400
        `read` ignores a cache that last matched the registry longer ago than this.
    """

    def __init__(
        self,
        directory: str | Path,
        registry: Registry,
        max_age_seconds: float = DEFAULT_MAX_AGE_SECONDS,
    ) -> None:
        self._store = open_cache_store(directory)
        self._source = ObjectStore(registry.location)
        self._max_age_seconds = max_age_seconds
        self._saved_histories: Mapping[str, History] = {}
        self._refresh_deadline = 0.0

    def update(self, histories: Mapping[str, History]) -> None:
        """Save `histories`, which were just read from the registry, and their aliased versions.

        While the histories are unchanged, this does I/O once per REFRESH_INTERVAL_SECONDS.

        Raises
        ------
        StoreError
            If the registry cannot be read, or the cache cannot be written.
        """
        if histories == self._saved_histories and time.monotonic() < self._refresh_deadline:
            return
        # Set first, so that a failing update is not repeated on every poll.
        self._saved_histories = dict(histories)
        self._refresh_deadline = time.monotonic() + REFRESH_INTERVAL_SECONDS

        # The index goes first: after a failure, a missing file is safer than an outdated alias.
        events = {name: history.events for name, history in histories.items()}
        index = CacheIndex(location=self._source.location, verified_at=time.time(), events=events)
        self._store.write(INDEX_KEY, index.model_dump_json(exclude_defaults=True).encode())

        required_keys = set()
        for history in histories.values():
            for number in set(history.aliases.values()):
                required_keys |= self._copy_version(history.versions[number])
        for key in set(self._store.list_keys("models")) - required_keys:
            self._store.delete(key)

    def read(self) -> CachedRegistry | None:
        """Open the cache. Return None if it is absent, corrupt, too old or of another registry."""
        cached = self._read_at_any_age()
        return cached if cached and cached.age_seconds <= self._max_age_seconds else None

    def read_histories(self) -> Mapping[str, History]:
        """Return the cached histories at any age, which show what the registry once held."""
        cached = self._read_at_any_age()
        return cached.histories if cached else {}

    def _read_at_any_age(self) -> CachedRegistry | None:
        index = read_cache_index(self._store, self._source.location)
        if index is None:
            return None
        try:
            histories = {
                name: History(name).apply_events(events) for name, events in index.events.items()
            }
        except RegistryError:
            return None
        return CachedRegistry(self._store, histories, index.verified_at)

    def _copy_version(self, version: ModelVersion) -> set[str]:
        """Copy the files of `version` that the cache lacks, and return the keys of all of them."""
        keys = set()
        for file_name, checksum in version.files.items():
            key = get_file_key(version.name, checksum, file_name)
            keys.add(key)
            if _read_if_valid(self._store, version, file_name) is not None:
                continue
            # One corrupt version in the registry must not keep the others out of the cache.
            content = _read_if_valid(self._source, version, file_name)
            if content is not None:
                self._store.write(key, content)
        return keys


def _read_if_valid(store: ObjectStore, version: ModelVersion, file_name: str) -> bytes | None:
    try:
        return read_file(store, version, file_name)
    except StoreError:
        raise
    except RegistryError:
        return None
