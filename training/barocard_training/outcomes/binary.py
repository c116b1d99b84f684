"""A condition that is present or absent, whose risk rises with the total."""

from collections.abc import Iterator, Sequence
from math import exp
from typing import ClassVar

import numpy as np
import pandas as pd

from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.metrics import compute_brier_losses, to_log_odds
from barocard_training.statistics.sample import PredictionSample
from barocard_training.statistics.sample_size import SampleSize, estimate_binary_size


class BinaryOutcome(Outcome):
    """The outcome of a model with the logistic link. Its common scale is the log-odds."""

    primary_metric = "auc"
    intercept_metric = "calibration_intercept"
    prediction_name = "risk"
    prediction_metric = "prevalence"
    loss_label = "Brier score"
    baseline_description = (
        "Slope is the calibration slope, ideally 1. Each card flags at its own cutoff, and each "
        "learner at a risk equal to the prevalence. 'no model' predicts the prevalence and the "
        "majority class."
    )
    rank_metrics: ClassVar[Sequence[str]] = ("auc",)

    @property
    def certain_cutoff(self) -> float:
        return 0.0

    def to_common_scale(self, totals: FloatArray) -> FloatArray:
        if curve := self.model.risk_curve:
            # A flat curve gets a negligible slope, to keep the order of the totals.
            return curve.intercept + (curve.slope or 1e-6) * totals
        return to_log_odds(self.model.predict_probability(totals))

    def get_predictions(self, scores: Scores) -> FloatArray:
        return scores.probability

    def compute_losses(self, sample: PredictionSample) -> FloatArray:
        events = self.weigh_events(sample.y)
        if events is None:
            return np.full(len(sample), np.nan)
        return compute_brier_losses(sample.scores.probability, events)

    def compute_sample_size(self, cohort: Cohort, figures: pd.DataFrame) -> SampleSize | None:
        r_squared = 1 - exp(2 * (figures["value"]["log_loss"] - figures["trivial"]["log_loss"]))
        prevalence = figures["value"]["prevalence"]
        return estimate_binary_size(cohort.features, cohort.count_groups(), r_squared, prevalence)

    def predict_baselines(
        self, train: Cohort, test: Cohort, seed: int
    ) -> Iterator[tuple[str, Scores]]:
        from barocard_training.outcomes import baselines  # its learners are slow to import

        assert self.flag  # training gives every risk score one
        is_case = self.flag.evaluate_condition(train.y)
        prevalence = is_case.mean()
        for name, learner in baselines.make_baselines(train, True, seed).items():
            learner.fit(baselines.to_matrix(train), is_case)
            risks = learner.predict_proba(baselines.to_matrix(test))[:, 1]
            # For calibrated risks, this cutoff maximizes Youden's index, as a card's does.
            yield name, baselines.build_scores(risks, risks >= prevalence, risks)
        risks = np.full(len(test.y), prevalence)
        yield baselines.NULL_MODEL, baselines.build_scores(risks, risks > 0.5, risks)
