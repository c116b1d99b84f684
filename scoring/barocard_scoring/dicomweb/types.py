"""The PACS's settings, and the values that pass between the client and the parsers."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import Field

from barocard_scoring.errors import BarocardError, ImageError, PacsError
from barocard_scoring.images.types import Preprocessing
from barocard_scoring.utils.environment import EnvironmentSettings, PositiveNumber, Secret

URL_VARIABLE = "BAROCARD_DICOMWEB_URL"
TOKEN_VARIABLE = "BAROCARD_DICOMWEB_TOKEN"
TOKEN_FILE_VARIABLE = "BAROCARD_DICOMWEB_TOKEN_FILE"
TIMEOUT_VARIABLE = "BAROCARD_DICOMWEB_TIMEOUT_SECONDS"
REQUIRE_PATIENT_VARIABLE = "BAROCARD_DICOMWEB_REQUIRE_PATIENT_ID"
PATIENT_ID_SYSTEM_VARIABLE = "BAROCARD_DICOMWEB_PATIENT_ID_SYSTEM"

DEFAULT_TIMEOUT_SECONDS = 20.0
STUDY_TIMEOUT_FACTOR = 6
MAX_UID_LENGTH = 64
PADDING = " \0"  # of DICOM text, which some servers keep in their JSON

# PS3.5 forbids leading zeros, but archives hold such UIDs.
_UID_PATTERN = re.compile(r"[0-9]+(?:\.[0-9]+)+")
_URL_SEGMENT_PATTERN = re.compile(r"[0-9A-Za-z][0-9A-Za-z.-]*")
_TOKEN_PATTERN = re.compile(r"(?:[A-Za-z]+ )?[!-~]+")


class StudyNotFoundError(ImageError):
    """The PACS has no study with the requested UID."""


class StudyQuery(NamedTuple):
    """Which images to retrieve."""

    study_uid: str
    preprocessing: Preprocessing | None = None
    """The model's. Without it, a single frame is a still image, and anything else a cine."""
    series_number: int | None = None
    patient_ids: tuple[str, ...] = ()
    """If there are any, one must be the images' PatientID."""


class SeriesListing(NamedTuple):
    """One match of the search for a study's series."""

    uid: str
    instance_count: int
    """0 if the PACS does not report it."""


class SeriesRetrieval(NamedTuple):
    """The selected instances of one series."""

    series_uid: str
    instance_uids: list[str]
    is_whole_series: bool


class InstanceSelection(NamedTuple):
    """The instances to retrieve next."""

    retrievals: list[SeriesRetrieval]
    needs_headers: bool = False
    """If true, these have incomplete metadata, and the selection must be repeated with them."""


class PacsConfig(EnvironmentSettings):
    """The one PACS that this process may contact."""

    base_url: Annotated[Secret, Field(alias=URL_VARIABLE)] = ""
    timeout_seconds: Annotated[
        PositiveNumber, Field(alias=TIMEOUT_VARIABLE, description="a number above 0")
    ] = DEFAULT_TIMEOUT_SECONDS
    """The longest wait for a connection, or for the next bytes of a response."""
    token: Annotated[Secret, Field(alias=TOKEN_VARIABLE)] = ""
    token_file: Annotated[Path | None, Field(alias=TOKEN_FILE_VARIABLE)] = None
    requires_patient_id: Annotated[
        bool, Field(alias=REQUIRE_PATIENT_VARIABLE, description="true or false")
    ] = True
    """Whether each request to the service must name its patient. A table need not."""
    patient_id_system: Annotated[str, Field(alias=PATIENT_ID_SYSTEM_VARIABLE)] = ""
    """The `system` of the FHIR identifiers that are this PACS's PatientID."""

    @property
    def study_timeout_seconds(self) -> float:
        """The timeout for all the requests of one study."""
        return STUDY_TIMEOUT_FACTOR * self.timeout_seconds

    def read_auth_headers(self) -> dict[str, str]:
        """Return the Authorization header. The file is read each time, since tokens expire."""
        try:
            token = self.token_file.read_text("latin-1") if self.token_file else self.token
        except OSError as error:
            raise PacsError(f"{TOKEN_FILE_VARIABLE} cannot be read: {error.strerror}") from None

        token = token.strip()
        if not token and not self.token_file:
            return {}
        if not _TOKEN_PATTERN.fullmatch(token):
            variable = TOKEN_FILE_VARIABLE if self.token_file else TOKEN_VARIABLE
            raise PacsError(f"{variable} must hold one token in ASCII, or a scheme and a token")
        return {"Authorization": token if " " in token else f"Bearer {token}"}


def load_pacs_config() -> PacsConfig | None:
    """Read the environment. Return None without a URL, and raise for an invalid variable."""
    config = PacsConfig.load()
    if not config.base_url:
        return None
    if not _is_base_url(config.base_url):  # the URL is not quoted, since it may hold a password
        raise BarocardError(
            f"{URL_VARIABLE} must be an http or https URL with no credentials, query or fragment"
        )
    config.read_auth_headers()
    return config.model_copy(update={"base_url": config.base_url.rstrip("/")})


def is_uid(text: object) -> bool:
    """Check the syntax of a DICOM UID, which also makes it safe as a segment of a URL."""
    return type(text) is str and len(text) <= MAX_UID_LENGTH and bool(_UID_PATTERN.fullmatch(text))


def is_url_segment(text: str) -> bool:
    """Check a series or instance UID from the PACS. Azure's may hold letters and hyphens."""
    return len(text) <= MAX_UID_LENGTH and bool(_URL_SEGMENT_PATTERN.fullmatch(text))


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    has_extras = "@" in parts.netloc or "?" in url or "#" in url
    return parts.scheme in ("http", "https") and has_address and not has_extras
