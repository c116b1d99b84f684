"""Recognize follow-up among the candidate features, from which a model would learn the future.

A follow-up time starts near 0, is recorded for every patient, and is shorter where there was an
event. Some measurements are like that too, so a finding stops training until the user decides.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Column
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.units import get_seconds_per_unit
from barocard_training.statistics.events import Events, compute_auc

MAX_ROWS = 5000
MAX_STATUS_COUNT = 5
MIN_DISTINCT_TIMES = 10
MIN_KNOWN_FRACTION = 0.95
MAX_ZERO_FRACTION = 0.05
MAX_EARLIEST_RATIO = 0.3  # of the first events' times to the upper quartile of all times
MIN_UNIT_Z_SCORE = 2  # for a mere unit of time, which durations such as pack-years also have
MIN_SHARED_FRACTION = 0.1  # of the rows, in which two endpoints' follow-up ends together

# Without a name or unit of time, the values alone must meet these stricter bounds.
MIN_AUC = 0.7
MIN_Z_SCORE = 3
MAX_UNNAMED_EARLIEST_RATIO = 0.15
MAX_TAIL_RATIO = 5  # of the 99th percentile to the median, since a study ends
STEPS_PER_UNIT = (100, 7, 30, 30.44, 30.4375, 365, 365.25)  # two decimals, or whole days


class ColumnSample(NamedTuple):
    """A column's declaration, and its encoded values in at most `MAX_ROWS` rows."""

    column: Column
    values: FloatArray

    @classmethod
    def from_values(cls, column: Column, values: FloatArray) -> ColumnSample:
        """Take evenly spaced rows. Invalid cells count as missing."""
        sample = values[:: 1 + len(values) // MAX_ROWS]
        return cls(column, np.where(np.isfinite(sample), sample, np.nan))

    @property
    def known_values(self) -> FloatArray:
        """The values that are not missing."""
        return self.values[~np.isnan(self.values)]

    @property
    def is_status(self) -> bool:
        """Whether the column has as few values as a status."""
        return 2 <= len(np.unique(self.known_values)) <= MAX_STATUS_COUNT

    @property
    def is_event(self) -> NDArray[np.bool_]:
        """For a status, whether each row has a code above the lowest."""
        return np.asarray(self.values > self.known_values.min())


class FollowUpFinding(NamedTuple):
    """Columns that are probably known only after the prediction, and the reason to think so."""

    names: Sequence[str]
    description: str


def find_follow_up(
    target: ColumnSample, features: Sequence[ColumnSample]
) -> Iterator[FollowUpFinding]:
    """Yield each feature that forms a time and a status together with `target`."""
    target_name = target.column.name
    for feature in features:
        name = feature.column.name
        if _is_named_time(feature, target) or _has_time_values(feature, target):
            yield FollowUpFinding(
                [name],
                f"{name} looks like follow-up time. To predict {target_name} by a given time, name "
                "that column with `time`, and give `horizons`",
            )
        elif _is_named_time(target, feature) and _has_time_values(target, feature):
            yield FollowUpFinding(
                [name],
                f"{target_name} looks like follow-up time, and {name} like its status. To allow "
                "for censoring, name the status with `target` and the time with `time`, and give "
                "`horizons`",
            )


def find_other_endpoints(
    time: ColumnSample, columns: Sequence[ColumnSample]
) -> Iterator[FollowUpFinding]:
    """Yield each of `columns` that often equals the follow-up `time`, with its likely status."""
    statuses = [column for column in columns if column.is_status]
    shuffled_times = np.random.default_rng(0).permutation(time.values)
    for other in columns:
        is_shared = other.values == time.values
        excess_fraction = is_shared.mean() - np.mean(other.values == shuffled_times)
        if other.is_status or excess_fraction < MIN_SHARED_FRACTION:
            continue
        name = other.column.name
        description = f"{name} often equals {time.column.name}, as another endpoint's time does"
        compute_z_score = partial(_compute_status_z_score, other.values, is_shared)
        status = max(statuses, key=compute_z_score, default=None)
        if status and compute_z_score(status) > MIN_Z_SCORE:
            status_name = status.column.name
            description += f", and {status_name} looks like that endpoint's status"
            yield FollowUpFinding([name, status_name], description)
        else:
            yield FollowUpFinding([name], description)


def _compute_status_z_score(
    times: FloatArray, is_shared: NDArray[np.bool_], status: ColumnSample
) -> float:
    """Return the evidence that the events of `status` are early, or where the two times differ."""
    return max(
        _rank_times(values, status.is_event)[1] for values in (times, is_shared.astype(float))
    )


def _is_named_time(time: ColumnSample, status: ColumnSample) -> bool:
    """Return whether `time` is declared or named as a time, and could be that of `status`."""
    name = time.column.name
    words = re.findall(r"[A-Za-z][a-z]{2,}|[A-Z]{3,}", name)
    has_time_name = "time" in name.lower()
    has_time_unit = any(map(get_seconds_per_unit, [time.column.unit, *words]))
    if not (status.is_status and (has_time_name or has_time_unit)):
        return False
    auc, z_score = _rank_times(time.values, status.is_event)
    if auc < 1 - MIN_AUC:  # the lowest code is the event, as in a column of "alive"
        status, z_score = status._replace(values=-status.values), -z_score
    is_earlier = z_score > (0 if has_time_name else MIN_UNIT_Z_SCORE)
    return is_earlier and _compute_earliest_ratio(time, status) <= MAX_EARLIEST_RATIO


def _has_time_values(time: ColumnSample, status: ColumnSample) -> bool:
    """Return whether the values of `time` alone show it to be the follow-up of `status`."""
    if _compute_earliest_ratio(time, status) > MAX_UNNAMED_EARLIEST_RATIO:
        return False
    known = time.known_values
    steps = np.outer(STEPS_PER_UNIT, known)
    is_on_grid = (abs(steps - steps.round()) < 0.05).all(axis=1).any()
    if not is_on_grid or np.quantile(known, 0.99) > MAX_TAIL_RATIO * np.median(known):
        return False
    auc, z_score = _rank_times(time.values, status.is_event)
    return auc >= MIN_AUC and z_score >= MIN_Z_SCORE


def _compute_earliest_ratio(time: ColumnSample, status: ColumnSample) -> float:
    """Return how early the first events are, or infinity if these are no time and status."""
    known = time.known_values
    if time.column.levels or not status.is_status or len(np.unique(known)) < MIN_DISTINCT_TIMES:
        return np.inf
    event_times = time.values[status.is_event & (time.values > 0)]  # a pulse of 0 is no early time
    is_complete = len(known) >= MIN_KNOWN_FRACTION * len(time.values) and len(event_times)
    if not is_complete or known.min() < 0 or np.mean(known == 0) > MAX_ZERO_FRACTION:
        return np.inf
    return float(np.quantile(event_times, 0.05) / np.quantile(known, 0.75))


@np.errstate(all="ignore")
def _rank_times(times: FloatArray, is_event: NDArray[np.bool_]) -> tuple[float, float]:
    """Return how often an event is earlier than a non-event, and Mann and Whitney's z score."""
    is_known = ~np.isnan(times)
    _, counts = Events.from_mask(is_event[is_known]).count_by_score(-times[is_known])
    auc = np.nan_to_num(compute_auc(*counts), nan=0.5)
    tie_correction = 1 - np.sum((counts.totals / is_known.sum()) ** 3)
    variance = tie_correction * is_known.sum() / (12 * counts.cases.sum() * counts.controls.sum())
    return float(auc), float(np.nan_to_num((auc - 0.5) / np.sqrt(variance)))
