"""The parts of the network."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from barocard import BarocardError
from barocard_training.tip.config import ARCHITECTURES
from barocard_training.tip.encoder import Encoder
from barocard_training.tip.pretraining import _compute_cross_entropy
from barocard_training.tip.resnet import ImageEncoder

pytestmark = pytest.mark.slow

CELLS = torch.tensor([[0.5, 2, np.nan]])


@pytest.fixture(scope="module")
def authors_encoder():
    architecture = ARCHITECTURES["authors"]
    return Encoder(ImageEncoder(architecture), [0, 3, 0], architecture).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def resnet18():
    return timm.create_model("resnet18")


@pytest.fixture(scope="module")
def weights_directory(resnet18, tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    save_file(resnet18.state_dict(), directory / "model.safetensors")
    return str(directory)


def test_encode_table_missing_cell_affects_no_other_token(authors_encoder):
    before = authors_encoder.encode_table(CELLS)
    authors_encoder.table_embedding.mask_token += torch.linspace(0, 1, 512)
    after = authors_encoder.encode_table(CELLS)
    assert torch.isclose(before, after).all(dim=2).tolist() == [[True, True, True, False]]


def test_fuse_tokens_returns_cls_and_feature_tokens(authors_encoder):
    table_tokens = authors_encoder.encode_table(CELLS)
    image_tokens = authors_encoder.image_encoder(torch.zeros(1, 3, 128, 128))
    assert authors_encoder.fuse_tokens(table_tokens, image_tokens).shape == (1, 4, 512)


def test_image_encoder_authors_size_has_resnet50_parameter_count(authors_encoder):
    parameters = authors_encoder.image_encoder.parameters()
    assert sum(parameter.numel() for parameter in parameters) == 23_508_032


def test_cross_entropy_matches_torch():
    torch.manual_seed(0)
    logits, labels = 20 * torch.randn(6, 4, 5), torch.randint(5, (6, 4))
    expected = torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
    assert torch.allclose(_compute_cross_entropy(logits, labels), expected, atol=1e-5)


def test_load_pretrained_directory_loads_timm_weights(resnet18, weights_directory):
    encoder = ImageEncoder(ARCHITECTURES["compact"])
    encoder.load_pretrained(weights_directory)
    assert torch.equal(encoder.backbone.layer3[1].conv2.weight, resnet18.layer3[1].conv2.weight)


def test_load_pretrained_other_depth_raises(authors_encoder, weights_directory):
    with pytest.raises(BarocardError, match="does not contain timm's resnet50"):
        authors_encoder.image_encoder.load_pretrained(weights_directory)
