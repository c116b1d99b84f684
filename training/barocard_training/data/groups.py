"""Find the rows that belong to one patient, which validation must keep together."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import (
    EXPORT_GROUP_COLUMN,
    EXPORT_MARKER_COLUMN,
    Column,
    Schema,
)
from barocard_scoring.schema.parsing import INVALID, NA_TOKENS, FloatArray
from barocard_scoring.tabular.dataframe_parsing import (
    parse_numeric_column,
    to_string_array,
    with_detected_unit,
)
from barocard_scoring.utils.name_matching import NameIndex, casefold_text, normalize_text
from barocard_training.data.column_heuristics import (
    LOG_COLUMN_PREFIX,
    are_dates,
    is_identifier_name,
    is_named_identifier,
    is_patient_identifier_name,
    is_row_index_name,
)
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.type_inference import to_canonical_array

GroupChoice = str | Literal[False] | None
"""A column's name, False for independent rows, or None to detect the column."""

TYPE_SAMPLE_SIZE = 200
NO_IDENTIFIER = -1
MAX_MISSING_FRACTION = 0.5
MAX_GROUP_FRACTION = 0.05
MAX_PAIRS = 1000
MIN_SIMILARITY = 0.3
MIN_PSEUDONYM_COUNT = 11
MIN_PAIRS = 20
MAX_SEARCHED_COLUMNS = 30  # for a numeric identifier, which stands near the start of a table
MIN_AGREEMENT, MAX_CHANCE_AGREEMENT = 0.95, 0.2  # fractions of pairs of rows with equal values
MAX_CORRELATION = 0.5
MAX_CHANCE_MATCHES = 0.05  # the expected number of copies of a record, if columns are independent
COLUMNS_PER_PASS = 32
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def select_group_column(
    table: pd.DataFrame, group: GroupChoice, measurements: Collection[str] = ()
) -> str | None:
    """Return the name of the column that identifies each row's patient, if there is one.

    A candidate has repeated values, and an identifier's name. Failing that, it is text with a few
    rows for each value, whose rows are alike where it repeats, or else an integer that
    determines an unrelated measurement. Detecting one issues a `TrainingWarning`.

    Parameters
    ----------
    table : DataFrame
        The raw table.
    group : str, False or None
        A name is returned as it is. False declines grouping, and None detects the column.
    measurements : collection of str, optional
        Columns that cannot be the group, such as the target.

    Raises
    ------
    TableError
        If `group` is None and there are several candidates.
    """
    if group is not None:
        return group or None

    excluded = NameIndex(measurements)
    columns = [
        cells
        for name, cells in table.items()
        if _may_be_identifier(normalize_text(str(name)), cells.dtype)
        and not excluded.find(str(name))
    ]
    identifiers = list(filter(_is_repeated_named_identifier, columns)) or [
        cells for cells in columns if _is_varied_text(cells) and _joins_similar_rows(cells, table)
    ]
    identifiers = identifiers or _find_numeric_identifier(table, excluded)
    # Columns that divide the rows in the same way, such as a number and a name, are one candidate.
    partitions = {_encode_identifiers(cells).tobytes(): cells for cells in reversed(identifiers)}
    distinct_names = {str(cells.name) for cells in partitions.values()}
    candidates = [str(cells.name) for cells in identifiers if str(cells.name) in distinct_names]
    if len(candidates) > 1:
        raise TableError(
            f"several columns could identify repeated patients: {', '.join(candidates)}. Name one "
            "with `group`, or pass `group=False` if every row is a separate patient"
        )
    if not candidates:
        return None
    warn_training(
        f"{candidates[0]} identifies repeated patients, so rows are grouped by it. Pass "
        "`group=False` if every row is a separate patient"
    )
    return candidates[0]


def find_model_group(model: Model, table: pd.DataFrame) -> str | None:
    """Return the column that training grouped by, or an export's group column, if there is one."""
    header = NameIndex(map(str, table.columns))
    names = [model.provenance.group]
    if header.find(EXPORT_MARKER_COLUMN) and EXPORT_GROUP_COLUMN not in model.columns:
        names.append(EXPORT_GROUP_COLUMN)
    return next((name for name in names if name and header.find(name)), None)


def list_measurements(schema: Schema) -> list[str]:
    """Return the columns that `schema` declares as features, except a category of patients."""
    return [
        column.name
        for column in schema.columns
        if column.type == "number"
        or column.limits
        or ((column.type or column.levels) and not is_patient_identifier_name(column.name))
    ]


def encode_groups(cells: pd.Series) -> NDArray[np.intp]:
    """Return consecutive group indices. A row without an identifier is a group of its own.

    Identifiers that differ only in case, or as 7 and 7.0, are equal.

    Raises
    ------
    TableError
        If most rows have no identifier, or all have the same one.
    """
    groups = _encode_identifiers(cells)
    is_missing = groups == NO_IDENTIFIER
    if is_missing.mean() >= MAX_MISSING_FRACTION:
        raise TableError(
            f"most rows have no group in {cells.name}: fill in their cells, or pass `group=False`"
        )
    if not groups.max(initial=0):
        raise TableError("all rows are in one group, and validation needs at least two")

    if missing_count := is_missing.sum():
        warn_training(f"{missing_count:,} rows have no group, so each counts as a separate patient")
        groups[is_missing] = groups.max() + 1 + np.arange(missing_count)
    return groups


def group_identical_rows(columns: Sequence[FloatArray]) -> NDArray[np.intp] | None:
    """Group the rows whose features are identical beyond chance.

    Parameters
    ----------
    columns : sequence of ndarray of shape (rows,)
        The encoded features.

    Returns
    -------
    ndarray of shape (rows,) or None
        Consecutive group indices, or None if there are no such rows.
    """
    row_count = len(columns[0])
    row_indices, patterns = _find_identical_rows(columns)
    is_copy = _count_chance_matches(columns, row_indices) < MAX_CHANCE_MATCHES
    # Columns that repeat each other overstate the evidence, but leave few, large patterns.
    is_copy &= np.bincount(patterns)[patterns] <= max(2, MAX_GROUP_FRACTION * row_count)
    if not is_copy.any():
        return None

    warn_training(
        f"{is_copy.sum():,} rows have the same features as another row, so those rows are grouped. "
        "Pass `group=False` if every row is a separate patient"
    )
    labels = np.arange(row_count)
    labels[row_indices[is_copy]] = row_count + patterns[is_copy]
    groups: NDArray[np.intp] = pd.factorize(labels)[0]
    return groups


def _is_metadata_column(name: str) -> bool:
    return name.lower().startswith(LOG_COLUMN_PREFIX) or is_row_index_name(name)


def _may_be_identifier(name: str, dtype: Any) -> bool:
    if dtype.kind in "bmM" or _is_metadata_column(name):
        return False
    return dtype.kind == "O" or is_identifier_name(name)


def _is_repeated_named_identifier(cells: pd.Series) -> bool:
    name = normalize_text(str(cells.name))
    if not is_identifier_name(name):
        return False
    groups = _encode_identifiers(cells)
    if not _has_repeats(groups) or not is_named_identifier(name, int(groups.max()) + 1):
        return False
    numbers = parse_numeric_column(Column(name=name), cells[groups != NO_IDENTIFIER])
    return bool((numbers == INVALID).any() or not (numbers % 1).any())


def _has_repeats(groups: NDArray[np.intp]) -> bool:
    """Return whether most rows have an identifier, and some rows share one."""
    is_known = groups != NO_IDENTIFIER
    return bool(is_known.mean() > MAX_MISSING_FRACTION and groups.max() + 1 < is_known.sum())


def _pair_rows(groups: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the two row indices of pairs within a group, or none if a group is too large."""
    max_size = max(3, MAX_GROUP_FRACTION * len(groups))
    if not _has_repeats(groups) or np.bincount(groups[groups != NO_IDENTIFIER]).max() > max_size:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    order = np.argsort(groups, kind="stable")
    is_pair = (np.diff(groups[order]) == 0) & (groups[order][1:] != NO_IDENTIFIER)
    return order[:-1][is_pair][:MAX_PAIRS], order[1:][is_pair][:MAX_PAIRS]


def _find_numeric_identifier(table: pd.DataFrame, excluded: NameIndex) -> list[pd.Series]:
    """Return the most varied integer column that determines an unrelated measurement, if any.

    A patient's number determines their height or year of birth. A measurement determines only what
    is computed from it, and is correlated with that.
    """
    numeric_table = table.select_dtypes("number", exclude="timedelta").iloc[
        :, :MAX_SEARCHED_COLUMNS
    ]
    integer_columns = [
        cells
        for name, cells in numeric_table.items()
        if cells.dtype.kind in "iu"
        and not (excluded.find(str(name)) or _is_metadata_column(str(name)))
        and cells.nunique() >= MAX_GROUP_FRACTION * len(cells)
    ]
    for cells in sorted(integer_columns, key=pd.Series.nunique, reverse=True):
        first, second = _pair_rows(pd.factorize(cells)[0])
        if len(first) >= MIN_PAIRS:
            rows = [numeric_table.iloc[indices].astype(float) for indices in (first, second)]
            if _has_unrelated_constant(cells.iloc[first], *rows):
                return [cells]
    return []


@np.errstate(all="ignore")
def _has_unrelated_constant(keys: pd.Series, first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Return whether a varied column is equal in each pair of rows, but unrelated to its key.

    Pairs that are equal throughout are left to `group_identical_rows`.
    """
    is_equal = first.to_numpy() == second.to_numpy()
    is_copy = (is_equal | first.isna().to_numpy()).all(axis=1)
    if is_copy.mean() > 0.5:
        return False
    for _, values in first.loc[:, is_equal.mean(axis=0) >= MIN_AGREEMENT].items():
        chance_agreement = (values.value_counts(normalize=True) ** 2).sum()
        correlation = np.corrcoef(keys.rank(), values.rank(na_option="top"))[0, 1]
        if chance_agreement <= MAX_CHANCE_AGREEMENT and abs(correlation) <= MAX_CORRELATION:
            return True
    return False


def _joins_similar_rows(cells: pd.Series, table: pd.DataFrame) -> bool:
    """Return whether rows that share a cell are alike in the other columns, as one patient's are.

    Where they are not, as with a diagnosis code, validation is honest without grouping them. The
    measure is the mean over the columns of 1 - (distance within a group) / (distance at random).
    """
    first, second = _pair_rows(_encode_identifiers(cells))
    if not len(first):
        return False
    random_rows = np.random.default_rng(0).integers(len(cells), size=(2, MAX_PAIRS))

    similarities = []
    for name, other in table.items():
        if name == cells.name:
            continue
        if random_distance := _compute_mean_distance(other, *random_rows):
            similarities.append(1 - _compute_mean_distance(other, first, second) / random_distance)
    return bool(similarities) and bool(np.mean(similarities) >= MIN_SIMILARITY)


def _compute_mean_distance(
    cells: pd.Series, first: NDArray[np.intp], second: NDArray[np.intp]
) -> float:
    """Return the mean distance between pairs of rows: in quantiles for numbers, or else 0 or 1."""
    sample = cells.iloc[np.concatenate([first, second])]
    numbers = parse_numeric_column(Column(name="sample"), sample)
    if np.isfinite(numbers).mean() <= 0.5:
        return float(np.not_equal(*_encode_identifiers(sample).reshape(2, -1)).mean())
    ranks = pd.Series(numbers).rank(pct=True).fillna(0.5).to_numpy().reshape(2, -1)
    return float(abs(ranks[0] - ranks[1]).mean())


def _is_varied_text(cells: pd.Series) -> bool:
    """Return whether the cells have many values, most of which are not numbers or quantities."""
    if len(to_string_array(cells).unique()) < MIN_PSEUDONYM_COUNT:
        return False
    sample = cells.iloc[:: 1 + len(cells) // TYPE_SAMPLE_SIZE]
    if are_dates(list(map(casefold_text, to_string_array(sample).to_pylist()))):
        return False
    numbers = parse_numeric_column(with_detected_unit(Column(name="sample"), sample), sample)
    return bool((numbers == INVALID).mean() > 0.5)


def _encode_identifiers(cells: pd.Series) -> NDArray[np.intp]:
    """Return an index for each distinct identifier, and `NO_IDENTIFIER` where it is missing."""
    labels = to_string_array(cells).dictionary_encode()
    keys = [casefold_text(label).removesuffix(".0") for label in labels.dictionary.to_pylist()]
    key_indices = pd.factorize(pd.Series([None if key in NA_TOKENS else key for key in keys]))[0]
    indices: NDArray[np.intp] = key_indices[labels.indices.to_numpy()]
    return indices


def _find_identical_rows(
    columns: Sequence[FloatArray],
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of the rows that equal another row, and an index for each one's pattern.

    Rows are hashed a few columns at a time, so a wide table of distinct rows is not read in full.
    """
    row_indices = np.arange(len(columns[0]))
    hashes = np.ones(len(row_indices), np.uint64)
    for start in range(0, len(columns), COLUMNS_PER_PASS):
        for values in columns[start : start + COLUMNS_PER_PASS]:
            canonical = to_canonical_array(values[row_indices] if start else values)
            hashes += canonical.view(f"u{canonical.itemsize}")
            hashes ^= hashes >> np.uint64(32)
            hashes *= HASH_MULTIPLIER
        is_repeated = pd.Index(hashes).duplicated(keep=False)
        row_indices, hashes = row_indices[is_repeated], hashes[is_repeated]
    return row_indices, pd.factorize(hashes)[0]


def _count_chance_matches(
    columns: Sequence[FloatArray], row_indices: NDArray[np.intp]
) -> FloatArray:
    """Return how many rows would equal each of `row_indices` if the columns were independent.

    A missing value is no evidence, since values go missing together.
    """
    row_count = len(columns[0])
    expected_counts = np.full(len(row_indices), float(row_count))
    if not len(row_indices):
        return expected_counts
    for values in columns:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        frequencies = np.bincount(codes)[codes[row_indices]] / row_count
        expected_counts *= np.where(np.isnan(values[row_indices]), 1, frequencies)
    return expected_counts
