"""The index of a server's registry cache: the events that the registry had when it was written."""

from functools import lru_cache
from pathlib import Path

from barocard_registry.errors import StoreError
from barocard_registry.history import RegistryEvent
from barocard_registry.object_store import ObjectStore
from barocard_scoring.errors import ModelError
from barocard_scoring.utils.frozen_model import FrozenModel

CACHE_VARIABLE = "BAROCARD_REGISTRY_CACHE"
INDEX_KEY = "index.json"

# The cache deletes files, and the directory that the user names may hold others.
_SUBDIRECTORY = "barocard-registry-cache"


class CacheIndex(FrozenModel):
    """The field names are the stored keys."""

    location: str
    verified_at: float
    """The Unix time at which the registry last had these events."""
    events: dict[str, tuple[RegistryEvent, ...]]


def open_cache_store(directory: str | Path) -> ObjectStore:
    """Open the files of the cache in `directory`."""
    return ObjectStore(Path(directory, _SUBDIRECTORY), "registry cache")


def read_cache_index(store: ObjectStore, location: str) -> CacheIndex | None:
    """Return the index, or None if it is absent, corrupt or not of the registry at `location`."""
    try:
        index = _parse_index(store.read(INDEX_KEY) or b"")
    except StoreError, ModelError:
        return None
    return index if index.location == location else None


@lru_cache(maxsize=1)  # it is read once for each model
def _parse_index(content: bytes) -> CacheIndex:
    return CacheIndex.from_json(content, INDEX_KEY)
