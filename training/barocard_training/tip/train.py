"""Train an image model on a cohort: split, pre-train, fine-tune, export and calibrate."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from barocard_scoring.images.types import Preprocessing
from barocard_scoring.models.image_model import EmbeddingSummary, ImageModel
from barocard_scoring.models.network_inputs import NetworkInput, encode_inputs
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.fitting.cutoff import check_both_outcomes
from barocard_training.fitting.finalize import attach_provenance, build_common_fields, calibrate
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.numerics.rounding import choose_decimal_places, round_significant
from barocard_training.tip.additive_head import AdditiveHead
from barocard_training.tip.config import ARCHITECTURES, TipConfig
from barocard_training.tip.dataset import TensorBatch, augment_images
from barocard_training.tip.distributed import DistributedContext
from barocard_training.tip.embedding import fit_image_distance
from barocard_training.tip.encoder import Encoder
from barocard_training.tip.export import ExportWrapper, export_network
from barocard_training.tip.heads import Head, Network, PlainHead
from barocard_training.tip.inputs import build_encoder_input, select_head_inputs
from barocard_training.tip.paper_head import PaperHead
from barocard_training.tip.pretraining import PretrainingNetwork
from barocard_training.tip.resnet import find_weights_file
from barocard_training.tip.split import RowMask, split_cohort
from barocard_training.tip.trainer import StageConfig, StageTrainer

PRETRAINING = "pre-training"
FINE_TUNING = "fine-tuning"
MAX_EMBEDDED_ROWS = 5000

_HEAD_SETTINGS = {"head", "form", "n_rules", "bins"}
_CALIBRATION_SETTINGS = {"flag", "sensitivity", "cutoff"}


def train_image_model(
    cohort: Cohort,
    images: NDArray[np.uint8],
    preprocessing: Preprocessing,
    config: TipConfig,
    checkpoint_directory: Path | None = None,
) -> ImageModel:
    """Train on `images` (rows, 3, size, size), one for each row of `cohort`."""
    trainer = TipTrainer(cohort, images, preprocessing, config, checkpoint_directory)
    with trainer.context.deterministic_mode():
        return trainer.export_model(trainer.fit_network())


class FittedNetwork(NamedTuple):
    """A fine-tuned network, with what its export and calibration need."""

    wrapper: ExportWrapper
    """In evaluation mode, on the CPU."""
    inputs: list[NetworkInput]
    embedding_summary: EmbeddingSummary
    validation_data: TensorBatch
    epoch_estimates: FloatArray
    """Of the validation rows after each epoch of fine-tuning: (epochs, rows)."""


class TipTrainer:
    """The state that the steps of one training share."""

    def __init__(
        self,
        cohort: Cohort,
        images: NDArray[np.uint8],
        preprocessing: Preprocessing,
        config: TipConfig,
        checkpoint_directory: Path | None = None,
    ) -> None:
        self.cohort = cohort
        self.images = images
        self.preprocessing = preprocessing
        self.config = config
        self.checkpoint_directory = checkpoint_directory
        self.architecture = ARCHITECTURES[config.size]
        self.context = DistributedContext()
        self.curves: dict[str, list[float]] = {}

        self.split = split_cohort(cohort, config.seed)
        if config.flag and config.cutoff is None:  # fail before training, not after it
            is_case = config.flag.evaluate_condition(cohort.y[self.split.validation_mask])
            check_both_outcomes(is_case, "validation row")

        train_targets = cohort.y[self.split.train_mask]
        self.target_mean = float(train_targets.mean())
        self.target_std = float(train_targets.std()) or 1.0

    def fit_network(self) -> FittedNetwork:
        """Pre-train the encoder if configured, then fine-tune it with a head."""
        inputs = self.build_encoder_inputs()
        torch.manual_seed(self.config.seed)
        encoder = self.build_encoder()
        if self.config.pretrain:
            self._pretrain(encoder, self.build_tensors(inputs, self.split.pretraining_mask))

        train_cohort = self.cohort.select_rows(self.split.train_mask)
        inputs_by_index = select_head_inputs(inputs, train_cohort, self.config)
        encoder.table_embedding.select_features(list(inputs_by_index))
        inputs = list(inputs_by_index.values())
        train_data = self.build_tensors(inputs, self.split.train_mask)
        validation_data = self.build_tensors(inputs, self.split.validation_mask)

        torch.manual_seed(self.config.seed)
        network = Network(encoder, self.build_head(inputs, train_data))
        epoch_estimates = self.fine_tune(network, train_data, validation_data)

        wrapper, embedding_summary = self.wrap_network(network)
        # A robust loss estimates something nearer the median, so shift the baseline to the mean.
        bias = self.target_std * _compute_mean_residual(network, train_data)
        wrapper.target_mean -= bias
        epoch_estimates = epoch_estimates - bias
        return FittedNetwork(wrapper, inputs, embedding_summary, validation_data, epoch_estimates)

    def wrap_network(self, network: Network) -> tuple[ExportWrapper, EmbeddingSummary]:
        """Move `network` to the CPU, and add the summary of the cohort's image embeddings."""
        network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
        rows = slice(None, None, 1 + len(self.images) // MAX_EMBEDDED_ROWS)
        groups = self.cohort.group_indices[rows]
        fit = fit_image_distance(self.images[rows], groups, network.encoder.image_encoder)
        return ExportWrapper(network, fit.module, self.target_mean, self.target_std), fit.summary

    def export_model(self, fitted: FittedNetwork) -> ImageModel:
        """Export `fitted` to ONNX, and calibrate the model on the validation rows."""
        network = export_network(fitted.wrapper, fitted.validation_data)
        return self._finalize_model(self._build_model(fitted, network), fitted.epoch_estimates)

    def build_encoder_inputs(self) -> list[NetworkInput]:
        """Describe each feature's encoding, from the rows of the training patients only."""
        return [
            build_encoder_input(feature, values[self.split.pretraining_mask])
            for feature, values in zip(self.cohort.features, self.cohort.values, strict=True)
        ]

    def build_encoder(self) -> Encoder:
        """Create the encoder, and load any pretrained weights of its ResNet."""
        level_counts = [len(feature.levels) for feature in self.cohort.features]
        encoder = Encoder(level_counts, self.architecture)
        if self.config.weights:
            encoder.image_encoder.load_pretrained(self.config.weights)
        return encoder

    def build_head(self, inputs: Sequence[NetworkInput], train_data: TensorBatch) -> Head:
        """Create the head that `config.head` and `config.form` name."""
        config, embedding_dim = self.config, self.architecture.embedding_dim
        is_numeric = torch.tensor([not network_input.levels for network_input in inputs])
        is_linear = is_numeric & (config.head == "plr")
        if config.head == "plain":
            return PlainHead(embedding_dim, is_linear)

        bin_counts = [network_input.bin_count for network_input in inputs]
        n_rules = config.n_rules if config.head == "prs" else None
        if config.form == "paper":
            return PaperHead(embedding_dim, is_linear, bin_counts, n_rules)
        return AdditiveHead(embedding_dim, is_linear, bin_counts, n_rules, train_data)

    def build_tensors(self, inputs: Sequence[NetworkInput], mask: RowMask) -> TensorBatch:
        """Encode the rows in `mask` as tensors, with a standardised target."""
        cohort = self._select_features(inputs).select_rows(mask)
        arrays = encode_inputs(cohort.features, inputs, cohort.get_feature_values(cohort.features))
        arrays["image"] = self.images[mask]
        arrays["y"] = ((cohort.y - self.target_mean) / self.target_std).astype(np.float32)
        return TensorBatch(**{name: torch.from_numpy(array) for name, array in arrays.items()})

    def build_stage(self, name: str, epochs: int, learning_rate: float) -> StageConfig:
        """Return the settings of the stage `name`. `config.epochs` caps `epochs`."""
        augment = partial(
            augment_images,
            output_size=self.architecture.image_size,
            allow_flip=self.preprocessing.kind == "still",
        )
        return StageConfig(
            name=name,
            epochs=min(epochs, self.config.epochs or epochs),
            batch_size=self.architecture.batch_size,
            learning_rate=learning_rate,
            seed=self.config.seed,
            augment=augment,
            checkpoint_path=self._get_checkpoint_path(name),
        )

    def fine_tune(
        self, network: nn.Module, train_data: TensorBatch, validation_data: TensorBatch
    ) -> FloatArray:
        """Train `network` in place. Return the validation estimates of each epoch."""
        architecture = self.architecture
        stage = self.build_stage(FINE_TUNING, architecture.epochs, architecture.learning_rate)
        stage = stage._replace(validation_data=self.context.move_if_fits(validation_data))
        trainer = StageTrainer(network, train_data, stage, self.context)
        trainer.run()
        self.curves["training_loss"] = trainer.losses
        self.curves["validation_mae"] = [
            error * self.target_std for error in trainer.validation_errors
        ]

        residuals = trainer.validation_residuals.numpy() * self.target_std
        return np.asarray(self.cohort.y[self.split.validation_mask] + residuals)

    def _pretrain(self, encoder: Encoder, data: TensorBatch) -> None:
        architecture = self.architecture
        stage = self.build_stage(
            PRETRAINING, architecture.pretraining_epochs, architecture.pretraining_learning_rate
        )
        trainer = StageTrainer(PretrainingNetwork(encoder, data.cells), data, stage, self.context)
        trainer.run()
        self.curves["pretraining_loss"] = trainer.losses

    def _get_checkpoint_path(self, stage_name: str) -> Path | None:
        """Name a checkpoint by a hash of all its inputs, so that no other run loads it."""
        if self.checkpoint_directory is None:
            return None
        unused_settings = set(_CALIBRATION_SETTINGS)
        if stage_name == PRETRAINING:
            unused_settings |= _HEAD_SETTINGS
        dependencies = (
            self.config.model_dump_json(exclude=unused_settings),
            self.architecture,
            self.context.world_size,
            self.cohort.compute_sha256(),
        )

        digest = sha256(repr(dependencies).encode())
        for array in (*self.split, self.images):
            digest.update(np.ascontiguousarray(array).data)
        if self.config.weights:
            weights_path = find_weights_file(self.config.weights, self.architecture.resnet_name)
            digest.update(weights_path.read_bytes())
        return self.checkpoint_directory / f"{stage_name}-{digest.hexdigest()[:16]}.safetensors"

    def _select_features(self, inputs: Sequence[NetworkInput]) -> Cohort:
        names = [network_input.feature for network_input in inputs]
        return self.cohort.select_features(self.cohort.find_feature_indices(names))

    def _build_model(self, fitted: FittedNetwork, network: bytes) -> ImageModel:
        targets = self.cohort.y[self.split.validation_mask]
        fields = build_common_fields(self.cohort) | {
            "kind": "image",
            "head": self.config.head,
            "image_column": self.config.image,
            "preprocessing": self.preprocessing,
            **self._select_features(fitted.inputs).get_network_inputs(),
            "inputs": fitted.inputs,
            "places": choose_decimal_places(targets, targets),
            "network_sha256": sha256(network).hexdigest(),
            "embedding_summary": fitted.embedding_summary,
        }
        return ImageModel.from_dict(fields, "the model").with_network(network)

    def _finalize_model(self, model: ImageModel, epoch_estimates: FloatArray) -> ImageModel:
        """Choose the decimal places, calibrate, and record the provenance.

        `epoch_estimates` lets the metrics be corrected for having chosen the epoch on these rows.
        """
        config = self.config
        held_out = self.cohort.select_rows(self.split.validation_mask)
        values = held_out.get_feature_values(model.features)
        images = self.images[self.split.validation_mask]

        estimates = model.score(values, images).scores.estimate
        model = model.model_copy(update={"places": choose_decimal_places(held_out.y, estimates)})
        result = model.score(values, images)
        estimates = result.scores.estimate
        if config.head != "plain":
            self.curves |= _summarize_weights(model, result.weights, values)

        description = f"{len(held_out.y):,} validation rows"
        predictions = ValidationPredictions(
            held_out, estimates, self.target_mean, estimates, description, list(epoch_estimates)
        )
        start = {None: "random", "imagenet": "imagenet"}.get(config.weights, "a folder")
        rounded_curves = {
            name: [round_significant(value, 4) for value in curve]
            for name, curve in self.curves.items()
        }
        return attach_provenance(
            calibrate(model, config, predictions),
            self.cohort,
            config,
            predictions,
            "tip" if config.head == "plain" else config.head,
            chosen={"start": start, "processes": self.context.world_size},
            curves=rounded_curves,
        )


@torch.no_grad()
def _compute_mean_residual(network: Network, data: TensorBatch) -> float:
    """Return the mean of estimate minus target, in standard deviations, on a sample of `data`."""
    sample = data.select_rows(slice(None, None, 1 + data.row_count // MAX_EMBEDDED_ROWS))
    residuals = [network.compute_residuals(batch)[0] for batch in sample.iter_batches(64)]
    return float(torch.cat(residuals).mean())


def _summarize_weights(
    model: ImageModel, weights: FloatArray, values: FloatArray
) -> dict[str, list[float]]:
    """Return the mean and standard deviation of each feature's standardised weight."""
    scales = np.where(model.is_linear, [network_input.scale for network_input in model.inputs], 1)
    standardized = np.ma.array(np.nan_to_num(weights) * scales, mask=np.isnan(values.T))
    return {
        "mean_weights": standardized.mean(axis=0).tolist(0.0),
        "weight_deviations": standardized.std(axis=0).tolist(0.0),
    }
