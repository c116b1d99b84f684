"""The entry point of image training. It imports torch only when it is called."""

from importlib.util import find_spec
from pathlib import Path

from barocard_scoring.errors import BarocardError
from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.data.cohort import Cohort
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.tip.config import TipConfig


def fit_images(
    training_input: TrainingInput, config: TipConfig, checkpoint_directory: Path | None
) -> tuple[ImageModel, Cohort]:
    """Train an image model, and return it with its cohort."""
    if not all(map(find_spec, ("torch", "timm", "onnxscript", "safetensors"))):
        raise BarocardError(
            "training an image model needs the extra 'tip'. In barocard's directory, run: "
            "pip install '.[tip]'"
        )
    from barocard_training.tip.pipeline import fit_image_model

    if config.link is None:
        has_classes = config.positive is not None or training_input.has_two_classes
        link = "logistic" if has_classes else "identity"
        config = config.model_copy(update={"link": link})
    cohort = prepare_cohort(training_input, config.cohort_requirements)
    column = ImageColumn(training_input.table, config.image)
    return fit_image_model(cohort, column, config, checkpoint_directory), cohort
