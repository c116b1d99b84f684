"""Outcomes with several risks for each score: an event by each horizon, or each class or higher."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import assign_folds
from barocard_training.outcomes.base import Outcome
from barocard_training.outcomes.binary import BinaryOutcome
from barocard_training.outcomes.metric import Metric
from barocard_training.statistics.bootstrap import Clusters
from barocard_training.statistics.censoring import EventTimes
from barocard_training.statistics.concordance import SurvivalConcordance
from barocard_training.statistics.events import Events
from barocard_training.statistics.metrics import (
    MetricArrays,
    MetricFunction,
    measure_auc,
    measure_prevalence,
    measure_risks,
)
from barocard_training.statistics.proportional_hazards import ProportionalHazards
from barocard_training.statistics.proportional_odds import ProportionalOdds
from barocard_training.statistics.risk_regression import RiskRegression
from barocard_training.statistics.sample import Measurements, PredictionSample
from barocard_training.statistics.sample_size import SampleSize

# These are also measured for each condition but the flag's, under names such as "auc@365".
METRICS_PER_CONDITION = (
    "prevalence",
    "auc",
    "brier",
    "calibration_slope",
    "observed_over_expected",
)


class PrognosticOutcome(BinaryOutcome):
    """The outcome of a card with a table of risks. The flag is for one of its columns."""

    primary_metric = "concordance"
    rank_metrics = ("concordance", "auc")
    stored_metrics = ("concordance", *Outcome.stored_metrics)
    cited_metrics = ("concordance", "uno_concordance", *Outcome.cited_metrics)
    paired_metrics = ("concordance", *Outcome.paired_metrics)
    pooled_metrics = ("concordance", *Outcome.pooled_metrics)
    compared_metrics = (
        "concordance",
        "auc",
        "brier",
        "calibration_slope",
        "observed_over_expected",
    )
    subgroup_tables: ClassVar[Mapping[str, Sequence[str]]] = {
        **Outcome.subgroup_tables,
        "Discrimination": ("concordance", "auc", "sensitivity", "specificity"),
    }
    baseline_description = (
        "Slope is the calibration slope, ideally 1. The regression has all features and a "
        "cross-validated ridge penalty. 'no model' gives everyone the training rows' risk."
    )

    regression_name: ClassVar[str]
    concordance_metrics: ClassVar[Mapping[str, Metric]]
    prevalence_label: ClassVar[str] = "Prevalence"

    @abstractmethod
    def build_regression(self, y: Measurements) -> RiskRegression:
        """Return the likelihood of `y`, whose risks are those of `condition_labels`."""

    @abstractmethod
    def weigh_condition(self, y: Measurements, index: int) -> Events:
        """Return the cases and controls of one of `condition_labels`."""

    def count_at_risk(self, y: Measurements) -> list[int]:
        """Return the number of rows that are still followed at each horizon, if there are any."""
        return []

    @property
    def metrics(self) -> Mapping[str, Metric]:
        metrics = {**self.concordance_metrics, **super().metrics}
        metrics["prevalence"] = metrics["prevalence"]._replace(label=self.prevalence_label)
        columns = self.model.link_function.list_risk_columns(self.model.target)
        for column in columns:
            for name in METRICS_PER_CONDITION:
                metric = metrics[name]
                null_value = metric.null_value
                metrics[f"{name}@{column.label}"] = metric._replace(
                    label=f"{metric.label}, {column.heading}",
                    null_value=(
                        f"{null_value}@{column.label}"
                        if isinstance(null_value, str)
                        else null_value
                    ),
                )
        return metrics

    @property
    def condition_labels(self) -> list[str]:
        columns = self.model.link_function.list_risk_columns(self.model.target)
        return [column.condition for column in columns]

    def weigh_events(self, y: Measurements) -> Events:
        return self.weigh_condition(y, self.flag_condition_index)

    def weigh_conditions(self, y: Measurements) -> list[Events]:
        return [self.weigh_condition(y, index) for index in range(len(self.model.risk_labels))]

    def to_common_scale(self, totals: FloatArray) -> FloatArray:
        # The second term orders the totals whose risks were rounded to the same number.
        return super().to_common_scale(totals) + 1e-9 * totals

    def measure_totals(
        self, totals: FloatArray, y: Measurements, clusters: Clusters
    ) -> Sequence[MetricFunction]:
        concordance = self.build_regression(y).build_concordance(totals)
        return [
            lambda weights: {"concordance": clusters.apply_to_rows(concordance.compute, weights)}
        ]

    def measure_predictions(
        self, sample: PredictionSample, clusters: Clusters, null_mean: FloatArray | float | None
    ) -> Iterator[MetricFunction]:
        yield from super().measure_predictions(sample, clusters, null_mean)
        for index, label in enumerate(self.model.risk_labels):
            events, risks = self.weigh_condition(sample.y, index), sample.risks[:, index]
            if index != self.flag_condition_index and np.isfinite(events.cases + risks).all():
                for function in (
                    measure_prevalence(events, clusters),
                    measure_auc(sample.scores.estimate, events, clusters),
                    measure_risks(risks, events, clusters),
                ):
                    yield partial(_label_metrics, label, function)

    def compute_tuning_losses(
        self, totals: FloatArray, y: Measurements, clusters: Clusters, weights: FloatArray
    ) -> FloatArray:
        (compute_concordance,) = self.measure_totals(totals, y, clusters)
        return -compute_concordance(weights)["concordance"]

    def compute_sample_size(self, cohort: Cohort, figures: pd.DataFrame) -> SampleSize | None:
        return None

    def predict_baselines(
        self, train: Cohort, test: Cohort, seed: int
    ) -> Iterator[tuple[str, Scores]]:
        from barocard_training.outcomes import baselines  # its learners are slow to import

        regression = self.build_regression(train.y)
        matrix, test_matrix = baselines.standardize_features(train, test)
        folds = assign_folds(train.y, train.groups, seed)
        l2 = baselines.select_penalty(regression, self.weigh_conditions(train.y), matrix, folds)
        weights_by_name = {
            self.regression_name: regression.fit_weights(matrix, l2),
            baselines.NULL_MODEL: np.zeros(matrix.shape[1]),
        }
        prevalence = self.weigh_events(train.y).prevalence
        for name, weights in weights_by_name.items():
            predictor = test_matrix @ weights
            risks = regression.predict_risks(matrix @ weights, predictor)
            probability = risks[:, self.flag_condition_index]
            yield name, baselines.build_scores(predictor, probability > prevalence, probability)


def _label_metrics(label: str, function: MetricFunction, weights: FloatArray) -> MetricArrays:
    return {f"{name}@{label}": values for name, values in function(weights).items()}


class SurvivalOutcome(PrognosticOutcome):
    """An event that may be censored. Its measurements are each row's status and time."""

    regression_name = "Cox regression"
    prevalence_label = "Observed risk"
    concordance_metrics: ClassVar[Mapping[str, Metric]] = {
        "concordance": Metric("Harrell's C", 3, "C", 0.5),
        "uno_concordance": Metric("Uno's C", 3, null_value=0.5),
    }

    @property
    def horizons(self) -> Sequence[float]:
        """The times of the model's risks."""
        assert self.model.target.follow_up
        return self.model.target.follow_up.horizons

    def build_regression(self, y: Measurements) -> ProportionalHazards:
        return ProportionalHazards(EventTimes.from_target(y), self.horizons)

    def weigh_condition(self, y: Measurements, index: int) -> Events:
        return EventTimes.from_target(y).weigh_events(self.horizons[index])

    def classify_rows(self, y: Measurements) -> Events:
        return EventTimes.from_target(y).classify_rows(self.horizons[self.flag_condition_index])

    def count_at_risk(self, y: Measurements) -> list[int]:
        return list(map(int, EventTimes.from_target(y).count_at_risk(np.array(self.horizons))))

    def measure_predictions(
        self, sample: PredictionSample, clusters: Clusters, null_mean: FloatArray | float | None
    ) -> Iterator[MetricFunction]:
        yield from super().measure_predictions(sample, clusters, null_mean)
        concordance = SurvivalConcordance(sample.scores.estimate, EventTimes.from_target(sample.y))
        horizon = self.horizons[self.flag_condition_index]
        compute_uno = partial(concordance.compute, horizon=horizon)
        yield lambda weights: {"uno_concordance": clusters.apply_to_rows(compute_uno, weights)}


class OrdinalOutcome(PrognosticOutcome):
    """One of several ordered classes. Its measurements are their indices."""

    regression_name = "ordinal regression"
    concordance_metrics: ClassVar[Mapping[str, Metric]] = {
        "concordance": Metric("Concordance", 3, "C", 0.5)
    }

    def build_regression(self, y: Measurements) -> ProportionalOdds:
        return ProportionalOdds(y, len(self.model.target.levels))

    def weigh_condition(self, y: Measurements, index: int) -> Events:
        return Events.from_mask(y > index)
