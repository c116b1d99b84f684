"""What the service writes to the prediction log, and what it does when it cannot."""

import json
from pathlib import Path
from random import Random

import pytest

from barocard_scoring.errors import BarocardError
from barocard_service.prediction_log.logger import validate_log_settings
from barocard_service.prediction_log.replay import replay_request
from barocard_service.settings import ServiceSettings
from support.cards import POSITIVE_RECORD, make_card, make_numeric_feature, make_step_term
from support.prediction_log import name_outcomes, run_in_process
from support.server import sum_metric, wait_until

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def make_infer_body(record):
    inputs = [
        {
            "name": name,
            "shape": [1],
            "datatype": "BYTES" if name == "id" else "FP64",
            "data": [cell],
        }
        for name, cell in record.items()
    ]
    return {"inputs": inputs}


def test_predict_echoes_ids_among_equal_records(registry, name):
    ids = [f"p{index}" for index in range(70)] + [7, 0, 7.5, ""]
    records = [POSITIVE_RECORD | {"id": record_id} for record_id in ids]
    with run_in_process(registry) as service:
        predictions = service.predict(name, [*records, POSITIVE_RECORD]).json()["predictions"]
    assert [prediction.get("id", "absent") for prediction in predictions] == [*ids, "absent"]


def test_infer_echoes_and_logs_id(registry, name, log):
    with run_in_process(registry, log) as service:
        body = make_infer_body(POSITIVE_RECORD | {"id": "p1"})
        outputs = service.post(f"/v2/models/{name}/infer", json=body).json()["outputs"]
    assert outputs[-1] == {"name": "id", "datatype": "BYTES", "shape": [1], "data": ['"p1"']}
    assert log.export(name)["id"].tolist() == ["p1"]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (TRACEPARENT, TRACEPARENT),
        (TRACEPARENT + '","key":"other', None),
        (TRACEPARENT.replace("00f067aa0ba902b7", "0" * 16), None),
    ],
)
def test_audit_line_has_traceparent_only_if_valid(registry, name, capfd, header, expected):
    with run_in_process(registry) as service:
        service.post(f"/v1/models/{name}/predict", headers={"traceparent": header})
    (line,) = [line for line in capfd.readouterr().out.splitlines() if name in line]
    assert json.loads(line).get("traceparent") == expected


def test_log_holds_response_and_model_fields_only(registry, name, log):
    record = POSITIVE_RECORD | {"septal_angle_syst": None}
    with run_in_process(registry, log) as service:
        response = service.predict(name, [record | {"id": "p1", "address": "1 Main Street"}])
    (logged,) = replay_request(log.reader, registry, response.headers["x-request-id"])["records"]
    assert logged["fields"] == record
    assert logged["prediction"] == response.json()["predictions"][0]


def test_trial_is_marked_and_not_exported(registry, name, log):
    with run_in_process(registry, log) as service:
        trial = service.predict(name, [POSITIVE_RECORD | {"id": "trial"}], "?monitor=false")
        service.predict(name, [POSITIVE_RECORD | {"id": "patient"}])
    assert replay_request(log.reader, registry, trial.headers["x-request-id"])["trial"]
    assert log.export(name)["id"].tolist() == ["patient"]


def test_store_outage_buffers_then_rejects_and_loses_nothing(registry, name, log):
    def post_batch():
        """Send 20 records whose ids compress to 200 kB, a fifth of the buffer."""
        records = [POSITIVE_RECORD | {"id": rng.randbytes(10_000).hex()} for _ in range(20)]
        responses.append(service.predict(name, records))
        return responses[-1].status_code

    def wait_for_flush():
        expected_count = sum_metric(service, "log_write_errors_total") + 2
        wait_until(lambda: sum_metric(service, "log_write_errors_total") >= expected_count)

    rng, responses = Random(0), []
    blocker = Path(log.location, "predictions")
    blocker.parent.mkdir()
    blocker.touch()
    with run_in_process(registry, log, log_buffer_mb=1) as service:
        while post_batch() == 200:
            assert len(responses) <= 5
            wait_for_flush()
        assert len(responses) >= 4
        assert responses[-1].status_code == 503

        blocker.unlink()
        wait_until(lambda: post_batch() == 200)

    response_ids = [
        response.headers["x-request-id"] for response in responses if response.is_success
    ]
    row_counts = log.export(name)["barocard_request_id"].value_counts()
    assert row_counts.to_dict() == dict.fromkeys(response_ids, 20)


def test_request_larger_than_buffer_gets_413(registry, name, log):
    with run_in_process(registry, log, log_buffer_mb=1) as service:
        assert service.predict(name, [POSITIVE_RECORD] * 5000).status_code == 413


def test_corrected_outcome_counts_once_and_replaces_first(registry, name, log):
    with run_in_process(registry, log) as first, run_in_process(registry, log) as second:
        response = first.predict(name, [POSITIVE_RECORD] * 20)
        first.post_outcomes(name, name_outcomes(response, [50] * 20))
        corrected = second.post_outcomes(name, name_outcomes(response, [40] * 20))
        assert corrected.json()["accepted"] == 20
        assert sum_metric(first, "outcomes_total", model=name) == 20
    assert log.export(name)["mpap"].tolist() == [40] * 20


def test_outcome_of_two_classes_is_exported_by_name(registry, log):
    fields = {"link": "logistic", "target": {"name": "died", "classes": ["no", "yes"]}}
    fields["flag"] = {"name": "death", "comparator": ">", "threshold": 0.5, "cutoff": 1}
    card = make_card([make_numeric_feature("age")], [make_step_term("age", [60], [0, 2])], **fields)
    registry.promote(registry.publish(card, "risk"))
    with run_in_process(registry, log) as service:
        response = service.predict("risk", [{"age": 70}, {"age": 30}])
        service.post_outcomes("risk", name_outcomes(response, ["Yes", "no"])).raise_for_status()
    assert log.export("risk")["died"].tolist() == ["yes", "no"]


def test_outcome_repeated_in_one_request_counts_once(registry, name, log):
    with run_in_process(registry, log) as service:
        outcomes = name_outcomes(service.predict(name, [POSITIVE_RECORD] * 20), [50] * 20)
        unnamed = {"estimate": 59.31, "measured": 50}
        service.post_outcomes(name, [*outcomes, outcomes[0] | {"measured": 45}, unnamed])
        assert sum_metric(service, "outcomes_total", model=name) == 21
    assert log.export(name)["mpap"].tolist() == [45] + [50] * 19


def test_outcome_with_null_estimate_is_exported_and_not_counted(registry, name, log):
    records = [POSITIVE_RECORD | {"vmi": None}] + [POSITIVE_RECORD] * 20
    with run_in_process(registry, log) as service:
        outcomes = name_outcomes(service.predict(name, records), [45] + [50] * 20)
        assert outcomes[0]["estimate"] is None
        service.post_outcomes(name, outcomes).raise_for_status()
        assert sum_metric(service, "outcomes_total", model=name) == 20
    assert log.export(name)["mpap"].tolist() == [45] + [50] * 20


def test_outcome_with_null_estimate_without_log_gets_422(registry, name):
    with run_in_process(registry) as service:
        outcomes = name_outcomes(service.predict(name, [POSITIVE_RECORD | {"vmi": None}]), [45])
        response = service.post_outcomes(name, outcomes)
    assert response.json()["errors"][0]["cause"] == "estimate must be known"


def test_outcome_with_interval_counts_widening(registry):
    registry.promote(registry.publish("bundled:mpap-cmr", "widened"))
    record = {"weight": 80, "heart_rate": 88, "rvedv": 210, "rvesv": 130, "rvef": 38}
    with run_in_process(registry) as service:
        (prediction,) = service.predict("widened", [record]).json()["predictions"]
        outcome = {"estimate": prediction["estimate"], "measured": prediction["interval"][1]}
        outcomes = [outcome | {"interval": prediction["interval"]}] * 15 + [outcome] * 5
        service.post_outcomes("widened", outcomes).raise_for_status()
        assert sum_metric(service, "outcome_intervals_total", model="widened", covered="true") == 15


def test_outcome_during_outage_gets_503_and_counts_on_retry(registry, name, log):
    blocker = Path(log.location, "predictions")
    blocker.parent.mkdir()
    blocker.touch()
    with run_in_process(registry, log) as service:
        outcomes = name_outcomes(service.predict(name, [POSITIVE_RECORD] * 20), [50] * 20)
        assert service.post_outcomes(name, outcomes).status_code == 503
        blocker.unlink()
        assert service.post_outcomes(name, outcomes).status_code == 200
        assert sum_metric(service, "outcomes_total", model=name) == 20


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"request_id": "../73173173"}, "request_id"),
        ({"request_id": 73173173}, "request_id"),
        ({"request_id": "000073173173-ffffffff-1"}, "request_id"),
        ({"index": -73173173}, "index"),
        ({"index": True}, "index"),
        ({"estimate": None, "request_id": None}, "estimate"),
        ({"estimate": None, "measured": None}, "measured"),
        ({"interval": [73173173]}, "interval"),
        ({"interval": [73173173, 1]}, "interval"),
        ({"interval": [1, 73173173 * 10**400]}, "interval"),
        ({"index": 0, "estimate": 14.81}, "index"),
    ],
)
def test_outcome_with_invalid_name_gets_422(registry, name, log, fields, field):
    with run_in_process(registry, log) as service:
        (outcome,) = name_outcomes(service.predict(name, [POSITIVE_RECORD]), [50])
        response = service.post_outcomes(name, [outcome, outcome | fields])
    assert response.json()["errors"][0]["field"] == field
    assert "73173173" not in response.text
    assert log.export(name)["mpap"].isna().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda log: {"log_recipient": ""}, "set both"),
        (lambda log: {"prediction_log": ""}, "set both"),
        (lambda log: {"log_recipient": log.identity_path.read_text().split()[-1]}, "public key"),
        (lambda log: {"prediction_log": str(log.identity_path / "log")}, "cannot use"),
    ],
)
def test_invalid_log_settings_prevent_start(log, changes, message):
    settings = {"prediction_log": log.location, "log_recipient": log.recipient} | changes(log)
    with pytest.raises(BarocardError, match=message) as caught:
        validate_log_settings(ServiceSettings(**settings))
    assert "AGE-SECRET" not in str(caught.value)
