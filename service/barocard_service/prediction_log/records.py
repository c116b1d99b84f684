"""Join each logged record with its outcomes and its shadow prediction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from barocard_scoring.errors import BarocardError
from barocard_service.asgi.request_ids import get_prediction_id
from barocard_service.prediction_log.entries import (
    ABSENT_CELL,
    OutcomeEntry,
    PredictionEntry,
    PredictionSummary,
    SegmentHeader,
)
from barocard_service.prediction_log.layout import SegmentKey, SegmentKind
from barocard_service.prediction_log.outcome_matching import (
    UnmatchedOutcome,
    apply_withdrawals,
    find_mismatch,
    may_belong_to,
)
from barocard_service.prediction_log.reader import Gap, PredictionLog, Segment

type RecordKey = tuple[str, int]
"""A request's id, and the index of one of its records."""


class ShadowPrediction(NamedTuple):
    """A shadow version, and its prediction for one record."""

    header: SegmentHeader
    prediction: PredictionSummary


class LoggedRequest(msgspec.Struct, dict=True, eq=False):
    """A request's entry, with its line for what the entry's summaries omit."""

    header: SegmentHeader
    entry: PredictionEntry[PredictionSummary]
    line: bytes
    unmatched_outcomes: list[OutcomeEntry] = []
    """Those that name this request and do not match the record that they name, even if withdrawn.

    The list is complete only once all records of the request's second have been read.
    """

    @cached_property
    def whole_predictions(self) -> Sequence[dict[str, Any] | None]:
        """All the logged fields of each prediction."""
        return msgspec.json.decode(self.line, type=PredictionEntry[dict[str, Any]]).predictions


class LoggedRecord(msgspec.Struct, gc=False):
    """One record that was served and has not been erased."""

    request: LoggedRequest
    index: int
    prediction: PredictionSummary
    shadow: ShadowPrediction | None = None
    outcomes: Sequence[OutcomeEntry] = ()
    """All that name this record, in order of time, withdrawals included."""
    label: OutcomeEntry | None = None
    """The last outcome that matches the prediction, and has not been withdrawn."""

    @property
    def key(self) -> RecordKey:
        """The request's id, and the record's index."""
        return self.request.entry.request_id, self.index

    @property
    def prediction_id(self) -> str:
        """The id that the client received."""
        return get_prediction_id(self.request.entry.request_id, self.index)

    @property
    def patient_id(self) -> str:
        """The record's `id` as text. A record without one is a patient of its own."""
        record_id = self.prediction.id
        text = "" if record_id is None else str(record_id)
        return text if text.strip() else f"{self.request.entry.request_id}/{self.index}"

    @property
    def unmatched_outcomes(self) -> list[OutcomeEntry]:
        """The request's unmatched outcomes that may have been meant for this record."""
        outcomes, predictions = self.request.unmatched_outcomes, self.request.entry.predictions
        return [item for item in outcomes if may_belong_to(item, self.index, predictions)]

    def is_of_patient(self, patient_id: str) -> bool:
        """Compare ids without surrounding spaces. The id 7 may have been sent as 7.0."""
        record_id, patient_id = self.prediction.id, patient_id.strip()
        if isinstance(record_id, float) and record_id.is_integer():
            return patient_id in (str(record_id), str(int(record_id)))
        return self.patient_id.strip() == patient_id

    def describe(self) -> dict[str, Any]:
        """Return all that the log holds of this record, apart from its request, as JSON values."""
        entry, shadow = self.request.entry, self.shadow
        columns = zip(self.request.header.field_names, entry.columns, strict=True)
        fields = {name: cells[self.index] for name, cells in columns}
        prediction = self.request.whole_predictions[self.index] or {}
        outcomes = [item for item in self.outcomes if item not in self.request.unmatched_outcomes]
        return {
            "index": self.index,
            "fields": {name: cell for name, cell in fields.items() if cell != ABSENT_CELL},
            "image_sha256": entry.image_sha256[self.index] if entry.image_sha256 else None,
            "prediction": prediction | {"prediction_id": self.prediction_id},
            "shadow": shadow
            and {"version": shadow.header.version} | msgspec.to_builtins(shadow.prediction),
            "measured": self.label.measured if self.label else None,
            "follow_up_time": self.label.follow_up_time if self.label else None,
            "outcomes": msgspec.to_builtins(outcomes),
            "unmatched_outcomes": msgspec.to_builtins(self.unmatched_outcomes),
        }


@dataclass
class ReadReport:
    """What reading the log has found besides its records."""

    gaps: list[Gap] = field(default_factory=list)
    unmatched_outcomes: list[UnmatchedOutcome] = field(default_factory=list)
    incomplete_erasures: list[tuple[str, RecordKey]] = field(default_factory=list)
    """The model and key of each erased record that has an outcome or a shadow prediction."""


def iter_records(
    log: PredictionLog,
    model: str,
    report: ReadReport,
    first_day: date = date.min,
    last_day: date = date.max,
) -> Iterator[LoggedRecord]:
    """Yield a model's records in order of time, and add what is wrong to `report`."""
    keys = log.iter_expected_keys(model, report.gaps, first_day, last_day)
    return join_records(log, model, keys, report)


def join_records(
    log: PredictionLog, model: str, keys: Iterable[SegmentKey], report: ReadReport
) -> Iterator[LoggedRecord]:
    """Yield the records in the segments `keys`, which are in order of time."""
    expiry = log.read_expiry(model)
    segments = log.iter_segments(keys, report.gaps)
    for second, segments_of_second in groupby(segments, attrgetter("key.second")):
        requests, outcomes, shadow_predictions = _index_segments(segments_of_second)
        for request in requests:
            request_id = request.entry.request_id
            for index, prediction in enumerate(request.entry.predictions):
                key = request_id, index
                record_outcomes = outcomes.pop(key, ())
                shadow = shadow_predictions.get(key)
                if prediction is None:
                    if record_outcomes or shadow:
                        report.incomplete_erasures.append((model, key))
                    continue
                record = LoggedRecord(request, index, prediction, shadow)
                if record_outcomes:
                    _attach_outcomes(record, record_outcomes, report)
                yield record

        requests_by_id = {item.entry.request_id: item for item in requests} if outcomes else {}
        for key, orphans in outcomes.items():
            if named_request := requests_by_id.get(key[0]):  # the index is out of range
                named_request.unmatched_outcomes += orphans
            if second >= expiry and apply_withdrawals(sorted(orphans, key=attrgetter("time"))):
                cause = "names no prediction in the log"
                report.unmatched_outcomes.append(UnmatchedOutcome(*key, cause))


def find_patient_records(
    log: PredictionLog,
    models: Iterable[str],
    patient_id: str,
    report: ReadReport,
    first_day: date = date.min,
    last_day: date = date.max,
) -> list[LoggedRecord]:
    """Return the records of `models` that have the `id` `patient_id`, trials included."""
    if not patient_id.strip():
        raise BarocardError("the patient's id must not be empty")
    return [
        record
        for model in models
        for record in iter_records(log, model, report, first_day, last_day)
        if record.is_of_patient(patient_id)
    ]


def _index_segments(
    segments: Iterable[Segment],
) -> tuple[
    list[LoggedRequest], dict[RecordKey, list[OutcomeEntry]], dict[RecordKey, ShadowPrediction]
]:
    """Return the requests in order of time, and the outcomes and shadow predictions by record."""
    requests = []
    outcomes = defaultdict[RecordKey, list[OutcomeEntry]](list)
    shadow_predictions: dict[RecordKey, ShadowPrediction] = {}
    for segment in segments:
        for entry, line in zip(segment.entries, segment.entry_lines, strict=True):
            if segment.key.kind == SegmentKind.PREDICTION:
                requests.append(LoggedRequest(segment.header, entry, line))
            elif segment.key.kind == SegmentKind.OUTCOME:
                outcomes[entry.request_id, entry.record_index].append(entry)
            else:
                header = segment.header
                shadow_predictions |= {
                    (entry.request_id, index): ShadowPrediction(header, prediction)
                    for index, prediction in enumerate(entry.predictions, entry.first_index)
                    if prediction
                }
    return sorted(requests, key=attrgetter("entry.time")), outcomes, shadow_predictions


def _attach_outcomes(
    record: LoggedRecord, outcomes: Sequence[OutcomeEntry], report: ReadReport
) -> None:
    record.outcomes = sorted(outcomes, key=attrgetter("time"))
    target, predictions = record.request.header.target["name"], record.request.entry.predictions
    record.request.unmatched_outcomes += (
        outcome for outcome in record.outcomes if find_mismatch(outcome, target, predictions)
    )
    causes: dict[str, None] = {}
    for outcome in apply_withdrawals(record.outcomes):
        if cause := find_mismatch(outcome, target, predictions):
            causes[cause] = None
        else:
            record.label = outcome
    report.unmatched_outcomes += (UnmatchedOutcome(*record.key, cause) for cause in causes)
