"""The likelihood of proportional odds (McCullagh, 1980).

    P(y ≥ k) = sigmoid(α_k + x·β),     min  −Σ log P(y = y_i)  +  λ c ‖β‖² / 2

c is a row's mean curvature in the model without features. With two classes, this is the logistic
likelihood of a risk score.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.newton import NewtonFit, minimize
from barocard_training.statistics.concordance import OrdinalConcordance
from barocard_training.statistics.risk_regression import RiskRegression


class ProportionalOdds(RiskRegression):
    """The regression of indices `y` into `class_count` ordered classes. Some may have no row."""

    def __init__(self, y: FloatArray, class_count: int) -> None:
        self._y, self._class_count = y, class_count
        self._present_classes, self._ranks = np.unique(y, return_inverse=True)
        # The fraction of rows in each present class or a higher one, followed by 0.
        self._fractions = np.append(np.bincount(self._ranks)[::-1].cumsum()[::-1], 0) / len(y)

    @property
    def curvature(self) -> float:
        variances = self._fractions * (1 - self._fractions)
        return float(np.mean(variances[self._ranks] + variances[self._ranks + 1]))

    def compute_response(self) -> FloatArray:
        """Return each row's rank, scaled to (−1, 1)."""
        return np.asarray(1 - self._fractions[self._ranks] - self._fractions[self._ranks + 1])

    def select(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(self._y[rows], self._class_count)

    def build_concordance(self, predictor: FloatArray) -> OrdinalConcordance:
        return OrdinalConcordance(predictor, self._y)

    def to_predictor(self, risks: FloatArray) -> FloatArray:
        return logit(risks)

    def predict_risks(self, predictor: FloatArray, new_predictor: FloatArray) -> FloatArray:
        center = predictor.mean()
        intercepts = self.fit(np.empty((len(predictor), 0)), 0, predictor - center).coefficients
        ranks = self._present_classes.searchsorted(np.arange(1, self._class_count))
        intercepts = np.concatenate([[np.inf], intercepts, [-np.inf]])[ranks]
        return expit(intercepts + (new_predictor - center)[:, np.newaxis])

    def fit(
        self, matrix: FloatArray, l2: FloatArray | float, offset: FloatArray | float = 0.0
    ) -> NewtonFit:
        """Return α for each present class but the lowest, then β. `offset` adds to the log-odds."""
        ranks, boundary_count = self._ranks, len(self._present_classes) - 1
        boundaries = np.eye(boundary_count + 2)[:, 1:-1]
        # A row's class lies between two boundaries. Each has the log-odds `design @ β + offset`.
        lower_design = np.hstack([boundaries[ranks], matrix])
        upper_design = np.hstack([boundaries[ranks + 1], matrix])
        lower_offset = np.where(ranks == 0, np.inf, offset)
        upper_offset = np.where(ranks == boundary_count, -np.inf, offset)
        penalties = np.pad(np.full(matrix.shape[1], l2 * self.curvature), (boundary_count, 0))

        def predict_boundaries(beta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
            """Return the probability above each boundary, and their difference."""
            lower, upper = lower_design @ beta + lower_offset, upper_design @ beta + upper_offset
            # This product does not cancel where both probabilities are nearly 1.
            difference = -np.expm1(upper - lower) * expit(lower) * expit(-upper)
            return expit(lower), expit(upper), difference

        @np.errstate(all="ignore")
        def compute_objective(beta: FloatArray) -> float:
            objective = penalties @ beta**2 / 2 - np.log(predict_boundaries(beta)[2]).sum()
            return float(objective) if np.isfinite(objective) else np.inf  # boundaries have crossed

        def compute_derivatives(beta: FloatArray) -> tuple[FloatArray, FloatArray]:
            lower, upper, difference = predict_boundaries(beta)
            lower_rates = lower * (1 - lower) / difference
            upper_rates = upper * (1 - upper) / difference
            row_gradients = lower_design.T * lower_rates - upper_design.T * upper_rates
            hessian = (
                row_gradients @ row_gradients.T
                - (lower_design.T * (lower_rates * (1 - 2 * lower))) @ lower_design
                + (upper_design.T * (upper_rates * (1 - 2 * upper))) @ upper_design
            )
            return penalties * beta - row_gradients.sum(axis=1), hessian + np.diag(penalties)

        start = np.pad(logit(self._fractions[1:-1]), (0, matrix.shape[1]))
        return minimize(compute_objective, compute_derivatives, start)
