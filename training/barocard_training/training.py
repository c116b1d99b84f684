"""`train`: from a table to a model, by any method. `barocard train` is this function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from barocard_scoring.errors import ModelError
from barocard_scoring.models.loading import AnyModel
from barocard_scoring.schema.columns import Schema
from barocard_scoring.tabular.table_loading import read_table
from barocard_scoring.utils.number_text import DecimalSeparator
from barocard_training import methods
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.groups import GroupChoice
from barocard_training.data.training_input import (
    SchemaLike,
    TrainingInput,
    build_model_schema,
    find_table_schema,
    read_schema,
)


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train`.

    Attributes
    ----------
    model : Card or ImageModel
        The best model.
    alternatives : sequence of Card
        The cards with other features that the setting `alternatives` asks for.
    schema : Schema
        The declared schema, completed with what training inferred.
    columns : mapping of str to list of str
        What training did with the table's columns: each outcome, and the names that it applies to.
    """

    model: AnyModel
    alternatives: Sequence[AnyModel]
    schema: Schema
    columns: Mapping[str, Sequence[str]]

    def save(self, directory: str | Path, *, overwrite: bool = False) -> None:
        """Write the model and the schema, and each alternative in a subdirectory.

        Parameters
        ----------
        directory : str or Path
            The output directory. It is created if it does not exist.
        overwrite : bool, default=False
            Whether to replace a model that is already in `directory`.
        """
        for number, model in enumerate(self.alternatives, 1):
            model.save(Path(directory) / f"alternative-{number}", overwrite=overwrite)
        self.model.save(directory, schema=self.schema, overwrite=overwrite)


def train(
    table: pd.DataFrame | str | Path,
    target: str | None = None,
    *,
    method: str | None = None,
    like: AnyModel | None = None,
    all_fields: bool = False,
    group: GroupChoice = None,
    ignore: Sequence[str] = (),
    schema: SchemaLike = None,
    encoding: str = "utf-8",
    decimal: DecimalSeparator | None = None,
    checkpoints: Path | None = None,
    **settings: Any,
) -> TrainingResult:
    """Fit a model to a table, with the same checks and result as `barocard train`.

    Parameters
    ----------
    table : DataFrame, str or Path
        The table, or its file. A `schema.json` beside a file is read too.
    target : str, optional
        The column to estimate. With `like`, it is by default that model's target.
    method : str, optional
        By default "regscore", or "riskscore" for two classes, "survival" with `time`, and "plr"
        with `image`.
    like : Card or ImageModel, optional
        A model whose method, settings, schema, group and features to reuse.
    all_fields : bool, default=False
        With `like`, whether every column is a candidate, and not only that model's features.
    group : str or False, optional
        The column that identifies each row's patient. By default it is detected. False makes
        every row a separate patient.
    ignore : sequence of str, optional
        Columns to leave out.
    schema : Schema, dict or path, optional
        Declarations of the columns. They replace those of `like`.
    encoding, decimal : str, optional
        How to read a file, as in `read_table`.
    checkpoints : Path, optional
        A directory in which an image model's training can be resumed.
    **settings
        The method's settings, such as `n_rules`, `flag`, `positive` and `seed`.

    Returns
    -------
    TrainingResult

    Raises
    ------
    BarocardError
        If a setting is invalid, or the table cannot be trained on. If the causes lie in the
        table's cells, the error has all their `problems`, and a `draft_schema`.

    Examples
    --------
    >>> result = train("cohort.csv", "mpap", n_rules=4, flag=">20")  # doctest: +SKIP
    >>> train("next_year.csv", like=result.model).save("retrained")  # doctest: +SKIP
    """
    target = target or (like.target.name if like else None)
    if not target:
        raise ModelError("name the column to estimate with `target`, or a model with `like`")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    settings = {name: value for name, value in settings.items() if value is not None}
    inherited_settings = {}
    if like:
        available_columns = (
            None if all_fields else {feature.name for feature in like.features} - {*ignore}
        )
        inherited_settings = methods.get_retraining_settings(like, available_columns)

    table_schema = read_schema(schema) if schema else None
    if isinstance(table, str | Path):
        table_schema = table_schema or find_table_schema(Path(table))
        declared = build_model_schema(like, target, table_schema) if like else table_schema
        image_column = settings.get("image") or inherited_settings.get("image")
        table = read_table(
            table,
            [name for name in (target, group, image_column, *ignore) if name],
            declarations=declared.columns if declared else (),
            image_columns=[image_column] if image_column else [],
            encoding=encoding,
            decimal=decimal,
        )

    if like:
        method = method or methods.get_method(like)
        training_input = TrainingInput.from_model(
            like, table, target, group, None if schema else table_schema
        )
        required_names = settings.get("require", ())
        candidates = like.provenance.candidates  # a formula's input may have been ignored
        names = [
            name for name in training_input.features or () if not candidates or name in candidates
        ]
        features = None if all_fields else [*names, *required_names]
        if not (all_fields or like.columns):
            raise ModelError("the model that `like` names uses no field: add `all_fields`")
        training_input = replace(training_input, features=features, ignore=ignore)
        if schema:
            training_input = replace(training_input, schema=read_schema(schema), accepted_ranges={})
    else:
        training_input = TrainingInput(table, target, group, table_schema or Schema(), None, ignore)

    method = method or methods.choose_default_method(training_input, settings)
    config = _build_config(method, settings, inherited_settings)
    (model, *alternatives), cohort = methods.train_model(training_input, config, checkpoints)
    return TrainingResult(model, alternatives, cohort.schema, _account_for_columns(cohort, model))


def _build_config(
    method: str, requested: Mapping[str, Any], inherited: Mapping[str, Any]
) -> TrainingConfig:
    """Merge the `requested` settings over those `inherited` from an earlier model."""
    supported_names = methods.get_setting_names(method)
    settings = {name: value for name, value in inherited.items() if name in supported_names}
    if requested.keys() & {"flag", "sensitivity", "cutoff"}:
        settings |= {"sensitivity": None, "cutoff": None}
    directions = settings.get("monotone", {}) | requested.get("monotone", {})
    settings |= requested
    if directions:
        settings["monotone"] = directions

    if "image" in supported_names and "image" not in settings:
        raise ModelError(f"`method` {method} needs `image`, the column of paths")
    return methods.make_config(method, settings)


def _account_for_columns(cohort: Cohort, model: AnyModel) -> dict[str, list[str]]:
    """Return each outcome that training had for a column, with the names of those columns."""
    outcomes = [("target", cohort.target.name)]
    if cohort.group:
        outcomes.append(("patient", cohort.group))
    model_names = {feature.name for feature in model.features}
    for feature in sorted(cohort.features, key=lambda feature: feature.name not in model_names):
        use = "used" if feature.name in model_names else "not selected"
        outcomes.append((f"{feature.type}, {use}", feature.name))
    input_names = [feature.name for feature in cohort.formula_inputs]
    outcomes += [("only read by a formula", name) for name in input_names]
    for name, reason in cohort.unused_columns:
        if name not in (cohort.group, *input_names):
            outcomes.append((f"no feature, as it {reason}", name))

    names_by_outcome: dict[str, list[str]] = {}
    for outcome, name in outcomes:
        names_by_outcome.setdefault(outcome, []).append(name)
    return names_by_outcome
