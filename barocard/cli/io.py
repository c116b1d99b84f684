"""Input and output of the commands. Slow imports are deferred, so that `--help` is fast."""

import json
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from barocard_scoring.settings import get_rank
from barocard_scoring.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    import pandas as pd

    from barocard_scoring.models.base import Model
    from barocard_scoring.schema.columns import Column, Schema
    from barocard_scoring.utils.number_text import DecimalSeparator


def read_table(
    path: Path,
    expected_names: list[str],
    encoding: str,
    decimal: DecimalSeparator | None,
    *,
    columns: Collection[Column] = (),
    image_column: str | None = None,
) -> pd.DataFrame:
    """Read a table to train on. `columns` are the schema's declarations."""
    from barocard_scoring.tabular.readers import open_table
    from barocard_scoring.tabular.table_loading import load_table

    reader = open_table(path, expected_names, encoding, decimal)
    return load_table(reader, columns, [image_column] if image_column else [])


def read_model_table(
    path: Path, models: Sequence[Model], encoding: str, decimal: DecimalSeparator | None
) -> pd.DataFrame:
    """Read a table that each of `models` will score."""
    from barocard_scoring.tabular.readers import open_table
    from barocard_scoring.tabular.table_loading import load_table

    expected_names = [name for model in models for name in model.columns]
    features = [feature for model in models for feature in model.features]
    image_columns = [name for model in models for name in model.image_columns]
    reader = open_table(path, expected_names, encoding, decimal)
    return load_table(reader, features, image_columns)


def find_schema(table_path: Path, schema_path: Path | None) -> Schema | None:
    """Read `schema_path`, or else the `schema.json` in the table's directory, if there is one."""
    from barocard_scoring.schema.columns import SCHEMA_FILE, Schema

    default_path = table_path.parent / SCHEMA_FILE
    if schema_path is None and default_path.is_file():
        schema_path = default_path
        print_to_stderr(f"Using {schema_path}")
    return Schema.read(schema_path) if schema_path else None


def print_to_stderr(message: str) -> None:
    """Print a message that is not a result. Under `torchrun`, other ranks print only errors."""
    if get_rank() == 0 or message.startswith("error"):
        print(escape_control_characters(message), file=sys.stderr)


def print_result(text: object, fields: object, as_json: bool) -> None:
    """Print `fields` as JSON if `as_json` is set, and `text` otherwise."""
    print(json.dumps(fields, indent=2, ensure_ascii=False) if as_json else text)
