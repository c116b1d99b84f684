"""Compact versions of the networks in the RegScore paper's Table 2, on barocard's image encoder.

Each maps a `TensorBatch` to its loss. docs/benchmarks/image-methods.md says where they depart from
their papers.
"""

import torch
from torch import nn
from torch.nn import functional as F

from barocard_training.tip.transformer import Attention

WIDTH = 64
TEMPERATURE = 0.1
CORRUPTED_FRACTION = 0.3
DAFT_REDUCTION = 7
VIME_RECONSTRUCTION_WEIGHT = 2.0


def make_mlp(input_dim, hidden_dim, output_dim):
    return nn.Sequential(
        nn.Linear(input_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, output_dim)
    )


class TableVector(nn.Module):
    """Standardized numbers, one-hot levels and indicators of missing cells, as one vector."""

    def __init__(self, level_counts):
        super().__init__()
        self.level_counts = level_counts
        self.dim = sum(max(count, 1) + 1 for count in level_counts)

    def forward(self, cells):
        parts = [cells.isnan().float()]
        for column, count in zip(cells.T[..., None], self.level_counts, strict=True):
            levels = torch.arange(count, device=cells.device)
            parts.append((column == levels).float() if count else column.nan_to_num())
        return torch.cat(parts, dim=1)


def corrupt_cells(cells):
    """Replace some cells with those of other rows of the batch. Also return which."""
    is_corrupted = torch.rand_like(cells) < CORRUPTED_FRACTION
    source_rows = torch.randint_like(cells, len(cells), dtype=torch.long)
    return torch.where(is_corrupted, cells.gather(0, source_rows), cells), is_corrupted


def compute_cross_entropy(logits, labels):
    """torch's own has no deterministic CUDA kernel."""
    return -logits.float().log_softmax(dim=1).gather(1, labels[:, None]).mean()


class Regressor(nn.Module):
    """A linear layer on the vector of `encode`, trained with the squared error."""

    def __init__(self, dim):
        super().__init__()
        self.output = nn.Linear(dim, 1)

    def compute_totals(self, batch):
        return self.output(self.encode(batch))[:, 0].float()

    def forward(self, batch):
        return F.mse_loss(self.compute_totals(batch), batch.y)


class ImageRegressor(Regressor):
    """The image alone. It is also what SimCLR and MMCL fine-tune."""

    def __init__(self, image_encoder, table):
        super().__init__(image_encoder.channel_count)
        self.image_encoder = image_encoder
        self.table = table

    def encode(self, batch):
        return self.fuse(self.image_encoder(batch.image), self.table(batch.cells)).mean(dim=1)

    def fuse(self, tokens, table_vector):
        """Return `tokens` (batch, positions, channels), conditioned on the table."""
        return tokens


class Daft(ImageRegressor):
    """Pölsterl et al. (2021): the pooled image and the table scale and shift each channel."""

    def __init__(self, image_encoder, table, position_count):
        super().__init__(image_encoder, table)
        channel_count = image_encoder.channel_count
        input_dim = channel_count + table.dim
        self.modulation = make_mlp(input_dim, input_dim // DAFT_REDUCTION, 2 * channel_count)
        self.block = make_mlp(channel_count, channel_count, channel_count)

    def fuse(self, tokens, table_vector):
        summary = torch.cat([tokens.mean(dim=1), table_vector], dim=1)
        scale, shift = self.modulation(summary)[:, None].chunk(2, dim=2)
        return tokens + self.block(scale * tokens + shift)


class TabMixer(ImageRegressor):
    """Grzeszczyk et al. (2024): MLPs mix positions and then channels, each with the table."""

    def __init__(self, image_encoder, table, position_count):
        super().__init__(image_encoder, table)
        self.embedding = make_mlp(table.dim, table.dim, table.dim)
        dims = (position_count, image_encoder.channel_count)
        self.norms = nn.ModuleList(map(nn.LayerNorm, dims))
        self.mixers = nn.ModuleList(make_mlp(dim + table.dim, dim // 2, dim) for dim in dims)

    def fuse(self, tokens, table_vector):
        embedded = self.embedding(table_vector)[:, None]
        for norm, mixer in zip(self.norms, self.mixers, strict=True):
            tokens = tokens.transpose(1, 2)
            repeated = embedded.expand(-1, tokens.shape[1], -1)
            tokens = tokens + mixer(torch.cat([norm(tokens), repeated], dim=2))
        return tokens


class TabAttention(ImageRegressor):
    """Grzeszczyk et al. (2023): channel, spatial and self-attention, each told the table."""

    def __init__(self, image_encoder, table, position_count):
        super().__init__(image_encoder, table)
        channel_count = image_encoder.channel_count
        self.channel_embedding = make_mlp(table.dim, WIDTH, channel_count)
        self.channel_gate = make_mlp(channel_count, channel_count // 4, channel_count)
        self.spatial_embedding = make_mlp(table.dim, WIDTH, position_count)
        self.spatial_gate = nn.Conv2d(3, 1, 3, padding=1)
        self.token_embedding = make_mlp(table.dim, WIDTH, channel_count)
        self.attention = Attention(channel_count, head_count=2)

    def fuse(self, tokens, table_vector):
        summaries = tokens.mean(dim=1), tokens.amax(dim=1), self.channel_embedding(table_vector)
        tokens = tokens * sum(map(self.channel_gate, summaries)).sigmoid()[:, None]

        maps = [tokens.mean(dim=2), tokens.amax(dim=2), self.spatial_embedding(table_vector)]
        side = round(tokens.shape[1] ** 0.5)
        gate = self.spatial_gate(torch.stack(maps, dim=1).unflatten(2, (side, side)))
        tokens = tokens * gate.sigmoid().flatten(1)[..., None]

        conditioned = tokens + self.token_embedding(table_vector)[:, None]
        return tokens + self.attention(conditioned, conditioned)


class TableRegressor(Regressor):
    """An MLP on the table alone, which VIME fine-tunes."""

    def __init__(self, table):
        super().__init__(WIDTH)
        self.encoder = nn.Sequential(table, make_mlp(table.dim, WIDTH, WIDTH), nn.ReLU())

    def encode(self, batch):
        return self.encoder(batch.cells)


class VimePretraining(nn.Module):
    """Yoon et al. (2020): from a corrupted row, find the corrupted cells and restore the row."""

    def __init__(self, regressor):
        super().__init__()
        self.encoder = regressor.encoder
        table = self.encoder[0]
        self.mask_decoder = nn.Linear(WIDTH, len(table.level_counts))
        self.value_decoder = nn.Linear(WIDTH, table.dim)

    def forward(self, batch):
        cells, is_corrupted = corrupt_cells(batch.cells)
        encoded = self.encoder(cells)
        is_changed = is_corrupted & (cells != batch.cells)
        mask_loss = F.binary_cross_entropy_with_logits(
            self.mask_decoder(encoded), is_changed.float()
        )
        value_loss = F.mse_loss(self.value_decoder(encoded).float(), self.encoder[0](batch.cells))
        return mask_loss + VIME_RECONSTRUCTION_WEIGHT * value_loss


class SimClrPretraining(nn.Module):
    """Chen et al. (2020): match two augmented views of each image among those of the batch."""

    def __init__(self, regressor, augment):
        super().__init__()
        self.image_encoder = regressor.image_encoder
        self.projector = make_mlp(self.image_encoder.channel_count, WIDTH, WIDTH)
        self.augment = augment

    def forward(self, batch):
        views = self.augment(batch.image.repeat(2, 1, 1, 1))
        vectors = F.normalize(self.projector(self.image_encoder(views).mean(dim=1)).float())
        logits = (vectors @ vectors.T / TEMPERATURE).fill_diagonal_(-torch.inf)
        partners = torch.arange(len(views), device=views.device).roll(batch.row_count)
        return compute_cross_entropy(logits, partners)


class MmclPretraining(nn.Module):
    """Hager et al. (2023): match each image with its own corrupted row, in both directions."""

    def __init__(self, regressor):
        super().__init__()
        self.image_encoder = regressor.image_encoder
        self.image_projector = make_mlp(self.image_encoder.channel_count, WIDTH, WIDTH)
        table = regressor.table
        self.table_encoder = nn.Sequential(
            table, make_mlp(table.dim, WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)
        )

    def forward(self, batch):
        images = self.image_projector(self.image_encoder(batch.image).mean(dim=1))
        tables = self.table_encoder(corrupt_cells(batch.cells)[0])
        logits = F.normalize(images.float()) @ F.normalize(tables.float()).T / TEMPERATURE
        rows = torch.arange(len(logits), device=logits.device)
        return (compute_cross_entropy(logits, rows) + compute_cross_entropy(logits.T, rows)) / 2
