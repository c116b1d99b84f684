"""Metrics as text."""

from math import floor, isfinite, log10

import pandas as pd

from barocard_scoring.utils.number_text import format_number
from barocard_training.numerics.rounding import round_significant
from barocard_training.outcomes.base import Outcome


class MetricFormatter:
    """Format the metrics of one frame of figures. An undefined value gives ''.

    A metric in the target's unit gets the decimal places that show the frame's primary metric, or
    else the value itself, to three significant digits.
    """

    def __init__(self, outcome: Outcome, figures: pd.DataFrame | None = None) -> None:
        self._metrics, self._unit = outcome.metrics, outcome.model.total_unit
        self._figures = pd.DataFrame({"value": []}) if figures is None else figures
        self._scale = self._figures["value"].dropna().get(outcome.primary_metric)

    def format_label(self, name: str) -> str:
        """Return the label of the metric `name`, with its unit if it has one."""
        metric = self._metrics[name]
        has_unit = self._unit and metric.style == "target_unit"
        return f"{metric.label}, {self._unit}" if has_unit else metric.label

    def format_value(self, name: str, value: float) -> str:
        """Format a value of the metric `name`."""
        style = self._metrics[name].style
        if not isfinite(value):
            return ""
        if style == "percentage":
            return f"{value:z.1%}"
        if style == "target_unit":
            magnitude = floor(log10(abs(self._scale or value) or 100))
            style = min(max(0, 2 - magnitude), 12)
        return f"{value:z,.{style}f}"

    def format_cell(self, name: str, column: str) -> str:
        """Format one `column` of the row `name`."""
        return self.format_value(name, self._figures[column][name])

    def format_interval(self, name: str) -> str:
        """Format the interval of the row `name` as '7.51 to 8.75'."""
        low, high = self.format_cell(name, "low"), self.format_cell(name, "high")
        return f"{low} to {high}" if low and high else ""

    def format_with_interval(self, name: str) -> str:
        """Format the row `name` as '8.12 (7.51 to 8.75)'."""
        value, interval = self.format_cell(name, "value"), self.format_interval(name)
        return f"{value} ({interval})" if interval else value


def format_rounded(value: float) -> str:
    """Format a measurement with three significant digits, or from 100 up as a whole number."""
    return format_number(round(value) if abs(value) >= 100 else round_significant(value, 3))


def format_p_value(p_value: float) -> str:
    """Format a p-value to three decimal places. NaN gives ''."""
    if not isfinite(p_value):
        return ""
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"
