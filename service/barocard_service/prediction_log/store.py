"""Open the directory or bucket of a prediction log."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from barocard_registry.errors import StoreError
from barocard_registry.object_store import ObjectStore, open_user_store
from barocard_service.prediction_log.layout import ROOT_PREFIX

_DESCRIPTION = "prediction log"
_PROBE_KEY = ".write-test"


def open_store(location: str | Path) -> ObjectStore:
    """Open a log. No write creates its directory, so none goes beneath an unmounted volume."""
    return ObjectStore(_get_root(location), _DESCRIPTION, can_create=False)


def create_store(location: str) -> ObjectStore:
    """Open a log for a server that starts. Create its directory, and check that it is writable.

    Raises
    ------
    StoreError
        If the directory cannot be written, or the volume that last held it is not mounted.
    """
    store = open_store(location)
    if store.is_remote:  # S3 may be down for a moment, which must not keep a server from starting
        return store

    root = Path(store.location)
    mount_records = open_user_store("log-mounts")
    record_key = sha256(bytes(root)).hexdigest()[:32]
    last_mount_point = None
    with suppress(StoreError):
        last_mount_point = mount_records and mount_records.read(record_key)
    if last_mount_point and not root.exists() and last_mount_point not in _list_mount_points(root):
        raise StoreError(
            f"the prediction log {location} was on a volume at "
            f"{last_mount_point.decode(errors='replace')}, which is not mounted: mount it, or "
            f"create the directory {root} to start a new log"
        )

    ObjectStore(root, _DESCRIPTION).put(_PROBE_KEY, b"")
    store.delete(_PROBE_KEY)
    if mount_records:
        with suppress(StoreError):  # the data directory is read-only in a pod
            mount_records.put(record_key, _list_mount_points(root)[0])
    return store


def _get_root(location: str | Path) -> str:
    return f"{str(location).rstrip('/')}/{ROOT_PREFIX}"


def _list_mount_points(path: Path) -> list[bytes]:
    """List the mount points at and above `path`, the nearest first."""
    return [bytes(parent) for parent in (path, *path.parents) if parent.is_mount()]
