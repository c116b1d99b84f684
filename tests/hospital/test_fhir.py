"""FHIR Bundles through a real server. `fhir.resources` validates every response."""

import json
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.operationoutcome import OperationOutcome

from barocard import Card, Registry
from support.cards import make_format_3_card, sum_decimals
from support.cli import ROOT
from support.fhir import (
    AS_OF,
    CARD,
    ESTIMATE,
    MRN,
    RECORD,
    UNKNOWN,
    make_area,
    make_bundle,
    make_imaging_study,
    make_observation,
    make_patient,
    make_quantity,
    make_resources,
)
from support.hospital import IMAGE_RECORD, MARKER, PATIENT_ID, PHANTOM_UID, PLAIN_KEY
from support.random_cards import LEVELS, VALID_NUMBERS, generate_card
from support.server import run_server, wait_until

pytestmark = pytest.mark.slow

FHIR_JSON = "application/fhir+json"
OLD_IDENTIFIER = {"value": PATIENT_ID, "use": "old"}
INSURANCE_IDENTIFIER = {"system": "urn:example:insurance", "value": PATIENT_ID}
OTHER_RECORD_NUMBER = {"system": MRN, "value": "B", "type": {"coding": [{"code": "MR"}]}}
EXPIRED_IDENTIFIER = {"value": PATIENT_ID, "period": {"end": "2020"}}


def make_model_resources(model, record):
    """Return one Observation for each feature of `model`, in the schema's own units."""
    codes = {"years": "a", "mm²": "mm2", "°": "deg", "g/m²": "g/m2", "m²": "m2", None: "1"}
    observations = []
    for feature in model.input_features:
        cell = record[feature.name]
        value = make_quantity(cell, codes.get(feature.unit, feature.unit))
        if feature.levels:
            value = {"valueCodeableConcept": {"coding": [{"code": cell}]}}
        observations.append(make_observation(feature.name, UNKNOWN if cell is None else value))
    return observations


def post_body(client, body, name="clinic", headers=None, as_of=AS_OF):
    headers = {"content-type": FHIR_JSON} | (headers or {})
    params = {} if as_of is None else {"as_of": as_of}
    response = client.post(
        f"/v1/models/{name}/predict", content=body, headers=headers, params=params
    )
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
        bounds = component.get("valueRange", {})
        numbers["interval"] = [bounds.get(end, {}).get("value") for end in ("low", "high")]
    for component in get_components(observation, "flag"):
        numbers["flag"] = component.get("valueBoolean")
    for code in ("probability", "baseline"):
        for component in get_components(observation, code):
            numbers[code] = component.get("valueQuantity", {}).get("value")
    numbers["band"] = next(
        (item["valueString"] for item in get_components(observation, "band")), None
    )
    numbers["risks"] = {
        component["code"]["coding"][1]["code"]: component.get("valueQuantity", {}).get("value")
        for component in get_components(observation, "risks")
    } or None
    numbers["derived"] = {
        component["code"]["text"]: component.get("valueQuantity", {}).get("value")
        for component in get_components(observation, "derived")
    } or None
    numbers["contributions"] = [
        (component["code"]["text"], component.get("valueQuantity", {}).get("value"))
        for component in get_components(observation, "contribution")
    ]
    return numbers


def predict_plain(client, name, body):
    response = client.post(f"/v1/models/{name}/predict", json=body).raise_for_status()
    (prediction,) = response.json()["predictions"]
    names = ["estimate", "interval", "flag", "probability", "baseline", "band", "risks", "derived"]
    contributions = [(item["rule"], item["points"]) for item in prediction["contributions"]]
    return {name: prediction.get(name) for name in names} | {"contributions": contributions}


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


@pytest.mark.parametrize("name", ["mpap", "regscore", "ics"])
def test_stored_card_equals_plain_json(client, registry, name):
    model, rng = registry.load(name), random.Random(0)
    for _ in range(5):
        record = {key: None if rng.random() < 0.2 else cell for key, cell in IMAGE_RECORD.items()}
        observation = predict(client, make_model_resources(model, record), name=name)
        assert to_plain_numbers(observation) == predict_plain(client, name, {"records": [record]})


@pytest.mark.parametrize("seed", range(8))
def test_random_card_equals_plain_json(client, registry, seed):
    card, name, rng = generate_card(seed), f"random-{seed}", random.Random(seed)
    card = card.model_copy(update={"checks": ()})
    registry.promote(registry.publish(card, name))
    wait_until(lambda: client.get(f"/v1/models/{name}").is_success)
    positive_numbers = [number for number in VALID_NUMBERS if number > 0]
    for unknown_name in (None, "a", "b"):
        record = {key: rng.choice(positive_numbers) for key in "ab"} | {"kind": rng.choice(LEVELS)}
        record = {key: None if key == unknown_name else cell for key, cell in record.items()}
        observation = predict(client, make_model_resources(card, record), name=name)
        assert to_plain_numbers(observation) == predict_plain(client, name, {"records": [record]})


def test_documented_bundle_gives_documented_estimate(client, registry):
    page = (ROOT / "docs/hospital.md").read_text(encoding="utf-8")
    body = re.search(r"<<'END'\n(.*?)\nEND", page, re.DOTALL)[1]
    registry.promote(registry.publish("bundled:mpap-cmr", "mpap-cmr"))
    wait_until(lambda: client.get("/v1/models/mpap-cmr").is_success)
    observation = post_body(client, body, name="mpap-cmr").json()["entry"][0]["resource"]
    assert f'"valueQuantity": {json.dumps(observation["valueQuantity"])}' in page


def test_derived_value_replaces_its_inputs(client, registry):
    features = [
        {"name": "weight", "type": "number", "unit": "kg"},
        {"name": "height", "type": "number", "unit": "m"},
        {"name": "bmi", "type": "number", "unit": "kg/m2", "formula": "weight / height ^ 2"},
    ]
    card = make_format_3_card(features, [{"feature": "bmi", "slope": 1}], 0)
    registry.promote(registry.publish(card, "bmi"))
    wait_until(lambda: client.get("/v1/models/bmi").is_success)
    observation = predict(client, [make_observation("bmi", make_quantity(25, "kg/m2"))], name="bmi")
    assert observation["valueQuantity"]["value"] == 25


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
def test_age_is_completed_years_on_scoring_date(client, birth_date, points):
    assert get_estimate(client, patient=[make_patient(birthDate=birth_date)]) == ESTIMATE + points


def test_response_has_scoring_date_and_input_dates(client):
    observation = predict(client, make_resources(area=[make_area(700, time="2025-11")]))
    components = get_components(observation, "input-date")
    dates = {item["code"]["text"]: item["valueDateTime"] for item in components}
    assert dates == {"weight": "2026-03-01", "area": "2025-11", "effusion": "2026-03-01"}
    assert observation["effectiveDateTime"] == AS_OF


def test_request_without_as_of_is_scored_as_of_today(client):
    now = datetime.now(UTC)
    past, future = ((now + timedelta(hours=hours)).isoformat() for hours in (-1, 1))
    resources = [item | {"effectiveDateTime": past} for item in make_resources()[1:]]
    resources += [make_patient(), make_area(100, time=future, id="future")]
    observation = predict(client, resources, as_of=None)
    assert observation["valueQuantity"]["value"] == ESTIMATE + 1  # the patient is now over 60


@pytest.mark.parametrize("as_of", ["", "2026", "20260301", "2026-02-30", MARKER])
def test_invalid_as_of_is_bad_request(client, as_of):
    assert_outcome(post_resources(client, make_resources(), as_of=as_of), "YYYY-MM-DD", 400)


def test_old_value_is_rejected_without_its_date(client):
    response = post_resources(client, make_resources(area=[make_area(700, time="1998-07-31")]))
    assert_outcome(response, "area has no Observation within its limit of 365 days")
    assert "1998" not in response.text


def test_operator_sets_default_age_limit(tmp_path):
    registry = Registry(tmp_path / "registry")
    registry.promote(registry.publish(Card.from_dict(CARD, "the card"), "clinic"))
    with run_server(tmp_path, registry, BAROCARD_FHIR_MAX_AGE_DAYS="30") as client:
        response = post_resources(client, make_resources(area=[make_area(700, time="2026-01-01")]))
    assert_outcome(response, "limit of 30 days")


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
    other = other | {"id": "other"}
    assert get_estimate(client, area=[make_area(700), other][::order]) == ESTIMATE


def test_correction_issued_later_wins(client):
    correction = make_area(700, status="corrected", issued="2026-03-03T00:00:00Z")
    original = make_area(100, id="original", issued="2026-03-02T00:00:00Z")
    assert get_estimate(client, area=[correction, original]) == ESTIMATE


def test_component_of_panel_matches(client):
    area = make_area(700)
    component = {key: area[key] for key in ("code", "valueQuantity")}
    panel = make_observation("panel", {}, component=[component])
    assert get_estimate(client, area=[panel]) == ESTIMATE


def test_preliminary_observation_makes_estimate_preliminary(client):
    observation = predict(client, make_resources(area=[make_area(700, status="preliminary")]))
    assert observation["status"] == "preliminary"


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


def test_only_version_that_was_later_retracted_is_absent(client):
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
        ([make_area(700), make_area(100, id="b")], "which is the newest"),
        ([make_area(700), make_area(100, time="2026-03-01", id="b")], "which is the newest"),
        ([make_area(700), make_area(100, time=None, id="b")], "which is the newest"),
        ([make_observation("area", make_quantity(700, "mm2", comparator=">"))], "comparator"),
        ([make_observation("area", make_quantity(700, "cm"))], "converts to mm2"),
        ([make_observation("area", make_quantity(700, MARKER + "x"))], "converts to mm2"),
        ([make_observation("area", {"valueInteger": 700})], "converts to mm2"),
        ([make_observation("area", {"valueQuantity": {"value": 7, "unit": "square cm"}})], "UCUM"),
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
        ([make_patient(birthDate="2026-06-01")], "after the scoring date"),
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
    assert get_components(observation, "patient-check")[0]["valueString"] == "matched"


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
        (
            [
                make_imaging_study(),
                make_patient(identifier=[INSURANCE_IDENTIFIER, OTHER_RECORD_NUMBER]),
            ],
            422,
            "not match",
        ),
        (
            [make_imaging_study(), make_patient(identifier=[INSURANCE_IDENTIFIER, {"value": "B"}])],
            422,
            "BAROCARD_DICOMWEB_PATIENT_ID_SYSTEM",
        ),
        ([make_imaging_study()], 422, "named patient"),
        ([make_imaging_study(), make_patient(identifier=[])], 422, "named patient"),
        ([make_imaging_study(), make_patient(identifier=[OLD_IDENTIFIER])], 422, "named patient"),
        (
            [make_imaging_study(), make_patient(identifier=[OLD_IDENTIFIER, {"value": "B"}])],
            422,
            "not match",
        ),
        (
            [make_imaging_study(), make_patient(identifier=[EXPIRED_IDENTIFIER, {"value": "B"}])],
            422,
            "not match",
        ),
        (
            [make_imaging_study(subject={"identifier": {"value": PATIENT_ID}})],
            422,
            "more than one patient",
        ),
        ([make_imaging_study(started="2012-01-01"), make_patient()], 422, "limit of 365 days"),
        ([make_imaging_study(started="2062-01-01"), make_patient()], 422, "in the future"),
    ],
)
def test_unusable_imaging_study_is_rejected(
    client, pacs, image_resources, resources, status, message
):
    response = post_resources(client, [*resources, *image_resources], name="plr")
    assert_outcome(response, message, status)


def test_operator_sets_system_of_patient_id(tmp_path, registry, pacs, image_resources):
    variables = {"BAROCARD_DICOMWEB_URL": pacs.url, "BAROCARD_DICOMWEB_PATIENT_ID_SYSTEM": MRN}
    patient = make_patient(identifier=[INSURANCE_IDENTIFIER])
    resources = [make_imaging_study(), patient, *image_resources]
    with run_server(tmp_path, registry, BAROCARD_DECODERS="1", **variables) as client:
        response = post_resources(client, resources, name="plr")
    assert_outcome(response, f"no current identifier in the PACS's system {MRN}")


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
    assert AS_OF not in output
