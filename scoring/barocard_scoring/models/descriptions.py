"""The sentences of a printed model, which cards and image models share."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import pairwise
from math import inf

from barocard_scoring.models.base import Model
from barocard_scoring.models.calibration import PredictionInterval
from barocard_scoring.models.provenance import Provenance
from barocard_scoring.models.risk import RiskTable
from barocard_scoring.rendering.tables import DisplayTable, Printout
from barocard_scoring.schema.columns import Feature, format_bounds, resolve_bounds
from barocard_scoring.utils.number_text import format_number, format_signed, to_decimal

MIN_EVENTS_PER_CANDIDATE = 10

_UPDATE_LABELS = ("unchanged", "intercept", "slope", "points")
_FLAG_METRIC_NAMES = {"cases", "sensitivity", "specificity"}


def assemble_printout(
    model: Model, tables: Sequence[DisplayTable], sum_rule: str, input_rules: Sequence[str]
) -> Printout:
    """Combine the parts that depend on a model's kind with those that all models have.

    Parameters
    ----------
    model : Model
        The model to print.
    tables : sequence of DisplayTable
        Its points and risks.
    sum_rule : str
        The first instruction: how the total is computed.
    input_rules : sequence of str
        The last instructions, such as those for unknown values.
    """
    return Printout(
        title=model.title,
        tables=tables,
        instructions=[sum_rule, *_format_output_rules(model), *input_rules],
        inputs=[*map(describe_input, model.features), *(f"check: {text}" for text in model.checks)],
        metrics=list(format_metrics(model)),
        notice=model.notice,
        origin=model.origin,
        checksum=model.checksum,
    )


def _format_output_rules(model: Model) -> Iterator[str]:
    """Yield one sentence for each part of a prediction, on how to compute it from the total."""
    if model.provenance.chosen.get("loss") == "huber":
        yield (
            "The estimate is a typical value (Huber loss), not the mean: for a skewed target, "
            "it is biased toward the median."
        )

    if model.interval:
        yield f"90% interval: {format_interval(model.interval)}."
    label = f"Chance of {model.condition}" if model.condition else "Risk"
    if formula := format_risk_formula(model):
        yield f"{label}: {formula}."
    if isinstance(model.risk, RiskTable):
        yield f"{label}: see the risk profile. A total between two rows takes the lower one's risk."
    if model.population:
        yield f"The chances apply to {model.population}."
    if model.flag_rule:
        yield f"Flag {model.flag_rule}"


def format_population_note(population: str) -> str:
    """Return the note that accompanies a probability."""
    return f"the chance applies to {population}"


def format_risk_formula(model: Model) -> str | None:
    """Return the probability as a formula of the total, or None if the model has none."""
    curve = model.risk_curve
    if curve is None:
        return None
    if model.risk is None:
        return "1 / (1 + exp(-score))"

    sign = "-" if curve.slope >= 0 else "+"
    slope_term = f"{format_number(abs(curve.slope))} × {model.link_function.total_name}"
    return f"1 / (1 + exp({format_number(-curve.intercept)} {sign} {slope_term}))"


def format_interval(interval: PredictionInterval) -> str:
    """Return the offsets of a prediction interval, for each band and each widened row."""
    cuts = [format_number(cut) for cut in interval.cuts]
    band_labels = [""]
    if cuts:
        inner_labels = [f" from {low} to under {high}" for low, high in pairwise(cuts)]
        band_labels = [f" for an estimate under {cuts[0]}", *inner_labels, f" from {cuts[-1]}"]

    bands = [
        f"{format_signed(low)} and {format_signed(high)}{label}"
        for low, high, label in zip(interval.low, interval.high, band_labels, strict=True)
    ]
    offsets = f"add {'; '.join(bands)}"
    widenings = [
        f"{format_signed(widening.low)} and {format_signed(widening.high)} if {widening.rule}"
        for widening in interval.widenings
    ]
    if widenings:
        offsets += f". Also add {'; '.join(widenings)}"

    limits = [
        f"{side} {format_number(limit)}"
        for side, limit in zip(["below", "above"], interval.limits or [], strict=False)
        if limit is not None
    ]
    return f"{offsets}, but never go {' or '.join(limits)}" if limits else offsets


def describe_input(feature: Feature) -> str:
    """Return a feature's name and label, with its formula, range in training, or valid values."""
    label = f" ({feature.label})" if feature.label else ""
    unit = f", in {feature.unit}" if feature.unit and not feature.limits else ""
    if feature.formula:
        limits = format_bounds(feature.limits, feature.unit)
        return f"{feature.name}{label} = {feature.formula}{f', {limits}' if limits else unit}"
    if feature.seen and None not in feature.seen:  # The limits that training infers are far wider.
        low, high = resolve_bounds(feature.seen)
        seen = _round_to_three_digits(low, ROUND_FLOOR), _round_to_three_digits(high, ROUND_CEILING)
        return f"{feature.name}{label}: {format_bounds(seen, feature.unit)} in training"
    return f"{feature.name}{label}: {feature.valid_values_text}{unit}"


def _round_to_three_digits(number: float, rounding: str) -> float:
    return float(Context(prec=3, rounding=rounding).plus(to_decimal(number)))


def format_metrics(model: Model) -> Iterator[str]:
    """Yield the validation metrics, each compared with that of a constant prediction."""
    if model.provenance.fingerprint not in (None, model.fingerprint):
        yield "Edited since training, so its accuracy is unknown: refit or evaluate it."
        return

    provenance = model.provenance
    metrics = provenance.metrics
    heading = f"In {provenance.validation or 'validation'}"
    if provenance.metric_intervals:
        heading += ", corrected for optimism, with 95% confidence intervals"
    if comparisons := list(_format_error_comparisons(provenance)):
        yield f"{heading}: {'; '.join(comparisons)}."
    elif "concordance" in metrics:
        concordance = _format_metric(provenance, "concordance", ".3f")
        yield f"{heading}: concordance {concordance}, against 0.5 for guessing."
    elif "auc" in metrics:
        auc = _format_metric(provenance, "auc", ".3f")
        yield f"{heading}: AUC {auc}, against 0.5 for guessing."

    if metrics.keys() >= _FLAG_METRIC_NAMES:
        yield _format_flag_metrics(provenance)
    if provenance.has_uninformative_flag:
        yield _format_uninformative_flag(model)
    if metrics.get("events_per_candidate", inf) < MIN_EVENTS_PER_CANDIDATE:
        yield format_event_shortage(metrics["events_per_candidate"])
    yield from _format_update_comparison(provenance)
    if "gap" in metrics:
        yield _format_optimality_gap(metrics["gap"])


def format_event_shortage(events_per_candidate: float) -> str:
    """Return the caution for a risk score that was selected with too few events."""
    return (
        f"Too few events for the candidate features ({events_per_candidate:.1f} for each, where "
        f"{MIN_EVENTS_PER_CANDIDATE} is the usual minimum): another sample may give other rules."
    )


def _format_update_comparison(provenance: Provenance) -> Iterator[str]:
    """Yield the error of each level of a refit, beside that of the unchanged card."""
    for name, label in (("rmse", "Root mean squared error"), ("brier", "Brier score")):
        if errors := provenance.curves.get(f"{name}_by_update"):
            comparison = ", ".join(
                f"{level} {format_number(error)}"
                for level, error in zip(_UPDATE_LABELS, errors, strict=False)
            )
            yield f"{label} by update: {comparison}. Applied: {provenance.chosen.get('update')}."


def _format_error_comparisons(provenance: Provenance) -> Iterator[str]:
    """Yield each error beside that of the best constant for it, or else beside the mean's."""
    metrics = provenance.metrics
    for name, label, constants in (
        ("mae", "mean absolute error", ("median", "mean")),
        ("rmse", "root mean squared error", ("mean",)),
    ):
        available = [constant for constant in constants if f"{name}_of_{constant}" in metrics]
        if name in metrics and available:
            null_error = format_number(metrics[f"{name}_of_{available[0]}"])
            yield (
                f"{label} {_format_metric(provenance, name)}, against {null_error} for always "
                f"predicting the {available[0]}"
            )


def _format_metric(provenance: Provenance, name: str, number_format: str = "") -> str:
    """Return a metric, followed by its confidence interval if it has one."""
    numbers = [provenance.metrics[name], *provenance.metric_intervals.get(name, ())]
    value, *limits = (
        format(number, number_format) if number_format else format_number(number)
        for number in numbers
    )
    return f"{value} ({' to '.join(limits)})" if limits else value


def _format_flag_metrics(provenance: Provenance) -> str:
    metrics = provenance.metrics
    proportions = ", ".join(
        f"{name} {_format_metric(provenance, name, '.1%')}"
        for name in ("sensitivity", "specificity", "accuracy")
        if name in metrics
    )
    if null_accuracy := metrics.get("accuracy_of_one_answer"):
        proportions += f", against {null_accuracy:.1%} for always predicting the majority class"
    return f"The flag, on {metrics['cases']:,.0f} cases: {proportions}."


def _format_uninformative_flag(model: Model) -> str:
    metrics = model.provenance.metrics
    advice = "Use the bands instead." if model.bands else "Do not rely on it."
    return (
        f"The flag separates almost no one: it is raised for {metrics['sensitivity']:.0%} of the "
        f"patients with the condition, and for {1 - metrics['specificity']:.0%} of those without. "
        f"{advice}"
    )


def _format_optimality_gap(gap: float) -> str:
    if not gap:
        return "Proven optimal among cards of this size from the same candidate rules."
    return (
        "No card of this size from the same candidate rules has a training objective more "
        f"than {gap:.2%} lower."
    )
