"""The warning for an image whose header contradicts the record's sex or age."""

import numpy as np
import pytest

from barocard_scoring.predictions.image_outputs import compare_demographics
from barocard_scoring.schema.columns import Feature
from support.hospital import IMAGE_RECORD, PATIENT_ID, make_study
from support.images import (
    STILL,
    make_dataset,
    make_phantom,
    preprocess_bytes,
    to_dicom_bytes,
    to_zip_bytes,
)
from support.study_requests import get_prediction, post_study, predict_upload

pytestmark = pytest.mark.slow

SEX = Feature(name="sex", type="category", levels=["Female", "Male", "Other"])
AGE = Feature(name="age", type="number", unit="years")
AGE_IN_MONTHS = Feature(name="age", type="number", unit="months")
BIRTH = {"PatientBirthDate": "19400601", "StudyDate": "20260301"}


def make_warning(name):
    return f"image has a header that contradicts {name}, so it may be another patient's"


@pytest.mark.parametrize(
    ("attributes", "feature", "value", "has_warning"),
    [
        ({"PatientSex": "M"}, SEX, 0, True),
        ({"PatientSex": "M"}, SEX, 1, False),
        ({"PatientSex": "M"}, SEX, 2, False),
        ({"PatientSex": "M"}, SEX, np.nan, False),
        ({"PatientSex": "O"}, SEX, 0, False),
        ({}, SEX, 0, False),
        (BIRTH, AGE, 30, True),
        (BIRTH, AGE, 85, False),
        (BIRTH, AGE, 87, False),
        (BIRTH, AGE_IN_MONTHS, 85, True),
        (BIRTH, AGE_IN_MONTHS, 85 * 12, False),
        (BIRTH | {"PatientAge": "030Y"}, AGE, 30, False),
        ({"PatientBirthDate": "19400601"}, AGE, 30, True),
        ({"PatientAge": "030M"}, AGE, 30, True),
        ({"PatientAge": "000Y", "PatientBirthDate": "19000101"}, AGE, 30, False),
        ({}, AGE, 30, False),
    ],
)
def test_compare_demographics_warns_only_of_contradiction(attributes, feature, value, has_warning):
    image = preprocess_bytes([make_dataset(make_phantom()[0], **attributes)], STILL)
    (warnings,) = compare_demographics([feature], np.array([[value]], float), [image]).to_list()
    assert list(warnings) == ([make_warning(feature.name)] if has_warning else [])


def test_upload_and_fetched_study_of_other_person_have_warnings(client, pacs):
    datasets = make_study("1.2.50", [0])
    other_sex = "F" if IMAGE_RECORD["sex"].lower().startswith("m") else "M"
    for dataset in datasets:
        dataset.update(
            {"PatientSex": other_sex, "PatientAge": f"{IMAGE_RECORD['age'] + 10:03.0f}Y"}
        )
    files = list(map(to_dicom_bytes, datasets))
    pacs.orthanc.post("/instances", content=to_zip_bytes(files)).raise_for_status()

    prediction = predict_upload(client, files)
    assert {make_warning("age"), make_warning("sex")} <= set(prediction["warnings"])
    assert get_prediction(post_study(client, "1.2.50", patient_id=PATIENT_ID)) == prediction
