"""`.xlsx` workbooks, read with openpyxl.

Its public interface yields either a formula or its result, and hidden rows only with every cell in
memory as an object. Its sheet parser gives all of them in one pass, so its version is bounded.
"""

from typing import Any, BinaryIO
from xml.etree import ElementTree

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from barocard_scoring.tabular.cells import Cell, convert_error
from barocard_scoring.tabular.readers.workbooks.base import (
    Sheet,
    Workbook,
    convert_number,
    is_percent_format,
)

_TRUE = ("1", "true")


class _FormulaMarkingParser(WorkSheetParser):
    def parse_cell(self, element: Any) -> Any:
        return super().parse_cell(element) | {"is_formula": element.find(FORMULA_TAG) is not None}


class XlsxWorkbook(Workbook):
    """Streams the XML of a sheet."""

    def __init__(self, file: BinaryIO) -> None:
        reader: Any = ExcelReader(file, read_only=True, keep_links=False)
        reader.read()
        self._book = reader.wb
        # A library that cannot calculate stores no result or a zero, and asks for a recalculation.
        # openpyxl reports that request where the attribute is absent, too.
        root = ElementTree.fromstring(reader.archive.read(reader.parser.workbook_part_name))
        is_stale = any(item.get("fullCalcOnLoad") in _TRUE for item in root.iterfind("{*}calcPr"))
        self._placeholders = (None, 0) if is_stale else (None,)
        self.is_hidden = {
            sheet.title: sheet.sheet_state != "visible" for sheet in self._book.worksheets
        }

    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        book, worksheet = self._book, self._book[name]
        percent_styles = {
            style_index
            for style_index in range(len(book._cell_styles))
            if is_percent_format(ReadOnlyCell(worksheet, 1, 1, 0, "n", style_index).number_format)
        }

        sheet = Sheet()
        with worksheet._get_source() as source:
            parser: Any = _FormulaMarkingParser(
                source,
                worksheet._shared_strings,
                data_only=True,
                epoch=book.epoch,
                date_formats=book._date_formats,
                timedelta_formats=book._timedelta_formats,
            )
            for row_number, cells in parser.parse():
                if max_row_count and row_number > max_row_count:
                    break
                sheet.rows[row_number - 1] = {
                    cell["column"] - 1: _convert_cell(cell, percent_styles)
                    for cell in cells
                    if cell["value"] is not None
                }
                sheet.uncalculated_cells += [
                    (row_number - 1, cell["column"] - 1)
                    for cell in cells
                    if cell["is_formula"]
                    and cell["data_type"] == "n"
                    and cell["value"] in self._placeholders
                ]

        sheet.hidden_rows = {
            int(row_number) - 1
            for row_number, attributes in parser.row_dimensions.items()
            if attributes.get("hidden") in _TRUE
        }
        sheet.merged_ranges = [
            (range(merged.min_row - 1, merged.max_row), range(merged.min_col - 1, merged.max_col))
            for merged in (parser.merged_cells.mergeCell if parser.merged_cells else ())
        ]
        return sheet


def _convert_cell(cell: dict[str, Any], percent_styles: set[int]) -> Cell:
    value: Cell = cell["value"]
    if cell["data_type"] == "n":
        return convert_number(cell["value"], cell["style_id"] in percent_styles)
    return convert_error(str(value)) if cell["data_type"] == "e" else value
