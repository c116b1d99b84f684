"""Smooth calibration curves and decision curves."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.bootstrap import Clusters, compute_percentile_interval
from barocard_training.statistics.events import EventCounter, Events, ValueBins

LOWESS_SPAN = 2 / 3
MAX_BIN_COUNT = 256
GRID_POINT_COUNT = 41
GRID_QUANTILES = (0.005, 0.995)
RARE_PREVALENCE = 0.05

type NetBenefitFunction = Callable[[FloatArray], FloatArray]
"""Maps weights of shape (clusters, resamples) to net benefits of shape (thresholds, resamples)."""


def compute_calibration_curve(
    predicted: FloatArray,
    observed: FloatArray,
    clusters: Clusters,
    seed: int,
    row_weights: FloatArray | None = None,
) -> pd.DataFrame:
    """Smooth `observed` against `predicted`, over the range of predictions that occur.

    The smoother is Cleveland's LOWESS without robustness iterations, which would treat the rarer
    outcome as outliers. Returns the columns `predicted` and `observed`, and a pointwise 95%
    bootstrap band in `low` and `high`.
    """
    lowest, highest = np.quantile(predicted, GRID_QUANTILES).tolist()
    grid = np.unique(np.linspace(lowest, highest, GRID_POINT_COUNT))
    bins = ValueBins.from_values(predicted, MAX_BIN_COUNT)
    offsets = bins.centers - grid[:, np.newaxis]
    kernel = _compute_tricube_kernel(abs(offsets), np.bincount(bins.indices))
    row_weights = np.ones(len(observed)) if row_weights is None else row_weights
    count_matrix = bins.build_sum_matrix(row_weights, clusters)
    sum_matrix = bins.build_sum_matrix(row_weights * observed, clusters)

    @np.errstate(all="ignore")
    def fit_local_lines(weights: FloatArray) -> FloatArray:
        counts = count_matrix @ weights
        sums = sum_matrix @ weights
        total = kernel @ counts
        mean_x = (kernel * offsets) @ counts / total
        mean_xx = (kernel * offsets**2) @ counts / total
        mean_y = kernel @ sums / total
        covariance = (kernel * offsets) @ sums / total - mean_x * mean_y
        variance = mean_xx - mean_x**2
        slope = np.where(variance > 1e-9 * mean_xx, covariance / variance, 0)
        fitted: FloatArray = mean_y - slope * mean_x
        return fitted

    smoothed = fit_local_lines(clusters.unit_weights)[:, 0]
    low, high = compute_percentile_interval(clusters.bootstrap(fit_local_lines, seed))
    return pd.DataFrame({"predicted": grid, "observed": smoothed, "low": low, "high": high})


def _compute_tricube_kernel(distances: FloatArray, bin_sizes: NDArray[np.intp]) -> FloatArray:
    """Weigh the bins nearest to each grid point. `distances` has shape (grid points, bins)."""
    order = distances.argsort(axis=1)
    sorted_distances = np.take_along_axis(distances, order, axis=1)
    neighbor_count = int(LOWESS_SPAN * bin_sizes.sum())
    edge_indices = (bin_sizes[order].cumsum(axis=1) >= neighbor_count).argmax(axis=1)
    radii = sorted_distances[np.arange(len(distances)), edge_indices]
    # A card has few distinct predictions, and a line needs two of them inside the window.
    second_nearest = sorted_distances[:, :2].max(axis=1)
    radii = np.maximum(radii, 1.5 * second_nearest)
    scaled = distances / np.where(radii > 0, radii, 1)[:, np.newaxis]
    kernel: FloatArray = (1 - scaled.clip(max=1) ** 3) ** 3
    return kernel


def compute_risk_calibration(
    risks: FloatArray, events: Events, clusters: Clusters, seed: int
) -> pd.DataFrame:
    """Like `compute_calibration_curve`, for the fraction of cases at each predicted risk."""
    is_case = (events.cases > 0).astype(float)
    return compute_calibration_curve(risks, is_case, clusters, seed, events.totals).clip(0, 1)


def list_thresholds(events: Events) -> FloatArray:
    """Return threshold probabilities in steps of 1%, or of 0.1% if one outcome is rare."""
    is_rare = min(events.prevalence, 1 - events.prevalence) < RARE_PREVALENCE
    step_count = 1000 if is_rare else 100
    return np.arange(1, step_count) / step_count


def measure_net_benefit(
    risks: FloatArray, events: Events, clusters: Clusters, thresholds: FloatArray
) -> NetBenefitFunction:
    """Measure the strategy of treating at a risk of t or more, for each t of `thresholds`.

    Net benefit is (true positives − false positives × t / (1 − t)) / rows (Vickers and Elkin,
    2006). A flag is a risk of 0 or 1, and a row with NaN is not treated.
    """
    bins = ValueBins.from_edges(np.nan_to_num(risks), np.append(0, thresholds))
    counter = EventCounter(bins, events, clusters)
    odds = (thresholds / (1 - thresholds))[:, np.newaxis]

    @np.errstate(all="ignore")
    def compute_net_benefit(weights: FloatArray) -> FloatArray:
        treated = counter.count_events(weights).accumulate_from_top()
        benefit: FloatArray = (treated.cases[1:] - odds * treated.controls[1:]) / treated.totals[0]
        return benefit

    return compute_net_benefit


def compute_decision_curve(scores: Scores, events: Events) -> pd.DataFrame:
    """Compute the net benefit of each strategy at each `threshold`.

    The strategies are `model` (by the predicted risk; absent without risks), `flag`, `treat_all`
    and `treat_none`.
    """
    row_count, thresholds = len(scores.flag), list_thresholds(events)
    strategies = {} if np.isnan(scores.probability).all() else {"model": scores.probability}
    strategies |= {
        "flag": scores.flag,
        "treat_all": np.ones(row_count),
        "treat_none": np.zeros(row_count),
    }
    clusters = Clusters.join_rows(row_count)
    curve = {
        name: measure_net_benefit(risks, events, clusters, thresholds)(clusters.unit_weights)[:, 0]
        for name, risks in strategies.items()
    }
    return pd.DataFrame({"threshold": thresholds} | curve)
