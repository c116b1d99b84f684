"""Train an ICS* card: screening, the linear program, smoothing, pruning and rounding.

Each fold runs every step without its validation rows, and cross-validation chooses the smoothing,
the significance level of the screening, and the number of rules.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations
from math import comb, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ModelError
from barocard_scoring.models.card import Card
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.progress import track_progress
from barocard_training.classification import (
    AUC_TOLERANCE,
    FittedScore,
    assign_class_folds,
    binarize_target,
    build_logistic_card,
    build_size_curves,
    compute_fold_aucs,
)
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.ics.canonical import canonicalize_cohort
from barocard_training.ics.config import IcsConfig
from barocard_training.ics.effects import Effect, EffectSpace, bin_feature, get_effect_shape
from barocard_training.ics.linear_program import MAX_PATTERNS, HingeLinearProgram
from barocard_training.ics.merging import merge_bins
from barocard_training.ics.pruning import PrunedModel, iter_pruned_models
from barocard_training.ics.screening import LENIENT_ALPHA, STRICT_ALPHA, Screening, screen_effects
from barocard_training.ics.smoothing import SmoothedLogisticModel
from barocard_training.ics.terms import clip_unknown_cells, make_terms, round_to_integer_points
from barocard_training.numerics.logistic import log_loss
from barocard_training.numerics.rounding import round_significant
from barocard_training.threads import limit_blas_threads

MAX_CELLS = 400
MAX_INTERACTIONS = 50_000
GAMMA_SCALE = 300  # divided by the square root of the number of rows
SMOOTHINGS = (10.0, 1.0, 0.1)
RULE_COUNTS = (*range(13), 14, 16, 18, 20, 23, 26, 30, 35, 40, 50, 60, 80, 100, 150, 200, 300)

# The evidence that a card needs if no effect is significant. See `_choose_size`.
WEAK_EFFECT_P_VALUE = 0.02
MIN_AUC = 0.6
FEW_EVENTS = 50
FEW_EVENTS_RULES = 5


class _FullModel(NamedTuple):
    """The effects that the linear program keeps, before pruning."""

    train_mask: NDArray[np.bool_]
    screening: Screening
    space: EffectSpace
    weights_by_smoothing: dict[float, FloatArray]


class _ValidatedPath(NamedTuple):
    alpha: float
    models: list[PrunedModel]
    """The pruned models of all rows, smallest first."""
    log_odds_by_size: dict[int, FloatArray]
    """Out-of-fold predictions."""
    auc_by_size: dict[int, float]


@limit_blas_threads()
def train_cards(cohort: Cohort, config: IcsConfig) -> list[Card]:
    """Train an ICS* card on `cohort`. It has no alternatives."""
    return [_IcsTrainer(cohort, config).train()]


class _IcsTrainer:
    def __init__(self, cohort: Cohort, config: IcsConfig) -> None:
        self._table_cohort, self._config = cohort, config
        self._constraints = constraints = FeatureConstraints.from_config(cohort, config)
        names = [feature.name for feature in cohort.features]
        self._required = {names[index] for index in constraints.required}
        self._directions = {names[index]: sign for index, sign in constraints.directions.items()}

        binary_cohort = binarize_target(cohort, config.condition)
        self._cohort = canonicalize_cohort(_apply_constraints(binary_cohort, constraints))
        self._y, self._folds = self._cohort.y, assign_class_folds(self._cohort, config.seed)
        self._effects_by_order = _list_effects(self._cohort, config, self._directions.keys())
        sample_size = min(len(self._y), 2 * MAX_PATTERNS)
        self._gamma = config.gamma or round_significant(
            GAMMA_SCALE * sample_size**0.5 / len(self._y), 3
        )

    def train(self) -> Card:
        y, folds = self._y, self._folds
        train_masks = [folds != fold for fold in range(folds.max() + 1)] + [folds >= 0]
        *fold_models, final_model = [
            self._fit_full_model(mask) for mask in track_progress(train_masks, "cross-validating")
        ]
        smoothing = self._choose_smoothing(fold_models)

        # Weak main effects stay only if they raise the AUC by more than the tolerance.
        screening = final_model.screening
        paths = [self._cross_validate_path(final_model, fold_models, smoothing, LENIENT_ALPHA)]
        if screening.is_significant and screening.weak_features:
            paths.append(
                self._cross_validate_path(final_model, fold_models, smoothing, STRICT_ALPHA)
            )
        min_auc = max(max(path.auc_by_size.values()) for path in paths) - AUC_TOLERANCE
        *_, path = (path for path in paths if max(path.auc_by_size.values()) >= min_auc)
        size = self._choose_size(path.auc_by_size, min_auc, screening)

        space, weights = final_model.space, _get_model(path.models, size).weights
        points, log_odds_per_point = round_to_integer_points(space, weights, y, self._required)
        row_order = self._cohort.rows.argsort()
        chosen = {
            "level": path.alpha,
            "gamma": self._gamma,
            "smoothing": smoothing,
            "suggested_rules": size,
        }
        score = FittedScore(
            terms=make_terms(space, points, self._table_cohort.features),
            log_odds_per_point=log_odds_per_point,
            mean_log_odds=space.compute_scores(weights).mean(),
            out_of_fold=path.log_odds_by_size[size][row_order],
            candidates=[
                log_odds[row_order]
                for other in paths
                for log_odds in other.log_odds_by_size.values()
            ],
            provenance={"chosen": chosen, "curves": build_size_curves(path.auc_by_size, "auc")},
        )
        self._constraints.check_required(self._table_cohort, score.terms)
        card = build_logistic_card(self._table_cohort, self._config, score, "ics")
        if not card.terms:
            warn_training(
                "no effect is distinguishable from noise, so the card is its baseline alone"
            )
        return card

    def _choose_size(
        self, auc_by_size: dict[int, float], min_auc: float, screening: Screening
    ) -> int:
        """Return the number of rules, which is the fewest possible if there is no signal."""
        nonempty = {size: auc for size, auc in auc_by_size.items() if size} or auc_by_size
        best_size = max(nonempty, key=nonempty.__getitem__)
        has_weak_effect = screening.min_p_value <= WEAK_EFFECT_P_VALUE
        if screening.is_significant or (has_weak_effect and nonempty[best_size] >= MIN_AUC):
            sufficient_sizes = (size for size, auc in nonempty.items() if auc >= min_auc)
            return best_size if self._config.n_rules else min(sufficient_sizes, default=best_size)

        # With few events, neither corrected tests nor cross-validation can confirm a real effect.
        if has_weak_effect and min(self._y.sum(), (1 - self._y).sum()) < FEW_EVENTS:
            return max(
                size for size in auc_by_size if size <= max(FEW_EVENTS_RULES, min(auc_by_size))
            )
        return min(auc_by_size)

    def _fit_full_model(self, train_mask: NDArray[np.bool_]) -> _FullModel:
        y, main_effects = self._y, self._effects_by_order[0]
        required = [effect for effect in main_effects if effect[0].feature.name in self._required]
        screening = screen_effects(self._effects_by_order, y, train_mask, required)
        space = EffectSpace(screening.effects, len(y))

        effects = []
        weights = HingeLinearProgram(space, y).solve_reweighted(train_mask, self._gamma)
        for effect, grid in zip(space.effects, space.split(weights), strict=True):
            merged = merge_bins(effect, grid).effect
            if effect in required and not (merged and merged[0].known_bin_count > 1):
                effects.append(effect)
            elif len(merged) == len(effect):
                effects.append(merged)

        model = SmoothedLogisticModel(space := EffectSpace(effects, len(y)))
        fits = {smoothing: model.fit(y, train_mask, smoothing) for smoothing in SMOOTHINGS}
        return _FullModel(train_mask, screening, space, fits)

    def _choose_smoothing(self, models: Sequence[_FullModel]) -> float:
        def compute_loss(smoothing: float) -> float:
            weights = [model.weights_by_smoothing[smoothing] for model in models]
            return float(log_loss(_predict_out_of_fold(models, weights), self._y).mean())

        return min(SMOOTHINGS, key=compute_loss)

    def _cross_validate_path(
        self, model: _FullModel, fold_models: Sequence[_FullModel], smoothing: float, alpha: float
    ) -> _ValidatedPath:
        models = self._prune(model, smoothing, alpha)
        fold_paths = [self._prune(fold_model, smoothing, alpha) for fold_model in fold_models]
        log_odds_by_size, auc_by_size = {}, {}
        for size in self._list_sizes(models):
            weights = [_get_model(path, size).weights for path in fold_paths]
            log_odds_by_size[size] = log_odds = _predict_out_of_fold(fold_models, weights)
            auc_by_size[size] = float(compute_fold_aucs(self._y, log_odds, self._folds).mean())
        return _ValidatedPath(alpha, models, log_odds_by_size, auc_by_size)

    def _prune(self, model: _FullModel, smoothing: float, alpha: float) -> list[PrunedModel]:
        """Return the pruned models of the effects that pass at `alpha`, smallest first."""
        weights = model.weights_by_smoothing[smoothing]
        dropped = model.screening.weak_features if alpha == STRICT_ALPHA else ()
        path = iter_pruned_models(
            model.space, weights, model.train_mask, self._required, self._directions, dropped
        )
        return [
            pruned._replace(weights=clip_unknown_cells(model.space, pruned.weights))
            for pruned in reversed(list(path))
        ]

    def _list_sizes(self, path: Sequence[PrunedModel]) -> list[int]:
        """Return the sizes to compare, which are those of some of the models in `path`."""
        max_size = self._config.n_rules or RULE_COUNTS[-1]
        limits = [size for size in RULE_COUNTS if size < max_size]
        return sorted({_get_model(path, limit).rule_count for limit in (*limits, max_size)})


def _get_model(path: Sequence[PrunedModel], max_rules: int) -> PrunedModel:
    """Return the largest model of `path` with at most `max_rules` rules, or else the smallest."""
    index = bisect_right(path, max_rules, key=lambda model: model.rule_count)
    return path[max(0, index - 1)]


def _predict_out_of_fold(models: Sequence[_FullModel], weights: Sequence[FloatArray]) -> FloatArray:
    log_odds = np.empty(len(models[0].train_mask))
    for model, fold_weights in zip(models, weights, strict=True):
        np.copyto(log_odds, model.space.compute_scores(fold_weights), where=~model.train_mask)
    return log_odds


def _apply_constraints(cohort: Cohort, constraints: FeatureConstraints) -> Cohort:
    """Drop the excluded features, and treat a monotone category as the index of its level."""
    features = [
        Feature(name=feature.name, type="number") if index in constraints.directions else feature
        for index, feature in enumerate(cohort.features)
    ]
    kept = [index for index in range(len(features)) if index not in constraints.excluded]
    return replace(cohort, features=tuple(features)).select_features(kept)


def _list_effects(
    cohort: Cohort, config: IcsConfig, monotone: Collection[str]
) -> list[list[Effect]]:
    """List the candidate effects of each order. A `monotone` feature has no interactions."""
    interaction_count = comb(len(cohort.features), config.max_order)
    if interaction_count > MAX_INTERACTIONS:
        raise ModelError(
            f"max_order={config.max_order} gives {interaction_count:,} groups of variables, "
            f"and the limit is {MAX_INTERACTIONS:,}: lower the order"
        )

    effects_by_order = []
    for order in range(1, config.max_order + 1):
        bin_count = _choose_bin_count(len(cohort.y), order, config.n_bins)
        binned_features = [
            bin_feature(feature, values, bin_count)
            for feature, values in zip(cohort.features, cohort.values, strict=True)
            if order == 1 or feature.name not in monotone
        ]
        effects = combinations(
            [binned for binned in binned_features if binned.bin_count > 1], order
        )
        effects_by_order.append(
            [
                effect
                for effect in effects
                if order == 1 or prod(get_effect_shape(effect)) <= MAX_CELLS
            ]
        )
    return effects_by_order


def _choose_bin_count(row_count: int, order: int, requested: int | None) -> int:
    """Use finer bins for more rows, and coarser bins for a higher order."""
    max_count = 12 if order == 1 else 8
    bin_count = requested or int(
        np.clip(round(row_count ** (1 / 3) * 1.7 / order**0.5), 4, max_count)
    )
    return bin_count if order <= 2 else min(bin_count, 4)
