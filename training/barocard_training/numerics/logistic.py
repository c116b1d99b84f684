"""Logistic regression by Newton's method, for binary outcomes and for binomial proportions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.newton import minimize


def sigmoid(log_odds: FloatArray) -> FloatArray:
    """Convert log-odds to probabilities, without overflow."""
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def log_loss(log_odds: FloatArray, outcomes: FloatArray) -> FloatArray:
    """Return each row's negative log-likelihood. `outcomes` are in [0, 1]."""
    losses: FloatArray = np.logaddexp(0, log_odds) - outcomes * log_odds
    return losses


def fit_logistic(
    design: Any,
    outcomes: FloatArray,
    weights: FloatArray,
    penalty: FloatArray,
    start: FloatArray | None = None,
    offset: FloatArray | float = 0.0,
) -> FloatArray:
    """Minimise the weighted log loss + βᵀ · penalty · β / 2.

    Parameters
    ----------
    design : dense or sparse array of shape (rows, columns)
        The design matrix.
    outcomes : ndarray of shape (rows,)
        The proportion of positive outcomes in each row.
    weights : ndarray of shape (rows,)
        The number of outcomes that each row stands for.
    penalty : ndarray of shape (columns, columns)
        The quadratic penalty.
    start : ndarray of shape (columns,), optional
        The initial β. By default, zeros.
    offset : ndarray of shape (rows,) or float, default=0
        A fixed part of the log-odds.

    Returns
    -------
    ndarray of shape (columns,)
        The coefficients β.
    """

    def compute_objective(beta: FloatArray) -> float:
        loss = weights @ log_loss(offset + design @ beta, outcomes)
        return float(loss + beta @ penalty @ beta / 2)

    def compute_derivatives(beta: FloatArray) -> tuple[FloatArray, FloatArray]:
        risk = sigmoid(offset + design @ beta)
        gradient = transposed @ (weights * (risk - outcomes)) + penalty @ beta
        return gradient, (transposed * (weights * risk * (1 - risk))) @ design + penalty

    transposed = design.T
    start = np.zeros(design.shape[1]) if start is None else start
    return minimize(compute_objective, compute_derivatives, start).coefficients


def fit_platt_scaling(
    scores: FloatArray, positive_counts: NDArray[Any], negative_counts: NDArray[Any]
) -> tuple[float, float]:
    """Fit the intercept and slope of the log-odds to the counts of each outcome at each score.

    Platt's smoothed targets keep the slope finite when the scores separate the classes.
    """
    counts = positive_counts + negative_counts
    positive_target = 1 - 1 / (positive_counts.sum() + 2)
    negative_target = 1 / (negative_counts.sum() + 2)
    expected_counts = positive_counts * positive_target + negative_counts * negative_target
    outcomes = expected_counts / counts.clip(1e-12)

    center = np.average(scores, weights=counts)
    scale = np.ptp(scores) or 1
    design = np.c_[np.ones(len(scores)), (scores - center) / scale]
    intercept, slope = fit_logistic(design, outcomes, counts, np.zeros((2, 2)))
    return float(intercept - slope * center / scale), float(slope / scale)
