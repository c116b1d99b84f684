"""References to the cards that ship with barocard, such as `bundled:mpap`."""

from pathlib import Path

from barocard_registry.errors import NotFoundError
from barocard_scoring.models import bundled
from barocard_scoring.models.base import MODEL_FILE
from barocard_scoring.models.loading import AnyModel, read_model

BUNDLED_PREFIX = "bundled:"
BUNDLED_DIRECTORY = Path(bundled.__file__).parent


def is_bundled_reference(reference: object) -> bool:
    """Check whether `reference` is a string or path of the form `bundled:NAME`."""
    return str(reference).startswith(BUNDLED_PREFIX)


def list_bundled_names() -> list[str]:
    """List the bundled cards. Each is a model directory in BUNDLED_DIRECTORY."""
    return sorted(path.parent.name for path in BUNDLED_DIRECTORY.glob(f"*/{MODEL_FILE}"))


def load_bundled_model(reference: str) -> AnyModel:
    """Load `bundled:NAME`, or raise NotFoundError if no bundled card has that name."""
    name = reference.removeprefix(BUNDLED_PREFIX)
    names = list_bundled_names()
    if name not in names:
        choices = ", ".join(BUNDLED_PREFIX + choice for choice in names)
        raise NotFoundError(f"a bundled card must be one of {choices}, got {reference!r}")
    return read_model(BUNDLED_DIRECTORY / name).with_origin(reference)
