"""Fit RegScore's rules and weights to all rows, or fold by fold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.regscore.config import LossName
from barocard_training.regscore.refinement import fit_huber, round_weights
from barocard_training.search.beam_search import SparseModel
from barocard_training.search.branch_and_bound import choose_beam_width, solve_exact
from barocard_training.search.gram import WORD_BITS, NormalEquations
from barocard_training.search.products import compute_linear_predictor
from barocard_training.search.selection import (
    BEAM_WIDTH,
    CROSS_VALIDATION_BEAM_WIDTH,
    RuleSelector,
    select_rules,
)
from barocard_training.search.tuning import Hyperparameters
from barocard_training.search.unknown_rows import add_unknown_rows, clip_unknown_rows


class FitResult(NamedTuple):
    """A fitted model, with its optimality gap if the exact solver ran."""

    model: SparseModel
    intercept: float
    """The mean prediction of the training rows."""
    gap: float | None = None


class RuleFitter:
    """Fits the rules of a `RuleSelector`, and their weights, to a numeric target.

    `fold_selectors[i]` has the candidates of the fit without fold i, in the same order of rows.
    """

    def __init__(
        self,
        selector: RuleSelector,
        fold_selectors: Sequence[RuleSelector],
        y: FloatArray,
        step: float | None,
    ) -> None:
        self._selector, self._fold_selectors, self._step = selector, fold_selectors, step
        self._y = selector.to_bit_order(y)
        self._mean = float(y.mean())
        self._total_sum_of_squares = float(y.var()) * len(y)

    def fit(self, parameters: Hyperparameters, loss: LossName) -> FitResult:
        """Fit to all rows by beam search."""
        problem = self._selector.get_problem(None, parameters.excluded)
        model = select_rules(problem, parameters.n_rules, parameters.l2, BEAM_WIDTH)
        return self._refine(self._selector, problem, parameters, model, loss)

    def fit_exact(self, parameters: Hyperparameters, timeout_seconds: float) -> FitResult:
        """Fit to all rows by branch and bound."""
        n_rules, l2 = parameters.n_rules, parameters.l2
        problem = self._selector.get_problem(None, parameters.excluded)
        initial = select_rules(problem, n_rules, l2, choose_beam_width(problem, n_rules))
        solution = solve_exact(
            problem, n_rules, l2, initial.columns, self._total_sum_of_squares, timeout_seconds
        )
        model = SparseModel(solution.columns, solution.weights)
        return self._refine(self._selector, problem, parameters, model, "squared")._replace(
            gap=solution.gap
        )

    def predict_out_of_fold(self, parameters: Hyperparameters, loss: LossName) -> FloatArray:
        """Predict each row by a fit to the other folds."""
        predictions = np.empty(len(self._y))
        for fold, selector in enumerate(self._fold_selectors):
            words = selector.get_fold_words(fold)
            validation_bits = slice(WORD_BITS * words.start, WORD_BITS * words.stop)

            problem = selector.get_problem(fold, parameters.excluded)
            model = select_rules(
                problem, parameters.n_rules, parameters.l2, CROSS_VALIDATION_BEAM_WIDTH
            )
            fit = self._refine(selector, problem, parameters, model, loss, validation_bits)
            offsets = compute_linear_predictor(
                selector.candidates, problem, fit.model, words, self._step
            )
            predictions[validation_bits] = fit.intercept + offsets
        return self._selector.to_row_order(predictions)

    def _refine(
        self,
        selector: RuleSelector,
        problem: NormalEquations,
        parameters: Hyperparameters,
        model: SparseModel,
        loss: LossName,
        validation_bits: slice = slice(0),
    ) -> FitResult:
        candidates = selector.candidates
        model = add_unknown_rows(candidates, problem, model, parameters.l2)
        if loss == "huber":
            training_y = self._y.copy()
            training_y[validation_bits] = np.nan
            weights, intercept = fit_huber(candidates, problem, model, parameters.l2, training_y)
            model = model._replace(weights=weights)
        else:
            design, fold_weights = problem.design, problem.fold_weights
            centered_sum = fold_weights @ design.target_sums[:, 0]  # column 0 is true in every row
            intercept = self._mean + float(centered_sum / (fold_weights @ design.sums[:, 0]))
        model = model._replace(weights=clip_unknown_rows(candidates, problem, model))
        if self._step:
            model = model._replace(weights=round_weights(problem, model, parameters.l2, self._step))
        return FitResult(model, intercept)
