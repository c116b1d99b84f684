"""Write a log's records, outcomes and shadow predictions as a table. Serving never imports it."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import batched, chain
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from barocard_registry.errors import NotFoundError
from barocard_scoring.errors import BarocardError, TableError
from barocard_scoring.tabular.csv_writer import encode_csv_header, write_csv
from barocard_scoring.utils.atomic_io import open_atomic
from barocard_service.prediction_log.entries import SegmentHeader
from barocard_service.prediction_log.layout import SegmentKind
from barocard_service.prediction_log.reader import PredictionLog
from barocard_service.prediction_log.records import (
    LoggedRecord,
    ReadReport,
    find_patient_records,
    iter_records,
)
from barocard_service.prediction_log.table_builder import TableBuilder

ROWS_PER_CHUNK = 20_000


@dataclass
class ExportSummary:
    """The counts of one export, and what was wrong in the log."""

    row_count: int = 0
    outcome_count: int = 0
    """The rows that have a label."""
    trial_count: int = 0
    """The records that were left out."""
    reused_versions: list[int] = field(default_factory=list)
    """The version numbers that stand for more than one checksum."""
    report: ReadReport = field(default_factory=ReadReport)


def export_table(
    log: PredictionLog,
    model: str | None,
    path: Path,
    *,
    version: int | None = None,
    checksum: str = "",
    patient_id: str | None = None,
    first_day: date = date.min,
    last_day: date = date.max,
) -> ExportSummary:
    """Write a row for each logged record that can be read, in bounded memory.

    Parameters
    ----------
    log : PredictionLog
        The log, with its private keys.
    model : str or None
        The model's name. With `patient_id`, None means every model.
    path : Path
        A `.csv` or `.parquet` file. It is replaced on success, readable by its owner only.
    version : int, optional
        Export only what this version served.
    checksum : str, optional
        Export only what the version whose checksum starts with this served.
    patient_id : str, optional
        Export all that the log holds of the records with this `id`. Without it, trials are omitted.
    first_day, last_day : date, optional
        The inclusive range of the requests, in UTC. Their outcomes may have arrived later.

    Returns
    -------
    ExportSummary
        The caller must show its `report`, whose gaps are records that the table lacks.
    """
    write_chunks = {".csv": _write_csv, ".parquet": _write_parquet}.get(path.suffix.lower())
    if write_chunks is None:
        raise TableError(f"the table's name must end in .csv or .parquet, got {path.name}")
    logged_models = log.list_models()
    summary = ExportSummary()

    records: Iterable[LoggedRecord]
    if patient_id is not None:
        models = [model] if model else logged_models
        records = find_patient_records(log, models, patient_id, summary.report, first_day, last_day)
        headers = list(dict.fromkeys(record.request.header for record in records))
    elif model:
        headers = _read_headers(log, model, first_day, last_day)
        records = iter_records(log, model, summary.report, first_day, last_day)
    else:
        raise BarocardError("name a model, or give a patient's `id`")

    headers = [
        header
        for header in headers
        if version in (None, header.version) and header.checksum.startswith(checksum)
    ]
    records = _select_records(records, set(headers), summary, keeps_trials=patient_id is not None)
    if not headers:
        deque(records, maxlen=0)  # to find the gaps
        raise _make_empty_error(log, logged_models, summary.report)
    if patient_id is None:
        summary.reused_versions = _find_reused_versions(headers)
        if version in summary.reused_versions:
            raise _make_reuse_error(headers)
        if write_chunks is _write_csv:
            _check_csv_keeps_names(headers)

    builder = TableBuilder(headers, is_for_patient=patient_id is not None)
    chunks = batched(records, ROWS_PER_CHUNK, strict=False)
    with open_atomic(path) as file:
        os.fchmod(file.fileno(), 0o600)
        write_chunks(map(builder.build_table, chain([next(chunks, ())], chunks)), file)
    return summary


def _read_headers(
    log: PredictionLog, model: str, first_day: date, last_day: date
) -> list[SegmentHeader]:
    """Read one segment for each distinct header. The full read reports any gap."""
    headers: dict[str, SegmentHeader] = {}
    for key in log.iter_keys(model, first_day, last_day):
        if key.kind == SegmentKind.PREDICTION and key.header_id not in headers:
            for segment in log.iter_segments([key], gaps=[]):
                headers[key.header_id] = segment.header
    return list(headers.values())


def _select_records(
    records: Iterable[LoggedRecord],
    headers: set[SegmentHeader],
    summary: ExportSummary,
    keeps_trials: bool,
) -> Iterator[LoggedRecord]:
    for record in records:
        if record.request.header not in headers:
            continue
        if record.request.entry.is_trial and not keeps_trials:
            summary.trial_count += 1
            continue
        summary.row_count += 1
        summary.outcome_count += record.label is not None
        yield record


def _find_reused_versions(headers: Sequence[SegmentHeader]) -> list[int]:
    counts = Counter(number for number, _ in {(item.version, item.checksum) for item in headers})
    return sorted(number for number, count in counts.items() if count > 1)


def _make_reuse_error(headers: Sequence[SegmentHeader]) -> BarocardError:
    checksums = " and ".join(sorted({header.checksum[:12] for header in headers}))
    return BarocardError(
        f"{headers[0].model}@{headers[0].version} names different models in the log, as after a "
        f"restore of the registry: choose one with `checksum`, from {checksums}"
    )


def _make_empty_error(log: PredictionLog, models: list[str], report: ReadReport) -> BarocardError:
    if report.gaps:
        return BarocardError(
            f"no selected prediction can be read, and {len(report.gaps):,} object(s) are missing "
            f"or cannot be decrypted: {report.gaps[0]}"
        )
    return NotFoundError(
        f"{log.location} has no such prediction. Its models: {', '.join(models) or 'none'}"
    )


def _check_csv_keeps_names(headers: Sequence[SegmentHeader]) -> None:
    """Reject a column whose name or level, such as "++", would be escaped as a formula."""
    for header in headers:
        for column in (*header.parsed_features, *header.label_columns):
            texts = [column.name, *column.levels]
            if encode_csv_header(texts).count(b"'") > "".join(texts).count("'"):
                raise TableError(
                    f"a spreadsheet would run the name or a level of {column.name} as a formula: "
                    "export to a name that ends in .parquet"
                )


def _write_csv(chunks: Iterator[pa.Table], file: BinaryIO) -> None:
    for chunk_index, chunk in enumerate(chunks):
        write_csv(chunk.to_pandas(types_mapper=pd.ArrowDtype), file, header=chunk_index == 0)


def _write_parquet(chunks: Iterator[pa.Table], file: BinaryIO) -> None:
    first_chunk = next(chunks)
    with pq.ParquetWriter(file, first_chunk.schema) as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk)
