"""Streaming predictions from a table file to CSV."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pandas as pd

from barocard_scoring.tabular.csv_writer import (
    concatenate_strings,
    encode_csv_header,
    format_csv_lines,
    get_string_bytes,
)
from barocard_scoring.tabular.dataframe_parsing import find_feature_columns
from barocard_scoring.tabular.predictions import TableScorer, predict_distinct_rows
from barocard_scoring.tabular.readers.base import CopiedChunk, TableReader
from barocard_scoring.tabular.table_loading import resolve_image_paths
from barocard_scoring.utils.concurrency import stream_in_threads


class ScoredChunk(NamedTuple):
    """The output for one chunk of rows.

    Attributes
    ----------
    csv_header : bytes
        The header line, which is the same for every chunk.
    csv_rows : memoryview
        One line for each row: its input cells, then its predictions.
    row_count : int
        The number of rows.
    errors : pandas.Series
        The error of each rejected row, indexed by its row number in the file.
    """

    csv_header: bytes
    csv_rows: memoryview
    row_count: int
    errors: pd.Series


def iter_scored_chunks(model: TableScorer, reader: TableReader) -> Iterator[ScoredChunk]:
    """Score a file chunk by chunk, in order, with a bounded number of chunks in memory."""
    column_indices = find_feature_columns(model.features, pd.DataFrame(columns=reader.header))
    reader.check_columns([*column_indices, *model.image_columns])
    score_chunk = partial(_score_chunk, model, reader)
    if model.image_columns:  # An image model already uses every CPU within one chunk.
        return map(score_chunk, map(CopiedChunk, reader.iter_chunks()))
    return stream_in_threads(score_chunk, reader.iter_copied_chunks([*column_indices.values()]))


def _score_chunk(model: TableScorer, reader: TableReader, copied: CopiedChunk) -> ScoredChunk:
    chunk, input_lines = copied
    table = resolve_image_paths(chunk, model.image_columns, reader.path.parent)

    # A card of steps has few distinct predictions, so each is formatted only once.
    predictions, row_indices = predict_distinct_rows(model, table, reader.decimal)
    prediction_lines = format_csv_lines(predictions).take(row_indices)
    errors = predictions["error"].take(row_indices).set_axis(chunk.index)
    if input_lines is None:
        lines = format_csv_lines(chunk, prediction_lines)
    else:
        lines = concatenate_strings(input_lines, prediction_lines)

    return ScoredChunk(
        csv_header=encode_csv_header(_join_column_names(reader.header, predictions.columns)),
        csv_rows=get_string_bytes(lines),
        row_count=len(chunk),
        errors=errors.dropna(),
    )


def _join_column_names(input_names: list[str], prediction_names: pd.Index) -> list[str]:
    """Return the output's header. An input with a prediction's name gains the prefix `input_`."""
    used_names = {*input_names, *prediction_names}

    def rename_input(name: str) -> str:
        if name in prediction_names:
            while name in used_names:
                name = f"input_{name}"
        return name

    return [*map(rename_input, input_names), *prediction_names]
