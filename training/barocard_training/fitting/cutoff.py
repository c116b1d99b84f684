"""Choose the cutoff on the estimate at which a model raises its flag.

Estimates shrink toward the mean, so comparing them with the threshold misses a rare condition.
"""

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.models.flag import Flag
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.rounding import find_shortest_decimal
from barocard_training.statistics.events import Events, select_cutoff_index


def fit_cutoff(
    flag: Flag, y: FloatArray, held_out: FloatArray, fitted: FloatArray, sensitivity: float | None
) -> float:
    """Choose a short decimal cutoff for a model of a numeric target.

    Parameters
    ----------
    flag : Flag
        The condition on the target.
    y : ndarray of shape (rows,)
        The measured target.
    held_out, fitted : ndarray of shape (rows,)
        The out-of-fold estimates, and the final model's estimates of the same rows.
    sensitivity : float or None
        The required sensitivity. None maximizes balanced accuracy, but always flags an estimate
        that meets the condition itself.

    Returns
    -------
    float
    """
    cases = flag.evaluate_condition(y)
    check_both_outcomes(cases, "row")
    if sensitivity is None and not np.ptp(fitted):  # a constant model would flag every row
        return flag.threshold

    sign = 1 if flag.is_greater_than else -1  # from here on, higher estimates are flagged
    held_out, fitted = sign * held_out, sign * fitted
    lowest_flagged = select_threshold(Events.from_mask(cases), held_out, fitted, sensitivity)

    # Every cutoff in (low, high] flags the same rows, up to 1% of the target's standard deviation.
    deviation = float(np.std(y))
    estimates = np.concatenate([held_out, fitted])
    highest_unflagged = estimates[estimates < lowest_flagged].max(
        initial=lowest_flagged - deviation
    )
    low = min(highest_unflagged, lowest_flagged - deviation / 100)
    high = np.nextafter(lowest_flagged, -np.inf)
    cutoff = find_shortest_decimal(float(low), float(high))

    if sensitivity is None:
        cutoff = min(cutoff, sign * flag.threshold)
    return sign * cutoff + 0.0


def check_both_outcomes(cases: NDArray[np.bool_], row_description: str) -> None:
    """Raise a `TableError` unless some rows meet the flag's condition and some do not."""
    if cases.all() or not cases.any():
        quantifier = "every" if cases.any() else "no"
        raise TableError(
            f"{quantifier} {row_description} meets the flag's condition, so its cutoff cannot be "
            "fitted: check the threshold and its unit, or set the cutoff yourself"
        )


def select_threshold(
    events: Events, held_out: FloatArray, fitted: FloatArray, sensitivity: float | None
) -> float:
    """Return the lowest score to flag, for a `sensitivity` or else for the best Youden index."""

    def select_score(scores: FloatArray) -> float:
        distinct_scores, counts = events.count_by_score(scores)
        return float(distinct_scores[select_cutoff_index(counts, sensitivity)])

    if sensitivity is None:
        return select_score(held_out)
    # A card has few distinct scores, which may differ from those of its folds: satisfy both.
    return min(select_score(held_out), select_score(fitted))


def include_likely_scores(cutoff: float, scores: FloatArray, risks: FloatArray) -> float:
    """Lower a risk score's `cutoff` until it flags each of `scores` with a risk of 50% or more."""
    return float(scores[risks >= 0.5].min(initial=cutoff))
