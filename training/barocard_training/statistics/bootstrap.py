"""The cluster bootstrap, which keeps the rows of a patient together."""

from collections.abc import Callable, Iterable
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.progress import track_progress

CONFIDENCE = 0.95
MAX_RESAMPLES = 1000
MIN_RESAMPLES = 200
MAX_RESAMPLED_ROWS = 20_000_000
BATCH_CELL_COUNT = 2_000_000
MIN_BATCH_SIZE = 4


class Clusters(NamedTuple):
    """Rows that are resampled together. Weights over them have shape (clusters, resamples)."""

    indices: NDArray[np.intp]
    """The cluster of each row. `weights[indices]` are the weights of the rows."""
    size: int
    """The number of clusters, of which some may be empty."""

    @classmethod
    def from_labels(cls, labels: NDArray[Any]) -> Self:
        """Make a cluster of the rows that share each label."""
        indices, distinct_labels = pd.factorize(labels)
        return cls(indices, len(distinct_labels))

    @classmethod
    def join_rows(cls, row_count: int) -> Self:
        """Make one cluster of all rows, for statistics that need no interval."""
        return cls(np.zeros(row_count, np.intp), 1)

    @property
    def unit_weights(self) -> FloatArray:
        """The weights of the sample itself, of shape (clusters, 1)."""
        return np.ones((self.size, 1))

    def select(self, mask: NDArray[np.bool_]) -> Self:
        """Return the rows where `mask` is true. The clusters keep their numbers and weights."""
        return self._replace(indices=self.indices[mask])

    def sum_terms(self, terms: Iterable[NDArray[Any]]) -> FloatArray:
        """Sum each array of shape (rows,) within the clusters, giving shape (terms, clusters)."""
        return np.array([np.bincount(self.indices, term, self.size) for term in terms], float)

    def apply_to_rows(
        self, statistic: Callable[[FloatArray], FloatArray], weights: FloatArray
    ) -> FloatArray:
        """Return a statistic of row weights for each resample, in batches that bound the memory."""
        batch_count = ceil(len(self.indices) * weights.shape[1] / BATCH_CELL_COUNT)
        batches = np.array_split(weights, min(batch_count, weights.shape[1]) or 1, axis=1)
        return np.concatenate([statistic(batch[self.indices]) for batch in batches])

    def draw_weights(self, resample_count: int, rng: np.random.Generator) -> FloatArray:
        """Return how often each resample draws each cluster, with replacement."""
        draws = rng.integers(self.size, size=(resample_count, self.size))
        cells = draws * resample_count + np.arange(resample_count)[:, np.newaxis]
        counts = np.bincount(cells.ravel(), minlength=cells.size)
        return counts.reshape(self.size, resample_count).astype(float)

    def bootstrap(self, statistic: Callable[[FloatArray], FloatArray], seed: int) -> FloatArray:
        """Return the replicates of a statistic, of shape (outputs, resamples).

        `statistic` maps a batch of weights to shape (outputs, batch). The resamples depend only on
        the clusters and the seed, so two statistics with one seed are paired.
        """
        row_count = len(self.indices)
        resample_count = min(max(MAX_RESAMPLED_ROWS // row_count, MIN_RESAMPLES), MAX_RESAMPLES)
        batch_size = max(MIN_BATCH_SIZE, BATCH_CELL_COUNT // row_count)
        rng = np.random.default_rng(seed)
        batches = [
            statistic(self.draw_weights(min(batch_size, resample_count - start), rng))
            for start in track_progress(range(0, resample_count, batch_size), "resampling")
        ]
        return np.hstack(batches)


def compute_percentile_interval(replicates: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the 95% interval of each row of `replicates`, ignoring undefined replicates.

    It is NaN where no replicate differs, or a sensitivity of 5 in 5 would look certain.
    """
    ordered = np.sort(np.where(np.isfinite(replicates), replicates, np.nan))  # NaN sorts last
    last_indices = np.maximum(np.isfinite(ordered).sum(axis=1) - 1, 0)
    rows = np.arange(len(ordered))
    varies = ordered[rows, last_indices] - ordered[:, 0] > 1e-12 * abs(ordered[:, 0])
    tail_sizes = ((1 - CONFIDENCE) / 2 * last_indices).round().astype(int)
    low = ordered[rows, tail_sizes]
    high = ordered[rows, last_indices - tail_sizes]
    return np.where(varies, low, np.nan), np.where(varies, high, np.nan)
