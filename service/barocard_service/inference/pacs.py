"""Fetch a study from the PACS. The event loop only moves bytes, and the decoders parse them."""

import asyncio
from collections.abc import Callable
from functools import partial
from importlib import import_module

from barocard_scoring.dicomweb.types import PacsConfig, StudyNotFoundError, StudyQuery
from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import PreprocessedImage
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
        self.config = config
        self._decoders = decoders
        self._queue = WorkQueue(MAX_CONCURRENT_FETCHES, MAX_QUEUE_SIZE)

    async def fetch_image(
        self, query: StudyQuery, client: Client, reserve_bytes: Callable[[int], None]
    ) -> PreprocessedImage | ImageError:
        """Return the network's input. `reserve_bytes` gets the total of the fetched bytes."""
        # aiohttp is slow to import, and a server of cards never needs it.
        await asyncio.to_thread(import_module, "barocard_scoring.dicomweb.retrieval")
        from barocard_scoring.dicomweb.retrieval import fetch_study

        assert query.preprocessing
        preprocess = partial(
            preprocess_files, preprocessing=query.preprocessing, series_number=query.series_number
        )
        run_job = partial(self._decoders.run, client)
        try:
            async with self._queue.acquire(client):
                image = await fetch_study(self.config, query, preprocess, run_job, reserve_bytes)
        except StudyNotFoundError:
            raise
        except ImageError as error:
            raise make_image_error(0, error) from None

        if isinstance(image, ImageError) or image.series is None:
            return image
        return image._replace(series=image.series.model_copy(update={"files": ()}))  # no upload
