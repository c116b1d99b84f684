"""`barocard log keygen`, `export`, `replay` and `delete`."""

import json as json_module
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import barocard
from barocard.cli import io, options
from barocard_scoring.errors import BarocardError
from barocard_scoring.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    from barocard_service.prediction_log.reader import PredictionLog

DISAGREEMENT_EXIT_STATUS = 1

_AGREEMENT_MESSAGES = {
    True: "Scored again with that version: every prediction agrees.",
    False: "Scored again with that version: the predictions DIFFER.",
    None: "Not scored again, since the log holds no pixels.",
}

LogOption = Annotated[
    str | None,
    typer.Option(
        metavar="LOCATION", envvar="BAROCARD_PREDICTION_LOG", help="A directory or an s3:// URL."
    ),
]
IdentityOption = Annotated[Path, typer.Option(metavar="FILE", help="The private key from keygen.")]

app = typer.Typer(no_args_is_help=True, help="Use the service's encrypted prediction log.")


def _make_day_option(name: str, description: str) -> Any:
    return typer.Option(name, formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=description)


@app.command("keygen")
def generate_key(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write the private key.")],
) -> None:
    """Write a private key, and print the public one for BAROCARD_LOG_RECIPIENT."""
    from barocard_service.prediction_log.encryption import write_identity

    print(write_identity(file))
    io.print_to_stderr(f"Wrote {file}. Back it up: nothing else can read the log.")


@app.command("export")
def export_records(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The model's name, or NAME@NUMBER for a version.")
    ],
    identity: IdentityOption,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="A .csv or .parquet file to write.")],
    first_day: Annotated[
        datetime | None, _make_day_option("--from", "The first day of requests, in UTC.")
    ] = None,
    last_day: Annotated[
        datetime | None, _make_day_option("--to", "The last day of requests, in UTC.")
    ] = None,
    log: LogOption = None,
) -> None:
    """Join the logged records and their outcomes into a table to evaluate or train on."""
    from barocard_registry.reference import Reference
    from barocard_service.prediction_log.export import export_table

    reference = Reference.parse(name)
    version = reference.version if isinstance(reference.version, int) else None
    if "@" in name and version is None:
        raise BarocardError(f"NAME must be a name or NAME@NUMBER, without an alias, got {name}")

    summary = export_table(
        _open_log(log, identity),
        reference.name,
        out,
        version=version,
        first_day=first_day.date() if first_day else date.min,
        last_day=last_day.date() if last_day else date.max,
    )
    io.print_to_stderr(
        f"Wrote {out}: {summary.row_count:,} records, {summary.outcome_count:,} with an outcome. "
        f"Left out {summary.trial_count:,} from trials."
    )
    if summary.mismatch_count:
        io.print_to_stderr(
            f"note: {summary.mismatch_count:,} outcome(s) came with another estimate than the "
            "logged one: check the request_id and index that clients send"
        )


@app.command("replay")
def replay(
    request_id: Annotated[
        str, typer.Argument(metavar="REQUEST_ID", help="The response's X-Request-ID.")
    ],
    identity: IdentityOption,
    log: LogOption = None,
    registry: options.RegistryOption = None,
    json: options.JsonOption = False,
) -> None:
    """Show a past request, and score a card's records again with the version that served them.

    The exit status is 1 if the predictions differ.
    """
    from barocard_service.prediction_log.replay import replay_request

    result = replay_request(_open_log(log, identity), barocard.Registry(registry), request_id)
    lines = map(escape_control_characters, _format_replay(result))
    io.print_result("\n".join(lines), result, json)
    if result["agrees"] is False:
        raise typer.Exit(DISAGREEMENT_EXIT_STATUS)


@app.command("delete")
def delete_old_records(
    older_than: Annotated[
        int, typer.Option(metavar="DAYS", min=0, max=36_500, help="The age of what to delete.")
    ],
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A model's name. Default: all models.")
    ] = None,
    log: LogOption = None,
) -> None:
    """Permanently delete old requests, with their outcomes. It needs no private key."""
    prediction_log = _open_log(log)
    models = prediction_log.list_models()
    if name is not None and name not in models:
        raise BarocardError(f"{prediction_log.location} has no model {name}")

    cutoff = datetime.now(UTC) - timedelta(days=older_than)
    for model in [name] if name else models:
        object_count = prediction_log.delete_before(model, cutoff)
        print(f"{model}: deleted {object_count:,} object(s) from before {cutoff:%F %R} UTC")


def _open_log(location: str | None, identity_path: Path | None = None) -> PredictionLog:
    from barocard_service.prediction_log.encryption import read_identities
    from barocard_service.prediction_log.reader import PredictionLog

    if not location:
        raise BarocardError("name the prediction log with --log or BAROCARD_PREDICTION_LOG")
    if "://" not in location and not Path(location).expanduser().exists():
        raise BarocardError(f"the prediction log {location} does not exist")
    return PredictionLog(location, read_identities(identity_path) if identity_path else ())


def _format_replay(result: dict[str, Any]) -> Iterator[str]:
    yield f"Request {result['request_id']}" + (", a trial" if result["trial"] else "")
    yield from _format_fields({name: result[name] for name in ("time", "key", "traceparent")})
    yield f"Served by {result['model']}@{result['version']}, checksum {result['checksum']}"

    for record in result["records"]:
        prediction = dict(record["prediction"])
        contributions = prediction.pop("contributions")
        yield ""
        yield f"Record {record['index']}"
        yield from _format_fields({"id": prediction.pop("id", None), "fields": record["fields"]})
        yield f"  {prediction.pop('baseline'):>10}  baseline"
        for contribution in contributions:
            yield f"  {contribution['points']:>+10}  {contribution['rule']}"
        estimate = prediction.pop("estimate")
        yield f"  {'unknown' if estimate is None else estimate:>10}  estimate"
        yield from _format_fields(prediction)
        yield from _format_fields(
            {name: record[name] for name in ("image_sha256", "shadow", "measured")}
        )
        yield from _format_fields({"DIFFERENT on replay": record.get("differences")})

    yield ""
    yield _AGREEMENT_MESSAGES[result["agrees"]]


def _format_fields(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if value not in (None, "", [], {}):
            yield f"  {name}: {json_module.dumps(value, ensure_ascii=False)}"
