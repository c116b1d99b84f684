"""A thread that keeps the aliased models in step with the registry."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic, sleep, thread_time
from weakref import WeakValueDictionary

from barocard_registry.cache import CachedRegistry, RegistryCache
from barocard_registry.checkpoints import Checkpoint
from barocard_registry.errors import HistoryConflictError, RegistryError, StoreError
from barocard_registry.history import History, ModelVersion
from barocard_registry.registry import Registry
from barocard_scoring.errors import BarocardError, describe_error
from barocard_scoring.models.loading import AnyModel
from barocard_service.inference.predictor import Predictor
from barocard_service.inference.snapshot import ModelState, RegistrySnapshot
from barocard_service.monitoring import metrics
from barocard_service.settings import logger

RETRY_INTERVAL_SECONDS = 2.0
MAX_FALLBACK_VERSIONS = 3
MAX_IDLE_CPU_FRACTION = 0.005  # for polls of a registry that shows no change


class RegistryPoller:
    """Publish a new `snapshot` when the registry changes.

    An aliased version is loaded and warmed up before it appears in a snapshot, so requests for
    it never wait for the store.
    """

    def __init__(
        self,
        registry: Registry,
        make_predictor: Callable[[ModelVersion, AnyModel], Predictor],
        cache: RegistryCache | None = None,
    ) -> None:
        self.snapshot = RegistrySnapshot()
        self._registry = registry
        self._make_predictor = make_predictor
        self._cache = cache
        self._cached_histories = dict(cache.read_histories()) if cache else {}
        self._live_predictors = WeakValueDictionary[str, Predictor]()
        self._retry_times: dict[str, float] = {}
        self._change_token: object = None
        self._next_poll_time = 0.0
        self._lock = threading.Lock()

    @property
    def live_predictors(self) -> list[Predictor]:
        """Every predictor in memory, whether aliased, cached or finishing a request."""
        return list(self._live_predictors.copy().values())

    def start(self, interval_seconds: float | None) -> None:
        """Poll once, then keep polling on a thread."""
        interval_seconds = interval_seconds or (1.0 if self._registry.is_remote else 0.1)

        def poll_forever() -> None:
            while True:
                sleep(interval_seconds)
                self.poll_if_due()

        self.poll()
        if not self.snapshot.is_reachable:
            self._start_from_cache()
        threading.Thread(target=poll_forever, name="poller", daemon=True).start()

    def poll_if_due(self) -> None:
        """Poll if the registry has been written to, or if the delay after the last poll has passed.

        A poll reads every model's history, so an idle worker with many models polls less often.
        """
        try:
            change_token = self._registry.read_change_token()
        except Exception:  # the poll reports it
            change_token = object()
        if change_token == self._change_token and monotonic() < self._next_poll_time:
            return

        snapshot, start_cpu_seconds = self.snapshot, thread_time()
        self.poll()
        is_idle = self.snapshot is snapshot and snapshot.is_reachable
        delay_seconds = (
            (thread_time() - start_cpu_seconds) / MAX_IDLE_CPU_FRACTION if is_idle else 0
        )
        self._change_token = change_token
        self._next_poll_time = monotonic() + delay_seconds

    def poll(self) -> None:
        """Synchronize every model once. A failure marks the registry unreachable."""
        try:
            self._sync_all_models()
        except Exception as error:
            metrics.REGISTRY_ERRORS.labels("unreachable").inc()
            if self.snapshot.is_reachable:
                logger.error("Serving the loaded models only: %s", describe_error(error))
            self._set_reachable(False)
        else:
            self._set_reachable(True)
            self._update_cache()

    def sync_model(self, name: str) -> None:
        """Bring one model up to date. Raise `StoreError` only: other errors go in its state."""
        with self._lock:
            try:
                self._read_history(name)
            except StoreError:
                if name in self.snapshot.models:
                    self._retry_times[name] = 0
                raise
            except Exception as error:  # one corrupt model must not block the others
                self._retry_times[name] = monotonic() + RETRY_INTERVAL_SECONDS
                metrics.REGISTRY_ERRORS.labels("damaged").inc()
                if isinstance(error, HistoryConflictError) and name not in self.snapshot.histories:
                    self._load_from_cache([name])  # as the workers that were running still serve
                self._set_load_error(name, describe_error(error))

    def load_version(
        self, version: ModelVersion, source: CachedRegistry | None = None
    ) -> Predictor:
        """Return the predictor of `version`, which is loaded unless it is already in memory."""
        predictor = self._live_predictors.get(str(version))
        if predictor is None or predictor.version != version:
            model = (source or self._registry).load(version)
            predictor = self._make_predictor(version, model)
            self._live_predictors[str(version)] = predictor
        return predictor

    def _sync_all_models(self) -> None:
        """Sync every model that can be read, then raise the last `StoreError`, if any."""
        last_error = None
        for name in sorted({*self._list_model_names(), *self.snapshot.histories}):
            try:
                self.sync_model(name)
            except StoreError as error:
                last_error = error
                self._registry.names()  # in an outage this raises, and saves a timeout per model
        if last_error:
            raise last_error

    def _list_model_names(self) -> list[str]:
        """Raise `StoreError` if every model is gone, as when only a mount point remains."""
        names = self._registry.names()
        if not names and (self.snapshot.histories or self._cached_histories):
            raise StoreError(
                f"cannot use the registry {self._registry.location}: it had models, and is now "
                "empty or missing. Check that its volume is mounted"
            )
        return names

    def _start_from_cache(self) -> None:
        if self._load_from_cache(self._cached_histories.keys() - self.snapshot.histories.keys()):
            self.snapshot = replace(self.snapshot, is_from_cache=True)

    def _load_from_cache(self, names: Iterable[str]) -> bool:
        """Load those of `names` that the cache has, and return whether it is recent enough."""
        cached_registry = self._cache.read() if self._cache else None
        if cached_registry is None:
            return False
        hours = cached_registry.age_seconds / 3600
        for name in cached_registry.histories.keys() & names:
            logger.warning("Loading %s from the registry cache, %.1f hours old", name, hours)
            try:
                self._apply_history(cached_registry.histories[name], cached_registry)
            except BarocardError as error:
                self._set_load_error(name, str(error))
        return True

    def _update_cache(self) -> None:
        unloaded_names = self.snapshot.models.keys() - self.snapshot.histories.keys()
        if self._cache is None or unloaded_names & self._cached_histories.keys():
            return  # the cache may be the only record of what the registry has lost
        try:
            self._cache.update(self.snapshot.histories)
        except BarocardError as error:
            metrics.REGISTRY_ERRORS.labels("cache").inc()
            logger.error("The registry cache is not updated: %s", error)

    def _read_history(self, name: str) -> None:
        history = self._registry.history(name)
        previous_history = self.snapshot.histories.get(name)
        is_retry_due = monotonic() > self._retry_times.get(name, inf)
        if previous_history and not history.events:
            raise RegistryError("it is no longer in the registry")
        if previous_history and history is not previous_history:
            # The registry compares only with what it has read, which excludes the local cache.
            Checkpoint.from_history(previous_history).verify(history)
        if not previous_history and name in self._cached_histories:
            checkpoint = Checkpoint.from_history(self._cached_histories[name])
            if checkpoint.has_same_origin(history):
                checkpoint.verify(history)
        if history.events and (history is not previous_history or is_retry_due):
            self._apply_history(history)

    def _apply_history(self, history: History, source: CachedRegistry | None = None) -> None:
        """Load every alias that can be loaded, then raise the last error, if any."""
        state = self._get_state(history.name)
        predictors, last_error = {}, None
        for alias, number in history.aliases.items():
            try:
                predictors[alias] = self.load_version(history.versions[number], source)
            except BarocardError as error:
                last_error = error
                fallback = state.predictors.get(alias)
                if fallback and fallback.version.number in history.retired:
                    fallback = None
                if not fallback and not source and not isinstance(error, StoreError):
                    fallback = self._load_earlier_version(history, alias)
                if fallback:
                    predictors[alias] = fallback

        for predictor in predictors.values():
            predictor.start_monitoring()
        load_error = state.load_error if last_error else ""
        self._set_state(history.name, ModelState(history, predictors, load_error))
        if last_error:
            raise last_error
        self._retry_times.pop(history.name, None)

    def _load_earlier_version(self, history: History, alias: str) -> Predictor | None:
        """Let a worker that starts now serve what the running workers still serve."""
        earlier_numbers = [
            number for number in history.alias_stacks[alias][:-1] if number not in history.retired
        ]
        for number in reversed(earlier_numbers[-MAX_FALLBACK_VERSIONS:]):
            with suppress(BarocardError):
                return self.load_version(history.versions[number])
        return None

    def _get_state(self, name: str) -> ModelState:
        return self.snapshot.models.get(name, ModelState())

    def _set_state(self, name: str, state: ModelState) -> None:
        self.snapshot = replace(self.snapshot, models={**self.snapshot.models, name: state})

    def _set_load_error(self, name: str, load_error: str) -> None:
        state = self._get_state(name)
        if state.load_error != load_error:
            logger.error("%s keeps its loaded versions: %s", name, load_error)
            self._set_state(name, replace(state, load_error=load_error))

    def _set_reachable(self, is_reachable: bool) -> None:
        with self._lock:
            if self.snapshot.is_reachable != is_reachable:
                self.snapshot = replace(
                    self.snapshot, is_reachable=is_reachable, is_from_cache=False
                )
