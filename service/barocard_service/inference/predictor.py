"""The interface of a loaded model version, and the predictions that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw, Struct, json
from numpy.typing import NDArray

from barocard_registry.history import ModelVersion
from barocard_scoring.images.types import Preprocessing
from barocard_scoring.models.base import FeatureHistogram, Model, Scores
from barocard_scoring.rendering.html import render_fragment
from barocard_scoring.schema.parsing import FloatArray
from barocard_service.inference.records import RecordBatch
from barocard_service.monitoring.drift import DriftMonitor, Observations
from barocard_service.monitoring.outcomes import get_outcome_counters, get_target_cuts

FLAG_VALUES = {0.0: False, 1.0: True}  # NaN, an undecided flag, becomes None


class PredictionStruct(Struct, omit_defaults=True, gc=False, eq=False):
    """`schemas.Prediction` in the form that is fastest to encode. NaN is encoded as null.

    It is hashed by identity, since records with equal results may share one object.
    """

    estimate: float
    interval: tuple[float, float] | None
    range: tuple[float, float] | None
    flag: bool | None
    probability: float
    baseline: float
    contributions: Sequence[Raw | Mapping[str, Any]]
    warnings: Sequence[str]
    frames: Mapping[str, Any] | None = None
    series: Mapping[str, Any] | None = None
    unusual_image: bool = False
    terms: Sequence[Raw] | None = None
    unknowns: Sequence[Mapping[str, Any]] | None = None
    preview: Mapping[str, Any] | None = None
    id: str | int | float | None = None


class PredictOptions(NamedTuple):
    """The options of one predict request."""

    detail: bool = False
    """Whether to add a card's `terms` and `unknowns`, or an image's `preview`."""
    monitor: bool = True
    """Whether the records count in the drift metrics."""
    client_name: str = ""


class Predictor(ABC):
    """One version of a model, warmed up and ready to score."""

    memory_bytes: int
    """An estimate of the memory that it holds."""
    device = "cpu"
    preprocessing: Preprocessing | None = None
    """How to prepare each record's image. None if the model takes no image."""
    bounds: tuple[float, float] | None = None
    """The lowest and highest possible estimate, if the model has any."""

    def __init__(self, version: ModelVersion, model: Model) -> None:
        model.warm_up()
        self.version = version
        self.model = model
        self.feature_names = tuple(feature.name for feature in model.features)
        self.labels = version.name, str(version.number)
        self.model_info = {
            "model": version.name,
            "version": version.number,
            "checksum": version.checksum,
            "target": model.target.name,
            "unit": model.target.unit,
            "flag_rule": model.flag_rule,
            "synthetic": model.provenance.synthetic,
            "notice": model.notice,
        }
        self._drift_monitor: DriftMonitor | None = None

    @abstractmethod
    async def predict(
        self, batch: RecordBatch, options: PredictOptions
    ) -> Sequence[PredictionStruct]:
        """Score every record, or raise `HTTPError` if any is invalid."""

    @abstractmethod
    async def score_copies(
        self, values: FloatArray, images: Sequence[Any], is_valid: NDArray[np.bool_]
    ) -> tuple[Scores, NDArray[np.bool_]]:
        """Score the records that `is_valid` selects, for a shadow: unmonitored and unexplained.

        Return their scores, and `is_valid` without any record whose image is rejected.
        """

    @cached_property
    def details_json(self) -> bytes:
        """The body of `GET /v1/models/{name}`."""
        details = {
            "card": Raw(self.model.to_json()),
            "condition": self.model.condition,
            "bounds": self.bounds,
            "html": render_fragment(self.model.build_printout()),
        }
        return json.encode(self.model_info | details)

    def start_monitoring(self) -> None:
        """Create this version's value metrics. Only versions with an alias have them."""
        if self._drift_monitor:
            return
        stored_histograms = {histogram.name: histogram for histogram in self.model.spreads}
        histograms = [
            stored_histograms.get(feature.name)
            or FeatureHistogram.empty(feature.name, self._get_cuts(feature.name), feature.levels)
            for feature in self.model.features
        ]
        estimate_cuts = self._choose_estimate_cuts()
        self._drift_monitor = DriftMonitor(self.model, self.labels, histograms, estimate_cuts)
        get_outcome_counters(self.labels, delay_seconds=0)

    def _get_cuts(self, feature_name: str) -> Sequence[float]:
        """Return the bin edges for a feature that has no training histogram."""
        return ()

    def _choose_estimate_cuts(self) -> Sequence[float]:
        return get_target_cuts(self.model)

    def _observe(self, observations: Observations, options: PredictOptions) -> None:
        if self._drift_monitor and options.monitor:
            self._drift_monitor.add(options.client_name, observations)


def build_predictions(
    scores: Scores,
    baselines: Iterable[float],
    contributions: Iterable[Sequence[Raw | Mapping[str, Any]]],
    warnings: Iterable[Sequence[str]],
) -> list[PredictionStruct]:
    """Transpose columns into one prediction for each record."""
    columns = (
        scores.estimate.tolist(),
        _pair_bounds(scores.low, scores.high),
        _pair_bounds(scores.range_low, scores.range_high),
        map(FLAG_VALUES.get, scores.flag.tolist()),
        scores.probability.tolist(),
        baselines,
        contributions,
        warnings,
    )
    return list(map(PredictionStruct, *columns, strict=True))


def encode_shared_predictions(
    predictions: Sequence[PredictionStruct],
) -> Sequence[PredictionStruct | Raw]:
    """Replace the predictions with their JSON if most are shared, to encode each only once."""
    distinct = set(predictions)
    if 2 * len(distinct) > len(predictions):
        return predictions
    encoded = {prediction: Raw(json.encode(prediction)) for prediction in distinct}
    return list(map(encoded.__getitem__, predictions))


def select_scores(scores: Scores, indices: Sequence[int] | NDArray[np.intp]) -> Scores:
    """Return the scores of the records at `indices`."""
    return Scores(*(column[indices] for column in scores))


def _pair_bounds(lows: FloatArray, highs: FloatArray) -> list[tuple[float, float] | None]:
    pairs = zip(lows.tolist(), highs.tolist(), strict=True)
    return [None if isnan(pair[0]) else pair for pair in pairs]
