"""Atomic operations on objects in a local directory or an S3 bucket."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import BaseError
from platformdirs import user_data_path

from barocard_registry.directory_backend import DirectoryBackend
from barocard_registry.errors import RegistryError, StoreError
from barocard_registry.s3_backend import S3Backend


class ObjectStore:
    """A key-value store in a directory or in S3. Every failed operation raises StoreError.

    A key is a relative path, and a prefix is zero or more whole segments of it.

    Parameters
    ----------
    location : str or Path
        `s3://BUCKET/PREFIX`, or a directory.
    description : str, default="registry"
        What the store holds, for error messages.
    can_create : bool, default=True
        Whether a write creates the directory. If not, a missing directory is an outage.
    """

    def __init__(
        self, location: str | Path, description: str = "registry", *, can_create: bool = True
    ) -> None:
        self._description = description
        self._backend: DirectoryBackend | S3Backend
        self.is_remote = "://" in str(location)
        if self.is_remote:
            self.location = str(location)
            if not re.fullmatch(r"s3://[\w.-]+(/.*)?", self.location):
                raise RegistryError(f"the {description} must be a directory or s3://BUCKET/PREFIX")
            self._backend = S3Backend(self.location)
        else:
            directory = Path(location).expanduser().resolve()
            self.location = str(directory)
            if directory.exists() and not directory.is_dir():
                raise RegistryError(f"the {description} {directory} is a file, not a directory")
            self._backend = DirectoryBackend(directory, can_create)

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""
        with self._open() as backend:
            return backend.read(key)

    def put(self, key: str, content: bytes) -> None:
        """Create or overwrite `key` durably. After an error, it may or may not have changed."""
        with self._open() as backend:
            backend.put(key, content)

    def write(self, key: str, content: bytes) -> None:
        """Create or overwrite `key`. A write that reports a failure is read back."""
        try:
            self.put(key, content)
        except StoreError:
            with suppress(StoreError):
                if self.read(key) == content:
                    return
            raise

    def create(self, key: str, content: bytes) -> bool:
        """Create `key` unless it exists, and return whether it now holds `content`.

        Of concurrent writers with distinct contents, exactly one gets True. A write may succeed
        although its response is lost, so the key is read back after any failure.
        """
        error = None
        # A request that timed out may still arrive. A second attempt settles it: only one can win.
        for _ in range(2):
            try:
                if self._put_if_absent(key, content):
                    return True
                error = None
            except StoreError as put_error:
                error = put_error

            stored_content = self._read_back(key)
            if stored_content is not None:
                return stored_content == content
        if error:
            raise error
        return False  # S3 also reports a conflict with a write that is still in progress

    def replace(self, key: str, old_content: bytes, new_content: bytes) -> bool:
        """Compare and swap: overwrite `key`, or return False if it does not hold `old_content`."""
        with self._open() as backend:
            return backend.replace(key, old_content, new_content)

    def delete(self, key: str) -> None:
        """Delete `key`, if it exists."""
        with self._open() as backend:
            backend.delete(key)

    def delete_temporary_files(self, prefix: str) -> None:
        """Delete what interrupted writes left under `prefix`, which no listing shows."""
        with self._open() as backend:
            backend.delete_temporary_files(prefix)

    def list_keys(self, prefix: str, after: str | None = None) -> list[str]:
        """List the keys under `prefix` in sorted order, starting after the key `after`."""
        with self._open() as backend:
            return sorted(backend.list_keys(prefix, after))

    def list_prefixes(self, prefix: str) -> list[str]:
        """List the path segments directly under `prefix`, in sorted order."""
        with self._open() as backend:
            return sorted(backend.list_prefixes(prefix))

    def read_change_token(self, prefix: str) -> object:
        """Return a value that changes after a write directly under `prefix`.

        It is only a hint: a directory's may miss a second write within one tick of its clock.
        """
        with self._open() as backend:
            return backend.read_change_token(prefix)

    def _put_if_absent(self, key: str, content: bytes) -> bool:
        with self._open() as backend:
            return backend.put_if_absent(key, content)

    def _read_back(self, key: str) -> bytes | None:
        try:
            return self.read(key)
        except StoreError as error:
            raise StoreError(
                f"{error}. The write of {key} may have succeeded: check that before you retry"
            ) from None

    @contextmanager
    def _open(self) -> Iterator[DirectoryBackend | S3Backend]:
        """Yield the backend, and convert its errors."""
        try:
            yield self._backend
        except (BaseError, OSError) as error:
            reason = _summarize_error(error)
            raise StoreError(
                f"cannot use the {self._description} {self.location}: {reason}"
            ) from None


def open_user_store(name: str) -> ObjectStore | None:
    """Open `barocard/NAME` in the user's data directory, or return None if the user has none."""
    try:
        return ObjectStore(user_data_path("barocard", appauthor=False) / name)
    except RegistryError, RuntimeError:  # a container's user may have no home directory
        return None


def _summarize_error(error: Exception) -> str:
    """Reduce an error to one line, without obstore's Rust debug dump or S3's XML."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    message = str(error).partition("\n\nDebug")[0]
    message = re.sub(r"<\?xml.*?<Message>(.*?)</Message>.*", r"\1", message, flags=re.DOTALL)
    return " ".join(message.split())
