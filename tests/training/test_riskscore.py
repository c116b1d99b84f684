import doctest
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from barocard import BarocardError, RiskScore, Schema, load
from barocard_training.config import PocketScoreConfig
from barocard_training.constraints import FeatureConstraints
from barocard_training.riskscore import estimator
from barocard_training.riskscore.likelihood import LogisticLikelihood
from barocard_training.search.integer_points import PointConstraints, PointEffects, round_points
from barocard_training.search.pocket_score import PocketScoreLoss
from barocard_training.search.tuning import Hyperparameters
from support.cards import make_synthetic_clinic
from support.cli import run_cli
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow


def make_planted_data(row_count, seed=0):
    """Return a table, an outcome and its true risk, whose log-odds are in the ratio 2:1:3."""
    X, _ = make_synthetic_clinic(row_count, seed)
    X["age"] = X.age // 10 * 10
    risks = expit(0.8 * (2 * (X.age >= 60) + X.smoker + 3 * (X.effusion == "Large")) - 2)
    return X, (np.random.default_rng(seed + 1).random(row_count) < risks).rename("event"), risks


X, Y, _ = make_planted_data(6000)


@pytest.fixture(scope="module")
def model():
    return RiskScore(3).fit(X, Y)


def make_incomplete_table(seed):
    """Return numbers and a category with many levels, with few or many missing values."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(500, 3)).round(2), columns=["a", "b", "c"])
    sites = rng.integers(9, size=500)
    log_odds = table @ rng.normal(0, 2, 3) + rng.normal(0, 2, 9)[sites]
    is_missing = rng.random((500, 4)) < [0.2, 0.02, 0, 0.1]
    y = log_odds + 3 * is_missing[:, 0] + rng.logistic(size=500) > 0
    return table.assign(site=np.array(list("pqrstuvwx"))[sites]).mask(is_missing), y


@parametrize_with_checks([RiskScore()])
def test_riskscore_passes_estimator_checks(estimator, check):
    check(estimator)


def test_docstring_example_runs():
    result = doctest.testmod(estimator)
    assert result.attempted
    assert not result.failed


def test_riskscore_finds_the_planted_rules_with_the_smallest_points(model):
    points = {rule.rule: rule.points for rule in model.card_.rules}
    assert points == {"age ≥ 60": 2, "smoker = true": 1, "effusion = Large": 3}


def test_predicted_risks_are_near_the_true_risks(model):
    table, _, risks = make_planted_data(2000, seed=5)
    assert model.predict_proba(table)[:, 1] == pytest.approx(risks, abs=0.03)


def test_estimator_and_saved_card_agree(model, tmp_path):
    model.save(tmp_path)
    assert model.predict_proba(X)[:, 1] == pytest.approx(load(tmp_path).predict(X).probability)


def test_same_data_settings_and_seed_produce_the_same_card(model):
    assert RiskScore(3).fit(X, Y).card_ == model.card_


def test_auto_size_is_the_planted_size():
    assert len(RiskScore("auto").fit(X, Y).card_.rules) == 3


def test_alternatives_have_other_features():
    twin = X.age + np.random.default_rng(0).normal(0, 4, len(X))
    pool = RiskScore(3, alternatives=2).fit(X.assign(twin=twin), Y).pool_
    assert len({frozenset(card.columns) for card in pool}) == 3
    assert set(pool[0].columns) ^ set(pool[1].columns) == {"age", "twin"}


@pytest.mark.parametrize("seed", range(12))
def test_every_printed_row_is_an_integer_within_max_points(seed):
    max_points, n_rules = [1, 3, 5][seed % 3], [4, 12][seed % 2]
    card = RiskScore(n_rules, max_points=max_points).fit(*make_incomplete_table(seed)).card_
    table = make_incomplete_table(seed)[0].dropna(subset="b")  # b's average is not whole
    points = card.predict(table).filter(like="points_").to_numpy()
    assert set(points.flat) <= set(range(-max_points, max_points + 1))
    assert len(card.rules) <= n_rules


def test_separable_classes_yield_a_perfect_card():
    y = (X.age >= 60) & X.smoker
    assert roc_auc_score(y, RiskScore().fit(X, y).decision_function(X)) == 1


@pytest.mark.parametrize("settings", [{"n_rules": 0}, {"max_points": 0}, {"l2": 0}])
def test_invalid_setting_error_names_it(settings):
    with pytest.raises(BarocardError, match=next(iter(settings))):
        RiskScore(**settings).fit(X, Y)


def test_fold_weights_match_scikit_learn_logistic_regression():
    table, y = make_incomplete_table(0)
    cohort = make_cohort(
        table[["b", "c"]].assign(d=table.c > 1), y, None, Schema(), two_classes=True
    )
    folds, constraints = np.arange(len(cohort.y)) % 3, FeatureConstraints()
    likelihood = LogisticLikelihood(cohort.y)
    loss = PocketScoreLoss(cohort, likelihood, folds, PocketScoreConfig(), constraints)

    fit = loss.get_fit(Hyperparameters(n_rules=8, l2=10.0), 1)

    columns = {}
    for column in fit.columns:
        condition = loss.candidates.rules[column]
        values = cohort.values[condition.feature][folds != 1]
        is_true = pd.Series(condition.evaluate(values), dtype=float)
        columns[column] = is_true.mask(np.isnan(values))
    design, y = pd.DataFrame(columns), cohort.y[folds != 1]
    peer = LogisticRegression(alpha=10.0 * y.var(), tol=1e-8)
    peer.fit(design.fillna(design.mean()), y)
    assert fit.coefficients[1:] == pytest.approx(peer.coef_[0], abs=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_rounded_points_are_nearly_as_good_as_brute_force(seed):
    rng = np.random.default_rng(seed)
    design, log_odds = rng.random((200, 4)) < 0.4, rng.normal(size=4)
    hessian = np.cov(design.T)
    bounds = PointConstraints(np.full(4, -3.0), np.full(4, 3.0), np.empty((0, 4)), np.empty(0))

    def compute_explained(points):
        return (points @ hessian @ log_odds) ** 2 / (points @ hessian @ points)

    points = round_points(log_odds, hessian, bounds, PointEffects.make_exact(4, 3)).points

    all_points = np.array([points for points in product(range(-3, 4), repeat=4) if any(points)])
    assert compute_explained(points) >= 0.997 * max(map(compute_explained, all_points))


def test_train_command_defaults_to_a_risk_score_for_two_classes(tables, tmp_path):
    run_cli("train", tables / "cleveland.csv", "--target", "disease", "--out", tmp_path)
    provenance = load(tmp_path).provenance
    assert provenance.method == "riskscore"
    assert provenance.metrics["auc"] > 0.85


def test_train_command_two_classes_and_unknown_code_defaults_to_a_risk_score(tables, tmp_path):
    table = pd.read_csv(tables / "cleveland.csv")
    table.loc[:9, "disease"] = 9
    table.to_csv(tmp_path / "coded.csv", index=False)
    schema = Schema(columns=[{"name": "disease", "unknown_codes": [9]}])
    (tmp_path / "schema.json").write_text(schema.to_json())

    run_cli("train", tmp_path / "coded.csv", "--target", "disease", "--out", tmp_path / "card")

    assert load(tmp_path / "card").provenance.method == "riskscore"
