"""`ImageModel`'s check of unusual images, and its fingerprint."""

import numpy as np
import pytest

from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.image_model import UNUSUAL_IMAGE_WARNING

IMAGE = PreprocessedImage(np.zeros((3, 128, 128), np.uint8), warnings=("image is dark",))


@pytest.fixture(scope="module")
def model(stored):
    summary = {"rows": 100, "warning_distance": 2.5, "rejection_distance": 3.5}
    return stored.load("plr").model_copy(update={"format": 2, "embedding_summary": summary})


def test_check_image_near_training_images_keeps_its_warnings(model):
    assert model.check_image(IMAGE, 2.5) == (False, None, IMAGE.warnings)


def test_check_image_beyond_warning_distance_adds_warning(model):
    assert model.check_image(IMAGE, 3.5) == (True, None, (*IMAGE.warnings, UNUSUAL_IMAGE_WARNING))


def test_check_image_beyond_rejection_distance_rejects(model):
    error = model.check_image(IMAGE, 3.6).error
    assert isinstance(error, ImageError)
    assert str(error).startswith("image is too unlike the training images to be scored")


def test_check_image_with_beating_ventricle_only_warns(model):
    check = model.check_image(IMAGE._replace(has_beating_ventricle=True), 100)
    assert check.error is None
    assert UNUSUAL_IMAGE_WARNING in check.warnings


def test_check_image_format_1_model_is_never_unusual(stored):
    model = stored.load("plr")
    result = model.score(np.zeros((len(model.features), 1)), IMAGE.pixels[None])
    assert not model.check_image(IMAGE, result.distances[0]).is_unusual


def test_fingerprint_changes_with_inputs(model):
    first_input = model.inputs[0].model_copy(update={"reference": model.inputs[0].reference + 1})
    edited = model.model_copy(update={"inputs": [first_input, *model.inputs[1:]]})
    assert edited.fingerprint != model.fingerprint


def test_fingerprint_changes_with_preprocessing(model):
    preprocessing = model.preprocessing.model_copy(update={"field_of_view_mm": 200.0})
    edited = model.model_copy(update={"preprocessing": preprocessing})
    assert edited.fingerprint != model.fingerprint


def test_printed_model_adds_a_negative_reference(model):
    inputs = [
        network_input.model_copy(update={"reference": -1.5}) for network_input in model.inputs
    ]
    assert "weight × (value + 1.5)" in str(model.model_copy(update={"inputs": inputs}))
