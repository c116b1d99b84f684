"""The report's plots. Each returns a matplotlib `Figure`, and draws on `ax` if one is passed."""

from barocard_training.evaluation.plots import performance, training, validation
from barocard_training.evaluation.plots.incidence import plot_incidence
from barocard_training.evaluation.plots.nomogram import plot_nomogram

__all__ = [
    "agreement",
    "bland_altman",
    "calibration",
    "decision_curve",
    "error_by_rules",
    "estimate_calibration",
    "feature_selection",
    "incidence",
    "mean_weights",
    "nomogram",
    "prediction_stability",
    "roc",
    "sites",
    "subgroups",
    "training_curves",
]

agreement = performance.plot_agreement
bland_altman = performance.plot_bland_altman
calibration = performance.plot_calibration
decision_curve = performance.plot_decision_curve
estimate_calibration = performance.plot_estimate_calibration
incidence = plot_incidence
roc = performance.plot_roc
subgroups = performance.plot_subgroups

nomogram = plot_nomogram

error_by_rules = training.plot_error_by_rules
mean_weights = training.plot_mean_weights
training_curves = training.plot_training_curves

feature_selection = validation.plot_feature_selection
prediction_stability = validation.plot_prediction_stability
sites = validation.plot_sites
