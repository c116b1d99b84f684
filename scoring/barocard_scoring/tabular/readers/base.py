"""The interface of all table readers."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from barocard_scoring.errors import TableError, TableWarning
from barocard_scoring.schema.columns import Column
from barocard_scoring.utils.number_text import DecimalSeparator

MAX_COLUMNS = 10_000
CHUNK_CELL_COUNT = 500_000
SAMPLE_CELL_COUNT = 20_000  # The first cells of a file, which show its layout and separator.
# The name of an index that holds a file's row numbers, as a spreadsheet would show them.
FILE_ROW_INDEX = "row in the file"
# How pandas names the column of an index without a name.
UNNAMED_INDEX_PREFIX = "__index_level_"


class CopiedChunk(NamedTuple):
    """Rows to score and to copy to a CSV file."""

    table: pd.DataFrame
    csv_lines: pa.Array | None = None
    """Each row as the output has it, with a comma at its end. With these, `table` may have only the
    requested columns."""


class TableReader(ABC):
    """A table file that is read in chunks.

    Attributes
    ----------
    path : Path
        The file.
    header : list of str
        The column names, which may be empty or repeated.
    decimal : {".", ",", ""}
        The decimal separator of text cells. It is empty if the file does not show it.
    empty_row_count : int
        The number of empty rows that `iter_chunks` has skipped.
    error_value_count : int
        The number of a spreadsheet's error values, such as #DIV/0!, in the rows read so far.
    declarations : dict of str to Column
        What the file itself declares of its columns.
    index_names : list of str
        The columns that the file marks as row labels, except those that the caller expects.
    """

    decimal: DecimalSeparator

    def __init__(self, path: Path, header: list[str]) -> None:
        if len(header) > MAX_COLUMNS:
            raise TableError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns")
        self.path = path
        self.header = header
        self.empty_row_count = 0
        self.error_value_count = 0
        self.declarations: dict[str, Column] = {}
        self.index_names: list[str] = []

    @abstractmethod
    def iter_chunks(self) -> Iterator[pd.DataFrame]:
        """Yield at least one DataFrame, each of a few megabytes and indexed by `FILE_ROW_INDEX`.

        A file's boolean, numeric and duration columns keep their type, and so does each cell of
        a column with several types. Text has an empty string for a blank cell.
        """

    def iter_copied_chunks(self, column_indices: Sequence[int]) -> Iterator[CopiedChunk]:
        """Yield the chunks, for a caller that reads only these columns and copies the others."""
        return map(CopiedChunk, self.iter_chunks())

    def check_columns(self, names: Collection[str] | None = None) -> None:  # noqa: B027
        """Raise `TableError` if the file lacks the values of cells in these columns, or in any."""

    def warn_of_error_values(self) -> None:
        """Report the error values, once every row is read."""
        if count := self.error_value_count:
            warn_table(f"{count:,} cell(s) hold a spreadsheet's error value, read as unknown")

    def _split_into_chunks(
        self, row_numbers: Sequence[int], columns: Sequence[pd.Series]
    ) -> Iterator[pd.DataFrame]:
        """Yield the chunks of a table that is in memory."""
        chunk_size = 1 + CHUNK_CELL_COUNT // len(self.header)
        for start in range(0, max(len(row_numbers), 1), chunk_size):
            rows = slice(start, start + chunk_size)
            yield self._build_chunk(row_numbers[rows], [cells.iloc[rows] for cells in columns])

    def _build_chunk(
        self,
        row_numbers: ArrayLike,
        columns: Sequence[pa.Array | pd.Series],
        names: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Assemble Arrow string arrays and typed Series, with `names` or else the header."""
        index = pd.Index(np.asarray(row_numbers, np.int64), name=FILE_ROW_INDEX)
        arrays = [
            column.set_axis(index)
            if isinstance(column, pd.Series)
            else pd.arrays.ArrowStringArray(column)
            for column in columns
        ]
        chunk = pd.DataFrame(dict(enumerate(arrays)), index=index, copy=False)
        chunk.columns = pd.Index(names or self.header)
        return chunk


def warn_table(message: str) -> None:
    """Issue a `TableWarning`, which the command line prints to standard error."""
    warnings.warn(message, TableWarning, stacklevel=2)
