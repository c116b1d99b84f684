"""Local search for the objective of beam_search.py: swap one rule for another while that helps.

For each rule of a model, a rank-one update gives the state without it, and from that the gain of
every replacement. The last rule of a required feature is only replaced by another rule of that
feature.
"""

from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.compilation import kernel, subroutine
from barocard_training.search.gram import IndexArray, NormalEquations, PackedDesignMatrix
from barocard_training.search.ridge import (
    MIN_NORM,
    MIN_RELATIVE_GAIN,
    MOMENT,
    NORM,
    RidgeFit,
    copy_state,
    fit_ridge,
    hash_column,
    project_out,
)

VISITED_SLOTS = 1024


class _Swap(NamedTuple):
    """The index in a model of the rule that leaves it, and the column that enters, or 0."""

    removed_index: int
    added_rule: int


@kernel
def run_local_search(
    problem: NormalEquations, initial_state: FloatArray, models: IndexArray, l2: float
) -> IndexArray:
    """Search from each of `models` (models, rules), and return the best local optimum.

    The rows of `models` are overwritten.
    """
    # A direct-mapped cache of the hashes of models that were already searched from.
    visited = np.zeros(VISITED_SLOTS, np.uint64)
    best_columns, best_explained = np.zeros(models.shape[1], np.int64), 0.0
    for model in range(len(models)):
        columns, explained = models[model], 0.0
        while True:
            model_hash = np.uint64(0)
            for i in range(len(columns)):
                model_hash ^= hash_column(columns[i])
            slot = model_hash % np.uint64(VISITED_SLOTS)
            if visited[slot] == model_hash:  # an earlier search continued from here
                break
            visited[slot] = model_hash

            fit = fit_ridge(problem, columns, l2)
            if not fit.explained > explained:  # the predicted gain was rounding error
                break
            explained = fit.explained
            if explained > best_explained * (1 + MIN_RELATIVE_GAIN):
                best_explained = explained
                for i in range(len(columns)):
                    best_columns[i] = columns[i]

            swap = _find_best_swap(problem.design, initial_state, columns, fit)
            if not swap.added_rule:
                break
            for i in range(swap.removed_index, len(columns) - 1):
                columns[i] = columns[i + 1]
            columns[-1] = swap.added_rule
    return best_columns


@subroutine
def _find_best_swap(
    design: PackedDesignMatrix, initial_state: FloatArray, columns: IndexArray, fit: RidgeFit
) -> _Swap:
    groups = design.required_group
    state, gains = np.empty_like(initial_state), np.empty(len(groups))
    conflict_counts = np.zeros(len(groups), np.int64)
    loadings = np.dot(fit.inverse, fit.gram_rows)  # every column regressed on the model's
    copy_state(initial_state, state)
    for i in range(len(columns)):
        project_out(state, fit.gram_rows[i], loadings[i], fit.weights[i])
        state[MIN_NORM, columns[i]] = np.inf
        _count_conflicts(design, columns[i], 1, conflict_counts)

    best_swap, best_gain = _Swap(0, 0), MIN_RELATIVE_GAIN * fit.explained
    for i in range(len(columns)):
        # Removing the rule raises the objective by `cost`, and restores its direction.
        rule, root = columns[i], np.sqrt(fit.inverse[i, i])
        coefficient = fit.weights[i] / root
        cost = coefficient * coefficient
        improving_count = 0
        for j in range(len(gains)):
            direction = loadings[i, j] * (1 / root)
            norm = state[NORM, j] + direction * direction
            moment = state[MOMENT, j] + direction * coefficient
            gains[j] = moment * moment / norm if norm > state[MIN_NORM, j] else 0.0
            improving_count += gains[j] > best_gain + cost
        if not improving_count:
            continue

        group = groups[rule] if _is_unique(groups, columns, rule) else 0
        _count_conflicts(design, rule, -1, conflict_counts)
        for j in range(len(gains)):
            is_better = gains[j] > best_gain + cost
            if is_better and not conflict_counts[j] and (not group or groups[j] == group):
                best_swap, best_gain = _Swap(i, j), gains[j] - cost
        _count_conflicts(design, rule, 1, conflict_counts)
    return best_swap


@subroutine
def _count_conflicts(
    design: PackedDesignMatrix, rule: int, change: int, conflict_counts: IndexArray
) -> None:
    """Add `change` to the count of each column that conflicts with `rule`."""
    for i in range(design.conflict_offsets[rule], design.conflict_offsets[rule + 1]):
        conflict_counts[design.conflicts[i]] += change


@subroutine
def _is_unique(labels: IndexArray, columns: IndexArray, column: int) -> bool:
    """Return whether `column` is the only one of `columns` with its entry in `labels`."""
    count = 0
    for i in range(len(columns)):
        count += labels[columns[i]] == labels[column]
    return count == 1
