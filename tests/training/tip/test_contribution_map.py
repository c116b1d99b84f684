"""A model of images alone, and its map, on phantoms with a planted spot of known position."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from barocard_scoring.images.occlusion import GRID_SIZE
from barocard_scoring.images.preprocessing import preprocess_image
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.predictions.inference import infer
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.tip.config import ARCHITECTURES, TipConfig
from barocard_training.tip.train import train_image_model
from support.images import LOCATOR_CINE

pytestmark = pytest.mark.slow

TRAIN_COUNT, TEST_COUNT = 200, 20
CELL_PIXELS = 128 // GRID_SIZE
NO_RECORD = np.empty(0)


class Phantoms(NamedTuple):
    pixels: np.ndarray
    has_spot: np.ndarray
    spot_cells: np.ndarray


@pytest.fixture(scope="module")
def phantoms(example):
    """Half of the training rows, and every test row, have a bright spot in a random cell."""
    rng = np.random.default_rng(0)
    paths = sorted(example.glob("images/*"))[:30]
    hearts = np.array([preprocess_image([path], LOCATOR_CINE).pixels for path in paths])
    indices = np.append(np.arange(TRAIN_COUNT) % 20, 20 + np.arange(TEST_COUNT) % 10)
    pixels = hearts[indices] // 2
    has_spot = np.append(rng.random(TRAIN_COUNT) < 0.5, np.ones(TEST_COUNT, bool))
    spot_cells = rng.integers(1, GRID_SIZE - 1, (len(pixels), 2))
    for index in np.flatnonzero(has_spot):
        top, left = CELL_PIXELS * spot_cells[index] + 2
        pixels[index, :, top : top + 12, left : left + 12] = 255
    return Phantoms(pixels, has_spot, spot_cells)


def train_model(phantoms, **architecture):
    config = TipConfig(image="image", link="logistic")
    table = pd.DataFrame({"image": "unused", "spot": phantoms.has_spot[:TRAIN_COUNT]})
    cohort = prepare_cohort(TrainingInput(table, "spot"), config.cohort_requirements)
    small = ARCHITECTURES["small"]._replace(member_count=1, **architecture)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ARCHITECTURES, "small", small)
        images = phantoms.pixels[:TRAIN_COUNT]
        return train_image_model(cohort, images, LOCATOR_CINE, config, "small")


def compute_maps(model, phantoms):
    images = map(PreprocessedImage, phantoms.pixels[TRAIN_COUNT:])
    return np.array([model.compute_contribution_map(NO_RECORD, image).ravel() for image in images])


@pytest.fixture(scope="module")
def model(phantoms):
    return train_model(phantoms)


@pytest.fixture(scope="module")
def maps(model, phantoms):
    return compute_maps(model, phantoms)


def test_map_peaks_at_planted_spot(maps, phantoms):
    expected = np.ravel_multi_index(phantoms.spot_cells[TRAIN_COUNT:].T, (GRID_SIZE, GRID_SIZE))
    assert np.mean(maps.argmax(axis=1) == expected) >= 0.9


def test_map_differs_from_that_of_untrained_network(maps, phantoms):
    untrained = train_model(phantoms, learning_rate=0.0, epochs=1, min_step_count=0)
    untrained_maps = compute_maps(untrained.model_copy(update={"places": 10}), phantoms)
    assert abs(np.corrcoef(maps.ravel(), untrained_maps.ravel())[0, 1]) < 0.5


@pytest.mark.parametrize("detail", [False, True])
def test_infer_without_record_has_map_only_with_detail(model, phantoms, maps, detail):
    image = PreprocessedImage(phantoms.pixels[TRAIN_COUNT])
    (prediction,) = infer(model, np.empty((0, 1)), [image], detail).to_records()
    assert prediction.probability > 0.5
    assert prediction.contribution_map == (maps[0].reshape(8, 8).tolist() if detail else None)
