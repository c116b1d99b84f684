"""Read a DICOM study: the headers of all files first, then the pixels of selected frames."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, get_decoder

from barocard_scoring.errors import ImageError
from barocard_scoring.images import dicom_codecs
from barocard_scoring.images.cine import Cine, LazySlice, Pixels
from barocard_scoring.images.dicom_headers import (
    DEMOGRAPHIC_TAGS,
    HEADER_TAGS,
    FrameHeader,
    check_same_patient,
    parse_demographics,
    parse_frame_headers,
)
from barocard_scoring.images.dicom_parsing import (
    PER_FRAME_GROUPS_TAG,
    PIXEL_DATA_TAG,
    SHARED_GROUPS_TAG,
    ParsingBudget,
    PixelDataLocation,
    read_dicom_header,
    requires_pixels,
)
from barocard_scoring.images.dicom_pixels import (
    PIXEL_TAGS,
    TRANSFORM_TAGS,
    compute_intensities,
    compute_pixel_aspect,
)
from barocard_scoring.images.dicom_series import Acquisition, Stack, compute_steps, drop_copies
from barocard_scoring.images.dicom_timing import (
    check_complete_cycle,
    get_trigger_times,
    sort_by_time,
)
from barocard_scoring.images.file_loading import LazyFile, check_frame_count, check_pixel_count
from barocard_scoring.images.types import Demographics

dicom_codecs.register_plugin()

_SELECTION_TAGS = [
    *HEADER_TAGS,
    *DEMOGRAPHIC_TAGS,
    int(SHARED_GROUPS_TAG),
    int(PER_FRAME_GROUPS_TAG),
    PIXEL_DATA_TAG,
]


class _OpenFile(NamedTuple):
    file_index: int
    content: bytes
    attributes: Dataset


class DicomStudy:
    """The image files of one patient's one study. At most one of them is in memory at a time.

    `apply_transforms` is the model's `Preprocessing.dicom_transforms`.
    """

    def __init__(self, files: Sequence[LazyFile], *, apply_transforms: bool = False) -> None:
        self._files = files
        self._apply_transforms = apply_transforms
        self._headers: list[FrameHeader] = []
        self._pixel_locations: dict[int, PixelDataLocation] = {}
        self._open_file: _OpenFile | None = None
        self.demographics = Demographics()

        budget = ParsingBudget(len(files))
        for file_index, file in enumerate(files):
            with file.attribute_errors(), budget.meter_file():
                self._add_file(file_index, budget)
        if not self._headers:
            raise ImageError("holds DICOM files, but none with an image")
        self.frames = drop_copies(self._headers)

    def list_slices(self, stack: Stack) -> list[LazySlice]:
        """Return the slices of `stack`, from base to apex, without decoding any."""
        all_times = (get_trigger_times(acquisition.frames) for acquisition in stack.slices)
        typical_span_ms = float(np.median([np.ptp(times or [0]) for times in all_times]))
        return [
            LazySlice(
                len(acquisition.frames), partial(self._read_cine, acquisition, typical_span_ms)
            )
            for acquisition in stack.slices
        ]

    def decode_frame(self, header: FrameHeader) -> Pixels:
        """Return rescaled pixels, higher values brighter: (rows, columns), or (…, 3) in color."""
        check_pixel_count(prod(header.shape))
        with self._files[header.file_index].attribute_errors():
            file = self._open(header.file_index)
            if file.attributes.BitsAllocated > 16:
                check_pixel_count(prod(header.shape) * file.attributes.BitsAllocated // 16)
            stored = self._decode_stored_values(file, header)
            return compute_intensities(stored, file.attributes, header)

    def read_pixel_aspect(self, header: FrameHeader) -> float:
        """Return the height of a frame's pixels divided by their width."""
        if not self._apply_transforms:
            return 1.0
        with self._files[header.file_index].attribute_errors():
            return compute_pixel_aspect(self._open(header.file_index).attributes, header)

    def _add_file(self, file_index: int, budget: ParsingBudget) -> None:
        header = read_dicom_header(self._files[file_index].read(), budget, _SELECTION_TAGS)
        if header is None:
            return
        dataset, location = header.dataset, header.pixel_data
        is_optional = not requires_pixels(header.sop_class)
        if location is None:
            # Without any attribute, the file may be truncated within the UID of its class.
            is_non_image = is_optional and len(dataset) > 0 and "BitsAllocated" not in dataset
            if is_non_image or header.sop_class == uid.ParametricMapStorage:
                return  # such as a vendor's own kind of report, or a map in FloatPixelData
            raise ImageError("has a DICOM file that is truncated, or has no pixel data")
        if is_optional and (location.length == 0 or "Rows" not in dataset):
            return  # its pixel data is not an image

        headers = parse_frame_headers(dataset, file_index, header.transfer_syntax, budget)
        first_header = (self._headers or headers)[0]
        check_same_patient(first_header, headers[0])
        if headers[0].study_uid != first_header.study_uid:
            raise ImageError("holds the files of more than one study")
        if self.demographics == Demographics():
            self.demographics = parse_demographics(dataset)
        self._headers += headers
        check_frame_count(len(self._headers))
        self._pixel_locations[file_index] = location

    def _read_cine(
        self, acquisition: Acquisition, typical_span_ms: float, frame_index: int | None
    ) -> Cine:
        frames = sort_by_time(acquisition.frames)
        steps = compute_steps(frames[0])
        geometries = {(frame.orientation, frame.spacing): frame for frame in frames}
        if not np.allclose(list(map(compute_steps, geometries.values())), steps, atol=0.01):
            raise ImageError("has two acquisitions of one slice in one series: send one of them")

        if frame_index is None:
            check_complete_cycle(frames, typical_span_ms)
        else:
            frames = [frames[frame_index]]

        shape = (len(frames), *frames[0].shape[:2])
        check_pixel_count(len(acquisition.frames) * prod(shape[1:]))
        pixels = np.empty(shape, np.float32)
        for index, frame in enumerate(frames):
            decoded = self.decode_frame(frame)
            if decoded.ndim != 2:
                raise ImageError("has color frames, but a cine must be grayscale")
            pixels[index] = decoded
            del decoded  # release it before the next frame is decoded
        return Cine(pixels, steps, get_trigger_times(frames))

    def _open(self, file_index: int) -> _OpenFile:
        if self._open_file is None or self._open_file.file_index != file_index:
            self._open_file = None  # release the previous file before reading the next
            content = self._files[file_index].read()
            tags = PIXEL_TAGS + TRANSFORM_TAGS if self._apply_transforms else PIXEL_TAGS
            header = read_dicom_header(content, ParsingBudget(), tags)
            assert header  # only images have frames
            self._open_file = _OpenFile(file_index, content, header.dataset)
        return self._open_file

    def _decode_stored_values(self, file: _OpenFile, header: FrameHeader) -> Any:
        syntax = uid.UID(header.transfer_syntax)
        try:
            decoder = get_decoder(syntax)
        except NotImplementedError:
            raise ImageError("has an unsupported transfer syntax, such as video") from None

        location = self._pixel_locations[file.file_index]
        stream = BytesIO(file.content)
        stream.seek(location.offset)
        options = as_pixel_options(
            file.attributes, pixel_keyword="PixelData", pixel_vr=location.value_representation
        )
        stored, _ = decoder.as_array(
            stream,
            index=header.frame_index,
            decoding_plugin=dicom_codecs.NAME if dicom_codecs.is_available(syntax) else "",
            **options,
        )
        return stored
