"""The values of `.xlsx` and `.xlsb` workbooks, read with calamine."""

from typing import Any, BinaryIO

import python_calamine
from python_calamine import CellError, SheetTypeEnum, SheetVisibleEnum

from barocard_scoring.tabular.cells import Cell, convert_error
from barocard_scoring.tabular.readers.workbooks.base import Sheet, Workbook, convert_number


class CalamineWorkbook(Workbook):
    """Reads one whole sheet at a time. calamine reports neither number formats nor hidden rows."""

    def __init__(self, file: BinaryIO) -> None:
        self._book = python_calamine.load_workbook(file)
        self.is_hidden = {
            sheet.name: sheet.visible != SheetVisibleEnum.Visible
            for sheet in self._book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }

    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        source = self._book.get_sheet_by_name(name, load_merged_cells=True)
        rows: Any = source.to_python(
            skip_empty_area=False, nrows=max_row_count, preserve_errors=True
        )
        return Sheet(
            {
                row_index: {
                    index: _convert_cell(cell) for index, cell in enumerate(row) if cell != ""
                }
                for row_index, row in enumerate(rows)
            },
            [
                (range(top, bottom + 1), range(left, right + 1))
                for (top, left), (bottom, right) in source.merged_cell_ranges
            ],
        )


def _convert_cell(cell: Any) -> Cell:
    if isinstance(cell, float):
        return convert_number(cell)
    return convert_error(cell.value) if isinstance(cell, CellError) else cell
