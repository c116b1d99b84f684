"""Find the header of a text file or a sheet, which may have title rows above it."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from barocard_scoring.tabular.readers.base import MAX_COLUMNS
from barocard_scoring.utils.name_matching import normalize_name

MAX_HEADER_ROW_NUMBER = 50

# A row's number, counted from 1, and its cells.
NumberedRow = tuple[int, list[str]]


class HeaderScore(NamedTuple):
    """How well a row fits as the header. Scores compare in the order of these fields."""

    expected_name_count: int
    name_count: int


class Header(NamedTuple):
    """A candidate for the header row."""

    score: HeaderScore
    row_number: int
    cells: list[str]


def find_header(rows: Iterable[NumberedRow], expected_names: Collection[str]) -> Header | None:
    """Return the row with the most expected names, or None if all first rows are empty."""
    expected_keys = set(map(normalize_name, expected_names))
    candidates = []
    for row_number, cells in islice(rows, MAX_HEADER_ROW_NUMBER):
        keys = list(filter(None, map(normalize_name, cells[: MAX_COLUMNS + 1])))
        if keys:
            score = HeaderScore(len(expected_keys.intersection(keys)), len(keys))
            candidates.append(Header(score, row_number, cells))
    if not candidates:
        return None

    best = max(candidates, key=lambda candidate: candidate.score)
    if best.score.expected_name_count:
        return best

    # No row has an expected name. A later row may hold patient values, so take the first.
    return candidates[0]._replace(score=best.score)
