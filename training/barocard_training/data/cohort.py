"""Convert a raw table into the validated, encoded columns that trainers work on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Target
from barocard_scoring.schema.columns import Column, Feature, Schema
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import (
    find_columns,
    to_string_array,
    with_detected_unit,
)
from barocard_scoring.utils.name_matching import NameIndex, normalize_text, suggest_close_match
from barocard_training.data.column_heuristics import find_summary_rows
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.features import encode_features
from barocard_training.data.groups import (
    encode_groups,
    group_identical_rows,
    list_measurements,
    select_group_column,
)
from barocard_training.data.leakage import find_leaks
from barocard_training.data.sentinels import check_sentinels
from barocard_training.data.target import (
    parse_binary_target,
    parse_numeric_target,
    validate_numeric_target,
)
from barocard_training.data.training_input import InputChecks
from barocard_training.data.type_inference import EncodedColumn, to_canonical_array

MIN_ROWS = 10


@dataclass(frozen=True)
class Cohort:
    """Validated training data."""

    features: tuple[Feature, ...]
    values: tuple[FloatArray, ...]
    """Each feature's encoded values: numbers or level indices, with NaN where missing. Complete
    booleans are int8: use `get_feature_values` for a matrix of floats."""
    target: Target
    y: FloatArray
    """0 and 1 for two classes. It contains NaN only with `keep_unlabelled`."""
    groups: NDArray[np.intp] | None
    """Each row's group index. A group, such as one patient's visits, is never split."""
    schema: Schema
    """The declared schema, completed with the inferred types, levels and limits."""
    rows: NDArray[np.intp]
    """Each row's index in the input table."""
    group: str | None = None
    """The name of the group column. Without one, `groups` may still join identical rows."""
    declarations: tuple[Column, ...] = ()
    """The entries of the user's schema. A declared feature is not a leak."""

    @property
    def group_indices(self) -> NDArray[np.intp]:
        """Each row's group index. Without `groups`, each row is a group of its own."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    def count_groups(self, row_mask: NDArray[np.bool_] | None = None) -> int:
        """Return the number of groups, or of those that have a row in `row_mask`."""
        return int(np.count_nonzero(np.bincount(self.group_indices, row_mask)))

    def select_rows(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        """Return the `rows`, a mask or indices, with the groups renumbered from 0."""
        groups = None if self.groups is None else pd.factorize(self.groups[rows])[0]
        values = tuple(column[rows] for column in self.values)
        return replace(self, values=values, y=self.y[rows], groups=groups, rows=self.rows[rows])

    def select_features(self, indices: Sequence[int]) -> Self:
        """Return the features at `indices`, in that order."""
        return replace(
            self,
            features=tuple(self.features[index] for index in indices),
            values=tuple(self.values[index] for index in indices),
        )

    def get_feature_values(self, features: Sequence[Feature]) -> FloatArray:
        """Return the encoded values of a model's features, with shape (features, rows)."""
        indices = {feature.name: index for index, feature in enumerate(self.features)}
        columns = [self.values[indices[feature.name]] for feature in features]
        return np.array(columns, np.float64).reshape(-1, len(self.y))

    def find_feature_indices(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the named features, or raise a `TableError`."""
        feature_names = [feature.name for feature in self.features]
        return find_columns(feature_names, names, " among its usable features")

    def compute_sha256(self) -> str:
        """Hash the encoded features and the target."""
        digest = sha256()
        for column in (*self.values, self.y):
            digest.update(to_canonical_array(column).data)
        return digest.hexdigest()


class _TargetRows(NamedTuple):
    """The rows that training uses, and their encoded target."""

    indices: NDArray[np.intp]
    y: FloatArray
    classes: tuple[str, str] | None


def make_cohort(
    table: pd.DataFrame,
    target: pd.Series,
    groups: pd.Series | None,
    schema: Schema,
    checks: InputChecks | None = None,
    *,
    two_classes: bool = False,
    positive: str | None = None,
    keep_unlabelled: bool = False,
    keep_constant: bool = False,
    excluded_columns: Sequence[str] = (),
) -> Cohort:
    """Validate and encode a table. Each row or column that is dropped issues a `TrainingWarning`.

    Parameters
    ----------
    table : DataFrame
        The candidate features. Rows are matched with `target` and `groups` by position.
    target : Series
        The raw target.
    groups : Series or None
        Each row's patient. None detects a column of patient identifiers in `table`.
    schema : Schema
        The declared columns.
    checks : InputChecks, optional
        Settings of the checks for repeated patients, leaks and sentinels.
    two_classes : bool, default=False
        Whether to encode the target as two classes instead of as numbers.
    positive : str, optional
        With `two_classes`, the positive class.
    keep_unlabelled : bool, default=False
        Whether to keep the rows without a target.
    keep_constant : bool, default=False
        Whether to keep empty and constant columns.
    excluded_columns : sequence of str, optional
        Columns that the caller removed from `table`, and that `schema` may describe.

    Returns
    -------
    Cohort

    Raises
    ------
    TableError
        If the table cannot be trained on. The message names the column and the cause.
    """
    for argument_name, series in (("target", target), ("groups", groups)):
        if series is not None and len(series) != len(table):
            raise TableError(
                f"the table has {len(table)} rows, but the {argument_name} {len(series)}"
            )

    checks = checks or InputChecks()
    table, target_name = _drop_target_column(table, target)
    names = [normalize_text(str(name)) for name in table.columns]
    if groups is None and checks.infer_groups:
        groups = _detect_groups(table, schema)
    group = None if groups is None else normalize_text(str(groups.name or "group"))

    non_feature_names = dict.fromkeys([group, *excluded_columns])
    other_names = [name for name in non_feature_names if name and name not in names]
    declarations = _match_schema(schema, [*names, target_name, *other_names])
    feature_declarations, target_column = declarations[: len(names)], declarations[len(names)]
    if not two_classes:
        target_column = with_detected_unit(target_column, target)

    rows = _select_rows(table, target, target_column, two_classes, positive, keep_unlabelled)
    columns = encode_features(table, feature_declarations, rows.indices, keep_constant)
    declared_names = frozenset(column.name for column in schema.columns)
    _check_feature_sentinels(columns, schema, checks)
    _check_leakage(columns, rows.y, target_name, declared_names, checks)

    group_indices = None if groups is None else encode_groups(groups.iloc[rows.indices])
    if groups is None and checks.infer_groups:
        group_indices = group_identical_rows([column.values for column in columns])

    target_fields = target_column.model_dump(include=set(Target.model_fields))
    return Cohort(
        features=tuple(column.feature for column in columns),
        values=tuple(column.values for column in columns),
        target=Target(classes=rows.classes, **target_fields),
        y=rows.y,
        groups=group_indices,
        schema=_complete_schema(schema, target_column, columns),
        rows=rows.indices,
        group=group,
        declarations=schema.columns,
    )


def _detect_groups(table: pd.DataFrame, schema: Schema) -> pd.Series | None:
    name = select_group_column(table, None, list_measurements(schema))
    return None if name is None else table.iloc[:, find_columns(list(table.columns), [name])[0]]


def _drop_target_column(table: pd.DataFrame, target: pd.Series) -> tuple[pd.DataFrame, str]:
    """Return the table without a copy of the target, and the target's name."""
    names = [normalize_text(str(name)) for name in table.columns]
    target_name = normalize_text("" if target.name is None else str(target.name)) or "target"
    if target_name not in names:
        return table, target_name

    index = names.index(target_name)
    if not to_string_array(table.iloc[:, index]).equals(to_string_array(target)):
        # A Series computed from a column inherits its name, and an array has only the default.
        unused_name = "target"
        while unused_name in names:
            unused_name += "_"
        return table, unused_name
    warn_training(f"{target_name} is the target, and is left out of the features")
    return table.iloc[:, np.arange(len(names)) != index], target_name


def _match_schema(schema: Schema, names: list[str]) -> list[Column]:
    """Return the schema's entry for each name, or an entry that holds only the name."""
    columns = [Column(name=name or f"column {number}") for number, name in enumerate(names, 1)]
    name_index = NameIndex(names)
    declared_names = {column.name for column in schema.columns}
    for column in schema.columns:
        matches = name_index.find(column.name)
        if len(matches) > 1:
            raise TableError(f"{len(matches)} columns could be {column.name!r}: rename all but one")
        if matches:
            columns[matches[0]] = column
            continue
        undeclared_names = [name for name in names if name not in declared_names]
        suggestion = suggest_close_match(column.name, undeclared_names)
        warn_training(f"the schema's {column.name} is not among the columns{suggestion}")
    return columns


def _select_rows(
    table: pd.DataFrame,
    target: pd.Series,
    column: Column,
    two_classes: bool,
    positive: str | None,
    keep_unlabelled: bool,
) -> _TargetRows:
    """Encode the target, and drop summary rows and rows without a target."""
    y = parse_numeric_target(column, target)
    is_summary = find_summary_rows(table, y)
    if summary_count := is_summary.sum():
        warn_training(
            f"{summary_count} of the last rows look like totals or means, and are left out"
        )
    target, y = target[~is_summary], y[~is_summary]

    classes = None
    if two_classes:
        classes, y = parse_binary_target(column, target, positive)
    else:
        validate_numeric_target(column, y, target.index)

    is_labelled = ~np.isnan(y)
    labelled_count = int(is_labelled.sum())
    if labelled_count < MIN_ROWS:
        count = "1 sample" if labelled_count == 1 else labelled_count  # scikit-learn's phrase
        raise TableError(f"training needs at least {MIN_ROWS} rows with a target, and has {count}")
    if unlabelled_count := len(y) - labelled_count:
        action = "serve for pre-training only" if keep_unlabelled else "are left out"
        warn_training(f"{unlabelled_count:,} rows have no {column.name} and {action}")

    is_kept = is_labelled | keep_unlabelled
    return _TargetRows(np.flatnonzero(~is_summary)[is_kept], y[is_kept], classes)


def _check_feature_sentinels(
    columns: Sequence[EncodedColumn], schema: Schema, checks: InputChecks
) -> None:
    declared_limits = {column.name: column.limits for column in schema.columns}
    accepted_ranges = {**declared_limits, **checks.accepted_ranges}
    for feature, values in columns:
        if feature.type == "number":
            check_sentinels(feature.name, values, accepted_ranges.get(feature.name))


def _check_leakage(
    columns: Sequence[EncodedColumn],
    y: FloatArray,
    target_name: str,
    declared_names: frozenset[str],
    checks: InputChecks,
) -> None:
    trusted = NameIndex([*declared_names, *checks.required])
    for leak in find_leaks(columns, y, target_name, checks.flag):
        message = f"{leak.description}, which looks like a leak"
        if checks.reject_leaks and leak.is_decisive and not trusted.find(leak.name):
            raise TableError(
                f"{message}. Leave it out with --ignore. If it is known before the target is, "
                "declare it in the schema, or --require it"
            )
        warn_training(f"{message}. Leave it out unless it is known before the target is")


def _complete_schema(schema: Schema, target: Column, columns: Sequence[EncodedColumn]) -> Schema:
    entries = {column.name: column for column in (*schema.columns, target)}
    for feature, _ in columns:
        entries[feature.name] = Column(**feature.model_dump(include=set(Column.model_fields)))
    return schema.model_copy(update={"columns": tuple(entries.values())})
