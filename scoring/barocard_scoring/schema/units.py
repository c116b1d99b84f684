"""The spellings of units, and units that follow a number in a cell, as in `45%` or `12 mmHg`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from statistics import median
from typing import NamedTuple

from barocard_scoring.utils.name_matching import casefold_text, normalize_text
from barocard_scoring.utils.number_text import parse_number

PERCENT = "%"
DURATION_UNIT = "days"
SECONDS_PER_DAY = 86_400
SECONDS_PER_YEAR = 365.25 * SECONDS_PER_DAY
# With fewer distinct numbers, cells such as 2A and 3A are more likely to be levels.
MIN_DISTINCT_QUANTITIES = 11

_MAX_LOW_PERCENTAGE = 5

# How people spell a unit, by its UCUM code. Tables and FHIR both read units through this.
_SPELLINGS_BY_CODE = {
    "1": ["point", "points", "score", "ratio"],
    "%": ["percent"],
    "deg": ["°", "degree", "degrees"],
    "Cel": ["°C"],
    "[degF]": ["°F"],
    "mm[Hg]": ["mmHg", "mmhg"],
    "cm[H2O]": ["cmH2O"],
    "[wood'U]": ["WU"],
    "[IU]": ["IU"],
    "m[IU]": ["mIU"],
    "meq": ["mEq"],
    "[Cal]": ["Cal"],
    "[lb_av]": ["lb", "lbs"],
    "[in_i]": ["in", "inches"],
    "[ft_i]": ["ft"],
    "{beats}/min": ["bpm", "BPM"],
    "{beats}": ["beats"],
    "{breaths}": ["breaths"],
    "{1.73_m2}": ["1.73m2"],
    "a": ["y", "yr", "yrs", "year", "years"],
    "mo": ["mo", "month", "months"],
    "wk": ["wk", "week", "weeks"],
    "d": ["d", "day", "days"],
    "h": ["h", "hr", "hour", "hours"],
    "min": ["min", "minute", "minutes"],
    "s": ["s", "sec", "second", "seconds"],
    "ms": ["ms", "msec", "millisecond", "milliseconds"],
}
_CODES_BY_SPELLING = {
    spelling: code for code, spellings in _SPELLINGS_BY_CODE.items() for spelling in spellings
}
# As UCUM defines them: a year has 365.25 days, and a month is a twelfth of it.
_SECONDS_BY_CODE = {
    "a": SECONDS_PER_YEAR,
    "mo": SECONDS_PER_YEAR / 12,
    "wk": 7 * SECONDS_PER_DAY,
    "d": SECONDS_PER_DAY,
    "h": 3600,
    "min": 60,
    "s": 1,
    "ms": 0.001,
}
_SYMBOL_REPLACEMENTS = str.maketrans(
    {"\N{GREEK SMALL LETTER MU}": "u", "·": ".", "−": "-", " ": None}
)
_CARET_AFTER_LETTER = re.compile(r"(?<=[A-Za-z])\^")
_QUANTITY = re.compile(r"(?P<number>[^\w%°]?[\d.,' ]*\d) ?(?P<unit>(?:[%°]|/?[^\W\d_])\S{0,19})")


class Quantity(NamedTuple):
    """The two parts of a cell such as `12,5 mmHg`."""

    number_text: str
    unit: str


def split_quantity(text: str) -> Quantity | None:
    """Split a cell into a number and a unit, or return None if it has another form."""
    match = _QUANTITY.fullmatch(normalize_text(text))
    if not match or parse_number(match["number"]) is None:
        return None
    return Quantity(match["number"], match["unit"])


def get_seconds_per_unit(unit: str | None) -> float | None:
    """Return the length of a unit of time in seconds, or None for any other unit."""
    return _SECONDS_BY_CODE.get(_CODES_BY_SPELLING.get(casefold_text(unit or ""), ""))


def to_ucum_spelling(unit: str) -> str:
    """Respell `unit` as UCUM does, such as mm2 for mm². The result may not be a valid code."""
    text = unicodedata.normalize("NFKC", unit).translate(_SYMBOL_REPLACEMENTS)
    terms = _CARET_AFTER_LETTER.sub("", text).split("/")
    return "/".join(_CODES_BY_SPELLING.get(term, term) for term in terms)


def find_common_unit(distinct_cells: Iterable[str]) -> str | None:
    """Return the unit of a column's numbers, or None if they do not appear to have one.

    If the column mixes units, this is the most frequent one, and the other cells fail to parse.
    """
    unit_counts: Counter[str] = Counter()
    plain_count = other_count = 0
    for cell in distinct_cells:
        if parse_number(cell) is not None:
            plain_count += 1
        elif quantity := split_quantity(cell):
            unit_counts[quantity.unit] += 1
        elif cell.strip():
            other_count += 1
    if not unit_counts:
        return None

    unit, unit_count = unit_counts.most_common(1)[0]
    other_count += unit_counts.total() - unit_count
    if unit == PERCENT or (unit == DURATION_UNIT and not plain_count):
        return unit if unit_count + plain_count > 2 * other_count else None

    # A stray suffix among plain numbers, such as "6 months" among ages, is an error, not a unit.
    is_unit = unit_count >= MIN_DISTINCT_QUANTITIES and unit_count > other_count
    return unit if is_unit else None


def has_fractions_among_percentages(distinct_cells: Collection[str]) -> bool:
    """Return whether some numbers without a percent sign are on the scale of 0 to 1.

    A number such as 0.5 is taken as a percentage only if the cells with a sign are low too.
    """
    quantities = filter(None, map(split_quantity, distinct_cells))
    percentages = [abs(parse_number(quantity.number_text) or 0) for quantity in quantities]
    plain_numbers = filter(None, map(parse_number, distinct_cells))
    has_fraction = any(abs(number) < 1 for number in plain_numbers)
    return has_fraction and median(percentages) > _MAX_LOW_PERCENTAGE
