"""RegScore over five folds of each table, beside the paper's method and other learners."""

from collections import defaultdict
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from barocard import RegScore
from barocard_scoring.models.flag import Flag
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.example.records import make_records
from barocard_training.search.beam_search import run_beam_search
from barocard_training.search.gram import build_normal_equations, make_complete_design
from common import Dataset, print_header, print_row, read_tables, run_peer_job, run_studies
from solver import L2, encode_one_hot

RULE_COUNTS = (5, 20, 50)
EBM_BAG_COUNT = 4  # its default of 14 would take longer
PAPER_BEAM_WIDTH = 10


class EncodedTable(NamedTuple):
    """A table as the peers take it, with level indices for categories."""

    X: np.ndarray
    y: np.ndarray
    is_category: np.ndarray


def build_cohort(table):
    return prepare_cohort(TrainingInput.from_arrays(table.X, table.y))


def encode_table(table):
    cohort = build_cohort(table)
    is_category = np.array([bool(feature.levels) for feature in cohort.features])
    return EncodedTable(cohort.get_feature_values(cohort.features).T, cohort.y, is_category)


def fit_regscore(table, is_train, rule_count, **settings):
    groups = None if table.groups is None else table.groups[is_train]
    return RegScore(rule_count, **settings).fit(table.X[is_train], table.y[is_train], groups)


def predict_with_paper_method(encoded, is_test):
    """Yield estimates for each rule count: optbinning's MDLP bins, one-hot, then a beam search."""
    X, y, is_category = encoded
    all_cuts = iter(run_peer_job("ebm", "mdlp", X=X[~is_test][:, ~is_category], y=y[~is_test]))
    indicators = []
    for values, has_levels in zip(X.T, is_category, strict=True):
        bins = values if has_levels else np.searchsorted(next(all_cuts), values)
        bins = np.where(np.isnan(values), -1, bins)
        indicators += [bins == label for label in np.unique(bins[~is_test])]
    indicators = np.array(indicators)

    equations = build_normal_equations(make_complete_design(indicators[:, ~is_test], y[~is_test]))
    for rule_count in RULE_COUNTS:
        columns = run_beam_search(equations, rule_count, L2, PAPER_BEAM_WIDTH).columns
        selected = indicators[columns - 1].T  # the design's column 0 is constant
        ridge = Ridge(L2, solver="svd").fit(selected[~is_test], y[~is_test])
        yield rule_count, ridge.predict(selected[is_test])


def fit_ebm(encoded, is_test):
    X, y, is_category = encoded
    arrays = {"X": X[~is_test], "y": y[~is_test], "new": X[is_test], "is_category": is_category}
    return run_peer_job("ebm", "ebm", outer_bags=EBM_BAG_COUNT, **arrays)


def compute_test_errors(table, predict_fold):
    """Return the mean test MAE of each name that `predict_fold(is_test)` yields estimates for."""
    fold_errors = defaultdict(list)
    for is_test in (table.folds == fold for fold in range(5)):
        for name, estimates in predict_fold(is_test):
            fold_errors[name].append(np.abs(estimates - table.y[is_test]).mean())
    return {name: np.mean(errors) for name, errors in fold_errors.items()}


def errors():
    """Test MAE of default cards, and its change from the paper's method."""
    print_header("Table", *(f"{count} rules" for count in RULE_COUNTS), "25 against 50")
    all_changes = []
    for table in read_tables():
        maes, changes = compare_with_paper_method(table)
        if table.groups is None:
            all_changes.append(changes)
        cells = (
            f"{format_error(maes[count])} ({change:+.1%})"
            for count, change in zip(RULE_COUNTS, changes, strict=False)
        )
        print_row(table.name, *cells, f"{changes[-1]:+.1%}")
    print_row("mean, without parkinsons", *(f"{mean:+.1%}" for mean in np.mean(all_changes, 0)))


def compare_with_paper_method(table):
    def predict_with_regscore(is_test):
        for rule_count in (*RULE_COUNTS, 25):
            yield rule_count, fit_regscore(table, ~is_test, rule_count).predict(table.X[is_test])

    encoded = encode_table(table)
    maes = compute_test_errors(table, predict_with_regscore)
    paper_maes = compute_test_errors(table, lambda mask: predict_with_paper_method(encoded, mask))
    changes = [maes[count] / paper_maes[count] - 1 for count in RULE_COUNTS]
    return maes, [*changes, maes[25] / paper_maes[50] - 1]


def baselines():
    """Test MAE of EBM without interactions, of gradient boosting, and of the mean."""
    print_header("Table", "EBM", "Boosting", "The mean")
    for table in read_tables():
        maes = compute_baseline_errors(table)
        print_row(table.name, *(format_error(maes.get(name)) for name in ("ebm", "boost", "mean")))


def compute_baseline_errors(table):
    encoded = encode_table(table)
    X, y, is_category = encoded
    booster = HistGradientBoostingRegressor(
        categorical_features=is_category, early_stopping=True, max_iter=500, random_state=0
    )

    def predict_fold(is_test):
        if table.groups is None:  # else EBM spends many minutes memorising the subjects
            yield "ebm", np.array(fit_ebm(encoded, is_test)["estimates"])
        yield "boost", booster.fit(X[~is_test], y[~is_test]).predict(X[is_test])
        yield "mean", y[~is_test].mean()

    return compute_test_errors(table, predict_fold)


def fitting():
    """A whole default fit beside EBM's without interactions, on one thread each."""
    print_header("Table", "5 rules", "50 rules", "EBM", "EBM over 5 rules", "over 50")
    for table in (table for table in read_tables() if table.groups is None):
        durations = {}
        for rule_count in (5, 5, 50):  # the first loads the compiled code
            start_time = perf_counter()
            fit_regscore(table, table.folds > 0, rule_count, flag=f">{table.y.median()}")
            durations[rule_count] = perf_counter() - start_time
        ebm_seconds = fit_ebm(encode_table(table), table.folds == 0)["seconds"]
        print_row(
            table.name,
            *(f"{seconds:.2f} s" for seconds in (*durations.values(), ebm_seconds)),
            *(f"{ebm_seconds / seconds:.0f}×" for seconds in durations.values()),
        )


def flags():
    """The paper's Table 1, on every fifth patient. Every model flags at the threshold or at 50%."""
    records = make_records(1918, np.random.default_rng(0))[0].drop(columns="image")
    synthetic = Dataset("synthetic", records, records.pop("mpap"), records.pop("patient"))
    nhanes = next(read_tables({"nhanes_sbp": "BPSysAve"}))

    print_header("Table", "Model", "k", "Accuracy", "F1", "AUC")
    for table, condition in ((synthetic, ">25"), (nhanes, ">=140")):
        test_cases = Flag.parse(condition).evaluate_condition(table.y[table.folds == 0])
        for name, rule_count, scores, is_flagged in predict_flags(table, condition):
            accuracy, f1 = accuracy_score(test_cases, is_flagged), f1_score(test_cases, is_flagged)
            auc = roc_auc_score(test_cases, scores)
            print_row(table.name, name, rule_count, f"{accuracy:.1%}", f"{f1:.1%}", f"{auc:.3f}")


def predict_flags(table, condition):
    """Yield each model's name, rule count, test scores and test flags."""
    cohort, flag, is_test = build_cohort(table), Flag.parse(condition), table.folds == 0
    cases = flag.evaluate_condition(cohort.y)
    indicators = encode_one_hot(cohort, "tertile").T

    prevalences = np.full(is_test.sum(), cases[~is_test].mean())
    yield "majority class", "", prevalences, prevalences > 0.5
    for rule_count in (5, 50):
        model = fit_regscore(table, ~is_test, rule_count, flag=condition)
        estimates = model.predict(table.X[is_test])
        yield "RegScore", rule_count, estimates, flag.evaluate_condition(estimates)
        scores = model.card_.compute_scores_from_estimates(estimates, 12)
        yield "RegScore, at its own cutoff", rule_count, estimates, scores.flag == 1

        arrays = {"X": indicators[~is_test], "y": cases[~is_test], "new": indicators[is_test]}
        risks = np.array(run_peer_job("fasterrisk", "fasterrisk", k=rule_count, **arrays)["risks"])
        yield "FasterRisk", rule_count, risks, risks > 0.5
        yield (
            "unit weights",
            rule_count,
            *predict_unit_weights(indicators, cases, is_test, rule_count),
        )


def predict_unit_weights(indicators, cases, is_test, rule_count):
    """Score ±1 for the bins most correlated with the outcome. Flag at the best cutoff."""
    correlations = pd.DataFrame(indicators[~is_test]).corrwith(pd.Series(cases[~is_test]))
    correlations = correlations.fillna(0).to_numpy()
    selected = np.argsort(-np.abs(correlations))[:rule_count]
    scores = indicators[:, selected] @ np.sign(correlations[selected])

    def compute_training_accuracy(cutoff):
        return np.mean((scores[~is_test] >= cutoff) == cases[~is_test])

    cutoff = max(np.unique(scores), key=compute_training_accuracy)
    return scores[is_test], scores[is_test] >= cutoff


def format_error(error):
    if error is None:
        return "not run"
    return f"{error:.0f}" if error >= 1000 else f"{error:#.4g}"


if __name__ == "__main__":
    run_studies(errors, baselines, fitting, flags)
