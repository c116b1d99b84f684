"""A measured number, which the total estimates."""

from collections.abc import Iterator, Mapping, Sequence
from math import nan
from typing import ClassVar

import numpy as np
import pandas as pd

from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.outcomes.base import Outcome
from barocard_training.outcomes.metric import ESTIMATE_METRICS, Metric
from barocard_training.statistics.bootstrap import Clusters
from barocard_training.statistics.curves import compute_calibration_curve
from barocard_training.statistics.metrics import (
    MetricFunction,
    measure_errors,
    measure_means,
    measure_null_errors,
)
from barocard_training.statistics.sample import Measurements, PredictionSample
from barocard_training.statistics.sample_size import SampleSize, estimate_continuous_size


class NumericOutcome(Outcome):
    """The outcome of a model with the identity link."""

    primary_metric = "mae"
    intercept_metric = "bias"
    prediction_name = "estimate"
    prediction_metric = "mae"
    loss_label = "mean absolute error"
    baseline_description = "'no model' predicts the median. Any flag is at the threshold itself."

    stored_metrics = (
        *("mae", "mae_of_mean", "mae_of_median", "rmse", "rmse_of_mean", "r"),
        *Outcome.stored_metrics,
    )
    cited_metrics = ("mae", "rmse", "bias", "estimate_slope", "coverage", *Outcome.cited_metrics)
    paired_metrics = ("mae", "rmse", "bias", *Outcome.paired_metrics)
    pooled_metrics = ("mae", "bias", "estimate_slope", *Outcome.pooled_metrics)
    compared_metrics = ("mae", "r", *Outcome.compared_metrics)
    subgroup_tables: ClassVar[Mapping[str, Sequence[str]]] = {
        "Error": ("mae", "coverage"),
        "Calibration of the estimate": ("bias", "estimate_slope"),
        **Outcome.subgroup_tables,
    }

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return {**ESTIMATE_METRICS, **super().metrics}

    @property
    def direction(self) -> int:
        return -1 if self.flag and not self.flag.is_greater_than else 1

    @property
    def certain_cutoff(self) -> float:
        return self.flag.threshold if self.flag else nan

    def to_common_scale(self, totals: FloatArray) -> FloatArray:
        return totals

    def get_predictions(self, scores: Scores) -> FloatArray:
        return scores.estimate

    def measure_totals(
        self, totals: FloatArray, y: Measurements, clusters: Clusters
    ) -> Sequence[MetricFunction]:
        return [measure_errors(totals, y, clusters)]

    def measure_predictions(
        self, sample: PredictionSample, clusters: Clusters, null_mean: FloatArray | float | None
    ) -> Iterator[MetricFunction]:
        yield from super().measure_predictions(sample, clusters, null_mean)
        y, low, high = sample.y, sample.scores.low, sample.scores.high
        yield measure_null_errors(y, y.mean() if null_mean is None else null_mean, clusters)
        if not np.isnan(low).all():
            terms = {"coverage": (low <= y) & (y <= high), "width": high - low}
            yield measure_means(terms, clusters)

    def compute_tuning_losses(
        self, totals: FloatArray, y: Measurements, clusters: Clusters, weights: FloatArray
    ) -> FloatArray:
        losses: FloatArray = clusters.sum_terms([(totals - y) ** 2])[0] @ weights
        return losses

    def compute_losses(self, sample: PredictionSample) -> FloatArray:
        errors: FloatArray = abs(sample.scores.estimate - sample.y)
        return errors

    def compute_estimate_calibration(self, sample: PredictionSample, seed: int) -> pd.DataFrame:
        return compute_calibration_curve(sample.scores.estimate, sample.y, sample.clusters, seed)

    def compute_sample_size(self, cohort: Cohort, figures: pd.DataFrame) -> SampleSize:
        rmse, null_rmse = figures["value"]["rmse"], figures["trivial"]["rmse"]
        r_squared = 1 - (rmse / null_rmse) ** 2 if null_rmse else 0
        return estimate_continuous_size(cohort.features, cohort.count_groups(), r_squared, cohort.y)

    def predict_baselines(
        self, train: Cohort, test: Cohort, seed: int
    ) -> Iterator[tuple[str, Scores]]:
        from barocard_training.outcomes import baselines  # its learners are slow to import

        def build_scores(estimates: FloatArray) -> Scores:
            flags = self.flag.evaluate_condition(estimates) if self.flag else nan
            return baselines.build_scores(estimates, flags, nan)

        for name, learner in baselines.make_baselines(train, False, seed).items():
            learner.fit(baselines.to_matrix(train), train.y)
            yield name, build_scores(learner.predict(baselines.to_matrix(test)))
        # The median minimizes the absolute error, and is on the side of the majority outcome.
        yield baselines.NULL_MODEL, build_scores(np.full(len(test.y), np.median(train.y)))
