"""Predictions by study UID, from a real server and a real Orthanc."""

import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from urllib.parse import parse_qs

import httpx
import pydicom
import pytest

from barocard import Registry
from barocard_service.app import create_app
from barocard_service.asgi import admission
from barocard_service.inference.decoder_pool import DecoderPool
from barocard_service.settings import ServiceSettings
from support.hospital import (
    IMAGE_RECORD,
    MARKER,
    PACS_TOKEN,
    PATIENT_ID,
    PHANTOM_UID,
    PLAIN_KEY,
)
from support.images import to_zip_bytes
from support.pacs import PacsResponse
from support.server import wait_until
from support.study_requests import (
    PREDICT,
    alter_json,
    alter_responses,
    assert_error,
    get_prediction,
    get_request_kind,
    post_study,
    predict_upload,
    replace_body,
)

pytestmark = pytest.mark.slow

SHORT_AXIS_SERIES = range(7001, 12002)


def paginate(pacs, sends_warning=True, honors_offset=True):
    """Return one series for each page, as PS3.18 8.3.4.4.1 describes for maxResults = 1."""

    def intercept(path, forward):
        if get_request_kind(path) != "search":
            return forward(path)
        resource, _, query = path.partition("?")
        offset = int(parse_qs(query).get("offset", [0])[0]) if honors_offset else 0
        matches = json.loads(forward(resource).body)[offset:]
        if not matches:
            return PacsResponse(204)
        headers = {}
        if sends_warning and (remaining := len(matches) - 1):
            text = f"There are {remaining} additional results that can be requested"
            headers["Warning"] = f"299 pacs: {text}"
        return PacsResponse(200, json.dumps(matches[:1]).encode(), headers)

    pacs.intercept = intercept


@pytest.fixture(scope="module")
def real_study(data, shared_pacs):
    files = [path.read_bytes() for path in sorted(data.glob("study/*/*"))]
    shared_pacs.orthanc.post("/instances", content=to_zip_bytes(files)).raise_for_status()
    return files


@pytest.fixture
def post_in_process(image_registry, monkeypatch):
    """Post to a new application in this process, which has these `BAROCARD_DICOMWEB_` variables."""

    def post(patient_id=PATIENT_ID, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"BAROCARD_DICOMWEB_{name.upper()}", value)
        settings = ServiceSettings(auth="proxy", poll_seconds=3600)
        transport = httpx.ASGITransport(create_app(settings, image_registry, None))
        client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
        return asyncio.run(post_study(client, patient_id=patient_id))

    # Most of these requests fail before anything is decoded, and need no decoder process.
    monkeypatch.setattr(DecoderPool, "warm_up", lambda _: None)
    return post


@pytest.fixture(scope="module")
def image_registry(registry, tmp_path_factory):
    small_registry = Registry(tmp_path_factory.mktemp("registry"))
    small_registry.promote(small_registry.publish(registry.load("plr"), "plr"))
    return small_registry


def test_real_study_by_uid_equals_upload_and_fetches_only_short_axis(client, pacs, real_study):
    datasets = [pydicom.dcmread(BytesIO(content)) for content in real_study]
    response = post_study(client, datasets[0].StudyInstanceUID, patient_id=datasets[0].PatientID)
    assert get_prediction(response) == predict_upload(client, real_study)

    traffic = b"".join(exchange.response.body for exchange in pacs.exchanges)
    pixel_samples = ((dataset, dataset.PixelData[8000:12000]) for dataset in datasets)
    transferred = {dataset.SOPInstanceUID for dataset, sample in pixel_samples if sample in traffic}
    assert transferred == {
        dataset.SOPInstanceUID
        for dataset in datasets
        if int(dataset.SeriesNumber) in SHORT_AXIS_SERIES
    }


def test_study_by_uid_equals_upload(client, pacs, expected):
    assert get_prediction(post_study(client, patient_id=PATIENT_ID)) == expected


def test_series_number_equals_upload(client, pacs, phantom_files):
    prediction = get_prediction(post_study(client, series=3))
    assert prediction == predict_upload(client, phantom_files, series="3")


def test_absent_series_is_rejected(client, pacs):
    assert_error(post_study(client, series=9), 422, "has no cine in the requested series")


def test_token_file_is_reread_after_rotation(client, pacs, directory):
    (directory / "token").write_text("Basic cm90YXRlZA==")
    post_study(client, "1.2.9")
    (directory / "token").write_text(PACS_TOKEN)
    post_study(client, "1.2.9")
    headers = [exchange.headers["Authorization"] for exchange in pacs.exchanges]
    assert headers == ["Basic cm90YXRlZA==", f"Bearer {PACS_TOKEN}"]


def test_other_patient_id_is_rejected_before_any_pixels(client, pacs):
    assert_error(post_study(client, patient_id=MARKER), 422, "does not match")
    assert {get_request_kind(exchange.path) for exchange in pacs.exchanges} == {
        "search",
        "metadata",
    }


def test_matching_patient_id_is_reported(client, pacs):
    assert post_study(client).json()["predictions"][0]["patient_check"] == "matched"


@pytest.mark.parametrize("record", [IMAGE_RECORD, IMAGE_RECORD | {"id": MARKER}])
def test_study_without_patient_id_is_never_fetched(client, pacs, record):
    response = client.post(PREDICT, json={"record": record, "study_uid": PHANTOM_UID})
    assert_error(response, 422, "only for a named patient")
    assert pacs.exchanges == []


def test_operator_can_waive_patient_id(post_in_process, pacs):
    response = post_in_process(url=pacs.url, require_patient_id="false", patient_id=None)
    assert response.json()["predictions"][0]["patient_check"] == "waived"


def test_waiver_still_checks_patient_id_that_is_sent(post_in_process, pacs):
    response = post_in_process(url=pacs.url, require_patient_id="false", patient_id=MARKER)
    assert_error(response, 422, "does not match")


def test_key_without_pacs_scope_is_forbidden(client, pacs):
    assert_error(post_study(client, headers={"x-api-key": PLAIN_KEY}), 403, "scope pacs")
    assert pacs.exchanges == []


@pytest.mark.parametrize(
    "fields",
    [
        {"study_uid": f"{PHANTOM_UID}/../.."},
        {"study_uid": f"{PHANTOM_UID}?limit=1"},
        {"study_uid": f"{PHANTOM_UID}\n"},
        {"study_uid": "1." * 32 + "1"},
        {"study_uid": "1.\N{ARABIC-INDIC DIGIT TWO}"},
        {"study_uid": ""},
        {"study_uid": 1.2},
        {"patient_id": " "},
        {"patientId": PATIENT_ID},
        {"series": MARKER},
        {"record": {}},
        {"record": [MARKER]},
    ],
    ids=str,
)
def test_invalid_request_never_reaches_pacs(client, pacs, fields):
    assert_error(post_study(client, **fields), 422, "")
    assert pacs.exchanges == []


def test_unknown_study_is_not_found(client, pacs):
    assert_error(post_study(client, f"1.3.{MARKER}"), 404, "no study")


@pytest.mark.parametrize("status", [204, 404, 410])
def test_search_without_match_is_not_found(client, pacs, status):
    alter_responses(pacs, "search", lambda _: PacsResponse(status))
    assert_error(post_study(client), 404, "no study")


@pytest.mark.parametrize("sends_warning", [True, False])
def test_paged_search_finds_every_series(client, pacs, expected, sends_warning):
    paginate(pacs, sends_warning)
    assert get_prediction(post_study(client)) == expected


def test_wrong_base_url_names_the_variable(post_in_process, pacs):
    assert_error(post_in_process(url=f"{pacs.url}/wrong"), 502, "BAROCARD_DICOMWEB_URL")


@pytest.mark.parametrize("status", [200, 404])
def test_web_page_in_place_of_search_names_the_variable(client, pacs, status):
    page = PacsResponse(status, b"<html></html>", {"Content-Type": "text/html; charset=utf-8"})
    alter_responses(pacs, "search", lambda _: page)
    assert_error(post_study(client), 502, "BAROCARD_DICOMWEB_URL")


def test_paged_search_that_ignores_offset_fails(client, pacs):
    paginate(pacs, honors_offset=False)
    assert_error(post_study(client), 502, "more series than it listed")


@pytest.mark.parametrize("kind", ["search", "metadata", "instances"])
def test_closed_connection_is_bad_gateway(client, pacs, kind):
    alter_responses(pacs, kind, lambda sent: PacsResponse(200, sent.body, sent.headers, 100))
    assert_error(post_study(client), 502, "truncated")


@pytest.mark.parametrize(
    ("kind", "message"),
    [("search", "DICOM JSON"), ("metadata", "DICOM JSON"), ("instances", "closing boundary")],
)
def test_truncated_body_is_bad_gateway(client, pacs, kind, message):
    alter_responses(pacs, kind, lambda response: replace_body(response, response.body[:-100]))
    assert_error(post_study(client), 502, message)


@pytest.mark.parametrize("status", [204, 206, 401, 404, 500])
def test_retrieval_without_status_200_is_bad_gateway(client, pacs, status):
    alter_responses(pacs, "metadata", lambda _: PacsResponse(status))
    assert_error(post_study(client), 502, f"status {status}")


def test_incomplete_metadata_is_bad_gateway(client, pacs):
    alter_json(pacs, "metadata", lambda instances: instances[1:])
    assert_error(post_study(client), 502, "only part of a series")


def test_metadata_of_other_study_is_bad_gateway(client, pacs):
    other_study = {"0020000D": {"vr": "UI", "Value": ["1.3"]}}
    alter_json(pacs, "metadata", lambda instances: [item | other_study for item in instances])
    assert_error(post_study(client), 502, "another study")


def test_invalid_series_uid_is_never_requested(client, pacs):
    alter_json(pacs, "search", lambda _: [{"0020000E": {"vr": "UI", "Value": ["../../x"]}}])
    assert_error(post_study(client), 502, "invalid series UID")
    assert len(pacs.exchanges) == 1


def test_missing_instance_is_bad_gateway(client, pacs):
    def drop_first_part(response):
        delimiter = response.body.partition(b"\r\n")[0]
        return replace_body(response, response.body[response.body.index(delimiter, 1) :])

    alter_responses(pacs, "instances", drop_first_part)
    assert_error(post_study(client), 502, "every instance")


def test_redirect_is_not_followed(client, pacs):
    redirect = PacsResponse(302, headers={"Location": f"{pacs.url}/elsewhere"})
    alter_responses(pacs, "search", lambda _: redirect)
    assert_error(post_study(client), 502, "redirect")
    assert len(pacs.exchanges) == 1


def test_oversized_response_is_bad_gateway(client, pacs):
    alter_responses(pacs, "search", lambda _: PacsResponse(200, b" " * 3 * 2**20))
    assert_error(post_study(client), 502, "limit of 2 MiB")


def test_stalled_pacs_delays_no_other_request(client, pacs, phantom_files, expected):
    resume = threading.Event()
    alter_responses(pacs, "search", lambda _: PacsResponse(200, b"[]", {}, 1, resume))
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(post_study, client) for _ in range(3)]
        wait_until(lambda: len(pacs.exchanges) == 3)
        try:
            assert predict_upload(client, phantom_files) == expected
            assert [future.done() for future in futures] == [False] * 3
        finally:
            resume.set()


def test_stalled_pacs_is_gateway_timeout(post_in_process, pacs):
    resume = threading.Event()
    alter_responses(pacs, "search", lambda _: PacsResponse(200, b"[]", {}, 1, resume))
    response = post_in_process(url=pacs.url, timeout_seconds="0.2")
    resume.set()
    assert_error(response, 504, "no pause over 0.2 seconds")


def test_slow_pacs_without_long_pause_is_gateway_timeout(post_in_process, pacs):
    def send_next_series(path, forward):
        time.sleep(0.05)
        match = {"0020000E": {"vr": "UI", "Value": [f"1.{len(pacs.exchanges)}"]}}
        return PacsResponse(200, json.dumps([match]).encode())

    pacs.intercept = send_next_series
    assert_error(post_in_process(url=pacs.url, timeout_seconds="0.2"), 504, "within 1.2 seconds")


def test_absent_pacs_is_bad_gateway(post_in_process):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        response = post_in_process(url=f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")
    assert_error(response, 502, "cannot be reached")


def test_fetched_bytes_count_against_upload_quota(post_in_process, pacs, monkeypatch):
    monkeypatch.setattr(admission, "UPLOAD_POOL_BYTES", 1000)
    assert_error(post_in_process(url=pacs.url), 503, "busy")


def test_server_without_pacs_names_the_variable(post_in_process):
    assert_error(post_in_process(), 415, "BAROCARD_DICOMWEB_URL")


def test_uids_and_token_reach_no_log_or_metric(client, pacs, directory):
    post_study(client, patient_id=PATIENT_ID).raise_for_status()
    alter_responses(pacs, "metadata", lambda _: PacsResponse(200, f'["{MARKER}"]'.encode()))
    request_id = post_study(client).headers["x-request-id"]
    wait_until(lambda: request_id in (directory / "log").read_text())

    output = (directory / "log").read_text() + client.get("/metrics").raise_for_status().text
    assert MARKER not in output
    assert PACS_TOKEN not in output
