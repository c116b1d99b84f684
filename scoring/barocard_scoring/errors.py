"""The errors that a user can fix. A message names the field and cause, never a patient value."""

import traceback
from pathlib import Path


class BarocardError(ValueError):
    """Base of the errors that the command line and the service report without a traceback."""

    def format_lines(self) -> list[str]:
        """Return the message as separate lines. A line break in a name does not start one."""
        return [str(self)]


class ModelError(BarocardError):
    """A model, a schema or a training setting is not valid."""


class TableError(BarocardError):
    """A table cannot be read, scored or trained on."""


class ImageError(BarocardError):
    """An image is rejected. The argument is a predicate of the image, such as "is blank"."""

    def __str__(self) -> str:
        return f"image {self.args[0]}"


class PacsError(BarocardError):
    """The PACS is unreachable, or its response is unusable. The message holds no UID."""


class PacsTimeoutError(PacsError):
    """The PACS is too slow."""


class TableWarning(UserWarning):
    """The user should know how a file was read, such as which of its sheets."""


def describe_crash(error: BaseException) -> str:
    """Return the type and location of an unexpected error. Its message may quote a value."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    locations = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames)]
    return f"{type(error).__name__} at {' in '.join(locations)}"


def describe_error(error: Exception) -> str:
    """Return a text that is safe to log: a `BarocardError`'s message, or else `describe_crash`."""
    return str(error) if isinstance(error, BarocardError) else describe_crash(error)
