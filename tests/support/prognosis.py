"""Synthetic cohorts with known risks, for survival and ordinal scores."""

import numpy as np
import pandas as pd

HAZARD = 0.05  # a year, for a patient without risk factors
COMPETING_HAZARD = 0.08


def make_patients(row_count, rng):
    """Return features, and each patient's true log hazard ratio or log odds ratio."""
    table = pd.DataFrame(
        {
            "age": rng.integers(40, 90, row_count),
            "smoker": rng.choice(["no", "yes"], row_count),
            "height": rng.normal(170, 9, row_count).round(),
        }
    )
    return table, (0.04 * (table["age"] - 40) + 0.8 * (table["smoker"] == "yes")).to_numpy()


def make_censored_cohort(row_count, seed=0, competing=False):
    """Return a table with `status` and `years`, and each row's true risk by 5 years."""
    rng = np.random.default_rng(seed)
    table, predictor = make_patients(row_count, rng)
    hazards, competing_hazard = HAZARD * np.exp(predictor), COMPETING_HAZARD if competing else 1e-9
    times = [
        rng.uniform(0, 12, row_count),
        rng.exponential(1 / hazards),
        rng.exponential(1 / competing_hazard, row_count),
    ]
    total_hazards = hazards + competing_hazard
    risks = hazards / total_hazards * -np.expm1(-5 * total_hazards)
    return table.assign(status=np.argmin(times, axis=0), years=np.min(times, axis=0)), risks


def make_staged_cohort(row_count, seed=0):
    """Return a table with a `stage` of 1 to 4, and the true risks of each stage or higher."""
    rng = np.random.default_rng(seed)
    table, predictor = make_patients(row_count, rng)
    boundaries = np.array([1.0, 2.5, 4.5])
    stages = 1 + np.digitize(2 * predictor + rng.logistic(size=row_count), boundaries)
    return table.assign(stage=stages), 1 / (1 + np.exp(boundaries - 2 * predictor[:, None]))
