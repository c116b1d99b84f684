"""The typed cells of workbooks and statistics files, and the columns that they form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

import pandas as pd

from barocard_scoring.schema.units import DURATION_UNIT
from barocard_scoring.utils.number_text import format_number

# What a spreadsheet shows for a formula without a result, such as #DIV/0! or #WERT!.
ERROR_VALUE = re.compile(r"#(?:N/A|N/D|NV|GETTING_DATA|[¡¿]?[A-ZÀ-Ý][A-ZÀ-Ý/0]+[!?])")


@dataclass(frozen=True, slots=True)
class Measurement:
    """A number with a unit, such as a cell that is formatted as a percentage."""

    value: float
    unit: str

    def __str__(self) -> str:
        separator = " " if self.unit[0].isalpha() else ""
        return f"{format_number(self.value)}{separator}{self.unit}"


type Cell = str | bool | int | float | Measurement | date | time | timedelta | None


def convert_error(text: str) -> str:
    """Return the cell for a formula's error, which `ERROR_VALUE` matches."""
    return text if ERROR_VALUE.fullmatch(text) else "#N/A"


def build_column(cells: Sequence[Cell]) -> pd.Series:
    """Return cells as a column of their common type, or else as objects that keep their own.

    A time of day is the duration since midnight, and a date is text. Blank text is missing.
    """
    values = list(map(_simplify_cell, cells))
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pd.Series([value or "" for value in values], dtype="string[pyarrow]")
    if types == {bool}:
        return pd.Series(values, dtype="boolean")
    if types == {timedelta}:
        return pd.Series(values, dtype="timedelta64[us]")
    if types == {int} and all(abs(value) < 2**63 for value in values if isinstance(value, int)):
        return pd.Series(values, dtype="Int64" if None in values else "int64")
    if types <= {int, float} and float in types:
        return pd.Series(values, dtype="float64")

    objects = [
        Measurement(value / timedelta(days=1), DURATION_UNIT)
        if isinstance(value, timedelta)
        else value
        for value in values
    ]
    return pd.Series(objects, dtype=object)


def _simplify_cell(cell: Cell) -> Cell:
    match cell:
        case str():
            return cell if cell.strip() else None
        case datetime() if cell.time() == time():
            return str(cell.date())
        case date():
            return str(cell)
        case time():
            return datetime.combine(date.min, cell) - datetime.min
        case timedelta():  # a fraction of a day is inexact
            return timedelta(milliseconds=round(cell / timedelta(milliseconds=1)))
    return cell
