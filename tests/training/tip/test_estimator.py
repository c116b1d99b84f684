"""`TIPRegressor`, with a tiny network."""

import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image

from barocard import BarocardError, TIPRegressor
from barocard_scoring.utils.onnx_runtime import OnnxSession

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tiny_architecture")]
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

TRAIN_ROWS, TEST_ROWS = slice(500), slice(500, None)


@pytest.fixture(scope="module", params=["plr", "prs"])
def estimator(request, discs, tiny_architecture):
    estimator = TIPRegressor(request.param, epochs=30, pretrain=False)
    return estimator.fit(discs.X[TRAIN_ROWS], discs.y[TRAIN_ROWS])


@pytest.fixture(scope="module")
def predictions(estimator, discs):
    return estimator.model_.predict(discs.X[TEST_ROWS])


@pytest.fixture(scope="module", params=["plr", "prs"])
def paper_model(request, discs, tiny_architecture):
    """Trained on 200 rows, of which 80 have no target."""
    X, y = discs.X[:200], discs.y[:200]
    estimator = TIPRegressor(request.param, form="paper", n_rules=2, epochs=2)
    return estimator.fit(X, y.mask(y.index < 80)).model_


@pytest.mark.parametrize(
    ("column", "effect", "min_correlation"),
    [("points_line", "line", 0.9), ("points_step", "step", 0.85), ("baseline", "image", 0.9)],
)
def test_additive_head_recovers_planted_effect(predictions, discs, column, effect, min_correlation):
    assert predictions[column].corr(discs.effects[effect][TEST_ROWS]) > min_correlation


def test_additive_head_noise_features_get_few_points(predictions):
    total_points = predictions.filter(like="points_").abs().sum()
    assert total_points.filter(like="noise").sum() < 0.05 * total_points.sum()


def test_predict_after_deepcopy_matches_model(estimator, predictions, discs):
    estimates = deepcopy(estimator).predict(discs.X[TEST_ROWS])
    assert estimates.tolist() == predictions.estimate.tolist()


@pytest.fixture
def noise_table(discs, tmp_path):
    """Three rows, of which the second has an image of noise."""
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    table = discs.X[:3].copy()
    table.loc[1, "image"] = str(tmp_path / "noise.png")
    return table


def test_model_predict_noise_image_rejects_only_its_row(estimator, noise_table):
    predictions = estimator.model_.predict(noise_table)
    assert predictions.estimate.isna().tolist() == [False, True, False]
    assert "too unlike the training images" in predictions.error[1]


def test_predict_noise_image_raises(estimator, noise_table):
    with pytest.raises(BarocardError, match="in row 1, the image is too unlike"):
        estimator.predict(noise_table)


def test_model_predict_valid_images_rarely_get_warning(predictions):
    assert predictions.warnings.str.contains("unlike").sum() <= 0.05 * len(predictions)


def test_provenance_counts_only_rows_with_target(paper_model):
    assert paper_model.provenance.rows == 120


def test_provenance_has_pretraining_loss_per_epoch(paper_model):
    assert len(paper_model.provenance.curves["pretraining_loss"]) == 2


def test_paper_head_points_sum_to_estimate(paper_model, discs):
    predictions = paper_model.predict(discs.X[:20])
    totals = predictions.filter(regex="baseline|points_").sum(axis=1)
    assert totals.tolist() == pytest.approx(predictions.estimate)


@pytest.mark.parametrize("paper_model", ["prs"], indirect=True)
def test_paper_prs_uses_at_most_n_rules(paper_model, discs):
    points = paper_model.predict(discs.X[:20]).filter(like="points_")
    assert (points != 0).sum(axis=1).max() <= 2


def test_fit_onnx_differs_from_torch_raises(discs, monkeypatch):
    run = OnnxSession.run
    monkeypatch.setattr(
        OnnxSession, "run", lambda *arguments: [output + 0.1 for output in run(*arguments)]
    )
    with pytest.raises(BarocardError, match="disagree"):
        TIPRegressor(epochs=1, pretrain=False).fit(discs.X[:40], discs.y[:40])


def test_fit_identical_images_accepts_that_image(discs, noise_table):
    X = discs.X[:50].assign(image=noise_table.image[1])
    model = TIPRegressor(epochs=1, pretrain=False).fit(X, discs.y[:50]).model_
    assert model.predict(X[:1]).warnings.isna().all()


def test_fit_without_torch_names_extra(discs, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BarocardError, match=r"pip install '\.\[tip\]'"):
        TIPRegressor().fit(discs.X[:20], discs.y[:20])


@requires_gpu
def test_fit_on_gpu_same_seed_gives_same_model(discs):
    first = TIPRegressor(epochs=2).fit(discs.X[:200], discs.y[:200])
    second = TIPRegressor(epochs=2).fit(discs.X[:200], discs.y[:200])
    assert first.model_ == second.model_


@requires_gpu
def test_fit_on_gpu_restores_torch_state(discs):
    rng_state = torch.cuda.get_rng_state()
    TIPRegressor(epochs=1).fit(discs.X[:40], discs.y[:40])
    assert torch.equal(torch.cuda.get_rng_state(), rng_state)
    assert not torch.are_deterministic_algorithms_enabled()


@requires_gpu
def test_fit_more_processes_than_gpus_raises(discs, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(torch.cuda.device_count() + 1))
    with pytest.raises(BarocardError, match="each process needs its own GPU"):
        TIPRegressor().fit(discs.X[:40], discs.y[:40])


def test_skewed_target_estimates_have_its_mean(discs):
    X = discs.X[:300]
    y = np.random.default_rng(0).lognormal(sigma=1.2, size=len(X))
    estimates = TIPRegressor(epochs=15, pretrain=False).fit(X, y).model_.predict(X)["estimate"]
    assert estimates.mean() == pytest.approx(y.mean(), rel=0.15)
