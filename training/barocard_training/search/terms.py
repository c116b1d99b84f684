"""Convert weighted rules to the terms of a card, rounded as they will be printed."""

from collections.abc import Collection, Sequence
from math import inf, isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.card import Card
from barocard_scoring.models.terms import Axis, Term
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.data.features import MIN_MISSING_COUNT
from barocard_training.fitting.finalize import build_common_fields
from barocard_training.numerics.rounding import round_to_step
from barocard_training.search.conditions import Condition


class WeightedRule(NamedTuple):
    """A rule's condition, and its fitted weight."""

    condition: Condition
    weight: float


class FeatureBins(NamedTuple):
    """The bins into which some conditions divide one feature. Each level is a bin."""

    feature: Feature
    starts: FloatArray
    """The lowest encoded value of each bin."""
    row_counts: NDArray[np.intp]
    has_unknown_bin: bool


def build_rounded_card(
    cohort: Cohort,
    rules: Sequence[WeightedRule],
    mean_estimate: float,
    step: float,
    required: Collection[int] = (),
) -> Card:
    """Build a card whose points are multiples of `step`, and average to `mean_estimate`."""
    terms = {}
    for index in sorted({rule.condition.feature for rule in rules}):
        feature_rules = [rule for rule in rules if rule.condition.feature == index]
        if index in required:  # its points must not round to 0
            feature_rules = [
                WeightedRule(condition, np.copysign(max(abs(weight), step), weight))
                for condition, weight in feature_rules
            ]
        if term := _round_term(cohort, index, feature_rules, step):
            terms[cohort.features[index]] = term

    fields = {"kind": "card", "baseline": 0.0, "terms": [*terms.values()]}
    fields |= cohort.select_model_inputs([feature.name for feature in terms])
    card = Card.from_dict(build_common_fields(cohort) | fields, "the card")
    mean_points = card.estimate(cohort.get_feature_values(card.features)).mean()
    return card.model_copy(update={"baseline": round_to_step(mean_estimate - mean_points, step)})


def make_feature_bins(cohort: Cohort, index: int, conditions: Sequence[Condition]) -> FeatureBins:
    """Partition the feature at `index` into the bins that `conditions` delimit."""
    feature, values = cohort.features[index], cohort.values[index]
    if feature.type == "category":
        starts = np.arange(len(feature.levels), dtype=float)
    else:
        bounds = {bound for condition in conditions for bound in (condition.low, condition.high)}
        starts = np.array([-inf, *sorted(filter(isfinite, bounds))])

    known_values = values[~np.isnan(values)]
    row_counts = np.bincount(starts.searchsorted(known_values, "right") - 1, minlength=len(starts))
    missing_count = len(values) - len(known_values)
    return FeatureBins(feature, starts, row_counts, missing_count >= MIN_MISSING_COUNT)


def build_term(
    bins: FeatureBins, points: Sequence[float], unknown_points: float, step: float
) -> Term | None:
    """Merge the bins with equal `points` into a term. Return None if all points are 0."""
    if not any(points) and not (bins.has_unknown_bin and unknown_points):
        return None

    name = bins.feature.name
    if bins.feature.type == "category":
        levels_by_points: dict[float, tuple[str, ...]] = {}
        for level, level_points in zip(bins.feature.levels, points, strict=True):
            levels_by_points[level_points] = (*levels_by_points.get(level_points, ()), level)
        merged_points = list(levels_by_points)
        levels = tuple(levels_by_points.values())
        axis = Axis(feature=name, levels=levels, unknown=bins.has_unknown_bin)
    else:
        changes = [i for i in range(1, len(points)) if points[i] != points[i - 1]]
        merged_points = [points[i] for i in (0, *changes)]
        cuts = tuple(bins.starts[changes].tolist())
        axis = Axis(feature=name, cuts=cuts, unknown=bins.has_unknown_bin)

    if bins.has_unknown_bin:
        return Term(axes=(axis,), points=(*merged_points, unknown_points))
    average = round_to_step(np.average(points, weights=bins.row_counts), step)
    return Term(axes=(axis,), points=tuple(merged_points), average=average)


def _round_term(
    cohort: Cohort, index: int, rules: Sequence[WeightedRule], step: float
) -> Term | None:
    bins = make_feature_bins(cohort, index, [rule.condition for rule in rules])
    effects = np.zeros(len(bins.starts))
    for condition, weight in rules:
        effects += weight * condition.evaluate(bins.starts)

    # The search centred each rule on the known rows. A missing value differs from their mean by
    # the weight of the indicator column, if the model has one.
    indicator_weight = sum(weight for condition, weight in rules if not condition.is_rule)
    unknown_effect = np.average(effects, weights=bins.row_counts) - indicator_weight

    # The effect that the most bins share becomes 0, which leaves the fewest rules.
    def count_bins_and_rows(effect: float) -> tuple[int, int]:
        is_equal = effects == effect
        return is_equal.sum(), bins.row_counts[is_equal].sum()

    reference = max(effects, key=count_bins_and_rows)
    if np.count_nonzero(bins.row_counts) == 1:  # a checkbox scores when it is filled in
        reference = unknown_effect
    points = [round_to_step(effect - reference, step) for effect in effects]
    return build_term(bins, points, round_to_step(unknown_effect - reference, step), step)
