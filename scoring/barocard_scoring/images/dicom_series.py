"""Select one stack of cine slices from a study. This uses header values only, never pixels.

A series is not a stack: some scanners put each slice in its own series, and others put several
planes in one. Frames are therefore grouped by geometry. SliceLocation is not used, since it need
not be measured along the normal.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from barocard_scoring.errors import ImageError
from barocard_scoring.images.cine import (
    APEX_DIRECTION,
    MAX_TILT_DEGREES,
    MIN_CINE_FRAMES,
    Vectors,
    compute_plane_normal,
    compute_tilt_degrees,
)
from barocard_scoring.images.dicom_headers import FrameHeader, Protocol
from barocard_scoring.images.dicom_timing import (
    MAX_HEARTBEAT_MS,
    get_trigger_times,
    select_last_repetition,
)
from barocard_scoring.images.types import AmbiguousSeriesError

SAME_SLICE_MM = 0.5
MAX_REPEAT_OFFSET = 0.4  # of the slice thickness: overlapping slices are at least 0.5 apart
DEFAULT_THICKNESS_MM = 6.0
MAX_PARAMETER_RATIO = 1.5  # within one protocol, since scanners adapt echo time and flip angle
PARALLEL_DEGREES = 3
SHORT_AXIS_DEGREES = 45  # a plane this close to the typical short axis may be one
TILT_MARGIN_DEGREES = 20  # planes that differ by less in their tilt are equally suitable
MAX_FRAME_COUNT_RATIO = 1.5  # between the slices of one stack
MAX_PLANES = 200
MAX_LISTED_SERIES = 20


class Acquisition(NamedTuple):
    """The frames of one slice in one series, in no particular order."""

    frames: list[FrameHeader]
    depth: float
    """The position along the normal, which increases from base to apex."""

    @property
    def series_number(self) -> int | None:
        """The series number of the first frame."""
        return self.frames[0].series_number

    @property
    def suitability(self) -> Suitability:
        """The properties by which this acquisition is ranked against others."""
        header, times = self.frames[0], get_trigger_times(self.frames)
        is_gated = times is not None and max(times) - min(times) <= MAX_HEARTBEAT_MS
        return Suitability(
            header.is_magnitude, not header.has_preparation_pulse, is_gated, not header.is_derived
        )


class Suitability(NamedTuple):
    """What distinguishes a cine from phase images, maps, perfusion and post-processed copies.

    The fields are in order of importance, and True is preferred.
    """

    is_magnitude: bool
    has_no_preparation_pulse: bool
    is_gated: bool
    is_original: bool


class Stack(NamedTuple):
    """Parallel acquisitions at distinct depths, from base to apex."""

    slices: list[Acquisition]
    normal: Vectors

    @property
    def series_numbers(self) -> list[int]:
        """The distinct series numbers of the slices, in ascending order."""
        numbers = {acquisition.series_number for acquisition in self.slices}
        return sorted(number for number in numbers if number is not None)

    @property
    def file_indices(self) -> list[int]:
        """The distinct indices of the frames' files, in ascending order."""
        frames = (frame for acquisition in self.slices for frame in acquisition.frames)
        return sorted({frame.file_index for frame in frames})


def select_stack(
    headers: Sequence[FrameHeader],
    plane: Sequence[float] | None = None,
    series_number: int | None = None,
) -> Stack:
    """Select the stack of a study that best matches a model's training images.

    Parameters
    ----------
    headers : sequence of FrameHeader
        Every frame of the study, after `drop_copies`.
    plane : sequence of 3 floats, optional
        The mean normal of the training slices. By default a short-axis stack is preferred.
    series_number : int, optional
        Restricts the choice to stacks that include this series.

    Raises
    ------
    ImageError
        If the study has no cine, or several equally suitable ones. The message lists their series.
    """
    stacks = []
    for normal, frames in _group_by_plane(headers):
        acquisitions = _split_into_acquisitions(frames, normal)
        for similar in _group_by_protocol(acquisitions):
            stacks += _assemble_stacks(_align_repeats(similar), normal, series_number)
    if not stacks:
        raise ImageError(
            f"has no slice with {MIN_CINE_FRAMES} or more grayscale frames, but this model takes a "
            "cine"
        )

    if series_number is not None:
        matching = [stack for stack in stacks if series_number in stack.series_numbers]
        if not matching:
            raise ImageError(f"has no cine in the requested series: it has {_describe(stacks)}")
        stacks = matching

    stacks = _keep_most_suitable(stacks, plane)
    if not stacks[0].slices[0].suitability.is_magnitude:
        raise ImageError("has a cine of phase, real or imaginary images: send the magnitude images")
    if len(stacks) > 1:
        first_numbers = {stack.series_numbers[0] for stack in stacks if stack.series_numbers}
        raise AmbiguousSeriesError(
            f"has {len(stacks)} equally suitable acquisitions: {_describe(stacks)}. Choose a "
            "series by its number, or send only one",
            sorted(first_numbers)[:MAX_LISTED_SERIES],
        )
    return stacks[0]


def select_series_frames(
    headers: Sequence[FrameHeader], series_number: int | None
) -> list[FrameHeader]:
    """Return the frames of the series `series_number`, or all frames for None."""
    return [header for header in headers if series_number in (None, header.series_number)]


def is_still_image(headers: Sequence[FrameHeader], series_number: int | None) -> bool:
    """Return whether a study, or else its series `series_number`, is a single frame."""
    if len(headers) == 1:
        return True
    # Some exports put each frame of a cine in its own series.
    frames = select_series_frames(headers, series_number)
    return len(frames) == 1 and frames[0].trigger_time_ms is None


def compute_steps(header: FrameHeader) -> Vectors:
    """Return a frame's `Cine.steps`."""
    # DICOM gives the direction along a row first, but the spacing between rows first.
    directions = np.reshape(header.orientation, (2, 3))[::-1]
    return np.asarray(directions * np.array(header.spacing)[:, None])


def _keep_most_suitable(stacks: list[Stack], plane: Sequence[float] | None) -> list[Stack]:
    """Apply the preferences in order. One that no stack satisfies is skipped."""
    reference = APEX_DIRECTION if plane is None else np.array(plane)

    def get_tilt(stack: Stack) -> float:
        return compute_tilt_degrees(stack.normal, reference)

    def prefer(predicate: Callable[[Stack], bool]) -> list[Stack]:
        return [stack for stack in stacks if predicate(stack)] or stacks

    if plane is not None:
        stacks = prefer(lambda stack: get_tilt(stack) < MAX_TILT_DEGREES)
    best_suitability = max(stack.slices[0].suitability for stack in stacks)
    stacks = prefer(lambda stack: stack.slices[0].suitability == best_suitability)

    # A single cine of a valve can be closer to the mean short axis than the patient's own stack.
    if compute_tilt_degrees(reference, APEX_DIRECTION) < SHORT_AXIS_DEGREES:
        stacks = prefer(lambda stack: len(stack.slices) >= 3)
    min_tilt = min(map(get_tilt, stacks))
    if plane is not None or min_tilt < SHORT_AXIS_DEGREES:
        stacks = prefer(lambda stack: get_tilt(stack) < min_tilt + TILT_MARGIN_DEGREES)

    max_slice_count = max(len(stack.slices) for stack in stacks)
    return prefer(lambda stack: len(stack.slices) > max_slice_count / 2)


def _describe(stacks: Sequence[Stack]) -> str:
    descriptions = []
    for stack in sorted(stacks, key=lambda stack: stack.series_numbers)[:MAX_LISTED_SERIES]:
        numbers, slice_count = stack.series_numbers, len(stack.slices)
        name = f"series {numbers[0]}" if numbers else "an unnumbered series"
        last_number = f" to {numbers[-1]}" if len(numbers) > 1 else ""
        descriptions.append(f"{name}{last_number} ({slice_count} slice{'s' * (slice_count > 1)})")
    return ", ".join(descriptions)


def drop_copies(headers: Sequence[FrameHeader]) -> list[FrameHeader]:
    """Keep one copy of a frame that was sent twice, or in two transfer syntaxes.

    Transcoding may assign a new instance UID, so the other header values identify the frame.
    """
    distinct: list[FrameHeader] = []
    for similar in _group_by(
        sorted(headers, key=lambda header: (header.is_lossy, header.transfer_syntax)),
        lambda header: (
            header.series_uid,
            header.frame_index,
            header.position,
            header.orientation,
            header.clocks,
            header.is_magnitude,
        ),
    ):
        best_syntax = similar[0].transfer_syntax
        same_syntax = (header for header in similar if header.transfer_syntax == best_syntax)
        copies = _group_by(same_syntax, lambda header: header.instance_uid)
        distinct += [instance[0] for instance in copies]
    return distinct


def _group_by_plane(headers: Sequence[FrameHeader]) -> list[tuple[Vectors, list[FrameHeader]]]:
    """Group the frames that have a valid geometry by their normal."""
    located = [
        header
        for header in headers
        if (len(header.position), len(header.orientation), len(header.spacing)) == (3, 6, 2)
    ]
    error = ImageError("lacks the position, orientation or pixel spacing that a cine needs")
    normals = np.empty((0, 3))
    groups: list[list[FrameHeader]] = []
    for frames in _group_by(located, lambda header: (header.orientation, header.spacing)):
        try:
            normal = compute_plane_normal(compute_steps(frames[0]))
        except ImageError as geometry_error:
            error = geometry_error
            continue
        matches = np.flatnonzero(np.abs(normals @ normal) >= np.cos(np.radians(PARALLEL_DEGREES)))
        if len(matches):
            groups[matches[0]] += frames
        elif len(groups) < MAX_PLANES:
            normals = np.vstack([normals, normal])
            groups.append(frames)
        else:
            raise ImageError(f"has more than the limit of {MAX_PLANES} plane orientations")
    if not groups:
        raise error
    return list(zip(normals, groups, strict=True))


def _split_into_acquisitions(frames: Sequence[FrameHeader], normal: Vectors) -> list[Acquisition]:
    """Group parallel frames by depth and series, and keep the groups that can be cines."""
    depths = np.array([frame.position for frame in frames]) @ normal
    frames_by_depth: dict[float, list[FrameHeader]] = defaultdict(list)
    slice_depth = -np.inf
    for index in np.argsort(depths, kind="stable").tolist():
        if depths[index] - slice_depth > SAME_SLICE_MM:
            slice_depth = float(depths[index])
        if frames[index].shape[2] == 1 and np.isfinite(depths[index]):
            frames_by_depth[slice_depth].append(frames[index])

    acquisitions = []
    for depth, slice_frames in frames_by_depth.items():
        for similar in _group_by(slice_frames, lambda frame: (frame.shape, frame.is_magnitude)):
            series = _group_by(similar, lambda frame: frame.series_uid)
            if len(series) == len(similar):  # some exports put each frame in its own series
                series = [similar]
            acquisitions += [
                Acquisition(select_last_repetition(series_frames), depth)
                for series_frames in series
                if len(series_frames) >= MIN_CINE_FRAMES
            ]
    return acquisitions


def _group_by_protocol(acquisitions: Sequence[Acquisition]) -> list[list[Acquisition]]:
    """Separate a cine from the tagging, scout and other series that are parallel to it."""
    groups = []
    for remaining in _group_by(acquisitions, _get_protocol_key):
        while remaining:
            protocol = remaining[0].frames[0].protocol
            similar: list[Acquisition] = []
            others: list[Acquisition] = []
            for acquisition in remaining:
                is_similar = _have_similar_parameters(protocol, acquisition.frames[0].protocol)
                (similar if is_similar else others).append(acquisition)
            groups.append(similar)
            remaining = others
    return groups


def _get_protocol_key(acquisition: Acquisition) -> Hashable:
    protocol = acquisition.frames[0].protocol
    return acquisition.suitability, protocol.name, protocol.options


def _have_similar_parameters(first: Protocol, second: Protocol) -> bool:
    pairs = [
        (first.echo_time_ms, second.echo_time_ms),
        (first.flip_angle_degrees, second.flip_angle_degrees),
    ]
    return all(max(a, b) <= MAX_PARAMETER_RATIO * min(a, b) for a, b in pairs if a and b)


def _align_repeats(acquisitions: Sequence[Acquisition]) -> list[Acquisition]:
    """Give one depth to the acquisitions of one slice, which a new breath-hold may displace."""
    aligned = []
    slice_depth = -np.inf
    for acquisition in sorted(acquisitions, key=lambda acquisition: acquisition.depth):
        thickness_mm = acquisition.frames[0].thickness_mm or DEFAULT_THICKNESS_MM
        if acquisition.depth - slice_depth > MAX_REPEAT_OFFSET * thickness_mm:
            slice_depth = acquisition.depth
        aligned.append(acquisition._replace(depth=slice_depth))
    return aligned


def _assemble_stacks(
    acquisitions: Sequence[Acquisition], normal: Vectors, series_number: int | None
) -> list[Stack]:
    """Join series that cover different depths, and substitute slices that were repeated."""
    layers: list[dict[float, Acquisition]] = []
    ordered = sorted(acquisitions, key=_get_acquisition_order)
    for series in _group_by(ordered, lambda acquisition: acquisition.frames[0].series_uid):
        for similar in _split_colliding(series):
            layer = next((layer for layer in layers if _can_join(layer, similar)), None)
            if layer is None:
                layers.append(layer := {})
            layer.update(similar)

    def get_priority(acquisition: Acquisition) -> tuple[bool, int]:
        number = acquisition.series_number
        return number is not None and number == series_number, number or 0

    # A technologist repeats a slice because the first attempt was poor, so the later one is used.
    main_layer, *other_layers = sorted(layers, key=len, reverse=True)
    for layer in other_layers:
        if len(layer) > len(main_layer) / 2:
            continue
        for depth, repeat in layer.items():
            current = main_layer.get(depth)
            if current and _is_repeat(current, repeat):
                main_layer[depth] = max(current, repeat, key=get_priority)

    return [Stack([layer[depth] for depth in sorted(layer)], normal) for layer in layers]


def _get_acquisition_order(acquisition: Acquisition) -> tuple[int, tuple[float, ...]]:
    return acquisition.series_number or 0, acquisition.frames[0].instance_number


def _split_colliding(series: Sequence[Acquisition]) -> list[dict[float, Acquisition]]:
    """Index a series by depth. Of two acquisitions with one depth and shape, the last is kept."""
    if len({acquisition.depth for acquisition in series}) == len(series):
        groups = [list(series)]
    else:
        groups = _group_by(series, lambda acquisition: acquisition.frames[0].shape)
    return [{acquisition.depth: acquisition for acquisition in group} for group in groups]


def _can_join(layer: dict[float, Acquisition], series: dict[float, Acquisition]) -> bool:
    if not layer.keys().isdisjoint(series):
        return False
    frame_counts = [
        median_low(len(acquisition.frames) for acquisition in group.values())
        for group in (layer, series)
    ]
    return max(frame_counts) <= MAX_FRAME_COUNT_RATIO * min(frame_counts)


def _is_repeat(first: Acquisition, second: Acquisition) -> bool:
    """Without a name or an echo time, nothing shows that two series have one protocol."""
    protocol = first.frames[0].protocol
    is_protocol_known = bool(protocol.name or protocol.echo_time_ms)
    return is_protocol_known and len(first.frames) == len(second.frames)


def _group_by[T](items: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    """Group `items` by key, in the order of their first occurrence."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(groups.values())
