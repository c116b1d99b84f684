"""The graded choice of an update, which the refits of all links share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ModelError
from barocard_scoring.models.card import Card
from barocard_scoring.models.card_scorer import list_stored_points
from barocard_scoring.models.terms import AnyTerm
from barocard_scoring.schema.derivation import add_formula_inputs
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort, get_target_column
from barocard_training.data.folds import assign_folds, compute_out_of_fold_means
from barocard_training.fitting.finalize import build_common_fields
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.numerics.rounding import AVERAGE_STEP, round_to_step
from barocard_training.refit.design import SLOPE, RefitDesign, add_unknown_bins

type Mask = NDArray[np.bool_]
type Level = Literal["none", "intercept", "slope", "points"]

LEVELS = ("none", "intercept", "slope", "points")
PENALTIES = (3000, 300, 100, 30, 10, 3, 1, 0.1)
MIN_STANDARD_ERRORS = 1.645  # a one-sided test at 5%
# For a new intercept, this gain is about a shift of two standard errors.
MIN_INTERCEPT_STANDARD_ERRORS = 0.5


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
        self.values = cohort.get_feature_values(card.features)
        self.outcomes = self.get_outcomes()
        self.all_rows = np.ones(len(self.outcomes), bool)
        self.folds = assign_folds(self.outcomes, cohort.groups, config.seed)
        self._original_design = RefitDesign(card, self.values)
        self._extended_design = RefitDesign(add_unknown_bins(card, self.values), self.values)

        updates = [Update("intercept")] if self.get_original_slope() is not None else []
        updates += [Update("slope"), *(Update("points", penalty) for penalty in PENALTIES)]
        self.predictions = {update: self._predict_out_of_fold(update) for update in updates}
        unchanged = self.predict_unchanged(card.baseline + self._original_design.sums)
        points = [card.baseline, *chain.from_iterable(map(list_stored_points, card.terms))]
        is_on_step = not step or all(round_to_step(number, step) == number for number in points)
        if is_on_step and not np.isnan(unchanged).any():
            self.predictions = {Update("none"): unchanged} | self.predictions

    @abstractmethod
    def get_outcomes(self) -> FloatArray:
        """Return the regression's dependent variable."""

    @abstractmethod
    def get_original_slope(self) -> float | None:
        """Return the linear predictor's change for each point, or None if the card has none."""

    @abstractmethod
    def predict_unchanged(self, totals: FloatArray) -> FloatArray:
        """Return the card's own linear predictor for its `totals`, or NaN if it has none."""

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

    @property
    def link_fields(self) -> Mapping[str, Any]:
        """The fields without which an uncalibrated card of this link is not valid."""
        return {}

    def predict_fold(self, predictor: FloatArray, train_mask: Mask) -> FloatArray:
        """Return the held-out records' predictions, from a fold's linear predictor of all."""
        return predictor[~train_mask]

    def has_enough_outcomes(self) -> bool:
        """Return whether a test can support more than a new intercept."""
        return True

    def get_best_update(self, level: Level) -> Update:
        """Return the update of `level` with the lowest cross-validated loss."""
        updates = [update for update in self.predictions if update.level == level]
        if not updates:
            raise ModelError(f"`update` cannot be {level!r} for this card, `flag` and `step`")
        return min(updates, key=lambda update: self.compute_losses(self.predictions[update]).mean())

    def select_update(self) -> Update:
        """Return the smallest update, or a larger one that is clearly better out of fold."""
        selected = next(iter(self.predictions))
        updates = [Update("intercept")] if Update("intercept") in self.predictions else []
        if self.has_enough_outcomes():
            updates += [Update("slope")] if self.has_positive_slope() else []
            updates.append(self.get_best_update("points"))
        for update in updates:
            if self._is_clearly_better(update, selected):
                selected = update
        return selected

    def has_positive_slope(self) -> bool:
        """Return whether the local target increases with the card's total."""
        return bool(self.fit_coefficients(Update("slope"), self.all_rows)[SLOPE] > 0)

    def compare_updates(self) -> list[float]:
        """Return the out-of-fold error of each level, from "none". Empty if one is impossible."""
        levels = dict.fromkeys(update.level for update in self.predictions)
        updates = map(self.get_best_update, levels) if len(levels) == len(LEVELS) else ()
        return [self.compute_error(self.predictions[update]) for update in updates]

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
            coefficients[SLOPE] = self.get_original_slope()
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

    def fit_score_points(self, update: Update, step: float) -> tuple[Card, float, FloatArray]:
        """Fit a score's new points, of which the largest keeps the size of the card's largest.

        Returns the card, the linear predictor's change for each point, and the held-out totals.
        """
        design = self.get_design(update)
        coefficients = self.fit_coefficients(update, self.all_rows)
        row_log_odds = design.compute_points(coefficients)
        largest_points = np.abs(design.points).max() or 1
        log_odds_per_point = float(np.abs(row_log_odds).max() / largest_points) or 1.0
        points = row_log_odds / log_odds_per_point
        card = self.assemble_card(self.build_new_terms(points, step, min(step, AVERAGE_STEP)))

        log_odds = np.empty(len(self.outcomes))
        for test_mask, sums, intercept in self.iter_rounded_folds(
            update, step * log_odds_per_point
        ):
            log_odds[test_mask] = sums + intercept
        mean_log_odds = (design.matrix @ coefficients).mean()
        scores = (log_odds - mean_log_odds) / log_odds_per_point + self.estimate(card).mean()
        return card, log_odds_per_point, (scores / step).round() * step

    def build_new_terms(
        self, points: FloatArray, step: float, average_step: float
    ) -> list[AnyTerm]:
        """Return the terms with new `points` for the rows of the extended design."""
        terms = self._extended_design.build_terms(points, step, average_step)
        if not terms:
            return terms
        # Rounding a slope can move its range away from its unknown row.
        card = self.assemble_card(terms)
        design = RefitDesign(card, self.cohort.get_feature_values(card.features))
        return design.build_terms(design.clip_unknown_rows(design.points), step, average_step)

    def assemble_card(self, terms: Sequence[AnyTerm], baseline: float = 0.0) -> Card:
        """Return an uncalibrated card of `terms`, with the fields of the original's checks."""
        scored_names = {name for term in self.card.terms for name in term.features}
        names = {feature.name for feature in self.card.features}
        names -= add_formula_inputs(scored_names, self.card.features)
        inputs = self.cohort.select_model_inputs(names.union(*(term.features for term in terms)))
        fields = {"kind": "card", "link": self.card.link, "baseline": baseline, "terms": terms}
        fields = {**build_common_fields(self.cohort), **inputs, **self.link_fields, **fields}
        return Card.from_dict(fields, "the card")

    def estimate(self, card: Card) -> FloatArray:
        """Return the total of each record under a refitted `card`."""
        return card.estimate(self.cohort.get_feature_values(card.features))

    @property
    def has_same_flag(self) -> bool:
        """Whether the settings keep the card's condition."""
        flag = self.card.flag
        return bool(flag and flag.model_copy(update={"cutoff": None}) == self.config.flag)

    def find_original_cutoff(self) -> float | None:
        """Return the card's cutoff, unless the settings ask for another or for another flag."""
        is_default = self.config.cutoff is None and self.config.sensitivity is None
        return (
            self.card.flag.cutoff if self.card.flag and self.has_same_flag and is_default else None
        )

    def build_validation(
        self, update: Update, card: Card, held_out: FloatArray
    ) -> ValidationPredictions:
        """Bundle the out-of-fold totals `held_out` with those of the final `card`."""
        return ValidationPredictions(
            self.cohort,
            held_out.round(12),
            compute_out_of_fold_means(get_target_column(self.outcomes), self.folds),
            self.estimate(card),
            "new data, with no update"
            if update.level == "none"
            else f"cross-validation of the {update.level}",
            list(self.predictions.values()) if update.level == "points" else (),
        )

    def _iter_fold_fits(self, update: Update) -> Iterator[tuple[Mask, FloatArray]]:
        for fold in range(self.folds.max() + 1):
            train_mask = self.folds != fold
            yield train_mask, self.fit_coefficients(update, train_mask)

    def _predict_out_of_fold(self, update: Update) -> FloatArray:
        """Return each record's unrounded prediction from the other folds."""
        matrix = self.get_design(update).matrix
        fold_predictions = [
            self.predict_fold(matrix @ coefficients, train_mask)
            for train_mask, coefficients in self._iter_fold_fits(update)
        ]
        return np.concatenate(fold_predictions)[self.folds.argsort(kind="stable").argsort()]

    def _is_clearly_better(self, update: Update, reference: Update) -> bool:
        gains = self.compute_losses(self.predictions[reference])
        gains -= self.compute_losses(self.predictions[update])
        if self.cohort.groups is not None:
            gains = np.bincount(self.cohort.groups, gains)
        standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
        is_shift = update.level == "intercept"
        threshold = MIN_INTERCEPT_STANDARD_ERRORS if is_shift else MIN_STANDARD_ERRORS
        return bool(gains.mean() > threshold * standard_error)


class RefitResult(NamedTuple):
    """A calibrated card, and what `attach_provenance` measures it with."""

    card: Card
    validation: ValidationPredictions
    config: TrainingConfig
