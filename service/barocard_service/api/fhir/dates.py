"""FHIR's date and dateTime, which may have the precision of a year, a month or a day."""

import re
from calendar import monthrange
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self

from barocard_service.api.fhir.resources import make_content_error

MAX_CLOCK_SKEW = timedelta(minutes=5)
MAX_UTC_OFFSET = timedelta(hours=14)

_PARTIAL_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?", re.ASCII)
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]{1,32}(?:Z|[+-]\d\d:\d\d)", re.ASCII)


class TimeSpan(NamedTuple):
    """The first and last instant that a value may stand for."""

    start: datetime
    end: datetime

    @property
    def is_instant(self) -> bool:
        """Whether the value has a time of day."""
        return self.start == self.end


UNKNOWN_TIME = TimeSpan(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


class ScoringTime(NamedTuple):
    """When a request is scored: now, or at the end of a day that the client chose."""

    as_of: date
    now: datetime | None = None

    @classmethod
    def read_clock(cls) -> Self:
        """Return the present, with today's date in the server's time zone."""
        now = datetime.now().astimezone()
        return cls(now.date(), now)

    def precedes(self, span: TimeSpan) -> bool:
        """Return whether all of `span` is in the future."""
        if self.now is None:
            return span.start.date() > self.as_of
        # A date has no time zone, and it may already be tomorrow where it was written.
        return span.start > self.now + (MAX_CLOCK_SKEW if span.is_instant else MAX_UTC_OFFSET)

    def count_days_since(self, instant: datetime) -> int:
        """Return the number of days from the local date of `instant`."""
        return (self.as_of - instant.date()).days


def parse_time_span(text: str, path: str) -> TimeSpan:
    """Parse a date or dateTime in the resource at `path`. A date without a time is taken as UTC."""
    if not text:
        return UNKNOWN_TIME
    try:
        if _DATE_AND_TIME.fullmatch(text):
            instant = datetime.fromisoformat(text)
            return TimeSpan(instant, instant)
        if match := _PARTIAL_DATE.fullmatch(text):
            return _expand_partial_date(*match.groups())
    except ValueError:
        pass
    cause = f"{path} has an invalid date: use YYYY-MM-DD, or add a time with its time zone"
    raise make_content_error(cause, path)


def select_latest[T](items: Sequence[T], spans: Sequence[TimeSpan]) -> list[T]:
    """Keep the items whose span is not certainly earlier than another's."""
    latest_start = max(span.start for span in spans)
    return [item for item, span in zip(items, spans, strict=True) if span.end >= latest_start]


def _expand_partial_date(year_text: str, month_text: str | None, day_text: str | None) -> TimeSpan:
    year, last_month = int(year_text), int(month_text or 12)
    first_date = date(year, int(month_text or 1), int(day_text or 1))
    last_date = date(year, last_month, int(day_text or monthrange(year, last_month)[1]))
    return TimeSpan(
        datetime.combine(first_date, time.min, UTC), datetime.combine(last_date, time.max, UTC)
    )
