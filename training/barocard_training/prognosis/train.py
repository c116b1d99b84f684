"""Train a pocket score under proportional hazards or proportional odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.models.card import Card
from barocard_scoring.models.link import LINKS
from barocard_scoring.models.risk import RiskTable
from barocard_scoring.models.terms import AnyTerm
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.classification import (
    MIN_CALIBRATION_SLOPE,
    SECOND_CLASS_FLAG,
    FittedScore,
    assign_class_folds,
    binarize_target,
    warn_if_no_better_than_chance,
)
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.survival_target import MIN_EVENT_COUNT
from barocard_training.fitting.finalize import assemble_card, attach_provenance, set_score_cutoff
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.fitting.risk_table import fit_risk_table, list_table_scores
from barocard_training.numerics.newton import NewtonFit
from barocard_training.outcomes import get_prognostic_outcome
from barocard_training.prognosis.config import PrognosisConfig
from barocard_training.search.gram import IndexArray, RowPatterns
from barocard_training.search.likelihood import Likelihood
from barocard_training.search.pocket_score import fit_pocket_scores
from barocard_training.statistics.risk_regression import RiskRegression
from barocard_training.threads import limit_blas_threads


class _RegressionLikelihood(Likelihood):
    """Fits a `RiskRegression` to the rules that the search selects."""

    def __init__(self, regression: RiskRegression) -> None:
        self._regression = regression
        self.response = regression.compute_response()

    def fit(self, design: RowPatterns, rows: IndexArray, l2: float, start: FloatArray) -> NewtonFit:
        return self._regression.select(rows).fit(design.values[design.row_patterns], l2)

    def score_folds(self, predictor: FloatArray, folds: NDArray[np.intp]) -> FloatArray:
        return self._regression.build_concordance(predictor).compute_within(folds)


@limit_blas_threads()
def train_cards(cohort: Cohort, config: PrognosisConfig) -> list[Card]:
    """Return the best card, followed by up to `config.alternatives` others."""
    outcome = get_prognostic_outcome(_assemble_card(cohort, config, []))
    is_case = outcome.weigh_events(cohort.y).cases > 0
    if cohort.target.levels and is_case.sum() < MIN_EVENT_COUNT:
        raise TableError(
            f"only {is_case.sum()} row(s) have {outcome.model.condition}, which is too few to "
            "flag: name a lower class with `positive`, or merge classes"
        )
    binary_cohort = binarize_target(replace(cohort, y=is_case.astype(float)), SECOND_CLASS_FLAG)
    folds = assign_class_folds(binary_cohort, config.seed)

    regression = outcome.build_regression(cohort.y)
    likelihood = _RegressionLikelihood(regression)
    scores = fit_pocket_scores(cohort, likelihood, folds, config, outcome.primary_metric)
    if not scores[0].terms:
        warn_training("no rule predicts the outcome, so the card gives everyone the same risks")
    return [_build_card(cohort, config, regression, score) for score in scores]


def _assemble_card(cohort: Cohort, config: PrognosisConfig, terms: Sequence[AnyTerm]) -> Card:
    """Return a card that defines the outcome, with placeholders for its risks and its cutoff."""
    target = cohort.target
    flag = config.build_flag(target).model_copy(update={"cutoff": 0.0})
    risks = [0.0 for _ in LINKS[config.link].list_risk_columns(target)]
    return assemble_card(
        cohort, terms, config.link, flag=flag, risk=RiskTable(table=((0, *risks),))
    )


def _build_card(
    cohort: Cohort, config: PrognosisConfig, regression: RiskRegression, score: FittedScore
) -> Card:
    card = _assemble_card(cohort, config, score.terms)
    fitted = card.estimate(cohort.get_feature_values(card.features))
    table_scores = list_table_scores(card, fitted)

    def to_points(predictor: FloatArray) -> FloatArray:
        points = fitted.mean() + predictor / score.log_odds_per_point
        return points.round().clip(table_scores[0], table_scores[-1])

    held_out = to_points(score.out_of_fold)
    # With few events the fitted slope is mostly noise, and at 0 it would discard the ranking.
    (slope,) = regression.fit_weights(held_out[:, np.newaxis], 1e-3)
    slope = max(slope, MIN_CALIBRATION_SLOPE * score.log_odds_per_point)
    validation = ValidationPredictions(cohort, held_out, 0.0, fitted, "cross-validation")
    card = set_score_cutoff(
        fit_risk_table(card, validation, table_scores, slope), config, validation
    )

    outcome = get_prognostic_outcome(card)
    candidates = [outcome.to_common_scale(to_points(other)) for other in score.candidates]
    validation = validation._replace(candidates=candidates)
    card = attach_provenance(card, cohort, config, validation, config.link, **score.provenance)
    warn_if_no_better_than_chance(card)
    return card
