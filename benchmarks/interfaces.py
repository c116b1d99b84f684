"""Time each feature through Python and the command line, on a small and a large input.

The large tables resample real rows, so they measure only speed. Memory is the peak resident set
size, as Linux reports it.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

import barocard
from common import get_data_directory, print_header, print_row, run_peer_job, run_studies

BAROCARD = Path(sys.executable).with_name("barocard")
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
WORK_DIRECTORY = Path(TEMPORARY_DIRECTORY.name)
OUTPUT_CSV = WORK_DIRECTORY / "out.csv"

TARGET = "aps"
FLAG = ">60"
TRAINING_ROW_COUNT = 9000
REPEAT_COUNT = 3
REPEAT_BUDGET_SECONDS = 2
SLOW_JOB_NAMES = ("train ICS*", "compare")

# A child's peak memory starts at its parent's, so the parent must be a small process.
MEASURE_SCRIPT = """
import json, resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
wall_seconds = time.perf_counter() - start_time
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]))
"""
PYARROW_COPY_SCRIPT = """
import sys
from pyarrow import csv
csv.write_csv(csv.read_csv(sys.argv[1]), sys.argv[2])
"""
WIDE_FIT_SCRIPT = """
import sys, numpy as np, pandas as pd, barocard
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(100, int(sys.argv[1]))).T, copy=False)
barocard.RegScore(flag=">1").fit(X, X.iloc[:, :8].sum(axis=1) + rng.normal(size=len(X)))
"""

os.environ["BAROCARD_REGISTRY"] = str(WORK_DIRECTORY / "registry")


class CommandUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.3g} s, {self.peak_megabytes:.0f} MB"


class Sample(NamedTuple):
    path: Path
    table: pd.DataFrame
    X: pd.DataFrame
    y: pd.Series


class Job(NamedTuple):
    """One task, as a Python call and as the arguments of `barocard`."""

    function: Callable[[], object]
    arguments: list[object]


def time_function(function, *arguments) -> str:
    """Return the shortest of up to `REPEAT_COUNT` runs. A slow function runs once."""
    durations = []
    while len(durations) < REPEAT_COUNT and sum(durations) < REPEAT_BUDGET_SECONDS:
        start_time = time.perf_counter()
        function(*arguments)
        durations.append(time.perf_counter() - start_time)
    return f"{min(durations):.2g} s"


def time_command(*command) -> CommandUsage:
    """Run a command once, in a new process."""
    output = subprocess.check_output([sys.executable, "-c", MEASURE_SCRIPT, *map(str, command)])
    return CommandUsage(*json.loads(output))


def time_job(job: Job) -> list[str]:
    return [time_function(job.function), str(time_command(BAROCARD, *job.arguments))]


def draw_sample(row_count: int) -> Sample:
    """Draw rows of SUPPORT, with replacement if necessary, and save them as CSV."""
    table = pd.read_csv(get_data_directory() / "tables/support2_aps.csv")
    table = table.sample(
        row_count, replace=row_count > len(table), random_state=0, ignore_index=True
    )
    path = WORK_DIRECTORY / f"{row_count}.csv"
    if not path.exists():
        table.to_csv(path, index=False)
    return Sample(path, table, table.drop(columns=TARGET), table[TARGET])


def train_reference_model() -> tuple[barocard.RegScore, Path]:
    """Return a fitted estimator with ten rules, and the directory of its card."""
    sample = draw_sample(TRAINING_ROW_COUNT)
    estimator = barocard.RegScore(10, flag=FLAG).fit(sample.X, sample.y)
    card_directory = WORK_DIRECTORY / "card"
    estimator.card_.save(card_directory, overwrite=True)
    return estimator, card_directory


def build_table_jobs(card: barocard.Card, card_directory: Path, sample: Sample) -> dict[str, Job]:
    path, table, X, y = sample
    output_options = ["--out", WORK_DIRECTORY / "new", "--overwrite"]
    train_arguments = ["train", path, f"--target={TARGET}", f"--flag={FLAG}", *output_options]
    return {
        "train RegScore": Job(partial(barocard.RegScore(flag=FLAG).fit, X, y), train_arguments),
        "train ICS*": Job(
            partial(barocard.IntervalCodedScore(flag=FLAG).fit, X, y),
            [*train_arguments, "--method=ics"],
        ),
        "refit": Job(partial(barocard.refit, card, table), ["refit", card_directory, path]),
        "predict": Job(
            partial(card.predict, X), ["predict", card_directory, path, "--out", OUTPUT_CSV]
        ),
        "evaluate": Job(
            lambda: barocard.evaluate(card, table).to_dict(), ["evaluate", card_directory, path]
        ),
        "compare": Job(
            partial(barocard.compare, X, y, rules=[5]),
            ["compare", path, f"--target={TARGET}", "--rules=5"],
        ),
        "report": Job(
            partial(barocard.report, card, table),
            ["report", card_directory, "--table", path, "--out", WORK_DIRECTORY / "out.html"],
        ),
    }


def tables():
    """Time every command that takes a table."""
    estimator, card_directory = train_reference_model()
    card = estimator.card_
    jobs_by_row_count = {
        row_count: build_table_jobs(card, card_directory, draw_sample(row_count))
        for row_count in (1000, 4000, 100_000)
    }

    print_header("Job", "Rows", "Python, warm", "Command, cold")
    for name in jobs_by_row_count[1000]:
        for row_count in (1000, 4000 if name in SLOW_JOB_NAMES else 100_000):
            print_row(name, f"{row_count:,}", *time_job(jobs_by_row_count[row_count][name]))

    publish = Job(lambda: barocard.Registry().publish(card, "m"), ["publish", card_directory, "m"])
    show = Job(lambda: str(barocard.load("m@1")), ["show", "m@1"])
    print_row("publish", "", *time_job(publish))
    print_row("show", "", *time_job(show))
    print_row("`--help`", "", "", str(time_command(BAROCARD, "--help")))
    numpy_usage = time_command(sys.executable, "-c", "import numpy")
    print_row("peer: `import numpy`", "", "", str(numpy_usage))


def images():
    """Time the synthetic cohort's generation, and an image model's training and prediction."""
    print_header("Job", "Rows", "Python, warm", "Command, cold")
    for patient_count in (40, 400):
        directory = WORK_DIRECTORY / str(patient_count)
        example_usage = time_command(BAROCARD, "example", directory, "--patients", patient_count)
        print_row("example", patient_count, "", str(example_usage))

        path = directory / "cohort.csv"
        X = pd.read_csv(path).drop(columns="patient")
        X["image"] = [str(directory / image_path) for image_path in X["image"]]
        y = X.pop("mpap")

        estimator = barocard.TIPRegressor(epochs=1)
        options = ["--target=mpap", "--image=image", "--epochs=1", "--out", directory / "model"]
        train = Job(partial(estimator.fit, X, y), ["train", path, *options])
        print_row("train PLR, one epoch a stage", len(X), *time_job(train))

        predict = Job(partial(estimator.model_.predict, X), ["predict", directory / "model", path])
        print_row("predict PLR", len(X), *time_job(predict))


def million():
    """Score a million rows in memory, compared with EBM and optbinning."""
    sample = draw_sample(1_000_000)
    estimator, _ = train_reference_model()
    card = estimator.card_

    print_header("Job", "Time")
    print_row("`RegScore.predict`", time_function(estimator.predict, sample.table))
    print_row(
        "`load(...).predict`, with all its columns", time_function(card.predict, sample.table)
    )

    peer_seconds = run_peer_job(
        "ebm", "time_scoring", file=str(sample.path), target=TARGET, columns=card.columns
    )
    for name, seconds in peer_seconds.items():
        print_row(f"{name}, on the card's features only", f"{seconds:.2g} s")


def write_resampled_csv(
    path: Path, row_count: int, columns: list[str] | None, is_distinct: bool
) -> None:
    """Write `row_count` rows by repeating the lines of a sample, which is faster than pandas.

    `predict` formats equal predictions once. With `is_distinct`, each column is drawn separately,
    so that no row repeats within a chunk.
    """
    table = draw_sample(TRAINING_ROW_COUNT).table
    if is_distinct:
        rng = np.random.default_rng(0)
        table = pd.DataFrame({name: rng.choice(cells, 100_000) for name, cells in table.items()})
    header, *lines = table.to_csv(index=False, columns=columns).splitlines(keepends=True)
    with path.open("w") as file:
        file.write(header)
        file.writelines(lines[index % len(lines)] for index in range(row_count))


def streaming():
    """Time `barocard predict` from CSV to CSV, alternating with pyarrow's copy of its input."""
    estimator, card_directory = train_reference_model()
    input_path = WORK_DIRECTORY / "input.csv"
    predict_command = [BAROCARD, "predict", card_directory, input_path, "--out", OUTPUT_CSV]
    copy_command = [sys.executable, "-c", PYARROW_COPY_SCRIPT, input_path, OUTPUT_CSV]
    inputs = [
        ("all", 500_000, None, False),
        ("all", 2_000_000, None, False),
        ("all, distinct rows", 2_000_000, None, True),
        ("the card's", 2_000_000, estimator.card_.columns, False),
        ("the card's, distinct rows", 2_000_000, estimator.card_.columns, True),
    ]

    print_header("Columns", "Rows", "`barocard predict`", "pyarrow", "Wall ratio", "CPU ratio")
    for label, row_count, columns, is_distinct in inputs:
        write_resampled_csv(input_path, row_count, columns, is_distinct)
        runs = [
            (time_command(*predict_command), time_command(*copy_command))
            for _ in range(REPEAT_COUNT)
        ]
        predict_runs, copy_runs = zip(*runs, strict=True)
        wall_ratio = median(predict.wall_seconds / copy.wall_seconds for predict, copy in runs)
        cpu_ratio = median(predict.cpu_seconds / copy.cpu_seconds for predict, copy in runs)
        fastest_runs = [str(min(predict_runs)), str(min(copy_runs))]
        print_row(label, f"{row_count:,}", *fastest_runs, f"{wall_ratio:.2f}", f"{cpu_ratio:.2f}")


def scale():
    """Time a default fit of 100 normal features, in a process that also holds the table."""
    print_header("Rows", "Time, memory")
    for row_count in (10_000, 100_000, 1_000_000):
        usage = time_command(sys.executable, "-c", WIDE_FIT_SCRIPT, row_count)
        print_row(f"{row_count:,}", str(usage))


if __name__ == "__main__":
    run_studies(tables, images, million, streaming, scale)
