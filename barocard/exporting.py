"""Write a card in a form that runs without barocard."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from barocard_scoring.errors import BarocardError
from barocard_scoring.export.translation import require_card
from barocard_scoring.models.base import Model
from barocard_scoring.utils.atomic_io import open_atomic

DEFAULT_DIALECT = "postgres"
DEFAULT_TABLE = "patients"


def export(
    model: Model,
    path: str | Path,
    format: Literal["sql", "xlsx", "r"],
    *,
    dialect: str | None = None,
    table: str | None = None,
) -> None:
    """Write a card as a SQL query, a workbook or an R function that gives the same predictions.

    Parameters
    ----------
    model : Card
        The card.
    path : str or Path
        The file to write. An existing one is replaced.
    format : {"sql", "xlsx", "r"}
        The kind of file.
    dialect : str, default="postgres"
        For SQL: the name of a SQLGlot dialect, such as "duckdb", "sqlite" or "spark".
    table : str, default="patients"
        For SQL: the table or view to score.

    Raises
    ------
    BarocardError
        If `model` is an image model, or `format` cannot express the card exactly.

    Examples
    --------
    >>> import barocard
    >>> card = barocard.load("bundled:mpap")
    >>> barocard.export(card, "mpap.sql", "sql", dialect="duckdb")  # doctest: +SKIP
    """
    card = require_card(model)
    if format != "sql" and (dialect or table):
        raise BarocardError(f"`dialect` and `table` apply only to sql, got the format {format!r}")

    if format == "sql":
        if not find_spec("sqlglot"):
            raise BarocardError("exporting SQL needs SQLGlot: pip install '.[sql]'")
        from barocard_scoring.export.sql import write_sql

        content = write_sql(card, dialect or DEFAULT_DIALECT, table or DEFAULT_TABLE).encode()
    elif format == "xlsx":
        from barocard_scoring.export.workbook import write_workbook

        content = write_workbook(card)
    elif format == "r":
        from barocard_scoring.export.r import write_r_function

        content = write_r_function(card).encode()
    else:
        raise BarocardError(f"`format` must be sql, xlsx or r, got {format!r}")

    with open_atomic(Path(path)) as file:
        file.write(content)
