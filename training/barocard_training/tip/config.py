"""The training settings of an image model, and its two architectures."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from barocard_scoring.images.types import DEFAULT_FIELD_OF_VIEW_MM
from barocard_scoring.models.base import Model
from barocard_scoring.models.image_model import Head
from barocard_scoring.schema.columns import Name
from barocard_training.config import TrainingConfig
from barocard_training.data.binning import Bins
from barocard_training.data.preparation import CohortRequirements


class ArchitectureConfig(NamedTuple):
    """The dimensions of a network, and the optimiser settings that suit them."""

    resnet_name: Literal["resnet18", "resnet50"]
    stage_count: int
    """How many of the ResNet's four stages are used."""
    image_size: int
    """The side of the ResNet's input, in pixels."""
    embedding_dim: int
    layer_count: int
    """Of the table encoder, and also of the interaction module."""
    head_count: int
    batch_size: int
    """For each process."""
    pretraining_learning_rate: float
    pretraining_epochs: int
    learning_rate: float
    epochs: int


ARCHITECTURES = {
    "compact": ArchitectureConfig(
        resnet_name="resnet18",
        stage_count=3,
        image_size=64,
        embedding_dim=128,
        layer_count=2,
        head_count=4,
        batch_size=32,
        pretraining_learning_rate=1e-3,
        pretraining_epochs=10,
        learning_rate=2e-3,
        epochs=60,
    ),
    "authors": ArchitectureConfig(
        resnet_name="resnet50",
        stage_count=4,
        image_size=128,
        embedding_dim=512,
        layer_count=4,
        head_count=8,
        batch_size=128,
        pretraining_learning_rate=3e-4,
        pretraining_epochs=500,
        learning_rate=1e-4,
        epochs=500,
    ),
}


class TipConfig(TrainingConfig):
    """The settings of `TIPRegressor`. The field names are keys of `provenance.settings`."""

    image: Name
    head: Head = "plr"
    form: Literal["faithful", "paper"] = "faithful"
    size: Literal["compact", "authors"] = "compact"
    n_rules: Annotated[int, Field(ge=1, le=100)] = 5
    bins: Bins | None = None
    """For PRS. None means "learned", or "tertile" in the paper's form."""
    pretrain: bool = True
    epochs: Annotated[int, Field(ge=1)] | None = None
    """The maximum for each stage."""
    field_of_view: Annotated[float, Field(ge=32, le=1024)] = DEFAULT_FIELD_OF_VIEW_MM
    weights: Annotated[str | None, Field(exclude=True)] = None
    """A directory, or "imagenet". It is not stored, since a path may be confidential."""
    review: Annotated[Path | None, Field(exclude=True)] = None
    """Where to write the page that shows the cohort's images. It is not stored either."""

    @classmethod
    def get_inherited_settings(cls, model: Model) -> dict[str, Any]:
        settings = super().get_inherited_settings(model)
        if model.provenance.chosen.get("start") == "imagenet":
            settings["weights"] = "imagenet"
        return settings

    @property
    def cohort_requirements(self) -> CohortRequirements:
        requirements = super().cohort_requirements
        return requirements._replace(image_column=self.image, keep_unlabeled=self.pretrain)
