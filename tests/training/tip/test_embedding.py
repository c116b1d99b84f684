"""The distance of an image from the training images."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from barocard_training.tip.embedding import LogMahalanobis, embed_images, fit_embedding_distance

pytestmark = pytest.mark.slow


def sample_blocks(row_count, seed, distribution="standard_normal", **parameters):
    """Three blocks of correlated dimensions, from a distribution that does not depend on `seed`."""
    mixing = np.random.default_rng(0).normal(size=(3, 20, 20)) * 0.7 ** np.arange(20)[:, None]
    sample = getattr(np.random.default_rng(seed), distribution)
    return list(torch.tensor(sample(size=(3, row_count, 20), **parameters) @ mixing).float())


def test_log_mahalanobis_many_samples_matches_scipy():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(20_000, 4)) @ (np.eye(4) + 0.3) + 5
    queries = rng.normal(size=(6, 4))
    precision = np.linalg.inv(np.cov(samples.T))
    expected = cdist(queries, samples.mean(axis=0)[None], "mahalanobis", VI=precision)[:, 0]
    log_distances = LogMahalanobis(torch.tensor(samples).float())(torch.tensor(queries).float())
    assert log_distances.exp().numpy() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("row_count", [10, 30, 300])
@pytest.mark.parametrize("parameters", [{}, {"distribution": "standard_t", "df": 5}])
def test_limits_new_valid_rows_stay_within_target_rates(row_count, parameters):
    new_blocks = sample_blocks(2000, 100, **parameters)
    warning_rates, rejection_rates = [], []
    for seed in range(1, 11):
        fit = fit_embedding_distance(sample_blocks(row_count, seed, **parameters), None)
        distances = fit.module(new_blocks).numpy()
        warning_rates.append(np.mean(distances > fit.summary.warning_distance))
        rejection_rates.append(np.mean(distances > fit.summary.rejection_distance))
    assert np.mean(warning_rates) <= 0.05
    assert np.mean(rejection_rates) <= 0.01


def test_limits_repeated_images_of_patient_do_not_reject_new_patients():
    blocks = [block.repeat(5, 1) for block in sample_blocks(20, 1)]
    fit = fit_embedding_distance(blocks, np.tile(np.arange(20), 5))
    distances = fit.module(sample_blocks(500, 2)).numpy()
    assert np.mean(distances > fit.summary.rejection_distance) <= 0.01


@pytest.mark.parametrize("block_index", range(2))
def test_distance_shift_in_one_fixed_block_exceeds_rejection_limit(block_index):
    fit = fit_embedding_distance(sample_blocks(300, 1), None)
    blocks = sample_blocks(50, 2)
    blocks[block_index] += 3
    assert fit.module(blocks).min() > fit.summary.rejection_distance


def test_distance_shift_in_encoder_block_rejects_only_rows_that_others_warn_of():
    fit = fit_embedding_distance(sample_blocks(300, 1), None)
    blocks = sample_blocks(500, 2)
    is_accepted = fit.module(blocks) <= fit.summary.warning_distance
    blocks[2] += 100
    assert fit.module(blocks)[is_accepted].max() <= fit.summary.rejection_distance


def test_distance_identical_training_images_is_finite():
    blocks = embed_images(np.zeros((12, 3, 32, 32), np.uint8))
    assert fit_embedding_distance(blocks, None).module(blocks).isfinite().all()
