"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from barocard_scoring.errors import BarocardError

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A model directory, bundled:NAME, or NAME, NAME@NUMBER or NAME@ALIAS."
    ),
]
TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, Excel, Parquet, SPSS, SAS or Stata file.")
]
RegistryOption = Annotated[
    str | None,
    typer.Option(
        metavar="LOCATION",
        help="A directory or an s3:// URL. Default: $BAROCARD_REGISTRY, else your data directory.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
EncodingOption = Annotated[str, typer.Option(metavar="NAME", help="The table's text encoding.")]
DecimalOption = Annotated[
    Literal[".", ","] | None,
    typer.Option(help="The table's decimal separator, if its cells do not show it."),
]
TimeOption = Annotated[
    str | None,
    typer.Option(metavar="COL", help="The follow-up times, if not named as in the model."),
]
TargetOption = Annotated[
    str | None,
    typer.Option(metavar="COL", help="The measured column, if not named as in the model."),
]
GroupOption = Annotated[
    str | None, typer.Option(metavar="COL", help="Identifies patients with several rows.")
]
NoGroupOption = Annotated[
    bool, typer.Option("--no-group", help="Treat every row as a separate patient.")
]
IgnoreOption = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="A column to leave out. Repeatable.")
]
SchemaOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Default: the schema.json in the table's directory."),
]
FlagOption = Annotated[
    str | None, typer.Option(metavar="RULE", help="A condition to flag: '>20' or 'ph > 20'.")
]
SensitivityOption = Annotated[
    float | None, typer.Option(help="The fraction of cases to flag, such as 0.9.")
]
CutoffOption = Annotated[
    float | None, typer.Option(help="Flag at this estimate, not at a fitted one.")
]
StepOption = Annotated[
    float | None, typer.Option(help="Make points multiples of this, such as 0.5.")
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")]
OutOption = Annotated[Path, typer.Option(metavar="DIR", help="The model directory to write.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the model in DIR.")]


def resolve_group(group: str | None, no_group: bool) -> str | Literal[False] | None:
    """Return the group column's name, False for no grouping, or None to detect the column."""
    if group and no_group:
        raise BarocardError("pass --group or --no-group, not both")
    return False if no_group else group
