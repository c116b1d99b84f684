"""One class for each kind of outcome, which says how its predictions are measured."""

from barocard_scoring.models.base import Model
from barocard_training.outcomes.base import Outcome
from barocard_training.outcomes.binary import BinaryOutcome
from barocard_training.outcomes.numeric import NumericOutcome
from barocard_training.outcomes.prognosis import OrdinalOutcome, PrognosticOutcome, SurvivalOutcome

OUTCOME_CLASSES: dict[str, type[Outcome]] = {
    "identity": NumericOutcome,
    "logistic": BinaryOutcome,
    "survival": SurvivalOutcome,
    "ordinal": OrdinalOutcome,
}


def get_outcome(model: Model) -> Outcome:
    """Return the outcome that `model` predicts."""
    return OUTCOME_CLASSES[model.link](model, model.flag)


def get_prognostic_outcome(model: Model) -> PrognosticOutcome:
    """Like `get_outcome`, for a model of a time to an event or of ordered classes."""
    outcome = get_outcome(model)
    assert isinstance(outcome, PrognosticOutcome)
    return outcome
