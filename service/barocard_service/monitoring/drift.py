"""Histograms of the feature values and estimates that a model serves."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from barocard_scoring.models.base import Model
from barocard_scoring.models.histogram import FeatureHistogram
from barocard_scoring.models.terms import Axis
from barocard_scoring.schema.parsing import FloatArray
from barocard_service.monitoring import metrics
from barocard_service.monitoring.buffered_counters import BufferedCounters, Series

MAX_PENDING_RECORDS = 2000
AGGREGATION_DELAY_SECONDS = 0.05


class Observations(NamedTuple):
    """Scored records. The last axis of every array is the record."""

    values: FloatArray
    issue_codes: NDArray[np.intp]
    estimates: FloatArray
    flags: FloatArray
    is_unusual_image: NDArray[np.bool_]


class DriftMonitor:
    """Count observations in bins. They are kept for a moment, to be aggregated together."""

    def __init__(
        self,
        model: Model,
        labels: Sequence[str],
        feature_histograms: Sequence[FeatureHistogram],
        estimate_cuts: Sequence[float],
    ) -> None:
        self._model = model
        self._feature_histograms = feature_histograms
        self._estimate_histogram = FeatureHistogram.empty("estimate", estimate_cuts, ())
        self._counters = BufferedCounters(self._list_series(labels))
        self._pending = defaultdict[str, list[Observations]](list)
        self._pending_record_count = 0
        self._is_flush_scheduled = False

    def add(self, client_name: str, observations: Observations) -> None:
        """Buffer a request's observations, and schedule their aggregation."""
        self._pending[client_name].append(observations)
        self._pending_record_count += len(observations.estimates)
        if self._pending_record_count >= MAX_PENDING_RECORDS:
            self._aggregate()
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            asyncio.get_running_loop().call_later(AGGREGATION_DELAY_SECONDS, self._flush)

    def _flush(self) -> None:
        self._is_flush_scheduled = False
        self._aggregate()
        self._counters.flush()

    def _list_series(self, labels: Sequence[str]) -> list[Series]:
        """Return the series in the order of `_count_observations`'s increments."""
        series = [Series(metrics.RECORDS, labels)]
        series += [Series(metrics.FLAGS, (*labels, flag)) for flag in ("true", "false", "null")]
        series += [Series(metrics.ESTIMATE_SUM, (*labels, sign)) for sign in ("plus", "minus")]
        series.append(Series(metrics.UNUSUAL_IMAGES, labels))
        estimate_axis = Axis(feature="estimate", cuts=self._estimate_histogram.cuts)
        for condition in estimate_axis.format_bin_conditions():
            series.append(Series(metrics.ESTIMATES, (*labels, condition)))
        for histogram in self._feature_histograms:
            for condition in self._model.get_histogram_axis(histogram).format_bin_conditions():
                series.append(Series(metrics.FEATURE_BINS, (*labels, histogram.name, condition)))
            series.append(Series(metrics.UNKNOWN, (*labels, histogram.name)))
            series.append(Series(metrics.OUT_OF_RANGE, (*labels, histogram.name)))
        return series

    def _aggregate(self) -> None:
        for client_name, parts in self._pending.items():
            arrays = (np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))
            self._counters.add(client_name, self._count_observations(Observations(*arrays)))
        self._pending.clear()
        self._pending_record_count = 0

    def _count_observations(self, observations: Observations) -> FloatArray:
        values, issue_codes, estimates, flags, is_unusual_image = observations
        increments: list[ArrayLike] = [
            [len(estimates)],
            [np.sum(flags == 1), np.sum(flags == 0), np.isnan(flags).sum()],
            [estimates[estimates > 0].sum(), -estimates[estimates < 0].sum()],
            [is_unusual_image.sum()],
            self._estimate_histogram.count_bins(estimates),
        ]
        is_out_of_range = (issue_codes > 0) & ~np.isnan(values)
        for index, histogram in enumerate(self._feature_histograms):
            bin_counts = histogram.count_bins(values[index])
            unknown_count = bin_counts[-1]
            increments += [bin_counts, [unknown_count, is_out_of_range[index].sum()]]
        return np.concatenate(increments)
