"""How other vendors' DICOMweb servers differ, mocked by a proxy in front of a real Orthanc."""

import json
from email.utils import formatdate
from urllib.parse import parse_qs

import pytest

from support.hospital import PATIENT_ID, make_study
from support.images import make_enhanced_dicom, to_dicom_bytes, to_zip_bytes
from support.pacs import PacsResponse
from support.study_requests import (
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

ENHANCED_STUDY_UID = "1.2.40"
PER_FRAME_KEY, SHARED_KEY = "52009230", "52009229"
BULK_DATA = {"vr": "SQ", "BulkDataURI": "http://127.0.0.1:1/never-requested"}


def alter_instances(pacs, alter):
    alter_json(pacs, "metadata", lambda instances: list(map(alter, instances)))


def omit_attributes(instance, *keys):
    return {key: attribute for key, attribute in instance.items() if key not in keys}


def list_paths(pacs, kind):
    return [item.path for item in pacs.exchanges if get_request_kind(item.path) == kind]


def respond_busy(pacs, kind, responses):
    """Send each of `responses` in place of one response of that kind."""
    remaining = iter(responses)
    alter_responses(pacs, kind, lambda response: next(remaining, response))


@pytest.fixture(scope="module")
def enhanced_prediction(client, shared_pacs):
    """Store a multi-frame stack of three slices, beside another series of one slice."""
    stack = make_enhanced_dicom(range(3))
    stack.update({"PatientID": PATIENT_ID, "StudyInstanceUID": ENHANCED_STUDY_UID})
    stack.update({"SeriesInstanceUID": f"{ENHANCED_STUDY_UID}.9", "SeriesNumber": 9})
    files = list(map(to_dicom_bytes, [stack, *make_study(ENHANCED_STUDY_UID, [0])]))
    shared_pacs.orthanc.post("/instances", content=to_zip_bytes(files)).raise_for_status()
    prediction = predict_upload(client, files)
    assert prediction["series"]["number"] == 9
    return prediction


def test_complete_multi_frame_metadata_needs_one_retrieval(client, pacs, enhanced_prediction):
    assert get_prediction(post_study(client, ENHANCED_STUDY_UID)) == enhanced_prediction
    assert len(list_paths(pacs, "instances")) == 1


@pytest.mark.parametrize(
    "alter",
    [
        lambda instance: omit_attributes(instance, PER_FRAME_KEY),
        lambda instance: omit_attributes(instance, PER_FRAME_KEY, SHARED_KEY),
        lambda instance: instance | ({PER_FRAME_KEY: BULK_DATA} if SHARED_KEY in instance else {}),
    ],
    ids=["omitted", "both omitted", "bulk data"],
)
def test_google_metadata_without_per_frame_sequence_equals_upload(
    client, pacs, enhanced_prediction, alter
):
    alter_instances(pacs, alter)
    assert get_prediction(post_study(client, ENHANCED_STUDY_UID)) == enhanced_prediction


def test_incomplete_instance_of_other_patient_is_never_fetched(client, pacs, enhanced_prediction):
    alter_instances(pacs, lambda instance: omit_attributes(instance, PER_FRAME_KEY))
    assert_error(post_study(client, ENHANCED_STUDY_UID, patient_id="other"), 422, "does not match")
    assert list_paths(pacs, "instances") == []


@pytest.mark.parametrize(
    "attributes",
    [
        {"00181088": {"vr": "IS", "Value": ["not a number"]}},
        {"00200013": {"vr": "IS", "Value": ["1,5"]}},
        {"00181062": {"vr": "DS", "Value": ["NaN-"]}},
        {"00100020": {"vr": "LO", "Value": [f"{PATIENT_ID}\0"]}},
        {"00100010": {"vr": "PN", "Value": [{"Alphabetic": "A^B\0"}]}},
        {"00280008": {"vr": "IS", "Value": ["1\0"]}, "00080008": {"vr": "CS", "Value": [None]}},
    ],
    ids=str,
)
def test_azure_metadata_as_stored_equals_upload(client, pacs, expected, attributes):
    alter_instances(pacs, lambda instance: instance | attributes)
    assert get_prediction(post_study(client)) == expected


def test_azure_metadata_without_binary_attributes_equals_upload(client, pacs, expected):
    def omit_binary_attributes(instance):
        keys = [key for key, item in instance.items() if item["vr"][0] == "O" or item["vr"] == "UN"]
        assert keys
        return omit_attributes(instance, *keys)

    alter_instances(pacs, omit_binary_attributes)
    assert get_prediction(post_study(client)) == expected


def test_azure_metadata_without_invalid_position_equals_upload(client, pacs, expected):
    def omit_position(instance):
        is_selected = instance["00200011"]["Value"] == [expected["series"]["number"]]
        return omit_attributes(instance, "00200032") if is_selected else instance

    alter_instances(pacs, omit_position)
    assert get_prediction(post_study(client)) == expected


def test_azure_search_with_overlapping_pages_and_no_counts_equals_upload(client, pacs, expected):
    def intercept(path, forward):
        resource, _, query = path.partition("?")
        if get_request_kind(path) != "search":
            return forward(path)
        start = max(int(parse_qs(query).get("offset", [0])[0]) - 1, 0)
        matches = json.loads(forward(resource).body)[start : start + 2]
        page = [{"0020000E": match["0020000E"]} for match in matches]
        return PacsResponse(200, json.dumps(page).encode()) if page else PacsResponse(204)

    pacs.intercept = intercept
    assert get_prediction(post_study(client)) == expected


def test_azure_series_uid_with_letters_equals_upload(client, pacs, expected):
    def intercept(path, forward):
        response = forward(path.replace("-a", ".1"))
        if get_request_kind(path) == "instances":
            return response
        return replace_body(response, response.body.replace(b'73173173.1"', b'73173173-a"'))

    pacs.intercept = intercept
    assert get_prediction(post_study(client)) == expected
    assert any("-a/" in path for path in list_paths(pacs, "metadata"))


@pytest.mark.parametrize("status", [400, 403, 404, 405, 501])
def test_aws_without_series_route_sends_instances_one_by_one(
    client, pacs, expected, phantom_files, status
):
    def intercept(path, forward):
        is_series = get_request_kind(path) == "instances" and "/instances/" not in path
        return PacsResponse(status) if is_series else forward(path)

    pacs.intercept = intercept
    assert get_prediction(post_study(client)) == expected
    assert len(list_paths(pacs, "instances")) == 1 + len(phantom_files)


def test_aws_single_part_instances_equal_upload(client, pacs, expected, phantom_files):
    def send_file(response):
        if not pacs.last_headers["Accept"].startswith("application/dicom"):
            return PacsResponse(406)
        content = response.body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]
        return PacsResponse(200, content, {"Content-Type": "application/dicom"})

    alter_responses(pacs, "instances", send_file)
    assert get_prediction(post_study(client)) == expected
    assert len(list_paths(pacs, "instances")) == 2 + len(phantom_files)


def test_denied_retrieval_by_every_route_names_the_token(client, pacs):
    alter_responses(pacs, "instances", lambda _: PacsResponse(403))
    assert_error(post_study(client), 502, "check the DICOMweb token")


@pytest.mark.parametrize(
    ("kind", "status", "headers"),
    [
        ("search", 429, {"Retry-After": "0"}),
        ("metadata", 503, {"Retry-After": formatdate(0, usegmt=True)}),
        ("instances", 503, {}),
    ],
)
def test_one_busy_response_is_retried(client, pacs, expected, kind, status, headers):
    respond_busy(pacs, kind, [PacsResponse(status, headers=headers)])
    assert get_prediction(post_study(client)) == expected


@pytest.mark.parametrize(("retry_after", "request_count"), [("0", 4), ("3600", 1)])
def test_retries_are_bounded(client, pacs, retry_after, request_count):
    respond_busy(pacs, "search", [PacsResponse(429, headers={"Retry-After": retry_after})] * 10)
    assert_error(post_study(client), 502, "busy (status 429)")
    assert len(pacs.exchanges) == request_count
