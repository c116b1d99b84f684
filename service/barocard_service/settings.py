"""The service's environment variables, parsed and validated once."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from barocard_scoring.errors import BarocardError
from barocard_scoring.settings import CPU_COUNT

MIB = 2**20

logger = logging.getLogger("bentoml.barocard")  # BentoML configures its own loggers only


class ServiceSettings(BaseSettings):
    """Each field is read from the variable `BAROCARD_<FIELD>`."""

    model_config = SettingsConfigDict(env_prefix="BAROCARD_", env_ignore_empty=True, frozen=True)

    workers: PositiveInt = 1
    auth: Literal["keys", "proxy", "loopback"] = "keys"
    """Who authenticates clients when there is no API key."""
    api_keys: Annotated[str, Field(repr=False)] = ""
    api_keys_file: Path | None = None
    poll_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The default depends on whether the registry is remote."""
    cache_mb: PositiveInt = 256
    registry_cache: Path | None = None
    """A directory for a copy of the aliased models, to start from while the store is down."""
    registry_cache_hours: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 24
    prediction_log: str = ""
    """A directory or an s3:// URL. Without it, nothing is logged."""
    log_recipient: Annotated[str, Field(repr=False)] = ""
    log_buffer_mb: PositiveInt = 96
    decoders: PositiveInt = min(CPU_COUNT, 4)
    is_containerized: Annotated[bool, Field(validation_alias="BENTOML_CONTAINERIZED")] = False


def load_settings() -> ServiceSettings:
    """Read the environment. Raise `BarocardError` for the first invalid variable."""
    try:
        return ServiceSettings()
    except ValidationError as error:
        issue = error.errors()[0]
        variable = f"BAROCARD_{issue['loc'][0]}".upper()
        constraint = issue["msg"].partition("should be ")[2]
        if issue["type"].startswith("int_"):
            constraint = "a number above 0, without a fraction"
        elif issue["type"].startswith(("float_", "greater_than", "finite_")):
            constraint = "a number above 0"
        raise BarocardError(f"{variable} must be {constraint}, got {issue['input']!r}") from None
