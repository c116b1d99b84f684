"""Refit a risk score by penalised logistic regression."""

from typing import Any

import numpy as np

from barocard_scoring.errors import ModelError
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import count_decimal_places
from barocard_training.fitting.calibration import round_risk_curve
from barocard_training.fitting.cutoff import check_both_outcomes, include_likely_scores
from barocard_training.fitting.finalize import MIN_CLASS_COUNT, calibrate_score
from barocard_training.numerics.logistic import fit_logistic, log_loss, sigmoid
from barocard_training.refit.base import RefitResult, Refitter, Update
from barocard_training.refit.design import INTERCEPT, SLOPE, RefitDesign


class LogisticRefitter(Refitter):
    """Minimises the log loss. The intercept and the slope are those of the risk curve."""

    error_name = "brier"

    def get_outcomes(self) -> FloatArray:
        if not self.config.flag:
            raise ModelError("a logistic card without a flag needs one to be refitted to")
        cases = self.config.flag.evaluate_condition(self.cohort.y)
        check_both_outcomes(cases, "row")
        return cases.astype(float)

    def get_original_line(self) -> tuple[float, float]:
        curve = self.card.risk_curve
        assert curve
        return curve.intercept + curve.slope * self.card.baseline, curve.slope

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
        step = self.step or 10.0 ** -count_decimal_places(self.get_design(update).points)
        if update.level == "points":
            return self._refit_points(update, step)
        return self._refit_risk_curve(update, step)

    def _refit_risk_curve(self, update: Update, step: float) -> RefitResult:
        """Keep the card's totals, and its cutoff unless the settings ask for another."""
        terms = self.get_design(update).scale_terms(1.0, step)
        card = self.assemble_card(terms, self.card.baseline)
        totals = card.estimate(self.values)
        coefficients = self.fit_coefficients(update, self.all_rows, RefitDesign(card, self.values))
        slope = coefficients[SLOPE]
        risk = round_risk_curve(
            coefficients[INTERCEPT] - slope * card.baseline, slope, totals.mean()
        )

        config, original_flag = self.config, self.card.flag
        has_same_flag = (
            original_flag and original_flag.model_copy(update={"cutoff": None}) == config.flag
        )
        if original_flag and has_same_flag and config.cutoff is None and config.sensitivity is None:
            assert original_flag.cutoff is not None  # the logistic link requires one
            risks = risk.predict_probability(totals)
            cutoff = include_likely_scores(original_flag.cutoff, totals, risks)
            config = config.model_copy(update={"cutoff": cutoff})

        validation = self.build_validation(update, card, totals)
        return RefitResult(calibrate_score(card, config, validation, risk), validation, config)

    def _refit_points(self, update: Update, step: float) -> RefitResult:
        """Fit new points, of which the largest keeps the size of the card's largest."""
        design = self.get_design(update)
        coefficients = self.fit_coefficients(update, self.all_rows)
        row_log_odds = design.compute_points(coefficients)
        largest_points = np.abs(design.points).max() or 1
        log_odds_per_point = float(np.abs(row_log_odds).max() / largest_points) or 1.0
        card = self.assemble_card(design.build_terms(row_log_odds / log_odds_per_point, step))

        log_odds = np.empty(len(self.outcomes))
        for test_mask, sums, intercept in self.iter_rounded_folds(
            update, step * log_odds_per_point
        ):
            log_odds[test_mask] = sums + intercept
        mean_log_odds = (design.matrix @ coefficients).mean()
        scores = (log_odds - mean_log_odds) / log_odds_per_point + card.estimate(self.values).mean()

        validation = self.build_validation(update, card, (scores / step).round() * step)
        return RefitResult(calibrate_score(card, self.config, validation), validation, self.config)
