"""Cases and controls, counted by score: the one AUC, and the one choice of a cutoff."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.bootstrap import Clusters


class Events(NamedTuple):
    """How much each row, or each bin of rows, counts as a case and as a control.

    A row whose outcome is known counts 1 as either. Other weights can allow for censoring.
    """

    cases: FloatArray
    controls: FloatArray

    @classmethod
    def from_mask(cls, is_case: NDArray[np.bool_]) -> Self:
        """Count each row once, as a case where `is_case` is true and otherwise as a control."""
        return cls(is_case.astype(float), (~is_case).astype(float))

    @property
    def totals(self) -> FloatArray:
        """The weight of each row or bin."""
        return self.cases + self.controls

    @property
    def prevalence(self) -> float:
        """The fraction of cases."""
        return float(self.cases.sum() / self.totals.sum())

    @property
    def effective_fraction(self) -> float:
        """Kish's effective sample size, as a fraction of the rows. It is 1 without censoring."""
        return float(self.totals.mean() ** 2 / np.mean(self.totals**2))

    def select(self, mask: NDArray[np.bool_]) -> Self:
        """Return the rows where `mask` is true."""
        return type(self)(self.cases[mask], self.controls[mask])

    def count_by_score(self, scores: FloatArray) -> tuple[FloatArray, Self]:
        """Return the distinct `scores` in increasing order, and the events at each."""
        distinct_scores, ranks = np.unique(scores, return_inverse=True)
        return distinct_scores, type(self)(*(np.bincount(ranks, part) for part in self))

    def accumulate_from_top(self) -> Self:
        """For counts in increasing order of score, return those at each score or above."""
        return type(self)(*(part[::-1].cumsum(axis=0)[::-1] for part in self))


class ValueBins(NamedTuple):
    """Rows grouped by a value, in increasing order of that value."""

    centers: FloatArray
    """The value of each bin, of shape (bins,)."""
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

    @classmethod
    def from_edges(cls, values: FloatArray, edges: FloatArray) -> Self:
        """Make a bin from each of the increasing `edges` up. No value may be below the first."""
        return cls(edges, edges.searchsorted(values, "right") - 1)

    def build_sum_matrix(self, terms: FloatArray, clusters: Clusters) -> Any:
        """Return the (bins, clusters) matrix that maps weights to per-bin sums of `terms`."""
        shape = len(self.centers), clusters.size
        if shape[0] * shape[1] > max(len(terms), 100_000):  # mostly zeros, and too large to scan
            return csr_array((terms, (self.indices, clusters.indices)), shape)
        cells = self.indices * clusters.size + clusters.indices
        return np.bincount(cells, terms, shape[0] * shape[1]).reshape(shape)


class EventCounter:
    """Count the cases and controls in each bin, for any weights of the clusters."""

    def __init__(self, bins: ValueBins, events: Events, clusters: Clusters) -> None:
        self.centers = bins.centers
        self._matrices = [bins.build_sum_matrix(part, clusters) for part in events]

    def count_events(self, weights: FloatArray) -> Events:
        """Return counts of shape (bins, resamples)."""
        return Events(*(matrix @ weights for matrix in self._matrices))


def compute_auc(cases: FloatArray, controls: FloatArray) -> FloatArray:
    """Return the AUC from counts in increasing order of score, along the first axis.

    A tied pair counts as a half.
    """
    controls_below = controls.cumsum(axis=0) - controls / 2
    pair_counts = cases.sum(axis=0) * controls.sum(axis=0)
    auc: FloatArray = (cases * controls_below).sum(axis=0) / pair_counts
    return auc


def select_cutoff_index(counts: Events, sensitivity: float | None) -> NDArray[np.intp]:
    """Return the index of the lowest score to flag, along the first axis of `counts`.

    It is the highest that reaches `sensitivity`. With None, it maximizes Youden's index.
    """
    flagged = counts.accumulate_from_top()
    sensitivities = flagged.cases / flagged.cases[0]
    if sensitivity is not None:
        return np.asarray((sensitivities[1:] >= sensitivity - 1e-9).sum(axis=0))
    return np.asarray((sensitivities - flagged.controls / flagged.controls[0]).argmax(axis=0))
