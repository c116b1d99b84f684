"""Input and output of the commands. Slow imports are deferred, so that `--help` is fast."""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import barocard
from barocard_scoring.settings import get_rank
from barocard_scoring.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    import pandas as pd

    from barocard_scoring.models.base import Model
    from barocard_scoring.schema.columns import Schema
    from barocard_scoring.utils.number_text import DecimalSeparator

_PARAMETER_NAME = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)(?P<negation>=False)?`")
# The parameters whose option is not the parameter's name with hyphens.
_OPTION_NAMES = {"n_rules": "--rules", "horizons": "--horizon", "monotone": "--rising or --falling"}


def read_model_table(
    path: Path, models: Sequence[Model], encoding: str, decimal: DecimalSeparator | None
) -> pd.DataFrame:
    """Read a table that each of `models` will score."""
    return barocard.read_table(
        path,
        [name for model in models for name in model.columns],
        declarations=[item for model in models for item in (*model.features, model.target_feature)],
        image_columns=[name for model in models for name in model.image_columns],
        encoding=encoding,
        decimal=decimal,
    )


def find_schema(table_path: Path, schema_path: Path | None) -> Schema | None:
    """Read `schema_path`, or else the `schema.json` in the table's directory, if there is one."""
    from barocard_training.data.training_input import find_table_schema

    return barocard.Schema.read(schema_path) if schema_path else find_table_schema(table_path)


def print_to_stderr(message: str) -> None:
    """Print a message that is not a result. Under `torchrun`, other ranks print only errors.

    The library names a parameter in backticks, as Python spells it. Here it becomes the option.
    """
    if get_rank() == 0 or message.startswith("error"):
        message = _PARAMETER_NAME.sub(_format_option, message)
        print(escape_control_characters(message), file=sys.stderr)


def _format_option(match: re.Match[str]) -> str:
    prefix = "--no-" if match["negation"] else "--"
    return _OPTION_NAMES.get(match["name"], prefix + match["name"].replace("_", "-"))


def print_result(text: object, fields: object, as_json: bool) -> None:
    """Print `fields` as JSON if `as_json` is set, and `text` otherwise."""
    print(json.dumps(fields, indent=2, ensure_ascii=False) if as_json else text)
