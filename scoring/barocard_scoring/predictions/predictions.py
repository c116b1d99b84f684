"""The predictions for a batch of records, by column."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise, repeat, starmap
from typing import Any, Self

import numpy as np
from msgspec import Raw, structs
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError
from barocard_scoring.predictions.distinct import (
    MIN_GROUPED_RECORD_COUNT,
    DistinctRecords,
    find_distinct_records,
    to_key,
)
from barocard_scoring.predictions.outputs import (
    Contributions,
    IndexArray,
    Messages,
    Objects,
    Output,
)
from barocard_scoring.predictions.record import JSON_ENCODER, Prediction
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.validation import FeatureValidator, ValidationIssue

_LINE_BREAK_ARRAY = Raw(b"[\n]")


class NumberedIds(Sequence[str]):
    """`prefix` followed by each record's index. `to_json` writes them without making each one."""

    __slots__ = "_count", "prefix"

    def __init__(self, prefix: str, count: int) -> None:
        self.prefix = prefix
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return f"{self.prefix}{range(self._count)[index]:d}"


@dataclass(eq=False)
class ScoredBatch:
    """The arrays behind `Predictions`. The last axis of each is the record."""

    values: FloatArray
    validator: FeatureValidator
    issue_codes: IndexArray
    image_errors: Mapping[int, ImageError]
    is_rejected: NDArray[np.bool_]
    outputs: Mapping[str, Output]

    def __post_init__(self) -> None:
        self.has_rejections = bool(np.count_nonzero(self.is_rejected))

    @cached_property
    def encodable_columns(self) -> dict[str, list[Any]]:
        """Each output's values, ready for the JSON encoder."""
        return {name: output.to_encodable() for name, output in self.outputs.items()}

    @cached_property
    def json_pieces(self) -> list[list[bytes]]:
        """Columns that join into each prediction's JSON, which is left open for more fields."""
        if len(self.is_rejected) < MIN_GROUPED_RECORD_COUNT:
            return _encode_pieces(self.outputs)
        examples, inverse = self.find_distinct()
        if len(examples) == len(inverse):
            return _encode_pieces(self.outputs)
        pieces = _encode_pieces(
            {name: item.select(examples) for name, item in self.outputs.items()}
        )
        objects = np.fromiter(map(b"".join, zip(*pieces, strict=True)), object)
        return [objects.take(inverse).tolist()]

    def find_distinct(self) -> DistinctRecords:
        """Implement `Predictions.find_distinct`."""
        contributions = self.outputs["contributions"]
        assert isinstance(contributions, Contributions)
        if any(isinstance(output, Objects) for output in self.outputs.values()):
            return DistinctRecords(*[np.arange(len(self.is_rejected))] * 2)

        # Equal rules and estimates can come from different points of slopes.
        point_keys = to_key(contributions.points)
        issue_sums = self.issue_codes.sum(axis=0)
        keys = np.vstack([contributions.rule_indices, point_keys, issue_sums])
        arrays = [array for output in self.outputs.values() for array in output.arrays.values()]
        return find_distinct_records(keys, [*arrays, self.issue_codes])


class Predictions:
    """What `infer` returns. A rejected record has an error, and null in every output.

    The instances from `split` and `with_fields` share their arrays and their encoded JSON, so
    concurrent requests for one record each pay NumPy's overhead once.
    """

    __slots__ = "_batch", "_fields", "_records"

    def __init__(
        self,
        batch: ScoredBatch,
        records: slice | None = None,
        fields: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._batch = batch
        self._records = records or slice(0, len(batch.is_rejected))
        self._fields = fields or {}

    def __len__(self) -> int:
        return int(self._records.stop - self._records.start)

    @property
    def values(self) -> FloatArray:
        """The encoded inputs, of shape (n_features, n_records)."""
        return self._batch.values[:, self._records]

    @property
    def issue_codes(self) -> IndexArray:
        """The result of the model's validator."""
        return self._batch.issue_codes[:, self._records]

    @property
    def is_rejected(self) -> NDArray[np.bool_]:
        """Whether each record has an invalid field or a rejected image."""
        return self._batch.is_rejected[self._records]

    @property
    def has_rejections(self) -> bool:
        """Whether any record is rejected."""
        return self._batch.has_rejections and bool(self.is_rejected.any())

    @property
    def field_errors(self) -> dict[int, list[ValidationIssue]]:
        """The errors of each record that has an invalid field, by record index."""
        return self._batch.validator.group_issues_by_record(self._get_error_codes())

    @property
    def image_errors(self) -> dict[int, ImageError]:
        """Why each record with valid fields has a rejected image, by record index."""
        start, stop = self._records.start, self._records.stop
        errors = self._batch.image_errors.items()
        return {index - start: error for index, error in errors if start <= index < stop}

    @property
    def errors(self) -> Messages:
        """The messages of `field_errors` and `image_errors`."""
        messages = Messages(self._batch.validator.messages, self._get_error_codes())
        if not (image_errors := self.image_errors):
            return messages
        texts = {index: [str(error)] for index, error in image_errors.items()}
        return messages.extend(Messages.from_lists([texts.get(i, []) for i in range(len(self))]))

    @property
    def outputs(self) -> dict[str, Output]:
        """The model's outputs, by their names in `Prediction`."""
        return {name: output.select(self._records) for name, output in self._batch.outputs.items()}

    def get_numbers(self, name: str) -> FloatArray:
        """Return a numeric output, such as "estimate". Its first axis is the record."""
        numbers = self._batch.outputs[name].tensor
        assert numbers is not None
        return numbers[self._records]

    def get_encodable(self, name: str) -> Sequence[Any]:
        """Return a field's values for `JSON_ENCODER`. They are None if the model lacks it."""
        if name in self._batch.outputs:
            return self._batch.encodable_columns[name][self._records]
        return self._fields.get(name) or [None] * len(self)

    def split(self, record_counts: Sequence[int]) -> list[Self]:
        """Return consecutive parts with `record_counts` records. They have no added fields."""
        if len(record_counts) == 1 and not self._fields:
            return [self]
        offsets = accumulate(record_counts, initial=self._records.start)
        slices = starmap(slice, pairwise(offsets))
        return list(map(type(self), repeat(self._batch), slices, strict=False))

    def select(self, indices: IndexArray) -> Self:
        """Return a copy of the records at `indices`. It has no added fields."""
        image_errors = self.image_errors
        batch = ScoredBatch(
            values=self.values[:, indices],
            validator=self._batch.validator,
            issue_codes=self.issue_codes[:, indices],
            image_errors={
                new_index: image_errors[index]
                for new_index, index in enumerate(indices.tolist() if image_errors else ())
                if index in image_errors
            },
            is_rejected=self.is_rejected[indices],
            outputs={name: output.select(indices) for name, output in self.outputs.items()},
        )
        return type(self)(batch)

    def with_fields(self, **fields: Sequence[Any]) -> Self:
        """Add fields of `Prediction` that the model does not compute. None omits a record's."""
        return type(self)(self._batch, self._records, {**self._fields, **fields})

    def without_outputs(self, names: Collection[str]) -> Self:
        """Return these predictions without the outputs in `names`."""
        outputs = {name: item for name, item in self._batch.outputs.items() if name not in names}
        if len(outputs) == len(self._batch.outputs):
            return self
        return type(self)(replace(self._batch, outputs=outputs), self._records, self._fields)

    def find_distinct(self) -> DistinctRecords:
        """Group the records that have the same outputs and errors. A card has few groups."""
        is_whole_batch = len(self) == len(self._batch.is_rejected)
        return (
            self if is_whole_batch else self.select(np.arange(len(self)))
        )._batch.find_distinct()

    def to_records(self) -> list[Prediction]:
        """Return the prediction for each record."""
        columns = {name: output.to_list() for name, output in self.outputs.items()}
        return _build_records({**columns, **self._fields})

    def to_json(self, prefix: bytes = b"", suffix: bytes = b"") -> bytes:
        """Return the JSON array of `to_records`. With `prefix` and `suffix`, it needs no copy."""
        index = self._records.start
        if self._records.stop == index + 1:  # the most common request
            items = self._fields.items()
            fields = {name: value for name, values in items if (value := values[0]) is not None}
            end = b"," + JSON_ENCODER.encode(fields)[1:] if fields else b"}"
            pieces = [column[index] for column in self._batch.json_pieces]
            return b"".join([prefix, b"[", *pieces, end, b"]", suffix])

        columns = [column[self._records] for column in self._batch.json_pieces]
        if not columns[0]:
            return prefix + b"[]" + suffix
        for name, values in self._fields.items():
            columns += _encode_field(name, values)

        # Interleave the columns: slice assignment is several times faster than `zip` and `chain`.
        stride = len(columns) + 1
        pieces = [b"},"] * (stride * len(columns[0]))
        for offset, column in enumerate(columns):
            pieces[offset::stride] = column
        pieces[-1] = b"}]" + suffix
        pieces.insert(0, prefix + b"[")
        return b"".join(pieces)

    def _get_error_codes(self) -> IndexArray:
        if not self._batch.has_rejections:
            return self.issue_codes[:0]
        return np.where(self._batch.validator.is_error[self.issue_codes], self.issue_codes, 0)


def _build_records(columns: Mapping[str, Sequence[Any]]) -> list[Prediction]:
    """Transpose `columns`. Positional arguments are several times faster than keywords."""
    arguments = [columns.get(name, default) for name, default in _list_arguments(*columns)]
    return list(map(Prediction, *arguments, strict=False))


@cache
def _list_arguments(*names: str) -> list[tuple[str, Iterable[Any]]]:
    """Return the fields of `Prediction` up to the last of `names`, each with endless defaults."""
    fields = structs.fields(Prediction)[: 1 + max(map(Prediction.__struct_fields__.index, names))]
    return [(field.name, repeat(field.default)) for field in fields]


def _encode_pieces(outputs: Mapping[str, Output]) -> list[list[bytes]]:
    """Return what comes before each record's contributions, those, and what comes after them.

    The contributions are most of the text, so they bypass the encoder, which would copy them.
    """
    contributions = outputs["contributions"]
    assert isinstance(contributions, Contributions)
    items = contributions.encode_items()
    columns = {
        name: [_LINE_BREAK_ARRAY] * len(items) if output is contributions else output.to_encodable()
        for name, output in outputs.items()
    }
    # JSON escapes every other line break.
    lines = JSON_ENCODER.encode_lines(_build_records(columns)).split(b"\n")
    return [lines[0:-1:2], items, [line[:-1] for line in lines[1::2]]]


@cache
def _encode_closed_numbers(bit_count: int) -> list[bytes]:
    """Return the numbers below 2 ** `bit_count`, each with a closing quote."""
    return [b'%d"' % number for number in range(2**bit_count)]


def _encode_field(name: str, values: Sequence[Any]) -> list[list[bytes]]:
    """Return each record's key and value as JSON, which are both empty for None."""
    key = f',"{name}":'.encode()
    if isinstance(values, NumberedIds):
        open_text = JSON_ENCODER.encode(values.prefix)[:-1]
        numbers = _encode_closed_numbers(len(values).bit_length())[: len(values)]
        return [[key + open_text] * len(values), numbers]
    encoded_values = JSON_ENCODER.encode_lines(values).splitlines()
    if None not in values:
        return [[key] * len(values), encoded_values]
    return [[b"" if value == b"null" else key + value for value in encoded_values]]
