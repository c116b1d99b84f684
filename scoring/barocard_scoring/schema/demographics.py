"""The features that are a patient's age and sex, which FHIR and DICOM state in their own way."""

from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from typing import Literal

from barocard_scoring.schema.columns import Feature
from barocard_scoring.utils.name_matching import normalize_level, normalize_name

LOINC_SYSTEM = "http://loinc.org"
AGE_CODE = "30525-0"
SEX_CODE = "46098-0"
SEX_AT_BIRTH_CODE = "76689-9"

type Sex = Literal["female", "male"]

# Words, then the codes of SNOMED CT and of LOINC's answer list.
_SPELLINGS_BY_SEX: dict[Sex, list[str]] = {
    "female": ["female", "f", "woman", "248152002", "la3-6"],
    "male": ["male", "m", "man", "248153007", "la2-8"],
}
_normalize_feature_name = lru_cache(maxsize=1024)(normalize_name)  # each FHIR request repeats it


def is_age_feature(feature: Feature) -> bool:
    """Return whether `feature` is named age or age_years, or has LOINC's code for age."""
    return _has_name_or_code(feature, ["age", "age_years"], [AGE_CODE])


def is_sex_feature(feature: Feature) -> bool:
    """Return whether `feature` is named sex or gender, or has one of LOINC's codes for sex."""
    return _has_name_or_code(feature, ["sex", "gender"], [SEX_CODE, SEX_AT_BIRTH_CODE])


def parse_sex(text: str) -> Sex | None:
    """Return the sex that a level, a FHIR code or DICOM's PatientSex names, if any."""
    key = normalize_level(text)
    return next((sex for sex, spellings in _SPELLINGS_BY_SEX.items() if key in spellings), None)


def count_completed_years(birth_date: date, on_date: date) -> int:
    """Return the age on `on_date`, in whole years."""
    is_before_birthday = (on_date.month, on_date.day) < (birth_date.month, birth_date.day)
    return on_date.year - birth_date.year - is_before_birthday


def _has_name_or_code(feature: Feature, names: Iterable[str], loinc_codes: Iterable[str]) -> bool:
    codes = {coding.code for coding in feature.codes if coding.system == LOINC_SYSTEM}
    return _normalize_feature_name(feature.name) in names or not codes.isdisjoint(loinc_codes)
