"""The DataFrame codec of `infer`: a table of records in, a table of predictions out."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from barocard_scoring.errors import ImageError, TableError
from barocard_scoring.images.types import PreprocessedImage, Preprocessing
from barocard_scoring.predictions.inference import Scorer, infer
from barocard_scoring.predictions.outputs import Flags, IndexArray, Labels, Output, TableColumn
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from barocard_scoring.utils.concurrency import map_in_threads
from barocard_scoring.utils.progress import track_progress

CHUNK_ROW_COUNT = 16_384  # the working arrays fit in the CPU cache
IMAGE_CHUNK_ROW_COUNT = 64

type _Columns = dict[str, TableColumn]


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
    chunks = [_to_columns(model, chunk) for chunk in _infer_chunks(model, table, CHUNK_ROW_COUNT)]
    return _build_dataframe(chunks).set_axis(table.index)


def predict_distinct_rows(
    model: TableScorer, table: pd.DataFrame
) -> tuple[pd.DataFrame, IndexArray]:
    """Return the distinct rows of `predict_table`, and the index in them of each row of `table`."""
    chunks, row_indices = [], []
    distinct_count = 0
    for predictions in _infer_chunks(model, table, len(table) or 1):
        examples, inverse = predictions.find_distinct()
        chunks.append(_to_columns(model, predictions.select(examples)))
        row_indices.append(inverse + distinct_count)
        distinct_count += len(examples)
    return _build_dataframe(chunks), np.concatenate(row_indices)


def _infer_chunks(
    model: TableScorer, table: pd.DataFrame, chunk_row_count: int
) -> Iterator[Predictions]:
    """Yield at least one chunk, so that an empty table still gets its columns."""
    if not isinstance(table, pd.DataFrame):
        raise TableError("predict takes a pandas DataFrame, with a column for each feature")
    values = parse_dataframe(model.features, table)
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


def _to_columns(model: TableScorer, predictions: Predictions) -> _Columns:
    outputs: dict[str, Output] = predictions.outputs
    warnings = outputs.pop("warnings")
    label_indices = np.full(len(predictions), 0 if model.label else -1)
    outputs["model"] = Labels([model.label or ""], label_indices)
    outputs |= {"warnings": warnings, "error": predictions.errors}
    return {
        column_name: column
        for name, output in outputs.items()
        for column_name, column in output.to_columns(name).items()
    }


def _build_dataframe(chunks: Sequence[_Columns]) -> pd.DataFrame:
    columns = {name: _concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return pd.DataFrame(columns, copy=False)


def _concatenate(parts: Sequence[Any]) -> Any:
    """Join the chunks of one `TableColumn` into a pandas array."""
    if isinstance(parts[0], Flags):
        flags = np.concatenate([part.values for part in parts])
        return pd.arrays.BooleanArray(flags == 1, np.isnan(flags))
    if isinstance(parts[0], Labels):
        labels = Labels.concatenate(parts)
        strings = pd.array([*labels.names, None], pd.StringDtype("pyarrow", na_value=np.nan))
        return strings.take(labels.indices)
    return np.concatenate(parts)
