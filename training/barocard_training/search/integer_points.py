"""Round log-odds to bounded integer points, with a free scale.

Near its optimum v, the logistic loss is quadratic with the Hessian H. The problem is

    min over u > 0 and integer z   (v − u·z)ᵀ H (v − u·z),   low ≤ z ≤ high,   A·z ≥ b.

For a given z the best scale is u = zᵀHv / zᵀHz, which leaves  (zᵀHv)² / zᵀHz  to maximise. Like
FasterRisk (Liu et al., 2022), the search starts from v rounded at many scales. It then changes one
point at a time while that helps, at all scales at once.

A slope's points are reached by a staircase, which is a multiple of the slope plus noise. That
multiple then takes the place of its entry in z, and the noise adds to zᵀHz.
"""

from typing import NamedTuple, Self

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.rounding import IntegerPoints

SCALE_COUNT = 16
MAX_CLIPPING = 1.6  # the largest weight may exceed the bound by this factor before it is clipped
FIT_TOLERANCE = 0.002  # smaller points are preferred if they explain at most this fraction less


class PointConstraints(NamedTuple):
    """The bounds of each point value, and linear inequalities between them."""

    low: FloatArray
    high: FloatArray
    inequalities: FloatArray
    """A, of shape (constraints, points)."""
    minimums: FloatArray
    """The lower bounds on A·z."""


class PointEffects(NamedTuple):
    """What each row stands for at the points −bound, …, bound: (rows, 2 × bound + 1)."""

    values: FloatArray
    noise: FloatArray

    @classmethod
    def make_exact(cls, row_count: int, bound: int) -> Self:
        """Return the effects of rows that stand for exactly their points."""
        values = np.tile(np.arange(-bound, bound + 1.0), (row_count, 1))
        return cls(values, np.zeros_like(values))

    def look_up(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the values of `points` (…, rows), and their total noise."""
        row_count, width = self.values.shape
        indices = (points.astype(np.intp) + width // 2).clip(0, width - 1)
        indices += width * np.arange(row_count)
        return self.values.take(indices), self.noise.take(indices).sum(axis=-1)


def round_points(
    log_odds: FloatArray, hessian: FloatArray, constraints: PointConstraints, effects: PointEffects
) -> IntegerPoints:
    """Return the smallest feasible points that fit `log_odds` almost as well as the best."""
    low, high, inequalities, minimums = constraints
    if not log_odds.any():
        return IntegerPoints(np.zeros(len(log_odds)), 1.0)

    largest_points = np.geomspace(1, MAX_CLIPPING * np.abs([low, high]).max(), SCALE_COUNT)
    points = np.outer(largest_points, log_odds / np.abs(log_odds).max()).round().clip(low, high)
    moves = np.vstack([np.zeros(len(log_odds)), np.eye(len(log_odds)), -np.eye(len(log_odds))])
    moments = hessian @ log_odds
    while True:
        trials = points[:, None] + moves  # (scales, moves, points), where move 0 changes nothing
        is_feasible = ((trials >= low) & (trials <= high)).all(axis=2)
        is_feasible &= (trials @ inequalities.T >= minimums).all(axis=2)
        values, noise = effects.look_up(trials)
        norms = np.einsum("smp,smp->sm", values @ hessian, values) + noise
        explained = is_feasible * (values @ moments).clip(0) ** 2 / norms.clip(1e-300)
        explained[:, 0] *= 1 + 1e-9  # a tie keeps the current points
        best_moves = explained.argmax(axis=1)
        if not best_moves.any():
            break
        points += moves[best_moves]

    if not explained.any():
        return IntegerPoints(np.zeros(len(log_odds)), 1.0)
    is_near_best = explained[:, 0] >= (1 - FIT_TOLERANCE) * explained[:, 0].max()
    best = np.where(is_near_best, np.abs(points).sum(axis=1), np.inf).argmin()
    return IntegerPoints(points[best] + 0.0, float(values[best, 0] @ moments / norms[best, 0]))
