"""Find the current version of each resource that a Bundle holds more than once."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from barocard_service.api.fhir.dates import parse_time_span, select_latest
from barocard_service.api.fhir.linking import group_by_shared_keys
from barocard_service.api.fhir.resources import (
    Condition,
    Entry,
    ImagingStudy,
    Observation,
    parse_resource_url,
)

# Where metadata does not order two versions, the one that is further in its life cycle is later.
_STATUS_RANKS = {
    "registered": 0,
    "preliminary": 1,
    "unknown": 1,
    "provisional": 1,
    "unconfirmed": 1,
    "differential": 1,
    "amended": 3,
    "corrected": 3,
    "cancelled": 4,
    "refuted": 4,
    "entered-in-error": 4,
}
_DEFAULT_STATUS_RANK = 2  # of final, confirmed and available
_RETRACTED_STATUSES = {"cancelled", "refuted", "entered-in-error"}
_MAX_VERSION_ID_LENGTH = 64

type ClinicalResource = Observation | Condition | ImagingStudy


class Version[R: ClinicalResource](NamedTuple):
    """A resource, and the entry that it was parsed from."""

    entry: Entry
    resource: R
    is_ambiguous: bool = False
    """Whether the Bundle has a different version that may be the current one."""


def resolve_versions[R: ClinicalResource](
    entries: Sequence[Entry], resource_class: type[R]
) -> list[Version[R]]:
    """Return the current version of each `resource_class` in `entries`, unless it is retracted."""
    versions = [
        Version(entry, entry.parse_as(resource_class))
        for entry in entries
        if entry.header.resource_type == resource_class.__name__
    ]
    bases = {parse_resource_url(version.entry.full_url).base for version in versions} - {""}
    list_keys = partial(_list_identity_keys, has_several_servers=len(bases) > 1)

    current_versions: list[Version[R]] = []
    for group in group_by_shared_keys(versions, list_keys):
        latest = _select_latest_versions(group) if len(group) > 1 else group
        distinct = {version.resource: version for version in latest}.values()
        current_versions += [
            version._replace(is_ambiguous=len(distinct) > 1)
            for version in distinct
            if version.resource.status not in _RETRACTED_STATUSES
        ]
    return current_versions


def _list_identity_keys(version: Version[Any], has_several_servers: bool) -> list[Hashable]:
    """List what identifies a resource: its URLs, or else its identifiers, or else its content."""
    entry, resource, _ = version
    full_url = parse_resource_url(entry.full_url)
    server = full_url.base if has_several_servers else ""
    if urls := {full_url.name, entry.relative_url} - {""}:
        return [(server, url) for url in urls]

    # The members of a panel may share an identifier, such as an accession number.
    code_hash = None if isinstance(resource, ImagingStudy) else hash(resource.code)
    if identifiers := [identifier for identifier in resource.identifier if identifier.value]:
        return [(identifier.system, identifier.value, code_hash) for identifier in identifiers]
    if isinstance(resource, Observation):
        return [replace(resource, status="", issued="")]
    if isinstance(resource, Condition):
        return [(code_hash, resource.onset_time)]
    return []


def _select_latest_versions[R: ClinicalResource](versions: list[Version[R]]) -> list[Version[R]]:
    def select_by_time(get_time: Callable[[Version[Any]], str]) -> list[Version[R]]:
        spans = [parse_time_span(get_time(version), version.entry.path) for version in versions]
        return select_latest(versions, spans)

    def select_by_rank(get_rank: Callable[[Version[R]], int]) -> list[Version[R]]:
        highest_rank = max(map(get_rank, versions))
        return [version for version in versions if get_rank(version) == highest_rank]

    versions = select_by_time(lambda version: version.entry.header.meta.last_updated)
    if all(_is_counter(version.entry.header.meta.version_id) for version in versions):
        versions = select_by_rank(lambda version: int(version.entry.header.meta.version_id))
    versions = select_by_rank(
        lambda version: _STATUS_RANKS.get(version.resource.status, _DEFAULT_STATUS_RANK)
    )
    return select_by_time(lambda version: getattr(version.resource, "issued", ""))


def _is_counter(version_id: str) -> bool:
    return version_id.isdecimal() and len(version_id) <= _MAX_VERSION_ID_LENGTH
