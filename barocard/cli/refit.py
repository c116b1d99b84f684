"""`barocard refit`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import barocard
from barocard.cli import io, options


def refit(
    model: options.ModelArgument,
    table: options.TableArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The output directory. Without it, only print."),
    ] = None,
    target: options.TargetOption = None,
    time: options.TimeOption = None,
    group: options.GroupOption = None,
    no_group: options.NoGroupOption = False,
    update: Annotated[
        Literal["auto", "none", "intercept", "slope", "points"],
        typer.Option(help="What to refit. With auto, cross-validation chooses."),
    ] = "auto",
    flag: options.FlagOption = None,
    sensitivity: options.SensitivityOption = None,
    cutoff: options.CutoffOption = None,
    step: options.StepOption = None,
    schema: options.SchemaOption = None,
    seed: options.SeedOption = 0,
    overwrite: options.OverwriteOption = False,
    registry: options.RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    json: options.JsonOption = False,
) -> None:
    """Keep a card's rules, and update its calibration or its points to your own table."""
    original = barocard.load(model, registry)
    card = barocard.refit(
        original,
        io.read_model_table(table, [original], encoding, decimal),
        target=target,
        time=time,
        group=options.resolve_group(group, no_group),
        update=update,
        flag=flag,
        sensitivity=sensitivity,
        cutoff=cutoff,
        step=step,
        schema=io.find_schema(table, schema),
        seed=seed,
    )
    if out:
        card.save(out, overwrite=overwrite)
    print(card.to_json().rstrip() if json else card)
    io.print_to_stderr(f"Wrote {out}" if out else "Nothing was saved: name a directory with --out")
