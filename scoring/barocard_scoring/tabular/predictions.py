"""The DataFrame codec of `infer`: a table of records in, a table of predictions out."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError, TableError
from barocard_scoring.images.types import PreprocessedImage, Preprocessing
from barocard_scoring.predictions.inference import Scorer, infer
from barocard_scoring.predictions.outputs import Flags, IndexArray, Labels, TableColumn
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from barocard_scoring.utils.concurrency import map_in_threads
from barocard_scoring.utils.number_text import DecimalSeparator
from barocard_scoring.utils.progress import track_progress

CHUNK_ROW_COUNT = 8192  # the working arrays fit in the CPU cache
IMAGE_CHUNK_ROW_COUNT = 64

_STRING_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)


class TableScorer(Scorer, Protocol):
    """What scoring a table needs of a model."""

    @property
    def features(self) -> Sequence[Feature]:
        """The rows of the encoded values."""

    @property
    def columns(self) -> list[str]:
        """The columns that a table needs."""

    @property
    def image_columns(self) -> list[str]:
        """The names in `columns` that hold paths to images."""

    @property
    def label(self) -> str | None:
        """The cell in the column `model`."""


@runtime_checkable
class _ImageScorer(TableScorer, Protocol):
    @property
    def preprocessing(self) -> Preprocessing: ...


def predict_table(model: TableScorer, table: pd.DataFrame) -> pd.DataFrame:
    """Implement `Model.predict`."""
    builder = _FrameBuilder(model, table)
    for predictions in _infer_chunks(model, table, CHUNK_ROW_COUNT):
        builder.append(predictions)
    return builder.build(table.index)


def predict_distinct_rows(
    model: TableScorer, table: pd.DataFrame, decimal: DecimalSeparator
) -> tuple[pd.DataFrame, IndexArray]:
    """Return the distinct rows of `predict_table`, and the index in them of each row of `table`."""
    builder, row_indices = _FrameBuilder(model, table), []
    for predictions in _infer_chunks(model, table, len(table) or 1, decimal):
        examples, inverse = predictions.find_distinct()
        row_indices.append(inverse + builder.row_count)
        has_repeats = len(examples) < len(inverse)
        builder.append(predictions.select(examples) if has_repeats else predictions)
    return builder.build(), np.concatenate(row_indices)


def _infer_chunks(
    model: TableScorer,
    table: pd.DataFrame,
    chunk_row_count: int,
    decimal: DecimalSeparator | None = None,
) -> Iterator[Predictions]:
    """Yield at least one chunk, so that an empty table still gets its columns."""
    values = parse_dataframe(model.features, table, decimal)
    if isinstance(model, _ImageScorer):
        yield from _infer_image_chunks(model, table, values)
        return
    for start in range(0, len(table) or 1, chunk_row_count):
        yield infer(model, values[:, start : start + chunk_row_count])


def _infer_image_chunks(
    model: _ImageScorer, table: pd.DataFrame, values: FloatArray
) -> Iterator[Predictions]:
    from barocard_scoring.tabular.image_column import ImageColumn  # a card needs no image codec

    image_column = ImageColumn(table, *model.image_columns)
    validator = model.validator
    is_invalid = validator.is_error[validator.validate(values.copy())].any(axis=0)

    def read_image(row: int) -> PreprocessedImage | ImageError:
        if is_invalid[row]:
            return ImageError("was not read")
        return image_column.read(row, model.preprocessing)

    starts = range(0, len(table) or 1, IMAGE_CHUNK_ROW_COUNT)
    for start in track_progress(starts, "scoring chunks of images"):
        chunk = slice(start, start + IMAGE_CHUNK_ROW_COUNT)
        images = map_in_threads(read_image, range(len(table))[chunk])
        yield infer(model, values[:, chunk], images)


class _FrameBuilder:
    """Copies each chunk's columns into the result at once, while they are in the CPU cache."""

    def __init__(self, model: TableScorer, table: pd.DataFrame) -> None:
        if not isinstance(table, pd.DataFrame):
            raise TableError("predict takes a pandas DataFrame, with a column for each feature")
        self.row_count = 0
        self._max_row_count = len(table)
        self._label = model.label
        self._arrays: dict[str, NDArray[Any]] = {}
        self._flag_names: set[str] = set()
        self._texts_by_name: dict[str, list[str | None]] = {}

    def append(self, predictions: Predictions) -> None:
        outputs = predictions.outputs
        warnings = outputs.pop("warnings")
        label_indices = np.full(len(predictions), 0 if self._label else -1)
        outputs["model"] = Labels([self._label or ""], label_indices)
        outputs |= {"warnings": warnings, "error": predictions.errors}

        rows = slice(self.row_count, self.row_count + len(predictions))
        for output_name, output in outputs.items():
            for name, column in output.to_columns(output_name).items():
                array = self._encode_column(name, column)
                if name not in self._arrays:
                    self._arrays[name] = np.empty(self._max_row_count, array.dtype)
                self._arrays[name][rows] = array
        self.row_count = rows.stop

    def build(self, index: pd.Index | None = None) -> pd.DataFrame:
        columns: dict[str, Any] = {
            name: array[: self.row_count] for name, array in self._arrays.items()
        }
        for name in self._flag_names:
            columns[name] = pd.arrays.BooleanArray(columns[name] == 1, np.isnan(columns[name]))
        for name, texts in self._texts_by_name.items():
            columns[name] = pd.array(
                pa.array(texts, pa.large_utf8()).take(columns[name]), _STRING_DTYPE
            )
        return pd.DataFrame(columns, index=index, copy=False)

    def _encode_column(self, name: str, column: TableColumn) -> NDArray[Any]:
        """Return numbers as they are, and labels as indices into the texts of all chunks."""
        if isinstance(column, Flags):
            self._flag_names.add(name)
            return column.values
        if not isinstance(column, Labels):
            return column
        texts = self._texts_by_name.setdefault(name, [])
        texts += [None, *column.names]  # so that the index -1 selects None
        return (column.indices + (len(texts) - len(column.names))).astype(np.int32)
