"""Plots of an `Evaluation`.

Each takes the result of `evaluate`, or the `nested` result of `validate`, and optionally the
axes to draw on. Each returns the figure, and raises `ModelError` if the model lacks its metric.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from barocard_scoring.errors import ModelError
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.evaluation.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    add_unit,
    draw_scatter,
    format_as_percentage,
    get_figure,
    open_axes,
    truncate_label,
)
from barocard_training.evaluation.presentation.notes import HEADINGS, name_other_model
from barocard_training.evaluation.presentation.numbers import MetricFormatter
from barocard_training.evaluation.presentation.tables import STRATEGY_LABELS
from barocard_training.evaluation.results import Evaluation

HISTOGRAM_BIN_COUNT = 30
HISTOGRAM_HEIGHT = 0.1  # as a fraction of the axes
_STRATEGY_STYLES: dict[str, Any] = {
    "model": {"color": BLUE, "linewidth": 2},
    "flag": {"color": ORANGE, "linestyle": "--"},
    "treat_all": {"color": GREY, "linewidth": 1},
    "treat_none": {"color": GREY, "linewidth": 1, "linestyle": ":"},
}


def plot_agreement(result: Evaluation, ax: Axes | None = None) -> Figure:
    """Plot each row's estimate against its measurement."""
    _require_metric(result, "mae")
    model, sample = result.model, result.sample.drop_repeats()
    with open_axes(ax, model, "Estimated against measured", describe_source(result)) as ax:
        draw_scatter(ax, sample.y, sample.scores.estimate)
        values = np.concatenate([sample.y, sample.scores.estimate])
        limits = [values.min(), values.max()]
        ax.plot(limits, limits, color=GREY, linewidth=1, label="perfect agreement")
        if model.flag and model.decision:
            ax.axvline(model.flag.threshold, color=ORANGE, linestyle=":", label="threshold")
            ax.axhline(model.decision.cutoff, color=ORANGE, linestyle="--", label="flag's cutoff")
        ax.set(xlabel=add_unit(model, "measured"), ylabel=add_unit(model, "estimate"))
        ax.legend(loc="upper left")
    return get_figure(ax)


def plot_bland_altman(result: Evaluation, ax: Axes | None = None) -> Figure:
    """Plot each row's error against the mean of estimate and measurement."""
    _require_metric(result, "mae")
    model, sample = result.model, result.sample.drop_repeats()
    estimates = sample.scores.estimate
    with open_axes(ax, model, "Bland-Altman", describe_source(result)) as ax:
        draw_scatter(ax, (estimates + sample.y) / 2, estimates - sample.y)
        values = result.figures["value"]
        ax.axhline(values["bias"], color=ORANGE, label="bias")
        ax.axhline(values["agreement_low"], color=ORANGE, linestyle="--", label="95% limits")
        ax.axhline(values["agreement_high"], color=ORANGE, linestyle="--")
        ax.set_xlabel(add_unit(model, "mean of the two"))
        ax.set_ylabel(add_unit(model, "estimate − measured"))
        ax.margins(y=0.15)
        ax.legend(loc="upper right", ncols=2)
    return get_figure(ax)


def plot_calibration(
    result: Evaluation, ax: Axes | None = None, condition: str | None = None
) -> Figure:
    """Plot the smoothed observed risk against the predicted risk, over the risks that occur.

    `condition` is a key of `result.risk_calibrations`. By default it is the flag's.
    """
    _require_metric(result, "brier")
    labels = result.outcome.condition_labels
    flag_label = labels[result.outcome.flag_condition_index]
    condition = condition or flag_label
    if condition not in result.risk_calibrations:
        choices = ", ".join(result.risk_calibrations)
        raise ModelError(f"condition must be one of {choices}, got {condition!r}")
    with open_axes(ax, result.model, "Calibration of the risk", describe_source(result)) as ax:
        risks = result.sample.risks[:, labels.index(condition)]
        _draw_calibration(ax, result.risk_calibrations[condition], risks)
        if condition == flag_label:
            _annotate_line(ax, result, "calibration_intercept", "calibration_slope")
        ax.set(xlabel="predicted risk", ylabel=f"observed fraction with {condition}")
        format_as_percentage(ax.xaxis, ax.yaxis)
    return get_figure(ax)


def plot_estimate_calibration(result: Evaluation, ax: Axes | None = None) -> Figure:
    """Plot the smoothed mean measurement against the estimate."""
    _require_metric(result, "mae")
    assert result.estimate_calibration is not None
    model = result.model
    with open_axes(ax, model, "Calibration of the estimate", describe_source(result)) as ax:
        _draw_calibration(ax, result.estimate_calibration, result.scores.estimate)
        _annotate_line(ax, result, "estimate_intercept", "estimate_slope")
        ax.set(xlabel=add_unit(model, "estimate"), ylabel=add_unit(model, "mean measured"))
    return get_figure(ax)


def _draw_calibration(ax: Axes, curve: pd.DataFrame, predictions: FloatArray) -> None:
    grid = curve["predicted"].to_numpy()
    limits = grid[0], grid[-1]
    ax.plot(limits, limits, color=GREY, linewidth=1, label="perfect calibration")
    marker = "o" if len(grid) == 1 else ""
    ax.plot(grid, curve["observed"], color=BLUE, marker=marker, label="smoothed, with 95% band")
    ax.fill_between(grid, curve["low"], curve["high"], color=BLUE, alpha=0.18, linewidth=0)
    if len(grid) > 1:
        counts, edges = np.histogram(predictions, HISTOGRAM_BIN_COUNT, limits)
        heights = HISTOGRAM_HEIGHT * counts / max(int(counts.max()), 1)
        ax.fill_between(
            edges,
            np.append(heights, 0),
            step="post",
            transform=ax.get_xaxis_transform(),
            color=GREY,
            alpha=0.4,
            linewidth=0,
            label="distribution of rows",
        )
    ax.margins(y=0.15)
    ax.legend(loc="upper left")


def _annotate_line(ax: Axes, result: Evaluation, intercept_name: str, slope_name: str) -> None:
    names = {"intercept": intercept_name, "slope": slope_name}
    formatter = MetricFormatter(result.outcome, result.figures)
    lines = [
        f"{label} {formatter.format_with_interval(name) or 'undefined'}"
        for label, name in names.items()
    ]
    ax.text(0.99, 0.13, "\n".join(lines), transform=ax.transAxes, ha="right", fontsize="small")


def plot_roc(result: Evaluation, ax: Axes | None = None) -> Figure:
    """Plot the ROC curve, and the operating point of the flag."""
    _require_metric(result, "auc")
    events = result.events
    assert events
    _, counts = events.count_by_score(result.outcome.direction * result.scores.estimate)
    flagged = counts.accumulate_from_top()
    with open_axes(ax, result.model, "ROC", describe_source(result)) as ax:
        curve = [np.append(part, 0) / (part[0] or 1) for part in flagged[::-1]]
        ax.plot(*curve, color=BLUE, label=f"AUC {result.figures['value']['auc']:.3f}")
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, label="chance")
        if result.outcome.flag:
            is_flagged = result.scores.flag == 1
            flag_point = [part[is_flagged].sum() / (part.sum() or 1) for part in events[::-1]]
            ax.plot(*flag_point, "o", color=ORANGE, label="the flag")
        ax.set(xlabel="1 − specificity", ylabel="sensitivity")
        ax.legend(loc="lower right")
    return get_figure(ax)


def plot_decision_curve(result: Evaluation, ax: Axes | None = None) -> Figure:
    """Plot the net benefit of the model, and of treating all and none, at each threshold."""
    _require_metric(result, "prevalence")
    assert result.decision_curve is not None
    curve = result.decision_curve.set_index("threshold")
    prevalence = max(result.figures["value"]["prevalence"], 0.01)
    # Above the highest risks that occur nobody is treated, so the curve has nothing to show.
    highest_risk = np.quantile(result.scores.probability, 0.995) if "model" in curve else 1
    max_threshold = min(1.0, 1.1 * max(highest_risk, 2 * prevalence))
    with open_axes(ax, result.model, "Decision curve", describe_source(result)) as ax:
        for name in curve.columns:
            label = STRATEGY_LABELS[name].lower()
            ax.plot(curve.index, curve[name], label=label, **_STRATEGY_STYLES[name])
        if result.against and (paired := result.against.net_benefit) is not None:
            label = truncate_label(name_other_model(result.against))
            ax.plot(paired["threshold"], paired["other"], color=GREEN, linestyle="-.", label=label)
        ax.set(xlim=(0, max_threshold), ylim=(-0.15 * prevalence, 1.2 * prevalence))
        ax.set(xlabel="threshold probability", ylabel="net benefit")
        format_as_percentage(ax.xaxis)
        ax.legend(loc="upper right", ncols=2)
    return get_figure(ax)


def plot_subgroups(result: Evaluation, ax: Axes | None = None) -> Figure:
    """Plot each subgroup's MAE, or its AUC, with the 95% interval and the null model's value."""
    name = result.outcome.primary_metric
    _require_metric(result, name)
    frames = [result.figures, *result.subgroups.values()]
    labels = [f"all ({result.rows['used']:,})", *format_subgroup_labels(result)]
    with open_axes(ax, result.model, "Subgroups", describe_source(result), labels) as ax:
        draw_forest(ax, frames, name, "the model")
        null_values = [frame["trivial"][name] for frame in frames]
        ax.plot(null_values, range(len(frames)), "x", color=GREY, label="without a model")
        ax.set_xlabel(result.outcome.metrics[name].label)
        ax.legend(loc="upper center", ncols=2)
    return get_figure(ax)


def format_subgroup_labels(result: Evaluation) -> list[str]:
    """Return a short label for each subgroup, with its row count."""
    return [
        f"{truncate_label(label)} ({counts['rows']:,})"
        for label, counts in result.subgroup_counts.items()
    ]


def draw_forest(ax: Axes, frames: Sequence[pd.DataFrame], name: str, label: str) -> None:
    """Draw the value and the 95% interval of the metric `name` in each frame, one to a row."""
    rows = pd.DataFrame([frame.loc[name] for frame in frames])
    ax.hlines(range(len(rows)), rows["low"], rows["high"], color=BLUE)
    ax.plot(rows["value"], range(len(rows)), "o", color=BLUE, label=label)


def describe_source(result: Evaluation) -> str:
    """Say which rows a plot shows."""
    return f"{HEADINGS[result.kind]}, {result.rows['used']:,} rows"


def _require_metric(result: Evaluation, name: str) -> None:
    if name not in result.figures.index:
        raise ModelError(f"this plot needs a metric that the model lacks: {name}")
