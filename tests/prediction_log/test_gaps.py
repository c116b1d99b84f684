"""A missing or damaged object is reported, and an expired one is not."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore
from barocard_scoring.errors import BarocardError
from barocard_service.prediction_log import manifests
from support.cards import POSITIVE_RECORD
from support.prediction_log import invoke, run_in_process, serve_at

DAMAGES = {
    "removed": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "emptied": lambda path: path.write_bytes(b""),
    "changed": lambda path: path.write_bytes(path.read_bytes()[:-20] + bytes(20)),
}


@pytest.fixture
def three_days(monkeypatch, registry, log, name):
    """A log with one request and its outcome from each of 3, 2 and 1 days ago."""
    for days in (3, 2, 1):
        serve_at(monkeypatch, registry, log, name, datetime.now(UTC) - timedelta(days, 60))


def run_export(log, name, *options):
    path = log.directory / "t.csv"
    return log.run("export", name, "--out", path, *options), pd.read_csv(path)


@pytest.mark.usefixtures("three_days")
@pytest.mark.parametrize("damage", DAMAGES)
def test_any_lost_segment_is_reported_and_the_rest_exported(log, name, damage):
    assert len(log.list_segments()) == 6
    for path in log.list_segments():
        content = path.read_bytes()
        DAMAGES[damage](path)

        result, table = run_export(log, name)

        assert result.exit_code == 1
        assert path.name in result.stderr
        assert (len(table), table["mpap"].count()) == (2 if "served" in path.name else 3, 2)
        path.write_bytes(content)
    assert run_export(log, name)[0].exit_code == 0


@pytest.mark.usefixtures("three_days")
def test_removed_day_is_reported_unless_gaps_are_allowed_or_days_exclude_it(log, name):
    day_directory = log.list_segments()[0].parents[1]
    shutil.rmtree(day_directory)

    assert run_export(log, name)[0].exit_code == 1
    result, _ = run_export(log, name, "--allow-gaps")
    assert (result.exit_code, result.stderr.count("is missing")) == (0, 2)
    next_day = log.list_segments()[0].parents[1].name
    assert run_export(log, name, "--from", next_day)[0].exit_code == 0


@pytest.mark.usefixtures("three_days")
def test_damaged_manifest_is_reported(log, name):
    DAMAGES["truncated"](next(Path(log.location).rglob("*.zst")))

    result, table = run_export(log, name)

    assert (result.exit_code, len(table)) == (1, 3)


def test_loss_of_every_segment_is_reported(registry, log, name, monkeypatch):
    monkeypatch.setattr(manifests, "MAX_PATHS_PER_MANIFEST", 2)
    with run_in_process(registry, log) as service:
        for _ in range(5):
            service.predict(name, [POSITIVE_RECORD])
    for path in log.list_segments():
        path.unlink()

    with pytest.raises(BarocardError, match=r"5 object\(s\) are missing"):
        log.export(name)


@pytest.mark.usefixtures("three_days")
def test_expiry_is_no_gap_and_hides_no_later_one(log, name):
    invoke("log", "delete", "--older-than", 2, "--log", log.location)
    result, table = run_export(log, name)
    assert (result.exit_code, len(table)) == (0, 1)

    log.list_segments("outcome")[0].unlink()
    assert run_export(log, name)[0].exit_code == 1


@pytest.mark.usefixtures("three_days")
def test_interrupted_expiry_is_no_gap(log, name, monkeypatch):
    def delete_predictions_only(store, key):
        if "-served-" not in key:
            raise StoreError("the store is unavailable")
        delete(store, key)

    delete = ObjectStore.delete
    monkeypatch.setattr(ObjectStore, "delete", delete_predictions_only)
    with pytest.raises(StoreError):
        invoke("log", "delete", "--older-than", 2, "--log", log.location)

    log.export(name)
    assert log.unmatched_outcomes == []
