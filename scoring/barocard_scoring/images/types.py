"""What a model stores about its images, and what a client may specify for one image."""

from datetime import date
from typing import Annotated, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from barocard_scoring.errors import ImageError
from barocard_scoring.utils.frozen_model import FrozenModel, Number

INPUT_SIZE = 128
DEFAULT_FIELD_OF_VIEW_MM = 256.0  # a dilated right ventricle fits
LATEST_LOCATOR: Final = "locator-2"
LOCATOR_NETWORK = "locator-1"

Index = Annotated[int, Field(ge=0, strict=True)]


class Finder(NamedTuple):
    """The behavior that a stored `Preprocessing.finder` names. An entry must never change."""

    network: str | None
    """The shipped network that looks for a beating ventricle."""
    selects_by_motion: bool
    """Whether the slice, center and phases come from motion, instead of from the network."""
    corrects_nifti_spacing: bool = True
    """Whether pixdim overrides an sform of unit scale."""
    has_series_column: bool = True
    """Whether a table of predictions has `frame_series`."""
    min_area_change: float = 0.0
    """Below this, the cavity's area is too noisy to select end-systole, so the pixels do."""


FINDERS: Final[dict[str | None, Finder]] = {
    None: Finder(
        None, selects_by_motion=True, corrects_nifti_spacing=False, has_series_column=False
    ),
    "motion": Finder("locator-1", selects_by_motion=True),
    "locator-1": Finder("locator-1", selects_by_motion=False),
    "locator-2": Finder("locator-1", selects_by_motion=False, min_area_change=0.2),
}


class Preprocessing(FrozenModel):
    """How an image becomes the network's input."""

    kind: Literal["cine", "still"]
    size: Annotated[int, Field(ge=32, le=1024)]
    field_of_view_mm: Annotated[Number, Field(ge=32, le=1024)] | None = None
    """For a cine: the side of the square around the heart that the network sees."""
    plane: tuple[Number, Number, Number] | None = None
    """For a cine: the mean normal of the training slices, in DICOM's patient coordinates."""
    finder: Literal["motion", "locator-1", "locator-2"] | None = None
    """For a cine: what selects the slice, center and phases. See `FINDERS`."""
    dicom_transforms: bool = False
    """Whether DICOM's modality LUT, LUT shape, padding and pixel aspect apply."""

    @property
    def is_short_axis(self) -> bool:
        """Whether the input is a short-axis cine, centered on the left ventricle."""
        return not FINDERS[self.finder].selects_by_motion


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


class Demographics(NamedTuple):
    """What a DICOM header states of its patient, to compare with the record. It is never stored."""

    sex: str = ""
    ages_years: tuple[float, ...] = ()
    """At the study: from PatientAge, and from PatientBirthDate."""
    study_date: date | None = None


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
    series_numbers: tuple[int, ...] = ()
    """Of the whole stack. Some scanners write a series for each slice."""
    has_beating_ventricle: bool = False
    """Whether the finder found one in the selected slice. False if it has no network."""
    demographics: Demographics = Demographics()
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
