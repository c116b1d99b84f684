"""The result of `validate`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from barocard_scoring.models.card import Card
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.rendering.text import format_page
from barocard_training.evaluation.metric_format import frame_to_dict
from barocard_training.evaluation.result import Evaluation
from barocard_training.evaluation.validation.sample_size import SampleSize
from barocard_training.evaluation.validation.sites import (
    build_heterogeneity_table,
    compute_heterogeneity,
    find_shifted_sites,
)
from barocard_training.evaluation.validation.stability import MIN_STABLE_FREQUENCY, Stability


@dataclass(frozen=True, repr=False)
class Validation:
    """What repeating a card's training on resamples of a table shows.

    Attributes
    ----------
    model : Card
        The card whose training was repeated.
    nested : Evaluation
        The performance of cards on folds that they were not trained on. Plots accept it.
    stability : Stability
        How the selected features and the predictions vary between bootstrap samples.
    sample_size : SampleSize
        The number of patients that Riley's criteria require.
    sites : Evaluation or None
        The performance at each site, as `subgroups`, of a card trained on the other sites.
    fold_count, repeat_count : int
        The design of the cross-validation.
    failure_reasons : dict of str to int
        The number of resamples on which training failed, by error message.
    """

    model: Card
    nested: Evaluation
    stability: Stability
    sample_size: SampleSize
    sites: Evaluation | None
    fold_count: int
    repeat_count: int
    failure_reasons: dict[str, int]

    @property
    def figures(self) -> pd.DataFrame:
        """Each nested metric's `value`, 95% interval (`low`, `high`) and null value (`trivial`)."""
        return self.nested.figures

    @property
    def reproduces_model(self) -> bool:
        """Whether training on all rows of the table gives the model's points and cutoff."""
        card = self.stability.card
        return (card.baseline, card.terms, card.flag) == (
            self.model.baseline,
            self.model.terms,
            self.model.flag,
        )

    @cached_property
    def heterogeneity(self) -> pd.DataFrame | None:
        """Each metric pooled over the sites: `value`, `low`, `high`, `tau` and `i_squared`."""
        return compute_heterogeneity(self.sites) if self.sites else None

    @cached_property
    def shifted_sites(self) -> list[str]:
        """The sites whose calibration intercept differs from the median site's."""
        return find_shifted_sites(self.sites) if self.sites else []

    def describe_design(self) -> list[str]:
        """Say what was repeated, and whether it describes the model itself."""
        repeats = "once" if self.repeat_count == 1 else f"{self.repeat_count} times"
        notes = [
            f"The whole training, with its selection among {len(self.stability.features):,} "
            "candidate features and its choice of cuts, settings and cutoff, was repeated in "
            f"{self.fold_count}-fold cross-validation, {repeats}. The metrics pool the held-out "
            "predictions."
        ]
        if not self.reproduces_model:
            notes.append(
                "Training on all rows of this table does not give the model's points, so these "
                "results describe its method on this table. barocard evaluate measures the model "
                "itself."
            )
        return notes + [
            f"Training failed on {count:,} resamples, which are left out: {reason}."
            for reason, count in self.failure_reasons.items()
        ]

    def describe_stability(self) -> str:
        """Name the unstable features."""
        threshold = f"{MIN_STABLE_FREQUENCY:.0%} of the bootstrap samples"
        if not (names := self.stability.unstable_features):
            return f"No feature of the card is selected in under {threshold}."
        return f"Unstable features, selected in under {threshold}: {', '.join(names)}."

    def describe_sites(self) -> str:
        """Name the sites with a shifted intercept."""
        if not self.shifted_sites:
            return "No site's intercept differs significantly from the median site's."
        return f"The intercept differs from the median site's at: {'; '.join(self.shifted_sites)}."

    def build_site_tables(self) -> list[DisplayTable]:
        """Lay out each site's metrics and their random-effects summary."""
        if self.sites is None or self.heterogeneity is None:
            return []
        tables = self.sites.build_subgroup_tables("Site left out")
        if self.heterogeneity.empty:
            return tables
        return [*tables, build_heterogeneity_table(self.heterogeneity)]

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `barocard validate --json`. It holds no patient's values."""
        fields = self.nested.to_dict()
        del fields["against"]
        return fields | {
            "folds": self.fold_count,
            "repeats": self.repeat_count,
            "failure_reasons": self.failure_reasons,
            "reproduces_model": self.reproduces_model,
            "stability": self.stability.to_dict(),
            "sample_size": self.sample_size.to_dict(),
            "sites": self._serialize_sites(),
        }

    def _serialize_sites(self) -> dict[str, Any] | None:
        if self.sites is None or self.heterogeneity is None:
            return None
        return {
            "held_out": self.sites.serialize_subgroups(),
            "heterogeneity": frame_to_dict(self.heterogeneity),
            "shifted": self.shifted_sites,
        }

    def __repr__(self) -> str:
        stability_tables = [
            self.stability.build_feature_table(),
            self.stability.build_prediction_table(),
        ]
        pages = [
            format_page(
                f"{self.nested.heading}: {self.model.title}",
                self.nested.tables(),
                [*self.describe_design(), *self.nested.notes()],
            ),
            format_page("", stability_tables, [self.describe_stability()]),
            format_page("", [self.sample_size.build_table()], [self.sample_size.describe()]),
        ]
        if self.sites:
            notes = [self.describe_sites()]
            pages.append(format_page(self.sites.heading, self.build_site_tables(), notes))
        return "\n\n".join(pages)
