"""Find near-optimal models whose features differ from the best model's."""

from collections.abc import Callable, Collection
from typing import Protocol, Self

type FeatureSet = frozenset[int]


class _Hyperparameters(Protocol):
    """A named tuple of settings, of which the search changes only `excluded`."""

    @property
    def excluded(self) -> FeatureSet: ...

    def _replace(self, *, excluded: FeatureSet) -> Self: ...


def find_alternatives[P: _Hyperparameters](
    best: P,
    best_features: FeatureSet,
    select_features: Callable[[P], FeatureSet],
    compute_loss: Callable[[P], float],
    required: Collection[int],
    max_count: int,
) -> list[P]:
    """Return up to `max_count` variants of `best`, each of which selects a new set of features.

    This is a best-first search by the cross-validated `compute_loss`. Each step also excludes one
    feature of an earlier model, other than a `required` one.
    """
    alternatives: list[P] = []
    parameters, features = best, best_features
    seen = {features}
    frontier: dict[P, FeatureSet] = {}
    while len(alternatives) < max_count:
        for feature in sorted(features.difference(required)):
            variant = parameters._replace(excluded=parameters.excluded | {feature})
            variant_features = select_features(variant)
            if variant_features and variant_features not in seen:
                seen.add(variant_features)
                frontier[variant] = variant_features
        if not frontier:
            break
        parameters = min(frontier, key=compute_loss)
        features = frontier.pop(parameters)
        alternatives.append(parameters)
    return alternatives
