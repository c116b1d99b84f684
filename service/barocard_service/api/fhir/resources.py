"""The elements of FHIR R4 resources that a request is read from. Other elements are ignored."""

import re
from typing import Any, NamedTuple

import msgspec

from barocard_service.asgi.responses import HTTPError

UCUM_SYSTEM = "http://unitsofmeasure.org"

_BIRTH_SEX_URL = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-birthsex"
# From the least certain to the most certain.
_VERIFICATION_STATUSES = (
    "entered-in-error",
    "refuted",
    "differential",
    "unconfirmed",
    "provisional",
    "confirmed",
)
_REFERENCE_PATTERN = re.compile(r"[!-~]{1,1024}")
_RESOURCE_URL = re.compile(r"(?P<base>.*/)?(?P<name>(?P<type>[A-Z][A-Za-z]+)/[^/]+)")


class Element(msgspec.Struct, rename="camel", frozen=True):
    """The base of all elements. Field names are camelCase in JSON."""


class Coding(Element, frozen=True):
    """A code in a terminology system."""

    system: str = ""
    code: str = ""
    display: str = ""


class CodeableConcept(Element, frozen=True):
    """A concept, as codings and as text."""

    coding: tuple[Coding, ...] = ()
    text: str = ""

    @property
    def codes(self) -> set[str]:
        """The codes, without their systems."""
        return {coding.code for coding in self.coding}


class Period(Element, frozen=True):
    """A time interval. Both ends are FHIR dateTime values."""

    start: str = ""
    end: str = ""


class Timing(Element, frozen=True):
    """The times of an event that may repeat. Its schedule is not read."""

    event: tuple[str, ...] = ()


class Identifier(Element, frozen=True):
    """A value that is unique within a system."""

    system: str = ""
    value: str = ""
    use: str = ""
    type: CodeableConcept | None = None
    period: Period = Period()


class Reference(Element, frozen=True):
    """A reference to a resource: by URL, by identifier, or only by a text for people."""

    reference: str = ""
    type: str = ""
    identifier: Identifier | None = None
    display: str = ""


class Extension(Element, frozen=True):
    """An extension. Only a code is read as its value."""

    url: str = ""
    value_code: str = ""


class Quantity(Element, frozen=True):
    """A measured amount with its unit."""

    value: float | None = None
    comparator: str = ""
    unit: str = ""
    system: str = ""
    code: str = ""


class Measurement(Element, frozen=True):
    """What an Observation and each of its components have."""

    code: CodeableConcept = CodeableConcept()
    value_quantity: Quantity | None = None
    value_integer: int | None = None
    value_codeable_concept: CodeableConcept | None = None
    value_string: str | None = None
    value_boolean: bool | None = None
    data_absent_reason: CodeableConcept | None = None
    modifier_extension: tuple[Extension, ...] = ()


class Meta(Element, frozen=True):
    """What orders the versions of a resource."""

    version_id: str = ""
    last_updated: str = ""


class Resource(Element, frozen=True):
    """A resource of any type, of which only the identity and the patient are read."""

    resource_type: str
    id: str = ""
    meta: Meta = Meta()
    subject: Reference | tuple[Reference, ...] | None = None
    patient: Reference | None = None


class Observation(Measurement, frozen=True):
    """An Observation: a measurement with its status, times and components."""

    identifier: tuple[Identifier, ...] = ()
    status: str = ""
    focus: tuple[Reference, ...] = ()
    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = Period()
    effective_timing: Timing = Timing()
    issued: str = ""
    component: tuple[Measurement, ...] = ()

    @property
    def effective_time(self) -> str:
        """When it was measured, or an empty string."""
        return (
            self.effective_date_time
            or self.effective_instant
            or self.effective_period.end
            or self.effective_period.start
            or max(self.effective_timing.event, default="")
        )


class Condition(Element, frozen=True):
    """A diagnosis or problem, with its status and dates."""

    identifier: tuple[Identifier, ...] = ()
    code: CodeableConcept = CodeableConcept()
    clinical_status: CodeableConcept = CodeableConcept()
    verification_status: CodeableConcept | None = None
    onset_date_time: str = ""
    onset_period: Period = Period()
    recorded_date: str = ""
    abatement_date_time: str = ""
    abatement_period: Period = Period()
    modifier_extension: tuple[Extension, ...] = ()

    @property
    def status(self) -> str:
        """FHIR's own code among those of `verification_status`, or else `unknown`."""
        if self.verification_status is None:
            return "confirmed"
        codes = self.verification_status.codes | {self.verification_status.text.lower()}
        return next((status for status in _VERIFICATION_STATUSES if status in codes), "unknown")

    @property
    def effective_time(self) -> str:
        """When it began or else was recorded, or an empty string."""
        return self.onset_date_time or self.onset_period.start or self.recorded_date


class PatientLink(Element, frozen=True):
    """How another Patient resource of the same person relates to this one."""

    type: str = ""


class Patient(Element, frozen=True):
    """The identifiers, gender and birth date of a Patient."""

    identifier: tuple[Identifier, ...] = ()
    link: tuple[PatientLink, ...] = ()
    gender: str = ""
    birth_date: str = ""
    extension: tuple[Extension, ...] = ()

    @property
    def birth_sex(self) -> str:
        """F or M from US Core's extension, or an empty string."""
        codes = (item.value_code for item in self.extension if item.url == _BIRTH_SEX_URL)
        return next((code for code in codes if code in ("F", "M")), "")


class ImagingSeries(Element, frozen=True):
    """One series of an ImagingStudy."""

    number: int | None = None


class ImagingStudy(Element, frozen=True):
    """The status, date, identifiers and series of an ImagingStudy."""

    status: str = ""
    effective_time: str = msgspec.field(default="", name="started")
    identifier: tuple[Identifier, ...] = ()
    series: tuple[ImagingSeries, ...] = ()


class ResourceUrl(NamedTuple):
    """A URL without its version."""

    base: str
    """The server's, or an empty string."""
    name: str
    """`TYPE/ID`, or the whole URL if it has another form, such as a URN."""
    resource_type: str = ""


class Entry(NamedTuple):
    """One resource of a Bundle."""

    path: str
    """Its FHIRPath, which errors name."""
    full_url: str
    header: Resource
    fields: dict[str, Any]

    @property
    def relative_url(self) -> str:
        """`TYPE/ID`, or an empty string if the resource has no id."""
        return self.header.id and f"{self.header.resource_type}/{self.header.id}"

    def parse_as[T](self, resource_class: type[T]) -> T:
        """Convert the resource to `resource_class`, or raise `HTTPError` with status 422."""
        return convert_element(self.fields, resource_class, self.path)

    def build_reference(self) -> dict[str, str]:
        """Return a Reference to this resource. Without a URL, it gives the path in the request."""
        urls = filter(is_valid_reference, [self.full_url, self.relative_url])
        url = next(urls, None)
        return {"reference": url} if url else {"display": self.path}


def parse_resource_url(url: str) -> ResourceUrl:
    """Split an absolute, relative or versioned URL."""
    url = url.partition("/_history/")[0]
    if is_valid_reference(url) and (match := _RESOURCE_URL.fullmatch(url)):
        return ResourceUrl(match["base"] or "", match["name"], match["type"])
    return ResourceUrl("", url)


def is_valid_reference(url: str) -> bool:
    """Return whether `url` has 1 to 1,024 printable ASCII characters and no space."""
    return _REFERENCE_PATTERN.fullmatch(url) is not None


def make_content_error(cause: str, path: str = "Bundle") -> HTTPError:
    """Return the 422 for the element at the FHIRPath `path`."""
    return HTTPError(422, cause, [{"cause": cause, "expression": path}])


def convert_element[T](fields: object, element_class: type[T], path: str) -> T:
    """Convert the JSON at `path` to `element_class`, or raise `HTTPError` with status 422."""
    try:
        return msgspec.convert(fields, element_class)
    except msgspec.ValidationError as error:  # its text has types and a path, and no value
        raise make_content_error(f"{path} is not valid FHIR: {error}", path) from None
