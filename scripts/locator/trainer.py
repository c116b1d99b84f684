"""The training loop of the ventricle network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.locator.augmentation import sample_views
from scripts.locator.dataset import Example
from scripts.locator.network import VentricleUNet
from scripts.locator.overload import CAVITY_LABEL, WALL_LABEL

STEP_COUNT = 6000
BATCH_SIZE = 16
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.05
VIEW_SIZES = (64, 96, 144)  # from a crop around the ventricle to the whole field of view
FROZEN_NORMALIZATION_FRACTION = 0.3


def train_network(
    examples: Sequence[Example], step_count: int = STEP_COUNT, seed: int = 0
) -> VentricleUNet:
    """Train a new network for `step_count` steps, on CUDA if it is available."""
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def to_tensor(field: str) -> Tensor:
        values = np.array([getattr(example, field) for example in examples], np.float32)
        return torch.from_numpy(values).to(device)

    labels, has_wall_label = to_tensor("labels"), to_tensor("has_wall_label")
    layers = torch.stack(
        [to_tensor("frame") / 255, labels == CAVITY_LABEL, labels == WALL_LABEL], 1
    )
    is_labeled = torch.stack([torch.ones_like(has_wall_label), has_wall_label], dim=1)
    centers_mm, half_widths_mm = to_tensor("center_mm"), to_tensor("half_width_mm")

    network = VentricleUNet().to(device)
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, total_steps=step_count, pct_start=0.1
    )
    for step in range(step_count):
        if step == int(step_count * (1 - FROZEN_NORMALIZATION_FRACTION)):
            # Batch statistics differ by view size, so the weights adapt to the running averages.
            network.eval()
        indices = torch.randint(len(layers), (BATCH_SIZE,), device=device)
        view_size = VIEW_SIZES[step % len(VIEW_SIZES)]
        frames, masks = sample_views(
            layers[indices], centers_mm[indices], half_widths_mm[indices], view_size
        )
        loss = _compute_loss(network(frames), masks, is_labeled[indices, :, None, None])

        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        if step % 500 == 0:
            print(f"step {step} of {step_count}: loss {loss.item():.4f}", flush=True)
    return network.eval()


def _compute_loss(logits: Tensor, masks: Tensor, is_labeled: Tensor) -> Tensor:
    """Add the cross-entropy and the batch's soft Dice loss, over the labeled channels."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none")
    probabilities = logits.sigmoid() * is_labeled
    overlap = (probabilities * masks).sum(dim=(0, 2, 3))
    total = (probabilities.square() + masks.square()).sum(dim=(0, 2, 3))
    return 10 * (cross_entropy * is_labeled).mean() + (1 - 2 * overlap / (total + 1)).mean()
