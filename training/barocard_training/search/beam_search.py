"""Beam search for  min ‖y − Xβ‖² + λ‖β‖²  subject to at most k rules.

The objective is equation 1 of "RegScore: Scoring Systems for Regression Tasks". The paper ranks a
model's children by their gradient. Here each model has a partial Cholesky factor (see ridge.py),
so the exact gain of every child is known. Local search then improves each model of the last beam.

The first steps add one rule of each required feature. No model has two rules that conflict.
"""

from typing import NamedTuple

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.compilation import kernel, subroutine
from barocard_training.search.gram import IndexArray, NormalEquations, WordArray, get_gram_row
from barocard_training.search.local_search import run_local_search
from barocard_training.search.ridge import (
    MIN_NORM,
    MIN_RELATIVE_GAIN,
    MOMENT,
    NORM,
    copy_state,
    fit_ridge,
    hash_column,
    make_initial_state,
    project_out,
)


class SparseModel(NamedTuple):
    """The selected columns of the design matrix, and their weights."""

    columns: IndexArray
    """In ascending order."""
    weights: FloatArray


class _Beam(NamedTuple):
    """The models of one step, in descending order of `explained`. Unused slots have 0 there."""

    explained: FloatArray
    hashes: WordArray
    parents: IndexArray
    """Each model's index in the previous beam."""
    added_rules: IndexArray
    states: FloatArray
    """Shape (width, 3, columns)."""
    factor_indices: IndexArray
    """Each model's rows of the shared Cholesky factors, of shape (width, k)."""


class _Factors(NamedTuple):
    """Rows of Cholesky factors. Models share the rows of their common ancestors."""

    rows: FloatArray
    columns: IndexArray
    """The design column that each row eliminates."""


def run_beam_search(problem: NormalEquations, n_rules: int, l2: float, width: int) -> SparseModel:
    """Find a model of at most `n_rules` rules, keeping `width` models at each step."""
    initial_state = make_initial_state(problem, l2)
    column_count = len(problem.norms)
    beam, next_beam = (_allocate_beam(width, n_rules, column_count) for _ in range(2))
    beam.states[0] = initial_state
    factors = _Factors(
        rows=np.empty((width * n_rules, column_count)), columns=np.zeros(width * n_rules, np.int64)
    )

    required_count = int(problem.design.required_group.max())
    size, model_count = _grow_beam(problem, beam, next_beam, factors, n_rules, required_count)
    last_beam = next_beam if size % 2 else beam  # the two buffers alternate

    models = factors.columns.take(last_beam.factor_indices[:model_count, :size])
    columns = np.sort(run_local_search(problem, initial_state, models, l2))
    return SparseModel(columns, fit_ridge(problem, columns, l2).weights)


def _allocate_beam(width: int, n_rules: int, column_count: int) -> _Beam:
    return _Beam(
        explained=np.zeros(width),
        hashes=np.zeros(width, np.uint64),
        parents=np.zeros(width, np.int64),
        added_rules=np.zeros(width, np.int64),
        states=np.empty((width, 3, column_count)),
        factor_indices=np.zeros((width, n_rules), np.int64),
    )


@kernel
def _grow_beam(
    problem: NormalEquations,
    beam: _Beam,
    children: _Beam,
    factors: _Factors,
    n_rules: int,
    required_count: int,
) -> tuple[int, int]:
    """Add one rule per step. Return the number of steps, and of models in the last beam."""
    model_count = 1
    for step in range(n_rules):
        required_group = step + 1 if step < required_count else 0
        child_count = _select_children(problem, beam, model_count, required_group, children)
        if children.explained[0] <= beam.explained[0] * (1 + MIN_RELATIVE_GAIN):
            return step, model_count

        for child in range(child_count):
            _build_child(problem, beam, children, child, factors, step)
        beam, children, model_count = children, beam, child_count
    return n_rules, model_count


@subroutine
def _select_children(
    problem: NormalEquations, beam: _Beam, model_count: int, required_group: int, children: _Beam
) -> int:
    """Rank the best distinct extensions by one rule into `children`, and return their number."""
    explained, hashes = children.explained, children.hashes
    parents, added_rules = children.parents, children.added_rules
    groups, width = problem.design.required_group, len(explained)
    gains = np.empty(len(groups))
    for slot in range(width):
        explained[slot], hashes[slot] = 0.0, 0

    child_count = 0
    for parent in range(model_count):
        state = beam.states[parent]
        for rule in range(len(gains)):
            norm, moment = state[NORM, rule], state[MOMENT, rule]
            gains[rule] = moment * moment / norm if norm > state[MIN_NORM, rule] else 0.0
        parent_explained = beam.explained[parent]
        min_gain = MIN_RELATIVE_GAIN * parent_explained
        min_gain = max(min_gain, explained[width - 1] - parent_explained)
        for rule in range(len(gains)):
            if gains[rule] <= min_gain or (required_group and groups[rule] != required_group):
                continue
            total = parent_explained + gains[rule]
            if total <= explained[width - 1]:
                continue
            child_hash = beam.hashes[parent] ^ hash_column(rule)
            is_duplicate = False
            for slot in range(width):
                is_duplicate |= hashes[slot] == child_hash
            if is_duplicate:
                continue

            slot = width - 1
            while slot and explained[slot - 1] < total:  # insertion sort
                explained[slot], hashes[slot] = explained[slot - 1], hashes[slot - 1]
                parents[slot], added_rules[slot] = parents[slot - 1], added_rules[slot - 1]
                slot -= 1
            explained[slot], hashes[slot] = total, child_hash
            parents[slot], added_rules[slot] = parent, rule
            child_count += child_count < width
    return child_count


@subroutine
def _build_child(
    problem: NormalEquations, beam: _Beam, children: _Beam, child: int, factors: _Factors, size: int
) -> None:
    """Extend the state and factor of the child's parent, which has `size` rules, with its rule."""
    parent, rule = children.parents[child], children.added_rules[child]
    state, factor_indices = children.states[child], children.factor_indices[child]
    copy_state(beam.states[parent], state)
    factor_index = size * len(beam.explained) + child
    factors.columns[factor_index], factor_indices[size] = rule, factor_index

    row, gram_row = factors.rows[factor_index], get_gram_row(problem, rule)
    for j in range(len(row)):
        row[j] = gram_row[j]
    for i in range(size):
        earlier = factor_indices[i] = beam.factor_indices[parent, i]
        coefficient = factors.rows[earlier, rule]
        for j in range(len(row)):
            row[j] -= coefficient * factors.rows[earlier, j]
    scale = 1 / np.sqrt(state[NORM, rule])
    for j in range(len(row)):
        row[j] *= scale
    project_out(state, row, row, state[MOMENT, rule] * scale)

    design = problem.design
    state[MIN_NORM, rule] = np.inf
    for i in range(design.conflict_offsets[rule], design.conflict_offsets[rule + 1]):
        state[MIN_NORM, design.conflicts[i]] = np.inf
