"""Concurrent writers, kills, full disks and long histories, on a directory and on MinIO."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from unittest.mock import patch

import pytest

from barocard import BarocardError, Registry
from barocard_registry.event_log import EventLog
from barocard_registry.history import RegistryEvent
from barocard_registry.object_store import ObjectStore
from barocard_scoring.utils.concurrency import map_in_threads
from support.cli import ROOT, run_cli
from support.registry import make_constant_card, promote_cards
from support.server import wait_until
from support.storage import Minio, mount_small_disk

pytestmark = pytest.mark.slow

PAGE_BYTES = 4096


def run_writers(job, location):
    """Run writer.py, and return the baseline of each version whose promotion was acknowledged."""
    command = [sys.executable, ROOT / "tests/registry/writer.py", job, location]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    baselines = {int(version): int(baseline) for baseline, version in map(str.split, lines)}
    assert len(baselines) == len(lines)
    return baselines


def load_baselines(location):
    """Load every version, and return their baselines by version number."""
    registry = Registry(location)
    versions = registry.history("m").versions
    assert list(versions) == list(range(1, len(versions) + 1))
    return {number: registry.load(version).baseline for number, version in versions.items()}


def count_poll_requests(registry, name):
    """Count the store's operations in one read of a history. A listing fails the read."""
    with (
        patch.object(ObjectStore, "list_keys", None),
        patch.object(ObjectStore, "_open", autospec=True, side_effect=ObjectStore._open) as spy,
    ):
        registry.history(name)
    return spy.call_count


def test_registry_16_concurrent_writers_lose_no_event(location):
    acknowledged = run_writers("race", location)

    assert sorted(acknowledged.values()) == list(range(160))
    assert load_baselines(location) == acknowledged

    history = Registry(location).history("m")
    promotions = [event for event in history.events if event.action == "promote"]
    assert {event.version: int(event.reason) for event in promotions} == acknowledged
    assert len(history.events) == 320
    assert history.aliases == {"production": promotions[-1].version}


def test_registry_200_killed_writers_leave_no_partial_version(location):
    acknowledged = run_writers("kill", location)

    assert len(acknowledged) >= 200
    # A strict superset: some writers were killed between publishing and promoting.
    assert load_baselines(location).items() > acknowledged.items()
    run_cli("rollback", "m", "--registry", location)


@pytest.mark.parametrize("kind", ["directory", "s3"])
def test_registry_full_disk_fails_cleanly_and_recovers(kind, tmp_path, monkeypatch):
    disk = tmp_path / "data"
    filler = disk / "filler"
    with ExitStack() as stack:
        stack.enter_context(mount_small_disk(disk, 64))
        location = stack.enter_context(Minio(tmp_path, monkeypatch)).url if kind == "s3" else disk
        registry = Registry(location)
        promote_cards(registry, 0)
        with suppress(OSError):
            filler.write_bytes(bytes(64 * 2**20))

        # Freeing one page at a time makes each step of a write run out of space.
        failure_count = 0
        for baseline in range(1, 12):
            os.truncate(filler, filler.stat().st_size - PAGE_BYTES)
            try:
                promote_cards(registry, baseline)
            except BarocardError:
                failure_count += 1
            assert Registry(location).load("m").baseline in load_baselines(location).values()
        assert failure_count

        def try_publish():
            with suppress(BarocardError):  # MinIO checks its free space only periodically
                return Registry(location).publish(make_constant_card(99), "m")

        filler.unlink()
        version = wait_until(try_publish)
        assert load_baselines(location)[version.number] == 99


@pytest.mark.parametrize("event_count", [10, 5000])
def test_history_of_any_length_is_listed_and_polled_in_two_requests(
    location, monkeypatch, event_count
):
    files = Registry(location).publish(make_constant_card(1), "m").files
    log = EventLog(ObjectStore(location))
    monkeypatch.setattr(os, "fsync", lambda *_: None)

    def create_event(number):
        assert log.create_event("m", number, RegistryEvent.create("publish", number, files=files))

    map_in_threads(create_event, range(2, event_count + 1), threads=8)

    reader = Registry(location)
    assert list(reader.history("m").versions) == list(range(1, event_count + 1))
    assert len(run_cli("list", "--registry", location).stdout.splitlines()) == 2 + event_count
    assert count_poll_requests(reader, "m") == 2
