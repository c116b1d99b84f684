"""The metrics that a model stores and prints, corrected for optimism, with their intervals."""

from collections.abc import Mapping, Sequence
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from barocard_scoring.models.base import Model
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import FOLD_COUNT
from barocard_training.fitting.operating_point import match_flag_rate
from barocard_training.fitting.optimism import (
    CONFIDENCE,
    Correction,
    FlagRule,
    estimate_corrections,
)
from barocard_training.statistics.metrics import WeightedMetrics

STORED_METRICS = (
    *("mae", "mae_of_mean", "mae_of_median", "rmse", "rmse_of_mean", "r", "auc", "prevalence"),
    *("accuracy", "accuracy_of_one_answer", "sensitivity", "specificity"),
)
METRIC_RANGES = {"mae": (0.0, inf), "rmse": (0.0, inf), "r": (-1.0, 1.0)}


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
    """The same rows' predictions under every setting that the trainer chose among: estimates
    for the identity link, and log-odds for the logistic link."""


class Performance(NamedTuple):
    """A model's expected metrics on new patients, and their 95% confidence intervals."""

    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]


def estimate_performance(
    model: Model, config: TrainingConfig, validation: ValidationPredictions
) -> Performance:
    """Measure a calibrated `model`, and correct for the choice of its settings and cutoff."""
    y = validation.cohort.y
    scores = model.compute_scores_from_estimates(validation.estimates, 12)
    naive = WeightedMetrics.from_model(model, scores, y, validation.means)()
    metrics = {name: naive[name] for name in STORED_METRICS if isfinite(naive.get(name, np.nan))}

    is_regression = model.link_function.estimates_target
    corrections = estimate_corrections(
        _get_candidates(model, validation),
        y if is_regression else None,
        _build_flag_rule(model, config, y),
        validation.cohort.groups,
        config.seed,
    )
    if "auc" in corrections and not is_regression:
        fitted_scores = model.compute_scores_from_estimates(validation.fitted, 12)
        apparent_auc = WeightedMetrics.from_model(model, fitted_scores, y)()["auc"]
        metrics["auc"] += _estimate_auc_gain(metrics["auc"] + corrections["auc"].bias, apparent_auc)

    intervals = {}
    for name in (name for name in corrections if name in metrics):
        limits = METRIC_RANGES.get(name, (0.0, 1.0))
        value, low, high = (metrics[name] + np.array(corrections[name])).clip(*limits).tolist()
        metrics[name] = value
        intervals[name] = min(low, value), max(high, value)

    if "sensitivity" in metrics and "specificity" in metrics:
        metrics |= _estimate_flag_metrics(model, validation, metrics)
    if model.flag:
        youden = corrections.get("youden", Correction(0, 0, 0))
        intervals |= _estimate_flag_intervals(model, validation.cohort, metrics, youden)
    return Performance(metrics, intervals)


def count_minority_class(model: Model, cohort: Cohort) -> int:
    """Return the number of groups in the smaller class of the model's flag, or 0 without one."""
    return min(_count_classes(model, cohort).values(), default=0)


def _estimate_flag_metrics(
    model: Model, validation: ValidationPredictions, metrics: Mapping[str, float]
) -> dict[str, float]:
    """Return the flag's corrected `metrics` at the rate at which `model` itself flags."""
    assert model.flag
    cases = model.flag.evaluate_condition(validation.cohort.y)
    flag_rate = float(model.compute_scores_from_estimates(validation.fitted, 12).flag.mean())
    sensitivity, specificity = match_flag_rate(
        metrics["sensitivity"], metrics["specificity"], cases, flag_rate
    )
    accuracy = float(np.where(cases, sensitivity, specificity).mean())
    return {"sensitivity": sensitivity, "specificity": specificity, "accuracy": accuracy}


def _estimate_flag_intervals(
    model: Model, cohort: Cohort, metrics: Mapping[str, float], youden: Correction
) -> dict[str, tuple[float, float]]:
    """Return intervals at the model's own cutoff, from the resampled Youden index.

    Resamples choose other cutoffs, so their sensitivities vary more than the printed one. Each
    interval also spans Wilson's: a bootstrap of 8 detected cases in 8 has no spread.
    """
    prevalence = metrics["prevalence"]
    derivatives = {  # by the Youden index, at a constant flag rate
        "sensitivity": 1 - prevalence,
        "specificity": prevalence,
        "accuracy": 2 * prevalence * (1 - prevalence),
    }
    group_counts = _count_classes(model, cohort)
    group_counts["accuracy"] = cohort.count_groups()
    deviations = np.array([youden.low, youden.high]) - youden.bias

    intervals = {}
    for name in (name for name in derivatives if name in metrics):
        low, high = (metrics[name] + derivatives[name] * deviations).clip(0, 1).tolist()
        wilson_low, wilson_high = _compute_wilson_interval(metrics[name], group_counts[name])
        intervals[name] = min(low, wilson_low), max(high, wilson_high)
    return intervals


def _get_candidates(model: Model, validation: ValidationPredictions) -> list[FloatArray]:
    """Return the settings' predictions, or only the model's if it was no choice among them."""
    if len(validation.candidates) and np.ptp(validation.fitted):
        return list(validation.candidates)
    if model.link_function.estimates_target:
        return [validation.estimates]
    return [_to_log_odds(model, validation.estimates)]


def _build_flag_rule(model: Model, config: TrainingConfig, y: FloatArray) -> FlagRule | None:
    """Describe the choice of the cutoff, on the scale of the candidates' predictions."""
    if not model.flag or not model.decision:
        return None
    cases = model.flag.evaluate_condition(y)
    is_fixed = config.cutoff is not None or not model.features
    if not model.link_function.estimates_target:
        cutoff = _to_log_odds(model, np.array([model.decision.cutoff]))[0] if is_fixed else 0.0
        return FlagRule(cases, 1, float(cutoff), is_fixed, config.sensitivity)

    sign = 1 if model.flag.is_greater_than else -1
    cutoff = sign * (model.decision.cutoff if is_fixed else model.flag.threshold)
    if "=" not in model.flag.comparator:
        cutoff = np.nextafter(cutoff, inf)
    return FlagRule(cases, sign, float(cutoff), is_fixed, config.sensitivity)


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


def _to_log_odds(model: Model, scores: FloatArray) -> FloatArray:
    """Apply the risk curve. A flat one gets a negligible slope, to keep the scores' order."""
    assert model.risk_curve
    return model.risk_curve.intercept + (model.risk_curve.slope or 1e-6) * scores


def _count_classes(model: Model, cohort: Cohort) -> dict[str, int]:
    """Return the number of groups that the sensitivity and the specificity are measured on."""
    if not model.flag:
        return {}
    cases = model.flag.evaluate_condition(cohort.y)
    return {"sensitivity": cohort.count_groups(cases), "specificity": cohort.count_groups(~cases)}


def _compute_wilson_interval(proportion: float, count: int) -> tuple[float, float]:
    z = float(ndtri((1 + CONFIDENCE) / 2))
    center = (proportion * count + z**2 / 2) / (count + z**2)
    half_width = z * sqrt(proportion * (1 - proportion) * count + z**2 / 4) / (count + z**2)
    return max(center - half_width, 0.0), min(center + half_width, 1.0)
