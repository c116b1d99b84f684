"""List, read and delete the objects of a prediction log."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from barocard_registry.object_store import ObjectStore
from barocard_scoring.errors import BarocardError
from barocard_service.prediction_log.encryption import Identity, decrypt_lines
from barocard_service.prediction_log.entries import (
    OutcomeEntry,
    PredictionEntry,
    PredictionSummary,
    SegmentHeader,
    ShadowEntry,
)
from barocard_service.prediction_log.layout import ROOT_PREFIX, LogKey, ObjectKind, get_hour_prefix

CONCURRENT_REQUEST_COUNT = 16

type RecordKey = tuple[str, int]
"""A request's id, and the index of one of its records."""


class ShadowPrediction(NamedTuple):
    """A shadow version's number, and its prediction for one record."""

    version: int
    prediction: PredictionSummary


@dataclass
class LaterEvents:
    """What was logged about the records of one second, after they were served."""

    outcomes: dict[RecordKey, OutcomeEntry] = field(default_factory=dict)
    """The last one received for each record."""
    shadow_predictions: dict[RecordKey, ShadowPrediction] = field(default_factory=dict)


class Segment[Prediction](NamedTuple):
    """One object's predictions, with the later outcomes and shadow predictions."""

    header: SegmentHeader
    entries: list[PredictionEntry[Prediction]]
    later_events: LaterEvents


class PredictionLog:
    """A prediction log in a directory or in S3.

    Parameters
    ----------
    location : str or Path
        A directory, or `s3://BUCKET/PREFIX`.
    identities : sequence of Identity, optional
        The private keys. Listing and deletion need none.
    """

    def __init__(self, location: str | Path, identities: Sequence[Identity] = ()) -> None:
        self._store = ObjectStore(location, "prediction log")
        self._identities = identities
        self.location = self._store.location

    def list_models(self) -> list[str]:
        """List the names of the models that have objects."""
        return sorted(self._store.list_prefixes(ROOT_PREFIX))

    def iter_keys(
        self, model: str, first_day: date = date.min, last_day: date = date.max
    ) -> Iterator[LogKey]:
        """Yield a model's keys in order of time. The days are inclusive, and in UTC."""
        model_prefix = f"{ROOT_PREFIX}/{model}"
        for day in sorted(self._store.list_prefixes(model_prefix)):
            if first_day.isoformat() <= day <= last_day.isoformat():
                for hour in sorted(self._store.list_prefixes(f"{model_prefix}/{day}")):
                    yield from self._list_keys(f"{model_prefix}/{day}/{hour}")

    def list_keys_of_second(self, model: str, second: int) -> list[LogKey]:
        """List a model's keys for the requests that arrived in the Unix time `second`."""
        keys = self._list_keys(get_hour_prefix(model, second))
        return [key for key in keys if key.second == second]

    def read_header(self, key: LogKey) -> SegmentHeader:
        """Read the header of one segment."""
        lines = self._decrypt(key, self._store.read(str(key)))
        return _decode_lines(key, lines[:1], SegmentHeader)[0]

    def iter_segments[Prediction](
        self, keys: Iterable[LogKey], prediction_type: type[Prediction]
    ) -> Iterator[Segment[Prediction]]:
        """Yield the served segments among `keys`, each with the later events of its second.

        Parameters
        ----------
        keys : iterable of LogKey
            One model's keys, in order of time.
        prediction_type : type
            What to decode each prediction as.
        """
        entry_type = PredictionEntry[prediction_type]  # type: ignore[valid-type]
        objects = self._download(_put_prediction_keys_last(keys))
        for _, objects_of_second in groupby(objects, lambda item: item[0].second):
            events = LaterEvents()
            for key, content in objects_of_second:
                lines = self._decrypt(key, content)
                if key.kind == ObjectKind.OUTCOME:
                    for outcome in _decode_lines(key, lines, OutcomeEntry):
                        events.outcomes[outcome.request_id, outcome.index] = outcome
                    continue

                (header,) = _decode_lines(key, lines[:1], SegmentHeader)
                if key.kind == ObjectKind.SHADOW:
                    entries = _decode_lines(key, lines[1:], ShadowEntry)
                    events.shadow_predictions.update(_index_shadow_entries(header, entries))
                else:
                    yield Segment(header, _decode_lines(key, lines[1:], entry_type), events)

    def delete_before(self, model: str, cutoff: datetime) -> int:
        """Delete the requests that arrived before `cutoff`, and return the number of objects."""
        keys = self.iter_keys(model, last_day=cutoff.astimezone(UTC).date())
        paths = (str(key) for key in keys if key.second < cutoff.timestamp())
        with ThreadPoolExecutor(CONCURRENT_REQUEST_COUNT) as pool:
            deletions = pool.map(self._store.delete, paths, buffersize=CONCURRENT_REQUEST_COUNT)
            return sum(1 for _ in deletions)

    def _list_keys(self, prefix: str) -> Iterator[LogKey]:
        return filter(None, map(LogKey.parse, self._store.list_keys(prefix)))

    def _download(self, keys: Iterable[LogKey]) -> Iterator[tuple[LogKey, bytes | None]]:
        def read_object(key: LogKey) -> tuple[LogKey, bytes | None]:
            return key, self._store.read(str(key))

        with ThreadPoolExecutor(CONCURRENT_REQUEST_COUNT) as pool:
            yield from pool.map(read_object, keys, buffersize=CONCURRENT_REQUEST_COUNT)

    def _decrypt(self, key: LogKey, content: bytes | None) -> list[bytes]:
        if content is None:
            raise BarocardError(f"{key} was deleted while the log was being read: try again")
        return decrypt_lines(content, self._identities, str(key)) or [b""]


def _put_prediction_keys_last(keys: Iterable[LogKey]) -> Iterator[LogKey]:
    for _, keys_of_second in groupby(keys, lambda key: key.second):
        yield from sorted(keys_of_second, key=lambda key: key.kind == ObjectKind.PREDICTION)


def _decode_lines[Entry](key: LogKey, lines: list[bytes], entry_type: type[Entry]) -> list[Entry]:
    try:
        return list(map(msgspec.json.Decoder(entry_type).decode, lines))
    except msgspec.DecodeError:  # its text may quote a value
        raise BarocardError(f"{key} is corrupt, or was written by a newer release") from None


def _index_shadow_entries(
    header: SegmentHeader, entries: list[ShadowEntry]
) -> Iterator[tuple[RecordKey, ShadowPrediction]]:
    for entry in entries:
        for index, prediction in enumerate(entry.predictions, entry.first_index):
            if prediction:
                yield (entry.request_id, index), ShadowPrediction(header.version, prediction)
