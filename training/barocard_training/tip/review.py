"""A self-contained HTML page of a cohort's images, as the network will see them."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from barocard_scoring.errors import BarocardError
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.rendering.html import create_environment
from barocard_scoring.utils.atomic_io import open_atomic
from barocard_training.tip.cohort_images import CohortImages, sample_evenly

MAX_WARNED_IMAGES = 500  # about 20 MB; further warned rows are listed without their frames
PAGE_HEADER = "<!doctype html>\n<!-- barocard cohort review -->\n"


class Thumbnail(NamedTuple):
    """The URL of one frame's image, and its caption."""

    caption: str
    url: str


class ReviewEntry(NamedTuple):
    """One row of the cohort on the review page."""

    row_number: int
    messages: tuple[str, ...]
    thumbnails: tuple[Thumbnail, ...] = ()


def check_review_path(path: Path) -> None:
    """Raise `BarocardError` if `path` exists, unless it is the review of an earlier run."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(PAGE_HEADER)) == PAGE_HEADER.encode():
                return
    raise BarocardError(f"{path} already exists and is not a review page: choose another file")


def write_review(images: CohortImages, path: Path) -> None:
    """Show the rejected rows, the warned rows and a sample of the others. No path is shown."""
    accepted = images.accepted
    get_row_number = images.column.get_row_number
    warned_rows = [row for row, image in accepted.items() if image.warnings]
    other_rows = [row for row, image in accepted.items() if not image.warnings]

    def build_entry(row: int, has_thumbnails: bool = True) -> ReviewEntry:
        thumbnails = _build_thumbnails(accepted[row]) if has_thumbnails else ()
        return ReviewEntry(get_row_number(row), accepted[row].warnings, thumbnails)

    sections = {
        "Rejected, and left out": [
            ReviewEntry(get_row_number(row), (str(error),))
            for row, error in images.rejected.items()
        ],
        "Doubtful, and used": [
            build_entry(row, index < MAX_WARNED_IMAGES) for index, row in enumerate(warned_rows)
        ],
        "A sample of the others": [build_entry(row) for row in sample_evenly(other_rows)],
    }

    environment = create_environment("barocard_training.tip")
    page = environment.get_template("review.html").render(
        sections=sections, row_count=len(images.results), preprocessing=images.preprocessing
    )
    with open_atomic(path) as file:
        file.write((PAGE_HEADER + page).encode())


def _build_thumbnails(image: PreprocessedImage) -> tuple[Thumbnail, ...]:
    frames = image.frames
    if frames is None:
        return (Thumbnail("Image", _to_data_url(image.pixels.transpose(1, 2, 0))),)
    captions = (
        f"End-diastole: slice {frames.slice}, frame {frames.diastole}",
        f"Between: frame {frames.between}",
        f"End-systole: frame {frames.systole}",
    )
    pairs = zip(captions, image.pixels, strict=True)
    return tuple(Thumbnail(caption, _to_data_url(frame)) for caption, frame in pairs)


def _to_data_url(pixels: NDArray[np.uint8]) -> str:
    file = BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
