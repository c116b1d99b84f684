"""The service's environment variables, parsed and validated once."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from barocard_scoring.settings import CPU_COUNT
from barocard_scoring.utils.environment import (
    EnvironmentSettings,
    PositiveCount,
    PositiveNumber,
    Secret,
)

MIB = 2**20

logger = logging.getLogger("bentoml.barocard")  # BentoML configures its own loggers only


class ServiceSettings(EnvironmentSettings):
    """Each field is read from the variable `BAROCARD_<FIELD>`."""

    workers: PositiveCount = 1
    auth: Literal["keys", "proxy", "loopback"] = "keys"
    """Who authenticates clients when there is no API key."""
    api_keys: Secret = ""
    api_keys_file: Path | None = None
    poll_seconds: PositiveNumber | None = None
    """The default depends on whether the registry is remote."""
    cache_mb: PositiveCount = 256
    registry_cache: Path | None = None
    """A directory for a copy of the aliased models, to start from while the store is down."""
    registry_cache_hours: PositiveNumber = 24
    prediction_log: str = ""
    """A directory or an s3:// URL. Without it, nothing is logged."""
    log_recipient: Secret = ""
    log_fields: str = ""
    """Comma-separated fields that the log keeps although no model reads them."""
    log_buffer_mb: PositiveCount = 96
    fhir_max_age_days: Annotated[float, Field(gt=0, description="a number above 0, or inf")] = 365
    """How old an Observation may be, unless its feature states a limit."""
    decoders: PositiveCount = min(CPU_COUNT, 4)
    is_containerized: Annotated[bool, Field(alias="BENTOML_CONTAINERIZED")] = False
