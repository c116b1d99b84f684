"""The follow-up of each band of predicted risk, for a model of the time to an event."""

from typing import NamedTuple

import numpy as np

from barocard_scoring.errors import ModelError
from barocard_scoring.models.risk import find_band_indices
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.evaluation.results import Evaluation
from barocard_training.statistics.censoring import EventTimes

TERTILE_NAMES = ("low", "middle", "high")


class RiskBand(NamedTuple):
    """The rows of one band."""

    name: str
    event_times: EventTimes
    predicted_risks: FloatArray
    """The mean risk by each horizon."""


def split_into_bands(result: Evaluation) -> list[RiskBand]:
    """Return the rows of each of the model's bands, or else of each tertile of the risk."""
    if not result.model.target.follow_up:
        raise ModelError("only a model of the time to an event has a cumulative incidence")
    sample = result.sample.drop_repeats()
    if result.bands:
        names = [band.name for band in result.bands]
        indices = find_band_indices(result.bands, sample.scores.estimate, sample.scores.estimate)
    else:
        names, risks = list(TERTILE_NAMES), sample.scores.probability
        # Rows with the same risk share the tertile of their middle rank.
        ranks = sum(np.sort(risks).searchsorted(risks, side) for side in ("left", "right")) / 2
        indices = np.floor(len(names) * ranks / len(risks)).astype(np.intp)
    bands = {name: sample.select(indices == index) for index, name in enumerate(names)}
    return [
        RiskBand(name, EventTimes.from_target(rows.y), rows.risks.mean(axis=0))
        for name, rows in bands.items()
        if len(rows)
    ]
