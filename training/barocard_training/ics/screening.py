"""Forward selection of the effects that enter the linear program, by score tests.

A logistic model grows by one effect at a time. Each remaining effect is tested against its
residuals, in one pass over the rows. The contrasts are a step at each cut, a linear and a quadratic
trend, and each level. An interaction has the products of those. The contrasts are centered, so an
interaction is credited only with what its main effects cannot explain, and it is considered only
when no effect of a lower order is significant.
"""

from collections.abc import Sequence
from functools import cache
from math import exp, log, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, log_ndtr

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.ics.effects import (
    BinnedFeature,
    Effect,
    EffectSpace,
    get_cell_indices,
    get_effect_shape,
)
from barocard_training.ics.smoothing import SmoothedLogisticModel
from barocard_training.numerics.logistic import sigmoid

MAX_EFFECTS = 15
SMOOTHING = 0.1
WEAK_SIGNAL_SMOOTHING = 10.0  # so that one uncertain effect does not mask its correlates
# An alpha is the expected number of noise effects that pass. Pruning removes the weak ones again.
STRICT_ALPHA = 0.02
LENIENT_ALPHA = 3.0
INTERACTION_ALPHA = 0.005  # stricter than for main effects, since a grid is harder to read
TESTS_PER_CONTRAST = 0.5  # adjacent contrasts are correlated, so Bonferroni's count is reduced


class Screening(NamedTuple):
    """The selected effects, and the strength of the evidence for them."""

    effects: list[Effect]
    """In the order of the candidates."""
    weak_features: set[str]
    """The features of the main effects that passed only at LENIENT_ALPHA."""
    is_significant: bool
    """Whether any effect passed at STRICT_ALPHA."""
    min_p_value: float
    """Of any one main effect, with no correction for the number of features."""


def screen_effects(
    effects_by_order: Sequence[Sequence[Effect]],
    y: FloatArray,
    train_mask: NDArray[np.bool_],
    required: Sequence[Effect] = (),
) -> Screening:
    """Select the `required` effects, then those that pass at STRICT_ALPHA or LENIENT_ALPHA.

    The strict pass comes first so that a strong interaction precedes weak main effects.
    """
    selected, is_significant = list(required), False
    weak_features: set[str] = set()
    tests = _ScoreTests(selected, y, train_mask, SMOOTHING)
    min_p_value = exp(min(map(tests.compute_log_p_value, effects_by_order[0]), default=0))
    for alpha in (STRICT_ALPHA, LENIENT_ALPHA):
        while len(selected) < MAX_EFFECTS:
            effect = _find_significant_effect(effects_by_order, selected, tests, alpha)
            if effect is None:
                break
            is_significant |= alpha == STRICT_ALPHA
            if alpha == LENIENT_ALPHA and len(effect) == 1:
                weak_features.add(effect[0].feature.name)
            selected.append(effect)
            smoothing = SMOOTHING if is_significant else WEAK_SIGNAL_SMOOTHING
            tests = _ScoreTests(selected, y, train_mask, smoothing, tests.weights)

    effects = [effect for effects in effects_by_order for effect in effects if effect in selected]
    return Screening(effects, weak_features, is_significant, min_p_value)


def _find_significant_effect(
    effects_by_order: Sequence[Sequence[Effect]],
    selected: Sequence[Effect],
    tests: _ScoreTests,
    alpha: float,
) -> Effect | None:
    """Return the most significant effect of the lowest order that has one."""
    for order, effects in enumerate(effects_by_order, 1):
        remaining = [effect for effect in effects if effect not in selected]
        if not remaining:
            continue
        best = min(remaining, key=tests.compute_log_p_value)
        threshold = (alpha if order == 1 else INTERACTION_ALPHA) / len(remaining)
        if tests.compute_log_p_value(best) < log(threshold):
            return best
    return None


class _ScoreTests:
    """Score tests for adding an effect to the logistic model of the `selected` effects."""

    def __init__(
        self,
        selected: Sequence[Effect],
        y: FloatArray,
        train_mask: NDArray[np.bool_],
        smoothing: float,
        initial_weights: FloatArray | None = None,
    ) -> None:
        space = EffectSpace(selected, len(y))
        self.weights = SmoothedLogisticModel(space, initial_weights).fit(y, train_mask, smoothing)
        risks = sigmoid(space.compute_scores(self.weights))
        self._residuals = (y - risks) * train_mask
        # Averaging in the observed variance stops a few outliers from being significant alone.
        self._variances = (risks * (1 - risks) * train_mask + self._residuals**2) / 2
        self.compute_log_p_value = cache(self._compute_log_p_value)
        self._get_contrasts = cache(self._compute_contrasts)

    def _compute_log_p_value(self, effect: Effect) -> float:
        cell_count, cell_indices = prod(get_effect_shape(effect)), get_cell_indices(effect)
        scores: NDArray[Any] = np.bincount(cell_indices, self._residuals, cell_count)
        variances: NDArray[Any] = np.bincount(cell_indices, self._variances, cell_count)

        omnibus_log_p = 0.0
        if len(effect) == 1:  # a chi-squared test detects many levels that each differ a little
            p_value = chdtrc(cell_count - 1, np.sum(scores**2 / (variances + 0.25)))
            omnibus_log_p = log(4 * p_value + 1e-300)

        for binned in effect:
            contrasts = self._get_contrasts(binned)
            scores = scores.reshape(binned.bin_count, -1).T @ contrasts
            variances = variances.reshape(binned.bin_count, -1).T @ contrasts**2
        max_z = np.sqrt(np.max(scores**2 / (variances + 1e-3)))
        test_count = max(1, TESTS_PER_CONTRAST ** len(effect) * scores.size)
        return min(omnibus_log_p, float(log_ndtr(-max_z)) + log(2 * test_count))

    def _compute_contrasts(self, binned: BinnedFeature) -> FloatArray:
        """Return centered contrasts, of shape (bins, contrasts)."""
        contrasts, known_count = np.eye(binned.bin_count), binned.known_bin_count
        bin_weights = np.bincount(binned.bin_indices, self._variances, binned.bin_count) + 1e-9
        if not binned.levels and known_count > 2:
            steps, trend = np.tri(known_count)[:, 1:], np.linspace(-1, 1, known_count)
            shapes = np.c_[steps, trend, trend**2]
            shapes -= np.average(shapes, 0, bin_weights[:known_count])
            contrasts = np.c_[contrasts[:, :known_count] @ shapes, contrasts[:, known_count:]]
        centered: FloatArray = contrasts - np.average(contrasts, 0, bin_weights)
        return centered
