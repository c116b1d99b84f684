"""Local search for the objective of beam_search.py: swap one rule for another while that helps.

For each rule of a model, a rank-one update gives the state without it, and from that the gain of
every replacement. An indicator leaves the model with its last rule. The last rule of a required
feature is only replaced by another rule of that feature.
"""

from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.compilation import kernel, subroutine
from barocard_training.search.gram import IndexArray, NormalEquations, WordArray
from barocard_training.search.ridge import (
    MIN_NORM,
    MIN_RELATIVE_GAIN,
    NORM,
    RidgeFit,
    compute_gains,
    copy_state,
    fit_ridge,
    hash_column,
    update_state,
)

VISITED_SLOTS = 1024


class _Swap(NamedTuple):
    """The columns that leave and enter a model. 0 means none."""

    removed_rule: int
    removed_indicator: int
    added_rule: int
    added_indicator: int


class _Workspace(NamedTuple):
    state: FloatArray
    reduced_state: FloatArray
    """The state with one rule removed."""
    direction: FloatArray
    gains: FloatArray
    visited: WordArray
    """A direct-mapped cache of the hashes of models that were already searched from."""
    best_columns: IndexArray


def run_local_search(
    problem: NormalEquations,
    initial_state: FloatArray,
    models: IndexArray,
    model_sizes: IndexArray,
    l2: float,
) -> IndexArray:
    """Search from each model, and return the sorted columns of the best local optimum.

    The columns of model i are `models[i, :model_sizes[i]]`. Its row must have room for an
    indicator for each rule, and is overwritten.
    """
    workspace = _Workspace(
        state=np.empty_like(initial_state),
        reduced_state=np.empty_like(initial_state),
        direction=np.empty(len(problem.norms)),
        gains=np.zeros(len(problem.norms)),
        visited=np.zeros(VISITED_SLOTS, np.uint64),
        best_columns=np.empty(models.shape[1], np.int64),
    )
    best_columns, best_explained = np.empty(0, np.int64), 0.0
    for columns, size in zip(models, model_sizes.tolist(), strict=False):
        size, explained = _improve_model(problem, initial_state, columns, size, l2, workspace)
        if explained > best_explained * (1 + MIN_RELATIVE_GAIN):
            best_columns, best_explained = np.sort(workspace.best_columns[:size]), explained
    return best_columns


@kernel
def _improve_model(
    problem: NormalEquations,
    initial_state: FloatArray,
    columns: IndexArray,
    size: int,
    l2: float,
    workspace: _Workspace,
) -> tuple[int, float]:
    """Apply the best swap until none helps, leaving the result in `workspace.best_columns`.

    Return its size and explained sum of squares, or zeros if the model was already visited.
    """
    best_size, best_explained = 0, 0.0
    while True:
        model_hash = np.uint64(0)
        for i in range(size):
            model_hash ^= hash_column(columns[i])
        slot = model_hash % np.uint64(VISITED_SLOTS)
        if workspace.visited[slot] == model_hash:  # an earlier search continued from here
            break
        workspace.visited[slot] = model_hash

        fit = fit_ridge(problem, columns[:size], l2)
        if not fit.explained > best_explained:  # the predicted gain was rounding error
            break
        best_size, best_explained = size, fit.explained
        for i in range(size):
            workspace.best_columns[i] = columns[i]

        swap = _find_best_swap(problem, initial_state, columns[:size], fit, workspace)
        if not swap.added_rule:
            break
        size = 0
        for i in range(best_size):
            if columns[i] != swap.removed_rule and columns[i] != swap.removed_indicator:
                columns[size] = columns[i]
                size += 1
        for column in (swap.added_rule, swap.added_indicator):
            if column:
                columns[size] = column
                size += 1
    return best_size, best_explained


@subroutine
def _find_best_swap(
    problem: NormalEquations,
    initial_state: FloatArray,
    columns: IndexArray,
    fit: RidgeFit,
    workspace: _Workspace,
) -> _Swap:
    design, state, reduced_state = problem.design, workspace.state, workspace.reduced_state
    runs, groups, indicators = design.runs, design.required_group, design.indicator_column
    direction, gains = workspace.direction, workspace.gains
    loadings = np.dot(fit.inverse, fit.gram_rows)  # every column regressed on the model's
    copy_state(initial_state, state)
    for i in range(len(columns)):
        update_state(runs, state, fit.gram_rows[i], loadings[i], fit.weights[i], -1.0)
        state[MIN_NORM, columns[i]] = np.inf

    best_swap, best_gain = _Swap(0, 0, 0, 0), MIN_RELATIVE_GAIN * fit.explained
    for i in range(len(columns)):
        rule = columns[i]
        if not design.is_rule[rule]:
            continue

        # Remove the rule, which raises the objective by `cost`.
        copy_state(state, reduced_state)
        root = np.sqrt(fit.inverse[i, i])
        coefficient = fit.weights[i] / root
        for j in range(len(direction)):
            direction[j] = loadings[i, j] * (1 / root)
        update_state(runs, reduced_state, direction, direction, coefficient, 1.0)
        cost = coefficient * coefficient

        # Remove its indicator too, if no other rule of the model shares that.
        removed_indicator = 0
        for u in range(len(columns)):
            if columns[u] == indicators[rule] and _is_unique(indicators, columns, rule):
                removed_indicator = columns[u]
                overlap = fit.inverse[u, i] / root
                root = np.sqrt(fit.inverse[u, u] - overlap * overlap)
                coefficient = (fit.weights[u] - overlap * coefficient) / root
                for j in range(len(direction)):
                    direction[j] = (loadings[u, j] - overlap * direction[j]) / root
                update_state(runs, reduced_state, direction, direction, coefficient, 1.0)
                reduced_state[MIN_NORM, columns[u]] = initial_state[MIN_NORM, columns[u]]
                cost += coefficient * coefficient

        compute_gains(runs, reduced_state, gains)
        group = groups[rule] if _is_unique(groups, columns, rule) else 0
        for added_rule in range(len(gains)):
            if gains[added_rule] > best_gain + cost and (not group or groups[added_rule] == group):
                indicator = indicators[added_rule]
                is_new = reduced_state[NORM, indicator] > reduced_state[MIN_NORM, indicator]
                best_swap = _Swap(rule, removed_indicator, added_rule, indicator if is_new else 0)
                best_gain = gains[added_rule] - cost
    return best_swap


@subroutine
def _is_unique(labels: IndexArray, columns: IndexArray, column: int) -> bool:
    """Return whether `column` is the only one of `columns` with its entry in `labels`."""
    count = 0
    for i in range(len(columns)):
        count += labels[columns[i]] == labels[column]
    return count == 1
