"""Train a RegScore card: candidates, cross-validation, search, rounding and calibration."""

from typing import Any, NamedTuple

import numpy as np

from barocard_scoring.models.card import Card
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.classification import build_size_curves
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.folds import assign_folds, compute_out_of_fold_means
from barocard_training.fitting.finalize import attach_provenance, calibrate
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.numerics.rounding import choose_decimal_places, compute_tolerance
from barocard_training.regscore.config import RegScoreConfig
from barocard_training.regscore.fitter import RuleFitter
from barocard_training.regscore.rounding import Precision, WeightedRule, build_rounded_card
from barocard_training.search.candidates import make_candidates
from barocard_training.search.selection import RuleSelector
from barocard_training.search.tuning import (
    RULE_COUNTS,
    FeatureSet,
    Hyperparameters,
    Loss,
    Tuning,
    tune,
)
from barocard_training.threads import limit_blas_threads

ERROR_TOLERANCE = 0.02  # the suggested size has an MAE within this fraction of the minimum


class _FittedCard(NamedTuple):
    """An uncalibrated card, its held-out predictions, and its fields of the provenance."""

    card: Card
    validation: ValidationPredictions
    provenance: dict[str, Any]


@limit_blas_threads()
def train_cards(cohort: Cohort, config: RegScoreConfig) -> list[Card]:
    """Return the best card, followed by up to `config.alternatives` others."""
    constraints = FeatureConstraints.from_config(cohort, config)
    loss = _SquaredLoss(cohort, config, constraints)
    tuning = tune(loss, config, constraints)
    fits = [loss.fit_card(chosen, tuning) for chosen in (tuning.best, *tuning.alternatives)]
    del loss  # its design matrix is half the size of the table, and calibration needs memory too
    cards = [
        attach_provenance(
            calibrate(card, config, validation),
            cohort,
            config,
            validation,
            "regscore",
            **provenance,
        )
        for card, validation, provenance in fits
    ]
    if not cards[0].terms:
        warn_training("no rule improves on the mean, so the card is its baseline alone")
    return cards


class _SquaredLoss(Loss):
    """Ranks penalties by the squared error of least-squares fits, and sizes by their MAE."""

    def __init__(
        self, cohort: Cohort, config: RegScoreConfig, constraints: FeatureConstraints
    ) -> None:
        super().__init__()
        self._cohort, self._config, self._constraints = cohort, config, constraints
        self._folds = folds = assign_folds(cohort.y, cohort.groups, config.seed)
        self._selector = RuleSelector(
            make_candidates(cohort, folds, constraints, bins=config.bins, has_slopes=config.slopes)
        )
        fold_selectors = [self._selector for _ in self._selector.folds]
        if config.bins == "mdlp":  # its cuts are fitted to the target, so each fold fits its own
            fold_selectors = [
                RuleSelector(
                    make_candidates(cohort, folds, constraints, bins="mdlp", validation_fold=fold)
                )
                for fold in self._selector.folds
            ]
        self._fitter = RuleFitter(self._selector, fold_selectors, cohort.y, config.step)

    def predict_out_of_fold(self, parameters: Hyperparameters) -> FloatArray:
        return self._fitter.predict_out_of_fold(parameters, "squared")

    def select_features(self, parameters: Hyperparameters) -> FeatureSet:
        return self._selector.get_features(self._fitter.fit(parameters, "squared").model.columns)

    def list_penalties(self, n_rules: int) -> list[float]:
        """Return penalties from almost none to one that leaves a rule a few percent of its weight.

        λ is in units of rows: a step that is true in m of many rows keeps about m / (m + λ).
        """
        penalties = (digit * 10.0**power for power in range(10) for digit in (1, 3))
        return [0.1, *(penalty for penalty in penalties if penalty <= 10 * len(self._cohort.y))]

    def list_sizes(self) -> list[int]:
        n_rules, min_size = self._config.n_rules, len(self._constraints.required)
        max_size = max(2 * n_rules, 10) if n_rules else RULE_COUNTS[-1]
        sizes = {size for size in RULE_COUNTS if min_size <= size <= max_size}
        return sorted(sizes | {self.get_pilot_size()})

    def get_pilot_size(self) -> int:
        return self._config.n_rules or max(RULE_COUNTS[-1] // 2, len(self._constraints.required))

    def compute_error(self, predictions: FloatArray) -> float:
        return float(np.abs(self._cohort.y - predictions).mean())

    def compute_tolerance(self, min_error: float) -> float:
        return ERROR_TOLERANCE * min_error

    def is_better(self, predictions: FloatArray, incumbent: FloatArray) -> bool:
        y = self._cohort.y
        return bool(np.mean((y - predictions) ** 2) < np.mean((y - incumbent) ** 2))

    def fit_card(self, parameters: Hyperparameters, tuning: Tuning) -> _FittedCard:
        """Fit and round the card of `parameters`."""
        cohort, config = self._cohort, self._config
        if config.solver == "exact" and parameters == tuning.best:
            fit = self._fitter.fit_exact(parameters, config.time_limit)
        else:
            fit = self._fitter.fit(parameters, config.loss)
        if config.loss == "squared":
            out_of_fold = self.get_out_of_fold(parameters)
        else:
            out_of_fold = self._fitter.predict_out_of_fold(parameters, config.loss)

        rules = [
            WeightedRule(self._selector.candidates.rules[column], weight)
            for column, weight in zip(fit.model.columns, fit.model.weights, strict=True)
        ]
        step = config.step or 10.0 ** -choose_decimal_places(cohort.y, out_of_fold)
        precision = Precision(step, compute_tolerance(cohort.y, out_of_fold))
        card = build_rounded_card(
            cohort, rules, fit.intercept, precision, self._constraints.required
        )
        self._constraints.check_required(cohort, card.terms)

        fitted = card.estimate(cohort.get_feature_values(card.features))
        if config.step:  # the folds lack the error of rounding the baseline
            out_of_fold = out_of_fold + (fitted.mean() - fit.intercept)
        rejected = [self.get_out_of_fold(other) for other in tuning.compared if other != parameters]
        validation = ValidationPredictions(
            cohort,
            out_of_fold,
            compute_out_of_fold_means(cohort.y, self._folds),
            fitted,
            "cross-validation",
            [out_of_fold, *rejected],
        )
        chosen = {
            "l2": parameters.l2,
            "loss": config.loss,
            "suggested_rules": tuning.suggested_size,
        }
        provenance = {
            "chosen": chosen,
            "curves": build_size_curves(tuning.error_by_size, "mae"),
            "metrics": {} if fit.gap is None else {"gap": fit.gap},
        }
        return _FittedCard(card, validation, provenance)
