"""Refine the weights of selected rules: by Huber's loss, or to multiples of a step."""

from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.beam_search import SparseModel
from barocard_training.search.candidates import Candidates
from barocard_training.search.compilation import kernel
from barocard_training.search.gram import WORD_BITS, NormalEquations
from barocard_training.search.products import compute_linear_predictor, multiply_transposed
from barocard_training.search.ridge import fit_ridge

HUBER_DELTA_FRACTION = 0.5  # of the mean absolute least-squares residual
MAX_HUBER_ITERATIONS = 30
HUBER_TOLERANCE = 1e-5


class HuberFit(NamedTuple):
    """The weights and intercept that minimize Huber's loss."""

    weights: FloatArray
    intercept: float


def fit_huber(
    candidates: Candidates, problem: NormalEquations, model: SparseModel, l2: float, y: FloatArray
) -> HuberFit:
    """Minimize Huber's loss plus the ridge penalty, starting from the least-squares `model`.

    `y` has an entry for each bit, which is NaN outside the training rows. Each iteration solves
    the least-squares system for the clipped residuals, scaled by the loss's mean curvature.
    """
    design, (columns, weights) = problem.design, model
    all_words = slice(0, len(y) // WORD_BITS)
    row_count, intercept = np.count_nonzero(~np.isnan(y)), float(np.nanmean(y))
    residuals = y - intercept - compute_linear_predictor(candidates, problem, model, all_words)
    delta = HUBER_DELTA_FRACTION * np.nanmean(np.abs(residuals))
    if not delta:
        return HuberFit(weights, intercept)

    clipped = np.empty(len(y))
    loss, unclipped_count = _clip_residuals(residuals, delta, clipped)
    curvature = max(unclipped_count / row_count, 0.1)
    penalty = l2 * curvature  # keeps the penalty's strength relative to the loss
    objective = loss + penalty * weights @ weights / 2
    inverse = fit_ridge(problem, columns, l2).inverse
    for _ in range(MAX_HUBER_ITERATIONS):
        gradient = multiply_transposed(candidates, problem, columns, clipped) - penalty * weights
        step = SparseModel(columns, inverse @ gradient / curvature)
        intercept_step = clipped.sum() / row_count / curvature
        new_weights = weights + step.weights
        if (new_weights * design.signs[columns] < 0).any():
            break

        change = compute_linear_predictor(candidates, problem, step, all_words)
        new_residuals = residuals - intercept_step - change
        loss, _ = _clip_residuals(new_residuals, delta, clipped)
        new_objective = loss + penalty * new_weights @ new_weights / 2
        if new_objective > objective:  # backtrack
            curvature *= 2
            _clip_residuals(residuals, delta, clipped)
            continue

        decrease, objective = objective - new_objective, new_objective
        weights, intercept, residuals = new_weights, intercept + intercept_step, new_residuals
        if decrease < HUBER_TOLERANCE * objective:
            break
    return HuberFit(weights, intercept)


def round_weights(
    problem: NormalEquations, model: SparseModel, l2: float, step: float
) -> FloatArray:
    """Round each binary rule's weight to `step`, then move one or two by it while that helps."""
    design, (columns, weights) = problem.design, model
    gram = fit_ridge(problem, columns, l2).gram_rows[:, columns]
    is_rule, signs = design.is_rule[columns] & (columns < len(design.bits)), np.sign(weights)
    min_multiples = np.where(design.required_group[columns] > 0, 1, 0)
    multiples = np.maximum(np.abs(weights / step).round(), min_multiples) * signs

    # Move 0 changes nothing, so the pairs of moves include the single moves.
    indices = np.r_[0, np.flatnonzero(is_rule).repeat(2)]
    directions = np.r_[0, np.tile([-1, 1], is_rule.sum())]
    while is_rule.any():
        errors = np.where(is_rule, multiples * step, weights) - weights
        gradients = (gram @ errors)[indices] * directions
        costs = 2 * gradients + step * gram[indices, indices] * directions**2
        is_too_small = (multiples[indices] + directions) * signs[indices] < min_multiples[indices]
        costs[is_too_small & (directions != 0)] = np.inf

        interactions = 2 * step * np.outer(directions, directions) * gram[np.ix_(indices, indices)]
        pair_costs = costs + costs[:, None] + interactions
        pair_costs[1:, 1:][indices[1:] == indices[1:, None]] = np.inf
        if pair_costs.min() > -1e-9 * step:
            break
        pair = list(np.unravel_index(pair_costs.argmin(), pair_costs.shape))
        np.add.at(multiples, indices[pair], directions[pair])
    return np.where(is_rule, multiples * step, weights)


@kernel
def _clip_residuals(residuals: FloatArray, delta: float, clipped: FloatArray) -> tuple[float, int]:
    """Fill `clipped`. Return Huber's loss, and the number of residuals within ±`delta`."""
    loss, unclipped_count = 0.0, 0
    for row, residual in enumerate(residuals):
        clipped[row] = 0.0
        if not np.isnan(residual):
            clipped[row] = min(max(residual, -delta), delta)
            loss += clipped[row] * (residual - clipped[row] / 2)
            unclipped_count += clipped[row] == residual
    return loss, unclipped_count
