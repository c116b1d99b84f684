"""The HTTP requests for one study. Only search results are parsed here.

Each URL is built from the base URL and validated UIDs. A URL in a response is never requested.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
import msgspec

from barocard_scoring.dicomweb.types import (
    BodyInfo,
    PacsConfig,
    SeriesListing,
    SeriesRetrieval,
    StudyNotFoundError,
    is_uid,
)
from barocard_scoring.errors import ImageError, PacsError, PacsTimeoutError

MAX_SERIES = 500
MAX_SEARCH_BYTES = 2 * 2**20  # of one page
MAX_DOWNLOAD_BYTES = 256 * 2**20  # of a study's metadata, and of the selected instances

DICOM_JSON = "application/dicom+json"
# With any transfer syntax accepted, the PACS sends the stored files without transcoding them.
DICOM_MULTIPART = 'multipart/related; type="application/dicom"; transfer-syntax=*'

_MORE_RESULTS_WARNING = re.compile(r"299 .*additional results")  # PS3.18, 8.3.4.4.1
_NO_MATCH_STATUSES = HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.GONE


class Download(NamedTuple):
    """Response bodies, end to end in one buffer."""

    content: bytearray
    bodies: list[BodyInfo]


class _Attribute(msgspec.Struct):
    values: list[str | int | None] = msgspec.field(default_factory=list, name="Value")


class _SeriesMatch(msgspec.Struct):
    uid: _Attribute = msgspec.field(name="0020000E")
    instance_count: _Attribute = msgspec.field(default_factory=_Attribute, name="00201209")


class _SearchPage(NamedTuple):
    listings: list[SeriesListing]
    has_more_results: bool


@asynccontextmanager
async def open_study(
    config: PacsConfig, study_uid: str, reserve_bytes: Callable[[int], None] = lambda _: None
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
            yield StudyClient(session, f"{config.base_url}/studies/{study_uid}", reserve_bytes)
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
        self, session: aiohttp.ClientSession, study_url: str, reserve_bytes: Callable[[int], None]
    ) -> None:
        self._session = session
        self._series_url = f"{study_url}/series"
        self._reserve_bytes = reserve_bytes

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

    async def fetch_metadata(self, listings: Sequence[SeriesListing]) -> Download:
        """Return one body for each of `listings`."""
        paths = [f"{listing.uid}/metadata" for listing in listings]
        return await self._download(paths, DICOM_JSON)

    async def fetch_instances(self, retrievals: Sequence[SeriesRetrieval]) -> Download:
        """Download `retrievals`, with one request for a series that is needed whole."""
        paths = []
        for series_uid, instance_uids, is_whole_series in retrievals:
            if is_whole_series:
                paths.append(series_uid)
            else:
                paths += [f"{series_uid}/instances/{uid}" for uid in instance_uids]
        return await self._download(paths, DICOM_MULTIPART)

    async def _search_page(self, offset: int) -> _SearchPage:
        url = f"{self._series_url}?offset={offset}" if offset else self._series_url
        content = bytearray()
        async with self._get(url, DICOM_JSON) as response:
            if response.status in _NO_MATCH_STATUSES:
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

    async def _download(self, paths: Iterable[str], media_type: str) -> Download:
        content, bodies = bytearray(), []
        for path in paths:
            start = len(content)
            async with self._get(f"{self._series_url}/{path}", media_type) as response:
                _check_status(response.status)
                async for chunk in response.content.iter_any():
                    _check_size(len(content) + len(chunk), MAX_DOWNLOAD_BYTES)
                    self._reserve_bytes(len(content) + len(chunk))
                    content += chunk
            bodies.append(BodyInfo(len(content) - start, response.headers.get("Content-Type", "")))
        return Download(content, bodies)

    @asynccontextmanager
    async def _get(self, url: str, media_type: str) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Accept": media_type}
        async with self._session.get(url, headers=headers, allow_redirects=False) as response:
            yield response


def _parse_search_results(content: bytearray) -> list[SeriesListing]:
    try:
        matches = msgspec.json.decode(content, type=list[_SeriesMatch])
        listings = [
            SeriesListing(
                str(match.uid.values[0]), int(next(iter(match.instance_count.values), 0) or 0)
            )
            for match in matches
        ]
    except ValueError, IndexError, RecursionError, msgspec.DecodeError:
        raise PacsError("the PACS sent search results that are not valid DICOM JSON") from None
    if not all(is_uid(listing.uid) for listing in listings):
        raise PacsError("the PACS sent an invalid series UID")
    return listings


def _check_status(status: int) -> None:
    if status == HTTPStatus.OK:
        return
    if status == HTTPStatus.PARTIAL_CONTENT:
        raise PacsError("the PACS sent only part of a series (status 206)")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise PacsError(f"the PACS denied access (status {status}): check the DICOMweb token")
    if 300 <= status < 400:
        raise PacsError(f"the PACS sent a redirect (status {status}), which is never followed")
    raise PacsError(f"the PACS responded with status {status}")


def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise PacsError(f"the PACS sent more than the limit of {max_bytes >> 20} MiB")
