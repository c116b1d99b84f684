"""What a model predicts: a number, one of two classes, an ordered class, or an event in time."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from barocard_scoring.schema.columns import Bounds, Feature, Level, Name
from barocard_scoring.utils.frozen_model import FrozenModel, Number, validate_unique


class FollowUp(FrozenModel):
    """How a time-to-event target is recorded. The target's own column holds the status."""

    time: Name
    """The column of follow-up times."""
    unit: str | None = None
    """The unit of the times and horizons."""
    event: Level
    """The status of a patient who had the event."""
    censored: Level
    """The status of a patient whose follow-up ended without an event."""
    competing: tuple[Level, ...] = ()
    """The statuses of events that rule out the event."""
    horizons: Annotated[tuple[Annotated[Number, Field(gt=0)], ...], Field(min_length=1)]
    """The times for which the card gives a risk."""

    @model_validator(mode="after")
    def _validate_follow_up(self) -> Self:
        validate_unique(map(str, self.horizons), "horizon")
        return self


class Target(FrozenModel):
    """The quantity, class or event that a model predicts."""

    name: Name
    label: str | None = None
    unit: str | None = None
    limits: Bounds | None = None
    unknown_codes: tuple[Level, ...] = ()
    classes: tuple[Level, Level] | None = None
    """For a binary target: the negative class, then the positive class."""
    levels: tuple[Level, ...] = ()
    """For ordered classes: from the lowest to the highest."""
    follow_up: FollowUp | None = None
    """For a time to an event."""

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if sum(map(bool, (self.classes, self.levels, self.follow_up))) > 1:
            raise ValueError("a target may have only one of classes, levels and follow_up")
        return self

    def to_feature(self) -> Feature:
        """Return the target as a feature. A status has the levels censored, event, competing."""
        fields = self.model_dump(exclude={"classes", "levels", "follow_up"})
        levels = self.classes or self.levels
        if self.follow_up:
            levels = (self.follow_up.censored, self.follow_up.event, *self.follow_up.competing)
        return Feature(**fields, type="category" if levels else "number", levels=levels)
