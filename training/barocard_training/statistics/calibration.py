"""The calibration intercept and slope of predicted risks (Cox, 1958), for many resamples at once.

`log_odds` has shape (bins, 1), in increasing order. `cases` and `controls` are weighted counts of
shape (bins, resamples). Each function runs Newton's method on all resamples together.
"""

from math import nan

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray

MAX_NEWTON_ITERATIONS = 50
NEWTON_TOLERANCE = 1e-5  # of the last step; convergence is quadratic, so the error is far less


def fit_calibration_intercept(
    log_odds: FloatArray, cases: FloatArray, controls: FloatArray
) -> FloatArray:
    """Fit logit P(case) = intercept + log_odds by maximum likelihood, for each resample."""
    totals = cases + controls
    has_both_outcomes = cases.any(axis=0) & controls.any(axis=0)
    intercept = np.where(has_both_outcomes, 0.0, nan)
    for _ in range(MAX_NEWTON_ITERATIONS):
        risks = 1 / (1 + np.exp(-intercept - log_odds))
        gradient = (cases - totals * risks).sum(axis=0)
        curvature = (totals * risks * (1 - risks)).sum(axis=0)
        step = (gradient / curvature).clip(-1, 1)  # a longer step can overshoot and diverge
        intercept += step
        if not (abs(step) > NEWTON_TOLERANCE).any():
            break
    return intercept


def fit_calibration_slope(
    log_odds: FloatArray, cases: FloatArray, controls: FloatArray
) -> FloatArray:
    """Fit logit P(case) = intercept + slope × log_odds by maximum likelihood, for each resample.

    The slope is NaN where the log-odds separate the outcomes, since no maximum exists then.
    """
    totals = cases + controls
    x = log_odds - np.average(log_odds[:, 0], weights=totals.sum(axis=1))
    intercept = np.log(cases.sum(axis=0) / controls.sum(axis=0))
    slope = np.where(_find_overlap(cases, controls), 0.0, nan)
    for _ in range(MAX_NEWTON_ITERATIONS):
        risks = 1 / (1 + np.exp(-intercept - slope * x))
        residuals = cases - totals * risks
        variances = totals * risks * (1 - risks)
        mean_x = (variances * x).sum(axis=0) / variances.sum(axis=0)
        deviations = x - mean_x
        step = (residuals * deviations).sum(axis=0) / (variances * deviations**2).sum(axis=0)
        intercept_step = residuals.sum(axis=0) / variances.sum(axis=0) - step * mean_x
        # Damping: no step may change the log-odds at the weighted mean ± 1 SD by more than 2.
        spread = np.sqrt((variances * deviations**2).sum(axis=0) / variances.sum(axis=0))
        damping = np.maximum(1, (abs(intercept_step + step * mean_x) + abs(step) * spread) / 2)
        intercept += intercept_step / damping
        slope += step / damping
        if not (abs(step) > NEWTON_TOLERANCE).any():
            break
    return np.where(abs(step) > 1e-3, nan, slope)


def _find_overlap(cases: FloatArray, controls: FloatArray) -> NDArray[np.bool_]:
    """Return whether a case ranks above a control and a control above a case, per resample."""
    has_case, has_control = cases > 0, controls > 0
    case_is_above = has_case[1:] & np.logical_or.accumulate(has_control)[:-1]
    control_is_above = has_control[1:] & np.logical_or.accumulate(has_case)[:-1]
    return np.asarray(case_is_above.any(axis=0) & control_is_above.any(axis=0))
