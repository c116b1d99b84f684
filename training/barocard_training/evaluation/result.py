"""The result of an evaluation, and its tables and notes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.base import Model, Scores
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.rendering.text import format_page
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.evaluation.curves import compute_calibration_curve, compute_decision_curve
from barocard_training.evaluation.metric_format import (
    METRIC_LABELS,
    format_interval,
    format_metric,
    format_with_interval,
    frame_to_dict,
    frame_to_records,
    get_scale,
)
from barocard_training.evaluation.paired import PairedComparison
from barocard_training.evaluation.sample import PredictionSample, bootstrap_metrics
from barocard_training.evaluation.subgroups import RowMasks
from barocard_training.statistics.metrics import to_log_odds

MIN_RELIABLE_PATIENT_COUNT = 20
MIN_RELIABLE_EVENT_COUNT = 100
MAX_LISTED_REASONS = 10

type EvaluationKind = Literal["apparent", "validation", "nested", "sites"]

HEADINGS: dict[EvaluationKind, str] = {
    "apparent": "Apparent performance on training data",
    "validation": "Validation",
    "nested": "Nested cross-validation",
    "sites": "Each site left out in turn",
}
STRATEGY_LABELS = {
    "model": "By predicted risk",
    "flag": "By the flag",
    "treat_all": "Treat all",
    "treat_none": "Treat none",
}
_SUBGROUP_TABLES = {
    "Error": {"mae": "MAE", "coverage": "Interval coverage"},
    "Calibration of the estimate": {"bias": "Bias", "estimate_slope": "Slope"},
    "Discrimination": {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"},
    "Calibration of the risk": {
        "calibration_intercept": "Intercept",
        "calibration_slope": "Slope",
        "observed_over_expected": "Observed / expected",
    },
}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's performance on a table. Each statistic is computed on first access.

    Attributes
    ----------
    model : Model
        The evaluated model.
    kind : {"apparent", "validation", "nested", "sites"}
        Where the predictions come from: the model on its training table, the model on another
        table, or cards that `validate` trained without the row's fold or site.
    rows : dict of str to int
        The number of rows `used`, `refused`, `without_target` and `without_estimate`.
    groups : int or None
        The number of patients, if the rows are grouped.
    rejection_reasons : dict of str to int
        The number of rejected rows with each error message, most frequent first.
    against : PairedComparison or None
        The comparison with another model, if one was requested.
    """

    model: Model
    kind: EvaluationKind
    sample: PredictionSample
    rows: dict[str, int]
    groups: int | None
    seed: int
    subgroup_masks: RowMasks = field(default_factory=dict)
    rejection_reasons: dict[str, int] = field(default_factory=dict)
    against: PairedComparison | None = None

    @property
    def heading(self) -> str:
        """The title for this `kind` of evaluation."""
        return HEADINGS[self.kind]

    @property
    def primary_metric(self) -> str:
        """MAE for a model that estimates its target, and AUC for a risk score."""
        return "mae" if self.model.link_function.estimates_target else "auc"

    @property
    def scores(self) -> Scores:
        """The predictions of the evaluated rows."""
        return self.sample.scores

    @property
    def y(self) -> FloatArray:
        """The measured target of the evaluated rows."""
        return self.sample.y

    @cached_property
    def cases(self) -> NDArray[np.bool_] | None:
        """Whether each entry of `y` has the flagged condition. None without a flag."""
        return self.model.flag.evaluate_condition(self.y) if self.model.flag else None

    @property
    def event_count(self) -> int | None:
        """The number of used rows that have the flagged condition. None without a flag."""
        return self._count_rows(self.sample).get("events")

    @cached_property
    def figures(self) -> pd.DataFrame:
        """Each metric's `value`, 95% interval (`low`, `high`) and null-model value (`trivial`)."""
        return bootstrap_metrics(self.model, self.sample, self.seed)

    @cached_property
    def subgroups(self) -> dict[str, pd.DataFrame]:
        """The `figures` of each subgroup, by label."""
        return {
            label: bootstrap_metrics(self.model, sample, self.seed)
            for label, sample in self._subgroup_samples.items()
        }

    @cached_property
    def subgroup_counts(self) -> dict[str, dict[str, int]]:
        """The number of `rows` in each subgroup and, with a flag, of `events`."""
        return {label: self._count_rows(sample) for label, sample in self._subgroup_samples.items()}

    @cached_property
    def estimate_calibration(self) -> pd.DataFrame | None:
        """The smoothed `observed` target at each `predicted` one, with a band (`low`, `high`)."""
        if not self.model.link_function.estimates_target:
            return None
        return compute_calibration_curve(self.sample, self.scores.estimate, self.y, self.seed)

    @cached_property
    def risk_calibration(self) -> pd.DataFrame | None:
        """The smoothed `observed` risk at each `predicted` one, with a band (`low`, `high`)."""
        risks = self.scores.probability
        if self.cases is None or np.isnan(risks).any():
            return None
        curve = compute_calibration_curve(self.sample, risks, self.cases.astype(float), self.seed)
        return curve.clip(0, 1)

    @cached_property
    def decision_curve(self) -> pd.DataFrame | None:
        """The net benefit of `model`, `flag`, `treat_all` and `treat_none` at each `threshold`."""
        return None if self.cases is None else compute_decision_curve(self.sample, self.cases)

    @cached_property
    def _subgroup_samples(self) -> dict[str, PredictionSample]:
        masks = {
            label: mask[self.sample.row_indices] for label, mask in self.subgroup_masks.items()
        }
        return {label: self.sample.select(mask) for label, mask in masks.items() if mask.any()}

    def _count_rows(self, sample: PredictionSample) -> dict[str, int]:
        y = sample.drop_repeats().y
        if self.model.flag is None:
            return {"rows": len(y)}
        return {"rows": len(y), "events": int(self.model.flag.evaluate_condition(y).sum())}

    def describe_rows(self) -> str:
        """Say which rows the metrics come from, and what was left out."""
        description = f"{self.rows['used']:,} rows"
        if self.groups:
            description += f" of {self.groups:,} patients"
        if self.event_count is not None:
            description += f", {self.event_count:,} of them with {self.model.condition}"
        reasons = {
            "refused": "rejected",
            "without_target": f"without {self.model.target.name}",
            "without_estimate": "without an estimate",
        }
        exclusions = [f"{self.rows[key]:,} {reasons[key]}" for key in reasons if self.rows[key]]
        return (
            f"{description}. Left out: {'; '.join(exclusions)}."
            if exclusions
            else f"{description}."
        )

    def notes(self) -> list[str]:
        """Return the sentences that qualify the metrics."""
        notes = [self.describe_rows()]
        if self.kind == "apparent":
            notes.append(
                "The model was trained on these rows, so these metrics are optimistic. "
                "barocard validate estimates a card's performance on new patients."
            )
        notes.append(
            f"Intervals are from a bootstrap of the {'patients' if self.groups else 'rows'}. "
            "'Without a model' is the best constant for each metric: the rows' median for MAE, "
            "their mean for RMSE, the majority outcome for accuracy, always flagging for F1, and "
            "the prevalence for the Brier score and the log loss."
        )
        if (self.groups or self.rows["used"]) < MIN_RELIABLE_PATIENT_COUNT:
            notes.append(
                f"With under {MIN_RELIABLE_PATIENT_COUNT} patients, those intervals are too narrow."
            )
        if self.event_count is None:
            return notes

        if min(self.event_count, self.rows["used"] - self.event_count) < MIN_RELIABLE_EVENT_COUNT:
            notes.append(
                f"One outcome has under {MIN_RELIABLE_EVENT_COUNT} rows, so the metrics of the "
                "flag and the risk are imprecise."
            )
        if null_flag_count := int(np.isnan(self.sample.drop_repeats().scores.flag).sum()):
            notes.append(
                f"Rows with an undecided flag, left out of its metrics: {null_flag_count:,}."
            )
        return notes

    def tables(self) -> list[DisplayTable]:
        """Return every table: metrics, comparison, rejections, net benefit and subgroups."""
        return [
            *self.build_metric_tables(),
            *self.build_rejection_tables(),
            *self.build_net_benefit_tables(),
            *self.build_subgroup_tables(),
        ]

    def build_metric_tables(self) -> list[DisplayTable]:
        """Lay out the metrics, then any paired comparison."""
        scale = get_scale(self.figures)
        rows = [
            [
                METRIC_LABELS[name],
                format_metric(name, value, scale),
                format_interval(name, low, high, scale),
                format_metric(name, null_value, scale),
            ]
            for name, value, low, high, null_value in self.figures.itertuples()
        ]
        header = ["Metric", "Value", "95% interval", "Without a model"]
        tables = [DisplayTable("", header, rows)]
        if self.against:
            tables.append(self.against.build_table())
        return tables

    def build_rejection_tables(self) -> list[DisplayTable]:
        """Lay out the most frequent reasons for rejecting a row, if any row was rejected."""
        counts = list(self.rejection_reasons.items())
        if unlisted_count := sum(count for _, count in counts[MAX_LISTED_REASONS:]):
            counts[MAX_LISTED_REASONS:] = [("other reasons", unlisted_count)]
        rows = [[reason, f"{count:,}"] for reason, count in counts]
        return [DisplayTable("Rejected rows", ["Reason", "Rows"], rows)] if rows else []

    def build_net_benefit_tables(self) -> list[DisplayTable]:
        """Lay out the decision curve at up to five thresholds around the prevalence."""
        curve = self.decision_curve
        if curve is None:
            return []
        center = to_log_odds(np.array(self.figures["value"]["prevalence"]))
        targets = center + np.log([1 / 4, 1 / 2, 1, 2, 4])
        distances = abs(to_log_odds(curve["threshold"].to_numpy()) - targets[:, np.newaxis])
        strategies = [name for name in STRATEGY_LABELS if name in curve]
        rows = [
            [f"{100 * row['threshold']:g}%", *(f"{row[name]:z.3f}" for name in strategies)]
            for _, row in curve.iloc[np.unique(distances.argmin(axis=1))].iterrows()
        ]
        header = ["Threshold", *(STRATEGY_LABELS[name] for name in strategies)]
        return [DisplayTable("Net benefit, in true positives per patient", header, rows)]

    def build_subgroup_tables(self, label_header: str = "Subgroup") -> list[DisplayTable]:
        """Lay out the subgroups' metrics with their 95% intervals. The first table has counts."""
        if not self.subgroups:
            return []
        counts = pd.DataFrame.from_dict(self.subgroup_counts, orient="index")
        columns = {str(name).title(): [f"{n:,}" for n in counts[name]] for name in counts}
        tables = []
        for title, labels in _SUBGROUP_TABLES.items():
            names = [name for name in labels if name in self.figures.index]
            if not names:
                continue
            for name in names:
                columns |= self._format_subgroup_columns(name, labels[name])
            rows = list(zip(self.subgroups, *columns.values(), strict=True))
            tables.append(DisplayTable(title, [label_header, *columns], rows))
            columns = {}
        return tables

    def _format_subgroup_columns(self, name: str, label: str) -> dict[str, list[str]]:
        frames = self.subgroups.values()
        columns = {label: [format_with_interval(name, frame) for frame in frames]}
        if name == "mae":
            columns["Median's MAE"] = [
                format_metric(name, frame["trivial"][name], get_scale(frame)) for frame in frames
            ]
        return columns

    def serialize_subgroups(self) -> dict[str, Any]:
        """Return each subgroup's counts and metrics as JSON-compatible values."""
        return {
            label: {**self.subgroup_counts[label], "figures": frame_to_dict(figures)}
            for label, figures in self.subgroups.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `barocard evaluate --json`. It holds no patient's values."""
        return {
            "model": self.model.origin,
            "synthetic": self.model.provenance.synthetic,
            "kind": self.kind,
            "heading": self.heading,
            "rows": self.rows,
            "events": self.event_count,
            "groups": self.groups,
            "rejection_reasons": self.rejection_reasons,
            "figures": frame_to_dict(self.figures),
            "subgroups": self.serialize_subgroups(),
            "estimate_calibration": frame_to_records(self.estimate_calibration),
            "risk_calibration": frame_to_records(self.risk_calibration),
            "decision_curve": frame_to_records(self.decision_curve),
            "against": self.against.to_dict() if self.against else None,
        }

    def __repr__(self) -> str:
        flag_notes = [f"Flag {self.model.flag_rule}"] if self.model.flag else []
        title = f"{self.heading}: {self.model.title}"
        return format_page(title, self.tables(), [*self.notes(), *flag_notes])
