"""Compare two models on the same rows, with a paired bootstrap."""

from dataclasses import dataclass, replace
from math import isfinite, nan

import numpy as np
import pandas as pd

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import Model
from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import parse_number
from barocard_training.outcomes import get_outcome
from barocard_training.outcomes.base import Outcome
from barocard_training.outcomes.metric import FLAG_METRICS
from barocard_training.outcomes.prognosis import PrognosticOutcome
from barocard_training.statistics.bootstrap import compute_percentile_interval
from barocard_training.statistics.curves import list_thresholds, measure_net_benefit
from barocard_training.statistics.sample import PredictionSample
from barocard_training.statistics.significance import compute_p_value


@dataclass(frozen=True)
class PairedComparison:
    """The differences between two models, on the rows for which both have an estimate.

    Attributes
    ----------
    other : Model
        The model that the evaluated one is compared with.
    other_is_apparent : bool
        Whether the other model was trained on this table.
    row_count : int
        The number of rows compared.
    figures : DataFrame
        For each metric: `value`, the `other` model's value, their `difference`, its 95% interval
        (`low`, `high`) and its two-sided `p`.
    net_benefit : DataFrame or None
        The same columns but `p`, for the net benefit at each `threshold`. Each model acts on its
        predicted risk, or on its flag if it gives none. None unless both flag the same condition.
    """

    other: Model
    other_is_apparent: bool
    row_count: int
    figures: pd.DataFrame
    net_benefit: pd.DataFrame | None


def compare_paired(
    outcome: Outcome,
    sample: PredictionSample,
    other: Model,
    other_scores: Scores,
    other_is_apparent: bool,
    seed: int,
) -> PairedComparison:
    """Compare `sample` with the predictions of `other`, which has scores for each table row."""
    check_comparable(outcome.model, other)
    sample = sample.estimated
    sample = sample.select(~np.isnan(other_scores.estimate[sample.row_indices]))
    row_count = len(np.unique(sample.row_indices))
    if row_count < 2:
        raise TableError("fewer than two rows have a measurement and an estimate from both models")

    other_outcome = get_outcome(other)
    scores = Scores(*(column[sample.row_indices] for column in other_scores))
    if _has_implied_risk(other) and not _has_implied_risk(outcome.model):
        # A typed score's points are seldom log-odds, and measuring them as such would be unfair.
        scores = scores._replace(probability=np.full(len(sample), nan))
    events = outcome.weigh_events(sample.y)
    is_prognostic = isinstance(outcome, PrognosticOutcome)
    reads_outcome = not is_prognostic or other.link == outcome.model.link
    other_events = other_outcome.weigh_events(sample.y) if reads_outcome else None
    names = list(outcome.paired_metrics)
    # Conditions are the same if they select the same rows, however they are written.
    has_same_condition = events and other_events and np.array_equal(events, other_events)
    if not has_same_condition:
        if is_prognostic:
            scores = scores._replace(estimate=other_outcome.direction * scores.estimate)
            other_outcome = outcome
        elif other.flag and not other.link_function.estimates_target:
            raise ModelError(
                f"the other model is a risk score for {other.condition}, which this model does "
                "not flag"
            )
        # Its flag and risk are not for this condition, but its totals still rank the rows.
        other_outcome = replace(other_outcome, flag=outcome.flag)
        scores = scores._replace(probability=np.full(len(sample), nan))
        names = [name for name in names if name not in FLAG_METRICS]

    other_sample = replace(sample, scores=scores, risks=other_outcome.predict_risks(scores))
    figures = _compare_metrics(outcome, sample, other_outcome, other_sample, names, seed)
    net_benefit = (
        _compare_net_benefit(outcome, sample, scores, seed) if has_same_condition else None
    )
    return PairedComparison(other, other_is_apparent, row_count, figures, net_benefit)


def check_comparable(model: Model, other: Model) -> None:
    """Raise a `ModelError` unless both models encode a measurement as the same number."""
    if other.link != model.link and other.risk_labels:
        raise ModelError(f"the other model is {other.link_function.description}: name it first")
    if other.link != model.link and model.risk_labels:
        return  # only the order of its totals is measured
    units = [
        item.target.follow_up.unit if item.target.follow_up else item.target.unit
        for item in (model, other)
    ]
    if None not in units and units[0] != units[1]:
        raise ModelError(f"the two targets must have the same unit, got {units[0]} and {units[1]}")
    if _list_recoded_levels(model) != _list_recoded_levels(other):
        raise ModelError("the two targets must have the same classes, in the same order")


def _has_implied_risk(model: Model) -> bool:
    """Return whether `model` states no risk, and an older format reads its total as log-odds."""
    return model.risk is None and model.risk_curve is not None


def _list_recoded_levels(model: Model) -> tuple[str, ...]:
    """Return the target's levels, unless they are the numbers 0, 1... that encode them."""
    levels = model.target_feature.levels
    return () if list(map(parse_number, levels)) == list(range(len(levels))) else levels


def _compare_metrics(
    outcome: Outcome,
    sample: PredictionSample,
    other_outcome: Outcome,
    other_sample: PredictionSample,
    names: list[str],
    seed: int,
) -> pd.DataFrame:
    metrics, other_metrics = (
        outcome.build_metrics(sample),
        other_outcome.build_metrics(other_sample),
    )
    values, other_values = metrics.compute_values(), other_metrics.compute_values()
    names = [
        name for name in names if isfinite(values.get(name, nan) + other_values.get(name, nan))
    ]
    if not names:
        raise ModelError(
            "the two models have no metric in common: both must estimate the target, or both "
            "must flag the same condition"
        )

    def compute_differences(weights: FloatArray) -> FloatArray:
        return metrics.stack_batch(names, weights) - other_metrics.stack_batch(names, weights)

    replicates = sample.clusters.bootstrap(compute_differences, seed)
    figures = pd.DataFrame({"value": values, "other": other_values}).loc[names]
    figures["difference"] = figures["value"] - figures["other"]
    figures["low"], figures["high"] = compute_percentile_interval(replicates)
    standard_errors = np.nanstd(replicates, axis=1)
    figures["p"] = list(map(compute_p_value, figures["difference"], standard_errors, strict=True))
    # Where no resample differs, the standard error says nothing about a difference.
    figures.loc[figures["low"].isna() & (figures["difference"] != 0), "p"] = nan
    return figures


def _compare_net_benefit(
    outcome: Outcome, sample: PredictionSample, other_scores: Scores, seed: int
) -> pd.DataFrame:
    events, clusters = outcome.weigh_events(sample.y), sample.clusters
    assert events
    thresholds = list_thresholds(events)
    compute, compute_other = (
        measure_net_benefit(_get_strategy(scores), events, clusters, thresholds)
        for scores in (sample.scores, other_scores)
    )
    curve = pd.DataFrame({"threshold": thresholds})
    curve["value"] = compute(clusters.unit_weights)
    curve["other"] = compute_other(clusters.unit_weights)
    curve["difference"] = curve["value"] - curve["other"]
    replicates = clusters.bootstrap(lambda batch: compute(batch) - compute_other(batch), seed)
    curve["low"], curve["high"] = compute_percentile_interval(replicates)
    return curve


def _get_strategy(scores: Scores) -> FloatArray:
    return scores.flag if np.isnan(scores.probability).all() else scores.probability
