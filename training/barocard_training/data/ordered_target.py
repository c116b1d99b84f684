"""A target of several classes that have an order, such as a stage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column
from barocard_scoring.utils.name_matching import NameIndex, normalize_level
from barocard_scoring.utils.number_text import parse_number
from barocard_training.data.diagnostics import ColumnError
from barocard_training.data.target import (
    EncodedTarget,
    TargetKind,
    build_target,
    encode_classes,
    find_classes,
)

MAX_CLASSES = 30


@dataclass(frozen=True)
class OrderedTarget(TargetKind):
    """Classes as their indices. Declared levels, or an ordered categorical, give the order."""

    def encode(self, column: Column, cells: pd.Series, table: pd.DataFrame) -> EncodedTarget:
        levels = find_classes(column, cells)
        if not 2 <= len(levels) <= MAX_CLASSES:
            raise TableError(
                f"an ordinal target must have 2 to {MAX_CLASSES} classes, and {column.name} has "
                f"{'more' if len(levels) > MAX_CLASSES else 'fewer'}"
            )
        if not column.levels:
            levels = _infer_order(column, cells, levels)
        y = encode_classes(column, cells, levels)
        return EncodedTarget(build_target(column, levels=levels), y)

    def check_trainable(self, encoded: EncodedTarget) -> None:
        for index, level in enumerate(encoded.target.levels):
            if index not in encoded.y:
                raise TableError(
                    f"no row has the class {level!r} of {encoded.target.name}: remove it from the "
                    "schema's levels"
                )


def find_level(levels: Sequence[str], level: str, parameter: str) -> int:
    """Return the index of `level`, which is the value of `parameter`, or raise a `TableError`."""
    matches = NameIndex(levels, normalize_level).find(level)
    if not matches:
        raise TableError(f"`{parameter}` must be one of {', '.join(levels)}, got {level!r}")
    return matches[0]


def _infer_order(column: Column, cells: pd.Series, levels: tuple[str, ...]) -> tuple[str, ...]:
    """Order a categorical by its own order, or evenly spaced numbers by their values."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
        categories = [normalize_level(str(category)) for category in cells.dtype.categories]
        return tuple(sorted(levels, key=lambda level: categories.index(normalize_level(level))))

    numbers = np.array(list(map(parse_number, levels)), float)
    gaps = np.diff(np.sort(numbers))
    if np.allclose(gaps, gaps[0]):  # false for text, and with a code such as 9 beyond a gap
        return tuple(levels[index] for index in numbers.argsort())
    raise ColumnError(
        f"the order of the classes of {column.name} is not known",
        'List them from the lowest to the highest as its "levels" in the schema, and any that '
        'means unknown as its "unknown_codes". Classes without an order are not supported: train a '
        "risk score for each",
    )
