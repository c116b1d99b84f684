"""Refit a card of a numeric target by ridge regression."""

from typing import Any

import numpy as np

from barocard_scoring.models.card import Card
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.fitting.finalize import calibrate
from barocard_training.numerics.rounding import choose_decimal_places, round_to_step
from barocard_training.refit.base import RefitResult, Refitter, Update
from barocard_training.refit.design import SLOPE, count_point_places


class LinearRefitter(Refitter):
    """Minimizes the squared error. The intercept is the baseline. The slope scales the points."""

    error_name = "rmse"

    def get_outcomes(self) -> FloatArray:
        return self.cohort.y

    def get_original_slope(self) -> float:
        return 1.0

    def predict_unchanged(self, totals: FloatArray) -> FloatArray:
        return totals

    def solve(
        self, matrix: Any, outcomes: FloatArray, offset: FloatArray, penalty: FloatArray
    ) -> FloatArray:
        gram = (matrix.T @ matrix).toarray() + penalty
        coefficients: FloatArray = np.linalg.solve(gram, matrix.T @ (outcomes - offset))
        return coefficients

    def compute_losses(self, predictions: FloatArray) -> FloatArray:
        return (predictions - self.outcomes) ** 2

    def compute_error(self, predictions: FloatArray) -> float:
        return float(np.sqrt(self.compute_losses(predictions).mean()))

    def build_card(self, update: Update) -> RefitResult:
        design = self.get_design(update)
        decimal_places = choose_decimal_places(self.outcomes, self.predictions[update])
        average_step = 10.0**-decimal_places
        if update.level in ("none", "intercept"):  # the points must survive rounding
            decimal_places = max(decimal_places, count_point_places(self.card))
        step = self.step or 10.0**-decimal_places
        average_step = min(average_step, step)

        config = self.config
        if update.level == "none":
            card = self.assemble_card(
                design.scale_terms(1.0, step, average_step), self.card.baseline
            )
            held_out = self.estimate(card)
        else:
            card, held_out = self._refit_card(update, step, average_step)
        # A flag on a card with bands marks one of them.
        if (update.level == "none" or self.card.bands) and config.cutoff is None:
            config = config.model_copy(update={"cutoff": self.find_original_cutoff()})
        validation = self.build_validation(update, card, held_out)
        return RefitResult(calibrate(card, config, validation), validation, config)

    def _refit_card(
        self, update: Update, step: float, average_step: float
    ) -> tuple[Card, FloatArray]:
        """Return the uncalibrated card, and its folds' estimates."""
        design = self.get_design(update)
        coefficients = self.fit_coefficients(update, self.all_rows)
        if update.level == "points":
            terms = self.build_new_terms(design.compute_points(coefficients), step, average_step)
        else:
            terms = design.scale_terms(coefficients[SLOPE], step, average_step)
        mean_points = self.estimate(self.assemble_card(terms)).mean()
        baseline = (design.matrix @ coefficients).mean() - mean_points

        held_out = np.empty(len(self.outcomes))
        for test_mask, sums, intercept in self.iter_rounded_folds(update, step):
            held_out[test_mask] = sums + round_to_step(intercept, step)
        return self.assemble_card(terms, round_to_step(baseline, step)), held_out
