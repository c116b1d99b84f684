import shutil
from pathlib import Path

import pytest

from barocard import BarocardError, Registry, load
from barocard_registry import bundled
from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore
from support.registry import make_constant_card


@pytest.fixture
def add_bundled_card(tmp_path, monkeypatch):
    """Create a default registry, and return a function that then bundles the card `extra`."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    directory = shutil.copytree(bundled.BUNDLED_DIRECTORY, tmp_path / "bundled")
    monkeypatch.setattr(bundled, "BUNDLED_DIRECTORY", directory)
    Registry()
    return lambda: make_constant_card(7).save(directory / "extra")


@pytest.mark.parametrize("reference", ["bundled:mpap", Path("bundled:mpap")])
def test_load_bundled_reference_opens_no_registry(mpap, reference):
    model = load(reference, "unsupported://location")

    assert model == mpap
    assert model.origin == "bundled:mpap"


def test_registry_accepts_bundled_reference(registry, mpap):
    version = registry.publish("bundled:mpap", "ph")

    assert registry.load(version) == mpap
    assert not registry.diff("bundled:mpap", version).points


@pytest.mark.parametrize("name", ["other", "", "mpap@1", "../bundled/mpap"])
def test_load_unknown_bundled_name_lists_choices(name):
    with pytest.raises(BarocardError, match="must be one of bundled:mpap"):
        load(f"bundled:{name}")


def test_existing_default_registry_gains_new_bundled_card(add_bundled_card):
    add_bundled_card()

    assert Registry().load("extra").baseline == 7
    assert len(Registry().history("extra").events) == 2


def test_default_registry_leaves_model_with_bundled_name_unchanged(add_bundled_card):
    Registry().publish(make_constant_card(1), "extra")

    add_bundled_card()

    assert [event.action for event in Registry().history("extra").events] == ["publish"]


def test_read_only_default_registry_opens_without_new_card(add_bundled_card, monkeypatch, mpap):
    def reject_write(*_):
        raise StoreError("read-only file system")

    add_bundled_card()
    monkeypatch.setattr(ObjectStore, "write", reject_write)

    assert Registry().load("mpap") == mpap
