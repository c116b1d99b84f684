"""Apply a schema's formulas and checks to a table, as scoring applies a card's."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import Column, Schema, validate_formulas
from barocard_scoring.schema.derivation import FeatureDeriver, add_formula_inputs
from barocard_scoring.schema.formulas import Check
from barocard_scoring.schema.parsing import UNKNOWN
from barocard_scoring.tabular.dataframe_parsing import (
    find_columns,
    format_row_numbers,
    parse_numeric_column,
    with_detected_unit,
)
from barocard_scoring.utils.name_matching import NameIndex
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.type_inference import to_declaration


class DerivedTable:
    """A table with its derived columns, and the rows that violate a formula or a check.

    Parameters
    ----------
    table : DataFrame
        The raw table. It needs every column that a formula or a check reads, but a derived one.
    schema : Schema
        The formulas and checks.

    Attributes
    ----------
    table : DataFrame
        The table, in which each derived column holds its formula's results.
    columns : list of Column
        The declaration of each column that is derived or read, as a number.
    """

    def __init__(self, table: pd.DataFrame, schema: Schema) -> None:
        names = validate_formulas(schema.columns, schema.checks, allow_undeclared=True)
        names |= {column.name for column in schema.columns if column.formula}
        declarations = {column.name: column for column in schema.columns}
        declarations |= {name: Column(name=name) for name in sorted(names - {*declarations})}
        self.columns = [
            column.model_copy(update={"type": "number"})
            for column in declarations.values()
            if column.name in names
        ]

        header = NameIndex(map(str, table.columns))
        read_columns = [item for item in self.columns if header.find(item.name) or not item.formula]
        advice = ", which the schema's formulas or checks read"
        read_names = [column.name for column in read_columns]
        indices = dict(zip(read_names, find_columns(list(table), read_names, advice), strict=True))

        values = np.full((len(self.columns), len(table)), UNKNOWN)
        for column, row in zip(self.columns, values, strict=True):
            if column.name in indices:
                cells = table.iloc[:, indices[column.name]]
                row[:] = parse_numeric_column(with_detected_unit(column, cells), cells)
        self._deriver = FeatureDeriver(self.columns, names)
        self._is_undefined, self._is_inconsistent = self._deriver.derive(values)
        rows = {column.name: row for column, row in zip(self.columns, values, strict=True)}
        self._is_broken = {text: ~Check(text).evaluate(rows) for text in schema.checks}

        self.table = table.copy(deep=False)
        for column in self._deriver.derived_features:
            if column.name in indices:
                self.table.isetitem(indices[column.name], rows[column.name])
            else:
                self.table[column.name] = rows[column.name]

    def find_valid_rows(self, row_indices: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Return whether each of these rows meets every check, and warn of those that do not."""
        is_valid = np.ones(len(row_indices), bool)
        for text, is_broken in self._is_broken.items():
            if (is_selected := self._restrict(is_broken, row_indices)).any():
                rows = format_row_numbers(self.table.index, is_selected)
                warn_training(f"the check {text} fails in {rows}, which are left out")
                is_valid &= ~is_broken[row_indices]
        return is_valid

    def describe_problems(self, row_indices: NDArray[np.intp]) -> Iterator[str]:
        """Yield a message for each formula that has no result in these rows, or contradicts one."""
        for index, column in enumerate(self._deriver.derived_features):
            causes = {
                "cannot be derived, as its formula has no finite result": self._is_undefined,
                f"differs from {column.formula} by more than rounding": self._is_inconsistent,
            }
            for cause, is_affected in causes.items():
                if (is_selected := self._restrict(is_affected[index], row_indices)).any():
                    rows = format_row_numbers(self.table.index, is_selected)
                    yield f"in {rows}, {column.name} {cause}: correct those cells or the formula"

    @staticmethod
    def _restrict(mask: NDArray[np.bool_], row_indices: NDArray[np.intp]) -> NDArray[np.bool_]:
        restricted = np.zeros_like(mask)
        restricted[row_indices] = mask[row_indices]
        return restricted


def is_available(name: str, columns: Sequence[Column], table_names: NameIndex) -> bool:
    """Return whether a table has the column `name`, or all the inputs of its formula."""
    derived_names = {column.name for column in columns if column.formula}
    return all(map(table_names.find, add_formula_inputs([name], columns) - derived_names))


def build_recorded_schema(model: Model, table: pd.DataFrame) -> Schema:
    """Return the checks of training that `model` lacks the fields for, if `table` has them.

    The schema's columns are those that the checks read.
    """
    declared = {column.name: column for column in (*model.provenance.declarations, *model.features)}
    columns = list(map(to_declaration, declared.values()))
    table_names = NameIndex(map(str, table.columns))
    checks = [
        text
        for text in model.provenance.checks
        if all(is_available(name, columns, table_names) for name in Check(text).names)
    ]
    names = add_formula_inputs((name for text in checks for name in Check(text).names), columns)
    return Schema(
        columns=tuple(column for column in columns if column.name in names), checks=tuple(checks)
    )
