"""The image encoder: the first stages of a timm ResNet, or four convolutions."""

from itertools import pairwise
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F

from barocard_scoring.errors import ModelError
from barocard_training.tip.config import ArchitectureConfig

WEIGHTS_FILE = "model.safetensors"
CONVNET_CHANNELS = (16, 32, 64, 64)
CONVNET_STRIDES = (2, 2, 2, 1)


class ImageEncoder(nn.Module):
    """Map gray levels (batch, 3, size, size) to tokens (batch, positions, channels)."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: ArchitectureConfig) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone: nn.Module
        if architecture.backbone == "convnet":
            self.backbone, self.channel_count = _build_convnet(), CONVNET_CHANNELS[-1]
        else:
            self.backbone, self.channel_count = _build_resnet(architecture)

        for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Encode images (batch, 3, size, size) as tokens (batch, positions, channels)."""
        features = self.backbone((self.resize(images) - self.mean) / self.std)
        feature_map: Tensor = features[-1] if isinstance(features, list) else features
        return feature_map.flatten(2).transpose(1, 2)

    def resize(self, images: Tensor) -> Tensor:
        """Average `images` down to the size that the backbone takes."""
        pixels = images.float()
        factor = pixels.shape[-1] // self.architecture.image_size
        return F.avg_pool2d(pixels, factor) if factor > 1 else pixels

    def load_pretrained(self, weights: str) -> None:
        """Load "imagenet" from the Hugging Face hub, or a local safetensors file or directory."""
        resnet_name = self.architecture.backbone
        path = find_weights_file(weights, resnet_name)
        try:
            tensors = load_file(path)
            names = self.backbone.state_dict()
            self.backbone.load_state_dict({name: tensors[name] for name in names})
        except SafetensorError, KeyError, RuntimeError:
            raise ModelError(f"{path} does not contain timm's {resnet_name}") from None


def _build_convnet() -> nn.Module:
    layers: list[nn.Module] = []
    for (inputs, outputs), stride in zip(
        pairwise((3, *CONVNET_CHANNELS)), CONVNET_STRIDES, strict=True
    ):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def _build_resnet(architecture: ArchitectureConfig) -> tuple[nn.Module, int]:
    """Return the ResNet's first stages, and their number of output channels."""
    resnet = timm.create_model(
        architecture.backbone, features_only=True, out_indices=[architecture.stage_count]
    )
    # The learning rates assume torch's default initialization, which is smaller than timm's.
    for module in resnet.modules():
        if isinstance(module, nn.Conv2d):
            module.reset_parameters()
    return resnet, resnet.feature_info.channels()[-1]  # type: ignore[union-attr,operator]


def find_weights_file(weights: str, resnet_name: str) -> Path:
    """Return the safetensors file that `weights` names, and download it if it is "imagenet"."""
    path = _download_weights(resnet_name) if weights == "imagenet" else Path(weights)
    if path.is_dir():
        path /= WEIGHTS_FILE
    if not path.is_file():
        raise ModelError(
            f"weights must be 'imagenet' or a directory with {WEIGHTS_FILE}, got {weights!r}"
        )
    return path


def _download_weights(resnet_name: str) -> Path:
    repository = f"timm/{resnet_name}.a1_in1k"
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception:  # the hub's exceptions and its HTTP client's have no common base class
        raise ModelError(
            f"cannot download {repository}: set weights to a directory with its {WEIGHTS_FILE}"
        ) from None
