"""The JSON lines in the log's segments. The field names are the stored keys.

A segment of predictions is a `SegmentHeader`, followed by a `PredictionEntry` or a `ShadowEntry`
for each request. A segment of outcomes has only `OutcomeEntry` lines. Format 2 adds fields to
format 1, and `null` in place of an erased record.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

from msgspec import Struct

from barocard_registry.history import ModelVersion
from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import Feature
from barocard_service.inference.records import ID_FIELD

type RecordId = str | int | float

ABSENT_CELL: dict[str, Any] = {}
"""The cell of a field that a record lacks. `null` is a value that was sent as unknown."""


class SegmentHeader(Struct, dict=True, eq=False, omit_defaults=True):
    """The version that made a segment's predictions. With it, an export needs no registry."""

    format: Literal[1, 2]
    model: str
    version: int
    checksum: str
    takes_image: bool
    target: dict[str, Any]
    features: list[dict[str, Any]]
    shadow_features: list[dict[str, Any]] = []
    """Those that only the shadow version reads."""
    extra_fields: list[str] = []
    """The operator's other fields, which have no declaration."""
    follow_up_time: dict[str, Any] | None = None
    """For a time-to-event target, which is the status: the column of its times."""

    @classmethod
    def from_model(
        cls,
        version: ModelVersion,
        model: Model,
        shadow_features: Sequence[Feature] = (),
        extra_fields: Sequence[str] = (),
    ) -> Self:
        """Build the header of the segments that `version` serves. No name occurs twice in it."""
        used_names = {ID_FIELD, model.target.name, *(feature.name for feature in model.features)}
        time_column = None
        if follow_up := model.target.follow_up:
            time_column = Feature(name=follow_up.time, type="number", unit=follow_up.unit)
            used_names.add(follow_up.time)
        shadow_features = [item for item in shadow_features if item.name not in used_names]
        used_names.update(feature.name for feature in shadow_features)
        return cls(
            format=2,
            follow_up_time=_serialize_feature(time_column) if time_column else None,
            model=version.name,
            version=version.number,
            checksum=version.checksum,
            takes_image=bool(model.image_columns),
            target=_serialize_feature(model.target_feature),
            features=list(map(_serialize_feature, model.features)),
            shadow_features=list(map(_serialize_feature, shadow_features)),
            extra_fields=[name for name in extra_fields if name not in used_names],
        )

    @cached_property
    def field_names(self) -> list[str]:
        """The name of each of an entry's `columns`."""
        return [item["name"] for item in self.features + self.shadow_features] + self.extra_fields

    @cached_property
    def label_columns(self) -> list[Feature]:
        """The columns that an outcome fills: the target, then any follow-up time."""
        return [_parse_feature(fields) for fields in (self.target, self.follow_up_time) if fields]

    @cached_property
    def parsed_features(self) -> list[Feature]:
        """`features` and `shadow_features`, as validated `Feature` objects."""
        return list(map(_parse_feature, self.features + self.shadow_features))


class PredictionEntry[Prediction](Struct, omit_defaults=True, gc=False):
    """One request that was scored."""

    request_id: str
    time: datetime
    key: str
    """The name of the client's API key."""
    columns: Sequence[Sequence[Any]]
    """The cells of each of the header's `field_names`, as they were sent."""
    predictions: Sequence[Prediction | None]
    """As in the response of /v1, without the details and `prediction_id`. None once erased."""
    is_trial: bool = False
    traceparent: str = ""
    image_sha256: list[str | None] = []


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
    """None for a record that the shadow version rejected, or that was erased."""


class OutcomeEntry(Struct, omit_defaults=True, gc=False):
    """What was measured for one record, or the withdrawal of that."""

    request_id: str
    index: int | None
    """None if the client sent none, which means 0."""
    time: datetime
    key: str
    target: str
    estimate: float | None
    measured: float | str | None
    """A number in the target's unit, or the name of a class. None withdraws earlier outcomes."""
    follow_up_time: float | None = None

    @property
    def record_index(self) -> int:
        """The index of the record that this outcome names."""
        return self.index or 0


def _serialize_feature(feature: Feature) -> dict[str, Any]:
    return feature.model_dump(exclude_defaults=True)


def _parse_feature(fields: dict[str, Any]) -> Feature:
    return Feature.from_dict(fields, "the prediction log")
