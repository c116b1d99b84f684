"""The one patient that all the resources of a Bundle must be about."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from barocard_scoring.dicomweb.types import PATIENT_ID_SYSTEM_VARIABLE
from barocard_scoring.utils.name_matching import casefold_text
from barocard_service.api.fhir.dates import parse_time_span
from barocard_service.api.fhir.linking import group_by_shared_keys
from barocard_service.api.fhir.resources import (
    Entry,
    Identifier,
    Patient,
    Reference,
    ResourceUrl,
    is_valid_reference,
    make_content_error,
    parse_resource_url,
)

# Other resources, such as a List or a Provenance, may have a subject that is not a patient.
_CLINICAL_TYPES = {"Observation", "Condition", "ImagingStudy"}
_RECORD_NUMBER_CODE = "MR"  # of HL7's table 0203
_RECORD_NUMBER_TEXTS = {"mrn", "medical record number"}


class Subject(NamedTuple):
    """The patient of a Bundle, with the Patient resource if there is one."""

    patient: Patient | None
    patient_path: str
    reference: str
    """The URL by which the Bundle refers to the patient, if it has one."""
    identifiers: tuple[Identifier, ...]
    """Only those in use today, since a retired one may now be another patient's."""

    def list_patient_ids(self, system: str) -> tuple[str, ...]:
        """List the values that may be compared with DICOM's PatientID, or raise `HTTPError`.

        They are from one system, since a number of another may equal someone else's PatientID.
        Without the operator's `system`, the Bundle must leave no choice.
        """
        if system:
            candidates = [item for item in self.identifiers if item.system == system]
        else:
            # A reference may repeat an identifier without its type.
            typed_systems = {item.system for item in self.identifiers if item.type}
            untyped = [item for item in self.identifiers if item.system not in typed_systems]
            candidates = list(filter(_is_record_number, self.identifiers)) or untyped

        values = tuple(dict.fromkeys(item.value for item in candidates))
        systems = {item.system for item in candidates}
        is_ambiguous = len(values) > 1 and (len(systems) > 1 or "" in systems)
        if is_ambiguous or (self.identifiers and not values):
            cause = (
                f"the patient has no current identifier in the PACS's system {system}"
                if system
                else "the Bundle does not show which identifier is the PACS's PatientID: give only "
                f"that one the type MR, or have the operator set {PATIENT_ID_SYSTEM_VARIABLE}"
            )
            raise make_content_error(cause, self.patient_path)
        return values


class _Mention(NamedTuple):
    """The names by which one Patient resource or one reference identifies a patient."""

    urls: list[ResourceUrl]
    identifiers: Sequence[Identifier]
    display: str = ""

    def list_keys(self) -> list[Hashable]:
        keys: list[Hashable] = [url.name for url in self.urls]
        keys += [(identifier.system, identifier.value) for identifier in self.identifiers]
        return [*keys, ("display", "", self.display)] if self.display else keys


def find_subject(entries: Sequence[Entry], today: date) -> Subject:
    """Return the Bundle's patient. Raise `HTTPError` unless it is certain that there is one."""
    patient_entries = [entry for entry in entries if entry.header.resource_type == "Patient"]
    patients = [entry.parse_as(Patient) for entry in patient_entries]
    references = _list_distinct_references(entries)
    _check_subject_types(references, entries)

    patient_mentions = list(map(_describe_patient, patient_entries, patients, strict=True))
    mentions = [_describe_reference(entry, reference) for entry, reference in references]
    named_mentions = [mention for mention in patient_mentions + mentions if mention.list_keys()]
    has_one_patient = (
        _are_copies(patient_entries, patients)
        and _refer_to_one_resource(mentions, patient_mentions)
        and _identify_one_patient(mentions, patient_mentions)
        # Two names that do not conflict, such as a URL and an identifier, may be two people.
        and len(group_by_shared_keys(named_mentions, _Mention.list_keys)) <= 1
    )
    if not has_one_patient:
        raise make_content_error(
            "the Bundle may be about more than one patient: its Patient and every subject must "
            "agree, and share a reference or an identifier"
        )

    if any(link.type == "replaced-by" for patient in patients for link in patient.link):
        cause = "the Patient was merged into another, which may have newer values: send that one"
        raise make_content_error(cause, patient_entries[0].path)

    urls = [reference.reference for _, reference in references]
    urls += [url for entry in patient_entries for url in (entry.full_url, entry.relative_url)]
    return Subject(
        patient=patients[0] if patients else None,
        patient_path=patient_entries[0].path if patients else "Bundle",
        reference=next(filter(is_valid_reference, urls), ""),
        identifiers=_list_current_identifiers(named_mentions, today),
    )


def _list_distinct_references(entries: Sequence[Entry]) -> list[tuple[Entry, Reference]]:
    """List each subject once for each server, with an entry that has it."""
    references = {
        (parse_resource_url(entry.full_url).base, reference): (entry, reference)
        for entry in entries
        for reference in _iter_subjects(entry)
    }
    return list(references.values())


def _iter_subjects(entry: Entry) -> Iterator[Reference]:
    header = entry.header
    if header.patient:
        yield header.patient
    subjects = header.subject if isinstance(header.subject, tuple) else [header.subject]
    for subject in filter(None, subjects):
        if header.resource_type in _CLINICAL_TYPES or "Patient/" in subject.reference:
            yield subject


def _check_subject_types(
    references: Sequence[tuple[Entry, Reference]], entries: Sequence[Entry]
) -> None:
    types_by_url = {
        entry.full_url: entry.header.resource_type for entry in entries if entry.full_url
    }
    for entry, reference in references:
        # Such a reference is local to its resource, so two equal ones may name different patients.
        if reference.reference.startswith("#"):
            cause = "a subject is a contained resource: send the Patient as an entry of the Bundle"
            raise make_content_error(cause, entry.path)

        url_type = parse_resource_url(reference.reference).resource_type
        types = {url_type, reference.type.rpartition("/")[2], types_by_url.get(reference.reference)}
        if not types <= {"Patient", "", None}:
            cause = "a subject is not a Patient: a Group, a Device or a Location cannot be scored"
            raise make_content_error(cause, entry.path)


def _describe_patient(entry: Entry, patient: Patient) -> _Mention:
    urls = [parse_resource_url(url) for url in (entry.full_url, entry.relative_url) if url]
    return _Mention(urls, [identifier for identifier in patient.identifier if identifier.value])


def _describe_reference(entry: Entry, reference: Reference) -> _Mention:
    urls = []
    if reference.reference:
        url = parse_resource_url(reference.reference)
        # A relative reference is to the server of the resource that holds it.
        urls.append(url._replace(base=url.base or parse_resource_url(entry.full_url).base))
    identifier = reference.identifier
    identifiers = [identifier] if identifier and identifier.value else []
    return _Mention(urls, identifiers, casefold_text(reference.display))


def _are_copies(entries: Sequence[Entry], patients: Sequence[Patient]) -> bool:
    """Several searches may each include the Patient, with other metadata."""
    return all(
        entry.fields == entries[0].fields
        or (entry.header.id == entries[0].header.id != "" and patient == patients[0])
        for entry, patient in zip(entries, patients, strict=True)
    )


def _refer_to_one_resource(mentions: Sequence[_Mention], patients: Sequence[_Mention]) -> bool:
    """Compare URLs. Those of `patients` are known to be synonyms."""
    urls = [url for mention in mentions for url in mention.urls]
    patient_urls = [url for mention in patients for url in mention.urls]
    if len({url.base for url in urls + patient_urls} - {""}) > 1:
        return False
    names, patient_names = {url.name for url in urls}, {url.name for url in patient_urls}
    return names <= patient_names if patient_names else len(names) <= 1


def _identify_one_patient(mentions: Sequence[_Mention], patients: Sequence[_Mention]) -> bool:
    """Compare identifiers within each system. A Patient may have several in one system."""
    values_by_system = defaultdict[str, set[str]](set)
    for patient in patients:
        for identifier in patient.identifiers:
            values_by_system[identifier.system].add(identifier.value)

    return all(
        identifier.value in values_by_system.setdefault(identifier.system, {identifier.value})
        for mention in mentions
        for identifier in mention.identifiers
    )


def _is_record_number(identifier: Identifier) -> bool:
    concept = identifier.type
    return concept is not None and (
        _RECORD_NUMBER_CODE in concept.codes or casefold_text(concept.text) in _RECORD_NUMBER_TEXTS
    )


def _list_current_identifiers(mentions: Sequence[_Mention], today: date) -> tuple[Identifier, ...]:
    identifiers = dict.fromkeys(item for mention in mentions for item in mention.identifiers)
    retired_keys = {
        (identifier.system, identifier.value)
        for identifier in identifiers
        if identifier.use == "old"
        or parse_time_span(identifier.period.end, "Bundle").end.date() < today
    }
    return tuple(
        identifier
        for identifier in identifiers
        if identifier.value.strip() and (identifier.system, identifier.value) not in retired_keys
    )
