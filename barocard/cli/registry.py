"""The registry's commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import barocard
from barocard.cli import io, options
from barocard.cli.io import print_result
from barocard.cli.options import JsonOption, RegistryOption
from barocard_registry.errors import RegistryError

if TYPE_CHECKING:
    from barocard_registry.history import History, ModelVersion, RegistryEvent

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The model's name.")]
VersionArgument = Annotated[
    str, typer.Argument(metavar="NAME@VERSION", help="A version, by number or alias.")
]
AliasOption = Annotated[str, typer.Option(metavar="NAME", help="The alias to change.")]
ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="A note for the history.")]


def publish_model(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A model directory, or bundled:NAME.")
    ],
    name: NameArgument,
    reason: ReasonOption = "",
    registry: RegistryOption = None,
    json: JsonOption = False,
) -> None:
    """Store a model as the next version of NAME, without promoting it."""
    version = barocard.Registry(registry).publish(directory, name, reason=reason)
    print_result(version, _serialize_version(version), json)


def promote_version(
    reference: VersionArgument,
    alias: AliasOption = "production",
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Reject it if it is significantly worse on this table."),
    ] = None,
    group: options.GroupOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Override failed checks. Requires --reason.")
    ] = False,
    reason: ReasonOption = "",
    registry: RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    json: JsonOption = False,
) -> None:
    """Put a version in production, unless that would break existing clients."""
    client = barocard.Registry(registry)
    records = None
    if table:
        records = io.read_model_table(table, [client.load(reference)], encoding, decimal)

    version = client.promote(
        reference, alias, table=records, group=group, reason=reason, force=force
    )
    _print_alias(version, alias, json)


def roll_back_alias(
    name: NameArgument,
    alias: AliasOption = "production",
    reason: ReasonOption = "",
    registry: RegistryOption = None,
    json: JsonOption = False,
) -> None:
    """Undo the last promotion. A second rollback undoes the one before it."""
    version = barocard.Registry(registry).rollback(name, alias, reason=reason)
    _print_alias(version, alias, json)


def remove_alias(
    name: NameArgument,
    alias: Annotated[str, typer.Argument(metavar="ALIAS", help="The alias to remove.")],
    reason: ReasonOption = "",
    registry: RegistryOption = None,
    json: JsonOption = False,
) -> None:
    """Remove an alias. Its version stays in the registry."""
    version = barocard.Registry(registry).unalias(name, alias, reason=reason)
    fields = _serialize_version(version) | {"alias": alias}
    print_result(f"{version} is no longer {alias}", fields, json)


def retire_version(
    reference: VersionArgument,
    reason: ReasonOption,
    registry: RegistryOption = None,
    json: JsonOption = False,
) -> None:
    """Permanently withdraw a version that has no alias. It still loads offline."""
    version = barocard.Registry(registry).retire(reference, reason=reason)
    print_result(f"{version} is retired", _serialize_version(version), json)


def recover_history(
    name: NameArgument,
    reason: ReasonOption,
    registry: RegistryOption = None,
    json: JsonOption = False,
) -> None:
    """Accept a history that has shrunk or forked, as after a restore, and list what it lost."""
    client = barocard.Registry(registry)
    lost = client.find_lost_events(name)
    history = client.recover(name, reason=reason)

    lines = [f"The history of {name} is accepted"]
    lines += [f"{name}@{number} is {alias}" for alias, number in history.aliases.items()]
    if lost.events:
        lines += ["", "These changes were lost. Repeat those that still apply:"]
        lines.append(_format_events(name, lost.events))
    if not lost.is_complete:
        lines.append("Other changes were lost that no checkpoint holds.")
    elif not lost.events:
        lines.append("Neither your checkpoints nor BAROCARD_REGISTRY_CACHE show a lost change.")
    fields = {
        "model": name,
        "aliases": history.aliases,
        "lost": [event.model_dump(mode="json") for event in lost.events],
        "lost_is_complete": lost.is_complete,
    }
    print_result("\n".join(lines), fields, json)


def list_versions(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One model only.")] = None,
    registry: RegistryOption = None,
    json: JsonOption = False,
) -> None:
    """List the registry's versions and their aliases. Exit with 1 if a history is corrupt."""
    client = barocard.Registry(registry)
    if name:
        history = client.history(name)
        history.check_has_versions()
        _print_versions([history], json)
        return

    names = client.names()
    histories = []
    for model_name in names:
        try:
            histories.append(client.history(model_name))
        except RegistryError as error:
            io.print_to_stderr(f"error: {model_name}: {error}")

    if not names:
        io.print_to_stderr(f"The registry {client.location} has no models.")
    if histories or json:
        _print_versions(histories, json)
    if len(histories) < len(names):
        raise typer.Exit(1)


def show_history(
    name: NameArgument, registry: RegistryOption = None, json: JsonOption = False
) -> None:
    """Show each change to a model, with its time, author and reason."""
    history = barocard.Registry(registry).history(name)
    if not history.events:
        history.check_has_versions()

    entries = [event.model_dump(mode="json") for event in history.events]
    print_result(_format_events(name, history.events), entries, json)


def diff_models(
    old: Annotated[str, typer.Argument(metavar="A", help="A model directory or a version.")],
    new: Annotated[str, typer.Argument(metavar="B", help="The model to compare it with.")],
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Count the flags that flip in this table.")
    ] = None,
    registry: RegistryOption = None,
    encoding: options.EncodingOption = "utf-8",
    decimal: options.DecimalOption = None,
    json: JsonOption = False,
) -> None:
    """Show the rules, points and other attributes that changed from A to B."""
    old_model = barocard.load(old, registry)
    new_model = barocard.load(new, registry)
    records = None
    if table:
        records = io.read_model_table(table, [new_model, old_model], encoding, decimal)

    diff = barocard.differ(old_model, new_model, records)
    print_result(diff, diff.to_dict(), json)


def _serialize_version(version: ModelVersion) -> dict[str, Any]:
    return {"model": version.name, "version": version.number}


def _print_alias(version: ModelVersion, alias: str, as_json: bool) -> None:
    fields = _serialize_version(version) | {"alias": alias}
    print_result(f"{version} is now {alias}", fields, as_json)


def _print_versions(histories: list[History], as_json: bool) -> None:
    rows, entries = [], []
    for history in histories:
        for version in history.versions.values():
            aliases = history.get_aliases(version)
            published = f"{version.published:%Y-%m-%d %H:%M}"
            is_retired = version.number in history.retired
            state = "(retired)" if is_retired else ", ".join(aliases)
            rows.append([str(version), published, version.checksum[:12], state])
            details = {
                "published": version.published.isoformat(),
                "files": version.files,
                "checksum": version.checksum,
                "aliases": aliases,
                "retired": is_retired,
            }
            entries.append(_serialize_version(version) | details)

    header = ["version", "published (UTC)", "SHA-256", "aliases"]
    print_result(_format_table(header, rows), entries, as_json)


def _format_events(name: str, events: Sequence[RegistryEvent]) -> str:
    header = ["time (UTC)", "by", "action", "version", "alias", "reason"]
    return _format_table(header, [_format_event(name, event) for event in events])


def _format_event(name: str, event: RegistryEvent) -> list[str]:
    overrides = "".join(f" [overrode: {check}]" for check in event.overrode)
    return [
        f"{event.time:%Y-%m-%dT%H:%M:%S}",
        event.by,
        event.action,
        name if event.action == "recover" else f"{name}@{event.version}",
        event.alias,
        event.reason + overrides,
    ]


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    from barocard_scoring.rendering.tables import DisplayTable
    from barocard_scoring.rendering.text import format_table

    return format_table(DisplayTable("", header, rows, is_numeric=False))
