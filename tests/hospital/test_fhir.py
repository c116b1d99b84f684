"""FHIR Bundles through a real server. `fhir.resources` validates every response."""

import json
import random
import re

import pytest
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.operationoutcome import OperationOutcome

from barocard import Card, load
from barocard_scoring.schema.columns import Feature
from barocard_service.api.fhir.decoding import decode_bundle
from barocard_service.asgi.responses import HTTPError
from support.cards import sum_decimals
from support.cli import ROOT
from support.hospital import IMAGE_RECORD, MARKER, PATIENT_ID, PHANTOM_UID, PLAIN_KEY
from support.server import wait_until

FHIR_JSON = "application/fhir+json"
LOINC, UCUM = "http://loinc.org", "http://unitsofmeasure.org"
MRN = "urn:example:mrn"
WEIGHT_CODING = {"system": LOINC, "code": "29463-7"}
UNKNOWN = {"dataAbsentReason": {"text": "not performed"}}

CARD = {
    "format": 2,
    "kind": "card",
    "target": {"name": "mpap", "unit": "mmHg"},
    "flag": {"name": "ph", "comparator": ">", "threshold": 20},
    "notice": "A synthetic card for tests.",
    "features": [
        {"name": "age", "type": "number", "unit": "years", "limits": [18, 110]},
        {"name": "sex", "type": "category", "levels": ["F", "M"]},
        {"name": "weight", "type": "number", "unit": "kg", "codes": [WEIGHT_CODING]},
        {"name": "area", "type": "number", "unit": "mm²", "limits": [50, 5000]},
        {"name": "effusion", "type": "category", "levels": ["No", "Yes"]},
    ],
    "baseline": 10.5,
    "terms": [
        {"axes": [{"feature": "age", "cuts": [60]}], "points": [0, 1]},
        {"axes": [{"feature": "sex", "levels": [["F"], ["M"]]}], "points": [0, 2]},
        {"axes": [{"feature": "weight", "cuts": [70]}], "points": [0, 4]},
        {"axes": [{"feature": "area", "cuts": [672]}], "points": [0, 8]},
        {"axes": [{"feature": "effusion", "levels": [["No"], ["Yes"]]}], "points": [0, 16]},
    ],
}
RECORD = {"age": 59, "sex": "M", "weight": 69.85322498, "area": 672, "effusion": "Yes"}
ESTIMATE = 10.5 + 2 + 8 + 16


def make_quantity(value, code, **fields):
    return {"valueQuantity": {"value": value, "system": UCUM, "code": code} | fields}


def make_observation(name, value, time="2026-03-01T10:00:00Z", **fields):
    coding = WEIGHT_CODING if name == "weight" else {"system": "urn:barocard:feature", "code": name}
    observation = {
        "resourceType": "Observation",
        "id": name.replace("_", "-"),
        "status": "final",
        "code": {"coding": [coding]},
        "subject": {"reference": "Patient/p1"},
    }
    return observation | ({"effectiveDateTime": time} if time else {}) | value | fields


def make_patient(**fields):
    return {
        "resourceType": "Patient",
        "id": "p1",
        "identifier": [{"system": MRN, "value": PATIENT_ID}],
        "name": [{"family": MARKER}],
        "gender": "male",
        "birthDate": "1966-03-02",
    } | fields


def make_resources(**replacements):
    """Return the resources of `RECORD`. Each of `replacements` is a list of others."""
    resources = {
        "patient": [make_patient()],
        "weight": [make_observation("weight", make_quantity(154, "[lb_av]"))],
        "area": [make_observation("area", make_quantity(6.72, "cm2"))],
        "effusion": [make_observation("effusion", {"valueBoolean": True})],
    }
    return [resource for group in (resources | replacements).values() for resource in group]


def make_area(value, **fields):
    return make_observation("area", make_quantity(value, "mm2"), **fields)


def make_bundle(resources):
    entries = [item if "resource" in item else {"resource": item} for item in resources]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


def make_model_resources(model, record):
    """Return one Observation for each feature of `model`, in the schema's own units."""
    codes = {"years": "a", "mm²": "mm2", "°": "deg", "g/m²": "g/m2", "m²": "m2", None: "1"}
    observations = []
    for feature in model.features:
        cell = record[feature.name]
        value = make_quantity(cell, codes.get(feature.unit, feature.unit))
        if feature.levels:
            value = {"valueCodeableConcept": {"coding": [{"code": cell}]}}
        observations.append(make_observation(feature.name, UNKNOWN if cell is None else value))
    return observations


def make_imaging_study(study_uid=PHANTOM_UID, **fields):
    return {
        "resourceType": "ImagingStudy",
        "id": "mri",
        "status": "available",
        "subject": {"reference": "Patient/p1"},
        "identifier": [{"system": "urn:dicom:uid", "value": f"urn:oid:{study_uid}"}],
    } | fields


def post_body(client, body, name="clinic", headers=None):
    headers = {"content-type": FHIR_JSON} | (headers or {})
    response = client.post(f"/v1/models/{name}/predict", content=body, headers=headers)
    assert response.headers["content-type"] == FHIR_JSON
    (Bundle if response.is_success else OperationOutcome).model_validate_json(response.content)
    return response


def post_resources(client, resources, **options):
    return post_body(client, json.dumps(make_bundle(resources)), **options)


def predict(client, resources, **options):
    response = post_resources(client, resources, **options)
    assert response.status_code == 200, response.text
    return response.json()["entry"][0]["resource"]


def get_estimate(client, **replacements):
    return predict(client, make_resources(**replacements))["valueQuantity"]["value"]


def get_components(observation, code):
    components = observation["component"]
    return [component for component in components if component["code"]["coding"][0]["code"] == code]


def to_plain_numbers(observation):
    """Return the Observation's values under the names that plain JSON gives them."""
    numbers = dict.fromkeys(["interval", "flag", "probability"])
    numbers["estimate"] = observation.get("valueQuantity", {}).get("value")
    for component in get_components(observation, "interval"):
        numbers["interval"] = [component["valueRange"][end]["value"] for end in ("low", "high")]
    for component in get_components(observation, "flag"):
        numbers["flag"] = component.get("valueBoolean")
    for code in ("probability", "baseline"):
        for component in get_components(observation, code):
            numbers[code] = component.get("valueQuantity", {}).get("value")
    numbers["contributions"] = [
        (component["code"]["text"], component.get("valueQuantity", {}).get("value"))
        for component in get_components(observation, "contribution")
    ]
    return numbers


def predict_plain(client, name, body):
    response = client.post(f"/v1/models/{name}/predict", json=body).raise_for_status()
    (prediction,) = response.json()["predictions"]
    names = ["estimate", "interval", "flag", "probability", "baseline"]
    contributions = [(item["rule"], item["points"]) for item in prediction["contributions"]]
    return {name: prediction[name] for name in names} | {"contributions": contributions}


def assert_outcome(response, message, status=422):
    assert response.status_code == status, response.text
    assert message in response.json()["issue"][0]["diagnostics"]
    assert MARKER not in response.text


@pytest.fixture(scope="module", autouse=True)
def clinic_card(client, registry):
    registry.promote(registry.publish(Card.from_dict(CARD, "the card"), "clinic"))
    wait_until(lambda: client.get("/v1/models/clinic").is_success)


@pytest.fixture(scope="module")
def image_resources(registry):
    return make_model_resources(registry.load("plr"), IMAGE_RECORD)


def test_bundle_in_cm2_and_pounds_equals_plain_json(client):
    numbers = to_plain_numbers(predict(client, make_resources()))
    assert numbers == predict_plain(client, "clinic", {"records": [RECORD]})
    assert numbers["estimate"] == ESTIMATE


def decode_unitless_quantity(value, code):
    observation = make_observation("rvef", make_quantity(value, code))
    body = json.dumps(make_bundle([observation])).encode()
    return decode_bundle(body, [Feature(name="rvef", type="number")], [], needs_study=False).record


@pytest.mark.parametrize("code", ["1", "{score}", "g/g"])
def test_feature_without_unit_takes_plain_number(code):
    assert decode_unitless_quantity(38, code) == {"rvef": 38}


@pytest.mark.parametrize("code", ["%", "mg/g", "10*3"])
def test_feature_without_unit_rejects_scaled_unit(code):
    with pytest.raises(HTTPError) as raised:
        decode_unitless_quantity(38, code)
    assert "rvef has no unit to convert to" in raised.value.errors[0]["cause"]


@pytest.mark.parametrize("name", ["mpap", "regscore", "ics"])
def test_stored_card_equals_plain_json(client, registry, name):
    model, rng = registry.load(name), random.Random(0)
    for _ in range(5):
        record = {key: None if rng.random() < 0.2 else cell for key, cell in IMAGE_RECORD.items()}
        observation = predict(client, make_model_resources(model, record), name=name)
        assert to_plain_numbers(observation) == predict_plain(client, name, {"records": [record]})


def test_documented_bundle_gives_documented_estimate(client, registry):
    registry.promote(registry.publish(load("bundled:mpap-cmr"), "mpap-cmr"))
    wait_until(lambda: client.get("/v1/models/mpap-cmr").is_success)
    page = (ROOT / "docs/hospital.md").read_text(encoding="utf-8")
    body = re.search(r"<<'END'\n(.*?)\nEND", page, re.DOTALL)[1]
    observation = post_body(client, body, name="mpap-cmr").json()["entry"][0]["resource"]
    assert f'"valueQuantity": {json.dumps(observation["valueQuantity"])}' in page


def test_response_components_add_up_to_estimate(client):
    numbers = to_plain_numbers(predict(client, make_resources()))
    points = [points for _, points in numbers["contributions"]]
    assert sum_decimals(numbers["baseline"], *points) == ESTIMATE


def test_response_identifies_model_and_inputs(client):
    response = post_resources(client, make_resources())
    observation_entry, device_entry = response.json()["entry"]
    observation = observation_entry["resource"]
    assert observation["valueQuantity"]["code"] == "mm[Hg]"
    assert observation["subject"] == {"reference": "Patient/p1"}
    assert observation["derivedFrom"] == [
        {"reference": f"Observation/{name}"} for name in ("weight", "area", "effusion")
    ]
    assert observation["note"] == [{"text": CARD["notice"]}]
    assert observation["identifier"][0]["value"] == response.headers["x-request-id"]
    assert observation["device"] == {"reference": device_entry["fullUrl"]}
    assert device_entry["resource"]["version"] == [{"value": "1"}]


@pytest.mark.parametrize(("birth_date", "points"), [("1966-03-01", 1), ("1966-04", 0)])
def test_age_is_completed_years_at_newest_observation(client, birth_date, points):
    assert get_estimate(client, patient=[make_patient(birthDate=birth_date)]) == ESTIMATE + points


def test_age_and_sex_observations_need_no_patient(client):
    age = make_observation("age", make_quantity(732, "mo"))
    sex = make_observation("sex", {"valueString": "f"})
    assert get_estimate(client, patient=[age, sex]) == ESTIMATE + 1 - 2


@pytest.mark.parametrize(
    "other",
    [
        make_area(100, time="2026-02-28"),
        make_area(100, time="2026-03-01T11:00:00+02:00"),
        make_area(100, time=None, effectivePeriod={"start": "2025", "end": "2026-01"}),
        make_observation("area", make_quantity(100, "kg", comparator="<"), time="2025"),
        make_area(100, time="2026-03-01T12:00:00Z", status="entered-in-error"),
        make_area(100, time="2026-03-01T12:00:00Z", status="cancelled"),
        make_area(100, time="2026-03-01T12:00:00Z", focus=[{"reference": "Patient/fetus"}]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_older_or_retracted_observation_is_ignored(client, other, order):
    assert get_estimate(client, area=[make_area(700), other][::order]) == ESTIMATE


def test_correction_issued_later_wins(client):
    correction = make_area(700, status="corrected", issued="2026-03-03T00:00:00Z")
    original = make_area(100, issued="2026-03-02T00:00:00Z")
    assert get_estimate(client, area=[correction, original]) == ESTIMATE


def test_component_of_panel_matches(client):
    area = make_area(700)
    component = {key: area[key] for key in ("code", "valueQuantity")}
    panel = make_observation("panel", {}, component=[component])
    assert get_estimate(client, area=[panel]) == ESTIMATE


def test_preliminary_observation_makes_estimate_preliminary(client):
    observation = predict(client, make_resources(area=[make_area(700, status="preliminary")]))
    assert observation["status"] == "preliminary"


def test_decode_bundle_adds_only_valid_shadow_features():
    age, _, weight, area, _ = Card.from_dict(CARD, "the card").features
    body = json.dumps(make_bundle(make_resources(area=[]))).encode()
    inputs = decode_bundle(body, [age], [weight, area], needs_study=False)
    assert inputs.record.keys() == {"age", "weight"}
    assert inputs.input_references == []


def test_data_absent_reason_is_unknown(client):
    observation = predict(client, make_resources(area=[make_observation("area", UNKNOWN)]))
    expected = predict_plain(client, "clinic", {"records": [RECORD | {"area": None}]})
    assert to_plain_numbers(observation) == expected
    assert len(get_components(observation, "range")) == 1


@pytest.mark.parametrize(
    ("full_url", "reference"),
    [
        ("urn:uuid:0c3151bd-1cbf-4d64-b04d-cd9187a4c6e0",) * 2,
        ("https://ehr.example/fhir/Patient/p1", "https://ehr.example/fhir/Patient/p1/_history/2"),
    ],
)
def test_other_url_of_same_patient_is_accepted(client, full_url, reference):
    patient = {"fullUrl": full_url, "resource": make_patient()}
    area = make_area(700, subject={"reference": reference})
    assert get_estimate(client, patient=[patient], area=[area]) == ESTIMATE


@pytest.mark.parametrize(
    "replacements",
    [
        {"patient": [make_patient(), make_patient(id="p2")]},
        {"area": [make_area(700, subject={"reference": f"Patient/{MARKER}"})]},
        {"patient": [], "area": [make_area(700, subject={"reference": "Patient/p2"})]},
        {"area": [make_area(700, subject={"identifier": {"system": MRN, "value": "2"}})]},
        {
            "patient": [{"fullUrl": "https://a.example/Patient/p1", "resource": make_patient()}],
            "area": [make_area(700, subject={"reference": "https://b.example/Patient/p1"})],
        },
    ],
)
def test_two_patients_are_rejected(client, replacements):
    assert_outcome(post_resources(client, make_resources(**replacements)), "more than one patient")


def test_contained_subjects_are_rejected(client):
    observations = [
        make_area(700, subject={"reference": "#p"}, contained=[make_patient(id="p", gender=gender)])
        for gender in ("male", "female")
    ]
    assert_outcome(post_resources(client, observations), "contained resource")


def test_version_that_was_later_retracted_is_rejected(client):
    original = make_area(700, meta={"versionId": "1"})
    retraction = make_area(700, meta={"versionId": "2"}, status="entered-in-error")
    assert_outcome(
        post_resources(client, make_resources(area=[retraction, original])), "superseded"
    )


def test_history_bundle_is_rejected(client):
    bundle = make_bundle(make_resources()) | {"type": "history"}
    assert_outcome(post_body(client, json.dumps(bundle)), "superseded")


@pytest.mark.parametrize(
    ("areas", "message"),
    [
        ([], "area is absent"),
        ([make_area(700, status="entered-in-error")], "area is absent"),
        ([make_area(700, status=MARKER)], "valid status"),
        ([make_area(int(MARKER))], "50 to 5000"),
        ([make_area(MARKER)], "not valid FHIR"),
        ([make_area(700, time=MARKER)], "invalid date"),
        ([make_area(700, **UNKNOWN)], "a value and a dataAbsentReason"),
        ([make_area(700, modifierExtension=[{"url": MARKER}])], "modifierExtension"),
        ([make_area(700), make_area(100)], "which is the newest"),
        ([make_area(700), make_area(100, time="2026-03-01")], "which is the newest"),
        ([make_area(700), make_area(100, time=None)], "which is the newest"),
        ([make_observation("area", make_quantity(700, "mm2", comparator=">"))], "comparator"),
        ([make_observation("area", make_quantity(700, "cm"))], "converts to mm2"),
        ([make_observation("area", make_quantity(700, MARKER + "x"))], "converts to mm2"),
        ([make_observation("area", {"valueInteger": 700})], "converts to mm2"),
        ([make_observation("area", {"valueQuantity": {"value": 7, "unit": "cm2"}})], "UCUM"),
        ([make_observation("area", {"valueString": MARKER})], "needs a valueQuantity"),
    ],
)
def test_unusable_observation_is_rejected(client, areas, message):
    assert_outcome(post_resources(client, make_resources(area=areas)), message)


@pytest.mark.parametrize(
    ("patients", "message"),
    [
        ([], "age is absent: send a Patient"),
        ([make_patient(birthDate="1966")], "does not determine age"),
        ([make_patient(birthDate="2026-06-01")], "later than the Observations"),
        ([make_patient(gender="other")], "matches no level of sex"),
    ],
)
def test_unusable_patient_is_rejected(client, patients, message):
    assert_outcome(post_resources(client, make_resources(patient=patients)), message)


def test_outcome_has_path_of_every_error(client):
    effusion = make_observation("effusion", {"valueString": MARKER})
    issues = post_resources(client, make_resources(area=[], effusion=[effusion])).json()["issue"]
    assert [issue["expression"] for issue in issues] == [["Bundle"], ["Bundle.entry[2].resource"]]


@pytest.mark.parametrize(
    ("body", "options", "status", "message"),
    [
        (f'{{"{MARKER}', {}, 400, "not valid JSON"),
        (json.dumps(make_patient()), {}, 422, "must be a FHIR R4 Bundle"),
        ("{}", {"name": "absent"}, 404, "no model"),
        ("{}", {"headers": {"x-api-key": MARKER}}, 401, "key"),
    ],
)
def test_request_error_is_operation_outcome(client, body, options, status, message):
    assert_outcome(post_body(client, body, **options), message, status)


def test_mutated_bundle_gets_valid_response_without_crash(client):
    rng = random.Random(0)
    values = [None, "", " ", MARKER, 1e308, -1, 10**400, True, [], {}, [{}], "9999-12-31"]
    for _ in range(150):
        bundle = json.loads(json.dumps(make_bundle(make_resources())))
        parent, key = bundle, "entry"
        while isinstance(parent[key], dict | list) and rng.random() < 0.9:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = rng.choice(values)
        assert post_body(client, json.dumps(bundle)).status_code in (200, 400, 422), bundle


def test_imaging_study_equals_plain_json(client, pacs, image_resources):
    patient = {"resourceType": "Patient", "id": "p1", "identifier": [{"value": PATIENT_ID}]}
    observation = predict(client, [patient, make_imaging_study(), *image_resources], name="plr")
    body = {"record": IMAGE_RECORD, "study_uid": PHANTOM_UID, "patient_id": PATIENT_ID}
    assert to_plain_numbers(observation) == predict_plain(client, "plr", body)
    assert observation["derivedFrom"][-1] == {"reference": "ImagingStudy/mri"}


@pytest.mark.parametrize(
    ("resources", "status", "message"),
    [
        ([], 422, "exactly one available ImagingStudy, got 0"),
        ([make_imaging_study(), make_imaging_study("1.3")], 422, "got 2"),
        ([make_imaging_study(identifier=[])], 422, "urn:dicom:uid"),
        ([make_imaging_study(f"{MARKER}/..")], 422, "digits and periods"),
        ([make_imaging_study(f"1.3.{MARKER}"), make_patient()], 404, "no study"),
        ([make_imaging_study(series=[{"number": 9}]), make_patient()], 422, "requested series"),
        ([make_imaging_study(), make_patient(identifier=[{"value": MARKER}])], 422, "not match"),
    ],
)
def test_unusable_imaging_study_is_rejected(
    client, pacs, image_resources, resources, status, message
):
    response = post_resources(client, [*resources, *image_resources], name="plr")
    assert_outcome(response, message, status)


def test_imaging_study_without_pacs_scope_is_forbidden(client, pacs, image_resources):
    resources = [make_imaging_study(), *image_resources]
    response = post_resources(client, resources, name="plr", headers={"x-api-key": PLAIN_KEY})
    assert_outcome(response, "scope pacs", 403)


def test_bundle_values_reach_no_log_or_metric(client, directory):
    predict(client, make_resources())
    area = make_observation("area", make_quantity(int(MARKER), f"{MARKER}x"))
    request_id = post_resources(client, make_resources(area=[area])).headers["x-request-id"]
    wait_until(lambda: request_id in (directory / "log").read_text())

    output = (directory / "log").read_text() + client.get("/metrics").raise_for_status().text
    assert MARKER not in output
