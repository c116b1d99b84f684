"""Train an image model on a cohort: fit its members, export them as one network, and calibrate."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.images.types import Preprocessing
from barocard_scoring.models.image_model import EmbeddingSummary, ImageModel
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.classification import binarize_target
from barocard_training.data.cohort import Cohort
from barocard_training.data.diagnostics import warn_training
from barocard_training.fitting.cutoff import check_both_outcomes
from barocard_training.fitting.finalize import (
    attach_provenance,
    build_common_fields,
    calibrate,
    calibrate_score,
)
from barocard_training.fitting.performance import ValidationPredictions
from barocard_training.numerics.rounding import choose_decimal_places, round_significant
from barocard_training.tip.config import Size, TipConfig
from barocard_training.tip.distributed import DistributedContext
from barocard_training.tip.embedding import fit_image_distance
from barocard_training.tip.export import ExportWrapper, export_network
from barocard_training.tip.member import (
    FittedMember,
    MemberTrainer,
    TrainingRun,
    sample_rows,
    select_input_features,
)
from barocard_training.tip.network import Network

SCORE_DECIMAL_PLACES = 2  # of log-odds


def train_image_model(
    cohort: Cohort,
    images: NDArray[np.uint8],
    preprocessing: Preprocessing,
    config: TipConfig,
    size: Size,
    checkpoint_directory: Path | None = None,
) -> ImageModel:
    """Train the architecture `size` on `images` (rows, 3, side, side), one for each cohort row."""
    trainer = TipTrainer(cohort, images, preprocessing, config, size, checkpoint_directory)
    with trainer.run.context.deterministic_mode():
        return trainer.export_model([member.fit() for member in trainer.members])


class TipTrainer:
    """The members of one model. Each holds out another fold, and its rows calibrate the model."""

    def __init__(
        self,
        cohort: Cohort,
        images: NDArray[np.uint8],
        preprocessing: Preprocessing,
        config: TipConfig,
        size: Size,
        checkpoint_directory: Path | None = None,
    ) -> None:
        self.cohort = cohort
        self.config = config
        self.size = size
        architecture = config.get_architecture(self.size, cohort)
        if config.link == "logistic":
            cohort = _binarize_labeled_rows(cohort, config)
        context = DistributedContext()
        self.run = TrainingRun(
            cohort, images, preprocessing, config, architecture, context, checkpoint_directory
        )
        self.members = [MemberTrainer(self.run, fold) for fold in range(architecture.member_count)]

        masks = [member.split.validation_mask for member in self.members]
        self.validation_mask = np.any(masks, axis=0)
        if config.condition and config.cutoff is None:  # fail before training, not after it
            is_case = config.condition.evaluate_condition(self.cohort.y[self.validation_mask])
            check_both_outcomes(is_case, "validation row")

    def wrap_networks(self, networks: Sequence[Network]) -> tuple[ExportWrapper, EmbeddingSummary]:
        """Average `networks`, and add the distance from the cohort's images."""
        rows = sample_rows(len(self.run.images))
        groups = self.cohort.group_indices[rows]
        fit = fit_image_distance(self.run.images[rows], groups, networks[0].image_encoder.eval())
        return ExportWrapper(networks, fit.module), fit.summary

    def export_model(self, fitted: Sequence[FittedMember]) -> ImageModel:
        """Export the members to ONNX, and calibrate the model on their validation rows."""
        wrapper, embedding_summary = self.wrap_networks([member.network for member in fitted])
        network = export_network(wrapper, fitted[0].validation_data)
        targets = self.cohort.y[self.validation_mask]
        fields = build_common_fields(self.cohort) | {
            "kind": "image",
            "link": self.config.link or "identity",
            "head": self.config.head,
            "image_column": self.config.image,
            "preprocessing": self.run.preprocessing,
            **select_input_features(self.cohort, fitted[0].inputs).get_network_inputs(),
            "inputs": fitted[0].inputs,
            "places": self._choose_places(targets),
            "network_sha256": sha256(network).hexdigest(),
            "embedding_summary": embedding_summary,
        }
        model = ImageModel.from_dict(fields, "the model").with_network(network)
        return self._finalize_model(model, fitted)

    def _finalize_model(self, model: ImageModel, fitted: Sequence[FittedMember]) -> ImageModel:
        """Choose the decimal places, calibrate, and record the provenance."""
        config = self.config
        held_out = self.cohort.select_rows(self.validation_mask)
        values = held_out.get_feature_values(model.features)
        images = self.run.images[self.validation_mask]
        estimates = model.score(values, images).scores.estimate
        model = model.model_copy(update={"places": self._choose_places(estimates)})
        result = model.score(values, images)

        if len(fitted) == 1:
            totals, candidates = result.scores.estimate, list(fitted[0].epoch_totals)
            description = f"{len(held_out.y):,} validation rows"
        else:  # the ensemble has seen every row, so each is scored by the member that has not
            totals = self._merge_folds([member.epoch_totals[-1] for member in fitted])
            totals, candidates, description = totals.round(model.places), [], "cross-validation"
        means = self._merge_folds([member.scale.mean for member in self.members])
        validation = ValidationPredictions(held_out, totals, means, totals, description, candidates)

        if config.link == "logistic":
            flag_config = config.model_copy(update={"flag": config.condition})
            model = calibrate_score(model, flag_config, validation)
        else:
            model = calibrate(model, config, validation)

        curves = self._average_curves()
        if config.head != "plain" and model.features:
            curves |= _summarize_weights(model, result.weights, values)
        start = {None: "random", "imagenet": "imagenet"}.get(config.weights, "a folder")
        model = attach_provenance(
            model,
            self.cohort,
            config,
            validation,
            "tip" if config.head == "plain" else config.head,
            selects_features=False,
            chosen={"size": self.size, "start": start, "processes": self.run.context.world_size},
            curves={
                name: [round_significant(value, 4) for value in curve]
                for name, curve in curves.items()
            },
        )
        lowest_auc, _ = model.provenance.metric_intervals.get("auc", (1.0, 1.0))
        if config.link == "logistic" and lowest_auc <= 0.5:
            warn_training("the interval of the held-out AUC includes 0.5: the model may fit noise")
        return model

    def _choose_places(self, estimates: FloatArray) -> int:
        if self.config.link == "logistic":
            return SCORE_DECIMAL_PLACES
        return choose_decimal_places(self.cohort.y[self.validation_mask], estimates)

    def _merge_folds(self, member_values: Sequence[FloatArray | float]) -> FloatArray:
        """Give each validation row the value of the member that held it out."""
        merged = np.empty(len(self.validation_mask))
        for member, values in zip(self.members, member_values, strict=True):
            merged[member.split.validation_mask] = values
        return merged[self.validation_mask]

    def _average_curves(self) -> dict[str, list[float]]:
        """Average each curve over the members, for the epochs that they all have."""
        curves = {}
        for name in self.members[0].curves:
            epoch_values = zip(*(member.curves[name] for member in self.members), strict=False)
            curves[name] = [float(np.mean(values)) for values in epoch_values]
        return curves


def _binarize_labeled_rows(cohort: Cohort, config: TipConfig) -> Cohort:
    """Return `cohort` with a target of 0 or 1, which stays NaN where it is missing."""
    assert config.condition
    is_labeled = ~np.isnan(cohort.y)
    y = cohort.y.copy()
    y[is_labeled] = binarize_target(cohort.select_rows(is_labeled), config.condition).y
    return replace(cohort, y=y)


def _summarize_weights(
    model: ImageModel, weights: FloatArray, values: FloatArray
) -> dict[str, list[float]]:
    """Return the mean and standard deviation of each feature's standardized weight."""
    scales = np.where(model.is_linear, [network_input.scale for network_input in model.inputs], 1)
    standardized = np.ma.array(np.nan_to_num(weights) * scales, mask=np.isnan(values.T))
    return {
        "mean_weights": standardized.mean(axis=0).tolist(0.0),
        "weight_deviations": standardized.std(axis=0).tolist(0.0),
    }
