"""Repeat a card's whole training on resamples of a table."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from time import perf_counter

import numpy as np
import pandas as pd

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.settings import CPU_COUNT
from barocard_training.data.groups import GroupChoice
from barocard_training.data.training_input import SchemaLike
from barocard_training.evaluation.result import Evaluation, EvaluationKind
from barocard_training.evaluation.subgroups import RowMasks, expand_masks, find_subgroups
from barocard_training.evaluation.validation.inputs import (
    ValidationInput,
    find_sites,
    prepare_validation,
)
from barocard_training.evaluation.validation.resampling import (
    ResampleFailure,
    ResampleResult,
    plan_bootstrap,
    plan_cross_validation,
    plan_site_holdout,
    pool_predictions,
    predict_comparably,
    run_resamples,
)
from barocard_training.evaluation.validation.result import Validation
from barocard_training.evaluation.validation.sample_size import estimate_sample_size
from barocard_training.evaluation.validation.stability import measure_stability
from barocard_training.methods import fit_cards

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
    group: GroupChoice = None,
    site: str | None = None,
    by: Sequence[str] = (),
    ignore: Sequence[str] = (),
    schema: SchemaLike = None,
    resamples: int = DEFAULT_RESAMPLES,
    n_jobs: int | None = None,
    seed: int = 0,
) -> Validation:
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
    group : str or False, optional
        The column that identifies each row's patient. By default, the column that training
        grouped by, or else a detected identifier. False treats every row as another patient.
    site : str, optional
        A column of sites. Each is left out of training in turn. It is never a feature.
    by : sequence of str
        Columns that define subgroups of the nested metrics.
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
        If `model` is not a card, or the table cannot be trained on.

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

    by, ignore = ([names] if isinstance(names, str) else names for names in (by, ignore))
    inputs = prepare_validation(model, table, target, group, site, ignore, schema)
    cohort = inputs.cohort
    patient_count = cohort.count_groups()
    if patient_count < MIN_PATIENT_COUNT:
        raise TableError(
            f"validate needs at least {MIN_PATIENT_COUNT} patients, got {patient_count}"
        )
    subgroup_masks = find_subgroups(model, table, by, cohort.rows)
    site_masks = find_sites(table, site, cohort) if site else {}

    # This also compiles the solver, so that every worker loads it from the cache.
    start_time = perf_counter()
    card = fit_cards(cohort, inputs.config)[0]
    card = card.with_origin(model.origin) if model.origin else card
    is_short = (perf_counter() - start_time) * resamples < MIN_PARALLEL_SECONDS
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
    results = run_resamples(cohort, inputs.config, plan, resamples + len(site_masks), process_count)

    nested = _build_evaluation(
        card, "nested", inputs, results[:first_bootstrap], subgroup_masks, seed
    )
    sites = None
    if site_masks:
        masks = expand_masks(site_masks, cohort.rows, len(table))
        sites = _build_evaluation(card, "sites", inputs, results[resamples:], masks, seed)
    stability_cohort = cohort.select_rows(stability_indices)
    stability = measure_stability(
        card,
        predict_comparably(card, stability_cohort),
        pd.Index(stability_cohort.rows),
        _drop_failures(results[first_bootstrap:resamples]),
        candidate_names=[feature.name for feature in cohort.features],
        card_feature_names=[feature.name for feature in model.features],
    )
    failures = Counter(result.reason for result in results if isinstance(result, ResampleFailure))
    return Validation(
        model=model,
        nested=nested,
        stability=stability,
        sample_size=estimate_sample_size(cohort, nested),
        sites=sites,
        fold_count=fold_count,
        repeat_count=repeat_count,
        failure_reasons=dict(failures),
    )


def _drop_failures(results: Sequence[ResampleResult | ResampleFailure]) -> list[ResampleResult]:
    """Return the successful results. With most of them missing, the rest would mislead."""
    successes = [result for result in results if isinstance(result, ResampleResult)]
    if 2 * len(successes) < len(results):
        reason = next(result.reason for result in results if isinstance(result, ResampleFailure))
        failure_count = len(results) - len(successes)
        raise TableError(
            f"training failed on {failure_count} of {len(results)} resamples: {reason}"
        )
    return successes


def _build_evaluation(
    card: Card,
    kind: EvaluationKind,
    inputs: ValidationInput,
    results: Sequence[ResampleResult | ResampleFailure],
    subgroup_masks: RowMasks,
    seed: int,
) -> Evaluation:
    cohort = inputs.cohort
    sample = pool_predictions(cohort, _drop_failures(results))
    used_count = len(np.unique(sample.row_indices))
    row_counts = {
        "used": used_count,
        "refused": sum(inputs.rejection_reasons.values()),
        "without_target": inputs.unlabeled_count,
        "without_estimate": len(cohort.y) - used_count,
    }
    return Evaluation(
        model=card,
        kind=kind,
        sample=sample,
        rows=row_counts,
        groups=None if cohort.groups is None else len(np.unique(sample.clusters)),
        seed=seed,
        subgroup_masks=subgroup_masks,
        rejection_reasons=inputs.rejection_reasons,
    )
