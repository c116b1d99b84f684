"""The shared statistics under random weights, against scikit-learn and statsmodels."""

import numpy as np
import pytest
from sklearn import metrics
from statsmodels import api as sm

from barocard_training.statistics.bootstrap import Clusters
from barocard_training.statistics.events import Events, select_cutoff_index
from barocard_training.statistics.metrics import (
    WeightedMetrics,
    measure_auc,
    measure_flags,
    measure_risks,
)
from barocard_training.statistics.significance import run_clustered_t_test


def generate_risks(rng, row_count, decimal_places):
    """Return tied risks, whether each row is a case, and events with unequal weights."""
    risks = rng.uniform(0.1, 0.9, row_count).round(decimal_places)
    is_case, weights = rng.random(row_count) < risks, rng.uniform(0.5, 2, row_count)
    return risks, is_case, Events(weights * is_case, weights * ~is_case)


@pytest.mark.parametrize(("row_count", "decimal_places"), [(60, 1), (300, 2), (2000, 5)])
def test_resampled_metrics_match_scikit_learn_with_sample_weights(row_count, decimal_places):
    rng = np.random.default_rng(row_count)
    risks, is_case, events = generate_risks(rng, row_count, decimal_places)
    clusters = Clusters.from_labels(rng.integers(row_count // 3, size=row_count))
    functions = [
        measure_auc(risks, events, clusters),
        measure_risks(risks, events, clusters),
        measure_flags(1.0 * (risks > 0.5), events, clusters, is_rule_in=False),
    ]
    batch = clusters.draw_weights(3, rng)

    names = ["auc", "brier", "f1"]
    actual = WeightedMetrics(functions, clusters).stack_batch(names, batch)

    for values, cluster_weights in zip(actual.T, batch.T, strict=True):
        weights = events.totals * cluster_weights[clusters.indices]
        expected = [
            metrics.roc_auc_score(is_case, risks, sample_weight=weights),
            metrics.brier_score_loss(is_case, risks, sample_weight=weights),
            metrics.f1_score(is_case, risks > 0.5, sample_weight=weights),
        ]
        assert values == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_select_cutoff_index_matches_weighted_roc_curve(seed):
    risks, is_case, events = generate_risks(np.random.default_rng(seed), 200, 2)
    false_rates, true_rates, cutoffs = metrics.roc_curve(
        is_case, risks, sample_weight=events.totals, drop_intermediate=False
    )
    scores, counts = events.count_by_score(risks)
    assert scores[select_cutoff_index(counts, None)] == cutoffs[np.argmax(true_rates - false_rates)]
    assert scores[select_cutoff_index(counts, 0.8)] == cutoffs[np.argmax(true_rates >= 0.8)]


def test_clustered_t_test_matches_statsmodels():
    rng = np.random.default_rng(0)
    patients = rng.integers(25, size=100)
    differences = rng.normal(0.3, 1, 25)[patients] + rng.normal(size=100)
    fit = sm.OLS(differences, np.ones(100)).fit(
        cov_type="cluster", cov_kwds={"groups": patients}, use_t=True
    )
    p_value = run_clustered_t_test(differences, Clusters.from_labels(patients))
    assert p_value == pytest.approx(fit.pvalues[0])
