"""`.xls` workbooks, read with xlrd."""

import re
from datetime import timedelta
from io import StringIO
from typing import Any, BinaryIO

import xlrd

from barocard_scoring.tabular.cells import Cell, convert_error
from barocard_scoring.tabular.readers.workbooks.base import (
    Sheet,
    Workbook,
    convert_number,
    is_percent_format,
)

_ELAPSED_TIME_FORMAT = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)


class XlsWorkbook(Workbook):
    """Reads all sheets at once: the format holds at most 65,536 rows."""

    def __init__(self, file: BinaryIO) -> None:
        self._book: Any = xlrd.open_workbook(
            file_contents=file.read(),
            logfile=StringIO(),  # by default it logs to standard output
            formatting_info=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,
        )
        self.is_hidden = {sheet.name: bool(sheet.visibility) for sheet in self._book.sheets()}

    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        source = self._book.sheet_by_name(name)
        rows = {
            row_index: {
                column_index: self._convert_cell(cell)
                for column_index, cell in enumerate(source.row(row_index))
                if cell.value != ""
            }
            for row_index in range(source.nrows)[:max_row_count]
        }
        merged_ranges = [
            (range(top, bottom), range(left, right))
            for top, bottom, left, right in source.merged_cells
        ]
        hidden_rows = {index for index, row in source.rowinfo_map.items() if row.hidden}
        return Sheet(rows, merged_ranges, hidden_rows)

    def _convert_cell(self, cell: Any) -> Cell:
        if cell.ctype == xlrd.XL_CELL_TEXT:
            return str(cell.value)
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return convert_error(xlrd.error_text_from_code.get(cell.value, ""))

        format_key = self._book.xf_list[cell.xf_index].format_key
        number_format = self._book.format_map[format_key].format_str or ""
        is_date = cell.ctype == xlrd.XL_CELL_DATE
        if (is_date and cell.value < 1) or _ELAPSED_TIME_FORMAT.search(number_format):
            return timedelta(days=cell.value)
        if is_date:
            return xlrd.xldate.xldate_as_datetime(cell.value, self._book.datemode)
        return convert_number(cell.value, is_percent_format(number_format))
