"""Loading of a table file into a self-contained DataFrame.

The read options are applied here, so code that receives the DataFrame does not need to know the
file's decimal separator or directory.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from barocard_scoring.dicomweb.types import is_uid
from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column, Schema
from barocard_scoring.schema.parsing import NA_TOKENS
from barocard_scoring.schema.units import split_quantity
from barocard_scoring.tabular.dataframe_parsing import (
    DETECTION_SAMPLE_SIZE,
    format_row_numbers,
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

# Captures the digits on each side of an ambiguous separator, and what follows them.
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
        The table, indexed by the file's row numbers.

    Raises
    ------
    BarocardError
        If the file is invalid, has a row of units, or has numbers whose separator is unknown.

    Examples
    --------
    >>> table = read_table("cohort.xlsx", ["mpap"])  # doctest: +SKIP
    """
    reader = open_table(Path(path), expected_names, encoding, decimal)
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
        if column_index not in verbatim_indices and isinstance(cells.dtype, pd.StringDtype):
            table.isetitem(column_index, _disambiguate_numbers(cells, reader.decimal).array)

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


def _disambiguate_numbers(cells: pd.Series, decimal: DecimalSeparator) -> pd.Series:
    """Rewrite cells such as `1.234` so that they parse as the file means them, on any subset.

    A thousands separator is removed, and a decimal fraction gains a fourth digit.
    """
    strings = to_string_array(cells)
    # Without a comma in the column, the default separator is already the point.
    if decimal == "." and not pc.any(pc.match_substring(strings, ",")).as_py():
        return cells

    is_ambiguous = pc.match_substring_regex(strings, _AMBIGUOUS_CELL_PATTERN)
    if not is_ambiguous.true_count or not _is_mostly_numeric(strings, is_ambiguous):
        return cells

    if not decimal:
        rows = format_row_numbers(cells.index, is_ambiguous.to_numpy(zero_copy_only=False))
        raise TableError(
            f"in {rows}, {cells.name} has a number of the form 1,234 or 1.234, which is "
            "ambiguous in this file: name the decimal separator with --decimal"
        )

    is_fraction = pc.match_substring(strings, decimal)
    fractions = pc.replace_substring_regex(strings, _AMBIGUOUS_CELL_PATTERN, r"\1.\20\3")
    integers = pc.replace_substring_regex(strings, _AMBIGUOUS_CELL_PATTERN, r"\1\2\3")
    rewritten = pd.arrays.ArrowStringArray(pc.if_else(is_fraction, fractions, integers))
    return pd.Series(rewritten, cells.index, name=cells.name)


def _is_mostly_numeric(strings: pa.Array, is_ambiguous: pa.BooleanArray) -> bool:
    """Tell a column of numbers from one of codes or text in which a cell resembles a number."""
    ambiguous_count = len(strings.filter(is_ambiguous).unique())
    other_strings = strings.filter(pc.invert(is_ambiguous)).unique()[:DETECTION_SAMPLE_SIZE]
    other_cells = [cell.strip() for cell in other_strings.to_pylist()]
    text_count = sum(
        casefold_text(cell) not in NA_TOKENS and not _is_number(cell) for cell in other_cells
    )
    # Up to two distinct words may be unknown codes.
    return text_count <= 2 or 2 * text_count < ambiguous_count + len(other_cells)
