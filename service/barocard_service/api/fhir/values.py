"""The conversion of a FHIR value to the JSON cell that a plain request would have."""

from collections.abc import Sequence
from datetime import date

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.demographics import count_completed_years, is_sex_feature, parse_sex
from barocard_scoring.utils.name_matching import casefold_text
from barocard_service.api.fhir.codes import is_monovalent_ion
from barocard_service.api.fhir.dates import parse_time_span
from barocard_service.api.fhir.resources import (
    UCUM_SYSTEM,
    Measurement,
    Quantity,
    make_content_error,
)
from barocard_service.api.fhir.ucum import (
    MAX_CODE_LENGTH,
    convert_value,
    find_ucum_code,
    is_ucum_code,
)

type Cell = float | str | None

# In UCUM, ML is a megaliter and Mg a megagram, which no one who writes them as text means.
MAX_TEXT_UNIT_FACTOR = 100_000

_AMBIGUOUS_UNIT_TEXTS = {"cal"}  # often written for kcal
_BOOLEAN_SPELLINGS = {True: ["true", "yes", "y"], False: ["false", "no", "n"]}


def read_cell(measurement: Measurement, feature: Feature, path: str) -> Cell:
    """Return the value of `feature`, or None if it is unknown. Errors name the resource `path`."""
    quantity = measurement.value_quantity
    if measurement.value_integer is not None:
        quantity = Quantity(value=measurement.value_integer)
    if quantity and quantity.comparator:
        raise make_content_error(f"{feature.name} has a comparator, so its value is a bound", path)

    number = quantity.value if quantity else None
    spellings = _list_spellings(measurement, number)
    if measurement.data_absent_reason:
        if spellings:
            raise make_content_error(f"{feature.name} has a value and a dataAbsentReason", path)
        return None

    if feature.type == "category":
        return _read_level(spellings, feature, path)
    if quantity is None or number is None:
        cause = f"{feature.name} needs a valueQuantity, a valueInteger or a dataAbsentReason"
        raise make_content_error(cause, path)
    return _convert_to_schema_unit(number, quantity, feature, path)


def read_sex(gender: str, feature: Feature, path: str) -> Cell:
    """Return the level for `Patient.gender`."""
    if gender == "unknown":
        return None
    levels = _match_levels([gender], feature)
    if len(levels) != 1:
        cause = f"Patient.gender matches no level of {feature.name}: send it as an Observation"
        raise make_content_error(cause, path)
    return levels[0]


def find_yes_level(feature: Feature) -> str | None:
    """Return the level that means yes, if `feature` has one for yes and one for no."""
    if feature.type != "category":
        return None
    yes_levels, no_levels = (
        _match_levels(_BOOLEAN_SPELLINGS[key], feature) for key in (True, False)
    )
    return yes_levels[0] if len(yes_levels) == len(no_levels) == 1 else None


def read_age(birth_date: str, on_date: date, feature: Feature, path: str) -> Cell:
    """Return the age on `on_date` in completed years, or in the feature's own unit of time."""
    birth_span = parse_time_span(birth_date, path)
    birth_dates = birth_span.start.date(), birth_span.end.date()
    if birth_dates[0] > on_date:
        raise make_content_error("Patient.birthDate is after the scoring date", path)

    unit_code = find_ucum_code(feature.unit or "a")
    ages: set[float | None]
    if unit_code == "a":
        ages = {count_completed_years(birth, on_date) for birth in birth_dates}
    else:
        day_counts = ((on_date - birth).days for birth in birth_dates)
        ages = {convert_value(day_count, "d", unit_code or "") for day_count in day_counts}

    if len(ages) > 1 or None in ages or feature.type == "category":
        cause = f"Patient.birthDate does not determine {feature.name}: send it as an Observation"
        raise make_content_error(cause, path)
    return ages.pop()


def _convert_to_schema_unit(
    number: float, quantity: Quantity, feature: Feature, path: str
) -> float:
    target_code = find_ucum_code(feature.unit)
    is_coded = bool(quantity.code) and quantity.system in (UCUM_SYSTEM, "")
    unit = quantity.code if is_coded else (quantity.unit or quantity.code or "1")
    if unit in (feature.unit, target_code):
        return number
    if not is_coded and casefold_text(unit) == casefold_text(feature.unit or ""):
        return number

    # Some systems put a spelling such as mmHg in the code.
    source_code = unit if is_coded and is_ucum_code(unit) else _read_unit_text(unit, target_code)
    if source_code and target_code:
        # Without a unit, the training table may have had 38% as 38 or as 0.38.
        if not feature.unit and convert_value(1, source_code, target_code) not in (1, None):
            cause = f"{feature.name} has no unit to convert to: send it with the UCUM code 1"
            raise make_content_error(cause, path)
        codes = source_code, target_code
        if "eq" in source_code + target_code and is_monovalent_ion(feature):
            codes = source_code.replace("eq", "mol"), target_code.replace("eq", "mol")
        if (converted := convert_value(number, *codes)) is not None:
            return converted
    raise make_content_error(
        f"{feature.name} needs a UCUM unit that converts to {target_code or feature.unit}", path
    )


def _read_unit_text(text: str, target_code: str | None) -> str | None:
    """Return the UCUM code of `Quantity.unit`, unless its writer may have meant another unit."""
    if text in _AMBIGUOUS_UNIT_TEXTS or len(text) > MAX_CODE_LENGTH:
        return None
    code = find_ucum_code(text)
    if code == "1":  # a number without a unit may be in the feature's: 38 for 38%
        return code if target_code == "1" else None
    factor = convert_value(1, code or "", target_code or "")
    return None if factor and abs(factor) > MAX_TEXT_UNIT_FACTOR else code


def _list_spellings(measurement: Measurement, number: float | None) -> list[str]:
    """List each text that could name the measurement's value as a level."""
    spellings = [] if number is None else [str(number)]
    if concept := measurement.value_codeable_concept:
        for coding in concept.coding:
            spellings += [coding.code, coding.display]
        spellings.append(concept.text)
    if measurement.value_boolean is not None:
        spellings += _BOOLEAN_SPELLINGS[measurement.value_boolean]
    if measurement.value_string:
        spellings.append(measurement.value_string)
    return list(filter(None, spellings))


def _read_level(spellings: list[str], feature: Feature, path: str) -> Cell:
    levels = _match_levels(spellings, feature)
    if len(levels) == 1:
        return levels[0]
    if not levels and any(map(feature.is_unknown_code, spellings)):
        return None
    raise make_content_error(f"{feature.name} must be {feature.valid_values_text}", path)


def _match_levels(spellings: Sequence[str], feature: Feature) -> list[str]:
    indices = {index for spelling in spellings for index in feature.level_index.find(spelling)}
    levels = {feature.levels[index] for index in indices}
    if is_sex_feature(feature):
        sexes = set(map(parse_sex, spellings)) - {None}
        levels.update(level for level in feature.levels if parse_sex(level) in sexes)
    return list(levels)
