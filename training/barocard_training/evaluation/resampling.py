"""Plan the resamples of a cohort, and run a task on each, in parallel processes."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stderr
from io import StringIO
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from barocard_scoring.errors import BarocardError
from barocard_scoring.utils.progress import track_progress
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import assign_folds
from barocard_training.statistics.bootstrap import Clusters

type Indices = NDArray[np.intp]


class Resample(NamedTuple):
    """The cohort rows to train on, with any repeats, and the rows to predict."""

    train_indices: Indices
    test_indices: Indices


def plan_folds(cohort: Cohort, fold_count: int, seed: int) -> Iterator[Resample]:
    """Yield the folds of a cross-validation, stratified by target and split by patient."""
    folds = assign_folds(cohort.y, cohort.groups, seed, fold_count)
    for fold in range(folds.max() + 1):
        yield Resample(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))


def plan_cross_validation(
    cohort: Cohort, fold_count: int, repeat_count: int, rng: np.random.Generator
) -> Iterator[Resample]:
    """Yield the folds of repeated cross-validation."""
    for seed in rng.integers(2**63, size=repeat_count).tolist():
        yield from plan_folds(cohort, fold_count, seed)


def plan_bootstrap(
    cohort: Cohort, resample_count: int, test_indices: Indices, rng: np.random.Generator
) -> Iterator[Resample]:
    """Yield samples of patients drawn with replacement, each to predict the same rows."""
    patients = Clusters(cohort.group_indices, cohort.count_groups())
    for _ in range(resample_count):
        multiplicities = patients.draw_weights(1, rng)[patients.indices, 0].astype(int)
        yield Resample(np.arange(len(multiplicities)).repeat(multiplicities), test_indices)


def plan_site_holdout(cohort: Cohort, is_at_site: NDArray[np.bool_]) -> Resample:
    """Hold out one site. Its patients' visits to other sites are not trained on either."""
    patients = cohort.group_indices
    is_site_patient = np.isin(patients, patients[is_at_site])
    return Resample(np.flatnonzero(~is_site_patient), np.flatnonzero(is_at_site))


def run_resamples[T](
    task: Callable[[Cohort, Cohort], T],
    cohort: Cohort,
    resamples: Iterable[Resample],
    resample_count: int,
    process_count: int = 1,
) -> list[T | BarocardError]:
    """Call `task` with the training and the test rows of each resample.

    The results keep their order, whatever `process_count` is. Where training fails, as on a
    resample without any event, the result is the error.
    """
    # max_nbytes=None stops joblib from writing patient values to memory-mapped temporary files.
    parallel = Parallel(process_count, return_as="generator", max_nbytes=None)
    results = parallel(delayed(_run_task)(task, cohort, resample) for resample in resamples)
    return list(track_progress(results, "training on resamples", resample_count))


def _run_task[T](
    task: Callable[[Cohort, Cohort], T], cohort: Cohort, resample: Resample
) -> T | BarocardError:
    try:
        # Each resample would repeat the warnings and the progress bars of the whole table.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            return task(*map(cohort.select_rows, resample))
    except BarocardError as error:
        return BarocardError(str(error))  # without the traceback, which holds the rows
