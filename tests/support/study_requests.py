"""Requests for a study by its UID, and changes to what the PACS responds."""

import json

from support.hospital import IMAGE_RECORD, MARKER, PATIENT_ID, PHANTOM_UID
from support.images import to_zip_bytes
from support.pacs import PacsResponse

PREDICT = "/v1/models/plr/predict"


def post_study(client, study_uid=PHANTOM_UID, headers=None, **fields):
    body = {"record": IMAGE_RECORD, "study_uid": study_uid, "patient_id": PATIENT_ID} | fields
    return client.post(PREDICT, json=body, headers=headers)


def get_prediction(response):
    """Return the prediction, without the fields in which an upload and a fetch differ."""
    assert response.status_code == 200, response.text
    prediction = response.json()["predictions"][0]
    del prediction["series"]["files"]
    prediction.pop("patient_check", None)
    prediction.pop("prediction_id", None)
    return prediction


def predict_upload(client, files, **parts):
    fields = {"record": json.dumps(IMAGE_RECORD)} | parts
    uploads = {"image": ("study.zip", to_zip_bytes(files))}
    return get_prediction(client.post(PREDICT, data=fields, files=uploads))


def assert_error(response, status, message):
    assert response.status_code == status, response.text
    assert message in response.json()["detail"]
    assert MARKER not in response.text


def get_request_kind(path):
    if path.partition("?")[0].endswith("/series"):
        return "search"
    return "metadata" if path.endswith("/metadata") else "instances"


def alter_responses(pacs, kind, alter):
    """Replace each of Orthanc's responses of one kind with `alter(response)`."""

    def intercept(path, forward):
        return alter(forward(path)) if get_request_kind(path) == kind else forward(path)

    pacs.intercept = intercept


def replace_body(response, body):
    return PacsResponse(response.status, body, response.headers)


def alter_json(pacs, kind, alter):
    def alter_body(response):
        return replace_body(response, json.dumps(alter(json.loads(response.body))).encode())

    alter_responses(pacs, kind, alter_body)
