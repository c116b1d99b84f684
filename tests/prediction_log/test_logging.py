"""What the service writes to the prediction log."""

import json

import pytest

from barocard import RegScore, train
from barocard_scoring.errors import BarocardError
from barocard_service.prediction_log.logger import validate_log_settings
from barocard_service.prediction_log.replay import replay_request
from barocard_service.settings import ServiceSettings
from support.cards import POSITIVE_RECORD, make_synthetic_clinic
from support.prediction_log import name_outcomes, run_in_process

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
    table = log.export(name)
    assert table["id"].tolist() == ["p1"]
    assert outputs[-2]["data"] == [json.dumps(table["barocard_prediction_id"][0])]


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


def test_listed_fields_are_exported_and_can_be_trained_on(registry, log, tmp_path):
    X, y = make_synthetic_clinic()
    registry.promote(registry.publish(RegScore(1).fit(X[["smoker"]], y).card_, "clinic"))
    records = X.assign(pressure=-1, address="1 Main Street").to_dict("records")
    records[0]["age"], records[1]["age"] = {"nested": 73173173}, None
    with run_in_process(registry, log, log_fields="age, effusion,pressure,unsent") as service:
        service.post_outcomes("clinic", name_outcomes(service.predict("clinic", records), y))

    table = log.export("clinic")
    assert table["pressure"].tolist() == y.tolist()
    assert table["age"].isna().tolist() == [True, True] + [False] * (len(X) - 2)
    assert "Main Street" not in log.decrypt_all()
    assert "73173173" not in log.decrypt_all()
    card = train(log.directory / "export.parquet", "pressure", n_rules=3).model
    assert {feature.name: feature.type for feature in card.features}["age"] == "number"


def test_request_larger_than_buffer_gets_413(registry, name, log):
    with run_in_process(registry, log, log_buffer_mb=1) as service:
        assert service.predict(name, [POSITIVE_RECORD] * 5000).status_code == 413


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda log: {"log_recipient": ""}, "set both"),
        (lambda log: {"prediction_log": ""}, "set both"),
        (lambda log: {"log_fields": "age,barocard_key"}, "BAROCARD_LOG_FIELDS"),
        (lambda log: {"log_recipient": log.identity_path.read_text().split()[-1]}, "public key"),
        (lambda log: {"prediction_log": str(log.identity_path / "log")}, "cannot use"),
    ],
)
def test_invalid_log_settings_prevent_start(log, changes, message):
    settings = {"prediction_log": log.location, "log_recipient": log.recipient} | changes(log)
    with pytest.raises(BarocardError, match=message) as caught:
        validate_log_settings(ServiceSettings(**settings))
    assert "AGE-SECRET" not in str(caught.value)
