"""Compare two models on the same rows, with a paired bootstrap."""

from dataclasses import dataclass
from math import erfc, isfinite, sqrt
from typing import Any

import numpy as np
import pandas as pd

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import Model, Scores
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.evaluation.metric_format import (
    METRIC_LABELS,
    format_interval,
    format_metric,
    format_p_value,
    frame_to_dict,
    get_scale,
)
from barocard_training.evaluation.sample import (
    PredictionSample,
    compute_percentile_interval,
    stack_metrics,
)
from barocard_training.statistics.metrics import WeightedMetrics

PAIRED_METRICS = ("mae", "rmse", "bias", "auc", "sensitivity", "specificity", "brier")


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
    """

    other: Model
    other_is_apparent: bool
    row_count: int
    figures: pd.DataFrame

    def build_table(self) -> DisplayTable:
        """Lay the differences out for display."""
        scale = get_scale(self.figures)
        rows = [
            [
                METRIC_LABELS[name],
                *(format_metric(name, number, scale) for number in numbers),
                format_interval(name, low, high, scale),
                format_p_value(p_value),
            ]
            for name, *numbers, low, high, p_value in self.figures.itertuples()
        ]
        title = (
            f"Against {self.other.origin or 'the other model'}, on the {self.row_count:,} rows "
            "that both models estimate"
        )
        if self.other_is_apparent:
            title += ". The other model was trained on these rows, which favours it"
        header = ["Metric", "This model", "Other", "Difference", "95% interval", "p"]
        return DisplayTable(title, header, rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as JSON-compatible values."""
        figures = frame_to_dict(self.figures)
        return {
            "model": self.other.origin,
            "apparent": self.other_is_apparent,
            "rows": self.row_count,
            "figures": figures,
        }


def compare_paired(
    model: Model,
    sample: PredictionSample,
    other: Model,
    other_scores: Scores,
    other_is_apparent: bool,
    seed: int,
) -> PairedComparison:
    """Compare `model` with `other`, whose `other_scores` have one entry for each table row."""
    _check_same_target(model, other)
    sample = sample.select(~np.isnan(other_scores.estimate[sample.row_indices]))
    if len(sample.y) < 2:
        raise TableError("fewer than two rows have a measurement and an estimate from both models")
    other_scores = Scores(*(column[sample.row_indices] for column in other_scores))

    metrics = WeightedMetrics.from_model(model, sample.scores, sample.y)
    other_metrics = _build_other_metrics(model, other, other_scores, sample.y)
    values, other_values = metrics(), other_metrics()
    names = [
        name
        for name in PAIRED_METRICS
        if isfinite(values.get(name, np.nan) + other_values.get(name, np.nan))
    ]
    if not names:
        raise ModelError(
            "the two models have no metric in common: both must estimate the target, or both "
            "must flag the same condition"
        )

    def compute_differences(weights: FloatArray) -> FloatArray:
        return stack_metrics(metrics, names, weights) - stack_metrics(other_metrics, names, weights)

    replicates = sample.bootstrap(compute_differences, seed)
    figures = pd.DataFrame({"value": values, "other": other_values}).loc[names]
    figures["difference"] = figures["value"] - figures["other"]
    figures["low"], figures["high"] = compute_percentile_interval(replicates)
    standard_errors = np.nanstd(replicates, axis=1)
    figures["p"] = list(map(_compute_p_value, figures["difference"], standard_errors, strict=True))
    return PairedComparison(other, other_is_apparent, len(sample.y), figures)


def _check_same_target(model: Model, other: Model) -> None:
    units = model.target.unit, other.target.unit
    if None not in units and units[0] != units[1]:
        raise ModelError(f"the two targets must have the same unit, got {units[0]} and {units[1]}")
    if model.target.classes != other.target.classes:
        raise ModelError("the two targets must have the same classes, in the same order")


def _build_other_metrics(
    model: Model, other: Model, scores: Scores, y: FloatArray
) -> WeightedMetrics:
    """Measure `other` for the condition that `model` flags."""
    if _get_condition(model) == _get_condition(other):
        return WeightedMetrics.from_model(other, scores, y)
    if not other.link_function.estimates_target:
        raise ModelError(
            f"the other model is a risk score for {other.condition}, which this model does not flag"
        )
    # Its flag and risk are for another condition, but its estimates still rank the rows.
    missing = np.full(len(y), np.nan)
    cases = model.flag.evaluate_condition(y) if model.flag else None
    higher_is_positive = not model.flag or model.flag.is_greater_than
    scores = scores._replace(flag=missing, probability=missing)
    return WeightedMetrics(scores, y, cases, higher_is_positive=higher_is_positive)


def _get_condition(model: Model) -> tuple[str, float] | None:
    return (model.flag.comparator, model.flag.threshold) if model.flag else None


def _compute_p_value(difference: float, standard_error: float) -> float:
    """Return the two-sided p-value of a normal test, or NaN if no resample differs."""
    if standard_error <= 1e-12 * abs(difference):
        return 1.0 if difference == 0 else np.nan
    return erfc(abs(difference) / standard_error / sqrt(2))
