"""The registry in the user's data directory, which starts with the bundled cards in production."""

from pathlib import Path

from platformdirs import user_data_path

from barocard_registry.bundled import BUNDLED_PREFIX, list_bundled_names, load_bundled_model
from barocard_registry.errors import RegistryError
from barocard_registry.event_log import EventLog
from barocard_registry.history import History, RegistryEvent
from barocard_registry.model_files import upload_model
from barocard_registry.object_store import ObjectStore
from barocard_registry.reference import PRODUCTION

_SEED_DETAILS = {"by": "barocard", "reason": "bundled"}
_SEED_EVENT_COUNT = 2  # a publication and a promotion


def get_default_location() -> Path:
    """Return the directory of the registry that is used when none is named."""
    return user_data_path("barocard", appauthor=False) / "registry"


def seed_bundled_cards(store: ObjectStore, log: EventLog) -> None:
    """Publish and promote each bundled card, unless the user has a model with its name."""
    for name in list_bundled_names():
        try:
            if log.get_last_sequence_number(name) < _SEED_EVENT_COUNT:
                _seed_card(store, log, name)
        except RegistryError:
            # A read-only registry, or one with a corrupt model, must still open.
            if not log.list_names():
                raise


def _seed_card(store: ObjectStore, log: EventLog, name: str) -> None:
    """Each step depends only on the history, so a race or a kill between them is harmless."""

    def build_publication(history: History) -> RegistryEvent | None:
        if history.events:
            return None
        files = upload_model(store, name, load_bundled_model(BUNDLED_PREFIX + name))
        return RegistryEvent.create("publish", 1, files=files, **_SEED_DETAILS)

    def build_promotion(history: History) -> RegistryEvent | None:
        details = [event.model_dump(include=set(_SEED_DETAILS)) for event in history.events]
        if details != [_SEED_DETAILS]:
            return None
        return RegistryEvent.create("promote", 1, alias=PRODUCTION, **_SEED_DETAILS)

    log.append(name, build_publication)
    log.append(name, build_promotion)
