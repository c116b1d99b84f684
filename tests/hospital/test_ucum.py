"""Unit conversion, against the factors that UCUM defines."""

import pytest
from ucumvert import xml_util

from barocard_scoring.schema.units import get_seconds_per_unit
from barocard_service.api.fhir.ucum import COUNT_CODES, convert_value, find_ucum_code


@pytest.mark.parametrize(
    ("value", "code", "schema_unit", "expected"),
    [
        (6.72, "cm2", "mm²", 672),
        (154, "[lb_av]", "kg", 69.85322498),
        (70, "[in_i]", "cm", 177.8),
        (98.6, "[degF]", "°C", 37),
        (0.45, "1", "%", 45),
        (45, "%", None, 0.45),
        (7, "{score}", None, 7),
        (7, "{score}", "points", 7),
        (72, "{beats}/min", "bpm", 72),
        (1.2, "Hz", "/min", 72),
        (18, "mo", "years", 1.5),
        (0.25, "L", "mL", 250),
        (0.45, "L/L", "%", 45),
        (0.053, "mol/mol", "mmol/mol", 53),
        (2.5, "cm[Hg]", "mmHg", 25),
        (3, "[IU]/mL", "IU/L", 3000),
        (3, "m[IU]/mL", "IU/L", 3),
        (0.08, "mmol/L", "µmol/L", 80),
        (250, "10*3/uL", "10^9/L", 250),
        (25, "kg/m2", "kg/m^2", 25),
        (2000, "[Cal]", "kcal", 2000),
        (2000, "kcal", "Cal", 2000),
        (12, "g%", "g/L", 120),
        (1, "[rd_br]", "[ft_br]", 16.5),
        (2, "/s/m2", "/min/m2", 120),
        (310.15, "K", "°F", 98.6),
        (60, "mL/min/{1.73_m2}", "mL/min/1.73 m²", 60),
    ],
)
def test_convert_value_gives_exact_decimal(value, code, schema_unit, expected):
    assert convert_value(value, code, find_ucum_code(schema_unit)) == expected


@pytest.mark.parametrize(
    ("value", "code", "schema_unit", "expected"),
    [(13.3322, "kPa", "mmHg", 100), (3.14159, "rad", "°", 180), (80, "dyn.s/cm5", "WU", 1)],
)
def test_convert_value_is_close_to_definition(value, code, schema_unit, expected):
    converted = convert_value(value, code, find_ucum_code(schema_unit))
    assert converted == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("code", "schema_unit"),
    [
        ("cm", "mm²"),
        ("deg", "%"),
        ("deg", None),
        ("1", "°"),
        ("mg/dL", "mmol/L"),
        ("mmol/L", "/L"),
        ("meq/L", "mmol/L"),
        ("mmol/mol", "%"),
        ("mg/g", "mmol/mol"),
        ("/[HPF]", None),
        ("[pH]", "mol/L"),
        ("Cel/h", "K/h"),
        ("[IU]/L", "/L"),
        ("[IU]/L", "[arb'U]/L"),
        ("lb", "kg"),
        ("", "kg"),
        ("10*999999999", None),
        ("/0", None),
        ("g." * 40 + "g", "kg"),
    ],
)
def test_convert_value_incommensurable_or_invalid_unit_gives_none(code, schema_unit):
    assert convert_value(1.0, code, find_ucum_code(schema_unit)) is None


def test_find_ucum_code_free_text_gives_none():
    assert find_ucum_code("packs a week") is None


def test_convert_value_follows_every_ucum_definition():
    definitions = [
        unit
        for unit in xml_util.get_units_with_full_definition()
        if not unit.is_special and unit.defining_unit != "1" and unit.code_cs not in COUNT_CODES
    ]
    factors = {
        unit.code_cs: convert_value(1, unit.code_cs, unit.defining_unit) for unit in definitions
    }
    expected = {unit.code_cs: float(unit.conversion_factor) for unit in definitions}
    assert len(expected) > 200
    assert factors == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("unit", ["y", "years", "month", "mo", "weeks", "d", "hr", "min", "msec"])
def test_tables_and_fhir_agree_on_unit_of_time(unit):
    assert get_seconds_per_unit(unit) == convert_value(1, find_ucum_code(unit), "s") > 0
