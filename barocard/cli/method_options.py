"""The options of `barocard train` that come from the table of methods."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Annotated, Any, Literal

import typer

from barocard_scoring.errors import ModelError
from barocard_training.method_table import COMMON_OPTIONS, METHODS, Option


def add_method_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameters `method` and `settings` of `command` by an option for each setting.

    `command` receives the method's name or None, and only the settings that the user gave.
    """
    options = list(_iter_options())

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {option.name: arguments.pop(option.name) for option in options}
        command(method=values.pop("method"), settings=_build_settings(values), **arguments)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(command).parameters.items()
        if name not in ("method", "settings")
    ]
    parameters += map(_make_parameter, options)
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _iter_options() -> Iterator[Option]:
    """Yield each option once. Its help names the methods that have it."""
    default_text = (
        "Default: regscore, riskscore for two classes, survival with --time, plr with --image."
    )
    yield Option("method", Literal[*METHODS], default_text)
    yield from COMMON_OPTIONS

    method_names = defaultdict(list)
    for name, method in METHODS.items():
        for option in method.options:
            method_names[option].append(name)
    for option, names in method_names.items():
        yield option._replace(help=f"{', '.join(names)}: {option.help}")


def _make_parameter(option: Option) -> inspect.Parameter:
    declaration = typer.Option(help=option.help, metavar=option.metavar, show_default=False)
    annotation = Annotated[option.type | None, declaration]  # type: ignore[name-defined]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, kind, default=None, annotation=annotation)


def _build_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Convert the options' values to settings, and drop those that were not given."""
    rising, falling = values.pop("rising") or [], values.pop("falling") or []
    if set(rising) & set(falling):
        raise ModelError("a feature cannot be both rising and falling")
    values["monotone"] = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    values["cuts"] = _parse_cuts(values["cuts"] or [])
    values["horizons"] = values.pop("horizon")
    values["n_rules"] = values.pop("rules")
    return {name: value for name, value in values.items() if value not in (None, [], {})}


def _parse_cuts(texts: list[str]) -> dict[str, list[float]]:
    """Parse each value of --cuts, such as "age=45,65"."""
    cuts: dict[str, list[float]] = defaultdict(list)
    for text in texts:
        name, _, numbers = text.rpartition("=")
        try:
            cuts[name.strip()] += map(float, numbers.split(","))
        except ValueError:
            name = ""
        if not name:
            raise ModelError(f"--cuts must be a column and its cuts, as age=45,65, got {text!r}")
    return dict(cuts)
