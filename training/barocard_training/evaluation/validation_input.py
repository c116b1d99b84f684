"""Recover the cohort and the settings that repeat a card's training on a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.schema.columns import Column, Schema
from barocard_scoring.tabular.dataframe_parsing import find_columns, get_column
from barocard_scoring.utils.name_matching import NameIndex
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.derivation import is_available
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.groups import GroupChoice
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.summary_rows import find_patient_rows
from barocard_training.data.training_input import (
    SchemaLike,
    TrainingInput,
    read_schema,
)
from barocard_training.data.type_inference import to_declaration
from barocard_training.evaluation.labeled_predictions import count_reasons
from barocard_training.evaluation.subgroups import RowMasks, split_by_level
from barocard_training.methods import (
    get_method,
    get_retraining_settings,
    make_config,
)

MAX_SITES = 200
_NO_TRAINING_MESSAGE = (
    "validate repeats a card's training, but {}, so its results would be those of other cards. "
    "Measure this card with evaluate. To compare it with a card that you train, validate that "
    "one and pass this one as `against`"
)


class ValidationInput(NamedTuple):
    """The cohort and settings to retrain with, and the counts of the unused rows."""

    cohort: Cohort
    """Its `rows` are positions in the whole table."""
    config: TrainingConfig
    rejection_reasons: dict[str, int]
    """The number of rows that the card rejects, by error message."""
    unlabeled_count: int


def is_refitted(model: Model) -> bool:
    """Return whether `refit` made `model` from another card."""
    return not model.provenance.chosen.keys().isdisjoint({"update", "refit_penalty"})


def check_retrainable(card: Card) -> None:
    """Raise a `ModelError` if no training would give `card`."""
    if not card.provenance.is_trained:
        raise ModelError(_NO_TRAINING_MESSAGE.format("this card was not trained by barocard"))
    if is_refitted(card):
        raise ModelError(_NO_TRAINING_MESSAGE.format("this card was refitted from another"))


def check_unedited(card: Card) -> None:
    """Raise a `ModelError` if the points or the flag of `card` changed after its training."""
    if card.provenance.fingerprint not in (None, card.fingerprint):
        raise ModelError(_NO_TRAINING_MESSAGE.format("this card was edited after its training"))


def prepare_validation(
    card: Card,
    table: pd.DataFrame,
    target: str | None,
    group: GroupChoice,
    site: str | None,
    ignore: Sequence[str],
    schema: SchemaLike,
) -> ValidationInput:
    """Encode the rows that `card` accepts, with the candidate features of its training."""
    target = target or card.target.name
    declaration = to_declaration(card.target_feature)
    row_indices = find_patient_rows(table, declaration, get_column(table, target))
    table = table.iloc[row_indices]
    errors = card.predict(table)["error"]
    rejection_reasons = count_reasons(errors)
    accepted_indices = row_indices[errors.isna().to_numpy()]
    if rejection_reasons and not len(accepted_indices):
        raise TableError(f"the card rejects every row: {next(iter(rejection_reasons))}")

    table_schema = _complete_schema(card, table, schema)
    training_input = replace(
        TrainingInput.from_model(
            card, table[errors.isna().to_numpy()], target, group, table_schema
        ),
        features=_find_candidates(card, table),
        ignore=[*ignore, site] if site else ignore,
    )
    ignored = NameIndex(training_input.ignore)
    names = training_input.features or map(str, table.columns)
    candidate_names = [name for name in names if not ignored.find(name)]
    config = make_config(get_method(card), get_retraining_settings(card, candidate_names))
    cohort = prepare_cohort(training_input, config.cohort_requirements)
    if group is None:
        _check_training_groups(card, cohort)
    cohort = replace(cohort, rows=accepted_indices[cohort.rows])
    return ValidationInput(cohort, config, rejection_reasons, len(accepted_indices) - len(cohort.y))


def _check_training_groups(card: Card, cohort: Cohort) -> None:
    """Raise a `TableError` if training grouped these same rows, and `cohort` lacks the column."""
    provenance = card.provenance
    if provenance.group and not cohort.group and cohort.compute_sha256() == provenance.data_sha256:
        raise TableError(
            f"training grouped these rows by {provenance.group!r}, which is not a column of the "
            "table. Name the patient column with `group`, or pass `group=False` if every row is a "
            "separate patient"
        )


def _list_declarations(card: Card) -> list[Column]:
    return [*card.features, *card.provenance.declarations]


def _complete_schema(card: Card, table: pd.DataFrame, schema: SchemaLike) -> Schema:
    """Return `schema` with the training's declarations of the other candidates in `table`."""
    table_schema = read_schema(schema) if schema else Schema(synthetic=card.provenance.synthetic)
    header = NameIndex(map(str, table.columns))
    declared_names = NameIndex(column.name for column in table_schema.columns)
    recorded_columns = [
        column
        for column in card.provenance.declarations
        if is_available(column.name, _list_declarations(card), header)
        and not declared_names.find(column.name)
    ]
    return table_schema.model_copy(update={"columns": (*table_schema.columns, *recorded_columns)})


def _find_candidates(card: Card, table: pd.DataFrame) -> list[str] | None:
    """Return the training's candidate features that `table` has, or None for all its columns."""
    candidates = card.provenance.candidates
    if not candidates:
        warn_training(
            "the card does not record its candidate features, so every column is one: ignore "
            "those that its training left out"
        )
        return None
    header = NameIndex(map(str, table.columns))
    declarations = _list_declarations(card)
    missing_names = [name for name in candidates if not is_available(name, declarations, header)]
    if missing_names:
        warn_training(
            f"the table lacks {len(missing_names)} of the training's {len(candidates)} candidate "
            f"features, such as {missing_names[0]}, so the results can be optimistic"
        )
    return [name for name in candidates if name not in missing_names]


def find_sites(table: pd.DataFrame, site: str, cohort: Cohort) -> RowMasks:
    """Return a mask over the cohort's rows for each site. Blank cells form one site."""
    column_index = find_columns(list(table.columns), [site])[0]
    masks = split_by_level(table.iloc[cohort.rows, column_index], MAX_SITES)
    if len(masks) < 2:
        raise TableError(f"{site} must have at least 2 sites, got {len(masks)}")
    return masks
