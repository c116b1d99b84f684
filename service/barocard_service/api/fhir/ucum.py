"""Conversion between UCUM units, in exact fractions.

ucumvert parses a code and ships UCUM's table of definitions. Its mapping to pint is not used, since
that misreads some units, such as `[Cal]` by a factor of 1,000.
"""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from ucumvert import get_ucum_parser, xml_util

from barocard_scoring.schema.units import to_ucum_spelling

MAX_CODE_LENGTH = 64
# Fewer digits than a float has, so that 6.72 cm2 is exactly 672 mm2, where a card may have a cut.
SIGNIFICANT_DIGITS = 13
# UCUM defines each as the same pure number, but their ratio depends on the substance.
COUNT_CODES = {"mol", "eq", "osm"}

_STANDALONE_ANNOTATION = re.compile(r"(?<![^./(])\{[^{}]*\}")
_LARGE_EXPONENT = re.compile(r"[^\d./(]\d{3}")

_PARSER = get_ucum_parser()
_DEFINITIONS = {unit.code_cs: unit for unit in xml_util.get_units_with_full_definition()}
_PREFIX_FACTORS = {
    prefix.get("Code"): Fraction(prefix.find("{*}value").get("value"))
    for prefix in xml_util.root.findall("{*}prefix")
}


class _Unit(NamedTuple):
    """A value in this unit is (value + offset) × factor in base units."""

    factor: Fraction
    exponents: dict[str, int]
    """The nonzero exponent of each base unit."""
    offset: Fraction = Fraction(0)

    def multiply(self, other: _Unit) -> _Unit:
        bases = self.exponents.keys() | other.exponents.keys()
        sums = {base: self.exponents.get(base, 0) + other.exponents.get(base, 0) for base in bases}
        return _Unit(self.factor * other.factor, {base: sums[base] for base in bases if sums[base]})

    def raise_to(self, power: int) -> _Unit:
        exponents = {base: exponent * power for base, exponent in self.exponents.items()}
        return _Unit(self.factor**power, exponents)


_TEMPERATURE_SCALES = {
    "Cel": _Unit(Fraction(1), {"K": 1}, Fraction("273.15")),
    "[degF]": _Unit(Fraction(5, 9), {"K": 1}, Fraction("459.67")),
}


def is_ucum_code(code: str) -> bool:
    """Return whether `code` is valid UCUM."""
    return _parse_code(code) is not None


@lru_cache
def find_ucum_code(unit_text: str | None) -> str | None:
    """Return the UCUM code of a unit as people spell it, such as mm2 for mm², or else None."""
    code = to_ucum_spelling(unit_text or "1")
    return code if is_ucum_code(code) else None


def convert_value(value: float, source_code: str, target_code: str) -> float | None:
    """Convert `value` between two UCUM units. Return None if they are not commensurable."""
    source, target = _parse_code(source_code), _parse_code(target_code)
    if source is None or target is None or source.exponents != target.exponents:
        return None
    # A ratio of moles is not one of masses, nor a percentage: an HbA1c of 53 mmol/mol is 7%.
    if not source.exponents and ("mol" in source_code) != ("mol" in target_code):
        return None
    if source == target:
        return value
    try:
        base_value = (Fraction(str(value)) + source.offset) * source.factor
        return float(f"{float(base_value / target.factor - target.offset):.{SIGNIFICANT_DIGITS}g}")
    except OverflowError:
        return None


def _parse_code(code: str) -> _Unit | None:
    """Return the unit that `code` stands for, or None if it is not valid UCUM."""
    if len(code) > MAX_CODE_LENGTH or _LARGE_EXPONENT.search(code):
        return None
    return _TEMPERATURE_SCALES.get(code) or _parse_short_code(code)


@lru_cache(maxsize=1024)
def _parse_short_code(code: str) -> _Unit | None:
    try:
        return _evaluate_code(code)
    except Exception:  # lark raises several kinds, and each quotes the code
        return None


def _evaluate_code(code: str) -> _Unit:
    # With the 1, a leading solidus inverts only the next unit.
    code = _STANDALONE_ANNOTATION.sub("1", f"1{code}" if code.startswith("/") else code)
    return _evaluate_node(_PARSER.parse(code))


def _evaluate_node(node: Any) -> _Unit:
    """Evaluate a node of the parse tree, whose `data` names a rule of UCUM's grammar."""
    match node.data, node.children:
        case "simple_unit", [prefix, atom]:
            return _Unit(_PREFIX_FACTORS[prefix], {}).multiply(_evaluate_atom(str(atom)))
        case "simple_unit", [atom]:
            return _Unit(Fraction(atom), {}) if atom.isdecimal() else _evaluate_atom(str(atom))
        case "annotatable", [unit, exponent]:
            return _evaluate_node(unit).raise_to(int(exponent))
        case "term", [left, operator, right]:
            power = -1 if operator == "/" else 1
            return _evaluate_node(left).multiply(_evaluate_node(right).raise_to(power))
        case "main_term", [_, divisor]:
            return _evaluate_node(divisor).raise_to(-1)
    return _evaluate_node(node.children[0])  # a whole term, or a unit with an annotation


@lru_cache
def _evaluate_atom(atom: str) -> _Unit:
    definition = _DEFINITIONS.get(atom)
    if definition is None or definition.is_special or atom in COUNT_CODES:
        return _Unit(Fraction(1), {atom: 1})
    # An arbitrary unit such as [iU], or a field of view such as [HPF], converts to no other.
    if definition.defining_unit == "1" and definition.class_ != "dimless":
        return _Unit(Fraction(1), {atom: 1})
    factor = _Unit(Fraction(definition.conversion_factor), {})
    return factor.multiply(_evaluate_code(definition.defining_unit))
