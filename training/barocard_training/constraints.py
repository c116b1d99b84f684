"""A user's constraints on the features of a card, resolved to a cohort's feature indices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from barocard_scoring.errors import TableError
from barocard_scoring.models.terms import AnyTerm
from barocard_training.config import CardConfig
from barocard_training.data.cohort import Cohort


@dataclass(frozen=True)
class FeatureConstraints:
    """The required, excluded and monotone features, by index in the cohort."""

    required: tuple[int, ...] = ()
    excluded: frozenset[int] = frozenset()
    directions: Mapping[int, int] = field(default_factory=dict)
    """1 for a feature whose points may only rise with it, and -1 for only fall."""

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
        return cls(required, excluded, directions)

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
