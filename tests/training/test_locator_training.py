"""The script that trains the ventricle locator's network."""

import numpy as np
import pytest
import torch

from barocard_scoring.images.cine import Cine
from barocard_scoring.images.segmentation import Segmenter
from scripts.locator import trainer
from scripts.locator.dataset import Example, read_patients
from scripts.locator.network import export_network
from scripts.locator.overload import CAVITY_LABEL, WALL_LABEL, draw_pressure_overload

pytestmark = pytest.mark.slow


@pytest.fixture
def example():
    radii = np.hypot(*np.indices((128, 128)) - 63.5)
    labels = np.select([radii < 10, radii < 14], [CAVITY_LABEL, WALL_LABEL]).astype(np.uint8)
    return Example(np.uint8([20, 200, 60])[labels], labels, True, np.zeros(2), 160.0)


def test_read_patients_holds_out_every_third(data):
    patients = read_patients(data / "stacks")
    assert [patient.is_held_out for patient in patients] == [True, False, False] * 10


def test_draw_pressure_overload_flattens_side_of_right_ventricle(example):
    cavity = example.labels == CAVITY_LABEL
    _, labels = draw_pressure_overload(example.frame, cavity, 2.5, 0.0, np.random.default_rng(0))
    removed_columns = np.nonzero(cavity & (labels != CAVITY_LABEL))[1]
    assert removed_columns.mean() > 66


def test_export_network_matches_trained_network(example, monkeypatch):
    monkeypatch.setattr(trainer, "BATCH_SIZE", 2)
    network = trainer.train_network([example], step_count=20).cpu()
    cine = Cine(np.float32([example.frame]), np.array([[0, 2.5, 0], [2.5, 0, 0]]))

    segmentation = Segmenter(export_network(network)).segment([cine], 96, np.zeros(2))
    expected = network(torch.from_numpy(segmentation.views[:, None])).sigmoid().detach()
    np.testing.assert_allclose(segmentation.cavity, expected[:, 0], atol=1e-4)
