"""The JSON lines in the log's objects. The field names are the stored keys.

A segment is a `SegmentHeader`, followed by a `PredictionEntry` or a `ShadowEntry` for each request.
An outcome's object is one `OutcomeEntry`.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

from msgspec import Struct

from barocard_registry.history import ModelVersion
from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import Feature

type RecordId = str | int | float


class SegmentHeader(Struct, dict=True):
    """The version that made a segment's predictions. With it, an export needs no registry."""

    format: Literal[1]
    model: str
    version: int
    checksum: str
    takes_image: bool
    target: dict[str, Any]
    features: list[dict[str, Any]]

    @classmethod
    def from_model(cls, version: ModelVersion, model: Model) -> Self:
        """Build the header of the segments that `version` serves."""
        return cls(
            format=1,
            model=version.name,
            version=version.number,
            checksum=version.checksum,
            takes_image=bool(model.image_columns),
            target=model.target_feature.model_dump(exclude_defaults=True),
            features=[feature.model_dump(exclude_defaults=True) for feature in model.features],
        )

    @cached_property
    def parsed_target(self) -> Feature:
        """`target`, as a validated `Feature`."""
        return Feature.from_dict(self.target, "the prediction log")

    @cached_property
    def parsed_features(self) -> list[Feature]:
        """`features`, as validated `Feature` objects."""
        return [Feature.from_dict(fields, "the prediction log") for fields in self.features]


class PredictionEntry[Prediction](Struct, omit_defaults=True, gc=False):
    """One request that was scored."""

    request_id: str
    time: datetime
    key: str
    """The name of the client's API key."""
    columns: Sequence[Sequence[Any]]
    """The cells of each feature in the header, as they were sent."""
    predictions: Sequence[Prediction]
    """As in the response of /v1, with each record's `id`, and without the details."""
    is_trial: bool = False
    traceparent: str = ""
    image_sha256: list[str] = []


class PredictionSummary(Struct, gc=False):
    """The fields of a prediction that an export has. Decoding skips the others."""

    estimate: float | None
    flag: bool | None
    probability: float | None
    id: RecordId | None = None


class ShadowEntry(Struct, gc=False):
    """The shadow version's predictions for consecutive records of one request."""

    request_id: str
    first_index: int
    predictions: list[PredictionSummary | None]
    """None for a record that the shadow version rejected."""


class OutcomeEntry(Struct, gc=False):
    """What was measured for one record."""

    request_id: str
    index: int
    time: datetime
    key: str
    target: str
    estimate: float | None
    measured: float | str
    """A number in the target's unit, or the name of a class."""
