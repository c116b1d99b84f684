"""List and read the segments of a prediction log, and notice those that are missing or damaged."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import cache
from itertools import tee
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from barocard_registry.errors import NotFoundError
from barocard_service.prediction_log.encryption import (
    Identity,
    UnreadableSegmentError,
    decrypt_lines,
)
from barocard_service.prediction_log.entries import (
    OutcomeEntry,
    PredictionEntry,
    PredictionSummary,
    SegmentHeader,
    ShadowEntry,
)
from barocard_service.prediction_log.layout import (
    DAY_PATTERN,
    EXPIRIES,
    MANIFESTS,
    ROOT_PREFIX,
    SegmentKey,
    SegmentKind,
    get_hour_prefix,
)
from barocard_service.prediction_log.manifests import decode_manifest
from barocard_service.prediction_log.store import open_store

CONCURRENT_REQUEST_COUNT = 16
MISSING = "is missing"

_ENTRY_DECODERS: dict[SegmentKind, msgspec.json.Decoder[Any]] = {
    SegmentKind.PREDICTION: msgspec.json.Decoder(PredictionEntry[PredictionSummary]),
    SegmentKind.SHADOW: msgspec.json.Decoder(ShadowEntry),
    SegmentKind.OUTCOME: msgspec.json.Decoder(OutcomeEntry),
}


class Gap(NamedTuple):
    """An object that should be in the log, and cannot be read."""

    path: str
    cause: str

    def __str__(self) -> str:
        return f"{ROOT_PREFIX}/{self.path} {self.cause}"


class Segment(NamedTuple):
    """A decrypted segment. The type of its entries follows from the kind in its key."""

    key: SegmentKey
    header_line: bytes
    """Empty for outcomes."""
    entry_lines: list[bytes]
    entries: list[Any]

    @property
    def header(self) -> SegmentHeader:
        """The header. Segments with equal headers share one object."""
        return _decode_header(self.header_line)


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
        self.store = open_store(location)
        self.identities = identities
        self.location = self.store.location.removesuffix(ROOT_PREFIX)[:-1]

    def list_models(self) -> list[str]:
        """List the models in the log. Raise `NotFoundError` if its directory does not exist."""
        if not self.store.is_remote and not Path(self.store.location).exists():
            raise NotFoundError(
                f"there is no prediction log in {self.location}: check the path, and that its "
                "volume is mounted"
            )
        return self.store.list_prefixes("")

    def list_days(self, prefix: str, first_day: date, last_day: date) -> list[str]:
        """List the days directly under `prefix`, within an inclusive range."""
        days = filter(DAY_PATTERN.fullmatch, self.store.list_prefixes(prefix))
        return [day for day in days if first_day.isoformat() <= day <= last_day.isoformat()]

    def list_keys(self, prefix: str) -> list[SegmentKey]:
        """List the segments under `prefix`, in order of time."""
        return list(filter(None, map(SegmentKey.parse, self.store.list_keys(prefix))))

    def list_keys_of_second(self, model: str, second: int) -> list[SegmentKey]:
        """List a model's segments for the requests that arrived in the Unix time `second`."""
        keys = self.list_keys(get_hour_prefix(model, second))
        return [key for key in keys if key.second == second]

    def iter_keys(
        self, model: str, first_day: date = date.min, last_day: date = date.max
    ) -> Iterator[SegmentKey]:
        """Yield a model's segments in order of time. The days are inclusive, and in UTC."""
        for day in self.list_days(model, first_day, last_day):
            yield from self.list_keys(f"{model}/{day}")

    def iter_expected_keys(
        self, model: str, gaps: list[Gap], first_day: date = date.min, last_day: date = date.max
    ) -> Iterator[SegmentKey]:
        """Like `iter_keys`, with those that only a manifest lists. Add damaged ones to `gaps`."""
        days = set(self.list_days(model, first_day, last_day))
        manifest_days = set(self.list_days(f"{model}/{MANIFESTS}", first_day, last_day))
        for day in sorted(days | manifest_days):
            paths = set(self.store.list_keys(f"{model}/{day}"))
            manifest_paths = self.store.list_keys(f"{model}/{MANIFESTS}/{day}")
            for path, content in zip(manifest_paths, self._download(manifest_paths), strict=True):
                if listed_paths := decode_manifest(content or b""):
                    paths.update(listed_paths)
                elif content is not None:
                    gaps.append(Gap(path, "is damaged"))
            yield from filter(None, map(SegmentKey.parse, sorted(paths)))

    def read_expiry(self, model: str) -> int:
        """Return the Unix time before which a model's requests were deleted, or 0."""
        names = (key.rpartition("/")[2] for key in self.store.list_keys(f"{model}/{EXPIRIES}"))
        return max(map(int, filter(str.isdecimal, names)), default=0)

    def iter_segments(self, keys: Iterable[SegmentKey], gaps: list[Gap]) -> Iterator[Segment]:
        """Yield the segments of one model that can be read, and add the others to `gaps`."""
        keys, download_keys = tee(keys)
        expiry = 0
        for key, content in zip(keys, self._download(k.path for k in download_keys), strict=True):
            if content is not None:
                try:
                    yield self.decode_segment(key, content)
                except UnreadableSegmentError as error:
                    gaps.append(Gap(key.path, str(error)))
                continue
            if key.second >= expiry:  # a deletion may have started since this was last read
                expiry = self.read_expiry(key.model)
            if key.second >= expiry:
                gaps.append(Gap(key.path, MISSING))

    def decode_segment(self, key: SegmentKey, content: bytes) -> Segment:
        """Decrypt and decode `content`, or raise `UnreadableSegmentError`."""
        lines = decrypt_lines(content, self.identities)
        try:
            header_line = b""
            if key.kind != SegmentKind.OUTCOME:
                header_line = lines.pop(0) if lines else b""
                _decode_header(header_line)
            entries = list(map(_ENTRY_DECODERS[key.kind].decode, lines))
        except msgspec.DecodeError:  # the text may quote a value
            raise UnreadableSegmentError("is damaged, or was written by a newer release") from None
        return Segment(key, header_line, lines, entries)

    def _download(self, paths: Iterable[str]) -> Iterator[bytes | None]:
        if not self.store.is_remote:  # handing a file to a thread costs more than reading it
            yield from map(self.store.read, paths)
            return
        with ThreadPoolExecutor(CONCURRENT_REQUEST_COUNT) as pool:
            yield from pool.map(self.store.read, paths, buffersize=CONCURRENT_REQUEST_COUNT)


@cache
def _decode_header(line: bytes) -> SegmentHeader:
    return msgspec.json.decode(line, type=SegmentHeader)
