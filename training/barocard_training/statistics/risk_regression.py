"""The interface of a regression in which one linear predictor gives several risks."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.newton import NewtonFit
from barocard_training.statistics.concordance import Concordance


class RiskRegression(ABC):
    """The likelihood of some rows' outcomes, whose risks rise with a linear predictor."""

    @property
    @abstractmethod
    def curvature(self) -> float:
        """A row's mean second derivative of the loss, in the model without features."""

    @abstractmethod
    def compute_response(self) -> FloatArray:
        """Return each row's gradient of the log-likelihood, in the model without features."""

    @abstractmethod
    def select(self, rows: NDArray[np.intp]) -> Self:
        """Return the regression of the outcomes at the indices `rows`."""

    @abstractmethod
    def fit(self, matrix: FloatArray, l2: FloatArray | float) -> NewtonFit:
        """Return any parameters of the baseline risk, followed by each column's weight.

        `matrix` has shape (rows, columns), and centered columns. `l2` is the ridge penalty in rows,
        for all columns or for each.
        """

    @abstractmethod
    def predict_risks(self, predictor: FloatArray, new_predictor: FloatArray) -> FloatArray:
        """Fit the baseline risk to the rows' `predictor`, and return the risks of new rows.

        The result has shape (new rows, horizons or boundaries).
        """

    @abstractmethod
    def to_predictor(self, risks: FloatArray) -> FloatArray:
        """Return the linear predictor that gives each of `risks`, up to a constant."""

    @abstractmethod
    def build_concordance(self, predictor: FloatArray) -> Concordance:
        """Return the concordance of the rows' `predictor` with their outcomes."""

    def fit_weights(self, matrix: FloatArray, l2: FloatArray | float) -> FloatArray:
        """Return the weight of each column of `matrix`, which need not be centered."""
        coefficients = self.fit(matrix - matrix.mean(axis=0), l2).coefficients
        return coefficients[len(coefficients) - matrix.shape[1] :]
