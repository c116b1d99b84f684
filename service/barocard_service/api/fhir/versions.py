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
    return [
        version
        for group in group_by_shared_keys(versions, list_keys)
        for version in (_select_latest_versions(group) if len(group) > 1 else group)
        if version.resource.status not in _RETRACTED_STATUSES
    ]


def _list_identity_keys(version: Version[Any], has_several_servers: bool) -> list[Hashable]:
    """List the keys of a resource. Entries that share one are versions of the same resource."""
    entry, resource, _ = version
    full_url = parse_resource_url(entry.full_url)
    server = full_url.base if has_several_servers else ""
    keys: list[Hashable] = [(server, url) for url in (full_url.name, entry.relative_url) if url]

    # The members of a panel may share an identifier, such as an accession number.
    code_hash = None if isinstance(resource, ImagingStudy) else hash(resource.code)
    identifiers = [
        (item.system, item.value, code_hash) for item in resource.identifier if item.value
    ]
    keys += [(identifier, resource.effective_time) for identifier in identifiers]
    # A URN may be generated for each entry, so only a server's id shows that two resources differ.
    if entry.relative_url or full_url.resource_type:
        return keys
    if identifiers or isinstance(resource, ImagingStudy):
        return [*keys, *identifiers]
    if isinstance(resource, Condition):
        return [*keys, (code_hash, resource.effective_time)]
    return [*keys, replace(resource, status="", issued="")]


def _select_latest_versions[R: ClinicalResource](versions: list[Version[R]]) -> list[Version[R]]:
    def select_by_time(get_time: Callable[[Version[Any]], str]) -> list[Version[R]]:
        spans = [parse_time_span(get_time(version), version.entry.path) for version in versions]
        return select_latest(versions, spans)

    def select_by_rank(get_rank: Callable[[Version[R]], int]) -> list[Version[R]]:
        highest_rank = max(map(get_rank, versions))
        return [version for version in versions if get_rank(version) == highest_rank]

    # `meta` describes the history of one id.
    if len({version.entry.header.id for version in versions}) == 1:
        versions = select_by_time(lambda version: version.entry.header.meta.last_updated)
        if all(_is_counter(version.entry.header.meta.version_id) for version in versions):
            versions = select_by_rank(lambda version: int(version.entry.header.meta.version_id))
    versions = select_by_rank(
        lambda version: _STATUS_RANKS.get(version.resource.status, _DEFAULT_STATUS_RANK)
    )
    versions = select_by_time(lambda version: getattr(version.resource, "issued", ""))
    distinct = {version.resource: version for version in versions}.values()
    return [version._replace(is_ambiguous=len(distinct) > 1) for version in distinct]


def _is_counter(version_id: str) -> bool:
    return version_id.isdecimal() and len(version_id) <= _MAX_VERSION_ID_LENGTH
