"""The training settings of an image model, and its architectures."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from barocard_scoring.errors import ModelError
from barocard_scoring.images.types import DEFAULT_FIELD_OF_VIEW_MM
from barocard_scoring.models.base import Model
from barocard_scoring.models.flag import Flag
from barocard_scoring.models.image_model import Head
from barocard_scoring.schema.columns import Name
from barocard_training.classification import SECOND_CLASS_FLAG, ClassifierConfig
from barocard_training.config import Auto, TrainingConfig
from barocard_training.data.binning import Bins
from barocard_training.data.cohort import Cohort
from barocard_training.data.folds import FOLD_COUNT
from barocard_training.data.preparation import CohortRequirements

MAX_SMALL_PATIENT_COUNT = 500
MIN_SMALL_PATIENT_COUNT = 2 * FOLD_COUNT

Size = Literal["small", "compact", "authors"]


class ArchitectureConfig(NamedTuple):
    """The dimensions of a network, and the optimizer settings that suit them."""

    backbone: Literal["convnet", "resnet18", "resnet50"]
    stage_count: int
    """How many of the backbone's four stages are used."""
    image_size: int
    """The side of the backbone's input, in pixels."""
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
    min_step_count: int = 0
    """Fine-tuning has more epochs if it would otherwise have fewer steps."""
    member_count: int = 1
    """1, or one network for each fold of the patients."""
    field_of_view_mm: float = DEFAULT_FIELD_OF_VIEW_MM


ARCHITECTURES = {
    "small": ArchitectureConfig(
        backbone="convnet",
        stage_count=4,
        image_size=32,
        embedding_dim=32,
        layer_count=1,
        head_count=2,
        batch_size=32,
        pretraining_learning_rate=1e-3,
        pretraining_epochs=10,
        learning_rate=4e-3,
        epochs=40,
        min_step_count=200,
        member_count=FOLD_COUNT,
        field_of_view_mm=160,
    ),
    "compact": ArchitectureConfig(
        backbone="resnet18",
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
        backbone="resnet50",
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
    """The settings of an image model. The field names are keys of `provenance.settings`."""

    image: Name
    head: Head = "plr"
    form: Literal["faithful", "paper"] = "faithful"
    size: Annotated[Size | None, Auto] = None
    """None leaves it to `choose_size`."""
    link: Literal["identity", "logistic"] | None = None
    """None means logistic for a target of two classes."""
    positive: str | None = None
    """For the logistic link: the class that has the condition."""
    n_rules: Annotated[int, Field(ge=1, le=100)] = 5
    bins: Bins | None = None
    """For PRS. None means "learned", or "tertile" in the paper's form."""
    pretrain: bool = True
    epochs: Annotated[int, Field(ge=1)] | None = None
    """The maximum for each stage."""
    field_of_view: Annotated[float, Field(ge=32, le=1024)] | None = None
    """None means that of the architecture."""
    weights: Annotated[str | None, Field(exclude=True)] = None
    """A directory, or "imagenet". It is not stored, since a path may be confidential."""
    review: Annotated[Path | None, Field(exclude=True)] = None
    """Where to write the page that shows the cohort's images. It is not stored either."""

    @classmethod
    def get_inherited_settings(cls, model: Model) -> dict[str, Any]:
        settings = super().get_inherited_settings(model) | {"link": model.link}
        if model.provenance.chosen.get("start") == "imagenet":
            settings["weights"] = "imagenet"
        return settings

    @property
    def has_flag(self) -> bool:
        """Until the target decides the link, the model may be a risk score, which has a flag."""
        return self.flag is not None or self.link != "identity"

    @property
    def condition(self) -> Flag | None:
        """The condition that the model flags, which the logistic link learns."""
        return self.flag or (SECOND_CLASS_FLAG if self.link == "logistic" else None)

    @property
    def cohort_requirements(self) -> CohortRequirements:
        requirements = super().cohort_requirements
        if self.link == "logistic":
            requirements = ClassifierConfig(
                flag=self.flag, positive=self.positive
            ).cohort_requirements
        return requirements._replace(image_column=self.image, keep_unlabeled=self.pretrain)

    def choose_size(self, cohort: Cohort, is_short_axis: bool) -> Size:
        """Return `size`, or else "small" for the kind of cohort on which it was measured."""
        patient_count = cohort.count_groups(~np.isnan(cohort.y))
        is_small = (
            self.link == "logistic"
            and is_short_axis
            and MIN_SMALL_PATIENT_COUNT <= patient_count < MAX_SMALL_PATIENT_COUNT
            and self._allows_ensemble(cohort)
            and not self.weights
        )
        return self.size or ("small" if is_small else "compact")

    def get_architecture(self, size: Size, cohort: Cohort) -> ArchitectureConfig:
        """Return the architecture `size`, with one member if this head allows no ensemble."""
        architecture = ARCHITECTURES[size]
        if self.weights and architecture.backbone == "convnet":
            raise ModelError(f"`weights` are those of a ResNet, which `size` {size} does not have")
        if self._allows_ensemble(cohort):
            return architecture
        return architecture._replace(member_count=1)

    def _allows_ensemble(self, cohort: Cohort) -> bool:
        """Members share their inputs, so bins or features that the target chose would leak it."""
        selects_inputs = self.head == "prs" or (self.head, self.form) == ("plr", "paper")
        return not (selects_inputs and cohort.features)
