"""Choose each feature's reference value and scale, and for PRS its bins."""

import numpy as np
from sklearn.feature_selection import f_regression

from barocard_scoring.models.network_inputs import NetworkInput
from barocard_scoring.models.terms import Axis
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.binning import compute_fixed_cuts
from barocard_training.data.cohort import Cohort
from barocard_training.numerics.rounding import find_shortest_decimal, round_significant
from barocard_training.regscore.config import RegScoreConfig
from barocard_training.regscore.train import train_cards
from barocard_training.tip.config import TipConfig

SIGNIFICANCE_LEVEL = 0.05
RULE_POOL_FACTORS = (1, 2, 4, 6)


def build_encoder_input(feature: Feature, values: FloatArray) -> NetworkInput:
    """Give a category one bin per level, and a number a round reference near its median."""
    if feature.type == "category":
        levels = tuple((level,) for level in feature.levels)
        return NetworkInput(feature=feature.name, levels=levels)

    non_missing = values[~np.isnan(values)]
    if len(non_missing) == 0:
        return NetworkInput(feature=feature.name)

    median = float(np.median(non_missing))
    scale = round_significant(float(non_missing.std()), 2) or 1.0
    reference = find_shortest_decimal(median - scale / 10, median + scale / 10)
    return NetworkInput(feature=feature.name, reference=reference, scale=scale)


def select_head_inputs(
    inputs: list[NetworkInput], cohort: Cohort, config: TipConfig
) -> dict[int, NetworkInput]:
    """Return the head's inputs by feature index. If no feature qualifies, all are kept."""
    candidates = dict(enumerate(inputs))
    selected = candidates
    if config.head == "prs":
        for index, axis in enumerate(_compute_bins(inputs, cohort, config)):
            bins = {"cuts": axis.cuts, "levels": axis.levels}
            candidates[index] = inputs[index].model_copy(update=bins)
        selected = {index: binned for index, binned in candidates.items() if binned.bin_count > 1}
    elif config.head == "plr" and config.form == "paper":
        selected = {
            index: candidate
            for index, candidate in candidates.items()
            if candidate.levels or _is_significant(cohort.values[index], cohort.y)
        }
    return selected or candidates


def _compute_bins(inputs: list[NetworkInput], cohort: Cohort, config: TipConfig) -> list[Axis]:
    method = config.bins or ("tertile" if config.form == "paper" else "learned")
    if method == "learned":
        return _learn_bins(cohort, config)

    axes: list[Axis] = []
    for network_input, values in zip(inputs, cohort.values, strict=True):
        if network_input.levels:
            axes.append(network_input)
        else:
            cuts = compute_fixed_cuts(values, cohort.y, method)
            axes.append(Axis(feature=network_input.feature, cuts=tuple(cuts)))
    return axes


def _learn_bins(cohort: Cohort, config: TipConfig) -> list[Axis]:
    """Take the bins of the best RegScore card: a pool of rules, of which a patient gets k."""
    card_configs = [
        RegScoreConfig(n_rules=factor * config.n_rules, slopes=False, seed=config.seed)
        for factor in RULE_POOL_FACTORS
    ]
    cards = [train_cards(cohort, card_config)[0] for card_config in card_configs]
    best_card = min(cards, key=lambda card: card.provenance.metrics["rmse"])

    card_axes = {term.name: term.axes[0] for term in best_card.terms}
    return [card_axes.get(feature.name) or _make_single_bin(feature) for feature in cohort.features]


def _make_single_bin(feature: Feature) -> Axis:
    return Axis(feature=feature.name, levels=(feature.levels,) if feature.levels else ())


def _is_significant(values: FloatArray, y: FloatArray) -> bool:
    is_present = ~np.isnan(values)
    if is_present.sum() <= 2:
        return False
    _, p_values = f_regression(values[is_present, None], y[is_present])
    return bool(p_values[0] < SIGNIFICANCE_LEVEL)
