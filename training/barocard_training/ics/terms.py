"""Round log-odds to small integer points, and convert grids of points to a card's terms."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from barocard_scoring.models.terms import Axis, Term
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.features import MIN_MISSING_COUNT
from barocard_training.ics.effects import BinnedFeature, Effect, EffectSpace, get_cell_indices
from barocard_training.ics.merging import WeightedEffect, merge_bins
from barocard_training.numerics.logistic import fit_platt_scaling, log_loss
from barocard_training.numerics.rounding import AVERAGE_STEP, IntegerPoints, round_to_step

MAX_POINTS_RANGE = range(5, 31)
ROUNDING_TOLERANCE = 0.005  # as a fraction of the model's reduction in log loss


def round_to_integer_points(
    space: EffectSpace, weights: FloatArray, y: FloatArray, required: Collection[str] = ()
) -> IntegerPoints:
    """Return the smallest points whose log loss is within ROUNDING_TOLERANCE of the weights'.

    Each effect's lowest known cell gets 0 points. A `required` feature keeps at least one point.
    """
    heights, min_points = np.append(weights[:-1], 0), np.zeros(len(weights))
    grids = zip(space.effects, space.split(heights), space.split(min_points), strict=True)
    for effect, grid, min_grid in grids:
        known_cells = grid[tuple(slice(binned.known_bin_count) for binned in effect)]
        is_checkbox = len(effect) == 1 and effect[0].is_checkbox
        grid -= grid.flat[-1] if is_checkbox else known_cells.min()
        if len(effect) == 1 and effect[0].feature.name in required:
            min_grid[: len(known_cells)] = known_cells > 0
    positives, negatives = space.count_classes(y)

    def compute_loss(points: FloatArray) -> float:
        scores = points[space.pattern_cells].sum(axis=1)
        intercept, slope = fit_platt_scaling(scores, positives, negatives)
        return float(log_loss((intercept + slope * scores)[space.row_patterns], y).mean())

    null_loss = compute_loss(np.zeros_like(heights))
    max_loss = (1 - ROUNDING_TOLERANCE) * compute_loss(heights) + ROUNDING_TOLERANCE * null_loss
    for max_points in MAX_POINTS_RANGE:
        log_odds_per_point = float(np.abs(heights).max()) / max_points or 1.0
        points = (heights / log_odds_per_point).round()
        points = np.where(points == 0, min_points, points)
        if compute_loss(points) <= max_loss:
            break
    return IntegerPoints(points, log_odds_per_point)


def clip_unknown_cells(space: EffectSpace, weights: FloatArray) -> FloatArray:
    """Return `weights`, with each unknown bin within those of its feature's known bins."""
    weights = weights.copy()
    for effect, grid in zip(space.effects, space.split(weights), strict=True):
        for axis, binned in enumerate(effect):
            if binned.missing_count and not binned.is_checkbox:
                known = grid.take(range(binned.known_bin_count), axis)
                grid.clip(known.min(axis, keepdims=True), known.max(axis, keepdims=True), out=grid)
    return weights


def make_terms(space: EffectSpace, points: FloatArray, features: Sequence[Feature]) -> list[Term]:
    """Build the terms, with their axes and levels in the order of the table's `features`."""
    feature_indices = {feature.name: index for index, feature in enumerate(features)}
    terms: dict[tuple[int, ...], Term] = {}
    for effect, grid in zip(space.effects, space.split(points), strict=True):
        average = round_to_step(grid.ravel()[get_cell_indices(effect)].mean(), AVERAGE_STEP)
        effect, grid = merge_bins(*_drop_small_unknown_bins(effect, grid))
        indices = [feature_indices[binned.feature.name] for binned in effect]
        key = tuple(sorted(indices))
        if not effect or key in terms:
            continue

        axes = []
        for dimension, binned in enumerate(effect):
            axis, bin_order = _build_axis(binned, features[indices[dimension]])
            axes.append(axis)
            grid = grid.take(bin_order, dimension)
        axis_order = np.argsort(indices)
        terms[key] = Term(
            axes=tuple(axes[dimension] for dimension in axis_order),
            points=grid.transpose(axis_order).tolist(),
            average=None if all(axis.unknown for axis in axes) else average,
        )
    return [terms[key] for key in sorted(terms, key=lambda key: (len(key), key))]


def _drop_small_unknown_bins(effect: Effect, grid: FloatArray) -> WeightedEffect:
    effect = tuple(
        binned if binned.missing_count >= MIN_MISSING_COUNT else replace(binned, missing_count=0)
        for binned in effect
    )
    return WeightedEffect(effect, grid[tuple(slice(binned.bin_count) for binned in effect)])


def _build_axis(binned: BinnedFeature, feature: Feature) -> tuple[Axis, list[int]]:
    """Return an axis in the level order of `feature`, and the bin of `binned` for each of its."""
    has_unknown, bin_order = bool(binned.missing_count), list(range(binned.bin_count))
    if not feature.levels:
        return Axis(feature=feature.name, cuts=binned.cuts, unknown=has_unknown), bin_order

    groups = [sorted(feature.level_indices[level] for level in levels) for levels in binned.levels]
    if not groups:  # a monotone category was cut as the index of its level
        level_bins = np.searchsorted(binned.cuts, range(len(feature.levels)), "right")
        groups = [np.flatnonzero(level_bins == index).tolist() for index in np.unique(level_bins)]
    bin_order[: len(groups)] = map(groups.index, sorted(groups))
    levels = tuple(tuple(feature.levels[index] for index in group) for group in sorted(groups))
    return Axis(feature=feature.name, levels=levels, unknown=has_unknown), bin_order
