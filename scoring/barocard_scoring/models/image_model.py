"""A network that maps an image and a record to that patient's own weights.

The network outputs a baseline and a weight for each feature. The points and their sum are computed
here from the rounded outputs, so that a prediction can be added up by hand.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import chain
from math import nan
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr, model_validator

from barocard_scoring.errors import ImageError, ModelError
from barocard_scoring.images.occlusion import GRID_SIZE, occlude_regions
from barocard_scoring.images.types import PreprocessedImage, Preprocessing
from barocard_scoring.models.base import Model
from barocard_scoring.models.descriptions import assemble_printout
from barocard_scoring.models.network_inputs import NetworkInput, encode_inputs
from barocard_scoring.models.scores import Scores
from barocard_scoring.predictions.image_outputs import (
    build_preview,
    compare_demographics,
    describe_selections,
)
from barocard_scoring.predictions.inference import IMAGE_ERROR_OUTPUT
from barocard_scoring.predictions.outputs import (
    Contributions,
    Flags,
    Messages,
    Numbers,
    Objects,
    Output,
    RuleTable,
)
from barocard_scoring.predictions.record import Contribution
from barocard_scoring.rendering.tables import DisplayTable, Printout
from barocard_scoring.schema.columns import Name
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_scoring.utils.frozen_model import FrozenModel, Number
from barocard_scoring.utils.onnx_runtime import CUDA_BATCH_SIZES, OnnxSession

if TYPE_CHECKING:
    import pandas as pd

NETWORK_FILE = "model.onnx"
MAX_BATCH_SIZE = max(CUDA_BATCH_SIZES)
WEIGHT_DIGITS = 4

Head = Literal["plain", "plr", "prs"]

_HEAD_DESCRIPTIONS = {
    "plain": "The network gives the {total} directly, without points.",
    "plr": "{Total} = baseline + all points. The network gives each patient a baseline, and a "
    "weight for each feature.",
    "prs": "{Total} = baseline + all points. The network gives each patient a baseline, and "
    "points for a few rules that hold.",
}
UNUSUAL_IMAGE_WARNING = "image is unlike the training images, so the estimate may be less accurate"


class EmbeddingSummary(FrozenModel):
    """Limits on the network's output `distance`: how far an image is from the training images.

    The mean and covariance of the training images' embeddings are stored in the network.
    """

    rows: Annotated[int, Field(ge=1)]
    """The number of training images that were summarized."""
    warning_distance: Number
    rejection_distance: Number


class ImageCheck(NamedTuple):
    """The result of comparing one image with the training images."""

    is_unusual: bool
    """True for a rejected image too."""
    error: ImageError | None
    """If set, the image is rejected, and its estimate must not be shown."""
    warnings: tuple[str, ...]
    """Those of preprocessing, and that of an unusual image."""


class ImageScores(NamedTuple):
    """Scores with the terms of their sums. The matrices are (records, features)."""

    scores: Scores
    baseline: FloatArray
    points: FloatArray
    weights: FloatArray
    """NaN where a feature has no contribution."""
    bins: NDArray[np.int64]
    distances: FloatArray
    """Of each image, for `check_image`. NaN for a network without that output."""


class ImageModel(Model):
    """A TIP network with one of its heads, and the preprocessing that it was trained with.

    `barocard.load` and `TIPRegressor.model_` return instances. They are immutable.

    Attributes
    ----------
    head : {"plain", "plr", "prs"}
        Whether a prediction has no points, a weight per feature, or a few rules.
    image_column : str
        The column of image paths in a table.
    preprocessing : Preprocessing
        How an image file becomes the network's input.
    inputs : tuple of NetworkInput
        The reference value, scale and bins of each feature.
    embedding_summary : EmbeddingSummary or None
        The limits for unusual images. Models of format 1 have none, and accept any image.
    """

    kind: Literal["image"]
    link: Literal["identity", "logistic"] = "identity"
    head: Head
    image_column: Name
    """The column of image paths in a table."""
    preprocessing: Preprocessing
    inputs: tuple[NetworkInput, ...]
    """One for each feature, in the same order."""
    places: Annotated[int, Field(ge=-15, le=22)]
    """The decimal places of the baseline and the points."""
    network_sha256: str
    embedding_summary: EmbeddingSummary | None = None

    _network: bytes = PrivateAttr(b"")

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        input_names = [network_input.feature for network_input in self.inputs]
        if input_names != [feature.name for feature in self.features]:
            raise ValueError("the inputs must name the features, in their order")
        for network_input, feature in zip(self.inputs, self.features, strict=True):
            network_input.check(feature)
        return self

    def with_network(self, network: bytes) -> Self:
        """Return a copy that holds the ONNX `network`, whose hash must be `network_sha256`."""
        if sha256(network).hexdigest() != self.network_sha256:
            raise ModelError(f"{NETWORK_FILE} is corrupt, or belongs to another model")
        model = self.__copy__()
        model._network = network
        return model

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with the fields in `update` replaced, and the same network."""
        return super().model_copy(update=update).with_network(self._network)

    def serialize_files(self) -> dict[str, bytes]:
        """Return the content of `model.json` and of the network, by file name."""
        return super().serialize_files() | {NETWORK_FILE: self._network}

    @property
    def columns(self) -> list[str]:
        """The names of the features, followed by the image column."""
        return [*super().columns, self.image_column]

    @cached_property
    def validator(self) -> FeatureValidator:
        """The validator of this model's features."""
        effect = "is left out" if self.head == "plain" else "gets no points"
        unknown_messages = {feature.name: f"is unknown, and {effect}" for feature in self.features}
        return FeatureValidator(self.features, unknown_messages, checks=self.checks)

    @cached_property
    def session(self) -> OnnxSession:
        """The network's ONNX Runtime session, which is created on first use."""
        return OnnxSession(self._network)

    @cached_property
    def is_linear(self) -> NDArray[np.bool_]:
        """For each feature, whether its weight is per unit of the feature, not per bin."""
        is_numeric = np.array([feature.type == "number" for feature in self.features], bool)
        return is_numeric if self.head == "plr" else np.zeros_like(is_numeric)

    def build_printout(self) -> Printout:
        """Return the content that `str`, `to_markdown` and `to_html` format."""
        tables = [self._build_input_table()] if self._explained_count else []
        is_cine = self.preprocessing.kind == "cine"
        image_kind = "a cine, as DICOM or 4-D NIfTI" if is_cine else "one still image"
        total_name = self.link_function.total_name
        template = _HEAD_DESCRIPTIONS[self.head if self.features else "plain"]
        sum_rule = template.format(total=total_name, Total=total_name.capitalize())
        return assemble_printout(self, tables, sum_rule, [f"Image: {image_kind}."])

    def warm_up(self) -> None:
        """Run the network once at each batch size, so that the first request is not slow."""
        size = self.preprocessing.size
        for batch_size in self.session.batch_sizes:
            values = np.full((len(self.features), batch_size), np.nan)
            self.score(values, np.zeros((batch_size, 3, size, size), np.uint8))

    def score(self, values: FloatArray, images: NDArray[np.uint8]) -> ImageScores:
        """Score valid `values` (features, records) with `images` (records, 3, size, size)."""
        inputs = encode_inputs(self.features, self.inputs, values)
        baseline, weights, *optional_outputs = self._run_network(inputs | {"image": images})
        distances = optional_outputs[0] if optional_outputs else np.full(len(images), np.nan)

        references = np.array([network_input.reference for network_input in self.inputs])
        scales = np.array([network_input.scale for network_input in self.inputs])
        weights = np.where(self.is_linear, _round_weights(weights / scales), self._round(weights))
        multipliers = np.where(self.is_linear, values.T - references, 1)
        points = self._round(np.nan_to_num(weights * multipliers))
        baseline = self._round(baseline)
        estimates = self._round(baseline + points.sum(axis=1))

        has_contribution = ~np.isnan(values.T) & ((self.head == "plr") | (points != 0))
        weights = np.where(has_contribution, weights + 0.0, np.nan)
        scores = self.compute_scores_from_estimates(estimates, self.places)
        return ImageScores(scores, baseline, points, weights, inputs["bins"], distances)

    def check_image(self, image: PreprocessedImage, distance: float) -> ImageCheck:
        """Decide whether `image`, with its entry of `ImageScores.distances`, is unusual.

        A cine with a beating ventricle is never rejected: it may only come from another scanner.
        """
        summary = self.embedding_summary
        if summary and distance > summary.rejection_distance and not image.has_beating_ventricle:
            reason = "is too unlike the training images to be scored: check its kind and view"
            return ImageCheck(True, ImageError(reason), image.warnings)
        if summary and distance > summary.warning_distance:
            return ImageCheck(True, None, (*image.warnings, UNUSUAL_IMAGE_WARNING))
        return ImageCheck(False, None, image.warnings)

    def compute_outputs(
        self, values: FloatArray, images: Sequence[PreprocessedImage], detail: bool
    ) -> dict[str, Output]:
        """Score valid records for `infer`. With `detail`, the outputs include the images' own."""
        size = self.preprocessing.size
        pixels = np.array([image.pixels for image in images], np.uint8).reshape(-1, 3, size, size)
        result = self.score(values, pixels)
        checks = list(map(self.check_image, images, result.distances.tolist(), strict=True))

        outputs = self._build_outputs(values, result.scores)
        outputs["baseline"] = Numbers(result.baseline)
        outputs["contributions"] = self._get_contributions(result)
        warnings = Messages.from_lists([check.warnings for check in checks])
        outputs["warnings"] = warnings.extend(compare_demographics(self.features, values, images))
        outputs[IMAGE_ERROR_OUTPUT] = Objects.from_values(check.error for check in checks)
        outputs |= describe_selections(images, self.preprocessing)
        is_unusual = np.array([check.is_unusual for check in checks], float)
        outputs["unusual_image"] = Flags(is_unusual, has_column=False)
        if detail:
            outputs["preview"] = Objects.from_values(map(build_preview, images))
            maps = map(self.compute_contribution_map, values.T, images, strict=True)
            outputs["contribution_map"] = Objects.from_values(grid.tolist() for grid in maps)
        return outputs

    def compute_contribution_map(self, values: FloatArray, image: PreprocessedImage) -> FloatArray:
        """Return how far the baseline falls when each region of `image` is blurred out: (8, 8).

        `values` (features,) is the record. Regions interact, so the map has no meaningful sum.
        """
        pixels = np.concatenate([image.pixels[None], occlude_regions(image.pixels)])
        inputs = encode_inputs(self.features, self.inputs, np.tile(values[:, None], len(pixels)))
        baselines, *_ = self._run_network(inputs | {"image": pixels})
        differences = (baselines[0] - baselines[1:]).reshape(GRID_SIZE, GRID_SIZE)
        return np.asarray(differences.round(self.places + 1) + 0.0)

    @cached_property
    def _explained_count(self) -> int:
        """The number of features that have points. The plain head has none."""
        return 0 if self.head == "plain" else len(self.features)

    @cached_property
    def _rules_by_feature(self) -> list[list[Contribution]]:
        """A linear feature has one rule, and any other has one for each bin."""
        rule_lists = []
        for item, is_linear in zip(self.inputs, self.is_linear, strict=True):
            texts = (
                [item.format_deviation(item.feature)] if is_linear else item.format_bin_conditions()
            )
            reference = item.reference if is_linear else None
            rule_lists.append(
                [Contribution(text, (item.feature,), nan, reference=reference) for text in texts]
            )
        return rule_lists[: self._explained_count]

    @cached_property
    def _rule_table(self) -> RuleTable:
        names = [feature.name for feature in self.features[: self._explained_count]]
        return RuleTable(list(chain(*self._rules_by_feature)), names)

    def _get_contributions(self, result: ImageScores) -> Contributions:
        offsets = np.cumsum([0, *map(len, self._rules_by_feature)])[:-1, None]
        explained = slice(self._explained_count)
        weights = result.weights.T[explained]
        is_listed = ~np.isnan(weights)
        bins = np.where(self.is_linear, 0, result.bins).T[explained]
        rule_indices = offsets + np.where(is_listed, bins, 0)
        points = result.points.T[explained]
        return Contributions(self._rule_table, rule_indices, points, is_listed, weights)

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """Predict each row of a table.

        Parameters
        ----------
        table : DataFrame
            The features, and `image_column` with the path of each row's image.

        Returns
        -------
        predictions : DataFrame
            The columns that `barocard predict` adds. A rejected row has an `error` and no estimate.
        """
        # Imported here, since serving must not import pandas.
        from barocard_scoring.tabular.predictions import predict_table

        return predict_table(self, table)

    def _build_input_table(self) -> DisplayTable:
        cells = []
        for network_input, is_linear in zip(self.inputs, self.is_linear, strict=True):
            if is_linear:
                source = f"weight × ({network_input.format_deviation('value')})"
            else:
                source = " | ".join(network_input.format_bin_labels()[:-1])
            cells.append([network_input.feature, source])
        return DisplayTable("", ["Feature", "Points come from"], cells, is_numeric=False)

    def _run_network(self, inputs: Mapping[str, NDArray[Any]]) -> list[FloatArray]:
        """Run in batches of at most `MAX_BATCH_SIZE`, and concatenate each output."""
        if not len(inputs["image"]):
            return [np.empty(0), np.empty((0, len(self.features)))]
        batch_outputs = []
        for start in range(0, len(inputs["image"]), MAX_BATCH_SIZE):
            batch = {name: array[start : start + MAX_BATCH_SIZE] for name, array in inputs.items()}
            batch_outputs.append(self.session.run(batch))

        outputs = [np.concatenate(parts, dtype=float) for parts in zip(*batch_outputs, strict=True)]
        if not all(np.isfinite(output).all() for output in outputs):
            raise ModelError("the network's output is not finite")
        return outputs

    def _round(self, values: FloatArray) -> FloatArray:
        return values.round(self.places) + 0.0  # adding zero turns -0.0 into 0.0


def _round_weights(weights: FloatArray) -> FloatArray:
    """Round to `WEIGHT_DIGITS` significant digits."""
    rounded = [float(f"{weight:.{WEIGHT_DIGITS}g}") for weight in weights.flat]
    return np.reshape(rounded, weights.shape)
