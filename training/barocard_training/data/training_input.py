"""The input of training: a whole table, and the role of each of its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import NOTICE, Model
from barocard_scoring.schema.columns import SCHEMA_FILE, Bounds, Column, Schema
from barocard_scoring.schema.parsing import NA_TOKENS
from barocard_scoring.tabular.dataframe_parsing import get_column, to_string_array
from barocard_scoring.utils.name_matching import (
    NameIndex,
    casefold_text,
    normalize_level,
    normalize_text,
)
from barocard_training.data.derivation import build_recorded_schema
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.groups import GroupChoice, find_model_group
from barocard_training.data.type_inference import to_declaration

MAX_INSPECTED_LEVELS = 50

SchemaLike = str | Path | dict[str, Any] | Schema | None


@dataclass(frozen=True)
class TrainingInput:
    """A table and the roles of its columns, which `prepare_cohort` turns into a cohort."""

    table: pd.DataFrame
    target: str
    group: GroupChoice = None
    """The column that identifies each row's patient. None detects it, and False declines that."""
    schema: Schema = field(default_factory=Schema)
    features: Sequence[str] | None = None
    """The candidate features. By default, every column without another role. A feature that the
    caller names is not rejected as a leak."""
    ignore: Sequence[str] = ()
    """Columns that are no features. A name applies to every column that has it."""
    accepted_ranges: Mapping[str, Bounds] = field(default_factory=dict)
    """For each name, a range without sentinels, which replaces the declared limits as such."""
    sorts_classes: bool = False
    """Whether the later of two ambiguous classes is positive, as in scikit-learn. Otherwise they
    are a problem."""

    @classmethod
    def from_arrays(
        cls, X: pd.DataFrame, y: Any, groups: Any = None, schema: SchemaLike = None
    ) -> Self:
        """Join scikit-learn's separate arguments into one table. Rows are matched by position.

        `groups` is an array of patients, None to detect them in `X`, or False to decline that.
        """
        schema = read_schema(schema)
        features = [*map(str, X.columns), *(item.name for item in schema.columns if item.formula)]
        table, target = append_column(X, pd.Series(y), "target")
        if table is X:
            warn_training(f"{target} is the target, and is left out of the features")
        if groups is not None and groups is not False:
            table, groups = append_column(table, pd.Series(groups), "group")
        return cls(table, target, groups, schema, features, sorts_classes=True)

    @classmethod
    def from_model(
        cls,
        model: Model,
        table: pd.DataFrame,
        target: str | None = None,
        group: GroupChoice = None,
        schema: Schema | None = None,
    ) -> Self:
        """Describe `table` as `model` does: its target, group, declarations and features.

        Parameters
        ----------
        model : Card or ImageModel
            The model to retrain, refit or validate.
        table : DataFrame
            The new table.
        target, group : str, optional
            Names that replace the model's.
        schema : Schema, optional
            The table's own schema, which extends the model's declarations.
        """
        target = target or model.target.name
        model_schema = build_model_schema(model, target, schema)
        recorded = build_recorded_schema(model, table)
        declared_names = NameIndex(column.name for column in model_schema.columns)
        columns = [column for column in recorded.columns if not declared_names.find(column.name)]
        checks = tuple(dict.fromkeys([*model_schema.checks, *recorded.checks]))
        return cls(
            table,
            target,
            find_model_group(model, table) if group is None else group,
            model_schema.model_copy(
                update={"columns": (*model_schema.columns, *columns), "checks": checks}
            ),
            [feature.name for feature in model.features],
            accepted_ranges=_find_accepted_ranges(model, schema),
        )

    @property
    def target_cells(self) -> pd.Series:
        """The raw target."""
        return get_column(self.table, self.target)

    @property
    def has_two_classes(self) -> bool:
        """Whether the target has exactly two distinct values, excluding unknown ones."""
        texts = to_string_array(self.target_cells).unique()[:MAX_INSPECTED_LEVELS].to_pylist()
        declared_names = NameIndex(column.name for column in self.schema.columns)
        for index in declared_names.find(self.target):
            texts = [text for text in texts if not self.schema.columns[index].is_unknown_code(text)]
        levels = {normalize_level(text) for text in texts if casefold_text(text) not in NA_TOKENS}
        return len(levels) == 2


def read_schema(schema: SchemaLike) -> Schema:
    """Load a schema from a path or a dictionary. None yields an empty schema."""
    if isinstance(schema, str | Path):
        return Schema.read(schema)
    return Schema.from_dict(schema or {}, "schema")


def find_table_schema(table_path: Path) -> Schema | None:
    """Read the `schema.json` in a table's directory, if there is one."""
    schema_path = table_path.parent / SCHEMA_FILE
    if not schema_path.is_file():
        return None
    warn_training(f"using {schema_path}")
    return Schema.read(schema_path)


def build_model_schema(model: Model, target: str, table_schema: Schema | None) -> Schema:
    """Return the model's columns as a schema, extended by the other columns of `table_schema`.

    Raises ModelError if the two declare different units for a column.
    """
    target_feature = model.target_feature.model_copy(update={"name": target})
    columns = [to_declaration(feature) for feature in (*model.features, target_feature)]
    if follow_up := model.target.follow_up:
        columns.append(Column(name=follow_up.time, unit=follow_up.unit))
    # A published card's notice describes its own cohort, so only a trained model's is inherited.
    notice = model.notice if model.provenance.is_trained and model.notice != NOTICE else None
    table_schema = table_schema or Schema(synthetic=model.provenance.synthetic)

    model_names = NameIndex(column.name for column in columns)
    for table_column in table_schema.columns:
        for index in model_names.find(table_column.name):
            columns[index] = _merge_columns(columns[index], table_column)
    columns += [column for column in table_schema.columns if not model_names.find(column.name)]
    notice = table_schema.notice or notice
    checks = tuple(dict.fromkeys([*model.checks, *table_schema.checks]))
    return table_schema.model_copy(update={"columns": columns, "notice": notice, "checks": checks})


def _merge_columns(model_column: Column, table_column: Column) -> Column:
    """Return `model_column` with the `unknown_codes` and `codes` of both."""
    units = model_column.unit, table_column.unit
    if None not in units and model_column.unit != table_column.unit:
        raise ModelError(
            f"the model and the table's schema give {table_column.name} other units: "
            f"{model_column.unit} and {table_column.unit}"
        )
    unknown_codes = tuple(dict.fromkeys([*model_column.unknown_codes, *table_column.unknown_codes]))
    codes = tuple(dict.fromkeys([*model_column.codes, *table_column.codes]))
    return model_column.model_copy(update={"unknown_codes": unknown_codes, "codes": codes})


def _find_accepted_ranges(model: Model, table_schema: Schema | None) -> dict[str, Bounds]:
    """Return the ranges without sentinels for retraining or refitting `model`.

    The model's limits may be derived ones, wide enough to include a 999. So only the range that it
    was trained on counts, unless the new table's schema declares limits.
    """
    ranges = {feature.name: feature.seen for feature in model.features if feature.seen}
    names = list(ranges)
    name_index = NameIndex(names)
    for column in table_schema.columns if table_schema else ():
        if column.limits and (matches := name_index.find(column.name)):
            ranges[names[matches[0]]] = column.limits
    return ranges


def append_column(table: pd.DataFrame, cells: pd.Series, role: str) -> tuple[pd.DataFrame, str]:
    """Return a table that has `cells`, and their column's name. `role` is the default name."""
    if len(cells) != len(table):
        raise TableError(f"the table has {len(table)} rows, but the {role} {len(cells)}")

    names = [normalize_text(str(name)) for name in table.columns]
    name = normalize_text("" if cells.name is None else str(cells.name)) or role
    if name in names:
        if to_string_array(table.iloc[:, names.index(name)]).equals(to_string_array(cells)):
            return table, name
        name = role  # a Series that is computed from a column inherits its name
    while name in names:
        name += "_"
    return pd.concat([table, cells.set_axis(table.index).rename(name)], axis="columns"), name
