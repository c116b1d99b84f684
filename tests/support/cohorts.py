"""Build cohorts from separate features and target."""

from barocard_training.data.preparation import CohortRequirements, prepare_cohort
from barocard_training.data.target import BinaryTarget, NumericTarget
from barocard_training.data.training_input import TrainingInput


def make_cohort(X, y, groups=None, schema=None, *, two_classes=False, **requirements):
    kind = BinaryTarget() if two_classes else NumericTarget()
    training_input = TrainingInput.from_arrays(X, y, groups, schema)
    return prepare_cohort(training_input, CohortRequirements(kind, **requirements))
