"""The accuracy of `mpap-cmr`, and the speed of `validate`.

The study `nested` also redraws the README's plot.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import parallel_config

import barocard
from barocard import plots
from barocard_training.evaluation.presentation.numbers import MetricFormatter
from barocard_training.evaluation.resampling import plan_cross_validation
from barocard_training.evaluation.results import bootstrap_metrics
from barocard_training.evaluation.validation_input import prepare_validation
from barocard_training.methods import fit_cards
from barocard_training.outcomes.baselines import build_scores, make_baselines, to_matrix
from barocard_training.statistics.sample import PredictionSample
from common import get_data_directory, print_header, print_row, run_studies

PLOT_PATH = Path(__file__).parents[1] / "docs/images/mpap-cmr-calibration.svg"
LEARNERS = {"linear regression": "ridge regression", "random forest": "random forest"}
TRAINING_MEDIAN = 29


def cross_validate_learner(name: str, cohort) -> PredictionSample:
    """Predict the same 10 × 10 folds as `validate` does with seed 0."""
    matrix = to_matrix(cohort)
    indices, estimates = [], []
    rng = np.random.default_rng(0)
    rng.permutation(len(cohort.y))  # `validate` first draws the rows for its stability
    for train, test in plan_cross_validation(cohort, 10, 10, rng):
        learner = make_baselines(cohort, False, 0)[name]
        with parallel_config("sequential"):
            estimates.append(learner.fit(matrix[train], cohort.y[train]).predict(matrix[test]))
        indices.append(test)
    rows = np.concatenate(indices)
    scores = build_scores(np.concatenate(estimates), np.nan, np.nan)
    risks = scores.probability[:, np.newaxis]
    return PredictionSample(scores, risks, cohort.y[rows], rows, cohort.groups[rows])


def nested() -> None:
    """Validate the card on its own table, beside two learners on the same candidates and folds."""
    card = barocard.load("bundled:mpap-cmr")
    table = pd.read_csv(get_data_directory() / "tables/catheter_mpap.csv")
    cohort, config, *_ = prepare_validation(card, table, None, None, None, (), None)

    def time_fits(count: int) -> float:
        start = time.process_time()
        for _ in range(count):
            fit_cards(cohort, config)
        return (time.process_time() - start) / count

    time_fits(1)
    fit_seconds, start = time_fits(5), time.process_time()
    validation = barocard.validate(card, table, n_jobs=1)
    print(validation, end="\n\n")
    seconds = time.process_time() - start
    fit_seconds = (fit_seconds + time_fits(5)) / 2
    print_header("One fit", "`validate`", "In single fits")
    print_row(f"{fit_seconds:.2f} s", f"{seconds:.0f} s", f"{seconds / fit_seconds:.0f}")
    figure = plots.estimate_calibration(validation.nested)
    figure.savefig(PLOT_PATH, metadata=dict.fromkeys(["Date", "Creator"]))

    outcome = validation.nested.outcome
    results = {"mpap-cmr": validation.figures} | {
        label: bootstrap_metrics(outcome, cross_validate_learner(name, cohort), 0)
        for name, label in LEARNERS.items()
    }
    print_header("Model", "MAE, mmHg", "AUC for > 20 mmHg")
    print_row("the median", f"{validation.figures['trivial']['mae']:.2f}", "0.5")
    for label, figures in results.items():
        formatter = MetricFormatter(outcome, figures)
        print_row(label, *map(formatter.format_with_interval, ("mae", "auc")))


def external() -> None:
    """Evaluate the card on the second hospital, against always predicting the training median."""
    card = barocard.load("bundled:mpap-cmr")
    fields = {"format": 3, "kind": "card", "target": card.target, "features": [], "terms": []}
    constant = barocard.Card.from_dict(fields | {"baseline": TRAINING_MEDIAN}, "the constant")
    table = pd.read_csv(get_data_directory() / "tables/catheter_mpap_uw.csv")
    result = barocard.evaluate(card, table, against=constant.with_origin("the constant 29"))
    print(result)
    errors = result.against.figures.loc["mae"]
    print(f"\nLess error than the constant: {-errors['difference'] / errors['other']:.1%}")


if __name__ == "__main__":
    run_studies(nested, external)
