"""Newton's method with step halving, for a smooth convex objective."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray

MAX_ITERATIONS = 100
TOLERANCE = 1e-9


class NewtonFit(NamedTuple):
    """A minimizer, and the objective's Hessian there."""

    coefficients: FloatArray
    hessian: FloatArray


def minimize(
    compute_objective: Callable[[FloatArray], float],
    compute_derivatives: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    start: FloatArray,
) -> NewtonFit:
    """Minimize from `start`. `compute_derivatives` returns the gradient and the Hessian."""
    coefficients, objective = start, compute_objective(start)
    for _ in range(MAX_ITERATIONS):
        gradient, hessian = compute_derivatives(coefficients)
        # Separated classes make the Hessian singular. The jitter must exceed its rounding error.
        jitter = 1e-9 + 1e-12 * hessian.diagonal().max(initial=0)
        step = np.linalg.solve(hessian + jitter * np.eye(len(start)), gradient)
        if gradient @ step < TOLERANCE * (1 + abs(objective)):
            break
        while (next_objective := compute_objective(coefficients - step)) > objective:
            step /= 2
        coefficients, objective = coefficients - step, next_objective
    return NewtonFit(coefficients, hessian)
