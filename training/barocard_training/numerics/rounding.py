"""Round numbers to the short decimals that a card prints."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from math import floor, log10
from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import to_decimal

# The precision of a risk score's averages. Whole ones would bias the risk of an incomplete record.
AVERAGE_STEP = 0.01


class IntegerPoints(NamedTuple):
    """Integer points, and the factor that converts them to log-odds."""

    points: FloatArray
    log_odds_per_point: float


def find_shortest_decimal(low: float, high: float) -> float:
    """Return the number in (low, high] with the fewest digits, and of those the most central.

    >>> find_shortest_decimal(2.31, 2.62)
    2.5
    >>> find_shortest_decimal(54, 55), find_shortest_decimal(-0.3, 0.2)
    (55.0, 0.0)
    """
    if low < 0 <= high:
        return 0.0
    start, end = to_decimal(low), to_decimal(high)
    for exponent in range(max(abs(start), abs(end)).adjusted() + 1, -400, -1):
        for step in (Decimal(f"1e{exponent}"), Decimal(f"5e{exponent - 1}")):
            nearest = ((start + end) / 2 / step).to_integral_value() * step
            for number in (float(nearest), float(nearest + step)):
                if low < number <= high:
                    return number
    return high


def round_significant(number: float, digits: int) -> float:
    """Round to `digits` significant digits."""
    return float(f"{number:.{digits}g}") + 0.0


def round_within(number: float, tolerance: float) -> float:
    """Return the shortest decimal within `tolerance` of `number`, and within a quarter of it."""
    tolerance = min(tolerance, abs(number) / 4)
    return find_shortest_decimal(number - tolerance, number + tolerance) if tolerance else number


def round_to_step(number: float, step: float) -> float:
    """Round to the nearest multiple of `step`, in decimal arithmetic."""
    return float(round(number / step) * to_decimal(step)) + 0.0


def compute_tolerance(y: FloatArray, estimates: FloatArray) -> float:
    """Return 1/50 of the residuals' standard deviation, or 1 if `y` is all 0.

    Rounding a term to this step adds under 0.004% to the mean squared error.
    """
    error = max(np.std(y - estimates), np.std(y) / 100, np.abs(y).max() * 1e-9)
    return float(error / 50) or 1.0


def choose_decimal_places(y: FloatArray, estimates: FloatArray) -> int:
    """Return the fewest decimal places whose step is at most `compute_tolerance`."""
    return -floor(log10(compute_tolerance(y, estimates)))


def round_directed(number: float, *, up: bool) -> float:
    """Round up or down to two significant digits."""
    decimal = Decimal(f"{number:.12g}")
    step = Decimal(f"1e{decimal.adjusted() - 1}")
    return float(decimal.quantize(step, ROUND_CEILING if up else ROUND_FLOOR))
