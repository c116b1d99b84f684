"""Dispatch training by method name, and recover the settings of a trained model."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from barocard_scoring.errors import ModelError
from barocard_scoring.models.card import Card
from barocard_scoring.models.loading import AnyModel
from barocard_scoring.utils.name_matching import NameIndex
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.method_table import METHODS, Method


def get_setting_names(method: str) -> set[str]:
    """Return the names of the settings that a user can pass to `method`."""
    if method not in METHODS:
        raise ModelError(f"`method` must be one of {', '.join(METHODS)}, got {method!r}")
    return _get_config_class(method).model_fields.keys() - METHODS[method].fixed_settings.keys()


def make_config(method: str, settings: Mapping[str, Any]) -> TrainingConfig:
    """Validate `settings`, and return the configuration of `method`."""
    if unsupported_names := sorted(settings.keys() - get_setting_names(method)):
        raise ModelError(f"`{unsupported_names[0]}` does not apply to `method` {method}")
    fields = {**settings, **METHODS[method].fixed_settings}
    return _get_config_class(method).from_dict(fields, method)


def _get_config_class(method: str) -> type[TrainingConfig]:
    config_class: type[TrainingConfig] = resolve_name(METHODS[method].config)
    return config_class


def _find_method(config: TrainingConfig) -> Method:
    name = f"{type(config).__module__}:{type(config).__name__}"
    return next(method for method in METHODS.values() if method.config == name)


def choose_default_method(training_input: TrainingInput, settings: Collection[str]) -> str:
    """Return the method that one of `settings` implies, or else the one for the target's values."""
    for name, method in METHODS.items():
        if any(setting in settings for setting in method.implied_by):
            return name
    return "riskscore" if training_input.has_two_classes else "regscore"


def get_method(model: AnyModel) -> str:
    """Return the method that trained `model`, or else one that trains cards with its link."""
    method = model.provenance.method or ""
    if method in METHODS:
        return method
    return model.link_function.default_method


def get_retraining_settings(
    model: AnyModel, available_columns: Collection[str] | None = None
) -> dict[str, Any]:
    """Return the settings that repeat the training of `model`, including its tuning.

    Constraints on features outside `available_columns` are dropped.
    """
    settings = _get_config_class(get_method(model)).get_inherited_settings(model)
    if available_columns is not None:
        settings |= _filter_constraints(settings, NameIndex(available_columns))
    if model.flag and model.target_feature.type == "number":
        settings["flag"] = model.flag.model_copy(update={"cutoff": None})
    return settings | {"seed": model.provenance.seed or 0}


def _filter_constraints(settings: Mapping[str, Any], available: NameIndex) -> dict[str, Any]:
    constraints: dict[str, Any] = {
        key: [name for name in settings[key] if available.find(name)]
        for key in ("require", "exclude")
        if settings.get(key)
    }
    for key in ("monotone", "cuts"):
        if by_name := settings.get(key):
            constraints[key] = {name: by_name[name] for name in by_name if available.find(name)}
    return constraints


def train_model(
    training_input: TrainingInput, config: TrainingConfig, checkpoint_directory: Path | None = None
) -> tuple[Sequence[AnyModel], Cohort]:
    """Return the best model followed by any alternatives, and the cohort that trained them.

    Only an image model uses `checkpoint_directory`.
    """
    method = _find_method(config)
    if method.has_images:
        model, cohort = resolve_name(method.trainer)(training_input, config, checkpoint_directory)
        return [model], cohort

    cohort = prepare_cohort(training_input, config.cohort_requirements)
    if method is METHODS["regscore"] and training_input.has_two_classes:
        warn_training(
            f"{cohort.target.name} has two values only: the method riskscore gives a risk score"
        )
    return fit_cards(cohort, config), cohort


def fit_cards(cohort: Cohort, config: TrainingConfig) -> list[Card]:
    """Return the best card, followed by any alternatives."""
    cards: list[Card] = resolve_name(_find_method(config).trainer)(cohort, config)
    return cards
