"""Fetch a study from the PACS. The event loop only moves bytes, and the decoders parse them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module

from barocard_scoring.dicomweb.types import (
    BodyInfo,
    PacsConfig,
    SeriesListing,
    SeriesRetrieval,
    StudyNotFoundError,
    StudyQuery,
)
from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import PreprocessedImage, Preprocessing
from barocard_service.asgi.admission import WorkQueue
from barocard_service.asgi.api_keys import Client
from barocard_service.inference.decoder_pool import DecoderPool
from barocard_service.inference.image_jobs import preprocess_files
from barocard_service.inference.records import make_image_error

MAX_CONCURRENT_FETCHES = 8
MAX_QUEUE_SIZE = 64


class StudyFetcher:
    """Fetches and preprocesses studies, at most MAX_CONCURRENT_FETCHES at a time."""

    def __init__(self, config: PacsConfig, decoders: DecoderPool) -> None:
        self._config = config
        self._decoders = decoders
        self._queue = WorkQueue(MAX_CONCURRENT_FETCHES, MAX_QUEUE_SIZE)

    async def fetch_image(
        self, query: StudyQuery, client: Client, reserve_bytes: Callable[[int], None]
    ) -> PreprocessedImage | ImageError:
        """Return the network's input. `reserve_bytes` gets the total of the fetched bytes."""
        try:
            return await self._fetch_and_preprocess(query, client, reserve_bytes)
        except StudyNotFoundError:
            raise
        except ImageError as error:
            raise make_image_error(0, error) from None

    async def _fetch_and_preprocess(
        self, query: StudyQuery, client: Client, reserve_bytes: Callable[[int], None]
    ) -> PreprocessedImage | ImageError:
        await asyncio.to_thread(import_module, "barocard_scoring.dicomweb.client")
        from barocard_scoring.dicomweb.client import open_study

        async with (
            self._queue.acquire(client),
            open_study(self._config, query.study_uid, reserve_bytes) as study,
        ):
            listings = await study.search_series()
            metadata = await study.fetch_metadata(listings)
            retrievals = await self._decoders.run(
                client, _select_instances, *metadata, listings, query
            )
            del metadata  # the instances replace it in the reservation
            instances = await study.fetch_instances(retrievals)

        return await self._decoders.run(
            client,
            _preprocess_instances,
            *instances,
            retrievals,
            query.preprocessing,
            query.series_number,
        )


# These two run in a decoder process. Their imports are local, since the worker needs no pydicom.


def _select_instances(
    chunks: Iterator[bytes],
    bodies: Sequence[BodyInfo],
    listings: Sequence[SeriesListing],
    query: StudyQuery,
) -> list[SeriesRetrieval]:
    from barocard_scoring.dicomweb.parsing import select_instances

    return select_instances(chunks, bodies, listings, query)


def _preprocess_instances(
    chunks: Iterator[bytes],
    bodies: Sequence[BodyInfo],
    retrievals: Sequence[SeriesRetrieval],
    preprocessing: Preprocessing,
    series_number: int | None,
) -> PreprocessedImage | ImageError:
    from barocard_scoring.dicomweb.parsing import extract_files

    files = extract_files(chunks, bodies, retrievals)
    image = preprocess_files(files, preprocessing, None, series_number)
    if isinstance(image, ImageError) or image.series is None:
        return image
    return image._replace(series=image.series.model_copy(update={"files": ()}))  # none was uploaded
