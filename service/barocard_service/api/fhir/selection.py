"""The one step that selects a feature's value from a Bundle.

In order: flatten, confirm that the Bundle is complete and of one patient, resolve versions and
retractions, apply the dates, and take the newest.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from math import inf
from typing import NamedTuple

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.demographics import is_age_feature, is_sex_feature
from barocard_service.api.fhir.bundles import flatten_bundle
from barocard_service.api.fhir.codes import (
    CodeKey,
    find_implied_key,
    list_concept_keys,
    list_feature_keys,
)
from barocard_service.api.fhir.dates import ScoringTime, TimeSpan, parse_time_span, select_latest
from barocard_service.api.fhir.resources import (
    Condition,
    Entry,
    ImagingStudy,
    Measurement,
    Observation,
    Reference,
    make_content_error,
)
from barocard_service.api.fhir.subjects import find_subject
from barocard_service.api.fhir.values import Cell, find_yes_level, read_age, read_cell, read_sex
from barocard_service.api.fhir.versions import Version, resolve_versions
from barocard_service.asgi.responses import HTTPError

MAX_DAYS_SINCE_AGE_OBSERVATION = 365  # whatever the limit, since an older one is certainly wrong

_FINAL_STATUSES = {"final", "amended", "corrected"}
_UNVERIFIED_STATUSES = {"preliminary", "unknown"}
_ACTIVE_STATUSES = {"active", "recurrence", "relapse"}
_DIAGNOSED_STATUSES = {"confirmed", "provisional", "unconfirmed"}


class SelectedInput(NamedTuple):
    """A feature's value, and where it is from."""

    cell: Cell
    entry: Entry | None = None
    """The Observation or Condition."""
    time: str = ""
    """When it was measured, as a FHIR dateTime, if that is known."""
    notes: Sequence[str] = ()
    is_final: bool = True


class MissingInput(NamedTuple):
    """A feature without a usable value. It is an error unless a formula can do without it."""

    cause: str


@dataclass
class _Candidate:
    """An Observation, or one of its components. Its dates are parsed only if a feature needs it."""

    version: Version[Observation]
    measurement: Measurement

    @cached_property
    def effective_span(self) -> TimeSpan:
        return parse_time_span(self.version.resource.effective_time, self.version.entry.path)

    @property
    def issued_span(self) -> TimeSpan:
        return parse_time_span(self.version.resource.issued, self.version.entry.path)

    @property
    def dating_span(self) -> TimeSpan:
        """What the limits apply to. An undated value is at least as old as its report."""
        return self.effective_span if self.version.resource.effective_time else self.issued_span


class InputSelector:
    """The current resources of one patient. Each method raises `HTTPError` to reject the Bundle.

    Parameters
    ----------
    document
        The Bundle's JSON.
    time
        When the request is scored.
    default_max_age_days
        For an ImagingStudy, and for a feature that does not state its own.
    """

    def __init__(self, document: object, time: ScoringTime, default_max_age_days: float) -> None:
        self._entries, self.notes = flatten_bundle(document)
        self.subject = find_subject(self._entries, ScoringTime.read_clock().as_of)
        self._candidates = _index_observations(resolve_versions(self._entries, Observation))
        self._time = time
        self._default_max_age_days = default_max_age_days

    def select_input(self, feature: Feature) -> SelectedInput | MissingInput:
        """Return the value of `feature`, from the Patient, an Observation or a Condition."""
        if is_age_feature(feature):
            return self._select_age(feature)
        if is_sex_feature(feature):
            return self._select_sex(feature)
        observed = self._select_observation(feature, self._get_max_age_days(feature))
        return self._apply_conditions(feature, observed) or _describe_absence(feature)

    def select_study(self) -> Version[ImagingStudy]:
        """Return the Bundle's one ImagingStudy."""
        studies = [
            version
            for version in resolve_versions(self._entries, ImagingStudy)
            if version.resource.status != "registered"
        ]
        if len(studies) != 1:
            raise make_content_error(
                f"this model needs exactly one available ImagingStudy, got {len(studies)}"
            )
        ((entry, study, _),) = studies
        span = parse_time_span(study.effective_time, entry.path)
        days = self._default_max_age_days
        if self._time.precedes(span) or self._time.count_days_since(span.end) > days:
            cause = f"the ImagingStudy is in the future, or older than the limit of {days:g} days"
            raise make_content_error(cause, entry.path)
        return studies[0]

    def _get_max_age_days(self, feature: Feature) -> float:
        days = feature.get_max_age_days(
            inf if is_sex_feature(feature) else self._default_max_age_days
        )
        return inf if days is None else days

    def _select_age(self, feature: Feature) -> SelectedInput | MissingInput:
        """Prefer the date of birth, which gives the age as of the request."""
        patient, path = self.subject.patient, self.subject.patient_path
        error = None
        if patient and patient.birth_date:
            try:
                return SelectedInput(read_age(patient.birth_date, self._time.as_of, feature, path))
            except HTTPError as birth_date_error:
                error = birth_date_error

        max_age_days = min(self._get_max_age_days(feature), MAX_DAYS_SINCE_AGE_OBSERVATION)
        observed = self._select_observation(feature, max_age_days)
        if error and not observed:
            raise error
        return observed or _describe_absence(feature)

    def _select_sex(self, feature: Feature) -> SelectedInput | MissingInput:
        """Prefer an Observation, since `Patient.gender` is for administration."""
        if observed := self._select_observation(feature, self._get_max_age_days(feature)):
            return observed
        patient = self.subject.patient
        if patient and (sex := patient.birth_sex or patient.gender):
            return SelectedInput(read_sex(sex, feature, self.subject.patient_path))
        return _describe_absence(feature)

    def _select_observation(
        self, feature: Feature, max_age_days: float
    ) -> SelectedInput | MissingInput | None:
        """Return None if there is no Observation up to the scoring time, however old."""
        observed = self._select_by_keys(feature, list_feature_keys(feature), max_age_days)
        if isinstance(observed, SelectedInput) or not (key := find_implied_key(feature)):
            return observed
        implied = self._select_by_keys(feature, [key], max_age_days)
        if isinstance(implied, SelectedInput):
            note = f"{feature.name} declares no code, and was matched by its name to LOINC {key[1]}"
            return implied._replace(notes=[*implied.notes, note])
        return observed or implied

    def _select_by_keys(
        self, feature: Feature, keys: Iterable[CodeKey], max_age_days: float
    ) -> SelectedInput | MissingInput | None:
        def is_too_old(instant: datetime) -> bool:
            return self._time.count_days_since(instant) > max_age_days

        matches = [candidate for key in keys for candidate in self._candidates.get(key, ())]
        past = [match for match in matches if not self._time.precedes(match.dating_span)]
        if not past:
            return None

        too_old = MissingInput(
            f"{feature.name} has no Observation within its limit of {max_age_days:g} days "
            "(max_age_days): send a newer one, or score an earlier day with as_of"
        )
        recent = [candidate for candidate in past if not is_too_old(candidate.dating_span.end)]
        if not recent:
            return too_old
        selected = _read_newest(recent, feature)
        # A year or a month that straddles the limit does not show that the value is within it.
        if selected.time and is_too_old(parse_time_span(selected.time, "Bundle").start):
            return too_old
        if len(past) < len(matches):
            note = f"{feature.name} has an Observation after the scoring date, which was not used"
            return selected._replace(notes=[*selected.notes, note])
        return selected

    def _apply_conditions(
        self, feature: Feature, observed: SelectedInput | MissingInput | None
    ) -> SelectedInput | MissingInput | None:
        """Combine `observed` with the Conditions of a yes-or-no feature, or with their absence."""
        yes_level = find_yes_level(feature)
        conditions = self._find_conditions(feature) if yes_level else []
        if active := [version for version in conditions if self._is_active(version)]:
            if isinstance(observed, SelectedInput) and observed.cell not in (yes_level, None):
                cause = f"{feature.name} has an active Condition and an Observation that denies it"
                raise make_content_error(cause, active[0].entry.path)
            return _read_conditions(active, feature, yes_level)

        if observed:
            return observed
        if conditions:  # a past stroke is "yes" for one score, and "no" for another
            return MissingInput(
                f"{feature.name} has only a Condition that is not active, which is neither yes nor "
                "no: send an Observation"
            )
        if feature.absent_level is not None:
            note = f"{feature.name} is not in the Bundle, so it has the schema's absent_level"
            return SelectedInput(feature.absent_level, notes=[note])
        return None

    @cached_property
    def _conditions(self) -> list[Version[Condition]]:
        return resolve_versions(self._entries, Condition)

    def _find_conditions(self, feature: Feature) -> list[Version[Condition]]:
        keys = set(list_feature_keys(feature))
        conditions = []
        for version in self._conditions:
            if not keys.isdisjoint(list_concept_keys(version.resource.code)):
                _check_usable(version, feature)
                onset = parse_time_span(version.resource.effective_time, version.entry.path)
                conditions += [] if self._time.precedes(onset) else [version]
        return conditions

    def _is_active(self, version: Version[Condition]) -> bool:
        condition = version.resource
        if condition.status not in _DIAGNOSED_STATUSES:
            return False
        if abatement_time := condition.abatement_date_time or condition.abatement_period.start:
            return self._time.precedes(parse_time_span(abatement_time, version.entry.path))
        return not _ACTIVE_STATUSES.isdisjoint(condition.clinical_status.codes)


def _index_observations(
    versions: Sequence[Version[Observation]],
) -> dict[CodeKey, list[_Candidate]]:
    """Index the results by code. One with another `focus`, such as a fetus, is left out."""
    candidates = defaultdict[CodeKey, list[_Candidate]](list)
    for version in versions:
        observation = version.resource
        if observation.status != "registered" and _is_about_subject(version):
            for measurement in (observation, *observation.component):
                for key in list_concept_keys(measurement.code):
                    candidates[key].append(_Candidate(version, measurement))
    return candidates


def _is_about_subject(version: Version[Observation]) -> bool:
    subject = version.entry.header.subject
    url = subject.reference if isinstance(subject, Reference) else ""
    return all(url and focus.reference == url for focus in version.resource.focus)


def _read_newest(candidates: Sequence[_Candidate], feature: Feature) -> SelectedInput:
    newest = select_latest(candidates, [candidate.effective_span for candidate in candidates])
    if len(newest) > 1 and len({candidate.effective_span for candidate in newest}) == 1:
        # A correction has the same effective time as the original, and is issued later.
        newest = select_latest(newest, [candidate.issued_span for candidate in newest])

    cells = {_read_candidate(candidate, feature) for candidate in newest}
    entry, observation, _ = max(newest, key=lambda candidate: candidate.effective_span).version
    if len(cells) > 1:
        raise make_content_error(
            f"{feature.name} has Observations with different values, and their times do not show "
            "which is the newest",
            entry.path,
        )

    notes = []
    if not observation.effective_time:
        notes.append(f"{feature.name} is from an Observation without a date, which may be old")
    is_final = any(candidate.version.resource.status in _FINAL_STATUSES for candidate in newest)
    if not is_final:
        notes.append(f"{feature.name} is from an Observation that is not final")
    return SelectedInput(cells.pop(), entry, observation.effective_time, notes, is_final)


def _read_candidate(candidate: _Candidate, feature: Feature) -> Cell:
    version, measurement = candidate.version, candidate.measurement
    if version.resource.status not in _FINAL_STATUSES | _UNVERIFIED_STATUSES:
        cause = f"the Observation of {feature.name} needs a valid status"
        raise make_content_error(cause, version.entry.path)
    _check_usable(version, feature, measurement.modifier_extension)
    return read_cell(measurement, feature, version.entry.path)


def _read_conditions(
    versions: Sequence[Version[Condition]], feature: Feature, yes_level: Cell
) -> SelectedInput:
    confirmed = [item for item in versions if item.resource.status == "confirmed"]
    entry, condition, _ = (confirmed or versions)[0]
    notes = [] if confirmed else [f"{feature.name} is from a Condition that is not confirmed"]
    return SelectedInput(yes_level, entry, condition.effective_time, notes, bool(confirmed))


def _check_usable(
    version: Version[Observation] | Version[Condition],
    feature: Feature,
    component_modifiers: Sequence[object] = (),
) -> None:
    if version.is_ambiguous:
        raise make_content_error(
            f"{feature.name} has two versions of one resource, and they do not show which is the "
            "newest: send only the current one",
            version.entry.path,
        )
    if version.resource.modifier_extension or component_modifiers:
        cause = f"{feature.name} has a modifierExtension, which may change its meaning"
        raise make_content_error(cause, version.entry.path)


def _describe_absence(feature: Feature) -> MissingInput:
    sources = "an Observation"
    if is_age_feature(feature) or is_sex_feature(feature):
        sources = "a Patient that gives it, or an Observation"
    elif find_yes_level(feature):
        sources = "an Observation or an active Condition"
    keys = filter(None, [*list_feature_keys(feature), find_implied_key(feature)])
    return MissingInput(
        f"{feature.name} is absent: send {sources} with the code {' or '.join(map('|'.join, keys))}"
        ". One that is retracted, superseded or in the future does not count. A dataAbsentReason "
        "means unknown"
    )
