"""Decode a Bundle of one patient's resources into one record."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.derivation import find_missing_names
from barocard_service.api.fhir.dates import ScoringTime, parse_time_span
from barocard_service.api.fhir.resources import ImagingStudy, make_content_error
from barocard_service.api.fhir.selection import InputSelector, MissingInput, SelectedInput
from barocard_service.api.fhir.subjects import Subject
from barocard_service.api.fhir.values import Cell
from barocard_service.api.json_parsing import parse_json
from barocard_service.asgi.responses import HTTPError

DICOM_UID_SYSTEM = "urn:dicom:uid"
IMAGE_INPUT_NAME = "image"


class BundleQuery(NamedTuple):
    """What to read from a Bundle."""

    features: Sequence[Feature]
    max_age_days: float
    """For a feature that does not state its own."""
    as_of: date | None = None
    """The day to score as of, or None for the present."""
    optional_features: Sequence[Feature] = ()
    """Each is added to the record if the Bundle has a valid value for it."""
    needs_study: bool = False


class StudyReference(NamedTuple):
    """The study that an ImagingStudy identifies, and any series that it selects."""

    study_uid: str
    series_number: int | None


class DecodedBundle(NamedTuple):
    """The record in a Bundle, with its patient and the resources that it was read from."""

    record: dict[str, Cell]
    subject: Subject
    study: StudyReference | None
    as_of: date
    input_references: list[dict[str, str]]
    input_dates: dict[str, str]
    """YYYY-MM-DD, YYYY-MM or YYYY, for each input whose resource has a date."""
    notes: list[str]
    is_final: bool


def decode_bundle(body: bytes | bytearray, query: BundleQuery) -> DecodedBundle:
    """Read one record, or raise `HTTPError` with every error in its values."""
    time = ScoringTime(query.as_of) if query.as_of else ScoringTime.read_clock()
    selector = InputSelector(parse_json(body), time, query.max_age_days)
    inputs_by_name = _select_inputs(selector, query.features)
    record = {name: selected.cell for name, selected in inputs_by_name.items()}

    for feature in query.optional_features:
        with suppress(HTTPError):
            if isinstance(selected := selector.select_input(feature), SelectedInput):
                record[feature.name] = selected.cell

    inputs = list(inputs_by_name.values())
    times = {name: selected.time for name, selected in inputs_by_name.items()}
    entries = {selected.entry.path: selected.entry for selected in inputs if selected.entry}
    notes = [*selector.notes, *(note for selected in inputs for note in selected.notes)]
    study_reference = None
    if query.needs_study:
        entry, study, _ = selector.select_study()
        study_reference = _read_study_reference(study, entry.path)
        entries[entry.path] = entry
        times.setdefault(IMAGE_INPUT_NAME, study.effective_time)
        if not study.effective_time:
            notes.append("the ImagingStudy has no date, and may be old")

    return DecodedBundle(
        record=record,
        subject=selector.subject,
        study=study_reference,
        as_of=time.as_of,
        input_references=[entry.build_reference() for entry in entries.values()],
        input_dates={name: text.partition("T")[0] for name, text in times.items() if text},
        notes=notes,
        is_final=all(selected.is_final for selected in inputs),
    )


def _select_inputs(
    selector: InputSelector, features: Sequence[Feature]
) -> dict[str, SelectedInput]:
    inputs: dict[str, SelectedInput] = {}
    causes_of_absence: dict[str, str] = {}
    errors: dict[str, Sequence[Mapping[str, object]]] = {}
    for feature in features:
        try:
            selected = selector.select_input(feature)
        except HTTPError as error:
            errors[feature.name] = error.errors
            continue
        if isinstance(selected, MissingInput):
            causes_of_absence[feature.name] = selected.cause
        else:
            inputs[feature.name] = selected

    for name in find_missing_names(features, inputs.keys() | errors.keys()):
        errors[name] = make_content_error(causes_of_absence[name]).errors
    if errors:
        issues = [issue for feature in features for issue in errors.get(feature.name, ())]
        raise HTTPError(422, "the Bundle was rejected", issues)

    derived_features = [feature for feature in features if feature.formula]
    outdated_names = {feature.name for feature in derived_features if _is_outdated(feature, inputs)}
    return {name: selected for name, selected in inputs.items() if name not in outdated_names}


def _is_outdated(feature: Feature, inputs: Mapping[str, SelectedInput]) -> bool:
    """Return whether a derived value, such as a BMI, can be computed from a newer measurement."""
    names = [feature.name, *feature.input_names]
    if not all(name in inputs and inputs[name].cell is not None for name in names):
        return False
    span, *input_spans = (parse_time_span(inputs[name].time, "Bundle") for name in names)
    return any(input_span.start > span.end for input_span in input_spans)


def _read_study_reference(study: ImagingStudy, path: str) -> StudyReference:
    """Return the study's UID. If it lists only one series, that is the choice."""
    uids = {
        identifier.value.removeprefix("urn:oid:")
        for identifier in study.identifier
        if identifier.system == DICOM_UID_SYSTEM
    }
    if len(uids) != 1:
        cause = f"the ImagingStudy needs one identifier with the system {DICOM_UID_SYSTEM}"
        raise make_content_error(cause, path)
    series_number = study.series[0].number if len(study.series) == 1 else None
    return StudyReference(uids.pop(), series_number)
