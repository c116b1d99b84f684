"""Results as display tables. A builder yields nothing where its result is absent."""

from collections.abc import Iterable, Iterator
from math import isfinite, nan

import numpy as np
import pandas as pd

from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.utils.number_text import format_number
from barocard_training.evaluation.presentation.notes import name_other_model
from barocard_training.evaluation.presentation.numbers import MetricFormatter, format_p_value
from barocard_training.evaluation.results import Comparison, Evaluation, Validation
from barocard_training.evaluation.stability import UNCERTAIN_FLAG_CHANGE, Stability
from barocard_training.outcomes import get_outcome
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.metrics import to_log_odds
from barocard_training.statistics.sample_size import SampleSize

MAX_LISTED_REASONS = 10

STRATEGY_LABELS = {
    "model": "By predicted risk",
    "flag": "By the flag",
    "treat_all": "Treat all",
    "treat_none": "Treat none",
}
_CRITERION_LABELS = {
    "shrinkage": "Expected shrinkage of at most 10%",
    "optimism": "Optimism in R² of at most 0.05",
    "overall_risk": "Overall risk within ±0.05",
    "residual_deviation": "Residual standard deviation within 10%",
    "mean": "Mean outcome within 10%",
}

type Tables = Iterator[DisplayTable]


def build_metric_table(
    outcome: Outcome, figures: pd.DataFrame, names: Iterable[str] | None = None, title: str = ""
) -> DisplayTable:
    """Lay out the `figures`, or those of `names` that they have."""
    formatter = MetricFormatter(outcome, figures)
    rows = [
        [
            formatter.format_label(name),
            formatter.format_cell(name, "value"),
            formatter.format_interval(name),
            formatter.format_cell(name, "trivial"),
        ]
        for name in (figures.index if names is None else names)
        if name in figures.index
    ]
    return DisplayTable(title, ["Metric", "Value", "95% interval", "Without a model"], rows)


def build_paired_tables(result: Evaluation) -> Tables:
    """Lay out the differences from another model."""
    if not (against := result.against):
        return
    formatter = MetricFormatter(result.outcome, against.figures)
    rows = [
        [
            formatter.format_label(name),
            *(formatter.format_cell(name, column) for column in ("value", "other", "difference")),
            formatter.format_interval(name),
            format_p_value(against.figures["p"][name]),
        ]
        for name in against.figures.index
    ]
    title = (
        f"Against {name_other_model(against)}, on the {against.row_count:,} rows that both models "
        "estimate"
    )
    if against.other_is_apparent:
        title += ". The other model was trained on these rows, which favors it"
    header = ["Metric", "This model", "Other", "Difference", "95% interval", "p"]
    yield DisplayTable(title, header, rows)


def build_band_tables(result: Evaluation) -> Tables:
    """Lay out the predicted and the observed risk in each of the model's bands."""
    if (figures := result.band_figures) is None:
        return
    rows = []
    for name, *fractions in figures.itertuples():
        *cells, low, high = (f"{value:.1%}" if isfinite(value) else "" for value in fractions)
        rows.append([name, *cells, f"{low} to {high}" if low else ""])
    header = ["Band", "Rows", "Predicted", "Observed", "95% interval"]
    yield DisplayTable(f"Risk of {result.model.condition} in each band", header, rows)


def build_rejection_tables(result: Evaluation) -> Tables:
    """Lay out the most frequent reasons for rejecting a row."""
    counts = list(result.rejection_reasons.items())
    if unlisted_count := sum(count for _, count in counts[MAX_LISTED_REASONS:]):
        counts[MAX_LISTED_REASONS:] = [("other reasons", unlisted_count)]
    if rows := [[reason, f"{count:,}"] for reason, count in counts]:
        yield DisplayTable("Rejected rows", ["Reason", "Rows"], rows)


def build_net_benefit_tables(result: Evaluation) -> Tables:
    """Lay out the decision curve, and its difference from another model's."""
    if (curve := result.decision_curve) is None:
        return
    prevalence = result.figures["value"]["prevalence"]
    strategies = [name for name in STRATEGY_LABELS if name in curve]
    rows = [
        [label, *(f"{row[name]:z.3f}" for name in strategies)]
        for label, row in _select_thresholds(curve, prevalence)
    ]
    header = ["Threshold", *(STRATEGY_LABELS[name] for name in strategies)]
    yield DisplayTable("Net benefit, in true positives per patient", header, rows)

    if not result.against or result.against.net_benefit is None:
        return
    rows = [
        [
            label,
            *(f"{row[name]:z.3f}" for name in ("value", "other", "difference")),
            f"{row['low']:z.3f} to {row['high']:z.3f}" if isfinite(row["low"]) else "",
        ]
        for label, row in _select_thresholds(result.against.net_benefit, prevalence)
    ]
    title = (
        f"Net benefit against {name_other_model(result.against)}, each by its predicted risk, or "
        "by its flag if it gives none"
    )
    header = ["Threshold", "This model", "Other", "Difference", "95% interval"]
    yield DisplayTable(title, header, rows)


def _select_thresholds(curve: pd.DataFrame, prevalence: float) -> Iterator[tuple[str, pd.Series]]:
    """Yield the label and the row of up to five thresholds around the prevalence."""
    targets = to_log_odds(np.array(prevalence)) + np.log([1 / 4, 1 / 2, 1, 2, 4])
    distances = abs(to_log_odds(curve["threshold"].to_numpy()) - targets[:, np.newaxis])
    for _, row in curve.iloc[np.unique(distances.argmin(axis=1))].iterrows():
        yield f"{100 * row['threshold']:g}%", row


def build_subgroup_tables(result: Evaluation, label_header: str = "Subgroup") -> Tables:
    """Lay out the subgroups' metrics with their 95% intervals. The first table has counts."""
    if not result.subgroups:
        return
    outcome = result.outcome
    formatters = [MetricFormatter(outcome, figures) for figures in result.subgroups.values()]
    counts = pd.DataFrame.from_dict(result.subgroup_counts, orient="index")
    columns = {str(name).title(): [f"{count:,}" for count in counts[name]] for name in counts}
    for title, all_names in outcome.subgroup_tables.items():
        if not (names := [name for name in all_names if name in result.figures.index]):
            continue
        for name in names:
            metric = outcome.metrics[name]
            columns[metric.header] = [item.format_with_interval(name) for item in formatters]
            if isinstance(metric.null_value, str):
                null_values = [item.format_cell(name, "trivial") for item in formatters]
                columns[f"{metric.header} without a model"] = null_values
        rows = list(zip(result.subgroups, *columns.values(), strict=True))
        yield DisplayTable(title, [label_header, *columns], rows)
        columns = {}


def build_stability_tables(stability: Stability) -> Tables:
    """Lay out how the features, the cuts and the predictions vary."""
    rows = []
    for name, frequency, is_on_card in stability.listed_features.itertuples():
        status = "yes, unstable" if name in stability.unstable_features else "yes"
        rows.append([name, f"{frequency:.0%}", status if is_on_card else ""])
    title = f"Feature selection in {len(stability.rule_counts)} bootstrap samples"
    yield DisplayTable(title, ["Feature", "Selected", "On the card"], rows)

    rows = []
    for name, *numbers in stability.cuts.itertuples(index=False):
        value, median, low, high = (format_number(x) if isfinite(x) else "" for x in numbers)
        rows.append([name, value, median, f"{low} to {high}" if median else ""])
    if rows:
        title = "Each cut or slope end, and the nearest one in the samples that use its feature"
        yield DisplayTable(title, ["Feature", "On the card", "Median", "95% range"], rows)
    yield _build_prediction_change_table(stability)


def _build_prediction_change_table(stability: Stability) -> DisplayTable:
    outcome = get_outcome(stability.card)
    subject, metric_name = outcome.prediction_name, outcome.prediction_metric
    has_unit = outcome.metrics[metric_name].style == "target_unit"
    unit = f" {stability.card.target.unit}" if has_unit and stability.card.target.unit else ""
    prediction_labels = {
        "mean_absolute_change": f"Mean absolute change of a patient's {subject}",
        "largest_absolute_change": "The same, for the least stable patient",
        "mean_range_width": f"Mean width of a patient's 95% range of {subject}s",
    }
    flag_labels = {
        "flag_change": "Probability that a patient's flag changes",
        "uncertain_flags": f"Patients whose flag changes in over {UNCERTAIN_FLAG_CHANGE:.0%}",
    }
    formatter = MetricFormatter(outcome)
    rows = [
        [flag_labels[name], f"{value:.1%}"]
        if name in flag_labels
        else [prediction_labels[name], formatter.format_value(metric_name, value) + unit]
        for name, value in stability.summary.items()
    ]
    size_range = sorted({min(stability.rule_counts), max(stability.rule_counts)})
    rows.append(["Rules on a card", " to ".join(map(str, size_range))])
    return DisplayTable("Changes between bootstrap samples", ["Measure", "Value"], rows)


def build_site_tables(result: Validation) -> Tables:
    """Lay out each site's metrics, and their random-effects summary."""
    if result.sites is None or (pooled := result.heterogeneity) is None:
        return
    yield from build_subgroup_tables(result.sites, "Site left out")
    formatter = MetricFormatter(result.sites.outcome, pooled)
    rows = [
        [
            formatter.format_label(name),
            formatter.format_with_interval(name),
            formatter.format_cell(name, "tau"),
            f"{pooled['i_squared'][name]:.0%}",
        ]
        for name in pooled.index
    ]
    if rows:
        header = ["Metric", "Pooled (95% interval)", "SD between sites", "I²"]
        yield DisplayTable("Random-effects summary of the sites", header, rows)


def build_sample_size_table(size: SampleSize) -> DisplayTable:
    """Lay out the minimum for each criterion."""
    rows = [[_CRITERION_LABELS[name], f"{count:,}"] for name, count in size.criteria.items()]
    return DisplayTable("Sample size by Riley's criteria", ["Criterion", "Patients"], rows)


def build_comparison_tables(result: Comparison) -> Tables:
    """Lay out the mean metrics of `compare`, and its paired tests."""
    means, tests, measure = result.means, result.tests, result.measure
    metrics, formatter = result.outcome.metrics, MetricFormatter(result.outcome)
    names = list(means.columns.drop("rules"))
    deviations = result.folds[measure].groupby(level=0).std()
    rows = []
    for model in means.index:
        cells = {name: formatter.format_value(name, means[name][model]) for name in names}
        cells[measure] += f" ± {formatter.format_value(measure, deviations[model])}"
        size = f"{means['rules'][model]:.1f}" if model in result.cards else ""
        rows.append([model, size, *cells.values()])
    yield DisplayTable("", ["Model", "Rules", *(metrics[name].header for name in names)], rows)

    def format_test(card: str, learner: str) -> str:
        difference = tests["difference"][card, learner]
        p_value = format_p_value(tests["p"][card, learner]) or "undefined"
        if metrics[measure].style == "target_unit":
            return f"{difference / (means[measure][learner] or nan):+.1%} (p {p_value})"
        return f"{difference:+.3f} (p {p_value})"

    rows = [
        [learner, *(format_test(card, learner) for card in result.cards)]
        for learner in result.learners
    ]
    title = f"Each card's {metrics[measure].header} against the others"
    yield DisplayTable(title, ["", *result.cards], rows)
