"""The metrics that a model prints: their correction for optimism, and their intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm

from barocard import IntervalCodedScore, RegScore, RiskScore, TrainingWarning
from barocard_training.fitting.optimism import FlagRule, estimate_corrections
from barocard_training.fitting.performance import match_flag_rate
from barocard_training.outcomes import get_outcome
from barocard_training.statistics.events import Events
from support.cards import make_card, make_synthetic_clinic

X, Y = make_synthetic_clinic()


def make_flag_rule(cases, **fields):
    return FlagRule(Events.from_mask(cases), np.inf, False, None)._replace(**fields)


def correct_metrics(candidates, y, rule, groups=None, seed=0):
    """Correct estimates of `y`, or without `y`, the log-odds of a risk score."""
    outcome = get_outcome(make_card([], [], link="logistic" if y is None else "identity"))
    groups = np.arange(len(candidates[0])) if groups is None else groups
    return estimate_corrections(outcome, candidates, y, rule, groups, seed)


def compute_best_youden_index(scores, cases):
    cutoffs = scores[:, None]
    return ((scores[cases] >= cutoffs).mean(1) - (scores[~cases] >= cutoffs).mean(1)).max()


def test_corrections_best_of_useless_settings_has_chance_auc():
    rng = np.random.default_rng(0)
    cases = np.arange(100) < 50
    naive_aucs, corrected_aucs = [], []
    for seed in range(40):
        candidates = rng.normal(0, 0.1, (30, 100))
        aucs = (candidates[:, cases, None] > candidates[:, None, ~cases]).mean(axis=(1, 2))
        corrections = correct_metrics(list(candidates), None, make_flag_rule(cases), None, seed)
        naive_aucs.append(aucs.max())
        corrected_aucs.append(naive_aucs[-1] + corrections["auc"].bias)
    assert np.mean(naive_aucs) > 0.6
    assert np.mean(corrected_aucs) == pytest.approx(0.5, abs=0.025)


def test_corrections_chosen_cutoff_removes_optimism_of_youden_index():
    rng = np.random.default_rng(0)
    cases = np.arange(120) < 20
    naive_indices, corrected_indices = [], []
    for seed in range(60):
        scores = rng.normal(size=120) + cases
        corrections = correct_metrics([scores], None, make_flag_rule(cases), None, seed)
        naive_indices.append(compute_best_youden_index(scores, cases))
        bias = corrections["sensitivity"].bias + corrections["specificity"].bias
        corrected_indices.append(naive_indices[-1] + bias)
    best_possible = 2 * norm.cdf(0.5) - 1
    assert np.mean(naive_indices) > best_possible + 0.05
    assert best_possible - 0.07 < np.mean(corrected_indices) < best_possible + 0.01


def test_corrections_without_any_choice_are_near_zero():
    rng = np.random.default_rng(0)
    y = rng.normal(size=2000)
    rule = make_flag_rule(y > 1, cutoff=0.5, is_fixed=True)
    corrections = correct_metrics([y + rng.normal(size=2000)], y, rule, None, 0)
    names = ["mae", "rmse", "r", "auc", "sensitivity", "specificity", "youden"]
    assert [corrections[name].bias for name in names] == pytest.approx([0] * 7, abs=0.005)


def test_corrections_copied_rows_in_groups_do_not_narrow_interval():
    y = np.random.default_rng(0).normal(size=60)
    expected = correct_metrics([0 * y], y, None, None, 0)["mae"]
    copies = y.repeat(10)
    corrections = correct_metrics([0 * copies], copies, None, np.arange(60).repeat(10), 0)
    assert corrections["mae"] == pytest.approx(expected)


def test_card_perfect_sensitivity_has_wilson_interval():
    card = RegScore(flag=">130", cutoff=0).fit(X, Y).card_
    case_count = int((Y > 130).sum())
    expected = binomtest(case_count, case_count).proportion_ci(method="wilson")
    assert card.provenance.metric_intervals["sensitivity"] == pytest.approx(expected, abs=1e-3)


def test_card_prints_metric_with_its_interval():
    card = RegScore().fit(X, Y).card_
    low, high = card.provenance.metric_intervals["mae"]
    expected = f"mean absolute error {card.provenance.metrics['mae']:g} ({low:g} to {high:g})"
    assert expected in " ".join(str(card).split())


def test_card_huber_loss_says_what_it_estimates():
    assert "typical value" in " ".join(str(RegScore(loss="huber").fit(X, Y).card_).split())


def test_risk_score_few_events_warns_and_prints_caution():
    with pytest.warns(TrainingWarning, match=r"Too few events .*\(5.0 for each"):
        card = IntervalCodedScore(1).fit(X, Y.rank(ascending=False) <= 20).card_
    assert "Too few events" in str(card)


def test_card_skewed_target_compares_errors_with_best_constants(cases_directory):
    table = pd.read_csv(cases_directory / "skewed_cost.csv")
    card = RegScore().fit(table, table.med).card_
    metrics, text = card.provenance.metrics, " ".join(str(card).split())
    assert metrics["mae_of_median"] == pytest.approx(
        (table.med - table.med.median()).abs().mean(), 1e-3
    )
    assert f"against {metrics['mae_of_median']:g} for always predicting the median" in text
    assert f"against {metrics['rmse_of_mean']:g} for always predicting the mean" in text


def test_risk_score_rare_outcome_interval_contains_true_sensitivity(cases_directory, tables):
    sample = pd.read_csv(cases_directory / "rare_optimism.csv")
    support = pd.read_csv(tables / "support2_aps.csv")
    card = IntervalCodedScore().fit(sample, sample.y).card_

    true_sensitivity = card.predict(support[support.aps >= 80]).flag.dropna().mean()

    low, high = card.provenance.metric_intervals["sensitivity"]
    assert low < true_sensitivity < high


def test_card_skewed_target_has_no_bias(cases_directory):
    table = pd.read_csv(cases_directory / "skewed_cost.csv")
    estimates = RegScore().fit(table, table.med).predict(table)
    assert estimates.mean() == pytest.approx(table.med.mean(), abs=5)  # half of a step


def test_match_flag_rate_keeps_diagnostic_odds_ratio():
    sensitivity, specificity = match_flag_rate(
        0.4, 0.8, Events.from_mask(np.arange(100) < 30), 0.45
    )
    odds_ratio = sensitivity / (1 - sensitivity) * specificity / (1 - specificity)
    assert odds_ratio == pytest.approx(0.4 / 0.6 * 0.8 / 0.2)


@pytest.mark.parametrize("estimator_class", [RegScore, RiskScore])
def test_card_printed_flag_metrics_imply_its_flag_rate(estimator_class):
    card = estimator_class(flag=">120").fit(X, Y).card_
    metrics = card.provenance.metrics
    implied_rate = np.where(Y > 120, metrics["sensitivity"], 1 - metrics["specificity"]).mean()
    assert implied_rate == pytest.approx(card.predict(X).flag.mean(), abs=1e-3)
