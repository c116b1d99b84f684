"""Cross-validate cards and standard learners on the same folds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from barocard_scoring.errors import BarocardError, ModelError, TableError
from barocard_scoring.models.flag import Flag
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import FOLD_COUNT
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import SchemaLike, TrainingInput, read_schema
from barocard_training.evaluation.presentation.printable import PrintableComparison
from barocard_training.evaluation.resampling import plan_folds, run_resamples
from barocard_training.method_table import METHODS as METHOD_TABLE
from barocard_training.methods import choose_default_method, fit_cards, make_config
from barocard_training.outcomes import get_outcome
from barocard_training.outcomes.base import Outcome
from barocard_training.statistics.sample import PredictionSample

METHODS = ("regscore", "riskscore", "ics", "survival", "ordinal")
REGSCORE_SIZES = (5, 20, 50)
POCKET_SCORE_SIZES = (5, 10)
MAX_FOLD_COUNT = 100


class _FoldResult(NamedTuple):
    outcome: Outcome
    metrics: dict[str, dict[str, float]]
    """The metrics of each model, by its name."""


def compare(
    X: pd.DataFrame,
    y: Any,
    groups: Any = None,
    *,
    method: str | None = None,
    rules: Sequence[int] | None = None,
    flag: str | None = None,
    time: str | None = None,
    horizons: Sequence[float] | None = None,
    positive: str | None = None,
    censored: str | None = None,
    ignore: Sequence[str] = (),
    schema: SchemaLike = None,
    folds: int = FOLD_COUNT,
    seed: int = 0,
) -> PrintableComparison:
    """Cross-validate cards beside a linear model, a tree, a forest, boosting and a constant.

    Parameters
    ----------
    X : DataFrame
        The candidate features.
    y : array-like of shape (rows,), or str
        The target, or the name of its column in `X`. With a name, `groups` is a name too, and the
        table is checked as by `train`.
    groups : array-like of shape (rows,), str or False, optional
        Each row's patient. No patient is split between folds. By default, an identifier among
        the columns of `X` is detected, as in training. False declines that.
    method : {"regscore", "riskscore", "ics", "survival", "ordinal"}, optional
        "regscore" compares estimates. "riskscore" and "ics" compare risk scores of both methods.
        By default, risk scores are compared for two classes, and survival scores with `time`.
    rules : sequence of int, optional
        The sizes of the cards: by default 5, 20 and 50 for RegScore, and 5 and 10 otherwise.
    flag : str, optional
        A condition on a numeric target, such as ">20".
    time, horizons, positive, censored : optional
        As in `train`. `time` is a column of `X`. The risks are measured at the first horizon.
    ignore : sequence of str, optional
        Columns of `X` to leave out.
    schema : Schema, dict or path, optional
        Declarations of the columns.
    folds : int, default=5
        The number of folds, from 2 to 100.
    seed : int
        The seed of the folds and of every model.

    Returns
    -------
    Comparison
        The metrics in each fold, their means, and paired tests.

    Examples
    --------
    >>> compare(table.drop(columns="mpap"), table["mpap"], rules=[5]).means  # doctest: +SKIP
    """
    if method not in (None, *METHODS):
        raise ModelError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    if not 2 <= folds <= MAX_FOLD_COUNT:
        raise ModelError(f"folds must be in [2, {MAX_FOLD_COUNT}], got {folds}")
    if rules is not None and not len(rules):
        raise ModelError("rules must hold at least one card size")

    if isinstance(y, str):
        training_input = TrainingInput(X, y, groups, read_schema(schema))
    else:
        training_input = TrainingInput.from_arrays(X, y, groups, schema)
    # Risk scores rank alike whichever class is positive.
    training_input = replace(training_input, ignore=ignore, sorts_classes=time is None)
    options = {
        "flag": flag,
        "time": time,
        "horizons": horizons,
        "positive": positive,
        "censored": censored,
    }
    settings = {name: value for name, value in options.items() if value is not None}
    method = method or ("regscore" if flag else choose_default_method(training_input, settings))
    configs = _make_card_configs(method, rules, settings | {"seed": seed})
    cohort = prepare_cohort(training_input, next(iter(configs.values())).cohort_requirements)

    plan = list(plan_folds(cohort, folds, seed))
    task = partial(_measure_fold, configs, Flag.parse(flag) if flag else None, seed)
    frames = {}
    for fold, result in enumerate(run_resamples(task, cohort, plan, len(plan))):
        if isinstance(result, BarocardError):
            raise TableError(str(result))
        outcome = result.outcome
        frames[fold] = pd.DataFrame.from_dict(result.metrics, orient="index")

    frame = pd.concat(frames).swaplevel().loc[list(frames[0].index)]
    frame = frame[[name for name in ("rules", *outcome.compared_metrics) if name in frame]]
    return PrintableComparison(frame, list(configs), outcome, len(cohort.y), cohort.group)


def _make_card_configs(
    method: str, sizes: Sequence[int] | None, settings: dict[str, Any]
) -> dict[str, TrainingConfig]:
    method = "riskscore" if method == "ics" else method
    if method == "regscore":  # its estimates are flagged at the threshold itself
        settings = {name: value for name, value in settings.items() if name != "flag"}
    label = METHOD_TABLE[method].estimator.partition(":")[2]
    if sizes is None:
        sizes = REGSCORE_SIZES if method == "regscore" else POCKET_SCORE_SIZES
    configs = {
        f"{label}, {size} rules": make_config(method, settings | {"n_rules": size})
        for size in sizes
    }
    if method == "riskscore":
        configs["ICS"] = make_config("ics", settings | {"max_order": 1})
        configs["ICS*"] = make_config("ics", settings)
    return configs


def _measure_fold(
    configs: dict[str, TrainingConfig], flag: Flag | None, seed: int, train: Cohort, test: Cohort
) -> _FoldResult:
    """Train every card and every standard learner on `train`, and measure each on `test`."""
    if train.count_groups() < 2:
        raise TableError("a comparison needs at least three groups")
    metrics = {}
    for name, config in configs.items():
        card = fit_cards(train, config)[0]
        if flag and not card.flag:  # as in the RegScore paper, estimates flag at the threshold
            card = card.model_copy(update={"flag": flag})
        outcome = get_outcome(card)
        # The learners decide every row, so an unknown value gives the card no range either.
        totals = card.estimate(test.get_feature_values(card.features))
        sample = outcome.build_sample(card.compute_scores_from_estimates(totals, 12), test)
        metrics[name] = _measure_sample(outcome, sample) | {"rules": len(card.rules)}
    for name, scores in outcome.predict_baselines(train, test, seed):
        metrics[name] = _measure_sample(outcome, replace(sample, scores=scores))
    return _FoldResult(outcome, metrics)


def _measure_sample(outcome: Outcome, sample: PredictionSample) -> dict[str, float]:
    return outcome.build_metrics(sample.join_patients()).compute_values()
