"""Named bands of risk: their cuts, and the risk of each among held-out rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from barocard_scoring.models.base import Model
from barocard_scoring.models.risk import Band, find_band_indices
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.numerics.rounding import find_shortest_decimal
from barocard_training.outcomes import get_outcome
from barocard_training.statistics.significance import compute_wilson_interval

MIN_BAND_ROWS = 20  # with fewer, a band has no risk of its own
MIN_BAND_RISK = 0.001  # no risk is stated as a certainty
QUANTILE_TOLERANCE = 0.05  # a cut may move past this fraction of the rows, to be a round number
# Relative names: where the condition is common, the lowest band is not at low risk.
BAND_NAMES = (("lower risk", "intermediate risk", "higher risk"), ("lower risk", "higher risk"))


def add_risk_bands[M: Model](model: M, validation: ValidationPredictions) -> M:
    """Return `model` with three bands of similar size, or else two, if their risks differ.

    The held-out risks must be in order, and the 95% intervals of the outer bands must be disjoint.
    A score keeps its risk for each total. For a numeric target, the bands' risks replace the curve.
    """
    direction = int(get_outcome(model).direction)
    for names in BAND_NAMES:
        bands = _split_totals(validation.estimates, names[::direction])
        risks = compute_band_risks(model, bands, validation)
        if risks is None or (direction * np.diff(risks) <= 0).any():
            continue
        indices = find_band_indices(bands, validation.estimates, validation.estimates)
        lower_interval, higher_interval = (
            compute_wilson_interval(risks[index], validation.cohort.count_groups(indices == index))
            for index in (0, len(bands) - 1)[::direction]
        )
        used_indices = np.unique(find_band_indices(bands, validation.fitted, validation.fitted))
        if lower_interval[1] < higher_interval[0] and len(used_indices) == len(bands):
            model = model.model_copy(update={"bands": bands})
            return set_band_risks(model, risks) if model.link_function.estimates_target else model
    return model


def compute_band_risks(
    model: Model, bands: Sequence[Band], validation: ValidationPredictions
) -> FloatArray | None:
    """Return the held-out risk of each band, or None without a flag or with too few rows."""
    events = get_outcome(model).weigh_events(validation.cohort.y)
    indices = find_band_indices(bands, validation.estimates, validation.estimates)
    if events is None:
        return None
    if np.bincount(indices, events.totals > 0, len(bands)).min() < MIN_BAND_ROWS:
        return None
    return np.asarray(np.bincount(indices, events.cases) / np.bincount(indices, events.totals))


def set_band_risks[M: Model](model: M, risks: Iterable[float]) -> M:
    """Return `model` with one of `risks` for each of its bands, in place of its risk curve."""
    bands = [
        band.model_copy(update={"risk": _round_risk(float(risk))})
        for band, risk in zip(model.bands, risks, strict=True)
    ]
    return model.model_copy(update={"bands": bands, "risk": None})


def _split_totals(totals: FloatArray, names: Sequence[str]) -> list[Band]:
    """Return a band for each of `names`, cut at round numbers near the quantiles of `totals`."""
    maxima = []
    for fraction in np.arange(1, len(names)) / len(names):
        fractions = [fraction - QUANTILE_TOLERANCE, fraction + QUANTILE_TOLERANCE]
        low, high = np.quantile(totals, fractions, method="lower").tolist()
        maxima.append(find_shortest_decimal(low, high))
    return [Band(name=name, max=cut) for name, cut in zip(names, [*maxima, None], strict=True)]


def _round_risk(risk: float) -> float:
    """Round to a whole percentage, or to a tenth of one within 1% of a certainty."""
    risk = min(max(risk, MIN_BAND_RISK), 1 - MIN_BAND_RISK)
    return round(risk, 2 if abs(risk - 0.5) < 0.49 else 3)
