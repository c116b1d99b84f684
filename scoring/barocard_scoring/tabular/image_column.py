"""The images that a table refers to."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from barocard_scoring.dicomweb.types import (
    URL_VARIABLE,
    StudyQuery,
    is_uid,
    load_pacs_config,
)
from barocard_scoring.errors import ImageError
from barocard_scoring.images.file_loading import ImageFile, list_image_files
from barocard_scoring.images.preprocessing import detect_image_kind, preprocess_image
from barocard_scoring.images.types import FrameSelection, PreprocessedImage, Preprocessing
from barocard_scoring.schema.columns import Column
from barocard_scoring.tabular.dataframe_parsing import (
    find_columns,
    get_row_number,
    parse_numeric_column,
    to_string_array,
)
from barocard_scoring.utils.name_matching import NameIndex

SELECTION_FIELDS = ("series", *FrameSelection.model_fields)
MAX_SELECTION_VALUE = 2**31 - 1  # the largest DICOM series number


class ImageColumn:
    """The column of paths `name`, and any of `NAME_series`, `NAME_slice`, `NAME_systole` and so on.

    A relative path is resolved against the current directory. A DICOM UID that names no file is a
    study in the PACS.
    """

    def __init__(self, table: pd.DataFrame, name: str) -> None:
        self.column_indices = find_columns(list(table.columns), [name])
        path_cells = to_string_array(table.iloc[:, self.column_indices[0]])
        self.paths = [cell.strip() for cell in path_cells.to_pylist()]
        self._row_index = table.index
        # Worker processes outlive changes to the environment, so the settings travel with this.
        self._pacs_config = load_pacs_config() if any(map(is_uid, self.paths)) else None

        self._selections = {}
        column_names = NameIndex(map(str, table.columns))
        for field in SELECTION_FIELDS:
            for column_index in column_names.find(f"{name}_{field}"):
                self.column_indices.append(column_index)
                cells = table.iloc[:, column_index]
                self._selections[field] = parse_numeric_column(Column(name=field), cells)

    def get_row_number(self, row: int) -> int:
        """Return the number by which messages refer to `row`."""
        return get_row_number(self._row_index, row)

    def read_files(self, row: int) -> list[Path]:
        """List the files of the image in `row`. Raise `ImageError` if it is not on a disk."""
        if not self.paths[row]:
            raise ImageError("is absent: its cell is blank")
        return list_image_files(Path(self.paths[row].replace("\\", "/")))

    def detect_kind(self, row: int) -> Literal["cine", "still"]:
        """Return the `Preprocessing.kind` that the image in `row` needs, or raise `ImageError`."""
        series_number = self.get_selection(row).get("series")
        return detect_image_kind(self._load_files(row, None, series_number), series_number)

    def get_selection(self, row: int) -> dict[str, int]:
        """Return the `SELECTION_FIELDS` that `row` sets. Raise `ImageError` for an invalid one."""
        selection = {}
        for field, values in self._selections.items():
            value = values[row]
            if np.isnan(value):
                continue
            if not (0 <= value <= MAX_SELECTION_VALUE and value.is_integer()):
                raise ImageError(f"has a {field} selection that is not a whole number from 0 up")
            selection[field] = int(value)
        return selection

    def read(self, row: int, settings: Preprocessing) -> PreprocessedImage | ImageError:
        """Preprocess the image in `row`. An error is returned, so that other rows can continue.

        A failure of the PACS would recur in every row, so it raises `PacsError`.
        """
        try:
            selection = self.get_selection(row)
            series_number = selection.pop("series", None)
            frames = FrameSelection(**selection)
            files = self._load_files(row, settings, series_number)
            return preprocess_image(files, settings, frames, series_number)
        except ImageError as error:
            return type(error)(*error.args)  # without the traceback, which references the pixels

    def _load_files(
        self, row: int, settings: Preprocessing | None, series_number: int | None
    ) -> Sequence[ImageFile | Path]:
        cell = self.paths[row]
        if not is_uid(cell) or Path(cell).exists():
            return self.read_files(row)
        if self._pacs_config is None:
            raise ImageError(f"names no file or directory, and a study UID needs {URL_VARIABLE}")

        from barocard_scoring.dicomweb.retrieval import fetch_study_files  # a slow import

        return fetch_study_files(self._pacs_config, StudyQuery(cell, settings, series_number))
