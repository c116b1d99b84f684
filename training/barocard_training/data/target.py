"""The kinds of target. Each encodes and validates its column, for training and evaluation alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype

from barocard_scoring.errors import TableError
from barocard_scoring.models.target import Target
from barocard_scoring.schema.columns import Column, Feature, Schema
from barocard_scoring.schema.parsing import INVALID, NA_TOKENS, FloatArray
from barocard_scoring.tabular.dataframe_parsing import (
    parse_categorical_column,
    parse_numeric_column,
    to_string_array,
    with_detected_unit,
)
from barocard_scoring.tabular.table_loading import get_file_schema
from barocard_scoring.utils.name_matching import (
    NameIndex,
    casefold_text,
    normalize_level,
    normalize_text,
)
from barocard_scoring.utils.number_text import parse_number
from barocard_training.data.column_heuristics import MAX_LEVELS
from barocard_training.data.diagnostics import ColumnError
from barocard_training.data.sentinels import check_sentinels
from barocard_training.data.type_inference import build_text_error, infer_levels, validate_values

# The negative and the positive class, where no declaration is needed. True and false equal 1 and 0.
_CERTAIN_CLASSES = [("0", "1"), ("no", "yes"), ("n", "y")]
_UNKNOWN_CLASS_ADVICE = "If a class means unknown, list it in the schema's unknown_codes"


class AmbiguousClassError(ColumnError):
    """Either of two classes could be positive. The proposal lists them in scikit-learn's order."""


class MostlyTextError(TableError):
    """Most cells of a numeric target are no numbers. `__cause__` names their rows."""


class EncodedTarget(NamedTuple):
    """A target's description and values."""

    target: Target
    y: FloatArray
    """Of shape (rows,), or (rows, 2) for a status and a time, with NaN where it is missing."""


class TargetKind(ABC):
    """How a target is read. A new kind is a subclass, and a case in `get_target_kind`."""

    @property
    def extra_columns(self) -> Sequence[str]:
        """The other columns that belong to the target, and so are no features."""
        return ()

    def apply_schema(self, schema: Schema) -> Self:
        """Return this kind with the declarations of its `extra_columns` in `schema`."""
        return self

    @abstractmethod
    def encode(self, column: Column, cells: pd.Series, table: pd.DataFrame) -> EncodedTarget:
        """Encode `cells` under the declaration `column`, or raise a `TableError`.

        `table` has the same rows, and holds the `extra_columns`.
        """

    def check_trainable(self, encoded: EncodedTarget) -> None:  # noqa: B027
        """Raise a `TableError` if a valid target is not enough to train on."""

    def check_measurable(self, encoded: EncodedTarget) -> None:  # noqa: B027
        """Raise a `TableError` if a valid target is not enough to measure a model on."""


@dataclass(frozen=True)
class NumericTarget(TargetKind):
    """A quantity. Booleans are 0 and 1."""

    def encode(self, column: Column, cells: pd.Series, table: pd.DataFrame) -> EncodedTarget:
        column = with_detected_unit(column, cells)
        y = parse_numeric_column(column, cells.astype("Float64") if is_bool_dtype(cells) else cells)
        feature = Feature(name=column.name, type="number", limits=column.limits)
        text_count = np.count_nonzero(y == INVALID)
        if text_count and cells.dtype.kind == "O" and text_count <= np.isfinite(y).sum():
            raise build_text_error(column, cells, y)
        try:
            validate_values(feature, y, cells.index)
        except TableError as error:
            if text_count <= np.isfinite(y).sum():
                raise
            advice = (
                "For a target with two classes, use riskscore or ics, and for ordered classes, the "
                f"`method` ordinal. {_UNKNOWN_CLASS_ADVICE}"
            )
            raise MostlyTextError(f"{error}. {advice}") from error
        check_sentinels(column, y, column.limits)
        return EncodedTarget(build_target(column), y)


@dataclass(frozen=True)
class BinaryTarget(TargetKind):
    """Two classes, as 0 and 1. Declared levels list the positive class last."""

    positive: str | None = None
    """The positive class, which takes precedence over the declared order."""

    def encode(self, column: Column, cells: pd.Series, table: pd.DataFrame) -> EncodedTarget:
        levels = find_classes(column, cells)
        if len(levels) != 2:
            raise _build_class_count_error(column.name, len(levels))

        classes = self._order_classes(column, (levels[0], levels[1]), table)
        y = encode_classes(column, cells, classes)
        return EncodedTarget(build_target(column, classes=classes), y)

    def check_trainable(self, encoded: EncodedTarget) -> None:
        if np.nanmin(encoded.y) == np.nanmax(encoded.y):
            raise _build_class_count_error(encoded.target.name, 1)

    def _order_classes(
        self, column: Column, levels: tuple[str, str], table: pd.DataFrame
    ) -> tuple[str, str]:
        """Return the negative class, then the positive class."""
        if self.positive is None:
            return levels if column.levels else _infer_class_order(column, levels, table)
        matches = NameIndex(levels, normalize_level).find(self.positive)
        if not matches:
            raise TableError(f"the classes of {column.name} are {levels[0]!r} and {levels[1]!r}")
        return levels[1 - matches[0]], levels[matches[0]]


def are_yes_and_no(classes: tuple[str, str]) -> bool:
    """Return whether `classes` say only that an event is absent, and that it is present."""
    return tuple(map(normalize_level, classes)) in _CERTAIN_CLASSES


def find_classes(column: Column, cells: pd.Series) -> tuple[str, ...]:
    """Return the declared levels, or else those in `cells`, up to one more than `MAX_LEVELS`."""
    texts = _list_texts(cells)
    if len(texts) > MAX_LEVELS:
        return tuple(texts)
    return column.levels or infer_levels(_declare_missing_tokens(column, cells), cells)


def encode_classes(column: Column, cells: pd.Series, classes: tuple[str, ...]) -> FloatArray:
    """Return the index of each cell in `classes`, or raise a `TableError`."""
    fields = dict(_declare_missing_tokens(column, cells)) | {"type": "category", "levels": classes}
    feature = Feature(**fields)
    y = parse_categorical_column(feature, cells)
    validate_values(feature, y, cells.index)
    return y


def _list_texts(cells: pd.Series) -> list[str]:
    return list(to_string_array(cells).unique()[: MAX_LEVELS + 1].to_pylist())


def _declare_missing_tokens(column: Column, cells: pd.Series) -> Column:
    """Return a declaration in which text such as NA is unknown, unless it is a declared level."""
    texts = _list_texts(cells)
    na_tokens = {normalize_text(text) for text in texts if casefold_text(text) in NA_TOKENS}
    unknown_codes = na_tokens.difference(["", *column.levels]).union(column.unknown_codes)
    return Column(name=column.name, levels=column.levels, unknown_codes=tuple(unknown_codes))


def build_target(column: Column, **fields: object) -> Target:
    """Return a model's description of the target that `column` declares, with further `fields`."""
    declared_fields = column.model_dump(include=set(Target.model_fields) - {"levels"})
    return Target(**declared_fields | fields)


def _build_class_count_error(name: str, class_count: int) -> TableError:
    if class_count < 2:
        return TableError(f"{name} has one class only, or none: a risk score needs two")
    return TableError(
        f"Only binary classification is supported, and {name} has more than two classes. "
        f"{_UNKNOWN_CLASS_ADVICE}. "
        "If the classes have an order, use the `method` ordinal. "
        "For a continuous target, name the condition to learn with a `flag`, such as '>20'"
    )


def _infer_class_order(
    column: Column, levels: tuple[str, str], table: pd.DataFrame
) -> tuple[str, str]:
    """Return the negative and the positive class where they are certain, or else raise."""
    coded_classes = [
        tuple(map(normalize_level, entry.levels))
        for entry in get_file_schema(table).columns
        if entry.name == column.name
    ]
    for classes in (*_CERTAIN_CLASSES, *coded_classes):
        for negative, positive in (levels, levels[::-1]):
            if (normalize_level(negative), normalize_level(positive)) == classes:
                return negative, positive

    sorted_levels = sorted(levels, key=lambda level: (parse_number(level) or 0, level))
    raise AmbiguousClassError(
        f"the classes of {column.name} are {levels[0]!r} and {levels[1]!r}, and either could be "
        "the event",
        "Name it with `positive`",
        column.model_copy(update={"levels": sorted_levels}),
    )
