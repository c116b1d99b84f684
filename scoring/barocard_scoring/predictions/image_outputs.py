"""The outputs that describe which images a network saw, and whose they are."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.images.types import (
    FINDERS,
    Demographics,
    FrameSelection,
    PreprocessedImage,
    Preprocessing,
)
from barocard_scoring.predictions.outputs import Messages, Objects, Output
from barocard_scoring.predictions.record import Preview
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.demographics import is_age_feature, is_sex_feature, parse_sex
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.units import SECONDS_PER_YEAR, get_seconds_per_unit

MAX_AGE_DIFFERENCE_YEARS = 2  # allows for whole years, and a record that is a year from its study


def describe_selections(
    images: Sequence[PreprocessedImage], preprocessing: Preprocessing
) -> dict[str, Output]:
    """Return `frames` and `series`."""
    frame_fields = FrameSelection.model_fields if preprocessing.kind == "cine" else ()
    frame_columns = {f"frame_{field}": attrgetter(field) for field in frame_fields}
    has_series_column = FINDERS[preprocessing.finder].has_series_column
    series_columns = {"frame_series": attrgetter("number")} if has_series_column else {}
    return {
        "frames": Objects.from_values((image.frames for image in images), **frame_columns),
        "series": Objects.from_values((image.series for image in images), **series_columns),
    }


def compare_demographics(
    features: Sequence[Feature], values: FloatArray, images: Sequence[PreprocessedImage]
) -> Messages:
    """Warn where an image's header contradicts its record. `values` is (features, records)."""
    warnings: list[list[str]] = [[] for _ in images]
    for feature, row in zip(features, values, strict=True):
        if not (is_sex_feature(feature) or is_age_feature(feature)):
            continue
        text = f"image has a header that contradicts {feature.name}, so it may be another patient's"
        for index in np.flatnonzero(np.isfinite(row)).tolist():
            if _contradicts(images[index].demographics, feature, row[index]):
                warnings[index].append(text)
    return Messages.from_lists(warnings)


def _contradicts(header: Demographics, feature: Feature, value: float) -> bool:
    if feature.type == "category":
        sexes = {parse_sex(header.sex), parse_sex(feature.levels[int(value)])}
        return is_sex_feature(feature) and sexes == {"female", "male"}

    seconds_per_unit = get_seconds_per_unit(feature.unit or "year")
    if not (is_age_feature(feature) and header.ages_years and seconds_per_unit):
        return False
    age_years = value * seconds_per_unit / SECONDS_PER_YEAR
    return all(abs(age - age_years) > MAX_AGE_DIFFERENCE_YEARS for age in header.ages_years)


def build_preview(image: PreprocessedImage) -> Preview:
    """Return the network's input as data URLs: three frames of a cine, or one still image."""
    planes = image.pixels if image.frames else [image.pixels.transpose(1, 2, 0)]
    return Preview(
        images=list(map(_encode_data_url, planes)),
        slices=image.slice_count,
        frames=image.frame_count,
        series_numbers=image.series_numbers,
        study_date=image.demographics.study_date,
    )


def _encode_data_url(pixels: NDArray[np.uint8]) -> str:
    from PIL import Image  # scoring a card does not need it

    file = BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
