"""Read the slices of a 4-D NIfTI file, one time point after another."""

import gzip
from functools import partial
from io import BytesIO
from math import prod
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError
from barocard_scoring.images.cine import (
    Cine,
    LazySlice,
    Vectors,
    compute_plane_normal,
)
from barocard_scoring.images.file_loading import (
    GZIP_SIGNATURE,
    LazyFile,
    check_pixel_count,
    check_uncompressed_size,
)

MAX_CACHED_BYTES = 64 * 2**20  # a larger file is decompressed again for each slice that is read
MAX_VOLUME_BYTES = 64 * 2**20  # of all slices at one time point
MAX_AXIS_LENGTH = 2**15

_RAS_TO_PATIENT = np.diag([-1.0, -1.0, 1.0])
_MILLIMETERS_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


class NiftiStack:
    """A NIfTI file over x, y, z and time.

    Some converters write an sform of unit scale, while the qform and pixdim hold the true spacing.
    `has_unscaled_sform` reports that, and `correct_spacing` says whether to correct it.
    """

    def __init__(self, file: LazyFile, *, correct_spacing: bool = True) -> None:
        self._file = file
        self._cached_volume: tuple[int, NDArray[Any]] | None = None
        with file.attribute_errors():
            content = file.read()
            self._stream: BytesIO | gzip.GzipFile = BytesIO(content)
            if content.startswith(GZIP_SIGNATURE):
                self._stream = gzip.GzipFile(fileobj=self._stream)

            header = _read_header(self._stream)
            self._shape = [int(length) for length in header.get_data_shape()[:4]]
            self._dtype = header.get_data_dtype()
            self._slope = np.float32(header.get_slope_inter()[0] or 1.0)
            self._offset = max(header.get_data_offset(), header.single_vox_offset)
            self._volume_bytes = prod(self._shape[:3]) * self._dtype.itemsize
            self._check_size()

            self.has_unscaled_sform = _has_unscaled_sform(header)
            steps = _compute_steps(header, self.has_unscaled_sform and correct_spacing)

        # A tool that reorients a file may move the slices to any axis. It is the much shorter
        # one, or else the thickest, since converters often write a slice spacing of 1.
        spacings = np.linalg.norm(steps, axis=1).round(2)
        is_short = 2 * np.array(self._shape[:3]) <= np.median(self._shape[:3])
        self._slice_axis = max((2, 1, 0), key=lambda axis: (is_short[axis], spacings[axis]))
        self._plane_steps = np.delete(steps, self._slice_axis, axis=0)[::-1]
        self.normal = compute_plane_normal(self._plane_steps)
        self._is_apex_first = steps[self._slice_axis] @ self.normal < 0
        with file.attribute_errors():
            self._check_axis_order()

    def list_slices(self) -> list[LazySlice]:
        """Return the slices from base to apex, without decoding any."""
        indices = range(self._shape[self._slice_axis])
        slices = [LazySlice(self._shape[3], partial(self._read_cine, index)) for index in indices]
        return slices[::-1] if self._is_apex_first else slices

    def _check_size(self) -> None:
        """Check the limits, and that the data is complete."""
        end_offset = self._offset + self._volume_bytes * self._shape[3]
        check_uncompressed_size(end_offset)
        if self._volume_bytes > MAX_VOLUME_BYTES:
            limit_mib = MAX_VOLUME_BYTES >> 20
            raise ImageError(f"is larger than the limit of {limit_mib} MiB at each time point")

        if end_offset <= MAX_CACHED_BYTES:
            self._stream.seek(0)
            self._stream = BytesIO(self._stream.read(end_offset + 1))
        self._stream.seek(end_offset - 1)
        if not self._stream.read(2):  # reading past the end makes gzip verify its checksum
            raise ImageError("is a NIfTI file that is truncated")

    def _check_axis_order(self) -> None:
        """Reject a file whose slices and frames are swapped.

        The two ends of a cycle are adjacent in time, so they are far more alike than base and apex.
        """
        slice_count, frame_count = self._shape[self._slice_axis], self._shape[3]
        if not 1 < frame_count <= slice_count:
            return
        first_frame = self._read_volume(0).take([0, -1], self._slice_axis).astype(np.float32)
        last_frame = self._read_volume(frame_count - 1).take([0, -1], self._slice_axis)
        slice_difference = np.abs(np.diff(first_frame, axis=self._slice_axis)).mean()
        if slice_difference < np.abs(first_frame - last_frame).mean() / 2:
            raise ImageError("has its slice and time axes swapped: the order is x, y, z and time")

    def _read_cine(self, slice_index: int, frame_index: int | None) -> Cine:
        """Read one slice. The intercept is omitted, since the minimum is subtracted later."""
        column_count, row_count = np.delete(self._shape[:3], self._slice_axis).tolist()
        check_pixel_count(self._shape[3] * row_count * column_count)

        times = range(self._shape[3]) if frame_index is None else [frame_index]
        frames = np.empty((len(times), row_count, column_count), np.float32)
        with self._file.attribute_errors():
            for index, time in enumerate(times):
                volume = np.moveaxis(self._read_volume(time), self._slice_axis, 0)
                frames[index] = volume[slice_index].T
        frames *= self._slope
        return Cine(frames, self._plane_steps)

    def _read_volume(self, time: int) -> NDArray[Any]:
        if self._cached_volume is None or self._cached_volume[0] != time:
            self._cached_volume = None  # release the previous volume before reading the next
            self._stream.seek(self._offset + time * self._volume_bytes)
            voxels = np.frombuffer(self._stream.read(self._volume_bytes), self._dtype)
            self._cached_volume = time, voxels.reshape(self._shape[:3], order="F")
        return self._cached_volume[1]


def _read_header(stream: BytesIO | gzip.GzipFile) -> Any:
    prefix = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    is_version_2 = prefix[4:8] == b"n+2\0"
    if not is_version_2 and prefix[344:348] != b"n+1\0":
        raise ImageError("is compressed with gzip, but is not NIfTI")
    header_class: Any = nibabel.Nifti2Header if is_version_2 else nibabel.Nifti1Header
    header = header_class(prefix[: header_class.sizeof_hdr])

    shape = header.get_data_shape()
    is_4d = len(shape) >= 4 and min(shape) >= 1 and max(shape[4:], default=1) == 1
    if not is_4d or header.get_data_dtype().kind not in "iuf":
        raise ImageError("is NIfTI, but not a cine: it needs real numbers over x, y, z and time")
    if max(shape) > MAX_AXIS_LENGTH:
        raise ImageError(
            f"is NIfTI with more than the limit of {MAX_AXIS_LENGTH:,} voxels on an axis"
        )
    if not header["sform_code"] and not header["qform_code"]:
        raise ImageError("lacks the orientation that a cine needs: its sform and qform are unset")
    return header


def _has_unscaled_sform(header: Any) -> bool:
    sform_spacings = np.linalg.norm(header.get_sform()[:3, :3], axis=0)
    is_unit_scale = header["sform_code"] and np.allclose(sform_spacings, 1, atol=1e-3)
    return bool(is_unit_scale and not np.allclose(header.get_zooms()[:3], 1, atol=1e-3))


def _compute_steps(header: Any, rescale_sform: bool) -> Vectors:
    """Return the displacement along each voxel axis, in patient coordinates: (3, 3)."""
    if not rescale_sform:
        matrix = header.get_best_affine()[:3, :3]
    elif header["qform_code"]:
        matrix = header.get_qform()[:3, :3]
    else:
        matrix = header.get_sform()[:3, :3] * header.get_zooms()[:3]
    unit = _MILLIMETERS_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    return np.asarray((_RAS_TO_PATIENT @ matrix).T * unit)
