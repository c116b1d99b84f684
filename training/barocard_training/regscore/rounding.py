"""Convert weighted rules to a card, rounded as it will be printed."""

from collections.abc import Collection, Sequence
from itertools import groupby, pairwise
from math import floor, log10
from typing import NamedTuple

import numpy as np

from barocard_scoring.models.card import Card
from barocard_scoring.models.terms import AnyTerm, SlopeTerm
from barocard_training.data.cohort import Cohort
from barocard_training.fitting.finalize import assemble_card
from barocard_training.numerics.rounding import round_to_step, round_within
from barocard_training.search.conditions import Condition
from barocard_training.search.slopes import Rule, Slope
from barocard_training.search.terms import build_terms, make_feature_bins


class WeightedRule(NamedTuple):
    """A rule, and its fitted weight."""

    rule: Rule
    weight: float


class Precision(NamedTuple):
    """How finely a card's numbers are rounded."""

    step: float
    """All points are multiples of this."""
    tolerance: float
    """A difference in points that is negligible beside the card's error."""


def build_rounded_card(
    cohort: Cohort,
    rules: Sequence[WeightedRule],
    mean_estimate: float,
    precision: Precision,
    required: Collection[int] = (),
) -> Card:
    """Build a card whose estimates average to `mean_estimate`."""
    terms = []
    for index in sorted({weighted.rule.feature for weighted in rules}):
        feature_rules = [weighted for weighted in rules if weighted.rule.feature == index]
        if index in required:  # its points must not round to 0
            feature_rules = [_enlarge(weighted, precision.step) for weighted in feature_rules]
        terms += _round_terms(cohort, index, feature_rules, precision)

    card = assemble_card(cohort, terms, "identity")
    mean_points = card.estimate(cohort.get_feature_values(card.features)).mean()
    baseline = round_to_step(mean_estimate - mean_points, precision.step)
    return card.model_copy(update={"baseline": baseline})


def _enlarge(weighted: WeightedRule, step: float) -> WeightedRule:
    """Return the rule with a weight that gives it at least `step` points."""
    rule, weight = weighted
    min_weight = step * rule.scale / (rule.end - rule.start) if isinstance(rule, Slope) else step
    return WeightedRule(rule, np.copysign(max(abs(weight), min_weight), weight))


def _round_terms(
    cohort: Cohort, index: int, rules: Sequence[WeightedRule], precision: Precision
) -> list[AnyTerm]:
    bins = make_feature_bins(cohort, index, [rule for rule, _ in rules])
    row_counts, effects = bins.row_counts, np.zeros(len(bins.starts))
    for rule, weight in rules:
        if isinstance(rule, Condition):
            effects += weight * rule.evaluate(bins.starts)
    slopes = _round_slopes(bins.feature.name, rules, precision)

    # The search centered each rule on the known rows. A missing value differs from their mean by
    # the weight of the indicator column, if the model has one.
    unknown_effect = np.average(effects, weights=row_counts)
    unknown_effect += sum(slope.compute_points(bins.known_values).mean() for slope in slopes)
    unknown_effect -= sum(weight for rule, weight in rules if rule == Condition(index))

    # The effect that the most bins share becomes 0, which leaves the fewest rules.
    def count_bins_and_rows(effect: float) -> tuple[int, int]:
        is_equal = effects == effect
        return is_equal.sum(), row_counts[is_equal].sum()

    # A checkbox scores when it is filled in.
    reference = unknown_effect if bins.is_checkbox else max(effects, key=count_bins_and_rows)
    points = [round_to_step(effect - reference, precision.step) for effect in effects]
    unknown_points = round_to_step(unknown_effect - reference, precision.step)
    average_step = min(precision.step, 10.0 ** floor(log10(precision.tolerance)))
    return build_terms(bins, points, slopes, unknown_points, average_step)


def _round_slopes(
    name: str, rules: Sequence[WeightedRule], precision: Precision
) -> list[SlopeTerm]:
    """Convert the slopes among `rules`, which may overlap, to terms that do not."""
    slopes = [(rule, weight / rule.scale) for rule, weight in rules if isinstance(rule, Slope)]

    def get_gradient(segment: tuple[float, float]) -> float:
        start, end = segment
        gradient = sum(gradient for rule, gradient in slopes if rule.start <= start < rule.end)
        if abs(gradient) * (end - start) < precision.step / 2:
            return 0.0
        return round_within(gradient, 2 * precision.tolerance / (end - start))

    ends = sorted({end for rule, _ in slopes for end in (rule.start, rule.end)})
    terms = []
    for gradient, group in groupby(pairwise(ends), get_gradient):
        segments = list(group)
        start, end = segments[0][0], segments[-1][1]
        if gradient:  # the lower points are 0
            reference = end if gradient < 0 else None
            fields = {"start": start, "end": end, "reference": reference, "step": precision.step}
            terms.append(SlopeTerm(feature=name, slope=gradient, **fields))
    return terms
