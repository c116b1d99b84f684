"""Kaplan-Meier curves by band of predicted risk."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.evaluation.incidence import RiskBand, split_into_bands
from barocard_training.evaluation.plots.performance import describe_source
from barocard_training.evaluation.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    format_as_percentage,
    get_figure,
    open_axes,
)
from barocard_training.evaluation.results import Evaluation

TIME_MARGIN = 1.2  # the axis ends at this multiple of the last horizon
CURVE_POINT_COUNT = 500
COUNT_ROW_HEIGHT = 0.055  # as a fraction of the highest risk


def plot_incidence(result: Evaluation, ax: Axes | None = None) -> Figure:
    """Plot each band's observed risk over time, its predicted risks, and its number at risk.

    The curves are one minus Kaplan and Meier's estimate, or with competing events, Aalen and
    Johansen's. A card without named bands is split at the tertiles of its risk.
    """
    bands = split_into_bands(result)
    follow_up = result.model.target.follow_up
    assert follow_up
    times = np.linspace(0, TIME_MARGIN * max(follow_up.horizons), CURVE_POINT_COUNT)
    curves = [band.event_times.estimate_incidence(times) for band in bands]
    top = 1.1 * np.nanmax(np.concatenate([*curves, *(band.predicted_risks for band in bands)]))
    title = "Cumulative incidence" if follow_up.competing else "Kaplan-Meier risk"

    with open_axes(ax, result.model, f"{title} by band", describe_source(result)) as ax:
        ax.set_xlim(0, times[-1])
        tick_times = ax.get_xticks()[ax.get_xticks() < 0.97 * times[-1]]
        row_height = COUNT_ROW_HEIGHT * top
        ax.text(0, -row_height, " At risk", color=GREY, fontsize="small", va="center")
        colors = cycle([GREEN, BLUE, ORANGE, GREY])
        for index, (band, curve, color) in enumerate(zip(bands, curves, colors, strict=False)):
            ax.step(times, curve, where="post", color=color, label=band.name)
            ax.plot(follow_up.horizons, band.predicted_risks, "o", color=color, fillstyle="none")
            _draw_counts(ax, band, tick_times, -(index + 2) * row_height, color)
        ax.plot([], [], "o", color=GREY, fillstyle="none", label="predicted")
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.set_ylim(0, top)
        ax.set_yticks(ax.get_yticks()[ax.get_yticks() <= min(top, 1)])
        ax.set_ylim(-(len(bands) + 2) * row_height, top)
        unit = f" ({follow_up.unit})" if follow_up.unit else ""
        ax.set_xlabel(follow_up.time + unit)
        ax.set_ylabel(f"fraction with {result.model.target.name} = {follow_up.event}")
        format_as_percentage(ax.yaxis)
        ax.legend(loc="upper left")
    return get_figure(ax)


def _draw_counts(ax: Axes, band: RiskBand, times: FloatArray, y: float, color: str) -> None:
    for time, count in zip(times, band.event_times.count_at_risk(times), strict=True):
        alignment = "center" if time else "left"
        ax.text(time, y, f" {count:,} ", color=color, fontsize="small", ha=alignment, va="center")
