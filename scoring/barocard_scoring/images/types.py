"""What a model stores about its images, and what a client may specify for one image."""

from typing import Annotated, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from barocard_scoring.errors import ImageError
from barocard_scoring.utils.frozen_model import FrozenModel, Number

INPUT_SIZE = 128
DEFAULT_FIELD_OF_VIEW_MM = 256.0  # a dilated right ventricle fits
LATEST_LOCATOR: Final = "locator-1"

Index = Annotated[int, Field(ge=0, strict=True)]


class Preprocessing(FrozenModel):
    """How an image becomes the network's input."""

    kind: Literal["cine", "still"]
    size: Annotated[int, Field(ge=32, le=1024)]
    field_of_view_mm: Annotated[Number, Field(ge=32, le=1024)] | None = None
    """For a cine: the side of the square around the heart that the network sees."""
    plane: tuple[Number, Number, Number] | None = None
    """For a cine: the mean normal of the training slices, in DICOM's patient coordinates."""
    finder: Literal["motion", "locator-1"] | None = None
    """For a cine: what selects the slice, center and phases. Format 1 has none, and uses motion."""
    dicom_transforms: bool = False
    """Whether DICOM's modality LUT, LUT shape, padding and pixel aspect apply. Not in format 1."""


class FrameSelection(FrozenModel):
    """Indices into a cine, from 0: the slice from base to apex, and the frames in time."""

    slice: Index | None = None
    diastole: Index | None = None
    between: Index | None = None
    systole: Index | None = None


class SeriesSelection(FrozenModel):
    """The part of an upload that a cine was taken from."""

    number: int | None
    """The DICOM series number, if there is one."""
    files: tuple[int, ...]
    """The positions, from 0, of the stack's files in the upload. A zip counts as one file."""


class PreprocessedImage(NamedTuple):
    """The network's input, and how it was selected from the files."""

    pixels: NDArray[np.uint8]
    """(3, size, size)"""
    frames: FrameSelection | None = None
    normal: NDArray[np.float64] | None = None
    warnings: tuple[str, ...] = ()
    slice_count: int = 1
    frame_count: int = 1
    """In the selected slice."""
    series: SeriesSelection | None = None
    has_beating_ventricle: bool = False
    """Whether the locator found one in the selected slice. It is not run if `finder` is None."""
    sha256: str = ""
    """A hash of the files, which only a service with a prediction log computes."""


class NoVentricleError(ImageError):
    """A model of short-axis cines received a cine that shows something else."""


class AmbiguousSeriesError(ImageError):
    """A study has several equally suitable stacks. Its arguments: the cause, and their numbers."""

    @property
    def series_numbers(self) -> list[int]:
        """The series numbers that a client can choose from."""
        return list(self.args[1])
