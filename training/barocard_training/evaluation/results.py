"""The results of `evaluate`, `validate` and `compare`, as numbers only."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, nan
from typing import Literal

import numpy as np
import pandas as pd

from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.models.risk import Band, find_band_indices
from barocard_scoring.models.scores import Scores
from barocard_training.evaluation import sites
from barocard_training.evaluation.labeled_predictions import LabeledPredictions
from barocard_training.evaluation.paired import PairedComparison
from barocard_training.evaluation.stability import Stability
from barocard_training.evaluation.subgroups import RowMasks
from barocard_training.outcomes import get_outcome
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.bootstrap import compute_percentile_interval
from barocard_training.statistics.curves import compute_decision_curve, compute_risk_calibration
from barocard_training.statistics.events import Events
from barocard_training.statistics.sample import PredictionSample
from barocard_training.statistics.sample_size import SampleSize
from barocard_training.statistics.significance import (
    compute_wilson_interval,
    run_cross_validated_t_test,
)

type EvaluationKind = Literal["apparent", "validation", "nested", "sites"]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's performance on a table. Each statistic is computed on first access.

    Attributes
    ----------
    model : Model
        The evaluated model.
    kind : {"apparent", "validation", "nested", "sites"}
        Where the predictions come from: the model on its training table, the model on another
        table, or cards that `validate` trained without the row's fold or site.
    missing_features : dict of str to (float, float or None)
        The features that are unknown far more often than in training: the fraction of the rows
        here, and that in training if the model records it.
    against : PairedComparison or None
        The comparison with another model, if one was requested.
    bands : sequence of Band
        The model's bands, on the scale of the estimates in `sample`.
    """

    model: Model
    kind: EvaluationKind
    predictions: LabeledPredictions
    is_grouped: bool
    seed: int
    subgroup_masks: RowMasks = field(default_factory=dict)
    missing_features: dict[str, tuple[float, float | None]] = field(default_factory=dict)
    against: PairedComparison | None = None
    bands: Sequence[Band] = ()

    @cached_property
    def outcome(self) -> Outcome:
        """The kind of outcome, which names the metrics."""
        return get_outcome(self.model)

    @property
    def sample(self) -> PredictionSample:
        """The predictions that have an estimate, with their measurements."""
        return self.predictions.sample.estimated

    @property
    def scores(self) -> Scores:
        """The predictions that have an estimate."""
        return self.sample.scores

    @cached_property
    def events(self) -> Events | None:
        """The cases and controls of `sample`. None without a flag."""
        return self.outcome.weigh_events(self.sample.y)

    @cached_property
    def rows(self) -> dict[str, int]:
        """The number of rows `used`, `refused`, `without_target` and `without_estimate`."""
        used_count = len(np.unique(self.sample.row_indices))
        return {
            "used": used_count,
            "refused": sum(self.rejection_reasons.values()),
            "without_target": self.predictions.unlabeled_count,
            "without_estimate": len(np.unique(self.predictions.sample.row_indices)) - used_count,
        }

    @property
    def rejection_reasons(self) -> dict[str, int]:
        """The number of rejected rows with each error message, most frequent first."""
        return self.predictions.rejection_reasons

    @property
    def groups(self) -> int | None:
        """The number of patients in the used rows, if the rows are grouped."""
        return self.sample.clusters.size if self.is_grouped else None

    @cached_property
    def event_count(self) -> int | None:
        """The number of used rows that have the flagged condition. None without a flag."""
        return self._count_rows(self.sample).get("events")

    @cached_property
    def censored_count(self) -> int:
        """The number of used rows whose follow-up ended before their condition was known."""
        classes = self.outcome.classify_rows(self.sample.drop_repeats().y)
        return 0 if classes is None else int(np.count_nonzero(classes.totals == 0))

    @cached_property
    def figures(self) -> pd.DataFrame:
        """Each metric's `value`, 95% interval (`low`, `high`) and null-model value (`trivial`)."""
        return bootstrap_metrics(self.outcome, self.predictions.sample, self.seed)

    @cached_property
    def subgroups(self) -> dict[str, pd.DataFrame]:
        """The `figures` of each subgroup, by label."""
        return {
            label: bootstrap_metrics(self.outcome, sample, self.seed).reindex(self.figures.index)
            for label, sample in self._subgroup_samples.items()
        }

    @cached_property
    def subgroup_counts(self) -> dict[str, dict[str, int]]:
        """The number of `rows` in each subgroup and, with a flag, of `events`."""
        return {label: self._count_rows(sample) for label, sample in self._subgroup_samples.items()}

    @cached_property
    def estimate_calibration(self) -> pd.DataFrame | None:
        """The smoothed `observed` target at each `predicted` one, with a band (`low`, `high`)."""
        return self.outcome.compute_estimate_calibration(self.sample, self.seed)

    @cached_property
    def risk_calibrations(self) -> dict[str, pd.DataFrame]:
        """For each condition that the model gives a risk of, a curve like `risk_calibration`."""
        outcome, sample = self.outcome, self.sample
        conditions = zip(outcome.condition_labels, outcome.weigh_conditions(sample.y), strict=True)
        return {
            label: compute_risk_calibration(risks, events, sample.clusters, self.seed)
            for (label, events), risks in zip(conditions, sample.risks.T, strict=False)
            if not np.isnan(risks + events.cases).any()
        }

    @property
    def risk_calibration(self) -> pd.DataFrame | None:
        """The smoothed `observed` risk at each `predicted` one, with a band (`low`, `high`)."""
        return self.risk_calibrations.get(self.model.condition or "")

    @cached_property
    def decision_curve(self) -> pd.DataFrame | None:
        """The net benefit of `model`, `flag`, `treat_all` and `treat_none` at each `threshold`."""
        sample = self.predictions.sample
        events = self.outcome.weigh_events(sample.y)
        if events is None:
            return None
        curve = compute_decision_curve(sample.scores, events)
        return curve if self.outcome.flag else curve.drop(columns="flag")

    @cached_property
    def band_figures(self) -> pd.DataFrame | None:
        """For each band: its `fraction` of the rows, and the `predicted` and `observed` risk.

        `low` and `high` are Wilson's 95% interval of the observed risk, for the band's effective
        number of patients.
        """
        if not self.bands or self.events is None:
            return None
        estimates = self.scores.estimate
        band_indices = find_band_indices(self.bands, estimates, estimates)
        columns = ["fraction", "predicted", "observed", "low", "high"]
        figures = pd.DataFrame(nan, [band.name for band in self.bands], columns)
        figures["fraction"] = np.bincount(band_indices, minlength=len(figures)) / len(estimates)
        for index, band in enumerate(self.bands):
            is_in_band = band_indices == index
            if is_in_band.any() and (
                events := self.outcome.weigh_events(self.sample.y[is_in_band])
            ):
                predicted = self.scores.probability[is_in_band].mean()
                patient_count = ceil(is_in_band.mean() * self.sample.clusters.size)
                effective_count = patient_count * events.effective_fraction
                figures.iloc[index, 1:] = [
                    predicted if band.risk is None else band.risk,
                    events.prevalence,
                    *compute_wilson_interval(events.prevalence, effective_count),
                ]
        return figures

    @cached_property
    def _subgroup_samples(self) -> dict[str, PredictionSample]:
        sample = self.predictions.sample
        masks = {label: mask[sample.row_indices] for label, mask in self.subgroup_masks.items()}
        return {
            label: sample.select(mask)
            for label, mask in masks.items()
            if sample.has_estimate[mask].any()
        }

    def _count_rows(self, sample: PredictionSample) -> dict[str, int]:
        y = sample.estimated.drop_repeats().y
        classes = self.outcome.classify_rows(y)
        if classes is None:
            return {"rows": len(y)}
        return {"rows": len(y), "events": int(classes.cases.sum())}


def bootstrap_metrics(outcome: Outcome, sample: PredictionSample, seed: int) -> pd.DataFrame:
    """Return each metric's `value`, 95% interval (`low`, `high`) and null value (`trivial`)."""
    metrics = outcome.build_metrics(sample)
    values = metrics.compute_values()
    names = [name for name in outcome.metrics if name in values]
    replicates = sample.clusters.bootstrap(lambda batch: metrics.stack_batch(names, batch), seed)
    low, high = compute_percentile_interval(replicates)
    for index, name in enumerate(names):
        # No resample differs from a proportion of 0 or 1, so it gets Wilson's interval.
        if values[name] in (0, 1) and (fraction := values.get(f"{name}_denominator")):
            patient_count = max(1, round(fraction * sample.clusters.size))
            events = outcome.weigh_events(sample.y)
            effective_count = patient_count * (events.effective_fraction if events else 1)
            low[index], high[index] = compute_wilson_interval(values[name], effective_count)
    null_values = [outcome.metrics[name].get_null_value(values) for name in names]
    columns = {"value": [values[name] for name in names], "low": low, "high": high}
    return pd.DataFrame(columns | {"trivial": null_values}, index=names)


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
        How the features, the cuts and the predictions vary between bootstrap samples.
    sample_size : SampleSize or None
        The number of patients that Riley's criteria require, if they cover the outcome.
    sites : Evaluation or None
        The performance at each site, as `subgroups`, of a card trained on the other sites.
    reproduces_model : bool
        Whether training on all rows of the table gives the model's points and cutoff.
    fold_count, repeat_count : int
        The design of the cross-validation.
    failure_reasons : dict of str to int
        The number of resamples on which training failed, by error message.
    """

    model: Card
    nested: Evaluation
    stability: Stability
    sample_size: SampleSize | None
    sites: Evaluation | None
    reproduces_model: bool
    fold_count: int
    repeat_count: int
    failure_reasons: dict[str, int]

    @property
    def figures(self) -> pd.DataFrame:
        """Each nested metric's `value`, 95% interval (`low`, `high`) and null value (`trivial`)."""
        return self.nested.figures

    @property
    def against(self) -> PairedComparison | None:
        """The comparison of the nested predictions with a fixed model's, if one was requested."""
        return self.nested.against

    @cached_property
    def heterogeneity(self) -> pd.DataFrame | None:
        """Each metric pooled over the sites: `value`, `low`, `high`, `tau` and `i_squared`."""
        if self.sites is None:
            return None
        return sites.compute_heterogeneity(self.sites.subgroups, self.sites.outcome.pooled_metrics)

    @cached_property
    def shifted_sites(self) -> list[str]:
        """The sites whose calibration intercept differs from the median site's."""
        if self.sites is None:
            return []
        row_counts = {site: counts["rows"] for site, counts in self.sites.subgroup_counts.items()}
        name = self.sites.outcome.intercept_metric
        return sites.find_shifted_sites(self.sites.subgroups, row_counts, name)


@dataclass(frozen=True, repr=False)
class Comparison:
    """The cross-validated metrics of cards and standard learners.

    Attributes
    ----------
    folds : DataFrame
        The metrics of each model (first index level) in each fold (second level). `rules` is a
        card's size, and NaN for the other models.
    cards : list of str
        The names of the models that are cards.
    row_count : int
        The number of rows in all folds.
    group : str or None
        The column that kept each patient's rows in one fold.
    """

    folds: pd.DataFrame
    cards: list[str]
    outcome: Outcome
    row_count: int
    group: str | None

    @property
    def measure(self) -> str:
        """The metric that `tests` compares, such as "mae" or "auc"."""
        return self.outcome.primary_metric

    @property
    def means(self) -> pd.DataFrame:
        """Each model's metrics, averaged over the folds."""
        return self.folds.groupby(level=0, sort=False).mean()

    @property
    def learners(self) -> list[str]:
        """The names of the models that are not cards."""
        return [name for name in self.means.index if name not in self.cards]

    @property
    def tests(self) -> pd.DataFrame:
        """For each card and other model: the card's mean `difference`, and its two-sided `p`."""
        by_fold = self.folds[self.measure].unstack(0)

        def run_test(card: str, learner: str) -> dict[str, float]:
            differences = (by_fold[card] - by_fold[learner]).dropna()
            p_value = run_cross_validated_t_test(differences.to_numpy())
            return {"difference": differences.mean() if len(differences) else nan, "p": p_value}

        pairs = [(card, learner) for card in self.cards for learner in self.learners]
        return pd.DataFrame.from_dict({pair: run_test(*pair) for pair in pairs}, orient="index")
