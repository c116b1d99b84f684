from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from barocard_training.tip.config import ARCHITECTURES


class DiscCohort(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    effects: pd.DataFrame


@pytest.fixture(scope="module")
def tiny_architecture():
    """Shrink the compact network, since these tests are about the method and not its size."""
    tiny = ARCHITECTURES["compact"]._replace(
        stage_count=1, image_size=32, embedding_dim=16, layer_count=1
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ARCHITECTURES, "compact", tiny)
        yield


@pytest.fixture(scope="session")
def discs(tmp_path_factory):
    """Synthetic images of a disc, whose radius adds to the target as two features do."""
    directory = tmp_path_factory.mktemp("discs")
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(700, 4)), columns=["line", "step", "noise", "more_noise"])
    X["image"] = [str(directory / f"{row}.png") for row in X.index]

    radii = rng.uniform(6, 26, len(X))
    distance_from_center = np.hypot(*np.mgrid[-32:32, -32:32])
    for path, radius in zip(X.image, radii, strict=True):
        Image.fromarray((255 * (distance_from_center < radius)).astype(np.uint8)).save(path)

    effects = pd.DataFrame({"line": 4 * X.line, "step": 8 * (X.step > 0.5), "image": radii})
    return DiscCohort(X, effects.sum(axis=1) + rng.normal(size=len(X)), effects)
