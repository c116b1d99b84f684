"""TIP's three self-supervised losses: contrastive, matching and reconstruction."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from barocard_training.tip.dataset import TensorBatch
from barocard_training.tip.encoder import Encoder
from barocard_training.tip.transformer import make_linear

TEMPERATURE = 0.1
CORRUPTED_FRACTION = 0.3
MASKED_FRACTION = 0.5
PROJECTION_DIM = 128


class PretrainingNetwork(nn.Module):
    """An encoder with the pre-training heads. Calling it on a `TensorBatch` returns the loss."""

    training_cells: Tensor

    def __init__(self, encoder: Encoder, training_cells: Tensor) -> None:
        """Corrupted cells are sampled from the same column of `training_cells`."""
        super().__init__()
        self.encoder = encoder
        self.register_buffer("training_cells", training_cells, persistent=False)

        embedding_dim = encoder.embedding_dim
        self.image_projector = _make_projector(encoder.image_encoder.channel_count)
        self.table_projector = _make_projector(embedding_dim)
        self.match_classifier = make_linear(embedding_dim, 2)
        self.numeric_decoder = make_linear(embedding_dim, 1)
        level_count = len(encoder.table_embedding.level_embeddings)
        self.level_decoder = make_linear(embedding_dim, level_count)

    def forward(self, batch: TensorBatch) -> Tensor:
        """Return the combined contrastive, matching and reconstruction loss of `batch`."""
        image_tokens = self.encoder.image_encoder(batch.image)
        table_tokens = self.encoder.encode_table(self._corrupt_cells(batch.cells))

        image_vectors = F.normalize(self.image_projector(image_tokens.mean(dim=1)).float())
        table_vectors = F.normalize(self.table_projector(table_tokens[:, 0]).float())
        logits = (image_vectors @ table_vectors.T).float() / TEMPERATURE

        losses = [
            _compute_contrastive_loss(logits),
            self._compute_matching_loss(logits, table_tokens, image_tokens),
            self._compute_reconstruction_loss(batch.cells, image_tokens),
        ]
        return torch.stack(losses).mean()

    def _corrupt_cells(self, cells: Tensor) -> Tensor:
        source_rows = torch.randint_like(cells, len(self.training_cells), dtype=torch.long)
        replacements = self.training_cells.gather(0, source_rows)
        return torch.where(_sample_mask(cells, CORRUPTED_FRACTION), replacements, cells)

    def _compute_matching_loss(
        self, logits: Tensor, table_tokens: Tensor, image_tokens: Tensor
    ) -> Tensor:
        """Classify the true pairs against one hard negative per image and one per table."""
        rows = torch.arange(len(logits), device=logits.device)
        table_rows = torch.cat([rows, _sample_hard_negatives(logits), rows])
        image_rows = torch.cat([rows, rows, _sample_hard_negatives(logits.T)])
        fused_tokens = self.encoder.fuse_tokens(table_tokens[table_rows], image_tokens[image_rows])

        match_logits = self.match_classifier(fused_tokens[:, 0])
        is_match = table_rows == image_rows
        return _compute_cross_entropy(match_logits, is_match.long()).mean()

    def _compute_reconstruction_loss(self, cells: Tensor, image_tokens: Tensor) -> Tensor:
        is_masked = _sample_mask(cells, MASKED_FRACTION)
        table_tokens = self.encoder.encode_table(cells.masked_fill(is_masked, torch.nan))
        feature_tokens = self.encoder.fuse_tokens(table_tokens, image_tokens)[:, 1:]

        embedding = self.encoder.table_embedding
        numeric_estimates = self.numeric_decoder(feature_tokens)[..., 0].float()
        squared_errors = (numeric_estimates - cells.nan_to_num()) ** 2
        level_logits = self.level_decoder(feature_tokens)
        level_losses = _compute_cross_entropy(level_logits, embedding.get_level_indices(cells))

        is_target = is_masked & ~cells.isnan()
        numeric_loss = _compute_masked_mean(squared_errors, is_target & embedding.is_numeric)
        level_loss = _compute_masked_mean(level_losses, is_target & ~embedding.is_numeric)
        return (numeric_loss + level_loss) / 2


def _make_projector(input_dim: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_dim, input_dim),
        nn.BatchNorm1d(input_dim),
        nn.ReLU(),
        nn.Linear(input_dim, PROJECTION_DIM),
    )


def _compute_contrastive_loss(logits: Tensor) -> Tensor:
    rows = torch.arange(len(logits), device=logits.device)
    image_to_table = _compute_cross_entropy(logits, rows)
    table_to_image = _compute_cross_entropy(logits.T, rows)
    return (image_to_table + table_to_image).mean() / 2


def _sample_mask(cells: Tensor, fraction: float) -> Tensor:
    """Select `fraction` of each row's cells at random, with stochastic rounding of the count."""
    ranks = torch.rand_like(cells).argsort(dim=1)
    return ranks + torch.rand_like(cells[:, :1]) < fraction * cells.shape[1]


def _sample_hard_negatives(logits: Tensor) -> Tensor:
    """Sample a column other than the diagonal in each row, with the softmax's probabilities."""
    probabilities = (logits.detach().softmax(dim=1) + 1e-4).fill_diagonal_(0)
    # This is `multinomial` without its input checks, which may synchronize with the host.
    return (probabilities / torch.empty_like(probabilities).exponential_()).argmax(dim=1)


def _compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute it by `gather`, since torch's NLL loss has no deterministic CUDA kernel."""
    log_probabilities = logits.float().log_softmax(dim=-1)
    return -log_probabilities.gather(-1, labels[..., None])[..., 0]


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
