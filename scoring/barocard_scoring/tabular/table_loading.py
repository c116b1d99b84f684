"""Loading of a table file into a self-contained DataFrame.

The read options are applied here, so code that receives the DataFrame does not need to know the
file's decimal separator or directory.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from barocard_scoring.dicomweb.types import is_uid
from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column, Schema
from barocard_scoring.schema.parsing import NA_TOKENS
from barocard_scoring.schema.units import split_quantity
from barocard_scoring.tabular.cells import Cell, Measurement
from barocard_scoring.tabular.dataframe_parsing import (
    DETECTION_SAMPLE_SIZE,
    format_row_numbers,
    parse_numeric_column,
    to_string_array,
)
from barocard_scoring.tabular.readers import open_table
from barocard_scoring.tabular.readers.base import UNNAMED_INDEX_PREFIX, TableReader
from barocard_scoring.utils.name_matching import NameIndex, casefold_text
from barocard_scoring.utils.number_text import (
    AMBIGUOUS_NUMBER_PATTERN,
    DecimalSeparator,
    parse_number,
)
from barocard_scoring.utils.progress import track_progress

# It holds JSON text, because pandas copies every other kind of attribute on each operation.
FILE_SCHEMA_ATTRIBUTE = "barocard_schema"

MIN_UNITS_CHECK_ROW_COUNT = 5
UNITS_CHECK_ROW_COUNT = 200
NUMBER_SAMPLE_SIZE = 100
MAX_CODE_COUNT = 2  # distinct words that may be unknown codes, however few the numbers are
MAX_EXACT_INTEGER = 10**15

# Such a number, with or without a unit.
_AMBIGUOUS_CELL_PATTERN = rf"^\s*{AMBIGUOUS_NUMBER_PATTERN}(\s*|\s*[%°\pL]\S*\s*)$"


def read_table(
    path: str | Path,
    expected_names: Collection[str] = (),
    *,
    declarations: Collection[Column] = (),
    image_columns: Collection[str] = (),
    encoding: str = "utf-8",
    decimal: DecimalSeparator | None = None,
) -> pd.DataFrame:
    """Read a table file as the command line does.

    Parameters
    ----------
    path : str or Path
        A file of any supported format. `BOOK#SHEET` names a sheet of a workbook.
    expected_names : collection of str, optional
        Columns that the table has. The sheet and the header row are those with most of them.
    declarations : collection of Column, optional
        A schema's `columns` or a model's `features`. The cells of a category stay as they are.
    image_columns : collection of str, optional
        The columns of paths, whose relative paths are joined to the file's directory.
    encoding : str, default="utf-8"
        The encoding of a text file that has no byte-order mark.
    decimal : {".", ","}, optional
        The decimal separator of numbers in text. By default it is detected from the first rows.

    Returns
    -------
    pandas.DataFrame
        The table, indexed by the file's row numbers. Numbers are numbers, whatever the format.

    Raises
    ------
    BarocardError
        If the file is invalid, has a row of units, or has numbers whose separator is unknown.

    Examples
    --------
    >>> table = read_table("cohort.xlsx", ["mpap"])  # doctest: +SKIP
    """
    reader = open_table(Path(path), expected_names, encoding, decimal, declarations)
    return load_table(reader, declarations, image_columns)


def load_table(
    reader: TableReader, columns: Collection[Column] = (), image_columns: Collection[str] = ()
) -> pd.DataFrame:
    """Read every row of a file.

    Parameters
    ----------
    reader : TableReader
        The open file.
    columns : collection of Column
        Declarations from a schema or a model. The cells of a category are left as they are.
    image_columns : collection of str
        The columns of paths, whose relative paths are joined to the file's directory.

    Returns
    -------
    pandas.DataFrame
        The table, indexed by the file's row numbers.

    Raises
    ------
    TableError
        If the file is invalid, has a row of units, or has numbers whose separator is unknown.
    """
    reader.check_columns()
    table = pd.concat(list(track_progress(reader.iter_chunks(), "reading chunks of rows")))
    table = _drop_stored_index(table, reader.index_names)
    _check_units_row(table, columns)

    categories = [column.name for column in columns if column.levels or column.type == "category"]
    verbatim_indices = _find_matching_columns(table, [*categories, *image_columns])
    for column_index in range(table.shape[1]):
        cells = table.iloc[:, column_index]
        if column_index not in verbatim_indices and cells.dtype.kind == "O":
            converted: Any = _convert_text_numbers(cells, reader.decimal)  # the stubs lack Series
            table.isetitem(column_index, converted)

    if reader.declarations:
        file_schema = Schema(columns=tuple(reader.declarations.values()))
        table.attrs[FILE_SCHEMA_ATTRIBUTE] = file_schema.to_json()
    reader.warn_of_error_values()
    return resolve_image_paths(table, image_columns, reader.path.parent)


def get_file_schema(table: pd.DataFrame) -> Schema:
    """Return what the file of `table` declares: labels, and the levels of the codes 0 and 1."""
    return Schema.model_validate_json(table.attrs.get(FILE_SCHEMA_ATTRIBUTE, "{}"))


def resolve_image_paths(
    table: pd.DataFrame, image_columns: Collection[str], directory: Path
) -> pd.DataFrame:
    """Return a table whose relative paths in `image_columns` are joined to `directory`.

    A study UID stays as it is, unless `directory` has a file or directory with that name.
    """
    directory = directory.absolute()

    def resolve_path(cell: str) -> str:
        path = cell.strip().replace("\\", "/")
        if not path or (is_uid(path) and not (directory / path).exists()):
            return path
        return str(directory / path)

    table = table.copy(deep=False)
    for column_index in _find_matching_columns(table, image_columns):
        cells = to_string_array(table.iloc[:, column_index]).to_pylist()
        table.isetitem(column_index, pd.array(list(map(resolve_path, cells)), "string[pyarrow]"))
    return table


def _find_matching_columns(table: pd.DataFrame, names: Iterable[str]) -> set[int]:
    label_index = NameIndex(map(str, table.columns))
    return {column_index for name in names for column_index in label_index.find(name)}


def _drop_stored_index(table: pd.DataFrame, index_names: Collection[str]) -> pd.DataFrame:
    """Drop a saved DataFrame's index. A named level with repeats stays: it may group patients."""
    dropped_names = [
        name
        for name in index_names
        if name.startswith(UNNAMED_INDEX_PREFIX) or not table[[name]].duplicated().any()
    ]
    return table.drop(columns=dropped_names)


def _check_units_row(table: pd.DataFrame, columns: Collection[Column]) -> None:
    """Raise `TableError` if the first row holds units or labels, and not a patient's values.

    Such a row has no number, has text above a column of numbers, and repeats no later cell.
    """
    if len(table) < MIN_UNITS_CHECK_ROW_COUNT:
        return

    numeric_names = []
    for name, cells in table.head(UNITS_CHECK_ROW_COUNT).items():
        first_cell, *later_cells = to_string_array(cells).to_pylist()
        is_unknown_code = any(column.is_unknown_code(first_cell) for column in columns)
        if casefold_text(first_cell) in NA_TOKENS or is_unknown_code:
            continue
        if first_cell in later_cells or _is_number(first_cell):
            return
        if 2 * sum(map(_is_number, later_cells)) > sum(map(bool, later_cells)):
            numeric_names.append(name)

    if numeric_names:
        raise TableError(
            f"row {table.index[0]} has text where {numeric_names[0]} has numbers, so it looks like "
            "a row of units or labels: delete that row, and declare units in the schema"
        )


def _is_number(cell: str) -> bool:
    return parse_number(cell) is not None or split_quantity(cell) is not None


def _convert_text_numbers(cells: pd.Series, decimal: DecimalSeparator) -> pd.Series:
    """Return a column of text as numbers, if it holds nothing else, and is no identifier.

    Otherwise only the cells that need `decimal` become numbers, so that any reader gets them right.
    """
    strings = to_string_array(cells)
    sample = strings[:DETECTION_SAMPLE_SIZE].unique()[:NUMBER_SAMPLE_SIZE].to_pylist()
    words = [
        text for text in sample if casefold_text(text) not in NA_TOKENS and not _is_number(text)
    ]
    if len(words) > max(MAX_CODE_COUNT, len(sample) / 2):
        return cells

    numbers = parse_numeric_column(Column(name="cells"), cells, decimal)
    known_numbers = numbers[~np.isnan(numbers)]
    if not len(known_numbers) or not np.isfinite(known_numbers).all():
        return _convert_ambiguous_cells(cells, strings, decimal)
    if (known_numbers != known_numbers.round()).any():
        return pd.Series(numbers, cells.index, copy=False)

    # The text of 007 or of a long identifier matters, and so does NA among the levels 0 and 1.
    blank_count = pc.equal(strings, "").true_count
    has_na_level = len(known_numbers) + blank_count < len(cells) and known_numbers.max() <= 1
    has_leading_zero = pc.match_substring_regex(strings, r"^0[0-9]").true_count
    if has_na_level or has_leading_zero or abs(known_numbers).max() >= MAX_EXACT_INTEGER:
        return _convert_ambiguous_cells(cells, strings, decimal)
    is_complete = len(known_numbers) == len(cells)
    return pd.Series(numbers, cells.index).astype("int64" if is_complete else "Int64")


def _convert_ambiguous_cells(
    cells: pd.Series, strings: pa.Array, decimal: DecimalSeparator
) -> pd.Series:
    """Replace text such as `1.234` or `1,234 mg` by the number that the file means."""
    matches = pc.match_substring_regex(strings, _AMBIGUOUS_CELL_PATTERN)
    if not matches.true_count:
        return cells
    objects = cells.to_numpy(object, copy=True)
    is_text = np.array([isinstance(cell, str) for cell in objects])
    is_ambiguous = matches.to_numpy(zero_copy_only=False) & is_text
    if is_ambiguous.any() and not decimal:
        raise TableError(
            f"in {format_row_numbers(cells.index, is_ambiguous)}, {cells.name} has a number of the "
            "form 1,234 or 1.234, which is ambiguous in this file: name the decimal separator with "
            "`decimal`"
        )
    objects[is_ambiguous] = [_parse_cell(text, decimal) for text in objects[is_ambiguous]]
    return pd.Series(objects, cells.index, object)


def _parse_cell(text: str, decimal: DecimalSeparator) -> Cell:
    if quantity := split_quantity(text):
        return Measurement(parse_number(quantity.number_text, decimal) or 0, quantity.unit)
    return parse_number(text, decimal) or text
