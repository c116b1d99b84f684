"""The reader of Parquet files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from barocard_scoring.errors import TableError
from barocard_scoring.tabular.cells import Cell, build_column
from barocard_scoring.tabular.readers.base import (
    CHUNK_CELL_COUNT,
    SAMPLE_CELL_COUNT,
    UNNAMED_INDEX_PREFIX,
    TableReader,
)
from barocard_scoring.utils.name_matching import normalize_name
from barocard_scoring.utils.number_text import (
    DecimalSeparator,
    detect_decimal_separator,
)

# Without these, a column with nulls would become objects, or floats that round long identifiers.
_NULLABLE_DTYPES = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int8(): pd.Int8Dtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint8(): pd.UInt8Dtype(),
    pa.uint16(): pd.UInt16Dtype(),
    pa.uint32(): pd.UInt32Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}
_FLOAT_TYPES = (pa.float32(), pa.float64())


class ParquetReader(TableReader):
    """Reads a Parquet file in batches. See `open_table` for the parameters."""

    def __init__(
        self, path: Path, expected_names: Collection[str], decimal: DecimalSeparator | None
    ) -> None:
        with _translate_arrow_errors(path):
            self._file = pq.ParquetFile(path, pre_buffer=False)
            self._schema = self._file.schema_arrow
            super().__init__(path, self._schema.names)
        if not self.header:
            raise TableError(f"{path} has no columns")
        self.decimal = decimal or detect_decimal_separator(self._sample_text_cells(), ".")

        expected_keys = set(map(normalize_name, expected_names))
        self.index_names = [
            name
            for name in _find_pandas_index_columns(self._schema)
            if normalize_name(name) not in expected_keys
        ]

    def iter_chunks(self) -> Iterator[pd.DataFrame]:
        batch_size = 1 + CHUNK_CELL_COUNT // len(self.header)
        next_row_number = 1
        with _translate_arrow_errors(self.path):
            for batch in self._file.iter_batches(batch_size):
                row_numbers = range(next_row_number, next_row_number + len(batch))
                next_row_number = row_numbers.stop
                yield self._build_chunk(row_numbers, list(map(self._convert_column, batch.columns)))

        if next_row_number == 1:
            yield self._build_chunk([], [pa.array([], pa.large_string())] * len(self.header))

    def _sample_text_cells(self) -> list[str]:
        """Return the strings in the first rows."""
        text_indices = [index for index, field in enumerate(self._schema) if _is_text(field.type)]
        if not text_indices:
            return []

        with _translate_arrow_errors(self.path):
            batches = self._file.iter_batches(SAMPLE_CELL_COUNT // len(self.header))
            columns = [batch[index] for batch in islice(batches, 1) for index in text_indices]
            return [cell for column in columns for cell in column.drop_null().to_pylist()]

    def _convert_column(self, column: pa.Array) -> pa.Array | pd.Series:
        """Convert booleans, numbers and durations to a Series, and other types to strings."""
        if column.type in _NULLABLE_DTYPES:
            return column.to_pandas(
                types_mapper=_NULLABLE_DTYPES.get if column.null_count else None
            )
        if column.type in _FLOAT_TYPES or pa.types.is_duration(column.type):
            return column.to_pandas()
        if pa.types.is_decimal(column.type) or pa.types.is_float16(column.type):
            numbers = column.to_pylist()
            return build_column([_convert_number(number) for number in numbers])
        if pa.types.is_time(column.type):
            return build_column(column.to_pylist())

        try:
            strings = column.cast(pa.large_string())
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # Lists, structs and raw bytes.
            cells = [None if cell is None else str(cell) for cell in column.to_pylist()]
            strings = pa.array(cells, pa.large_string())

        return strings.fill_null("")


def _convert_number(number: Decimal | float | None) -> Cell:
    """Return the nearest float, or the exact integer: it may be a long identifier."""
    if number is None:
        return None
    return int(number) if float(number).is_integer() else float(number)


def _is_text(data_type: pa.DataType) -> bool:
    value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return value_type in (pa.string(), pa.large_string(), pa.string_view())


def _find_pandas_index_columns(schema: pa.Schema) -> list[str]:
    """Return the columns in which pandas stored the index of a DataFrame."""
    try:
        index_columns = schema.pandas_metadata["index_columns"]
        return [name for name in schema.names if name in index_columns]
    except KeyError, TypeError, ValueError:  # Another program dropped or rewrote the metadata.
        return [name for name in schema.names if name.startswith(UNNAMED_INDEX_PREFIX)]


@contextmanager
def _translate_arrow_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException, OSError, UnicodeError:
        raise TableError(f"{path} is a corrupt or truncated Parquet file") from None
