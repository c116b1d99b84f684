"""Export a trained network to ONNX, and verify it against torch."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import add

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from barocard_scoring.errors import ModelError
from barocard_scoring.models.image_model import MAX_BATCH_SIZE
from barocard_scoring.utils.onnx_runtime import OnnxSession
from barocard_training.tip.dataset import TensorBatch
from barocard_training.tip.embedding import EmbeddingDistance, compute_embedding
from barocard_training.tip.network import FusionNetwork, Network

TOLERANCE = 1e-3  # in standard deviations of the target
DISTANCE_TOLERANCE = 0.05


class ExportWrapper(nn.Module):
    """The mean of some networks in the unit of the total, with each image's distance."""

    def __init__(self, networks: Sequence[Network], distance: EmbeddingDistance) -> None:
        super().__init__()
        self.networks = list(networks)
        self.members = nn.ModuleList(networks)
        self.distance = distance
        self.tolerance = TOLERANCE * networks[0].scale.factor
        self.eval()

    def forward(self, image: Tensor, cells: Tensor, bins: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the baseline, the weights and the distance, which uses the first encoder."""
        pixels = self.networks[0].image_encoder.resize(image)
        member_tokens = [network.image_encoder(pixels) for network in self.networks]
        baselines, weights = [], []
        for network, image_tokens in zip(self.networks, member_tokens, strict=True):
            output = network.compute_output(image_tokens, cells, bins)
            baselines.append(network.scale.restore(output.baseline))
            weights.append(output.weights * network.scale.factor)

        distance = self.distance(compute_embedding(image, member_tokens[0]))
        return (
            reduce(add, baselines) / len(baselines),
            reduce(add, weights) / len(weights),
            distance,
        )


def export_network(wrapper: ExportWrapper, validation_data: TensorBatch) -> bytes:
    """Serialize `wrapper`. Raise `ModelError` if the result differs on `validation_data`."""
    example_inputs = validation_data.select_rows(torch.zeros(2, dtype=torch.long)).network_inputs
    with _silence_exporter():
        program = torch.onnx.export(
            wrapper,
            tuple(example_inputs.values()),
            input_names=list(example_inputs),
            output_names=["baseline", "weights", "distance"],
            dynamic_shapes=[{0: torch.export.Dim("batch")}] * len(example_inputs),
            dynamo=True,
            verbose=False,
        )
    assert program

    model_proto = program.model_proto
    _strip_metadata(model_proto.graph)
    serialized: bytes = model_proto.SerializeToString()
    _verify_export(wrapper, serialized, validation_data)
    return serialized


def _strip_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain local paths."""
    values = (*graph.value_info, *graph.input, *graph.output, *graph.initializer)
    for element in (graph, *graph.node, *values):
        del element.metadata_props[:]


@torch.no_grad()
def _verify_export(wrapper: ExportWrapper, serialized: bytes, data: TensorBatch) -> None:
    session, network = OnnxSession(serialized, "cpu"), wrapper.networks[0]
    for batch in data.iter_batches(MAX_BATCH_SIZE):
        inputs = batch.network_inputs
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        baseline, weights, distances = session.run(arrays)
        expected_baseline, expected_weights, expected_distances = map(np.asarray, wrapper(**inputs))
        if isinstance(network, FusionNetwork) and network.head.n_rules:
            # Two rules that tie for rank k may swap.
            weights = np.sort(np.abs(weights))
            expected_weights = np.sort(np.abs(expected_weights))

        differences = np.append(baseline - expected_baseline, weights - expected_weights)
        estimates_agree = np.abs(differences).max() <= wrapper.tolerance
        distances_agree = np.abs(distances - expected_distances).max() <= DISTANCE_TOLERANCE
        if not (estimates_agree and distances_agree):  # NaN fails too
            raise ModelError("ONNX Runtime and torch disagree on validation rows: nothing is saved")


@contextmanager
def _silence_exporter() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(previous_level)
