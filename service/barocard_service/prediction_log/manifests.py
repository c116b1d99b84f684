"""Lists of the segments that were written, by which a reader sees that one is missing.

Each worker has its own manifests, one open for each model and day of requests. It rewrites them
shortly after its segments are durable, so that no response waits for a second write.
"""

import secrets
import threading
from compression import zstd
from dataclasses import dataclass, field

from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore
from barocard_service.prediction_log.layout import MANIFESTS, SegmentKey, format_day

FLUSH_INTERVAL_SECONDS = 0.25
SHUTDOWN_TIMEOUT_SECONDS = 20
MAX_PATHS_PER_MANIFEST = 1000
MAX_OPEN_MANIFEST_COUNT = 100

_COMPRESSION_OPTIONS: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}


@dataclass(eq=False)
class _Manifest:
    key: str
    paths: list[str] = field(default_factory=list)


class ManifestWriter:
    """Adds segments to manifests, and writes those from a thread. A failed write is retried."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._open_manifests: dict[str, _Manifest] = {}
        self._changed_manifests: set[_Manifest] = set()
        self._condition = threading.Condition()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-manifests", daemon=True)
        self._thread.start()

    def add(self, key: SegmentKey) -> None:
        """List a segment that is durable. Any thread may call this."""
        prefix = f"{key.model}/{MANIFESTS}/{format_day(key.second)}"
        with self._condition:
            manifest = self._open_manifests.get(prefix)
            if manifest is None or len(manifest.paths) >= MAX_PATHS_PER_MANIFEST:
                if len(self._open_manifests) >= MAX_OPEN_MANIFEST_COUNT:
                    self._open_manifests.clear()
                manifest = _Manifest(f"{prefix}/{secrets.token_hex(12)}.zst")
                self._open_manifests[prefix] = manifest
            manifest.paths.append(key.path)
            self._changed_manifests.add(manifest)
            self._condition.notify()

    def close(self) -> None:
        """Write the changed manifests, for at most `SHUTDOWN_TIMEOUT_SECONDS`."""
        with self._condition:
            self._stop.set()
            self._condition.notify()
        self._thread.join(SHUTDOWN_TIMEOUT_SECONDS)

    def _run(self) -> None:
        while not self._stop.is_set():
            with self._condition:
                self._condition.wait_for(lambda: self._changed_manifests or self._stop.is_set())
            self._flush()
            self._stop.wait(FLUSH_INTERVAL_SECONDS)
        self._flush()

    def _flush(self) -> None:
        with self._condition:
            manifests, self._changed_manifests = list(self._changed_manifests), set()
        for index, manifest in enumerate(manifests):
            content = "\n".join(manifest.paths).encode()
            try:
                self._store.put(manifest.key, zstd.compress(content, options=_COMPRESSION_OPTIONS))
            except StoreError:
                with self._condition:
                    self._changed_manifests.update(manifests[index:])
                return


def decode_manifest(content: bytes) -> list[str] | None:
    """Return the paths that a manifest lists, or None if it is damaged."""
    try:
        return zstd.decompress(content).decode().splitlines() or None
    except zstd.ZstdError, UnicodeError:
        return None
