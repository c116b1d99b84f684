"""Load a model from a directory or a registry."""

from pathlib import Path

from barocard_registry.bundled import is_bundled_reference, load_bundled_model
from barocard_registry.errors import NotFoundError
from barocard_registry.registry import Registry
from barocard_scoring.models.base import MODEL_FILE
from barocard_scoring.models.loading import AnyModel, read_model


def load(model: str | Path, registry: Registry | str | Path | None = None) -> AnyModel:
    """Load a model from a directory or a registry.

    Parameters
    ----------
    model : str or Path
        A model directory or its `model.json`, or else `NAME`, `NAME@NUMBER` or `NAME@ALIAS`.
        A directory takes precedence over a `NAME`: use `NAME@production` to bypass it.
        `bundled:NAME` is a card that ships with barocard, whatever the registry.
    registry : Registry, str or Path, optional
        The registry, or its location. The default is that of `Registry`.

    Returns
    -------
    Card or ImageModel

    Raises
    ------
    BarocardError
        If the model does not exist, or is invalid.

    Examples
    --------
    >>> from barocard import load
    >>> load("mpap").origin
    'mpap@1'
    """
    if is_bundled_reference(model):
        return load_bundled_model(str(model))

    path = Path(model)
    is_json_file = path.suffix.lower() == ".json" and path.is_file()
    if isinstance(model, Path) or is_json_file or (path / MODEL_FILE).is_file():
        return read_model(path).with_origin(path.resolve().name)

    if not isinstance(registry, Registry):
        registry = Registry(registry)
    try:
        return registry.load(model)
    except NotFoundError as error:
        if "@" in model:
            raise
        raise NotFoundError(
            f"{model} is not a directory with a {MODEL_FILE}, and {error}"
        ) from None
