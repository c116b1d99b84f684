"""Whether default training is honest: optimism, interval coverage, refitting, and typed input."""

from collections import defaultdict
from itertools import product
from time import process_time

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import barocard
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from common import (
    TARGETS,
    declare_limits,
    print_header,
    print_row,
    read_tables,
    run_peer_job,
    run_studies,
)

SAMPLE_COUNT = 60
EVENT_COUNT = 30
MIN_LINE_ROWS = 100
LOCAL_ROW_COUNT = 200
LOCAL_SAMPLE_COUNT = 10


def read_table(name):
    return next(read_tables({name: TARGETS[name]}))


def score_rows(card, X):
    """Return the card's row indices and scores, without rejecting a value outside its limits."""
    values = parse_dataframe(card.features, X)
    values[np.isinf(values)] = np.nan  # a level that the training sample lacked
    return card.score(values)


def optimism():
    """Printed minus true metrics, on samples with about 30 events. The other rows are the truth."""
    print_header(
        "Table", "Method", "Metric", "Printed", "True", "Printed - true", "Interval covers"
    )
    for name, threshold, method in (
        ("support2_aps", 80, "RiskScore"),
        ("support2_aps", 80, "IntervalCodedScore"),
        ("nhanes_sbp", 160, "RiskScore"),
    ):
        table = read_table(name)
        cases, schema = (table.y >= threshold).to_numpy(), declare_limits(table.X)
        records = pd.DataFrame(
            record
            for seed in range(SAMPLE_COUNT)
            for record in measure_sample(
                getattr(barocard, method)(schema=schema), table.X, cases, seed
            )
        )
        for metric, samples in records.groupby("metric", sort=False):
            difference = samples.printed - samples.true
            print_row(
                f"{name} ≥ {threshold}",
                method,
                metric,
                f"{samples.printed.mean():.3f}",
                f"{samples.true.mean():.3f}",
                f"{difference.mean():+.3f} ± {difference.sem():.3f}",
                f"{samples.is_covered.mean():.0%}",
            )


def measure_sample(estimator, X, cases, seed):
    row_count = round(EVENT_COUNT / cases.mean())
    is_train = np.random.default_rng(seed).permutation(len(cases)) < row_count
    card = estimator.fit(X[is_train], cases[is_train]).card_
    scores, test_cases = score_rows(card, X[~is_train])[1], cases[~is_train]
    is_flagged = scores.estimate >= card.flag.cutoff
    true_metrics = {
        "auc": roc_auc_score(test_cases, scores.estimate),
        "sensitivity": is_flagged[test_cases].mean(),
        "specificity": 1 - is_flagged[~test_cases].mean(),
    }
    for metric, true in true_metrics.items():
        low, high = card.provenance.metric_intervals[metric]
        printed = card.provenance.metrics[metric]
        yield {
            "metric": metric,
            "printed": printed,
            "true": true,
            "is_covered": low <= true <= high,
        }


def coverage():
    """Test coverage of 90% intervals: overall, and on each fold's card lines with 100 test rows."""
    print_header("Table", "Rules", "Overall", "Lines", "Lowest line", "Under 80%", "Widened lines")
    tables = [table for table in read_tables() if table.groups is None]
    for table, rule_count in product(tables, (5, 20, 50)):
        is_covered = np.zeros(len(table.y), bool)
        line_coverages, widening_counts = [], []
        for is_test in (table.folds == fold for fold in range(5)):
            card = barocard.RegScore(rule_count).fit(table.X[~is_test], table.y[~is_test]).card_
            row_indices, scores = score_rows(card, table.X[is_test])
            is_covered[is_test] = table.y[is_test].between(scores.low, scores.high)
            widening_counts.append(len(card.interval.widenings))
            for index in np.flatnonzero(np.bincount(row_indices.ravel()) >= MIN_LINE_ROWS):
                line_coverages.append(is_covered[is_test][(row_indices == index).any(0)].mean())
        print_row(
            table.name,
            rule_count,
            f"{is_covered.mean():.1%}",
            len(line_coverages),
            f"{min(line_coverages):.1%}" if line_coverages else "",
            sum(line_coverage < 0.8 for line_coverage in line_coverages),
            f"{np.mean(widening_counts):.1f}",
        )


def refitting():
    """The Brier score on a site's other rows, after a refit to 200 of its rows."""
    updates = ("auto", "intercept", "points")
    print_header("Outcome", "Card from", "Local site", "Untouched", *updates)
    support, nhanes = read_table("support2_aps"), read_table("nhanes_sbp")
    scenarios = [
        (support, 80, "half of the rows", "the other half", support.X.index % 2 == 0),
        (support, 45, "under 65 years", "65 and over", support.X.age < 65),
        (support, 45, "entry on day 1", "later entry", support.X.hday == 1),
        (nhanes, 140, "half of the rows", "the other half", nhanes.X.index % 2 == 0),
        (nhanes, 140, "under 60 years", "60 and over", nhanes.X.Age < 60),
        (nhanes, 140, "men", "women", nhanes.X.Gender == "male"),
    ]
    for table, threshold, source, site, is_source in scenarios:
        rows = table.X.assign(event=table.y >= threshold)
        estimator = barocard.RiskScore(8, schema=declare_limits(table.X))
        card = estimator.fit(table.X[is_source], rows.event[is_source]).card_
        local_rows = rows[~is_source]
        local_rows = local_rows[card.predict(local_rows).estimate.notna()]

        brier_scores = defaultdict(list)
        for seed in range(LOCAL_SAMPLE_COUNT):
            sample = local_rows.sample(LOCAL_ROW_COUNT, random_state=seed)
            test = local_rows.drop(sample.index)
            cards = [card, *(barocard.refit(card, sample, update=update) for update in updates)]
            for index, candidate in enumerate(cards):
                risks = score_rows(candidate, test)[1].probability
                brier_scores[index].append(np.mean((risks - test.event) ** 2))
        means = (f"{np.mean(scores):.5f}" for scores in brier_scores.values())
        print_row(f"{table.name} ≥ {threshold}", source, site, *means)


def booleans():
    """A whole fit of 100,000 × 200 synthetic booleans at a fixed λ, beside abess's search alone."""
    rng = np.random.default_rng(0)
    X = rng.random((100_000, 200)) < expit(rng.normal(-1, 1, 200))
    y = X[:, :20] @ rng.normal(0, 2, 20) + rng.normal(0, 3, len(X))
    table = pd.DataFrame(X).add_prefix("x")
    print_header("Rules", "barocard", "abess", "Ratio")
    for rule_count in (5, 20):
        durations = []
        for _ in range(4):  # the first loads the compiled code
            start_time = process_time()
            barocard.RegScore(rule_count, l2=1.0).fit(table, y)
            durations.append(process_time() - start_time)
        seconds = np.median(durations[1:])
        peer_seconds = run_peer_job("abess", "time_abess", X=X, y=y, k=rule_count)
        ratio = peer_seconds / seconds
        print_row(rule_count, f"{seconds:.2f} s", f"{peer_seconds:.2f} s", f"{ratio:.1f}×")


if __name__ == "__main__":
    run_studies(optimism, coverage, refitting, booleans)
