"""The command line. Commands import their dependencies lazily, to keep `--help` fast."""

import atexit
import gc
import os
import sys
import warnings
from io import TextIOWrapper
from typing import Annotated

import typer

from barocard.cli import (
    evaluation,
    example,
    export,
    log,
    predict,
    refit,
    registry,
    serve,
    show,
    train,
)
from barocard.cli.io import print_to_stderr
from barocard_scoring.errors import BarocardError, TableWarning, describe_crash
from barocard_training.errors import TrainingWarning

GC_ALLOCATION_THRESHOLD = 100_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(train.train)
app.command("refit")(refit.refit)
app.command("predict")(predict.predict)
app.command("show")(show.show)
app.command("export")(export.export)
app.command("evaluate")(evaluation.evaluate)
app.command("validate")(evaluation.validate)
app.command("compare")(evaluation.compare)
app.command("report")(evaluation.write_report)
app.command("publish")(registry.publish_model)
app.command("promote")(registry.promote_version)
app.command("rollback")(registry.roll_back_alias)
app.command("unalias")(registry.remove_alias)
app.command("retire")(registry.retire_version)
app.command("recover")(registry.recover_history)
app.command("list")(registry.list_versions)
app.command("history")(registry.show_history)
app.command("diff")(registry.diff_models)
app.command("serve")(serve.serve)
app.command("example")(example.example)
app.add_typer(log.app, name="log")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("barocard"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train, register and serve clinical models whose every prediction adds up by hand.

    Research software, not a medical device.
    """


def _reduce_garbage_collection() -> None:
    """Collect rarely. Collections during imports and at exit are a sixth of a short command."""
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Stop shutdown from traversing every object, unless ONNX would report its own as leaked."""
    if "onnx" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run the command line, and convert any error to a message and exit status 2."""
    _reduce_garbage_collection()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")

    warnings.simplefilter("ignore")  # another library's warning may quote patient data
    warnings.simplefilter("always", TrainingWarning)
    warnings.simplefilter("always", TableWarning)
    warnings.showwarning = lambda message, *_, **__: print_to_stderr(f"note: {message}")

    try:
        app(prog_name="barocard")
    except BarocardError as error:
        for line in error.format_lines():
            print_to_stderr(f"error: {line}")
    except OSError as error:
        prefix = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        print_to_stderr(f"error: {prefix}{error.strerror or describe_crash(error)}")
    except MemoryError:
        print_to_stderr("error: there is not enough memory for this job")
    except Exception as error:
        print_to_stderr(f"error: barocard has a bug; please report it. {describe_crash(error)}")
    sys.exit(2)
