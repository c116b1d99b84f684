"""Which value of a Bundle each feature gets. These tests need no server."""

import json
import random
from datetime import date
from math import inf

import pytest

from barocard import Card, load
from barocard_scoring.schema.columns import Feature
from barocard_service.api.fhir.decoding import BundleQuery, decode_bundle
from barocard_service.asgi.responses import HTTPError
from support.fhir import (
    AS_OF,
    CARD,
    LOINC,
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

FEATURES = Card.from_dict(CARD, "the card").features
AGE, SEX, WEIGHT, AREA, _ = FEATURES
HYPERTENSION_CODING = {"system": "http://snomed.info/sct", "code": "38341003"}
HYPERTENSION = {
    "name": "hypertension",
    "type": "category",
    "levels": ["no", "yes"],
    "codes": [HYPERTENSION_CODING],
}
BMI_FEATURES = [
    WEIGHT,
    Feature(name="height", type="number", unit="m"),
    Feature(name="bmi", type="number", unit="kg/m2", formula="weight / height ^ 2"),
]
RESULT_IDENTIFIER = {"identifier": [{"system": "urn:example:result", "value": "1"}]}
RECORD_NUMBER = {"system": MRN, "value": "1"}
INSURANCE_NUMBER = {"system": "urn:example:insurance", "value": "2"}
MR_TYPE = {"type": {"coding": [{"code": "MR"}]}}
CASES_AS_OF = "2026-12-31"


def decode(resources, features=(AREA,), as_of=AS_OF, max_age_days=365, **options):
    bundle = resources if isinstance(resources, dict) else make_bundle(resources)
    query = BundleQuery(features, max_age_days, date.fromisoformat(as_of), **options)
    return decode_bundle(json.dumps(bundle).encode(), query)


def read_value(resources, feature=AREA, **options):
    return decode(resources, [feature], **options).record[feature.name]


def assert_rejected(message, resources, *features, **options):
    with pytest.raises(HTTPError) as raised:
        decode(resources, features or [AREA], **options)
    assert raised.value.status == 422
    assert message in raised.value.errors[0]["cause"]


def make_concept(code, system=""):
    return {"coding": [{"system": system, "code": code}]}


def make_condition(clinical_status="active", verification_status="confirmed", **fields):
    return {
        "resourceType": "Condition",
        "subject": {"reference": "Patient/p1"},
        "code": {"coding": [HYPERTENSION_CODING]},
        "clinicalStatus": make_concept(clinical_status),
        "verificationStatus": make_concept(verification_status),
    } | fields


def make_outcome(severity, code):
    return {"resourceType": "OperationOutcome", "issue": [{"severity": severity, "code": code}]}


def omit_id(resource):
    return {name: value for name, value in resource.items() if name != "id"}


@pytest.fixture(scope="module")
def five_input_card(data):
    return load(data / "cases/five_input_card")


@pytest.fixture
def read_case(data):
    return lambda name: json.loads((data / f"cases/fhir_{name}.json").read_text())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("batch_mixed", [101, 96, 180, 90, 50]),
        ("batch_response", [100, 88, 210, 130, 38]),
        ("future_date", [100, 88, 210, 130, 38]),
        ("loinc_volumes", [101, 96, 180, 90, 50]),
        ("unit_text", [100, 88, 210, 130, 38]),
    ],
)
def test_bundle_of_record_system_gives_current_values(five_input_card, read_case, name, expected):
    record = decode(read_case(name), five_input_card.features, CASES_AS_OF).record
    assert list(record.values()) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [("first_page", "one page of a search"), ("stale_weight", "weight has no Observation within")],
)
def test_partial_or_old_bundle_is_rejected(five_input_card, read_case, name, message):
    assert_rejected(message, read_case(name), *five_input_card.features, as_of=CASES_AS_OF)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"link": [{"relation": "next"}]}, "one page"),
        ({"link": [{"relation": "Previous"}]}, "one page"),
        ({"entry": [{"response": {"outcome": make_outcome("error", "timeout")}}]}, "with an error"),
        ({"total": 2}, "one page"),
        (
            {"total": 1, "entry": [{"resource": make_patient(), "search": {"mode": "include"}}]},
            "one page",
        ),
        ({"entry": [{"response": {"status": "500 Internal Server Error"}}]}, "batch failed"),
        ({"entry": [{"request": {"method": "DELETE"}}]}, "superseded"),
        ({"entry": [{"resource": make_outcome("error", "timeout")}]}, "with an error"),
        ({"type": "history"}, "superseded"),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_incomplete_bundle_is_rejected(fields, message, is_nested):
    bundle = make_bundle([make_area(700)]) | {"type": "searchset"} | fields
    assert_rejected(message, [make_area(700), bundle] if is_nested else bundle)


def test_complete_search_with_incomplete_outcome_gives_note():
    bundle = make_bundle([make_area(700), make_outcome("warning", "incomplete")])
    inputs = decode(bundle | {"type": "searchset", "total": 1, "link": [{"relation": "self"}]})
    assert (inputs.record, inputs.is_final) == ({"area": 700}, True)
    assert inputs.notes == ["The record system reported that its results may be incomplete."]


def test_nesting_past_the_limit_is_too_large():
    bundle = make_bundle([make_area(700)])
    for _ in range(8):
        bundle = make_bundle([bundle])
    with pytest.raises(HTTPError) as raised:
        decode(bundle)
    assert raised.value.status == 413


@pytest.mark.parametrize(
    "subjects",
    [
        [{"display": "A"}, {"display": "B"}],
        [{"display": "A"}, {"reference": "Patient/p1"}],
        [{"reference": "Patient/p1", "display": "A"}, {"reference": "Patient/p2", "display": "A"}],
        [{"identifier": {"system": MRN, "value": "1"}}, {"reference": "Patient/p1"}],
        [{"identifier": {"system": MRN, "value": "1"}}, {"identifier": {"value": "2"}}],
    ],
)
def test_subjects_that_nothing_links_are_rejected(subjects):
    areas = [omit_id(make_area(700, subject=subject)) for subject in subjects]
    assert_rejected("more than one patient", areas)


@pytest.mark.parametrize(
    "subjects",
    [
        [{"display": "A"}, {"display": "a"}],
        [{"reference": "Patient/p1", "display": "A"}, {"reference": "Patient/p1", "display": "B"}],
        [{"reference": "Patient/p1", "identifier": {"value": "1"}}, {"identifier": {"value": "1"}}],
    ],
)
def test_linked_subjects_are_one_patient(subjects):
    assert read_value([omit_id(make_area(700, subject=subject)) for subject in subjects]) == 700


def test_same_relative_subject_on_two_servers_is_rejected():
    urls = [f"https://{host}.example/fhir/Observation/area" for host in "ab"]
    entries = [{"fullUrl": url, "resource": make_area(700)} for url in urls]
    assert_rejected("more than one patient", entries)


@pytest.mark.parametrize(
    "subject",
    [{"reference": "Group/1"}, {"type": "Group", "display": "A"}, {"reference": "urn:uuid:1"}],
)
def test_group_is_rejected(subject):
    group = {"fullUrl": "urn:uuid:1", "resource": {"resourceType": "Group"}}
    assert_rejected("not a Patient", [group, make_area(700, subject=subject)])


def list_patient_ids(identifiers, system):
    return decode([make_patient(identifier=identifiers)], []).subject.list_patient_ids(system)


@pytest.mark.parametrize(
    ("identifiers", "system", "expected"),
    [
        ([], MRN, ()),
        ([RECORD_NUMBER], "", ("1",)),
        ([RECORD_NUMBER, RECORD_NUMBER | {"value": "3"}], "", ("1", "3")),
        ([RECORD_NUMBER, INSURANCE_NUMBER | {"value": "1"}], "", ("1",)),
        ([INSURANCE_NUMBER, RECORD_NUMBER | MR_TYPE], "", ("1",)),
        ([INSURANCE_NUMBER, RECORD_NUMBER | {"type": {"text": "MRN"}}], "", ("1",)),
        ([INSURANCE_NUMBER | {"type": {"text": "Insurance"}}, RECORD_NUMBER], "", ("1",)),
        ([INSURANCE_NUMBER | MR_TYPE, RECORD_NUMBER], MRN, ("1",)),
    ],
)
def test_patient_ids_are_from_one_system(identifiers, system, expected):
    assert list_patient_ids(identifiers, system) == expected


@pytest.mark.parametrize(
    ("identifiers", "system"),
    [
        ([RECORD_NUMBER, INSURANCE_NUMBER], ""),
        ([RECORD_NUMBER | MR_TYPE, INSURANCE_NUMBER | MR_TYPE], ""),
        ([{"value": "1"}, {"value": "2"}], ""),
        ([INSURANCE_NUMBER | {"type": {"coding": [{"code": "MB"}]}}], ""),
        ([INSURANCE_NUMBER], MRN),
    ],
)
def test_unclear_patient_id_is_rejected(identifiers, system):
    with pytest.raises(HTTPError, match="PACS's"):
        list_patient_ids(identifiers, system)


def test_merged_patient_is_rejected():
    patient = make_patient(link=[{"type": "replaced-by", "other": {"reference": "Patient/p2"}}])
    assert_rejected("merged", [patient, make_area(700)])


def test_patient_included_by_two_searches_is_one_patient():
    patients = [make_patient(), make_patient(meta={"versionId": "2"})]
    assert read_value(patients, SEX) == "M"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"status": "entered-in-error"}, 300),
        ({}, {"status": "cancelled"}, 300),
        ({}, {"status": "corrected", "effectiveDateTime": "2026-02-15"}, 100),
        ({}, {"status": "corrected", "effectiveDateTime": "2025-06-01"}, 300),
        ({"status": "preliminary"}, {"effectiveDateTime": "2026-02-15"}, 100),
        ({"meta": {"versionId": "9"}}, {"meta": {"versionId": "10"}}, 100),
        ({"meta": {"lastUpdated": "2026-03-01"}}, {"meta": {"lastUpdated": "2026-03-02"}}, 100),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_superseded_version_never_counts(first, second, expected, order):
    versions = [make_area(700) | first, make_area(100) | second][::order]
    assert read_value([*versions, make_area(300, time="2026-01-01", id="older")]) == expected


@pytest.mark.parametrize(
    "to_entry",
    [
        lambda resource: {"fullUrl": "urn:uuid:1", "resource": omit_id(resource)},
        lambda resource: omit_id(resource) | {"identifier": [{"value": "1"}]},
        omit_id,
    ],
    ids=["fullUrl", "identifier", "content"],
)
def test_retraction_without_id_is_recognized(to_entry):
    versions = [make_area(700), make_area(700, status="entered-in-error")]
    assert_rejected("area is absent", list(map(to_entry, versions)))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        (RESULT_IDENTIFIER, RESULT_IDENTIFIER | {"effectiveDateTime": "2026-02-01"}),
        (RESULT_IDENTIFIER | {"id": "a"}, RESULT_IDENTIFIER),
        (RESULT_IDENTIFIER | {"id": "a"}, RESULT_IDENTIFIER | {"id": "b"}),
    ],
)
def test_retraction_under_another_url_is_recognized(first, second):
    area = omit_id(make_area(700))
    entries = [
        {"fullUrl": "urn:uuid:1", "resource": area | first},
        {"fullUrl": "urn:uuid:2", "resource": area | second | {"status": "entered-in-error"}},
    ]
    assert_rejected("area is absent", entries)


def test_measurements_with_distinct_ids_may_share_an_identifier():
    older = make_area(100, time="2026-02-01", id="older", status="corrected", **RESULT_IDENTIFIER)
    assert read_value([older, make_area(700, **RESULT_IDENTIFIER)]) == 700


def test_correction_with_new_id_wins_over_higher_version_id():
    original = make_area(100, meta={"versionId": "2"}, **RESULT_IDENTIFIER)
    correction = make_area(700, id="b", meta={"versionId": "1"}, status="corrected")
    assert read_value([original, correction | RESULT_IDENTIFIER]) == 700


def test_same_id_on_two_servers_is_two_resources():
    subject = {"identifier": {"system": MRN, "value": "1"}}
    areas = {
        "a": make_area(100, time="2026-02-01", status="corrected", subject=subject),
        "b": make_area(700, subject=subject),
    }
    entries = [
        {"fullUrl": f"https://{host}.example/Observation/area", "resource": area}
        for host, area in areas.items()
    ]
    assert read_value(entries) == 700


def test_observation_whose_focus_is_its_subject_counts():
    assert read_value([make_area(700, focus=[{"reference": "Patient/p1"}])]) == 700


def test_unordered_versions_with_different_times_are_rejected():
    assert_rejected("two versions", [make_area(700), make_area(100, time="2026-02-01")])


@pytest.mark.parametrize(
    ("time", "options"),
    [
        ("2025-03-01T00:00:00Z", {}),
        ("2026-03-01T23:59:00-08:00", {}),
        ("2012", {"as_of": "2012-12-31"}),
        ("1998", {"max_age_days": inf}),
        ("1998", {"feature": AREA.model_copy(update={"max_age_days": None})}),
    ],
)
def test_value_within_its_limit_is_used(time, options):
    assert read_value([make_area(700, time=time)], **options) == 700


@pytest.mark.parametrize(
    "area",
    [
        make_area(700, time="2025-02-28T23:59:59Z"),
        make_area(700, time="2025"),
        make_area(700, time=None, issued="1998-01-01T00:00:00Z"),
        make_area(700, time=None, effectivePeriod={"start": "1998"}),
        make_area(700, time=None, effectiveTiming={"event": ["1998-01-01"]}),
    ],
)
def test_value_that_may_be_past_its_limit_is_rejected(area):
    assert_rejected("area has no Observation within its limit of 365 days", [area])


def test_limit_of_feature_overrides_default():
    feature = AREA.model_copy(update={"max_age_days": 30})
    assert_rejected("30 days", [make_area(700, time="2026-01-01")], feature, max_age_days=inf)


def test_future_value_is_skipped_with_note():
    inputs = decode([make_area(700), make_area(100, time="2026-03-02T00:00:00+14:00", id="b")])
    assert inputs.record == {"area": 700}
    assert inputs.notes == ["area has an Observation after the scoring date, which was not used"]


def test_undated_value_is_used_with_note():
    inputs = decode([make_area(700, time=None)])
    assert (inputs.record, inputs.input_dates, inputs.is_final) == ({"area": 700}, {}, True)
    assert inputs.notes == ["area is from an Observation without a date, which may be old"]


def test_undated_imaging_study_is_used_with_note():
    inputs = decode([make_imaging_study()], [], needs_study=True)
    assert inputs.notes == ["the ImagingStudy has no date, and may be old"]


def test_age_is_as_of_request_and_not_of_observations():
    resources = [make_patient(birthDate="1950-01-01"), make_area(700, time="2012-06-01")]
    assert decode(resources, [AGE, AREA], max_age_days=inf).record == {"age": 76, "area": 700}


def test_old_observation_of_age_is_rejected_whatever_the_limit():
    age = make_observation("age", make_quantity(62, "a"), time="2012-06-01")
    assert_rejected("age has no Observation within", [age], AGE, max_age_days=inf)


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("46098-0", {"valueString": "Female"}),
        ("76689-9", {"valueCodeableConcept": make_concept("248152002")}),
    ],
)
def test_observation_of_sex_overrides_gender_at_any_age(code, value):
    sex = make_observation("sex", value, time="1990", code=make_concept(code, LOINC))
    assert read_value([make_patient(gender="male"), sex], SEX) == "F"


def test_birth_sex_extension_overrides_gender():
    url = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-birthsex"
    assert read_value([make_patient(extension=[{"url": url, "valueCode": "F"}])], SEX) == "F"


@pytest.mark.parametrize("system", [LOINC, "urn:oid:2.16.840.1.113883.6.1"])
def test_measured_weight_competes_with_weight_by_time(system):
    older = make_observation("weight", make_quantity(80, "kg"), time="2026-01-01")
    newer = make_observation("b", make_quantity(90, "kg"), code=make_concept("3141-9", system))
    assert read_value([older, newer], WEIGHT) == 90


def test_code_implied_by_name_yields_to_explicit_observation():
    feature = Feature(name="rvedv", type="number", unit="mL")
    explicit = make_observation("rvedv", make_quantity(180, "mL"), time="2026-01-01")
    implied = make_observation("b", make_quantity(150, "mL"), code=make_concept("8822-9", LOINC))
    assert read_value([explicit, implied], feature) == 180
    assert "matched by its name" in decode([implied], [feature]).notes[0]


@pytest.mark.parametrize(
    ("name", "unit", "quantity", "expected"),
    [
        ("x", "kcal", {"value": 2000, "code": "[Cal]"}, 2000),
        ("x", "bpm", {"value": 88, "unit": "beats/minute"}, 88),
        ("x", "kg", {"value": 154, "unit": "lbs"}, 69.85322498),
        ("x", "kg", {"value": 154, "code": "lb"}, 69.85322498),
        ("x", "mL", {"value": 180, "unit": "ML"}, 180),
        ("x", None, {"value": 38, "code": "{score}"}, 38),
        ("x", None, {"value": 38, "code": "g/g"}, 38),
        ("sodium", "mmol/L", {"value": 140, "code": "meq/L"}, 140),
    ],
)
def test_quantity_is_converted(name, unit, quantity, expected):
    observation = make_observation(name, {"valueQuantity": quantity})
    assert read_value([observation], Feature(name=name, type="number", unit=unit)) == expected


@pytest.mark.parametrize(
    ("unit", "quantity", "message"),
    [
        ("kcal", {"unit": "cal"}, "needs a UCUM unit"),
        ("L", {"unit": "ML"}, "needs a UCUM unit"),
        ("%", {}, "needs a UCUM unit"),
        ("mmol/L", {"code": "meq/L"}, "needs a UCUM unit"),
        (None, {"code": "%"}, "no unit to convert to"),
        (None, {"unit": "%"}, "no unit to convert to"),
        (None, {"code": "mg/g"}, "no unit to convert to"),
        (None, {"code": "10*3"}, "no unit to convert to"),
    ],
)
def test_ambiguous_unit_is_rejected(unit, quantity, message):
    observation = make_observation("x", {"valueQuantity": {"value": 38} | quantity})
    assert_rejected(message, [observation], Feature(name="x", type="number", unit=unit))


@pytest.mark.parametrize(
    "resources",
    [
        [make_condition(onsetDateTime="1998")],
        [make_condition("recurrence"), make_condition("resolved", onsetDateTime="2001")],
        [make_condition("resolved", abatementDateTime="2026-06-01")],
        [make_condition(), make_observation("hypertension", UNKNOWN)],
    ],
)
@pytest.mark.parametrize("levels", [["no", "yes"], ["0", "1"], ["false", "true"]])
def test_active_condition_means_yes(resources, levels):
    assert read_value(resources, Feature(**HYPERTENSION | {"levels": levels})) == levels[1]


def test_provisional_condition_is_not_final():
    assert not decode([make_condition("active", "provisional")], [Feature(**HYPERTENSION)]).is_final


@pytest.mark.parametrize(
    "resources",
    [
        [],
        [make_condition("active", "refuted")],
        [make_condition(verificationStatus={"coding": [{"code": "local"}, {"code": "refuted"}]})],
        [make_condition(onsetDateTime="2062")],
        [make_condition(id="c"), make_condition("active", "entered-in-error", id="c")],
    ],
)
def test_no_condition_means_no_only_with_absent_level(resources):
    assert_rejected("hypertension is absent", resources, Feature(**HYPERTENSION))
    assert read_value(resources, Feature(**HYPERTENSION, absent_level="no")) == "no"


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ([make_condition("resolved")], "not active"),
        ([make_condition(abatementDateTime="2020")], "not active"),
        ([make_condition("active", "differential")], "not active"),
        ([make_condition(verificationStatus={"text": "Ruled out"})], "not active"),
        ([make_observation("hypertension", {"valueBoolean": True}, time="2012")], "its limit"),
        ([make_condition(), make_observation("hypertension", {"valueBoolean": False})], "denies"),
        ([make_condition(subject={"reference": "Patient/p2"}), make_patient()], "one patient"),
    ],
)
def test_unclear_condition_is_rejected_despite_absent_level(resources, message):
    assert_rejected(message, resources, Feature(**HYPERTENSION, absent_level="no"))


@pytest.mark.parametrize(
    ("times", "expected_names"),
    [
        ({"weight": AS_OF, "height": AS_OF}, {"weight", "height"}),
        ({"bmi": AS_OF}, {"bmi"}),
        ({"bmi": AS_OF, "weight": AS_OF, "height": "1998"}, {"bmi", "weight"}),
        ({"bmi": "2026-01", "weight": AS_OF, "height": "2026-01"}, {"weight", "height"}),
    ],
)
def test_derived_feature_comes_from_its_inputs_or_itself(times, expected_names):
    quantities = {"weight": (81, "kg"), "height": (180, "cm"), "bmi": (25, "kg/m2")}
    resources = [
        make_observation(name, make_quantity(*quantities[name]), time)
        for name, time in times.items()
    ]
    assert decode(resources, BMI_FEATURES).record.keys() == expected_names


def test_derived_feature_names_its_missing_input():
    weight = make_observation("weight", make_quantity(81, "kg"))
    assert_rejected("height is absent", [weight], *BMI_FEATURES)


def test_only_valid_optional_features_are_added():
    inputs = decode(make_resources(area=[]), [AGE], optional_features=[WEIGHT, AREA])
    assert inputs.record.keys() == {"age", "weight"}
    assert inputs.input_references == []


def make_distractors(rng, index):
    """Return resources that must not change the record."""
    name, code = rng.choice([("area", "mm2"), ("weight", "kg")])
    other = make_observation(name, make_quantity(rng.randint(100, 200), code), id=f"other-{index}")
    other["effectiveDateTime"] = "2026-03-01T12:00:00Z"  # newer than the right value
    if rng.random() < 0.3:
        other = omit_id(other)
    return rng.choice(
        [
            [other | {"status": rng.choice(["entered-in-error", "cancelled", "registered"])}],
            [other, other | {"status": "entered-in-error"}],
            [
                other | {"id": f"corrected-{index}"},
                other
                | {
                    "id": f"corrected-{index}",
                    "status": "corrected",
                    "effectiveDateTime": "2026-01",
                },
            ],
            [other | {"effectiveDateTime": rng.choice(["2026-03-02", "2062", "2026-02", "1998"])}],
            [other | {"code": make_concept("2160-0", LOINC)}],
            [other | {"focus": [{"reference": "Patient/fetus"}]}],
            [make_condition()],
            [{"resourceType": "Practitioner", "id": "area"}],
        ]
    )


def nest_randomly(rng, resources, depth=1):
    if depth == 4 or len(resources) < 2:
        return make_bundle(resources)
    start, end = sorted(rng.sample(range(len(resources) + 1), 2))
    nested = nest_randomly(rng, resources[start:end], depth + rng.randint(1, 4 - depth))
    return make_bundle([*resources[:start], nested, *resources[end:]])


def make_equivalent_resources(rng):
    resources = make_resources()
    for index in range(rng.randint(0, 6)):
        resources += make_distractors(rng, index)
    return resources + rng.choices(resources, k=rng.randint(0, 4))


def test_reordering_nesting_repeating_and_distractors_never_change_the_record():
    rng = random.Random(0)
    for _ in range(500):
        resources = make_equivalent_resources(rng)
        rng.shuffle(resources)
        bundle = nest_randomly(rng, resources)
        assert decode(bundle, FEATURES).record == RECORD, bundle


def test_other_patient_or_partial_page_at_any_position_is_rejected():
    rng = random.Random(1)
    faults = [
        make_area(100, time="2026-02", id="b", subject={"reference": "Patient/p2"}),
        make_area(100, time="2026-02", id="b", subject={"display": "B"}),
        make_bundle([]) | {"link": [{"relation": "next"}]},
    ]
    for _ in range(200):
        resources = [*make_equivalent_resources(rng), rng.choice(faults)]
        rng.shuffle(resources)
        assert_rejected("the Bundle", nest_randomly(rng, resources), *FEATURES)
