"""Flatten a Bundle and the Bundles in it, and confirm that none is a part of a longer result."""

from typing import Any, NamedTuple

from barocard_service.api.fhir.resources import (
    Element,
    Entry,
    Resource,
    convert_element,
    make_content_error,
)
from barocard_service.asgi.responses import HTTPError

MAX_ENTRIES = 20_000
MAX_DEPTH = 8

_PAGING_RELATIONS = {"next", "previous", "prev"}
# The codes of FHIR's IssueType by which a server says that it left matches out.
_INCOMPLETE_ISSUE_CODES = {"incomplete", "too-costly", "suppressed"}
_INCOMPLETE_NOTE = "The record system reported that its results may be incomplete."


class _Link(Element, frozen=True):
    relation: str = ""


class _Search(Element, frozen=True):
    mode: str = "match"


class _Request(Element, frozen=True):
    method: str = ""


class _Response(Element, frozen=True):
    status: str = "200"
    outcome: dict[str, Any] | None = None


class _BundleEntry(Element, frozen=True):
    full_url: str = ""
    resource: dict[str, Any] | None = None
    search: _Search = _Search()
    request: _Request = _Request()
    response: _Response = _Response()


class _Bundle(Element, frozen=True):
    type: str = ""
    total: int = 0
    link: tuple[_Link, ...] = ()
    entry: tuple[_BundleEntry, ...] = ()


class _Issue(Element, frozen=True):
    severity: str = ""
    code: str = ""


class _OperationOutcome(Element, frozen=True):
    issue: tuple[_Issue, ...] = ()


class FlatBundle(NamedTuple):
    """The resources of a Bundle at any depth, and notes for the response."""

    entries: list[Entry]
    notes: list[str]


def flatten_bundle(document: object) -> FlatBundle:
    """Return the resources in `document`. Raise `HTTPError` if it is invalid or incomplete."""
    if type(document) is not dict or document.get("resourceType") != "Bundle":
        raise HTTPError(422, "the body must be a FHIR R4 Bundle")
    entries: list[Entry] = []
    _add_entries(document, "Bundle", entries, depth=1)

    outcomes = [entry for entry in entries if entry.header.resource_type == "OperationOutcome"]
    is_incomplete = [_check_outcome(outcome) for outcome in outcomes]
    return FlatBundle(entries, [_INCOMPLETE_NOTE] if any(is_incomplete) else [])


def _add_entries(fields: object, path: str, entries: list[Entry], depth: int) -> None:
    bundle = convert_element(fields, _Bundle, path)
    if len(entries) + len(bundle.entry) > MAX_ENTRIES or depth > MAX_DEPTH:
        raise HTTPError(
            413, f"a Bundle may have at most {MAX_ENTRIES:,} entries, and {MAX_DEPTH} levels"
        )
    _check_complete(bundle, path)

    for index, entry in enumerate(bundle.entry):
        if outcome := entry.response.outcome:
            entries.append(_parse_entry(outcome, f"{path}.entry[{index}].response.outcome"))
        if entry.resource is not None:
            entry_path = f"{path}.entry[{index}].resource"
            entries.append(_parse_entry(entry.resource, entry_path, entry.full_url))
            if entry.resource["resourceType"] == "Bundle":
                _add_entries(entry.resource, entry_path, entries, depth + 1)


def _parse_entry(fields: dict[str, Any], path: str, full_url: str = "") -> Entry:
    return Entry(path, full_url, convert_element(fields, Resource, path), fields)


def _check_complete(bundle: _Bundle, path: str) -> None:
    # A superseded version keeps its status, although a later one deletes it.
    if bundle.type == "history" or any(entry.request.method == "DELETE" for entry in bundle.entry):
        raise make_content_error(
            "the Bundle may hold superseded versions: send the current resources, with no DELETE "
            "and in a Bundle whose type is not history",
            path,
        )

    is_page = any(link.relation.lower() in _PAGING_RELATIONS for link in bundle.link)
    if is_page or bundle.total > sum(map(_is_match, bundle.entry)):
        raise make_content_error(
            "the Bundle is one page of a search, so a newer value may be on another: send the "
            "entries of all pages in one Bundle, without the paging links",
            path,
        )

    for index, entry in enumerate(bundle.entry):
        if not entry.response.status.startswith("2"):
            raise make_content_error(
                "a request of the batch failed, so the Bundle is incomplete: repeat that request",
                f"{path}.entry[{index}].response",
            )


def _is_match(entry: _BundleEntry) -> bool:
    """Return whether `entry` counts toward a search's `total`."""
    if entry.resource is None or entry.search.mode != "match":
        return False
    return entry.resource.get("resourceType") != "OperationOutcome"


def _check_outcome(entry: Entry) -> bool:
    """Raise for a failure. Return whether results may be missing, which some servers always say."""
    issues = entry.parse_as(_OperationOutcome).issue
    if any(issue.severity in ("error", "fatal") and issue.code != "incomplete" for issue in issues):
        cause = "the Bundle has an OperationOutcome with an error, so it is incomplete"
        raise make_content_error(cause, entry.path)
    return any(issue.code in _INCOMPLETE_ISSUE_CODES for issue in issues)
