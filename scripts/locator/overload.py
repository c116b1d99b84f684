"""Draw right ventricular pressure overload onto a real frame.

The training patients have no pulmonary hypertension. Without these synthetic examples, the network
mistakes a dilated, thick-walled right ventricle for the left one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

CAVITY_LABEL, WALL_LABEL = 1, 2
FLAT_SHADING_PROBABILITY = 0.4


def draw_pressure_overload(
    frame: NDArray[np.uint8],
    cavity: NDArray[np.bool_],
    spacing_mm: float,
    right_ventricle_angle: float,
    rng: np.random.Generator,
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Flatten the septum and dilate the right ventricle. Return the new frame and its labels.

    `right_ventricle_angle` is the direction from the left ventricle, as `arctan2(row, column)`.
    """
    rows, columns = np.indices(frame.shape) - np.argwhere(cavity).mean(axis=0)[:, None, None]
    angle = right_ventricle_angle + rng.normal(0, 0.25)
    positions_mm = spacing_mm * (columns + 1j * rows) * np.exp(-1j * angle)
    radial_mm, lateral_mm = positions_mm.real, positions_mm.imag
    radius_mm = spacing_mm * np.sqrt(cavity.sum() / np.pi)

    septum_mm = radius_mm * rng.uniform(0.15, 0.9)
    septum_bow_mm = rng.uniform(-0.3, 0.15) * lateral_mm**2 / radius_mm
    new_cavity = cavity & (radial_mm < septum_mm + septum_bow_mm)
    distance_mm = spacing_mm * (np.asarray(ndimage.distance_transform_edt(~new_cavity)) - 0.5)
    wall_depth_mm = rng.uniform(6, 13) - distance_mm

    width_mm, height_mm = rng.uniform(22, 55), radius_mm + rng.uniform(5, 35)
    center_mm = septum_mm + width_mm * rng.uniform(0.1, 0.9)
    ellipse_radius = np.hypot((radial_mm - center_mm) / width_mm, lateral_mm / height_mm)
    right_depth_mm = (1 - ellipse_radius) * np.sqrt(width_mm * height_mm)

    blood = float(frame[cavity].mean())
    muscle = blood * rng.uniform(0.2, 0.45)
    is_flat = rng.random() < FLAT_SHADING_PROBABILITY
    canvas = np.asarray(ndimage.median_filter(frame, 9) if is_flat else frame, float)
    texture = 0.0 if is_flat else ndimage.gaussian_filter(rng.normal(0, 0.45, frame.shape), 1)

    def paint(depth_mm: NDArray[Any], intensity: Any) -> None:
        opacity = np.clip(depth_mm / spacing_mm + 0.5, 0, 1)
        canvas[:] += opacity * (intensity - canvas)

    paint(np.where(cavity, spacing_mm, -spacing_mm), muscle)
    paint(right_depth_mm + rng.uniform(2, 9), muscle * (1 + texture))
    paint(right_depth_mm, blood * rng.uniform(0.8, 1.15) * (1 + texture))
    paint(wall_depth_mm, muscle * (1 + texture))
    paint(-distance_mm, blood if is_flat else frame)

    labels = np.select([new_cavity, wall_depth_mm > 0], [CAVITY_LABEL, WALL_LABEL])
    return canvas.clip(0, 255).astype(np.uint8), labels.astype(np.uint8)
