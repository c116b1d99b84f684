"""The terms of a card: tables of points over the bins of features, and slopes."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from math import inf, nextafter
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    WithJsonSchema,
    model_validator,
)

from barocard_scoring.schema.columns import Feature, Level, Name, format_bounds, resolve_bounds
from barocard_scoring.schema.parsing import UNKNOWN, FloatArray, find_bin_indices
from barocard_scoring.utils.frozen_model import FrozenModel, Number, validate_unique
from barocard_scoring.utils.number_text import (
    count_decimal_places,
    format_number,
    format_signed,
    to_decimal,
)

MAX_AXES = 6
MAX_POINTS_MAGNITUDE = 1e15
# A bound on the relative error of a slope's floating-point operations. Adding it before rounding
# gives the result of decimal arithmetic, with operations that SQL, R and spreadsheets all have.
SLOPE_TOLERANCE = 1e-15

Side = Literal["left", "right"]


class Axis(FrozenModel):
    """The bins of one feature."""

    feature: Name
    cuts: tuple[Number, ...] = ()
    """For a number: increasing bin edges."""
    levels: tuple[Annotated[tuple[Level, ...], Field(min_length=1)], ...] = ()
    """For a category: the levels of each bin. Every level is in exactly one."""
    unknown: StrictBool = False
    """Whether there is a last bin for an unknown value."""
    closed: Side | tuple[Side, ...] = "left"
    """With left, a value on a cut is in the bin above it, and with right in the bin below it. A
    list has one side for each cut."""

    @model_validator(mode="after")
    def _validate_axis(self) -> Self:
        if len(self.sides) != len(self.cuts):
            raise ValueError(f"closed needs one side for each cut of {self.feature}")
        return self

    @property
    def sides(self) -> tuple[Side, ...]:
        """The value of `closed` for each cut."""
        return (self.closed,) * len(self.cuts) if isinstance(self.closed, str) else self.closed

    @property
    def edges(self) -> list[float]:
        """For each cut, the lowest number in the bin above it."""
        return [
            cut if side == "left" else nextafter(cut, inf)
            for cut, side in zip(self.cuts, self.sides, strict=True)
        ]

    @property
    def bin_count(self) -> int:
        """The number of bins for known values."""
        return len(self.levels) or len(self.cuts) + 1

    def check(self, feature: Feature) -> None:
        """Raise `ValueError` unless the bins partition the valid values of `feature`."""
        if feature.type == "category":
            binned_levels = sorted(level for group in self.levels for level in group)
            if self.cuts or binned_levels != sorted(feature.levels):
                raise ValueError(f"the bins of {feature.name} must list each of its levels once")
            return

        if self.levels or any(low >= high for low, high in pairwise(self.cuts)):
            raise ValueError(f"the bins of {feature.name} must be cuts in increasing order")

        low, high = resolve_bounds(feature.limits)
        if not all(low < edge <= high for edge in self.edges):
            raise ValueError(f"a cut of {feature.name} leaves a bin outside its limits")

    def format_bin_conditions(self) -> list[str]:
        """Return each bin's condition, such as 'age < 60'. The last is for an unknown value."""
        name = self.feature
        cuts = self._format_cuts()
        if self.levels:
            conditions = [_format_level_condition(name, group) for group in self.levels]
        elif cuts:
            inner_conditions = [f"{low.prefix} {name} {high.below}" for low, high in pairwise(cuts)]
            conditions = [f"{name} {cuts[0].below}", *inner_conditions, f"{name} {cuts[-1].above}"]
        else:
            conditions = [f"{name} known"]
        return [*conditions, f"{name} unknown"]

    def format_bin_labels(self) -> list[str]:
        """Like `format_bin_conditions`, without the feature's name."""
        if cuts := self._format_cuts():
            inner_labels = [
                f"{low.above.removeprefix('≥ ')} to {high.below.removeprefix('≤ ')}"
                for low, high in pairwise(cuts)
            ]
            labels = [cuts[0].below, *inner_labels, cuts[-1].above]
        elif self.levels:
            labels = [", ".join(group) for group in self.levels]
        else:
            labels = ["known"]
        return [*labels, "unknown"]

    def get_bin_lookup(self, feature: Feature) -> tuple[Sequence[float], Sequence[int]]:
        """Return edges on the encoded values, and the bin index of each interval they delimit."""
        if not self.levels:
            return self.edges, range(self.bin_count)

        level_bins = {level: index for index, group in enumerate(self.levels) for level in group}
        return range(1, len(feature.levels)), [level_bins[level] for level in feature.levels]

    def _format_cuts(self) -> list[_CutText]:
        return [
            _CutText(f"< {cut}", f"≥ {cut}", f"{cut} ≤")
            if side == "left"
            else _CutText(f"≤ {cut}", f"> {cut}", f"{cut} <")
            for cut, side in zip(map(format_number, self.cuts), self.sides, strict=True)
        ]


class _CutText(NamedTuple):
    """The comparisons with one cut, such as '< 60', '≥ 60' and '60 ≤'."""

    below: str
    above: str
    prefix: str


class BinLookup(NamedTuple):
    """An axis, prepared for searching. NaN sorts last, so the last edge selects the unknown bin."""

    feature_index: int
    edges: FloatArray
    bin_indices: NDArray[np.intp]

    @classmethod
    def from_axis(cls, axis: Axis, features: Sequence[Feature]) -> Self:
        """Prepare `axis` for a matrix whose rows are `features`."""
        feature_index = [feature.name for feature in features].index(axis.feature)
        edges, bin_indices = axis.get_bin_lookup(features[feature_index])
        return cls(
            feature_index, np.array([*edges, UNKNOWN]), np.array([*bin_indices, axis.bin_count])
        )

    def find_bins(self, values: FloatArray) -> NDArray[np.intp]:
        """Return the bin of each encoded value of this axis's feature."""
        return self.bin_indices.take(find_bin_indices(self.edges, values))


def _format_level_condition(name: str, levels: Sequence[str]) -> str:
    if len(levels) == 1:
        return f"{name} = {levels[0]}"
    return f"{name} in {{{', '.join(levels)}}}"


def _is_valid_points_value(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) < MAX_POINTS_MAGNITUDE  # False for NaN too.


def _parse_points(items: Sequence[Any], depth: int = 1) -> tuple[Any, ...]:
    """Convert nested lists of numbers to nested tuples of floats."""
    if all(map(_is_valid_points_value, items)):
        return tuple(float(item) + 0.0 for item in items)  # Adding zero turns -0.0 into 0.0.
    if depth < MAX_AXES and all(isinstance(item, list | tuple) for item in items):
        return tuple(_parse_points(item, depth + 1) for item in items)
    raise ValueError("must hold finite numbers, in one list for each axis")


class Term(FrozenModel):
    """A table of points over the bins of one feature, or a grid over those of several."""

    axes: Annotated[tuple[Axis, ...], Field(min_length=1, max_length=MAX_AXES)]
    points: Annotated[
        tuple[Any, ...],
        AfterValidator(_parse_points),
        WithJsonSchema({"type": "array", "items": {"type": ["number", "array"]}}),
    ]
    """The points of each bin. With several axes, nested lists, the first axis outermost."""
    average: Number | None = None
    """The mean points in training, which are used when a value is unknown and has no bin."""

    @model_validator(mode="after")
    def _validate_term(self) -> Self:
        validate_unique(self.features, "axis")
        expected_shape = tuple(axis.bin_count + axis.unknown for axis in self.axes)
        try:
            shape = self.to_array().shape
        except ValueError:  # The nested lists are ragged.
            shape = None

        if shape != expected_shape:
            dimensions = " × ".join(map(str, expected_shape))
            raise ValueError(f"{self.name} needs {dimensions} points, one for each bin")
        return self

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each axis's feature."""
        return tuple(axis.feature for axis in self.axes)

    @property
    def name(self) -> str:
        """The feature names joined by colons, as in the column `points_a:b`."""
        return ":".join(self.features)

    @property
    def row_axes(self) -> tuple[Axis, ...]:
        """The axes whose bins are this term's rows."""
        return self.axes

    def get_breakpoints(self) -> dict[str, tuple[float, ...]]:
        """Return the cuts of each feature."""
        return {axis.feature: axis.cuts for axis in self.axes}

    def to_array(self) -> NDArray[np.float64]:
        """Return the points as an array with one dimension for each axis."""
        return np.array(self.points, dtype=np.float64)


class SlopeArrays(NamedTuple):
    """The parameters of one slope as floats, or of several as arrays of shape (n_slopes, 1)."""

    start: Any
    end: Any
    reference: Any
    steps_per_unit: Any

    def count_steps(self, values: FloatArray) -> FloatArray:
        """Return the points of each value, as a whole number of steps. NaN stays NaN."""
        clipped = np.minimum(np.maximum(values, self.start), self.end)
        deviation = clipped - self.reference
        tolerance = (abs(clipped) + abs(self.reference)) * SLOPE_TOLERANCE
        magnitude = np.floor((abs(deviation) + tolerance) * abs(self.steps_per_unit) + 0.5)
        steps: FloatArray = np.copysign(magnitude, deviation * self.steps_per_unit)
        return steps + 0.0  # Adding zero turns -0.0 into 0.0.


class SlopeTerm(FrozenModel):
    """Points per unit of a number: slope × (the value clipped to [start, end] − reference)."""

    feature: Name
    slope: Number
    start: Number | None = None
    """A lower value counts as this one."""
    end: Number | None = None
    """A higher value counts as this one."""
    reference: Number | None = None
    """The value that gets no points. Null means start, or else 0."""
    step: Annotated[Number, Field(gt=0)] = 0.01
    """The points are rounded to a multiple of this, with halves away from zero."""
    unknown: Number | None = None
    """The points for an unknown value. Null means that it has no row of its own."""
    average: Number | None = None
    """The mean points in training, which are used when the value is unknown and has no row."""

    @model_validator(mode="after")
    def _validate_slope(self) -> Self:
        start, end = self.clip_bounds
        if start >= end:
            raise ValueError(f"the slope of {self.feature} needs a start below its end")
        if not 1 / MAX_POINTS_MAGNITUDE < abs(self.slope) / self.step < MAX_POINTS_MAGNITUDE:
            raise ValueError(
                f"the slope of {self.feature} must be nonzero, and within a factor of "
                f"{MAX_POINTS_MAGNITUDE:g} of its step, got {self.slope:g} and {self.step:g}"
            )
        return self

    @property
    def features(self) -> tuple[str, ...]:
        """The name of the one feature."""
        return (self.feature,)

    @property
    def name(self) -> str:
        """The feature's name, as in the column `points_a`."""
        return self.feature

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Empty, since a slope has no table of points."""
        return ()

    @property
    def row_axes(self) -> tuple[Axis, ...]:
        """The axis of this term's two rows: a known value, and an unknown one."""
        return (Axis(feature=self.feature, unknown=self.unknown is not None),)

    @property
    def clip_bounds(self) -> tuple[float, float]:
        """`start` and `end`, with infinity on each open side."""
        return resolve_bounds((self.start, self.end))

    @property
    def reference_value(self) -> float:
        """`reference`, or its default."""
        return (self.start or 0.0) if self.reference is None else self.reference

    @cached_property
    def steps_per_unit(self) -> Fraction:
        """`slope` / `step`, exactly."""
        return Fraction(to_decimal(self.slope)) / Fraction(to_decimal(self.step))

    @cached_property
    def arrays(self) -> SlopeArrays:
        """The numbers that scoring needs."""
        return SlopeArrays(*self.clip_bounds, self.reference_value, float(self.steps_per_unit))

    def get_breakpoints(self) -> dict[str, tuple[float, ...]]:
        """Return the `start` and `end` of the feature, where they are set."""
        return {self.feature: tuple(end for end in (self.start, self.end) if end is not None)}

    def compute_points(self, values: FloatArray) -> FloatArray:
        """Return the points of each value. NaN stays NaN."""
        scale = 10.0 ** count_decimal_places([self.step])
        return self.arrays.count_steps(values) * round(self.step * scale) / scale

    def format_rule(self) -> str:
        """Return the term as one line, such as 'rvef: +0.2 per unit below 55, down to 25'."""
        start, end = (
            "" if value is None else format_number(value) for value in (self.start, self.end)
        )
        reference = self.reference_value
        rise, fall = (f"{format_signed(slope)} per unit" for slope in (self.slope, -self.slope))
        above = f"{rise} above {format_number(reference)}" + (f", up to {end}" if end else "")
        below = f"{fall} below {format_number(reference)}" + (f", down to {start}" if start else "")
        if reference == self.start:
            return f"{self.feature}: {above}"
        if reference == self.end:
            return f"{self.feature}: {below}"
        if start and end and self.clip_bounds[0] < reference < self.clip_bounds[1]:
            return f"{self.feature}: {above}; {below}"

        offset = f"{'-' if reference > 0 else '+'} {format_number(abs(reference))}"
        factor = f"({self.feature} {offset})" if reference else self.feature
        rule = f"{format_number(self.slope)} × {factor}"
        limits = format_bounds((self.start, self.end), None)
        return f"{rule}, counting {self.feature} as {limits}" if limits else rule


def _parse_term(fields: object) -> object:
    """Choose the class by the keys, so that an error is reported for only one of them."""
    if isinstance(fields, dict) and "axes" not in fields:
        return SlopeTerm.model_validate(fields)
    return fields if isinstance(fields, SlopeTerm) else Term.model_validate(fields)


AnyTerm = Term | SlopeTerm
TermField = Annotated[AnyTerm, BeforeValidator(_parse_term)]
