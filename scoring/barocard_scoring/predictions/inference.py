"""The one function from encoded values to predictions. Every interface calls it."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.predictions.outputs import Messages, Output
from barocard_scoring.predictions.predictions import Predictions, ScoredBatch
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.validation import FeatureValidator

# A model may return `Objects` under this name: an `ImageError` for each record that it rejects.
IMAGE_ERROR_OUTPUT = "image_error"


class Scorer(Protocol):
    """What `infer` needs of a model."""

    @property
    def validator(self) -> FeatureValidator:
        """The validator of the model's inputs."""

    def compute_outputs(
        self, values: FloatArray, images: Sequence[PreprocessedImage], detail: bool
    ) -> dict[str, Output]:
        """Score any number of valid records, even none. The keys are fields of `Prediction`."""


def infer(
    model: Scorer,
    values: FloatArray,
    images: Sequence[PreprocessedImage | ImageError] = (),
    detail: bool = False,
) -> Predictions:
    """Validate and score records. An invalid record is rejected alone, and raises no error.

    Parameters
    ----------
    model : Card or ImageModel
        The model.
    values : ndarray of shape (n_features, n_records)
        The encoded values, from `parse_columns` or `parse_dataframe`.
    images : sequence of PreprocessedImage or ImageError
        For an image model: each record's image, or the reason that it has none.
    detail : bool, default=False
        Whether to add the outputs in `DETAIL_FIELDS`.
    """
    validator = model.validator
    issue_codes = validator.validate(values)
    is_rejected = np.zeros(values.shape[1], bool)
    if np.count_nonzero(issue_codes):
        is_rejected |= validator.is_error.take(issue_codes).any(axis=0)
    warnings = Messages(validator.messages, issue_codes)

    image_errors: dict[int, ImageError] = {}
    valid_images = []
    for index, image in enumerate(images):
        if is_rejected[index]:
            continue
        if isinstance(image, ImageError):
            image_errors[index] = image
            is_rejected[index] = True
        else:
            valid_images.append(image)

    has_rejections = bool(np.count_nonzero(is_rejected))
    valid_values = values
    if has_rejections:
        valid_values, warnings = values[:, ~is_rejected], warnings.select(~is_rejected)
    outputs = model.compute_outputs(valid_values, valid_images, detail)
    if model_warnings := outputs.get("warnings"):
        assert isinstance(model_warnings, Messages)
        warnings = warnings.extend(model_warnings)
    outputs["warnings"] = warnings

    if model_errors := outputs.pop(IMAGE_ERROR_OUTPUT, None):
        scored_indices = np.flatnonzero(~is_rejected)
        for index, error in zip(scored_indices.tolist(), model_errors.to_list(), strict=True):
            if error:
                image_errors[index] = error
                is_rejected[index] = has_rejections = True
        image_errors = dict(sorted(image_errors.items()))
        outputs = {
            name: item.select(~is_rejected[scored_indices]) for name, item in outputs.items()
        }

    if has_rejections:
        outputs = {name: output.expand(~is_rejected) for name, output in outputs.items()}
    return Predictions(
        ScoredBatch(values, validator, issue_codes, image_errors, is_rejected, outputs)
    )
