"""Repeat a card's whole training on resamples of a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from time import perf_counter

import numpy as np
import pandas as pd

from barocard_scoring.errors import BarocardError, ModelError, TableError
from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.models.risk import Band
from barocard_scoring.settings import CPU_COUNT
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import MIN_ROWS, Cohort
from barocard_training.data.groups import GroupChoice
from barocard_training.data.labeled_rows import rename_time_column
from barocard_training.data.training_input import SchemaLike
from barocard_training.evaluation.distributions import is_training_table
from barocard_training.evaluation.labeled_predictions import LabeledPredictions, predict_scores
from barocard_training.evaluation.paired import check_comparable, compare_paired
from barocard_training.evaluation.presentation.printable import (
    PrintableEvaluation,
    PrintableValidation,
)
from barocard_training.evaluation.resampling import (
    plan_bootstrap,
    plan_cross_validation,
    plan_site_holdout,
    run_resamples,
)
from barocard_training.evaluation.results import EvaluationKind
from barocard_training.evaluation.stability import TrainedCard, measure_stability
from barocard_training.evaluation.subgroups import RowMasks, expand_masks, find_subgroups
from barocard_training.evaluation.validation_input import (
    ValidationInput,
    check_retrainable,
    check_unedited,
    find_sites,
    prepare_validation,
)
from barocard_training.methods import fit_cards
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.sample import PredictionSample

DEFAULT_RESAMPLES = 200
MIN_RESAMPLES = 10
MAX_RESAMPLES = 10_000
MAX_FOLD_COUNT = 10
MIN_PATIENT_COUNT = 20
MAX_STABILITY_ROWS = 5000
MIN_PARALLEL_SECONDS = 5  # a shorter job ends before worker processes have paid for their start


def validate(
    model: Model,
    table: pd.DataFrame,
    *,
    target: str | None = None,
    time: str | None = None,
    group: GroupChoice = None,
    site: str | None = None,
    by: Sequence[str] = (),
    against: Model | None = None,
    ignore: Sequence[str] = (),
    schema: SchemaLike = None,
    resamples: int = DEFAULT_RESAMPLES,
    n_jobs: int | None = None,
    seed: int = 0,
) -> PrintableValidation:
    """Repeat a card's whole training on resamples of a table.

    Half of the resamples are the folds of repeated 10-fold cross-validation, which give nested
    estimates of the metrics. The others are bootstrap samples, which show how stable the card is.
    One design cannot do both: folds overlap too much to show instability, and a bootstrap sample
    omits over a third of the patients, which understates performance.

    Parameters
    ----------
    model : Card
        The card whose method, settings and candidate features are used.
    table : DataFrame
        The candidate features and the target: normally the training table. Rows that the card
        rejects are counted and left out.
    target : str, optional
        The column of measurements, if its name differs from the card's target.
    time : str, optional
        The column of follow-up times, if it is not named as in the model.
    group : str or False, optional
        The column that identifies each row's patient. By default, the column that training
        grouped by, or else a detected identifier. False treats every row as another patient.
    site : str, optional
        A column of sites. Each is left out of training in turn. It is never a feature.
    by : sequence of str
        Columns that define subgroups of the nested metrics.
    against : Card or ImageModel, optional
        A fixed model, such as the score in use. Its predictions are compared with the nested
        ones on the same patients.
    ignore : sequence of str
        Columns that must not be candidates.
    schema : Schema, dict or path, optional
        Declarations of the candidates that are not on the card. By default, the training's.
    resamples : int, default=200
        The number of trainings, from 10 to 10,000. Each site adds one.
    n_jobs : int, optional
        The number of processes. By default, one for each CPU. It does not change the result.
    seed : int
        The seed of the resampling. Training keeps the card's seed.

    Returns
    -------
    Validation
        The nested metrics, the stability, the required sample size and any sites.

    Raises
    ------
    BarocardError
        If `model` is not a card as training left it, or the table cannot be trained on.

    Examples
    --------
    >>> result = validate(card, table, site="hospital")  # doctest: +SKIP
    >>> result.figures.loc["auc"], result.stability.unstable_features  # doctest: +SKIP
    """
    if not isinstance(model, Card):
        raise ModelError(
            "validate repeats the training of a card: for an image model, use evaluate"
        )
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise ModelError(
            f"resamples must be in [{MIN_RESAMPLES}, {MAX_RESAMPLES}], got {resamples}"
        )
    if n_jobs is not None and n_jobs < 1:
        raise ModelError(f"n_jobs must be >= 1, got {n_jobs}")

    check_retrainable(model)

    by, ignore = ([names] if isinstance(names, str) else names for names in (by, ignore))
    table = rename_time_column(model, table, time)
    inputs = prepare_validation(model, table, target, group, site, ignore, schema)
    cohort = inputs.cohort
    patient_count = cohort.count_groups()
    if patient_count < MIN_PATIENT_COUNT:
        raise TableError(
            f"validate needs at least {MIN_PATIENT_COUNT} patients, got {patient_count}"
        )
    subgroup_masks = find_subgroups(model, table, by, cohort.rows)
    site_masks = find_sites(table, site, cohort) if site else {}

    if against is not None:  # a bad table or model should fail before the resamples run
        check_comparable(model, against)
        other_scores, _ = predict_scores(against, table)

    # This also compiles the solver, so that every worker loads it from the cache.
    start_time = perf_counter()
    card = fit_cards(cohort, inputs.config)[0]
    card = card.with_origin(model.origin) if model.origin else card
    is_short = (perf_counter() - start_time) * resamples < MIN_PARALLEL_SECONDS
    reproduces_model = (card.baseline, card.terms, card.flag) == (
        model.baseline,
        model.terms,
        model.flag,
    )
    if not reproduces_model:
        check_unedited(model)
    process_count = n_jobs or (1 if is_short else min(CPU_COUNT, resamples))

    fold_count = min(MAX_FOLD_COUNT, resamples // 2)
    repeat_count = resamples // 2 // fold_count
    first_bootstrap = fold_count * repeat_count
    rng = np.random.default_rng(seed)
    stability_indices = np.sort(rng.permutation(len(cohort.y))[:MAX_STABILITY_ROWS])
    plan = chain(
        plan_cross_validation(cohort, fold_count, repeat_count, rng),
        plan_bootstrap(cohort, resamples - first_bootstrap, stability_indices, rng),
        (plan_site_holdout(cohort, mask) for mask in site_masks.values()),
    )
    # With explicit groups, the copies of a bootstrapped row share a fold of the inner
    # cross-validation. Otherwise it would reward memorizing them.
    results = run_resamples(
        partial(_train_card, inputs.config),
        replace(cohort, groups=cohort.group_indices),
        plan,
        resamples + len(site_masks),
        process_count,
    )

    nested = _pool_folds(card, "nested", inputs, results[:first_bootstrap], subgroup_masks, seed)
    if reproduces_model:
        nested = replace(nested, bands=_rescale_bands(model.bands, nested.outcome))
    if against is not None:
        is_apparent = is_training_table(against, table.iloc[cohort.rows], cohort.y)
        comparison = compare_paired(
            nested.outcome, nested.sample, against, other_scores, is_apparent, seed
        )
        nested = replace(nested, against=comparison)
    sites = None
    if site_masks:
        masks = expand_masks(site_masks, cohort.rows, len(table))
        sites = _pool_folds(card, "sites", inputs, results[resamples:], masks, seed)
    replicates = _drop_failures(results[first_bootstrap:resamples])
    failures = Counter(str(result) for result in results if isinstance(result, BarocardError))
    return PrintableValidation(
        model=model,
        nested=nested,
        stability=measure_stability(model, card, cohort.select_rows(stability_indices), replicates),
        sample_size=nested.outcome.compute_sample_size(cohort, nested.figures),
        sites=sites,
        reproduces_model=reproduces_model,
        fold_count=fold_count,
        repeat_count=repeat_count,
        failure_reasons=dict(failures),
    )


def _rescale_bands(bands: Sequence[Band], outcome: Outcome) -> list[Band]:
    """Convert `bands` to the scale that the cards of all folds share."""
    maxima = outcome.to_common_scale(np.array([band.max for band in bands[:-1]], float)).tolist()
    if maxima != sorted(set(maxima)):  # a flat risk cannot tell the bands apart
        return []
    return [band.model_copy(update={"max": limit}) for band, limit in zip_longest(bands, maxima)]


def _train_card(config: TrainingConfig, train: Cohort, test: Cohort) -> TrainedCard:
    if len(train.y) < MIN_ROWS or train.count_groups() < 2:  # as when one site has most rows
        raise TableError(f"under {MIN_ROWS} rows, or one patient only, remain to train on")
    return TrainedCard.from_card(fit_cards(train, config)[0], test)


def _drop_failures(results: Sequence[TrainedCard | BarocardError]) -> list[TrainedCard]:
    """Return the successful results. With most of them missing, the rest would mislead."""
    errors = [result for result in results if isinstance(result, BarocardError)]
    if 2 * len(errors) > len(results):
        raise TableError(
            f"training failed on {len(errors)} of {len(results)} resamples: {errors[0]}"
        )
    return [result for result in results if isinstance(result, TrainedCard)]


def _pool_folds(
    card: Card,
    kind: EvaluationKind,
    inputs: ValidationInput,
    results: Sequence[TrainedCard | BarocardError],
    subgroup_masks: RowMasks,
    seed: int,
) -> PrintableEvaluation:
    """Pool the held-out predictions of `results`, as an evaluation of `card`."""
    cohort = inputs.cohort
    sample = PredictionSample.concatenate([result.sample for result in _drop_failures(results)])
    # Each fold numbers its own patients, so take their numbers from the whole cohort.
    patients = cohort.group_indices[cohort.rows.searchsorted(sample.row_indices)]
    predictions = LabeledPredictions(
        replace(sample, patients=patients), inputs.rejection_reasons, inputs.unlabeled_count
    )
    is_grouped = cohort.groups is not None
    return PrintableEvaluation(card, kind, predictions, is_grouped, seed, subgroup_masks)
