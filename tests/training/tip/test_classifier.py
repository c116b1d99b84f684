"""`TIPClassifier`, ensembles and the contribution map, on synthetic images."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import barocard
from barocard import BarocardError, TIPClassifier, plots
from barocard_scoring.images.types import Preprocessing
from barocard_training.tip.config import ARCHITECTURES, TipConfig
from barocard_training.tip.network import TargetScale
from barocard_training.tip.train import TipTrainer
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow

TRAIN_ROWS, TEST_ROWS = slice(300), slice(300, 600)


@pytest.fixture(scope="module")
def log_odds(discs):
    return (discs.effects.image - 16) / 3 + discs.effects.line / 3


@pytest.fixture(scope="module")
def labels(log_odds):
    is_case = np.random.default_rng(0).random(len(log_odds)) < expit(log_odds)
    return pd.Series(np.where(is_case, "disease", "healthy"), name="diagnosis")


@pytest.fixture(scope="module")
def ensemble(discs, labels):
    classifier = TIPClassifier(size="small", epochs=8, pretrain=False, positive="disease")
    return classifier.fit(discs.X[["image", "line", "noise"]][TRAIN_ROWS], labels[TRAIN_ROWS])


@pytest.fixture(scope="module")
def predictions(ensemble, discs):
    return ensemble.model_.predict(discs.X[TEST_ROWS])


def test_risk_is_nearly_as_good_as_true_risk(predictions, labels, log_odds):
    is_case = labels[TEST_ROWS] == "disease"
    best_loss = log_loss(is_case, expit(log_odds[TEST_ROWS]))
    assert log_loss(is_case, predictions.probability) < best_loss + 0.06


def test_points_sum_to_score(predictions):
    totals = predictions.filter(regex="baseline|points_").sum(axis=1)
    assert totals.tolist() == pytest.approx(predictions.estimate)


def test_points_recover_planted_effect(predictions, discs):
    assert predictions.points_line.corr(discs.effects.line[TEST_ROWS]) > 0.9


def test_printed_auc_is_near_that_of_new_patients(ensemble, predictions, labels):
    auc = roc_auc_score(labels[TEST_ROWS] == "disease", predictions.estimate)
    assert ensemble.model_.provenance.metrics["auc"] == pytest.approx(auc, abs=0.07)


def test_predict_proba_has_columns_in_order_of_classes(ensemble, predictions, discs):
    probabilities = ensemble.predict_proba(discs.X[TEST_ROWS][:20])
    assert ensemble.classes_.tolist() == ["disease", "healthy"]
    assert probabilities[:, 0] == pytest.approx(predictions.probability[:20], abs=1e-3)


def test_predict_value_beyond_limits_has_class(ensemble, discs):
    assert ensemble.predict(discs.X[:1].assign(line=1e4)).tolist() == ["disease"]


def test_training_curves_of_ensemble_show_its_loss(ensemble):
    (loss_line,) = plots.training_curves(ensemble.model_).axes[1].lines
    assert loss_line.get_ydata()[-1] < 1


def test_evaluate_reports_auc_of_predictions(ensemble, predictions, discs, labels):
    table = discs.X.assign(diagnosis=labels)[TEST_ROWS]
    expected = roc_auc_score(table.diagnosis == "disease", predictions.estimate)
    figures = barocard.evaluate(ensemble.model_, table).figures
    assert figures["value"]["auc"] == pytest.approx(expected)


def test_saved_model_gives_same_predictions(ensemble, predictions, discs, tmp_path):
    ensemble.save(tmp_path)
    loaded_predictions = barocard.load(tmp_path).predict(discs.X[TEST_ROWS][:5])
    assert loaded_predictions.probability.tolist() == predictions.probability[:5].tolist()


@pytest.mark.usefixtures("tiny_architecture")
@pytest.mark.parametrize("settings", [{"head": "prs"}, {"head": "plain"}], ids=str)
def test_other_heads_learn_flag_of_numeric_target(discs, settings):
    classifier = TIPClassifier(flag=">18", epochs=8, pretrain=False, **settings)
    model = classifier.fit(discs.X[TRAIN_ROWS], discs.y[TRAIN_ROWS]).model_
    scores = model.predict(discs.X[TEST_ROWS]).estimate
    assert roc_auc_score(discs.y[TEST_ROWS] > 18, scores) > 0.7


def test_fit_small_size_with_weights_raises(discs, labels):
    with pytest.raises(BarocardError, match="`weights` are those of a ResNet"):
        TIPClassifier(size="small", weights="imagenet").fit(discs.X[:40], labels[:40])


def test_binary_errors_match_log_loss():
    y, totals = np.array([0.0, 0, 1, 0, 1]), torch.tensor([-1.0, 0.3, 2, 0, -0.5])
    scale = TargetScale.fit(y, is_binary=True)
    errors = scale.compute_errors(totals, torch.tensor(scale.standardize(y)))
    assert float(errors.mean()) == pytest.approx(log_loss(y, scale.restore(totals).sigmoid()))


def make_visits(patient_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(60, 10, 2 * patient_count)})
    y = pd.Series(rng.normal(size=len(X)))
    return make_cohort(X, y, pd.Series(X.index // 2), barocard.Schema())


@pytest.mark.parametrize(
    ("patient_count", "is_short_axis", "settings", "expected"),
    [
        (499, True, {}, "small"),
        (500, True, {}, "compact"),
        (100, False, {}, "compact"),
        (100, True, {"link": "identity"}, "compact"),
        (100, True, {"head": "prs"}, "compact"),
        (100, True, {"weights": "imagenet"}, "compact"),
        (100, True, {"size": "authors"}, "authors"),
    ],
)
def test_choose_size(patient_count, is_short_axis, settings, expected):
    config = TipConfig(image="image", **{"link": "logistic"} | settings)
    assert config.choose_size(make_visits(patient_count), is_short_axis) == expected


def test_ensemble_excludes_every_patient_from_exactly_one_member():
    cohort, images = make_visits(30), np.zeros((60, 3, 8, 8), np.uint8)
    preprocessing = Preprocessing(kind="still", size=128)
    trainer = TipTrainer(cohort, images, preprocessing, TipConfig(image="image"), "small")
    is_unseen = np.array([~member.split.pretraining_mask for member in trainer.members])
    assert len(is_unseen) == ARCHITECTURES["small"].member_count
    assert is_unseen.sum(axis=0).tolist() == [1] * 60
    assert is_unseen[:, ::2].tolist() == is_unseen[:, 1::2].tolist()
