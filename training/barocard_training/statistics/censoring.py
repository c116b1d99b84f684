"""Follow-up times that may be censored, and the estimates that allow for it.

A row with a known outcome is weighted by the inverse of its probability of not being censored
(Robins and Rotnitzky, 1992). The weighted fraction of events by a time equals the Aalen-Johansen
estimate of the cumulative incidence, and without competing events, one minus Kaplan and Meier's.

Where an event and a censoring share a time, the event comes first. So a row that is censored on
the horizon is known to be free of the event.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.statistics.events import Events

CENSORED, EVENT = 0, 1  # every higher status is a competing event


class EventTimes(NamedTuple):
    """What ended each row's follow-up, and when. Both have shape (rows,)."""

    statuses: FloatArray
    times: FloatArray

    @classmethod
    def from_target(cls, y: FloatArray) -> Self:
        """Split a cohort's `y`, of shape (rows, 2)."""
        return cls(*y.T)

    @property
    def is_event(self) -> NDArray[np.bool_]:
        """Whether each row ended in the event of interest."""
        return np.asarray(self.statuses == EVENT)

    @property
    def is_competing(self) -> NDArray[np.bool_]:
        """Whether each row ended in a competing event."""
        return np.asarray(self.statuses > EVENT)

    def select(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        """Return the `rows`, a mask or indices."""
        return type(self)(self.statuses[rows], self.times[rows])

    def estimate_uncensored_fraction(self, times: FloatArray) -> FloatArray:
        """Return the reverse Kaplan-Meier estimate of not being censored before each of `times`."""
        distinct_times, indices = np.unique(self.times, return_inverse=True)
        censored_counts = np.bincount(indices, self.statuses == CENSORED)
        later_counts = len(indices) - np.bincount(indices).cumsum()
        hazards = censored_counts / (later_counts + censored_counts).clip(1)
        return np.append(1, (1 - hazards).cumprod())[distinct_times.searchsorted(times)]

    def weigh_rows(self, horizon: float = np.inf) -> FloatArray:
        """Return each row's weight at `horizon`. It is 0 for a row that was censored earlier."""
        uncensored_fractions = self.estimate_uncensored_fraction(self.times.clip(0, horizon))
        return self.classify_rows(horizon).totals / uncensored_fractions

    def classify_rows(self, horizon: float) -> Events:
        """Count each row once as a case or a control at `horizon`, unless censored earlier."""
        is_known = (self.statuses != CENSORED) | (self.times >= horizon)
        is_case = self.is_event & (self.times <= horizon)
        return Events(is_case.astype(float), (is_known & ~is_case).astype(float))

    def weigh_events(self, horizon: float) -> Events:
        """Return how much each row counts as having had the event by `horizon`, and as not.

        Both are NaN if the follow-up ends too early to tell.
        """
        weights = self.weigh_rows(horizon)
        if not self.is_observed(horizon):
            weights[:] = np.nan
        return Events(*(weights * part for part in self.classify_rows(horizon)))

    def is_observed(self, time: float) -> bool:
        """Return whether the incidence by `time` can be estimated."""
        return bool(self.estimate_uncensored_fraction(np.array([time]))[0] > 0)

    def estimate_incidence(self, times: FloatArray) -> FloatArray:
        """Return the cumulative incidence by each of `times`, or NaN where it is not observed."""
        order = self.times.argsort()
        increments = (self.weigh_rows() * self.is_event)[order] / len(order)
        incidence = np.append(0, increments.cumsum())[
            self.times[order].searchsorted(times, "right")
        ]
        return np.where(self.estimate_uncensored_fraction(times) > 0, incidence, np.nan)

    def estimate_median_follow_up(self) -> float | None:
        """Return the reverse Kaplan-Meier median (Schemper and Smith, 1996), if it is reached."""
        times = np.unique(self.times)
        is_reached = self.estimate_uncensored_fraction(np.nextafter(times, np.inf)) <= 0.5
        return float(times[is_reached.argmax()]) if is_reached.any() else None

    def count_at_risk(self, times: FloatArray) -> NDArray[np.intp]:
        """Return the number of rows that are still followed at each of `times`."""
        return len(self.times) - np.sort(self.times).searchsorted(times)
