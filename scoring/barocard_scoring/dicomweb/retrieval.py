"""The steps that fetch a study's images, for the service and for the rows of a table."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from barocard_scoring.dicomweb.client import Download, open_study
from barocard_scoring.dicomweb.types import PacsConfig, SeriesRetrieval, StudyQuery
from barocard_scoring.images.file_loading import ImageFile

type JobRunner = Callable[..., Awaitable[Any]]
"""Takes `function, bodies, *arguments`, and returns `function(iter(bodies), *arguments)`."""


async def fetch_study[R](
    config: PacsConfig,
    query: StudyQuery,
    process_files: Callable[[list[ImageFile]], R],
    run_job: JobRunner,
    reserve_bytes: Callable[[int], None] = lambda _: None,
) -> R:
    """Return `process_files` of the files that an upload of the whole study would use.

    Parameters
    ----------
    config, query
        The PACS, and the study in it.
    process_files
        Runs in the last job.
    run_job
        Runs all parsing, possibly in another process. This coroutine only moves bytes.
    reserve_bytes
        Called with the total size of the bodies in memory as it grows. It may raise to stop.

    Raises
    ------
    ImageError
        If the PACS lacks the study, or the study is unsuitable.
    PacsError
        If the PACS fails.
    """
    async with open_study(config, query.study_uid, reserve_bytes) as study:
        listings = await study.search_series()
        download = Download()
        await study.fetch_metadata(listings, download)
        selection = await run_job(_select, download.bodies, download.content_types, listings, query)
        if selection.needs_headers:
            await study.fetch_instances(selection.retrievals, download)
            selection = await run_job(
                _select, download.bodies, download.content_types, listings, query
            )

        download = Download()
        await study.fetch_instances(selection.retrievals, download)

    result: R = await run_job(
        _process, download.bodies, download.content_types, selection.retrievals, process_files
    )
    return result


def fetch_study_files(config: PacsConfig, query: StudyQuery) -> list[ImageFile]:
    """Run `fetch_study` in this process, and return the files."""
    coroutine = fetch_study(config, query, lambda files: files, _run_in_process)
    # The calling thread may already run an event loop, as it does in a notebook.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


async def _run_in_process(
    function: Callable[..., Any], bodies: Sequence[bytearray], *arguments: Any
) -> Any:
    return function(map(bytes, bodies), *arguments)


# The imports of the two jobs are local, so that the service's worker loads no pydicom.


def _select(*arguments: Any) -> Any:
    from barocard_scoring.dicomweb.parsing import select_instances

    return select_instances(*arguments)


def _process[R](
    bodies: Iterator[bytes],
    content_types: Sequence[str],
    retrievals: Sequence[SeriesRetrieval],
    process_files: Callable[[list[ImageFile]], R],
) -> R:
    from barocard_scoring.dicomweb.parsing import extract_files

    return process_files(extract_files(bodies, content_types, retrievals))
