"""The linear program of Billiet, Van Huffel and Van Belle (2016), equation 3, solved by its dual.

    primal   min Σ c_e |(Dw)_e| + Σ γ_i max(0, 1 − y_i (Zw + b)_i)
    dual     max Σ α_i   where  Zᵀ(yα) = Dᵀu,  Σ y_i α_i = 0,  0 ≤ α ≤ γ,  |u| ≤ c

The dual has a row for each cell, not for each patient. Reweighting changes only
its bounds, so HiGHS's dual simplex method restarts from the last basis.

The paper has one hinge, at the margin 1. Its optimal score is ±1 whatever the risk, so it merges
bins of 60% and of 95% risk. Here the loss sums hinges at several margins, which approximates the
logistic loss.

The simplex method's time is superlinear in the columns, so a large table is represented by a
weighted sample. The program only locates the steps: their heights are then fitted on every row.
"""

from collections.abc import Mapping
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from barocard_scoring.errors import ModelError
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.ics.effects import ClassCounts, EffectSpace, IndexArray
from barocard_training.numerics.sparse import make_indicator_matrix

REWEIGHTING_ROUNDS = 2
REWEIGHTING_EPSILON = 0.5
MAX_PATTERNS = 200  # of each class
MARGIN_WEIGHTS = {-1.5: 0.3, 0.5: 0.45, 2.5: 0.2, 4.5: 0.05}  # the fraction of γ at each margin


class PatternSample(NamedTuple):
    """A weighted sample of the distinct row patterns of one class."""

    indices: IndexArray
    multipliers: FloatArray
    """The factor on each sampled pattern's count that keeps sums unbiased."""


class Solution(NamedTuple):
    """The primal solution of the linear program."""

    weights: FloatArray
    """w, followed by b."""
    objective: float


class HingeLinearProgram:
    """The linear program of this module, for one effect space and target."""

    def __init__(
        self,
        space: EffectSpace,
        y: FloatArray,
        margin_weights: Mapping[float, float] = MARGIN_WEIGHTS,
    ) -> None:
        self.space, self._y = space, y
        self._margin_weights = list(margin_weights.values())
        self._samples = [sample_patterns(counts, MAX_PATTERNS) for counts in space.count_classes(y)]
        positives, negatives = (
            make_indicator_matrix(space.pattern_cells[sample.indices], space.cell_count + 1)
            for sample in self._samples
        )
        signed_design = sparse.vstack([positives, -negatives])
        blocks = [signed_design] * len(margin_weights) + [-space.differences]
        margins = np.repeat(list(margin_weights), signed_design.shape[0])
        objective = np.r_[-margins, np.zeros(len(space.costs))]
        self._highs = _build_highs(sparse.vstack(blocks, format="csr"), objective)

    def solve(self, gammas: ClassCounts, costs: FloatArray) -> Solution:
        """Solve for the edge `costs` and `gammas`, each pattern's sum of γ_i in each class."""
        sampled_gammas = np.concatenate(
            [
                class_gammas[sample.indices] * sample.multipliers
                for class_gammas, sample in zip(gammas, self._samples, strict=True)
            ]
        )
        max_alphas = np.outer(self._margin_weights, sampled_gammas).ravel()
        lower = np.r_[np.zeros(len(max_alphas)), -costs]
        upper = np.r_[max_alphas, costs]
        highs = self._highs
        highs.changeColsBounds(len(upper), np.arange(len(upper), dtype=np.int32), lower, upper)

        highs.run()
        if (status := highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise ModelError(f"HiGHS ended with the status {highs.modelStatusToString(status)!r}")
        return Solution(-np.array(highs.getSolution().row_dual), -highs.getObjectiveValue())

    def solve_reweighted(self, train_mask: NDArray[np.bool_], gamma: float) -> FloatArray:
        """Solve with balanced classes, reweighting so that small steps cost the most."""
        space = self.space
        class_total = gamma * train_mask.sum() / 2
        counts = space.count_classes(self._y, train_mask)
        gammas = ClassCounts(*(class_total * count / count.sum() for count in counts))
        costs = space.costs
        for _ in range(1 + REWEIGHTING_ROUNDS):
            weights = self.solve(gammas, costs).weights
            costs = space.costs / (REWEIGHTING_EPSILON + np.abs(space.differences @ weights))
        return weights


def sample_patterns(counts: FloatArray, max_size: int) -> PatternSample:
    """Draw a priority sample (Duffield, Lund and Thorup, 2007), which keeps frequent patterns."""
    priorities = counts / (1 - np.random.default_rng(0).random(len(counts)))
    threshold = np.sort(priorities)[-max_size - 1] if len(counts) > max_size else 0
    indices = np.flatnonzero(priorities > threshold)
    return PatternSample(indices, np.maximum(1, threshold / counts[indices]))


def _build_highs(columns: sparse.csr_array, objective: FloatArray) -> highspy.Highs:
    """Build  min objective · x  subject to  columnsᵀ x = 0,  with every x fixed at 0 for now."""
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("presolve", "off")
    highs.setOptionValue("solver", "simplex")

    variable_count, constraint_count = columns.shape
    right_side, no_indices = np.zeros(constraint_count), np.empty(0, np.int32)
    highs.addRows(constraint_count, right_side, right_side, 0, no_indices, no_indices, np.empty(0))
    bounds = np.zeros(variable_count)
    entries = columns.nnz, columns.indptr[:-1], columns.indices, columns.data
    highs.addCols(variable_count, objective, bounds, bounds, *entries)
    return highs
