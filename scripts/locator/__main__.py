"""Train the ventricle network: `python -m scripts.locator STACKS OUTPUT.onnx`."""

from pathlib import Path
from typing import Annotated

import typer

from scripts.locator.dataset import load_examples
from scripts.locator.network import export_network
from scripts.locator.trainer import STEP_COUNT, train_network


def train_locator(
    stacks_directory: Annotated[Path, typer.Argument(help="The contoured Sunnybrook stacks.")],
    output_path: Annotated[Path, typer.Argument(help="The ONNX file to write.")],
    steps: Annotated[int, typer.Option(min=20)] = STEP_COUNT,
) -> None:
    """Train the network that segments the left ventricle, and write it as ONNX."""
    network = train_network(load_examples(stacks_directory), steps)
    output_path.write_bytes(export_network(network))


if __name__ == "__main__":
    typer.run(train_locator)
