"""Calibration and decision curves, against statsmodels and dcurves."""

import numpy as np
import pytest
from statsmodels.nonparametric.smoothers_lowess import lowess

from barocard_scoring.models.scores import Scores
from barocard_training.statistics.bootstrap import Clusters
from barocard_training.statistics.curves import compute_calibration_curve, compute_decision_curve
from barocard_training.statistics.events import Events


def compute_curve(risks, cases):
    missing = np.full(len(risks), np.nan)
    scores = Scores(risks, missing, missing, missing, missing, (risks >= 0.5) * 1.0, risks)
    return compute_decision_curve(scores, Events.from_mask(cases)).set_index("threshold")


def smooth_outcomes(risks, cases):
    clusters = Clusters.from_labels(np.arange(len(risks)))
    return compute_calibration_curve(risks, cases * 1.0, clusters, seed=0)


@pytest.mark.parametrize(("row_count", "tolerance"), [(200, 1e-9), (3000, 0.002)])
def test_calibration_curve_matches_statsmodels_lowess(row_count, tolerance):
    """Above 256 distinct predictions they are binned, which costs a little precision."""
    rng = np.random.default_rng(0)
    risks = rng.beta(2, 3, row_count)
    cases = rng.random(row_count) < risks**2
    curve = smooth_outcomes(risks, cases)
    expected = lowess(cases, risks, it=0, xvals=curve["predicted"].to_numpy())
    np.testing.assert_allclose(curve["observed"], expected, atol=tolerance)


def test_calibration_curve_band_covers_calibrated_risks():
    coverages = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        risks = rng.uniform(0.2, 0.8, 300)
        curve = smooth_outcomes(risks, rng.random(300) < risks)
        coverages.append(curve["predicted"].between(curve["low"], curve["high"]).mean())
    assert 0.88 < np.mean(coverages) < 0.99


def test_calibration_curve_two_risks_joins_their_observed_shares():
    risks = np.repeat([0.1, 0.6], [90, 10])
    cases = np.repeat([True, False, True, False], [18, 72, 5, 5])
    curve = smooth_outcomes(risks, cases)
    np.testing.assert_allclose(curve["observed"], np.linspace(0.2, 0.5, len(curve)))


def test_calibration_curve_constant_risk_is_prevalence():
    curve = smooth_outcomes(np.full(40, 0.3), np.arange(40) < 10)
    assert curve["observed"].tolist() == [0.25]


# From dcurves 1.1.7, on the data of the test below.
@pytest.mark.parametrize(
    ("threshold", "model", "treat_all"),
    [(0.05, 0.293158, 0.298947), (0.2, 0.2075, 0.1675), (0.5, 0.072, -0.332), (0.9, -0.04, -5.66)],
)
def test_decision_curve_matches_dcurves(threshold, model, treat_all):
    indices = np.arange(500)
    risks = (indices % 100) / 100
    cases = (indices * 37 % 101) / 101 < risks**2
    curve = compute_curve(risks, cases)
    assert curve["model"][threshold] == pytest.approx(model, abs=1e-6)
    assert curve["treat_all"][threshold] == pytest.approx(treat_all, abs=1e-6)


def test_decision_curve_flag_equals_model_at_its_cutoff():
    rng = np.random.default_rng(0)
    risks = rng.random(500)
    cases = rng.random(500) < risks
    curve = compute_curve(risks, cases)
    assert curve["flag"][0.5] == curve["model"][0.5]
