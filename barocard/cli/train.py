"""`barocard train`."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import barocard
from barocard.cli import io, options
from barocard.cli.io import print_to_stderr
from barocard.cli.method_options import add_method_options, get_option_name
from barocard_scoring.errors import ModelError
from barocard_scoring.settings import get_rank
from barocard_scoring.utils.atomic_io import check_files_absent

if TYPE_CHECKING:
    from barocard_scoring.models.base import Provenance
    from barocard_training.config import TrainingConfig
    from barocard_training.methods import TrainingResult

CHECKPOINT_DIRECTORY = ".checkpoints"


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
    from barocard_scoring.schema.columns import SCHEMA_FILE, Schema
    from barocard_scoring.tabular.labeled_predictions import find_group_column
    from barocard_training import methods
    from barocard_training.data.training_input import (
        InputChecks,
        TrainingInput,
        find_accepted_ranges,
    )

    image, require = settings.get("image"), settings.get("require")
    ignore = ignore or []
    default_method = "plr" if image else None
    inherited_settings: dict[str, Any] = {}
    template = barocard.load(like, registry) if like else None
    if template:
        default_method = methods.get_method(template)
        available_columns = None if all_fields else set(template.columns).difference(ignore)
        inherited_settings = methods.get_retraining_settings(template, available_columns)

    if not overwrite:
        check_files_absent(out, [MODEL_FILE, SCHEMA_FILE])

    table_schema = io.find_schema(table, schema)
    group_choice = options.resolve_group(group, no_group)
    checks = InputChecks(reject_leaks=True, required=require or ())
    feature_names = None
    if template:
        target = target or template.target.name
        if not schema:
            checks = checks._replace(accepted_ranges=find_accepted_ranges(template, table_schema))
            table_schema = methods.build_retraining_schema(template, table_schema, target)
        if not all_fields:
            feature_names = [feature.name for feature in template.features]
            if not feature_names:
                raise ModelError(f"{like} uses no field: add --all-fields")
    if not target:
        raise ModelError("name the column to estimate with --target, or a model with --like")

    expected_columns = [name for name in (target, group, image, *ignore) if name]
    table_schema = table_schema or Schema()
    dataframe = io.read_table(
        table,
        expected_columns,
        encoding,
        decimal,
        columns=table_schema.columns,
        image_column=image or inherited_settings.get("image"),
    )
    method_name = (
        method or default_method or methods.choose_default_method(dataframe, target, table_schema)
    )
    config = _build_config(method_name, settings, inherited_settings)
    checks = checks._replace(flag=config.flag)

    if template and group_choice is None:
        group_choice = find_group_column(template, dataframe)
    if feature_names:
        feature_names += [*(require or []), *methods.find_image_columns(dataframe, config)]
    training_input = TrainingInput.split(
        dataframe, target, group_choice, table_schema, feature_names, ignore, checks
    )
    del dataframe

    result = methods.train_model(training_input, config, out / CHECKPOINT_DIRECTORY)
    if get_rank() != 0:  # under torchrun, only the first process writes
        return
    _save_models(result, out, overwrite)
    model = result.models[0]
    _print_size_curve(model.provenance)
    print(model.to_json().rstrip() if json else model)
    print_to_stderr(
        f"Wrote {out / MODEL_FILE}, and {out / SCHEMA_FILE} to edit and pass back with --schema"
    )


def _build_config(
    method: str, requested: dict[str, Any], inherited: dict[str, Any]
) -> TrainingConfig:
    """Merge the `requested` settings that are not empty over those `inherited` through --like."""
    from barocard_training.methods import get_setting_names, make_config

    supported_names = get_setting_names(method)
    if unsupported_names := sorted(requested.keys() - supported_names):
        option = get_option_name(unsupported_names[0])
        raise ModelError(f"{option} does not apply to --method {method}")

    settings = {name: value for name, value in inherited.items() if name in supported_names}
    if requested.keys() & {"flag", "sensitivity", "cutoff"}:
        settings |= {"sensitivity": None, "cutoff": None}
    if "monotone" in requested:
        requested["monotone"] = settings.get("monotone", {}) | requested["monotone"]
    settings |= requested

    if "image" in supported_names and "image" not in settings:
        raise ModelError(f"--method {method} needs --image, the column of paths")
    return make_config(method, settings)


def _save_models(result: TrainingResult, output_directory: Path, overwrite: bool) -> None:
    """Save the best model in `output_directory`, and each alternative in a subdirectory."""
    best_model, *alternatives = result.models
    for number, model in enumerate(alternatives, 1):
        directory = output_directory / f"alternative-{number}"
        model.save(directory, overwrite=overwrite)
        names = ", ".join(feature.name for feature in model.features)
        metrics = model.provenance.metrics
        result_text = f"error {metrics['mae']:g}" if "mae" in metrics else f"AUC {metrics['auc']:g}"
        print_to_stderr(f"{directory}: {result_text}, from {names}")
    best_model.save(output_directory, schema=result.schema, overwrite=overwrite)
    shutil.rmtree(output_directory / CHECKPOINT_DIRECTORY, ignore_errors=True)


def _print_size_curve(provenance: Provenance) -> None:
    """Print the cross-validated performance at each number of rules that training tried."""
    curves = provenance.curves
    for key, label in (("mae_by_rules", "Error"), ("auc_by_rules", "AUC")):
        if key in curves:
            curve = zip(curves["rules"], curves[key], strict=True)
            values = ", ".join(f"{rule_count:g}: {value:g}" for rule_count, value in curve)
            print_to_stderr(f"{label} by number of rules: {values}")
    if "mae_by_rules" in curves:
        print_to_stderr(f"Within 2% of the least: --rules {provenance.chosen['suggested_rules']}")
