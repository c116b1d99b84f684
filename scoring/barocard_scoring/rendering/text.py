"""Tables and models as plain text and as Markdown."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from barocard_scoring.rendering.tables import DisplayTable, Printout
from barocard_scoring.utils.terminal import escape_control_characters

WIDTH = 100
MIN_COLUMN_WIDTH = 12

_COLUMN_SEPARATOR = "  "
# Only what Markdown would interpret, so that the source stays readable.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$&#!]|<(?! )|^>|(?<!\w)_|_(?!\w)")


def render_text(printout: Printout) -> str:
    """Return the printed card as plain text, at most `WIDTH` columns wide."""
    lines = [format_page(printout.title, printout.tables, printout.instructions)]

    if printout.inputs:
        lines += ["", "Inputs"]
    for description in printout.inputs:
        lines += _wrap_text(f"  {description}", WIDTH, "    ")

    for sentence in (*printout.metrics, printout.notice):
        lines += ["", *_wrap_text(sentence, WIDTH)]
    return "\n".join(lines)


def format_page(title: str, tables: Iterable[DisplayTable], sentences: Iterable[str] = ()) -> str:
    """Return a title, tables and closing sentences as plain text."""
    note_lines = [line for sentence in sentences for line in _wrap_text(sentence, WIDTH, "  ")]
    sections = [escape_control_characters(title), *map(format_table, tables), "\n".join(note_lines)]
    return "\n\n".join(filter(None, sections))


def format_table(table: DisplayTable) -> str:
    """Return a table as plain text. The widest columns wrap until it fits in `WIDTH`."""
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    while _sum_widths(widths) > WIDTH and max(widths) > MIN_COLUMN_WIDTH:
        widths[widths.index(max(widths))] -= 1

    value_alignment = ">" if table.is_numeric else "<"
    alignments = ["<", *[value_alignment] * (len(widths) - 1)]

    lines = _wrap_text(table.title, WIDTH)
    lines += _format_row(table.header, widths, alignments)
    lines.append("-" * _sum_widths(widths))
    for row in table.rows:
        lines += _format_row(row, widths, alignments)
    return "\n".join(lines)


def render_markdown(printout: Printout) -> str:
    """Return the printed card as Markdown."""
    blocks = [f"# {_escape_markdown(printout.title)}"]
    for table in printout.tables:
        if table.title:
            blocks.append(f"## {_escape_markdown(table.title)}")
        blocks.append(_format_markdown_table(table))
    blocks += map(_escape_markdown, printout.instructions)

    if printout.inputs:
        items = [f"- {_escape_markdown(description)}" for description in printout.inputs]
        blocks += ["## Inputs", "\n".join(items)]

    blocks += map(_escape_markdown, (*printout.metrics, printout.notice))
    return "\n\n".join(blocks)


def _sum_widths(widths: Sequence[int]) -> int:
    return sum(widths) + len(_COLUMN_SEPARATOR) * (len(widths) - 1)


def _format_row(
    row: Sequence[str], widths: Sequence[int], alignments: Sequence[str]
) -> Iterator[str]:
    """Yield the lines of one row, with each cell wrapped to its column's width."""
    wrapped_cells = [_wrap_text(cell, width, "  ") for cell, width in zip(row, widths, strict=True)]
    for fragments in zip_longest(*wrapped_cells, fillvalue=""):
        padded_fragments = [
            f"{fragment:{alignment}{width}}"
            for fragment, alignment, width in zip(fragments, alignments, widths, strict=True)
        ]
        yield _COLUMN_SEPARATOR.join(padded_fragments).rstrip()


def _format_markdown_table(table: DisplayTable) -> str:
    header, *rows = (list(map(_escape_markdown, row)) for row in (table.header, *table.rows))
    value_delimiter = "--:" if table.is_numeric else "---"
    delimiter_row = ["---", *[value_delimiter] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiter_row, *rows))


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(text))


def _wrap_text(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        escape_control_characters(text),
        max(width, 1),
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
