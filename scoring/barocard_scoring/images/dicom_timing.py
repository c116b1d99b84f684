"""Order the frames of one slice in time, and check that they cover a whole cardiac cycle."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from barocard_scoring.errors import ImageError
from barocard_scoring.images.dicom_headers import CLOCK_KEYWORDS, FrameHeader

MAX_GAP_FRACTION = 0.16  # of the cycle
MIN_CYCLE_COVERAGE = 0.65  # prospective gating omits the end of diastole, and heart rates vary
MIN_HEARTBEAT_MS, MAX_HEARTBEAT_MS = 300.0, 2500.0
MIN_REPEATED_FRAME_COUNT = 5
MIN_DISTINCT_TIME_FRACTION = 0.9  # a scanner may round or clip two trigger times to one value


def sort_by_time(frames: Sequence[FrameHeader]) -> list[FrameHeader]:
    """Sort by the first clock that varies, and break its ties by the later clocks.

    Without such a clock, a multi-frame file is in stored order.
    """
    for clock_index in range(len(CLOCK_KEYWORDS)):
        times = [frame.clocks[clock_index] for frame in frames]
        distinct_count = len(set(times))
        if all(times) and distinct_count >= MIN_DISTINCT_TIME_FRACTION * len(frames):
            return sorted(frames, key=lambda frame: frame.clocks[clock_index:])
        if all(times) and distinct_count > 1:
            raise ImageError("has two acquisitions of one slice in one series: send one of them")

    if len({frame.file_index for frame in frames}) > 1:
        raise ImageError("has no trigger times or instance numbers to order its frames")
    return list(frames)


def select_last_repetition(frames: Sequence[FrameHeader]) -> list[FrameHeader]:
    """Keep the last acquisition of a slice that one series holds several times.

    In the order of instance numbers, the trigger times of each acquisition start again.
    """
    if not all(frame.instance_number and frame.trigger_time_ms is not None for frame in frames):
        return list(frames)

    ordered = sorted(frames, key=lambda frame: frame.instance_number)
    times = np.array([frame.trigger_time_ms for frame in ordered])
    boundaries = [0, *(np.flatnonzero(np.diff(times) < 0) + 1).tolist(), len(times)]
    runs = [times[start:stop] for start, stop in pairwise(boundaries)]
    run_length = len(runs[0])
    if run_length < MIN_REPEATED_FRAME_COUNT or any(len(run) != run_length for run in runs):
        return list(frames)
    have_overlap = max(run[0] for run in runs) < min(run[-1] for run in runs)
    return ordered[-run_length:] if have_overlap else list(frames)


def get_trigger_times(frames: Sequence[FrameHeader]) -> list[float] | None:
    """Return the frames' trigger times in milliseconds, if all are present and some differ."""
    times = [time for frame in frames if (time := frame.trigger_time_ms) is not None]
    return times if len(times) == len(frames) and len(set(times)) > 1 else None


def check_complete_cycle(frames: Sequence[FrameHeader], typical_span_ms: float) -> None:
    """Reject time-ordered `frames` whose trigger times show that files are missing.

    `typical_span_ms` is the median range of the trigger times over the slices of the stack.
    """
    times = get_trigger_times(frames)
    if times is None:
        return
    gaps = np.diff(times)
    median_gap = float(np.median(gaps))
    span_ms = cycle_ms = times[-1] - times[0]
    header = frames[0]

    if (frame_count := header.expected_frame_count) and frame_count > len(frames):
        cycle_ms = header.heartbeat_ms or frame_count * median_gap
        gaps = np.append(gaps, cycle_ms - span_ms)
    has_gap = gaps.max() > max(2.5 * median_gap, MAX_GAP_FRACTION * cycle_ms)

    is_too_short = False
    if not frame_count:
        # Each is a lower bound of the heartbeat, and the last trigger time lies within it.
        bounds_ms = [header.heartbeat_ms or 0, typical_span_ms, times[-1]]
        heartbeat_ms = max((bound for bound in bounds_ms if bound <= MAX_HEARTBEAT_MS), default=0)
        floor_ms = 0 if header.heartbeat_ms else MIN_HEARTBEAT_MS
        is_too_short = span_ms + median_gap < max(MIN_CYCLE_COVERAGE * heartbeat_ms, floor_ms)

    if has_gap or is_too_short:
        raise ImageError("lacks part of the cardiac cycle: some of its files are missing")
