"""The kinds of output that a model can have. Each kind knows its form in JSON, tensors and tables.

The last axis of every array is the record. NaN stands for a null number, and -1 for a null index.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, Self, cast

import numpy as np
from msgspec import UNSET, Raw
from numpy.typing import NDArray

from barocard_scoring.predictions.distinct import find_distinct_records, to_key
from barocard_scoring.predictions.record import JSON_ENCODER, Contribution
from barocard_scoring.schema.parsing import FloatArray

type IndexArray = NDArray[np.intp]
type RecordSelection = slice | IndexArray | NDArray[np.bool_]
type TableColumn = FloatArray | Flags | Labels

MIN_GROUPED_CONTRIBUTION_COUNT = 500

_NULL_BY_DTYPE_KIND = {"f": np.nan, "i": -1, "b": False, "O": None}
_FLAG_VALUES = {0.0: False, 1.0: True}


@dataclass(eq=False)
class Output(ABC):
    """One field of `Prediction`, for many records."""

    @abstractmethod
    def to_list(self) -> list[Any]:
        """Return each record's value, as `Prediction` declares it."""

    @abstractmethod
    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        """Return the table columns of the output `name`."""

    def to_encodable(self) -> list[Any]:
        """Return values with the same JSON as those of `to_list`, in less time."""
        return self.to_list()

    @property
    def tensor(self) -> FloatArray | None:
        """The numbers, with the record as the first axis. None if the values are not numbers."""
        return None

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The attributes that hold a value for each record."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def select(self, records: RecordSelection) -> Self:
        """Return the output of the selected records."""
        attributes = vars(self).items()
        return type(self)(
            **{
                name: value[..., records] if isinstance(value, np.ndarray) else value
                for name, value in attributes
            }
        )

    def expand(self, is_present: NDArray[np.bool_]) -> Self:
        """Return the output with a null inserted for each record where `is_present` is false."""
        arrays: dict[str, Any] = {}
        for name, array in self.arrays.items():
            shape = *array.shape[:-1], len(is_present)
            arrays[name] = np.full(shape, _NULL_BY_DTYPE_KIND[array.dtype.kind], array.dtype)
            arrays[name][..., is_present] = array
        return replace(self, **arrays)


@dataclass(eq=False)
class Numbers(Output):
    """A number for each record."""

    values: FloatArray

    def to_list(self) -> list[Any]:
        return _to_nullable_list(self.values)

    def to_encodable(self) -> list[Any]:
        return cast("list[Any]", self.values.tolist())  # msgspec encodes NaN as null

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        return {name: self.values}

    @property
    def tensor(self) -> FloatArray:
        return self.values


@dataclass(eq=False)
class Flags(Output):
    """True, false or undecided for each record, as 1, 0 or NaN."""

    values: FloatArray
    has_column: bool = True

    def to_list(self) -> list[Any]:
        return list(map(_FLAG_VALUES.get, self.values.tolist()))

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        return {name: self} if self.has_column else {}

    @property
    def tensor(self) -> FloatArray:
        return self.values


@dataclass(eq=False)
class Ranges(Output):
    """A pair of numbers for each record. Its table columns are `PREFIXlow` and `PREFIXhigh`."""

    low: FloatArray
    high: FloatArray
    column_prefix: str

    def to_list(self) -> list[Any]:
        pairs = zip(_to_nullable_list(self.low), _to_nullable_list(self.high), strict=True)
        is_null = np.isnan(self.low).tolist()
        return [None if is_null[index] else pair for index, pair in enumerate(pairs)]

    def to_encodable(self) -> list[Any]:
        null_count = np.count_nonzero(np.isnan(self.low))
        if null_count == len(self.low):
            return [None] * null_count
        if null_count:
            return self.to_list()
        return list(zip(self.low.tolist(), self.high.tolist(), strict=True))

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        return {f"{self.column_prefix}low": self.low, f"{self.column_prefix}high": self.high}

    @property
    def tensor(self) -> FloatArray:
        return np.array([self.low, self.high]).T


@dataclass(eq=False)
class NamedNumbers(Output):
    """A number for each of `names`. `values` has the shape (n_names, n_records)."""

    names: Sequence[str]
    values: FloatArray
    column_prefix: str

    def to_list(self) -> list[Any]:
        return [dict(zip(self.names, row, strict=True)) for row in _to_nullable_list(self.values.T)]

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        return _name_rows(self.column_prefix, self.names, self.values)

    @property
    def tensor(self) -> FloatArray:
        return self.values.T


@dataclass(eq=False)
class Labels(Output):
    """One of `names` for each record."""

    names: Sequence[str]
    indices: IndexArray

    def to_list(self) -> list[Any]:
        return list(map([*self.names, None].__getitem__, self.indices.tolist()))

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        return {name: self}


@dataclass(eq=False)
class Messages(Output):
    """Any number of `texts` for each record.

    `codes`, of shape (n_slots, n_records), indexes `texts`. The code 0 is an empty slot.
    """

    texts: Sequence[str]
    codes: IndexArray

    @classmethod
    def from_lists(cls, message_lists: Sequence[Sequence[str]]) -> Self:
        """Encode a list of messages for each record."""
        code_by_text = {"": 0}
        codes = np.zeros((max(map(len, message_lists), default=0), len(message_lists)), np.intp)
        for record, messages in enumerate(message_lists):
            for slot, text in enumerate(messages):
                codes[slot, record] = code_by_text.setdefault(text, len(code_by_text))
        return cls(list(code_by_text), codes)

    def extend(self, other: Self) -> Self:
        """Return each record's messages, followed by those that `other` has for it."""
        other_codes = np.where(other.codes > 0, other.codes + len(self.texts), 0)
        return type(self)([*self.texts, *other.texts], np.concatenate([self.codes, other_codes]))

    def to_list(self) -> list[Any]:
        messages: list[tuple[str, ...]] = [()] * self.codes.shape[1]
        if np.count_nonzero(self.codes):
            records, slots = (self.codes.T > 0).nonzero()
            codes = self.codes[slots, records].tolist()
            for record, code in zip(records.tolist(), codes, strict=True):
                messages[record] += (self.texts[code],)
        return messages

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        """Join each record's messages, once for each distinct combination."""
        indices = np.full(self.codes.shape[1], -1)
        if self.codes.max(initial=0) == 0:
            return {name: Labels([], indices)}

        records = np.flatnonzero(self.codes.max(axis=0) > 0)  # a rejected record has the code -1
        codes = self.codes[:, records]
        distinct = find_distinct_records(codes, [codes])
        combinations = Messages(self.texts, codes[:, distinct.example_indices]).to_list()
        indices[records] = distinct.inverse
        return {name: Labels(list(map("; ".join, combinations)), indices)}


@dataclass(eq=False)
class Objects(Output):
    """Any value for each record. `column_getters` read the numbers that a table shows of one."""

    values: NDArray[np.object_]
    column_getters: Mapping[str, Callable[[Any], float | None]] = field(default_factory=dict)

    @classmethod
    def from_values(cls, values: Iterable[Any], **getters: Callable[[Any], float | None]) -> Self:
        """Wrap `values`. Each keyword names a table column."""
        return cls(np.fromiter(values, object), getters)

    def to_list(self) -> list[Any]:
        return list(self.values)

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        return {
            column: np.array([value and get_number(value) for value in self.values], float)
            for column, get_number in self.column_getters.items()
        }


class RuleTable:
    """All the contributions that a model can make.

    Parameters
    ----------
    rules : sequence of Contribution
        A rule whose points differ between records has NaN here.
    term_names : sequence of str
        The suffix of each term's table columns. Terms with the same one share a column.
    decimal_places : int, default=0
        The decimal places of the sums in a shared column.
    """

    def __init__(
        self, rules: Sequence[Contribution], term_names: Sequence[str], decimal_places: int = 0
    ) -> None:
        self.decimal_places = decimal_places
        self.term_names = term_names
        self.is_variable = np.isnan([rule.points for rule in rules])
        self.has_variable_points = bool(self.is_variable.any())
        self._rules = rules

    @cached_property
    def encoded_rules(self) -> NDArray[np.object_]:
        """The JSON of each rule."""
        return _encode_contributions(self._rules)

    def build_contributions(
        self, rule_indices: IndexArray, points: FloatArray, weights: FloatArray | None = None
    ) -> list[Contribution]:
        """Return the rules at `rule_indices`, each with its own points and weight."""
        texts, features, references = self._fields.take(rule_indices, axis=1).tolist()
        weight_list = [UNSET] * len(points) if weights is None else weights.tolist()
        columns = texts, features, points.tolist(), weight_list, references
        return list(map(Contribution, *columns, strict=True))

    @cached_property
    def _fields(self) -> NDArray[np.object_]:
        getters = map(attrgetter, ("rule", "features", "reference"))
        return np.array([np.fromiter(map(getter, self._rules), object) for getter in getters])


@dataclass(eq=False)
class Contributions(Output):
    """The rule of each term that applies to each record. The arrays are (n_terms, n_records)."""

    table: RuleTable
    rule_indices: IndexArray
    points: FloatArray
    is_listed: NDArray[np.bool_]
    """Whether a prediction lists the contribution. A table has the points of every term."""
    weights: FloatArray | None = None

    def to_list(self) -> list[Any]:
        return self._split_by_record(
            self.table.build_contributions(*self._select(self.is_listed.T))
        )

    def to_encodable(self) -> list[Any]:
        return [Raw(b"[%b]" % items) for items in self.encode_items()]

    def encode_items(self) -> list[bytes]:
        """Return each record's JSON array without its brackets. Fixed rules are encoded once."""
        is_listed = self.is_listed.T
        contributions = self.table.encoded_rules.take(self.rule_indices.T[is_listed])
        if self.table.has_variable_points:
            is_variable = self.table.is_variable.take(self.rule_indices).T & is_listed
            contributions[is_variable[is_listed]] = self._encode_variable(is_variable)
        return list(map(b",".join, self._split_by_record(contributions.tolist())))

    def to_columns(self, name: str) -> Mapping[str, TableColumn]:
        sums: dict[str, FloatArray] = {}
        for term_name, points in zip(self.table.term_names, self.points, strict=True):
            column = f"points_{term_name}"
            sums[column] = (
                (sums[column] + points).round(self.table.decimal_places) + 0.0
                if column in sums
                else points
            )
        columns: dict[str, TableColumn] = {**sums}
        if self.weights is not None:
            columns |= _name_rows("weight_", self.table.term_names, self.weights)
        return columns

    def _select(self, mask: NDArray[np.bool_]) -> list[NDArray[Any]]:
        """Return the rule indices, points and any weights where `mask` (records, terms) is true."""
        arrays = self.rule_indices, self.points, self.weights
        return [array.T[mask] for array in arrays if array is not None]

    def _encode_variable(self, mask: NDArray[np.bool_]) -> NDArray[np.object_]:
        """Encode the contributions at `mask`. A slope's points are rounded, so many are equal."""
        arrays = self._select(mask)
        if len(arrays[0]) < MIN_GROUPED_CONTRIBUTION_COUNT:
            return _encode_contributions(self.table.build_contributions(*arrays))
        keys = np.array([arrays[0], to_key(arrays[1])])
        examples, inverse = find_distinct_records(keys, arrays)
        contributions = self.table.build_contributions(*(array[examples] for array in arrays))
        return _encode_contributions(contributions).take(inverse)

    def _split_by_record(self, contributions: list[Any]) -> list[Any]:
        offsets = accumulate(np.add.reduce(self.is_listed).tolist(), initial=0)
        return [contributions[start:end] for start, end in pairwise(offsets)]


def _encode_contributions(contributions: Sequence[Contribution]) -> NDArray[np.object_]:
    return np.fromiter(JSON_ENCODER.encode_lines(contributions).splitlines(), object)


def _to_nullable_list(values: FloatArray) -> list[Any]:
    objects = values.astype(object)
    objects[~np.isfinite(values)] = None
    return list(objects.tolist())


def _name_rows(prefix: str, names: Sequence[str], matrix: FloatArray) -> dict[str, TableColumn]:
    return {prefix + name: row for name, row in zip(names, matrix, strict=True)}
