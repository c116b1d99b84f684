"""Tests, closed-form intervals, and the pooling of estimates."""

from math import nan, sqrt

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.bootstrap import CONFIDENCE, Clusters

Z_95 = float(ndtri((1 + CONFIDENCE) / 2))


def compute_p_value(
    difference: float, standard_error: float, degrees_of_freedom: int | None = None
) -> float:
    """Return the two-sided p-value of a t-test, or of a normal test without degrees of freedom."""
    if not standard_error:
        return float(difference == 0)
    statistic = -abs(difference) / standard_error
    tail = ndtr(statistic) if degrees_of_freedom is None else stdtr(degrees_of_freedom, statistic)
    return 2 * float(tail)


def run_clustered_t_test(differences: FloatArray, clusters: Clusters) -> float:
    """Return the two-sided p-value for a mean of 0, with a cluster-robust standard error."""
    mean = float(differences.mean())
    residuals = clusters.sum_terms([differences - mean])
    variance_of_sum = np.sum(residuals**2) * clusters.size / (clusters.size - 1)
    return compute_p_value(mean, sqrt(variance_of_sum) / len(differences), clusters.size - 1)


def run_cross_validated_t_test(differences: FloatArray) -> float:
    """Return the two-sided p-value for a mean of 0 over folds.

    The standard error has Nadeau and Bengio's (2003) correction for overlapping training sets.
    """
    fold_count = len(differences)
    if fold_count < 2:
        return nan
    standard_error = float(differences.std(ddof=1)) * sqrt(1 / fold_count + 1 / (fold_count - 1))
    return compute_p_value(float(differences.mean()), standard_error, fold_count - 1)


def compute_wilson_interval(proportion: float, count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval for a `proportion` of `count` trials."""
    denominator = count + Z_95**2
    center = (proportion * count + Z_95**2 / 2) / denominator
    half_width = Z_95 * sqrt(proportion * (1 - proportion) * count + Z_95**2 / 4) / denominator
    return max(center - half_width, 0.0), min(center + half_width, 1.0)


def pool_random_effects(values: FloatArray, standard_errors: FloatArray) -> dict[str, float]:
    """Pool estimates by DerSimonian and Laird's random-effects method.

    Returns the pooled `value`, its 95% interval (`low`, `high`), the between-site standard
    deviation `tau`, and `i_squared`: the fraction of the variation that is beyond chance.
    """
    weights = standard_errors**-2
    cochran_q = float(weights @ (values - np.average(values, weights=weights)) ** 2)
    excess = max(0.0, cochran_q - (len(values) - 1))
    between_variance = excess / (weights.sum() - (weights**2).sum() / weights.sum())

    weights = 1 / (standard_errors**2 + between_variance)
    pooled = np.average(values, weights=weights)
    margin = Z_95 / np.sqrt(weights.sum())
    return {
        "value": pooled,
        "low": pooled - margin,
        "high": pooled + margin,
        "tau": np.sqrt(between_variance),
        "i_squared": excess / cochran_q if excess else 0.0,
    }
