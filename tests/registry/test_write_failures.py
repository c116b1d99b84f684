"""Slow links and lost responses: a command's report must be true."""

import os
from datetime import timedelta
from hashlib import sha256

import pytest

from barocard import Registry
from barocard_registry import s3_backend
from barocard_registry.checkpoints import CheckpointStore
from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore
from support.registry import promote_cards
from support.storage import run_proxy

pytestmark = pytest.mark.slow


def raise_store_error(*_):
    raise StoreError("the store is unavailable")


def fail_after_writes(monkeypatch):
    """Make each write succeed, and then report a failure."""
    for name in ("put", "_put_if_absent"):
        write = getattr(ObjectStore, name)
        monkeypatch.setattr(
            ObjectStore, name, lambda *arguments, write=write: raise_store_error(write(*arguments))
        )


def get_actions(location):
    return [event.action for event in Registry(location).history("m").events]


@pytest.fixture
def proxy(minio, monkeypatch):
    with run_proxy(minio, monkeypatch) as proxy:
        yield proxy


@pytest.fixture
def large_model(stored):
    """An image model with a 45 MB network file, which is stored but never run."""
    network = os.urandom(45_000_000)
    model = stored.load("plr")
    fields = model.model_dump() | {"network_sha256": sha256(network).hexdigest()}
    return type(model).from_dict(fields, "the large model").with_network(network)


def test_publish_45_mb_at_20_mbit_per_second_succeeds(minio, proxy, large_model):
    proxy.upload_bytes_per_second = 20e6 / 8
    registry = Registry(minio.url)

    version = registry.publish(large_model, "m")

    assert registry.load(version).serialize_files() == large_model.serialize_files()


def test_publish_45_mb_to_directory_succeeds(registry, large_model):
    version = registry.publish(large_model, "m")

    assert registry.load(version).serialize_files() == large_model.serialize_files()


def test_rollback_with_lost_response_succeeds_once(minio, proxy, monkeypatch):
    promote_cards(Registry(minio.url), 1, 2, 3)
    monkeypatch.setattr(s3_backend, "READ_TIMEOUT", timedelta(seconds=3))
    proxy.lost_response_marker = b'"action": "rollback"'

    version = Registry(minio.url).rollback("m")

    assert proxy.lost_response_count == 1
    assert version.number == 2
    assert get_actions(minio.url).count("rollback") == 1


def test_commands_with_errors_after_writes_succeed_once(location, monkeypatch):
    registry = Registry(location)
    fail_after_writes(monkeypatch)

    promote_cards(registry, 1, 2)

    assert registry.rollback("m").number == 1
    assert get_actions(location) == ["publish", "promote", "publish", "promote", "rollback"]


def test_rollback_that_was_not_written_fails_and_can_be_retried(location, monkeypatch):
    registry = Registry(location)
    promote_cards(registry, 1, 2, 3)

    with monkeypatch.context() as patch:
        patch.setattr(ObjectStore, "_put_if_absent", raise_store_error)
        with pytest.raises(StoreError, match=r"unavailable$"):
            registry.rollback("m")

    assert registry.rollback("m").number == 2


def test_create_without_read_back_reports_unknown_outcome(location, monkeypatch):
    fail_after_writes(monkeypatch)
    monkeypatch.setattr(ObjectStore, "read", raise_store_error)

    with pytest.raises(StoreError, match="write of key may have succeeded"):
        ObjectStore(location).create("key", b"content")


def test_rollback_with_failed_checkpoint_write_succeeds(registry, monkeypatch):
    promote_cards(registry, 1, 2)
    monkeypatch.setattr(CheckpointStore, "write_shared", raise_store_error)

    assert registry.rollback("m").number == 1
    assert Registry(registry.location).resolve("m").number == 1
