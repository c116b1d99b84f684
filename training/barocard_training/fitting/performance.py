"""The metrics that a model stores and prints, corrected for optimism, with their intervals."""

from collections.abc import Mapping, Sequence
from math import inf, isclose, isfinite, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri

from barocard_scoring.models.base import Model
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import FOLD_COUNT
from barocard_training.fitting.optimism import Correction, FlagRule, estimate_corrections
from barocard_training.outcomes import get_outcome
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.events import Events
from barocard_training.statistics.significance import compute_wilson_interval

MAX_LOG_ODDS_SHIFT = 50


class ValidationPredictions(NamedTuple):
    """Predictions of rows, each by a model that was not trained on that row's group."""

    cohort: Cohort
    """The validation rows."""
    estimates: FloatArray
    """The held-out totals, on the final model's scale."""
    means: FloatArray | float
    """The mean target of the training rows: the null model's prediction."""
    fitted: FloatArray
    """The final model's totals for the same rows."""
    description: str
    """The validation scheme, as the model prints it."""
    candidates: Sequence[FloatArray] | FloatArray = ()
    """The same rows' predictions under every setting that the trainer chose among, on the
    outcome's common scale: estimates or log-odds."""


class Performance(NamedTuple):
    """A model's expected metrics on new patients, and their 95% confidence intervals."""

    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]


def estimate_performance(
    model: Model, config: TrainingConfig, validation: ValidationPredictions
) -> Performance:
    """Measure a calibrated `model`, and correct for the choice of its settings and cutoff."""
    outcome, cohort = get_outcome(model), validation.cohort
    naive = _measure_totals(outcome, validation, validation.estimates)
    metrics = {
        name: naive[name] for name in outcome.stored_metrics if isfinite(naive.get(name, nan))
    }

    events = outcome.weigh_events(cohort.y)
    candidates = list(validation.candidates)
    if not candidates or not np.ptp(validation.fitted):  # the model was no choice among settings
        candidates = [outcome.to_common_scale(validation.estimates)]
    flag_rule = None if events is None else _build_flag_rule(outcome, config, events)
    corrections = estimate_corrections(
        outcome, candidates, cohort.y, flag_rule, cohort.group_indices, config.seed
    )
    if rank_metrics := corrections.keys() & set(outcome.rank_metrics):
        apparent = _measure_totals(outcome, validation, validation.fitted)
        for name in rank_metrics:
            held_out = metrics[name] + corrections[name].bias
            metrics[name] += _estimate_auc_gain(held_out, apparent[name])

    intervals = {}
    for name in (name for name in corrections if name in metrics):
        corrected = metrics[name] + np.array(corrections[name])
        value, low, high = corrected.clip(*outcome.metrics[name].limits).tolist()
        metrics[name] = value
        intervals[name] = min(low, value), max(high, value)

    if events is not None:
        metrics |= _estimate_flag_metrics(model, validation.fitted, events, metrics)
        youden = corrections.get("youden", Correction(0, 0, 0))
        intervals |= _estimate_flag_intervals(cohort, events, metrics, youden)
    if outcome.is_rule_in:
        del metrics["accuracy_of_one_answer"]
        metrics.pop("accuracy", None)
        intervals.pop("accuracy", None)
    return Performance(metrics, intervals)


def count_minority_class(model: Model, cohort: Cohort) -> int:
    """Return the number of groups in the smaller class of the model's flag, or 0 without one."""
    events = get_outcome(model).weigh_events(cohort.y)
    return 0 if events is None else min(cohort.count_groups(part > 0) for part in events)


def _measure_totals(
    outcome: Outcome, validation: ValidationPredictions, totals: FloatArray
) -> dict[str, float]:
    scores = outcome.model.compute_scores_from_estimates(totals, 12)
    sample = outcome.build_sample(scores, validation.cohort).join_patients()
    return outcome.build_metrics(sample, validation.means).compute_values()


def _build_flag_rule(outcome: Outcome, config: TrainingConfig, events: Events) -> FlagRule:
    """Describe the choice of the cutoff, on the scale of the candidates' predictions."""
    decision = outcome.model.decision
    assert decision
    is_fixed = config.cutoff is not None or not outcome.model.features
    cutoff = outcome.certain_cutoff
    if is_fixed:
        (cutoff,) = outcome.to_common_scale(np.array([decision.cutoff]))
    cutoff *= outcome.direction
    if "=" not in decision.comparator:
        cutoff = np.nextafter(cutoff, inf)
    return FlagRule(events, float(cutoff), is_fixed, config.sensitivity)


def _estimate_auc_gain(held_out_auc: float, apparent_auc: float) -> float:
    """Return what the final model gains over those of the folds, by training on all rows.

    In a binormal model with separation d and estimation variance v ∝ 1 / rows, the held-out
    separation is d² / √(d² + v), and the apparent one is √(d² + v). Their ratio is the fraction of
    v, which the full sample reduces. The gain is 0 both for pure noise and without overfitting.
    """
    held_out, apparent = ndtri(np.clip([held_out_auc, apparent_auc], 0.5, 0.999))
    if not 0 < held_out < apparent:
        return 0.0
    noise_fraction = 1 - held_out / apparent
    return float(ndtr(held_out / sqrt(1 - noise_fraction / FOLD_COUNT)) - held_out_auc)


def _estimate_flag_metrics(
    model: Model, fitted: FloatArray, events: Events, metrics: Mapping[str, float]
) -> dict[str, float]:
    """Return the flag's corrected `metrics` at the rate at which `model` itself flags."""
    if "sensitivity" not in metrics or "specificity" not in metrics:
        return {}
    is_flagged = model.compute_scores_from_estimates(fitted, 12).flag == 1
    flag_rate = float(np.average(is_flagged, weights=events.totals))
    sensitivity, specificity = match_flag_rate(
        metrics["sensitivity"], metrics["specificity"], events, flag_rate
    )
    accuracy = events.prevalence * sensitivity + (1 - events.prevalence) * specificity
    return {"sensitivity": sensitivity, "specificity": specificity, "accuracy": accuracy}


def match_flag_rate(
    sensitivity: float, specificity: float, events: Events, flag_rate: float
) -> tuple[float, float]:
    """Return the sensitivity and specificity at which `flag_rate` of the rows are flagged.

    A card has few distinct totals, and they differ between folds. So one cutoff can flag a very
    different fraction of the rows out of fold than it does with the final card. That fraction needs
    no outcome, and cross-validation then supplies only the discrimination: the result lies on the
    ROC curve of constant diagnostic odds ratio through the given point.

    Parameters
    ----------
    sensitivity, specificity : float
        The cross-validated operating point.
    events : Events
        The cases and controls. Both outcomes must occur.
    flag_rate : float
        The fraction of the rows that the final model flags.
    """
    if flag_rate in (0, 1):
        return flag_rate, 1 - flag_rate

    class_counts = np.sum(events, axis=1)
    rates = np.array([sensitivity, 1 - specificity])
    if isclose(np.average(rates, weights=class_counts), flag_rate):
        return sensitivity, specificity

    margins = 0.5 / class_counts  # a continuity correction, which keeps the log-odds finite
    log_odds = logit(rates.clip(margins, 1 - margins))

    def compute_excess_rate(shift: float) -> float:
        return float(np.average(expit(log_odds + shift), weights=class_counts)) - flag_rate

    shift = brentq(compute_excess_rate, -MAX_LOG_ODDS_SHIFT, MAX_LOG_ODDS_SHIFT)
    true_positive_rate, false_positive_rate = expit(log_odds + shift).tolist()
    return true_positive_rate, 1 - false_positive_rate


def _estimate_flag_intervals(
    cohort: Cohort, events: Events, metrics: Mapping[str, float], youden: Correction
) -> dict[str, tuple[float, float]]:
    """Return intervals at the model's own cutoff, from the resampled Youden index.

    Resamples choose other cutoffs, so their sensitivities vary more than the printed one. Each
    interval also spans Wilson's: a bootstrap of 8 detected cases in 8 has no spread.
    """
    prevalence = events.prevalence
    derivatives = {  # by the Youden index, at a constant flag rate
        "sensitivity": 1 - prevalence,
        "specificity": prevalence,
        "accuracy": 2 * prevalence * (1 - prevalence),
    }
    denominators = {
        "sensitivity": events.cases,
        "specificity": events.controls,
        "accuracy": events.totals,
    }
    deviations = np.array([youden.low, youden.high]) - youden.bias

    intervals = {}
    for name in (name for name in derivatives if name in metrics):
        low, high = (metrics[name] + derivatives[name] * deviations).clip(0, 1).tolist()
        group_count = cohort.count_groups(denominators[name] > 0)
        wilson_low, wilson_high = compute_wilson_interval(metrics[name], group_count)
        intervals[name] = min(low, wilson_low), max(high, wilson_high)
    return intervals
