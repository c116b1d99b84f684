"""`compare`: cards and standard learners on the same folds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from barocard import BarocardError, compare

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def interaction_comparison():
    """The target has an interaction, which an additive card cannot represent."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=list("abc"))
    return compare(X, 3 * (X.a > 0) + 4 * np.sign(X.b * X.c), rules=[3], flag=">0")


def test_compare_interaction_target_favors_boosting(interaction_comparison):
    assert interaction_comparison.means["mae"].idxmin() == "gradient boosting"


def test_compare_p_value_has_nadeau_bengio_correction(interaction_comparison):
    errors = interaction_comparison.folds["mae"].unstack(0)
    t = stats.ttest_rel(errors["RegScore, 3 rules"], errors["random forest"]).statistic
    expected = 2 * stats.t.sf(abs(t) * (0.2 / (0.2 + 0.25)) ** 0.5, 4)
    p_value = interaction_comparison.tests["p"]["RegScore, 3 rules", "random forest"]
    assert p_value == pytest.approx(expected)


def test_compare_null_model_predicts_majority_class(interaction_comparison):
    null_model = interaction_comparison.means.loc["no model"]
    assert null_model["auc"] == 0.5
    assert null_model["accuracy"] >= 0.5


def test_comparison_json_keys_are_stable(interaction_comparison):
    fields = interaction_comparison.to_dict()
    assert list(fields) == ["measure", "means", "folds", "tests", "notes"]
    assert list(fields["tests"]["RegScore, 3 rules"]["no model"]) == ["difference", "p"]


def test_compare_with_groups_prevents_memorization():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 10)
    X = pd.DataFrame(rng.normal(size=(40, 4))[patients])
    y = rng.normal(size=40)[patients]
    by_row = compare(X, y, False, rules=[5]).means["mae"]
    by_patient = compare(X, y, patients, rules=[5]).means["mae"]
    assert by_row["random forest"] < 0.3 * by_patient["no model"]
    assert by_patient["random forest"] > 0.9 * by_patient["no model"]


@pytest.fixture(scope="module")
def binary_comparison(tables):
    X = pd.read_csv(tables / "cleveland.csv")
    return compare(X, X.pop("disease"), rules=[5], folds=3)


def test_compare_binary_target_shows_both_methods(binary_comparison):
    assert binary_comparison.cards == ["RiskScore, 5 rules", "ICS", "ICS*"]
    assert binary_comparison.means["auc"][["ICS*", "logistic regression"]].min() > 0.85


def test_compare_binary_target_shows_size_and_calibration(binary_comparison):
    means = binary_comparison.means
    assert 1 <= means["rules"]["RiskScore, 5 rules"] <= 5
    assert means["brier"][binary_comparison.cards].max() < 0.8 * means["brier"]["no model"]
    assert 0.5 < means["calibration_slope"]["RiskScore, 5 rules"] < 2


def test_compare_rare_condition_uses_model_specific_cutoffs():
    """No risk reaches 50%, so a cutoff there would flag nothing."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"exposed": rng.random(900) < 0.3, "other": rng.random(900) < 0.5})
    y = 10 - X.exposed * 1.2 + rng.normal(size=900)
    means = compare(X, y, method="riskscore", flag="<8", rules=[2], folds=2).means
    assert means["sensitivity"].drop("no model").min() > 0.5
    assert means["auc"].drop("no model").min() > 0.7


def test_compare_null_model_predicts_median():
    X = pd.DataFrame({"a": np.arange(100) % 2})
    y = np.where(np.arange(100) % 5, 0.0, 10.0) + np.arange(100) / 1e4
    assert compare(X, y, rules=[1], folds=2).means["mae"]["no model"] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 1}, r"folds must be in \[2, 100\], got 1"),
        ({"method": "tip"}, "method must be .* got 'tip'"),
        ({"rules": []}, "rules must hold at least one"),
    ],
)
def test_compare_invalid_argument_names_parameter(arguments, message):
    with pytest.raises(BarocardError, match=message):
        compare(pd.DataFrame({"a": range(20)}), range(20), **arguments)


def test_compare_seed_over_32_bits_runs():
    X = pd.DataFrame({"a": np.resize([0, 1, 2], 60)})
    result = compare(X, 10 * X.a.rename("y"), rules=[2], folds=2, seed=2**40)
    assert result.means["mae"]["decision tree"] == 0
