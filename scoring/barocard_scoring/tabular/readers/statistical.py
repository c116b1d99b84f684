"""The reader of SPSS, SAS and Stata files."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column, Feature, resolve_bounds
from barocard_scoring.tabular.cells import Cell, build_column
from barocard_scoring.tabular.readers.base import SAMPLE_CELL_COUNT, TableReader, warn_table
from barocard_scoring.utils.name_matching import NameIndex, normalize_level, normalize_text
from barocard_scoring.utils.number_text import (
    DecimalSeparator,
    detect_decimal_separator,
    format_number,
)

_READ_FUNCTIONS = {
    "Stata": pyreadstat.read_dta,
    "SPSS": pyreadstat.read_sav,
    "SPSS portable": pyreadstat.read_por,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_CODE_FOR_UNKNOWN = re.compile(r"-.*|9+[6-9]|77+|88+")


class StatisticalReader(TableReader):
    """Reads a whole file with pyreadstat. A value that the file declares missing is unknown.

    `format_name` is a key of `_READ_FUNCTIONS`. See `open_table` for the other parameters.
    """

    def __init__(
        self,
        path: Path,
        format_name: str,
        declarations: Collection[Column],
        encoding: str,
        decimal: DecimalSeparator | None,
    ) -> None:
        read: Any = _READ_FUNCTIONS[format_name]
        options = {} if encoding == "utf-8" else {"encoding": encoding}  # else the file's own
        try:
            table, metadata = read(path, **options)
        except Exception:  # besides its own errors, it raises those of decoding and of dates
            raise TableError(
                f"{path} is a corrupt or truncated {format_name} file, or needs another `encoding`"
            ) from None
        super().__init__(path, [name if isinstance(name, str) else "" for name in table.columns])
        if not self.header:
            raise TableError(f"{path} has no columns")

        header_index = NameIndex(self.header)
        declared = {index: item for item in declarations for index in header_index.find(item.name)}
        self._columns = []
        for index, (name, cells) in enumerate(table.items()):
            labels = metadata.variable_value_labels.get(name, {})
            if metadata.readstat_variable_types.get(name) == "float":
                cells = cells.astype(np.float32)  # widened, 49.17 would fall below a cut at 49.17
            self._columns.append(self._convert_column(cells, labels, declared.get(index)))
            self._record_declaration(
                self.header[index], metadata.column_names_to_labels.get(name), labels
            )

        rows = zip(*self._columns, strict=True)
        sample = (
            cell for row in islice(rows, SAMPLE_CELL_COUNT // len(self.header)) for cell in row
        )
        text_cells = (cell for cell in sample if isinstance(cell, str))
        self.decimal = decimal or detect_decimal_separator(text_cells, ".")

    def iter_chunks(self) -> Iterator[pd.DataFrame]:
        return self._split_into_chunks(range(1, len(self._columns[0]) + 1), self._columns)

    def _convert_column(
        self, cells: pd.Series, labels: Mapping[Any, str], declaration: Column | None
    ) -> pd.Series:
        """Replace the codes whose labels are their meaning. Plain numbers stay as they are."""
        if cells.dtype.kind in "iuf" and not labels:
            return cells
        indices, distinct = pd.factorize(cells)
        codes = list(map(_to_cell, distinct.to_numpy()))
        used_labels = _select_labels({code: labels.get(code) for code in codes}, declaration)
        if 0 < len(used_labels) < len(codes) and not declaration:
            warn_table(
                f"{cells.name} has labels for only some values, which are read as their text: to "
                'read one as its number, declare "limits" that include it'
            )
        values = [*(used_labels.get(code, code) for code in codes), None]
        return build_column(values).take(indices)

    def _record_declaration(self, name: str, label: str | None, labels: Mapping[Any, str]) -> None:
        """Record a column's label, and the levels that the codes 0 and 1 put in order."""
        levels = tuple(normalize_text(labels.get(code, "")) for code in (0, 1))
        has_order = all(levels) and levels[0] != levels[1]
        if name and (label or has_order):
            column = Column(name=name, label=label or None, levels=levels if has_order else ())
            self.declarations[name] = column


def _select_labels(
    labels: Mapping[Cell, str | None], declaration: Column | None
) -> dict[Cell, str]:
    """Return the labels to read in place of their codes, given each value that a column has.

    Labels are a category's levels, unless the declared levels are its codes. Among numbers, a
    label such as "refused" stays text, since its code is no measurement.
    """
    known_labels = {code: label for code, label in labels.items() if label}
    if declaration and declaration.levels:
        levels = NameIndex(declaration.levels, normalize_level)
        return {
            code: label
            for code, label in known_labels.items()
            if levels.find(label)
            or declaration.is_unknown_code(label)
            or not levels.find(str(code))
        }

    is_number = declaration and (declaration.limits or declaration.type == "number")
    if len(known_labels) == len(labels) and not is_number:
        return known_labels
    return {
        code: label
        for code, label in known_labels.items()
        if not _is_measurement(code, label, declaration)
    }


def _is_measurement(code: Cell, label: str, declaration: Column | None) -> bool:
    """Return whether a labeled code is within limits, or in its label, as in "85 or older"."""
    if not isinstance(code, int | float) or _CODE_FOR_UNKNOWN.fullmatch(format_number(code)):
        return False
    if declaration and declaration.is_unknown_code(label):
        return False
    bounds = declaration.limits if declaration else None
    if isinstance(declaration, Feature):
        bounds = declaration.seen or bounds  # inferred limits are wide enough for a code
    low, high = resolve_bounds(bounds)
    return code in map(float, _NUMBER.findall(label)) or bool(bounds and low <= code <= high)


def _to_cell(value: Any) -> Cell:
    """Convert a NumPy scalar. A 32-bit float keeps the digits that were typed."""
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value).to_pydatetime()
    cell: Cell = float(str(value)) if isinstance(value, np.number) else value
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
