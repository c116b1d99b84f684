"""The poller, when the store fails for one model or comes back with another history."""

import os
import shutil
from pathlib import Path

import pytest

from barocard import Registry
from barocard_registry.cache import RegistryCache
from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore
from barocard_service.inference import poller as poller_module
from barocard_service.inference.poller import RegistryPoller
from barocard_service.inference.predictor import CardPredictor


def get_production_number(poller):
    return poller.snapshot.production_predictors["mpap"].version.number


def promote_second_version(registry, mpap):
    registry.promote(registry.publish(mpap.model_copy(update={"baseline": 2}), "mpap"))


def test_poll_unreadable_model_does_not_block_later_models(mpap_registry, mpap, monkeypatch):
    mpap_registry.promote(mpap_registry.publish(mpap, "first"))
    poller = RegistryPoller(Registry(mpap_registry.location), CardPredictor)
    poller.poll()
    promote_second_version(mpap_registry, mpap)
    read = ObjectStore.read

    def read_other_models(store, key):
        if key.startswith("models/first/"):
            raise StoreError("permission denied")
        return read(store, key)

    monkeypatch.setattr(ObjectStore, "read", read_other_models)
    poller.poll()

    assert get_production_number(poller) == 2
    assert not poller.snapshot.is_reachable


@pytest.fixture(params=["missing", "empty"])
def unmount(request, tmp_path, mpap_registry):
    """A function that renames the registry to `unmounted`, and may leave an empty mount point."""

    def rename_directory():
        directory = Path(mpap_registry.location)
        directory.rename(tmp_path / "unmounted")
        if request.param == "empty":
            directory.mkdir()

    return rename_directory


@pytest.fixture
def poller_after_unmount(mpap_registry, unmount):
    """It has no cache, and loaded version 1 before the unmount."""
    poller = RegistryPoller(Registry(mpap_registry.location), CardPredictor)
    poller.poll()
    unmount()
    poller.poll()
    return poller


def test_poll_after_unmount_keeps_production(poller_after_unmount):
    assert get_production_number(poller_after_unmount) == 1


def test_poll_after_unmount_is_an_outage_and_not_a_corrupt_history(poller_after_unmount):
    assert not poller_after_unmount.snapshot.is_reachable
    assert poller_after_unmount.snapshot.models["mpap"].load_error == ""


def test_poll_after_remount_follows_promotion(poller_after_unmount, tmp_path, mpap_registry, mpap):
    (tmp_path / "unmounted").replace(mpap_registry.location)
    promote_second_version(mpap_registry, mpap)
    poller_after_unmount.poll()
    assert get_production_number(poller_after_unmount) == 2


@pytest.fixture
def poller_without_directory(tmp_path, mpap_registry, unmount):
    """It started with a cache, after the unmount."""
    RegistryCache(tmp_path / "cache", mpap_registry).update({"mpap": mpap_registry.history("mpap")})
    unmount()

    registry = Registry(mpap_registry.location)
    poller = RegistryPoller(registry, CardPredictor, RegistryCache(tmp_path / "cache", registry))
    poller.start(interval_seconds=3600)
    poller.poll()
    return poller


def test_start_missing_directory_serves_from_cache(poller_without_directory):
    assert poller_without_directory.snapshot.is_from_cache
    assert get_production_number(poller_without_directory) == 1


@pytest.mark.usefixtures("poller_without_directory")
def test_start_missing_directory_keeps_cached_files(tmp_path):
    assert len(list((tmp_path / "cache").rglob("model.json"))) == 1


def test_poll_restored_directory_is_reachable(poller_without_directory, tmp_path, mpap_registry):
    (tmp_path / "unmounted").replace(mpap_registry.location)
    poller_without_directory.poll()
    assert poller_without_directory.snapshot.is_reachable


def test_poll_new_registry_with_empty_cache_is_reachable(tmp_path):
    registry = Registry(tmp_path / "new")
    poller = RegistryPoller(registry, CardPredictor, RegistryCache(tmp_path / "cache", registry))
    poller.poll()
    poller.poll()
    assert poller.snapshot.is_reachable


@pytest.fixture
def poller_after_restore(tmp_path, mpap_registry, mpap, monkeypatch):
    """It started from a cache of version 2. The store is then restored to version 1."""
    directory = Path(mpap_registry.location)
    backup = shutil.copytree(directory, tmp_path / "backup")
    promote_second_version(mpap_registry, mpap)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "pod"))  # it has no local checkpoint
    registry = Registry(directory)
    cache = RegistryCache(tmp_path / "cache", registry)
    cache.update({"mpap": mpap_registry.history("mpap")})
    registry.names()
    shutil.rmtree(directory)

    poller = RegistryPoller(registry, CardPredictor, cache)
    poller.start(interval_seconds=3600)
    assert poller.snapshot.is_from_cache
    backup.rename(directory)
    poller.poll()
    return poller


@pytest.fixture
def start_after_restore(tmp_path, mpap_registry, mpap, monkeypatch):
    """The store is restored from before version 1 was retired. A new pod's cache knows better."""
    directory = Path(mpap_registry.location)
    backup = shutil.copytree(directory, tmp_path / "backup")
    promote_second_version(mpap_registry, mpap)
    mpap_registry.retire("mpap@1", reason="harmful")
    RegistryCache(tmp_path / "cache", mpap_registry).update({"mpap": mpap_registry.history("mpap")})
    shutil.rmtree(directory)
    backup.rename(directory)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "pod"))

    def start_poller(**options):
        registry = Registry(directory)
        cache = RegistryCache(tmp_path / "cache", registry, **options)
        poller = RegistryPoller(registry, CardPredictor, cache)
        poller.start(interval_seconds=3600)
        return poller

    return start_poller


@pytest.mark.parametrize("has_variable", [False, True])
def test_start_after_restore_serves_cached_history_and_is_stale(
    start_after_restore, tmp_path, monkeypatch, has_variable
):
    if has_variable:
        monkeypatch.setenv("BAROCARD_REGISTRY_CACHE", str(tmp_path / "cache"))
    for poller in (start_after_restore(), start_after_restore()):
        poller.poll()
        assert get_production_number(poller) == 2
        assert "has shrunk" in poller.snapshot.models["mpap"].load_error


def test_start_after_restore_with_expired_cache_serves_nothing(start_after_restore, mpap_registry):
    for _ in range(2):
        poller = start_after_restore(max_age_seconds=0)
        assert poller.snapshot.production_predictors == {}
        assert "has shrunk" in poller.snapshot.models["mpap"].load_error

    mpap_registry.recover("mpap", reason="restored a backup")
    poller.poll()
    assert get_production_number(poller) == 1


def test_poll_history_behind_cache_keeps_production(poller_after_restore):
    assert get_production_number(poller_after_restore) == 2


def test_poll_history_behind_cache_is_an_error(poller_after_restore):
    assert "has shrunk" in poller_after_restore.snapshot.models["mpap"].load_error


def test_poll_history_behind_cache_is_followed_after_recovery(poller_after_restore, mpap_registry):
    mpap_registry.recover("mpap", reason="restored a backup")
    poller_after_restore.poll()
    assert get_production_number(poller_after_restore) == 1


@pytest.fixture
def idle_poller(mpap_registry, monkeypatch):
    """A poller whose next poll without a change is not due."""
    monkeypatch.setattr(poller_module, "MAX_IDLE_CPU_FRACTION", 1e-12)
    os.utime(Path(mpap_registry.location, "checkpoints"), (0, 0))  # a write comes in a later tick
    poller = RegistryPoller(Registry(mpap_registry.location), CardPredictor)
    poller.poll()
    poller.poll_if_due()
    return poller


def test_poll_if_due_unchanged_registry_reads_no_history(idle_poller, monkeypatch):
    read_keys = []
    monkeypatch.setattr(ObjectStore, "read", lambda _, key: read_keys.append(key))
    idle_poller.poll_if_due()
    assert read_keys == []


def test_poll_if_due_follows_promotion_at_once(idle_poller, mpap_registry, mpap):
    promote_second_version(mpap_registry, mpap)
    idle_poller.poll_if_due()
    assert get_production_number(idle_poller) == 2


def test_poll_if_due_reports_outage_at_once(idle_poller, unmount):
    unmount()
    idle_poller.poll_if_due()
    assert not idle_poller.snapshot.is_reachable


def test_poll_if_due_after_delay_finds_change_that_token_missed(
    idle_poller, mpap_registry, mpap, monkeypatch
):
    promote_second_version(mpap_registry, mpap)
    os.utime(Path(mpap_registry.location, "checkpoints"), (0, 0))
    idle_poller.poll_if_due()
    assert get_production_number(idle_poller) == 1

    monkeypatch.setattr(poller_module, "monotonic", lambda: 1e30)
    idle_poller.poll_if_due()
    assert get_production_number(idle_poller) == 2
