"""The jobs that peers run. This file is executed in the peer's virtual environment."""

import gc
import json
import sys
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from types import SimpleNamespace

import numpy as np


def make_okridge_solvers(X, y, k, l2):
    from okridge.solvers import sparseLogRegModel_big_n

    gc.collect = lambda *_: 0  # most of its stock time
    X, y = X - X.mean(axis=0), y - y.mean()  # it has no intercept

    def solve():
        # What its beam reads of `DataClass`, without the eigenvalues that only its proof needs.
        gram = X.T @ X + l2 * np.eye(X.shape[1])
        data = SimpleNamespace(
            X=X, y=y, n=len(y), p=X.shape[1], lambda2=l2, XTy=y @ X, XTX_lambda2=gram
        )
        data.half_Lipschitz = gram.diagonal()
        model = sparseLogRegModel_big_n(data, parent_size=10, child_size=10)
        model.get_sparse_sol_via_OMP(k)
        return model.betas

    return [solve]


def make_abess_solvers(X, y, k, l2):
    from abess import LinearRegression

    def make_solver(layout, covariance_update):
        model = LinearRegression(support_size=[k], alpha=[l2], covariance_update=covariance_update)
        return lambda: model.fit(layout, y).coef_

    layouts = np.ascontiguousarray(X), np.asfortranarray(X)
    return [make_solver(layout, update) for layout in layouts for update in (False, True)]


def time_function(solve, repeats):
    """Return the median seconds of a call after one warm-up call, and its result."""
    result, seconds = solve(), []
    for _ in range(repeats):
        start = perf_counter()
        solve()
        seconds.append(perf_counter() - start)
    return median(seconds), result


def solve(X, y, peer, k, l2, repeats):
    make_solvers = {"okridge": make_okridge_solvers, "abess": make_abess_solvers}[peer]
    runs = [time_function(solver, repeats) for solver in make_solvers(X.astype(float), y, k, l2)]
    supports = [np.flatnonzero(weights).tolist() for _, weights in runs]
    return {"seconds": min(seconds for seconds, _ in runs), "supports": supports}


def time_abess(X, y, k):
    """Return the CPU seconds of abess's search, in its fastest configuration."""
    durations = []
    for solver in make_abess_solvers(X.astype(float), y, k, 1e-8):
        start = process_time()
        solver()
        durations.append(process_time() - start)
    return min(durations)


def prove(X, y, k, l2, seconds):
    from okridge.node import Node
    from okridge.tree import BNBTree

    gc.collect = lambda *_: 0
    Node.lower_solve = Node.lower_solve_fast  # without this it crashes on one-hot columns
    X, y, start = X - X.mean(axis=0), y - y.mean(), perf_counter()
    upper, weights, _, lower, _ = BNBTree(X, y, lambda2=l2).solve(k, 1e-6, time_limit=seconds)
    # Its objective leaves out yᵀy.
    gap = min(1.0, max(0.0, upper - lower) / (upper + y @ y))
    return {
        "seconds": perf_counter() - start,
        "gap": gap,
        "support": np.flatnonzero(weights).tolist(),
    }


def mdlp(X, y):
    """The cuts of the paper's method."""
    from optbinning import MDLP

    high = (y > np.median(y)).astype(int)
    return [MDLP().fit(x[~np.isnan(x)], high[~np.isnan(x)]).splits.tolist() for x in X.T]


def ebm(X, y, new, is_category, **settings):
    from interpret.glassbox import ExplainableBoostingRegressor

    types = ["nominal" if is_nominal else "continuous" for is_nominal in is_category]
    model, start = (
        ExplainableBoostingRegressor(None, types, interactions=0, n_jobs=1, **settings),
        perf_counter(),
    )
    model.fit(X, y)
    return {"seconds": perf_counter() - start, "estimates": model.predict(new).tolist()}


def ebm_classifier(X, y, new, is_category):
    from interpret.glassbox import ExplainableBoostingClassifier

    types = ["nominal" if is_nominal else "continuous" for is_nominal in is_category]
    model = ExplainableBoostingClassifier(None, types, interactions=0, outer_bags=1, n_jobs=1)
    start_time = process_time()
    model.fit(X, y)
    cpu_seconds = process_time() - start_time
    return {"risks": model.predict_proba(new)[:, 1].tolist(), "cpu_seconds": cpu_seconds}


def time_scoring(file, target, columns):
    """Seconds to score a table's rows, for EBM and for optbinning's scorecard."""
    import pandas as pd
    from interpret.glassbox import ExplainableBoostingRegressor
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LinearRegression

    table = pd.read_csv(file, usecols=[target, *columns])
    y, texts = table.pop(target), [name for name in table if table[name].dtype.kind not in "if"]
    y += 0.5  # optbinning takes whole numbers for classes
    models = {
        "EBM": (ExplainableBoostingRegressor(interactions=0, outer_bags=1), table),
        "optbinning": (
            Scorecard(BinningProcess(list(table), categorical_variables=texts), LinearRegression()),
            table.astype(dict.fromkeys(texts, object)),
        ),
    }
    return {
        name: time_function(partial(model.fit(X[:10_000], y[:10_000]).predict, X), 3)[0]
        for name, (model, X) in models.items()
    }


def fasterrisk(X, y, new, k):
    from fasterrisk.fasterrisk import RiskScoreClassifier, RiskScoreOptimizer

    varies = X.std(axis=0) > 0
    X, new = X[:, varies].astype(float), new[:, varies].astype(float)
    start_time = process_time()
    optimizer = RiskScoreOptimizer(X, np.where(y, 1.0, -1.0), min(k, X.shape[1]), select_top_m=10)
    optimizer.optimize()
    multiplier, intercept, points = optimizer.get_models(0)
    cpu_seconds = process_time() - start_time
    risks = RiskScoreClassifier(multiplier, intercept, points).predict_prob(new)
    return {
        "risks": risks.tolist(),
        "columns": np.flatnonzero(varies)[np.flatnonzero(points)].tolist(),
        "cpu_seconds": cpu_seconds,
    }


def ridge_cox(X, events, times, new, horizon):
    from sklearn.model_selection import GridSearchCV, KFold
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(CoxPHSurvivalAnalysis(), {"alpha": [1.0, 30.0, 300.0]}, cv=folds)
    model = search.fit(X, Surv.from_arrays(events, times)).best_estimator_
    risks = [1 - float(curve(horizon)) for curve in model.predict_survival_function(new)]
    return {"scores": model.predict(new).tolist(), "risks": risks}


def coxnet(X, events, times, new, horizon):
    """Time five-fold cross-validation of a path, with one fit of the whole path in each fold."""
    from sklearn.model_selection import KFold
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.metrics import concordance_index_censored
    from sksurv.util import Surv

    y = Surv.from_arrays(events, times)
    start_time = process_time()
    alphas = CoxnetSurvivalAnalysis(l1_ratio=0.9, alpha_min_ratio=0.01).fit(X, y).alphas_
    concordances = np.zeros(len(alphas))
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        path = CoxnetSurvivalAnalysis(l1_ratio=0.9, alphas=alphas).fit(X[train], y[train])
        for index, alpha in enumerate(alphas):
            scores = path.predict(X[test], alpha)
            concordances[index] += concordance_index_censored(events[test], times[test], scores)[0]
    best_alphas = [alphas[concordances.argmax()]]
    CoxnetSurvivalAnalysis(l1_ratio=0.9, alphas=best_alphas, fit_baseline_model=True).fit(X, y)
    return {"cpu_seconds": process_time() - start_time}


def incidence(statuses, times, horizon):
    from sksurv.nonparametric import cumulative_incidence_competing_risks

    event_times, estimates, intervals = cumulative_incidence_competing_risks(
        statuses, times, conf_type="log-log"
    )
    index = event_times.searchsorted(horizon, "right") - 1
    return [estimates[1, index], *intervals[1, :, index]]


if __name__ == "__main__":
    job, directory, settings = sys.argv[1:]
    result = globals()[job](**np.load(f"{directory}/arrays.npz"), **json.loads(settings))
    Path(directory, "result.json").write_text(json.dumps(result))
