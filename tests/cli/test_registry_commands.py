import json
from pathlib import Path

import pytest

from barocard import Registry, load
from support.cards import make_synthetic_clinic
from support.cli import run_cli
from support.registry import promote_cards

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def registry(working_directory, monkeypatch):
    monkeypatch.setenv("BAROCARD_REGISTRY", "registry")
    return Registry()


@pytest.fixture
def retraining_inputs(clinic, registry):
    """Put a trained card in production as `bp`, and write later.csv with an extra column."""
    options = "--rules 2 --flag high>120 --sensitivity 0.9 --step 0.5 --rising noise"
    run_cli("train", "clinic.csv", "--target", "pressure", "--out", "card", *options.split())
    registry.promote(registry.publish("card", "bp"))

    X, y = make_synthetic_clinic(seed=1)
    X.assign(pressure=y + 3, oracle=y).to_csv("later.csv", index=False)


def test_list_empty_registry_prints_empty_json():
    assert run_cli("list", "--json").stdout == "[]\n"


def test_list_shows_aliases(registry):
    promote_cards(registry, 1)

    assert run_cli("list").stdout.split()[-1] == "production"
    (entry,) = json.loads(run_cli("list", "m", "--json").stdout)
    assert entry.items() >= {"model": "m", "version": 1, "aliases": ["production"]}.items()


def test_list_with_unreadable_event_shows_other_models(registry):
    promote_cards(registry, 1)
    promote_cards(registry, 1, name="other")
    event_path = Path(registry.location, "models/m/events/00000001.json")
    event_path.unlink()
    event_path.symlink_to(event_path)  # unlike a file mode, a loop also stops the root user

    result = run_cli("list", "--json", status=1)

    assert [entry["model"] for entry in json.loads(result.stdout)] == ["other"]
    assert "error: m: cannot use the registry" in result.stderr


def test_list_unknown_model_is_rejected():
    assert "no model named other" in run_cli("list", "other", status=2).stderr


def test_published_model_is_production_only_after_promote(mpap):
    mpap.save("card")

    assert run_cli("publish", "card", "ph").stdout == "ph@1\n"
    assert "no production version" in run_cli("show", "ph", status=2).stderr

    run_cli("promote", "ph@1")
    assert run_cli("show", "ph", "--json").stdout == mpap.to_json()


@pytest.mark.usefixtures("retraining_inputs")
def test_train_like_keeps_settings_and_passes_promotion_checks():
    run_cli("train", "later.csv", "--like", "bp", "--out", "again")

    old, new = load("bp"), load("again")
    assert new.columns == old.columns
    assert new.provenance.settings == old.provenance.settings | {"monotone": {}}

    reference = run_cli("publish", "again", "bp").stdout.strip()
    run_cli("promote", reference, "--table", "later.csv")
    assert "flags flip" in run_cli("diff", "bp@1", "bp@2", "--table", "later.csv").stdout


@pytest.mark.usefixtures("retraining_inputs")
def test_promote_with_new_field_requires_force_and_can_be_rolled_back():
    options = ["--like", "bp", "--all-fields", "--require", "oracle"]
    run_cli("train", "later.csv", *options, "--out", "wider")
    run_cli("publish", "wider", "bp")

    assert "a new field, oracle" in run_cli("promote", "bp@2", status=2).stderr
    run_cli("promote", "bp@2", "--force", "--reason", "a drill")

    assert run_cli("rollback", "bp").stdout == "bp@1 is now production\n"
    assert "a drill" in run_cli("history", "bp").stdout


def test_retire_after_unalias_is_listed(registry):
    promote_cards(registry, 1)

    assert run_cli("unalias", "m", "production").stdout == "m@1 is no longer production\n"
    assert run_cli("retire", "m@1", "--reason", "wrong unit").stdout == "m@1 is retired\n"

    assert run_cli("list").stdout.split()[-1] == "(retired)"
    assert "wrong unit" in run_cli("history", "m").stdout


def test_bundled_reference_works_with_named_registry(mpap):
    assert run_cli("show", "bundled:mpap", "--json").stdout == mpap.to_json()
    assert run_cli("publish", "bundled:mpap", "ph").stdout == "ph@1\n"
    assert "the same predictions" in run_cli("diff", "bundled:mpap", "ph@1").stdout
