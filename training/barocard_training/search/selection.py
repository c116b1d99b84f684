"""Select rules on all rows or without one fold, subject to the feature constraints."""

from collections.abc import Collection

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.beam_search import SparseModel, run_beam_search
from barocard_training.search.candidates import PADDING, Candidates
from barocard_training.search.gram import IndexArray, NormalEquations, build_normal_equations

BEAM_WIDTH = 10
CROSS_VALIDATION_BEAM_WIDTH = 2


class RuleSelector:
    """The least-squares problem of each fold of one set of candidates."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.folds = range(len(candidates.design.sums))
        self._features = np.array([rule.feature for rule in candidates.rules])
        is_row = candidates.row_indices != PADDING
        self._bit_indices = np.empty(is_row.sum(), np.intp)
        self._bit_indices[candidates.row_indices[is_row]] = np.flatnonzero(is_row)
        self._problems = {
            fold: build_normal_equations(candidates.design, fold) for fold in (*self.folds, None)
        }

    def get_problem(self, fold: int | None, excluded: Collection[int]) -> NormalEquations:
        """Return the problem without the rows of `fold` and the `excluded` features."""
        problem = self._problems[fold]
        if not excluded:
            return problem
        return exclude_columns(problem, np.flatnonzero(np.isin(self._features, list(excluded))))

    def get_fold_words(self, fold: int) -> slice:
        """Return the slice of a packed column's words that has the rows of `fold`."""
        offsets = self.candidates.design.fold_offsets
        return slice(offsets[fold], offsets[fold + 1])

    def get_features(self, columns: IndexArray) -> frozenset[int]:
        """Return the indices of the features that `columns` use."""
        return frozenset(self._features[columns].tolist())

    def to_bit_order(self, row_values: FloatArray) -> FloatArray:
        """Return a value for each bit of a column, with NaN for padding."""
        return np.append(row_values, np.nan)[self.candidates.row_indices]

    def to_row_order(self, bit_values: FloatArray) -> FloatArray:
        """Invert `to_bit_order`."""
        return bit_values.take(self._bit_indices)


def select_rules(problem: NormalEquations, n_rules: int, l2: float, width: int) -> SparseModel:
    """Run the beam search, and repeat it without any rule whose weight has the wrong sign."""
    n_rules = min(n_rules, len(problem.norms))
    while True:
        model = run_beam_search(problem, n_rules, l2, width)
        has_wrong_sign = model.weights * problem.design.signs[model.columns] < 0
        if not has_wrong_sign.any():
            return model
        problem = exclude_columns(problem, model.columns[has_wrong_sign])


def exclude_columns(problem: NormalEquations, columns: IndexArray) -> NormalEquations:
    """Return a problem in which `columns` have norm 0, so that no search adds them."""
    norms = problem.norms.copy()
    norms[columns] = 0
    return problem._replace(norms=norms)
