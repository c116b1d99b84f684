"""The "faithful" form of PLR and PRS, in which a feature's points estimate its effect.

    estimate = baseline(image) + Σ multiplier_i · (shared_i(cell_i) + personal_i(cell_i, image))

The tokens are isolated, so one feature cannot change another's points or the baseline. A feature
at its reference value, or in its most frequent bin, has zero points, so the image's main effect
stays in the baseline. A lasso penalty shrinks the shared weights of noise features, and a group
lasso penalty the personal weights. PRS keeps a patient's k largest points, in training too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from sklearn.linear_model import Lasso
from torch import Tensor, nn
from torch.nn import functional as F

from barocard_training.tip.dataset import TensorBatch
from barocard_training.tip.heads import Head, HeadOutput, compute_ranks
from barocard_training.tip.transformer import make_linear

KNOTS = (0.0, 0.5, 1.0, 1.75)  # in standard deviations, on both sides of the reference
PERSONAL_PENALTY_FACTOR = 2.0
# Adam gives all parameters a similar step size, and the shared weights must move the furthest.
SHARED_WEIGHT_SCALE = 5.0


class BasisFunction(NamedTuple):
    """A column of the shared part's design matrix: a bin's indicator, a slope or a hinge."""

    feature_index: int
    bin_index: int = 0
    direction: int = 0
    """-1 for a hinge below the reference, 1 for one above it, and otherwise 0."""
    knot: float = 0.0


class AdditiveHead(Head):
    """A head whose weight for each feature is a shared part plus a personal part."""

    isolate_tokens = True
    mode_bin: Tensor
    basis_feature_index: Tensor
    basis_bin_index: Tensor
    basis_direction: Tensor
    basis_knot: Tensor
    basis_std: Tensor
    basis_to_feature: Tensor

    def __init__(
        self,
        embedding_dim: int,
        is_linear: Tensor,
        bin_counts: Sequence[int],
        mode_bins: Tensor,
        n_rules: int | None,
        train_data: TensorBatch,
    ) -> None:
        """`n_rules` is None for PLR. `train_data` initializes the shared weights."""
        super().__init__(is_linear)
        self.n_rules = n_rules
        self.penalty_strength = train_data.row_count**-0.5
        self.register_buffer("mode_bin", mode_bins)

        basis = _build_basis(is_linear, bin_counts)
        for field in BasisFunction._fields:
            values = [getattr(function, field) for function in basis]
            self.register_buffer(f"basis_{field}", torch.tensor(values))
        membership = F.one_hot(self.basis_feature_index, len(bin_counts))
        self.register_buffer("basis_to_feature", membership.float())

        cells, bins = train_data.cells, train_data.bins
        multipliers = self.get_multipliers(cells) * self._get_active_mask(cells, bins)
        design = self._evaluate_basis(cells, bins) * multipliers[:, self.basis_feature_index]
        self.register_buffer("basis_std", design.std(dim=0).clamp(min=0.1))

        # Starting from a fit to the table stops the image encoder memorizing the table's effects.
        lasso = Lasso(self.penalty_strength / 2, tol=1e-2)
        lasso.fit((design / self.basis_std).numpy(), train_data.y.numpy())
        self.shared = nn.Parameter(torch.tensor(lasso.coef_).float() / SHARED_WEIGHT_SCALE)
        self.personal = nn.Parameter(torch.zeros(len(bin_counts), embedding_dim))
        self.baseline = make_linear(embedding_dim, 1, 0.002)
        nn.init.constant_(self.baseline.bias, float(lasso.intercept_))

    def forward(self, fused_tokens: Tensor, cells: Tensor, bins: Tensor) -> HeadOutput:
        """Return the baseline (batch,) and the weights (batch, features)."""
        is_active = self._get_active_mask(cells, bins)
        coefficients = SHARED_WEIGHT_SCALE * self.shared
        basis_weights = self._evaluate_basis(cells, bins) * (coefficients / self.basis_std)
        shared_weights = (basis_weights @ self.basis_to_feature) * is_active

        personal_scale = 2 / fused_tokens.shape[2] ** 0.5
        projections = (fused_tokens[:, 1:] * self.personal).sum(dim=2)
        personal_weights = projections * personal_scale * is_active

        weights = shared_weights + personal_weights
        if self.n_rules:
            weights = weights * (compute_ranks(weights.abs()) < self.n_rules)

        personal_points = personal_weights * self.get_multipliers(cells)
        personal_norms = (personal_points.square().mean(dim=0) + 1e-8).sqrt()
        total_norm = coefficients.abs().sum() + PERSONAL_PENALTY_FACTOR * personal_norms.sum()
        baseline = self.baseline(fused_tokens[:, 0])[:, 0]
        return HeadOutput(baseline, weights, self.penalty_strength * total_norm)

    def compute_loss(self, residuals: Tensor) -> Tensor:
        """Return a pseudo-Huber loss whose gradient, like the RMSE's, is scale-invariant."""
        delta = residuals.detach().abs().mean() + 1e-6
        return 1.5 * residuals.hypot(delta).mean()

    def _get_active_mask(self, cells: Tensor, bins: Tensor) -> Tensor:
        """Return whether each cell can have non-zero points."""
        return ~cells.isnan() & (self.is_linear | (bins != self.mode_bin))

    def _evaluate_basis(self, cells: Tensor, bins: Tensor) -> Tensor:
        """Return the basis per unit of the multiplier: a hinge at t gives (|x| − t) / |x|."""
        x = torch.where(cells.isnan(), 0, cells)[:, self.basis_feature_index]
        is_in_bin = bins[:, self.basis_feature_index] == self.basis_bin_index
        is_beyond_knot = self.basis_direction * x >= self.basis_knot
        return (is_in_bin & is_beyond_knot) * (1 - self.basis_knot / x.abs().clamp(min=0.1))


def find_mode_bins(data: TensorBatch) -> Tensor:
    """Return each feature's most frequent bin among its non-missing cells."""
    mode_bins = []
    for bins, cells in zip(data.bins.T, data.cells.T, strict=True):
        bin_frequencies = bins[~cells.isnan()].bincount(minlength=1)
        mode_bins.append(bin_frequencies.argmax())
    return torch.stack(mode_bins)


def _build_basis(is_linear: Tensor, bin_counts: Sequence[int]) -> list[BasisFunction]:
    basis = []
    for feature_index, bin_count in enumerate(bin_counts):
        if not is_linear[feature_index]:
            basis += [BasisFunction(feature_index, bin_index) for bin_index in range(bin_count)]
            continue
        basis.append(BasisFunction(feature_index))
        for direction in (-1, 1):
            basis += [BasisFunction(feature_index, 0, direction, knot) for knot in KNOTS]
    return basis
