"""The rows, measurements and patients of a table on which a trained model is measured."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import Model
from barocard_scoring.models.target import Target
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import get_column
from barocard_scoring.utils.name_matching import NameIndex
from barocard_training.data.derivation import DerivedTable, build_recorded_schema
from barocard_training.data.diagnostics import ColumnError
from barocard_training.data.groups import (
    GroupChoice,
    encode_groups,
    find_model_group,
    select_group_column,
)
from barocard_training.data.ordered_target import OrderedTarget
from barocard_training.data.summary_rows import find_patient_rows
from barocard_training.data.survival_target import SurvivalTarget
from barocard_training.data.target import BinaryTarget, NumericTarget, TargetKind
from barocard_training.data.type_inference import to_declaration

_ADVICE = (
    "Empty the cells that mean unknown, or declare them among the unknown_codes, or within the "
    'limits, of the "target" in model.json'
)


class LabeledRows(NamedTuple):
    """The rows of a table that training would not leave out, with one array entry for each."""

    table: pd.DataFrame
    y: FloatArray
    """The encoded target, with NaN where it is missing."""
    groups: NDArray[np.intp] | None
    """Each row's patient, or None if every row is another patient."""
    group: str | None
    """The name of the patient column."""


def get_target_kind(target: Target) -> TargetKind:
    """Return the kind that reads new measurements of a trained model's `target`."""
    if target.follow_up:
        return SurvivalTarget.from_follow_up(target.follow_up)
    if target.levels:
        return OrderedTarget()
    return BinaryTarget() if target.classes else NumericTarget()


def rename_time_column(model: Model, table: pd.DataFrame, time: str | None) -> pd.DataFrame:
    """Return `table` with its column `time`, if one is named, as the model's follow-up time."""
    if time is None:
        return table
    if not model.target.follow_up:
        raise ModelError("`time` applies only to a model of the time to an event")
    name, times = model.target.follow_up.time, get_column(table, time)
    replaced = NameIndex([name, time])
    table = table.loc[:, [not replaced.find(str(column)) for column in table.columns]]
    return table.assign(**{name: times})


def select_labeled_rows(
    model: Model,
    table: pd.DataFrame,
    target: str | None = None,
    group: GroupChoice = None,
    other_columns: Sequence[str] = (),
) -> LabeledRows:
    """Select the rows, encode the target and find the patients, as `prepare_cohort` does.

    Parameters
    ----------
    model : Card or ImageModel
        The model, which declares the target.
    table : DataFrame
        The model's inputs and the measured target.
    target : str, optional
        The column of measurements, if its name differs from the model's target.
    group : str or False, optional
        The patient column. By default, the one that training used, or else a detected one.
    other_columns : sequence of str, optional
        Columns that are never detected as the patient column, such as those of subgroups.

    Raises
    ------
    TableError
        If a column is missing, or a measurement is invalid.
    """
    target = target or model.target.name
    column = to_declaration(model.target_feature).model_copy(update={"name": target})
    cells = get_column(table, target, ": it must hold what was measured")
    row_indices = find_patient_rows(table, column, cells)
    derived = DerivedTable(table, build_recorded_schema(model, table))
    row_indices = row_indices[derived.find_valid_rows(row_indices)]
    table, cells = table.iloc[row_indices], cells.iloc[row_indices]
    kind = get_target_kind(model.target)
    try:
        encoded = kind.encode(column, cells, table)
    except ColumnError as error:
        raise TableError(f"{error.cause}. {_ADVICE}") from None
    kind.check_measurable(encoded)

    if group is None:
        group = find_model_group(model, table)
    measurements = [target, *kind.extra_columns, *model.columns]
    name = select_group_column(table, group, [*measurements, *other_columns])
    groups = encode_groups(get_column(table, name)) if name else None
    return LabeledRows(table, encoded.y, groups, name)
