"""A synthetic card, and FHIR resources for it."""

from support.hospital import MARKER, PATIENT_ID, PHANTOM_UID

AS_OF = "2026-03-01"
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


def make_imaging_study(study_uid=PHANTOM_UID, **fields):
    return {
        "resourceType": "ImagingStudy",
        "id": "mri",
        "status": "available",
        "subject": {"reference": "Patient/p1"},
        "identifier": [{"system": "urn:dicom:uid", "value": f"urn:oid:{study_uid}"}],
    } | fields
