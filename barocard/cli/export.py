"""`barocard export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import barocard
from barocard.cli import options


def export(
    model: options.ModelArgument,
    format: Annotated[
        Literal["sql", "xlsx", "r"], typer.Option(help="A query, a workbook or an R function.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write.")],
    dialect: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For SQL: postgres (default), duckdb, sqlite, spark, ..."
        ),
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For SQL: the table to score. Default: patients."),
    ] = None,
    registry: options.RegistryOption = None,
) -> None:
    """Write a card as SQL, a workbook or an R function, which run without barocard."""
    barocard.export(barocard.load(model, registry), out, format, dialect=dialect, table=table)
