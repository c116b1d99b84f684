"""A user's constraints on the features of a card, resolved to a cohort's feature indices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from barocard_scoring.errors import TableError
from barocard_scoring.models.terms import AnyTerm
from barocard_training.config import CardConfig, SearchConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training


@dataclass(frozen=True)
class FeatureConstraints:
    """The required, excluded, monotone and fixed-cut features, by index in the cohort."""

    required: tuple[int, ...] = ()
    excluded: frozenset[int] = frozenset()
    directions: Mapping[int, int] = field(default_factory=dict)
    """1 for a feature whose points may only rise with it, and -1 for only fall."""
    cuts: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    """For a number, the only cuts that it may have, in ascending order."""

    @classmethod
    def from_config(cls, cohort: Cohort, config: CardConfig) -> Self:
        """Raises TableError for a name that is no feature, or is both required and excluded."""
        required = tuple(dict.fromkeys(cohort.find_feature_indices(config.require)))
        excluded = frozenset(cohort.find_feature_indices(config.exclude))
        if conflicts := excluded.intersection(required):
            name = cohort.features[min(conflicts)].name
            raise TableError(f"{name} cannot be both required and excluded")
        monotone_indices = cohort.find_feature_indices(list(config.monotone))
        directions = dict(zip(monotone_indices, config.monotone.values(), strict=True))
        cuts = _resolve_cuts(cohort, config.cuts) if isinstance(config, SearchConfig) else {}
        return cls(required, excluded, directions, cuts)

    def check_required(self, cohort: Cohort, terms: Iterable[AnyTerm]) -> None:
        """Raise TableError if a required feature is in none of `terms`."""
        names = {name for term in terms for name in term.features}
        for index in self.required:
            feature = cohort.features[index]
            if feature.name not in names:
                raise TableError(
                    f"{feature.name} is required, but no rule on it improves the fit: it is nearly "
                    "constant, duplicates another feature, or contradicts its monotone direction"
                )


def _resolve_cuts(
    cohort: Cohort, cuts_by_name: Mapping[str, tuple[float, ...]]
) -> dict[int, tuple[float, ...]]:
    """Return the cuts by feature index, without any that would leave a band with no row."""
    resolved = {}
    indices = cohort.find_feature_indices(list(cuts_by_name))
    for index, cuts in zip(indices, cuts_by_name.values(), strict=True):
        name, values = cohort.features[index].name, cohort.values[index]
        if cohort.features[index].type != "number":
            raise TableError(f"`cuts` names {name}, which is a category and not a number")

        kept, previous_count = [], np.count_nonzero(~np.isnan(values))
        for cut in sorted(set(cuts)):
            count = np.count_nonzero(values >= cut)
            if 0 < count < previous_count:
                kept.append(cut)
                previous_count = count
            else:
                warn_training(
                    f"the cut of {name} at {cut:g} leaves a band with no row: it is left out"
                )
        resolved[index] = tuple(kept)
    return resolved
