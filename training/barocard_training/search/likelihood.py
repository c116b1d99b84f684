"""The likelihood that sets the points of a pocket score."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.newton import NewtonFit
from barocard_training.search.gram import IndexArray, RowPatterns


class Likelihood(ABC):
    """A model of the outcome whose linear predictor is a weighted sum of centered rules.

    Attributes
    ----------
    response : ndarray of shape (rows,)
        The gradient of the log-likelihood by each row's linear predictor, in the model without
        rules, up to a constant. The least-squares search selects the rules that explain it.
    """

    response: FloatArray

    @abstractmethod
    def fit(self, design: RowPatterns, rows: IndexArray, l2: float, start: FloatArray) -> NewtonFit:
        """Minimize the negative log-likelihood of `rows`, plus a ridge penalty on the weights.

        Parameters
        ----------
        design : RowPatterns
            The matrix of shape (rows, columns) is `design.values[design.row_patterns]`. It may
            have no column.
        rows : ndarray of shape (rows,)
            The indices of the training rows in the cohort, in the order of `design`.
        l2 : float
            The penalty in rows: multiply it by a row's mean curvature in the model without rules.
        start : ndarray of shape (columns,)
            The least-squares weights of `response`. Divided by that curvature, they are the first
            Newton step.

        Returns
        -------
        NewtonFit
            Any unpenalized parameters, such as an intercept, followed by each column's weight.
        """

    @abstractmethod
    def score_folds(self, predictor: FloatArray, folds: NDArray[np.intp]) -> FloatArray:
        """Return the concordance of the linear `predictor` within each fold that defines one."""

    def get_intercept(self, coefficients: FloatArray) -> float:
        """Return the constant part of the linear predictor, for coefficients that `fit` returns."""
        return 0.0
