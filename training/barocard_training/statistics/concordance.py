"""The probability that a score orders two rows as their outcomes do, for any row weights.

Counting pairs takes time in proportion to rows × log(distinct scores). Weights have shape
(rows, resamples), and a tie between scores counts as a half.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.censoring import EventTimes


class _Level(NamedTuple):
    """An order of the rows, in which each queried row's partners are one contiguous range."""

    order: NDArray[np.intp]
    queries: NDArray[np.intp]
    starts: NDArray[np.intp]
    stops: NDArray[np.intp]

    def sum_ranges(self, weights: FloatArray) -> FloatArray:
        sums = np.zeros((len(self.order) + 1, weights.shape[1]))
        np.cumsum(weights[self.order], axis=0, out=sums[1:])
        return np.asarray(sums[self.stops] - sums[self.starts])


class _PairCounter:
    """For each queried row, sums the weights of the rows with a greater key.

    A score's rank is above another's if the two agree in their leading bits, and it has the 1 in
    the next. So each bit of the ranks needs one cumulative sum, as in a Fenwick tree.
    """

    def __init__(self, scores: FloatArray, keys: FloatArray, is_queried: NDArray[np.bool_]) -> None:
        ranks = np.unique(scores, return_inverse=True)[1]
        self._keys = np.unique(keys, return_inverse=True)[1]
        self._rows = np.flatnonzero(is_queried)
        everyone = np.ones(len(self._rows), bool)
        self._all_level = self._build_level(np.zeros_like(ranks), 0, everyone)
        self._tie_level = self._build_level(ranks, 0, everyone)
        self._bit_levels = [
            self._build_level(ranks >> bit, 1, (ranks[self._rows] >> bit) % 2 == 1)
            for bit in range(int(ranks.max()).bit_length())
        ]

    def _build_level(
        self, blocks: NDArray[np.intp], offset: int, is_selected: NDArray[np.bool_]
    ) -> _Level:
        """Find each selected row's partners in the block that is `offset` below its own."""
        key_count = self._keys.max() + 1
        positions = blocks * key_count + self._keys
        order = positions.argsort()
        rows = self._rows[is_selected]
        block_starts = (blocks[rows] - offset) * key_count
        starts = positions[order].searchsorted(block_starts + self._keys[rows], "right")
        stops = positions[order].searchsorted(block_starts + key_count)
        return _Level(order, np.flatnonzero(is_selected), starts, stops)

    def count_pairs(self, weights: FloatArray, partner_weights: FloatArray) -> FloatArray:
        """Return the weight of the concordant pairs and of all pairs, of shape (2, resamples)."""
        concordant = self._tie_level.sum_ranges(partner_weights) / 2
        for level in self._bit_levels:
            concordant[level.queries] += level.sum_ranges(partner_weights)
        comparable = self._all_level.sum_ranges(partner_weights)
        counts = np.array([concordant, comparable])
        return np.asarray(np.einsum("qr,kqr->kr", weights[self._rows], counts))


class Concordance(ABC):
    """The fraction of comparable pairs that the scores order correctly."""

    @abstractmethod
    def compute(self, weights: FloatArray) -> FloatArray:
        """Return the concordance of each resample, or NaN where it has no comparable pair."""

    def compute_within(self, folds: NDArray[np.intp]) -> FloatArray:
        """Return the concordance within each fold that has a comparable pair, or else 0.5."""
        values = self.compute(np.eye(folds.max() + 1)[folds])
        return values[np.isfinite(values)] if np.isfinite(values).any() else np.array([0.5])


class OrdinalConcordance(Concordance):
    """Among the pairs in different classes, the fraction whose higher class scores higher."""

    def __init__(self, scores: FloatArray, classes: FloatArray) -> None:
        self._counter = _PairCounter(scores, -classes, np.ones(len(scores), bool))

    def compute(self, weights: FloatArray) -> FloatArray:
        return _divide_counts(self._counter.count_pairs(weights, weights))


class SurvivalConcordance(Concordance):
    """How often a row with the event scores higher than a row that was then still free of it.

    A row with a competing event stays free of the event for ever (Wolbers et al., 2014).
    """

    def __init__(self, scores: FloatArray, event_times: EventTimes) -> None:
        self._event_times = event_times
        time_ranks = np.unique(event_times.times, return_inverse=True)[1]
        keys = 2.0 * time_ranks + ~event_times.is_event  # at one time, the events come first
        self._later = _PairCounter(scores, keys, event_times.is_event)
        self._earlier = None
        if event_times.is_competing.any():
            self._earlier = _PairCounter(scores, -keys, event_times.is_event)

    def compute(self, weights: FloatArray, horizon: float | None = None) -> FloatArray:
        """Return Harrell's C (1982) of each resample, or with `horizon`, Uno's C (2011) up to it.

        Harrell's counts the pairs whose order was observed. Uno's weights them for censoring.
        """
        factors = np.ones((len(weights), 1))
        if horizon is not None:
            is_early = self._event_times.times <= horizon
            factors = (self._event_times.weigh_rows(horizon) * is_early)[:, np.newaxis]

        counts = self._later.count_pairs(weights * factors**2, weights)
        if self._earlier:
            is_competing = self._event_times.is_competing[:, np.newaxis]
            counts += self._earlier.count_pairs(weights * factors, weights * factors * is_competing)
        return _divide_counts(counts)


@np.errstate(invalid="ignore")
def _divide_counts(counts: FloatArray) -> FloatArray:
    concordant, comparable = counts
    return np.asarray(concordant / comparable)
