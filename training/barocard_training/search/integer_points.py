"""Round log-odds to bounded integer points, with a free scale.

Near its optimum v, the logistic loss is quadratic with the Hessian H. The problem is

    min over u > 0 and integer z   (v − u·z)ᵀ H (v − u·z),   low ≤ z ≤ high,   A·z ≥ 0.

For a given z the best scale is u = zᵀHv / zᵀHz, which leaves  (zᵀHv)² / zᵀHz  to maximise. Like
FasterRisk (Liu et al., 2022), the search starts from v rounded at many scales. It then changes one
point at a time while that helps, at all scales at once.
"""

from typing import NamedTuple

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
    """A, of shape (constraints, points). It must be satisfied by v, and by v rounded."""


def round_points(
    log_odds: FloatArray, hessian: FloatArray, constraints: PointConstraints
) -> IntegerPoints:
    """Return the smallest feasible points that fit `log_odds` almost as well as the best."""
    low, high, inequalities = constraints
    if not log_odds.any():
        return IntegerPoints(np.zeros(len(log_odds)), 1.0)

    largest_points = np.geomspace(1, MAX_CLIPPING * np.abs([low, high]).max(), SCALE_COUNT)
    points = np.outer(largest_points, log_odds / np.abs(log_odds).max()).round().clip(low, high)
    moves = np.vstack([np.zeros(len(log_odds)), np.eye(len(log_odds)), -np.eye(len(log_odds))])
    moments = hessian @ log_odds
    while True:
        trials = points[:, None] + moves  # (scales, moves, points), where move 0 changes nothing
        is_feasible = ((trials >= low) & (trials <= high)).all(axis=2)
        is_feasible &= (trials @ inequalities.T >= 0).all(axis=2)
        norms = np.einsum("smp,smp->sm", trials @ hessian, trials)
        explained = is_feasible * (trials @ moments).clip(0) ** 2 / norms.clip(1e-300)
        explained[:, 0] *= 1 + 1e-9  # a tie keeps the current points
        best_moves = explained.argmax(axis=1)
        if not best_moves.any():
            break
        points += moves[best_moves]

    is_near_best = explained[:, 0] >= (1 - FIT_TOLERANCE) * explained[:, 0].max()
    best = points[np.where(is_near_best, np.abs(points).sum(axis=1), np.inf).argmin()] + 0.0
    return IntegerPoints(best, float(best @ moments / (best @ hessian @ best)))
