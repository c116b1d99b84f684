"""Each response with 200 is in the export exactly once, whatever fails."""

import os
import signal
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import httpx
import psutil
import pytest

from barocard_scoring.errors import BarocardError
from barocard_service.prediction_log import writer
from barocard_service.prediction_log.store import create_store
from support.cards import POSITIVE_RECORD
from support.prediction_log import LogFixture, identify_outcomes, run_in_process
from support.server import generate_load, run_server, sum_metric, wait_until
from support.storage import mount_small_disk

pytestmark = pytest.mark.slow


class Load:
    """Clients that send without a pause, and the `prediction_id`s that they have received."""

    def __init__(self, name):
        self._path = f"/v1/models/{name}/predict"
        self._statuses = []
        self.prediction_ids = []

    def send(self, client):
        with suppress(httpx.TransportError):
            response = client.post(self._path, json={"records": [POSITIVE_RECORD] * 2})
            self._statuses.append(response.status_code)
            if response.is_success:
                predictions = response.json()["predictions"]
                self.prediction_ids.extend([item["prediction_id"] for item in predictions])

    def wait_for(self, status, count):
        start = len(self._statuses)
        wait_until(lambda: self._statuses[start:].count(status) >= count)

    def assert_logged_once(self, log, name):
        counts = Counter(log.export(name)["barocard_prediction_id"])
        assert set(self._statuses) <= {200, 503}
        assert [counts[key] for key in self.prediction_ids] == [1] * len(self.prediction_ids)


def list_workers(client):
    children = psutil.Process(client.process.pid).children()
    return [child for child in children if "worker" in " ".join(child.cmdline())]


@pytest.fixture
def blocked_store(monkeypatch):
    """An event. Each flush to the disk waits for it."""
    release, flush = threading.Event(), os.fsync
    release.set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: release.wait() and flush(descriptor))
    yield release
    release.set()


def test_killed_workers_and_full_disk_preserve_logged_predictions(tmp_path, registry, name):
    disk, load, rng = tmp_path / "disk", Load(name), Random(0)
    log = LogFixture(tmp_path, str(disk / "log"))
    with mount_small_disk(disk, 32):
        with (
            run_server(tmp_path, registry, **log.variables) as client,
            generate_load(client, *[load.send] * 8),
        ):
            for _ in range(2):
                load.wait_for(200, rng.randrange(20, 100))
                rng.choice(list_workers(client)).kill()
            load.wait_for(200, 20)

            with suppress(OSError):
                (disk / "filler").write_bytes(bytes(32 * 2**20))
            load.wait_for(503, 20)
            (disk / "filler").unlink()
            load.wait_for(200, 20)
        load.assert_logged_once(log, name)


def test_shutdown_during_store_outage_preserves_logged_predictions(tmp_path, registry, name, minio):
    log, load = LogFixture(tmp_path, "s3://models/log"), Load(name)
    with run_server(tmp_path, registry, **log.variables) as client:
        with generate_load(client, *[load.send] * 8):
            load.wait_for(200, 50)
            minio.process.kill()
            load.wait_for(503, 8)
        client.process.send_signal(signal.SIGTERM)
    minio.start()
    load.assert_logged_once(log, name)


def test_concurrent_requests_share_a_segment(registry, name, log):
    with run_in_process(registry, log) as service:
        service.predict_concurrently(name, [[POSITIVE_RECORD]] * 60)
        assert len(log.export(name)) == 60
    assert len(log.list_segments()) < 10


def test_unresponsive_store_gives_503_after_timeout(
    registry, name, log, blocked_store, monkeypatch
):
    with run_in_process(registry, log) as service:
        error_count = sum_metric(service, "log_write_errors_total")
        blocked_store.clear()
        with monkeypatch.context() as patch:
            patch.setattr(writer, "COMMIT_TIMEOUT_SECONDS", 0.01)
            for _ in range(writer.DIRECTORY_THREAD_COUNT + 2):
                assert service.predict(name, [POSITIVE_RECORD]).status_code == 503
        assert sum_metric(service, "log_write_errors_total") > error_count

        blocked_store.set()
        assert service.predict(name, [POSITIVE_RECORD | {"id": "p1"}]).status_code == 200
        assert "p1" in set(log.export(name)["id"])


def test_entries_that_wait_for_the_store_are_bounded(registry, name, log):
    records = [POSITIVE_RECORD | {"id": "x" * 300_000}]
    with run_in_process(registry, log, log_buffer_mb=1) as service:
        responses = service.predict_concurrently(name, [records] * 5)
        assert service.predict(name, records).status_code == 200
    assert Counter(response.status_code for response in responses) == {200: 3, 503: 2}


def test_vanished_directory_is_an_outage_and_is_not_created_again(registry, name, log):
    directory = Path(log.location)
    with run_in_process(registry, log) as service:
        outcomes = identify_outcomes(service.predict(name, [POSITIVE_RECORD] * 20), [50] * 20)
        volume = directory.rename(log.directory / "unmounted")
        directory.mkdir()

        assert service.predict(name, [POSITIVE_RECORD]).status_code == 503
        assert service.post_outcomes(name, outcomes).status_code == 503
        assert list(directory.iterdir()) == []
        with pytest.raises(BarocardError, match="volume is mounted"):
            log.run("erase", "--id", "p1", "--yes")

        volume.replace(directory)
        assert service.post_outcomes(name, outcomes).status_code == 200
        assert sum_metric(service, "outcomes_total", model=name) == 20
    assert log.export(name)["mpap"].tolist() == [50] * 20


@pytest.mark.parametrize("subdirectory", ["", "team/log"])
def test_server_does_not_start_beneath_unmounted_volume(tmp_path, subdirectory):
    disk = tmp_path / "disk"
    with mount_small_disk(disk, 1):
        create_store(str(disk / subdirectory))

    with pytest.raises(BarocardError, match="not mounted"):
        create_store(str(disk / subdirectory))
    assert list(disk.iterdir()) == []
