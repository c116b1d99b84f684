"""Retrieve a study in the calling process, as the rows of a table do."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from barocard_scoring.dicomweb.client import open_study
from barocard_scoring.dicomweb.parsing import extract_files, select_instances
from barocard_scoring.dicomweb.types import PacsConfig, StudyQuery
from barocard_scoring.images.file_loading import ImageFile


def fetch_study_files(config: PacsConfig, query: StudyQuery) -> list[ImageFile]:
    """Return the files of the selected stack or still image, in memory.

    Raises
    ------
    ImageError
        If the PACS lacks the study, or the study is unsuitable.
    PacsError
        If the PACS fails.
    """
    # The calling thread may already run an event loop, as it does in a notebook.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, _fetch_files(config, query)).result()


async def _fetch_files(config: PacsConfig, query: StudyQuery) -> list[ImageFile]:
    async with open_study(config, query.study_uid) as study:
        listings = await study.search_series()
        content, bodies = await study.fetch_metadata(listings)
        retrievals = select_instances(iter([bytes(content)]), bodies, listings, query)
        content, bodies = await study.fetch_instances(retrievals)
    return extract_files(iter([bytes(content)]), bodies, retrievals)
