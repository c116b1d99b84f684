"""`barocard train`."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import barocard
from barocard.cli import io, options
from barocard.cli.io import print_to_stderr
from barocard_scoring.errors import ModelError
from barocard_scoring.settings import get_rank
from barocard_scoring.utils.atomic_io import check_files_absent

if TYPE_CHECKING:
    from barocard_scoring.models.base import Provenance
    from barocard_training.config import TrainingConfig
    from barocard_training.methods import TrainingResult

CHECKPOINT_DIRECTORY = ".checkpoints"

# The settings whose option is not the setting's name with hyphens.
OPTION_NAMES = {"n_rules": "--rules", "monotone": "--rising or --falling"}

Method = Literal["regscore", "riskscore", "ics", "plr", "prs", "tip"]


def _make_option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def train(
    table: options.TableArgument,
    out: options.OutOption,
    target: Annotated[str | None, _make_option("The column to estimate.", "COL")] = None,
    method: Annotated[
        Method | None,
        _make_option("Default: regscore, riskscore for two classes, plr with --image."),
    ] = None,
    like: Annotated[
        str | None, _make_option("Reuse this model's settings, schema and features.", "MODEL")
    ] = None,
    all_fields: Annotated[
        bool, typer.Option("--all-fields", help="With --like: use every column of the table.")
    ] = False,
    flag: options.FlagOption = None,
    sensitivity: options.SensitivityOption = None,
    cutoff: options.CutoffOption = None,
    group: options.GroupOption = None,
    no_group: options.NoGroupOption = False,
    ignore: options.IgnoreOption = None,
    schema: options.SchemaOption = None,
    rules: Annotated[
        str | None, _make_option("Cards, prs: maximum rule count (5; ics: auto), or auto.", "K")
    ] = None,
    bins: Annotated[
        Literal["learned", "mdlp", "tertile"] | None,
        _make_option("regscore, prs: binning method (learned)."),
    ] = None,
    solver: Annotated[
        Literal["beam", "exact"] | None, _make_option("regscore: exact proves the card optimal.")
    ] = None,
    time_limit: Annotated[
        float | None, _make_option("regscore: timeout of the exact solver (60).", "SECONDS")
    ] = None,
    l2: Annotated[
        str | None, _make_option("regscore, riskscore: the ridge penalty (auto).", "NUMBER")
    ] = None,
    loss: Annotated[
        Literal["auto", "squared", "huber"] | None,
        _make_option("regscore: the loss function (squared)."),
    ] = None,
    require: Annotated[
        list[str] | None,
        _make_option("Cards: a feature that the card must use. Repeatable.", "COL"),
    ] = None,
    rising: Annotated[
        list[str] | None,
        _make_option("Cards: a feature with non-decreasing points. Repeatable.", "COL"),
    ] = None,
    falling: Annotated[
        list[str] | None,
        _make_option("Cards: a feature with non-increasing points. Repeatable.", "COL"),
    ] = None,
    step: options.StepOption = None,
    alternatives: Annotated[
        int | None,
        _make_option("regscore, riskscore: also save N cards with other features.", "N"),
    ] = None,
    positive: Annotated[
        str | None, _make_option("riskscore, ics: the positive class.", "LEVEL")
    ] = None,
    max_points: Annotated[
        int | None, _make_option("riskscore: points lie within ±N (5).", "N")
    ] = None,
    max_order: Annotated[int | None, _make_option("ics: maximum features per effect (2).")] = None,
    gamma: Annotated[
        str | None,
        _make_option("ics: hinge loss weight; lower gives a smaller card (auto).", "NUMBER"),
    ] = None,
    n_bins: Annotated[str | None, _make_option("ics: bins before merging (auto).", "N")] = None,
    image: Annotated[str | None, _make_option("The column of paths to images.", "COL")] = None,
    size: Annotated[
        Literal["compact", "authors"] | None, _make_option("Images: compact trains on a CPU.")
    ] = None,
    form: Annotated[
        Literal["faithful", "paper"] | None, _make_option("Images: paper is for comparison.")
    ] = None,
    epochs: Annotated[
        int | None, _make_option("Images: maximum epochs per training stage.", "N")
    ] = None,
    pretrain: Annotated[bool | None, _make_option("Images: whether to pre-train (yes).")] = None,
    weights: Annotated[
        str | None, _make_option("Images: initial weights, 'imagenet' or a directory.", "SOURCE")
    ] = None,
    field_of_view: Annotated[
        float | None, _make_option("Cines: side of the square crop (256).", "MM")
    ] = None,
    review: Annotated[
        Path | None, _make_option("Images: first write an HTML page of the doubtful rows.", "FILE")
    ] = None,
    seed: Annotated[int | None, _make_option("The random seed (0).")] = None,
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

    requested_settings = {
        "flag": flag,
        "sensitivity": sensitivity,
        "cutoff": cutoff,
        "n_rules": rules,
        "bins": bins,
        "solver": solver,
        "time_limit": time_limit,
        "l2": l2,
        "loss": loss,
        "require": require,
        "monotone": _build_monotone_constraints(rising or [], falling or []),
        "step": step,
        "alternatives": alternatives,
        "positive": positive,
        "max_points": max_points,
        "max_order": max_order,
        "gamma": gamma,
        "n_bins": n_bins,
        "image": image,
        "size": size,
        "form": form,
        "epochs": epochs,
        "pretrain": pretrain,
        "weights": weights,
        "field_of_view": field_of_view,
        "review": review,
        "seed": seed,
    }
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
    config = _build_config(method_name, requested_settings, inherited_settings)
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


def _build_monotone_constraints(rising: list[str], falling: list[str]) -> dict[str, int]:
    if set(rising) & set(falling):
        raise ModelError("a feature cannot be both rising and falling")
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)


def _build_config(
    method: str, requested: dict[str, Any], inherited: dict[str, Any]
) -> TrainingConfig:
    """Merge the `requested` settings that are not empty over those `inherited` through --like."""
    from barocard_training.methods import get_setting_names, make_config

    supported_names = get_setting_names(method)
    requested = {name: value for name, value in requested.items() if value not in (None, [], {})}
    if unsupported_names := sorted(requested.keys() - supported_names):
        name = unsupported_names[0]
        option = OPTION_NAMES.get(name, f"--{name.replace('_', '-')}")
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
