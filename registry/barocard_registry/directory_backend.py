"""The operations of an `ObjectStore` on a directory. A write is on the disk when it returns."""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

MAX_DURABLE_DIRECTORY_COUNT = 1000

_LOCK_NAME = ".lock"
_TEMPORARY_KEY_PATTERN = re.compile(r".*#[0-9]+")


class DirectoryBackend:
    """Each object is a file. Failures raise `OSError`.

    A root that has never existed is an empty store, which the first write creates if `can_create`
    is true. A root that has vanished, as when its volume is unmounted, is an outage.
    """

    def __init__(self, root: Path, can_create: bool) -> None:
        self._root = root
        self._can_create = can_create
        self._has_existed = not can_create
        self._durable_directories: set[Path] = set()

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""
        try:
            # Building a `Path` takes longer than reading a small file.
            with open(f"{self._root}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
                content = file.read()
        except FileNotFoundError:
            self._check_root()
            return None
        self._has_existed = True
        return content

    def put(self, key: str, content: bytes) -> None:
        """Create or overwrite `key`."""
        self._write_atomically(self._root / key, content, os.replace)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        """Create `key`, or return False if it exists."""
        try:
            self._write_atomically(self._root / key, content, os.link)
        except FileExistsError:
            return False
        return True

    def replace(self, key: str, old_content: bytes, new_content: bytes) -> bool:
        """Overwrite `key`, or return False if it does not hold `old_content`."""
        import fcntl  # Windows lacks it, and needs only the other methods

        with (self._root / _LOCK_NAME).open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if self.read(key) != old_content:
                return False
            self.put(key, new_content)
        return True

    def delete(self, key: str) -> None:
        """Delete `key`, if it exists."""
        self._check_root()
        (self._root / key).unlink(missing_ok=True)

    def delete_temporary_files(self, prefix: str) -> None:
        """Delete what killed writers left under `prefix`. A running writer repeats its write."""
        for key in filter(_TEMPORARY_KEY_PATTERN.fullmatch, self._walk(prefix)):
            (self._root / key).unlink(missing_ok=True)

    def list_keys(self, prefix: str, after: str | None) -> list[str]:
        """List the keys under `prefix` that sort after `after`."""
        keys = (key for key in self._walk(prefix) if not _TEMPORARY_KEY_PATTERN.fullmatch(key))
        return [key for key in keys if key > (after or "")]

    def list_prefixes(self, prefix: str) -> list[str]:
        """List the directories directly under `prefix`."""
        return [entry.name for entry in self._scan(prefix) if entry.is_dir()]

    def read_change_token(self, prefix: str) -> object:
        """Return the directory's modification time, which each write's rename changes."""
        try:
            return (self._root / prefix).stat().st_mtime_ns
        except FileNotFoundError:
            return None

    def _check_root(self) -> None:
        if self._has_existed:
            self._root.stat()
        else:
            self._has_existed = self._root.exists()

    def _scan(self, prefix: str) -> list[os.DirEntry[str]]:
        self._check_root()
        try:
            return list(os.scandir(f"{self._root}/{prefix}"))
        except FileNotFoundError:
            return []

    def _walk(self, prefix: str) -> Iterator[str]:
        for entry in self._scan(prefix):
            key = f"{prefix}/{entry.name}".removeprefix("/")
            yield from self._walk(key) if entry.is_dir() else [key]

    def _write_atomically(
        self, path: Path, content: bytes, publish: Callable[[Path, Path], None]
    ) -> None:
        """Flush a temporary file before `publish` names it, so that no crash truncates `path`."""
        while True:
            temporary_path = Path(f"{path}#{secrets.randbits(64)}")
            self._prepare_directory(path.parent)
            try:
                with temporary_path.open("xb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                publish(temporary_path, path)
            except FileNotFoundError:  # the directory or the temporary file was deleted
                self._durable_directories.discard(path.parent)
                continue
            finally:
                temporary_path.unlink(missing_ok=True)
            _flush_directory(path.parent)
            return

    def _prepare_directory(self, directory: Path) -> None:
        """Create `directory` and flush its entry, which another writer may not have done yet."""
        if directory in self._durable_directories:
            return
        if self._can_create:
            missing_paths = [p for p in (self._root, *self._root.parents) if not p.exists()]
            self._root.mkdir(parents=True, exist_ok=True)
            for path in missing_paths:
                _flush_directory(path.parent)
        self._root.stat()

        parent = self._root
        for name in directory.relative_to(self._root).parts:
            with suppress(FileExistsError):
                (parent / name).mkdir()
            _flush_directory(parent)
            parent /= name
        directory.stat()
        if len(self._durable_directories) >= MAX_DURABLE_DIRECTORY_COUNT:
            self._durable_directories.clear()
        self._durable_directories.add(directory)


def _flush_directory(directory: Path) -> None:
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
