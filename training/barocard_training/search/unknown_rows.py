"""Fit the points of an unknown value, within the range of its feature's known points.

The search imputes a missing value with its feature's mean points, so that no feature is selected
for its missingness alone. A selected feature with enough missing values then gets its indicator
column, which does not count as a rule. An unknown value has minus that column's weight, relative to
the mean.
"""

from math import inf

import numpy as np

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.search.beam_search import SparseModel
from barocard_training.search.candidates import Candidates
from barocard_training.search.gram import NormalEquations
from barocard_training.search.ridge import COLLINEARITY_TOLERANCE, fit_ridge
from barocard_training.search.slopes import Rule, Slope


def add_unknown_rows(
    candidates: Candidates, problem: NormalEquations, model: SparseModel, l2: float
) -> SparseModel:
    """Append the indicator columns, with the ridge weights of the residuals of `model`."""
    features = {candidates.rules[column].feature for column in model.columns.tolist()}
    features &= candidates.indicator_columns.keys()
    if not features:
        return model
    indicators = np.array([candidates.indicator_columns[index] for index in sorted(features)])
    # Features that are missing together have collinear indicators.
    fit = fit_ridge(problem, indicators, max(l2, 1000 * COLLINEARITY_TOLERANCE))
    weights = fit.weights - fit.inverse @ (fit.gram_rows[:, model.columns] @ model.weights)
    return SparseModel(np.append(model.columns, indicators), np.append(model.weights, weights))


def clip_unknown_rows(
    candidates: Candidates, problem: NormalEquations, model: SparseModel
) -> FloatArray:
    """Return the weights of `model`, with each unknown value's within its feature's range."""
    weights, is_rule = model.weights.copy(), problem.design.is_rule[model.columns]
    rules = [candidates.rules[column] for column in model.columns.tolist()]
    for indicator in np.flatnonzero(~is_rule):
        feature = rules[indicator].feature
        indices = [i for i, rule in enumerate(rules) if rule.feature == feature and is_rule[i]]
        values = _list_extreme_values(
            candidates.cohort.features[feature], [rules[i] for i in indices]
        )
        effects = weights[indices] @ [rules[i].evaluate(values) for i in indices]
        effects -= weights[indices] @ problem.means[model.columns[indices]]
        weights[indicator] = min(max(weights[indicator], -effects.max()), -effects.min())
    return weights


def _list_extreme_values(feature: Feature, rules: list[Rule]) -> FloatArray:
    """Return encoded values among which any weighted sum of `rules` has its extremes."""
    if feature.type == "category":
        return np.arange(len(feature.levels), dtype=float)
    bounds = np.ravel(
        [
            (rule.start, rule.end) if isinstance(rule, Slope) else (rule.low, rule.high)
            for rule in rules
        ]
    )
    bounds = bounds[np.isfinite(bounds)]
    return np.append(bounds, np.nextafter(bounds, -inf))
