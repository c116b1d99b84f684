"""Train a RiskScore card: candidates, cross-validation, search, rounding and calibration."""

from functools import cache
from typing import Any

from barocard_scoring.models.card import Card
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.progress import track_progress
from barocard_training.classification import (
    FittedScore,
    assign_class_folds,
    binarize_target,
    build_logistic_card,
    build_size_curves,
    compute_fold_aucs,
    suggest_size,
)
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.riskscore.config import RiskScoreConfig
from barocard_training.search.alternatives import find_alternatives
from barocard_training.search.candidates import make_candidates
from barocard_training.search.score_fitter import Hyperparameters, RiskFitter
from barocard_training.search.selection import RuleSelector
from barocard_training.threads import limit_blas_threads

RULE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20)
PENALTIES_PER_RULE = (2.5, 0.5)  # the first is the default


def train_risk_scores(cohort: Cohort, config: RiskScoreConfig) -> list[Card]:
    """Return the best card, followed by up to `config.alternatives` others."""
    with limit_blas_threads():
        return _RiskScoreTrainer(cohort, config).train()


class _RiskScoreTrainer:
    def __init__(self, cohort: Cohort, config: RiskScoreConfig) -> None:
        self._cohort, self._config = cohort, config
        binary_cohort = binarize_target(cohort, config.condition)
        self._y, self._folds = binary_cohort.y, assign_class_folds(binary_cohort, config.seed)
        self._constraints = FeatureConstraints.from_config(cohort, config)
        candidates = make_candidates(binary_cohort, "learned", self._folds, self._constraints)
        self._selector = RuleSelector(candidates)
        self._fitter = RiskFitter(
            self._selector, binary_cohort, self._constraints, config.max_points
        )
        self._fit, self._fit_folds = cache(self._fitter.fit), cache(self._fitter.fit_folds)
        self._predict_out_of_fold = cache(self._compute_out_of_fold)

    def train(self) -> list[Card]:
        n_rules, provenance = self._config.n_rules, dict[str, Any]()
        compared = []
        if n_rules is None:
            min_size = max(1, len(self._constraints.required))
            sizes = sorted({max(size, min_size) for size in RULE_COUNTS})
            compared = [self._make_grid(size)[0] for size in sizes]
            auc_by_size = {
                parameters.n_rules: self._compute_auc(parameters)
                for parameters in track_progress(compared, "trying sizes")
            }
            n_rules = suggest_size(auc_by_size)
            provenance["curves"] = build_size_curves(auc_by_size)

        grid = self._make_grid(n_rules)
        best = self._tune(grid)
        compared += grid
        provenance["chosen"] = {"l2": best.l2}
        if self._config.n_rules is None:
            provenance["chosen"]["suggested_rules"] = n_rules

        get_features = self._selector.get_features
        alternatives = find_alternatives(
            best,
            get_features(self._fit(best).columns),
            select_features=lambda variant: get_features(self._fit(variant).columns),
            compute_loss=lambda variant: -self._compute_auc(variant),
            required=self._constraints.required,
            max_count=self._config.alternatives,
        )
        rejected = [parameters for parameters in compared if parameters != best]
        cards = [
            self._build_card(parameters, rejected, provenance)
            for parameters in (best, *alternatives)
        ]
        if not cards[0].terms:
            warn_training("no rule separates the classes, so the card is its baseline alone")
        return cards

    def _make_grid(self, n_rules: int) -> list[Hyperparameters]:
        l2 = self._config.l2
        penalties = [l2] if l2 else [n_rules * penalty for penalty in PENALTIES_PER_RULE]
        return [Hyperparameters(n_rules, l2, self._constraints.excluded) for l2 in penalties]

    def _compute_out_of_fold(self, parameters: Hyperparameters) -> FloatArray:
        return self._fitter.predict_out_of_fold(self._fit_folds(parameters))

    def _compute_fold_aucs(self, parameters: Hyperparameters) -> FloatArray:
        return compute_fold_aucs(self._y, self._predict_out_of_fold(parameters), self._folds)

    def _compute_auc(self, parameters: Hyperparameters) -> float:
        return float(self._compute_fold_aucs(parameters).mean())

    def _tune(self, grid: list[Hyperparameters]) -> Hyperparameters:
        """Keep the first of `grid` unless another is better overall, and worse in no fold.

        On a small table, the best mean AUC is mostly noise, and choosing it costs accuracy.
        """
        best, best_aucs = grid[0], self._compute_fold_aucs(grid[0])
        for parameters in track_progress(grid[1:], "cross-validating"):
            aucs = self._compute_fold_aucs(parameters)
            if (aucs >= best_aucs).all() and aucs.mean() > best_aucs.mean():
                best, best_aucs = parameters, aucs
        return best

    def _build_card(
        self,
        parameters: Hyperparameters,
        other_parameters: list[Hyperparameters],
        provenance: dict[str, Any],
    ) -> Card:
        """Build the card of `parameters`. Its metrics are those of folds with rounded points."""
        fitter, fit = self._fitter, self._fit(parameters)
        rounded_folds = [
            fitter.round(fold_fit).fit if len(fold_fit.columns) else fold_fit
            for fold_fit in self._fit_folds(parameters)
        ]
        out_of_fold = fitter.predict_out_of_fold(rounded_folds)
        candidates = [out_of_fold, *map(self._predict_out_of_fold, dict.fromkeys(other_parameters))]

        terms, log_odds_per_point = [], 1.0
        if len(fit.columns):
            layout, points, log_odds_per_point, fit = fitter.round(fit)
            terms = layout.build_terms(points)
        intercept = fit.coefficients[0]  # the mean log-odds, since the columns are centred
        score = FittedScore(terms, log_odds_per_point, intercept, out_of_fold, candidates)
        card = build_logistic_card(self._cohort, self._config, score, "riskscore", **provenance)
        self._constraints.check_required(self._cohort, card)
        return card
