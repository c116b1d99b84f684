"""One class for each kind of outcome, which says how its predictions are measured."""

from barocard_scoring.models.base import Model
from barocard_training.outcomes.base import Outcome
from barocard_training.outcomes.binary import BinaryOutcome
from barocard_training.outcomes.numeric import NumericOutcome

OUTCOME_CLASSES: dict[str, type[Outcome]] = {"identity": NumericOutcome, "logistic": BinaryOutcome}


def get_outcome(model: Model) -> Outcome:
    """Return the outcome that `model` predicts."""
    return OUTCOME_CLASSES[model.link](model, model.flag)
