"""Train a RegScore card: candidates, cross-validation, search, rounding and calibration."""

from functools import cache
from typing import NamedTuple

import numpy as np

from barocard_scoring.models.card import Card
from barocard_scoring.utils.progress import track_progress
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.folds import assign_folds, compute_out_of_fold_means
from barocard_training.fitting.finalize import attach_provenance, calibrate
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.numerics.rounding import choose_decimal_places, round_significant
from barocard_training.regscore.config import RegScoreConfig
from barocard_training.regscore.fitter import FitResult, Hyperparameters, RuleFitter
from barocard_training.search.alternatives import find_alternatives
from barocard_training.search.candidates import make_candidates
from barocard_training.search.selection import RuleSelector
from barocard_training.search.terms import WeightedRule, build_rounded_card
from barocard_training.threads import limit_blas_threads

RULE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
ERROR_TOLERANCE = 0.02  # the suggested size has an MAE within this fraction of the minimum


class _Errors(NamedTuple):
    mae: float
    mse: float


def train_card(cohort: Cohort, config: RegScoreConfig) -> Card:
    """Train a RegScore card on `cohort`, and return the best one only."""
    return train_pool(cohort, config)[0]


def train_pool(cohort: Cohort, config: RegScoreConfig) -> list[Card]:
    """Return the best card, followed by up to `config.alternatives` others."""
    with limit_blas_threads():
        return _RegScoreTrainer(cohort, config).train()


class _RegScoreTrainer:
    def __init__(self, cohort: Cohort, config: RegScoreConfig) -> None:
        self._cohort, self._config = cohort, config
        self._constraints = FeatureConstraints.from_config(cohort, config)
        folds = assign_folds(cohort.y, cohort.groups, config.seed)
        self._null_predictions = compute_out_of_fold_means(cohort.y, folds)
        candidates = make_candidates(cohort, config.bins, folds, self._constraints)
        self._selector = RuleSelector(candidates)
        fold_selectors = [self._selector for _ in self._selector.folds]
        if config.bins == "mdlp":  # its cuts are fitted to the target, so each fold fits its own
            fold_selectors = [
                RuleSelector(make_candidates(cohort, "mdlp", folds, self._constraints, fold))
                for fold in self._selector.folds
            ]
        self._fitter = RuleFitter(self._selector, fold_selectors, cohort.y, config.step)
        self._predict_out_of_fold = cache(self._fitter.predict_out_of_fold)
        self._compared: dict[Hyperparameters, None] = {}  # an ordered set

    def train(self) -> list[Card]:
        config = self._config
        parameters = self._tune(config.n_rules or RULE_COUNTS[-1] // 2)
        mae_by_size = self._cross_validate_sizes(parameters)
        if not config.n_rules:
            self._compared = {
                parameters._replace(n_rules=size, loss="squared"): None for size in mae_by_size
            }
            parameters = self._tune(_suggest_size(mae_by_size))

        if config.solver == "exact":
            fit = self._fitter.fit_exact(parameters, config.time_limit)
        else:
            fit = self._fitter.fit(parameters)
        cards = [self._build_card(parameters, fit, mae_by_size)]
        if not cards[0].terms:
            warn_training("no rule improves on the mean, so the card is its baseline alone")

        get_features = self._selector.get_features
        for alternative in find_alternatives(
            parameters,
            get_features(fit.model.columns),
            select_features=lambda variant: get_features(self._fitter.fit(variant).model.columns),
            compute_loss=lambda variant: self._compute_errors(variant).mae,
            required=self._constraints.required,
            max_count=config.alternatives,
        ):
            cards.append(self._build_card(alternative, self._fitter.fit(alternative), mae_by_size))
        return cards

    def _compute_errors(self, parameters: Hyperparameters) -> _Errors:
        residuals = self._cohort.y - self._predict_out_of_fold(parameters)
        return _Errors(mae=float(np.abs(residuals).mean()), mse=float(np.mean(residuals**2)))

    def _tune(self, n_rules: int) -> Hyperparameters:
        """Choose the penalty by the cross-validated MSE of least-squares fits."""
        config, excluded = self._config, self._constraints.excluded
        n_rules = max(n_rules, len(self._constraints.required))
        penalties = _make_penalty_grid(len(self._cohort.y)) if config.l2 is None else [config.l2]
        grid = [Hyperparameters(n_rules, l2, excluded=excluded) for l2 in penalties]
        best = min(
            track_progress(grid, "cross-validating"),
            key=lambda parameters: self._compute_errors(parameters).mse,
        )
        self._compared.update(dict.fromkeys(grid))
        return best._replace(loss=config.loss)

    def _cross_validate_sizes(self, parameters: Hyperparameters) -> dict[int, float]:
        """Return the MAE at each number of rules, in ascending order of that number."""
        n_rules, min_size = self._config.n_rules, len(self._constraints.required)
        max_size = max(2 * n_rules, 10) if n_rules else RULE_COUNTS[-1]
        sizes = {size for size in RULE_COUNTS if min_size <= size <= max_size}
        return {
            size: self._compute_errors(parameters._replace(n_rules=size, loss="squared")).mae
            for size in track_progress(sorted(sizes | {parameters.n_rules}), "trying sizes")
        }

    def _build_card(
        self, parameters: Hyperparameters, fit: FitResult, mae_by_size: dict[int, float]
    ) -> Card:
        cohort, config = self._cohort, self._config
        conditions = self._selector.candidates.conditions
        out_of_fold = self._predict_out_of_fold(parameters)
        rules = [
            WeightedRule(conditions[column], weight)
            for column, weight in zip(fit.model.columns, fit.model.weights, strict=True)
        ]
        step = config.step or 10.0 ** -choose_decimal_places(cohort.y, out_of_fold)
        card = build_rounded_card(cohort, rules, fit.intercept, step, self._constraints.required)
        self._constraints.check_required(cohort, card)

        fitted = card.estimate(cohort.get_feature_values(card.features))
        # The predictions of the losing hyperparameters measure the optimism of the choice.
        other_predictions = [
            self._predict_out_of_fold(other)
            for other in self._compared
            if other != parameters._replace(loss="squared")
        ]
        validation = ValidationPredictions(
            cohort,
            out_of_fold,
            self._null_predictions,
            fitted,
            "cross-validation",
            [out_of_fold, *other_predictions],
        )
        card = calibrate(card, config, validation)
        chosen = {
            "l2": parameters.l2,
            "loss": parameters.loss,
            "suggested_rules": _suggest_size(mae_by_size),
        }
        curves = {
            "rules": list(mae_by_size),
            "mae_by_rules": [round_significant(mae, 4) for mae in mae_by_size.values()],
        }
        metrics = {} if fit.gap is None else {"gap": fit.gap}
        return attach_provenance(
            card,
            cohort,
            config,
            validation,
            "regscore",
            chosen=chosen,
            curves=curves,
            metrics=metrics,
        )


def _suggest_size(mae_by_size: dict[int, float]) -> int:
    max_mae = min(mae_by_size.values()) * (1 + ERROR_TOLERANCE)
    return min(size for size, mae in mae_by_size.items() if mae <= max_mae)


def _make_penalty_grid(row_count: int) -> list[float]:
    """Return penalties from almost none up to one that leaves a rule a few percent of its weight.

    λ is in units of rows: a rule that is true in m of many rows keeps about m / (m + λ).
    """
    penalties = (digit * 10.0**power for power in range(10) for digit in (1, 3))
    return [0.1, *(penalty for penalty in penalties if penalty <= 10 * row_count)]
