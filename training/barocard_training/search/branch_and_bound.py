"""Branch and bound for the objective of beam_search.py, starting from the beam's model.

The rules are put in one order, and a model is built by adding ever later rules. No extension of a
set S by rule j or later ones can explain more than S together with all the rules from j on. That
is the bound of Furnival and Wilson (1974), to which OKRidge's (Liu et al., 2023) reduces on one-hot
columns. One Cholesky factor, built from the last rule backward, gives every such bound. The rules
with the least gain are ordered last, so that the suffixes explain little.
"""

from time import monotonic
from typing import NamedTuple

import numpy as np

from barocard_scoring.errors import ModelError
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.progress import track_progress
from barocard_training.search.compilation import inline_subroutine, kernel, subroutine
from barocard_training.search.gram import IndexArray, NormalEquations, get_gram_row
from barocard_training.search.ridge import COLLINEARITY_TOLERANCE, MOMENT, NORM, fit_ridge

MAX_COLUMNS = 8000
RELATIVE_TOLERANCE = 1e-9  # as a fraction of the total sum of squares
PROOF_TIME_FRACTION = (
    0.7  # if the proof is unfinished by then, the rest of the time narrows the gap
)
OPERATIONS_PER_TIMEOUT_CHECK = 20_000_000


class ExactSolution(NamedTuple):
    """The best model that the search found, and its optimality gap."""

    columns: IndexArray
    weights: FloatArray
    gap: float
    """No model's objective is lower by more than this fraction."""


class _OrderedGram(NamedTuple):
    """The normal equations in search order: the rules, then an empty column."""

    design_columns: IndexArray
    """Each column's index in the design matrix."""
    gram: FloatArray
    moments: FloatArray
    min_norms: FloatArray
    required_group: IndexArray
    signs: FloatArray
    rule_count: int
    loadings: FloatArray
    """[s, t]: the coefficient of column s on the residual of column t given all later columns."""
    target_loadings: FloatArray
    suffix_explained: FloatArray
    """[j]: the sum of squares that the columns from j on explain."""


class _SearchState(NamedTuple):
    """An explicit stack, so that the search can pause for a timeout check. Row d has d rules."""

    depth: IndexArray
    """The current depth, in an array of one element so that the kernel can update it."""
    next_rules: IndexArray
    """The rule that each depth tries next."""
    columns: IndexArray
    factors: FloatArray
    states: FloatArray
    """The NORM and MOMENT rows of ridge.py, at each depth."""
    explained: FloatArray
    overlaps: FloatArray
    """[(d, e), j]: the part of the product of rules d and e that the columns from j on explain."""
    best_columns: IndexArray
    """The incumbent, padded with -1."""
    best_explained: FloatArray
    """The incumbent's explained sum of squares, in an array of one element."""


def choose_beam_width(problem: NormalEquations, n_rules: int) -> int:
    """Return the widest beam that fits in memory, since a better start also narrows the gap."""
    return int(np.clip(4_000_000 // (n_rules * len(problem.norms)), 10, 300))


def solve_exact(
    problem: NormalEquations,
    n_rules: int,
    l2: float,
    initial_columns: IndexArray,
    total_sum_of_squares: float,
    timeout_seconds: float,
) -> ExactSolution:
    """Return the best model found within `timeout_seconds`, and its optimality gap.

    Raises ModelError if the design has more than MAX_COLUMNS columns.
    """
    start_time = monotonic()
    deadline = start_time + timeout_seconds
    initial_fit = fit_ridge(problem, initial_columns, l2)
    ordered = _order_columns(problem, l2, deadline)
    if ordered is None:
        return ExactSolution(initial_columns, initial_fit.weights, gap=1.0)

    search = _make_search_state(ordered, min(n_rules, ordered.rule_count), initial_fit.explained)
    tolerance = RELATIVE_TOLERANCE * total_sum_of_squares
    upper_bound = float(ordered.suffix_explained[0])
    proof_deadline = start_time + PROOF_TIME_FRACTION * timeout_seconds
    if not ordered.rule_count or _search_above(ordered, search, 0.0, tolerance, proof_deadline):
        upper_bound = 0.0

    # Without a proof, lower the upper bound in steps. A pass that times out proves nothing.
    step = (upper_bound - search.best_explained[0]) / 1000
    while upper_bound > search.best_explained[0]:
        pass_start_time = monotonic()
        if not _search_above(ordered, search, upper_bound - step, tolerance, deadline):
            break
        upper_bound -= step
        was_fast = monotonic() - pass_start_time < timeout_seconds / 200
        step *= 2 if was_fast else 0.7

    columns, best_explained = initial_columns, search.best_explained[0]
    if best_explained > initial_fit.explained:
        columns = np.sort(ordered.design_columns[search.best_columns[search.best_columns >= 0]])
    absolute_gap = upper_bound - best_explained
    best_objective = total_sum_of_squares - best_explained
    gap = min(1.0, absolute_gap / best_objective) if absolute_gap > tolerance else 0.0
    return ExactSolution(columns, fit_ridge(problem, columns, l2).weights, gap)


def _search_above(
    ordered: _OrderedGram, search: _SearchState, threshold: float, tolerance: float, deadline: float
) -> bool:
    """Visit every model that could explain more than `threshold`. Return False on a timeout."""
    search.depth[0] = 0
    search.next_rules[:] = 0

    def resume() -> bool:
        return _resume_search(ordered, search, threshold, tolerance, OPERATIONS_PER_TIMEOUT_CHECK)

    return all(monotonic() < deadline for _ in track_progress(iter(resume, True), "proving"))


def _order_columns(problem: NormalEquations, l2: float, deadline: float) -> _OrderedGram | None:
    """Run a Cholesky decomposition that pivots on the least gain. Return None on a timeout."""
    design = problem.design
    rules = np.flatnonzero(design.is_rule & (problem.norms > 0))
    columns = np.r_[0, rules]
    size = len(columns)
    if size > MAX_COLUMNS:
        raise ModelError(
            f"solver='exact' takes at most {MAX_COLUMNS:,} candidate rules, got {size:,}: "
            "use fewer features, or bins='mdlp' or 'tertile'"
        )

    gram, factor = np.empty((size, size)), np.zeros((size, size))
    target_loadings, pivots = np.zeros(size), np.empty(size, np.int64)
    norms, moments = problem.norms[columns] + l2, problem.moments[columns]
    min_norms = np.r_[np.inf, COLLINEARITY_TOLERANCE * (problem.norms[columns[1:]] + 1)]
    is_pivoted = np.zeros(size, bool)
    for step in range(size):
        if monotonic() > deadline:
            return None
        gains = (norms > min_norms) * moments**2 / np.maximum(norms, COLLINEARITY_TOLERANCE)
        gains[is_pivoted] = np.inf
        pivot = int(gains.argmin()) if step else 0
        pivots[step], is_pivoted[pivot] = pivot, True

        gram[pivot] = get_gram_row(problem, columns[pivot])[columns]
        gram[pivot, pivot] += l2
        if norms[pivot] > min_norms[pivot]:
            root = np.sqrt(norms[pivot])
            factor[step] = (gram[pivot] - factor[:step, pivot] @ factor[:step]) / root
            target_loadings[step] = moments[pivot] / root
            norms = norms - factor[step] ** 2
            moments = moments - factor[step] * target_loadings[step]

    order = pivots[::-1]
    design_columns = columns[order]
    return _OrderedGram(
        design_columns=design_columns,
        gram=gram[np.ix_(order, order)],
        moments=problem.moments[design_columns],
        min_norms=min_norms[order],
        required_group=design.required_group[design_columns],
        signs=design.signs[design_columns],
        rule_count=len(rules),
        loadings=np.ascontiguousarray(factor[::-1, order].T),
        target_loadings=target_loadings[::-1].copy(),
        suffix_explained=np.cumsum(target_loadings**2)[::-1].copy(),
    )


def _make_search_state(ordered: _OrderedGram, n_rules: int, explained: float) -> _SearchState:
    size = len(ordered.moments)
    states = np.zeros((n_rules + 1, 2, size))
    states[0, NORM] = ordered.gram.diagonal()
    states[0, MOMENT] = ordered.moments
    return _SearchState(
        depth=np.zeros(1, np.int64),
        next_rules=np.zeros(n_rules, np.int64),
        columns=np.full(n_rules, -1),
        factors=np.zeros((n_rules, size)),
        states=states,
        explained=np.zeros(n_rules + 1),
        overlaps=np.zeros((n_rules * (n_rules + 3) // 2, size)),
        best_columns=np.full(n_rules, -1),
        best_explained=np.array([explained]),
    )


@kernel
def _resume_search(
    ordered: _OrderedGram, search: _SearchState, threshold: float, tolerance: float, budget: int
) -> bool:
    """Continue depth first for about `budget` operations. Return whether the search is complete."""
    next_rules, best_explained = search.next_rules, search.best_explained
    depth, last_depth = search.depth[0], len(next_rules) - 1
    scratch = np.empty((last_depth + 2, last_depth + 2))
    while depth >= 0 and budget > 0:
        rule = next_rules[depth]
        min_explained = max(threshold, best_explained[0] + tolerance)
        budget -= (len(ordered.moments) - rule + depth * depth) * (depth + 1) + 100
        if depth == last_depth:  # the last rule needs no bound, since its exact gain is known
            min_gain = min_explained - search.explained[depth]
            rule = _find_next_rule(ordered, search.states[depth], rule, min_gain)
        if rule >= ordered.rule_count or (
            depth < last_depth
            and _compute_bound(ordered, search, depth, rule, scratch) <= min_explained
        ):
            depth -= 1
            continue

        next_rules[depth] = rule + 1
        if not _push_rule(ordered, search, depth, rule):
            continue
        if search.explained[depth + 1] > best_explained[0] + tolerance:
            _update_incumbent(ordered, search, depth + 1)
        if depth < last_depth:
            if depth + 1 < last_depth:
                _compute_overlaps(ordered, search, depth, rule)
            depth += 1
            next_rules[depth] = rule + 1
    search.depth[0] = depth
    return bool(depth < 0)


@inline_subroutine
def _push_rule(ordered: _OrderedGram, search: _SearchState, depth: int, rule: int) -> bool:
    """Fill row `depth + 1` of the stack. Return False if `rule` is collinear with the model."""
    states, factors = search.states, search.factors
    start, end = np.uint64(rule), np.uint64(len(ordered.moments))
    if states[depth, NORM, rule] <= ordered.min_norms[rule]:
        return False

    scale = 1 / np.sqrt(states[depth, NORM, rule])
    target_loading = states[depth, MOMENT, rule] * scale
    for j in range(start, end):
        factors[depth, j] = ordered.gram[rule, j] * scale
    for earlier in range(depth):
        coefficient = factors[earlier, rule] * scale
        for j in range(start, end):
            factors[depth, j] -= coefficient * factors[earlier, j]

    for j in range(start, end):
        states[depth + 1, NORM, j] = states[depth, NORM, j] - factors[depth, j] ** 2
    for j in range(start, end):
        moment_change = factors[depth, j] * target_loading
        states[depth + 1, MOMENT, j] = states[depth, MOMENT, j] - moment_change
    search.columns[depth] = rule
    search.explained[depth + 1] = search.explained[depth] + target_loading * target_loading
    return True


@inline_subroutine
def _find_next_rule(ordered: _OrderedGram, state: FloatArray, start: int, min_gain: float) -> int:
    """Return the first rule from `start` on whose gain exceeds `min_gain`, or `rule_count`."""
    min_norms = ordered.min_norms
    count = 0  # there is rarely such a rule, and counting vectorizes
    for j in range(np.uint64(start), np.uint64(ordered.rule_count)):
        exceeds = state[MOMENT, j] ** 2 > min_gain * state[NORM, j]
        count += exceeds & (state[NORM, j] > min_norms[j])
    if count:
        for j in range(start, ordered.rule_count):
            if state[NORM, j] > min_norms[j] and state[MOMENT, j] ** 2 > min_gain * state[NORM, j]:
                return j
    return ordered.rule_count


@inline_subroutine
def _compute_overlaps(ordered: _OrderedGram, search: _SearchState, depth: int, rule: int) -> None:
    """Fill the overlaps of `rule` with each earlier rule, with itself, and with the target."""
    loadings, offset = ordered.loadings[rule], depth * (depth + 3) // 2
    for other in range(depth + 2):
        if other <= depth:
            other_loadings = ordered.loadings[search.next_rules[other] - 1]
        else:
            other_loadings = ordered.target_loadings
        total = 0.0
        for j in range(len(loadings) - 1, rule, -1):
            total += loadings[j] * other_loadings[j]
            search.overlaps[offset + other, j] = total


@inline_subroutine
def _compute_bound(
    ordered: _OrderedGram, search: _SearchState, depth: int, suffix: int, factor: FloatArray
) -> float:
    """Return what the stack's rules explain together with all the columns from `suffix` on.

    `factor` is scratch space for an LDLᵀ factor, with the inverse of D on its diagonal and the
    target in its last row.
    """
    explained, target_row = ordered.suffix_explained[suffix], len(factor) - 1
    for d in range(depth):
        rule, offset = search.next_rules[d] - 1, d * (d + 3) // 2
        moment = ordered.moments[rule] - search.overlaps[offset + d + 1, suffix]
        norm = ordered.gram[rule, rule] - search.overlaps[offset + d, suffix]
        for e in range(d):
            other_rule = search.next_rules[e] - 1
            product = ordered.gram[rule, other_rule] - search.overlaps[offset + e, suffix]
            for f in range(e):
                product -= factor[d, f] * factor[e, f] * factor[f, f]
            factor[d, e] = product
            norm -= product * product * factor[e, e]
            moment -= product * factor[target_row, e] * factor[e, e]
        factor[d, d] = 1 / norm if norm > ordered.min_norms[rule] else 0.0
        factor[target_row, d] = moment
        explained += moment * moment * factor[d, d]
    return float(explained)


@subroutine
def _update_incumbent(ordered: _OrderedGram, search: _SearchState, depth: int) -> None:
    """Make the stack's model the incumbent, if it has the required features and signs."""
    columns = search.columns[:depth]
    for group in range(1, ordered.required_group.max() + 1):
        if group not in ordered.required_group[columns]:
            return
    if ordered.signs[columns].any():
        weights = np.linalg.solve(ordered.gram[columns][:, columns], ordered.moments[columns])
        if (weights * ordered.signs[columns] < 0).any():
            return
    search.best_columns[:] = -1
    search.best_columns[: len(columns)] = columns
    search.best_explained[0] = search.explained[depth]
