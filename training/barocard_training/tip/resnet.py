"""The image encoder: the first stages of a timm ResNet."""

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


class ImageEncoder(nn.Module):
    """Map grey levels (batch, 3, size, size) to tokens (batch, positions, channels)."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: ArchitectureConfig) -> None:
        super().__init__()
        self.architecture = architecture
        self.resnet = timm.create_model(
            architecture.resnet_name, features_only=True, out_indices=[architecture.stage_count]
        )
        self.channel_count: int = self.resnet.feature_info.channels()[-1]  # type: ignore[union-attr,operator]

        # The learning rates assume torch's default initialisation, which is smaller than timm's.
        for module in self.resnet.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()

        for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Encode images (batch, 3, size, size) as tokens (batch, positions, channels)."""
        pixels = images.float()
        if pixels.shape[-1] > self.architecture.image_size:
            pixels = F.avg_pool2d(pixels, pixels.shape[-1] // self.architecture.image_size)

        feature_map: Tensor = self.resnet((pixels - self.mean) / self.std)[-1]
        return feature_map.flatten(2).transpose(1, 2)

    def load_pretrained(self, weights: str) -> None:
        """Load "imagenet" from the Hugging Face hub, or a local safetensors file or directory."""
        resnet_name = self.architecture.resnet_name
        path = find_weights_file(weights, resnet_name)
        try:
            tensors = load_file(path)
            self.resnet.load_state_dict({name: tensors[name] for name in self.resnet.state_dict()})
        except SafetensorError, KeyError, RuntimeError:
            raise ModelError(f"{path} does not contain timm's {resnet_name}") from None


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
