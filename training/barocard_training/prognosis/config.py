"""The settings of survival and ordinal scores. Field names are stored in a card's provenance."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from barocard_scoring.models.base import Model
from barocard_scoring.models.flag import Flag
from barocard_scoring.models.link import LinkName
from barocard_scoring.models.target import Target
from barocard_scoring.schema.columns import Column, Level, Name
from barocard_scoring.utils.frozen_model import Number
from barocard_training.classification import SECOND_CLASS_FLAG
from barocard_training.config import PocketScoreConfig
from barocard_training.data.ordered_target import OrderedTarget, find_level
from barocard_training.data.preparation import CohortRequirements
from barocard_training.data.survival_target import SurvivalTarget

MAX_HORIZONS = 20


class PrognosisConfig(PocketScoreConfig):
    """The settings that both kinds of score share."""

    link: ClassVar[LinkName]

    positive: Level | None = None
    """The status of the event, or the lowest class to flag."""

    @property
    def has_flag(self) -> bool:
        """True, since the card always flags one of its risks."""
        return True

    @abstractmethod
    def build_flag(self, target: Target) -> Flag:
        """Return the card's flag, without a cutoff."""

    @model_validator(mode="after")
    def _reject_flag(self) -> Self:
        if self.flag:
            raise ValueError("`flag` is for a numeric target: name a class with `positive`")
        return self


class SurvivalConfig(PrognosisConfig):
    """The settings of `SurvivalScore`."""

    link = "survival"

    time: Name | None = None
    horizons: Annotated[
        tuple[Annotated[Number, Field(gt=0)], ...], Field(max_length=MAX_HORIZONS)
    ] = ()
    censored: Level | None = None

    @classmethod
    def get_inherited_settings(cls, model: Model) -> dict[str, Any]:
        settings = super().get_inherited_settings(model)
        if follow_up := model.target.follow_up:
            settings |= {"time": follow_up.time, "horizons": list(follow_up.horizons)}
            settings |= {"positive": follow_up.event, "censored": follow_up.censored}
        return settings

    @property
    def cohort_requirements(self) -> CohortRequirements:
        assert self.time
        kind = SurvivalTarget(Column(name=self.time), self.horizons, self.positive, self.censored)
        return super().cohort_requirements._replace(target_kind=kind)

    def build_flag(self, target: Target) -> Flag:
        return SECOND_CLASS_FLAG

    @model_validator(mode="after")
    def _check_follow_up(self) -> Self:
        if not self.time:
            raise ValueError("a time to an event needs `time`, the column of follow-up times")
        if not self.horizons:
            raise ValueError("a time to an event needs `horizons`, in the unit of the times")
        if len(set(self.horizons)) < len(self.horizons):
            raise ValueError(f"`horizons` must differ, got {list(self.horizons)}")
        return self


class OrdinalConfig(PrognosisConfig):
    """The settings of `OrdinalScore`."""

    link = "ordinal"

    @classmethod
    def get_inherited_settings(cls, model: Model) -> dict[str, Any]:
        settings = super().get_inherited_settings(model)
        if model.flag and model.target.levels:
            settings["positive"] = model.risk_labels[model.risk_index]
        return settings

    @property
    def cohort_requirements(self) -> CohortRequirements:
        return super().cohort_requirements._replace(target_kind=OrderedTarget())

    def build_flag(self, target: Target) -> Flag:
        lowest_flagged = target.levels[-1] if self.positive is None else self.positive
        index = 1 + find_level(target.levels[1:], lowest_flagged, "positive")
        return Flag(name=SECOND_CLASS_FLAG.name, comparator=">=", threshold=index)
