"""The controls and behavior that RiskScore and IntervalCodedScore share."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_score

from barocard import BarocardError, IntervalCodedScore, RiskScore, TrainingWarning
from barocard_training.classification import compute_fold_aucs
from support.cards import make_synthetic_clinic

pytestmark = pytest.mark.slow

X, PRESSURE = make_synthetic_clinic(800)
NOISE = np.random.default_rng(1).logistic(size=len(X))
Y = (PRESSURE - 112) / 8 + NOISE > 0


@pytest.fixture(params=[RiskScore, IntervalCodedScore])
def classifier_class(request):
    return request.param


def get_term(card, name):
    (term,) = (term for term in card.terms if name in term.features)
    return term


@pytest.mark.parametrize("n_rules", [1, 2, 6])
def test_card_with_missing_values_has_at_most_n_rules(classifier_class, n_rules):
    table = X.mask(np.random.default_rng(0).random(X.shape) < [0.2, 0.02, 0.1, 0.01])
    card = classifier_class(n_rules=n_rules).fit(table, Y).card_
    assert 1 <= len(card.rules) <= n_rules


def test_require_and_exclude_determine_the_features(classifier_class):
    model = classifier_class(n_rules=2, require=["noise"], exclude=["effusion"]).fit(X, Y)
    assert model.card_.columns == ["age", "noise"]


def test_more_required_features_than_rules_is_rejected(classifier_class):
    with pytest.raises(BarocardError, match="2 features, more than n_rules=1"):
        classifier_class(n_rules=1, require=["age", "noise"]).fit(X, Y)


def test_required_feature_against_its_direction_is_rejected(classifier_class):
    with pytest.raises(BarocardError, match="smoker is required, but"):
        classifier_class(require=["smoker"], monotone={"smoker": -1}).fit(X, Y)


@pytest.mark.parametrize("direction", [1, -1])
def test_monotone_points_follow_the_direction_against_the_data(classifier_class, direction):
    y = ((X.age - 55) / 15) ** 2 - 2 + NOISE > 0
    card = classifier_class(n_rules=5, monotone={"age": direction}).fit(X, y).card_
    points = card.predict(X.sort_values("age")).points_age
    assert set(np.sign(np.diff(points))) == {0, direction}


def test_monotone_category_follows_the_order_of_its_levels(classifier_class):
    levels = ["None", "Mild", "Large"]
    schema = {"columns": [{"name": "effusion", "type": "category", "levels": levels}]}
    y = X.effusion.map({"None": 0, "Mild": -1, "Large": 2}) + NOISE > 0
    card = classifier_class(monotone={"effusion": 1}, schema=schema).fit(X, y).card_
    points = card.predict(X[:3].assign(effusion=levels)).points_effusion
    assert points[0] <= points[1] < points[2]


@pytest.mark.parametrize("label", ["Smoking", 1.0])
def test_checkbox_column_scores_when_it_is_filled_in(classifier_class, label):
    table = X.assign(smoker=pd.Series([label] * len(X)).where(X.smoker))
    points = classifier_class().fit(table, Y).card_.predict(table).points_smoker
    assert points[X.smoker].min() > 0
    assert set(points[~X.smoker]) == {0}


@pytest.mark.parametrize("flag", [">112", "<=112"])
def test_score_with_a_flag_is_the_accuracy_on_that_flag(classifier_class, flag):
    pressure = PRESSURE + 4 * NOISE
    model = classifier_class(flag=flag).fit(X, pressure)
    expected = np.mean(model.predict(X) == ((pressure > 112) == (flag == ">112")))
    assert expected > 0.75
    assert model.score(X, pressure) == pytest.approx(expected)


def test_cross_val_score_with_a_flag_is_the_accuracy(classifier_class):
    scores = cross_val_score(classifier_class(flag=">112"), X, PRESSURE + 4 * NOISE, cv=KFold(2))
    assert scores.min() > 0.75


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (X.effusion, "more than two classes"),
        (Y | True, "one class only"),
        (X.index < 2, "at least 3 rows"),
        (Y[:6], "at least 10 rows"),
    ],
)
def test_unlearnable_target_error_names_the_cause(classifier_class, y, message):
    with pytest.raises(BarocardError, match=message):
        classifier_class().fit(X[: len(y)], y)


def test_few_events_yield_a_small_card_that_generalises(classifier_class, data):
    train, test = (
        pd.read_csv(data / f"cases/indo_{name}.csv") for name in ("empty_card", "other_sites")
    )
    model = classifier_class().fit(train.drop(columns="y"), train.y)
    assert 1 <= len(model.card_.rules) <= 8
    assert roc_auc_score(test.y, model.decision_function(test)) >= 0.65


def test_card_of_noise_warns_that_it_may_fit_only_noise(classifier_class):
    with pytest.warns(TrainingWarning, match="may fit only noise"):
        classifier_class(require=["noise"]).fit(X[["noise"]], Y)


def test_fold_aucs_match_scikit_learn():
    scores, folds = expit(PRESSURE.round(-1).to_numpy() - 112), np.arange(len(Y)) % 3
    expected = [roc_auc_score(Y[folds == fold], scores[folds == fold]) for fold in range(3)]
    assert compute_fold_aucs(Y.to_numpy(float), scores, folds) == pytest.approx(expected)
