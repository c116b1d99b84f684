"""The columns of an export, from logged records. Serving never imports it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import EXPORT_GROUP_COLUMN, Feature
from barocard_scoring.schema.parsing import parse_columns
from barocard_service.prediction_log.entries import ABSENT_CELL, SegmentHeader
from barocard_service.prediction_log.records import LoggedRecord, LoggedRequest

type ObjectArray = NDArray[np.object_]


class _MetadataColumn(NamedTuple):
    """A column that training never takes for a feature. Its name has the prefix `barocard_`."""

    name: str
    type: pa.DataType
    get_cell: Callable[[LoggedRecord], Any]


def _make_shadow_column(name: str, column_type: pa.DataType, path: str) -> _MetadataColumn:
    get_value = attrgetter(path)
    return _MetadataColumn(name, column_type, lambda row: row.shadow and get_value(row.shadow))


@lru_cache(maxsize=1)
def _format_time(request: LoggedRequest) -> str:
    return request.entry.time.isoformat(timespec="milliseconds")


def _get_image_hash(record: LoggedRecord) -> str | None:
    hashes = record.request.entry.image_sha256
    return hashes[record.index] if hashes else None


_METADATA_COLUMNS = (
    _MetadataColumn("request_id", pa.string(), attrgetter("request.entry.request_id")),
    _MetadataColumn("index", pa.int64(), attrgetter("index")),
    _MetadataColumn("time", pa.string(), lambda record: _format_time(record.request)),
    _MetadataColumn("key", pa.string(), attrgetter("request.entry.key")),
    _MetadataColumn("version", pa.int64(), attrgetter("request.header.version")),
    _MetadataColumn("checksum", pa.string(), attrgetter("request.header.checksum")),
    _MetadataColumn("estimate", pa.float64(), attrgetter("prediction.estimate")),
    _MetadataColumn("flag", pa.bool_(), attrgetter("prediction.flag")),
    _MetadataColumn("probability", pa.float64(), attrgetter("prediction.probability")),
    _make_shadow_column("shadow_version", pa.int64(), "header.version"),
    _make_shadow_column("shadow_estimate", pa.float64(), "prediction.estimate"),
    _make_shadow_column("shadow_flag", pa.bool_(), "prediction.flag"),
    _make_shadow_column("shadow_probability", pa.float64(), "prediction.probability"),
    _MetadataColumn("prediction_id", pa.string(), attrgetter("prediction_id")),
)
_IMAGE_COLUMN = _MetadataColumn("image_sha256", pa.string(), _get_image_hash)
_PATIENT_COLUMNS = (
    _MetadataColumn("model", pa.string(), attrgetter("request.header.model")),
    _MetadataColumn("trial", pa.bool_(), attrgetter("request.entry.is_trial")),
    _MetadataColumn("traceparent", pa.string(), attrgetter("request.entry.traceparent")),
    _MetadataColumn(
        "record", pa.string(), lambda record: json.dumps(record.describe(), ensure_ascii=False)
    ),
)


class TableBuilder:
    """Converts records to tables that have the columns of all of `headers`.

    Parameters
    ----------
    headers : sequence of SegmentHeader
        The headers of all the records.
    is_for_patient : bool
        Whether to add the columns that complete one patient's records. A field whose type or unit
        differs between `headers` is then only in `barocard_record`, and is otherwise an error.
    """

    def __init__(self, headers: Sequence[SegmentHeader], is_for_patient: bool) -> None:
        self._declarations, conflicts = _merge_declarations(headers)
        if conflicts and not is_for_patient:
            raise TableError(
                f"the type or unit of {conflicts[0]} differs between the logged versions: export "
                f"one of them, as {headers[0].model}@{headers[0].version}, or fewer days"
            )
        self._label_names = [column.name for header in headers for column in header.label_columns]
        names = [name for header in headers for name in header.field_names]
        names += self._label_names
        self._value_names = [name for name in dict.fromkeys(names) if name not in conflicts]

        self._metadata_columns = list(_METADATA_COLUMNS)
        if any(header.takes_image for header in headers):
            self._metadata_columns.append(_IMAGE_COLUMN)
        if is_for_patient:
            self._metadata_columns += _PATIENT_COLUMNS

    def build_table(self, records: Sequence[LoggedRecord]) -> pa.Table:
        """Return a row for each record. Each header's cells are parsed together."""
        rows_by_header = defaultdict[SegmentHeader, list[int]](list)
        for row, record in enumerate(records):
            rows_by_header[record.request.header].append(row)

        values = defaultdict[str, ObjectArray](lambda: np.full(len(records), None, object))
        for header, rows in rows_by_header.items():
            row_indices = np.array(rows)
            for name, cells in self._iter_value_columns(header, [records[row] for row in rows]):
                values[name][row_indices] = cells

        columns = {
            EXPORT_GROUP_COLUMN: pa.array([record.patient_id for record in records], pa.string())
        }
        for name in self._value_names:
            is_number = name in self._declarations and not self._declarations[name].levels
            columns[name] = pa.array(values[name], pa.float64() if is_number else pa.string())
        for name, column_type, get_cell in self._metadata_columns:
            columns[f"barocard_{name}"] = pa.array(list(map(get_cell, records)), column_type)
        return pa.table(columns)

    def _iter_value_columns(
        self, header: SegmentHeader, records: Sequence[LoggedRecord]
    ) -> Iterator[tuple[str, Any]]:
        header_declarations = {feature.name: feature for feature in header.parsed_features}
        for index, name in enumerate(header.field_names):
            if name not in header_declarations and name in self._label_names:
                continue  # only an outcome is a label
            cells = [record.request.entry.columns[index][record.index] for record in records]
            feature = header_declarations.get(name) or self._declarations.get(name)
            yield name, _normalize_cells(feature, cells) if feature else _format_cells(cells)
        labels = [record.label for record in records]
        target, *time_columns = header.label_columns
        yield target.name, [label and label.measured for label in labels]
        for column in time_columns:
            yield column.name, [label and label.follow_up_time for label in labels]


def _merge_declarations(headers: Sequence[SegmentHeader]) -> tuple[dict[str, Feature], list[str]]:
    """Return the first declaration of each name, and the names whose declarations disagree."""
    declarations: dict[str, Feature] = {}
    conflicts = []
    for header in headers:
        for column in (*header.parsed_features, *header.label_columns):
            first = declarations.setdefault(column.name, column)
            if (first.type, first.unit) != (column.type, column.unit):
                conflicts.append(column.name)
    return declarations, conflicts


def _normalize_cells(feature: Feature, cells: list[Any]) -> ObjectArray:
    """Return what a model reads: a number, the name of a level, or None for any other cell."""
    (values,) = parse_columns([feature], [cells], len(cells))
    is_known = np.isfinite(values)
    if feature.levels:
        values = np.array(feature.levels, object)[np.where(is_known, values, 0).astype(int)]
    return np.where(is_known, values, np.array(None))


def _format_cells(cells: list[Any]) -> list[str | None]:
    """Return an undeclared field as text, from which training infers its type, as from a CSV."""
    return [None if cell in (None, ABSENT_CELL) else str(cell) for cell in cells]
