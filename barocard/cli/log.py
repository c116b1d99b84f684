"""`barocard log keygen`, `export`, `erase`, `replay` and `delete`."""

import json as json_module
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import barocard
from barocard.cli import io, options
from barocard_scoring.errors import BarocardError
from barocard_scoring.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    from barocard_service.prediction_log.deletion import ErasurePlan
    from barocard_service.prediction_log.reader import Gap, PredictionLog

DISAGREEMENT_EXIT_STATUS = 1
INCOMPLETE_EXIT_STATUS = 1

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
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]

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
    identity: IdentityOption,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="A .csv or .parquet file to write.")],
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A model, or NAME@NUMBER. Optional with --id."),
    ] = None,
    first_day: Annotated[
        datetime | None, _make_day_option("--from", "The first day of requests, in UTC.")
    ] = None,
    last_day: Annotated[
        datetime | None, _make_day_option("--to", "The last day of requests, in UTC.")
    ] = None,
    patient_id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Export all of one patient, trials included."),
    ] = None,
    checksum: Annotated[
        str, typer.Option(metavar="PREFIX", help="Only what the version with this checksum served.")
    ] = "",
    allow_gaps: Annotated[
        bool, typer.Option("--allow-gaps", help="Exit with 0 although objects cannot be read.")
    ] = False,
    log: LogOption = None,
) -> None:
    """Join the logged records and their outcomes into a table to evaluate or train on.

    If an object is missing or damaged, the rest is written, and the exit status is 1.
    """
    from barocard_registry.reference import Reference
    from barocard_service.prediction_log.export import export_table

    reference = Reference.parse(name) if name else None
    version = reference.version if reference and isinstance(reference.version, int) else None
    if name and "@" in name and version is None:
        raise BarocardError(f"NAME must be a name or NAME@NUMBER, without an alias, got {name}")

    summary = export_table(
        _open_log(log, identity),
        reference.name if reference else None,
        out,
        version=version,
        checksum=checksum,
        patient_id=patient_id,
        first_day=first_day.date() if first_day else date.min,
        last_day=last_day.date() if last_day else date.max,
    )
    io.print_to_stderr(
        f"Wrote {out}: {summary.row_count:,} records, {summary.outcome_count:,} with an outcome. "
        f"Left out {summary.trial_count:,} from trials."
    )
    for number in summary.reused_versions:
        io.print_to_stderr(
            f"note: version {number} names different models, which barocard_checksum tells apart"
        )
    if patient_id is None:
        for outcome in summary.report.unmatched_outcomes:
            io.print_to_stderr(f"note: not a label: {outcome}")
    if gaps := summary.report.gaps:
        _print_gaps(gaps)
        io.print_to_stderr(f"error: the table lacks the entries of {len(gaps):,} object(s)")
        if not allow_gaps:
            raise typer.Exit(INCOMPLETE_EXIT_STATUS)


@app.command("erase")
def erase_patient(
    patient_id: Annotated[
        str, typer.Option("--id", metavar="ID", help="The id that the patient's records had.")
    ],
    identity: IdentityOption,
    yes: YesOption = False,
    log: LogOption = None,
) -> None:
    """Permanently remove one patient's records, outcomes and shadow predictions, in every model.

    The exit status is 1 if an object cannot be read, since it may still hold the patient.
    """
    from barocard_service.prediction_log.deletion import erase_records, plan_erasure
    from barocard_service.prediction_log.reader import MISSING

    prediction_log = _open_log(log, identity)
    plan = plan_erasure(prediction_log, patient_id)
    for line in _format_erasure_plan(plan):
        print(line, flush=True)
    if plan.records and not yes:
        _confirm("Erase them permanently?")

    gaps = plan.report.gaps + erase_records(prediction_log, plan)
    if plan.records:
        print(f"Erased {len(plan.records):,} record(s).")
    _print_gaps(dict.fromkeys(gaps))
    if any(gap.cause != MISSING for gap in gaps):
        io.print_to_stderr(
            "error: what cannot be read may still hold the patient: erase again with its key, or "
            "delete it"
        )
        raise typer.Exit(INCOMPLETE_EXIT_STATUS)


@app.command("replay")
def replay(
    request_id: Annotated[
        str,
        typer.Argument(metavar="REQUEST_ID", help="A response's X-Request-ID, or a prediction_id."),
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
    yes: YesOption = False,
    log: LogOption = None,
) -> None:
    """Permanently delete old requests, with their outcomes. It needs no private key.

    With --older-than 0 that is everything, so it asks first.
    """
    from barocard_service.prediction_log.deletion import delete_before

    prediction_log = _open_log(log)
    models = prediction_log.list_models()
    if name is not None and name not in models:
        raise BarocardError(f"{prediction_log.location} has no model {name}")

    models = [name] if name else models
    if older_than == 0 and models and not yes:
        _confirm(f"Permanently delete the whole log of {', '.join(models)}?")

    cutoff = datetime.now(UTC) - timedelta(days=older_than)
    for model in models:
        object_count = delete_before(prediction_log, model, cutoff)
        print(f"{model}: deleted {object_count:,} object(s) from before {cutoff:%F %R} UTC")


def _open_log(location: str | None, identity_path: Path | None = None) -> PredictionLog:
    from barocard_service.prediction_log.encryption import read_identities
    from barocard_service.prediction_log.reader import PredictionLog

    if not location:
        raise BarocardError("name the prediction log with --log or BAROCARD_PREDICTION_LOG")
    return PredictionLog(location, read_identities(identity_path) if identity_path else ())


def _confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    response = sys.stdin.readline()
    if not sys.stdin.isatty():  # no terminal has echoed a line end
        print(file=sys.stderr)
    if response.strip().lower() not in ("y", "yes"):
        raise BarocardError("nothing was removed: answer yes, or pass --yes")


def _print_gaps(gaps: Iterable[Gap]) -> None:
    for gap in gaps:
        io.print_to_stderr(f"error: {gap}")


def _format_erasure_plan(plan: ErasurePlan) -> Iterator[str]:
    if not plan.records:
        yield "The log has no record with that id."
    records_by_model = defaultdict(list)
    for record in plan.records:
        records_by_model[record.request.header.model].append(record)
    for model, records in records_by_model.items():
        times = [record.request.entry.time for record in records]
        outcome_count = sum(len(record.outcomes) for record in records)
        shadow_count = sum(record.shadow is not None for record in records)
        yield (
            f"{model}: {len(records):,} record(s) from {min(times):%F} to {max(times):%F}, with "
            f"{outcome_count:,} outcome(s) and {shadow_count:,} shadow prediction(s)"
        )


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
            {
                name: record[name]
                for name in ("image_sha256", "shadow", "measured", "follow_up_time")
            }
        )
        yield from _format_fields({"DIFFERENT on replay": record.get("differences")})

    yield ""
    yield _AGREEMENT_MESSAGES[result["agrees"]]


def _format_fields(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if value not in (None, "", [], {}):
            yield f"  {name}: {json_module.dumps(value, ensure_ascii=False)}"
