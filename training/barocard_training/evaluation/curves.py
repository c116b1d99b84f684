"""Smooth calibration curves and decision curves."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.evaluation.sample import PredictionSample, compute_percentile_interval
from barocard_training.statistics.metrics import ValueBins

LOWESS_SPAN = 2 / 3
MAX_BIN_COUNT = 256
GRID_POINT_COUNT = 41
GRID_QUANTILES = (0.005, 0.995)
RARE_PREVALENCE = 0.05


def compute_calibration_curve(
    sample: PredictionSample, predicted: FloatArray, observed: FloatArray, seed: int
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
    count_matrix = bins.build_sum_matrix(np.ones(len(observed)))
    sum_matrix = bins.build_sum_matrix(observed)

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

    smoothed = fit_local_lines(np.ones((len(observed), 1)))[:, 0]
    low, high = compute_percentile_interval(sample.bootstrap(fit_local_lines, seed))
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


def compute_decision_curve(sample: PredictionSample, cases: NDArray[np.bool_]) -> pd.DataFrame:
    """Compute the net benefit of each strategy at each threshold probability t.

    Net benefit is (true positives − false positives × t / (1 − t)) / rows (Vickers and Elkin,
    2006). The strategies are `model` (treat at a predicted risk of t or more; absent without
    risks), `flag` (treat flagged rows), `treat_all` and `treat_none`.
    """
    prevalence = cases.mean()
    step_count = 1000 if min(prevalence, 1 - prevalence) < RARE_PREVALENCE else 100
    thresholds = np.arange(1, step_count) / step_count

    def compute_net_benefit(true_positives: ArrayLike, false_positives: ArrayLike) -> FloatArray:
        harm = np.asarray(false_positives) * thresholds / (1 - thresholds)
        net_benefit: FloatArray = (np.asarray(true_positives) - harm) / len(cases)
        return net_benefit

    def count_treated(risks: FloatArray) -> NDArray[np.intp]:
        return len(risks) - np.sort(risks).searchsorted(thresholds)

    curve = {"threshold": thresholds}
    risks = sample.scores.probability
    if not np.isnan(risks).any():
        curve["model"] = compute_net_benefit(
            count_treated(risks[cases]), count_treated(risks[~cases])
        )
    is_flagged = sample.scores.flag == 1
    curve["flag"] = compute_net_benefit(is_flagged[cases].sum(), is_flagged[~cases].sum())
    curve["treat_all"] = compute_net_benefit(cases.sum(), (~cases).sum())
    curve["treat_none"] = np.zeros(len(thresholds))
    return pd.DataFrame(curve)
