"""The warning category of training."""


class TrainingWarning(UserWarning):
    """Training made a decision about the table that the user should review."""
