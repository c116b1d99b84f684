"""A cine and its geometry.

Vectors are in DICOM's patient coordinates, in millimeters: x to the left, y to the back, and z to
the head.
"""

from collections.abc import Callable, Sequence
from math import acos, ceil, degrees
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from barocard_scoring.errors import ImageError

Pixels = NDArray[np.float32]
Vectors = NDArray[np.float64]

MIN_PIXEL_SPACING_MM, MAX_PIXEL_SPACING_MM = 0.01, 20.0
MIN_CINE_FRAMES, MAX_CINE_FRAMES = 3, 1000
MAX_TILT_DEGREES = 60  # short axes differ by up to about 30° between patients, and long axes by 90°
MAX_OVERSAMPLING = 8

# The approximate long axis of the heart, and an orthogonal direction that a view shows as down.
# In a short-axis view, they put the right ventricle on the left and the anterior wall on top.
APEX_DIRECTION = np.array([1.0, -1.1, -0.7])
_DOWN_DIRECTION = np.array([0.0, 0.7, -1.1])


def compute_plane_normal(steps: Vectors) -> Vectors:
    """Return the unit normal of the plane of `steps` (2, 3), pointing towards the apex."""
    normal = np.cross(*steps)
    spacings = np.linalg.norm(steps, axis=1)
    is_valid_spacing = np.all((spacings > MIN_PIXEL_SPACING_MM) & (spacings < MAX_PIXEL_SPACING_MM))
    is_valid_angle = np.linalg.norm(normal) > spacings.prod() / 2
    if not (is_valid_spacing and is_valid_angle):
        raise ImageError("has an impossible pixel spacing or orientation in its header")

    unit_normal: Vectors = normal / np.copysign(np.linalg.norm(normal), normal @ APEX_DIRECTION)
    return unit_normal


def compute_tilt_degrees(first_normal: Vectors, second_normal: Vectors) -> float:
    """Return the angle between two planes, from 0 to 90."""
    lengths = np.linalg.norm(first_normal) * np.linalg.norm(second_normal)
    cosine = float(abs(first_normal @ second_normal) / lengths)
    return degrees(acos(min(1, cosine)))


def compute_standard_axes(normal: Vectors) -> Vectors:
    """Return the unit vectors down and across a plane as it is seen from the apex: (2, 3)."""
    down = _DOWN_DIRECTION - (_DOWN_DIRECTION @ normal) * normal
    if np.linalg.norm(down) < 0.1:
        down = np.cross(normal, APEX_DIRECTION)
    down /= np.linalg.norm(down)
    return np.array([down, np.cross(normal, down)])


class Cine(NamedTuple):
    """The frames of one slice through the cardiac cycle."""

    frames: Pixels
    """(time, rows, columns), with blood bright."""
    steps: Vectors
    """The displacement from one row to the next, and from one column to the next: (2, 3)."""
    trigger_times_ms: Sequence[float] | None = None
    """The delay of each frame after the trigger, which is usually the R wave."""

    def resample_frames(
        self,
        size: int,
        field_of_view_mm: float,
        center_mm: Vectors,
        frame_indices: Sequence[int] | None = None,
    ) -> Pixels:
        """Resample the frames to squares in the standard orientation: (time, size, size).

        `center_mm` is measured down and across that view, from the middle of the stored frames.
        By default, `frame_indices` is every frame.
        """
        # Sampling at about the stored spacing and then averaging prevents aliasing.
        output_spacing = field_of_view_mm / size
        stored_spacing = np.linalg.norm(self.steps, axis=1).min()
        oversampling = min(MAX_OVERSAMPLING, ceil(output_spacing / stored_spacing - 0.3) or 1)

        view_axes = compute_standard_axes(compute_plane_normal(self.steps))
        view_to_stored = np.linalg.pinv(self.steps.T) @ view_axes.T
        matrix = view_to_stored * output_spacing / oversampling
        stored_center = np.array(self.frames.shape[1:]) / 2
        offset = stored_center + view_to_stored @ (center_mm - field_of_view_mm / 2)
        # Pillow orders coordinates as (column, row).
        coefficients = np.column_stack([matrix[::-1, ::-1], offset[::-1]]).ravel().tolist()

        frame_indices = frame_indices or range(len(self.frames))
        views = np.empty((len(frame_indices), size, size), np.float32)
        for view_index, frame_index in enumerate(frame_indices):
            oversampled = Image.fromarray(self.frames[frame_index]).transform(
                (size * oversampling, size * oversampling),
                Image.Transform.AFFINE,
                coefficients,
                Image.Resampling.BILINEAR,
            )
            views[view_index] = np.asarray(oversampled.reduce(oversampling))
        return views


class LazySlice(NamedTuple):
    """A slice whose pixels have not been decoded yet."""

    frame_count: int
    decode: Callable[[int | None], Cine]
    """Decodes the frame at an index, or all frames for None."""

    def read_cine(self) -> Cine:
        """Decode and validate all frames, with their minimum subtracted."""
        if not MIN_CINE_FRAMES <= self.frame_count <= MAX_CINE_FRAMES:
            raise ImageError(
                f"has {self.frame_count} frame(s) in a slice, but this model takes a cine, "
                f"with {MIN_CINE_FRAMES} to {MAX_CINE_FRAMES:,}"
            )
        cine = self.decode(None)
        np.subtract(cine.frames, find_black_level(cine.frames), out=cine.frames)
        if not np.ptp(cine.frames, axis=(1, 2)).all():
            raise ImageError("has a blank frame")
        return cine


def find_black_level(pixels: NDArray[Any]) -> float:
    """Return the minimum of `pixels`. Raise `ImageError` if they are constant or not finite."""
    minimum, maximum = np.float32(pixels.min()), np.float32(pixels.max())
    if not np.isfinite(maximum - minimum):
        raise ImageError("has pixels that are not finite numbers")
    if minimum == maximum:
        raise ImageError("is blank")
    return float(minimum)
