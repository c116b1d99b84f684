"""The outputs that describe which images a network saw."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.images.types import FINDERS, FrameSelection, PreprocessedImage, Preprocessing
from barocard_scoring.predictions.outputs import Objects, Output
from barocard_scoring.predictions.record import Preview


def describe_selections(
    images: Sequence[PreprocessedImage], preprocessing: Preprocessing
) -> dict[str, Output]:
    """Return `frames` and `series`."""
    frame_fields = FrameSelection.model_fields if preprocessing.kind == "cine" else ()
    frame_columns = {f"frame_{field}": attrgetter(field) for field in frame_fields}
    has_series_column = FINDERS[preprocessing.finder].has_series_column
    series_columns = {"frame_series": attrgetter("number")} if has_series_column else {}
    return {
        "frames": Objects.from_values((image.frames for image in images), **frame_columns),
        "series": Objects.from_values((image.series for image in images), **series_columns),
    }


def build_preview(image: PreprocessedImage) -> Preview:
    """Return the network's input as data URLs: three frames of a cine, or one still image."""
    planes = image.pixels if image.frames else [image.pixels.transpose(1, 2, 0)]
    return Preview(list(map(_encode_data_url, planes)), image.slice_count, image.frame_count)


def _encode_data_url(pixels: NDArray[np.uint8]) -> str:
    from PIL import Image  # scoring a card does not need it

    file = BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
