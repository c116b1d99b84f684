"""Write segments, and let concurrent requests share one: a group commit."""

import asyncio
import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count
from typing import NamedTuple

from barocard_registry.object_store import ObjectStore
from barocard_scoring.errors import describe_error
from barocard_service.errors import UnavailableError
from barocard_service.monitoring import metrics
from barocard_service.prediction_log.encryption import Recipient, encrypt_lines
from barocard_service.prediction_log.layout import SegmentKey, SegmentKind
from barocard_service.prediction_log.manifests import ManifestWriter
from barocard_service.settings import logger

COMMIT_TIMEOUT_SECONDS = 10
# While every thread is busy, new entries join the next commit. So fewer threads mean fewer, larger
# segments, and more threads mean a shorter wait for a store with a long round trip.
DIRECTORY_THREAD_COUNT = 2
S3_THREAD_COUNT = 6


class SegmentGroup(NamedTuple):
    """What the entries of one segment have in common."""

    model: str
    second: int
    kind: SegmentKind
    header_line: bytes = b""


class SegmentWriter:
    """Encrypts and stores segments, and lists them in manifests."""

    def __init__(self, store: ObjectStore, recipients: Sequence[Recipient]) -> None:
        self._store = store
        self._recipients = recipients
        self._manifests = ManifestWriter(store)
        self._segment_ids = map(f"{secrets.token_hex(6)}-{{:08x}}".format, count())
        self._is_failing = False

    def write(self, group: SegmentGroup, lines: Sequence[bytes]) -> None:
        """Return once `lines` are durable, or raise `StoreError`. Any thread may call this."""
        name = f"{sha256(group.header_line).hexdigest()[:16]}-{next(self._segment_ids)}"
        key = SegmentKey.create(group.model, group.second, group.kind, name)
        self._store.put(key.path, encrypt_lines([group.header_line, *lines], self._recipients))
        self._manifests.add(key)
        self._is_failing = False

    def report_failure(self, error: Exception) -> None:
        """Count a failed write, and log the first of each outage."""
        metrics.LOG_WRITE_ERRORS.inc()
        if not self._is_failing:
            is_timeout = isinstance(error, TimeoutError)
            reason = "the store does not respond" if is_timeout else describe_error(error)
            logger.error("The prediction log cannot be written, so requests get 503: %s", reason)
        self._is_failing = True

    def close(self) -> None:
        """Write the manifests."""
        self._manifests.close()


@dataclass(eq=False)
class Commit:
    """The entries that will be one segment."""

    lines: list[bytes] = field(default_factory=list)
    is_durable: bool = False
    finished: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self) -> None:
        """Return once the entries are durable, or raise `UnavailableError`."""
        await self.finished.wait()
        if not self.is_durable:
            raise make_unavailable_error()


class GroupCommitter:
    """A commit takes entries until a thread is free to write it. Use it on the event loop only."""

    def __init__(self, writer: SegmentWriter, thread_count: int) -> None:
        self.pending_bytes = 0
        self._writer = writer
        self._pool = ThreadPoolExecutor(thread_count, "log-commit")
        self._lock = threading.Lock()
        self._open_commits: dict[SegmentGroup, Commit] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def append(self, group: SegmentGroup, line: bytes) -> Commit:
        """Add `line` to the next commit of `group`, and return that commit."""
        self.pending_bytes += len(line)
        with self._lock:
            commit = self._open_commits.get(group)
            if commit is None:
                commit = self._open_commits[group] = Commit()
                task = asyncio.get_running_loop().create_task(self._run_commit(group, commit))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            commit.lines.append(line)
        return commit

    async def _run_commit(self, group: SegmentGroup, commit: Commit) -> None:
        try:
            async with asyncio.timeout(COMMIT_TIMEOUT_SECONDS):
                await asyncio.wrap_future(self._pool.submit(self._write_commit, group, commit))
            commit.is_durable = True
        except Exception as error:
            self._writer.report_failure(error)
        finally:
            self._close_commit(group, commit)
            self.pending_bytes -= sum(map(len, commit.lines))
            commit.lines = []  # a cancelled job keeps `commit` alive until a thread discards it
            commit.finished.set()

    def _write_commit(self, group: SegmentGroup, commit: Commit) -> None:
        self._close_commit(group, commit)
        self._writer.write(group, commit.lines)

    def _close_commit(self, group: SegmentGroup, commit: Commit) -> None:
        with self._lock:
            if self._open_commits.get(group) is commit:
                del self._open_commits[group]


def make_unavailable_error() -> UnavailableError:
    """Return the error for a request whose entry could not be stored."""
    detail = "the prediction log cannot be written: try again shortly"
    return UnavailableError(detail, cause="log_unavailable")
