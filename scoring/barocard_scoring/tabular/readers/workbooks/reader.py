"""The reader of one sheet of a workbook, in any format."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO

import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.tabular.cells import ERROR_VALUE, Cell, build_column
from barocard_scoring.tabular.readers.base import (
    MAX_COLUMNS,
    SAMPLE_CELL_COUNT,
    TableReader,
    warn_table,
)
from barocard_scoring.tabular.readers.header import MAX_HEADER_ROW_NUMBER, Header, find_header
from barocard_scoring.tabular.readers.workbooks.base import MAX_CELL_COUNT, Sheet, Workbook
from barocard_scoring.utils.name_matching import NameIndex
from barocard_scoring.utils.number_text import (
    DecimalSeparator,
    detect_decimal_separator,
    parse_number,
)

MAX_UNCOMPRESSED_BYTES = 2**30

# The class that reads an archive, by a part that only its format has.
_CLASSES_BY_PART = {
    "content.xml": "ods:OdsWorkbook",
    "xl/workbook.bin": "calamine:CalamineWorkbook",
}


class WorkbookReader(TableReader):
    """Reads a sheet into memory.

    Unless `sheet_name` is set, the sheet is the visible one with the most `expected_names`. See
    `open_table` for the other parameters.
    """

    def __init__(
        self,
        path: Path,
        expected_names: Collection[str],
        sheet_name: str,
        decimal: DecimalSeparator | None,
    ) -> None:
        with path.open("rb") as file, _translate_workbook_errors(path):
            workbook = _open_workbook(path, file)
            sheet_name = _select_sheet(workbook, path, expected_names, sheet_name)
            sheet = workbook.read_sheet(sheet_name)
            _check_size(path, sheet)

        header = _find_sheet_header(sheet, expected_names)
        if not header:
            raise TableError(f"{path} has no header in its first {MAX_HEADER_ROW_NUMBER} rows")
        self._header_index = header.row_number - 1
        filled_rows = _fill_merged_cells(sheet, self._header_index)
        rows = {
            row_index: cells
            for row_index, cells in sorted(filled_rows.items())
            if row_index > self._header_index and not all(map(_is_blank, cells.values()))
        }
        names = {index: name for index, name in enumerate(header.cells) if name.strip()}
        used_indices = set(names).union(*rows.values())
        self._column_indices = range(min(used_indices), max(used_indices) + 1)
        super().__init__(path, [names.get(index, "") for index in self._column_indices])

        self._row_numbers = [row_index + 1 for row_index in rows]
        self._columns = [
            build_column([cells.get(index) for cells in rows.values()])
            for index in self._column_indices
        ]
        self._uncalculated_cells = sheet.uncalculated_cells
        self.empty_row_count = (
            max(rows, default=self._header_index) - self._header_index - len(rows)
        )

        texts = [
            cell for cells in rows.values() for cell in cells.values() if isinstance(cell, str)
        ]
        self.decimal = decimal or detect_decimal_separator(texts[:SAMPLE_CELL_COUNT], ".")
        self.error_value_count = sum(map(bool, map(ERROR_VALUE.fullmatch, texts)))
        hidden_count = len(sheet.hidden_rows.intersection(rows))
        if hidden_count or len(workbook.is_hidden) > 1:
            hidden_text = f", including its {hidden_count:,} hidden rows" if hidden_count else ""
            warn_table(f"read the sheet {sheet_name!r}{hidden_text}")

    def iter_chunks(self) -> Iterator[pd.DataFrame]:
        return self._split_into_chunks(self._row_numbers, self._columns)

    def check_columns(self, names: Collection[str] | None = None) -> None:
        header_index = NameIndex(self.header)
        names_by_index = {
            self._column_indices[index]: self.header[index]
            for name in (self.header if names is None else names)
            for index in header_index.find(name)
        }
        for row_index, column_index in self._uncalculated_cells:
            if row_index > self._header_index and column_index in names_by_index:
                raise TableError(
                    f"in row {row_index + 1} of {self.path}, {names_by_index[column_index]} is a "
                    "formula with no stored value: open the workbook in a spreadsheet and save it"
                )


@contextmanager
def _translate_workbook_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except TableError:
        raise
    except Exception:  # The errors of the libraries share no base class.
        raise TableError(
            f"{path} is corrupt, has a password, is too large, or is not a workbook"
        ) from None


def _open_workbook(path: Path, file: BinaryIO) -> Workbook:
    """Open a workbook with the class of its format, whose library is imported only now."""
    class_name = "xls:XlsWorkbook"
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        if sum(sizes.values()) > MAX_UNCOMPRESSED_BYTES:
            raise TableError(f"{path} is over 1 GiB uncompressed: save it as CSV or Parquet")
        matches = (name for part, name in _CLASSES_BY_PART.items() if part in sizes)
        class_name = next(matches, "xlsx:XlsxWorkbook")
    file.seek(0)
    workbook: Workbook = resolve_name(f"{__package__}.{class_name}")(file)
    if not workbook.is_hidden:
        raise TableError(f"{path} has no worksheet")
    return workbook


def _select_sheet(
    workbook: Workbook, path: Path, expected_names: Collection[str], requested_name: str
) -> str:
    """Return the requested sheet, or else the visible one with the most expected names."""
    names = [
        name
        for name, is_hidden in workbook.is_hidden.items()
        if (name.casefold() == requested_name.casefold() if requested_name else not is_hidden)
    ]
    if not names:
        all_names = ", ".join(map(repr, workbook.is_hidden))
        raise TableError(f"the sheets of {path} are {all_names}: name one, as in '{path}#SHEET'")
    if len(names) == 1:
        return names[0]

    scores = {}
    for name in names:
        sheet = workbook.read_sheet(name, MAX_HEADER_ROW_NUMBER)
        header = _find_sheet_header(sheet, expected_names)
        scores[name] = header.score.expected_name_count if header else -1

    best_score = max(scores.values())
    best_name, *tied_names = [name for name in names if scores[name] == best_score]
    if tied_names and best_score > 0:
        raise TableError(
            f"the sheets {best_name!r} and {tied_names[0]!r} could both be the table: name one, "
            f"as in '{path}#{best_name}'"
        )
    return best_name


def _check_size(path: Path, sheet: Sheet) -> None:
    width = 1 + max((max(cells, default=0) for cells in sheet.rows.values()), default=0)
    merged_count = sum(len(rows) * len(columns) for rows, columns in sheet.merged_ranges)
    row_count = sum(map(bool, sheet.rows.values()))
    if row_count * width + merged_count > MAX_CELL_COUNT:
        raise TableError(f"{path} has over {MAX_CELL_COUNT:,} cells: save it as CSV or Parquet")


def _find_sheet_header(sheet: Sheet, expected_names: Collection[str]) -> Header | None:
    """Find the header, in which a name that is merged over several rows counts in each."""
    top_sheet = Sheet(
        {index: sheet.rows.get(index, {}) for index in range(MAX_HEADER_ROW_NUMBER)},
        [(rows[:MAX_HEADER_ROW_NUMBER], columns[:1]) for rows, columns in sheet.merged_ranges],
    )
    numbered_rows = []
    for row_index, cells in _fill_merged_cells(top_sheet, -1).items():
        width = min(max(cells, default=-1), MAX_COLUMNS) + 1
        numbered_rows.append((row_index + 1, [str(cells.get(index, "")) for index in range(width)]))
    return find_header(numbered_rows, expected_names)


def _fill_merged_cells(sheet: Sheet, header_index: int) -> dict[int, dict[int, Cell]]:
    """Return the rows, with each merged range's first cell copied down, and a number also across.

    Text that is merged across columns is a title or a note, and not a value of each column. A range
    that starts at or above the header fills no row.
    """
    rows = dict(sheet.rows)
    for row_range, column_range in sheet.merged_ranges:
        cell = rows.get(row_range.start, {}).get(column_range.start)
        if cell is None or row_range.start <= header_index:
            continue
        is_number = parse_number(str(cell)) is not None
        filled_cells = dict.fromkeys(column_range if is_number else column_range[:1], cell)
        for row_index in row_range:
            rows[row_index] = rows.get(row_index, {}) | filled_cells
    return rows


def _is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()
