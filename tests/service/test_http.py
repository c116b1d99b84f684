"""The /v1 routes of a real server with two workers."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from unittest.mock import ANY

import jsonschema
import openapi_spec_validator
import pytest

from barocard import Registry
from support.cards import (
    FIELDS,
    POSITIVE_RECORD,
    PUBLISHED_CASES,
    make_card,
    make_categorical_feature,
    make_level_term,
    make_numeric_feature,
    make_step_term,
    sum_decimals,
)
from support.cli import BIN, run_cli
from support.server import (
    open_socket,
    run_server,
    wait_for_audit_line,
    wait_until,
)

pytestmark = pytest.mark.slow

PREDICT = "/v1/models/mpap/predict"
INFER = "/v2/models/mpap/infer"
JSON_HEADERS = {"content-type": "application/json"}
MARKER = "73173173"  # stands for a patient value, which no response or log may repeat
OVERSIZED_BODY = MARKER.encode() * (2**21 + 1)
AUDIT_KEYS = ["time", "request_id", "key", "route", "model", "version", "checksum", "status", "ms"]
MARKER_TENSOR = {"name": MARKER, "shape": [1], "datatype": MARKER, "data": [MARKER]}


@pytest.fixture(scope="module")
def registry(server_directory, mpap):
    registry = Registry(server_directory / "registry")
    registry.promote(registry.publish(mpap, "mpap"))
    return registry


@pytest.fixture(scope="module")
def client(server_directory, registry):
    with run_server(server_directory, registry, workers=2) as client:
        yield client


@pytest.fixture(scope="module")
def validate_response(client):
    """Check a response against the OpenAPI schema of its route and status, and return its body."""
    document = client.get("/openapi.json").json()

    def validate(response, status=200, route="/v1/models/{name}/predict"):
        assert response.status_code == status, response.text
        operation = document["paths"][route][response.request.method.lower()]
        content = operation["responses"][str(status)]["content"]
        schema = content[response.headers["content-type"]]["schema"]
        jsonschema.validate(response.json(), schema | {"components": document["components"]})
        return response.json()

    return validate


@pytest.fixture
def assert_no_leak(client, server_directory):
    def check(response):
        assert MARKER not in response.text
        log_path = server_directory / "log"
        wait_until(lambda: response.headers["x-request-id"] in log_path.read_text())
        assert MARKER not in log_path.read_text()
        assert MARKER not in client.get("/metrics").text

    return check


def post_json(client, body, path=PREDICT):
    """Post with the standard library's encoder, which writes NaN."""
    content = json.dumps(body) if isinstance(body, dict | list) else body
    return client.post(path, content=content, headers=JSON_HEADERS)


def make_record(values):
    return dict(zip(FIELDS, values, strict=True))


def test_predict_valid_record_has_documented_response(client, validate_response, mpap):
    response = client.post(PREDICT, json={"records": [POSITIVE_RECORD | {"ward": "B"}]})
    assert validate_response(response) == {
        "model": "mpap",
        "version": 1,
        "checksum": sha256(mpap.to_json().encode()).hexdigest(),
        "target": "mpap",
        "unit": "mmHg",
        "flag_rule": "ph: mpap > 25",
        "synthetic": False,
        "notice": mpap.notice,
        "predictions": [
            {
                "estimate": 59.31,
                "interval": None,
                "range": None,
                "flag": True,
                "probability": None,
                "baseline": 40.46,
                "contributions": [
                    {"rule": "vmi ≥ 0.73", "features": ["vmi"], "points": 8.14},
                    {"rule": "septal_angle_syst ≥ 166", "features": FIELDS[-1:], "points": 10.71},
                ],
                "warnings": [],
                "prediction_id": f"{response.headers['x-request-id']}-0",
            }
        ],
    }


@pytest.mark.parametrize("index", range(len(PUBLISHED_CASES)))
def test_predict_published_case_matches_alone_and_in_batch(client, validate_response, index):
    records = [make_record(case[0]) for case in PUBLISHED_CASES]
    _, estimate, estimate_range, flag, warned_fields = PUBLISHED_CASES[index]

    batch = validate_response(client.post(PREDICT, json={"records": records}))["predictions"]
    single = client.post(PREDICT, json={"records": [records[index]]}).json()["predictions"]

    prediction = batch[index]
    assert prediction["estimate"] == estimate
    assert prediction["range"] == estimate_range
    assert prediction["flag"] == flag
    assert [warning.split()[0] for warning in prediction["warnings"]] == warned_fields
    assert single == [prediction | {"prediction_id": ANY}]


def test_predict_concurrent_requests_get_separate_results(client):
    def check_request(number):
        record_count = 1 + number % 3
        is_valid = number % 7 != 0
        values, estimate = PUBLISHED_CASES[number % 6][:2]
        record = make_record(values if is_valid else [3, 0.4, 0.6, 500, 140])
        body = client.post(PREDICT, json={"records": [record] * record_count}).json()
        if is_valid:
            assert [item["estimate"] for item in body["predictions"]] == [estimate] * record_count
        else:
            assert [error["index"] for error in body["errors"]] == list(range(record_count))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check_request, range(400)))


@pytest.mark.parametrize("name", ["plain", 'a "quoted" name'])
def test_predict_large_request_matches_single_records(client, registry, name):
    features = [
        make_numeric_feature(name, limits=[0, 9], seen=[1, 5], unknown_codes=[-9, "n/a"]),
        make_categorical_feature("c", "1", "No"),
    ]
    terms = [
        make_step_term(name, [2], [0, 1], average=0.5),
        make_level_term("c", {"1": 2, "No": 0}, average=1),
    ]
    path = f"/v1/models/{registry.publish(make_card(features, terms), 'large')}/predict"

    def get_last_result(records):
        body = post_json(client, {"records": records}, path).json()
        if "errors" in body:
            return body["errors"][-1]["cause"]
        return body["predictions"][-1] | {"prediction_id": None}

    numbers = [1, 2.0, 7, -9, None, "n/a", "3", True, 10, 2**70, 10**400, float("nan"), [1]]
    levels = [1, 1.0, True, " no", None, 2, [], "x"]
    unusual_records = [
        *({name: number, "c": "1"} for number in numbers),
        *({name: 1, "c": level} for level in levels),
        {name: 1},
    ]
    valid_records = [{name: 3, "c": "No", "other": [1]}] * 200
    for record in unusual_records:
        assert get_last_result([*valid_records, record]) == get_last_result([record])


def test_predict_detail_gives_term_ranges(client, validate_response):
    body = {"records": [POSITIVE_RECORD | {"rvef": None}]}
    response = client.post(f"{PREDICT}?detail=true", json=body)
    (prediction,) = validate_response(response)["predictions"]
    assert [term["range"] for term in prediction["terms"]] == [None, None, [-5.9, 0], None, None]


def test_predict_no_records_returns_no_predictions(client, validate_response):
    assert validate_response(client.post(PREDICT, json={"records": []}))["predictions"] == []


def test_predict_wrong_method_names_allowed_one(client):
    assert client.get(PREDICT).headers["allow"] == "POST"


def test_predict_invalid_records_lists_index_field_and_cause(client, validate_response):
    misspelled = {name.replace("vmi", "VMI"): value for name, value in POSITIVE_RECORD.items()}
    records = [
        POSITIVE_RECORD,
        POSITIVE_RECORD | {"rvef": 0.6},
        misspelled,
        POSITIVE_RECORD | {"vmi": "1.2", "rvef": float("nan")},
    ]
    errors = validate_response(post_json(client, {"records": records}), 422)["errors"]
    locations = [(error["index"], error["field"]) for error in errors]
    assert locations == [(1, "rvef"), (2, "vmi"), (3, "vmi"), (3, "rvef")]
    assert "2 to 100 %" in errors[0]["cause"]
    assert "'VMI'" in errors[1]["cause"]
    assert "null, which means unknown" in errors[1]["cause"]


def test_predict_logistic_card_has_grids_levels_and_unknowns(client, validate_response, registry):
    level = '"=1+1" <b>x</b> \\'
    grid = {"axes": [{"feature": name, "cuts": [0]} for name in "ab"], "points": [[0, 0], [0, 2]]}
    features = [
        make_numeric_feature("a"),
        make_numeric_feature("b"),
        make_categorical_feature("c", level, "y"),
        make_numeric_feature("d"),
    ]
    terms = [
        grid,
        make_level_term("c", {level: 1, "y": 0}),
        make_step_term("d", [0], [0, 3], average=0.5),
    ]
    card = make_card(features, terms, -3.5, link="logistic", provenance={"synthetic": True})
    registry.publish(card, "risk")

    records = [{"a": 1, "b": 1, "c": level, "d": None}]
    body = validate_response(client.post("/v1/models/risk@1/predict", json={"records": records}))

    (prediction,) = body["predictions"]
    points = {item["rule"]: item["points"] for item in prediction["contributions"]}
    assert points == {"a ≥ 0 and b ≥ 0": 2, f"c = {level}": 1, "d unknown (training average)": 0.5}
    assert prediction["estimate"] == sum_decimals(-3.5, *points.values()) == 0
    assert prediction["probability"] == 0.5
    assert prediction["range"] == [-0.5, 2.5]
    assert body["synthetic"]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        pytest.param(400, f'{{"records": [{{"vmi": {MARKER}', id="truncated"),
        pytest.param(400, MARKER.encode() + b"\xff", id="not_utf8"),
        pytest.param(400, "[" * 100_000 + MARKER, id="deep_nesting"),
        pytest.param(413, {"records": [{"vmi": int(MARKER)}] * 20_001}, id="many_records"),
        pytest.param(413, OVERSIZED_BODY, id="oversized"),
        pytest.param(413, iter([OVERSIZED_BODY]), id="oversized_chunked"),
        pytest.param(413, {"records": [{MARKER: [[]] * 500_000}]}, id="many_containers"),
        pytest.param(422, [MARKER], id="array"),
        pytest.param(422, {"records": [MARKER]}, id="text_record"),
        *[
            (422, {"records": [POSITIVE_RECORD | {"vmi": value, MARKER: MARKER}]})
            for value in (int(MARKER), MARKER, [MARKER], {MARKER: MARKER})
        ],
    ],
)
def test_predict_rejected_body_leaks_no_value(
    client, validate_response, assert_no_leak, status, body
):
    response = post_json(client, body)
    assert validate_response(response, status)["status"] == status
    assert_no_leak(response)


@pytest.mark.parametrize("name", [MARKER, f"mpap@{MARKER}", f"X%20{MARKER}"])
def test_predict_unknown_model_leaks_no_value(client, validate_response, assert_no_leak, name):
    response = post_json(client, {"records": []}, f"/v1/models/{name}/predict?mrn={MARKER}")
    validate_response(response, 404)
    assert_no_leak(response)


def test_predict_wrong_media_type_leaks_no_value(client, validate_response, assert_no_leak):
    response = client.post(PREDICT, content=MARKER, headers={"content-type": f"text/{MARKER}"})
    validate_response(response, 415)
    assert_no_leak(response)


@pytest.mark.parametrize(
    "prefix", ["/", "/ui/", "/v1/models/", "/v2/models/", "/v2/models/mpap/versions/"]
)
def test_get_unknown_path_leaks_no_value(client, assert_no_leak, prefix):
    headers = dict.fromkeys(["x-request-id", "authorization", "user-agent"], MARKER)
    assert_no_leak(client.get(f"{prefix}{MARKER}?{MARKER}", headers=headers))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (f"{PREDICT}?detail={MARKER}", {"records": []}),
        ("/v1/models/mpap/outcomes", {"outcomes": [{"estimate": MARKER, "measured": int(MARKER)}]}),
        (INFER, {"inputs": [MARKER_TENSOR], "outputs": [{"name": MARKER}]}),
        (INFER, {"inputs": [MARKER_TENSOR | {"name": "vmi"}]}),
        (INFER, {"inputs": [MARKER_TENSOR | {"name": "vmi", "datatype": "FP64"}]}),
        (INFER, {"inputs": MARKER}),
    ],
)
def test_post_rejected_on_other_routes_leaks_no_value(client, assert_no_leak, path, body):
    response = post_json(client, body, path)
    assert response.is_client_error
    assert_no_leak(response)


def test_invalid_http_leaks_no_value(client, assert_no_leak):
    with open_socket(client) as connection:
        connection.sendall(f"{MARKER} /{MARKER} {MARKER}\r\n\r\n".encode())
        assert MARKER.encode() not in connection.recv(1000)
    assert_no_leak(client.get("/livez"))


@pytest.mark.parametrize(
    ("method", "path", "route"),
    [
        ("POST", PREDICT, "predict"),
        ("POST", INFER, "infer"),
        ("POST", "/v2/models/mpap/versions/1/infer", "infer"),
        ("POST", "/v1/models/mpap/outcomes", "outcomes"),
        ("GET", "/livez", "live"),
        ("GET", "/v2/health/live", "live"),
        ("GET", "/readyz", "ready"),
        ("GET", "/v2/health/ready", "ready"),
        ("GET", "/metrics", "metrics"),
        ("GET", "/v1/models/mpap", "model"),
        ("HEAD", "/v1/models/", "models"),
        ("GET", "/v2/models/mpap/ready", "model_ready"),
        ("GET", "/v2/models/mpap/versions/1", "metadata"),
        ("GET", "/v2", "server"),
        ("GET", "/openapi.json", "openapi"),
        ("GET", "/docs.json", "openapi"),
        ("GET", "/ui", "page"),
        ("GET", "/ui/card.css", "page"),
        ("GET", "/", "index"),
        ("GET", "/other", "unknown"),
    ],
)
def test_audit_line_has_stable_route_label(client, server_directory, method, path, route):
    line = wait_for_audit_line(server_directory, client.request(method, path))
    assert line["route"] == route
    assert list(line) == AUDIT_KEYS


def test_openapi_document_is_valid(client):
    openapi_spec_validator.validate(client.get("/openapi.json").json())


def test_openapi_document_passes_schemathesis(client, tmp_path):
    # These paths take any model's name, so their schemas cannot say which records are valid.
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path-regex = "name"\n'
        'parameters = { name = "mpap", version = "1" }\n'
        "checks.positive_data_acceptance.enabled = false\n"
    )
    url = f"{client.base_url}/openapi.json"
    command = [BIN / "schemathesis", "run", url, "--seed=0", "-n", "40"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_get_model_returns_stored_card(client, validate_response, mpap):
    details = validate_response(client.get("/v1/models/mpap@1"), route="/v1/models/{name}")
    assert details["card"] == json.loads(mpap.to_json())


def test_list_models_has_versions_and_aliases(client, validate_response):
    models = validate_response(client.get("/v1/models"), route="/v1/models")["models"]
    assert {"model": "mpap", "versions": [1], "aliases": {"production": 1}} in models


@pytest.mark.parametrize("route", ["/livez", "/readyz"])
def test_health_check_matches_openapi_document(client, validate_response, route):
    validate_response(client.get(route), route=route)


def test_production_follows_promotions_not_publications(client, registry):
    def predict_after_poll(expected_entry):
        wait_until(
            lambda: {"model": "m"} | expected_entry in client.get("/v1/models").json()["models"]
        )
        return client.post("/v1/models/m/predict", json={"records": [{}]})

    for baseline in range(1, 10):
        registry.publish(make_card([], [], baseline), "m")
    assert predict_after_poll({"versions": [*range(1, 10)], "aliases": {}}).status_code == 404
    registry.promote("m@9")
    registry.publish(make_card([], [], 10), "m")
    entry = {"versions": [*range(1, 11)], "aliases": {"production": 9}}
    assert predict_after_poll(entry).json()["predictions"][0]["estimate"] == 9
    registry.promote("m@10")
    assert predict_after_poll(entry | {"aliases": {"production": 10}}).json()["version"] == 10


def test_predict_corrupt_version_is_unavailable(
    client, validate_response, registry, server_directory
):
    registry.publish(make_card([], [], 1), "corrupt")
    next((server_directory / "registry/models/corrupt").rglob("model.json")).write_text("{}")
    validate_response(client.post("/v1/models/corrupt@1/predict", json={"records": []}), 503)


def test_predict_retired_version_gets_410(client, validate_response, registry):
    path = f"/v1/models/{registry.publish(make_card([], [], 1), 'old')}/predict"
    assert client.post(path, json={"records": [{}]}).is_success
    registry.retire("old@1", reason="withdrawn")
    wait_until(lambda: client.post(path, json={"records": [{}]}).status_code == 410)
    validate_response(client.post(path, json={"records": [{}]}), 410)


def test_version_lists_omit_retired_version(client, registry):
    for baseline in (1, 2):
        registry.publish(make_card([], [], baseline), "halved")
    registry.retire("halved@2", reason="withdrawn")
    wait_until(lambda: client.get("/v1/models/halved@2").status_code == 410)

    entries = {entry["model"]: entry for entry in client.get("/v1/models").json()["models"]}
    assert entries["halved"]["versions"] == [1]
    assert client.get("/v2/models/halved/versions/1").json()["versions"] == ["1"]


def test_serve_port_in_use_fails_clearly(client):
    assert "cannot listen" in run_cli("serve", "--port", client.base_url.port, status=2).stderr


def test_readiness_waits_for_production_model(tmp_path, mpap):
    registry = Registry(tmp_path / "registry")
    with run_server(tmp_path, registry) as client:
        registry.publish(mpap, "mpap")
        assert client.get("/readyz").status_code == 503
        registry.promote("mpap@1")
        assert wait_until(lambda: client.get("/readyz").is_success, 5)
