"""Resolve a reference to a predictor. Versions without an alias are loaded on demand."""

import asyncio

from cachetools import LRUCache

from barocard_registry.errors import NotFoundError
from barocard_registry.history import ModelVersion
from barocard_registry.reference import PRODUCTION, Reference
from barocard_service.asgi.admission import WorkQueue
from barocard_service.asgi.api_keys import Client
from barocard_service.errors import UnavailableError
from barocard_service.inference.poller import RegistryPoller
from barocard_service.inference.predictor import Predictor
from barocard_service.inference.snapshot import RegistrySnapshot

MAX_QUEUE_SIZE = 256


class ModelCache:
    """The poller's aliased predictors, plus an LRU cache of `max_bytes` for other versions.

    Use it on the event loop only.
    """

    def __init__(self, poller: RegistryPoller, max_bytes: int) -> None:
        self.poller = poller
        # A model above the budget counts as the whole budget, so it is kept, alone.
        self._lru_cache = LRUCache[str, Predictor](
            max_bytes, getsizeof=lambda predictor: min(predictor.memory_bytes, max_bytes)
        )
        self._load_queue = WorkQueue(1, MAX_QUEUE_SIZE)

    @property
    def snapshot(self) -> RegistrySnapshot:
        """The poller's latest snapshot of the registry."""
        return self.poller.snapshot

    async def get_or_load(
        self, reference: Reference, client: Client, allow_retired: bool = False
    ) -> Predictor:
        """Return the predictor of `reference`, and load its version if it is not cached.

        A retired version raises `RetiredError`, unless `allow_retired` is set, as for its outcomes.
        """
        if predictor := self._get_cached(reference, allow_retired):
            return predictor
        if not self.snapshot.is_reachable:
            raise UnavailableError("the registry cannot be reached, and this version is not loaded")

        async with self._load_queue.acquire(client):
            await asyncio.to_thread(self.poller.sync_model, reference.name)
            if predictor := self._get_cached(reference, allow_retired):
                return predictor
            version = self._resolve_version(reference, allow_retired)
            predictor = await asyncio.to_thread(self.poller.load_version, version)
            self._lru_cache[str(version)] = predictor
            return predictor

    def _get_cached(self, reference: Reference, allow_retired: bool) -> Predictor | None:
        if predictor := self.snapshot.predictors_by_reference.get(str(reference)):
            return predictor
        predictor = self._lru_cache.get(str(reference))
        if predictor is None:
            return None
        # It may have been retired, and after a recovery its number may name another model.
        history, number = self.snapshot.histories[reference.name], predictor.version.number
        is_usable = allow_retired or number not in history.retired
        if is_usable and history.versions.get(number) == predictor.version:
            return predictor
        del self._lru_cache[str(reference)]
        return None

    def _resolve_version(self, reference: Reference, allow_retired: bool) -> ModelVersion:
        """A path may hold anything, so errors repeat only the names that the registry has."""
        state = self.snapshot.models.get(reference.name)
        if state is None:
            raise NotFoundError("the registry has no model of that name: see GET /v1/models")
        history = state.history
        if history is None:
            raise UnavailableError("this model's history is corrupt: see the server's log")
        if reference.version not in (PRODUCTION, *history.alias_stacks, *history.versions):
            raise NotFoundError(f"{history.name} has no such version or alias: see GET /v1/models")
        version = history.resolve(reference)
        if isinstance(reference.version, str):  # the poller has tried this alias, and failed
            raise UnavailableError(f"{version} cannot be loaded: see the server's log")
        if not allow_retired:
            history.check_not_retired(version)
        return version
