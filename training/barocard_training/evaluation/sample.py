"""Predictions paired with measurements, and the cluster bootstrap over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.base import Model, Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.progress import track_progress
from barocard_training.evaluation.metric_format import METRIC_LABELS, get_null_model_metrics
from barocard_training.statistics.metrics import WeightedMetrics

MAX_RESAMPLES = 1000
MIN_RESAMPLES = 200
MAX_RESAMPLED_ROWS = 20_000_000
BATCH_CELL_COUNT = 2_000_000
MIN_BATCH_SIZE = 4


@dataclass(frozen=True)
class PredictionSample:
    """Predictions with their measured targets. Every array has shape (predictions,).

    Repeated cross-validation gives a table row several predictions, all in the same cluster.
    """

    scores: Scores
    y: FloatArray
    row_indices: NDArray[np.intp]
    """The table row of each prediction."""
    clusters: NDArray[np.intp]
    """The patient of each prediction. The bootstrap resamples whole clusters."""

    def select(self, mask: NDArray[np.bool_]) -> Self:
        """Return the predictions where `mask` is true."""
        scores = Scores(*(column[mask] for column in self.scores))
        return type(self)(scores, self.y[mask], self.row_indices[mask], self.clusters[mask])

    def drop_repeats(self) -> Self:
        """Return the first prediction of each table row."""
        return self.select(~pd.Index(self.row_indices).duplicated())

    def bootstrap(self, statistic: Callable[[FloatArray], FloatArray], seed: int) -> FloatArray:
        """Return the replicates of a statistic, of shape (outputs, resamples).

        `statistic` maps weights of shape (predictions, batch) to shape (outputs, batch). The
        resamples depend only on the clusters and the seed.
        """
        return np.hstack([statistic(weights) for weights in self._iter_weight_batches(seed)])

    def _iter_weight_batches(self, seed: int) -> Iterator[FloatArray]:
        clusters, labels = pd.factorize(self.clusters)
        cluster_count = len(labels)
        resample_count = min(max(MAX_RESAMPLED_ROWS // len(self.y), MIN_RESAMPLES), MAX_RESAMPLES)
        max_batch_size = max(MIN_BATCH_SIZE, BATCH_CELL_COUNT // len(self.y))
        rng = np.random.default_rng(seed)
        for start in track_progress(range(0, resample_count, max_batch_size), "resampling"):
            batch_size = min(max_batch_size, resample_count - start)
            drawn = rng.integers(cluster_count, size=(batch_size, cluster_count))
            counts = np.array([np.bincount(row, minlength=cluster_count) for row in drawn], float)
            yield counts.T.take(clusters, axis=0)


def compute_percentile_interval(replicates: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the 95% interval of each row of `replicates`, ignoring undefined replicates.

    It is NaN where no replicate differs, or a sensitivity of 5 in 5 would look certain.
    """
    ordered = np.sort(np.where(np.isfinite(replicates), replicates, np.nan))  # NaN sorts last
    last_indices = np.maximum(np.isfinite(ordered).sum(axis=1) - 1, 0)
    rows = np.arange(len(ordered))
    varies = ordered[rows, last_indices] - ordered[:, 0] > 1e-12 * abs(ordered[:, 0])
    tail_sizes = (0.025 * last_indices).round().astype(int)
    low = ordered[rows, tail_sizes]
    high = ordered[rows, last_indices - tail_sizes]
    return np.where(varies, low, np.nan), np.where(varies, high, np.nan)


def bootstrap_metrics(model: Model, sample: PredictionSample, seed: int) -> pd.DataFrame:
    """Return each metric's `value`, 95% interval (`low`, `high`) and null value (`trivial`)."""
    metrics = WeightedMetrics.from_model(model, sample.scores, sample.y)
    values = metrics()
    names = [name for name in METRIC_LABELS if name in values]
    replicates = sample.bootstrap(lambda weights: stack_metrics(metrics, names, weights), seed)
    low, high = compute_percentile_interval(replicates)
    null_values = get_null_model_metrics(values)
    columns = {
        "value": [values[name] for name in names],
        "low": low,
        "high": high,
        "trivial": [null_values.get(name, np.nan) for name in names],
    }
    return pd.DataFrame(columns, index=names)


def stack_metrics(metrics: WeightedMetrics, names: list[str], weights: FloatArray) -> FloatArray:
    """Return the named metrics for a batch of weights, with shape (names, batch)."""
    batch = metrics.compute_batch(weights)
    return np.array([batch[name] for name in names])
