"""The one way from a table to a cohort."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.models.flag import Flag
from barocard_scoring.schema.columns import Column, Feature, Schema
from barocard_scoring.schema.derivation import add_formula_inputs
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import get_column, parse_numeric_column
from barocard_scoring.utils.name_matching import NameIndex
from barocard_scoring.utils.progress import track_progress
from barocard_training.data.cohort import MIN_ROWS, Cohort, UnusedColumn, get_target_column
from barocard_training.data.column_roles import assign_roles
from barocard_training.data.derivation import DerivedTable
from barocard_training.data.diagnostics import ProblemList, TableProblemsError, warn_training
from barocard_training.data.features import encode_feature
from barocard_training.data.follow_up_detection import (
    ColumnSample,
    find_follow_up,
    find_other_endpoints,
)
from barocard_training.data.groups import encode_groups, group_identical_rows
from barocard_training.data.leakage import find_leaks
from barocard_training.data.summary_rows import find_patient_rows
from barocard_training.data.target import (
    AmbiguousClassError,
    EncodedTarget,
    NumericTarget,
    TargetKind,
)
from barocard_training.data.training_input import TrainingInput
from barocard_training.data.type_inference import EncodedColumn, UnusableColumnError, to_declaration


class CohortRequirements(NamedTuple):
    """What a method and its settings require of a cohort."""

    target_kind: TargetKind = NumericTarget()
    flag: Flag | None = None
    """A condition on the target, which no feature may determine either."""
    required: Sequence[str] = ()
    """Features that the user asked for, which are never rejected as leaks."""
    image_column: str | None = None
    """The column of paths. With it, the table needs no feature."""
    keep_unlabeled: bool = False
    """Whether to keep the rows without a target."""
    keep_constant: bool = False
    """Whether to keep empty and constant features."""


def prepare_cohort(
    training_input: TrainingInput, requirements: CohortRequirements | None = None
) -> Cohort:
    """Validate and encode a table. Each row or column that is left out issues a `TrainingWarning`.

    Parameters
    ----------
    training_input : TrainingInput
        The table, and the roles of its columns.
    requirements : CohortRequirements, optional
        Those of the training method. By default, the target is a number.

    Returns
    -------
    Cohort

    Raises
    ------
    TableError
        If the table cannot be trained on. Where the causes lie in its cells, the error is a
        `TableProblemsError`, which lists them all and has a draft schema.
    """
    return _CohortBuilder(training_input, requirements or CohortRequirements()).build()


class _CohortBuilder:
    """The steps of `prepare_cohort`. A step records its problems, and lets the next one run."""

    def __init__(self, training_input: TrainingInput, requirements: CohortRequirements) -> None:
        self._derived = DerivedTable(training_input.table, training_input.schema)
        entries = {column.name: column for column in training_input.schema.columns}
        entries |= {
            column.name: column
            for column in self._derived.columns
            if not NameIndex([training_input.target]).find(column.name)
        }
        schema = training_input.schema.model_copy(update={"columns": tuple(entries.values())})
        self._input = replace(training_input, table=self._derived.table, schema=schema)
        self._requirements = requirements
        self._problems = ProblemList()
        self._roles = assign_roles(
            self._input,
            requirements.target_kind.extra_columns,
            requirements.image_column,
            self._problems,
        )
        self._unused_columns = list(self._roles.unused)
        self._leak_names: list[str] = []

    def build(self) -> Cohort:
        rows, encoded = self._select_rows()
        columns = self._encode_features(rows, get_target_column(encoded.y) if encoded else None)
        formula_inputs = self._encode_formula_inputs(rows, columns)
        self._problems.messages += self._derived.describe_problems(rows)
        if encoded:
            self._check_follow_up(rows, columns, encoded)
            self._check_leakage(columns, get_target_column(encoded.y))
        groups = self._encode_groups(rows, columns)
        if not (columns or self._problems.messages or self._requirements.image_column):
            self._problems.messages.append("no column of the table can serve as a feature")
        if self._problems.messages or not encoded:
            problems = list(dict.fromkeys(self._problems.messages))
            raise TableProblemsError(problems, self._draft_schema(columns, encoded))

        target_column = self._roles.target.model_copy(update={"unit": encoded.target.unit})
        return Cohort(
            features=tuple(column.feature for column in columns),
            values=tuple(column.values for column in columns),
            target=encoded.target,
            y=encoded.y,
            groups=groups,
            schema=self._complete_schema([target_column, *(feature for feature, _ in columns)]),
            rows=rows,
            group=self._roles.group,
            declarations=self._roles.schema.columns,
            formula_inputs=formula_inputs,
            unused_columns=tuple(self._unused_columns),
        )

    def _select_rows(self) -> tuple[NDArray[np.intp], EncodedTarget | None]:
        """Return the indices of the rows to train on, and their target unless it has a problem."""
        table, cells = self._input.table, self._input.target_cells
        rows = find_patient_rows(table, self._roles.target, cells)
        rows = rows[self._derived.find_valid_rows(rows)]
        if len(rows) < len(table):
            table, cells = table.iloc[rows], cells.iloc[rows]
        kind = self._requirements.target_kind
        encode = partial(self._encode_target, cells=cells, table=table)
        encoded = self._problems.try_encoding(encode, self._roles.target)
        if encoded is None:
            return rows, None

        is_labeled = ~np.isnan(get_target_column(encoded.y))
        labeled_count = int(is_labeled.sum())
        if labeled_count < MIN_ROWS:
            count = "1 sample" if labeled_count == 1 else labeled_count  # scikit-learn's phrase
            raise TableError(
                f"training needs at least {MIN_ROWS} rows with a target, and has {count}"
            )
        kind.check_trainable(encoded)

        keep_unlabeled = self._requirements.keep_unlabeled
        if unlabeled_count := len(rows) - labeled_count:
            action = "serve for pre-training only" if keep_unlabeled else "are left out"
            warn_training(f"{unlabeled_count:,} rows have no {encoded.target.name} and {action}")
        is_kept = is_labeled | keep_unlabeled
        return rows[is_kept], encoded._replace(y=encoded.y[is_kept])

    def _encode_target(
        self, column: Column, cells: pd.Series, table: pd.DataFrame
    ) -> EncodedTarget:
        kind = self._requirements.target_kind.apply_schema(self._roles.schema)
        try:
            return kind.encode(column, cells, table)
        except AmbiguousClassError as error:
            if not (self._input.sorts_classes and error.proposal):
                raise
            positive = error.proposal.levels[1]
            warn_training(f"{error.cause}. The model is for {positive!r}, which sorts last")
            return kind.encode(error.proposal, cells, table)

    def _encode_features(self, rows: NDArray[np.intp], y: FloatArray | None) -> list[EncodedColumn]:
        declared_limits = {column.name: column.limits for column in self._roles.schema.columns}
        accepted_ranges = declared_limits | dict(self._input.accepted_ranges)
        required = NameIndex(self._requirements.required)
        columns = []
        for declaration, cells in track_progress(self._roles.candidates, "checking columns"):
            encode = partial(
                encode_feature,
                all_cells=cells,
                row_indices=rows,
                accepted_range=accepted_ranges.get(declaration.name),
                y=None if required.find(declaration.name) else y,  # it gets points regardless
                may_be_identifier=len(self._roles.candidates) > 1,
                keep_constant=self._requirements.keep_constant,
            )
            try:
                column = self._problems.try_encoding(encode, declaration)
            except UnusableColumnError as reason:
                warn_training(f"{declaration.name} {reason}, and is left out")
                self._unused_columns.append(UnusedColumn(declaration.name, str(reason)))
                continue

            if column and declaration.name in self._roles.repeated_names:
                message = f"two columns are named {declaration.name!r}: rename or `ignore` them"
                self._problems.messages.append(message)
            elif column:
                columns.append(column)
        return columns

    def _check_follow_up(
        self, rows: NDArray[np.intp], columns: Sequence[EncodedColumn], encoded: EncodedTarget
    ) -> None:
        samples = [ColumnSample.from_values(*column) for column in columns]
        if follow_up := encoded.target.follow_up:
            time = ColumnSample.from_values(Column(name=follow_up.time), encoded.y[:, 1])
            findings = find_other_endpoints(time, [*samples, *self._sample_ignored_columns(rows)])
        else:
            target = Column(name=encoded.target.name, unit=encoded.target.unit)
            findings = find_follow_up(ColumnSample.from_values(target, encoded.y), samples)

        declarations = self._roles.schema.columns
        declared_names = [column.name for column in declarations if column.limits or column.levels]
        trusted = NameIndex([*declared_names, *self._requirements.required])
        untrusted_names = {feature.name for feature, _ in columns if not trusted.find(feature.name)}
        for finding in findings:
            if names := [name for name in finding.names if name in untrusted_names]:
                self._leak_names += names
                self._problems.messages.append(
                    f"{finding.description}. Leave out {' and '.join(names)} with `ignore`, or "
                    'declare "limits" or "levels" in the schema for what is known at the start'
                )

    def _sample_ignored_columns(self, rows: NDArray[np.intp]) -> Iterator[ColumnSample]:
        """Yield each ignored column as numbers: an ignored time can reveal its status."""
        ignored = NameIndex([*self._input.ignore, *self._roles.schema.ignore])
        for name, cells in self._input.table.items():
            if ignored.find(str(name)):
                column = Column(name=str(name))
                yield ColumnSample.from_values(column, parse_numeric_column(column, cells)[rows])

    def _encode_formula_inputs(
        self, rows: NDArray[np.intp], columns: Sequence[EncodedColumn]
    ) -> tuple[Feature, ...]:
        """Describe the columns that a derived feature reads, and that are no candidates."""
        names = {feature.name for feature, _ in columns}
        input_names = add_formula_inputs(names, self._derived.columns) - names
        if NameIndex(input_names).find(self._roles.target.name):
            raise TableError(f"a formula reads the target, {self._roles.target.name}")

        features = []
        for declaration in self._derived.columns:
            if declaration.name in input_names:
                encode = partial(
                    encode_feature,
                    all_cells=get_column(self._input.table, declaration.name),
                    row_indices=rows,
                    accepted_range=declaration.limits,
                    keep_constant=True,
                )
                if column := self._problems.try_encoding(encode, declaration):
                    features.append(column.feature)
        return tuple(features)

    def _check_leakage(self, columns: Sequence[EncodedColumn], y: FloatArray) -> None:
        declared_names = [column.name for column in self._roles.schema.columns]
        named_features = [*self._requirements.required, *(self._input.features or ())]
        trusted = NameIndex([*declared_names, *named_features])
        for leak in find_leaks(columns, y, self._roles.target.name, self._requirements.flag):
            message = f"{leak.description}, which looks like a leak"
            if not leak.is_decisive or trusted.find(leak.name):
                warn_training(f"{message}. Leave it out unless it is known before the target is")
                continue
            self._leak_names.append(leak.name)
            self._problems.messages.append(
                f"{message}. Leave it out with `ignore`. If it is known before the target is, "
                "declare it in the schema, or `require` it"
            )

    def _encode_groups(
        self, rows: NDArray[np.intp], columns: Sequence[EncodedColumn]
    ) -> NDArray[np.intp] | None:
        if self._roles.group:
            cells: pd.Series = get_column(self._input.table, self._roles.group).iloc[rows]
            try:
                return encode_groups(cells)
            except TableError as error:
                self._problems.messages.append(str(error))
        if self._input.group is None and columns and not self._problems.messages:
            return group_identical_rows([column.values for column in columns])
        return None

    def _complete_schema(self, columns: Iterable[Column]) -> Schema:
        """Return the user's schema, with the entries of `columns` added or replaced."""
        schema = self._roles.schema
        entries = {column.name: column for column in schema.columns}
        entries |= {column.name: to_declaration(column) for column in columns}
        return schema.model_copy(update={"columns": tuple(entries.values())})

    def _draft_schema(
        self, columns: Sequence[EncodedColumn], encoded: EncodedTarget | None
    ) -> Schema:
        """Return a schema to correct and pass back. Unedited, it settles only what is safe to.

        An entry exempts its feature from the check for leaks, so only those that passed it get one.
        The order of the target's classes is left to the user.
        """
        proposals = dict(self._problems.proposals)
        target = self._roles.target
        if target.name in proposals:
            proposals[target.name] = proposals[target.name].model_copy(
                update={"levels": target.levels}
            )
        features = [feature for feature, _ in columns if encoded]
        entries = [*proposals.values(), *features]
        schema = self._complete_schema(
            entry for entry in entries if entry.name not in self._leak_names
        )
        return schema.model_copy(update={"ignore": (*schema.ignore, *self._leak_names)})
