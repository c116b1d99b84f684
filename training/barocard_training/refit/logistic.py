"""Refit a risk score by penalized logistic regression."""

from typing import Any

import numpy as np
from scipy.special import logit

from barocard_scoring.errors import ModelError
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.fitting.calibration import round_risk_curve
from barocard_training.fitting.cutoff import check_both_outcomes, include_likely_scores
from barocard_training.fitting.finalize import MIN_CLASS_COUNT, calibrate_score
from barocard_training.numerics.logistic import fit_logistic, log_loss, sigmoid
from barocard_training.numerics.rounding import AVERAGE_STEP
from barocard_training.refit.base import RefitResult, Refitter, Update
from barocard_training.refit.design import INTERCEPT, SLOPE, RefitDesign, count_point_places

MIN_RISK = 1e-9  # keeps the log-odds of a published risk of 0 finite


class LogisticRefitter(Refitter):
    """Minimizes the log loss. The intercept and the slope are those of the risk curve."""

    error_name = "brier"

    def get_outcomes(self) -> FloatArray:
        if not self.config.flag:
            raise ModelError("a logistic card without a flag needs one to be refitted to")
        cases = self.config.flag.evaluate_condition(self.cohort.y)
        check_both_outcomes(cases, "row")
        return cases.astype(float)

    def get_original_slope(self) -> float | None:
        return self.card.risk_curve.slope if self.card.risk_curve else None

    def predict_unchanged(self, totals: FloatArray) -> FloatArray:
        if not self.has_same_flag:
            return np.full(len(totals), np.nan)
        risks = self.card.predict_probability(totals.round(12))
        log_odds: FloatArray = logit(risks.clip(MIN_RISK, 1 - MIN_RISK))
        return log_odds

    def solve(
        self, matrix: Any, outcomes: FloatArray, offset: FloatArray, penalty: FloatArray
    ) -> FloatArray:
        row_count = len(outcomes)
        smoothed = (outcomes * row_count + 0.5) / (row_count + 1)  # a fold may have one class
        prevalence = smoothed.mean()
        start = np.zeros(matrix.shape[1])
        start[INTERCEPT] = np.log(prevalence / (1 - prevalence)) - offset.mean()
        # The log loss curves at most a quarter as much as the squared error.
        return fit_logistic(matrix, smoothed, np.ones(row_count), penalty / 4, start, offset)

    def compute_losses(self, predictions: FloatArray) -> FloatArray:
        return log_loss(predictions, self.outcomes)

    def compute_error(self, predictions: FloatArray) -> float:
        return float(np.mean((sigmoid(predictions) - self.outcomes) ** 2))

    def has_enough_outcomes(self) -> bool:
        case_count = self.outcomes.sum()
        return bool(min(case_count, len(self.outcomes) - case_count) >= MIN_CLASS_COUNT)

    def build_card(self, update: Update) -> RefitResult:
        step = self.step or 10.0 ** -count_point_places(self.card)
        if update.level == "points":
            return self._refit_points(update, step)
        return self._refit_risk_curve(update, step)

    def _refit_risk_curve(self, update: Update, step: float) -> RefitResult:
        """Keep the card's totals, and its cutoff unless the settings ask for another."""
        terms = self.get_design(update).scale_terms(1.0, step, min(step, AVERAGE_STEP))
        card = self.assemble_card(terms, self.card.baseline)
        totals, config, cutoff = self.estimate(card), self.config, self.find_original_cutoff()
        risk = None
        if update.level != "none":
            design = RefitDesign(card, self.cohort.get_feature_values(card.features))
            intercept, slope = self.fit_coefficients(update, self.all_rows, design)[: SLOPE + 1]
            risk = round_risk_curve(intercept - slope * card.baseline, slope, totals.mean())
            if cutoff is not None:
                cutoff = include_likely_scores(cutoff, totals, risk.predict_probability(totals))
        if cutoff is not None:
            config = config.model_copy(update={"cutoff": cutoff})

        validation = self.build_validation(update, card, totals)
        card = calibrate_score(card, config, validation, risk)
        if update.level == "none":
            fields = {"bands": self.card.bands, "population": self.card.population}
            card = card.model_copy(update=fields | {"risk": self.card.risk_curve or self.card.risk})
        return RefitResult(card, validation, config)

    def _refit_points(self, update: Update, step: float) -> RefitResult:
        card, _, held_out = self.fit_score_points(update, step)
        validation = self.build_validation(update, card, held_out)
        return RefitResult(calibrate_score(card, self.config, validation), validation, self.config)
