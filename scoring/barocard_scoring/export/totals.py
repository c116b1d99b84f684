"""The expressions that add up a card's terms, as `CardScorer` does, in whole scaled points."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import inf, isnan, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ModelError
from barocard_scoring.export.expressions import (
    Condition,
    Node,
    Number,
    Program,
    any_of,
    apply,
    choose,
    clip,
    combine,
    equals,
    look_up,
    negate,
    select,
)
from barocard_scoring.export.inputs import FeatureValue
from barocard_scoring.models.card_scorer import CardScorer
from barocard_scoring.models.terms import SLOPE_TOLERANCE, AnyTerm, BinLookup, SlopeTerm, Term
from barocard_scoring.models.total_range import RangeSolver
from barocard_scoring.models.variable_elimination import Factor, eliminate_variables

# Spreadsheets have no infinity. This stands for the end of an unbounded range, in scaled points.
UNBOUNDED = 1e60
MAX_JOINT_CELL_COUNT = 5000
_IMPOSSIBLE = -1e90


class TotalTranslator:
    """Adds the definitions of a card's totals to `program`.

    Attributes
    ----------
    total, min_total, max_total : Node
        The scaled estimate, and its extremes over the unknown values.
    has_estimate, has_range : Condition
        Whether every term has points, and whether an unknown value has no bin.
    """

    def __init__(
        self, program: Program, scorer: CardScorer, values: Mapping[str, FeatureValue]
    ) -> None:
        self._program = program
        self._scorer = scorer
        self._values = values
        self._row_indices = [self._find_row(term) for term in scorer.terms]
        self._slope_points = [self._compute_slope(index) for index in range(len(scorer.terms))]
        self._scaled = [scorer.get_scaled_points(index) for index in range(len(scorer.rows))]

        row_points = [0.0 if isnan(item.points) else item.points for item in self._scaled]
        self._points = [
            program.define(self._take(index, row_points) + self._slope_points[index])
            for index in range(len(scorer.terms))
        ]
        self._lacks_points = [
            self._is_on_row(index, [isnan(item.points) for item in self._scaled])
            for index in range(len(scorer.terms))
        ]
        self._baseline = float(round(scorer.baseline * scorer.scale))
        self.total = program.define(sum(self._points, self._baseline))
        self.has_estimate = negate(program.define_condition(any_of(self._lacks_points)))

        names = sorted(scorer.features_without_unknown_bin)
        self.has_range = program.define_condition(any_of(values[name].is_unknown for name in names))
        self.min_total = self._sum_extremes(-1) if names else self.total
        self.max_total = self._sum_extremes(1) if names else self.total

    def sum_points_by_name(self) -> dict[str, Node | None]:
        """Return the points of each `points_` column, which are null without an average."""
        indices_by_name = defaultdict(list)
        for index, term in enumerate(self._scorer.terms):
            indices_by_name[term.name].append(index)
        sums = {}
        for name, indices in indices_by_name.items():
            first, *others = (self._points[index] for index in indices)
            lacks_points = any_of(self._lacks_points[index] for index in indices)
            sums[name] = select([(lacks_points, None)], sum(others, first) / self._scorer.scale)
        return sums

    def sum_over_rows(self, row_values: Sequence[float]) -> Number:
        """Return the sum, over the terms, of the entry of `row_values` for each one's row."""
        return sum((self._take(index, row_values) for index in range(len(self._points))), 0.0)

    def _take(self, term_index: int, row_values: Sequence[float]) -> Number:
        values = [row_values[index] for index in self._scorer.get_term_rows(term_index)]
        return choose(self._row_indices[term_index], values)

    def _is_on_row(self, term_index: int, row_mask: Sequence[bool]) -> Condition:
        rows = enumerate(self._scorer.get_term_rows(term_index))
        row_index = self._row_indices[term_index]
        return any_of(equals(row_index, float(offset)) for offset, index in rows if row_mask[index])

    def _find_row(self, term: AnyTerm) -> Node:
        """Return the index of the row within `term`."""
        row_index: Number = 0.0
        for axis in term.row_axes:
            lookup, value = (
                BinLookup.from_axis(axis, self._scorer.features),
                self._values[axis.feature],
            )
            *bins, unknown_bin = lookup.bin_indices.astype(float).tolist()
            known_bin = look_up(value.number, lookup.edges[:-1].tolist(), bins)
            bin_index = select([(value.is_unknown, unknown_bin)], known_bin)
            row_index = row_index * float(axis.bin_count + 1) + bin_index
        return self._program.define(row_index)

    def _compute_slope(self, term_index: int) -> Number:
        """Translate `SlopeArrays.count_steps`. A table, or an unknown value, gives 0."""
        term = self._scorer.terms[term_index]
        if isinstance(term, Term):
            return 0.0
        start, end, reference, steps_per_unit = self._scorer.get_slope_arrays(term_index)
        value = self._values[term.feature]
        clipped = self._program.define(clip(value.number, start, end))
        # The term 1e-100 changes no result, and keeps the products from underflow.
        tolerance = (abs(clipped) + (abs(reference) or 1e-100)) * SLOPE_TOLERANCE
        steps = apply("floor", (abs(clipped - reference) + tolerance) * abs(steps_per_unit) + 0.5)
        step = float(round(term.step * self._scorer.scale)) * (1 if term.slope > 0 else -1)
        signed_step = select([(value.is_unknown, 0.0), (clipped < reference, -step)], step)
        return self._program.define(steps * signed_step)

    def _sum_extremes(self, sign: int) -> Node:
        """Return the maximum total if `sign` is 1, and the minimum if it is -1."""
        extremes = [item.max_points if sign > 0 else item.min_points for item in self._scaled]
        row_values = np.clip(extremes, -UNBOUNDED, UNBOUNDED).tolist()
        total: Number = sum(self._slope_points, self._baseline)
        for index, term in enumerate(self._scorer.terms):
            if term not in self._linked_terms:
                total += self._take(index, row_values)
        if self._linked_terms:
            total += self._maximize(self._build_factors(sign)) * float(sign)
        return self._program.define(total)

    @cached_property
    def _linked_terms(self) -> list[AnyTerm]:
        """The terms whose extremes depend on each other, since they share a feature."""
        names = set(self._scorer.shared_names)
        return [term for term in self._scorer.terms if names.intersection(term.features)]

    def _build_factors(self, sign: int) -> list[Factor]:
        """Return `sign` times the linked terms on each segment, and the row's valid segments."""
        features, scale = self._scorer.features, self._scorer.scale
        solver = RangeSolver(self._linked_terms, features, scale)
        factors, domains = [], {}
        for index, starts in solver.segment_starts.items():
            value = self._values[features[index].name]
            has_unknown_bin = features[index].name not in self._scorer.features_without_unknown_bin
            domains[index] = np.append(starts, nan) if has_unknown_bin else starts
            segments = list(map(float, range(len(starts))))
            known_segment = look_up(value.number, starts[1:].tolist(), segments)
            segment = self._program.define(select([(value.is_unknown, len(starts))], known_segment))
            is_free = False if has_unknown_bin else value.is_unknown
            penalties = [
                select([(any_of([is_free, equals(segment, float(state))]), 0.0)], _IMPOSSIBLE)
                for state in range(len(domains[index]))
            ]
            factors.append(Factor((index,), np.array(penalties, object)))

        for term in self._linked_terms:
            lookups = [BinLookup.from_axis(axis, features) for axis in term.row_axes]
            variables = tuple(lookup.feature_index for lookup in lookups)
            table: Any
            if isinstance(term, SlopeTerm):
                extremes = sign * solver.find_slope_extremes(term, *variables)[int(sign > 0)]
                is_unknown = self._values[term.feature].is_unknown
                table = [
                    select([(is_unknown, item)], 0.0)
                    for item in extremes.clip(-inf, UNBOUNDED).tolist()
                ]
            else:
                bins = [lookup.find_bins(domains[lookup.feature_index]) for lookup in lookups]
                table = (sign * np.round(term.to_array()[np.ix_(*bins)] * scale)).tolist()
            factors.append(Factor(variables, np.array(table, object)))
        return factors

    def _maximize(self, factors: list[Factor]) -> Number:
        """Translate `maximize_factor_sum`, for tables of expressions."""
        remaining = eliminate_variables(factors, self._maximize_last_axis, MAX_JOINT_CELL_COUNT)
        if any(factor.variables for factor in remaining):
            raise ModelError(
                "the range of an unknown value on this card needs more than "
                f"{MAX_JOINT_CELL_COUNT:,} combinations of bins, so it cannot be exported exactly"
            )
        total: Number = sum(factor.table.item() for factor in remaining)
        return total

    def _maximize_last_axis(self, sums: NDArray[np.object_]) -> NDArray[np.object_]:
        maxima = np.empty(sums.shape[:-1], object)
        for cell in np.ndindex(maxima.shape):
            maxima[cell] = self._program.define(combine("max", sums[cell].tolist()))
        return maxima
