"""Training rows as tensors, and image augmentation that preserves sizes."""

from collections.abc import Iterator
from math import radians
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_ROTATION_DEGREES = 20
MAX_SHIFT_FRACTION = 0.05
MAX_LOG_GAIN = 0.25


class TensorBatch(NamedTuple):
    """The network's inputs and the target, for some rows."""

    image: Tensor
    """Gray levels: (rows, 3, size, size)."""
    cells: Tensor
    """Standardized feature values, with NaN where missing: (rows, features)."""
    bins: Tensor
    """Bin indices: (rows, features)."""
    y: Tensor
    """The standardized target: (rows,)."""

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.y)

    @property
    def network_inputs(self) -> dict[str, Tensor]:
        """The inputs of the exported network, by their ONNX names."""
        return {"image": self.image, "cells": self.cells, "bins": self.bins}

    def select_rows(self, rows: Tensor | slice) -> Self:
        """Index every tensor by `rows`."""
        return type(self)(*(tensor[rows] for tensor in self))

    def iter_batches(self, batch_size: int) -> Iterator[Self]:
        """Yield consecutive batches of up to `batch_size` rows."""
        for start in range(0, self.row_count, batch_size):
            yield self.select_rows(slice(start, start + batch_size))

    def to(self, device: torch.device) -> Self:
        """Move every tensor to `device`."""
        return type(self)(*(tensor.to(device, non_blocking=True) for tensor in self))


def shrink_images(images: Tensor, max_size: int) -> Tensor:
    """Average `images` down to `max_size` pixels, so that augmentation does not alias them."""
    if images.shape[-1] <= max_size:
        return images
    parts = [F.adaptive_avg_pool2d(part.float(), max_size).round() for part in images.split(256)]
    return torch.cat([part.byte() for part in parts])


def augment_images(images: Tensor, output_size: int, allow_flip: bool) -> Tensor:
    """Apply a random rotation, shift, gain and gamma, and resample to `output_size` pixels.

    There is no zoom, since size is often the target. All channels get the same transform, since
    they are frames of one cine. Cines must not be flipped: preprocessing puts the right ventricle
    on a fixed side.
    """
    batch_size = len(images)
    uniform = 2 * torch.rand(6, batch_size, device=images.device) - 1
    rotation, shift_x, shift_y, gain, gamma, flip = uniform

    angle = rotation * radians(MAX_ROTATION_DEGREES)
    cos, sin = angle.cos(), angle.sin()
    sign = torch.where(flip < 0, -1, 1) if allow_flip else 1
    max_shift = 2 * MAX_SHIFT_FRACTION  # grid coordinates span [-1, 1]
    matrix_entries = [sign * cos, -sin, max_shift * shift_x, sign * sin, cos, max_shift * shift_y]
    matrices = torch.stack(matrix_entries, dim=1).view(-1, 2, 3)
    grid = F.affine_grid(matrices, [batch_size, 3, output_size, output_size], align_corners=False)
    resampled = F.grid_sample(images.float(), grid, align_corners=False) / 255

    exponent = (MAX_LOG_GAIN * gamma).exp().view(-1, 1, 1, 1)
    factor = (MAX_LOG_GAIN * gain).exp().view(-1, 1, 1, 1)
    gray_levels: Tensor = 255 * (resampled**exponent * factor).clamp(max=1)
    return gray_levels.contiguous(memory_format=torch.channels_last)
