"""Measure how far an image is from the training images.

An image's embedding has three blocks: its texture, its layout, and the image encoder's features.
The encoder alone is not enough, since it learns to ignore what the target does not depend on, and
maps any dark image close to the mean.

Each block has a Gaussian, fitted to the training images and to a blurred and noisy copy of each,
so that an image of the right kind but of another quality is not far. The logarithm of an image's
Mahalanobis distance is standardized by the out-of-fold values of those images. The image's distance
is the maximum over the blocks, except that the encoder's can add at most `MAX_ENCODER_EXCESS`: an
extreme but valid target is also far in the encoder's features.

The Gaussians are exported with the network. They contain no training row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import ndtr, ndtri, stdtrit
from torch import Tensor, nn
from torch.nn import functional as F

from barocard_scoring.models.image_model import EmbeddingSummary
from barocard_training.tip.resnet import ImageEncoder

TEXTURE_SCALE_COUNT = 5
LAYOUT_SIZE = 8
HISTOGRAM_LEVELS = tuple(np.linspace(0.2, 0.95, 12).tolist())
HISTOGRAM_SMOOTHING = 0.04
DARK_OFFSET = 0.02  # of white: without it, the square root would magnify the noise in black areas
FIXED_BLOCK_COUNT = 2  # texture and layout, which do not depend on the trained weights
MAX_ENCODER_CHANNELS = 256
BATCH_SIZE = 64

MAX_BLUR_PIXELS = 1.5
MAX_NOISE_LEVELS = 6.0
NOISELESS_FRACTION = 1 / 3

FOLD_COUNT = 10
RIDGE_PRIOR_ROWS = 0.3  # the ridge is this many rows' worth of the mean variance
MIN_LOG_DISTANCE_STD = 0.2  # so that a rejected image is at least twice as far as the median one
EPSILON = 1e-3
RELATIVE_PRECISION = 1e-4  # of an embedding, with a margin over the error of single precision

# For normally distributed log distances, three blocks exceed these in 2% and 0.07% of images.
WARNING_Z_SCORE = 2.5
REJECTION_Z_SCORE = 3.5
MAX_ENCODER_EXCESS = REJECTION_Z_SCORE - WARNING_Z_SCORE
MAX_WARNING_RATE = 0.025

# Horizontal, vertical, both diagonal, and mixed second differences.
_DIFFERENCE_KERNELS = (
    ((-1, 1), (0, 0)),
    ((-1, 0), (1, 0)),
    ((-1, 0), (0, 1)),
    ((0, -1), (1, 0)),
    ((1, -1), (-1, 1)),
)


def compute_embedding(images: Tensor, image_tokens: Tensor | None = None) -> list[Tensor]:
    """Return the blocks, each (batch, dimensions). The last needs the encoder's `image_tokens`."""
    # The square root reduces the effect of a few bright pixels, which set an image's scale.
    gray = images.float().mean(dim=1, keepdim=True) / 255
    brightness = F.avg_pool2d((gray + DARK_OFFSET).sqrt(), 2)
    texture = torch.cat([_compute_texture(gray.sqrt()), _compute_histogram(brightness)], dim=1)
    layout = F.avg_pool2d(brightness, brightness.shape[-1] // LAYOUT_SIZE).flatten(1)
    blocks = [texture, layout]
    if image_tokens is not None:
        blocks.append(image_tokens[..., :MAX_ENCODER_CHANNELS].mean(dim=1))
    return blocks


@torch.no_grad()
def embed_images(images: NDArray[np.uint8], encoder: ImageEncoder | None = None) -> list[Tensor]:
    """Apply `compute_embedding` in batches, on the CPU."""
    batch_blocks = [
        compute_embedding(batch, encoder(batch) if encoder else None)
        for batch in torch.from_numpy(images).split(BATCH_SIZE)
    ]
    return [torch.cat(parts) for parts in zip(*batch_blocks, strict=True)]


def degrade_images(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Blur each image and add noise, by random but reproducible amounts."""
    rng = np.random.default_rng(0)
    degraded = np.empty_like(images)
    for index, image in enumerate(images):
        blurred = gaussian_filter(
            image.astype(np.float32), rng.uniform(0, MAX_BLUR_PIXELS), axes=(1, 2)
        )
        noise_std = rng.uniform(0, MAX_NOISE_LEVELS) * (rng.random() > NOISELESS_FRACTION)
        degraded[index] = (blurred + rng.normal(0, noise_std, image.shape[1:])).round().clip(0, 255)
    return degraded


class LogMahalanobis(nn.Module):
    """The logarithm of the Mahalanobis distance from a ridge-regularized Gaussian of `samples`."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, samples: Tensor) -> None:
        super().__init__()
        covariance = samples.double().T.cov(correction=0)
        ridge = covariance.diagonal().mean() * RIDGE_PRIOR_ROWS / len(samples)
        ridge += EPSILON**2 + RELATIVE_PRECISION**2 * samples.square().mean()
        eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
        self.register_buffer("mean", samples.mean(dim=0))
        self.register_buffer("whitening", (eigenvectors / (eigenvalues + ridge).sqrt()).float())

    def forward(self, samples: Tensor) -> Tensor:
        """Return the log of each sample's Mahalanobis distance, at least 0: (batch,)."""
        whitened = (samples - self.mean) @ self.whitening
        # If the samples are identical, a distance below 1 is only rounding error.
        return whitened.square().sum(dim=1).clamp(min=1).log() / 2


class EmbeddingDistance(nn.Module):
    """Map the blocks of embeddings to distances (batch,)."""

    medians: Tensor
    stds: Tensor

    def __init__(self, blocks: Sequence[Tensor], held_out_log_distances: Tensor) -> None:
        super().__init__()
        self.gaussians = nn.ModuleList(map(LogMahalanobis, blocks))

        # Quantiles are robust to a few wrong images, and the upper tail is the one that matters.
        medians = held_out_log_distances.quantile(0.5, dim=0)
        stds = (held_out_log_distances.quantile(0.9, dim=0) - medians) / float(ndtri(0.9))
        self.register_buffer("medians", medians)
        self.register_buffer("stds", stds.clamp(min=MIN_LOG_DISTANCE_STD))

    def forward(self, blocks: Sequence[Tensor]) -> Tensor:
        """Return each image's distance from the blocks of its embedding: (batch,)."""
        pairs = zip(self.gaussians, blocks, strict=True)
        log_distances = torch.stack([gaussian(block) for gaussian, block in pairs], dim=1)
        return self.combine_blocks(log_distances)

    def combine_blocks(self, log_distances: Tensor) -> Tensor:
        """Standardize `log_distances` (batch, blocks), and return each row's limited maximum."""
        z_scores = (log_distances - self.medians) / self.stds
        limits = z_scores[:, :FIXED_BLOCK_COUNT].amax(dim=1) + MAX_ENCODER_EXCESS
        return torch.minimum(z_scores.amax(dim=1), limits)


class DistanceFit(NamedTuple):
    """A fitted distance module, with its stored summary and out-of-fold distances."""

    module: EmbeddingDistance
    summary: EmbeddingSummary
    held_out_distances: NDArray[np.float32]
    """Of each training image, from the Gaussians of the other folds."""


def fit_image_distance(
    images: NDArray[np.uint8], groups: NDArray[np.intp], encoder: ImageEncoder | None = None
) -> DistanceFit:
    """Fit to `images` and their degraded copies. `groups` has each image's patient."""
    blocks = embed_images(np.concatenate([images, degrade_images(images)]), encoder)
    module, summary, distances = fit_embedding_distance(blocks, np.tile(groups, 2))
    summary = summary.model_copy(update={"rows": len(images)})
    return DistanceFit(module, summary, distances[: len(images)])


def fit_embedding_distance(
    blocks: Sequence[Tensor], groups: NDArray[np.intp] | None
) -> DistanceFit:
    """Fit to the embeddings of two or more patients. `groups` has each row's patient."""
    row_count = len(blocks[0])
    labels = np.arange(row_count) if groups is None else groups
    unique_groups, group_indices = np.unique(labels, return_inverse=True)
    folds = torch.from_numpy(group_indices % FOLD_COUNT)

    log_distances = torch.empty(row_count, len(blocks))
    for fold in folds.unique():
        is_held_out = folds == fold
        for index, block in enumerate(blocks):
            gaussian = LogMahalanobis(block[~is_held_out])
            log_distances[is_held_out, index] = gaussian(block[is_held_out])

    module = EmbeddingDistance(blocks, log_distances)
    distances = module.combine_blocks(log_distances).numpy()
    return DistanceFit(module, _choose_limits(distances, len(unique_groups)), distances)


def _choose_limits(distances: NDArray[np.float32], group_count: int) -> EmbeddingSummary:
    """Widen the normal limits for a small cohort, and for one whose distances have a long tail."""
    degrees_of_freedom = group_count / 2  # quantiles are about half as efficient as moments
    probabilities = ndtr([WARNING_Z_SCORE, REJECTION_Z_SCORE])
    warning_limit, rejection_limit = stdtrit(degrees_of_freedom, probabilities)
    excess = max(0, float(np.quantile(distances, 1 - MAX_WARNING_RATE)) - warning_limit)
    return EmbeddingSummary(
        rows=len(distances),
        warning_distance=round(float(warning_limit + excess), 2),
        rejection_distance=round(float(rejection_limit + excess), 2),
    )


def _compute_histogram(brightness: Tensor) -> Tensor:
    """Return the smoothed fraction of pixels above each of `HISTOGRAM_LEVELS`."""
    levels = brightness.new_tensor(HISTOGRAM_LEVELS)[:, None]
    sample = brightness.flatten(2)[..., ::3]
    return ((sample - levels) / HISTOGRAM_SMOOTHING).sigmoid().mean(dim=2)


def _compute_texture(gray: Tensor) -> Tensor:
    """Return log moments of local differences at each scale of an image pyramid."""
    kernels = gray.new_tensor(_DIFFERENCE_KERNELS)[:, None]
    moments = []
    for scale in range(TEXTURE_SCALE_COUNT):
        if scale > 0:
            gray = F.avg_pool2d(gray, 2)
        energy = F.conv2d(gray, kernels).flatten(2).square() + EPSILON**2
        magnitude = energy.sqrt()
        moments += [magnitude.sqrt().mean(dim=2), magnitude.mean(dim=2), energy.mean(dim=2).sqrt()]
    return torch.cat(moments, dim=1).log()
