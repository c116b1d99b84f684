import numpy as np
import pytest

from barocard import Schema
from barocard_scoring.images.types import Preprocessing
from barocard_training.tip.config import TipConfig
from barocard_training.tip.member import PRETRAINING
from barocard_training.tip.train import TipTrainer
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow


def test_checkpoint_path_depends_on_content_of_initial_weights(discs, tmp_path):
    cohort = make_cohort(discs.X.drop(columns="image"), discs.y, None, Schema())
    images = np.zeros((len(discs.y), 3, 8, 8), np.uint8)
    config = TipConfig(image="image", weights=str(tmp_path))
    preprocessing = Preprocessing(kind="still", size=128)
    (member,) = TipTrainer(cohort, images, preprocessing, config, "compact", tmp_path).members

    paths = []
    for content in (b"first", b"second", b"first"):
        (tmp_path / "model.safetensors").write_bytes(content)
        paths.append(member.get_checkpoint_path(PRETRAINING))
    assert paths[0] == paths[2] != paths[1]
