"""Choose the preprocessing that suits a cohort, and report the rows that it rejects or warns of."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError, TableError
from barocard_scoring.images.preprocessing import check_plane
from barocard_scoring.images.types import (
    DEFAULT_FIELD_OF_VIEW_MM,
    INPUT_SIZE,
    LATEST_LOCATOR,
    NoVentricleError,
    PreprocessedImage,
    Preprocessing,
)
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.data.diagnostics import warn_training
from barocard_training.tip.image_reader import ImageReader, ReadResult

SAMPLE_SIZE = 50
MAX_REJECTED_FRACTION = 0.05
MAX_LISTED_ROWS = 100


@dataclass(frozen=True)
class CohortImages:
    """The images of a table's rows, keyed by row index."""

    column: ImageColumn
    preprocessing: Preprocessing
    results: Mapping[int, ReadResult]

    @property
    def accepted(self) -> dict[int, PreprocessedImage]:
        """The preprocessed images, by row index."""
        items = self.results.items()
        return {row: result for row, result in items if isinstance(result, PreprocessedImage)}

    @property
    def rejected(self) -> dict[int, ImageError]:
        """The errors of the rejected images, by row index."""
        items = self.results.items()
        return {row: result for row, result in items if isinstance(result, ImageError)}

    def stack_pixels(self) -> NDArray[np.uint8]:
        """Return the accepted images, in row order: (rows, 3, size, size)."""
        return np.array([image.pixels for image in self.accepted.values()])

    def add_warning(self, rows: Iterable[int], warning: str) -> CohortImages:
        """Return a copy in which the accepted images of `rows` also have `warning`."""
        accepted, results = self.accepted, dict(self.results)
        for row in rows:
            results[row] = accepted[row]._replace(warnings=(*accepted[row].warnings, warning))
        return replace(self, results=results)

    def check_rejected_fraction(self, max_fraction: float = MAX_REJECTED_FRACTION) -> None:
        """Raise `TableError` if too many images are rejected, and otherwise list their rows."""
        rejected = self.rejected
        if not rejected:
            return
        summary = f"{len(rejected):,} of {len(self.results):,} images are rejected"
        messages = [(row, str(error)) for row, error in rejected.items()]
        if len(rejected) > max_fraction * len(self.results):
            limit = f", which is over the limit of {max_fraction:.0%}" if max_fraction else ""
            details = _format_row_messages(self.column, messages)
            raise TableError(f"{summary}{limit}: {details}. Fix or drop those rows")
        details = _format_row_messages(self.column, messages, max_rows=len(messages))
        warn_training(f"{summary}, and their rows are left out: {details}")

    def report_warnings(self) -> None:
        """Issue one `TrainingWarning` for the accepted images that have warnings."""
        warned = {row: image for row, image in self.accepted.items() if image.warnings}
        if not warned:
            return
        messages = [(row, text) for row, image in warned.items() for text in image.warnings]
        warn_training(
            f"{len(warned):,} of {len(self.results):,} images have warnings, and are used: "
            f"{_format_row_messages(self.column, messages)}. To see them, name a file for `review`"
        )


def read_cohort_images(
    reader: ImageReader,
    rows: Sequence[int],
    short_axis_mm: float = DEFAULT_FIELD_OF_VIEW_MM,
    other_view_mm: float = DEFAULT_FIELD_OF_VIEW_MM,
) -> CohortImages:
    """Choose the preprocessing on a sample of `rows`, and then read the others.

    The field of view is `short_axis_mm` for the locator, and `other_view_mm` for the motion finder.
    """
    sample_rows = sample_evenly(rows)
    preprocessing, results = _choose_preprocessing(
        reader, sample_rows, short_axis_mm, other_view_mm
    )
    results |= reader.read_rows([row for row in rows if row not in results], preprocessing)
    images = CohortImages(reader.column, preprocessing, {row: results[row] for row in rows})
    return _apply_median_plane(images) if preprocessing.kind == "cine" else images


def sample_evenly(rows: Sequence[int]) -> list[int]:
    """Return up to SAMPLE_SIZE evenly spaced elements of `rows`."""
    indices = np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE_SIZE))
    return [rows[round(index)] for index in indices]


def _format_row_messages(
    column: ImageColumn, messages: Iterable[tuple[int, str]], max_rows: int = MAX_LISTED_ROWS
) -> str:
    """Group (row, message) pairs by message, as in 'in rows 2, 7, the image is blank'."""
    pairs = list(messages)
    numbers_by_message = defaultdict(list)
    for row, message in pairs[:max_rows]:
        numbers_by_message[message].append(str(column.get_row_number(row)))

    parts = [
        f"in {'rows' if len(numbers) > 1 else 'row'} {', '.join(numbers)}, the {message}"
        for message, numbers in numbers_by_message.items()
    ]
    if len(pairs) > max_rows:
        parts.append(f"and {len(pairs) - max_rows:,} more")
    return "; ".join(parts)


def _choose_preprocessing(
    reader: ImageReader, sample_rows: Sequence[int], short_axis_mm: float, other_view_mm: float
) -> tuple[Preprocessing, dict[int, ReadResult]]:
    """Return the preprocessing of most of the sample, and those results that remain valid for it.

    The locator is tried first, so that a cohort of short-axis studies is read only once.
    """
    preprocessing = Preprocessing(
        kind="cine",
        size=INPUT_SIZE,
        field_of_view_mm=short_axis_mm,
        finder=LATEST_LOCATOR,
        dicom_transforms=True,
    )
    results = reader.read_rows(sample_rows, preprocessing)
    outcomes = Counter(map(type, results.values()))
    cine_count = outcomes[PreprocessedImage] + outcomes[NoVentricleError]

    if 2 * cine_count < len(sample_rows) and _are_mostly_stills(reader.column, sample_rows):
        return Preprocessing(kind="still", size=INPUT_SIZE, dicom_transforms=True), {}
    if 2 * outcomes[PreprocessedImage] <= cine_count:
        update = {"finder": "motion", "field_of_view_mm": other_view_mm}
        return preprocessing.model_copy(update=update), {}
    return preprocessing, results


def _are_mostly_stills(column: ImageColumn, rows: Sequence[int]) -> bool:
    kinds: Counter[str] = Counter()
    for row in rows:
        with suppress(ImageError):
            kinds[column.detect_kind(row)] += 1
    return kinds["still"] > kinds["cine"]


def _apply_median_plane(images: CohortImages) -> CohortImages:
    """Store the cohort's median plane, and check each cine against it as prediction will."""
    normals = {row: np.asarray(image.normal) for row, image in images.accepted.items()}
    if not normals:
        return images
    median_normal = np.median(list(normals.values()), axis=0)
    plane = (median_normal / np.linalg.norm(median_normal)).round(3)
    preprocessing = images.preprocessing.model_copy(update={"plane": tuple(plane.tolist())})

    results = dict(images.results)
    for row, image in images.accepted.items():
        try:
            plane_warnings = check_plane(normals[row], preprocessing)
        except ImageError as error:
            results[row] = error
        else:
            results[row] = image._replace(warnings=(*plane_warnings, *image.warnings))
    return CohortImages(images.column, preprocessing, results)
