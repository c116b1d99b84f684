"""Image models behind a real server."""

import json
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from unittest.mock import ANY

import pandas as pd
import pytest

from support.cards import sum_decimals
from support.cli import ROOT, run_cli
from support.images import make_nifti, make_series, to_dicom_bytes, to_zip_bytes
from support.server import find_free_port, open_socket, run_server, wait_for_audit_line

pytestmark = pytest.mark.slow

STORED = ROOT / "tests/stored/format-1"
RECORDS = json.loads(pd.read_csv(STORED / "records.csv").to_json(orient="records"))
CINE = (STORED / "cine.nii.gz").read_bytes()
PREDICT = "/v1/models/plr/predict"
MARKER = "73173173"  # stands for a patient value, which no response or file may repeat


@pytest.fixture(scope="module")
def client(server_directory, stored):
    (server_directory / "tmp").mkdir()
    with run_server(server_directory, stored, TMPDIR=str(server_directory / "tmp")) as client:
        yield client


@pytest.fixture(scope="module")
def dicom_files():
    return list(map(to_dicom_bytes, make_series(PatientName=MARKER)))


def post_upload(client, images=(CINE,), record=RECORDS[0], name="plr", **parts):
    fields = {key: json.dumps(value) for key, value in ({"record": record} | parts).items()}
    files = [("image", (f"{MARKER}.dcm", content)) for content in images]
    return client.post(f"/v1/models/{name}/predict", data=fields, files=files)


def predict(*arguments, **options):
    (prediction,) = post_upload(*arguments, **options).raise_for_status().json()["predictions"]
    return prediction | {"prediction_id": ANY}


def predict_without_series(client, files):
    return predict(client, files) | {"series": None}


def assert_rejected(response, status, message):
    assert response.status_code == status, response.text
    assert message in response.json()["detail"]
    assert MARKER not in response.text


@pytest.mark.parametrize("name", ["plr", "prs", "plain"])
def test_predict_matches_command_line(client, stored, name):
    estimates = [predict(client, record=record, name=name)["estimate"] for record in RECORDS]
    output = run_cli("predict", name, STORED / "records.csv", "--registry", stored.location).stdout
    assert estimates == pd.read_csv(StringIO(output))["estimate"].tolist()


@pytest.mark.parametrize("name", ["plr", "prs", "plain"])
def test_predict_points_add_up_to_estimate(client, name):
    for record in RECORDS:
        prediction = predict(client, record=record, name=name)
        points = [contribution["points"] for contribution in prediction["contributions"]]
        assert sum_decimals(prediction["baseline"], *points) == prediction["estimate"]
        assert prediction["interval"][0] < prediction["estimate"] < prediction["interval"][1]


@pytest.mark.parametrize("name", ["plr", "prs", "plain"])
def test_predict_synthetic_model_says_so(client, name):
    assert post_upload(client, name=name).json()["synthetic"] is True


def test_plr_points_are_weight_times_distance_from_reference(client, stored):
    step = 10.0 ** -stored.load("plr").places
    contributions = predict(client)["contributions"]
    linear_terms = [term for term in contributions if term["reference"] is not None]
    assert len(linear_terms) > 5
    for term in linear_terms:
        expected = term["weight"] * (RECORDS[0][term["features"][0]] - term["reference"])
        assert abs(term["points"] - expected) <= step * 0.5001


def test_plr_unknown_value_gets_warning_and_no_points(client):
    prediction = predict(client, record=RECORDS[0] | {"age": None})
    assert ["age"] not in [term["features"] for term in prediction["contributions"]]
    assert "age is unknown, and gets no points" in prediction["warnings"]
    assert prediction["range"] is None


def test_prs_shows_at_most_five_true_rules(client):
    rule_counts = []
    for record in RECORDS:
        contributions = predict(client, record=record, name="prs")["contributions"]
        rule_counts.append(len(contributions))
        for term in contributions:
            value = record[term["features"][0]]
            rule = term["rule"].replace("≥", ">=").replace("≤", "<=")
            assert value in rule if isinstance(value, str) else eval(rule, {}, record)
    assert 0 < max(rule_counts) <= 5


def test_predict_concurrent_uploads_are_independent(client):
    expected = [predict(client, record=record) for record in RECORDS]

    def check_upload(number):
        is_valid = number % 4 != 0
        response = post_upload(client, [CINE if is_valid else CINE[:-999]], RECORDS[number % 6])
        assert response.status_code == (200 if is_valid else 422)
        if is_valid:
            assert response.json()["predictions"] == [expected[number % 6]]

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(check_upload, range(48)))


def test_predict_files_zip_and_nifti_agree(client, dicom_files):
    expected = predict_without_series(client, dicom_files)
    assert predict_without_series(client, [to_zip_bytes(dicom_files)]) == expected
    assert predict_without_series(client, [make_nifti()]) == expected


def test_predict_whole_study_uses_short_axis_stack(client, data):
    paths = sorted((data / "study").glob("SE*/*"))
    prediction = predict(client, [path.read_bytes() for path in paths])

    used_paths = [paths[position] for position in prediction["series"]["files"]]
    assert {path.parent.name for path in used_paths} == {
        f"SE{number}001" for number in range(7, 13)
    }
    stack_files = [path.read_bytes() for path in used_paths]
    assert predict_without_series(client, stack_files) == prediction | {"series": None}


def test_predict_ambiguous_study_lists_series_to_choose_from(client):
    datasets = make_series(SeriesNumber=3) + make_series(SeriesNumber=9, SeriesInstanceUID="1.2.9")
    files = list(map(to_dicom_bytes, datasets))
    assert post_upload(client, files).json()["errors"][0]["series"] == [3, 9]
    assert predict(client, files, series=9)["series"] == {
        "number": 9,
        "files": list(range(len(files) // 2, len(files))),
    }


def test_predict_frames_part_overrides_detection(client, dicom_files):
    frames = predict(client, dicom_files, frames={"diastole": 2, "systole": 6})["frames"]
    assert frames == {"slice": 0, "diastole": 2, "between": 4, "systole": 6}


def test_predict_real_cines_match_expert_frames(client, data):
    for row in pd.read_csv(data / "cine/table.csv").itertuples():
        files = [path.read_bytes() for path in (data / "cine/dicom" / row.patient).iterdir()]
        frames = predict(client, files)["frames"]
        assert (frames["systole"] - row.es_frame) % 20 in (19, 0, 1)
        assert (frames["diastole"] - row.ed_frame) % 20 in (18, 19, 0, 1, 2)


def test_predict_json_for_image_model_gets_415(client):
    assert_rejected(client.post(PREDICT, json={"records": RECORDS}), 415, "multipart")


@pytest.mark.parametrize(
    ("body", "message"),
    [(f"--x\r\n{MARKER}\r\n", "not valid multipart"), ("--x\r\n", "truncated")],
)
def test_predict_malformed_multipart_gets_400(client, body, message):
    headers = {"content-type": "multipart/form-data; boundary=x"}
    assert_rejected(client.post(PREDICT, content=body, headers=headers), 400, message)


def test_predict_without_record_part_gets_422(client):
    assert_rejected(client.post(PREDICT, files={"image": CINE}), 422, "age is absent")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"name": "mpap"}, 415, "send JSON"),
        ({"record": [int(MARKER)]}, 422, "must be a JSON object"),
        ({"record": RECORDS[0] | {"age": int(MARKER)}}, 422, "age is outside"),
        ({"frames": {MARKER: 1}}, 422, "frames must be"),
        ({"series": "first"}, 422, "series must be an integer"),
        ({"images": [b""] * 5010}, 413, "5,000 files"),
    ],
)
def test_predict_invalid_upload_names_cause(client, options, status, message):
    assert_rejected(post_upload(client, **options), status, message)


def test_predict_two_patients_gets_422(client, dicom_files):
    other_patient = to_dicom_bytes(make_series(1)[0])
    assert_rejected(
        post_upload(client, [*dicom_files, other_patient]), 422, "more than one patient"
    )


def test_predict_truncated_file_gets_422(client, dicom_files):
    assert_rejected(
        post_upload(client, [*dicom_files, dicom_files[0][:-9]]), 422, "a DICOM file that is"
    )


def test_uploads_leave_nothing_on_disk(client, dicom_files, server_directory):
    assert predict(client, dicom_files * 6)
    response = post_upload(client, [dicom_files[0][:-9]])
    assert wait_for_audit_line(server_directory, response)["status"] == 422
    for path in filter(lambda path: path.is_file(), server_directory.rglob("*")):
        assert MARKER.encode() not in path.read_bytes(), path


def test_upload_may_arrive_in_chunks(client):
    parts = {"data": {"record": json.dumps(RECORDS[0])}, "files": {"image": CINE}}
    request = client.build_request("POST", PREDICT, **parts)
    body = request.read()

    def iter_chunks():
        yield body[:100]
        client.get("/livez")  # the worker has read the first chunk by the time it responds
        yield body[100:]

    assert client.post(PREDICT, content=iter_chunks(), headers=request.headers).status_code == 200


def test_oversized_upload_is_rejected_before_its_body(client):
    with open_socket(client, 5) as connection:
        connection.sendall(
            b"POST /v1/models/plr/predict HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Type: multipart/form-data; boundary=x\r\nContent-Length: 300000000\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_serve_cuda_without_gpu_fails_to_start(monkeypatch):
    monkeypatch.setenv("BAROCARD_DEVICE", "cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_cli("serve", "--port", find_free_port(), status=2, timeout=60)
    assert "BAROCARD_DEVICE is cuda, but" in result.stderr
