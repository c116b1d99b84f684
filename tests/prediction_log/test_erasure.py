"""`log export --id` and `log erase --id`, also on the log that an earlier release wrote."""

import json
import shutil
from compression import zstd
from itertools import count
from pathlib import Path
from random import Random

import pandas as pd
import pyrage
import pytest
from pyrage import x25519

from barocard import Registry
from barocard_registry.errors import NotFoundError, StoreError
from barocard_registry.object_store import ObjectStore
from barocard_scoring.errors import BarocardError
from barocard_service.prediction_log.deletion import erase_records, plan_erasure
from barocard_service.prediction_log.encryption import encrypt_lines, write_identity
from barocard_service.prediction_log.reencryption import replace_lines
from barocard_service.prediction_log.replay import replay_request
from support.cards import POSITIVE_RECORD
from support.cli import ROOT
from support.prediction_log import LogFixture, identify_outcomes, name_outcomes, run_in_process

pytestmark = pytest.mark.slow

STORED_LOG = ROOT / "tests/stored/log-1"
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
PATIENT = POSITIVE_RECORD | {"id": "patient-73173", "vmi": 0.273173, "ward": "ward-73173"}
OTHERS = [POSITIVE_RECORD | {"id": f"other-{index}"} for index in range(2)]


def serve_visits(registry, log, name):
    """Log the patient among others, in a trial, and in a second model. Return the outcomes."""
    with run_in_process(registry, log, log_fields="ward") as service:
        response = service.predict(name, [OTHERS[0], PATIENT, OTHERS[1]])
        outcomes = identify_outcomes(response, [41, 42.73173, 43])
        service.post_outcomes(name, outcomes)
        service.post_outcomes(name, [outcomes[1] | {"measured": 44.73173}])
        headers = {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
        path = f"/v1/models/{name}/predict?monitor=false"
        service.post(path, json={"records": [PATIENT]}, headers=headers)
        service.predict("second", [PATIENT, OTHERS[0]])
    return outcomes


@pytest.fixture
def models(registry, name, mpap):
    registry.promote(registry.publish(mpap.model_copy(update={"baseline": 5}), name), "shadow")
    registry.promote(registry.publish(mpap, "second"))


@pytest.fixture
def outcomes(registry, log, name, models):
    log.second_identity_path = log.directory / "second.key"
    log.recipient += "," + write_identity(log.second_identity_path)
    return serve_visits(registry, log, name)


@pytest.fixture
def stored_log(tmp_path):
    shutil.copytree(STORED_LOG / "log", tmp_path / "predictions-log")
    return LogFixture(tmp_path, identity_path=STORED_LOG / "test-only-first.txt")


def export_others(log, name):
    table = log.export(name)
    return table[table["id"] != PATIENT["id"]].reset_index(drop=True)


@pytest.mark.usefixtures("outcomes")
def test_export_id_has_trials_corrections_and_every_model(log, name):
    log.run("export", "--id", PATIENT["id"], "--out", log.directory / "t.csv")

    table = pd.read_csv(log.directory / "t.csv")
    assert table["barocard_model"].tolist() == [name, name, "second"]
    assert table["barocard_trial"].tolist() == [False, True, False]
    assert table["ward"].tolist() == ["ward-73173"] * 3
    assert TRACE_ID in table["barocard_traceparent"][1]
    record = json.loads(table["barocard_record"][0])
    assert [outcome["measured"] for outcome in record["outcomes"]] == [42.73173, 44.73173]
    assert record["prediction"]["contributions"]
    assert record["shadow"]["version"] == 2
    assert "other-" not in (log.directory / "t.csv").read_text()
    assert len(log.export(name, patient_id=PATIENT["id"])) == 2


@pytest.mark.usefixtures("outcomes")
def test_erase_removes_values_for_every_recipient_and_keeps_others(log, name):
    expected = export_others(log, name)
    shadow_estimate = log.export(name)["barocard_shadow_estimate"][1]
    segment = log.list_segments("served")[0]
    segment.copy(f"{segment}#123")  # what a killed worker leaves

    result = log.run("erase", "--id", PATIENT["id"], input="y\n")

    assert result.exit_code == 0
    assert f"{name}: 2 record(s)" in result.stdout
    assert "2 outcome(s) and 1 shadow prediction(s)" in result.stdout
    plaintext = log.decrypt_all(log.second_identity_path)
    assert plaintext.count("other-") == 3
    for value in (".73173", "273173", "-73173", TRACE_ID, f'"estimate":{shadow_estimate},'):
        assert value not in plaintext
    pd.testing.assert_frame_equal(log.export(name), expected)
    assert log.unmatched_outcomes == []


def test_replay_after_erasure_agrees_for_others(registry, log, outcomes):
    log.run("erase", "--id", PATIENT["id"], "--yes")

    replay = replay_request(log.reader, registry, outcomes[2]["prediction_id"])

    assert replay["agrees"]
    assert {record["index"]: record["measured"] for record in replay["records"]} == {0: 41, 2: 43}


@pytest.mark.usefixtures("outcomes")
@pytest.mark.parametrize("stdin", ["", "n\n"])
def test_erase_without_consent_changes_nothing(log, stdin):
    plaintext = log.decrypt_all()
    with pytest.raises(BarocardError, match="nothing was removed"):
        log.run("erase", "--id", PATIENT["id"], input=stdin)
    assert log.decrypt_all() == plaintext


def test_outcome_that_arrives_after_erasure_is_not_stored(registry, log, name, outcomes):
    log.run("erase", "--id", PATIENT["id"], "--yes")
    with run_in_process(registry, log) as service:
        assert service.post_outcomes(name, outcomes).json()["accepted"] == 2
    assert ".73173" not in log.decrypt_all()


@pytest.mark.usefixtures("outcomes")
def test_erase_removes_what_arrived_during_an_earlier_erasure(log):
    contents = {path: path.read_bytes() for path in log.list_segments("outcome")}
    log.run("erase", "--id", PATIENT["id"], "--yes")
    for path, content in contents.items():
        path.write_bytes(content)

    assert "no record" in log.run("erase", "--id", PATIENT["id"]).stdout
    assert ".73173" not in log.decrypt_all()


def test_erase_removes_outcomes_sent_without_index_or_to_another_model(registry, log, name, mpap):
    registry.promote(registry.publish(mpap, "second"))
    with run_in_process(registry, log) as service:
        first, second = name_outcomes(service.predict(name, [OTHERS[0], PATIENT]), [41, 42.73173])
        service.post_outcomes(name, [first])
        service.post_outcomes(name, [second | {"index": None}])
        service.post_outcomes("second", [second]).raise_for_status()

    log.run("erase", "--id", PATIENT["id"], "--yes")

    assert ".73173" not in log.decrypt_all()
    assert log.export(name)["mpap"].tolist() == [41]


@pytest.mark.parametrize("is_withdrawn", [False, True])
@pytest.mark.parametrize(
    "fields", [{"index": None}, {"index": 0}, {"index": 2}, {"index": None, "estimate": None}]
)
def test_misdirected_outcome_is_exported_and_erased_with_its_patient(
    registry, log, name, fields, is_withdrawn
):
    with run_in_process(registry, log) as service:
        first, second = name_outcomes(service.predict(name, [OTHERS[0], PATIENT]), [41, 42.73173])
        service.post_outcomes(name, [second | fields]).raise_for_status()
        if is_withdrawn:
            service.post_outcomes(name, [second | fields | {"withdrawn": True}]).raise_for_status()
        service.post_outcomes(name, [first]).raise_for_status()

    assert "42.73173" in log.export(name, patient_id=PATIENT["id"])["barocard_record"][0]
    log.run("erase", "--id", PATIENT["id"], "--yes")

    plaintext = log.decrypt_all()
    assert ".73173" not in plaintext
    assert f'"estimate":{second["estimate"]},' not in plaintext
    assert log.export(name)["mpap"].tolist() == [41]


def test_export_id_omits_outcome_with_another_patients_estimate(registry, log, name):
    with run_in_process(registry, log) as service:
        _, second = name_outcomes(service.predict(name, [OTHERS[0], PATIENT]), [41, 42.73173])
        service.post_outcomes(name, [second | {"index": None}]).raise_for_status()
    assert "42.73173" not in log.export(name, patient_id="other-0")["barocard_record"][0]


def test_erased_patients_outcome_without_index_is_not_another_patients_label(registry, log, name):
    with run_in_process(registry, log) as service:
        _, second = name_outcomes(service.predict(name, OTHERS), [41, 42])
        log.run("erase", "--id", "other-1", "--yes")
        service.post_outcomes(name, [second | {"index": None}]).raise_for_status()
    assert log.export(name)["mpap"].isna().all()
    assert len(log.unmatched_outcomes) == 1


def test_erasure_keeps_withdrawal_of_another_patient(registry, log, name):
    with run_in_process(registry, log) as service:
        first, _ = name_outcomes(service.predict(name, OTHERS), [41, 42])
        service.post_outcomes(name, [first]).raise_for_status()
        withdrawal = first | {"index": None, "withdrawn": True}
        service.post_outcomes(name, [withdrawal]).raise_for_status()
    log.run("erase", "--id", "other-1", "--yes")
    assert log.export(name)["mpap"].isna().all()


@pytest.mark.usefixtures("outcomes")
def test_erasure_interrupted_at_every_step_preserves_entries_and_resumes(log, name, monkeypatch):
    def replace_once(*arguments):
        if next(calls) % 2:
            raise StoreError("the store is unavailable")
        return replace(*arguments)

    expected, replace, calls = export_others(log, name), ObjectStore.replace, count()
    monkeypatch.setattr(ObjectStore, "replace", replace_once)
    interruption_count = 0
    while (plan := plan_erasure(log.reader, PATIENT["id"])).records:
        try:
            erase_records(log.reader, plan)
        except StoreError:
            interruption_count += 1
        pd.testing.assert_frame_equal(export_others(log, name), expected, check_dtype=False)

    assert interruption_count == 5
    assert ".73173" not in log.decrypt_all()


@pytest.mark.usefixtures("models")
def test_concurrent_erasures_both_persist(registry, name, location, tmp_path, monkeypatch):
    def erase_other_first(store, key, *contents):
        if "-served-" in key and pending_ids:
            erase_records(log.reader, plan_erasure(log.reader, pending_ids.pop()))
        return replace(store, key, *contents)

    log = LogFixture(tmp_path, f"{location}-log")
    serve_visits(registry, log, name)
    pending_ids, replace = ["other-0"], ObjectStore.replace
    monkeypatch.setattr(ObjectStore, "replace", erase_other_first)

    erase_records(log.reader, plan_erasure(log.reader, PATIENT["id"]))

    assert log.export(name)[["id", "mpap"]].values.tolist() == [["other-1", 43]]


@pytest.mark.usefixtures("models")
def test_erasure_beside_running_server_is_no_gap(registry, log, name):
    with run_in_process(registry, log) as service:
        service.predict(name, [PATIENT, OTHERS[0]])
        log.run("erase", "--id", PATIENT["id"], "--yes")
        service.predict(name, [OTHERS[1]])
    assert log.export(name)["id"].tolist() == ["other-0", "other-1"]


@pytest.mark.usefixtures("outcomes")
def test_erase_with_unreadable_segment_erases_the_rest_and_fails(log, name):
    (path,) = Path(log.location, "predictions/second").rglob("*.age")
    path.write_bytes(path.read_bytes()[:-1])

    result = log.run("erase", "--id", PATIENT["id"], "--yes")

    assert result.exit_code == 1
    assert path.name in result.stderr
    assert PATIENT["id"] not in set(log.export(name)["id"])


@pytest.mark.parametrize(("sent", "query"), [(7, "7"), (7.0, "7"), (" p1 ", "p1"), ("Zoë", "Zoë")])
def test_id_matches_as_stripped_text(registry, log, name, sent, query):
    records = [POSITIVE_RECORD | {"id": record_id} for record_id in (sent, "07", "P1", "p10")]
    with run_in_process(registry, log) as service:
        service.predict(name, records)
    assert log.export(name, patient_id=query)["barocard_index"].tolist() == [0]


@pytest.mark.parametrize("size", [0, 1, *range(2**16 - 14, 2**16 - 6), 200_000])
def test_replaced_payload_of_any_size_is_read_by_every_recipient(size):
    identities = [x25519.Identity.generate() for _ in range(3)]
    content = encrypt_lines([b"old\n"], [identity.to_public() for identity in identities])
    plaintext = Random(size).randbytes(size)

    content = replace_lines(content, plaintext.splitlines(keepends=True), identities[1:2])

    for identity in identities:
        assert zstd.decompress(pyrage.decrypt(content, [identity])) == plaintext


def test_every_replaced_payload_has_a_new_nonce():
    identity = x25519.Identity.generate()
    original = encrypt_lines([b"old\n"], [identity.to_public()])
    contents = [original, *(replace_lines(original, [b"new\n"], [identity]) for _ in range(2))]

    header_size = original.index(b"\n", original.index(b"\n--- ") + 1) + 1
    assert len({content[:header_size] for content in contents}) == 1
    assert len({content[header_size : header_size + 16] for content in contents}) == 3


@pytest.mark.parametrize("name", ["mpap", "regscore", "plr"])
def test_stored_log_exports_the_same_table(stored_log, name):
    expected = pd.read_csv(STORED_LOG / f"{name}.csv")
    assert stored_log.run("export", name, "--out", stored_log.directory / "t.csv").exit_code == 0
    table = pd.read_csv(stored_log.directory / "t.csv")
    pd.testing.assert_frame_equal(table.drop(columns="barocard_prediction_id"), expected)


@pytest.mark.parametrize("name", ["mpap", "regscore"])
def test_stored_log_replays(stored_log, name):
    request_id = pd.read_csv(STORED_LOG / f"{name}.csv")["barocard_request_id"][0]
    registry = Registry(ROOT / "tests/stored/format-2/registry")
    replay = replay_request(stored_log.reader, registry, request_id)
    assert (replay["agrees"], replay["records"][0]["measured"]) == (True, 41.5)


def test_stored_log_takes_new_outcomes(stored_log):
    row = pd.read_csv(STORED_LOG / "mpap.csv").iloc[5]
    outcome = {"request_id": row["barocard_request_id"], "index": 5, "measured": 36}
    with run_in_process(Registry(ROOT / "tests/stored/format-2/registry"), stored_log) as service:
        service.post_outcomes("mpap", [outcome]).raise_for_status()
    assert stored_log.export("mpap")["mpap"][5] == 36


def test_stored_log_erases_and_stays_readable_with_second_key(stored_log):
    expected = stored_log.export("mpap").query("id != 'patient-a'").reset_index(drop=True)

    assert "Erased 6 record(s)" in stored_log.run("erase", "--id", "patient-a", "--yes").stdout

    plaintext = stored_log.decrypt_all(STORED_LOG / "test-only-second.txt")
    for value in ("patient-a", '"measured":31.5', '"measured":41.5', "[40.6,"):
        assert value not in plaintext
    pd.testing.assert_frame_equal(stored_log.export("mpap"), expected)
    with pytest.raises(NotFoundError):
        stored_log.export(None, patient_id="patient-a")
