"""`barocard train`."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import barocard
from barocard.cli import options
from barocard.cli.io import print_to_stderr
from barocard.cli.method_options import add_method_options
from barocard_scoring.settings import get_rank
from barocard_scoring.utils.atomic_io import check_files_absent

if TYPE_CHECKING:
    from barocard_scoring.models.base import Model
    from barocard_scoring.models.provenance import Provenance
    from barocard_scoring.schema.columns import Schema

CHECKPOINT_DIRECTORY = ".checkpoints"
MAX_LISTED_COLUMNS = 100


def _make_option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


@add_method_options
def train(
    table: options.TableArgument,
    out: options.OutOption,
    method: str | None,
    settings: dict[str, Any],
    target: Annotated[str | None, _make_option("The column to estimate.", "COL")] = None,
    like: Annotated[
        str | None, _make_option("Reuse this model's settings, schema and features.", "MODEL")
    ] = None,
    all_fields: Annotated[
        bool, typer.Option("--all-fields", help="With --like: use every column of the table.")
    ] = False,
    group: options.GroupOption = None,
    no_group: options.NoGroupOption = False,
    ignore: options.IgnoreOption = None,
    schema: options.SchemaOption = None,
    overwrite: options.OverwriteOption = False,
    registry: options.RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    json: options.JsonOption = False,
) -> None:
    """Fit a model to a table, print it and save it."""
    from barocard_scoring.models.base import MODEL_FILE
    from barocard_scoring.schema.columns import SCHEMA_FILE
    from barocard_training.data.diagnostics import TableProblemsError

    if not overwrite:
        check_files_absent(out, [MODEL_FILE, SCHEMA_FILE])
    try:
        result = barocard.train(
            table,
            target,
            method=method,
            like=barocard.load(like, registry) if like else None,
            all_fields=all_fields,
            group=options.resolve_group(group, no_group),
            ignore=ignore or (),
            schema=schema,
            encoding=encoding,
            decimal=decimal,
            checkpoints=out / CHECKPOINT_DIRECTORY,
            **settings,
        )
    except TableProblemsError as error:
        _write_draft_schema(error.draft_schema, out)
        raise
    if get_rank() != 0:  # under torchrun, only the first process writes
        return

    result.save(out, overwrite=overwrite)
    shutil.rmtree(out / CHECKPOINT_DIRECTORY, ignore_errors=True)
    _print_alternatives(result.alternatives, out)
    _print_size_curve(result.model.provenance)
    print(result.model.to_json().rstrip() if json else result.model, flush=True)
    _print_columns(result.columns)
    print_to_stderr(
        f"Wrote {out / MODEL_FILE}, and {out / SCHEMA_FILE} to edit and pass back with --schema"
    )


def _write_draft_schema(draft: Schema, output_directory: Path) -> None:
    """Write `draft` beside `output_directory`. A draft that the user has edited is not replaced."""
    if get_rank() != 0 or not draft.columns:
        return
    content = draft.to_json().encode()
    directory = output_directory.resolve()
    paths = (directory.parent / f"{directory.name}-draft-{number}.json" for number in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:  # the table's problems matter more
        print_to_stderr(f"note: cannot write a draft schema to {path}: {error.strerror}")
        return
    print_to_stderr(f"Wrote a draft schema: check it, and pass it back with --schema {path}")


def _print_alternatives(alternatives: Sequence[Model], output_directory: Path) -> None:
    for number, model in enumerate(alternatives, 1):
        directory = output_directory / f"alternative-{number}"
        names = ", ".join(feature.name for feature in model.features)
        metrics = model.provenance.metrics
        result_text = f"error {metrics['mae']:g}" if "mae" in metrics else f"AUC {metrics['auc']:g}"
        print_to_stderr(f"{directory}: {result_text}, from {names}")


def _print_columns(names_by_outcome: Mapping[str, Sequence[str]]) -> None:
    print_to_stderr("Columns:")
    for outcome, names in names_by_outcome.items():
        unlisted_count = len(names) - MAX_LISTED_COLUMNS
        unlisted = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        print_to_stderr(f"  {outcome}: {', '.join(names[:MAX_LISTED_COLUMNS])}{unlisted}")


def _print_size_curve(provenance: Provenance) -> None:
    """Print the cross-validated performance at each number of rules that training tried."""
    curves = provenance.curves
    for key, label in (
        ("mae_by_rules", "Error"),
        ("auc_by_rules", "AUC"),
        ("concordance_by_rules", "Concordance"),
    ):
        if key in curves:
            curve = zip(curves["rules"], curves[key], strict=True)
            values = ", ".join(f"{rule_count:g}: {value:g}" for rule_count, value in curve)
            print_to_stderr(f"{label} by number of rules: {values}")
    if "mae_by_rules" in curves:
        print_to_stderr(f"Within 2% of the least: --rules {provenance.chosen['suggested_rules']}")
