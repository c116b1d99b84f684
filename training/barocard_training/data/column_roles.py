"""Resolve the names of a `TrainingInput`: which column is the target, the group, or a candidate."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column, Schema, validate_formulas
from barocard_scoring.tabular.dataframe_parsing import find_columns
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_scoring.tabular.table_loading import get_file_schema
from barocard_scoring.utils.name_matching import NameIndex, normalize_text, suggest_close_match
from barocard_training.data.cohort import UnusedColumn
from barocard_training.data.column_heuristics import LOG_COLUMN_PREFIX
from barocard_training.data.diagnostics import ProblemList, warn_training
from barocard_training.data.groups import list_measurements, select_group_column
from barocard_training.data.training_input import TrainingInput


class Candidate(NamedTuple):
    """A column that may become a feature."""

    declaration: Column
    """The schema's entry, or one that holds only the name."""
    cells: pd.Series


class ColumnRoles(NamedTuple):
    """The role of each column of a table."""

    target: Column
    group: str | None
    candidates: Sequence[Candidate]
    repeated_names: Collection[str]
    """The names that several candidates have."""
    unused: Sequence[UnusedColumn]
    schema: Schema
    """The user's schema, without the entries of the columns that nothing reads."""


def assign_roles(
    training_input: TrainingInput,
    outcome_columns: Sequence[str],
    image_column: str | None,
    problems: ProblemList,
) -> ColumnRoles:
    """Match the names of `training_input` and of its schema to the table's columns.

    Parameters
    ----------
    training_input : TrainingInput
        The table and the names.
    outcome_columns : sequence of str
        Other columns that belong to the target.
    image_column : str or None
        The column of paths to images.
    problems : ProblemList
        Gains a message if the group column cannot be chosen.

    Raises
    ------
    TableError
        If a name matches no column, or the target has another role.
    """
    table, schema = training_input.table, training_input.schema
    header = [normalize_text(str(name)) for name in table.columns]
    [target_index] = find_columns(header, [training_input.target])
    image_indices = ImageColumn(table, image_column).column_indices if image_column else []
    outcome_indices = find_columns(header, outcome_columns)
    reserved_names = [header[i] for i in (target_index, *outcome_indices, *image_indices)]
    group_indices = _find_group(training_input, header, reserved_names, problems)
    ignored_indices = _find_all_columns(header, training_input.ignore)
    header_index = NameIndex(header)
    ignored_indices += [index for name in schema.ignore for index in header_index.find(name)]
    if target_index in (*group_indices, *ignored_indices):
        raise TableError("the target cannot also be the group, or be ignored")

    declarations = _match_schema(schema, header, table)
    requested_indices: Sequence[int] = range(len(header))
    reasons = {}
    if training_input.features is not None:
        requested_indices = _find_all_columns(header, training_input.features)
        reasons = dict.fromkeys(set(range(len(header))) - {*requested_indices}, "was not requested")
    reasons |= dict.fromkeys(ignored_indices, "is ignored")
    for index in group_indices:
        if training_input.group:
            is_feature = training_input.features is not None
        else:
            is_feature = bool(declarations[index].type or declarations[index].levels)
        if index in reasons or not is_feature:
            reasons[index] = "identifies the patient"
    reasons |= dict.fromkeys(outcome_indices, "belongs to the target")
    reasons |= dict.fromkeys(image_indices, "selects the image")
    reasons.pop(target_index, None)

    for index in requested_indices:
        if (
            index != target_index
            and index not in reasons
            and (reason := _check_name(header[index]))
        ):
            warn_training(f"{declarations[index].name} {reason}, and is left out")
            reasons[index] = reason

    candidate_indices = [i for i in requested_indices if i != target_index and i not in reasons]
    all_cells = [cells for _, cells in table.items()]
    name_counts = Counter(declarations[index].name for index in candidate_indices)
    unused_names = {declarations[index].name for index in reasons.keys() - {*outcome_indices}}
    unused_names -= validate_formulas(schema.columns, schema.checks, allow_undeclared=True)
    used_columns = [column for column in schema.columns if column.name not in unused_names]
    return ColumnRoles(
        target=declarations[target_index],
        group=header[group_indices[0]] if group_indices else None,
        candidates=[Candidate(declarations[i], all_cells[i]) for i in candidate_indices],
        repeated_names={name for name, count in name_counts.items() if count > 1},
        unused=[UnusedColumn(declarations[i].name, reasons[i]) for i in sorted(reasons)],
        schema=schema.model_copy(update={"columns": used_columns}),
    )


def _find_group(
    training_input: TrainingInput,
    header: Sequence[str],
    reserved_names: Sequence[str],
    problems: ProblemList,
) -> list[int]:
    """Return the index of the group column, if there is one."""
    measurements = [*reserved_names, *list_measurements(training_input.schema)]
    try:
        name = select_group_column(training_input.table, training_input.group, measurements)
    except TableError as error:
        problems.messages.append(str(error))
        return []
    return find_columns(header, [name]) if name else []


def _find_all_columns(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the index of every column that has one of `names`, each of which must exist."""
    header_index = NameIndex(header)
    find_columns(header, [name for name in names if not header_index.find(name)])
    return list(dict.fromkeys(index for name in names for index in header_index.find(name)))


def _check_name(name: str) -> str | None:
    """Return the reason why a column of this name is never a feature, if there is one."""
    if not name:
        return "has no name"
    return "belongs to the prediction log" if name.lower().startswith(LOG_COLUMN_PREFIX) else None


def _match_schema(schema: Schema, names: Sequence[str], table: pd.DataFrame) -> list[Column]:
    """Return the schema's entry for each name, or an entry with the name and the file's label."""
    labels = {column.name: column.label for column in get_file_schema(table).columns}
    columns = [
        Column(name=name or f"column {number}", label=labels.get(name))
        for number, name in enumerate(names, 1)
    ]
    name_index = NameIndex(names)
    declared_names = {column.name for column in schema.columns}
    for column in schema.columns:
        matches = name_index.find(column.name)
        for index in matches:
            columns[index] = column
        if not matches:
            undeclared_names = [name for name in names if name not in declared_names]
            suggestion = suggest_close_match(column.name, undeclared_names)
            warn_training(f"the schema's {column.name} is not among the columns{suggestion}")
    return columns
