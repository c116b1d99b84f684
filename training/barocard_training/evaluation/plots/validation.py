"""Plots of a `Validation`. Each takes optional axes to draw on, and returns the figure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from barocard_scoring.errors import ModelError
from barocard_training.evaluation.plots.performance import (
    describe_source,
    draw_forest,
    format_subgroup_labels,
)
from barocard_training.evaluation.plots.style import (
    BLUE,
    GREY,
    MAX_BARS,
    ORANGE,
    add_unit,
    format_as_percentage,
    get_figure,
    open_axes,
    truncate_label,
)
from barocard_training.evaluation.results import Validation


def plot_feature_selection(result: Validation, ax: Axes | None = None) -> Figure:
    """Plot how often the bootstrap cards select each feature."""
    features = result.stability.listed_features.head(MAX_BARS)
    labels = [truncate_label(name) for name in features.index]
    with open_axes(ax, result.model, "Feature selection", _describe_samples(result), labels) as ax:
        is_on_card = features["on_card"].to_numpy()
        for mask, color, label in (
            (is_on_card, BLUE, "on the card"),
            (~is_on_card, GREY, "not on the card"),
        ):
            ax.barh(np.flatnonzero(mask), features["frequency"][mask], color=color, label=label)
        ax.set(xlim=(0, 1.03), xlabel="fraction of bootstrap cards that use it")
        format_as_percentage(ax.xaxis)
        ax.legend(loc="upper center", ncols=2)
    return get_figure(ax)


def plot_prediction_stability(result: Validation, ax: Axes | None = None) -> Figure:
    """Plot the 95% range of the bootstrap cards' predictions against the card's prediction."""
    card = result.stability.card
    predictions = result.stability.predictions.dropna(subset=["prediction"])
    ranges = predictions.groupby("prediction")[["low", "high"]].mean()
    is_estimate = result.nested.outcome.prediction_name == "estimate"
    subject = add_unit(card, "estimate") if is_estimate else "risk"
    with open_axes(ax, card, "Prediction stability", _describe_samples(result)) as ax:
        label = "95% range, averaged over patients"
        ax.vlines(ranges.index, ranges["low"], ranges["high"], color=BLUE, alpha=0.6, label=label)
        ax.plot(ranges.index, ranges.index, color=GREY, linewidth=1, label="no change")
        if is_estimate and card.decision:
            ax.axhline(card.decision.cutoff, color=ORANGE, linestyle="--", label="flag's cutoff")
        if not is_estimate:
            format_as_percentage(ax.xaxis, ax.yaxis)
        ax.set(xlabel=f"the card's {subject}", ylabel=f"bootstrap cards' {subject}")
        ax.margins(y=0.1)
        ax.legend(loc="upper left")
    return get_figure(ax)


def plot_sites(result: Validation, ax: Axes | None = None, metric: str | None = None) -> Figure:
    """Draw a forest plot of one metric at each site, from a card trained on the other sites.

    `metric` is a row of `result.figures`. By default it is the bias, or for a risk score the
    calibration intercept. Raises `ModelError` if `validate` was run without `site`.
    """
    sites, heterogeneity = result.sites, result.heterogeneity
    if sites is None or heterogeneity is None:
        raise ModelError("this plot needs a validation with a site column")
    name = metric or sites.outcome.intercept_metric
    if name not in sites.figures.index:
        raise ModelError(f"metric must be one of {', '.join(sites.figures.index)}, got {name!r}")

    labels = format_subgroup_labels(sites)
    if is_pooled := name in heterogeneity.index:
        labels.append("pooled")
    with open_axes(ax, result.model, "Sites", describe_source(sites), labels) as ax:
        draw_forest(ax, list(sites.subgroups.values()), name, "site, with 95% interval")
        if is_pooled:
            low, value, high = (heterogeneity[key][name] for key in ("low", "value", "high"))
            diamond_y = len(labels) - 1 + np.array([0, 0.25, 0, -0.25])
            ax.fill([low, value, high, value], diamond_y, color=ORANGE, label="random effects")
        if (ideal_value := sites.outcome.metrics[name].ideal_value) is not None:
            ax.vlines(ideal_value, -0.5, len(labels), color=GREY, linewidth=1)
        ax.set_xlabel(sites.outcome.metrics[name].label)
        ax.legend(loc="upper center", ncols=2)
    return get_figure(ax)


def _describe_samples(result: Validation) -> str:
    sample_count = len(result.stability.rule_counts)
    return f"{sample_count} bootstrap samples of {result.nested.sample.clusters.size:,} patients"
