"""How much a card and its predictions change between bootstrap samples.

The measures follow Riley and Collins (2023), "Stability of clinical prediction models developed
using statistical or machine learning methods".
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, nan
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from barocard_scoring.models.card import Card
from barocard_training.data.cohort import Cohort
from barocard_training.outcomes import get_outcome
from barocard_training.statistics.sample import PredictionSample

MIN_STABLE_FREQUENCY = 0.75
MIN_LISTED_FREQUENCY = 0.1
UNCERTAIN_FLAG_CHANGE = 0.2
RANGE_QUANTILES = (0.025, 0.975)


class TrainedCard(NamedTuple):
    """What `validate` keeps of a card: its form, and its predictions of some rows."""

    breakpoints: dict[str, list[float]]
    """Each scored feature's cuts and slope ends. A category has none."""
    rule_count: int
    sample: PredictionSample

    @classmethod
    def from_card(cls, card: Card, test: Cohort) -> Self:
        """Score `test` with `card`."""
        scores = card.score(test.get_feature_values(card.features))[1]
        sample = get_outcome(card).build_sample(scores, test)
        return cls(list_breakpoints(card), len(card.rules), sample)


@dataclass(frozen=True)
class Stability:
    """The variation between cards that were trained on bootstrap samples.

    Attributes
    ----------
    card : Card
        The card trained on all rows, which the bootstrap cards are compared with.
    features : DataFrame
        For each candidate feature: the `frequency` with which it was selected, and whether it is
        `on_card` in the validated model. The most frequent comes first.
    cuts : DataFrame
        For each cut and slope end of the validated model: its `feature` and `value`, and the
        `median` and 95% range (`low`, `high`) of the nearest one on the bootstrap cards that have
        any for that feature.
    predictions : DataFrame
        For each row, by its position in the table: `card`'s `prediction` (an estimate, or a risk
        for a risk score), the 95% range of the bootstrap cards' predictions (`low`, `high`), their
        `mean_absolute_change`, and with a flag the fraction that give another flag (`flag_change`).
    rule_counts : list of int
        The size of each bootstrap card.
    """

    card: Card
    features: pd.DataFrame
    cuts: pd.DataFrame
    predictions: pd.DataFrame
    rule_counts: list[int]

    @property
    def unstable_features(self) -> list[str]:
        """The card's features that under 75% of the bootstrap cards select."""
        is_unstable = self.features["frequency"] < MIN_STABLE_FREQUENCY
        return list(self.features.index[is_unstable & self.features["on_card"]])

    @property
    def listed_features(self) -> pd.DataFrame:
        """The rows of `features` that are on the card, or are selected at least 10% of the time."""
        is_frequent = self.features["frequency"] >= MIN_LISTED_FREQUENCY
        return self.features[is_frequent | self.features["on_card"]]

    @property
    def summary(self) -> dict[str, float]:
        """The columns of `predictions`, summarized over the rows."""
        changes = self.predictions["mean_absolute_change"]
        summary = {
            "mean_absolute_change": changes.mean(),
            "largest_absolute_change": changes.max(),
            "mean_range_width": (self.predictions["high"] - self.predictions["low"]).mean(),
        }
        if "flag_change" in self.predictions:
            flag_changes = self.predictions["flag_change"]
            summary["flag_change"] = flag_changes.mean()
            summary["uncertain_flags"] = (flag_changes > UNCERTAIN_FLAG_CHANGE).mean()
        return {name: float(value) for name, value in summary.items() if isfinite(value)}


def list_breakpoints(card: Card) -> dict[str, list[float]]:
    """Return the sorted cuts and slope ends of each feature that a term of `card` scores."""
    breakpoints: dict[str, set[float]] = defaultdict(set)
    for term in card.terms:
        for name, values in term.get_breakpoints().items():
            breakpoints[name].update(values)
    return {name: sorted(values) for name, values in breakpoints.items()}


def measure_stability(
    model: Card, card: Card, cohort: Cohort, replicates: Sequence[TrainedCard]
) -> Stability:
    """Compare the `replicates` with the form of `model`, and with `card`'s scores of `cohort`."""
    names = [feature.name for feature in cohort.features]
    breakpoints = list_breakpoints(model)
    is_selected = [[name in replicate.breakpoints for name in names] for replicate in replicates]
    features = pd.DataFrame({"frequency": np.mean(is_selected, axis=0)}, index=names)
    features["on_card"] = features.index.isin(list(breakpoints))
    cuts = [
        (name, value, *_find_nearest_range(name, value, replicates))
        for name, values in breakpoints.items()
        for value in values
    ]
    return Stability(
        card,
        features.sort_values("frequency", ascending=False, kind="stable"),
        pd.DataFrame(cuts, columns=["feature", "value", "median", "low", "high"]),
        _compare_predictions(card, cohort, replicates),
        [replicate.rule_count for replicate in replicates],
    )


def _find_nearest_range(name: str, value: float, replicates: Sequence[TrainedCard]) -> list[float]:
    """Return the median and the 95% range of the breakpoint of `name` nearest to `value`."""
    nearest_values = [
        min(candidates, key=lambda candidate: abs(candidate - value))
        for replicate in replicates
        if (candidates := replicate.breakpoints.get(name))
    ]
    if not nearest_values:
        return [nan] * 3
    return list(np.quantile(nearest_values, [0.5, *RANGE_QUANTILES], method="nearest"))


def _compare_predictions(
    card: Card, cohort: Cohort, replicates: Sequence[TrainedCard]
) -> pd.DataFrame:
    outcome, scores = get_outcome(card), TrainedCard.from_card(card, cohort).sample.scores
    predictions = outcome.get_predictions(scores)
    others = np.array(
        [outcome.get_predictions(replicate.sample.scores) for replicate in replicates]
    )
    with warnings.catch_warnings(action="ignore"):  # a row can lack an estimate in every sample
        low, high = np.nanquantile(others, RANGE_QUANTILES, axis=0)
        changes = np.nanmean(abs(others - predictions), axis=0)
    columns = {"prediction": predictions, "low": low, "high": high, "mean_absolute_change": changes}
    if card.flag:
        flags = np.array([replicate.sample.scores.flag for replicate in replicates])
        is_same = (flags == scores.flag) | (np.isnan(flags) & np.isnan(scores.flag))
        columns["flag_change"] = np.mean(~is_same, axis=0)
    return pd.DataFrame(columns, index=cohort.rows)
