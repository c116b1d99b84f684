"""Encoding of input values, for every interface.

The encoded feature matrix has shape (n_features, n_records). It holds a number as itself and a
level as its index, with the sentinels `UNKNOWN`, `INVALID` and `ABSENT` for other cells.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from math import inf, isfinite, nan
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Column, Feature, resolve_bounds
from barocard_scoring.schema.units import PERCENT, get_seconds_per_unit, split_quantity
from barocard_scoring.utils.name_matching import casefold_text, normalize_text
from barocard_scoring.utils.number_text import (
    DecimalSeparator,
    parse_number,
    round_to_spreadsheet_precision,
)

UNKNOWN = nan  # The value is missing.
INVALID = inf  # The cell is neither a finite number nor a level.
ABSENT = -inf  # The record lacks the field.

MAX_FLOAT = sys.float_info.max

FloatArray = NDArray[np.float64]

# How statistics packages and spreadsheets write a missing number. In a category these are levels.
NA_TOKENS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "."})

# The upper limit that training derives for a column of fractions is at most this.
_MAX_FRACTION_LIMIT = 5
_MIN_BULK_CELL_COUNT = 50
_MESSAGEPACK_FLOAT = np.dtype([("marker", "u1"), ("value", ">f8")])
# A linear scan beats binary search for at least this many values and at most this many edges.
_MIN_SCAN_VALUE_COUNT = 2000
_MAX_SCAN_EDGE_COUNT = 64


def parse_number_cell(column: Column, text: str, decimal: DecimalSeparator) -> float:
    """Return the encoded value of a text cell in a numeric column. It may end in the unit."""
    number = parse_number(text, decimal)
    if number is None:
        if casefold_text(text) in NA_TOKENS or column.is_unknown_code(text):
            return UNKNOWN
        number = _parse_quantity(column, text, decimal)
    return number if number is not None and isfinite(number) else INVALID


def _parse_quantity(column: Column, text: str, decimal: DecimalSeparator) -> float | None:
    """Parse a number that is followed by a unit, and return it in the column's unit."""
    text, column_unit = normalize_text(text), normalize_text(column.unit or "")
    if column_unit.startswith("1/") and " 1/" not in text:  # as in 71/min
        column_unit = column_unit.removeprefix("1")
    if column_unit and casefold_text(text[-len(column_unit) :]) == casefold_text(column_unit):
        number_text = text[: -len(column_unit)]
        # Without a space, the unit 10^9/L would take digits from the cell 210^9/L.
        is_separate = number_text.endswith(" ") or not column_unit[0].isdecimal()
        number = parse_number(number_text, decimal) if is_separate else None
        if number is not None:
            return number

    quantity = split_quantity(text)
    if quantity is None or (number := parse_number(quantity.number_text, decimal)) is None:
        return None

    cell_seconds = get_seconds_per_unit(quantity.unit)
    column_seconds = get_seconds_per_unit(column_unit)
    if cell_seconds and column_seconds:
        return round_to_spreadsheet_precision(number * cell_seconds / column_seconds)

    # 60% is 0.6 in a column without a unit whose limits rule out 60.
    _, upper_limit = resolve_bounds(column.limits)
    if quantity.unit == PERCENT and not column_unit and upper_limit <= _MAX_FRACTION_LIMIT:
        return round_to_spreadsheet_precision(number / 100) if number > upper_limit else None
    return None


def parse_level_cell(feature: Feature, text: str) -> float:
    """Return the encoded value of a text cell in a categorical column."""
    level_indices = feature.level_index.find(text)
    if len(level_indices) == 1:
        return level_indices[0]
    return UNKNOWN if feature.is_unknown_code(text) else INVALID


def apply_unknown_codes(column: Column, numbers: FloatArray) -> None:
    """Replace the column's numeric `unknown_codes` with `UNKNOWN`, in place."""
    for code in column.unknown_codes:
        numbers[numbers == parse_number(code)] = UNKNOWN


def extract_columns(names: Sequence[str], records: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """Return the cells of each named field, with `...` where a record lacks it."""
    return [[record.get(name, ...) for record in records] for name in names]


def parse_columns(
    features: Sequence[Feature], columns: Sequence[Sequence[Any]], record_count: int
) -> FloatArray:
    """Encode JSON cells as a matrix (features, records). Types are strict: "3" is not a number."""
    values = np.empty((len(features), record_count))
    numeric = [index for index, feature in enumerate(features) if feature.type == "number"]
    categorical = [index for index, feature in enumerate(features) if feature.type != "number"]

    # Most requests have only finite numbers and exact levels, which convert in bulk.
    numbers = _convert_finite_numbers(list(chain.from_iterable(columns[i] for i in numeric)))
    if numbers is not None:
        values[numeric] = numbers.reshape(len(numeric), record_count)
    for index in numeric:
        if numbers is None:
            values[index] = _parse_number_cells(features[index], columns[index])
        if features[index].unknown_codes:
            apply_unknown_codes(features[index], values[index])
    for index in categorical:
        values[index] = parse_level_cells(features[index], columns[index])
    return values


def _parse_number_cells(feature: Feature, cells: Sequence[Any]) -> FloatArray | list[float]:
    numbers = _convert_finite_numbers(cells) if len(cells) >= _MIN_BULK_CELL_COUNT else None
    if numbers is not None:
        return numbers
    return [
        cell
        if type(cell) in (float, int) and -MAX_FLOAT <= cell <= MAX_FLOAT
        else _parse_json_cell(feature, cell)
        for cell in cells
    ]


def _convert_finite_numbers(cells: Sequence[Any]) -> FloatArray | None:
    """Convert cells in bulk, or return None unless every one is a finite number."""
    try:
        floats = msgspec.convert(cells, list[float])  # unlike NumPy, it rejects booleans and text
    except msgspec.ValidationError:
        return None
    # Reading them from MessagePack is five times as fast as `np.array(floats)`.
    packed = msgspec.msgpack.encode(floats)
    offset = len(packed) - len(floats) * _MESSAGEPACK_FLOAT.itemsize
    numbers = np.frombuffer(packed, _MESSAGEPACK_FLOAT, offset=offset)["value"].astype(float)
    return numbers if np.count_nonzero(np.isfinite(numbers)) == len(numbers) else None


def parse_level_cells(feature: Feature, cells: Sequence[Any]) -> FloatArray:
    """Encode the JSON cells of a categorical feature."""
    level_indices = feature.level_indices
    # The fast path needs several cells, each an exact level with an index that fits in a byte.
    with suppress(KeyError, TypeError, ValueError):
        if len(cells) > 1:
            return np.frombuffer(bytes(itemgetter(*cells)(level_indices)), np.uint8).astype(float)

    values = [
        level_indices[cell]
        if type(cell) is str and cell in level_indices
        else _parse_json_cell(feature, cell)
        for cell in cells
    ]
    return np.array(values, float)


def _parse_json_cell(feature: Feature, cell: object) -> float:
    if cell is None:
        return UNKNOWN
    if cell is ...:
        return ABSENT
    if feature.type == "category" and isinstance(cell, str | int | float):
        return parse_level_cell(feature, str(cell))
    return UNKNOWN if isinstance(cell, str) and feature.is_unknown_code(cell) else INVALID


def find_bin_indices(edges: FloatArray, values: FloatArray) -> NDArray[np.integer]:
    """Count the sorted `edges` at or below each value. The last edge must be NaN, for unknowns."""
    if len(values) < _MIN_SCAN_VALUE_COUNT or len(edges) > _MAX_SCAN_EDGE_COUNT:
        return edges.searchsorted(values, "right")

    # This scan has no branch to mispredict, so it is several times faster than a binary search.
    bin_indices = np.full(len(values), len(edges) - 1, np.uint8) + np.isnan(values)
    for edge in edges[:-1]:
        bin_indices -= values < edge
    return bin_indices
