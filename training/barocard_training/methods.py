"""Dispatch training by method name, and recover the settings of a trained model."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import pandas as pd

from barocard_scoring.errors import ModelError
from barocard_scoring.models.base import NOTICE
from barocard_scoring.models.card import Card
from barocard_scoring.models.loading import AnyModel
from barocard_scoring.schema.columns import Column, Schema
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_scoring.utils.name_matching import NameIndex
from barocard_training.classification import ClassifierConfig
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort, make_cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.training_input import TrainingInput
from barocard_training.method_table import METHODS, Method


class TrainingResult(NamedTuple):
    """The trained models, and the schema that training inferred."""

    models: Sequence[AnyModel]
    """The best model, followed by any alternatives."""
    schema: Schema


def get_setting_names(method: str) -> set[str]:
    """Return the names of the settings that a user can pass to `method`."""
    return _get_config_class(method).model_fields.keys() - METHODS[method].fixed_settings.keys()


def make_config(method: str, settings: Mapping[str, Any]) -> TrainingConfig:
    """Validate `settings`, and return the configuration of `method`."""
    fields = {**settings, **METHODS[method].fixed_settings}
    return _get_config_class(method).from_dict(fields, method)


def _get_config_class(method: str) -> type[TrainingConfig]:
    config_class: type[TrainingConfig] = resolve_name(METHODS[method].config)
    return config_class


def _find_method(config: TrainingConfig) -> Method:
    name = f"{type(config).__module__}:{type(config).__name__}"
    return next(method for method in METHODS.values() if method.config == name)


def choose_default_method(table: pd.DataFrame, target: str, schema: Schema) -> str:
    """Return "riskscore" if the column `target` has two classes, and "regscore" otherwise."""
    training_input = TrainingInput.split(table, target, group=False, schema=schema, only=[])
    return "riskscore" if training_input.has_two_classes else "regscore"


def get_method(model: AnyModel) -> str:
    """Return the method that trained `model`, or else one that trains cards with its link."""
    method = model.provenance.method or ""
    if method in METHODS:
        return method
    return "regscore" if model.link_function.estimates_target else "ics"


def get_retraining_settings(
    model: AnyModel, available_columns: Collection[str] | None = None
) -> dict[str, Any]:
    """Return the settings that repeat the training of `model`, including its tuning.

    Constraints on features outside `available_columns` are dropped.
    """
    settings = _get_config_class(get_method(model)).get_inherited_settings(model)
    if available_columns is not None:
        settings |= _filter_constraints(settings, NameIndex(available_columns))
    if model.flag and not model.target.classes:
        settings["flag"] = model.flag.model_copy(update={"cutoff": None})
    return settings | {"seed": model.provenance.seed or 0}


def _filter_constraints(settings: Mapping[str, Any], available: NameIndex) -> dict[str, Any]:
    constraints: dict[str, Any] = {
        key: [name for name in settings[key] if available.find(name)]
        for key in ("require", "exclude")
        if settings.get(key)
    }
    if directions := settings.get("monotone"):
        constraints["monotone"] = {
            name: direction for name, direction in directions.items() if available.find(name)
        }
    return constraints


def build_retraining_schema(
    model: AnyModel, table_schema: Schema | None, target: str | None = None
) -> Schema:
    """Return the model's columns as a schema, extended by the other columns of `table_schema`.

    Raises ModelError if the two declare different units for a column.
    """
    target_feature = model.target_feature.model_copy(update={"name": target or model.target.name})
    columns = [
        Column(**feature.model_dump(include=set(Column.model_fields)))
        for feature in (*model.features, target_feature)
    ]
    # A published card's notice describes its own cohort, so only a trained model's is inherited.
    notice = model.notice if model.provenance.data_sha256 and model.notice != NOTICE else None
    if table_schema is None:
        return Schema(columns=tuple(columns), synthetic=model.provenance.synthetic, notice=notice)

    model_names = NameIndex(column.name for column in columns)
    for table_column in table_schema.columns:
        for index in model_names.find(table_column.name):
            columns[index] = _merge_columns(columns[index], table_column)
    columns += [column for column in table_schema.columns if not model_names.find(column.name)]
    notice = table_schema.notice or notice
    return table_schema.model_copy(update={"columns": columns, "notice": notice})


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


def find_image_columns(table: pd.DataFrame, config: TrainingConfig) -> list[str]:
    """Return the names of the column of image paths, and of its slice and frame columns."""
    if not (name := getattr(config, "image", None)):
        return []
    return [str(table.columns[index]) for index in ImageColumn(table, name).column_indices]


def train_model(
    training_input: TrainingInput, config: TrainingConfig, checkpoint_directory: Path | None = None
) -> TrainingResult:
    """Train by the method of `config`. Only an image model uses `checkpoint_directory`."""
    method = _find_method(config)
    if method.has_images:
        model, schema = resolve_name(method.trainer)(training_input, config, checkpoint_directory)
        return TrainingResult([model], schema)

    cohort = build_cohort(training_input, config)
    if method is METHODS["regscore"] and training_input.has_two_classes:
        warn_training(
            f"{cohort.target.name} has two values only: the method riskscore gives a risk score"
        )
    return TrainingResult(fit_cards(cohort, config), cohort.schema)


def build_cohort(training_input: TrainingInput, config: TrainingConfig) -> Cohort:
    """Validate and encode a table for the card trainer that `config` belongs to."""
    if isinstance(config, ClassifierConfig):
        return config.build_cohort(training_input)
    return make_cohort(*training_input)


def fit_cards(cohort: Cohort, config: TrainingConfig) -> list[Card]:
    """Return the best card, followed by any alternatives."""
    cards: list[Card] = resolve_name(_find_method(config).trainer)(cohort, config)
    return cards
