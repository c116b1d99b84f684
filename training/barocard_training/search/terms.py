"""Convert the rounded points of one feature to the terms of a card."""

from collections.abc import Sequence
from math import inf, isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.terms import AnyTerm, Axis, SlopeTerm, Term
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.data.features import MIN_MISSING_COUNT
from barocard_training.numerics.rounding import round_significant, round_to_step
from barocard_training.search.conditions import Condition
from barocard_training.search.slopes import Rule


class FeatureBins(NamedTuple):
    """The bins into which some conditions divide one feature. Each level is a bin."""

    feature: Feature
    starts: FloatArray
    """The lowest encoded value of each bin."""
    known_values: FloatArray
    bin_indices: NDArray[np.intp]
    """The bin of each of `known_values`."""
    has_unknown_bin: bool

    @property
    def row_counts(self) -> NDArray[np.intp]:
        """The number of rows in each bin."""
        return np.bincount(self.bin_indices, minlength=len(self.starts))

    @property
    def is_checkbox(self) -> bool:
        """Whether the feature has one value or is blank. A blank is then not an unknown value."""
        return self.has_unknown_bin and not np.ptp(self.known_values)


def make_feature_bins(cohort: Cohort, index: int, rules: Sequence[Rule]) -> FeatureBins:
    """Partition the feature at `index` into the bins that the conditions among `rules` delimit."""
    feature, values = cohort.features[index], cohort.values[index]
    if feature.type == "category":
        starts = np.arange(len(feature.levels), dtype=float)
    else:
        conditions = [rule for rule in rules if isinstance(rule, Condition)]
        bounds = {bound for condition in conditions for bound in (condition.low, condition.high)}
        starts = np.array([-inf, *sorted(filter(isfinite, bounds))])

    known_values = values[~np.isnan(values)]
    bin_indices = starts.searchsorted(known_values, "right") - 1
    has_unknown_bin = len(values) - len(known_values) >= MIN_MISSING_COUNT
    return FeatureBins(feature, starts, known_values, bin_indices, has_unknown_bin)


def build_terms(
    bins: FeatureBins,
    bin_points: Sequence[float],
    slopes: Sequence[SlopeTerm],
    unknown_points: float,
    average_step: float,
) -> list[AnyTerm]:
    """Return a feature's `slopes`, after a table of `bin_points` unless those are all 0.

    With a bin for unknown, the first term has `unknown_points`, clipped to the feature's known
    points. Otherwise each term has its average, rounded to `average_step`.
    """
    terms: list[AnyTerm] = [*slopes]
    points = [slope.compute_points(bins.known_values) for slope in slopes]
    if any(bin_points):
        terms.insert(0, _build_table(bins, bin_points))
        points.insert(0, np.take(bin_points, bins.bin_indices))

    if not bins.has_unknown_bin:
        return [
            term.model_copy(update={"average": round_to_step(term_points.mean(), average_step)})
            for term, term_points in zip(terms, points, strict=True)
        ]
    if terms and not bins.is_checkbox:
        totals = np.sum(points, axis=0)
        unknown_points = round_significant(np.clip(unknown_points, totals.min(), totals.max()), 14)
    return [_add_unknown_row(term, 0.0 if i else unknown_points) for i, term in enumerate(terms)]


def _build_table(bins: FeatureBins, points: Sequence[float]) -> Term:
    """Merge the bins with equal `points` into a term."""
    name = bins.feature.name
    if bins.feature.type == "category":
        levels_by_points: dict[float, tuple[str, ...]] = {}
        for level, level_points in zip(bins.feature.levels, points, strict=True):
            levels_by_points[level_points] = (*levels_by_points.get(level_points, ()), level)
        axis = Axis(feature=name, levels=tuple(levels_by_points.values()))
        return Term(axes=(axis,), points=tuple(levels_by_points))

    changes = [i for i in range(1, len(points)) if points[i] != points[i - 1]]
    axis = Axis(feature=name, cuts=tuple(bins.starts[changes].tolist()))
    return Term(axes=(axis,), points=tuple(points[i] for i in (0, *changes)))


def _add_unknown_row(term: AnyTerm, points: float) -> AnyTerm:
    if isinstance(term, SlopeTerm):
        return term.model_copy(update={"unknown": points})
    axis = term.axes[0].model_copy(update={"unknown": True})
    return Term(axes=(axis,), points=(*term.points, points))
