"""`.xlsx` workbooks, both Transitional and Strict Open XML (ECMA-376).

calamine reads the values. The XML gives what it omits: hidden rows, percent formats, formulas
without a result, and integers that a float would round. The two variants differ in their
namespaces, so elements are matched by their local names.
"""

import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO
from xml.etree.ElementTree import Element, fromstring, iterparse

from barocard_scoring.tabular.readers.workbooks.base import (
    MAX_EXACT_FLOAT_INTEGER,
    Sheet,
    convert_number,
    is_percent_format,
)
from barocard_scoring.tabular.readers.workbooks.calamine import CalamineWorkbook

_TRUE = ("1", "true")
_BUILT_IN_PERCENT_FORMAT_IDS = {"9", "10"}
# Each matches more than it must: a hidden row, a formula, and an integer of over 15 digits.
_DETAIL_PATTERNS = (rb"hidden=.[1t]", rb"f[ />](?<=[<:]f.)", rb"v>-?[0-9]{16,}<")


class XlsxWorkbook(CalamineWorkbook):
    """Completes calamine's cells from the XML of a sheet."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._archive = zipfile.ZipFile(file)
        book = self._parse_part("workbook.xml")
        # A library that cannot calculate stores no result or a zero, and asks for a recalculation.
        is_stale = any(item.get("fullCalcOnLoad") in _TRUE for item in book.iterfind("{*}calcPr"))
        self._placeholders = (None, 0) if is_stale else (None,)
        self._percent_styles = _find_percent_styles(self._parse_part("styles.xml"))

        relationships = self._parse_part("_rels/workbook.xml.rels")
        targets = {item.get("Id"): item.attrib["Target"] for item in relationships}
        self._part_names = {
            sheet.get("name"): targets[value]
            for sheet in book.iterfind("{*}sheets/{*}sheet")
            for attribute, value in sheet.items()
            if attribute.endswith("}id")
        }

    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        sheet = super().read_sheet(name, max_row_count)
        part = self._find_part(self._part_names[name])
        if not part:
            raise KeyError(f"the workbook has no part for the sheet {name!r}")
        if max_row_count or not self._may_have_details(part):
            return sheet

        for row_index, row in self._iter_rows(part):
            if row.get("hidden") in _TRUE:
                sheet.hidden_rows.add(row_index)
            self._complete_row(sheet, row_index, row)
        return sheet

    def _may_have_details(self, part: zipfile.ZipInfo) -> bool:
        """Search the raw XML, which is many times faster than parsing it."""
        if self._percent_styles:
            return True
        content = self._archive.read(part)
        return any(re.search(pattern, content) for pattern in _DETAIL_PATTERNS)

    def _iter_rows(self, part: zipfile.ZipInfo) -> Iterator[tuple[int, Element]]:
        """Yield each row and its index. A row without a number follows the previous one."""
        row_number = 0
        with self._archive.open(part) as content:
            for _, element in iterparse(content):
                if element.tag.endswith("}row"):
                    row_number = int(element.get("r", row_number + 1))
                    yield row_number - 1, element
                    element.clear()

    def _complete_row(self, sheet: Sheet, row_index: int, row: Element) -> None:
        cells = sheet.rows.get(row_index, {})
        namespace = row.tag.removesuffix("row")
        column_index = -1
        for element in row:
            reference = element.get("r")
            column_index = _parse_column_index(reference) if reference else column_index + 1
            if element.get("t", "n") != "n":
                continue

            value = cells.get(column_index)
            if value in self._placeholders and element.find(f"{namespace}f") is not None:
                sheet.uncalculated_cells.append((row_index, column_index))
            if not isinstance(value, int | float):
                continue
            if element.get("s", "0") in self._percent_styles:
                cells[column_index] = convert_number(value, is_percentage=True)
            elif abs(value) >= MAX_EXACT_FLOAT_INTEGER:
                text = element.findtext(f"{namespace}v", "")
                cells[column_index] = int(text) if text.lstrip("-").isdecimal() else value

    def _parse_part(self, name: str) -> Element:
        """Return the root of a part, which is empty if the workbook omits that part."""
        part = self._find_part(name)
        return fromstring(self._archive.read(part)) if part else Element("")

    def _find_part(self, name: str) -> zipfile.ZipInfo | None:
        """Find a part by its absolute name, or its name beside the workbook's, in either case."""
        suffix = f"/{name.removeprefix('/')}".lower()
        matches = (
            part
            for part in self._archive.infolist()
            if f"/{part.filename}".replace("\\", "/").lower().endswith(suffix)
        )
        return min(matches, key=lambda part: len(part.filename), default=None)


def _find_percent_styles(styles: Element) -> set[str]:
    """Return the indices of the cell styles that show a number as a percentage."""
    is_percent = dict.fromkeys(_BUILT_IN_PERCENT_FORMAT_IDS, True) | {
        item.attrib["numFmtId"]: is_percent_format(item.get("formatCode", ""))
        for item in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    return {
        str(index)
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if is_percent.get(style.get("numFmtId", "0"))
    }


def _parse_column_index(reference: str) -> int:
    """Return the column of a reference such as AB12, counted from 0."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
