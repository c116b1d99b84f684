"""The settings of a RegScore card. Field names are stored in the card's provenance."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat, model_validator

from barocard_training.config import AlternativeCount, Auto, CardConfig
from barocard_training.data.binning import Bins

Loss = Literal["squared", "huber"]

# A format 1 card stores None for loss="auto".
_DefaultLoss = BeforeValidator(lambda value: "squared" if value in (None, "auto") else value)


class RegScoreConfig(CardConfig):
    """The settings of `RegScore`."""

    solver: Literal["beam", "exact"] = "beam"
    time_limit: PositiveFloat = 60.0
    bins: Bins = "learned"
    l2: Annotated[NonNegativeFloat | None, Auto] = None
    loss: Annotated[Loss, _DefaultLoss] = "squared"
    step: PositiveFloat | None = None
    alternatives: AlternativeCount = 0

    @model_validator(mode="after")
    def _check_loss(self) -> Self:
        if self.solver == "exact" and self.loss == "huber":
            raise ValueError("solver='exact' needs loss='squared', got 'huber'")
        return self
