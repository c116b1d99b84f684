"""Prediction intervals and risk curves."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression

from barocard import BarocardError, RegScore
from barocard_scoring.models.calibration import IntervalWidening, PredictionInterval
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from barocard_training.fitting.intervals import CalibrationData, fit_interval


def predict_heteroscedastic(slopes):
    """Predictions of 20,000 new rows whose skewed errors grow with `x`, with `x` and `y`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(1, 5, 24_000)})
    y = 10 * table.x + table.x * rng.exponential(2, len(table))
    card = RegScore(12, flag=">40", slopes=slopes).fit(table[:4000], y[:4000]).card_
    return card.predict(table[4000:]).assign(x=table.x, y=y)


@pytest.mark.parametrize("slopes", [False, True])
def test_interval_growing_errors_covers_low_and_high_estimates(slopes):
    predictions = predict_heteroscedastic(slopes)
    is_covered = predictions.y.between(predictions.low, predictions.high)
    coverages = is_covered.groupby(predictions.x > 3).mean()
    assert coverages.tolist() == pytest.approx([0.9, 0.9], abs=0.025)


def test_risk_curve_new_rows_is_calibrated():
    predictions = predict_heteroscedastic(slopes=False)
    quartiles = pd.qcut(predictions.estimate, 4, duplicates="drop")
    errors = ((predictions.y > 40) - predictions.probability).groupby(quartiles).mean()
    assert errors.abs().max() < 0.05


def test_risk_curve_of_slopes_is_the_logistic_curve_of_new_rows():
    predictions = predict_heteroscedastic(slopes=True)
    estimates = predictions[["estimate"]]
    expected = LogisticRegression().fit(estimates, predictions.y > 40).predict_proba(estimates)
    assert predictions.probability.to_numpy() == pytest.approx(expected[:, 1], abs=0.03)


def test_interval_repeated_visits_covers_new_patients():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(2100), 10)
    table = pd.DataFrame(rng.normal(size=(2100, 4))[patients], columns=list("abcd"))
    y = table.a + rng.normal(size=2100)[patients]
    is_train = patients < 100

    card = RegScore(20).fit(table[is_train], y[is_train], patients[is_train]).card_

    predictions = card.predict(table[~is_train])
    assert 0.86 < y[~is_train].between(predictions.low, predictions.high).mean() < 0.96


@pytest.mark.parametrize("patient_count", [3, 5, 10, 18, 19, 40])
def test_interval_few_patients_keeps_nominal_coverage(patient_count):
    samples = np.random.default_rng(0).normal(size=(1000, patient_count))
    intervals = [fit_interval(CalibrationData(y, 0 * y, 0 * y, None, 6, None)) for y in samples]
    coverages = [ndtr(interval.high[0]) - ndtr(interval.low[0]) for interval in intervals]
    assert np.mean(coverages) > 0.89


@pytest.fixture(scope="module")
def noisy_line_data():
    """Rows whose error is six times as large on a rare line with few points, and their card."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x": rng.uniform(0, 1, 24_000),
            "z": rng.choice([0, 50, 100], 24_000, p=[0.47, 0.47, 0.06]),
        }
    )
    is_noisy = table.z == 100
    table["y"] = 20 * table.x + 3 * is_noisy + rng.normal(0, np.where(is_noisy, 6, 1))
    return table[4000:], RegScore(12).fit(table[:4000], table.y[:4000]).card_


def test_interval_noisy_line_is_covered(noisy_line_data):
    table, card = noisy_line_data
    predictions = card.predict(table)
    is_covered = table.y.between(predictions.low, predictions.high)
    assert is_covered[table.z == 100].mean() > 0.85
    assert 0.88 < is_covered.mean() < 0.94


def test_interval_widening_is_printed_as_scored(noisy_line_data):
    card = noisy_line_data[1]
    widening = IntervalWidening(rule=card.rules[-1].rule, low=-7.5, high=8.25)
    interval = PredictionInterval(low=[-1], high=[2], widenings=[widening])
    card = card.model_copy(update={"interval": interval})

    predictions = card.predict(pd.DataFrame({"x": 0.5, "z": [50, 100, np.nan]}))

    text = " ".join(str(card).split())
    assert f"add -1 and +2. Also add -7.5 and +8.25 if {widening.rule}" in text
    highest = predictions.range_high.fillna(predictions.estimate)
    lowest = predictions.range_low.fillna(predictions.estimate)
    assert (predictions.high - highest).tolist() == pytest.approx([2, 10.25, 10.25])
    assert (predictions.low - lowest).tolist() == pytest.approx([-1, -8.5, -8.5])


def test_card_widening_of_missing_row_raises(mpap):
    interval = {"low": [-1], "high": [1], "widenings": [{"rule": "age ≥ 3", "low": 0, "high": 1}]}
    with pytest.raises(BarocardError, match="'age ≥ 3', which is not a row"):
        mpap.model_copy(update={"interval": interval})


@pytest.mark.parametrize(("name", "target"), [("creatinine", "creatinine"), ("cost_coverage", "y")])
def test_interval_skewed_target_covers_every_line(cases_directory, name, target):
    table = pd.read_csv(cases_directory / f"{name}.csv")
    card = RegScore().fit(table, table[target]).card_

    row_indices, scores = card.score(parse_dataframe(card.features, table))

    is_covered = table[target].between(scores.low, scores.high).to_numpy()
    lines = pd.Series(np.tile(is_covered, len(row_indices))).groupby(row_indices.ravel())
    assert lines.mean()[lines.size() >= 100].min() >= 0.8
    assert 0.88 <= is_covered.mean() <= 0.96
