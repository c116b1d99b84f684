"""The ventricle locator: the mid-ventricular slice, its center, end-diastole and end-systole.

A stored model names the finder that it was trained with. A change to what it selects, in the
network or in this module, must therefore be a new entry of `FINDERS`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError
from barocard_scoring.images.cardiac_phases import CardiacPhases
from barocard_scoring.images.cine import Cine, LazySlice, Pixels, Vectors
from barocard_scoring.images.segmentation import (
    PIXEL_AREA_CM2,
    PIXEL_SPACING_MM,
    Segmentation,
    Segmenter,
)
from barocard_scoring.images.types import NoVentricleError

MAX_SLICES = 100
MAX_CANDIDATE_SLICES = 3
SEARCH_SIZE, TRACKING_SIZE = 144, 64  # pixels: the whole chest, and the ventricle's surroundings
SEARCH_PHASES = (0.0, 0.5)  # fractions of the cycle, so that at least one is in diastole
MAX_CAVITY_RADIUS_MM = 55.0
CENTER_BLUR_MM = 15.0
MIN_VISIBLE_AREA_CM2 = 1.0
UNENCLOSED_WEIGHT = 0.02  # of cavity that no wall surrounds, such as a dilated right ventricle

# What a beating ventricle must show.
MIN_DIASTOLIC_AREA_CM2 = 5.0
MIN_WALL_COVERAGE = 0.9
MIN_AREA_CHANGE = 0.03
WALL_SECTOR_COUNT = 12

MIN_ARTIFACT_DEVIATION = 0.35  # of the mean intensity around the ventricle
HARMONIC_COUNT = 4
SYSTOLIC_TROUGH_WIDTH = 0.12  # as a fraction of the range of the area
BLOOD_QUANTILE = 0.75  # of the cavity, which also holds the dark papillary muscles
R_WAVE_WEIGHT, R_WAVE_WIDTH_MS = 0.15, 60.0


class Ventricle(NamedTuple):
    """The left ventricle in one slice."""

    phases: CardiacPhases
    areas_cm2: Vectors
    """Of the cavity, in each frame."""
    wall_coverage: float
    """The fraction of directions from the center that meet myocardium, at end-diastole."""
    blood_intensity: float
    """In the cavity, at end-diastole."""
    most_changed_frame: int
    """The index of the frame whose pixels near the ventricle differ most from end-diastole."""
    artifact_count: int
    """The number of frames that were ignored, for signal loss or another gross artifact."""

    @property
    def area_change(self) -> float:
        """The amplitude of the beat, as a fraction of the largest area. Noise adds little to it."""
        first_harmonic = _smooth_cycle(self.areas_cm2, 1)
        return float(np.ptp(first_harmonic) / self.areas_cm2.max())

    @property
    def is_beating(self) -> bool:
        """Whether the cavity's area, its wall coverage and its change all reach their minimums."""
        return bool(
            self.areas_cm2[self.phases.diastole] >= MIN_DIASTOLIC_AREA_CM2
            and self.wall_coverage >= MIN_WALL_COVERAGE
            and self.area_change >= MIN_AREA_CHANGE
        )

    @property
    def is_cycle_truncated(self) -> bool:
        """Whether the area jumps from the last frame to the first, as if frames were missing."""
        largest_step = np.abs(np.diff(self.areas_cm2)).max()
        closing_step = abs(self.areas_cm2[0] - self.areas_cm2[-1])
        return bool(closing_step > max(0.75 * np.ptp(self.areas_cm2), 2 * largest_step))


class LocatedSlice(NamedTuple):
    """The selected slice, its decoded frames, and the ventricle in them."""

    slice_index: int
    cine: Cine
    ventricle: Ventricle


def locate_ventricle(
    slices: Sequence[LazySlice], segmenter: Segmenter, slice_index: int | None = None
) -> LocatedSlice:
    """Locate the ventricle in the mid-ventricular slice, or in the slice at `slice_index`.

    This decodes two frames of each slice, and all frames of the selected slice and its neighbors.
    It raises `NoVentricleError` if no slice near the middle shows a beating left ventricle.
    """
    for index in _rank_slices(slices, segmenter) if slice_index is None else [slice_index]:
        center_mm = find_ventricle_center(slices[index], segmenter)
        neighbor_areas_cm2 = _measure_neighbors(slices, index, center_mm, segmenter)
        cine = slices[index].read_cine()
        ventricle = measure_ventricle(cine, center_mm, segmenter, neighbor_areas_cm2)
        if ventricle.is_beating:
            return LocatedSlice(index, cine, ventricle)
        del cine  # release it before the next slice is decoded
    raise NoVentricleError("shows no beating left ventricle in a short-axis view")


def find_ventricle_center(lazy_slice: LazySlice, segmenter: Segmenter) -> Vectors:
    """Search a slice's whole field of view, and return a center for `Cine.resample_frames`."""
    _, cavities, walls = _search_slices([lazy_slice], segmenter)
    return _find_cavity_center(cavities.mean(axis=0) * _compute_enclosure(walls))


def track_ventricle(cine: Cine, center_mm: Vectors, segmenter: Segmenter) -> Segmentation:
    """Segment every frame around `center_mm`, and discount cavity that lies outside the wall."""
    views, cavities, walls = segmenter.segment([cine], TRACKING_SIZE, center_mm)
    weights = _compute_enclosure(walls) * _make_disc(TRACKING_SIZE, np.zeros(2))
    return Segmentation(views, cavities * weights, walls)


def measure_ventricle(
    cine: Cine, center_mm: Vectors, segmenter: Segmenter, neighbor_areas_cm2: Vectors | float = 0.0
) -> Ventricle:
    """Measure the ventricle near `center_mm`. Check `is_beating` before using the result.

    `neighbor_areas_cm2` is added to the areas to select the phases, which makes them less noisy.
    """
    segmentation = track_ventricle(cine, center_mm, segmenter)
    areas_cm2, has_artifact = _compute_areas(segmentation)
    diastole, systole = _select_phases(
        areas_cm2 + neighbor_areas_cm2, has_artifact, cine.trigger_times_ms
    )

    cavity = segmentation.cavity[diastole]
    offset_mm = _compute_centroid(cavity)
    cavity_intensities = segmentation.views[diastole][cavity >= cavity.max() / 2]
    heart_pixels = segmentation.views[:, _make_disc(TRACKING_SIZE, offset_mm)]
    changes = np.square(heart_pixels - heart_pixels[diastole]).mean(axis=1)
    return Ventricle(
        CardiacPhases(center_mm + offset_mm, diastole, systole),
        areas_cm2,
        wall_coverage=_compute_wall_coverage(segmentation.wall[diastole], offset_mm),
        blood_intensity=float(np.quantile(cavity_intensities, BLOOD_QUANTILE)),
        most_changed_frame=int(np.where(has_artifact, -np.inf, changes).argmax()),
        artifact_count=int(has_artifact.sum()),
    )


def _rank_slices(slices: Sequence[LazySlice], segmenter: Segmenter) -> list[int]:
    """Return the indices of the slices with a cavity that are nearest to the ventricle's middle."""
    if len(slices) == 1:
        return [0]
    if len(slices) > MAX_SLICES:
        raise ImageError(f"has more than the limit of {MAX_SLICES} slices")

    # Only cavity that wall surrounds counts, which excludes the outflow tract.
    segmentation = _search_slices(slices, segmenter)
    enclosures = np.array([_compute_enclosure(wall[None]) for wall in segmentation.wall])
    cavities = segmentation.cavity * enclosures > 0.5
    cavities = cavities.reshape(len(SEARCH_PHASES), len(slices), SEARCH_SIZE, SEARCH_SIZE)

    # Ignore detections far from the ventricle's axis, such as the stomach.
    cavities &= _make_disc(SEARCH_SIZE, _find_cavity_center(cavities.mean(axis=(0, 1))))
    is_visible = cavities.sum(axis=(2, 3)) * PIXEL_AREA_CM2 >= MIN_VISIBLE_AREA_CM2
    visible_indices = np.nonzero(is_visible)[1]
    if not len(visible_indices):
        return [len(slices) // 2]  # reading it may give a better reason, such as a blank image

    middle = visible_indices.mean()
    candidates = np.unique(visible_indices).tolist()
    return sorted(candidates, key=lambda index: abs(index - middle))[:MAX_CANDIDATE_SLICES]


def _search_slices(slices: Sequence[LazySlice], segmenter: Segmenter) -> Segmentation:
    """Segment the whole frame of each slice at each of `SEARCH_PHASES`.

    The phase is the outer loop, since a NIfTI file stores one time point after another.
    """
    cines = (_read_frame(lazy_slice, phase) for phase in SEARCH_PHASES for lazy_slice in slices)
    return segmenter.segment(cines, SEARCH_SIZE, np.zeros(2))


def _read_frame(lazy_slice: LazySlice, phase: float) -> Cine:
    """Decode the frame at `phase` of the cycle, and subtract its minimum."""
    cine = lazy_slice.decode(int(phase * lazy_slice.frame_count))
    np.subtract(cine.frames, cine.frames.min(), out=cine.frames)
    return cine


def _measure_neighbors(
    slices: Sequence[LazySlice], index: int, center_mm: Vectors, segmenter: Segmenter
) -> Vectors:
    """Sum the cavity areas of the slices next to `index`, omitting those that are not usable."""
    frame_count = slices[index].frame_count
    total_cm2 = np.zeros(frame_count)
    for neighbor_index in (index - 1, index + 1):
        if not 0 <= neighbor_index < len(slices):
            continue
        if slices[neighbor_index].frame_count != frame_count:
            continue
        with suppress(ImageError):
            segmentation = track_ventricle(slices[neighbor_index].read_cine(), center_mm, segmenter)
            areas_cm2, _ = _compute_areas(segmentation)
            if areas_cm2.min() >= MIN_VISIBLE_AREA_CM2:
                total_cm2 += areas_cm2
    return total_cm2


def _compute_enclosure(walls: Pixels) -> Pixels:
    """Weigh each pixel by whether, in some frames, it has wall on all four sides: (size, size)."""
    is_wall = (walls > 0.5).any(axis=0)
    is_enclosed = np.ones_like(is_wall)
    for axis in (0, 1):
        wall_counts = is_wall.cumsum(axis)
        has_wall_after = is_wall | (wall_counts < is_wall.sum(axis, keepdims=True))
        is_enclosed &= (wall_counts > 0) & has_wall_after
    return np.where(is_enclosed, 1, UNENCLOSED_WEIGHT).astype(np.float32)


def _compute_areas(segmentation: Segmentation) -> tuple[Vectors, NDArray[np.bool_]]:
    """Return each frame's cavity area, interpolated where it has an artifact, and which have one.

    A frame has an artifact if it differs from the median frame far more than a beat explains.
    """
    median_view = np.median(segmentation.views, axis=0)
    deviations = np.abs(segmentation.views - median_view).mean(axis=(1, 2))
    is_large = deviations > MIN_ARTIFACT_DEVIATION * median_view.mean()
    has_artifact = is_large & (deviations > 2 * np.median(deviations))

    areas_cm2 = segmentation.cavity.sum(axis=(1, 2), dtype=float) * PIXEL_AREA_CM2
    times = np.arange(len(areas_cm2))
    valid_times = times[~has_artifact]
    return np.interp(times, valid_times, areas_cm2[valid_times], period=len(times)), has_artifact


def _select_phases(
    areas_cm2: Vectors, has_artifact: NDArray[np.bool_], trigger_times_ms: Sequence[float] | None
) -> tuple[int, int]:
    """Return the frames without an artifact that have the largest and the smallest cavity."""
    smoothed = _smooth_cycle(areas_cm2, HARMONIC_COUNT)
    fill_fractions = (smoothed - smoothed.min()) / (np.ptp(smoothed) or 1)

    # A failing ventricle has a long, flat trough, whose circular mean is steadier than its minimum.
    phasors = np.exp(2j * np.pi * np.arange(len(smoothed)) / len(smoothed))
    trough_weights = np.exp(-fill_fractions / SYSTOLIC_TROUGH_WIDTH) * ~has_artifact
    alignments = (phasors * np.conj(trough_weights @ phasors)).real
    systole = int(np.where(has_artifact, -np.inf, alignments).argmax())

    # The area has a plateau in late diastole. The R wave breaks that tie, but cannot outweigh the
    # pixels, since a scan may be triggered by the pulse instead.
    if trigger_times_ms is not None:
        times = np.array(trigger_times_ms)
        cycle_ms = np.ptp(times) + np.median(np.diff(times))
        distances_ms = np.minimum(np.abs(times), np.abs(cycle_ms - times))
        fill_fractions += R_WAVE_WEIGHT * np.exp(-0.5 * (distances_ms / R_WAVE_WIDTH_MS) ** 2)
    return int(np.where(has_artifact, -np.inf, fill_fractions).argmax()), systole


def _smooth_cycle(values: Vectors, harmonic_count: int) -> Vectors:
    """Keep the first `harmonic_count` harmonics of one period of a signal."""
    return np.fft.irfft(np.fft.rfft(values)[: harmonic_count + 1], len(values))


def _compute_wall_coverage(wall: Pixels, center_mm: Vectors) -> float:
    down, across = _get_pixel_offsets(len(wall), center_mm)
    turns = np.arctan2(down, across) / (2 * np.pi)
    sectors = np.floor(turns * WALL_SECTOR_COUNT) % WALL_SECTOR_COUNT
    return len(np.unique(sectors[wall > 0.5])) / WALL_SECTOR_COUNT


def _find_cavity_center(cavity: NDArray[Any]) -> Vectors:
    """Return the centroid of the largest blob in a square map of probabilities."""
    positions = _get_pixel_positions(len(cavity))
    blur = np.exp(-0.5 * ((positions[:, None] - positions) / CENTER_BLUR_MM) ** 2)
    peak_index = np.unravel_index(np.argmax(blur @ cavity @ blur), cavity.shape)
    return _compute_centroid(cavity * _make_disc(len(cavity), positions[list(peak_index)]))


def _compute_centroid(weights: NDArray[Any]) -> Vectors:
    marginals = np.array([weights.sum(axis=1), weights.sum(axis=0)])
    return np.asarray(marginals @ _get_pixel_positions(len(weights)) / (weights.sum() or 1))


def _make_disc(size: int, center_mm: Vectors) -> NDArray[np.bool_]:
    return np.asarray(np.hypot(*_get_pixel_offsets(size, center_mm)) <= MAX_CAVITY_RADIUS_MM)


def _get_pixel_offsets(size: int, center_mm: Vectors) -> tuple[Vectors, Vectors]:
    """Return each pixel's distance down and across from `center_mm`: (size, 1) and (size,)."""
    positions = _get_pixel_positions(size)
    return positions[:, None] - center_mm[0], positions - center_mm[1]


def _get_pixel_positions(size: int) -> Vectors:
    return (np.arange(size) + 0.5 - size / 2) * PIXEL_SPACING_MM
