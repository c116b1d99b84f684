"""OpenDocument workbooks, whose XML states each cell's type and value.

The libraries that read them either lose percentages and merged cells, or hold the whole document.
"""

import zipfile
from collections.abc import Iterator
from datetime import datetime
from typing import BinaryIO
from xml.etree.ElementTree import Element, iterparse

import pandas as pd

from barocard_scoring.tabular.cells import Cell, convert_error
from barocard_scoring.tabular.readers.workbooks.base import (
    MAX_CELL_COUNT,
    Sheet,
    Workbook,
    convert_number,
)

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "style", "table", "text")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


class OdsWorkbook(Workbook):
    """Reads all sheets in one pass over `content.xml`."""

    def __init__(self, file: BinaryIO) -> None:
        self.is_hidden = {}
        self._sheets: dict[str, Sheet] = {}
        self._cell_count = 0
        hidden_styles = set()
        sheet, row_index = Sheet(), 0
        for element in _iter_elements(file):
            if element.tag == f"{_STYLE}style":
                if any(child.get(f"{_TABLE}display") == "false" for child in element):
                    hidden_styles.add(element.get(f"{_STYLE}name"))
            elif element.tag == f"{_TABLE}table-row":
                rows = range(row_index, row_index + _get_count(element, "number-rows-repeated"))
                self._add_rows(sheet, element, rows)
                row_index = rows.stop
                element.clear()
            elif element.tag == f"{_TABLE}table":
                name = element.get(f"{_TABLE}name", "")
                self.is_hidden[name] = element.get(f"{_TABLE}style-name") in hidden_styles
                self._sheets[name] = sheet
                sheet, row_index = Sheet(), 0

    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        return self._sheets[name]

    def _add_rows(self, sheet: Sheet, row: Element, rows: range) -> None:
        """Add a row element, which stands for each of `rows`."""
        cells: dict[int, Cell] = {}
        start = 0
        for element in row:
            columns = range(start, start + _get_count(element, "number-columns-repeated"))
            start = columns.stop
            height = _get_count(element, "number-rows-spanned")
            width = _get_count(element, "number-columns-spanned")
            if (height, width) != (1, 1):
                top, left = rows.start, columns.start
                sheet.merged_ranges.append((range(top, top + height), range(left, left + width)))

            if (cell := _convert_cell(element)) is not None:
                self._cell_count += len(rows) * len(columns)
                if self._cell_count > MAX_CELL_COUNT:
                    raise ValueError(f"the workbook has more than {MAX_CELL_COUNT:,} cells")
                cells |= dict.fromkeys(columns, cell)
            elif element.get(f"{_TABLE}formula"):
                sheet.uncalculated_cells.append((rows.start, columns.start))

        if cells:
            sheet.rows |= {index: dict(cells) for index in rows}
            if row.get(f"{_TABLE}visibility", "visible") != "visible":
                sheet.hidden_rows.update(rows)


def _iter_elements(file: BinaryIO) -> Iterator[Element]:
    with zipfile.ZipFile(file) as archive, archive.open("content.xml") as content:
        yield from (element for _, element in iterparse(content))


def _convert_cell(element: Element) -> Cell:
    paragraphs = element.findall(f"{_TEXT}p")
    text = "\n".join(map(_get_text, paragraphs))
    if element.get(f"{_CALC}value-type") == "error":
        return convert_error(text)

    match value_type := element.get(f"{_OFFICE}value-type"):
        case "float" | "currency" | "percentage":
            number = float(element.attrib[f"{_OFFICE}value"])
            return convert_number(number, value_type == "percentage")
        case "boolean":
            return element.attrib[f"{_OFFICE}boolean-value"] == "true"
        case "date":
            return datetime.fromisoformat(element.attrib[f"{_OFFICE}date-value"])
        case "time":
            return pd.Timedelta(element.attrib[f"{_OFFICE}time-value"])
    return element.get(f"{_OFFICE}string-value") or (text if paragraphs else None)


def _get_text(element: Element) -> str:
    """Return the text within `element`, in which an empty element is whitespace."""
    parts = (f"{_get_text(child) or ' '}{child.tail or ''}" for child in element)
    return (element.text or "") + "".join(parts)


def _get_count(element: Element, attribute: str) -> int:
    return int(element.get(f"{_TABLE}{attribute}", 1))
