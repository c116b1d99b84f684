"""The settings of a RegScore card. Field names are stored in the card's provenance."""

from typing import Any, Literal, Self

from pydantic import PositiveFloat, model_validator

from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_training.config import SearchConfig
from barocard_training.data.binning import Bins

LossName = Literal["squared", "huber"]


class RegScoreConfig(SearchConfig):
    """The settings of `RegScore`."""

    solver: Literal["beam", "exact"] = "beam"
    time_limit: PositiveFloat = 60.0
    bins: Bins = "learned"
    loss: LossName = "squared"
    step: PositiveFloat | None = None

    @classmethod
    def get_inherited_settings(cls, model: Model) -> dict[str, Any]:
        settings = super().get_inherited_settings(model)
        if isinstance(model, Card) and not model.provenance.is_trained:
            settings["n_rules"] = max(1, len(model.rules))
        if "loss" in settings:  # a card of format 1 may store None
            settings["loss"] = settings["loss"] or "squared"
        return settings

    @model_validator(mode="before")
    @classmethod
    def _imply_steps(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The paper's bins and the exact solver have no slopes."""
        is_default = fields.get("bins", "learned") == "learned" and fields.get("solver") != "exact"
        return fields if is_default else fields | {"slopes": False}

    @model_validator(mode="after")
    def _check_loss(self) -> Self:
        if self.solver == "exact" and self.loss == "huber":
            raise ValueError("solver='exact' needs loss='squared', got 'huber'")
        return self
