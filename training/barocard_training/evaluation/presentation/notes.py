"""The sentences that head and qualify a result."""

from collections.abc import Iterator

from barocard_scoring.models.base import Model
from barocard_training.evaluation.paired import PairedComparison
from barocard_training.evaluation.presentation.numbers import format_rounded
from barocard_training.evaluation.results import Comparison, Evaluation, EvaluationKind, Validation
from barocard_training.evaluation.stability import MIN_STABLE_FREQUENCY, Stability
from barocard_training.statistics.censoring import EventTimes
from barocard_training.statistics.sample_size import SampleSize

MIN_RELIABLE_PATIENT_COUNT = 20
MIN_RELIABLE_EVENT_COUNT = 100

HEADINGS: dict[EvaluationKind, str] = {
    "apparent": "Apparent performance on training data",
    "validation": "Validation",
    "nested": "Nested cross-validation",
    "sites": "Each site left out in turn",
}


def describe_missing_features(result: Evaluation) -> Iterator[str]:
    """Name each feature that is unknown far more often than in training."""
    for name, (fraction, training_fraction) in result.missing_features.items():
        sentence = f"Warning: {name} is unknown in {fraction:.0%} of these rows"
        if training_fraction is not None:
            sentence += f", against {training_fraction:.0%} in training"
        yield f"{sentence}. The metrics are those of the model without those values."


def describe_rows(result: Evaluation) -> str:
    """Say which rows the metrics come from, and what was left out."""
    rows = result.rows
    description = f"{rows['used']:,} rows"
    if result.groups:
        description += f" of {result.groups:,} patients"
    if result.event_count is not None:
        description += f", {result.event_count:,} of them with {result.model.condition}"
    if result.censored_count:
        description += f", and {result.censored_count:,} censored earlier"
    reasons = {
        "refused": "rejected",
        "without_target": f"without {result.model.target.name}",
        "without_estimate": "without an estimate",
    }
    if result.events:
        reasons["without_estimate"] += ", except from the prevalence, the flag and net benefit"
    exclusions = [f"{rows[key]:,} {reasons[key]}" for key in reasons if rows[key]]
    return f"{description}. Left out: {'; '.join(exclusions)}." if exclusions else f"{description}."


def describe_follow_up(result: Evaluation) -> Iterator[str]:
    """For a time to an event, say how long the rows were followed, and how censoring is treated."""
    target = result.model.target
    if not (follow_up := target.follow_up):
        return
    sentences = []
    median = EventTimes.from_target(result.sample.drop_repeats().y).estimate_median_follow_up()
    if median is not None:
        unit = f" {follow_up.unit}" if follow_up.unit else ""
        sentences.append(
            f"The median follow-up is {format_rounded(median)}{unit}, by reverse Kaplan-Meier."
        )
    sentences.append(
        f"But for Harrell's C, the metrics are for {result.model.condition} unless they name "
        "another time, and are weighted for censoring, which is assumed to be unrelated to risk."
    )
    if follow_up.competing:
        sentences.append(
            f"{target.name} = {' or '.join(follow_up.competing)} is a competing event, so the "
            "risks are cumulative incidences."
        )
    yield " ".join(sentences)


def describe_training_rows(model: Model) -> str:
    """Say which rows the metrics that a model stores come from."""
    provenance = model.provenance
    description = f"Trained on {provenance.rows:,} rows." if provenance.rows else ""
    if "cases" in provenance.metrics:
        description += (
            f" The metrics have {provenance.metrics['cases']:,.0f} with {model.condition}."
        )
    if provenance.metric_intervals:
        description += " They are corrected for the choice of settings and cutoff."
    return description.strip()


def describe_metrics(result: Evaluation) -> Iterator[str]:
    """Say how to read the metrics, and how far to trust them."""
    if result.kind == "apparent":
        yield (
            "The model was trained on these rows, so these metrics are optimistic. "
            "barocard validate estimates a card's performance on new patients."
        )
    descriptions = [result.outcome.metrics[name].null_description for name in result.figures.index]
    intervals = f"Intervals are from a bootstrap of the {'patients' if result.groups else 'rows'}."
    if constants := ", ".join(filter(None, dict.fromkeys(descriptions))):
        intervals += f" 'Without a model' is the best constant for each metric: {constants}."
    yield intervals

    yield from describe_follow_up(result)
    yield from describe_precision(result)
    yield from describe_undecided_flags(result)


def describe_undecided_flags(result: Evaluation) -> Iterator[str]:
    """Say how the metrics count a row whose flag is undecided, if there is one."""
    if result.outcome.is_rule_in:
        yield (
            "The flag is raised or undecided, and never negative. Its specificity is the fraction "
            "of the rows without the condition that it does not flag."
        )
    elif "undecided" in result.figures.index:
        yield (
            "A row whose flag is undecided counts as not correct in accuracy, sensitivity and "
            "specificity, and is in neither predictive value."
        )


def describe_uninformative_flag(model: Model) -> Iterator[str]:
    """Repeat the printed card's caution about its flag, without the metrics of training."""
    provenance = model.provenance
    if provenance.has_uninformative_flag and provenance.fingerprint == model.fingerprint:
        yield "In training, the flag separated almost no one: it gave most patients one answer."


def describe_precision(result: Evaluation) -> Iterator[str]:
    """Warn if there are too few patients or events."""
    row_count, event_count = result.rows["used"], result.event_count
    if (result.groups or row_count) < MIN_RELIABLE_PATIENT_COUNT:
        yield f"With under {MIN_RELIABLE_PATIENT_COUNT} patients, the intervals are too narrow."
    if event_count is None:
        return
    if min(event_count, row_count - event_count - result.censored_count) < MIN_RELIABLE_EVENT_COUNT:
        yield (
            f"One outcome has under {MIN_RELIABLE_EVENT_COUNT} rows, so the metrics of the flag "
            "and the risk are imprecise."
        )


def name_other_model(comparison: PairedComparison) -> str:
    """Return the name of the model that a comparison is against."""
    return comparison.other.origin or "the other model"


def describe_differing_card(result: Validation) -> Iterator[str]:
    """Warn if the results are those of cards that differ from the validated one."""
    if not result.reproduces_model:
        yield (
            "Warning: training on all rows of this table does not give the model's points, so "
            "these results are those of its method on this table. barocard evaluate measures the "
            "model itself."
        )


def describe_design(result: Validation) -> Iterator[str]:
    """Say what was repeated, and what failed."""
    repeats = "once" if result.repeat_count == 1 else f"{result.repeat_count} times"
    yield (
        f"The whole training, with its selection among {len(result.stability.features):,} "
        "candidate features and its choice of cuts, settings and cutoff, was repeated in "
        f"{result.fold_count}-fold cross-validation, {repeats}. The metrics pool the held-out "
        "predictions."
    )
    if result.model.risk != result.stability.card.risk and result.reproduces_model:
        yield "The metrics of the risk are those of each fold's fitted risks, not the card's own."
    for reason, count in result.failure_reasons.items():
        yield f"Training failed on {count:,} resamples, which are left out: {reason}."


def describe_stability(stability: Stability) -> str:
    """Name the unstable features."""
    threshold = f"{MIN_STABLE_FREQUENCY:.0%} of the bootstrap samples"
    if not (names := stability.unstable_features):
        return f"No feature of the card is selected in under {threshold}."
    return f"Unstable features, selected in under {threshold}: {', '.join(names)}."


def describe_sites(result: Validation) -> str:
    """Name the sites with a shifted intercept."""
    if not result.shifted_sites:
        return "No site's intercept differs significantly from the median site's."
    return f"The intercept differs from the median site's at: {'; '.join(result.shifted_sites)}."


def describe_sample_size(size: SampleSize) -> str:
    """Say whether the table is large enough, and on what assumptions."""
    conclusion = "meets" if size.available >= size.required else "falls short of"
    source = "assumed, as the nested one is near 0" if size.is_r_squared_assumed else "nested"
    return (
        f"With {size.available:,} patients, the table {conclusion} Riley's criteria for "
        f"{size.parameter_count:,} candidate parameters and an R² of {size.r_squared:.3f} "
        f"({source}). They are a lower bound here, since a card also selects its cuts."
    )


def describe_comparison(result: Comparison) -> list[str]:
    """Return the heading of a comparison, and then its notes."""
    model = result.outcome.model
    split = f"split by {result.group}" if result.group else "with each row as its own patient"
    fold_count = len(result.folds) // len(result.means)
    return [
        model.target.name + (" [synthetic data]" if model.provenance.synthetic else ""),
        f"Means ± standard deviations over {fold_count} folds of {result.row_count:,} rows, "
        f"{split}.",
        "p is from a paired t-test over the folds, corrected for their overlap but not for the "
        "number of comparisons.",
        result.outcome.baseline_description,
    ]
