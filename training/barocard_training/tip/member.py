"""Train one network on the patients outside one fold: pre-train it, then fine-tune it."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from barocard_scoring.images.types import Preprocessing
from barocard_scoring.models.network_inputs import NetworkInput, encode_inputs
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.tip.additive_head import AdditiveHead, find_mode_bins
from barocard_training.tip.config import ArchitectureConfig, TipConfig
from barocard_training.tip.dataset import TensorBatch, augment_images, shrink_images
from barocard_training.tip.distributed import DistributedContext
from barocard_training.tip.encoder import Encoder
from barocard_training.tip.heads import Head, PlainHead
from barocard_training.tip.inputs import build_encoder_input, select_head_inputs
from barocard_training.tip.network import FusionNetwork, ImageOnlyNetwork, Network, TargetScale
from barocard_training.tip.paper_head import PaperHead
from barocard_training.tip.pretraining import PretrainingNetwork
from barocard_training.tip.resnet import ImageEncoder, find_weights_file
from barocard_training.tip.split import RowMask, split_cohort
from barocard_training.tip.trainer import StageConfig, StageTrainer

PRETRAINING = "pre-training"
FINE_TUNING = "fine-tuning"
MAX_SAMPLED_ROWS = 5000
EVALUATION_BATCH_SIZE = 64

_HEAD_SETTINGS = {"head", "form", "n_rules", "bins"}
_CALIBRATION_SETTINGS = {"flag", "sensitivity", "cutoff"}


class TrainingRun(NamedTuple):
    """What the members of one model share."""

    cohort: Cohort
    """Its target is 0 or 1 for the logistic link."""
    images: NDArray[np.uint8]
    preprocessing: Preprocessing
    config: TipConfig
    architecture: ArchitectureConfig
    context: DistributedContext
    checkpoint_directory: Path | None = None


class FittedMember(NamedTuple):
    """A fine-tuned network, in evaluation mode on the CPU."""

    network: Network
    inputs: list[NetworkInput]
    validation_data: TensorBatch
    epoch_totals: FloatArray
    """Of the validation rows, after each epoch that early stopping chose among: (epochs, rows)."""


class MemberTrainer:
    """Train the member of `run` that holds out the patients of `fold`."""

    def __init__(self, run: TrainingRun, fold: int = 0) -> None:
        self.run = run
        self.fold = fold
        self.seed = run.config.seed + fold
        self.is_in_ensemble = run.architecture.member_count > 1
        self.split = split_cohort(run.cohort, run.config.seed, fold)
        train_targets = run.cohort.y[self.split.train_mask]
        self.scale = TargetScale.fit(train_targets, is_binary=run.config.link == "logistic")
        self.curves: dict[str, list[float]] = {}

    def fit(self) -> FittedMember:
        """Pre-train the encoder if configured, then fine-tune it with a head."""
        network, inputs = self.build_network()
        train_data = self.build_tensors(inputs, self.split.train_mask)
        validation_data = self.build_tensors(inputs, self.split.validation_mask)
        epoch_totals = self.fine_tune(network, train_data, validation_data)
        network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]

        # A robust loss estimates something nearer the median, so shift the baseline to the mean.
        if not self.scale.is_binary:
            sample = train_data.select_rows(sample_rows(train_data.row_count))
            bias = self.scale.std * float((compute_totals(network, sample) - sample.y).mean())
            network.scale = self.scale._replace(offset=self.scale.offset - bias)
        return FittedMember(network, inputs, validation_data, network.scale.restore(epoch_totals))

    def build_network(self) -> tuple[Network, list[NetworkInput]]:
        """Return the network after any pre-training, and the inputs that its head uses."""
        cohort, config = self.run.cohort, self.run.config
        torch.manual_seed(self.seed)
        if not cohort.features:
            return ImageOnlyNetwork(self.build_image_encoder(), self.scale), []

        inputs = self.build_encoder_inputs()
        encoder = self.build_encoder()
        if config.pretrain:
            self.pretrain(encoder, self.build_tensors(inputs, self.split.pretraining_mask))

        train_cohort = cohort.select_rows(self.split.train_mask)
        inputs_by_index = select_head_inputs(inputs, train_cohort, config)
        encoder.table_embedding.select_features(list(inputs_by_index))
        inputs = list(inputs_by_index.values())
        torch.manual_seed(self.seed)
        return FusionNetwork(encoder, self.build_head(inputs), self.scale), inputs

    def build_encoder_inputs(self) -> list[NetworkInput]:
        """Describe each feature's encoding, without using the target."""
        cohort = self.run.cohort
        rows = self._get_reference_mask(self.split.pretraining_mask)
        return [
            build_encoder_input(feature, values[rows])
            for feature, values in zip(cohort.features, cohort.values, strict=True)
        ]

    def build_image_encoder(self) -> ImageEncoder:
        """Create the image encoder, and load any pretrained weights."""
        image_encoder = ImageEncoder(self.run.architecture)
        if self.run.config.weights:
            image_encoder.load_pretrained(self.run.config.weights)
        return image_encoder

    def build_encoder(self) -> Encoder:
        """Create the encoder of the image and the table."""
        level_counts = [len(feature.levels) for feature in self.run.cohort.features]
        return Encoder(self.build_image_encoder(), level_counts, self.run.architecture)

    def build_head(self, inputs: Sequence[NetworkInput]) -> Head:
        """Create the head that `config.head` and `config.form` name."""
        config, embedding_dim = self.run.config, self.run.architecture.embedding_dim
        is_numeric = torch.tensor([not network_input.levels for network_input in inputs])
        is_linear = is_numeric & (config.head == "plr")
        if config.head == "plain":
            return PlainHead(embedding_dim, is_linear)

        bin_counts = [network_input.bin_count for network_input in inputs]
        n_rules = config.n_rules if config.head == "prs" else None
        if config.form == "paper":
            return PaperHead(embedding_dim, is_linear, bin_counts, n_rules)
        reference_mask = self._get_reference_mask(self.split.train_mask)
        mode_bins = find_mode_bins(self.build_tensors(inputs, reference_mask))
        train_data = self.build_tensors(inputs, self.split.train_mask)
        return AdditiveHead(embedding_dim, is_linear, bin_counts, mode_bins, n_rules, train_data)

    def build_tensors(self, inputs: Sequence[NetworkInput], mask: RowMask) -> TensorBatch:
        """Encode the rows in `mask` as tensors, with a standardized target."""
        cohort = select_input_features(self.run.cohort, inputs).select_rows(mask)
        arrays = encode_inputs(cohort.features, inputs, cohort.get_feature_values(cohort.features))
        arrays["image"] = self.run.images[mask]
        arrays["y"] = self.scale.standardize(cohort.y).astype(np.float32)
        return TensorBatch(**{name: torch.from_numpy(array) for name, array in arrays.items()})

    def build_stage(self, name: str, epochs: int, learning_rate: float) -> StageConfig:
        """Return the settings of the stage `name`. `config.epochs` caps `epochs`."""
        architecture = self.run.architecture
        augment = partial(
            augment_images,
            output_size=architecture.image_size,
            allow_flip=self.run.preprocessing.kind == "still",
        )
        suffix = f" of member {self.fold + 1}" if self.is_in_ensemble else ""
        return StageConfig(
            name=name + suffix,
            epochs=min(epochs, self.run.config.epochs or epochs),
            batch_size=architecture.batch_size,
            learning_rate=learning_rate,
            seed=self.seed,
            augment=augment,
            compute_errors=self.scale.compute_errors,
            checkpoint_path=self.get_checkpoint_path(name),
        )

    def pretrain(self, encoder: Encoder, data: TensorBatch) -> None:
        """Train `encoder` in place, with TIP's self-supervised losses."""
        architecture = self.run.architecture
        stage = self.build_stage(
            PRETRAINING, architecture.pretraining_epochs, architecture.pretraining_learning_rate
        )
        trainer = self.run_stage(PretrainingNetwork(encoder, data.cells), data, stage)
        self.curves["pretraining_loss"] = trainer.losses

    def fine_tune(
        self, network: Network, train_data: TensorBatch, validation_data: TensorBatch
    ) -> FloatArray:
        """Train `network` in place. Return the standardized validation totals: (epochs, rows).

        A member of an ensemble does not stop early, since its fold is too small to choose an epoch.
        """
        architecture = self.run.architecture
        steps_per_epoch = max(1, train_data.row_count // architecture.batch_size)
        epochs = max(architecture.epochs, ceil(architecture.min_step_count / steps_per_epoch))
        stage = self.build_stage(FINE_TUNING, epochs, architecture.learning_rate)
        if self.is_in_ensemble:
            self.curves["training_loss"] = self.run_stage(network, train_data, stage).losses
            return compute_totals(network.cpu().eval(), validation_data)[None].double().numpy()

        stage = stage._replace(validation_data=self.run.context.move_if_fits(validation_data))
        trainer = self.run_stage(network, train_data, stage)
        self.curves["training_loss"] = trainer.losses
        errors = trainer.validation_errors
        if self.scale.is_binary:
            self.curves["validation_log_loss"] = errors
        else:
            self.curves["validation_mae"] = [error * self.scale.std for error in errors]
        return trainer.validation_totals.double().numpy()

    def run_stage(self, module: nn.Module, data: TensorBatch, stage: StageConfig) -> StageTrainer:
        """Train `module` in place, on images of at most twice the size that it takes."""
        images = shrink_images(data.image, 2 * self.run.architecture.image_size)
        trainer = StageTrainer(module, data._replace(image=images), stage, self.run.context)
        trainer.run()
        return trainer

    def get_checkpoint_path(self, stage_name: str) -> Path | None:
        """Name a checkpoint by a hash of all its inputs, so that no other run loads it."""
        run = self.run
        if run.checkpoint_directory is None:
            return None
        unused_settings = set(_CALIBRATION_SETTINGS)
        if stage_name == PRETRAINING:
            unused_settings |= _HEAD_SETTINGS
        dependencies = (
            run.config.model_dump_json(exclude=unused_settings),
            run.architecture,
            run.context.world_size,
            run.cohort.compute_sha256(),
        )

        digest = sha256(repr(dependencies).encode())
        for array in (*self.split, run.images):
            digest.update(np.ascontiguousarray(array).data)
        if run.config.weights:
            weights_path = find_weights_file(run.config.weights, run.architecture.backbone)
            digest.update(weights_path.read_bytes())
        return run.checkpoint_directory / f"{stage_name}-{digest.hexdigest()[:16]}.safetensors"

    def _get_reference_mask(self, member_mask: RowMask) -> RowMask:
        """Members' weights can be averaged only if they have the same reference values."""
        return np.ones_like(member_mask) if self.is_in_ensemble else member_mask


@torch.no_grad()
def compute_totals(network: Network, data: TensorBatch) -> torch.Tensor:
    """Return each row's baseline plus points, on the standardized scale."""
    batches = data.iter_batches(EVALUATION_BATCH_SIZE)
    return torch.cat([network.compute_totals(batch) for batch in batches])


def sample_rows(row_count: int) -> slice:
    """Select up to `MAX_SAMPLED_ROWS` evenly spaced rows."""
    return slice(None, None, 1 + row_count // MAX_SAMPLED_ROWS)


def select_input_features(cohort: Cohort, inputs: Sequence[NetworkInput]) -> Cohort:
    """Restrict `cohort` to the features of `inputs`, in their order."""
    names = [network_input.feature for network_input in inputs]
    return cohort.select_features(cohort.find_feature_indices(names))
