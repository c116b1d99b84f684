"""How many points depend on each unknown value of a record."""

from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from barocard_scoring.models.card_scorer import CardScorer
from barocard_scoring.models.terms import AnyTerm
from barocard_scoring.predictions.record import UnknownDetail
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray


class UnknownRangeScorer:
    """Score the terms of each unknown feature together, since they share its one true value."""

    def __init__(
        self, terms: Sequence[AnyTerm], features: Sequence[Feature], unbinned_names: Collection[str]
    ) -> None:
        self._terms = terms
        self._features = features
        self._unbinned_names = unbinned_names
        self._scorers: dict[str, CardScorer] = {}

    def compute_ranges(self, values: FloatArray) -> list[list[UnknownDetail]]:
        """Return, for each record in `values` (features, records), its unknown features' ranges.

        A feature that has its own bin for unknown values has no range.
        """
        ranges: list[list[UnknownDetail]] = [[] for _ in range(values.shape[1])]
        make_range = cache(UnknownDetail)  # a large batch has few distinct ranges

        for feature, feature_values in zip(self._features, values, strict=True):
            record_indices = np.flatnonzero(np.isnan(feature_values))
            if feature.name not in self._unbinned_names or not record_indices.size:
                continue

            scorer = self._get_scorer(feature.name)
            records = values[:, record_indices]
            slope_points = scorer.compute_slope_points(records)
            totals = scorer.sum_points(scorer.find_row_indices(records), slope_points, records)
            _, lowest, highest, _ = totals
            bounds = zip(lowest.tolist(), highest.tolist(), strict=True)
            for index, pair in zip(record_indices.tolist(), bounds, strict=True):
                ranges[index].append(make_range(feature.name, pair))
        return ranges

    def _get_scorer(self, name: str) -> CardScorer:
        if name not in self._scorers:
            terms = [term for term in self._terms if name in term.features]
            self._scorers[name] = CardScorer(0, terms, self._features)
        return self._scorers[name]
