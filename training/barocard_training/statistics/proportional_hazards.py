"""The partial likelihood of proportional hazards (Cox, 1972; Fine and Gray, 1999).

    min  Σ over events i of  log(Σ_j w_j(t_i) exp(x_j·β)) − x_i·β   +   λ e ‖β‖² / 2

e is the fraction of rows with the event. w_j(t) is 1 while row j is followed, and then 0. After a
competing event it is instead the probability that the row would still be uncensored, which makes
the hazard that of the cumulative incidence. Tied events have Efron's (1977) correction.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.numerics.newton import NewtonFit, minimize
from barocard_training.statistics.censoring import EventTimes
from barocard_training.statistics.concordance import SurvivalConcordance
from barocard_training.statistics.risk_regression import RiskRegression

MAX_LOG_HAZARD_RATIO = 100


class ProportionalHazards(RiskRegression):
    """The regression of event times. Each step takes time in proportion to the rows."""

    def __init__(self, event_times: EventTimes, horizons: Sequence[float]) -> None:
        self._event_times, self._horizons = event_times, horizons
        self._is_event = is_event = event_times.is_event
        self._times, self._time_indices, tie_counts = np.unique(
            np.sort(event_times.times[is_event]), return_inverse=True, return_counts=True
        )
        first_indices = (tie_counts.cumsum() - tie_counts)[self._time_indices]
        ranks_in_tie = np.arange(len(first_indices)) - first_indices
        self._tie_fractions = ranks_in_tie / tie_counts[self._time_indices]

        # A row is followed at the event times before its exit index.
        self._exit_indices = self._times.searchsorted(event_times.times, "right")
        self._uncensored = event_times.estimate_uncensored_fraction(self._times)
        self._competing_weights = event_times.weigh_rows() * event_times.is_competing
        self._exit_matrix = self._build_sum_matrix(np.ones(len(is_event)))
        self._event_matrix = self._build_sum_matrix(is_event.astype(float))
        self._competing_matrix = self._build_sum_matrix(self._competing_weights)

    @property
    def curvature(self) -> float:
        return float(self._is_event.mean())

    def compute_response(self) -> FloatArray:
        """Return the martingale residuals."""
        return self._is_event - self._compute_expected_counts(np.ones(len(self._is_event)))

    def select(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(self._event_times.select(rows), self._horizons)

    def build_concordance(self, predictor: FloatArray) -> SurvivalConcordance:
        return SurvivalConcordance(predictor, self._event_times)

    def to_predictor(self, risks: FloatArray) -> FloatArray:
        return np.log(-np.log1p(-risks))

    def predict_risks(self, predictor: FloatArray, new_predictor: FloatArray) -> FloatArray:
        center = predictor.mean()
        hazards = self._sum_ties(self._compute_increments(np.exp(predictor - center)))
        baseline = np.append(0, hazards.cumsum())[self._times.searchsorted(self._horizons, "right")]
        hazard_ratios = np.exp(np.minimum(new_predictor - center, MAX_LOG_HAZARD_RATIO))
        return -np.expm1(-np.outer(hazard_ratios, baseline))

    def fit(self, matrix: FloatArray, l2: FloatArray | float) -> NewtonFit:
        penalties = np.full(matrix.shape[1], l2 * self.curvature)
        event_sums = matrix[self._is_event].sum(axis=0)

        @np.errstate(all="ignore")
        def compute_objective(beta: FloatArray) -> float:
            denominators = self._sum_risk_sets(np.exp(matrix @ beta)[:, np.newaxis])
            objective = np.log(denominators).sum() - event_sums @ beta + penalties @ beta**2 / 2
            return float(objective) if np.isfinite(objective) else np.inf

        def compute_derivatives(beta: FloatArray) -> tuple[FloatArray, FloatArray]:
            hazard_ratios = np.exp(matrix @ beta)[:, np.newaxis]
            means = self._sum_risk_sets(hazard_ratios * matrix) / self._sum_risk_sets(hazard_ratios)
            expected_counts = self._compute_expected_counts(hazard_ratios[:, 0])
            gradient = expected_counts @ matrix - event_sums + penalties * beta
            hessian = (matrix.T * expected_counts) @ matrix - means.T @ means
            return gradient, hessian + np.diag(penalties)

        return minimize(compute_objective, compute_derivatives, np.zeros(len(penalties)))

    def _compute_expected_counts(self, hazard_ratios: FloatArray) -> FloatArray:
        """Return each row's expected number of events."""
        increments = self._compute_increments(hazard_ratios)
        hazards = self._sum_ties(increments)
        while_followed = np.append(0, hazards.cumsum())
        after_competing = np.append((self._uncensored * hazards)[::-1].cumsum()[::-1], 0)
        tie_corrections = np.append(0, self._sum_ties(increments * self._tie_fractions))
        cumulative_hazards = (
            while_followed[self._exit_indices]
            + after_competing[self._exit_indices] * self._competing_weights
            - tie_corrections[self._exit_indices] * self._is_event
        )
        return np.asarray(hazard_ratios * cumulative_hazards)

    def _compute_increments(self, hazard_ratios: FloatArray) -> FloatArray:
        return 1 / self._sum_risk_sets(hazard_ratios[:, np.newaxis])[:, 0]

    def _sum_ties(self, event_values: FloatArray) -> FloatArray:
        return np.bincount(self._time_indices, event_values, len(self._times))

    def _sum_risk_sets(self, values: FloatArray) -> FloatArray:
        """Sum `values` of shape (rows, k) over each event's risk set, giving shape (events, k)."""
        sums = (self._exit_matrix @ values)[::-1].cumsum(axis=0)[::-1][1:]
        if self._competing_matrix.nnz:
            competing_sums = (self._competing_matrix @ values).cumsum(axis=0)[:-1]
            sums += self._uncensored[:, np.newaxis] * competing_sums
        tied_sums = (self._event_matrix @ values)[1:]
        corrections = self._tie_fractions[:, np.newaxis] * tied_sums[self._time_indices]
        return np.asarray(sums[self._time_indices] - corrections)

    def _build_sum_matrix(self, weights: FloatArray) -> csr_array:
        rows = np.flatnonzero(weights)
        shape = len(self._times) + 1, len(weights)
        return csr_array((weights[rows], (self._exit_indices[rows], rows)), shape)
