"""`barocard evaluate`, `validate`, `compare` and `report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import barocard
from barocard.cli import io, options
from barocard_scoring.errors import BarocardError
from barocard_scoring.utils.atomic_io import open_atomic

if TYPE_CHECKING:
    from barocard_scoring.models.base import Model

ByOption = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="A column of subgroups. Repeatable.")
]
AgainstOption = Annotated[
    str | None, typer.Option(metavar="MODEL", help="Another model, to compare on the same rows.")
]
SiteOption = Annotated[
    str | None, typer.Option(metavar="COL", help="A column of sites, to leave out in turn.")
]
ResamplesOption = Annotated[
    int, typer.Option(metavar="N", help="How many times to repeat the training.")
]
JobsOption = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each CPU.")
]


def evaluate(
    model: options.ModelArgument,
    table: options.TableArgument,
    target: options.TargetOption = None,
    time: options.TimeOption = None,
    group: options.GroupOption = None,
    no_group: options.NoGroupOption = False,
    by: ByOption = None,
    against: AgainstOption = None,
    seed: options.SeedOption = 0,
    registry: options.RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    json: options.JsonOption = False,
) -> None:
    """Measure a model on a table that it was not trained on."""
    loaded, other = _load_models(model, against, registry)
    result = barocard.evaluate(
        loaded,
        io.read_model_table(table, [loaded, *filter(None, [other])], encoding, decimal),
        target=target,
        time=time,
        group=options.resolve_group(group, no_group),
        by=by or (),
        against=other,
        seed=seed,
    )
    io.print_result(result, result.to_dict(), json)


def validate(
    model: options.ModelArgument,
    table: options.TableArgument,
    site: SiteOption = None,
    target: options.TargetOption = None,
    time: options.TimeOption = None,
    group: options.GroupOption = None,
    no_group: options.NoGroupOption = False,
    by: ByOption = None,
    against: AgainstOption = None,
    ignore: options.IgnoreOption = None,
    schema: options.SchemaOption = None,
    resamples: ResamplesOption = 200,
    jobs: JobsOption = None,
    seed: options.SeedOption = 0,
    registry: options.RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    json: options.JsonOption = False,
) -> None:
    """Repeat a card's whole training on resamples: nested metrics, stability and sample size."""
    card, other = _load_models(model, against, registry)
    result = barocard.validate(
        card,
        io.read_model_table(table, [card, *filter(None, [other])], encoding, decimal),
        target=target,
        time=time,
        group=options.resolve_group(group, no_group),
        site=site,
        by=by or (),
        against=other,
        ignore=ignore or (),
        schema=io.find_schema(table, schema),
        resamples=resamples,
        n_jobs=jobs,
        seed=seed,
    )
    io.print_result(result, result.to_dict(), json)


def compare(
    table: options.TableArgument,
    target: Annotated[str, typer.Option(metavar="COL", help="The column to estimate.")],
    method: Annotated[
        Literal["regscore", "riskscore", "ics", "survival", "ordinal"] | None,
        typer.Option(
            help="riskscore and ics both compare risk scores, the default for two classes."
        ),
    ] = None,
    rules: Annotated[
        list[int] | None,
        typer.Option(
            metavar="K", help="A card size. Repeatable. Default: 5, 20, 50; for risk scores, 5, 10."
        ),
    ] = None,
    flag: options.FlagOption = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="The follow-up times.")] = None,
    horizon: Annotated[
        float | None, typer.Option(metavar="T", help="With --time: the time of the risks.")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="The positive class, or the event's status.")
    ] = None,
    censored: Annotated[
        str | None, typer.Option(metavar="CODE", help="With --time: the censored status (0).")
    ] = None,
    group: options.GroupOption = None,
    no_group: options.NoGroupOption = False,
    ignore: options.IgnoreOption = None,
    schema: options.SchemaOption = None,
    folds: Annotated[int, typer.Option(min=2, max=100)] = 5,
    seed: options.SeedOption = 0,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    json: options.JsonOption = False,
) -> None:
    """Cross-validate cards and standard learners on the same folds."""
    table_schema = io.find_schema(table, schema) or barocard.Schema()
    rows = barocard.read_table(
        table,
        [target, *filter(None, [group])],
        declarations=table_schema.columns,
        encoding=encoding,
        decimal=decimal,
    )
    result = barocard.compare(
        rows,
        target,
        options.resolve_group(group, no_group),
        method=method,
        rules=rules or None,
        flag=flag,
        time=time,
        horizons=None if horizon is None else [horizon],
        positive=positive,
        censored=censored,
        ignore=ignore or (),
        schema=table_schema,
        folds=folds,
        seed=seed,
    )
    io.print_result(result, result.to_dict(), json)


def write_report(
    model: options.ModelArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")],
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table with measurements.")
    ] = None,
    run_validation: Annotated[
        bool, typer.Option("--validate", help="Add the results of validate. --site implies it.")
    ] = False,
    site: SiteOption = None,
    against: AgainstOption = None,
    target: options.TargetOption = None,
    time: options.TimeOption = None,
    group: options.GroupOption = None,
    no_group: options.NoGroupOption = False,
    by: ByOption = None,
    ignore: options.IgnoreOption = None,
    schema: options.SchemaOption = None,
    resamples: ResamplesOption = 200,
    jobs: JobsOption = None,
    registry: options.RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
) -> None:
    """Write one self-contained page with a model's card, metrics, plots and TRIPOD+AI items."""
    from barocard_training.evaluation.report import get_default_subgroup_columns

    if out.suffix.lower() not in (".html", ".htm"):
        raise BarocardError("--out must name an .html file")
    if table is None and (run_validation or site or against):
        raise BarocardError("--validate, --site and --against need --table")
    if (ignore or schema) and not (run_validation or site):
        raise BarocardError("--ignore and --schema apply only with --validate")

    loaded, other = _load_models(model, against, registry)
    group_choice = options.resolve_group(group, no_group)
    rows = validation = None
    if table:
        rows = io.read_model_table(table, [loaded, *filter(None, [other])], encoding, decimal)
        by = by or get_default_subgroup_columns(loaded, rows)
        if run_validation or site:
            validation = barocard.validate(
                loaded,
                rows,
                target=target,
                time=time,
                group=group_choice,
                site=site,
                by=by,
                against=other,
                ignore=ignore or (),
                schema=io.find_schema(table, schema),
                resamples=resamples,
                n_jobs=jobs,
            )
    page = barocard.report(
        loaded,
        rows,
        target=target,
        time=time,
        group=group_choice,
        by=by or (),
        against=None if validation and validation.reproduces_model else other,
        validation=validation,
    )
    with open_atomic(out) as file:
        file.write(page.encode())
    io.print_to_stderr(f"Wrote {out}")


def _load_models(
    model: str, against: str | None, registry: str | None
) -> tuple[Model, Model | None]:
    return barocard.load(model, registry), barocard.load(against, registry) if against else None
