"""Performance metrics with row weights, shared by training, evaluation and comparison.

Weights have shape (rows, resamples), so that a whole bootstrap costs a few matrix products.
"""

from functools import cached_property
from math import nan
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from barocard_scoring.models.base import Model, Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.logistic import log_loss
from barocard_training.statistics.calibration import (
    fit_calibration_intercept,
    fit_calibration_slope,
)

MAX_RISK_BIN_COUNT = 64
MIN_PROBABILITY = 1e-9

type MetricArrays = dict[str, FloatArray]


class ValueBins(NamedTuple):
    """Rows grouped by a value, in increasing order of that value."""

    centers: FloatArray
    """The mean value of each bin, of shape (bins,)."""
    indices: NDArray[np.intp]
    """The bin of each row, of shape (rows,)."""

    @classmethod
    def from_values(cls, values: FloatArray, max_bin_count: int | None = None) -> Self:
        """Make a bin for each distinct value, or equal-width bins above `max_bin_count`."""
        centers, indices = np.unique(values, return_inverse=True)
        if max_bin_count is None or len(centers) <= max_bin_count:
            return cls(centers, indices)
        steps = ((values - centers[0]) / np.ptp(centers) * (max_bin_count - 1)).round()
        indices = np.unique(steps, return_inverse=True)[1]
        return cls(np.bincount(indices, values) / np.bincount(indices), indices)

    def build_sum_matrix(self, terms: NDArray[Any]) -> Any:
        """Return the sparse (bins, rows) matrix that maps weights to per-bin sums of `terms`."""
        row_indices = np.arange(len(self.indices))
        return csr_array((terms.astype(float), (self.indices, row_indices)))


class _OutcomeCounter:
    """Weighted counts of cases and controls in each bin."""

    def __init__(self, bins: ValueBins, cases: NDArray[np.bool_]) -> None:
        self.centers = bins.centers
        self._case_matrix = bins.build_sum_matrix(cases)
        self._control_matrix = bins.build_sum_matrix(~cases)

    def count_outcomes(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self._case_matrix @ weights, self._control_matrix @ weights


class WeightedMetrics:
    """Compute every metric for any row weights.

    Parameters
    ----------
    scores : Scores
        The predictions, each of shape (rows,).
    y : ndarray of shape (rows,) or None
        The measured target. None for a classifier.
    cases : bool ndarray of shape (rows,) or None
        Whether each row has the flagged condition. None for a model without a flag.
    null_mean : float or ndarray of shape (rows,)
        The constant prediction that RMSE is compared with.
    higher_is_positive : bool
        Whether a higher estimate indicates the condition.
    null_median : float, ndarray of shape (rows,) or None
        The constant prediction that MAE is compared with. By default, the median of `y`.
    """

    def __init__(
        self,
        scores: Scores,
        y: FloatArray | None,
        cases: NDArray[np.bool_] | None,
        null_mean: FloatArray | float = nan,
        higher_is_positive: bool = True,
        null_median: FloatArray | float | None = None,
    ) -> None:
        self._cases = cases
        terms: dict[str, NDArray[Any]] = {}
        if y is not None:
            self._center = float(y.mean())
            null_median = float(np.median(y)) if null_median is None else null_median
            terms |= _build_regression_terms(scores, y, null_mean, null_median)
        if cases is not None:
            terms |= _build_classification_terms(scores, cases)
            oriented = scores.estimate if higher_is_positive else -scores.estimate
            self._rank_counter = _OutcomeCounter(ValueBins.from_values(oriented), cases)
        if cases is not None and not np.isnan(scores.probability).any():
            self._log_odds = to_log_odds(scores.probability)
            terms["risk"] = scores.probability
            terms["brier"] = (scores.probability - cases) ** 2
            terms["log_loss"] = log_loss(self._log_odds, cases.astype(float))
        self._term_names = list(terms)
        self._terms = np.array(list(terms.values()), float)

    @classmethod
    def from_model(
        cls,
        model: Model,
        scores: Scores,
        y: FloatArray,
        null_mean: FloatArray | float | None = None,
        null_median: FloatArray | float | None = None,
    ) -> Self:
        """Select the metrics that apply to `model`. The null constants default to those of `y`."""
        return cls(
            scores,
            y if model.link_function.estimates_target else None,
            model.flag.evaluate_condition(y) if model.flag else None,
            float(y.mean()) if null_mean is None else null_mean,
            is_higher_positive(model),
            null_median,
        )

    def __call__(self, weights: FloatArray | None = None) -> dict[str, float]:
        """Return each metric for `weights` of shape (rows,). An undefined metric is NaN."""
        weights = np.ones(self._terms.shape[1]) if weights is None else weights
        metrics = self.compute_batch(weights[:, np.newaxis])
        return {name: float(values[0]) for name, values in metrics.items()}

    @np.errstate(all="ignore")
    def compute_batch(self, weights: FloatArray) -> MetricArrays:
        """Return each metric, of shape (resamples,), for `weights` of shape (rows, resamples)."""
        row_counts = weights.sum(axis=0)
        means = dict(zip(self._term_names, self._terms @ weights / row_counts, strict=True))
        metrics: MetricArrays = {}
        if "mae" in means:
            metrics |= _compute_regression_metrics(means, row_counts, self._center)
        if "prevalence" in means:
            metrics |= _compute_classification_metrics(means)
            metrics["auc"] = compute_auc(*self._rank_counter.count_outcomes(weights))
        if "risk" in means:
            # One set of weights is fitted exactly. A bootstrap tolerates binned log-odds.
            counter = self._exact_counter if weights.shape[1] == 1 else self._binned_counter
            metrics |= _compute_risk_metrics(means, counter, weights)
        return metrics

    @cached_property
    def _exact_counter(self) -> _OutcomeCounter:
        assert self._cases is not None
        return _OutcomeCounter(ValueBins.from_values(self._log_odds), self._cases)

    @cached_property
    def _binned_counter(self) -> _OutcomeCounter:
        assert self._cases is not None
        return _OutcomeCounter(
            ValueBins.from_values(self._log_odds, MAX_RISK_BIN_COUNT), self._cases
        )


def is_higher_positive(model: Model) -> bool:
    """Return whether a higher estimate or score of `model` indicates the flagged condition."""
    return model.decision is None or ">" in model.decision.comparator


def to_log_odds(probabilities: FloatArray) -> FloatArray:
    """Return finite log-odds, even for probabilities of 0 and 1."""
    odds = probabilities.clip(MIN_PROBABILITY) / (1 - probabilities).clip(MIN_PROBABILITY)
    log_odds: FloatArray = np.log(odds)
    return log_odds


def _build_regression_terms(
    scores: Scores, y: FloatArray, null_mean: FloatArray | float, null_median: FloatArray | float
) -> dict[str, NDArray[Any]]:
    """Return the per-row terms whose weighted means give the regression metrics."""
    error = scores.estimate - y
    # Centring keeps the second moments accurate for a target far from zero.
    centered_estimate = scores.estimate - y.mean()
    centered_y = y - y.mean()
    terms = {
        "mae": abs(error),
        "mae_of_mean": abs(y - null_mean),
        "mae_of_median": abs(y - null_median),
        "bias": error,
        "mse": error**2,
        "mse_of_mean": (y - null_mean) ** 2,
        "x": centered_estimate,
        "y": centered_y,
        "xx": centered_estimate**2,
        "yy": centered_y**2,
        "xy": centered_estimate * centered_y,
    }
    if np.isnan(scores.low).all():
        return terms
    is_covered = (scores.low <= y) & (y <= scores.high)
    return terms | {"coverage": is_covered, "width": scores.high - scores.low}


def _build_classification_terms(
    scores: Scores, cases: NDArray[np.bool_]
) -> dict[str, NDArray[Any]]:
    """Return the indicators of the confusion matrix. A row with a null flag is in no cell."""
    is_flagged = scores.flag == 1
    is_cleared = scores.flag == 0
    return {
        "tp": is_flagged & cases,
        "fp": is_flagged & ~cases,
        "fn": is_cleared & cases,
        "tn": is_cleared & ~cases,
        "prevalence": cases,
    }


def _compute_regression_metrics(
    means: MetricArrays, row_counts: FloatArray, center: float
) -> MetricArrays:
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

    plain_means = ("mae", "mae_of_mean", "mae_of_median", "bias", "coverage", "width")
    return {name: means[name] for name in plain_means if name in means} | {
        "rmse": np.sqrt(means["mse"]),
        "rmse_of_mean": np.sqrt(means["mse_of_mean"]),
        "r": covariance / np.sqrt(estimate_variance * target_variance),
        "agreement_low": bias - margin,
        "agreement_high": bias + margin,
        "estimate_intercept": means["y"] + center - slope * (means["x"] + center),
        "estimate_slope": slope,
    }


def _compute_classification_metrics(means: MetricArrays) -> MetricArrays:
    tp, fp, fn, tn = (means[name] for name in ("tp", "fp", "fn", "tn"))
    total = tp + fp + fn + tn
    return {
        "prevalence": means["prevalence"],
        "accuracy": (tp + tn) / total,
        "accuracy_of_one_answer": np.maximum(tp + fn, tn + fp) / total,
        "f1": 2 * tp / (2 * tp + fp + fn),
        "f1_of_always_flagging": 2 * (tp + fn) / (total + tp + fn),
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "ppv": tp / (tp + fp),
        "npv": tn / (tn + fn),
    }


def compute_auc(cases: FloatArray, controls: FloatArray) -> FloatArray:
    """Return the AUC from counts of shape (ranks, resamples). A tied pair counts as a half."""
    controls_below = controls.cumsum(axis=0) - controls / 2
    pair_counts = cases.sum(axis=0) * controls.sum(axis=0)
    auc: FloatArray = (cases * controls_below).sum(axis=0) / pair_counts
    return auc


def _compute_risk_metrics(
    means: MetricArrays, counter: _OutcomeCounter, weights: FloatArray
) -> MetricArrays:
    cases, controls = counter.count_outcomes(weights)
    log_odds = counter.centers[:, np.newaxis]
    prevalence = means["prevalence"]
    return {
        "brier": means["brier"],
        "brier_of_prevalence": prevalence * (1 - prevalence),
        "log_loss": means["log_loss"],
        "log_loss_of_prevalence": -np.log(
            prevalence**prevalence * (1 - prevalence) ** (1 - prevalence)
        ),
        "observed_over_expected": prevalence / means["risk"],
        "calibration_intercept": fit_calibration_intercept(log_odds, cases, controls),
        "calibration_slope": fit_calibration_slope(log_odds, cases, controls),
    }
