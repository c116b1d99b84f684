"""Recognize the totals and means that a spreadsheet may have below its patients."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Column
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import format_row_numbers, parse_numeric_column
from barocard_scoring.utils.name_matching import casefold_text
from barocard_training.data.diagnostics import warn_training

MAX_SUMMARY_ROWS = 5

_SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|mean|average|median|sd|count):?")


def find_patient_rows(table: pd.DataFrame, target: Column, cells: pd.Series) -> NDArray[np.intp]:
    """Return the indices of all rows but a total, and the summaries in the last few rows.

    `cells` are the raw values of `target`.
    """
    y = parse_numeric_column(target, cells)
    is_summary = np.zeros(len(y), bool)
    if len(y) > 2 * MAX_SUMMARY_ROWS:
        for row_index in range(len(y) - MAX_SUMMARY_ROWS, len(y)):
            preceding = y[:row_index][~is_summary[:row_index] & np.isfinite(y[:row_index])]
            is_total = _is_total(y[row_index], preceding)
            is_summary[row_index] = is_total or _has_summary_label(table, row_index)
        # Sorting a sheet moves its total, which is then the largest value, to any row.
        is_number = np.isfinite(y) & ~is_summary
        largest_index = np.where(is_number, abs(y), 0).argmax()
        is_number[largest_index] = False
        is_summary[largest_index] |= _is_total(y[largest_index], y[is_number])
    if is_summary.any():
        rows = format_row_numbers(table.index, is_summary)
        warn_training(f"the values in {rows} look like totals or means, and are left out")
    return np.flatnonzero(~is_summary)


def _is_total(value: float, others: FloatArray) -> bool:
    is_outlier = abs(value) > 3 * np.abs(others).max(initial=0)
    return bool(is_outlier and np.isclose(value, others.sum(), rtol=1e-3))


def _has_summary_label(table: pd.DataFrame, row_index: int) -> bool:
    """Return whether the row's first filled cell is a word like "Total", new to its column."""
    for column_index, cell in enumerate(table.iloc[row_index]):
        if not _is_filled(cell):
            continue
        is_label = isinstance(cell, str) and _SUMMARY_LABEL.fullmatch(casefold_text(cell))
        return bool(is_label) and not table.iloc[:row_index, column_index].eq(cell).any()
    return False


def _is_filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else pd.notna([cell]).all().item()
