"""Live error, from later measurements of the target. Only sums are kept."""

from math import ceil, floor

import numpy as np

from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_service.monitoring import metrics
from barocard_service.monitoring.buffered_counters import BufferedCounters, Series

OUTLIER_RANGE_FACTOR = 100  # one mistyped number would distort a month of the live error
SCRAPE_DELAY_SECONDS = 90

_FLAG_RESULTS = {
    "true_positive": (True, True),
    "false_positive": (True, False),
    "false_negative": (False, True),
    "true_negative": (False, False),
}

# Keyed by model and version, so that an unfinished block outlives a model's eviction.
_COUNTERS: dict[tuple[str, str], BufferedCounters] = {}


def build_outcome_fields(model: Model, bounds: tuple[float, float] | None) -> list[Feature]:
    """Return `estimate` and `measured` as features, whose limits reject outliers.

    `bounds` are the lowest and highest estimate of the model, if it has any.
    """
    typical_values = list(get_target_cuts(model))
    if bounds and model.link_function.estimates_target:
        typical_values += bounds
    typical_values = typical_values or [0]
    margin = OUTLIER_RANGE_FACTOR * float(np.ptp(typical_values)) or 1e15
    wide_limits = floor(min(typical_values) - margin), ceil(max(typical_values) + margin)

    target = model.target_feature
    target_limits = None if target.levels else target.limits or wide_limits
    return [
        Feature(name="estimate", type="number", limits=bounds or wide_limits),
        target.model_copy(update={"name": "measured", "limits": target_limits}),
    ]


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
    is_missed = ~is_covered & ~np.isnan(low)

    increments = [len(errors), errors[errors > 0].sum(), -errors[errors < 0].sum()]
    increments += [int(is_covered.sum()), int(is_missed.sum())]
    for flag, case in _FLAG_RESULTS.values():
        increments.append(np.sum((scores.flag == flag) & (is_case == case)))
    counters = get_outcome_counters(labels, SCRAPE_DELAY_SECONDS)
    counters.add(client_name, increments)
    counters.flush()


def get_outcome_counters(labels: tuple[str, str], delay_seconds: float) -> BufferedCounters:
    """Return a version's counters. If they are new, they wait `delay_seconds` for a scrape."""
    if labels not in _COUNTERS:
        series = [
            Series(metrics.OUTCOMES, labels),
            *(Series(metrics.OUTCOME_ERROR, (*labels, side)) for side in ("over", "under")),
            *(
                Series(metrics.OUTCOME_INTERVALS, (*labels, covered))
                for covered in ("true", "false")
            ),
            *(Series(metrics.OUTCOME_FLAGS, (*labels, result)) for result in _FLAG_RESULTS),
        ]
        _COUNTERS[labels] = BufferedCounters(series, delay_seconds)
        _COUNTERS[labels].create_series()
    return _COUNTERS[labels]
