"""ICS* on the paper's synthetic model, with its sensitivity study, on real tables, and on noise."""

from itertools import combinations
from math import comb
from time import process_time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit

from barocard import IntervalCodedScore
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.ics.effects import EffectSpace, bin_feature
from barocard_training.numerics.sparse import make_indicator_matrix
from common import HERE, print_header, print_row, read_binary_tables, run_studies, split_by_class

TRUE = {("x1", "x2"), ("x3",), ("x4",)}
SEEDS = range(3)
# The paper's test AUCs: its Tables 2 and 3, and "around 0.9" for up to ten useless variables.
PAPER = {
    "signal-to-noise ratio": {
        1.5: 0.58,
        2: 0.63,
        3: 0.63,
        4: 0.76,
        5: 0.79,
        10: 0.8,
        25: 0.86,
        50: 0.86,
    },
    "useless variables": {1: 0.9, 5: 0.9, 10: 0.9, 20: np.nan, 35: np.nan, 50: np.nan},
    "training rows": {
        100: 0.85,
        200: 0.87,
        500: 0.95,
        1000: 0.94,
        1500: 0.94,
        2000: 0.94,
        3000: 0.94,
        5000: 0.94,
    },
}
# The test fraction and the number of splits.
PAPER_SPLITS = {"mushroom": (0.1, 3), "vertebral": (1 / 3, 20)}


def draw_sample(seed, rows=334, useless=3, snr=np.inf):
    """As many of each class. Noise is added after the class is drawn."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4 * rows, 4 + useless))
    y = rng.random(len(x)) < expit(7 * x[:, 0] * x[:, 1] + 4 * x[:, 2] ** 2 + 3 * x[:, 3] - 3)
    kept = np.r_[np.flatnonzero(y)[: rows // 2], np.flatnonzero(~y)[: rows // 2]]
    x = x[kept] + rng.normal(size=x[kept].shape) / np.sqrt(snr)
    return pd.DataFrame(x, columns=[f"x{value + 1}" for value in range(x.shape[1])]), y[kept]


def run_trial(train, test, order=2):
    start = process_time()
    model = IntervalCodedScore(order).fit(*train)
    seconds, effects = process_time() - start, set(model.effects_)
    noise = sum(any(int(name[1:]) > 4 for name in effect) for effect in effects)
    auc = roc_auc_score(test[1], model.decision_function(test[0]))
    results = {"auc": auc, "true": len(effects & TRUE), "noise": noise, "seconds": seconds}
    return results | {"right": effects >= TRUE and not noise}


def run_trials(seeds, **settings):
    test = settings | {"rows": 20_000}
    return pd.DataFrame(
        run_trial(draw_sample(seed, **settings), draw_sample(1000 + seed, **test)) for seed in seeds
    )


def synthetic():
    print_header("Rows, variables", "Mean AUC", "Least", "True effects and no noise")
    for rows, useless in ((334, 3), (2000, 10)):
        results = run_trials(range(10), rows=rows, useless=useless)
        cells = (
            f"{results.auc.mean():.3f}",
            f"{results.auc.min():.3f}",
            f"{results.right.sum()} of 10",
        )
        print_row(f"{rows:,}, {4 + useless}", *cells)


def sensitivity():
    """Writes docs/images/ics-sensitivity.svg."""
    figure = Figure((11, 6), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    X, y = draw_sample(0, 500)
    splits = list(StratifiedKFold(10, shuffle=True, random_state=0).split(X, y))
    print_header("Study", "Setting", "AUC", "The paper", "True effects", "On noise", "CPU seconds")
    for order, name, theirs in (
        (1, "ICS", [78, 72, 60, 72, 65, 77, 72, 71, 62, 65]),
        (2, "ICS*", [93, 90, 90, 72, 93, 82, 88, 83, 83, 90]),
    ):
        results = pd.DataFrame(
            run_trial((X.iloc[a], y[a]), (X.iloc[b], y[b]), order) for a, b in splits
        )
        (line,) = top[0].plot(range(1, 11), results.auc, "o-", label=name)
        top[0].plot(
            range(1, 11),
            np.divide(theirs, 100),
            "x:",
            color=line.get_color(),
            label=f"{name}, the paper",
        )
        print_result("ten folds", name, results, np.mean(theirs) / 100)
    top[0].set(xlabel="fold", ylabel="test AUC")

    panels = zip(
        PAPER.items(),
        ("snr", "useless", "rows"),
        (top[1], top[2], bottom[0]),
        (None, bottom[1], bottom[2]),
        strict=True,
    )
    for (label, paper), key, ax, timing in panels:
        means = pd.DataFrame(
            [
                print_result(label, value, run_trials(SEEDS, **{key: value}), paper[value])
                for value in paper
            ],
            list(paper),
        )
        scale = "linear" if key == "useless" else "log"
        ax.plot(means.auc, "o-", label="barocard")
        ax.plot(list(paper), list(paper.values()), "x:", label="the paper")
        ax.set(xlabel=label, ylabel="test AUC", xscale=scale)
        if timing:
            sizes = [comb(4 + value, 2) for value in paper] if key == "useless" else list(paper)
            timing.plot(sizes, means.seconds, "o-")
            timing.set(
                xlabel="pairs of variables" if key == "useless" else label,
                ylabel="CPU seconds",
                ylim=0,
            )
    for ax in (*top, bottom[0]):
        ax.legend()
    figure.suptitle("ICS* on synthetic data")
    figure.savefig(
        HERE.parent / "docs/images/ics-sensitivity.svg", metadata={"Date": None, "Creator": None}
    )


def print_result(study, setting, results, paper):
    means = results.mean()
    cells = f"{means.auc:.3f}", "" if np.isnan(paper) else f"{paper:.2f}", f"{means.true:.1f}"
    print_row(study, setting, *cells, f"{means.noise:.1f}", f"{means.seconds:.1f}")
    return means


def speed():
    """Beside one HiGHS solve of the paper's program: eight bins, all pairs, γ = 1."""
    X, y = draw_sample(0, 2000, 10)
    ours = run_trial((X, y), (X, y))["seconds"]
    cohort = prepare_cohort(TrainingInput.from_arrays(X, pd.Series(y)))
    variables = [
        bin_feature(feature, values, 8)
        for feature, values in zip(cohort.features, cohort.values, strict=True)
    ]
    space = EffectSpace([*combinations(variables, 1), *combinations(variables, 2)], len(y))
    Z, D = (
        make_indicator_matrix(space.pattern_cells[space.row_patterns], space.cell_count + 1),
        space.differences,
    )
    steps, rows = sparse.eye_array(D.shape[0]), sparse.eye_array(len(y))
    matrix = sparse.block_array(
        [[D, -steps, None], [-D, -steps, None], [Z * np.where(y, -1, 1)[:, None], None, -rows]]
    )
    costs = np.r_[np.zeros(D.shape[1]), np.ones(D.shape[0] + len(y))]
    bounds, start = [(0, None) if value else (None, None) for value in costs], process_time()
    result = linprog(
        costs,
        matrix,
        np.r_[np.zeros(2 * D.shape[0]), -np.ones(len(y))],
        bounds=bounds,
        options={"time_limit": 60},
    )
    plain = f"{'' if result.success else 'over '}{process_time() - start:.1f} s"
    print(f"The whole fit: {ours:.1f} s. One plain solve: {plain}.")


def paper():
    """The paper's two real tables, split as it splits them."""
    print_header("Table", "Splits", "AUC", "Rules")
    for table in (table for table in read_binary_tables() if table.name in PAPER_SPLITS):
        test_fraction, split_count = PAPER_SPLITS[table.name]
        splitter = StratifiedShuffleSplit(split_count, test_size=test_fraction, random_state=0)
        results = evaluate_splits(table, splitter.split(table.X, table.y))
        print_row(table.name, split_count, f"{results.auc:.4f}", f"{results.rules:.0f}")


def real():
    print_header("Table", "AUC", "Rules", "CPU seconds")
    for table in read_binary_tables():
        results = evaluate_splits(table, split_by_class(table.y))
        print_row(
            table.name, f"{results.auc:.3f}", f"{results.rules:.0f}", f"{results.seconds:.1f}"
        )


def evaluate_splits(table, splits):
    results = []
    for train, test in splits:
        start_time = process_time()
        model = IntervalCodedScore().fit(table.X.iloc[train], table.y.iloc[train])
        seconds = process_time() - start_time
        auc = roc_auc_score(table.y.iloc[test], model.decision_function(table.X.iloc[test]))
        results.append({"auc": auc, "rules": len(model.card_.rules), "seconds": seconds})
    return pd.DataFrame(results).mean()


def noise():
    """How often a target that is independent of every feature gets a card with rules."""
    print_header("Rows", "Features", "Prevalence", "Cards with rules, of 40")
    for row_count, feature_count, prevalence in ((400, 8, 0.4), (400, 8, 0.1)):
        card_count = 0
        for rng in map(np.random.default_rng, range(40)):
            X, y = rng.normal(size=(row_count, feature_count)), rng.random(row_count) < prevalence
            card_count += bool(IntervalCodedScore().fit(X, y).card_.terms)
        print_row(row_count, feature_count, f"{prevalence:.0%}", card_count)


if __name__ == "__main__":
    run_studies(synthetic, sensitivity, speed, paper, real, noise)
