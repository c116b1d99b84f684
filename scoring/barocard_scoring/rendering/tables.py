"""What every output format takes: formatted tables, and the parts of a printed model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class DisplayTable(NamedTuple):
    """A table of formatted cells, which the text, Markdown and HTML renderers all take.

    Attributes
    ----------
    title : str
        The caption, which may be empty.
    header : sequence of str
        The column labels.
    rows : sequence of sequence of str
        The cells. The first cell of a row is its label.
    rules : mapping of (int, int) to str
        The card's rule at a row and column index, so that the page can highlight the cell.
    is_numeric : bool
        Whether the cells after the first are right-aligned.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    rules: Mapping[tuple[int, int], str] = {}
    is_numeric: bool = True


class Printout(NamedTuple):
    """The content of a printed model, in reading order.

    Attributes
    ----------
    title : str
        The heading.
    tables : sequence of DisplayTable
        The points and risks.
    instructions : sequence of str
        How to compute a prediction from the tables.
    inputs : sequence of str
        A description of each feature.
    metrics : sequence of str
        The sentences on accuracy.
    notice : str
        The model's notice.
    origin : str or None
        The model's directory or registry version.
    checksum : str
        The SHA-256 digest of the model's file.
    """

    title: str
    tables: Sequence[DisplayTable]
    instructions: Sequence[str]
    inputs: Sequence[str]
    metrics: Sequence[str]
    notice: str
    origin: str | None
    checksum: str
