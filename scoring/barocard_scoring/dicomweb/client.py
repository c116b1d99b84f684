"""The HTTP requests for one study. Only search results are parsed here.

Each URL is built from the base URL and validated UIDs. A URL in a response is never requested.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from http import HTTPStatus
from time import time
from typing import NamedTuple

import aiohttp
import msgspec

from barocard_scoring.dicomweb.types import (
    PADDING,
    URL_VARIABLE,
    PacsConfig,
    SeriesListing,
    SeriesRetrieval,
    StudyNotFoundError,
    is_uid,
    is_url_segment,
)
from barocard_scoring.errors import ImageError, PacsError, PacsTimeoutError

MAX_SERIES = 500
MAX_SEARCH_BYTES = 2 * 2**20  # of one page
MAX_DOWNLOAD_BYTES = 256 * 2**20  # of a study's metadata, and of the selected instances
MAX_RETRIES = 3  # of each request
FIRST_RETRY_DELAY_SECONDS = 0.5  # without Retry-After; it doubles with each retry

DICOM_JSON = "application/dicom+json"
# With any transfer syntax accepted, the PACS sends the stored files without transcoding them.
DICOM_MULTIPART = 'multipart/related; type="application/dicom"; transfer-syntax=*'
DICOM_FILE = "application/dicom; transfer-syntax=*"

_MORE_RESULTS_WARNING = re.compile(r"299 .*additional results")  # PS3.18, 8.3.4.4.1
_NOT_FOUND_STATUSES = HTTPStatus.NOT_FOUND, HTTPStatus.GONE
_BUSY_STATUSES = HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE
# How servers and gateways refuse a route or a media type that they lack.
_UNSUPPORTED_STATUSES = 400, 403, 404, 405, 406, 415, 501
_WRONG_URL_MESSAGE = f"the server does not respond as DICOMweb: check {URL_VARIABLE}"


@dataclass
class Download:
    """The response bodies that are in memory at once."""

    bodies: list[bytearray] = field(default_factory=list)
    content_types: list[str] = field(default_factory=list)
    byte_count: int = 0


class _Route(Enum):
    """A multipart retrieval. AWS HealthImaging documents neither, and sends single files."""

    SERIES = auto()
    INSTANCE = auto()


class _UnsupportedRequestError(PacsError):
    """The PACS responded with one of `_UNSUPPORTED_STATUSES`."""


class _Attribute(msgspec.Struct):
    values: list[str | int | None] = msgspec.field(default_factory=list, name="Value")

    @property
    def text(self) -> str:
        return str(next(iter(self.values), None) or "").strip(PADDING)


class _SeriesMatch(msgspec.Struct):
    uid: _Attribute = msgspec.field(name="0020000E")
    instance_count: _Attribute = msgspec.field(default_factory=_Attribute, name="00201209")


class _SearchPage(NamedTuple):
    listings: list[SeriesListing]
    has_more_results: bool


@asynccontextmanager
async def open_study(
    config: PacsConfig, study_uid: str, reserve_bytes: Callable[[int], None]
) -> AsyncIterator[StudyClient]:
    """Yield a client for one study. The block must end within `config.study_timeout_seconds`.

    `reserve_bytes` is called with the size of a download as it grows, and may raise to stop it.
    """
    if not is_uid(study_uid):
        raise ImageError("has a study UID that is not digits and periods, 64 characters at most")

    session = aiohttp.ClientSession(
        headers={"Accept-Encoding": "identity"} | config.read_auth_headers(),
        timeout=aiohttp.ClientTimeout(
            connect=config.timeout_seconds, sock_read=config.timeout_seconds
        ),
        auto_decompress=False,
    )
    try:
        async with session, asyncio.timeout(config.study_timeout_seconds):
            yield StudyClient(session, config, study_uid, reserve_bytes)
    except TimeoutError:
        raise PacsTimeoutError(
            f"the PACS must send a study within {config.study_timeout_seconds:g} seconds, and "
            f"with no pause over {config.timeout_seconds:g} seconds"
        ) from None
    # aiohttp's messages quote the URL, which holds the UID.
    except aiohttp.ClientSSLError:
        raise PacsError("the TLS handshake with the PACS failed: check its certificate") from None
    except aiohttp.ClientConnectorError:
        raise PacsError("the PACS cannot be reached") from None
    except aiohttp.ClientError:
        raise PacsError("the PACS sent a truncated or invalid HTTP response") from None


class StudyClient:
    """The QIDO-RS and WADO-RS requests for one study."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        config: PacsConfig,
        study_uid: str,
        reserve_bytes: Callable[[int], None],
    ) -> None:
        self._session = session
        self._config = config
        self._study_uid = study_uid
        self._series_url = f"{config.base_url}/studies/{study_uid}/series"
        self._reserve_bytes = reserve_bytes
        self._unsupported_routes: set[_Route] = set()

    async def search_series(self) -> list[SeriesListing]:
        """List the study's series, or raise `StudyNotFoundError`.

        Some servers page without the standard's Warning, so this continues until no series is new.
        """
        listings: dict[str, SeriesListing] = {}
        offset, expects_more_results = 0, False
        while True:
            page = await self._search_page(offset)
            previous_count = len(listings)
            listings |= {listing.uid: listing for listing in page.listings}
            if len(listings) == previous_count:
                break
            if len(listings) > MAX_SERIES:
                raise ImageError(f"is a study with more than the limit of {MAX_SERIES} series")
            offset += len(page.listings)
            expects_more_results = page.has_more_results

        if expects_more_results:
            raise PacsError("the PACS reported more series than it listed")
        if not listings:
            raise StudyNotFoundError("names a study that the PACS does not have")
        return list(listings.values())

    async def fetch_metadata(self, listings: Sequence[SeriesListing], download: Download) -> None:
        """Add one body to `download` for each of `listings`."""
        for listing in listings:
            await self._fetch_body(f"{listing.uid}/metadata", DICOM_JSON, download)

    async def fetch_instances(
        self, retrievals: Sequence[SeriesRetrieval], download: Download
    ) -> None:
        """Add `retrievals` to `download`. A route that the PACS refuses is not tried again."""
        for series_uid, instance_uids, is_whole_series in retrievals:
            if is_whole_series and await self._try_route(_Route.SERIES, series_uid, download):
                continue
            for instance_uid in instance_uids:
                path = f"{series_uid}/instances/{instance_uid}"
                if not await self._try_route(_Route.INSTANCE, path, download):
                    await self._fetch_body(path, DICOM_FILE, download)

    async def _try_route(self, route: _Route, path: str, download: Download) -> bool:
        if route not in self._unsupported_routes:
            with suppress(_UnsupportedRequestError):
                await self._fetch_body(path, DICOM_MULTIPART, download)
                return True
        self._unsupported_routes.add(route)
        return False

    async def _search_page(self, offset: int) -> _SearchPage:
        url = f"{self._series_url}?offset={offset}" if offset else self._series_url
        content = bytearray()
        async with await self._get(url, DICOM_JSON) as response:
            if response.status in _NOT_FOUND_STATUSES and not offset:
                await self._check_base_url(response)
            if response.status in (HTTPStatus.NO_CONTENT, *_NOT_FOUND_STATUSES):
                return _SearchPage([], False)
            is_partial = response.status == HTTPStatus.PARTIAL_CONTENT
            if not is_partial:
                _check_status(response.status)
            async for chunk in response.content.iter_any():
                content += chunk
                _check_size(len(content), MAX_SEARCH_BYTES)

        warnings = " ".join(response.headers.getall("Warning", ()))
        has_more_results = is_partial or bool(_MORE_RESULTS_WARNING.search(warnings))
        return _SearchPage(_parse_search_results(content), has_more_results)

    async def _check_base_url(self, not_found_response: aiohttp.ClientResponse) -> None:
        """Tell a wrong base URL from an unknown study, for which some servers also send 404.

        The search for studies exists whether or not it has a match.
        """
        if not_found_response.content_type == "text/html":
            raise PacsError(_WRONG_URL_MESSAGE)
        url = f"{self._config.base_url}/studies?StudyInstanceUID={self._study_uid}"
        async with await self._get(url, DICOM_JSON) as response:
            if response.status in _NOT_FOUND_STATUSES:
                raise PacsError(_WRONG_URL_MESSAGE)

    async def _fetch_body(self, path: str, media_type: str, download: Download) -> None:
        body = bytearray()
        async with await self._get(f"{self._series_url}/{path}", media_type) as response:
            _check_status(response.status)
            async for chunk in response.content.iter_any():
                download.byte_count += len(chunk)
                _check_size(download.byte_count, MAX_DOWNLOAD_BYTES)
                self._reserve_bytes(download.byte_count)
                body += chunk
        download.bodies.append(body)
        download.content_types.append(response.headers.get("Content-Type", ""))

    async def _get(self, url: str, media_type: str) -> aiohttp.ClientResponse:
        """Send a request, and again while the PACS is busy. The caller releases the response."""
        headers = {"Accept": media_type}
        for retry_count in range(MAX_RETRIES + 1):
            response = await self._session.get(url, headers=headers, allow_redirects=False)
            if response.status not in _BUSY_STATUSES:
                return response
            response.release()
            delay_seconds = _compute_retry_delay(response.headers.get("Retry-After"), retry_count)
            if retry_count == MAX_RETRIES or delay_seconds > self._config.timeout_seconds:
                break
            await asyncio.sleep(delay_seconds)
        raise PacsError(f"the PACS is busy (status {response.status}): try again later")


def _compute_retry_delay(retry_after: str | None, retry_count: int) -> float:
    """Return seconds. The header `retry_after` has seconds or a date (RFC 9110, 10.2.3)."""
    with suppress(ValueError, OverflowError):
        if retry_after and retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after or "").timestamp() - time()
    return FIRST_RETRY_DELAY_SECONDS * 2.0**retry_count


def _parse_search_results(content: bytearray) -> list[SeriesListing]:
    try:
        matches = msgspec.json.decode(content, type=list[_SeriesMatch])
    except ValueError, RecursionError, msgspec.DecodeError:
        raise PacsError(
            f"the PACS sent search results that are not valid DICOM JSON: check {URL_VARIABLE}"
        ) from None
    if not all(is_url_segment(match.uid.text) for match in matches):
        raise PacsError("the PACS sent an invalid series UID")
    return [SeriesListing(match.uid.text, _parse_count(match.instance_count)) for match in matches]


def _parse_count(attribute: _Attribute) -> int:
    with suppress(ValueError):
        return int(attribute.text)
    return 0


def _check_status(status: int) -> None:
    if status == HTTPStatus.OK:
        return
    message = f"the PACS responded with status {status}"
    if status == HTTPStatus.PARTIAL_CONTENT:
        message = "the PACS sent only part of a series (status 206)"
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        message = f"the PACS denied access (status {status}): check the DICOMweb token"
    elif 300 <= status < 400:
        message = f"the PACS sent a redirect (status {status}), which is never followed"
    raise (_UnsupportedRequestError if status in _UNSUPPORTED_STATUSES else PacsError)(message)


def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise PacsError(f"the PACS sent more than the limit of {max_bytes >> 20} MiB")
