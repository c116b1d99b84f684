"""The interface of a prediction head, and the plain head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from barocard_training.tip.transformer import make_linear


class HeadOutput(NamedTuple):
    """A head's baseline and weights, and any penalty to add to the loss."""

    baseline: Tensor
    """(batch,)"""
    weights: Tensor
    """(batch, features)"""
    penalty: Tensor | float = 0.0


class Head(nn.Module):
    """Map the fused tokens, the cells and the bins to a `HeadOutput`."""

    isolate_tokens = False
    n_rules: int | None = None
    is_linear: Tensor

    def __init__(self, is_linear: Tensor) -> None:
        super().__init__()
        self.register_buffer("is_linear", is_linear)

    def get_multipliers(self, cells: Tensor) -> Tensor:
        """Return each weight's multiplier: the cell if linear, 1 for a bin, and 0 if missing."""
        return torch.where(cells.isnan(), 0, torch.where(self.is_linear, cells, 1))

    def compute_loss(self, residuals: Tensor) -> Tensor:
        """Return the loss of a numeric target, which by default is the mean squared residual."""
        return residuals.square().mean()


class PlainHead(Head):
    """A linear regression on the CLS token. All its weights are zero."""

    def __init__(self, embedding_dim: int, is_linear: Tensor) -> None:
        super().__init__(is_linear)
        self.baseline = make_linear(embedding_dim, 1)

    def forward(self, fused_tokens: Tensor, cells: Tensor, bins: Tensor) -> HeadOutput:
        """Return the whole estimate as the baseline, with zero weights."""
        baseline = self.baseline(fused_tokens[:, 0])[:, 0]
        return HeadOutput(baseline, torch.zeros_like(cells))


def compute_ranks(scores: Tensor) -> Tensor:
    """Return each score's descending rank in its row, from 0. The lower index wins a tie.

    `topk` is not used, since torch and ONNX Runtime break its ties differently.
    """
    score, other_score = scores[:, :, None], scores[:, None, :]
    indices = torch.arange(scores.shape[1], device=scores.device)
    is_earlier = indices < indices[:, None]
    is_ahead = (other_score > score) | ((other_score == score) & is_earlier)
    return is_ahead.long().sum(dim=2)
