"""The networks that fine-tuning trains, and the scale on which they see the target."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.nn import functional as F

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.tip.dataset import TensorBatch
from barocard_training.tip.encoder import Encoder
from barocard_training.tip.heads import Head, HeadOutput
from barocard_training.tip.resnet import ImageEncoder
from barocard_training.tip.transformer import make_linear


class TargetScale(NamedTuple):
    """A network fits (y − mean) / std. Its total t stands for offset + factor · t.

    For a binary target, that is the log-odds, and `factor` is 1 / std. The standardized target is
    then the working response of logistic regression, so initial values and penalties carry over.
    """

    mean: float
    std: float
    offset: float
    factor: float
    is_binary: bool

    @classmethod
    def fit(cls, y: FloatArray, is_binary: bool) -> Self:
        """Return the scale of the training targets `y`."""
        mean, std = float(y.mean()), float(y.std()) or 1.0
        if is_binary:
            return cls(mean, std, float(logit(mean)), 1 / std, is_binary)
        return cls(mean, std, mean, std, is_binary)

    def standardize(self, y: FloatArray) -> FloatArray:
        """Convert targets to the scale that a network fits."""
        return (y - self.mean) / self.std

    def restore[T: (Tensor, FloatArray)](self, totals: T) -> T:
        """Convert a network's totals to estimates, or to log-odds."""
        return totals * self.factor + self.offset

    def compute_errors(self, totals: Tensor, y: Tensor) -> Tensor:
        """Return each row's absolute error, or its log loss. Both arguments are standardized."""
        if self.is_binary:
            return F.softplus(-y.sign() * self.restore(totals))
        return (totals - y).abs()


class Network(nn.Module, ABC):
    """A map from an image and a record to a `HeadOutput`. Calling it returns a batch's loss."""

    def __init__(self, scale: TargetScale) -> None:
        super().__init__()
        self.scale = scale

    @property
    @abstractmethod
    def image_encoder(self) -> ImageEncoder:
        """The module that computes the image tokens."""

    @abstractmethod
    def compute_output(self, image_tokens: Tensor, cells: Tensor, bins: Tensor) -> HeadOutput:
        """Return the baseline and the weights, in float32."""

    def forward(self, batch: TensorBatch) -> Tensor:
        """Return the training loss of `batch`."""
        output = self.compute_output(self.image_encoder(batch.image), batch.cells, batch.bins)
        totals = self._sum_output(output, batch.cells)
        if self.scale.is_binary:
            return self.scale.compute_errors(totals, batch.y).mean() + output.penalty
        return self._compute_regression_loss(totals - batch.y) + output.penalty

    def compute_totals(self, batch: TensorBatch) -> Tensor:
        """Return each row's baseline plus points."""
        output = self.compute_output(self.image_encoder(batch.image), batch.cells, batch.bins)
        return self._sum_output(output, batch.cells)

    def _sum_output(self, output: HeadOutput, cells: Tensor) -> Tensor:
        return output.baseline

    def _compute_regression_loss(self, residuals: Tensor) -> Tensor:
        return residuals.square().mean()


class ImageOnlyNetwork(Network):
    """Any head of a table with no feature: a baseline from the mean of the image tokens."""

    def __init__(self, image_encoder: ImageEncoder, scale: TargetScale) -> None:
        super().__init__(scale)
        self.encoder = image_encoder
        self.baseline = make_linear(image_encoder.channel_count, 1)

    @property
    def image_encoder(self) -> ImageEncoder:
        return self.encoder

    def compute_output(self, image_tokens: Tensor, cells: Tensor, bins: Tensor) -> HeadOutput:
        with torch.autocast(cells.device.type, enabled=False):
            baseline = self.baseline(image_tokens.float().mean(dim=1))
        return HeadOutput(baseline[:, 0], weights=baseline[:, :0])


class FusionNetwork(Network):
    """TIP's encoder of an image and a table, and a head."""

    def __init__(self, encoder: Encoder, head: Head, scale: TargetScale) -> None:
        super().__init__(scale)
        self.encoder = encoder
        self.head = head
        # With isolated tokens, CLS can take many epochs to start using the image.
        channel_count = encoder.image_encoder.channel_count
        self.image_shortcut = make_linear(channel_count, 1, 0.002) if head.isolate_tokens else None

    @property
    def image_encoder(self) -> ImageEncoder:
        return self.encoder.image_encoder

    def compute_output(self, image_tokens: Tensor, cells: Tensor, bins: Tensor) -> HeadOutput:
        isolate_tokens = self.head.isolate_tokens
        table_tokens = self.encoder.encode_table(cells, isolate_tokens)
        fused_tokens = self.encoder.fuse_tokens(table_tokens, image_tokens, isolate_tokens)

        with torch.autocast(cells.device.type, enabled=False):  # bf16 has under three digits
            output: HeadOutput = self.head(fused_tokens.float(), cells, bins)
            if self.image_shortcut is None:
                return output
            shortcut = self.image_shortcut(image_tokens.float().mean(dim=1))[:, 0]
        return output._replace(baseline=output.baseline + shortcut)

    def _sum_output(self, output: HeadOutput, cells: Tensor) -> Tensor:
        return output.baseline + (output.weights * self.head.get_multipliers(cells)).sum(dim=1)

    def _compute_regression_loss(self, residuals: Tensor) -> Tensor:
        return self.head.compute_loss(residuals)
