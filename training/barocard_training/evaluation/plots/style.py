"""The colors, the layout and the helpers that every plot shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory

from barocard_scoring.models.base import Model
from barocard_scoring.schema.parsing import FloatArray

BLUE = "#14608c"
ORANGE = "#b45309"
GREEN = "#2f7d4f"
GREY = "#66737f"

MAX_SCATTER_POINTS = 20_000
MAX_LABEL_LENGTH = 30
MAX_BARS = 20

# In inches. Fixed margins cost nothing, where a layout engine draws each figure twice.
FIGURE_WIDTH = 5.4
MIN_FIGURE_HEIGHT = 4.0
ROW_HEIGHT = 0.24
CHARACTER_WIDTH = 0.078
LABEL_INSET = 0.22
LEFT_MARGIN = 0.9
RIGHT_MARGIN = 0.2
TOP_MARGIN = 0.55
BOTTOM_MARGIN = 0.55

_STYLE: Any = {
    "text.parse_math": False,  # a $ in a name stays text
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "axes.titlepad": 20,
    "legend.edgecolor": "none",
    "legend.fontsize": "small",
}


@contextmanager
def open_axes(
    ax: Axes | None, model: Model, title: str, source: str, row_labels: Sequence[str] = ()
) -> Iterator[Axes]:
    """Yield `ax`, or the axes of a new figure, with a title and the `source` of its rows.

    `row_labels` label the y axis from the top, at y = 0, 1, 2...
    """
    with mpl.rc_context(_STYLE):
        ax = ax or _create_axes(row_labels)
        ax.set_label(title)
        ax.set_title(f"{title} (synthetic)" if model.provenance.synthetic else title)
        ax.annotate(
            source,
            (0, 1),
            (0, 7),
            xycoords="axes fraction",
            textcoords="offset points",
            color=GREY,
            fontsize="small",
        )
        ax.locator_params(nbins=6)
        if row_labels:
            ax.set_yticks(range(len(row_labels)), row_labels)
            ax.set_ylim(len(row_labels) - 0.4, -1.6)  # the first row leaves room for a legend
        yield ax


def _create_axes(row_labels: Sequence[str]) -> Axes:
    label_width = CHARACTER_WIDTH * max(map(len, row_labels), default=0)
    left_margin = max(LEFT_MARGIN, 0.3 + label_width)
    width = max(FIGURE_WIDTH, left_margin + 3.9)
    height = max(MIN_FIGURE_HEIGHT, 1.5 + ROW_HEIGHT * len(row_labels))
    margins = {
        "left": left_margin / width,
        "right": 1 - RIGHT_MARGIN / width,
        "bottom": BOTTOM_MARGIN / height,
        "top": 1 - TOP_MARGIN / height,
    }
    figure = Figure((width, height))
    ax = figure.subplots(gridspec_kw=margins)
    # With fixed positions, the axis labels need not measure every tick label.
    x_transform = blended_transform_factory(ax.transAxes, figure.transFigure)
    y_transform = blended_transform_factory(figure.transFigure, ax.transAxes)
    ax.xaxis.set_label_coords(0.5, LABEL_INSET / height, x_transform)
    ax.yaxis.set_label_coords(LABEL_INSET / width, 0.5, y_transform)
    return ax


def get_figure(ax: Axes) -> Figure:
    """Return the root figure of `ax`."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def draw_scatter(ax: Axes, x: FloatArray, y: FloatArray) -> None:
    """Draw a point for each row. A large table is subsampled evenly."""
    stride = 1 + len(x) // MAX_SCATTER_POINTS
    x, y = x[::stride], y[::stride]
    size = 16 if len(x) < 500 else 7
    alpha = float(np.clip(15 / len(x) ** 0.5, 0.1, 0.7))
    ax.scatter(x, y, size, BLUE, alpha=alpha, linewidths=0, rasterized=len(x) >= 500)


def format_as_percentage(*axes: Axis) -> None:
    """Label the ticks of each axis as percentages, without trailing zeros."""
    for axis in axes:
        axis.set_major_formatter(lambda value, _: f"{100 * value:zg}%")


def add_unit(model: Model, label: str) -> str:
    """Append the target's unit, or else its name, to an axis label."""
    return f"{label} ({model.target.unit or truncate_label(model.target.name)})"


def truncate_label(label: str) -> str:
    """Shorten a label to `MAX_LABEL_LENGTH` characters."""
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…"
