"""Recognize the totals and means that a spreadsheet may have among its patients."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Column
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import format_row_numbers, parse_numeric_column
from barocard_scoring.utils.name_matching import casefold_text
from barocard_training.data.diagnostics import warn_training

MAX_SUMMARY_ROWS = 5  # below the last patient
MIN_TOTAL_RATIO = 3  # to the largest of the values that it sums
TOTAL_TOLERANCE = 1e-3
MEAN_TOLERANCE = 0.02  # in standard deviations
MIN_MEAN_COUNT, MAX_MEAN_COUNT = 3, 10  # the columns that must agree, and that are compared

_SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|mean|average|median|sd|count):?")


def find_patient_rows(table: pd.DataFrame, target: Column, cells: pd.Series) -> NDArray[np.intp]:
    """Return the indices of all rows but the totals, and the summaries below the last patient.

    `cells` are the raw values of `target`.
    """
    y = parse_numeric_column(target, cells)
    y[~np.isfinite(y)] = np.nan
    is_summary = np.zeros(len(y), bool)
    if len(y) > 2 * MAX_SUMMARY_ROWS:
        last_rows = range(len(y) - MAX_SUMMARY_ROWS, len(y))
        addends = np.nan_to_num(y)
        is_summary = _find_subtotals(addends)
        addends[np.flatnonzero(is_summary[: last_rows.start])] = 0
        is_summary[last_rows] |= [_has_summary_label(table, row_index) for row_index in last_rows]
        is_summary[_find_footer_with_total(addends, last_rows) :] = True
        is_summary[_find_footer_with_means(table, y, last_rows) :] = True

        # Sorting a sheet moves its total, which is then the largest value, to any row.
        addends[is_summary] = 0
        largest_index = abs(addends).argmax()
        others = np.delete(addends, largest_index)
        is_summary[largest_index] |= _is_total(addends[largest_index], others)
    if is_summary.any():
        rows = format_row_numbers(table.index, is_summary)
        warn_training(f"the values in {rows} look like totals or means, and are left out")
    return np.flatnonzero(~is_summary)


def _is_total(value: float, addends: FloatArray) -> bool:
    is_outlier = abs(value) > MIN_TOTAL_RATIO * abs(addends).max()
    return bool(is_outlier and np.isclose(value, addends.sum(), rtol=TOTAL_TOLERANCE))


def _find_subtotals(y: FloatArray) -> NDArray[np.bool_]:
    """Mark the outliers that each sum the rows since the previous one, if most outliers do."""
    magnitudes = np.sort(abs(y[y != 0]))[::-1][: len(y) // MIN_TOTAL_RATIO]
    gap_indices = np.flatnonzero(magnitudes[:-1] > MIN_TOTAL_RATIO * magnitudes[1:])
    is_subtotal = np.zeros(len(y), bool)
    if len(gap_indices):
        is_outlier = abs(y) >= magnitudes[gap_indices[-1]]
        block_sums = np.diff(np.where(is_outlier, 0, y).cumsum()[is_outlier], prepend=0)
        is_sum = np.isclose(y[is_outlier], block_sums, rtol=TOTAL_TOLERANCE)
        is_subtotal[is_outlier] = is_sum & (is_sum.mean() > 0.5)
    return is_subtotal


def _find_footer_with_total(y: FloatArray, last_rows: range) -> int:
    """Return the index of the first row that a total in `last_rows` omits, or else `len(y)`."""
    total_index = max(last_rows, key=lambda index: abs(y[index]))
    starts = range(total_index, last_rows.start - 1, -1)
    start = min(starts, key=lambda index: abs(y[total_index] - y[:index].sum()))
    return start if _is_total(y[total_index], y[:start]) else len(y)


def _find_footer_with_means(table: pd.DataFrame, y: FloatArray, last_rows: range) -> int:
    """Return the index of the first row that a row of means omits, or else `len(y)`."""
    # The target alone rules out most tables, whose other columns are then not read.
    starts = [start for start in reversed(last_rows) if _has_means(y[:, None], start, 1)]
    if not starts:
        return len(y)
    numeric_columns = table.select_dtypes("number", exclude="timedelta").iloc[:, :MAX_MEAN_COUNT]
    numbers = numeric_columns.to_numpy(float, na_value=np.nan)
    return next((start for start in starts if _has_means(numbers, start, MIN_MEAN_COUNT)), len(y))


@np.errstate(all="ignore")
def _has_means(numbers: FloatArray, start: int, min_count: int) -> bool:
    """Return whether a row from `start` on has only the means of the rows above `start`.

    `numbers` has the shape (rows, columns). An empty cell and a constant column are no evidence.
    """
    patients = np.ma.masked_invalid(numbers[:start])
    deviations = abs(np.ma.masked_invalid(numbers[start:]) - patients.mean(0)) / patients.std(0)
    is_close = deviations.filled(0).max(axis=1, initial=0) <= MEAN_TOLERANCE
    return bool((is_close & (deviations.count(axis=1) >= min_count)).any())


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
