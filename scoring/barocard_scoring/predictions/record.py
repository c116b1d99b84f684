"""The prediction for one record: the body of a /v1 response, a log entry and an OpenAPI schema.

To add an output, declare its field in `Prediction`, and return it from a model's `compute_outputs`.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, json
from pydantic import BaseModel

from barocard_scoring.images.types import FrameSelection, SeriesSelection

RecordId = str | int | float
Range = tuple[float | None, float | None]  # an unbounded end is null
PatientCheck = Literal["matched", "waived"]

# The outputs that only `detail=True` adds. They are never logged, since some hold pixels.
DETAIL_FIELDS = frozenset({"terms", "unknowns", "preview", "contribution_map"})

JSON_ENCODER = json.Encoder(enc_hook=BaseModel.model_dump)


def _describe(description: str) -> Meta:
    return Meta(description=description)


class Contribution(Struct, frozen=True, gc=False):
    """The points that one rule adds to the baseline."""

    rule: str
    features: Sequence[str]
    points: float
    weight: Annotated[
        float | UnsetType,
        _describe("From an image model: this patient's points for each unit, or for the rule."),
    ] = UNSET
    reference: Annotated[
        float | UnsetType | None,
        _describe("With a weight for each unit: points = weight × (value − reference)."),
    ] = UNSET


class TermDetail(Struct, frozen=True, gc=False):
    """The row of one of a card's terms that applies to a record, even if it has no points."""

    rule: str
    features: Sequence[str]
    points: float | None
    range: Annotated[
        Range | None, _describe("The term's possible points, if a value is unknown and has no row.")
    ]


class UnknownDetail(Struct, frozen=True, gc=False):
    """The lowest and highest sum of all the terms that use one unknown feature."""

    feature: str
    range: Range


class Preview(Struct, frozen=True):
    """What the network saw."""

    images: Annotated[Sequence[str], _describe("Data URLs of three frames, or of one still image.")]
    slices: int
    frames: int
    series_numbers: Annotated[Sequence[int], _describe("Every DICOM series of the stack.")]
    study_date: date | None


class Prediction(Struct, omit_defaults=True, gc=False):
    """A model's result for one record. A field that does not apply to the model may be absent."""

    estimate: Annotated[
        float | None,
        _describe("The baseline plus all points. Null for an unknown value without an average."),
    ]
    interval: Annotated[
        Range | None, _describe("The 90% prediction interval. Null for a model without one.")
    ]
    range: Annotated[
        Range | None, _describe("The lowest and highest estimate that the unknown values allow.")
    ]
    flag: Annotated[
        bool | None, _describe("Null if the model has no flag, or the ends of the range disagree.")
    ]
    probability: Annotated[
        float | None, _describe("The calibrated probability of the flagged condition.")
    ]
    baseline: float
    contributions: Sequence[Contribution]
    warnings: Sequence[str]
    probability_range: Annotated[
        Range | None, _describe("The lowest and highest probability that the unknown values allow.")
    ] = None
    band: Annotated[str | None, _describe("The card's name for the range of this total.")] = None
    risks: Annotated[
        Mapping[str, float | None] | None,
        _describe("The probability for each horizon, or for each class or higher."),
    ] = None
    derived: Annotated[
        Mapping[str, float | None] | None, _describe("The value of each feature with a formula.")
    ] = None
    notes: Annotated[Sequence[str], _describe("Remarks on how to read this result.")] = ()
    frames: FrameSelection | None = None
    series: SeriesSelection | None = None
    unusual_image: Annotated[
        bool, _describe("Whether the image is unlike the training images. `warnings` then says so.")
    ] = False
    patient_check: Annotated[
        PatientCheck | None,
        _describe("For a study from the PACS: whether its PatientID was matched to the request's."),
    ] = None
    terms: Sequence[TermDetail] | None = None
    unknowns: Sequence[UnknownDetail] | None = None
    preview: Preview | None = None
    contribution_map: Annotated[
        Sequence[Sequence[float]] | None,
        _describe("By row from the top left: how far the baseline falls without each region."),
    ] = None
    id: Annotated[RecordId | None, _describe("The record's own `id`, if it has one.")] = None
    prediction_id: Annotated[
        str | None, _describe("Identifies this prediction. Send it with the measured outcome.")
    ] = None
