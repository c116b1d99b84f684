"""Plan the resamples of a cohort, and train a card on each, in parallel processes."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from io import StringIO
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from barocard_scoring.errors import BarocardError
from barocard_scoring.models.base import Scores
from barocard_scoring.models.card import Card
from barocard_scoring.utils.progress import track_progress
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import MIN_ROWS, Cohort
from barocard_training.data.folds import assign_folds
from barocard_training.evaluation.sample import PredictionSample
from barocard_training.methods import fit_cards
from barocard_training.statistics.metrics import to_log_odds

type Indices = NDArray[np.intp]


class Resample(NamedTuple):
    """The cohort rows to train on, with any repeats, and the rows to predict."""

    train_indices: Indices
    test_indices: Indices


class ResampleResult(NamedTuple):
    """The card trained on one resample, and its predictions of that resample's test rows."""

    feature_names: frozenset[str]
    rule_count: int
    test_indices: Indices
    scores: Scores


class ResampleFailure(NamedTuple):
    """Why training failed on one resample, such as one without any event."""

    reason: str


def plan_cross_validation(
    cohort: Cohort, fold_count: int, repeat_count: int, rng: np.random.Generator
) -> Iterator[Resample]:
    """Yield the folds of repeated cross-validation, stratified by target and split by patient."""
    for seed in rng.integers(2**63, size=repeat_count).tolist():
        folds = assign_folds(cohort.y, cohort.groups, seed, fold_count)
        for fold in range(fold_count):
            yield Resample(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))


def plan_bootstrap(
    cohort: Cohort, resample_count: int, test_indices: Indices, rng: np.random.Generator
) -> Iterator[Resample]:
    """Yield samples of patients drawn with replacement, each to predict the same rows."""
    clusters = cohort.group_indices
    cluster_count = cohort.count_groups()
    for _ in range(resample_count):
        drawn = rng.integers(cluster_count, size=cluster_count)
        row_multiplicities = np.bincount(drawn, minlength=cluster_count)[clusters]
        yield Resample(np.arange(len(clusters)).repeat(row_multiplicities), test_indices)


def plan_site_holdout(cohort: Cohort, is_at_site: NDArray[np.bool_]) -> Resample:
    """Hold out one site. Its patients' visits to other sites are not trained on either."""
    clusters = cohort.group_indices
    is_site_patient = np.isin(clusters, clusters[is_at_site])
    return Resample(np.flatnonzero(~is_site_patient), np.flatnonzero(is_at_site))


def run_resamples(
    cohort: Cohort,
    config: TrainingConfig,
    resamples: Iterator[Resample],
    resample_count: int,
    process_count: int,
) -> list[ResampleResult | ResampleFailure]:
    """Train on each resample. The results keep their order, whatever `process_count` is."""
    # With explicit groups, the copies of a bootstrapped row share a fold of the inner
    # cross-validation. Otherwise it would reward memorising them.
    cohort = replace(cohort, groups=cohort.group_indices)
    # max_nbytes=None stops joblib from writing patient values to memory-mapped temporary files.
    parallel = Parallel(process_count, return_as="generator", max_nbytes=None)
    results = parallel(delayed(_run_resample)(cohort, config, resample) for resample in resamples)
    return list(track_progress(results, "training on resamples", resample_count))


def _run_resample(
    cohort: Cohort, config: TrainingConfig, resample: Resample
) -> ResampleResult | ResampleFailure:
    training = cohort.select_rows(resample.train_indices)
    if len(training.y) < MIN_ROWS or training.count_groups() < 2:  # as when one site has most rows
        return ResampleFailure(f"under {MIN_ROWS} rows, or one patient only, remain to train on")
    try:
        # The reference training has already shown its warnings and progress bars.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            card = fit_cards(training, config)[0]
    except BarocardError as error:
        return ResampleFailure(str(error))
    return ResampleResult(
        feature_names=frozenset(feature.name for feature in card.features),
        rule_count=len(card.rules),
        test_indices=resample.test_indices,
        scores=predict_comparably(card, cohort.select_rows(resample.test_indices)),
    )


def predict_comparably(card: Card, cohort: Cohort) -> Scores:
    """Score a cohort. A risk score's points become log-odds, which every card shares as a scale."""
    scores = card.score(cohort.get_feature_values(card.features))[1]
    if card.link_function.estimates_target:
        return scores
    return scores._replace(estimate=to_log_odds(scores.probability))


def pool_predictions(cohort: Cohort, results: Sequence[ResampleResult]) -> PredictionSample:
    """Concatenate the held-out predictions that have an estimate."""
    indices = np.concatenate([result.test_indices for result in results])
    scores = Scores(*np.hstack([result.scores for result in results]))
    clusters = cohort.group_indices
    sample = PredictionSample(scores, cohort.y[indices], cohort.rows[indices], clusters[indices])
    return sample.select(~np.isnan(scores.estimate))
