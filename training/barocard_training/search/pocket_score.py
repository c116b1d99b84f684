"""Fit a pocket score: at most k rules with small integer points, under any likelihood.

The least-squares search selects the rules on the likelihood's `response`. Newton's method then
maximizes the likelihood itself on those rules, and integer_points.py rounds the result.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.classification import AUC_TOLERANCE, FittedScore, build_size_curves
from barocard_training.config import PocketScoreConfig
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.search.beam_search import SparseModel
from barocard_training.search.candidates import PADDING, make_candidates
from barocard_training.search.gram import WORD_BITS, IndexArray, NormalEquations
from barocard_training.search.integer_points import round_points
from barocard_training.search.layout import CardLayout, FittedColumn, LayoutContext, RoundedSlope
from barocard_training.search.likelihood import Likelihood
from barocard_training.search.products import build_matrix, compute_linear_predictor
from barocard_training.search.selection import (
    BEAM_WIDTH,
    CROSS_VALIDATION_BEAM_WIDTH,
    RuleSelector,
    exclude_columns,
    select_rules,
)
from barocard_training.search.slopes import Slope
from barocard_training.search.staircases import StaircaseFitter
from barocard_training.search.tuning import RULE_COUNTS, FeatureSet, Hyperparameters, Loss, tune
from barocard_training.search.unknown_rows import add_unknown_rows, clip_unknown_rows

MAX_AUTO_RULES = 20
PENALTIES_PER_RULE = (15.0, 3.0)
PENALTIES_PER_STEP = (2.5, 0.5)  # without slopes, whose columns are larger


class LikelihoodFit(NamedTuple):
    """The likelihood's maximum on the selected columns."""

    problem: NormalEquations
    columns: IndexArray
    coefficients: FloatArray
    """The likelihood's own parameters, followed by the weight of each of `columns`."""
    hessian: FloatArray
    staircases: Sequence[RoundedSlope] = ()
    """After rounding, what replaces the slopes, with increments of the linear predictor."""

    @property
    def weights(self) -> FloatArray:
        """The weight of each of `columns`."""
        return self.coefficients[len(self.coefficients) - len(self.columns) :]


class RoundedFit(NamedTuple):
    """A fit with integer points, and the factor that converts them to the linear predictor."""

    layout: CardLayout
    points: FloatArray
    log_odds_per_point: float
    fit: LikelihoodFit
    """The same model, with the coefficients that the points stand for."""


def fit_pocket_scores(
    cohort: Cohort,
    likelihood: Likelihood,
    folds: NDArray[np.intp],
    config: PocketScoreConfig,
    metric_name: str,
) -> list[FittedScore]:
    """Return the best score, followed by up to `config.alternatives` others.

    `cohort.y` is not read. `metric_name` names the result of `likelihood.score_folds` in the
    provenance's curves.
    """
    constraints = FeatureConstraints.from_config(cohort, config)
    loss = PocketScoreLoss(cohort, likelihood, folds, config, constraints)
    tuning = tune(loss, config, constraints)

    provenance: dict[str, Any] = {"chosen": {"l2": tuning.best.l2}}
    if tuning.suggested_size:
        provenance["chosen"]["suggested_rules"] = tuning.suggested_size
        score_by_size = {size: -error for size, error in tuning.error_by_size.items()}
        provenance["curves"] = build_size_curves(score_by_size, metric_name)
    rejected = [loss.get_out_of_fold(other) for other in tuning.compared if other != tuning.best]
    return [
        loss.build_score(parameters, rejected, provenance)
        for parameters in (tuning.best, *tuning.alternatives)
    ]


class PocketScoreLoss(Loss):
    """Fits rules and integer points, and ranks fits by their concordance within the folds."""

    def __init__(
        self,
        cohort: Cohort,
        likelihood: Likelihood,
        folds: NDArray[np.intp],
        config: PocketScoreConfig,
        constraints: FeatureConstraints,
    ) -> None:
        super().__init__()
        self._cohort = replace(cohort, y=likelihood.response)
        self._likelihood, self._folds = likelihood, folds
        self._config, self._constraints = config, constraints
        self.candidates = make_candidates(
            self._cohort, folds, constraints, has_slopes=config.slopes, is_pocket_score=True
        )
        self._selector = RuleSelector(self.candidates)
        get_fitter = cache(partial(StaircaseFitter, self.candidates))
        self._layout_context = LayoutContext(
            self._cohort, constraints, config.max_points, get_fitter
        )
        self.get_fit = cache(self._fit)

    def predict_out_of_fold(self, parameters: Hyperparameters) -> FloatArray:
        return self._predict([self.get_fit(parameters, fold) for fold in self._selector.folds])

    def select_features(self, parameters: Hyperparameters) -> FeatureSet:
        return self._selector.get_features(self.get_fit(parameters, None).columns)

    def list_penalties(self, n_rules: int) -> list[float]:
        penalties = PENALTIES_PER_RULE if self._config.slopes else PENALTIES_PER_STEP
        return [n_rules * penalty for penalty in penalties]

    def list_sizes(self) -> list[int]:
        if self._config.n_rules:
            return []
        min_size = len(self._constraints.required)
        return sorted({max(size, min_size) for size in RULE_COUNTS if size <= MAX_AUTO_RULES})

    def compute_error(self, predictions: FloatArray) -> float:
        return -float(self._likelihood.score_folds(predictions, self._folds).mean())

    def compute_tolerance(self, min_error: float) -> float:
        return AUC_TOLERANCE

    def is_better(self, predictions: FloatArray, incumbent: FloatArray) -> bool:
        """Require a gain overall, and a loss in no fold.

        On a small table, the best mean concordance is mostly noise, and choosing it costs accuracy.
        """
        if predictions is incumbent:
            return False
        scores = self._likelihood.score_folds(predictions, self._folds)
        incumbent_scores = self._likelihood.score_folds(incumbent, self._folds)
        return bool((scores >= incumbent_scores).all() and scores.mean() > incumbent_scores.mean())

    def build_score(
        self,
        parameters: Hyperparameters,
        rejected: Sequence[FloatArray],
        provenance: dict[str, Any],
    ) -> FittedScore:
        """Round the fit of `parameters`, and those of its folds, whose predictions measure it."""
        fold_fits = [self.get_fit(parameters, fold) for fold in self._selector.folds]
        out_of_fold = self._predict(
            [self._round(fit).fit if len(fit.columns) else fit for fit in fold_fits]
        )

        fit, terms, log_odds_per_point = self.get_fit(parameters, None), [], 1.0
        if len(fit.columns):
            layout, points, log_odds_per_point, fit = self._round(fit)
            terms = layout.build_terms(points)
        self._constraints.check_required(self._cohort, terms)
        mean_log_odds = self._likelihood.get_intercept(fit.coefficients)  # columns are centered
        candidates = [out_of_fold, *rejected]
        return FittedScore(
            terms, log_odds_per_point, mean_log_odds, out_of_fold, candidates, provenance
        )

    def _fit(self, parameters: Hyperparameters, fold: int | None) -> LikelihoodFit:
        """Select rules and fit real-valued weights, without the rows of `fold`."""
        row_indices = self.candidates.row_indices
        train_mask = row_indices != PADDING
        if fold is not None:
            words = self._selector.get_fold_words(fold)
            train_mask[WORD_BITS * words.start : WORD_BITS * words.stop] = False

        problem = self._selector.get_problem(fold, parameters.excluded)
        width = BEAM_WIDTH if fold is None else CROSS_VALIDATION_BEAM_WIDTH
        while True:
            model = select_rules(problem, parameters.n_rules, parameters.l2, width)
            columns, start = add_unknown_rows(self.candidates, problem, model, parameters.l2)
            design = build_matrix(self.candidates, problem, columns, train_mask)
            optimum = self._likelihood.fit(design, row_indices[train_mask], parameters.l2, start)
            fit = LikelihoodFit(problem, columns, *optimum)
            has_wrong_sign = fit.weights * problem.design.signs[columns] < 0
            if not has_wrong_sign.any():
                model = SparseModel(columns, fit.weights)
                fit.weights[:] = clip_unknown_rows(self.candidates, problem, model)
                return fit
            problem = exclude_columns(problem, columns[has_wrong_sign])

    def _round(self, fit: LikelihoodFit) -> RoundedFit:
        """Round the weights of a fit that has at least one rule."""
        free_count = len(fit.coefficients) - len(fit.columns)
        curvatures = fit.hessian.diagonal()[free_count:]
        columns = [
            FittedColumn(
                self.candidates.rules[column], fit.problem.means[column], weight, curvature
            )
            for column, weight, curvature in zip(fit.columns, fit.weights, curvatures, strict=True)
        ]
        layout = CardLayout(columns, self._layout_context)

        # With the intercept and any redundant weight left free, the loss is quadratic in the rows.
        row_map = np.pad(layout.row_weights, ((0, 0), (free_count, 0)))
        covariances = np.linalg.solve(fit.hessian, row_map.T)
        row_hessian = np.linalg.inv(row_map @ covariances)
        row_log_odds = row_map @ fit.coefficients
        points, scale = round_points(row_log_odds, row_hessian, layout.constraints, layout.effects)

        rounding_errors = layout.effects.look_up(points)[0] * scale - row_log_odds
        rounded = fit._replace(
            coefficients=fit.coefficients + covariances @ (row_hessian @ rounding_errors),
            staircases=[
                slope._replace(increment=slope.increment * scale)
                for slope in layout.list_slopes(points)
            ],
        )
        rounded.weights[[isinstance(column.rule, Slope) for column in columns]] = 0
        return RoundedFit(layout, points, scale, rounded)

    def _predict(self, fold_fits: Sequence[LikelihoodFit]) -> FloatArray:
        """Return each row's linear predictor, from one fit for each fold."""
        predictions = []
        for fold, fit in enumerate(fold_fits):
            model, words = (
                SparseModel(fit.columns, fit.weights),
                self._selector.get_fold_words(fold),
            )
            predictor = compute_linear_predictor(self.candidates, fit.problem, model, words)
            for slope, staircase, increment in fit.staircases:
                values = self._cohort.values[slope.feature].take(self.candidates.get_rows(words))
                predictor += increment * staircase.count_steps(values)
            predictions.append(self._likelihood.get_intercept(fit.coefficients) + predictor)
        return self._selector.to_row_order(np.concatenate(predictions))
