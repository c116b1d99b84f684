"""RiskScore beside FasterRisk of the same size, with ridge logistic regression and EBM."""

from math import ceil
from time import process_time

import numpy as np
import pandas as pd
from sklearn.metrics import brier_score_loss, roc_auc_score

from barocard import RiskScore, Schema
from barocard_scoring.models.terms import SlopeTerm
from barocard_training.data.preparation import CohortRequirements, prepare_cohort
from barocard_training.data.target import BinaryTarget
from barocard_training.data.training_input import TrainingInput
from barocard_training.outcomes.baselines import make_baselines
from common import (
    declare_limits,
    print_header,
    print_row,
    read_binary_tables,
    run_peer_job,
    run_studies,
    split_by_class,
)

RULE_COUNTS = (5, 10)
BANDS_PER_LINE = 5


def encode_deciles(X, train):
    """Encode training deciles, levels and missing values as booleans of shape (rows, columns).

    Also return each column's feature.
    """
    columns, features = [], []
    for name, values in X.items():
        known = values.iloc[train].dropna()
        if values.dtype.kind not in "if":
            columns += [values == level for level in known.unique()]
        elif values.nunique() > 2:
            deciles = known.quantile(np.arange(1, 10) / 10, interpolation="higher")
            columns += [values >= decile for decile in np.unique(deciles)]
        else:
            columns.append(values == values.max())
        if values.isna().any():
            columns.append(values.isna())
        features += [name] * (len(columns) - len(features))
    return np.array(columns, bool).T, np.array(features)


def measure_card(card):
    """Count a card's features, and its printed lines: one for each rule, and each lookup table's.

    An entry is a condition with points, so a slope has one for each band but that of 0 points.
    """
    band_counts = [
        round(abs(term.slope) * (term.end - term.start) / term.step) + 1
        for term in card.terms
        if isinstance(term, SlopeTerm)
    ]
    return {
        "Features": len(card.columns),
        "Lines": len(card.rules) + sum(ceil(count / BANDS_PER_LINE) for count in band_counts),
        "Entries": len(card.rules) + sum(count - 2 for count in band_counts),
    }


def iter_results(table, train, test):
    """Yield each model's name, and its test risks and CPU seconds."""
    X, y = table.X, table.y.to_numpy()
    bits, features = encode_deciles(X, train)
    schema = Schema.from_dict(declare_limits(X), "the limits")
    for n_rules in RULE_COUNTS:
        start_time = process_time()
        model = RiskScore(n_rules, schema=schema).fit(X.iloc[train], y[train])
        cpu_seconds = process_time() - start_time
        risks = model.predict_proba(X.iloc[test])[:, 1]
        yield (
            f"RiskScore, {n_rules}",
            {"risks": risks, "cpu_seconds": cpu_seconds, "size": measure_card(model.card_)},
        )

        arrays = {"X": bits[train], "y": y[train], "new": bits[test]}
        result = run_peer_job("fasterrisk", "fasterrisk", k=n_rules, **arrays)
        names = features[result["columns"]]
        size = {"Features": len(set(names)), "Lines": len(names), "Entries": len(names)}
        yield f"FasterRisk, {n_rules}", result | {"size": size}

    cohort = prepare_cohort(
        TrainingInput.from_arrays(X, table.y, None, schema), CohortRequirements(BinaryTarget())
    )
    values = cohort.get_feature_values(cohort.features).T
    ridge = make_baselines(cohort, True, 0)["logistic regression"].fit(values[train], y[train])
    yield "Ridge", {"risks": ridge.predict_proba(values[test])[:, 1]}

    is_category = [bool(feature.levels) for feature in cohort.features]
    arrays = {"X": values[train], "y": y[train], "new": values[test]}
    yield "EBM", run_peer_job("ebm", "ebm_classifier", is_category=is_category, **arrays)


def peers():
    RiskScore().fit(np.arange(40)[:, None] % 4, np.arange(40) % 4 > 1)  # loads the compiled code
    records = [
        {
            "table": table.name,
            "model": name,
            "AUC": roc_auc_score(table.y.iloc[test], result["risks"]),
            "Brier score": brier_score_loss(table.y.iloc[test], result["risks"]),
            "CPU seconds": result.get("cpu_seconds"),
            **result.get("size", {}),
        }
        for table in read_binary_tables()
        for train, test in split_by_class(table.y)
        for name, result in iter_results(table, train, test)
    ]
    by_table = pd.DataFrame(records).groupby(["table", "model"], sort=False).mean()

    aucs = by_table["AUC"].unstack(sort=False)
    print_header("Table", *aucs.columns)
    for name, row in aucs.iterrows():
        print_row(name, *(f"{auc:.3f}" for auc in row))
    for metric, means in by_table.groupby("model", sort=False).mean().items():
        print_row(f"Mean {metric}", *("" if np.isnan(mean) else f"{mean:.4f}" for mean in means))

    seconds = by_table["CPU seconds"].unstack()
    for n_rules in RULE_COUNTS:
        ratios = seconds[f"FasterRisk, {n_rules}"] / seconds[f"RiskScore, {n_rules}"]
        summary = f"median {ratios.median():.1f}×, from {ratios.min():.1f}× to {ratios.max():.1f}×"
        print(f"\nFasterRisk's time over RiskScore's, at {n_rules} rules: {summary}.")


if __name__ == "__main__":
    run_studies(peers)
