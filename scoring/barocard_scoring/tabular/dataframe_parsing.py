"""Parsing of DataFrame columns into encoded values. Typed columns are not converted to text."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype, is_integer_dtype

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column, Feature
from barocard_scoring.schema.derivation import find_missing_names
from barocard_scoring.schema.parsing import (
    ABSENT,
    INVALID,
    UNKNOWN,
    FloatArray,
    apply_unknown_codes,
    parse_level_cell,
    parse_number_cell,
)
from barocard_scoring.schema.units import (
    DURATION_UNIT,
    PERCENT,
    find_common_unit,
    get_seconds_per_unit,
    has_fractions_among_percentages,
)
from barocard_scoring.tabular.cells import ERROR_VALUE
from barocard_scoring.tabular.readers.base import FILE_ROW_INDEX
from barocard_scoring.utils.name_matching import NameIndex, normalize_text, suggest_close_match
from barocard_scoring.utils.number_text import DecimalSeparator

MAX_LISTED_ROWS = 5
SHORT_DURATION_UNIT = "min"
DETECTION_SAMPLE_SIZE = 10_000

# For each decimal separator, the cells that Arrow converts to the same number as `parse_number`.
_PLAIN_NUMBER_PATTERNS = {
    **dict.fromkeys([".", None], r"^-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?$"),
    ",": r"^-?[0-9]+(,[0-9]+)?([eE][+-]?[0-9]{1,2})?$",
    "": r"^-?[0-9]+$",
}
_UNIT_SUFFIX_PATTERN = r"[0-9][^\pL\pN]*[\pL%°]"


def find_columns(header: Sequence[object], names: Sequence[str], advice: str = "") -> list[int]:
    """Return the index in `header` of each name, ignoring case and surrounding spaces.

    Parameters
    ----------
    header : sequence
        The table's column labels.
    names : sequence of str
        The columns to find.
    advice : str, default=""
        Text to append to the error for a missing column.

    Raises
    ------
    TableError
        If a name matches no column, or several.
    """
    labels = [str(label) for label in header]
    label_index = NameIndex(labels)
    matches = [label_index.find(name) for name in names]

    matched_indices = {index for indices in matches for index in indices}
    unmatched_labels = [label for index, label in enumerate(labels) if index not in matched_indices]
    missing_names = [
        repr(name) + suggest_close_match(name, unmatched_labels)
        for name, indices in zip(names, matches, strict=True)
        if not indices
    ]
    if missing_names:
        raise TableError(f"the table has no column {', '.join(missing_names)}{advice}")

    for name, indices in zip(names, matches, strict=True):
        if len(indices) > 1:
            raise TableError(f"{len(indices)} columns could be {name!r}: rename all but one")
    return [indices[0] for indices in matches]


def get_column(table: pd.DataFrame, name: str, advice: str = "") -> pd.Series:
    """Return the column that `find_columns` matches to `name`."""
    [column_index] = find_columns(list(table.columns), [name], advice)
    return table.iloc[:, column_index]


def find_feature_columns(features: Sequence[Feature], table: pd.DataFrame) -> dict[str, int]:
    """Return the index of each feature's column, by name, or raise `TableError`.

    A table needs either a derived feature or the inputs of its formula, and may omit the other.
    """
    label_index = NameIndex(map(str, table.columns))
    names = [feature.name for feature in features if label_index.find(feature.name)]
    advice = ". The model needs each of its columns; a blank cell means unknown"
    missing_names = find_missing_names(features, names)
    column_indices = find_columns(list(table.columns), [*names, *missing_names], advice)
    if len(set(column_indices)) < len(column_indices):
        raise TableError("one column matches two features: spell their names as the model does")
    return dict(zip(names, column_indices, strict=True))


def parse_dataframe(
    features: Sequence[Feature], table: pd.DataFrame, decimal: DecimalSeparator | None = None
) -> FloatArray:
    """Return the encoded feature matrix of a table, of shape (n_features, n_rows).

    `decimal` is that of `parse_numeric_column`.
    """
    column_indices = find_feature_columns(features, table)
    values = np.empty((len(features), len(table)))
    for feature_index, feature in enumerate(features):
        if feature.name not in column_indices:
            values[feature_index] = ABSENT
            continue
        cells = table.iloc[:, column_indices[feature.name]]
        if feature.type == "number":
            values[feature_index] = parse_numeric_column(feature, cells, decimal)
        else:
            values[feature_index] = parse_categorical_column(feature, cells)
    return values


def parse_numeric_column(
    column: Column, cells: pd.Series, decimal: DecimalSeparator | None = None
) -> FloatArray:
    """Parse cells as numbers.

    Parameters
    ----------
    column : Column
        The column's declaration. Text may end in its `unit`, and durations are converted to it.
    cells : pandas.Series of shape (n_rows,)
        The cells, of any dtype.
    decimal : {".", ",", ""}, optional
        The decimal separator of a file's text cells. By default, as in Python, 1.234 has a decimal
        point, and 1,234 is invalid. No cell depends on another.

    Returns
    -------
    ndarray of shape (n_rows,)
        The numbers, with `UNKNOWN` for missing values and `INVALID` for other cells.
    """
    numbers: FloatArray
    if is_integer_dtype(cells) or cells.dtype.type is np.float64:
        # pandas ignores `copy` for a float column unless `na_value` is `np.nan` itself.
        numbers = cells.to_numpy(np.float64, na_value=np.nan, copy=True)
    elif _is_duration(cells):
        numbers = _convert_durations(cells, column.unit)
    elif _is_boolean(cells) and not column.unknown_codes:
        numbers = np.where(cells.isna(), UNKNOWN, INVALID)
    elif cells.dtype == object:
        numbers = _parse_mixed_cells(column, cells, decimal)
    else:
        # float32 also goes through text: widened directly, 49.17 would fall below a cut at 49.17.
        is_text = cells.dtype.kind != "f"
        numbers = _parse_number_strings(column, to_string_array(cells), decimal if is_text else ".")

    numbers[np.isinf(numbers)] = INVALID
    apply_unknown_codes(column, numbers)
    return numbers


def parse_categorical_column(feature: Feature, cells: pd.Series) -> FloatArray:
    """Return each cell's index in `feature.levels`, or `UNKNOWN` or `INVALID`."""

    def parse_cell(text: str) -> float:
        value = parse_level_cell(feature, text) if normalize_text(text) else UNKNOWN
        return UNKNOWN if value == INVALID and ERROR_VALUE.fullmatch(text) else value

    return _map_dictionary(_to_dictionary_array(cells), parse_cell)


def with_detected_unit(column: Column, cells: pd.Series) -> Column:
    """Return `column` with the unit that its cells carry, unless a unit or category is declared.

    Durations are in days, or in minutes if all are under a day. Text has a unit if its numbers
    end in the same one, as in `45%`.

    Raises
    ------
    TableError
        If the column mixes percentages with numbers that look like fractions.
    """
    if column.unit or column.levels or column.type == "category":
        return column
    if _is_duration(cells):
        is_short = cells.abs().max() < pd.Timedelta(days=1)
        return column.model_copy(
            update={"unit": SHORT_DURATION_UNIT if is_short else DURATION_UNIT}
        )
    if cells.dtype.kind not in "OU" or isinstance(cells.dtype, pd.CategoricalDtype):
        return column

    distinct_strings = to_string_array(cells).unique()[:DETECTION_SAMPLE_SIZE]
    if not pc.match_substring_regex(distinct_strings, _UNIT_SUFFIX_PATTERN).true_count:
        return column

    distinct_cells = distinct_strings.to_pylist()
    unit = find_common_unit(distinct_cells)
    if unit == PERCENT and has_fractions_among_percentages(distinct_cells):
        raise TableError(
            f"{column.name} has both percentages, such as 50%, and fractions, such as 0.5: write "
            "all its cells in one form, or declare its unit as % if all are percentages"
        )
    return column.model_copy(update={"unit": unit}) if unit else column


def to_string_array(cells: pd.Series) -> pa.Array:
    """Convert cells to an Arrow string array. A missing value and a formula's error are empty."""
    if _is_boolean(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
        strings = _to_dictionary_array(cells).dictionary_decode()
    else:
        strings = _convert_to_strings(cells)
    if not pc.starts_with(strings, "#").true_count:
        return strings
    return pc.replace_substring_regex(strings, f"^{ERROR_VALUE.pattern}$", "")


def get_row_number(index: pd.Index, row_index: int) -> int:
    """Return the number by which messages refer to the row at position `row_index`.

    A table from a file has that file's row numbers. Any other index may identify patients, so
    its rows are numbered from 0.
    """
    return int(index[row_index] if index.name == FILE_ROW_INDEX else row_index)


def format_row_numbers(index: pd.Index, mask: NDArray[np.bool_]) -> str:
    """Describe the rows where `mask` is true, as in 'rows 2, 7'."""
    row_indices = np.flatnonzero(mask)
    listed_indices = row_indices[:MAX_LISTED_ROWS]
    row_numbers = [get_row_number(index, row_index) for row_index in listed_indices]

    noun = "rows" if len(row_indices) > 1 else "row"
    description = f"{noun} {', '.join(map(str, row_numbers))}"
    unlisted_count = len(row_indices) - len(listed_indices)
    return f"{description} and {unlisted_count:,} more" if unlisted_count else description


def _is_boolean(cells: pd.Series) -> bool:
    return is_bool_dtype(cells) and not isinstance(cells.dtype, pd.CategoricalDtype)


def _is_duration(cells: pd.Series) -> bool:
    return cells.dtype.kind == "m"


def _convert_durations(cells: pd.Series, unit: str | None) -> FloatArray:
    """Express durations in `unit`. They are invalid if it is not a unit of time."""
    seconds_per_unit = get_seconds_per_unit(unit)
    if seconds_per_unit is None:
        return np.where(cells.isna(), UNKNOWN, INVALID)

    seconds: FloatArray = cells.dt.total_seconds().to_numpy(np.float64, na_value=UNKNOWN)
    return seconds / seconds_per_unit


def _convert_to_strings(cells: pd.Series) -> pa.Array:
    is_arrow_text = isinstance(cells.array, pd.arrays.ArrowStringArray)
    strings = pa.array((cells if is_arrow_text else cells.astype("string[pyarrow]")).array)
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.chunk(0) if strings.num_chunks == 1 else strings.combine_chunks()
    return strings.fill_null("") if strings.null_count else strings


def _to_dictionary_array(cells: pd.Series) -> pa.DictionaryArray:
    """Dictionary-encode cells as strings. A typed column converts only its distinct values."""
    if cells.dtype == np.bool_:
        indices = cells.to_numpy().astype(np.int8)
        return pa.DictionaryArray.from_arrays(indices, pa.array(["False", "True"], pa.large_utf8()))

    is_typed = cells.dtype.kind in "biuf" or isinstance(cells.dtype, pd.CategoricalDtype)
    if not is_typed:
        return _convert_to_strings(cells).dictionary_encode()

    codes, distinct_values = pd.factorize(cells, use_na_sentinel=False)
    distinct_strings = _convert_to_strings(pd.Series(distinct_values))
    return pa.DictionaryArray.from_arrays(codes, distinct_strings)


def _map_dictionary(strings: pa.DictionaryArray, parse_cell: Callable[[str], float]) -> FloatArray:
    """Apply `parse_cell` once to each distinct string."""
    distinct_values = np.array(list(map(parse_cell, strings.dictionary.to_pylist())), np.float64)
    indices: NDArray[np.integer] = strings.indices.to_numpy()
    return distinct_values.take(indices)


def _parse_mixed_cells(
    column: Column, cells: pd.Series, decimal: DecimalSeparator | None
) -> FloatArray:
    """Parse a column of objects. Numbers stay as they are, and `decimal` applies only to text."""
    objects = cells.to_numpy()
    is_number = np.array([type(cell) in (int, float, np.float64) for cell in objects], bool)
    is_text = np.array([isinstance(cell, str) for cell in objects], bool)
    numbers = np.empty(len(cells))
    numbers[is_number] = objects[is_number]
    for mask, separator in ((is_text, decimal), (~is_number & ~is_text, None)):
        numbers[mask] = _parse_number_strings(column, to_string_array(cells[mask]), separator)
    return numbers


def _parse_number_strings(
    column: Column, strings: pa.Array, decimal: DecimalSeparator | None
) -> FloatArray:
    """Convert plain numbers in bulk, and parse each distinct other string in Python."""
    if decimal in (".", None) and (cast_numbers := _try_cast_to_float(strings)) is not None:
        return cast_numbers

    def parse_cell(text: str) -> float:
        python_decimal: DecimalSeparator = "" if "," in text else "."
        return parse_number_cell(column, text, python_decimal if decimal is None else decimal)

    is_plain = pc.match_substring_regex(strings, _PLAIN_NUMBER_PATTERNS[decimal])
    plain_strings = strings.filter(is_plain)
    if decimal == ",":
        plain_strings = pc.replace_substring(plain_strings, ",", ".")
    other_strings = strings.filter(pc.invert(is_plain)).dictionary_encode()

    plain_mask = is_plain.to_numpy(zero_copy_only=False)
    numbers = np.empty(len(strings))
    numbers[plain_mask] = plain_strings.cast(pa.float64()).to_numpy()
    numbers[~plain_mask] = _map_dictionary(other_strings, parse_cell)
    return numbers


def _try_cast_to_float(strings: pa.Array) -> FloatArray | None:
    """Convert a column of finite numbers and empty strings, or return None for any other."""
    is_empty = pc.equal(pc.binary_length(strings), 0)
    if is_empty.true_count:
        strings = pc.if_else(is_empty, None, strings)

    with suppress(pa.ArrowInvalid):
        strings[:100].cast(pa.float64())  # A failing cast is slow, so most fail on this sample.
        numbers = strings.cast(pa.float64())
        if not pc.is_finite(numbers).false_count:
            values: FloatArray = numbers.to_numpy(zero_copy_only=False, writable=True)
            return values
    return None
