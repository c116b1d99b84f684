"""Buffer the prediction log's entries, and write them from a thread."""

import atexit
import secrets
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from time import monotonic, sleep
from typing import NamedTuple

from barocard_registry.object_store import ObjectStore
from barocard_scoring.errors import describe_error
from barocard_service.monitoring import metrics
from barocard_service.prediction_log.encryption import Recipient, encrypt_lines
from barocard_service.prediction_log.layout import LogKey, ObjectKind
from barocard_service.settings import logger

FLUSH_INTERVAL_SECONDS = 0.25
SHUTDOWN_TIMEOUT_SECONDS = 20
UPLOAD_THREAD_COUNT = 8
SEGMENT_OVERHEAD_BYTES = 512  # the key and the Python objects of a segment in memory


class SegmentGroup(NamedTuple):
    """What the entries of one segment have in common."""

    model: str
    checksum: str
    header_line: bytes
    kind: ObjectKind
    second: int


class _EncryptedSegment(NamedTuple):
    key: str
    content: bytes

    @property
    def memory_bytes(self) -> int:
        return len(self.content) + SEGMENT_OVERHEAD_BYTES


class LogWriter:
    """Hold at most `max_bytes`: new entries as JSON, and unwritten segments compressed."""

    def __init__(self, store: ObjectStore, recipients: Sequence[Recipient], max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._store = store
        self._recipients = recipients
        self._lock = threading.Lock()
        self._buffered_bytes = 0
        self._lines = defaultdict[SegmentGroup, list[bytes]](list)
        self._segments: list[_EncryptedSegment] = []
        self._segment_ids = map(f"{secrets.token_hex(6)}-{{:08x}}".format, count())
        self._is_failing = False
        self._upload_pool = ThreadPoolExecutor(UPLOAD_THREAD_COUNT, "log-upload")
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._write_until_stopped, name="log", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def append(self, group: SegmentGroup, line: bytes, max_fraction: float = 1) -> bool:
        """Buffer `line`, unless that would fill over `max_fraction` of the buffer."""
        with self._lock:
            if self._buffered_bytes + len(line) > max_fraction * self.max_bytes:
                return False
            self._buffered_bytes += len(line)
            self._lines[group].append(line)
        return True

    def close(self) -> None:
        """Write what remains, for at most `SHUTDOWN_TIMEOUT_SECONDS`."""
        if self._stop.is_set():
            return
        self._stop.set()
        self._thread.join(SHUTDOWN_TIMEOUT_SECONDS)
        if self._buffered_bytes:
            logger.error("%d buffered bytes of the prediction log are lost", self._buffered_bytes)

    def _write_until_stopped(self) -> None:
        deadline = monotonic() + FLUSH_INTERVAL_SECONDS
        while not self._stop.wait(deadline - monotonic()):
            deadline = monotonic() + FLUSH_INTERVAL_SECONDS
            self._flush()

        self._flush()
        while self._buffered_bytes:
            sleep(FLUSH_INTERVAL_SECONDS)
            self._flush()

    def _flush(self) -> None:
        """Write the segments in order, up to the first failure. The others wait for a retry."""
        self._encrypt_lines()
        while segments := self._segments[:UPLOAD_THREAD_COUNT]:
            errors = list(self._map_uploads(segments))
            failed = [segment for segment, error in zip(segments, errors, strict=True) if error]
            self._segments[: len(segments)] = failed
            self._add_bytes(_sum_memory_bytes(failed) - _sum_memory_bytes(segments))
            self._report_error(max(errors))
            if failed:
                return

    def _encrypt_lines(self) -> None:
        with self._lock:
            lines_by_group, self._lines = self._lines, defaultdict(list)
        for group, lines in lines_by_group.items():
            segment_id = next(self._segment_ids)
            key = LogKey.for_segment(
                group.model, group.second, group.kind, group.checksum, segment_id
            )
            content = encrypt_lines([group.header_line, *lines], self._recipients)
            self._segments.append(_EncryptedSegment(str(key), content))
            self._add_bytes(self._segments[-1].memory_bytes - sum(map(len, lines)))
            lines.clear()

    def _map_uploads(self, segments: list[_EncryptedSegment]) -> list[str]:
        try:
            return list(self._upload_pool.map(self._upload, segments))
        except RuntimeError:  # the pool takes no work once the interpreter is exiting
            return list(map(self._upload, segments))

    def _upload(self, segment: _EncryptedSegment) -> str:
        """Return the reason for a failure, or "". A retry overwrites, so it adds no duplicate."""
        try:
            self._store.write(segment.key, segment.content)
        except Exception as error:
            return describe_error(error)
        return ""

    def _report_error(self, error: str) -> None:
        if error:
            metrics.LOG_WRITE_ERRORS.inc()
        if error and not self._is_failing:
            logger.error("Buffering the prediction log: %s", error)
        self._is_failing = bool(error)

    def _add_bytes(self, byte_count: int) -> None:
        with self._lock:
            self._buffered_bytes += byte_count


def _sum_memory_bytes(segments: list[_EncryptedSegment]) -> int:
    return sum(segment.memory_bytes for segment in segments)
