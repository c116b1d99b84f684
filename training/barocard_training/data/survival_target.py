"""A target that is the time to an event: a column of statuses, and one of follow-up times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.models.target import FollowUp
from barocard_scoring.schema.columns import Column, Schema
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import format_row_numbers, get_column
from barocard_scoring.tabular.table_loading import get_file_schema
from barocard_scoring.utils.name_matching import NameIndex, normalize_level
from barocard_scoring.utils.number_text import format_number
from barocard_training.data.diagnostics import ColumnError, warn_training
from barocard_training.data.ordered_target import find_level
from barocard_training.data.target import (
    BinaryTarget,
    EncodedTarget,
    MostlyTextError,
    NumericTarget,
    TargetKind,
    build_target,
    encode_classes,
    find_classes,
)
from barocard_training.statistics.censoring import EventTimes

DEFAULT_CENSORED_CODE = "0"
MAX_STATUS_COUNT = 20
MIN_EVENT_COUNT = 3
MIN_FOLLOWED_COUNT = 5
MIN_FOLLOWED_FRACTION = 0.02
# In such a column, 1 means censored by some conventions, such as CDISC's, and the event by others.
_CENSORING_NAME = re.compile("cens|cnsr", re.IGNORECASE)


@dataclass(frozen=True)
class SurvivalTarget(TargetKind):
    """Each row's status and time. The status is 0 if censored, 1 for the event, or else higher."""

    time: Column
    horizons: tuple[float, ...]
    event: str | None = None
    censored: str | None = None

    @classmethod
    def from_follow_up(cls, follow_up: FollowUp) -> Self:
        """Return the kind that reads new measurements for a trained model."""
        time = Column(name=follow_up.time, unit=follow_up.unit)
        return cls(time, follow_up.horizons, follow_up.event, follow_up.censored)

    @property
    def extra_columns(self) -> Sequence[str]:
        return [self.time.name]

    def apply_schema(self, schema: Schema) -> Self:
        matches = NameIndex(column.name for column in schema.columns).find(self.time.name)
        return replace(self, time=schema.columns[matches[0]]) if matches else self

    def encode(self, column: Column, cells: pd.Series, table: pd.DataFrame) -> EncodedTarget:
        time_cells = get_column(table, self.time.name, ": it must hold the follow-up times")
        if time_cells.name == cells.name:
            raise TableError("`time` must be another column than `target`, which holds the status")
        censored, event, *competing = self._order_statuses(column, cells, table)
        statuses = encode_classes(column, cells, (censored, event, *competing))
        unit, times = self._encode_times(time_cells, table)

        y = np.column_stack([statuses, times])
        y[np.isnan(y).any(axis=1)] = np.nan
        follow_up = FollowUp(
            time=self.time.name,
            unit=unit,
            event=event,
            censored=censored,
            competing=tuple(competing),
            horizons=self.horizons,
        )
        return EncodedTarget(build_target(column, follow_up=follow_up), y)

    def check_trainable(self, encoded: EncodedTarget) -> None:
        for horizon in self.horizons:
            self._check_horizon(encoded, horizon)
        follow_up = encoded.target.follow_up
        if follow_up and follow_up.competing:
            warn_training(
                f"{encoded.target.name} = {' or '.join(follow_up.competing)} is a competing event, "
                "so the risks are cumulative incidences"
            )

    def check_measurable(self, encoded: EncodedTarget) -> None:
        # Events that all come after the horizon suggest a finer unit, such as days for years.
        has_event = EventTimes.from_target(encoded.y).is_event.any()
        self._check_horizon(encoded, self.horizons[0], min_event_count=int(has_event))

    def _check_horizon(
        self, encoded: EncodedTarget, horizon: float, min_event_count: int = MIN_EVENT_COUNT
    ) -> None:
        event_times = EventTimes.from_target(encoded.y[~np.isnan(encoded.y[:, 0])])
        row_count = len(event_times.times)
        (followed_count,) = event_times.count_at_risk(np.array([horizon]))
        event_count = np.sum(event_times.is_event & (event_times.times <= horizon))
        if followed_count < max(MIN_FOLLOWED_COUNT, MIN_FOLLOWED_FRACTION * row_count):
            cause = f"is past nearly all follow-up: only {followed_count:,} row(s) reach it"
        elif event_count < min_event_count:
            cause = f"is before nearly all events: only {event_count} row(s) have one by then"
        else:
            return
        raise TableError(
            f"the horizon {format_number(horizon)} {cause}. Check that it is in the unit of "
            f"{self.time.name}, or train with other `horizons`"
        )

    def _order_statuses(self, column: Column, cells: pd.Series, table: pd.DataFrame) -> list[str]:
        """Return the censored code, the event's code, and then those of competing events."""
        codes = list(find_classes(column, cells))
        if len(codes) > MAX_STATUS_COUNT:
            raise TableError(
                f"{column.name} has over {MAX_STATUS_COUNT} values: `target` must name the column "
                "of statuses, and `time` that of follow-up times"
            )
        if len(codes) == 2 and self.censored is None:
            if self.event is None and _CENSORING_NAME.search(column.name):
                raise ColumnError(
                    f"{column.name} is named for censoring, so either code could be the event",
                    "Name the code that means censored with `censored`",
                )
            classes = BinaryTarget(self.event).encode(column, cells, table).target.classes
            assert classes
            return list(classes)

        censored = self.censored or _find_default_censored_code(column, codes, table)
        if len(codes) > 1 or normalize_level(censored) in map(normalize_level, codes):
            censored = codes.pop(find_level(codes, censored, "censored"))
        if not codes:
            raise TableError(f"no row of {column.name} has an event")
        if self.event is None and len(codes) > 1:
            raise ColumnError(
                f"{column.name} has the events {', '.join(codes)}",
                "Name the one to predict with `positive`. The others then compete with it",
            )
        event = codes.pop(0 if self.event is None else find_level(codes, self.event, "positive"))
        return [censored, event, *codes]

    def _encode_times(self, cells: pd.Series, table: pd.DataFrame) -> tuple[str | None, FloatArray]:
        try:
            target, times = NumericTarget().encode(self.time, cells, table)
        except ColumnError as error:  # its proposal would be taken for that of the status
            raise ColumnError(error.cause, error.advice) from None
        except MostlyTextError as error:
            raise TableError(
                f"{error.__cause__}. `time` must hold the length of follow-up: for dates, subtract "
                "the start from the end"
            ) from None
        if (times < 0).any():
            rows = format_row_numbers(cells.index, times < 0)
            raise TableError(f"in {rows}, {self.time.name} is negative, which no follow-up time is")
        return target.unit, times


def _find_default_censored_code(column: Column, codes: Sequence[str], table: pd.DataFrame) -> str:
    """Return the status 0, or its label in an SPSS, Stata or SAS file."""
    entries = [entry for entry in get_file_schema(table).columns if entry.name == column.name]
    labels = [entry.levels[0] for entry in entries if entry.levels]
    for censored in (DEFAULT_CENSORED_CODE, *labels):
        if len(codes) < 2 or NameIndex(codes, normalize_level).find(censored):
            return censored
    raise ColumnError(
        f"{column.name} has the statuses {', '.join(codes)}",
        "Name the one that means censored with `censored`, and the event with `positive`",
    )
