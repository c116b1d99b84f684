"""Readers of table files. Each is imported when it is needed, since its library is slow to load."""

import re
from collections.abc import Collection
from pathlib import Path

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column
from barocard_scoring.tabular.readers.base import TableReader
from barocard_scoring.tabular.readers.file_formats import detect_file_format
from barocard_scoring.utils.number_text import DecimalSeparator


def open_table(
    path: Path,
    expected_names: Collection[str],
    encoding: str = "utf-8",
    decimal: DecimalSeparator | None = None,
    declarations: Collection[Column] = (),
) -> TableReader:
    """Open a table file with the reader that its first bytes call for.

    Parameters
    ----------
    path : Path
        The file. `BOOK#SHEET` names a sheet of a workbook.
    expected_names : collection of str
        The columns that the caller needs. The sheet and header row are those with most of them.
    encoding : str, default="utf-8"
        The encoding of a text file that has no byte-order mark.
    decimal : {".", ","}, optional
        The decimal separator of text cells. By default it is detected from the first rows.
    declarations : collection of Column, optional
        A schema's or a model's columns, which say whether a labeled code is read as its label.

    Raises
    ------
    TableError
        If the file is corrupt, has an unsupported format, or has no header.
    """
    path, sheet_name = _split_sheet_name(path)
    if path.exists() and not path.is_file():
        raise TableError(f"{path} is not a regular file")

    file_format = detect_file_format(path)
    if sheet_name and file_format != "workbook":
        raise TableError(f"{path} is not a workbook, so it has no sheets")

    match file_format:
        case "workbook":
            from barocard_scoring.tabular.readers.workbooks.reader import WorkbookReader

            return WorkbookReader(path, expected_names, sheet_name, decimal)
        case "parquet":
            from barocard_scoring.tabular.readers.parquet import ParquetReader

            return ParquetReader(path, expected_names, decimal)
        case "text":
            from barocard_scoring.tabular.readers.delimited import DelimitedReader

            return DelimitedReader(path, expected_names, encoding, decimal)
        case _:
            from barocard_scoring.tabular.readers.statistical import StatisticalReader

            return StatisticalReader(path, file_format, declarations, encoding, decimal)


def _split_sheet_name(path: Path) -> tuple[Path, str]:
    """Split `BOOK#SHEET`, unless a file has that whole name. Either part may contain a `#`."""
    if path.exists():
        return path, ""
    for separator in re.finditer(r"(?<=.)#(?=.)", path.name):
        book_path = path.parent / path.name[: separator.start()]
        if book_path.is_file():
            return book_path, path.name[separator.end() :]
    return path, ""
