import shutil
import time

import pytest

from barocard import BarocardError, Registry
from barocard_registry.cache import RegistryCache
from barocard_registry.errors import StoreError
from barocard_registry.model_files import get_file_key
from barocard_registry.object_store import ObjectStore
from support.registry import promote_cards


def update_cache(cache, registry):
    cache.update({name: registry.history(name) for name in registry.names()})


def load_production(cached, name="m"):
    history = cached.histories[name]
    return cached.load(history.versions[history.aliases["production"]])


def advance_clock(monkeypatch, seconds):
    for name in ("time", "monotonic"):
        clock = getattr(time, name)
        monkeypatch.setattr(time, name, lambda clock=clock: clock() + seconds)


@pytest.fixture
def cache(tmp_path, registry):
    """A cache that holds m@1."""
    promote_cards(registry, 1)
    cache = RegistryCache(tmp_path / "cache", registry)
    update_cache(cache, registry)
    return cache


def test_cache_loads_production_during_outage(tmp_path, location, request):
    registry = Registry(location)
    promote_cards(registry, 1, 2)
    update_cache(RegistryCache(tmp_path / "cache", registry), registry)

    if registry.is_remote:
        request.getfixturevalue("minio").close()
    else:
        shutil.rmtree(location)
    with pytest.raises(StoreError):
        registry.names()

    cached = RegistryCache(tmp_path / "cache", Registry(location)).read()
    assert list(cached.histories) == ["m"]
    assert load_production(cached).baseline == 2


def test_update_follows_promotion_and_deletes_replaced_version(tmp_path, registry, cache):
    promote_cards(registry, 2)

    update_cache(cache, registry)

    assert load_production(cache.read()).baseline == 2
    assert len(list((tmp_path / "cache").rglob("model.json"))) == 1


def test_update_without_changes_does_no_io(registry, cache, monkeypatch):
    histories = {"m": registry.history("m")}
    monkeypatch.setattr(ObjectStore, "_open", lambda *_, **__: pytest.fail("the store was used"))

    cache.update(histories)


def test_update_without_changes_resets_age(registry, cache, monkeypatch):
    advance_clock(monkeypatch, 25 * 3600)

    update_cache(cache, registry)

    assert cache.read().age_seconds < 3600


def test_update_skips_corrupt_version(registry, cache):
    (version,) = promote_cards(registry, 2, name="corrupt")
    ObjectStore(registry.location).delete(get_file_key("corrupt", version.checksum, "model.json"))
    promote_cards(registry, 3)

    update_cache(cache, registry)

    assert load_production(cache.read()).baseline == 3


def test_read_within_24_hours_reports_age(cache, monkeypatch):
    advance_clock(monkeypatch, 23 * 3600)

    assert cache.read().age_seconds == pytest.approx(23 * 3600, abs=600)


def test_read_after_24_hours_returns_none(cache, monkeypatch):
    advance_clock(monkeypatch, 24 * 3600 + 1)

    assert cache.read() is None


@pytest.mark.usefixtures("cache")
def test_read_for_other_registry_returns_none(tmp_path):
    assert RegistryCache(tmp_path / "cache", Registry(tmp_path / "other")).read() is None


def test_read_with_corrupt_index_returns_none(tmp_path, cache):
    next((tmp_path / "cache").rglob("index.json")).write_text("{")

    assert cache.read() is None


def test_read_before_first_update_returns_none(tmp_path, registry):
    assert RegistryCache(tmp_path / "cache", registry).read() is None


def test_load_corrupt_cached_file_is_rejected(tmp_path, cache):
    next((tmp_path / "cache").rglob("model.json")).write_text("{}")

    with pytest.raises(BarocardError, match="m@1 is corrupt"):
        load_production(cache.read())
