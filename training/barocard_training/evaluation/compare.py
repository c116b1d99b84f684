"""Cross-validate cards and standard learners on the same folds."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import Scores
from barocard_scoring.models.flag import Flag
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.progress import track_progress
from barocard_training.classification import SECOND_CLASS_FLAG
from barocard_training.config import TrainingConfig
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import FOLD_COUNT, assign_folds
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import SchemaLike, TrainingInput, read_schema
from barocard_training.evaluation.baselines import make_baselines
from barocard_training.evaluation.comparison_result import COLUMN_LABELS, Comparison
from barocard_training.methods import fit_cards, make_config
from barocard_training.statistics.metrics import WeightedMetrics

METHODS = ("regscore", "riskscore", "ics")
REGSCORE_SIZES = (5, 20, 50)
RISKSCORE_SIZES = (5, 10)
MAX_FOLD_COUNT = 100
NULL_MODEL = "no model"


class _FoldPrediction(NamedTuple):
    model_name: str
    scores: Scores
    rule_count: float = nan


def compare(
    X: pd.DataFrame,
    y: Any,
    groups: Any = None,
    *,
    method: str | None = None,
    rules: Sequence[int] | None = None,
    flag: str | None = None,
    ignore: Sequence[str] = (),
    schema: SchemaLike = None,
    folds: int = FOLD_COUNT,
    seed: int = 0,
) -> Comparison:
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
    method : {"regscore", "riskscore", "ics"}, optional
        "regscore" compares estimates. Either of the others compares risk scores of both methods.
        By default, risk scores are compared for a target with two classes.
    rules : sequence of int, optional
        The sizes of the cards: by default 5, 20 and 50 for RegScore, and 5 and 10 for RiskScore.
    flag : str, optional
        A condition on a numeric target, such as ">20".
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
        training_input = TrainingInput(X, y, groups, read_schema(schema), ignore=ignore)
    else:
        training_input = replace(TrainingInput.from_arrays(X, y, groups, schema), ignore=ignore)
    classify = method != "regscore" if method else not flag and training_input.has_two_classes
    configs = _make_card_configs(classify, rules, flag, seed)
    cohort = prepare_cohort(training_input, next(iter(configs.values())).cohort_requirements)
    condition = Flag.parse(flag) if flag else None
    if classify and not condition:
        condition = SECOND_CLASS_FLAG

    fold_indices = assign_folds(cohort.y, cohort.groups, seed, folds)
    fold_count = int(fold_indices.max()) + 1
    results: dict[str, list[dict[str, float]]] = defaultdict(list)
    for fold in track_progress(range(fold_count), "comparing folds"):
        train = cohort.select_rows(fold_indices != fold)
        test = cohort.select_rows(fold_indices == fold)
        if train.count_groups() < 2:
            raise TableError("a comparison needs at least three groups")
        predict = _predict_risks if classify else _predict_estimates
        with warnings.catch_warnings(action="ignore"):
            for prediction in predict(train, test, configs, condition, seed):
                metrics = _compute_metrics(prediction, test.y, classify, condition)
                results[prediction.model_name].append(metrics)

    frame = pd.concat({name: pd.DataFrame(rows) for name, rows in results.items()})
    frame = frame[[name for name in COLUMN_LABELS if name in frame]]
    heading = cohort.target.name + (" [synthetic data]" if cohort.schema.synthetic else "")
    notes = _describe_comparison(cohort, fold_count, classify, condition)
    return Comparison(frame, list(configs), heading, notes)


def _make_card_configs(
    classify: bool, sizes: Sequence[int] | None, flag: str | None, seed: int
) -> dict[str, TrainingConfig]:
    if not classify:
        return {
            f"RegScore, {size} rules": make_config("regscore", {"n_rules": size, "seed": seed})
            for size in (REGSCORE_SIZES if sizes is None else sizes)
        }
    settings = {"flag": flag, "seed": seed}
    risk_scores = {
        f"RiskScore, {size} rules": make_config("riskscore", settings | {"n_rules": size})
        for size in (RISKSCORE_SIZES if sizes is None else sizes)
    }
    return risk_scores | {
        "ICS": make_config("ics", settings | {"max_order": 1}),
        "ICS*": make_config("ics", settings),
    }


def _predict_estimates(
    train: Cohort, test: Cohort, configs: dict[str, TrainingConfig], flag: Flag | None, seed: int
) -> Iterator[_FoldPrediction]:
    """Yield each model's estimates. As in the RegScore paper, all flag at the threshold."""

    def make_scores(estimates: FloatArray) -> Scores:
        return _make_scores(estimates, flag.evaluate_condition(estimates) if flag else nan, nan)

    for name, config in configs.items():
        card = fit_cards(train, config)[0]
        estimates = card.estimate(test.get_feature_values(card.features))
        yield _FoldPrediction(name, make_scores(estimates), len(card.rules))
    for name, learner in make_baselines(train, False, seed).items():
        learner.fit(_to_matrix(train), train.y)
        yield _FoldPrediction(name, make_scores(learner.predict(_to_matrix(test))))
    # The median minimises the absolute error, and is on the side of the majority outcome.
    yield _FoldPrediction(NULL_MODEL, make_scores(np.full(len(test.y), np.median(train.y))))


def _predict_risks(
    train: Cohort, test: Cohort, configs: dict[str, TrainingConfig], flag: Flag | None, seed: int
) -> Iterator[_FoldPrediction]:
    """Yield each model's risks, and its flags at its own cutoff."""
    for name, config in configs.items():
        card = fit_cards(train, config)[0]
        assert card.risk_curve
        assert card.decision
        totals = card.estimate(test.get_feature_values(card.features))
        risks = card.risk_curve.predict_probability(totals)
        scores = _make_scores(risks, totals >= card.decision.cutoff, risks)
        yield _FoldPrediction(name, scores, len(card.rules))

    assert flag
    cases = flag.evaluate_condition(train.y)
    prevalence = cases.mean()
    for name, learner in make_baselines(train, True, seed).items():
        risks = learner.fit(_to_matrix(train), cases).predict_proba(_to_matrix(test))[:, 1]
        # For calibrated risks, this cutoff maximises sensitivity + specificity, as a card's does.
        yield _FoldPrediction(name, _make_scores(risks, risks >= prevalence, risks))
    risks = np.full(len(test.y), prevalence)
    yield _FoldPrediction(NULL_MODEL, _make_scores(risks, risks > 0.5, risks))


def _to_matrix(cohort: Cohort) -> FloatArray:
    return cohort.get_feature_values(cohort.features).T


def _make_scores(estimates: FloatArray, flags: Any, risks: Any) -> Scores:
    missing = np.full(len(estimates), nan)
    return Scores(
        estimate=estimates,
        low=missing,
        high=missing,
        range_low=missing,
        range_high=missing,
        flag=np.full(len(estimates), flags, float),
        probability=np.full(len(estimates), risks, float),
    )


def _compute_metrics(
    prediction: _FoldPrediction, y: FloatArray, classify: bool, flag: Flag | None
) -> dict[str, float]:
    metrics = WeightedMetrics(
        prediction.scores,
        None if classify else y,
        flag.evaluate_condition(y) if flag else None,
        higher_is_positive=classify or not flag or flag.is_greater_than,
    )
    return metrics() | {"rules": prediction.rule_count}


def _describe_comparison(
    cohort: Cohort, fold_count: int, classify: bool, flag: Flag | None
) -> list[str]:
    split = f"split by {cohort.group}" if cohort.group else "with each row as its own patient"
    notes = [
        f"Means ± standard deviations over {fold_count} folds of {len(cohort.y):,} rows, {split}.",
        "p is from a paired t-test over the folds, corrected for their overlap but not for the "
        "number of comparisons.",
    ]
    if classify:
        return [
            *notes,
            "Slope is the calibration slope, ideally 1. Each card flags at its own cutoff, and "
            f"each learner at a risk equal to the prevalence. '{NULL_MODEL}' predicts the "
            "prevalence and the majority class.",
        ]
    flag_notes = ["Every model flags at the threshold itself."] if flag else []
    return [*notes, f"'{NULL_MODEL}' predicts the median.", *flag_notes]
