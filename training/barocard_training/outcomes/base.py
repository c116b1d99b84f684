"""The interface between a kind of outcome and everything that measures a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.base import Model
from barocard_scoring.models.flag import Flag
from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.outcomes.metric import CONDITION_METRICS, NEGATIVE_FLAG_METRICS, Metric
from barocard_training.statistics.bootstrap import Clusters
from barocard_training.statistics.events import Events
from barocard_training.statistics.metrics import (
    MetricFunction,
    WeightedMetrics,
    measure_auc,
    measure_flags,
    measure_prevalence,
    measure_risks,
)
from barocard_training.statistics.sample import Measurements, PredictionSample
from barocard_training.statistics.sample_size import SampleSize


@dataclass(frozen=True)
class Outcome(ABC):
    """What a model predicts, and how its predictions are measured.

    The printed metrics, `evaluate`, `validate`, `compare`, the promotion check and the report know
    an outcome only through this class. Every statistic of the flag and the risks follows from
    `weigh_events`. A list of metrics may name some that a model lacks.
    """

    model: Model
    flag: Flag | None
    """The condition to measure the model for: its own, except in a comparison."""

    primary_metric: ClassVar[str]
    """The metric that `compare` tests, and that plots of subgroups show."""
    intercept_metric: ClassVar[str]
    """The metric of calibration in the large, by which a site is called shifted."""
    prediction_name: ClassVar[str]
    """The noun for `get_predictions`."""
    prediction_metric: ClassVar[str]
    """A metric in the same unit as `get_predictions`."""
    loss_label: ClassVar[str]
    """The name of the mean of `compute_losses`."""
    baseline_description: ClassVar[str]
    """What `predict_baselines` does, as sentences."""

    rank_metrics: ClassVar[Sequence[str]] = ()
    """The printed metrics that are credited with what the folds lose by training on fewer rows."""
    stored_metrics: ClassVar[Sequence[str]] = (
        *("auc", "prevalence", "accuracy", "accuracy_of_one_answer", "sensitivity", "specificity"),
    )
    cited_metrics: ClassVar[Sequence[str]] = (
        *("auc", "brier", "calibration_slope", "observed_over_expected"),
        *("sensitivity", "specificity", "ppv", "npv", "undecided"),
    )
    paired_metrics: ClassVar[Sequence[str]] = ("auc", "sensitivity", "specificity", "brier")
    pooled_metrics: ClassVar[Sequence[str]] = ("auc", "calibration_intercept", "calibration_slope")
    compared_metrics: ClassVar[Sequence[str]] = (
        *("auc", "brier", "calibration_slope", "accuracy", "f1", "sensitivity", "specificity"),
    )
    subgroup_tables: ClassVar[Mapping[str, Sequence[str]]] = {
        "Discrimination": ("auc", "sensitivity", "specificity"),
        "Calibration of the risk": (
            *("calibration_intercept", "calibration_slope", "observed_over_expected"),
        ),
    }

    @property
    def metrics(self) -> Mapping[str, Metric]:
        """Every metric that can be reported, in order."""
        omitted = NEGATIVE_FLAG_METRICS if self.is_rule_in else ()
        return {name: item for name, item in CONDITION_METRICS.items() if name not in omitted}

    @property
    def is_rule_in(self) -> bool:
        """Whether the flag is never negative, so that only raising it can be right or wrong."""
        return self.flag is not None and self.flag.otherwise == "undecided"

    @property
    def direction(self) -> int:
        """1 if a higher total indicates the condition, and -1 if a lower one does."""
        return 1

    @property
    def condition_labels(self) -> list[str]:
        """The conditions of `predict_risks` and `weigh_conditions`, such as 'mpap > 20'."""
        return [self.model.condition] if self.model.condition else []

    @property
    def flag_condition_index(self) -> int:
        """The index in `condition_labels` of the flag's condition."""
        return self.model.risk_index

    def find_measured(self, y: Measurements) -> NDArray[np.bool_]:
        """Return whether each row's outcome is known."""
        return np.asarray(~np.isnan(y).any(axis=tuple(range(1, y.ndim))))

    def weigh_events(self, y: Measurements) -> Events | None:
        """Return how much each row counts as a case of the flag's condition, and as a control."""
        return Events.from_mask(self.flag.evaluate_condition(y)) if self.flag else None

    def classify_rows(self, y: Measurements) -> Events | None:
        """Like `weigh_events`, but for counts: a row is 1 case, 1 control, or else censored."""
        return self.weigh_events(y)

    def weigh_conditions(self, y: Measurements) -> list[Events]:
        """Like `weigh_events`, for each of `condition_labels`. Each gets a calibration curve."""
        events = self.weigh_events(y)
        return [] if events is None else [events]

    def predict_risks(self, scores: Scores) -> FloatArray:
        """Return the probability of each of `condition_labels`, of shape (rows, conditions)."""
        return self.model.predict_risks(scores.estimate).T

    def build_sample(self, scores: Scores, cohort: Cohort) -> PredictionSample:
        """Pair the model's `scores` with the rows of `cohort`, on the common scale."""
        risks = self.predict_risks(scores)
        scores = scores._replace(estimate=self.to_common_scale(scores.estimate))
        return PredictionSample(scores, risks, cohort.y, cohort.rows, cohort.group_indices)

    def build_metrics(
        self, sample: PredictionSample, null_mean: FloatArray | float | None = None
    ) -> WeightedMetrics:
        """Return every metric of `sample`. Only those of the flag count rows without an estimate.

        `null_mean` is the training rows' mean target, if they are not the rows of `sample`.
        """
        estimated, clusters = sample.estimated, sample.clusters.select(sample.has_estimate)
        functions = list(self.measure_predictions(estimated, clusters, null_mean))
        events = self.weigh_events(sample.y)
        if events is not None:
            functions.append(
                measure_flags(sample.scores.flag, events, sample.clusters, self.is_rule_in)
                if self.flag
                else measure_prevalence(events, sample.clusters)
            )
            events, scores = events.select(sample.has_estimate), estimated.scores
            functions.append(measure_auc(self.direction * scores.estimate, events, clusters))
            if not np.isnan(scores.probability).any():
                functions.append(measure_risks(scores.probability, events, clusters))
        return WeightedMetrics(functions, sample.clusters)

    def measure_predictions(
        self, sample: PredictionSample, clusters: Clusters, null_mean: FloatArray | float | None
    ) -> Iterator[MetricFunction]:
        """Yield the metrics that do not concern the flag's condition."""
        yield from self.measure_totals(sample.scores.estimate, sample.y, clusters)

    def measure_totals(
        self, totals: FloatArray, y: Measurements, clusters: Clusters
    ) -> Sequence[MetricFunction]:
        """Return the metrics that need only the totals. Training corrects them for optimism."""
        return ()

    def compute_tuning_losses(
        self, totals: FloatArray, y: Measurements, clusters: Clusters, weights: FloatArray
    ) -> FloatArray | None:
        """Return what training minimizes to choose a setting, or None if it maximizes the AUC."""
        return None

    def compute_estimate_calibration(
        self, sample: PredictionSample, seed: int
    ) -> pd.DataFrame | None:
        """Return the smoothed mean measurement at each total, or None if they differ in unit."""
        return None

    def compute_sample_size(self, cohort: Cohort, figures: pd.DataFrame) -> SampleSize | None:
        """Return the patients that development requires, given the nested `figures`, if known."""
        return None

    @property
    @abstractmethod
    def certain_cutoff(self) -> float:
        """Where the prediction itself meets the condition, on the scale of `to_common_scale`."""

    @abstractmethod
    def to_common_scale(self, totals: FloatArray) -> FloatArray:
        """Convert the model's totals to a scale that all models of this outcome share."""

    @abstractmethod
    def get_predictions(self, scores: Scores) -> FloatArray:
        """Return the number that a patient is told, whose stability `validate` measures."""

    @abstractmethod
    def compute_losses(self, sample: PredictionSample) -> FloatArray:
        """Return each row's loss, which a promotion must not increase. NaN if there is none."""

    @abstractmethod
    def predict_baselines(
        self, train: Cohort, test: Cohort, seed: int
    ) -> Iterator[tuple[str, Scores]]:
        """Yield the name and the predictions of each standard learner, and of no model."""
