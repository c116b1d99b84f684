"""The store's operations and errors, on a directory and on MinIO."""

import os
import shutil

import pytest

from barocard import BarocardError, Registry
from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore
from barocard_scoring.utils.concurrency import map_in_threads
from support.cli import run_cli

pytestmark = pytest.mark.slow


def test_create_repeated_with_same_content_succeeds(location):
    store = ObjectStore(location)

    assert store.create("key", b"first")
    assert store.create("key", b"first")


def test_create_existing_key_fails_and_keeps_content(location):
    store = ObjectStore(location)
    store.create("key", b"first")

    assert not store.create("key", b"second")
    assert store.read("key") == b"first"


def test_store_overwrites_lists_and_deletes(location):
    store = ObjectStore(location)
    for key in ("log/b/2", "log/a/1", "log/b/1", "logs/c"):
        store.write(key, b"old")

    store.write("log/a/1", b"new")
    store.delete("log/b/2")
    store.delete("log/absent")

    assert store.read("log/a/1") == b"new"
    assert store.list_keys("log") == ["log/a/1", "log/b/1"]
    assert store.list_keys("log", after="log/a/1") == ["log/b/1"]
    assert sorted(store.list_prefixes("log")) == ["a", "b"]


def test_replace_swaps_only_expected_content(location):
    store = ObjectStore(location)
    store.write("key", b"first")

    assert store.replace("key", b"first", b"second")
    assert not store.replace("key", b"first", b"third")
    assert not store.replace("absent", b"", b"third")
    assert (store.read("key"), store.read("absent")) == (b"second", None)


def test_concurrent_replacements_lose_no_update(location):
    def append_byte(_):
        while not store.replace("key", content := store.read("key"), content + b"."):
            pass

    store = ObjectStore(location)
    store.write("key", b"start")

    map_in_threads(append_byte, range(24), threads=4)

    assert store.read("key") == b"start" + b"." * 24


def test_put_flushes_content_before_it_is_visible_and_then_its_name(tmp_path, monkeypatch):
    def record_flush(descriptor):
        flushes.append((os.fstat(descriptor).st_ino, path.exists()))

    path, flushes = tmp_path / "a/key", []
    monkeypatch.setattr(os, "fsync", record_flush)

    ObjectStore(tmp_path).put("a/key", b"content")

    inodes = [flushed.stat().st_ino for flushed in (tmp_path, path, path.parent)]
    assert flushes == list(zip(inodes, [False, False, True], strict=True))


def test_first_put_flushes_the_names_of_a_new_root_and_its_new_parents(tmp_path, monkeypatch):
    inodes = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.add(os.fstat(descriptor).st_ino))

    ObjectStore(tmp_path / "log/predictions").put("key", b"content")

    assert inodes >= {tmp_path.stat().st_ino, (tmp_path / "log").stat().st_ino}


def test_put_survives_deletion_of_its_temporary_file(tmp_path, monkeypatch):
    def delete_once(_):
        monkeypatch.undo()
        store.delete_temporary_files("")
        assert not list(tmp_path.iterdir())

    store = ObjectStore(tmp_path)
    monkeypatch.setattr(os, "fsync", delete_once)

    store.put("key", b"content")

    assert store.read("key") == b"content"


def test_read_before_first_write_finds_nothing(tmp_path):
    assert ObjectStore(tmp_path / "store").read("key") is None


def test_read_after_directory_vanishes_raises(tmp_path):
    store = ObjectStore(tmp_path / "store", "log")
    store.write("key", b"content")
    store.read("key")

    shutil.rmtree(tmp_path / "store")

    with pytest.raises(StoreError, match="cannot use the log"):
        store.read("key")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "signature"),
        ({"BAROCARD_REGISTRY": "s3://other"}, "does not exist"),
    ],
)
def test_list_wrong_bucket_or_secret_prints_one_line(minio, variables, message):
    environment = os.environ | {"BAROCARD_REGISTRY": minio.url} | variables

    (line,) = run_cli("list", status=2, env=environment).stderr.splitlines()

    assert message in line
    assert "wrong-secret" not in line


def test_s3_without_credentials_sends_no_request(monkeypatch):
    monkeypatch.setattr("barocard_registry.s3_backend.S3Store", None)

    with pytest.raises(BarocardError, match="needs credentials"):
        Registry("s3://models").names()
