"""CSV output that a spreadsheet opens as data, never as formulas."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from barocard_scoring.schema.units import DURATION_UNIT, SECONDS_PER_DAY

_FORMULA_PATTERN = r"^(\s*[=@]|\s*[+-]\s*\S|[\t\r])"
_SIGNED_NUMBER_PATTERN = r"^ *[+-][0-9.,]+([eE][+-]?[0-9]+)? *$"
# Spreadsheets in many countries also split at semicolons and tabs.
_QUOTED_CHARACTERS = '",;\t\r\n'
_FORMULA_CHARACTERS = "=@+-"
_UNSIGNED_NUMBER_BYTES = b"0123456789."
# In comma-separated lines: a cell that may be a formula, or a line that may be an empty row.
_UNSAFE_LINE_PATTERN = r"(^|[,\n])\s*([=@+]|-[0-9.]*[^0-9.,\n])|(^|\n)[^0-9A-Za-z\n]*\n"


def write_csv(table: pd.DataFrame, file: BinaryIO, *, header: bool) -> None:
    """Write a table as comma-separated UTF-8, without its index."""
    if header:
        file.write(encode_csv_header(table.columns))
    file.write(get_string_bytes(format_csv_lines(table)))


def encode_csv_header(names: Iterable[object]) -> bytes:
    """Return the CSV line of column names."""
    cells = _escape_strings(pa.array(map(str, names), pa.large_string()))
    return f"{','.join(cells.to_pylist())}\n".encode()


def format_csv_lines(table: pd.DataFrame, trailing_lines: pa.Array | None = None) -> pa.Array:
    """Format each row as a CSV line that ends in a newline. Most of the work releases the GIL.

    Parameters
    ----------
    table : pandas.DataFrame of shape (n_rows, n_columns)
        The cells.
    trailing_lines : pyarrow.Array of shape (n_rows,), optional
        An earlier result of this function, whose cells are appended to each row.
    """
    columns = [_format_column(cells) for _, cells in table.items()]
    if trailing_lines is None:
        trailing_lines = concatenate_strings(columns.pop(), "\n")
    return pc.binary_join_element_wise(*columns, trailing_lines, pa.scalar(",", pa.large_string()))


def split_safe_lines(text: str) -> pa.Array | None:
    """Split comma-separated text into lines, with a comma in place of each line break.

    The result is None unless `format_csv_lines` would write the same cells: none may need quotes or
    an apostrophe, and no row may be empty.
    """
    text = text.replace("\r\n", "\n") if "\r" in text else text
    if any(character in text for character in _QUOTED_CHARACTERS if character not in ",\n"):
        return None
    content = text.encode() if text.endswith("\n") else f"{text}\n".encode()
    if pc.match_substring_regex(
        pa.scalar(content, pa.large_binary()), _UNSAFE_LINE_PATTERN
    ).as_py():
        return None

    characters = np.frombuffer(content, np.uint8).copy()
    line_ends = np.flatnonzero(characters == ord("\n"))
    characters[line_ends] = ord(",")
    offsets = pa.py_buffer(np.append(0, line_ends + 1))
    return pa.LargeStringArray.from_buffers(len(line_ends), offsets, pa.py_buffer(characters))


def get_string_bytes(strings: pa.LargeStringArray) -> memoryview:
    """Return the concatenated UTF-8 bytes of all strings, without copying them."""
    _, _, data_buffer = strings.buffers()
    if not len(strings) or data_buffer is None:
        return memoryview(b"")

    offsets = _get_offsets(strings)
    return memoryview(data_buffer)[offsets[0] : offsets[-1]]


def _format_column(cells: pd.Series) -> pa.Array:
    if cells.dtype.kind == "m":
        days = pa.array(cells.dt.total_seconds() / SECONDS_PER_DAY).cast(pa.large_string())
        return concatenate_strings(days, f" {DURATION_UNIT}").fill_null("")

    column = pa.array(cells.astype("string[pyarrow]") if cells.dtype == object else cells)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()

    if cells.dtype.kind in "biuf":
        return _format_scalars(column)
    return _escape_strings(column.cast(pa.large_string()).fill_null(""))


def _format_scalars(column: pa.Array) -> pa.Array:
    """Format each distinct value once, since predictions repeat and formatting a float is slow."""
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.cast(pa.large_string()).fill_null("").take(encoded.indices)


def _escape_strings(strings: pa.Array) -> pa.Array:
    """Prefix formulas with an apostrophe, and quote the cells that contain a separator."""
    if not _may_need_escaping(strings):
        return strings

    encoded = strings.dictionary_encode()
    distinct = encoded.dictionary

    is_formula = pc.and_not(
        pc.match_substring_regex(distinct, _FORMULA_PATTERN),
        pc.match_substring_regex(distinct, _SIGNED_NUMBER_PATTERN),
    )
    distinct = pc.if_else(is_formula, concatenate_strings("'", distinct), distinct)

    needs_quotes = pc.match_substring_regex(distinct, f"[{_QUOTED_CHARACTERS}]")
    quoted = concatenate_strings('"', pc.replace_substring(distinct, '"', '""'), '"')
    return pc.if_else(needs_quotes, quoted, distinct).take(encoded.indices)


def _may_need_escaping(strings: pa.Array) -> bool:
    """Scan the raw bytes of a column, which is much faster than a pattern match on each cell."""
    content = bytes(get_string_bytes(strings))
    if any(character.encode() in content for character in _QUOTED_CHARACTERS):
        return True
    if not any(character.encode() in content for character in _FORMULA_CHARACTERS):
        return False

    # A minus sign is harmless at the start of a number.
    other_bytes = content.translate(None, _UNSIGNED_NUMBER_BYTES)
    if len(other_bytes) == pc.starts_with(strings, "-").true_count:
        return False

    offsets = _get_offsets(strings)
    first_bytes = np.frombuffer(content, np.uint8).take(offsets[:-1] - offsets[0], mode="clip")
    return bool(np.isin(first_bytes, list(f"{_FORMULA_CHARACTERS} \f".encode())).any())


def concatenate_strings(*parts: pa.Array | str) -> pa.Array:
    """Concatenate string arrays and constants element-wise."""
    operands = [
        pa.scalar(part, pa.large_string()) if isinstance(part, str) else part
        for part in (*parts, "")
    ]
    return pc.binary_join_element_wise(*operands)


def _get_offsets(strings: pa.LargeStringArray) -> NDArray[np.int64]:
    _, offset_buffer, _ = strings.buffers()
    return np.frombuffer(offset_buffer, np.int64, len(strings) + 1, strings.offset * 8)
