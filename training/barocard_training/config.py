"""The settings that every training method has. Field names are stored in a model's provenance."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from barocard_scoring.models.base import Model
from barocard_scoring.models.flag import Flag
from barocard_scoring.utils.frozen_model import FrozenModel
from barocard_training.data.preparation import CohortRequirements

MAX_RULES = 1000
FIRST_SLOPE_FORMAT = 3

Auto = BeforeValidator(lambda value: None if value == "auto" else value)
_ParseFlag = BeforeValidator(lambda value: Flag.parse(value) if isinstance(value, str) else value)

RuleCount = Annotated[Annotated[int, Field(ge=1, le=MAX_RULES)] | None, Auto]


class TrainingConfig(FrozenModel):
    """The flag, the choice of its cutoff, and the random seed."""

    flag: Annotated[Flag | None, _ParseFlag] = None
    sensitivity: Annotated[float, Field(gt=0, le=1)] | None = None
    cutoff: float | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @classmethod
    def get_inherited_settings(cls, model: Model) -> dict[str, Any]:
        """Return the settings with which this method repeats the training of `model`."""
        return dict(model.provenance.settings) if model.provenance.is_trained else {}

    @property
    def has_flag(self) -> bool:
        """Whether the trained model will have a flag."""
        return self.flag is not None

    @property
    def cohort_requirements(self) -> CohortRequirements:
        """What `prepare_cohort` must know of these settings."""
        return CohortRequirements(flag=self.flag)

    @model_validator(mode="after")
    def _check_flag_settings(self) -> Self:
        if self.sensitivity is not None and self.cutoff is not None:
            raise ValueError("give a sensitivity or a cutoff, not both")
        if (self.sensitivity is not None or self.cutoff is not None) and not self.has_flag:
            raise ValueError("a sensitivity or a cutoff needs a flag, such as '>20'")
        return self


class CardConfig(TrainingConfig):
    """The controls of every card. A setting that is None, or "auto", is chosen from the data."""

    n_rules: RuleCount = 5
    require: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    monotone: dict[str, Literal[1, -1]] = Field(default={})

    @property
    def cohort_requirements(self) -> CohortRequirements:
        return super().cohort_requirements._replace(required=self.require)

    @model_validator(mode="after")
    def _check_required_count(self) -> Self:
        required_count = len(set(self.require))
        if required_count > (self.n_rules or MAX_RULES):
            raise ValueError(
                f"require names {required_count} features, more than n_rules={self.n_rules}"
            )
        return self


class SearchConfig(CardConfig):
    """The settings of a card whose rules the beam search selects."""

    l2: Annotated[NonNegativeFloat | None, Auto] = None
    alternatives: Annotated[int, Field(ge=0, le=50, exclude=True)] = 0
    slopes: bool = True
    cuts: dict[str, Annotated[tuple[FiniteFloat, ...], Field(min_length=1)]] = Field(default={})

    @classmethod
    def get_inherited_settings(cls, model: Model) -> dict[str, Any]:
        return {"slopes": model.format >= FIRST_SLOPE_FORMAT} | super().get_inherited_settings(
            model
        )


class PocketScoreConfig(SearchConfig):
    """The settings of such a card with small integer points."""

    l2: Annotated[PositiveFloat | None, Auto] = None
    max_points: Annotated[int, Field(ge=1, le=100)] = 5
