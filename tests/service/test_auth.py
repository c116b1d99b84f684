"""API keys, and the safety of a server without them."""

import os

import pytest

from support.cards import POSITIVE_RECORD
from support.cli import run_cli
from support.server import (
    API_KEY,
    find_free_port,
    read_audit_lines,
    run_server,
    sum_metric,
    wait_until,
)

pytestmark = pytest.mark.slow

OLD_KEY, NEW_KEY = f"{API_KEY}-old", f"{API_KEY}-new"
METRICS_KEY, PREDICT_KEY, MPAP_KEY = (
    f"{API_KEY}-{name}" for name in ("metrics", "predict", "mpap")
)
KEY_LINES = [
    f"prometheus:{METRICS_KEY} metrics",
    f"ward-p:{PREDICT_KEY}  Predict",
    f"ward-m:{MPAP_KEY} model=mpap",
]


@pytest.fixture(scope="module")
def key_file(server_directory):
    return server_directory / "keys"


@pytest.fixture(scope="module")
def server(server_directory, stored, key_file):
    lines = ["\ufeff# wards", f"ward-a: {OLD_KEY}", *KEY_LINES]
    key_file.write_text("\r\n".join(lines))
    with run_server(server_directory, stored, BAROCARD_API_KEYS_FILE=str(key_file)) as client:
        yield client


@pytest.fixture
def client(server, key_file):
    """The server, with its initial key file in effect."""
    initial_keys = key_file.read_bytes()
    wait_until(lambda: post_prediction(server, PREDICT_KEY).is_success)
    yield server
    key_file.write_bytes(initial_keys)


@pytest.fixture(scope="module")
def keyless_client(tmp_path_factory, stored):
    with run_server(tmp_path_factory.mktemp("keyless"), stored) as client:
        yield client


def scrape(client):
    return client.get("/metrics", headers={"x-api-key": METRICS_KEY}).text


def post_prediction(client, key, name="mpap", record_count=1):
    body = {"records": [POSITIVE_RECORD] * record_count}
    return client.post(f"/v1/models/{name}/predict", json=body, headers={"x-api-key": key})


@pytest.mark.parametrize(
    "path", ["/v1/models", "/v1/models/mpap", "/v2/models/mpap", "/metrics", "/openapi.json"]
)
def test_private_route_without_key_gets_401(client, path):
    response = client.get(path)
    assert response.status_code == 401
    assert response.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/livez", "/readyz", "/ui"])
def test_public_route_needs_no_key(client, path):
    assert client.get(path).is_success


@pytest.mark.parametrize(
    ("authorization", "status"),
    [(f"Bearer {OLD_KEY}", 200), (f"bearer {OLD_KEY}", 200), (f"Bearer {OLD_KEY[:-1]}", 401)],
)
def test_bearer_token_must_match_whole_key(client, authorization, status):
    assert client.get("/v1/models", headers={"authorization": authorization}).status_code == status


def test_key_file_added_key_works_beside_old_one(client, key_file):
    key_file.write_text(f"ward-a:{OLD_KEY}\nward-b:{NEW_KEY}\n")
    wait_until(lambda: post_prediction(client, NEW_KEY).is_success)
    assert post_prediction(client, OLD_KEY).is_success


def test_key_file_invalid_line_does_not_keep_removed_key(client, key_file):
    key_file.write_text(f"ward-b:{NEW_KEY}\nmistyped {OLD_KEY}\n")
    wait_until(lambda: post_prediction(client, OLD_KEY).status_code == 401)
    assert post_prediction(client, NEW_KEY).is_success


@pytest.mark.parametrize(
    ("key", "method", "path", "status"),
    [
        (OLD_KEY, "GET", "/metrics", 403),
        (OLD_KEY, "POST", "/v1/models/mpap/outcomes", 200),
        (METRICS_KEY, "GET", "/metrics", 200),
        (METRICS_KEY, "GET", "/v1/models/mpap", 403),
        (METRICS_KEY, "POST", "/v1/models/mpap/predict", 403),
        (METRICS_KEY, "POST", "/v2/models/mpap/infer", 403),
        (METRICS_KEY, "POST", "/v1/models/mpap/outcomes", 403),
        (PREDICT_KEY, "POST", "/v1/models/mpap/predict", 200),
        (PREDICT_KEY, "POST", "/v1/models/mpap/outcomes", 403),
        (MPAP_KEY, "POST", "/v1/models/mpap@1/predict", 200),
        (MPAP_KEY, "POST", "/v1/models/ics/predict", 403),
        (MPAP_KEY, "POST", "/v1/models/ics@1/outcomes", 403),
        (MPAP_KEY, "GET", "/v2/models/ics/versions/1", 403),
        (MPAP_KEY, "GET", "/v1/models/absent", 403),
    ],
)
def test_key_opens_only_its_scopes_and_models(client, key, method, path, status):
    body = {"records": [], "outcomes": []}
    assert client.request(method, path, json=body, headers={"x-api-key": key}).status_code == status


@pytest.mark.parametrize("path", ["/v1/models", "/openapi.json"])
def test_key_limited_to_model_sees_no_other(client, path):
    text = client.get(path, headers={"x-api-key": MPAP_KEY}).text
    assert "mpap" in text
    assert "regscore" not in text


def test_value_metrics_block_holds_records_of_one_key(tmp_path, mpap_registry):
    keys = ",".join(KEY_LINES)
    headers = {"x-api-key": METRICS_KEY}
    with run_server(tmp_path, mpap_registry, headers=headers, BAROCARD_API_KEYS=keys) as client:
        post_prediction(client, PREDICT_KEY, record_count=1).raise_for_status()
        post_prediction(client, MPAP_KEY, record_count=20).raise_for_status()
        assert wait_until(lambda: sum_metric(client, "records_total")) == 20


@pytest.mark.parametrize("remove", [lambda path: path.write_text(""), lambda path: path.unlink()])
def test_key_file_emptied_or_removed_revokes_keys_and_readiness(client, key_file, remove):
    remove(key_file)
    wait_until(lambda: post_prediction(client, OLD_KEY).status_code == 401)
    readiness = client.get("/readyz")
    assert readiness.status_code == 503
    assert "BAROCARD_API_KEYS_FILE" in readiness.json()["detail"]


def test_key_file_invalid_line_shows_in_metrics(client, key_file):
    assert "barocard_api_keys_invalid 0.0" in scrape(client)
    key_file.write_text(f"{KEY_LINES[0]}\nmistyped\n")
    wait_until(lambda: "barocard_api_keys_invalid 1.0" in scrape(client))


def test_audit_line_names_key_without_revealing_it(client, server_directory, stored):
    request_id = post_prediction(client, OLD_KEY).headers["x-request-id"]
    wait_until(lambda: request_id in (server_directory / "log").read_text())

    lines = read_audit_lines(server_directory)
    lines_by_id = {line["request_id"]: line for line in lines}
    expected = {"key": "ward-a", "model": "mpap", "version": 1, "status": 200}
    expected["checksum"] = stored.resolve("mpap").checksum
    assert lines_by_id[request_id].items() >= expected.items()
    assert len(lines_by_id) == len(lines)
    assert API_KEY not in (server_directory / "log").read_text()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "needs API keys"),
        ({"BAROCARD_AUTH": "loopback"}, "needs API keys"),
        ({"BAROCARD_API_KEYS": "ward:short"}, "API key 1 is not NAME:KEY"),
        ({"BAROCARD_API_KEYS": f"a:{API_KEY} admin"}, "API key 1 has an option that is not"),
        ({"BAROCARD_API_KEYS": f"a:{API_KEY} metrics model=a"}, "cannot have both"),
        ({"BAROCARD_API_KEYS_FILE": os.devnull, "BAROCARD_AUTH": "proxy"}, "needs API keys"),
        ({"BAROCARD_AUTH": "proxy", "BAROCARD_CACHE_MB": "lots"}, "must be a number"),
    ],
)
def test_serve_public_address_rejects_unsafe_settings(variables, message):
    options = {"env": os.environ | variables, "status": 2, "timeout": 60}
    result = run_cli("serve", "--host", "0.0.0.0", "--port", find_free_port(), **options)
    assert message in result.stderr


def test_keyless_server_accepts_same_origin(keyless_client):
    headers = {"origin": str(keyless_client.base_url)}
    assert keyless_client.get("/v1/models", headers=headers).status_code == 200


@pytest.mark.parametrize("headers", [{"host": "other.example"}, {"origin": "http://other.example"}])
def test_keyless_server_rejects_other_web_pages(keyless_client, headers):
    assert keyless_client.get("/v1/models", headers=headers).status_code == 401


def test_serve_resolves_relative_paths_against_its_directory(tmp_path, mpap_registry, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keys").write_text(f"ward:{API_KEY}")
    variables = {"BAROCARD_API_KEYS_FILE": "keys", "BAROCARD_REGISTRY_CACHE": "cache"}

    with run_server(tmp_path, mpap_registry, **variables) as client:
        assert post_prediction(client, API_KEY).status_code == 200
    assert len(list((tmp_path / "cache").rglob("model.json"))) == 1
