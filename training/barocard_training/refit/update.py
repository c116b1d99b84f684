"""The public `refit` function."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Literal

import numpy as np
import pandas as pd

from barocard_scoring.errors import ModelError
from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.models.terms import SlopeTerm
from barocard_scoring.schema.columns import Schema
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.config import TrainingConfig
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.groups import GroupChoice
from barocard_training.data.labeled_rows import get_target_kind, rename_time_column
from barocard_training.data.preparation import CohortRequirements, prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.evaluation.distributions import is_training_table
from barocard_training.fitting.bands import compute_band_risks, set_band_risks
from barocard_training.fitting.finalize import attach_provenance
from barocard_training.methods import get_method, get_retraining_settings
from barocard_training.numerics.rounding import round_significant
from barocard_training.refit.base import LEVELS, RefitResult, Refitter, Update
from barocard_training.refit.design import get_term_key
from barocard_training.refit.linear import LinearRefitter
from barocard_training.refit.logistic import LogisticRefitter
from barocard_training.refit.prognosis import PrognosticRefitter

UPDATE_CHOICES = ("auto", *LEVELS)
REFITTER_CLASSES: dict[str, type[Refitter]] = {
    "identity": LinearRefitter,
    "logistic": LogisticRefitter,
    "survival": PrognosticRefitter,
    "ordinal": PrognosticRefitter,
}


def refit(
    card: Model,
    table: pd.DataFrame,
    *,
    target: str | None = None,
    time: str | None = None,
    group: GroupChoice = None,
    update: Literal["auto", "none", "intercept", "slope", "points"] = "auto",
    flag: str | None = None,
    sensitivity: float | None = None,
    cutoff: float | None = None,
    step: float | None = None,
    schema: Schema | None = None,
    seed: int = 0,
) -> Card:
    """Keep a card's rules, and update its calibration, and its points if need be, to a table.

    Parameters
    ----------
    card : Card
        A published, edited or trained card with at least one rule.
    table : DataFrame
        Local data, with the card's features and the measured target.
    target : str, optional
        The target column, if it is not named as in the card.
    time : str, optional
        The column of follow-up times, if it is not named as in the card.
    group : str or False, optional
        The column that identifies each row's patient. By default it is the card's, or is detected.
        False makes every row a separate patient.
    update : {"auto", "none", "intercept", "slope", "points"}, default="auto"
        What to refit: nothing, the overall level, that and the scale, or also each row's points.
        "auto" goes as far as cross-validation clearly supports.
    flag : str, optional
        A new condition on a numeric target, such as ``">20"``.
    sensitivity : float, optional
        The fraction of cases that the flag must detect. By default, the card's setting.
    cutoff : float, optional
        The total at which to flag, instead of a fitted one.
    step : float, optional
        Make the new points multiples of this. By default, the card's setting.
    schema : Schema, optional
        The table's unknown codes, notice and `synthetic` field.
    seed : int, default=0
        The random seed of the folds.

    Returns
    -------
    Card

    Raises
    ------
    ModelError
        If `card` is not a card with rules, or a parameter is not valid for it.
    TableError
        If `table` cannot be trained on.
    """
    if not isinstance(card, Card) or not card.terms:
        raise ModelError("only a card with rules can be refitted: train again with `like`")
    if flag and card.target_feature.levels:
        raise ModelError(f"this card is for {card.condition}, and a flag is for a numeric target")
    if update not in UPDATE_CHOICES:
        raise ModelError(f"update must be one of {', '.join(UPDATE_CHOICES)}, got {update!r}")

    settings = get_retraining_settings(card)
    settings = {name: value for name, value in settings.items() if name not in ("flag", "seed")}
    step = settings.get("step") if step is None else step
    if step is not None and not 0 < step < inf:
        raise ModelError(f"step must be above 0, got {step}")
    if step and card.link_function.estimates_target:
        settings["step"] = step
    if not flag and cutoff is None and sensitivity is None:
        sensitivity = settings.get("sensitivity")
    condition = flag or (card.flag and card.flag.model_copy(update={"cutoff": None}))
    config = TrainingConfig.from_dict(
        {"flag": condition, "sensitivity": sensitivity, "cutoff": cutoff, "seed": seed}, "refit"
    )

    table = rename_time_column(card, table, time)
    training_input = TrainingInput.from_model(card, table, target, group, schema)
    requirements = CohortRequirements(get_target_kind(card.target), keep_constant=True)
    cohort = prepare_cohort(training_input, requirements)

    refitter = REFITTER_CLASSES[card.link](card, cohort, config, step)
    selected = refitter.select_update() if update == "auto" else refitter.get_best_update(update)
    result = refitter.build_card(selected)
    result = result._replace(card=_carry_bands(card, result, selected))
    if not refitter.has_positive_slope():
        warn_training("in this table the card's points run against the target: check its columns")
    directions = settings.get("monotone", {})
    for message in _find_refit_warnings(card, result.card, refitter.values, directions):
        warn_training(message)

    selection: dict[str, str | float] = {"update": selected.level}
    if selected.level == "points":
        selection["refit_penalty"] = selected.penalty
    errors = [round_significant(error, 4) for error in refitter.compare_updates()]
    refitted = attach_provenance(
        result.card,
        cohort,
        result.config,
        result.validation,
        get_method(card),
        selects_features=False,
        source=f"Refitted from {card.origin or 'a card'}. {card.provenance.source or ''}".strip(),
        chosen=selection,
        curves={f"{refitter.error_name}_by_update": errors} if errors else {},
    )
    settings |= config.model_dump(mode="json", exclude={"seed", "flag"})
    provenance = refitted.provenance.model_copy(update={"settings": settings})
    if is_training_table(card, training_input.table.iloc[cohort.rows], cohort.y):
        warn_training("this table trained the card, so the printed metrics are optimistic")
        provenance = provenance.model_copy(
            update={
                "validation": "the training data (apparent performance)",
                "metric_intervals": {},
            }
        )
    return refitted.model_copy(update={"provenance": provenance})


def _carry_bands(original: Card, result: RefitResult, update: Update) -> Card:
    """Return the refitted card with the original's bands, unless its totals have a new scale.

    A band's risk becomes the fraction of its held-out rows with the condition.
    """
    card, bands = result.card, original.bands
    if (
        card.bands
        or not bands
        or (update.level == "points" and not card.link_function.estimates_target)
    ):
        return card
    if original.flag and card.flag and original.flag.is_greater_than != card.flag.is_greater_than:
        return card  # names such as "high risk" would be reversed
    risks = None if bands[0].risk is None else compute_band_risks(card, bands, result.validation)
    card = card.model_copy(
        update={"bands": [band.model_copy(update={"risk": None}) for band in bands]}
    )
    return card if risks is None else set_band_risks(card, risks)


def _find_refit_warnings(
    original: Card, refitted: Card, values: FloatArray, directions: Mapping[str, int]
) -> Iterator[str]:
    """Yield a message for each rule that was lost, is constant, or breaks a monotone constraint."""
    record_counts = np.bincount(
        original.find_row_indices(values).ravel(), minlength=len(original.rows)
    )
    remaining_rules = {row.rule for row in refitted.rules}
    for row, record_count in zip(original.rows, record_counts, strict=True):
        if row.is_slope:
            continue
        if row.is_shown and not row.unknown and row.rule not in remaining_rules:
            yield f"{row.rule} has 0 points here, once rounded"
        elif row.rule in remaining_rules and record_count in (0, values.shape[1]):
            quantifier = "every" if record_count else "no"
            yield f"{row.rule} is true in {quantifier} row, so this table cannot check its points"

    remaining_slopes = set(map(get_term_key, refitted.terms))
    for term in original.terms:
        if isinstance(term, SlopeTerm) and get_term_key(term) not in remaining_slopes:
            yield f"{term.format_rule()} has 0 points here, once rounded"

    for term in refitted.terms:
        if isinstance(term, SlopeTerm):
            increments = np.array([term.slope])
        else:
            increments = np.diff(term.to_array()[: len(term.axes[0].cuts) + 1], axis=0)
        if (increments * directions.get(term.name, 0) < 0).any():
            yield f"{term.name} now goes against the direction that it was trained with"
