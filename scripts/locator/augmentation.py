"""Random views of contoured frames, so that 30 patients of one site generalize to other sites."""

import math

import torch
from torch import Tensor
from torch.nn import functional

PIXEL_SPACING_MM = 2.5
MAX_ZOOM = 1.4
MAX_ASPECT_RATIO = 1.25
MAX_SHIFT_FRACTION = 0.2
ELASTIC_DISPLACEMENT_MM = 3.0
VENTRICLE_RADIUS_MM = 25.0
FLATTENING_PROBABILITY = 0.3
NOISE_FRAME_PROBABILITY = 0.03


def sample_views(
    layers: Tensor, centers_mm: Tensor, half_widths_mm: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    """Sample one augmented view of each example.

    `layers` is (batch, 3, rows, columns): the frame in [0, 1], the cavity mask and the wall mask.
    `centers_mm` (batch, 2) is the ventricle's (x, y) from the middle of the frame, and
    `half_widths_mm` (batch,) is half of the frame's side. Return the frames
    (batch, 1, size, size) and the soft masks (batch, 2, size, size).
    """
    positions_mm = _sample_positions(len(layers), size, layers.device) + centers_mm[..., None, None]
    grid = positions_mm / half_widths_mm[:, None, None, None]
    views = functional.grid_sample(layers, grid.permute(0, 2, 3, 1), align_corners=False)
    frames, masks = views[:, :1], views[:, 1:]

    is_noise = _sample_uniform(frames, 0, 1) < NOISE_FRAME_PROBABILITY
    fine_noise = _sample_uniform(frames, 0, 1) * torch.randn_like(frames)
    noise_frames = 0.2 * (_sample_smooth_field(frames, size // 8) + fine_noise).abs()
    frames = torch.where(is_noise, noise_frames, frames)
    return _perturb_intensities(frames), masks * ~is_noise


def _sample_positions(batch_size: int, size: int, device: torch.device) -> Tensor:
    """Return each output pixel's (x, y) in mm from the ventricle: (batch, 2, size, size)."""
    axis = (torch.arange(size, device=device) + 0.5 - size / 2) * PIXEL_SPACING_MM
    positions = torch.stack(torch.meshgrid(axis, axis, indexing="xy")).expand(batch_size, 2, -1, -1)
    max_shift_mm = MAX_SHIFT_FRACTION * size * PIXEL_SPACING_MM
    shifts = max_shift_mm * (2 * torch.rand(batch_size, 2, 1, 1, device=device) - 1)
    positions = positions + shifts
    positions = positions + ELASTIC_DISPLACEMENT_MM * _sample_smooth_field(positions, size // 16)

    positions = _rotate_randomly(positions) * MAX_ZOOM ** _sample_uniform(positions, -1, 1)
    x, y = positions.split(1, dim=1)
    x = x * MAX_ASPECT_RATIO ** _sample_uniform(x, -1, 1)
    y = y * _sample_uniform(y, -1, 1).sign()

    # Compress one side, as a pressure-loaded right ventricle flattens the septum.
    is_flattened = _sample_uniform(x, 0, 1) < FLATTENING_PROBABILITY
    compression = _sample_uniform(x, 0, 1.2) * is_flattened
    x = x + compression * x.clamp(0, VENTRICLE_RADIUS_MM / 2)
    return _rotate_randomly(torch.cat([x, y], dim=1))


def _rotate_randomly(positions: Tensor) -> Tensor:
    angle = _sample_uniform(positions, -math.pi, math.pi)
    x, y = positions.split(1, dim=1)
    return torch.cat([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], dim=1)


def _perturb_intensities(frames: Tensor) -> Tensor:
    """Vary the sharpness, contrast, coil sensitivity and noise."""
    blurred = functional.avg_pool2d(frames, 3, stride=1, padding=1)
    frames = frames + _sample_uniform(frames, -0.8, 1.2) * (frames - blurred)
    frames = frames.clamp(min=0) ** (1.7 ** _sample_uniform(frames, -1, 1))

    log_bias = _sample_uniform(frames, 0, 0.5) * _sample_smooth_field(
        frames, frames.shape[-1] // 32
    )
    frames = frames * log_bias.exp()

    mean_intensity = frames.mean(dim=(2, 3), keepdim=True)
    noise_level = 0.2 * mean_intensity * _sample_uniform(frames, 0, 1) ** 2
    frames = (frames + noise_level * torch.randn_like(frames)).abs()
    return torch.minimum(frames, mean_intensity * 30 ** _sample_uniform(frames, 0.3, 1))


def _sample_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    """Sample one number for each example of `batch`: (batch, 1, 1, 1)."""
    return torch.empty(len(batch), 1, 1, 1, device=batch.device).uniform_(low, high)


def _sample_smooth_field(batch: Tensor, cell_count: int) -> Tensor:
    """Interpolate Gaussian noise on a grid of `cell_count` cells a side to the shape of `batch`."""
    knots = torch.randn(*batch.shape[:2], cell_count + 1, cell_count + 1, device=batch.device)
    return functional.interpolate(knots, batch.shape[2:], mode="bilinear", align_corners=True)
