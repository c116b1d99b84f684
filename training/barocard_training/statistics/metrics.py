"""Performance metrics under weights, shared by training, evaluation and comparison.

Weights have shape (clusters, resamples), so that a whole bootstrap costs a few matrix products.
Each `MetricFunction` maps them to named arrays of shape (resamples,), with NaN where undefined.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.logistic import log_loss
from barocard_training.statistics.bootstrap import Clusters
from barocard_training.statistics.calibration import (
    fit_calibration_intercept,
    fit_calibration_slope,
)
from barocard_training.statistics.events import EventCounter, Events, ValueBins, compute_auc

MAX_RISK_BIN_COUNT = 64
MIN_PROBABILITY = 1e-9

type MetricArrays = dict[str, FloatArray]
type MetricFunction = Callable[[FloatArray], MetricArrays]


class WeightedMetrics(NamedTuple):
    """Several metric functions over the same clusters."""

    functions: Sequence[MetricFunction]
    clusters: Clusters

    def compute_values(self) -> dict[str, float]:
        """Return each metric of the sample itself."""
        metrics = self.compute_batch(self.clusters.unit_weights)
        return {name: float(values[0]) for name, values in metrics.items()}

    @np.errstate(all="ignore")
    def compute_batch(self, weights: FloatArray) -> MetricArrays:
        """Return each metric for each resample of `weights`."""
        results = (function(weights) for function in self.functions)
        return {name: values for result in results for name, values in result.items()}

    def stack_batch(self, names: Sequence[str], weights: FloatArray) -> FloatArray:
        """Return the metrics `names`, with shape (names, resamples)."""
        batch = self.compute_batch(weights)
        return np.array([batch[name] for name in names])


def to_log_odds(probabilities: FloatArray) -> FloatArray:
    """Return finite log-odds, even for probabilities of 0 and 1."""
    odds = probabilities.clip(MIN_PROBABILITY) / (1 - probabilities).clip(MIN_PROBABILITY)
    log_odds: FloatArray = np.log(odds)
    return log_odds


def measure_means(
    terms: Mapping[str, NDArray[Any]], clusters: Clusters, row_weights: FloatArray | None = None
) -> MetricFunction:
    """Measure each term's sum over that of `row_weights`, which by default counts the rows."""
    denominators = np.ones(len(clusters.indices)) if row_weights is None else row_weights
    cluster_sums = clusters.sum_terms([denominators, *terms.values()])

    def compute_means(weights: FloatArray) -> MetricArrays:
        sums = cluster_sums @ weights
        return dict(zip(terms, sums[1:] / sums[0], strict=True))

    return compute_means


def measure_errors(estimates: FloatArray, y: FloatArray, clusters: Clusters) -> MetricFunction:
    """Measure the error, agreement and calibration of `estimates` of the numbers `y`."""
    errors = estimates - y
    # Centering keeps the second moments accurate for a target far from zero.
    center = y.mean()
    x, y = estimates - center, y - center
    terms = {"mae": abs(errors), "bias": errors, "mse": errors**2}
    moments = {"x": x, "y": y, "xx": x**2, "yy": y**2, "xy": x * y}
    compute_means = measure_means(terms | moments, clusters)
    (cluster_sizes,) = clusters.sum_terms([np.ones(len(y))])

    def compute_errors(weights: FloatArray) -> MetricArrays:
        means, row_counts = compute_means(weights), cluster_sizes @ weights
        # Bland and Altman's limits of agreement are the bias ± 1.96 standard deviations.
        bias = means["bias"]
        error_variance = np.maximum(means["mse"] - bias**2, 0) * row_counts / (row_counts - 1)
        margin = 1.96 * np.sqrt(error_variance)

        tolerance = 1e-12 * (means["xx"] + means["yy"])
        estimate_variance = means["xx"] - means["x"] ** 2
        estimate_variance[estimate_variance <= tolerance] = nan
        target_variance = means["yy"] - means["y"] ** 2
        target_variance[target_variance <= tolerance] = nan
        covariance = means["xy"] - means["x"] * means["y"]
        slope = covariance / estimate_variance
        return {
            "mae": means["mae"],
            "rmse": np.sqrt(means["mse"]),
            "r": covariance / np.sqrt(estimate_variance * target_variance),
            "bias": bias,
            "agreement_low": bias - margin,
            "agreement_high": bias + margin,
            "estimate_intercept": means["y"] + center - slope * (means["x"] + center),
            "estimate_slope": slope,
        }

    return compute_errors


def measure_null_errors(
    y: FloatArray, mean: FloatArray | float, clusters: Clusters
) -> MetricFunction:
    """Measure the errors of always predicting `mean`, and of always predicting the median."""
    terms = {
        "mae_of_mean": abs(y - mean),
        "mae_of_median": abs(y - np.median(y)),
        "rmse_of_mean": (y - mean) ** 2,
    }
    compute_means = measure_means(terms, clusters)

    def compute_null_errors(weights: FloatArray) -> MetricArrays:
        means = compute_means(weights)
        return means | {"rmse_of_mean": np.sqrt(means["rmse_of_mean"])}

    return compute_null_errors


def measure_prevalence(events: Events, clusters: Clusters) -> MetricFunction:
    """Measure the fraction of cases, for a condition that has no flag."""
    return measure_means({"prevalence": events.cases}, clusters, events.totals)


def measure_flags(
    flags: FloatArray, events: Events, clusters: Clusters, is_rule_in: bool
) -> MetricFunction:
    """Measure `flags` of 1, 0 or NaN. An undecided flag is never correct, but is counted.

    A rule-in flag is never 0, so for it every control that is not flagged counts as correct.
    """
    is_flagged, is_undecided = flags == 1, np.isnan(flags)
    is_cleared = ~is_flagged if is_rule_in else flags == 0
    terms = {
        "tp": is_flagged * events.cases,
        "fp": is_flagged * events.controls,
        "fn": is_cleared * events.cases,
        "tn": is_cleared * events.controls,
        "cases": events.cases,
        "controls": events.controls,
        "undecided": is_undecided * events.totals,
    }
    compute_means = measure_means(terms, clusters, events.totals)
    has_undecided = is_undecided.any()

    def compute_flag_metrics(weights: FloatArray) -> MetricArrays:
        tp, fp, fn, tn, cases, controls, undecided = compute_means(weights).values()
        metrics = {
            "prevalence": cases,
            "accuracy": tp + tn,
            "accuracy_of_one_answer": np.maximum(cases, controls),
            "f1": 2 * tp / (tp + fp + cases),
            "f1_of_always_flagging": 2 * cases / (1 + cases),
            "sensitivity": tp / cases,
            "specificity": tn / controls,
            "ppv": tp / (tp + fp),
            "npv": tn / (tn + fn),
            "sensitivity_denominator": cases,
            "specificity_denominator": controls,
            "ppv_denominator": tp + fp,
            "npv_denominator": tn + fn,
        }
        return metrics | {"undecided": undecided} if has_undecided else metrics

    return compute_flag_metrics


def measure_auc(scores: FloatArray, events: Events, clusters: Clusters) -> MetricFunction:
    """Measure how well `scores` rank the cases above the controls."""
    counter = EventCounter(ValueBins.from_values(scores), events, clusters)
    return lambda weights: {"auc": compute_auc(*counter.count_events(weights))}


def compute_brier_losses(risks: FloatArray, events: Events) -> FloatArray:
    """Return each row's weighted squared error."""
    return events.cases * (1 - risks) ** 2 + events.controls * risks**2


def measure_risks(risks: FloatArray, events: Events, clusters: Clusters) -> MetricFunction:
    """Measure the accuracy and the calibration of predicted `risks`."""
    log_odds = to_log_odds(risks)
    is_case = (events.cases > 0).astype(float)
    terms = {
        "prevalence": events.cases,
        "brier": compute_brier_losses(risks, events),
        "log_loss": events.totals * log_loss(log_odds, is_case),
    }
    compute_means = measure_means(terms, clusters, events.totals)
    compute_mean_risk = measure_means({"risk": risks}, clusters)

    @cache
    def get_counter(max_bin_count: int | None) -> EventCounter:
        return EventCounter(ValueBins.from_values(log_odds, max_bin_count), events, clusters)

    def compute_risk_metrics(weights: FloatArray) -> MetricArrays:
        means = compute_means(weights)
        prevalence = means.pop("prevalence")
        # One set of weights is fitted exactly. A bootstrap tolerates binned log-odds.
        counter = get_counter(None if weights.shape[1] == 1 else MAX_RISK_BIN_COUNT)
        counts, centers = counter.count_events(weights), counter.centers[:, np.newaxis]
        null_likelihood = prevalence**prevalence * (1 - prevalence) ** (1 - prevalence)
        return means | {
            "brier_of_prevalence": prevalence * (1 - prevalence),
            "log_loss_of_prevalence": -np.log(null_likelihood),
            "observed_over_expected": prevalence / compute_mean_risk(weights)["risk"],
            "calibration_intercept": fit_calibration_intercept(centers, *counts),
            "calibration_slope": fit_calibration_slope(centers, *counts),
        }

    return compute_risk_metrics
