"""The nested accuracy of `mpap-cmr`, and the speed of `validate` and `barocard report`.

The study `catheter` also redraws the README's plot.
The study `report` also times another installation, if BAROCARD_BASELINE names its executable.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import barocard
from barocard import plots
from barocard_scoring.models.base import Scores
from barocard_scoring.settings import CPU_COUNT
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput, build_model_schema
from barocard_training.evaluation.presentation.numbers import MetricFormatter
from barocard_training.evaluation.resampling import plan_cross_validation
from barocard_training.evaluation.results import bootstrap_metrics
from barocard_training.methods import get_retraining_settings
from barocard_training.outcomes import get_outcome
from barocard_training.outcomes.baselines import make_baselines
from barocard_training.statistics.sample import PredictionSample
from common import get_data_directory, print_header, print_row, run_studies

PLOT_PATH = Path(__file__).parents[1] / "docs/images/mpap-cmr-calibration.svg"
LEARNERS = {"linear regression": "ridge regression", "random forest": "random forest"}


def read_catheter_table() -> pd.DataFrame:
    return pd.read_csv(get_data_directory() / "tables/catheter_mpap.csv")


def select_accepted_rows(card, table: pd.DataFrame) -> pd.DataFrame:
    return table[card.predict(table)["error"].isna()]


def cross_validate_learner(name: str, table: pd.DataFrame, columns: list[str]) -> PredictionSample:
    """Predict the same 10 × 10 folds as `validate` does with seed 0."""
    cohort = prepare_cohort(
        TrainingInput.from_arrays(table[columns], table["mpap"], table["patient"])
    )
    matrix = np.array(cohort.values).T
    indices, estimates = [], []
    for train, test in plan_cross_validation(cohort, 10, 10, np.random.default_rng(0)):
        learner = make_baselines(cohort, False, 0)[name]
        if name == "random forest":
            learner[-1].set_params(n_jobs=1)
        estimates.append(learner.fit(matrix[train], cohort.y[train]).predict(matrix[test]))
        indices.append(test)
    rows = np.concatenate(indices)
    scores = Scores(np.concatenate(estimates), *np.full((6, len(rows)), np.nan))
    return PredictionSample(
        scores, scores.probability[:, None], cohort.y[rows], rows, cohort.groups[rows]
    )


def catheter() -> None:
    card = barocard.load("bundled:mpap-cmr")
    table = read_catheter_table()
    validation = barocard.validate(card, table)
    print(validation, end="\n\n")
    figure = plots.estimate_calibration(validation.nested)
    figure.savefig(PLOT_PATH, metadata=dict.fromkeys(["Date", "Creator"]))

    table = select_accepted_rows(card, table)
    results = {"mpap-cmr": validation.figures}
    all_columns = list(table.columns.drop(["patient", "mpap"]))
    for name, label in LEARNERS.items():
        for columns in (list(card.provenance.candidates), all_columns):
            sample = cross_validate_learner(name, table, columns)
            results[f"{label}, {len(columns)} features"] = bootstrap_metrics(
                get_outcome(card), sample, 0
            )

    median_mae = validation.figures["trivial"]["mae"]
    print_header("Model", "MAE, mmHg", "Below the median's", "AUC for > 20 mmHg")
    print_row("the median", f"{median_mae:.2f}", "", "0.5")
    for label, figures in results.items():
        reduction = 1 - figures["value"]["mae"] / median_mae
        mae, auc = map(
            MetricFormatter(get_outcome(card), figures).format_with_interval, ("mae", "auc")
        )
        print_row(label, mae, f"{reduction:.1%}", auc)


def measure_cpu_seconds() -> float:
    """Return the CPU time of this process and of its finished children."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def speed() -> None:
    """Time `validate` between two runs of single fits, with the workers' start included."""
    from joblib.externals.loky import get_reusable_executor

    card = barocard.load("bundled:mpap-cmr")
    table = select_accepted_rows(card, read_catheter_table())
    settings = get_retraining_settings(card)
    settings["random_state"] = settings.pop("seed")
    estimator = barocard.RegScore(
        **settings, schema=build_model_schema(card, card.target.name, None)
    )

    def measure(function, repeat_count: int = 1) -> np.ndarray:
        start = np.array([time.perf_counter(), measure_cpu_seconds()])
        for _ in range(repeat_count):
            function()
        return (np.array([time.perf_counter(), measure_cpu_seconds()]) - start) / repeat_count

    def fit_card() -> None:
        estimator.fit(table[list(card.provenance.candidates)], table["mpap"], table["patient"])

    def validate_card() -> None:
        str(barocard.validate(card, table))
        get_reusable_executor(reuse=True).shutdown()  # only finished children report CPU time

    fit_card()
    fit_before = measure(fit_card, 15)
    validation = measure(validate_card)
    fit = (fit_before + measure(fit_card, 15)) / 2
    print_header("Time", "One fit", f"`validate`, on {CPU_COUNT} CPUs", "In single fits")
    for label, fit_seconds, seconds in zip(("wall", "CPU"), fit, validation, strict=True):
        print_row(label, f"{fit_seconds:.3f} s", f"{seconds:.1f} s", f"{seconds / fit_seconds:.0f}")


def report() -> None:
    """Time the command on 1,000 rows of support2_aps, alternating between the installations."""
    executables = {"this version": Path(sys.executable).with_name("barocard")}
    if baseline := os.environ.get("BAROCARD_BASELINE"):
        executables = {"baseline": Path(baseline)} | executables
    table = pd.read_csv(get_data_directory() / "tables/support2_aps.csv")

    with tempfile.TemporaryDirectory() as directory:

        def run_command(executable: Path, arguments: str) -> float:
            start = measure_cpu_seconds()
            command = [executable, *arguments.split()]
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
            return measure_cpu_seconds() - start

        table[:3000].to_csv(Path(directory, "train.csv"), index=False)
        table[-1000:].to_csv(Path(directory, "test.csv"), index=False)
        # The first installation trains, since a newer one opens an older one's cards.
        trainer = next(iter(executables.values()))
        run_command(trainer, "train train.csv --target aps --flag >=45 --out card")
        seconds = {label: [] for label in executables}
        plot_counts = {}
        for _ in range(5):
            for label, executable in executables.items():
                arguments = "report card --table test.csv --out report.html"
                seconds[label].append(run_command(executable, arguments))
                plot_counts[label] = Path(directory, "report.html").read_text().count("<img")

    print_header("Version", "Plots", "CPU time")
    for label in executables:
        print_row(label, plot_counts[label], f"{np.median(seconds[label]):.2f} s")


if __name__ == "__main__":
    run_studies(catheter, speed, report)
