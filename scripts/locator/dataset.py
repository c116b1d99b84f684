"""Training examples from the contoured short-axis stacks of the Sunnybrook Cardiac Data."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from numpy.typing import NDArray

from barocard_scoring.images.cine import compute_plane_normal, compute_standard_axes
from scripts.locator.overload import CAVITY_LABEL, WALL_LABEL, draw_pressure_overload

HELD_OUT_STEP = 3
NEGATIVE_FRAME_STEP = 5
MIN_OVERLOAD_AREA_MM2 = 500.0
OVERLOAD_PROBABILITY = 0.7


class Patient(NamedTuple):
    """A row of `table.csv`, with the paths of its files. Indices count from 0."""

    image_path: Path
    mask_path: Path
    first_slice: int
    last_slice: int
    diastole: int
    systole: int
    is_held_out: bool
    """Every third patient is left for the benchmark."""


class Example(NamedTuple):
    """A square frame and its labels."""

    frame: NDArray[np.uint8]
    labels: NDArray[np.uint8]
    has_wall_label: bool
    """False at end-systole, where only the cavity is contoured."""
    center_mm: NDArray[np.float64]
    """The (x, y) of the patient's ventricle, from the middle of the frame."""
    half_width_mm: float


def read_patients(directory: Path) -> list[Patient]:
    """Read `table.csv` in `directory`, and hold out one patient in every HELD_OUT_STEP."""
    with (directory / "table.csv").open(newline="") as file:
        return [
            Patient(
                image_path=directory / row["image"],
                mask_path=directory / f"{row['patient']}_mask.nii.gz",
                first_slice=int(row["first_contoured_slice"]),
                last_slice=int(row["last_contoured_slice"]),
                diastole=int(row["ed_frame"]),
                systole=int(row["es_frame"]),
                is_held_out=index % HELD_OUT_STEP == 0,
            )
            for index, row in enumerate(csv.DictReader(file))
        ]


def load_examples(directory: Path, seed: int = 0) -> list[Example]:
    """Load the examples of all patients that are not held out."""
    rng = np.random.default_rng(seed)
    patients = [patient for patient in read_patients(directory) if not patient.is_held_out]
    return [example for patient in patients for example in _iter_examples(patient, rng)]


def _iter_examples(patient: Patient, rng: np.random.Generator) -> Iterator[Example]:
    """Yield contoured frames, synthetic variants of them, and frames with no left ventricle."""
    image: Any = nibabel.load(patient.image_path)
    mask_image: Any = nibabel.load(patient.mask_path)
    stack = np.asarray(image.dataobj, np.uint8).T  # (time, slice, y, x)
    masks = np.asarray(mask_image.dataobj, np.uint8).T  # (phase, slice, y, x)

    spacing_mm = float(image.header.get_zooms()[0])
    half_width_mm = spacing_mm * stack.shape[-1] / 2
    center_yx = np.argwhere(masks[0] == CAVITY_LABEL)[:, 1:].mean(axis=0)
    center_mm = (center_yx[::-1] + 0.5) * spacing_mm - half_width_mm
    angle = _compute_right_ventricle_angle(image.affine)

    frames = stack[[patient.diastole, patient.systole]]
    for phase_index, slice_index in np.argwhere(masks.any(axis=(2, 3))):
        frame, labels = frames[phase_index, slice_index], masks[phase_index, slice_index]
        yield Example(frame, labels, bool((labels == WALL_LABEL).any()), center_mm, half_width_mm)

        cavity = labels == CAVITY_LABEL
        is_large = cavity.sum() * spacing_mm**2 >= MIN_OVERLOAD_AREA_MM2
        if is_large and rng.random() < OVERLOAD_PROBABILITY:
            frame, labels = draw_pressure_overload(frame, cavity, spacing_mm, angle, rng)
            yield Example(frame, labels, True, center_mm, half_width_mm)

    for frame in _iter_negative_frames(stack, patient):
        yield Example(frame, np.zeros_like(frame), True, center_mm, half_width_mm)


def _iter_negative_frames(stack: NDArray[np.uint8], patient: Patient) -> Iterator[Any]:
    # A slice next to the contoured range may be merely unlabeled. At end-systole, however, the
    # base has moved towards the apex, so the slice before the range holds no ventricle.
    for slice_index in range(stack.shape[1]):
        if slice_index == patient.first_slice - 1:
            yield stack[patient.systole, slice_index]
        elif not patient.first_slice - 1 <= slice_index <= patient.last_slice + 1:
            yield from stack[::NEGATIVE_FRAME_STEP, slice_index]


def _compute_right_ventricle_angle(affine: NDArray[np.float64]) -> float:
    """Return the direction in a stored frame that is to the left in the standard view."""
    steps = (affine[:3, [1, 0]] * np.array([[-1], [-1], [1]])).T  # from RAS to patient coordinates
    _down, across = compute_standard_axes(compute_plane_normal(steps))
    return float(np.arctan2(*(steps @ -across)))
