"""Report the decisions that training makes about a table."""

import warnings

from barocard_training.errors import TrainingWarning


def warn_training(message: str) -> None:
    """Issue a `TrainingWarning`, which the command line prints to standard error."""
    warnings.warn(message, TrainingWarning, stacklevel=2)
