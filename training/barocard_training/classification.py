"""What the trainers of logistic cards share: settings, target, choice of size, and last steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.calibration import RiskCurve
from barocard_scoring.models.card import Card
from barocard_scoring.models.flag import Flag
from barocard_scoring.models.terms import AnyTerm
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.config import CardConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.folds import assign_folds
from barocard_training.data.preparation import CohortRequirements
from barocard_training.data.target import BinaryTarget, NumericTarget, are_yes_and_no
from barocard_training.fitting.calibration import fit_risk, round_risk_curve
from barocard_training.fitting.finalize import (
    assemble_card,
    attach_provenance,
    calibrate_score,
)
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.numerics.rounding import round_significant
from barocard_training.statistics.events import compute_auc

MIN_CLASS_SIZE = 3
AUC_TOLERANCE = 0.005
MIN_CALIBRATION_SLOPE = 0.25
SECOND_CLASS_FLAG = Flag(name="high risk", comparator=">", threshold=0.5)


class ClassifierConfig(CardConfig):
    """The settings that all logistic cards share."""

    positive: str | None = None
    """The class that has the condition."""

    @property
    def has_flag(self) -> bool:
        """True, since a logistic card always flags its condition."""
        return True

    @property
    def condition(self) -> Flag:
        """The condition to learn: the `flag` on a numeric target, or else the positive class."""
        return self.flag or SECOND_CLASS_FLAG

    @property
    def cohort_requirements(self) -> CohortRequirements:
        """A target of two classes, or with `flag`, a numeric one."""
        if self.flag and self.positive is not None:
            raise ModelError("give a flag for a numeric target, or a positive class, not both")
        kind = NumericTarget() if self.flag else BinaryTarget(self.positive)
        return super().cohort_requirements._replace(target_kind=kind)


class FittedScore(NamedTuple):
    """Integer points, and the predictions that calibrate them. Rows are in the cohort's order."""

    terms: Sequence[AnyTerm]
    log_odds_per_point: float
    mean_log_odds: float
    """The mean prediction of the training rows."""
    out_of_fold: FloatArray
    """Cross-validated log-odds under the chosen hyperparameters."""
    candidates: Sequence[FloatArray]
    """Cross-validated log-odds under all the hyperparameters that were compared."""
    provenance: Mapping[str, Any]
    """The fields `chosen` and `curves` of the card's provenance."""


def binarize_target(cohort: Cohort, condition: Flag) -> Cohort:
    """Return the cohort with a target of 1 where `condition` is true, and 0 elsewhere.

    Raises TableError if a class has fewer than MIN_CLASS_SIZE groups.
    """
    is_positive = condition.evaluate_condition(cohort.y)
    class_size = min(cohort.count_groups(is_positive), cohort.count_groups(~is_positive))
    if class_size < MIN_CLASS_SIZE:
        raise TableError(
            f"a risk score needs at least {MIN_CLASS_SIZE} {'groups' if cohort.group else 'rows'} "
            f"with the condition and as many without, but one class has {class_size}"
        )
    return replace(cohort, y=is_positive.astype(float))


def assign_class_folds(cohort: Cohort, seed: int) -> NDArray[np.intp]:
    """Assign folds. Raises TableError if holding one out would leave a single class."""
    folds = assign_folds(cohort.y, cohort.groups, seed)
    for class_mask in (cohort.y, 1 - cohort.y):
        if np.count_nonzero(np.bincount(folds, class_mask)) < 2:
            raise TableError("one class is confined to too few groups to be cross-validated")
    return folds


def compute_fold_aucs(y: FloatArray, scores: FloatArray, folds: NDArray[np.intp]) -> FloatArray:
    """Return the AUC within each fold that has both classes, or 0.5 if none has.

    A pooled AUC would compare the intercepts of different models, which biases it downward.
    """
    distinct_scores, ranks = np.unique(scores, return_inverse=True)
    shape = folds.max() + 1, len(distinct_scores)
    cells = folds * len(distinct_scores) + ranks
    positives = np.bincount(cells, y, shape[0] * shape[1]).reshape(shape)
    negatives = np.bincount(cells, 1 - y, shape[0] * shape[1]).reshape(shape)
    has_pairs = positives.any(axis=1) & negatives.any(axis=1)
    if not has_pairs.any():
        return np.array([0.5])
    return compute_auc(positives[has_pairs].T, negatives[has_pairs].T)


def build_size_curves(score_by_size: Mapping[int, float], metric: str) -> dict[str, list[float]]:
    """Return the `curves` field of a provenance."""
    return {
        "rules": list(score_by_size),
        f"{metric}_by_rules": [round_significant(score, 4) for score in score_by_size.values()],
    }


def build_logistic_card(
    cohort: Cohort, config: ClassifierConfig, score: FittedScore, method: str
) -> Card:
    """Build a card with its risk curve, cutoff and provenance. `cohort` has the raw target."""
    card = assemble_card(cohort, score.terms, "logistic")
    fitted = card.estimate(cohort.get_feature_values(card.features))
    validation = ValidationPredictions(cohort, fitted, 0.0, fitted, "cross-validation")
    risk = None
    if card.terms:
        deviations = (score.out_of_fold - score.mean_log_odds) / score.log_odds_per_point
        out_of_fold_scores = (fitted.mean() + deviations).round()
        validation = validation._replace(estimates=out_of_fold_scores, candidates=score.candidates)
        is_positive = config.condition.evaluate_condition(cohort.y)
        risk = _fit_risk_curve(is_positive, validation, score.log_odds_per_point)
    flag = config.condition
    if cohort.target.classes and not are_yes_and_no(cohort.target.classes):
        flag = flag.model_copy(update={"name": cohort.target.classes[1]})  # it may be good news
    flag_config = config.model_copy(update={"flag": flag})
    card = calibrate_score(card, flag_config, validation, risk)
    card = attach_provenance(card, cohort, config, validation, method, **score.provenance)
    warn_if_no_better_than_chance(card)
    return card


def warn_if_no_better_than_chance(card: Card) -> None:
    """Warn if the confidence interval of a score's AUC includes 0.5."""
    lowest_auc, _ = card.provenance.metric_intervals.get("auc", (1.0, 1.0))
    if card.terms and lowest_auc <= 0.5:
        warn_training(
            "the confidence interval of the cross-validated AUC includes 0.5, so the card may fit "
            "only noise: evaluate it on other patients"
        )


def _fit_risk_curve(
    is_positive: NDArray[np.bool_], validation: ValidationPredictions, log_odds_per_point: float
) -> RiskCurve:
    """Fit the risk to the out-of-fold scores, with a lower bound on its slope.

    With few events the fitted slope is mostly noise, and at 0 it would discard the card's ranking.
    """
    risk = fit_risk(is_positive, validation.estimates)
    min_slope = MIN_CALIBRATION_SLOPE * log_odds_per_point
    if risk.slope >= min_slope:
        return risk
    mean_score = float(validation.fitted.mean())
    intercept = float(logit(is_positive.mean())) - min_slope * mean_score
    return round_risk_curve(intercept, min_slope, mean_score)
