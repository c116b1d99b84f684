"""Train a RiskScore card: a pocket score under the logistic likelihood."""

from barocard_scoring.models.card import Card
from barocard_training.classification import (
    assign_class_folds,
    binarize_target,
    build_logistic_card,
)
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.riskscore.config import RiskScoreConfig
from barocard_training.riskscore.likelihood import LogisticLikelihood
from barocard_training.search.pocket_score import fit_pocket_scores
from barocard_training.threads import limit_blas_threads


@limit_blas_threads()
def train_cards(cohort: Cohort, config: RiskScoreConfig) -> list[Card]:
    """Return the best card, followed by up to `config.alternatives` others."""
    binary_cohort = binarize_target(cohort, config.condition)
    folds = assign_class_folds(binary_cohort, config.seed)
    scores = fit_pocket_scores(cohort, LogisticLikelihood(binary_cohort.y), folds, config, "auc")
    cards = [build_logistic_card(cohort, config, score, "riskscore") for score in scores]
    if not cards[0].terms:
        warn_training("no rule separates the classes, so the card is its baseline alone")
    return cards
