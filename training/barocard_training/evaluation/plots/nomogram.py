"""A card as a nomogram: a ruler for each term, then rulers from the total to its risks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from barocard_scoring.errors import ModelError
from barocard_scoring.models.base import Model
from barocard_scoring.models.calibration import RiskCurve
from barocard_scoring.models.card import Card
from barocard_scoring.models.card_printout import build_staircase, choose_sample_values
from barocard_scoring.models.risk import RiskTable
from barocard_scoring.models.terms import SlopeTerm, Term
from barocard_scoring.schema.columns import Feature
from barocard_scoring.utils.number_text import format_number
from barocard_training.evaluation.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    get_figure,
    open_axes,
    truncate_label,
)

MAX_RULER_COUNT = 60
CURVE_RISKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

# In inches.
_PLOT_WIDTH = 5.6
_RULER_HEIGHT = 0.46
_NAME_CHARACTER_WIDTH = 0.078
_TICK_CHARACTER_WIDTH = 0.066
_MARGIN = 0.6
# As a fraction of a ruler's height, and of the plot's width.
_TICK_LENGTH = 0.09
_PADDING = 0.09


class _Ruler(NamedTuple):
    """A row of the nomogram. `ticks` maps points, or totals, to their labels."""

    name: str
    ticks: dict[float, str]
    color: str = BLUE
    has_all_labels: bool = False
    """Whether no label may be dropped, since the others would not imply it."""


def plot_nomogram(model: Model, ax: Axes | None = None) -> Figure:
    """Plot a card as a nomogram, in the card's own points.

    Read each value's points on the top ruler, and add them to the baseline. Then read the risk or
    the band below that total.

    Parameters
    ----------
    model : Card
        The card.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Raises
    ------
    ModelError
        If `model` is not a card with rules, or needs more than `MAX_RULER_COUNT` rulers.
    """
    if not isinstance(model, Card) or not model.terms:
        raise ModelError("a nomogram needs a card with rules")
    features = {feature.name: feature for feature in model.features}
    ruler_groups = [list(_build_term_rulers(term, features)) for term in model.terms]
    term_rulers = [ruler for group in ruler_groups for ruler in group]
    if len(term_rulers) > MAX_RULER_COUNT:
        raise ModelError(f"a nomogram has at most {MAX_RULER_COUNT} rulers, got {len(term_rulers)}")

    term_points = [[points for ruler in group for points in ruler.ticks] for group in ruler_groups]
    low = max(model.baseline + sum(map(min, term_points)), model.bounds[0])
    high = min(model.baseline + sum(map(max, term_points)), model.bounds[1])
    points_ruler = _build_scale("Points", min(map(min, term_points)), max(map(max, term_points)))
    total_name = model.link_function.total_name.title()
    total_label = f"{total_name} ({model.total_unit})" if model.total_unit else total_name
    total_ruler = _build_scale(total_label, low, high)
    sections = [
        [points_ruler, *term_rulers],
        [total_ruler, *_build_result_rulers(model, min(total_ruler.ticks), max(total_ruler.ticks))],
    ]

    names = [ruler.name for section in sections for ruler in section]
    source = f"{total_name} = {format_number(model.baseline)} + the points of each feature"
    with open_axes(ax or _create_axes(names), model, "Nomogram", source) as ax:
        row = 0
        for scale, *rulers in sections:
            _draw_section(ax, scale, rulers, row)
            row += 1 + len(rulers)
        ax.set_yticks(range(len(names)), names)
        ax.set(xlim=(-_PADDING, 1 + _PADDING), ylim=(len(names) - 0.4, -0.7), xticks=[])
        ax.tick_params(length=0)
        ax.set_frame_on(False)
    return get_figure(ax)


def _create_axes(names: Sequence[str]) -> Axes:
    left_margin = 0.3 + _NAME_CHARACTER_WIDTH * max(map(len, names))
    width, height = left_margin + _PLOT_WIDTH, _MARGIN + _RULER_HEIGHT * (len(names) + 0.3)
    margins = {"left": left_margin / width, "right": 1, "bottom": 0, "top": 1 - _MARGIN / height}
    return Figure((width, height)).subplots(gridspec_kw=margins)


def _build_scale(name: str, low: float, high: float) -> _Ruler:
    values = MaxNLocator(12, steps=[1, 2, 5, 10], integer=True).tick_values(
        low, max(high, low + 1e-9)
    )
    ticks = np.round(values, 12).tolist()
    return _Ruler(name, {value: format_number(value) for value in ticks}, "black")


def _merge_labels(points: Iterable[float], labels: Iterable[str]) -> dict[float, str]:
    labels_by_points = defaultdict(list)
    for value, label in zip(points, labels, strict=True):
        labels_by_points[value].append(truncate_label(label))
    return {value: "; ".join(labels) for value, labels in labels_by_points.items()}


def _build_term_rulers(term: Term | SlopeTerm, features: dict[str, Feature]) -> Iterator[_Ruler]:
    """Yield one ruler, or for a grid, one for each combination of all but the last feature."""
    feature = features[term.features[-1]]
    name = truncate_label(f"{feature.name} ({feature.unit})" if feature.unit else feature.name)
    if isinstance(term, SlopeTerm):
        yield _build_slope_ruler(name, term, feature)
        return

    *conditions, _ = (
        axis.format_bin_conditions()[: axis.bin_count + axis.unknown] for axis in term.axes
    )
    grid = term.to_array()
    labels = term.axes[-1].format_bin_labels()[: grid.shape[-1]]
    for row_conditions, points in zip(
        product(*conditions), grid.reshape(-1, len(labels)), strict=True
    ):
        row_name = (
            f"{name}, if {truncate_label(' and '.join(row_conditions))}" if conditions else name
        )
        yield _Ruler(row_name, _merge_labels(points.tolist(), labels), has_all_labels=True)


def _build_slope_ruler(name: str, term: SlopeTerm, feature: Feature) -> _Ruler:
    if staircase := build_staircase(term):
        points, labels = list(staircase.points), staircase.axes[0].format_bin_labels()[:-1]
    else:
        values = choose_sample_values(term, feature)
        points = term.compute_points(np.array(values)).tolist()
        prefixes = {term.start: "≤ ", term.end: "≥ "}
        labels = [prefixes.get(value, "") + format_number(value) for value in values]
    if term.unknown is not None:
        points, labels = [*points, term.unknown], [*labels, "unknown"]
    return _Ruler(name, _merge_labels(points, labels), has_all_labels=bool(staircase))


def _build_result_rulers(card: Card, low: float, high: float) -> Iterator[_Ruler]:
    """Yield the risks, the bands and the flag's cutoff, for totals from `low` to `high`."""
    rulers = []
    if isinstance(curve := card.risk_curve, RiskCurve) and curve.slope:
        totals = [
            (np.log(risk / (1 - risk)) - curve.intercept) / curve.slope for risk in CURVE_RISKS
        ]
        rulers.append(_Ruler("Risk", _merge_labels(totals, map(_format_risk, CURVE_RISKS))))
    if isinstance(card.risk, RiskTable):
        headings = [
            f"Risk {column.heading}" for column in card.link_function.list_risk_columns(card.target)
        ]
        scores, *columns = zip(*card.risk.table, strict=True)
        for heading, risks in zip(headings or ["Risk"], columns, strict=True):
            rulers.append(
                _Ruler(truncate_label(heading), _merge_labels(scores, map(_format_risk, risks)))
            )
    if card.bands:
        ends = [min(band.max, high) if band.max is not None else high for band in card.bands]
        labels = [
            band.name if band.risk is None else f"{band.name} ({_format_risk(band.risk)})"
            for band in card.bands
        ]
        rulers.append(
            _Ruler("Band, up to the tick", _merge_labels(ends, labels), has_all_labels=True)
        )
    if card.flag and card.decision:
        label = (
            f"{card.flag.name}: {card.decision.comparator} {format_number(card.decision.cutoff)}"
        )
        rulers.append(_Ruler("Flag", {card.decision.cutoff: label}))

    for ruler in rulers:
        if ticks := {total: label for total, label in ruler.ticks.items() if low <= total <= high}:
            yield ruler._replace(ticks=ticks, color=ORANGE)


def _format_risk(risk: float) -> str:
    digit_count = 4 if risk > 0.999 else 3  # 99.99% must not read as a certainty
    return f"{risk:.0%}" if 0.095 <= risk <= 0.99 else f"{100 * risk:.{digit_count}g}%"


def _draw_section(ax: Axes, scale: _Ruler, rulers: Sequence[_Ruler], first_row: int) -> None:
    """Draw `scale` over the whole width, and `rulers` below it, in its units."""
    low, high = min(scale.ticks), max(scale.ticks)
    guides = [(value - low) / (high - low) for value in scale.ticks]
    ax.vlines(guides, first_row, first_row + len(rulers), color=GREY, linewidth=0.3, alpha=0.4)
    for row, ruler in enumerate([scale, *rulers], first_row):
        labels = {(value - low) / (high - low): ruler.ticks[value] for value in sorted(ruler.ticks)}
        ax.hlines(row, min(labels), max(labels), color=ruler.color, linewidth=1.2)
        ax.vlines(
            list(labels), row - _TICK_LENGTH, row + _TICK_LENGTH, color=ruler.color, linewidth=1.2
        )
        _draw_labels(ax, row, labels, ruler.has_all_labels)


def _draw_labels(ax: Axes, row: int, labels: dict[float, str], has_all_labels: bool) -> None:
    """Put each label above its tick, or below it if that would overlap the label before it."""
    free_from = {"bottom": -_PADDING, "top": -_PADDING}  # by vertical alignment
    for position, label in labels.items():
        width = (len(label) + 1) * _TICK_CHARACTER_WIDTH / _PLOT_WIDTH * (1 + 2 * _PADDING)
        left = min(max(position - width / 2, -_PADDING), 1 + _PADDING - width)
        alignment = (
            "bottom" if left >= free_from["bottom"] else min(free_from, key=free_from.__getitem__)
        )
        if left < free_from[alignment] and not (has_all_labels or "unknown" in label):
            continue
        left = max(left, free_from[alignment])
        free_from[alignment] = left + width
        offset = -1.2 * _TICK_LENGTH if alignment == "bottom" else 1.6 * _TICK_LENGTH
        ax.text(left + width / 2, row + offset, label, ha="center", va=alignment, fontsize=8)
