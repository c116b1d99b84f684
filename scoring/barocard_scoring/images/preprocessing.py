"""Convert the files of one image to the network's input."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError, PacsError
from barocard_scoring.images.cardiac_phases import CardiacPhases, detect_cardiac_phases
from barocard_scoring.images.cine import (
    MAX_TILT_DEGREES,
    Cine,
    LazySlice,
    Pixels,
    Vectors,
    compute_tilt_degrees,
    find_black_level,
)
from barocard_scoring.images.dicom import DicomStudy
from barocard_scoring.images.dicom_series import is_still_image, select_series_frames, select_stack
from barocard_scoring.images.file_loading import (
    OUT_OF_MEMORY_REASON,
    Format,
    ImageFile,
    LazyFile,
    select_image_files,
)
from barocard_scoring.images.locator import (
    find_ventricle_center,
    locate_ventricle,
    measure_ventricle,
)
from barocard_scoring.images.nifti import NiftiStack
from barocard_scoring.images.segmentation import load_segmenter
from barocard_scoring.images.still import decode_still_image, letterbox_image
from barocard_scoring.images.types import (
    DEFAULT_FIELD_OF_VIEW_MM,
    FINDERS,
    Demographics,
    Finder,
    FrameSelection,
    PreprocessedImage,
    Preprocessing,
    SeriesSelection,
)

BLOOD_LEVEL = 0.7  # of white, which leaves room for brighter blood in systole
WHITE_QUANTILE = 0.999  # without the locator; it ignores a few bright pixels

# The decoders put header values into warnings and log records, so both are suppressed.
_is_decoding: ContextVar[bool] = ContextVar("is_decoding", default=False)
warnings.filterwarnings("ignore", module=r"pydicom\.|nibabel\.|PIL\.")
for _name in ("pydicom", "pydicom.pixels.decoders.base", "pydicom.pixels.utils", "nibabel.global"):
    logging.getLogger(_name).addFilter(lambda _: not _is_decoding.get())


class _OpenStack(NamedTuple):
    slices: list[LazySlice]
    normal: Vectors
    series_numbers: list[int | None]
    """One for each slice."""
    file_positions: tuple[int, ...]
    warnings: tuple[str, ...] = ()
    demographics: Demographics = Demographics()


class _DecodedStill(NamedTuple):
    pixels: NDArray[Any]
    pixel_aspect: float = 1.0
    """The height of a pixel divided by its width."""
    demographics: Demographics = Demographics()


class _Detection(NamedTuple):
    slice_index: int
    cine: Cine
    phases: CardiacPhases
    white_level: float | None = None
    has_beating_ventricle: bool = False
    warnings: tuple[str, ...] = ()


def preprocess_image(
    files: Sequence[ImageFile | Path],
    settings: Preprocessing,
    requested_frames: FrameSelection | None = None,
    series_number: int | None = None,
) -> PreprocessedImage:
    """Convert the files of one image, or of a whole study, to the network's input.

    Parameters
    ----------
    files : sequence of ImageFile or Path
        DICOM, NIfTI, PNG or JPEG files, or zips of them. Unrelated files are ignored.
    settings : Preprocessing
        The model's stored preprocessing.
    requested_frames : FrameSelection, optional
        Overrides the detected slice and frames of a cine.
    series_number : int, optional
        Selects the stack that includes this DICOM series.

    Raises
    ------
    ImageError
        For any input that cannot be used. No other exception is raised.
    """
    requested_frames = requested_frames or FrameSelection()
    with translate_decoder_errors():
        image_format, image_files = select_image_files(files)
        if series_number is not None and image_format != "dicom":
            raise ImageError("is not DICOM, so it has no series to choose")

        if settings.kind == "still":
            still = _decode_still(image_format, image_files, settings, series_number)
            if requested_frames != FrameSelection():
                raise ImageError("is a still image, which has no frames to choose")
            return _preprocess_still(still, settings)

        if image_format == "still":
            raise ImageError("is a still image, but this model takes a cine, as DICOM or NIfTI")
        if image_format == "dicom":
            stack = _open_dicom_stack(image_files, settings, series_number)
        else:
            stack = _open_nifti_stack(image_files[0], settings)
        return _preprocess_cine(stack, settings, requested_frames, series_number)


def detect_image_kind(
    files: Sequence[ImageFile | Path], series_number: int | None = None
) -> Literal["cine", "still"]:
    """Return the `Preprocessing.kind` of `files` or of one series, or raise `ImageError`."""
    with translate_decoder_errors():
        image_format, image_files = select_image_files(files)
        if image_format == "dicom":
            is_still = is_still_image(DicomStudy(image_files).frames, series_number)
        else:
            is_still = image_format == "still"
        return "still" if is_still else "cine"


def check_plane(normal: Vectors, settings: Preprocessing) -> tuple[str, ...]:
    """Reject a view other than that of the training images, and return any warnings."""
    if not settings.plane:
        return ()
    if compute_tilt_degrees(normal, np.array(settings.plane)) < MAX_TILT_DEGREES:
        return ()
    if np.abs(normal).max() == 1:  # converters write this when they drop the true orientation
        return ("image has no oblique orientation in its header, so its view cannot be checked",)
    raise ImageError(
        f"is another view: its plane is over {MAX_TILT_DEGREES}° from that of the training images"
    )


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Keep header values out of the exceptions and log records of a block that parses images."""
    token = _is_decoding.set(True)
    try:
        with np.errstate(all="ignore"):
            yield
    except ImageError, PacsError:
        raise
    except MemoryError:
        raise ImageError(OUT_OF_MEMORY_REASON) from None
    except Exception:  # a decoder may raise anything, and its message may quote the file
        raise ImageError("cannot be decoded: a file is corrupt or truncated") from None
    finally:
        _is_decoding.reset(token)


def _decode_still(
    image_format: Format,
    files: Sequence[LazyFile],
    settings: Preprocessing,
    series_number: int | None,
) -> _DecodedStill:
    if image_format == "still":
        with files[0].attribute_errors():
            return _DecodedStill(decode_still_image(files[0].read()))
    if image_format == "dicom":
        study = DicomStudy(files, apply_transforms=settings.dicom_transforms)
        frames = select_series_frames(study.frames, series_number)
        if not frames:
            raise ImageError("has no image in the requested series")
        if len(frames) == 1:
            pixels = study.decode_frame(frames[0])
            return _DecodedStill(pixels, study.read_pixel_aspect(frames[0]), study.demographics)
    raise ImageError("has many frames, but this model takes one still image")


def _preprocess_still(still: _DecodedStill, settings: Preprocessing) -> PreprocessedImage:
    pixels, pixel_aspect, demographics = still
    if all(channel.min() == channel.max() for channel in np.moveaxis(np.atleast_3d(pixels), 2, 0)):
        raise ImageError("is blank")
    square = letterbox_image(pixels, find_black_level(pixels), settings.size, pixel_aspect)
    return PreprocessedImage(_to_uint8(square, float(square.max())), demographics=demographics)


def _open_dicom_stack(
    files: Sequence[LazyFile], settings: Preprocessing, series_number: int | None
) -> _OpenStack:
    study = DicomStudy(files, apply_transforms=settings.dicom_transforms)
    stack = select_stack(study.frames, settings.plane, series_number)
    return _OpenStack(
        study.list_slices(stack),
        stack.normal,
        [acquisition.series_number for acquisition in stack.slices],
        tuple(sorted({files[index].position for index in stack.file_indices})),
        demographics=study.demographics,
    )


def _open_nifti_stack(file: LazyFile, settings: Preprocessing) -> _OpenStack:
    corrects_spacing = FINDERS[settings.finder].corrects_nifti_spacing
    nifti = NiftiStack(file, correct_spacing=corrects_spacing)
    slices = nifti.list_slices()
    stack = _OpenStack(slices, nifti.normal, [None] * len(slices), (file.position,))
    if nifti.has_unscaled_sform and not corrects_spacing:
        warning = "image has an sform that contradicts its pixdim, and this model uses the sform"
        return stack._replace(warnings=(warning,))
    return stack


def _preprocess_cine(
    stack: _OpenStack, settings: Preprocessing, requested: FrameSelection, series_number: int | None
) -> PreprocessedImage:
    _check_index("slice", requested.slice, len(stack.slices))
    plane_warnings = check_plane(stack.normal, settings)

    finder = FINDERS[settings.finder]
    detect = _detect_by_motion if finder.selects_by_motion else _detect_with_locator
    detection = detect(stack.slices, finder, requested.slice)
    cine = detection.cine

    diastole, between, systole = _select_frames(requested, detection.phases, len(cine.frames))
    views = cine.resample_frames(
        settings.size,
        settings.field_of_view_mm or DEFAULT_FIELD_OF_VIEW_MM,
        detection.phases.center_mm,
        frame_indices=[diastole, between, systole],
    )
    # One scale for all three frames preserves their differences.
    white_level = detection.white_level or float(np.quantile(views, WHITE_QUANTILE) or views.max())

    if series_number is None:
        series_number = stack.series_numbers[detection.slice_index]
    return PreprocessedImage(
        pixels=_to_uint8(views, white_level),
        frames=FrameSelection(
            slice=detection.slice_index, diastole=diastole, between=between, systole=systole
        ),
        normal=stack.normal,
        warnings=(*stack.warnings, *plane_warnings, *detection.warnings),
        slice_count=len(stack.slices),
        frame_count=len(cine.frames),
        series=SeriesSelection(number=series_number, files=stack.file_positions),
        series_numbers=tuple(sorted({item for item in stack.series_numbers if item is not None})),
        has_beating_ventricle=detection.has_beating_ventricle,
        demographics=stack.demographics,
    )


def _detect_by_motion(
    slices: Sequence[LazySlice], finder: Finder, requested_index: int | None
) -> _Detection:
    index = len(slices) // 2 if requested_index is None else requested_index
    cine = slices[index].read_cine()
    phases = detect_cardiac_phases(cine)
    if finder.network is None:
        return _Detection(index, cine, phases)

    segmenter = load_segmenter(finder.network)
    ventricle = measure_ventricle(cine, find_ventricle_center(slices[index], segmenter), segmenter)
    return _Detection(index, cine, phases, has_beating_ventricle=ventricle.is_beating)


def _detect_with_locator(
    slices: Sequence[LazySlice], finder: Finder, requested_index: int | None
) -> _Detection:
    assert finder.network
    segmenter = load_segmenter(finder.network)
    index, cine, ventricle = locate_ventricle(slices, segmenter, requested_index)
    if ventricle.is_cycle_truncated:
        raise ImageError("lacks part of the cardiac cycle: its last frame is unlike its first")

    phases = ventricle.phases
    if ventricle.area_change < finder.min_area_change:
        phases = phases._replace(systole=ventricle.most_changed_frame)

    white_level = ventricle.blood_intensity / BLOOD_LEVEL
    detection = _Detection(index, cine, phases, white_level, has_beating_ventricle=True)
    if ventricle.artifact_count:
        warning = "image has frames with signal loss or artifacts, so its phases may be wrong"
        return detection._replace(warnings=(warning,))
    return detection


def _select_frames(
    requested: FrameSelection, phases: CardiacPhases, frame_count: int
) -> tuple[int, int, int]:
    """Return the indices of end-diastole, of a frame between, and of end-systole."""
    for name in ("diastole", "systole", "between"):
        _check_index(name, getattr(requested, name), frame_count)

    diastole = phases.diastole if requested.diastole is None else requested.diastole
    systole = phases.systole if requested.systole is None else requested.systole
    if diastole == systole:
        raise ImageError("cannot have end-diastole and end-systole in one frame")

    contraction_length = (systole - diastole) % frame_count
    midpoint = (diastole + contraction_length // 2) % frame_count
    return diastole, midpoint if requested.between is None else requested.between, systole


def _check_index(name: str, index: int | None, count: int) -> None:
    if index is not None and index >= count:
        raise ImageError(f"has no such {name}: choose from 0 to {count - 1}")


def _to_uint8(pixels: Pixels, white_level: float) -> NDArray[np.uint8]:
    return np.asarray(np.clip(pixels * (255 / white_level), 0, 255).round(), np.uint8)
