"""The codes by which an Observation or a Condition matches a feature."""

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.demographics import (
    AGE_CODE,
    LOINC_SYSTEM,
    SEX_AT_BIRTH_CODE,
    SEX_CODE,
    is_age_feature,
    is_sex_feature,
)
from barocard_scoring.utils.name_matching import normalize_name
from barocard_service.api.fhir.resources import CodeableConcept

FEATURE_SYSTEM = "urn:barocard:feature"

type CodeKey = tuple[str, str]
"""A system and a code."""

_SYSTEMS_BY_OID = {
    "urn:oid:2.16.840.1.113883.6.1": LOINC_SYSTEM,
    "urn:oid:2.16.840.1.113883.6.96": "http://snomed.info/sct",
}
# LOINC's codes of the same quantity by a stated method, which also supply the general code.
_SPECIFIC_CODES = {
    "29463-7": ["3141-9"],  # body weight: measured
    "8302-2": ["3137-7", "8306-3", "8308-9"],  # body height: measured, lying, standing
    "8867-4": ["8889-8"],  # heart rate: by pulse oximetry
    SEX_CODE: [SEX_AT_BIRTH_CODE],
}
# The abbreviations that have one meaning. They give a code to a feature that declares none.
_CODES_BY_NAME = {"lvedv": "8821-1", "rvedv": "8822-9", "lvesv": "8823-7", "rvesv": "8824-5"}
# Ions of one charge, by name and by their codes in serum and in blood.
_MONOVALENT_IONS = {
    "sodium": ["2951-2", "2947-0"],
    "potassium": ["2823-3", "6298-4"],
    "chloride": ["2075-0", "2069-3"],
    "bicarbonate": ["1963-8", "1959-6"],
}


def list_concept_keys(concept: CodeableConcept) -> set[CodeKey]:
    """Return the codes of a resource, with each system as its URL."""
    return {
        (_SYSTEMS_BY_OID.get(coding.system, coding.system), coding.code)
        for coding in concept.coding
    }


def list_feature_keys(feature: Feature) -> list[CodeKey]:
    """List the codes that `feature` declares, their more specific forms, and its own name."""
    keys = [(_SYSTEMS_BY_OID.get(item.system, item.system), item.code) for item in feature.codes]
    if is_age_feature(feature):
        keys.append((LOINC_SYSTEM, AGE_CODE))
    if is_sex_feature(feature):
        keys.append((LOINC_SYSTEM, SEX_CODE))
    specific_keys = [
        (LOINC_SYSTEM, specific_code)
        for system, code in keys
        if system == LOINC_SYSTEM
        for specific_code in _SPECIFIC_CODES.get(code, ())
    ]
    return list(dict.fromkeys([*keys, *specific_keys, (FEATURE_SYSTEM, feature.name)]))


def find_implied_key(feature: Feature) -> CodeKey | None:
    """Return the code that the name of a feature without `codes` implies, if any."""
    code = None if feature.codes else _CODES_BY_NAME.get(normalize_name(feature.name))
    return (LOINC_SYSTEM, code) if code else None


def is_monovalent_ion(feature: Feature) -> bool:
    """Return whether an equivalent of `feature` is known to be a mole."""
    feature_codes = {coding.code for coding in feature.codes if coding.system == LOINC_SYSTEM}
    return normalize_name(feature.name) in _MONOVALENT_IONS or any(
        feature_codes.intersection(codes) for codes in _MONOVALENT_IONS.values()
    )
