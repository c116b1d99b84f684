"""Infer a column's type, levels and limits from its cells and its entry in the schema."""

import re
from collections import Counter, defaultdict
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Bounds, Column, Feature
from barocard_scoring.schema.parsing import INVALID, NA_TOKENS, FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_scoring.tabular.dataframe_parsing import (
    DETECTION_SAMPLE_SIZE,
    format_row_numbers,
    parse_categorical_column,
    parse_numeric_column,
    to_string_array,
    with_detected_unit,
)
from barocard_scoring.utils.name_matching import casefold_text, normalize_level, normalize_text
from barocard_scoring.utils.number_text import AMBIGUOUS_NUMBER_PATTERN, detect_decimal_separator
from barocard_training.data.column_heuristics import (
    are_date_numbers,
    are_dates,
    has_too_many_levels,
    is_named_identifier,
)
from barocard_training.data.diagnostics import ColumnError, warn_training
from barocard_training.numerics.rounding import round_directed

LIMIT_FACTOR = 5
MAX_PROPOSED_CODES = 5
BOOLEAN_LEVELS = ("false", "true")

ColumnType = Literal["number", "binary", "category"]


class UnusableColumnError(Exception):
    """A column cannot be a feature. The message is a predicate, such as "holds dates"."""


class EmptyColumnError(UnusableColumnError):
    """A column has no value."""


class EncodedColumn(NamedTuple):
    """A feature and its values: numbers or level indices, with NaN where missing.

    Booleans without missing values are stored as int8, which takes an eighth of the memory.
    """

    feature: Feature
    values: FloatArray


def infer_feature(column: Column, cells: pd.Series) -> EncodedColumn:
    """Complete a column's declaration from its cells, and encode them.

    Parameters
    ----------
    column : Column
        The schema's entry, or only a name. A declared type keeps a column that would be dropped.
    cells : Series
        The raw cells.

    Returns
    -------
    EncodedColumn

    Raises
    ------
    UnusableColumnError
        If the column holds dates, identifiers or free text.
    TableError
        If a cell is not valid for the column's type, limits or levels.
    """
    column_type = _get_declared_type(column, cells)
    is_unrestricted = not (column.levels or column.unknown_codes)
    if cells.dtype == np.bool_ and column_type in (None, "category") and is_unrestricted:
        return _encode_boolean(column, cells)

    if column_type == "category" or (not column_type and _has_only_words(column, cells)):
        encoded = _encode_category(column, cells)
    else:
        numeric_column = with_detected_unit(column, cells)
        _check_decimal_separator(column, cells)
        numbers = _get_numbers(numeric_column, cells)
        match column_type or _infer_type(numeric_column, cells, numbers):
            case "binary" if numeric_column == column:  # 0% and 1% stay numbers
                encoded = _encode_binary(column, cells, numbers)
            case "number" | "binary":
                encoded = EncodedColumn(_build_numeric_feature(numeric_column, numbers), numbers)
            case "category":
                encoded = _encode_category(column, cells)
    validate_values(encoded.feature, encoded.values, cells.index)
    if encoded.feature.levels == BOOLEAN_LEVELS and not np.isnan(encoded.values).any():
        return _compact(encoded.feature, encoded.values)
    return encoded


def validate_values(feature: Feature, values: FloatArray, row_labels: pd.Index) -> None:
    """Raise a `TableError` that names the rows whose `values` are not valid for `feature`."""
    if feature.formula:  # its values are already derived
        feature = feature.model_copy(update={"formula": None})
    validator = FeatureValidator([feature], {})
    issue_codes = validator.validate(values[None])[0]
    error_codes = issue_codes[validator.is_error[issue_codes]]
    if len(error_codes) and (issue := validator.issues[error_codes[0]]):
        rows = format_row_numbers(row_labels, issue_codes == error_codes[0])
        raise TableError(f"in {rows}, {issue.message}")


def build_text_error(column: Column, cells: pd.Series, numbers: FloatArray) -> ColumnError:
    """Return the error for a column of `numbers` in which some `cells` are text.

    A few words such as "not done" are proposed as unknown codes. Text such as "<0.1" is a value.
    """
    is_text = numbers == INVALID
    texts = set(map(normalize_text, to_string_array(cells[is_text]).unique().to_pylist()))
    proposal = None
    if len(texts) <= MAX_PROPOSED_CODES and not re.search(r"\d", "".join(texts)):
        unknown_codes = (*column.unknown_codes, *sorted(texts))
        proposal = column.model_copy(update={"unknown_codes": unknown_codes})
    return ColumnError(
        f"{column.name} holds numbers, but text in {format_row_numbers(cells.index, is_text)}",
        "If that text means unknown, list it in the schema's unknown_codes; if the column is a "
        "category, declare its type; or correct those cells",
        proposal,
    )


def to_declaration(feature: Column) -> Column:
    """Return the fields of `feature` that a schema holds."""
    return Column(**feature.model_dump(include=set(Column.model_fields)))


def to_canonical_array(values: FloatArray) -> FloatArray:
    """Return encoded values in which equal values have equal bytes, with infinity for NaN."""
    if values.dtype == np.int8:
        return values
    canonical = values + 0.0  # without -0.0
    canonical[np.isnan(canonical)] = np.inf
    return canonical.astype("<f8", copy=False)


def infer_levels(column: Column, cells: pd.Series) -> tuple[str, ...]:
    """Return the levels in natural order, each under its most frequent string variant."""
    variant_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in to_string_array(cells).value_counts().to_pylist():
        text = normalize_text(entry["values"])
        if text and not column.is_unknown_code(text):
            variant_counts[normalize_level(text)][_normalize_variant(text)] += entry["counts"]

    if any(len(counts) > 1 for counts in variant_counts.values()):
        warn_training(
            f"{column.name} has levels that differ only in letter case or spelling. They are "
            "read as one: to keep them distinct, list its levels in the schema"
        )
    if na_tokens := sorted(NA_TOKENS.intersection(variant_counts)):
        warn_training(
            f"{column.name} holds {na_tokens[0].upper()!r}, which is kept as a level: if it means "
            "unknown, add it to the column's unknown_codes in the schema"
        )
    levels = map(_select_most_frequent, variant_counts.values())
    return tuple(sorted(levels, key=_compute_natural_sort_key))


def _get_declared_type(column: Column, cells: pd.Series) -> ColumnType | None:
    if column.type:
        return column.type
    if column.levels:
        return "category"
    if column.limits:
        return "number"
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    if is_named_identifier(column.name, cells.nunique()):
        raise UnusableColumnError("looks like an identifier")
    return "category"


def _get_numbers(column: Column, cells: pd.Series) -> FloatArray:
    """Parse a column. Floats that need no change stay a read-only view, which halves memory."""
    if cells.dtype == np.float64 and not column.unknown_codes:
        numbers: FloatArray = cells.to_numpy()
        if numbers.flags.c_contiguous and not np.isinf(numbers).any():
            return numbers
    return parse_numeric_column(column, cells)


def _check_decimal_separator(column: Column, cells: pd.Series) -> None:
    """Raise if text with decimal commas also has a number such as 1.234, which is ambiguous."""
    if cells.dtype.kind != "O":
        return
    texts = [cell.strip() for cell in cells.iloc[:DETECTION_SAMPLE_SIZE] if isinstance(cell, str)]
    if not any("," in text for text in texts) or detect_decimal_separator(texts, ".") != ",":
        return
    if any(re.fullmatch(AMBIGUOUS_NUMBER_PATTERN, text) for text in texts):
        raise TableError(
            f"{column.name} has decimal commas, and text of the form 1.234 or 1,234: convert the "
            "column to numbers, or read its file with read_table"
        )


def _has_only_words(column: Column, cells: pd.Series) -> bool:
    """Return whether a few levels without digits make a category, with no need to parse numbers."""
    if cells.dtype.kind != "O":
        return False
    distinct = to_string_array(cells).unique()
    if has_too_many_levels(len(distinct), 0) or is_named_identifier(column.name, len(distinct)):
        return False
    texts = [text for text in distinct.to_pylist() if not column.is_unknown_code(text)]
    has_level = any(casefold_text(text) not in NA_TOKENS for text in texts)
    return has_level and not re.search(r"\d", "".join(texts))


def _infer_type(column: Column, cells: pd.Series, numbers: FloatArray) -> ColumnType:
    if not (numbers == INVALID).any():
        return _infer_numeric_type(column.name, numbers[np.isfinite(numbers)])
    if is_numeric_dtype(cells) and not is_bool_dtype(cells):
        return "number"  # it holds an infinity, which validation rejects
    _check_text_column(column, cells, numbers)
    return "category"


def _infer_numeric_type(name: str, numbers: FloatArray) -> ColumnType:
    if are_date_numbers(name, numbers):
        raise UnusableColumnError("holds dates")
    if not _are_integers(numbers):
        return "number"
    distinct = pd.unique(numbers)
    if is_named_identifier(name, len(distinct)):
        raise UnusableColumnError("looks like an identifier")
    return "binary" if set(distinct[:3]) in ({0, 1}, {1}) else "number"


def _are_integers(numbers: FloatArray) -> bool:
    return bool((numbers == numbers.round()).all())


def _check_text_column(column: Column, cells: pd.Series, numbers: FloatArray) -> None:
    """Raise unless a column that contains text is a category."""
    name = column.name
    is_text = numbers == INVALID
    text_count = int(is_text.sum())
    texts = set(map(casefold_text, to_string_array(cells[is_text]).unique()[:10_000].to_pylist()))
    number_count = int(np.isfinite(numbers).sum())
    distinct_number_count = len(pd.unique(numbers[np.isfinite(numbers)]))

    if text_count > number_count and are_dates(texts):
        raise UnusableColumnError("holds dates")
    if is_named_identifier(name, len(texts) + distinct_number_count):
        raise UnusableColumnError("looks like an identifier")

    is_measurement = distinct_number_count > 10 and number_count >= text_count / 9
    has_stray_text = text_count < number_count and text_count <= max(2, number_count / 9)
    if (is_measurement or has_stray_text) and not texts <= {"true", "false"}:
        raise build_text_error(column, cells, numbers)

    if has_too_many_levels(len(texts), text_count):
        raise UnusableColumnError("looks like free text or an identifier")
    if number_count:
        warn_training(f"{name} mixes numbers and text, so it is read as a category")


def _build_numeric_feature(column: Column, numbers: FloatArray) -> Feature:
    fields = column.model_dump() | {"type": "number"}
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return Feature(**fields)

    seen = float(finite.min()), float(finite.max())
    limits = column.limits or _derive_limits(*seen, is_integer=_are_integers(finite))
    return Feature(**fields | {"limits": limits, "seen": seen})


def _derive_limits(low: float, high: float, *, is_integer: bool) -> Bounds:
    """Return limits wide enough for any patient, and narrow enough to reject a wrong unit."""
    outer = LIMIT_FACTOR * max(-low, high)
    if outer > 1e300:
        return None, None
    if low < 0 < high:
        return round_directed(-outer, up=False), round_directed(outer, up=True)

    inner = min(abs(low), abs(high)) / LIMIT_FACTOR
    if inner < outer / 2500:  # the values approach zero, so zero is plausible
        inner = 0
    inner = round_directed(inner // 1 if is_integer else inner, up=False)
    outer = round_directed(outer, up=True)
    return (inner, outer) if low >= 0 else (-outer, -inner + 0.0)


def _encode_boolean(column: Column, cells: pd.Series) -> EncodedColumn:
    """Encode NumPy booleans, which need no parsing or validation."""
    feature = Feature(**column.model_dump() | {"type": "category", "levels": BOOLEAN_LEVELS})
    return _compact(feature, cells.to_numpy())


def _compact(feature: Feature, values: NDArray[Any]) -> EncodedColumn:
    return EncodedColumn(feature, cast(FloatArray, values.astype(np.int8)))


def _encode_binary(column: Column, cells: pd.Series, numbers: FloatArray) -> EncodedColumn:
    """Encode 0 and 1, or a checkbox's 1 alone, as a category in which NA still means unknown."""
    missing_cells = to_string_array(cells[np.isnan(numbers)]).unique().to_pylist()
    na_tokens = set(map(normalize_text, missing_cells)) - {""}
    unknown_codes = sorted(na_tokens.union(column.unknown_codes))

    levels, values = (("0", "1"), numbers) if (numbers == 0).any() else (("1",), numbers - 1)
    fields = {"type": "category", "levels": levels, "unknown_codes": unknown_codes}
    return EncodedColumn(Feature(**column.model_dump() | fields), values)


def _encode_category(column: Column, cells: pd.Series) -> EncodedColumn:
    levels = column.levels or infer_levels(column, cells)
    if not levels:
        raise EmptyColumnError
    feature = Feature(**column.model_dump() | {"type": "category", "levels": levels})
    values = parse_categorical_column(feature, cells)
    seen_indices = set(pd.unique(values))
    unseen_levels = [level for index, level in enumerate(levels) if index not in seen_indices]
    return EncodedColumn(feature.model_copy(update={"unseen_levels": unseen_levels}), values)


def _normalize_variant(text: str) -> str:
    """Write 3.0 as 3 and TRUE as true, which depend on the exporter and are no real variants."""
    if casefold_text(text) in ("true", "false"):
        return casefold_text(text)
    return normalize_level(text) if re.fullmatch(r"-?\d+[.,]0+", text) else text


def _select_most_frequent(counts: Counter[str]) -> str:
    return min(counts, key=lambda text: (-counts[text], text))


def _compute_natural_sort_key(level: str) -> list[tuple[int, str]]:
    """Return a key that sorts "2" before "10". The parts at odd indices are runs of digits."""
    parts = re.split("([0-9]+)", casefold_text(level))
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(parts)]
