"""What each metric is called, how it is printed, and what it is compared with."""

from collections.abc import Mapping
from math import inf, nan
from typing import Literal, NamedTuple


class Metric(NamedTuple):
    """The description of one metric."""

    label: str
    style: Literal["percentage", "target_unit"] | int
    """How a value is printed. An integer is a number of decimal places."""
    short_label: str = ""
    """The header of a narrow column, if `label` is too long."""
    null_value: str | float | None = None
    """The value without a model: a constant, or the name of the statistic that holds it."""
    null_description: str = ""
    """Which constant gives that value."""
    ideal_value: float | None = None
    """For a measure of calibration, the value of a calibrated model."""
    limits: tuple[float, float] = (0.0, 1.0)
    """The range that a corrected value is clipped to."""

    @property
    def header(self) -> str:
        """The label for a column."""
        return self.short_label or self.label

    def get_null_value(self, statistics: Mapping[str, float]) -> float:
        """Return the value without a model, or NaN if the metric has none."""
        if isinstance(self.null_value, str):
            return statistics.get(self.null_value, nan)
        return nan if self.null_value is None else self.null_value


ESTIMATE_METRICS = {
    "mae": Metric(
        "Mean absolute error",
        "target_unit",
        "MAE",
        "mae_of_median",
        "the rows' median for MAE",
        limits=(0, inf),
    ),
    "rmse": Metric(
        "Root mean square error",
        "target_unit",
        "RMSE",
        "rmse_of_mean",
        "their mean for RMSE",
        limits=(0, inf),
    ),
    "r": Metric("Pearson's R", 3, "R", 0.0, limits=(-1, 1)),
    "bias": Metric("Bias (estimate − measured)", "target_unit", "Bias", ideal_value=0),
    "agreement_low": Metric("Lower limit of agreement", "target_unit"),
    "agreement_high": Metric("Upper limit of agreement", "target_unit"),
    "estimate_intercept": Metric("Calibration intercept of the estimate", "target_unit"),
    "estimate_slope": Metric("Calibration slope of the estimate", 2, "Slope", ideal_value=1),
    "coverage": Metric("Coverage of the 90% interval", "percentage", "Interval coverage"),
    "width": Metric("Mean width of the interval", "target_unit"),
}
FLAG_METRICS = {
    "prevalence": Metric("Prevalence", "percentage"),
    "accuracy": Metric(
        "Accuracy", "percentage", "", "accuracy_of_one_answer", "the majority outcome for accuracy"
    ),
    "f1": Metric("F1", "percentage", "", "f1_of_always_flagging", "always flagging for F1"),
    "sensitivity": Metric("Sensitivity", "percentage", "Sens."),
    "specificity": Metric("Specificity", "percentage", "Spec."),
    "ppv": Metric("Positive predictive value", "percentage"),
    "npv": Metric("Negative predictive value", "percentage"),
    "undecided": Metric("Undecided flags", "percentage"),
}
NEGATIVE_FLAG_METRICS = ("accuracy", "f1", "npv")
"""The metrics that mean nothing for a flag that is never negative."""
RISK_METRICS = {
    "brier": Metric(
        "Brier score",
        3,
        "Brier",
        "brier_of_prevalence",
        "the prevalence for the Brier score and the log loss",
    ),
    "log_loss": Metric("Log loss", 3, null_value="log_loss_of_prevalence"),
    "calibration_intercept": Metric(
        "Calibration intercept of the risk", 2, "Intercept", ideal_value=0
    ),
    "calibration_slope": Metric("Calibration slope of the risk", 2, "Slope", ideal_value=1),
    "observed_over_expected": Metric(
        "Observed over expected cases", 2, "Observed / expected", ideal_value=1
    ),
}
CONDITION_METRICS = FLAG_METRICS | {"auc": Metric("AUC", 3, null_value=0.5)} | RISK_METRICS
