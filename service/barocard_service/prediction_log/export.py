"""Join a log's records, outcomes and shadow predictions into a table. Serving never imports it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from math import isnan
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from barocard_registry.errors import NotFoundError
from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import EXPORT_GROUP_COLUMN, EXPORT_MARKER_COLUMN, Feature
from barocard_scoring.schema.parsing import parse_columns
from barocard_scoring.tabular.csv_writer import encode_csv_header, write_csv
from barocard_scoring.utils.atomic_io import open_atomic
from barocard_service.prediction_log.entries import (
    OutcomeEntry,
    PredictionEntry,
    PredictionSummary,
    SegmentHeader,
)
from barocard_service.prediction_log.layout import LogKey, ObjectKind
from barocard_service.prediction_log.reader import LaterEvents, PredictionLog, Segment

ROWS_PER_CHUNK = 20_000
MAX_ROUNDING_ERROR = 0.5  # a client may have stored the estimate as an integer

_BOOKKEEPING_TYPES = {
    EXPORT_MARKER_COLUMN: pa.string(),
    "barocard_index": pa.int64(),
    "barocard_time": pa.string(),
    "barocard_key": pa.string(),
    "barocard_version": pa.int64(),
    "barocard_checksum": pa.string(),
    "barocard_estimate": pa.float64(),
    "barocard_flag": pa.bool_(),
    "barocard_probability": pa.float64(),
    "barocard_shadow_version": pa.int64(),
    "barocard_shadow_estimate": pa.float64(),
    "barocard_shadow_flag": pa.bool_(),
    "barocard_shadow_probability": pa.float64(),
}
_IMAGE_COLUMN = "barocard_image_sha256"


@dataclass
class ExportSummary:
    """The counts of one export."""

    row_count: int = 0
    outcome_count: int = 0
    """The rows that have an outcome."""
    mismatch_count: int = 0
    """The outcomes that were sent with another estimate than the logged one."""
    trial_count: int = 0
    """The records that were left out."""


def export_table(
    log: PredictionLog,
    model: str,
    path: Path,
    *,
    version: int | None = None,
    first_day: date = date.min,
    last_day: date = date.max,
) -> ExportSummary:
    """Write a row for each logged record that was not a trial, in bounded memory.

    Parameters
    ----------
    log : PredictionLog
        The log, with its private keys.
    model : str
        The model's name.
    path : Path
        A `.csv` or `.parquet` file. It is replaced on success, readable by its owner only.
    version : int, optional
        Export only what this version served.
    first_day, last_day : date, optional
        The inclusive range of the requests, in UTC. Their outcomes may have arrived later.

    Returns
    -------
    ExportSummary
        The counts of rows.
    """
    write_chunks = {".csv": _write_csv, ".parquet": _write_parquet}.get(path.suffix.lower())
    if write_chunks is None:
        raise TableError(f"--out must end in .csv or .parquet, got {path.name}")

    headers = _read_headers(log, log.iter_keys(model, first_day, last_day), version)
    if not headers:
        names = ", ".join(log.list_models()) or "none"
        raise NotFoundError(
            f"{log.location} has no prediction of {model} for these dates and versions. "
            f"Its models: {names}"
        )
    builder = _TableBuilder(list(headers.values()))
    if write_chunks is _write_csv:
        _check_csv_keeps_names(list(headers.values()))

    keys = (
        key
        for key in log.iter_keys(model, first_day, last_day)
        if key.kind != ObjectKind.PREDICTION or key.checksum_prefix in headers
    )
    with open_atomic(path) as file:
        os.fchmod(file.fileno(), 0o600)
        write_chunks(builder.iter_chunks(log.iter_segments(keys, PredictionSummary)), file)
    return builder.summary


class _TableBuilder:
    """Convert segments to tables that have the columns of all the versions in `headers`."""

    def __init__(self, headers: Sequence[SegmentHeader]) -> None:
        types = {EXPORT_GROUP_COLUMN: pa.string()}
        for column in _merge_columns(headers):
            types[column.name] = pa.string() if column.levels else pa.float64()
        types |= _BOOKKEEPING_TYPES
        if any(header.takes_image for header in headers):
            types[_IMAGE_COLUMN] = pa.string()

        self.summary = ExportSummary()
        self._schema = pa.schema(types)
        self._columns: dict[str, list[Any]] = {name: [] for name in types}

    def iter_chunks(self, segments: Iterable[Segment[PredictionSummary]]) -> Iterator[pa.Table]:
        """Yield at least one table, which may be empty."""
        for segment in segments:
            for entry in segment.entries:
                if entry.is_trial:
                    self.summary.trial_count += len(entry.predictions)
            self._add_rows(segment.header, segment.entries, segment.later_events)
            if len(self._columns[EXPORT_MARKER_COLUMN]) >= ROWS_PER_CHUNK:
                yield self._take_table()
        yield self._take_table()

    def _add_rows(
        self,
        header: SegmentHeader,
        entries: list[PredictionEntry[PredictionSummary]],
        events: LaterEvents,
    ) -> None:
        entries = [entry for entry in entries if not entry.is_trial]
        columns = _build_prediction_columns(header, entries)
        record_keys = list(
            zip(columns[EXPORT_MARKER_COLUMN], columns["barocard_index"], strict=True)
        )
        row_count = len(record_keys)

        for feature_index, feature in enumerate(header.parsed_features):
            cells = list(chain.from_iterable(entry.columns[feature_index] for entry in entries))
            columns[feature.name] = _normalize_cells(feature, cells)

        target_name = header.parsed_target.name
        outcomes = map(events.outcomes.get, record_keys)
        columns[target_name] = [
            self._join_outcome(outcome, target_name, estimate)
            for outcome, estimate in zip(outcomes, columns["barocard_estimate"], strict=True)
        ]

        shadows = list(map(events.shadow_predictions.get, record_keys))
        columns["barocard_shadow_version"] = [shadow and shadow.version for shadow in shadows]
        for name in ("estimate", "flag", "probability"):
            cells = [shadow and getattr(shadow.prediction, name) for shadow in shadows]
            columns[f"barocard_shadow_{name}"] = cells

        for name, cells in self._columns.items():
            cells += columns.get(name) or [None] * row_count
        self.summary.row_count += row_count

    def _join_outcome(
        self, outcome: OutcomeEntry | None, target_name: str, estimate: float | None
    ) -> float | str | None:
        if outcome is None or outcome.target != target_name:
            return None
        self.summary.outcome_count += 1
        if outcome.estimate is None:
            return outcome.measured
        if estimate is None or abs(outcome.estimate - estimate) > MAX_ROUNDING_ERROR:
            self.summary.mismatch_count += 1
        return outcome.measured

    def _take_table(self) -> pa.Table:
        table = pa.table(self._columns, self._schema)
        self._columns = {name: [] for name in self._columns}
        return table


def _read_headers(
    log: PredictionLog, keys: Iterable[LogKey], version: int | None
) -> dict[str, SegmentHeader]:
    """Read one header for each version that served, by the prefix of its checksum."""
    samples = {key.checksum_prefix: key for key in keys if key.kind == ObjectKind.PREDICTION}
    headers = {prefix: log.read_header(key) for prefix, key in samples.items()}
    return {
        prefix: header for prefix, header in headers.items() if version in (None, header.version)
    }


def _merge_columns(headers: Sequence[SegmentHeader]) -> list[Feature]:
    """Return the features of all versions, then their targets."""
    features = [feature for header in headers for feature in header.parsed_features]
    targets = [header.parsed_target for header in headers]
    merged: dict[str, Feature] = {}
    for column in features + targets:
        first = merged.setdefault(column.name, column)
        if (first.type, first.unit) != (column.type, column.unit):
            raise TableError(
                f"the type or unit of {column.name} differs between the logged versions: "
                f"export one of them, as {headers[0].model}@{headers[0].version}"
            )
    return list(merged.values())


def _check_csv_keeps_names(headers: Sequence[SegmentHeader]) -> None:
    """Reject a column whose name or level, such as "++", would be escaped as a formula."""
    for header in headers:
        for column in (*header.parsed_features, header.parsed_target):
            texts = [column.name, *column.levels]
            escaped = encode_csv_header(pd.DataFrame(columns=texts))
            if escaped.count(b"'") > "".join(texts).count("'"):
                raise TableError(
                    f"a spreadsheet would run the name or a level of {column.name} as a formula: "
                    "give --out a name that ends in .parquet"
                )


def _build_prediction_columns(
    header: SegmentHeader, entries: list[PredictionEntry[PredictionSummary]]
) -> dict[str, list[Any]]:
    columns = defaultdict[str, list[Any]](list)
    for entry in entries:
        row_count = len(entry.predictions)
        request_cells = {
            EXPORT_MARKER_COLUMN: entry.request_id,
            "barocard_time": entry.time.isoformat(timespec="milliseconds"),
            "barocard_key": entry.key,
            "barocard_version": header.version,
            "barocard_checksum": header.checksum,
        }
        for name, cell in request_cells.items():
            columns[name] += [cell] * row_count
        columns["barocard_index"] += range(row_count)
        columns[_IMAGE_COLUMN] += entry.image_sha256

        for index, prediction in enumerate(entry.predictions):
            record_id = "" if prediction.id is None else str(prediction.id)
            # A record without an id is a group of its own.
            group = record_id if record_id.strip() else f"{entry.request_id}/{index}"
            columns[EXPORT_GROUP_COLUMN].append(group)
            columns["barocard_estimate"].append(prediction.estimate)
            columns["barocard_flag"].append(prediction.flag)
            columns["barocard_probability"].append(prediction.probability)
    return columns


def _normalize_cells(feature: Feature, cells: list[Any]) -> list[float | str | None]:
    """Return what the model read: a number, the name of a level, or None for unknown."""
    values = parse_columns([feature], [cells], len(cells))[0].tolist()
    if feature.levels:
        return [None if isnan(value) else feature.levels[int(value)] for value in values]
    return [None if isnan(value) else value for value in values]


def _write_csv(chunks: Iterator[pa.Table], file: BinaryIO) -> None:
    for chunk_index, chunk in enumerate(chunks):
        write_csv(chunk.to_pandas(types_mapper=pd.ArrowDtype), file, header=chunk_index == 0)


def _write_parquet(chunks: Iterator[pa.Table], file: BinaryIO) -> None:
    first_chunk = next(chunks)
    with pq.ParquetWriter(file, first_chunk.schema) as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk)
