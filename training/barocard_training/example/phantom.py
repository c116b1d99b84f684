"""A synthetic short-axis cine. Strain flattens its septum and dilates its right ventricle."""

import gzip
from typing import Any

import nibabel
import numpy as np
from numpy.typing import ArrayLike, NDArray

from barocard_scoring.images.cine import compute_standard_axes

IMAGE_SIZE = 96
FRAME_COUNT = 12
SLICE_THICKNESS_MM = 8
MEAN_NORMAL = (0.62, -0.67, -0.4)  # in DICOM's patient coordinates

# Tissue intensities.
BLOOD = 0.8
MUSCLE = 0.2
LIVER = 0.3
FAT = 0.95
LUNG = 0.04


class _Canvas:
    """Frames over a grid of coordinates in millimeters, with the heart near the origin."""

    def __init__(self, x: NDArray[Any], y: NDArray[Any]) -> None:
        self.x = x.astype(np.float32)
        self.y = y.astype(np.float32)
        self.pixels: NDArray[Any] = np.zeros_like(self.x)

    def compute_ellipse_depth(
        self, center_x: ArrayLike, center_y: float, radius_x: ArrayLike, radius_y: ArrayLike
    ) -> NDArray[np.float32]:
        """Approximate each pixel's signed distance from an ellipse's edge, positive inside."""
        radius_x = np.asarray(radius_x, np.float32)
        radius_y = np.asarray(radius_y, np.float32)
        scaled_x = (self.x - np.asarray(center_x, np.float32)) / radius_x
        scaled_y = (self.y - center_y) / radius_y
        relative_radius = np.sqrt(scaled_x**2 + scaled_y**2)
        return np.asarray((1 - relative_radius) * np.sqrt(radius_x * radius_y))

    def fill_region(self, depth: NDArray[np.float32], intensity: float) -> None:
        """Set the pixels of positive `depth` to `intensity`, with a 3 mm soft edge."""
        opacity = np.clip(depth / 3 + 0.5, 0, 1)
        self.pixels = self.pixels + opacity * (intensity - self.pixels)


def make_phantom_file(strain: float, rng: np.random.Generator) -> bytes:
    """Return a gzipped 4-D NIfTI file of one slice, with a random spacing and orientation."""
    normal = np.array(MEAN_NORMAL) + rng.normal(0, 0.1, 3)
    normal /= np.linalg.norm(normal)
    angle = rng.uniform(-np.pi, np.pi)
    spacing_mm = rng.uniform(2.7, 3.1)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    pixel_steps = spacing_mm * rotation

    centered_indices = np.indices((IMAGE_SIZE, IMAGE_SIZE)) - (IMAGE_SIZE - 1) / 2
    y, x = np.einsum("sd,src->drc", pixel_steps, centered_indices)
    frames = _draw_frames(x, y, strain, rng)

    voxel_steps = np.vstack(
        [pixel_steps @ compute_standard_axes(normal), SLICE_THICKNESS_MM * normal]
    )
    affine = np.eye(4)
    affine[:3, :3] = (voxel_steps * [-1, -1, 1]).T  # from DICOM's LPS to NIfTI's RAS
    image = nibabel.Nifti1Image(frames.transpose(1, 2, 0)[:, :, None], affine)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = b"SYNTHETIC phantom"
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def _draw_frames(
    x: NDArray[Any], y: NDArray[Any], strain: float, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Draw (frames, rows, columns) over coordinates in the standard short-axis view."""
    center = complex(*rng.normal(0, 10, 2))
    coordinates = (x + 1j * y - center) / rng.normal(1, 0.06)
    coordinates *= np.exp(1j * rng.normal(0, 0.2))
    canvas = _Canvas(coordinates.real, coordinates.imag)
    _draw_body(canvas, rng)

    phase = np.arange(FRAME_COUNT)[:, None, None] / FRAME_COUNT
    systole_phase = rng.uniform(0.3, 0.45)
    warped_phase = np.interp(phase, [0, systole_phase, 0.9, 1], [0, 0.5, 1, 1])
    contraction = np.sin(np.pi * warped_phase) ** 2
    dilation, flattening = strain + rng.normal(0, 0.3, 2)
    _draw_right_ventricle(canvas, contraction, dilation, strain, rng)
    _draw_left_ventricle(canvas, contraction, flattening, rng)

    coil_gain = np.exp(canvas.x * rng.normal(0, 0.002) - canvas.y * rng.uniform(0, 0.004))
    noise = rng.standard_normal(canvas.pixels.shape, np.float32) * rng.uniform(0.015, 0.04)
    magnitude = np.abs(canvas.pixels * coil_gain + noise)
    return np.asarray(magnitude.clip(0, 1.5) * 80, np.uint8)


def _draw_body(canvas: _Canvas, rng: np.random.Generator) -> None:
    body = canvas.compute_ellipse_depth(-10, 30, rng.normal(150, 8), rng.normal(118, 6))
    canvas.fill_region(body, FAT)
    canvas.fill_region(body - rng.uniform(5, 16), MUSCLE)
    canvas.fill_region(body - 24, LUNG)

    liver = canvas.compute_ellipse_depth(rng.normal(-40, 10), 105, 105, 58)
    canvas.fill_region(np.minimum(liver, body - 20), LIVER)


def _draw_right_ventricle(
    canvas: _Canvas,
    contraction: NDArray[Any],
    dilation: float,
    strain: float,
    rng: np.random.Generator,
) -> None:
    shortening = np.clip(0.24 - 0.05 * dilation, 0.05, 0.4)
    scale = np.exp(0.13 * dilation) * (1 - shortening * contraction)
    cavity = canvas.compute_ellipse_depth(-24 * scale, -3, 34 * scale, 38 * np.sqrt(scale))
    wall_thickness = np.clip(4 + 0.9 * strain, 2, 8)
    canvas.fill_region(cavity + wall_thickness, MUSCLE)
    canvas.fill_region(cavity, BLOOD * rng.uniform(0.85, 1))


def _draw_left_ventricle(
    canvas: _Canvas, contraction: NDArray[Any], flattening: float, rng: np.random.Generator
) -> None:
    radius = rng.normal(24, 2) * (1 - 0.3 * contraction)
    wall_thickness = rng.normal(8, 0.8) + 4 * contraction
    flattened_fraction = np.clip(0.3 + 0.17 * flattening, 0, 0.8) * (0.6 + 0.4 * contraction)
    septum = (canvas.x - 12 + radius * (1 - flattened_fraction)).astype(np.float32)
    cavity = np.minimum(canvas.compute_ellipse_depth(12, 0, radius, radius), septum)
    canvas.fill_region(cavity + wall_thickness.astype(np.float32), MUSCLE)
    canvas.fill_region(cavity, BLOOD)
