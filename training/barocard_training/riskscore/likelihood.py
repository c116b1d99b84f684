"""The logistic likelihood of a risk score.

    min  Σ log(1 + exp(−y_i (b + x_i·β)))  +  λ p (1 − p) ‖β‖² / 2

The least-squares objective of the 0/1 target is the second-order expansion of this one around the
prevalence p, so λ means the same in both.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.classification import compute_fold_aucs
from barocard_training.numerics.logistic import fit_logistic, sigmoid
from barocard_training.numerics.newton import NewtonFit
from barocard_training.search.gram import IndexArray, RowPatterns
from barocard_training.search.likelihood import Likelihood


class LogisticLikelihood(Likelihood):
    """The likelihood of a target `y` of 0 and 1, whose log-odds are the linear predictor."""

    def __init__(self, y: FloatArray) -> None:
        self.response = y

    def fit(self, design: RowPatterns, rows: IndexArray, l2: float, start: FloatArray) -> NewtonFit:
        # Rows with the same values are fitted as one, so the cost barely grows with the table.
        row_counts = np.bincount(design.row_patterns).astype(float)
        positive_counts = np.bincount(design.row_patterns, self.response[rows])
        matrix = np.column_stack([np.ones(len(row_counts)), design.values])

        prevalence = positive_counts.sum() / row_counts.sum()
        variance = prevalence * (1 - prevalence)
        penalty = l2 * variance * np.eye(matrix.shape[1])
        penalty[0, 0] = 0
        first_newton_step = np.append(logit(prevalence), start / variance)
        coefficients = fit_logistic(
            matrix, positive_counts / row_counts, row_counts, penalty, first_newton_step
        )

        risks = sigmoid(matrix @ coefficients)
        hessian = (matrix.T * (row_counts * risks * (1 - risks))) @ matrix + penalty
        return NewtonFit(coefficients, hessian)

    def score_folds(self, predictor: FloatArray, folds: NDArray[np.intp]) -> FloatArray:
        return compute_fold_aucs(self.response, predictor, folds)

    def get_intercept(self, coefficients: FloatArray) -> float:
        return float(coefficients[0])
