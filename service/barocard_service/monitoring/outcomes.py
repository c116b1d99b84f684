"""Live error, from later measurements of the target. Only sums are kept."""

from math import ceil, floor

import numpy as np

from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_service.monitoring import metrics
from barocard_service.monitoring.buffered_counters import BufferedCounters, Series

OUTLIER_RANGE_FACTOR = 100  # one mistyped number would distort a month of the live error
MAX_MAGNITUDE = 1e15
SCRAPE_DELAY_SECONDS = 90

_UNDECIDED = -1
# The flag, and whether the patient had the condition.
_FLAG_RESULTS = {
    "true_positive": (1, True),
    "false_positive": (1, False),
    "false_negative": (0, True),
    "true_negative": (0, False),
    "undecided_case": (_UNDECIDED, True),
    "undecided_control": (_UNDECIDED, False),
}

# Keyed by model and version, so that an unfinished block outlives a model's eviction.
_COUNTERS: dict[tuple[str, ...], BufferedCounters] = {}


def build_outcome_fields(model: Model, bounds: tuple[float, float] | None) -> list[Feature]:
    """Return `estimate`, `measured` and any follow-up `time` as features that reject outliers.

    `bounds` are the lowest and highest estimate of the model, if it has any.
    """
    estimates_target = model.link_function.estimates_target
    typical_values = list(get_target_cuts(model))
    if bounds and estimates_target:
        typical_values += bounds
    typical_values = typical_values or [0]
    margin = OUTLIER_RANGE_FACTOR * float(np.ptp(typical_values)) or MAX_MAGNITUDE
    wide_limits = floor(min(typical_values) - margin), ceil(max(typical_values) + margin)
    default_bounds = wide_limits if estimates_target else (-MAX_MAGNITUDE, MAX_MAGNITUDE)

    target = model.target_feature
    target_limits = None if target.levels else target.limits or wide_limits
    fields = [
        Feature(name="estimate", type="number", limits=bounds or default_bounds),
        target.model_copy(update={"name": "measured", "limits": target_limits}),
    ]
    if follow_up := model.target.follow_up:
        fields.append(Feature(name="time", type="number", unit=follow_up.unit, limits=(0, None)))
    return fields


def get_target_cuts(model: Model) -> tuple[float, ...]:
    """Return the cuts of the training target's histogram, if the model stores one."""
    cuts_by_name = {histogram.name: histogram.cuts for histogram in model.spreads}
    return cuts_by_name.get(model.target.name, ())


def record_outcomes(
    model: Model,
    labels: tuple[str, str],
    client_name: str,
    estimates: FloatArray,
    measured: FloatArray,
    intervals: FloatArray,
) -> None:
    """Count outcomes. Each row of `intervals` has the served bounds, or NaN to recompute them."""
    scores = model.compute_scores_from_estimates(estimates, decimal_places=12)
    is_case = model.flag.evaluate_condition(measured) if model.flag else measured > 0.5
    if model.link_function.estimates_target:
        errors = estimates - measured
    else:
        errors = scores.probability - is_case
    low, high = np.where(np.isnan(intervals.T), [scores.low, scores.high], intervals.T)
    is_covered = (low <= measured) & (measured <= high)
    flags = np.nan_to_num(scores.flag, nan=_UNDECIDED)

    increments: dict[str, float] = {
        "count": len(errors),
        "over": errors[errors > 0].sum(),
        "under": -errors[errors < 0].sum(),
        "covered": is_covered.sum(),
        "missed": np.sum(~is_covered & ~np.isnan(low)),
    }
    for result, (flag, case) in _FLAG_RESULTS.items():
        increments[result] = np.sum((flags == flag) & (is_case == case))
    counters = get_outcome_counters(model, labels, SCRAPE_DELAY_SECONDS)
    counters.add(client_name, [increments[name] for name in _select_series(model, labels)])
    counters.flush()


def get_outcome_counters(
    model: Model, labels: tuple[str, str], delay_seconds: float
) -> BufferedCounters:
    """Return a version's counters. If they are new, they wait `delay_seconds` for a scrape."""
    series = _select_series(model, labels)
    key = *labels, *series  # a restored registry may give the number to another kind of model
    if key not in _COUNTERS:
        _COUNTERS[key] = BufferedCounters(list(series.values()), delay_seconds)
        _COUNTERS[key].create_series()
    return _COUNTERS[key]


def _select_series(model: Model, labels: tuple[str, str]) -> dict[str, Series]:
    """Omit what `model` cannot measure, since a counter at zero would read as a perfect result."""
    series = {"count": Series(metrics.OUTCOMES, labels)}
    # Events are reported early and censored patients late, so any running sum would be biased.
    if model.target.follow_up:
        return series

    if model.link_function.estimates_target or model.has_probability:
        for direction in ("over", "under"):
            series[direction] = Series(metrics.OUTCOME_ERROR, (*labels, direction))
    series["covered"] = Series(metrics.OUTCOME_INTERVALS, (*labels, "true"))
    series["missed"] = Series(metrics.OUTCOME_INTERVALS, (*labels, "false"))
    can_be_undecided = model.flag and model.flag.otherwise == "undecided"
    for result, (flag, _) in _FLAG_RESULTS.items():
        if flag != _UNDECIDED or can_be_undecided:
            series[result] = Series(metrics.OUTCOME_FLAGS, (*labels, result))
    return series
