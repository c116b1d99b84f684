"""Choose the number of rules and the ridge penalty by cross-validation, for any loss."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import NamedTuple

from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.progress import track_progress
from barocard_training.config import SearchConfig
from barocard_training.constraints import FeatureConstraints

type FeatureSet = frozenset[int]

RULE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)


class Hyperparameters(NamedTuple):
    """The settings of one fit."""

    n_rules: int
    l2: float
    excluded: FeatureSet = frozenset()
    """The indices of features that no rule may use."""


class Loss(ABC):
    """What `tune` needs from a method: its grid, its fits, and how it ranks their predictions."""

    def __init__(self) -> None:
        self._predictions: dict[Hyperparameters, FloatArray] = {}

    def get_out_of_fold(self, parameters: Hyperparameters) -> FloatArray:
        """Return the result of `predict_out_of_fold`, which is computed once."""
        if parameters not in self._predictions:
            self._predictions[parameters] = self.predict_out_of_fold(parameters)
        return self._predictions[parameters]

    @abstractmethod
    def predict_out_of_fold(self, parameters: Hyperparameters) -> FloatArray:
        """Return each row's linear predictor, from a fit to the other folds."""

    @abstractmethod
    def select_features(self, parameters: Hyperparameters) -> FeatureSet:
        """Return the features of the fit to all rows."""

    @abstractmethod
    def list_penalties(self, n_rules: int) -> list[float]:
        """Return the penalties to compare. The first is the default."""

    @abstractmethod
    def list_sizes(self) -> list[int]:
        """Return the numbers of rules to cross-validate, in ascending order."""

    def get_pilot_size(self) -> int | None:
        """Return the size whose tuned penalty all sizes share. With None, each has its default."""
        return None

    @abstractmethod
    def compute_error(self, predictions: FloatArray) -> float:
        """Return the error that ranks sizes and alternatives."""

    @abstractmethod
    def compute_tolerance(self, min_error: float) -> float:
        """Return by how much the error of a smaller card may exceed `min_error`."""

    @abstractmethod
    def is_better(self, predictions: FloatArray, incumbent: FloatArray) -> bool:
        """Return whether the penalty of `predictions` replaces that of `incumbent`."""


class Tuning(NamedTuple):
    """The result of `tune`."""

    best: Hyperparameters
    alternatives: list[Hyperparameters]
    """Variants of `best` that select other features."""
    compared: list[Hyperparameters]
    """What `best` was chosen from. Their predictions measure the optimism of that choice."""
    error_by_size: dict[int, float]
    suggested_size: int | None
    """The smallest size whose error is within the tolerance, if sizes were cross-validated."""


def tune(loss: Loss, config: SearchConfig, constraints: FeatureConstraints) -> Tuning:
    """Choose the size if `config.n_rules` is None, then the penalty, then the alternatives."""

    def make_grid(n_rules: int) -> list[Hyperparameters]:
        penalties = loss.list_penalties(n_rules) if config.l2 is None else [config.l2]
        return [Hyperparameters(n_rules, l2, constraints.excluded) for l2 in penalties]

    if pilot_size := loss.get_pilot_size():
        pilot = _select_penalty(loss, make_grid(pilot_size))
        size_grid = [pilot._replace(n_rules=size) for size in loss.list_sizes()]
    else:
        size_grid = [make_grid(size)[0] for size in loss.list_sizes()]
    # The sizes' predictions are kept only if the size is chosen from them.
    predict = loss.predict_out_of_fold if config.n_rules else loss.get_out_of_fold
    error_by_size = {
        parameters.n_rules: loss.compute_error(predict(parameters))
        for parameters in track_progress(size_grid, "trying sizes")
    }
    suggested_size = _suggest_size(loss, error_by_size) if error_by_size else None

    n_rules = config.n_rules or suggested_size
    assert n_rules
    grid = make_grid(n_rules)
    best = _select_penalty(loss, grid)
    compared = grid if config.n_rules else list(dict.fromkeys([*size_grid, *grid]))
    alternatives = _iter_alternatives(loss, best, constraints.required, config.alternatives)
    return Tuning(best, list(alternatives), compared, error_by_size, suggested_size)


def _select_penalty(loss: Loss, grid: list[Hyperparameters]) -> Hyperparameters:
    best = grid[0]
    for parameters in track_progress(grid, "cross-validating"):
        if loss.is_better(loss.get_out_of_fold(parameters), loss.get_out_of_fold(best)):
            best = parameters
    return best


def _suggest_size(loss: Loss, error_by_size: dict[int, float]) -> int:
    min_error = min(error_by_size.values())
    max_error = min_error + loss.compute_tolerance(min_error)
    return min(size for size, error in error_by_size.items() if error <= max_error)


def _iter_alternatives(
    loss: Loss, best: Hyperparameters, required: Collection[int], max_count: int
) -> Iterator[Hyperparameters]:
    """Yield up to `max_count` variants of `best`, each of which selects a new set of features.

    This is a best-first search by the cross-validated error. Each step also excludes one feature
    of an earlier model, other than a `required` one.
    """
    if not max_count:
        return
    parameters, features = best, loss.select_features(best)
    seen = {features}
    frontier: dict[Hyperparameters, FeatureSet] = {}
    for _ in range(max_count):
        for feature in sorted(features.difference(required)):
            variant = parameters._replace(excluded=parameters.excluded | {feature})
            variant_features = loss.select_features(variant)
            if variant_features and variant_features not in seen:
                seen.add(variant_features)
                frontier[variant] = variant_features
        if not frontier:
            return
        parameters = min(
            frontier, key=lambda other: loss.compute_error(loss.get_out_of_fold(other))
        )
        features = frontier.pop(parameters)
        yield parameters
