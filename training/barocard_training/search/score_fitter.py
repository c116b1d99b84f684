"""Fit a sparse logistic model with integer points, to all rows or fold by fold.

    min  Σ log(1 + exp(−y_i (b + x_i·β)))  +  λ p (1 − p) ‖β‖² / 2,   with at most k rules

The rules come from RegScore's search on the 0/1 target. Its least-squares objective is the
second-order expansion of this one around the prevalence p, so λ means the same in both. Newton's
method then minimises the logistic loss on those rules, and integer_points.py rounds the result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.numerics.logistic import fit_logistic, sigmoid
from barocard_training.search.beam_search import SparseModel
from barocard_training.search.gram import WORD_BITS, IndexArray, NormalEquations, group_rows
from barocard_training.search.integer_points import round_points
from barocard_training.search.layout import CardLayout
from barocard_training.search.products import compute_linear_predictor
from barocard_training.search.selection import (
    BEAM_WIDTH,
    CROSS_VALIDATION_BEAM_WIDTH,
    RuleSelector,
    exclude_columns,
    select_rules,
)


class Hyperparameters(NamedTuple):
    """The settings of one fit."""

    n_rules: int
    l2: float
    excluded: frozenset[int] = frozenset()
    """The indices of features that no rule may use."""


class LogisticFit(NamedTuple):
    """A logistic regression on the selected columns, with its loss's Hessian."""

    problem: NormalEquations
    columns: IndexArray
    coefficients: FloatArray
    """The intercept, followed by the weight of each of `columns`."""
    hessian: FloatArray


class RoundedFit(NamedTuple):
    """A fit with integer points, and the factor that converts them to log-odds."""

    layout: CardLayout
    points: FloatArray
    log_odds_per_point: float
    fit: LogisticFit
    """The same model, with the coefficients that the points stand for."""


class RiskFitter:
    """Fits the rules of a `RuleSelector`, and their integer points, to two classes."""

    def __init__(
        self,
        selector: RuleSelector,
        cohort: Cohort,
        constraints: FeatureConstraints,
        max_points: int,
    ) -> None:
        self._selector, self._cohort = selector, cohort
        self._constraints, self._max_points = constraints, max_points
        self._y = selector.to_bit_order(cohort.y)
        offsets = selector.candidates.design.fold_offsets
        bit_folds = np.repeat(selector.folds, WORD_BITS * np.diff(offsets))
        is_row = ~np.isnan(self._y)
        self._train_masks: dict[int | None, NDArray[np.bool_]] = {
            None: is_row,
            **{fold: is_row & (bit_folds != fold) for fold in selector.folds},
        }

    def fit(self, parameters: Hyperparameters, fold: int | None = None) -> LogisticFit:
        """Select rules and fit real-valued weights, without the rows of `fold`."""
        problem = self._selector.get_problem(fold, parameters.excluded)
        width = BEAM_WIDTH if fold is None else CROSS_VALIDATION_BEAM_WIDTH
        while True:
            model = select_rules(problem, parameters.n_rules, parameters.l2, width)
            fit = self._fit_weights(problem, model, parameters.l2, self._train_masks[fold])
            has_wrong_sign = fit.coefficients[1:] * problem.design.signs[model.columns] < 0
            if not has_wrong_sign.any():
                return fit
            problem = exclude_columns(problem, model.columns[has_wrong_sign])

    def round(self, fit: LogisticFit) -> RoundedFit:
        """Round the weights of a fit that has at least one rule."""
        conditions = [self._selector.candidates.conditions[column] for column in fit.columns]
        layout = CardLayout(
            self._cohort,
            conditions,
            fit.problem.means[fit.columns],
            fit.coefficients[1:],
            self._constraints,
            self._max_points,
        )

        # With the intercept and any redundant weight left free, the loss is quadratic in the rows.
        row_map = np.c_[np.zeros(len(layout.row_weights)), layout.row_weights]
        covariances = np.linalg.solve(fit.hessian, row_map.T)
        row_hessian = np.linalg.inv(row_map @ covariances)
        row_log_odds = row_map @ fit.coefficients
        points, log_odds_per_point = round_points(row_log_odds, row_hessian, layout.constraints)

        rounding_errors = points * log_odds_per_point - row_log_odds
        coefficients = fit.coefficients + covariances @ (row_hessian @ rounding_errors)
        return RoundedFit(
            layout, points, log_odds_per_point, fit._replace(coefficients=coefficients)
        )

    def fit_folds(self, parameters: Hyperparameters) -> list[LogisticFit]:
        """Return one fit for each fold, made without that fold's rows."""
        return [self.fit(parameters, fold) for fold in self._selector.folds]

    def predict_out_of_fold(self, fits: Sequence[LogisticFit]) -> FloatArray:
        """Return each row's log-odds, from one fit for each fold."""
        log_odds = []
        for fold, fit in enumerate(fits):
            intercept, weights = fit.coefficients[0], fit.coefficients[1:]
            model, words = SparseModel(fit.columns, weights), self._selector.get_fold_words(fold)
            log_odds.append(intercept + compute_linear_predictor(fit.problem, model, words))
        return self._selector.to_row_order(np.concatenate(log_odds))

    def _fit_weights(
        self, problem: NormalEquations, model: SparseModel, l2: float, train_mask: NDArray[np.bool_]
    ) -> LogisticFit:
        # Rows with the same rules are fitted as one, so the cost barely grows with the table.
        patterns = group_rows(problem, model.columns, train_mask)
        row_counts = np.bincount(patterns.row_patterns).astype(float)
        positive_counts = np.bincount(patterns.row_patterns, self._y[train_mask])
        design = np.column_stack([np.ones(len(row_counts)), patterns.values])

        prevalence = positive_counts.sum() / row_counts.sum()
        variance = prevalence * (1 - prevalence)
        penalty = l2 * variance * np.eye(design.shape[1])
        penalty[0, 0] = 0
        first_newton_step = np.append(logit(prevalence), model.weights / variance)
        coefficients = fit_logistic(
            design, positive_counts / row_counts, row_counts, penalty, first_newton_step
        )

        risks = sigmoid(design @ coefficients)
        hessian = (design.T * (row_counts * risks * (1 - risks))) @ design + penalty
        return LogisticFit(problem, model.columns, coefficients, hessian)
