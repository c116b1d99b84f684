"""The last step of every trainer: cutoff, interval, risk curve, metrics and provenance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from barocard_scoring.models.base import FORMAT, NOTICE, Model
from barocard_scoring.models.calibration import RiskCurve
from barocard_scoring.models.card import Card
from barocard_scoring.models.descriptions import MIN_EVENTS_PER_CANDIDATE, format_event_shortage
from barocard_scoring.models.histogram import FeatureHistogram
from barocard_scoring.models.link import LinkName
from barocard_scoring.models.provenance import Provenance
from barocard_scoring.models.terms import AnyTerm
from barocard_scoring.schema.columns import Feature, validate_formulas
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.name_matching import NameIndex
from barocard_training.config import TrainingConfig
from barocard_training.data.binning import compute_quantile_cuts
from barocard_training.data.cohort import Cohort, get_target_column
from barocard_training.data.diagnostics import warn_training
from barocard_training.data.leakage import find_leaks
from barocard_training.fitting.bands import add_risk_bands
from barocard_training.fitting.calibration import fit_risk
from barocard_training.fitting.cutoff import fit_cutoff, include_likely_scores, select_threshold
from barocard_training.fitting.intervals import CalibrationData, fit_card_interval, fit_interval
from barocard_training.fitting.performance import (
    ValidationPredictions,
    count_minority_class,
    estimate_performance,
)
from barocard_training.numerics.rounding import choose_decimal_places, round_significant
from barocard_training.outcomes import get_outcome

MIN_CLASS_COUNT = 10
HISTOGRAM_BINS = 5
MAX_HISTOGRAM_ROWS = 100_000


def build_common_fields(cohort: Cohort) -> dict[str, Any]:
    """Return the model fields that depend only on the cohort."""
    return {"format": FORMAT, "target": cohort.target, "notice": cohort.schema.notice or NOTICE}


def assemble_card(cohort: Cohort, terms: Sequence[AnyTerm], link: LinkName, **fields: Any) -> Card:
    """Return an uncalibrated card of `terms` and their features, with a baseline of 0."""
    inputs = cohort.select_model_inputs({name for term in terms for name in term.features})
    fields |= inputs | {"kind": "card", "link": link, "baseline": 0.0, "terms": terms}
    return Card.from_dict(build_common_fields(cohort) | fields, "the card")


def calibrate[M: Model](model: M, config: TrainingConfig, validation: ValidationPredictions) -> M:
    """Return a model of a numeric target with its flag, interval and risk curve."""
    cohort, estimates = validation.cohort, validation.estimates
    flag, risk = config.flag, None
    if flag:
        cutoff = config.cutoff
        if cutoff is None:
            cutoff = fit_cutoff(flag, cohort.y, estimates, validation.fitted, config.sensitivity)
        cases = flag.evaluate_condition(cohort.y)
        if 0 < cases.sum() < len(cases):
            risk = fit_risk(cases, estimates, flag.is_greater_than)
        flag = flag.model_copy(update={"cutoff": cutoff})

    limits = cohort.target.limits or ((0.0, None) if cohort.y.min() >= 0 else None)
    decimal_places = choose_decimal_places(cohort.y, estimates)
    data = CalibrationData(
        cohort.y, estimates, validation.fitted, cohort.groups, decimal_places, limits
    )
    if isinstance(model, Card) and model.terms:
        interval = fit_card_interval(data, model, cohort.get_feature_values(model.features))
    else:
        interval = fit_interval(data)
    return model.model_copy(update={"flag": flag, "interval": interval, "risk": risk})


def calibrate_score[M: Model](
    model: M,
    config: TrainingConfig,
    validation: ValidationPredictions,
    risk: RiskCurve | None = None,
) -> M:
    """Return a logistic card with `risk` or a fitted curve, and `config.flag` with its cutoff."""
    assert config.flag
    cases = config.flag.evaluate_condition(validation.cohort.y)
    flag = config.flag.model_copy(update={"cutoff": 0.0})
    fields = {"flag": flag, "risk": risk or fit_risk(cases, validation.estimates)}
    return set_score_cutoff(model.model_copy(update=fields), config, validation)


def set_score_cutoff[M: Model](
    model: M, config: TrainingConfig, validation: ValidationPredictions
) -> M:
    """Return a score that has its risks, with the cutoff that `config` asks for."""
    events, fitted = get_outcome(model).weigh_events(validation.cohort.y), validation.fitted
    assert model.flag
    assert events
    cutoff = config.cutoff
    if cutoff is None:
        cutoff = select_threshold(events, validation.estimates, fitted, config.sensitivity)
    if config.cutoff is None and config.sensitivity is None:
        risks = model.predict_probability(fitted)
        if not np.ptp(risks):  # flag every row or none
            cutoff = fitted.max() + 1
        cutoff = include_likely_scores(cutoff, fitted, risks)
    flag = model.flag.model_copy(update={"cutoff": float(cutoff) + 0.0})
    return model.model_copy(update={"flag": flag})


def attach_provenance[M: Model](
    model: M,
    cohort: Cohort,
    config: TrainingConfig,
    validation: ValidationPredictions,
    method: str,
    metrics: Mapping[str, float] = {},
    selects_features: bool = True,
    **provenance_fields: Any,
) -> M:
    """Return a calibrated model with its metrics, provenance and training histograms.

    A card whose flag separates almost no one also gains bands of risk, unless it has bands.

    Parameters
    ----------
    model : Model
        The result of `calibrate` or `calibrate_score`.
    cohort : Cohort
        All rows that training used.
    config : TrainingConfig
        The settings to record.
    validation : ValidationPredictions
        The predictions that the metrics are computed from.
    method : str
        The name of the training method.
    metrics : mapping, optional
        The trainer's additional metrics.
    selects_features : bool, default=True
        Whether the model's features were chosen from those of `cohort`.
    **provenance_fields
        Further fields of `Provenance`.
    """
    performance = estimate_performance(model, config, validation)
    stored_metrics = {
        name: round_significant(value, 4)
        for name, value in {**performance.metrics, **metrics}.items()
    }
    if events := get_outcome(model).weigh_events(validation.cohort.y):
        stored_metrics["cases"] = int(np.count_nonzero(events.cases))
    minority_count = count_minority_class(model, validation.cohort)
    if selects_features and not model.link_function.estimates_target:
        events_per_candidate = minority_count / len(cohort.features)
        stored_metrics["events_per_candidate"] = round_significant(events_per_candidate, 3)
    _warn_on_weak_evidence(model, stored_metrics, minority_count)

    model_names = {feature.name for feature in model.features}
    read_names = validate_formulas(cohort.declarations, cohort.schema.checks, allow_undeclared=True)
    unselected_names = {*(feature.name for feature in cohort.features), *read_names} - model_names
    target_values = get_target_column(cohort.y)
    provenance = Provenance(
        method=method,
        settings=config.model_dump(mode="json", exclude={"seed", "flag"}),
        group=cohort.group,
        candidates=tuple(feature.name for feature in cohort.features),
        declarations=tuple(
            column for column in cohort.declarations if column.name in unselected_names
        ),
        checks=tuple(text for text in cohort.schema.checks if text not in model.checks),
        seed=config.seed,
        data_sha256=cohort.compute_sha256(),
        rows=int(np.isfinite(target_values).sum()),
        validation=validation.description + (f", split by {cohort.group}" if cohort.group else ""),
        metrics=stored_metrics,
        metric_intervals={
            name: (round_significant(low, 4), round_significant(high, 4))
            for name, (low, high) in performance.intervals.items()
        },
        fingerprint=model.fingerprint,
        synthetic=cohort.schema.synthetic,
        **provenance_fields,
    )
    if provenance.has_uninformative_flag and isinstance(model, Card) and not model.bands:
        model = add_risk_bands(model, validation)
    histograms = [_build_histogram(model, model.target_feature, target_values)]
    for feature, values in zip(cohort.features, cohort.values, strict=True):
        if feature.name in model_names:
            histograms.append(_build_histogram(model, feature, values))
    notice = " ".join([model.notice, *_describe_leaks(model, cohort, config)])
    return model.model_copy(
        update={"provenance": provenance, "spreads": histograms, "notice": notice}
    )


def _describe_leaks(model: Model, cohort: Cohort, config: TrainingConfig) -> Iterator[str]:
    """Yield a sentence for each undeclared feature of `model` that determines the target."""
    declared_names = [column.name for column in cohort.declarations]
    trusted = NameIndex([*declared_names, *getattr(config, "require", ())])
    columns = (
        (feature, values)
        for feature, values in zip(cohort.features, cohort.values, strict=True)
        if feature.name in model.columns and not trusted.find(feature.name)
    )
    for leak in find_leaks(columns, get_target_column(cohort.y), cohort.target.name, model.flag):
        if leak.is_decisive:
            yield f"Probable target leak: {leak.description}."


def _warn_on_weak_evidence(model: Model, metrics: Mapping[str, float], minority_count: int) -> None:
    if 0 < minority_count < MIN_CLASS_COUNT:
        warn_training(
            f"only {minority_count} validation patient(s) are on one side of the flag's condition, "
            "so its metrics are imprecise"
        )
    if metrics.get("events_per_candidate", np.inf) < MIN_EVENTS_PER_CANDIDATE:
        warn_training(format_event_shortage(metrics["events_per_candidate"]))
    if model.features and metrics.get("rmse", 0) > metrics.get("rmse_of_mean", 0):
        warn_training("on held-out rows, the model is no better than predicting the mean")


def _build_histogram(model: Model, feature: Feature, values: FloatArray) -> FeatureHistogram:
    sample = values[~np.isnan(values)][:: 1 + len(values) // MAX_HISTOGRAM_ROWS]
    cuts = () if feature.levels else tuple(compute_quantile_cuts(sample, HISTOGRAM_BINS))
    histogram = FeatureHistogram.empty(feature.name, cuts, feature.levels)
    fractions = (histogram.count_bins(values) / len(values)).round(3)
    return histogram.model_copy(update={"shares": fractions.tolist()})
