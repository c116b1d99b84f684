"""Encode a column as a feature, or find the reason why it cannot be one."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Bounds, Column
from barocard_scoring.schema.parsing import NA_TOKENS, FloatArray
from barocard_scoring.tabular.dataframe_parsing import to_string_array
from barocard_scoring.utils.name_matching import casefold_text
from barocard_training.data.column_heuristics import (
    are_record_numbers,
    are_too_precise,
    is_row_counter,
)
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.sentinels import check_sentinels
from barocard_training.data.type_inference import (
    EmptyColumnError,
    EncodedColumn,
    UnusableColumnError,
    infer_feature,
)

MIN_MISSING_COUNT = 30  # missing values that a feature needs for an unknown bin to be fitted
MIN_CHECKBOX_FRACTION = 0.1


def encode_feature(
    declaration: Column,
    all_cells: pd.Series,
    row_indices: NDArray[np.intp],
    accepted_range: Bounds | None,
    y: FloatArray | None = None,
    may_be_identifier: bool = False,
    keep_constant: bool = False,
) -> EncodedColumn:
    """Infer a column's type, and encode the rows that training uses.

    Parameters
    ----------
    declaration : Column
        The schema's entry for the column.
    all_cells : Series
        The column, with every row of the table.
    row_indices : ndarray of shape (rows,)
        The rows that training uses.
    accepted_range : tuple or None
        Limits within which no value is a sentinel.
    y : ndarray of shape (rows,) or None
        The target, by which `check_sentinels` judges zeros.
    may_be_identifier : bool
        Whether values that look like record numbers make the column unusable.
    keep_constant : bool
        Whether an empty or constant column is usable.

    Raises
    ------
    UnusableColumnError
        If the column is to be left out.
    TableError
        If a cell is invalid, or may be a code for unknown.
    """
    cells = all_cells if len(row_indices) == len(all_cells) else all_cells.iloc[row_indices]
    try:
        column = infer_feature(declaration, cells)
        if may_be_identifier and not declaration.type:
            _check_not_identifier(declaration, column, row_indices)
        if not keep_constant:
            _check_not_constant(column)
    except EmptyColumnError:
        scope = " only in the rows with a target" if _has_values(all_cells) else ""
        raise UnusableColumnError(f"is empty{scope}") from None
    if column.feature.type == "number" and not declaration.formula:
        check_sentinels(declaration, column.values, accepted_range, y)
    return column


def _check_not_identifier(
    declaration: Column, column: EncodedColumn, row_indices: NDArray[np.intp]
) -> None:
    """Reject an identifier that only its values reveal. Limits or a unit mark a measurement."""
    feature, values = column
    if is_row_counter(values, row_indices):
        raise UnusableColumnError("numbers the rows")
    may_be_identifier = feature.type == "number" and not (declaration.limits or feature.unit)
    if may_be_identifier and are_record_numbers(values):
        raise UnusableColumnError("holds a distinct integer in every row, like an identifier")
    if may_be_identifier and are_too_precise(values):
        raise UnusableColumnError("holds integers of nine digits or more, like an identifier")


def _check_not_constant(column: EncodedColumn) -> None:
    """Reject a column with one value, unless it is a checkbox: a label, or a blank if unchecked."""
    feature, values = column
    minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)  # these ignore NaN
    if minimum < maximum:
        return
    if np.isnan(minimum):
        raise EmptyColumnError

    missing_count = np.isnan(values).sum() if len(feature.levels) == 1 else 0
    if missing_count >= MIN_MISSING_COUNT:
        warn_training(
            f"{feature.name} holds one label or a blank, so it is read as a checkbox: its "
            "unknown row is the unchecked one"
        )
    elif missing_count >= MIN_CHECKBOX_FRACTION * len(values):
        raise TableError(
            f"{feature.name} holds one label or a blank, like a checkbox, but has under "
            f"{MIN_MISSING_COUNT} blanks to learn from: fill them with a label such as 'no', or "
            "`ignore` the column"
        )
    else:
        raise UnusableColumnError("has one value only")


def _has_values(cells: pd.Series) -> bool:
    texts = to_string_array(cells).unique().to_pylist()
    return any(casefold_text(text) not in NA_TOKENS for text in texts)
