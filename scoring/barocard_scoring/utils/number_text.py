"""Parsing and formatting of numbers, with either decimal separator."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

# The empty string means that a file does not show which separator it uses.
DecimalSeparator = Literal[".", ",", ""]

# 1,234 is a thousand or about one.
AMBIGUOUS_NUMBER_PATTERN = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
MIN_SEPARATOR_AGREEMENT = 0.9


def _compile_number_syntax(decimal: str, thousands_separators: str) -> re.Pattern[str]:
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands_separators}][0-9]{{3}})+)"
    mantissa = rf"(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return re.compile(rf"[+-]?{mantissa}(?:[eE][+-]?[0-9]+)?")


_AMBIGUOUS_NUMBER = re.compile(AMBIGUOUS_NUMBER_PATTERN)
_THOUSANDS_SEPARATORS = {".": ",' ", ",": ".' "}
_NUMBER_SYNTAX = {
    decimal: _compile_number_syntax(decimal, thousands_separators)
    for decimal, thousands_separators in _THOUSANDS_SEPARATORS.items()
}
_TO_PYTHON_SYNTAX = {
    decimal: str.maketrans(decimal, ".", thousands_separators)
    for decimal, thousands_separators in _THOUSANDS_SEPARATORS.items()
}

# NFKC normalization is not used, because it would turn 10³ into 103.
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TO_ASCII = _FULL_WIDTH_TO_ASCII | str.maketrans(
    "\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
    "\N{RIGHT SINGLE QUOTATION MARK}",
    "-   '",
)


def parse_number(text: str, decimal: DecimalSeparator = ".") -> float | None:
    """Parse one cell, or return None. `decimal` applies only to text that is ambiguous.

    Examples
    --------
    >>> parse_number("12,5"), parse_number("1.234", ","), parse_number("1.234", "")
    (12.5, 1234.0, None)
    """
    text = text.translate(_TO_ASCII).strip()
    candidate_separators = decimal if _AMBIGUOUS_NUMBER.fullmatch(text) else ".,"
    for separator in candidate_separators:
        if _NUMBER_SYNTAX[separator].fullmatch(text):
            return float(text.translate(_TO_PYTHON_SYNTAX[separator]))
    return None


def detect_decimal_separator(cells: Iterable[str], default: DecimalSeparator) -> DecimalSeparator:
    """Return the separator of at least 90% of the unambiguous cells.

    The result is `default` if no cell has a separator, and an empty string if the cells disagree.
    """
    counts: Counter[DecimalSeparator] = Counter()
    for cell, cell_count in Counter(map(str.strip, cells)).items():
        is_valid_with_point = bool(_NUMBER_SYNTAX["."].fullmatch(cell))
        is_valid_with_comma = bool(_NUMBER_SYNTAX[","].fullmatch(cell))
        if is_valid_with_point != is_valid_with_comma:
            counts["." if is_valid_with_point else ","] += cell_count
    if not counts:
        return default

    separator, count = counts.most_common(1)[0]
    return separator if count >= MIN_SEPARATOR_AGREEMENT * counts.total() else ""


def round_to_spreadsheet_precision(number: float) -> float:
    """Round to 15 significant digits, which removes the rounding error of a few operations."""
    return float(f"{number:.15g}")


def to_decimal(number: float) -> Decimal:
    """Return the shortest decimal that converts back to `number`."""
    return Decimal(repr(float(number) + 0.0)).normalize()


def count_decimal_places(numbers: Iterable[float]) -> int:
    """Return the number of decimal places that represents all `numbers` exactly."""
    exponents = (int(to_decimal(number).as_tuple().exponent) for number in numbers)
    return -min([0, *exponents])


def format_number(number: float) -> str:
    """Format a number with all its significant digits and no others: '6' for 6.0."""
    if 1e-7 <= abs(number) < 1e16:
        return f"{to_decimal(number):f}"
    return repr(float(number) + 0.0).removesuffix(".0")


def format_signed(number: float) -> str:
    """Like `format_number`, with a plus sign for a number that is not negative."""
    sign = "+" if number >= 0 else "-"
    return f"{sign}{format_number(abs(number))}"
