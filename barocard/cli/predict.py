"""`barocard predict`."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, BinaryIO

import typer

import barocard
from barocard.cli import options
from barocard.cli.io import print_to_stderr
from barocard_scoring.errors import TableError
from barocard_scoring.utils.atomic_io import open_atomic

MAX_PRINTED_ERRORS = 5
REJECTED_ROWS_EXIT_STATUS = 1

_NON_CSV_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".dta", ".sav", ".sas7bdat", ".xpt")


def predict(
    model: options.ModelArgument,
    table: options.TableArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write. Default: standard output.")
    ] = None,
    registry: options.RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
) -> None:
    """Score every row of a table, and write it with its predictions as CSV.

    A rejected row stays in the output with its error, and the exit status is then 1.
    """
    from barocard_scoring.tabular.file_predictions import iter_scored_chunks
    from barocard_scoring.tabular.readers import open_table
    from barocard_scoring.utils.progress import track_progress

    if out and out.suffix.lower() in _NON_CSV_SUFFIXES:
        raise TableError("predict writes CSV: give --out a name that ends in .csv")
    loaded_model = barocard.load(model, registry)
    reader = open_table(table, loaded_model.columns, encoding, decimal, loaded_model.features)
    if out and out.exists() and out.samefile(reader.path):
        raise TableError("--out is the table itself: choose another file")

    row_count = rejected_count = 0
    chunks = track_progress(iter_scored_chunks(loaded_model, reader), "scoring chunks of rows")
    with open_atomic(out) if out else _buffer_stdout() as output:
        for chunk_index, chunk in enumerate(chunks):
            if chunk_index == 0:
                output.write(chunk.csv_header)
            output.write(chunk.csv_rows)

            printed_errors = chunk.errors.head(max(0, MAX_PRINTED_ERRORS - rejected_count))
            for row_number, error in printed_errors.items():
                print_to_stderr(f"row {row_number}: {error}")
            row_count += chunk.row_count
            rejected_count += len(chunk.errors)

    reader.warn_of_error_values()
    if reader.empty_row_count:
        print_to_stderr(f"note: skipped {reader.empty_row_count:,} empty row(s)")
    if not rejected_count:
        return

    print_to_stderr(
        f"{rejected_count:,} of {row_count:,} rows were rejected: see the column 'error'"
    )
    if not reader.decimal:
        print_to_stderr("note: a number such as 1,234 or 1.234 is ambiguous here without --decimal")
    raise typer.Exit(REJECTED_ROWS_EXIT_STATUS)


@contextmanager
def _buffer_stdout() -> Iterator[BinaryIO]:
    """Copy a temporary file to standard output on success, so a pipe never gets partial output."""
    with TemporaryFile() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
