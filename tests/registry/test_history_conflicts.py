"""A history that shrank or forked is an error, on a directory and on MinIO."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from barocard import BarocardError, Registry
from barocard_registry import checkpoints
from barocard_registry.cache import RegistryCache
from barocard_registry.errors import HistoryConflictError
from barocard_registry.history import RegistryEvent
from barocard_registry.object_store import ObjectStore
from support.cli import run_cli
from support.registry import make_constant_card, promote_cards

pytestmark = pytest.mark.slow

LAST_EVENT_KEY = "models/m/events/00000004.json"


def make_backup(store):
    keys = store.list_keys("models") + store.list_keys("checkpoints")
    return {key: store.read(key) for key in keys}


def restore_backup(store, backup):
    for key in make_backup(store):
        store.delete(key)
    for key, content in backup.items():
        store.write(key, content)


@pytest.fixture
def switch_user(tmp_path, monkeypatch):
    """A function that gives later Registry objects and commands the named user's data directory."""
    return lambda user: monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / user))


@pytest.fixture
def store(location):
    return ObjectStore(location)


@pytest.fixture
def backup(location, store, switch_user):
    """As the user "author", promote m@1, make a backup, and then promote m@2."""
    switch_user("author")
    promote_cards(Registry(location), 1)
    backup = make_backup(store)
    promote_cards(Registry(location), 2)
    return backup


@pytest.fixture
def server(location, backup, switch_user):
    """A long-lived reader that has seen m@2 in production."""
    switch_user("server")
    registry = Registry(location)
    registry.history("m")
    switch_user("author")
    return registry


@pytest.mark.usefixtures("backup")
def test_deleted_last_event_is_rejected_for_new_user(location, store, switch_user):
    store.delete(LAST_EVENT_KEY)
    switch_user("newcomer")

    with pytest.raises(HistoryConflictError, match="shrunk from 4 events to 3"):
        Registry(location).load("m")


def test_deleted_last_event_is_rejected_until_restored(store, server):
    content = store.read(LAST_EVENT_KEY)
    store.delete(LAST_EVENT_KEY)

    for _ in range(2):
        with pytest.raises(HistoryConflictError):
            server.history("m")

    store.write(LAST_EVENT_KEY, content)
    assert server.resolve("m").number == 2


@pytest.mark.usefixtures("backup")
def test_edited_event_is_rejected(location, store):
    store.write(LAST_EVENT_KEY, store.read(LAST_EVENT_KEY).replace(b'": 2,', b'": 1,'))

    with pytest.raises(HistoryConflictError, match="forked"):
        Registry(location).load("m")


@pytest.mark.usefixtures("backup")
def test_deleted_model_is_listed_and_rejected(location, store):
    for key in store.list_keys("models"):
        store.delete(key)
    registry = Registry(location)

    assert registry.names() == ["m"]
    with pytest.raises(HistoryConflictError, match="shrunk from 4 events to 0"):
        registry.publish(make_constant_card(3), "m")


def test_publish_after_restore_needs_recovery_and_skips_lost_number(location, store, backup):
    restore_backup(store, backup)
    publish = ["publish", "bundled:mpap", "m", "--registry", location]

    assert "barocard recover m" in run_cli(*publish, status=2).stderr

    recovery = run_cli("recover", "m", "--reason", "restored", "--registry", location)
    assert "m@1 is production" in recovery.stdout
    assert run_cli(*publish).stdout == "m@3\n"


@pytest.mark.parametrize("evidence", ["checkpoint", "cache"])
def test_recover_lists_lost_events_once(
    location, store, backup, switch_user, tmp_path, monkeypatch, evidence
):
    registry = Registry(location)
    registry.retire("m@1", reason="harmful")
    if evidence == "cache":
        RegistryCache(tmp_path / "cache", registry).update({"m": registry.history("m")})
        monkeypatch.setenv("BAROCARD_REGISTRY_CACHE", str(tmp_path / "cache"))
        switch_user("newcomer")
    restore_backup(store, backup)
    with pytest.raises(HistoryConflictError):
        Registry(location).publish(make_constant_card(3), "m")

    output = run_cli("recover", "m", "--reason", "restored", "--registry", location).stdout

    lost = [line.split()[2:4] for line in output.splitlines()[-3:]]
    assert lost == [["publish", "m@2"], ["promote", "m@2"], ["retire", "m@1"]]
    assert Registry(location).find_lost_events("m") == ([], True)
    assert Registry(location).publish(make_constant_card(3), "m").number == 3


def test_loss_beyond_recent_events_is_reported_as_incomplete(registry, monkeypatch):
    monkeypatch.setattr(checkpoints, "RECENT_EVENT_COUNT", 2)
    store = ObjectStore(registry.location)
    promote_cards(registry, 1)
    backup = make_backup(store)
    promote_cards(registry, 2, 3)
    restore_backup(store, backup)

    lost = Registry(registry.location).find_lost_events("m")

    assert ([event.version for event in lost.events], lost.is_complete) == ([3, 3], False)


def test_fork_by_new_user_is_rejected_by_server_until_recovery(
    location, store, backup, server, switch_user
):
    restore_backup(store, backup)
    switch_user("newcomer")
    writer = Registry(location)
    promote_cards(writer, 3)  # nothing tells this user that m@2 was another model

    with pytest.raises(HistoryConflictError, match="forked"):
        server.load("m")

    writer.recover("m", reason="restored")
    assert server.load("m").baseline == 3


def test_recovery_does_not_excuse_later_loss(location, store, backup):
    restore_backup(store, backup)
    Registry(location).recover("m", reason="restored")
    promote_cards(Registry(location), 3)

    store.delete(store.list_keys("models/m/events")[-1])

    with pytest.raises(HistoryConflictError, match="shrunk"):
        Registry(location).load("m")


@pytest.mark.usefixtures("backup")
def test_new_registry_at_same_location_is_accepted(location, store):
    restore_backup(store, {})

    (version,) = promote_cards(Registry(location), 3)

    assert version.number == 1


@pytest.mark.usefixtures("backup")
@pytest.mark.parametrize("key", ["models/m/events/00000002.json", LAST_EVENT_KEY])
def test_list_with_emptied_event_shows_other_models(location, store, key):
    promote_cards(Registry(location), 1, name="other")
    store.write(key, b"")

    result = run_cli("list", "--json", "--registry", location, status=1)

    assert [entry["model"] for entry in json.loads(result.stdout)] == ["other"]
    assert key in result.stderr


def test_corrupt_checkpoint_is_ignored(registry):
    promote_cards(registry, 1)
    ObjectStore(registry.location).write("checkpoints/m.json", b"")

    assert Registry(registry.location).load("m").baseline == 1


def test_unusable_data_directory_is_ignored(tmp_path, switch_user):
    (tmp_path / "file").touch()
    switch_user("file")
    registry = Registry(tmp_path / "registry")

    promote_cards(registry, 1)

    assert registry.load("m").baseline == 1


def test_recover_after_event_from_fast_clock_succeeds(registry):
    promote_cards(registry, 1)
    store, key = ObjectStore(registry.location), "models/m/events/00000003.json"
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    event = RegistryEvent.create("promote", 1, alias="candidate", time=tomorrow)
    store.write(key, event.to_json().encode())
    registry.history("m")
    store.delete(key)

    Registry(registry.location).recover("m", reason="restored")

    assert registry.history("m").aliases == {"production": 1}


@pytest.mark.parametrize(
    ("name", "reason", "message"), [("m", " ", "needs a reason"), ("n", "typo", "no model named n")]
)
def test_recover_invalid_argument_is_rejected(registry, name, reason, message):
    promote_cards(registry, 1)

    with pytest.raises(BarocardError, match=message):
        registry.recover(name, reason=reason)
