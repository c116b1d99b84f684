"""Refit a score for a time to an event or for ordered classes, under its own likelihood."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from barocard_scoring.errors import ModelError
from barocard_scoring.models.card import Card
from barocard_scoring.models.risk import RiskTable
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.fitting.finalize import MIN_CLASS_COUNT, set_score_cutoff
from barocard_training.fitting.performance import ValidationPredictions, count_minority_class
from barocard_training.fitting.risk_table import MIN_RISK, fit_risk_table, list_table_scores
from barocard_training.numerics.rounding import AVERAGE_STEP
from barocard_training.outcomes import get_prognostic_outcome
from barocard_training.outcomes.prognosis import PrognosticOutcome
from barocard_training.refit.base import Mask, RefitResult, Refitter, Update
from barocard_training.refit.design import INTERCEPT, SLOPE, count_point_places
from barocard_training.statistics.metrics import compute_brier_losses, to_log_odds


class PrognosticRefitter(Refitter):
    """The intercept is the baseline risk. A prediction is a row's risk for each table column."""

    error_name = "brier"

    @cached_property
    def _outcome(self) -> PrognosticOutcome:
        return get_prognostic_outcome(self.card)

    @property
    def link_fields(self) -> Mapping[str, Any]:
        return {"flag": self.card.flag, "risk": self.card.risk}

    def get_outcomes(self) -> FloatArray:
        if not self.card.flag:
            raise ModelError(f"a {self.card.link} card needs a flag in order to be refitted")
        return self.cohort.y

    def get_original_slope(self) -> float | None:
        """Return the slope of the line through the card's table, on the likelihood's scale."""
        assert isinstance(self.card.risk, RiskTable)
        scores, *columns = np.array(self.card.risk.table).T
        risks = columns[self.card.risk_index]
        is_exact = (risks > MIN_RISK) & (risks < 1 - MIN_RISK)
        if is_exact.sum() < 2:
            return None
        predictor = self._outcome.build_regression(self.outcomes).to_predictor(risks[is_exact])
        weights = np.sqrt(risks * (1 - risks))[is_exact]  # rounding distorts the extreme risks
        return float(np.polyfit(scores[is_exact], predictor, 1, w=weights)[0])

    def predict_unchanged(self, totals: FloatArray) -> FloatArray:
        return self.card.predict_risks(totals.round(12)).T

    def solve(
        self, matrix: Any, outcomes: FloatArray, offset: FloatArray, penalty: FloatArray
    ) -> FloatArray:
        """The intercept only centers the predictor, since the baseline risk is fitted to it."""
        columns = matrix[:, SLOPE:].toarray()
        regression = self._outcome.build_regression(outcomes)
        weights = regression.fit_weights(columns, penalty.diagonal()[SLOPE:])
        return np.insert(weights, INTERCEPT, -columns.mean(axis=0) @ weights)

    def predict_fold(self, predictor: FloatArray, train_mask: Mask) -> FloatArray:
        regression = self._outcome.build_regression(self.outcomes[train_mask])
        return regression.predict_risks(predictor[train_mask], predictor[~train_mask])

    def compute_losses(self, predictions: FloatArray) -> FloatArray:
        conditions = self._outcome.weigh_conditions(self.outcomes)
        losses = map(compute_brier_losses, predictions.T, conditions, strict=True)
        return np.asarray(np.mean(list(losses), axis=0))

    def compute_error(self, predictions: FloatArray) -> float:
        return float(self.compute_losses(predictions).mean())

    def has_enough_outcomes(self) -> bool:
        return count_minority_class(self.card, self.cohort) >= MIN_CLASS_COUNT

    def build_card(self, update: Update) -> RefitResult:
        step = self.step or 10.0 ** -count_point_places(self.card)
        if update.level == "points":
            return self._refit_points(update, step)

        terms = self.get_design(update).scale_terms(1.0, step, min(step, AVERAGE_STEP))
        card = self.assemble_card(terms, self.card.baseline)
        validation = self.build_validation(update, card, self.estimate(card))
        if update.level == "none":
            card = card.model_copy(update={"population": self.card.population})
        else:
            slope = self.fit_coefficients(update, self.all_rows)[SLOPE]
            card = self._fit_risks(card, validation, step, slope)

        cutoff, config = self.find_original_cutoff(), self.config
        if cutoff is not None:
            config = config.model_copy(update={"cutoff": cutoff})
        return RefitResult(set_score_cutoff(card, config, validation), validation, config)

    def _fit_risks(
        self, card: Card, validation: ValidationPredictions, step: float, slope: float
    ) -> Card:
        scores = list_table_scores(card, validation.fitted, step)
        return fit_risk_table(card, validation, scores, slope)

    def _refit_points(self, update: Update, step: float) -> RefitResult:
        card, slope, held_out = self.fit_score_points(update, step)
        scores = list_table_scores(card, self.estimate(card), step)
        validation = self.build_validation(update, card, held_out.clip(scores[0], scores[-1]))
        card = self._fit_risks(card, validation, step, slope)

        candidates = [to_log_odds(risks[:, card.risk_index]) for risks in validation.candidates]
        validation = validation._replace(candidates=candidates)
        return RefitResult(set_score_cutoff(card, self.config, validation), validation, self.config)
