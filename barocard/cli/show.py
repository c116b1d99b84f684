"""`barocard show`."""

from typing import Annotated, Literal

import typer

import barocard
from barocard.cli import options


def show(
    model: options.ModelArgument,
    format: Annotated[
        Literal["text", "markdown", "html", "latex"],
        typer.Option(help="HTML is one page, for printing."),
    ] = "text",
    registry: options.RegistryOption = None,
    json: options.JsonOption = False,
) -> None:
    """Print a card, to be added up by hand."""
    loaded_model = barocard.load(model, registry)
    if json:
        print(loaded_model.to_json().rstrip())
    elif format == "markdown":
        print(loaded_model.to_markdown())
    elif format == "html":
        print(loaded_model.to_html())
    elif format == "latex":
        print(loaded_model.to_latex())
    else:
        print(loaded_model)
