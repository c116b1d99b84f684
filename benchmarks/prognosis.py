"""SurvivalScore and OrdinalScore beside regressions on all features, on real cohorts."""

from time import process_time

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel

from barocard import OrdinalScore, SurvivalScore, evaluate
from barocard_training.statistics.censoring import EventTimes
from barocard_training.statistics.concordance import OrdinalConcordance, SurvivalConcordance
from common import get_data_directory, print_header, print_row, run_peer_job, run_studies

RULE_COUNT = 8
FIVE_YEARS = 1826
# For each cohort: its event, its time, its horizon, and the other columns that are no features.
COHORTS = {
    "gbsg": ("status == 1", "rfstime", FIVE_YEARS, ["status", "pid"]),
    "rotterdam": ("death == 1", "dtime", FIVE_YEARS, ["death", "pid", "rtime", "recur"]),
    "mgus2": ("death == 1", "futime", 60, ["death", "id", "ptime", "pstat"]),
    "pbc": ("status == 2", "time", FIVE_YEARS, ["status", "id"]),
}


def read_table(name):
    return pd.read_csv(get_data_directory() / f"tables/{name}.csv")


def read_cohorts():
    for name, (condition, time, horizon, dropped) in COHORTS.items():
        table = read_table(name)
        y = pd.DataFrame({"event": table.eval(condition), "time": table[time]})
        yield name, table.drop(columns=[time, *dropped]), y, horizon


def iter_folds(row_count):
    for fold in range(5):
        is_test = np.arange(row_count) % 5 == fold
        yield ~is_test, is_test


def standardize(X, is_train):
    """Encode levels as indicators, fill blanks with the training median, and standardize."""
    matrix = pd.get_dummies(X, drop_first=True).astype(float)
    matrix = matrix.fillna(matrix[is_train].median())
    return ((matrix - matrix[is_train].mean()) / matrix[is_train].std()).to_numpy()


def run_cox(job, X, y, is_train, horizon):
    """Fit one of scikit-survival's models to the training rows, and predict the others."""
    matrix = standardize(X, is_train)
    events, times = (column.to_numpy()[is_train] for _, column in y.items())
    arrays = {"X": matrix[is_train], "events": events, "times": times, "new": matrix[~is_train]}
    return run_peer_job("survival", job, horizon=horizon, **arrays)


def to_event_times(y):
    return EventTimes.from_target(y.to_numpy(float))


def compute_concordance(scores, y):
    return SurvivalConcordance(np.array(scores), to_event_times(y)).compute(np.ones((len(y), 1)))[0]


def compute_observed_risk(y, horizon):
    return to_event_times(y).estimate_incidence(np.array([horizon]))[0]


def accuracy():
    """Harrell's C as a mean of five folds, and observed over expected of their pooled risks."""
    print_header("Cohort", "C of the card", "C of ridge Cox", "Observed / expected")
    rows = []
    for name, X, y, horizon in read_cohorts():
        risks, concordances = np.empty(len(y)), []
        for is_train, is_test in iter_folds(len(y)):
            model = SurvivalScore([horizon], n_rules=RULE_COUNT).fit(X[is_train], y[is_train])
            risks[is_test] = model.predict_risks(X[is_test])[:, 0]
            cox_scores = run_cox("ridge_cox", X, y, is_train, horizon)["scores"]
            scores = model.predict(X[is_test]), cox_scores
            concordances.append([compute_concordance(item, y[is_test]) for item in scores])
        rows.append(np.mean(concordances, axis=0))
        ratio = compute_observed_risk(y, horizon) / risks.mean()
        print_row(name, *(f"{value:.3f}" for value in rows[-1]), f"{ratio:.2f}")
    print_row("Mean", *(f"{value:.3f}" for value in np.mean(rows, axis=0)), "")


def external():
    """From Rotterdam's node-positive patients to GBSG, as in docs/prognosis.md."""
    rotterdam, gbsg = read_table("rotterdam").query("nodes > 0"), read_table("gbsg")
    rotterdam["status"] = rotterdam["recur"] | rotterdam["death"]
    rotterdam["rfstime"] = rotterdam["rtime"].where(rotterdam["recur"] == 1, rotterdam["dtime"])
    gbsg["size"] = pd.cut(gbsg["size"], [0, 20, 50, np.inf], labels=["<=20", "20-50", ">50"])
    table = pd.concat([rotterdam, gbsg.astype({"size": str})], ignore_index=True)
    X = table[["age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon"]]
    y, is_train = table[["status", "rfstime"]], np.arange(len(table)) < len(rotterdam)

    model = SurvivalScore([FIVE_YEARS], n_rules=RULE_COUNT).fit(X[is_train], y[is_train])
    figures = evaluate(model.card_, table[~is_train], group=False).figures
    print(figures.loc[["concordance", "auc", "observed_over_expected", "calibration_slope"]], "\n")
    cox = run_cox("ridge_cox", X, y, is_train, FIVE_YEARS)
    card = {"scores": model.predict(X[~is_train]), "risks": model.predict_risks(X[~is_train])}
    print_header("Model", "Harrell's C", "Observed / expected")
    for name, result in {"Card": card, "Ridge Cox": cox}.items():
        ratio = compute_observed_risk(y[~is_train], FIVE_YEARS) / np.mean(result["risks"])
        print_row(
            name, f"{compute_concordance(result['scores'], y[~is_train]):.3f}", f"{ratio:.2f}"
        )


def competing():
    """The out-of-fold risk of progression by 10 years in mgus2, where death competes."""
    table, horizon = read_table("mgus2"), 120
    X = table[["age", "sex", "dxyr", "hgb", "creat", "mspike"]]
    statuses = np.where(table["pstat"] == 1, 1, 2 * table["death"])
    y, risks = pd.DataFrame({"status": statuses, "time": table["ptime"]}), np.empty(len(table))
    for is_train, is_test in iter_folds(len(y)):
        model = SurvivalScore([horizon], n_rules=RULE_COUNT, positive=1)
        risks[is_test] = model.fit(X[is_train], y[is_train]).predict_risks(X[is_test])[:, 0]

    print_header("Tertile", "Rows", "Predicted", "Aalen-Johansen", "Its 95% interval")
    for name, values in {"risk": risks, "age": table["age"]}.items():
        for label, rows in y.groupby(pd.qcut(values, 3, ["low", "middle", "high"])):
            arrays = {"statuses": rows["status"].to_numpy(), "times": rows["time"].to_numpy()}
            observed, low, high = run_peer_job("survival", "incidence", horizon=horizon, **arrays)
            cells = f"{risks[rows.index].mean():.1%}", f"{observed:.1%}", f"{low:.1%} to {high:.1%}"
            print_row(f"{label} {name}", len(rows), *cells)


def measure_fit_seconds(X, y, horizon):
    start_time = process_time()
    SurvivalScore([horizon], n_rules=RULE_COUNT).fit(X, y, groups=False)
    return process_time() - start_time


def speed():
    """CPU seconds of a whole fit, after one that loads the compiled code."""
    print_header("Cohort", "SurvivalScore", "Cross-validated Coxnet", "Ratio")
    for name, X, y, horizon in read_cohorts():
        seconds = np.median([measure_fit_seconds(X, y, horizon) for _ in range(3)])
        peer = run_cox("coxnet", X, y, np.ones(len(y), bool), horizon)["cpu_seconds"]
        print_row(name, f"{seconds:.2f}", f"{peer:.2f}", f"{peer / seconds:.1f}×")

    print()
    print_header("Synthetic rows, 20 features", "SurvivalScore")
    rng = np.random.default_rng(0)
    for row_count in (1000, 10_000, 100_000):
        X = pd.DataFrame(rng.normal(size=(row_count, 20))).add_prefix("x")
        times = (
            rng.exponential(np.exp(-X.iloc[:, :8].sum(axis=1) / 3)),
            rng.uniform(0, 3, row_count),
        )
        y = pd.DataFrame({"event": times[0] < times[1], "time": np.minimum(*times)})
        print_row(f"{row_count:,}", f"{measure_fit_seconds(X, y, 1):.2f}")


def ordinal():
    """The concordance with pbc's stage, as a mean of five folds."""
    table = read_table("pbc").dropna(subset="stage")
    X, y = table.drop(columns=["id", "time", "status", "stage"]), table["stage"].to_numpy()
    records = []
    for is_train, is_test in iter_folds(len(y)):
        scores = {
            f"OrdinalScore, {count} rules": OrdinalScore(count)
            .fit(X[is_train], y[is_train])
            .decision_function(X[is_test])
            for count in (5, RULE_COUNT)
        }
        matrix = standardize(X, is_train)
        peer = OrderedModel(y[is_train], matrix[is_train], distr="logit").fit(method="bfgs", disp=0)
        scores["OrderedModel"] = matrix[is_test] @ peer.params[: matrix.shape[1]]
        weights = np.ones((is_test.sum(), 1))
        records.append(
            {
                name: OrdinalConcordance(values, y[is_test]).compute(weights)[0]
                for name, values in scores.items()
            }
        )
    print_header("Model", "Concordance")
    for name, concordance in pd.DataFrame(records).mean().items():
        print_row(name, f"{concordance:.3f}")


if __name__ == "__main__":
    run_studies(accuracy, external, competing, speed, ordinal)
