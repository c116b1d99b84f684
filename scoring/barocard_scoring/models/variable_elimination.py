"""Maximization of a sum of tables that share variables, by variable elimination."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_CELLS = 1_000_000


class Factor(NamedTuple):
    """A table with one dimension for each of `variables`."""

    variables: tuple[int, ...]
    table: NDArray[Any]


def maximize_factor_sum(factors: list[Factor]) -> float:
    """Return the maximum, over all assignments of the variables, of the sum of `factors`.

    The result is exact unless an elimination step needs more than `MAX_CELLS` cells. The remaining
    factors are then maximized separately, which gives an upper bound.
    """
    remaining = eliminate_variables(factors, partial(np.max, axis=-1), MAX_CELLS)
    return float(sum(factor.table.max() for factor in remaining))


def eliminate_variables(
    factors: list[Factor], reduce_last_axis: Callable[[NDArray[Any]], Any], max_cells: int
) -> list[Factor]:
    """Sum the factors of one variable at a time, and reduce the sum over that variable.

    The factors that are returned have no variable, unless a sum would exceed `max_cells`.
    """
    domain_sizes = {
        variable: size
        for factor in factors
        for variable, size in zip(factor.variables, factor.table.shape, strict=True)
    }

    def count_joint_cells(variable: int) -> int:
        return prod(domain_sizes[neighbor] for neighbor in _find_scope(factors, variable))

    remaining_variables = sorted(domain_sizes)
    while remaining_variables:
        variable = min(remaining_variables, key=count_joint_cells)
        if count_joint_cells(variable) > max_cells:
            break
        joint = _sum_factors(factors, variable, domain_sizes)
        table = reduce_last_axis(np.moveaxis(joint.table, joint.variables.index(variable), -1))
        scope = tuple(member for member in joint.variables if member != variable)
        others = [factor for factor in factors if variable not in factor.variables]
        factors = [Factor(scope, np.asarray(table)), *others]
        remaining_variables.remove(variable)
    return factors


def _find_scope(factors: list[Factor], variable: int) -> list[int]:
    """Return the sorted variables of all factors that contain `variable`."""
    scopes = (factor.variables for factor in factors if variable in factor.variables)
    return sorted(set().union(*scopes))


def _sum_factors(factors: list[Factor], variable: int, domain_sizes: dict[int, int]) -> Factor:
    """Return the sum of the factors that contain `variable`."""
    scope = _find_scope(factors, variable)
    joint_table = np.zeros([domain_sizes[member] for member in scope])
    for factor in factors:
        if variable in factor.variables:
            shape = [domain_sizes[member] if member in factor.variables else 1 for member in scope]
            joint_table = joint_table + factor.table.transpose(
                np.argsort(factor.variables)
            ).reshape(shape)
    return Factor(tuple(scope), joint_table)
