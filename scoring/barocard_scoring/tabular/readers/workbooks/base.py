"""What the workbook formats share: their interface, and the meaning of a number format."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from barocard_scoring.schema.units import PERCENT
from barocard_scoring.tabular.cells import Cell, Measurement
from barocard_scoring.utils.number_text import round_to_spreadsheet_precision

MAX_EXACT_FLOAT_INTEGER = 2**53
# A repeat count or a merged range lets a small file declare any number of cells.
MAX_CELL_COUNT = 50_000_000

# In a number format: quoted text, bracketed codes, and escaped or spacing characters.
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')


@dataclass
class Sheet:
    """The content of one sheet. Rows and columns are indexed from 0.

    Attributes
    ----------
    rows : dict of int to dict of int to Cell
        The cells that are not empty, by row index and then by column index.
    merged_ranges : list of (range, range)
        The rows and the columns of each merged rectangle.
    hidden_rows : set of int
        The rows that are hidden or filtered out.
    uncalculated_cells : list of (int, int)
        The row and the column of each formula that has no stored result.
    """

    rows: dict[int, dict[int, Cell]] = field(default_factory=dict)
    merged_ranges: list[tuple[range, range]] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)
    uncalculated_cells: list[tuple[int, int]] = field(default_factory=list)


class Workbook(ABC):
    """An open workbook.

    Attributes
    ----------
    is_hidden : dict of str to bool
        Whether each worksheet is hidden, by name and in the workbook's order.
    """

    is_hidden: dict[str, bool]

    @abstractmethod
    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        """Read a sheet. With `max_row_count`, only the values of the first rows are required."""


def convert_number(number: float, is_percentage: bool = False) -> Cell:
    """Return a number as a spreadsheet means it: an exact integer, or 15 significant digits."""
    if is_percentage:
        return Measurement(round_to_spreadsheet_precision(number * 100), PERCENT)
    if isinstance(number, int):
        return number
    if number.is_integer():
        return int(number) if abs(number) < MAX_EXACT_FLOAT_INTEGER else number
    return round_to_spreadsheet_precision(number)


def is_percent_format(number_format: str) -> bool:
    """Return whether an Excel number format has a percent sign that is not literal text."""
    return "%" in number_format and "%" in _FORMAT_LITERAL.sub("", number_format)
