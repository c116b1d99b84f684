"""Encode the columns of a table that can be features, and drop the others."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column
from barocard_scoring.schema.parsing import NA_TOKENS
from barocard_scoring.tabular.dataframe_parsing import to_string_array
from barocard_scoring.utils.name_matching import casefold_text, normalize_text
from barocard_scoring.utils.progress import track_progress
from barocard_training.data.column_heuristics import (
    are_record_numbers,
    is_bookkeeping_name,
    is_row_counter,
)
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.type_inference import (
    EmptyColumnError,
    EncodedColumn,
    UnusableColumnError,
    infer_feature,
)

MIN_MISSING_COUNT = 30  # missing values that a feature needs for an unknown bin to be fitted
MIN_CHECKBOX_FRACTION = 0.1


def encode_features(
    table: pd.DataFrame,
    declarations: Sequence[Column],
    row_indices: NDArray[np.intp],
    keep_constant: bool,
) -> list[EncodedColumn]:
    """Encode the selected rows of every usable column, with a warning for each other column.

    Parameters
    ----------
    table : DataFrame
        The candidate features.
    declarations : sequence of Column
        The schema's entry for each column of `table`.
    row_indices : ndarray of shape (rows,)
        The rows that training uses.
    keep_constant : bool
        Whether to keep empty and constant columns.

    Raises
    ------
    TableError
        If a column is invalid, a usable column shares its name, or no column is usable.
    """
    names = [normalize_text(str(name)) for name in table.columns]
    name_counts = Counter(names)
    selected_rows = table if len(row_indices) == len(table) else table.iloc[row_indices]

    columns = []
    all_cells = [cells for _, cells in selected_rows.items()]
    for index, cells in enumerate(track_progress(all_cells, "checking columns")):
        declaration = declarations[index]
        try:
            _check_name(names[index])
            column = infer_feature(declaration, cells)
            if not declaration.type and len(names) > 1:
                _check_not_identifier(declaration, column, row_indices)
            if not keep_constant:
                _check_not_constant(column)
        except EmptyColumnError:
            scope = " only in the rows with a target" if _has_values(table.iloc[:, index]) else ""
            warn_training(f"{declaration.name} is empty{scope}, and is left out")
            continue
        except UnusableColumnError as reason:
            warn_training(f"{declaration.name} {reason}, and is left out")
            continue

        if name_counts[names[index]] > 1:
            raise TableError(f"two columns are named {names[index]!r}: rename or --ignore them")
        columns.append(column)

    if not columns:
        raise TableError("no column of the table can serve as a feature")
    return columns


def _check_name(name: str) -> None:
    if not name:
        raise UnusableColumnError("has no name")
    if is_bookkeeping_name(name):
        raise UnusableColumnError("is bookkeeping of the prediction log")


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
            "--ignore the column"
        )
    else:
        raise UnusableColumnError("has one value only")


def _has_values(cells: pd.Series) -> bool:
    texts = to_string_array(cells).unique().to_pylist()
    return any(casefold_text(text) not in NA_TOKENS for text in texts)
