"""Atomic operations on objects in a local directory or an S3 bucket."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import LocalStore, S3Store

from barocard_registry.errors import RegistryError, StoreError

READ_TIMEOUT = timedelta(seconds=10)
DOWNLOAD_TIMEOUT = timedelta(hours=1)
MIN_UPLOAD_BYTES_PER_SECOND = 62_500  # 0.5 Mbit/s
SMALL_UPLOAD_BYTES = 64 * 2**10

# With none of these set, obstore would query the EC2 metadata service on any machine.
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class ObjectStore:
    """A key-value store in a directory or in S3. Every failed operation raises StoreError.

    A key is a relative path, and a prefix is one or more whole segments of it.

    Parameters
    ----------
    location : str or Path
        `s3://BUCKET/PREFIX`, or a directory, which the first write creates.
    description : str, default="registry"
        What the store holds, for error messages.
    """

    def __init__(self, location: str | Path, description: str = "registry") -> None:
        is_url = "://" in str(location)
        self._directory = None if is_url else Path(location).expanduser().resolve()
        self.location = str(self._directory or location)
        self._description = description
        self._client: S3Store | None = None
        self._has_existed = is_url

        if self._directory and self._directory.exists() and not self._directory.is_dir():
            raise RegistryError(f"the {description} {self._directory} is a file, not a directory")
        if is_url and not re.fullmatch(r"s3://[\w.-]+(/.*)?", self.location):
            raise RegistryError(f"the {description} must be a directory or s3://BUCKET/PREFIX")

    @property
    def is_remote(self) -> bool:
        """Whether the store is in S3."""
        return self._directory is None

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""
        if not self._is_created():
            return None
        with self._open() as store:
            try:
                return bytes(store.get(key).bytes())
            except FileNotFoundError:
                return None

    def write(self, key: str, content: bytes) -> None:
        """Create or overwrite `key`. A write that reports a failure is read back."""
        try:
            with self._open(upload_size=len(content)) as store:
                store.put(key, content, use_multipart=False)  # a killed upload leaves no parts
                self._fsync(key)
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

    def delete(self, key: str) -> None:
        """Delete `key`, if it exists."""
        if self._is_created():
            with self._open() as store, suppress(FileNotFoundError):
                store.delete(key)

    def list_keys(self, prefix: str, after: str | None = None) -> list[str]:
        """List the keys under `prefix` in sorted order, starting after the key `after`."""
        if not self._is_created():
            return []
        with self._open() as store:
            return sorted(entry["path"] for entry in store.list(prefix, offset=after).collect())

    def list_prefixes(self, prefix: str) -> list[str]:
        """List the path segments directly under `prefix`."""
        if not self._is_created():
            return []
        with self._open() as store:
            paths = store.list_with_delimiter(prefix)["common_prefixes"]
        return [path.removeprefix(f"{prefix}/") for path in paths]

    def _is_created(self) -> bool:
        """A directory that has never existed is an empty store. One that vanished is an outage."""
        self._has_existed = self._has_existed or Path(self.location).exists()
        return self._has_existed

    def _put_if_absent(self, key: str, content: bytes) -> bool:
        with self._open(upload_size=len(content)) as store:
            try:
                store.put(key, content, mode="create")
            except AlreadyExistsError, PreconditionError:
                return False
            self._fsync(key)
        return True

    def _read_back(self, key: str) -> bytes | None:
        try:
            return self.read(key)
        except StoreError as error:
            raise StoreError(
                f"{error}. The write of {key} may have succeeded: check that before you retry"
            ) from None

    def _fsync(self, key: str) -> None:
        """Flush a local file and its directories, which obstore leaves in the page cache."""
        if not self._directory or os.name != "posix":
            return
        for path in (Path(key), *Path(key).parents):
            descriptor = os.open(self._directory / path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def _open(self, upload_size: int | None = None) -> Iterator[LocalStore | S3Store]:
        """Yield a client, and convert its errors. `upload_size` is in bytes, for a write."""
        try:
            if self._directory:
                yield LocalStore(self._directory, mkdir=upload_size is not None)
            elif upload_size and upload_size > SMALL_UPLOAD_BYTES:
                # The read timeout runs until the response starts, so it covers the whole upload.
                upload_time = timedelta(seconds=upload_size // MIN_UPLOAD_BYTES_PER_SECOND)
                yield self._make_s3_client(upload_time)
            else:
                self._client = self._client or self._make_s3_client()
                yield self._client
        except (BaseError, OSError) as error:
            reason = _summarize_error(error)
            raise StoreError(
                f"cannot use the {self._description} {self.location}: {reason}"
            ) from None

    def _make_s3_client(self, upload_time: timedelta = timedelta()) -> S3Store:
        if not any(map(os.environ.get, _CREDENTIAL_VARIABLES)):
            raise StoreError(
                f"{self.location} needs credentials: set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or for an EC2 role, AWS_METADATA_ENDPOINT"
            )
        endpoints = [os.environ.get(name, "") for name in _ENDPOINT_VARIABLES]
        return S3Store.from_url(
            self.location,
            retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=15)},
            client_options={
                "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
                "read_timeout": READ_TIMEOUT + upload_time,
                "timeout": DOWNLOAD_TIMEOUT + upload_time,
            },
        )


def _summarize_error(error: Exception) -> str:
    """Reduce an obstore error to one line, without its Rust debug dump or S3's XML."""
    message = str(error).partition("\n\nDebug")[0]
    message = re.sub(r"<\?xml.*?<Message>(.*?)</Message>.*", r"\1", message, flags=re.DOTALL)
    return " ".join(message.split())
