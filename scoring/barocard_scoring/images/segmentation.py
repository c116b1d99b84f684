"""Segment the left ventricle in short-axis frames, with a network that ships in the package."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

import numpy as np

from barocard_scoring.images.cine import Cine, Pixels, Vectors
from barocard_scoring.images.types import LOCATOR_NETWORK
from barocard_scoring.utils.concurrency import map_in_threads
from barocard_scoring.utils.onnx_runtime import OnnxSession

PIXEL_SPACING_MM = 2.5
PIXEL_AREA_CM2 = (PIXEL_SPACING_MM / 10) ** 2
MAX_BATCH_SIZE = 8
THREAD_COUNT = 2  # more would wait for the thread that decodes


class Segmentation(NamedTuple):
    """Square views of frames, and the probabilities of each pixel: all (time, size, size)."""

    views: Pixels
    cavity: Pixels
    wall: Pixels


class Segmenter:
    """Run a serialized ONNX network on the CPU, with one thread for each batch of frames.

    It never uses a GPU, since each decoder process would then load its own copy of CUDA.
    """

    def __init__(self, network: bytes) -> None:
        self._session = OnnxSession(network, "cpu", thread_count=1)

    def segment(self, cines: Iterable[Cine], size: int, center_mm: Vectors) -> Segmentation:
        """Segment views of `size` pixels around `center_mm`, for all frames of `cines` in order.

        The frames must be non-negative. The network runs on other threads while this one decodes
        and resamples the next frames, so only one cine is in memory at a time.
        """

        def iter_batches(cine: Cine) -> Iterator[Pixels]:
            for start in range(0, len(cine.frames), MAX_BATCH_SIZE):
                frame_indices = range(len(cine.frames))[start : start + MAX_BATCH_SIZE]
                yield cine.resample_frames(size, size * PIXEL_SPACING_MM, center_mm, frame_indices)

        batches = chain.from_iterable(map(iter_batches, cines))
        results = map_in_threads(self._segment_views, batches, threads=THREAD_COUNT)
        return Segmentation(*map(np.concatenate, zip(*results, strict=True)))

    def _segment_views(self, views: Pixels) -> Segmentation:
        """Run the network on `views` (frames, size, size)."""
        (logits,) = self._session.run({"frames": views[:, None]})
        probabilities = np.nan_to_num(0.5 + 0.5 * np.tanh(logits / 2))  # the logistic function
        return Segmentation(views, probabilities[:, 0], probabilities[:, 1])


@cache
def load_segmenter(name: str = LOCATOR_NETWORK) -> Segmenter:
    """Load the shipped network `name`, once per process."""
    return Segmenter((files(__package__) / "networks" / f"{name}.onnx").read_bytes())
