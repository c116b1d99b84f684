"""The operations of an `ObjectStore` on an S3 bucket."""

import os
from contextlib import suppress
from datetime import timedelta
from functools import cached_property

from obstore.exceptions import AlreadyExistsError, PreconditionError
from obstore.store import S3Store

from barocard_registry.errors import StoreError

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


class S3Backend:
    """The objects under `s3://BUCKET/PREFIX`. Failures raise obstore's errors."""

    def __init__(self, url: str) -> None:
        self._url = url

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""
        try:
            return bytes(self._client.get(key).bytes())
        except FileNotFoundError:
            return None

    def put(self, key: str, content: bytes) -> None:
        """Create or overwrite `key`, in one request, so that a killed upload leaves no parts."""
        self._get_upload_client(content).put(key, content, use_multipart=False)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        """Create `key`, or return False if it exists."""
        try:
            self._get_upload_client(content).put(key, content, mode="create")
        except AlreadyExistsError, PreconditionError:
            return False
        return True

    def replace(self, key: str, old_content: bytes, new_content: bytes) -> bool:
        """Overwrite `key`, or return False if it does not hold `old_content`."""
        try:
            response = self._client.get(key)
            e_tag = response.meta["e_tag"]
            if bytes(response.bytes()) != old_content:
                return False
            self._get_upload_client(new_content).put(key, new_content, mode={"e_tag": e_tag})
        except FileNotFoundError, PreconditionError:
            return False
        return True

    def delete(self, key: str) -> None:
        """Delete `key`, if it exists."""
        with suppress(FileNotFoundError):
            self._client.delete(key)

    def delete_temporary_files(self, prefix: str) -> None:
        """Do nothing, since an interrupted upload leaves nothing."""

    def list_keys(self, prefix: str, after: str | None) -> list[str]:
        """List the keys under `prefix` that sort after `after`."""
        return [entry["path"] for entry in self._client.list(prefix, offset=after).collect()]

    def list_prefixes(self, prefix: str) -> list[str]:
        """List the path segments directly under `prefix`."""
        paths = self._client.list_with_delimiter(prefix)["common_prefixes"]
        return [path.removeprefix(f"{prefix}/") for path in paths]

    def read_change_token(self, prefix: str) -> object:
        """Return the ETags under `prefix`, which takes one request for each 1,000 keys."""
        return [entry["e_tag"] for entry in self._client.list(prefix).collect()]

    @cached_property
    def _client(self) -> S3Store:
        return self._make_client(upload_time=timedelta())

    def _get_upload_client(self, content: bytes) -> S3Store:
        """The read timeout runs until the response starts, so it must cover a large upload."""
        if len(content) <= SMALL_UPLOAD_BYTES:
            return self._client
        return self._make_client(timedelta(seconds=len(content) // MIN_UPLOAD_BYTES_PER_SECOND))

    def _make_client(self, upload_time: timedelta) -> S3Store:
        if not any(map(os.environ.get, _CREDENTIAL_VARIABLES)):
            raise StoreError(
                f"{self._url} needs credentials: set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or for an EC2 role, AWS_METADATA_ENDPOINT"
            )
        endpoints = [os.environ.get(name, "") for name in _ENDPOINT_VARIABLES]
        return S3Store.from_url(
            self._url,
            retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=15)},
            client_options={
                "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
                "read_timeout": READ_TIMEOUT + upload_time,
                "timeout": DOWNLOAD_TIMEOUT + upload_time,
            },
        )
