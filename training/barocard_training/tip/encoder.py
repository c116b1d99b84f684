"""TIP's image encoder, table encoder and interaction module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from barocard_training.tip.config import ArchitectureConfig
from barocard_training.tip.resnet import ImageEncoder
from barocard_training.tip.transformer import TransformerLayer, make_linear


class TabularEmbedding(nn.Module):
    """Map cells (batch, features) to a CLS token and a token per feature. NaN is masked."""

    feature_indices: Tensor
    level_offsets: Tensor
    is_numeric: Tensor

    def __init__(self, level_counts: Sequence[int], embedding_dim: int) -> None:
        """`level_counts` has each feature's number of levels, which is 0 for a numeric one."""
        super().__init__()
        counts = torch.tensor(level_counts)
        self.register_buffer("feature_indices", torch.arange(len(counts)))
        self.register_buffer("level_offsets", counts.cumsum(0) - counts)
        self.register_buffer("is_numeric", counts == 0)

        self.level_embeddings = _make_parameter(sum(level_counts) + 1, embedding_dim)
        self.position_embeddings = _make_parameter(len(counts), embedding_dim)
        self.numeric_embedding = _make_parameter(embedding_dim)
        self.mask_token = _make_parameter(embedding_dim)
        self.cls_token = _make_parameter(embedding_dim)
        self.norm = nn.LayerNorm(embedding_dim)

    def forward(self, cells: Tensor) -> Tensor:
        """Embed `cells` (batch, features) as a CLS token and one token for each feature."""
        is_missing = cells.isnan()[..., None]
        numeric_tokens = torch.where(is_missing, 0, cells[..., None]) * self.numeric_embedding
        level_tokens = F.embedding(self.get_level_indices(cells), self.level_embeddings)
        tokens = torch.where(self.is_numeric[:, None], numeric_tokens, level_tokens)
        tokens = torch.where(is_missing, self.mask_token, tokens)
        tokens = tokens + self.position_embeddings[self.feature_indices]

        cls_tokens = self.cls_token.expand(cells.shape[0], 1, -1)
        normalized: Tensor = self.norm(torch.cat([cls_tokens, tokens], dim=1))
        return normalized

    def get_level_indices(self, cells: Tensor) -> Tensor:
        """Return each cell's index in the concatenated levels of all features."""
        return self.level_offsets + torch.where(cells.isnan() | self.is_numeric, 0, cells).long()

    def select_features(self, indices: Sequence[int]) -> None:
        """Restrict the input to these features, keeping their learned embeddings."""
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, buffer[list(indices)])


class Encoder(nn.Module):
    """Encode a table and an image, and fuse their tokens.

    With `isolate_tokens`, no table token attends to another: CLS then depends on the image only,
    and a feature's token on the image and that feature.
    """

    def __init__(
        self,
        image_encoder: ImageEncoder,
        level_counts: Sequence[int],
        architecture: ArchitectureConfig,
    ) -> None:
        super().__init__()
        self.embedding_dim = architecture.embedding_dim
        self.image_encoder = image_encoder
        self.table_embedding = TabularEmbedding(level_counts, self.embedding_dim)
        self.table_layers = _make_layers(architecture, has_cross_attention=False)
        self.fusion_layers = _make_layers(architecture, has_cross_attention=True)
        self.image_projection = make_linear(self.image_encoder.channel_count, self.embedding_dim)
        self.image_norm = nn.LayerNorm(self.embedding_dim)
        self.output_norm = nn.LayerNorm(self.embedding_dim)

    def encode_table(self, cells: Tensor, isolate_tokens: bool = False) -> Tensor:
        """Return tokens (batch, 1 + features, dim). No other token attends to a missing cell."""
        tokens: Tensor = self.table_embedding(cells)
        is_visible = ~F.pad(cells, (1, 0)).isnan()
        diagonal = torch.eye(tokens.shape[1], device=tokens.device).bool()
        mask = is_visible[:, None, None] | diagonal
        for layer in self.table_layers:
            tokens = layer(tokens, isolate_tokens, mask)
        return tokens

    def fuse_tokens(
        self, table_tokens: Tensor, image_tokens: Tensor, isolate_tokens: bool = False
    ) -> Tensor:
        """Return the table tokens after cross-attention to the image tokens."""
        image_tokens = self.image_norm(self.image_projection(image_tokens))
        for layer in self.fusion_layers:
            table_tokens = layer(table_tokens, isolate_tokens, image_tokens=image_tokens)
        fused_tokens: Tensor = self.output_norm(table_tokens)
        return fused_tokens


def _make_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


def _make_layers(architecture: ArchitectureConfig, has_cross_attention: bool) -> nn.ModuleList:
    return nn.ModuleList(
        TransformerLayer(architecture.embedding_dim, architecture.head_count, has_cross_attention)
        for _ in range(architecture.layer_count)
    )
