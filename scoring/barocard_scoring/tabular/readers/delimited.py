"""The reader of delimited text. It detects the delimiter and the decimal separator.

Arrow parses each block of well-formed lines. Any other block goes to the `csv` module, which pads
rows, and reports the row number of an error.
"""

import codecs
import csv
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.tabular.cells import ERROR_VALUE
from barocard_scoring.tabular.csv_writer import split_safe_lines
from barocard_scoring.tabular.readers.base import (
    CHUNK_CELL_COUNT,
    SAMPLE_CELL_COUNT,
    CopiedChunk,
    TableReader,
)
from barocard_scoring.tabular.readers.header import (
    MAX_HEADER_ROW_NUMBER,
    HeaderScore,
    NumberedRow,
    find_header,
)
from barocard_scoring.utils.number_text import DecimalSeparator, detect_decimal_separator

DELIMITERS = ",;\t|"
BLOCK_CHARACTER_COUNT = 4_000_000

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


class DelimitedReader(TableReader):
    """Reads delimited text in blocks. See `open_table` for the parameters."""

    def __init__(
        self,
        path: Path,
        expected_names: Collection[str],
        encoding: str,
        decimal: DecimalSeparator | None,
    ) -> None:
        self.path = path
        self._encoding = _read_byte_order_mark(path) or encoding

        headers = {
            delimiter: find_header(self._probe_delimiter(delimiter), expected_names)
            for delimiter in DELIMITERS
        }
        scores = {
            delimiter: header.score if header else HeaderScore(0, 0)
            for delimiter, header in headers.items()
        }
        self._delimiter = max(scores, key=scores.__getitem__)

        header = headers[self._delimiter]
        if not header:
            raise TableError(f"{path} has no header in its first {MAX_HEADER_ROW_NUMBER} rows")
        self._header_row_number = header.row_number
        later_names = header.cells[1:]
        self._is_padded = bool(later_names) and all(name.startswith(" ") for name in later_names)

        rows = (cells for _, cells in islice(self._iter_rows(), header.row_number - 1, None))
        super().__init__(path, next(rows))
        sample_rows = list(islice(rows, SAMPLE_CELL_COUNT // len(self.header)))
        used_width = max(map(_count_used_cells, [self.header, *sample_rows]))
        del self.header[used_width:]

        # With commas as delimiters, numbers have a point. Otherwise 1.234 may be a thousand.
        default_decimal: DecimalSeparator = "." if self._delimiter == "," else ""
        sample_cells = chain.from_iterable(sample_rows)
        self.decimal = decimal or detect_decimal_separator(sample_cells, default_decimal)

    def iter_chunks(self) -> Iterator[pd.DataFrame]:
        return (chunk.table for chunk in self.iter_copied_chunks(()))

    def iter_copied_chunks(self, column_indices: Sequence[int]) -> Iterator[CopiedChunk]:
        self.empty_row_count = self.error_value_count = 0
        with self._open() as file:
            for _ in islice(self._parse_lines(file, 1), self._header_row_number):
                pass

            next_row_number = self._header_row_number + 1
            while block := file.read(BLOCK_CHARACTER_COUNT) + file.readline():
                if "#" in block:
                    self.error_value_count += len(ERROR_VALUE.findall(block))
                if chunk := self._copy_block(block, column_indices, next_row_number):
                    yield chunk
                    next_row_number += len(chunk.table)
                elif (table := self._parse_block_with_arrow(block)) is not None:
                    yield CopiedChunk(self._build_arrow_chunk(table, next_row_number))
                    next_row_number += len(table)
                else:
                    rows = list(self._parse_block_with_csv(block, file, next_row_number))
                    yield from map(CopiedChunk, self._iter_row_chunks(rows))
                    next_row_number += len(rows)

        if next_row_number == self._header_row_number + 1:
            yield from map(CopiedChunk, self._iter_row_chunks([]))

    def _copy_block(
        self, block: str, column_indices: Sequence[int], first_row_number: int
    ) -> CopiedChunk | None:
        """Parse only the requested columns, if the block's lines can be output as they are."""
        if not column_indices or self._delimiter != ",":
            return None
        lines = split_safe_lines(block)
        table = None if lines is None else self._parse_block_with_arrow(block, column_indices)
        if table is None:
            return None
        row_numbers = first_row_number + np.arange(len(table))
        names = [self.header[index] for index in column_indices]
        return CopiedChunk(self._build_chunk(row_numbers, table.columns, names), lines)

    def _iter_rows(self) -> Iterator[NumberedRow]:
        with self._open() as file:
            yield from self._parse_lines(file, 1)

    def _probe_delimiter(self, delimiter: str) -> Iterator[NumberedRow]:
        """Yield rows until one is malformed, as quotes often are under the wrong delimiter."""
        with self._open() as file, suppress(csv.Error):
            yield from enumerate(csv.reader(file, delimiter=delimiter), 1)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            file = self.path.open(encoding=self._encoding, newline="")
        except LookupError:
            raise TableError(f"there is no text encoding called {self._encoding!r}") from None

        try:
            with file:
                yield file
        except UnicodeError:
            raise TableError(
                f"{self.path} is not {self._encoding} text: save it as 'CSV UTF-8', or name its "
                "encoding with `encoding`, such as cp1252"
            ) from None

    def _parse_lines(self, lines: Iterable[str], first_row_number: int) -> Iterator[NumberedRow]:
        rows = csv.reader(
            lines, delimiter=self._delimiter, skipinitialspace=self._is_padded, strict=True
        )
        row_number = first_row_number
        try:
            for cells in rows:
                yield row_number, cells
                row_number += 1
        except csv.Error as error:
            raise TableError(
                f"row {row_number} of {self.path} has an unmatched quote or a huge cell ({error})"
            ) from None

    def _parse_block_with_csv(
        self, block: str, file: TextIO, first_row_number: int
    ) -> Iterator[NumberedRow]:
        """Yield the rows that start in `block`. A quoted cell may continue into `file`."""
        block_lines = StringIO(block, newline="")
        for row in self._parse_lines(chain(block_lines, file), first_row_number):
            yield row
            if block_lines.tell() == len(block):
                return

    def _parse_block_with_arrow(
        self, block: str, column_indices: Sequence[int] = ()
    ) -> pa.Table | None:
        """Parse whole lines, or return None where the `csv` module might read them otherwise."""
        if self._is_padded or block.startswith("\N{BYTE ORDER MARK}"):
            return None

        content = block.encode()
        if '"' in block and not _has_valid_quotes(content, self._delimiter):
            return None

        names = [str(index) for index in range(len(self.header))]
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(content) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.large_string()),
                    check_utf8=False,
                    include_columns=list(map(str, column_indices)),
                ),
            )
        except pa.ArrowInvalid:  # A row has another number of cells.
            return None

    def _build_arrow_chunk(self, table: pa.Table, first_row_number: int) -> pd.DataFrame:
        row_numbers = first_row_number + np.arange(len(table))
        empty_indices = _find_empty_rows(table)
        if len(empty_indices):
            self.empty_row_count += len(empty_indices)
            row_numbers = np.delete(row_numbers, empty_indices)
            table = table.take(row_numbers - first_row_number)
        return self._build_chunk(row_numbers, table.columns)

    def _iter_row_chunks(self, rows: Iterable[NumberedRow]) -> Iterator[pd.DataFrame]:
        """Yield at least one chunk, without the empty rows."""
        column_count = len(self.header)
        row_numbers: list[int] = []
        flat_cells: list[str] = []
        for row_number, cells in rows:
            if not any(map(str.strip, cells)):
                self.empty_row_count += 1
                continue

            if len(flat_cells) >= CHUNK_CELL_COUNT:
                yield self._build_string_chunk(row_numbers, flat_cells)
                row_numbers, flat_cells = [], []
            row_numbers.append(row_number)
            flat_cells += cells if len(cells) == column_count else self._pad_row(row_number, cells)
        yield self._build_string_chunk(row_numbers, flat_cells)

    def _pad_row(self, row_number: int, cells: list[str]) -> list[str]:
        """Add or drop blank cells after the last named column. Any other mismatch is an error."""
        column_count = len(self.header)
        is_too_short = len(cells) < _count_used_cells(self.header)
        is_too_long = _count_used_cells(cells) > column_count
        if is_too_short or is_too_long:
            raise TableError(
                f"the header in row {self._header_row_number} of {self.path} has {column_count} "
                f"cells, but row {row_number} has {len(cells)}: check its delimiters and quotes"
            )
        return [*cells, *[""] * column_count][:column_count]

    def _build_string_chunk(self, row_numbers: list[int], flat_cells: list[str]) -> pd.DataFrame:
        column_count = len(self.header)
        strings = pa.array(flat_cells, pa.large_string())
        columns = [
            strings.take(np.arange(column_index, len(flat_cells), column_count))
            for column_index in range(column_count)
        ]
        return self._build_chunk(row_numbers, columns)


def _count_used_cells(cells: list[str]) -> int:
    """Count the cells up to the last one that is not blank."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _read_byte_order_mark(path: Path) -> str | None:
    """Return the encoding that the file's byte-order mark declares, if it has one."""
    with path.open("rb") as file:
        first_bytes = file.read(len(codecs.BOM_UTF32))
    encodings = (name for name, marks in _BYTE_ORDER_MARKS.items() if first_bytes.startswith(marks))
    return next(encodings, None)


def _has_valid_quotes(content: bytes, delimiter: str) -> bool:
    """Return whether every quote is as RFC 4180 has it. Arrow would accept an unmatched one."""
    separators = rf"{delimiter}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{separators}]*)'
    pattern = rf"\A{cell}(?:[{separators}]{cell})*\z"
    return bool(pc.match_substring_regex(pa.scalar(content, pa.large_binary()), pattern).as_py())


def _find_empty_rows(table: pa.Table) -> NDArray[np.intp]:
    """Return the indices of the rows whose cells are all blank."""
    row_indices = np.arange(len(table))
    for column in table.columns:
        cells = column if len(row_indices) == len(table) else column.take(row_indices)
        is_blank = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
        row_indices = row_indices[is_blank.to_numpy()]
        if not len(row_indices):
            break
    return row_indices
