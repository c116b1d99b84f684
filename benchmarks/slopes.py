"""What slopes gain over cards of steps on small cohorts."""

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from accuracy import build_cohort, encode_table
from barocard import RegScore
from barocard_training.outcomes.baselines import make_baselines
from common import TARGETS, Dataset, print_header, print_row, read_tables, run_studies

SMALL_COHORT_TARGETS = {
    "catheter_mpap": "mpap",
    **{name: TARGETS[name] for name in ("diabetes", "nhanes_sbp", "support2_aps", "abalone")},
}
TRAINING_ROW_COUNT = 300
MAX_TEST_ROW_COUNT = 2000
SEEDS = range(100, 106)  # the defaults were chosen with other seeds
RULE_COUNTS = (5, 10)


def iter_estimates(table: Dataset, train, test):
    """Yield each model's name and its estimates of the `test` rows."""
    X, y = table.X.iloc[train], table.y.iloc[train]
    # Training asks whether a small sample's few heart rates of 0 are a code for unknown.
    schema = {"columns": [{"name": "hrt", "limits": [0, 400]}]} if "hrt" in X else None
    for rule_count in RULE_COUNTS:
        for name, slopes in (("steps", False), ("rules", True)):
            model = RegScore(rule_count, slopes=slopes, schema=schema).fit(X, y, groups=False)
            yield f"{rule_count} {name}", model.predict(table.X.iloc[test])


def small_cohorts():
    """Test R² from 300 random training rows, or three quarters of a smaller table."""
    records = []
    for table in read_tables(SMALL_COHORT_TARGETS):
        values = encode_table(table).X
        ridge = make_baselines(build_cohort(table), False, 0)["linear regression"]
        for seed in SEEDS:
            order = np.random.default_rng(seed).permutation(len(table.y))
            row_count = min(TRAINING_ROW_COUNT, 3 * len(order) // 4)
            train, test = order[:row_count], order[row_count:][:MAX_TEST_ROW_COUNT]
            estimates = dict(iter_estimates(table, train, test))
            estimates["Ridge"] = ridge.fit(values[train], table.y.iloc[train]).predict(values[test])
            scores = {
                name: r2_score(table.y.iloc[test], value) for name, value in estimates.items()
            }
            records.append({"table": table.name, **scores})

    means = pd.DataFrame(records).groupby("table", sort=False).mean()
    means.loc["Mean"] = means.mean()
    print_header("Table", *means.columns)
    for name, row in means.iterrows():
        print_row(name, *(f"{score:.3f}" for score in row))


if __name__ == "__main__":
    run_studies(small_cohorts)
