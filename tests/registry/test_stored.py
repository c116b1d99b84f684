"""Registries that earlier releases wrote must still open, and the stored keys must not change."""

import json
from unittest.mock import ANY

import pandas as pd
import pytest

from barocard import Registry
from support.cli import ROOT
from support.registry import make_age_card

STORED_DIRECTORIES = sorted(ROOT.glob("tests/stored/format-*"))


@pytest.fixture(params=STORED_DIRECTORIES, ids=lambda directory: directory.name)
def stored_directory(request, monkeypatch):
    monkeypatch.chdir(request.param)
    return request.param


def test_stored_models_keep_their_predictions(stored_directory):
    registry = Registry("registry")
    records = pd.read_csv("records.csv")
    expected = json.loads((stored_directory / "answers.json").read_text())
    assert registry.names() == sorted(expected)

    for name, expected_rows in expected.items():
        model = registry.load(name)
        rows = json.loads(model.predict(records).assign(model=None).to_json(orient="records"))
        # Another CPU may round a network's last digit the other way.
        tolerance = 3 * 10.0**-model.places if model.kind == "image" else 1e-9
        assert rows == [
            pytest.approx(row | {"model": None}, abs=tolerance) for row in expected_rows
        ]


@pytest.mark.usefixtures("stored_directory")
def test_stored_history_keeps_aliases_and_overrides():
    history = Registry("registry").history("mpap")

    assert history.aliases == {"production": 1, "candidate": 2}
    assert [event.reason for event in history.events if event.overrode] == ["a trial"]


def test_registry_writes_stored_paths_and_keys(registry, tmp_path):
    first = registry.promote(registry.publish(make_age_card(), "m"))
    registry.promote(registry.publish(make_age_card(flag=None), "m"), force=True, reason="a trial")
    registry.rollback("m")

    directory = tmp_path / "registry/models/m"
    events = {path.name: json.loads(path.read_bytes()) for path in directory.glob("events/*")}
    common = {"format": 2, "time": ANY, "by": ANY}
    promotion = common | {"action": "promote", "alias": "production"}
    assert events == {
        "00000001.json": common | {"action": "publish", "version": 1, "files": first.files},
        "00000002.json": promotion | {"version": 1},
        "00000003.json": common | {"action": "publish", "version": 2, "files": ANY},
        "00000004.json": promotion | {"version": 2, "reason": "a trial", "overrode": [ANY]},
        "00000005.json": common | {"action": "rollback", "version": 1, "alias": "production"},
    }
    assert (directory / "files" / first.files["model.json"] / "model.json").is_file()
