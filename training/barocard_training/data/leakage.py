"""Detect target leakage: a feature that predicts the target too well to precede it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.flag import Flag
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.events import Events, compute_auc

SUSPECT_R2 = 0.85
DECISIVE_R2 = 0.99
DECISIVE_AUC = 0.995
MAX_ROWS = 5000
MAX_BINS = 40
MIN_DEGREES_OF_FREEDOM = 20
MIN_CLASS_COUNT = 5


class Leak(NamedTuple):
    """A feature that alone predicts the target."""

    name: str
    description: str
    is_decisive: bool
    """Whether it determines the target. Otherwise it may be a strong, legitimate predictor."""


def find_leaks(
    columns: Iterable[tuple[Feature, FloatArray]], y: FloatArray, target: str, flag: Flag | None
) -> Iterator[Leak]:
    """Yield the features that alone predict the target's ranks, its class or the flag's condition.

    Parameters
    ----------
    columns : iterable of (Feature, ndarray of shape (rows,))
        The features and their encoded values.
    y : ndarray of shape (rows,)
        The target, with NaN where missing.
    target : str
        The target's name, for the descriptions.
    flag : Flag or None
        A condition on the target.
    """
    row_indices = np.flatnonzero(~np.isnan(y))
    row_indices = row_indices[:: 1 + len(row_indices) // MAX_ROWS].copy()
    y = y[row_indices]
    if not np.ptp(y):
        return
    target_ranks = _rank(y)
    target_ranks = (target_ranks - target_ranks.mean()) / target_ranks.std()
    cases = _find_cases(y, flag)

    for feature, all_values in columns:
        values = all_values[row_indices]
        bins = _assign_bins(values, bool(feature.levels))
        degrees_of_freedom = len(y) - int(np.count_nonzero(np.bincount(bins)))
        if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
            continue

        r2 = _compute_adjusted_r2(bins, target_ranks, degrees_of_freedom)
        auc = 0.5 if cases is None else _compute_binned_auc(bins, cases)
        # Bins are too coarse for a small table or a rare class, so also test the ranks themselves.
        is_strong = r2 > 0.5 or auc > 0.9
        if is_strong and not feature.levels and np.ptp(ranks := _rank(values)):
            r2 = max(r2, np.corrcoef(ranks, target_ranks)[0, 1] ** 2)
            auc = auc if cases is None else max(auc, _compute_rank_auc(ranks, cases))

        if auc > DECISIVE_AUC:
            description = f"{feature.name} alone predicts {target} with an AUC of {auc:.3f}"
            yield Leak(feature.name, description, is_decisive=True)
        elif r2 > SUSPECT_R2:
            description = f"{feature.name} alone explains {r2:.0%} of {target}"
            yield Leak(feature.name, description, is_decisive=r2 > DECISIVE_R2)


def _find_cases(y: FloatArray, flag: Flag | None) -> NDArray[np.bool_] | None:
    """Return the binary outcome, if there is one with enough rows in each class."""
    if len(np.unique(y)) == 2:
        cases: NDArray[np.bool_] = y == y.max()
    elif flag:
        cases = flag.evaluate_condition(y)
    else:
        return None
    return cases if MIN_CLASS_COUNT <= cases.sum() <= len(y) - MIN_CLASS_COUNT else None


def _rank(values: FloatArray) -> FloatArray:
    """Return average ranks, with the middle rank for a missing value."""
    is_known = ~np.isnan(values)
    _, indices, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    ranks = np.full(len(values), len(indices) / 2)
    ranks[is_known] = (counts.cumsum() - counts / 2)[indices]
    return ranks


def _assign_bins(values: FloatArray, is_category: bool) -> NDArray[np.intp]:
    """Return a bin index for each level or quantile bin, and 0 for a missing value."""
    is_missing = np.isnan(values)
    if is_category:
        return np.where(is_missing, 0, values + 1).astype(np.intp)
    non_missing = np.sort(values[~is_missing])
    cuts = non_missing[:: max(5, len(non_missing) // MAX_BINS)]
    return np.where(is_missing, 0, cuts.searchsorted(values, "right"))


def _compute_adjusted_r2(
    bins: NDArray[np.intp], ranks: FloatArray, degrees_of_freedom: int
) -> float:
    """Return the adjusted R² of the bins' means. `ranks` have mean 0 and variance 1."""
    explained = np.sum(np.bincount(bins, ranks) ** 2 / np.bincount(bins).clip(1))
    return float(1 - (len(ranks) - explained) / degrees_of_freedom * (1 - 1 / len(ranks)))


def _compute_binned_auc(bins: NDArray[np.intp], cases: NDArray[np.bool_]) -> float:
    """Return the AUC of the bins, in the order of their event rates."""
    row_counts, case_counts = np.bincount(bins), np.bincount(bins, cases)
    order = np.argsort(case_counts / row_counts.clip(1))
    return float(compute_auc(case_counts[order, None], (row_counts - case_counts)[order, None])[0])


def _compute_rank_auc(ranks: FloatArray, cases: NDArray[np.bool_]) -> float:
    """Return the AUC in the better direction."""
    auc = float(compute_auc(*Events.from_mask(cases).count_by_score(ranks)[1]))
    return max(auc, 1 - auc)
