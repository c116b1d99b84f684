"""A tiny model of real ultrasound, given other real images."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from barocard import TIPRegressor

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table(data):
    table = pd.read_csv(data / "hc18/table.csv")
    return table.assign(image=[str(data / "hc18" / path) for path in table.image])


@pytest.fixture(scope="module")
def model(table, tiny_architecture):
    rows = table[table.exam % 5 != 0]
    estimator = TIPRegressor(epochs=1, pretrain=False)
    return estimator.fit(rows[["image", "pixel_size_mm"]], rows.hc_mm, rows.exam).model_


@pytest.fixture(scope="module")
def held_out_predictions(model, table):
    return model.predict(table[table.exam % 5 == 0])


def test_predict_held_out_ultrasound_is_rarely_rejected(held_out_predictions):
    assert held_out_predictions.error.notna().mean() <= 0.01


def test_predict_held_out_ultrasound_rarely_gets_warning(held_out_predictions):
    assert held_out_predictions.warnings.str.contains("unlike", na=False).mean() <= 0.05


@pytest.mark.parametrize(
    ("blur_pixels", "noise_std", "suffix"), [(0, 3, "png"), (1, 0, "png"), (0, 0, "jpg")]
)
def test_predict_ultrasound_of_lower_quality_is_accepted(
    model, table, tmp_path, blur_pixels, noise_std, suffix
):
    rng = np.random.default_rng(0)
    rows = table[table.exam % 5 == 0][::5]
    paths = [str(tmp_path / f"{row}.{suffix}") for row in rows.index]
    for source_path, path in zip(rows.image, paths, strict=True):
        pixels = gaussian_filter(np.asarray(Image.open(source_path), float), blur_pixels)
        pixels += rng.normal(0, noise_std, pixels.shape)
        Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)).save(path)
    assert model.predict(rows.assign(image=paths)).error.dropna().tolist() == []


def test_predict_cardiac_frames_are_rejected(model, data, tmp_path):
    paths = []
    for stack_path in data.glob("stacks/SCD*1.nii.gz"):
        stack = nibabel.load(stack_path).dataobj
        paths.append(str(tmp_path / f"{len(paths)}.png"))
        Image.fromarray(stack[:, :, stack.shape[2] // 2, 0].T.astype(np.uint8)).save(paths[-1])
    predictions = model.predict(pd.DataFrame({"image": paths, "pixel_size_mm": 0.12}))
    assert predictions.error.str.contains("too unlike", na=False).mean() >= 0.95
