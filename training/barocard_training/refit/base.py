"""The graded choice of an update, which the linear and the logistic refit share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.card import Card
from barocard_scoring.models.terms import Term
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import assign_folds, compute_out_of_fold_means
from barocard_training.fitting.finalize import build_common_fields
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.refit.design import SLOPE, RefitDesign, add_unknown_bins

type Mask = NDArray[np.bool_]
type Level = Literal["intercept", "slope", "points"]

PENALTIES = (3000, 300, 100, 30, 10, 3, 1, 0.1)
MIN_STANDARD_ERRORS = 1.645  # a one-sided test at 5%


class Update(NamedTuple):
    """How much of a card is refitted."""

    level: Level
    penalty: float = 0.0
    """At the level "points", the ridge penalty on each row's change."""


class Refitter(ABC):
    """Refits one card to one cohort.

    Parameters
    ----------
    card : Card
        The card to refit.
    cohort : Cohort
        The local data, with the card's features in the card's order.
    config : TrainingConfig
        The flag, the cutoff settings and the seed.
    step : float or None
        The new points are multiples of this. None chooses it.
    """

    error_name: ClassVar[str]
    """The metric that `compute_error` returns."""

    def __init__(
        self, card: Card, cohort: Cohort, config: TrainingConfig, step: float | None
    ) -> None:
        self.card, self.cohort, self.config, self.step = card, cohort, config, step
        self.values = cohort.get_feature_values(cohort.features)
        self.outcomes = self.get_outcomes()
        self.all_rows = np.ones(len(self.outcomes), bool)
        self.folds = assign_folds(self.outcomes, cohort.groups, config.seed)
        self._original_design = RefitDesign(card, self.values)
        self._extended_design = RefitDesign(add_unknown_bins(card, cohort), self.values)

        updates = [Update("intercept"), Update("slope")]
        updates += [Update("points", penalty) for penalty in PENALTIES]
        self.predictions = {update: self._predict_out_of_fold(update) for update in updates}

    @abstractmethod
    def get_outcomes(self) -> FloatArray:
        """Return the regression's dependent variable."""

    @abstractmethod
    def get_original_line(self) -> tuple[float, float]:
        """Return the intercept and slope that map the card's points to its linear predictor."""

    @abstractmethod
    def solve(
        self, matrix: Any, outcomes: FloatArray, offset: FloatArray, penalty: FloatArray
    ) -> FloatArray:
        """Return the coefficients of a sparse `matrix`, given a fixed `offset` of the predictor."""

    @abstractmethod
    def compute_losses(self, predictions: FloatArray) -> FloatArray:
        """Return each record's loss for its linear predictor."""

    @abstractmethod
    def compute_error(self, predictions: FloatArray) -> float:
        """Return the error that is printed for an update."""

    @abstractmethod
    def build_card(self, update: Update) -> RefitResult:
        """Apply `update`, and calibrate the result."""

    def has_enough_outcomes(self) -> bool:
        """Return whether a test can support more than a new intercept."""
        return True

    def get_best_update(self, level: Level) -> Update:
        """Return the update of `level` with the lowest cross-validated loss."""
        updates = [update for update in self.predictions if update.level == level]
        return min(updates, key=lambda update: self.compute_losses(self.predictions[update]).mean())

    def select_update(self) -> Update:
        """Return the intercept update, or a larger one that is clearly better out of fold."""
        selected = Update("intercept")
        if not self.has_enough_outcomes():
            return selected
        slope_updates = [Update("slope")] if self.has_positive_slope() else []
        for update in (*slope_updates, self.get_best_update("points")):
            if self._is_clearly_better(update, selected):
                selected = update
        return selected

    def has_positive_slope(self) -> bool:
        """Return whether the local target increases with the card's total."""
        return bool(self.fit_coefficients(Update("slope"), self.all_rows)[SLOPE] > 0)

    def compare_updates(self) -> list[float]:
        """Return the error of the untouched card, then the out-of-fold error of each level."""
        intercept, slope = self.get_original_line()
        untouched = intercept + slope * self._original_design.sums
        levels: tuple[Level, ...] = "intercept", "slope", "points"
        updated = [self.predictions[self.get_best_update(level)] for level in levels]
        return [self.compute_error(predictions) for predictions in (untouched, *updated)]

    def get_design(self, update: Update) -> RefitDesign:
        """Return the design of `update`. Only new points may add rows for unknown values."""
        return self._extended_design if update.level == "points" else self._original_design

    def fit_coefficients(
        self, update: Update, train_mask: Mask, design: RefitDesign | None = None
    ) -> FloatArray:
        """Return a coefficient for each design column. Those that `update` fixes are the card's."""
        design = design or self.get_design(update)
        column_count = design.matrix.shape[1]
        free_count = {"intercept": 1, "slope": 2, "points": column_count}[update.level]

        coefficients = np.zeros(column_count)
        if update.level == "intercept":
            coefficients[SLOPE] = self.get_original_line()[1]
        coefficients[:free_count] = self.solve(
            design.matrix[train_mask][:, :free_count],
            self.outcomes[train_mask],
            coefficients[SLOPE] * design.sums[train_mask],
            design.build_penalty_matrix(update.penalty)[:free_count, :free_count],
        )
        return coefficients

    def iter_rounded_folds(
        self, update: Update, step: float
    ) -> Iterator[tuple[Mask, FloatArray, float]]:
        """Yield each fold's test mask, sums of points rounded to `step`, and matching intercept."""
        design = self.get_design(update)
        for train_mask, coefficients in self._iter_fold_fits(update):
            points = (design.compute_points(coefficients) / step).round() * step
            sums = design.indicators @ points
            intercept = (design.matrix @ coefficients - sums)[train_mask].mean()
            yield ~train_mask, sums[~train_mask], float(intercept)

    def assemble_card(self, terms: list[Term], baseline: float = 0.0) -> Card:
        """Return an uncalibrated card of the cohort's features."""
        fields = {"kind": "card", "link": self.card.link, "baseline": baseline, "terms": terms}
        inputs = self.cohort.select_model_inputs([item.name for item in self.cohort.features])
        return Card.from_dict(build_common_fields(self.cohort) | inputs | fields, "the card")

    def build_validation(
        self, update: Update, card: Card, held_out: FloatArray
    ) -> ValidationPredictions:
        """Bundle the out-of-fold totals `held_out` with those of the final `card`."""
        return ValidationPredictions(
            self.cohort,
            held_out.round(12),
            compute_out_of_fold_means(self.outcomes, self.folds),
            card.estimate(self.values),
            f"cross-validation of the {update.level}",
            list(self.predictions.values()) if update.level == "points" else (),
        )

    def _iter_fold_fits(self, update: Update) -> Iterator[tuple[Mask, FloatArray]]:
        for fold in range(self.folds.max() + 1):
            train_mask = self.folds != fold
            yield train_mask, self.fit_coefficients(update, train_mask)

    def _predict_out_of_fold(self, update: Update) -> FloatArray:
        """Return each record's unrounded linear predictor from the other folds."""
        predictions = np.empty(len(self.outcomes))
        for train_mask, coefficients in self._iter_fold_fits(update):
            predictions[~train_mask] = (self.get_design(update).matrix @ coefficients)[~train_mask]
        return predictions

    def _is_clearly_better(self, update: Update, reference: Update) -> bool:
        gains = self.compute_losses(self.predictions[reference])
        gains -= self.compute_losses(self.predictions[update])
        if self.cohort.groups is not None:
            gains = np.bincount(self.cohort.groups, gains)
        standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(gains.mean() > MIN_STANDARD_ERRORS * standard_error)


class RefitResult(NamedTuple):
    """A calibrated card, and what `attach_provenance` measures it with."""

    card: Card
    validation: ValidationPredictions
    config: TrainingConfig
