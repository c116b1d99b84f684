"""Requests whose image is a study in the PACS."""

from collections.abc import Sequence

import msgspec

from barocard_scoring.dicomweb.types import (
    REQUIRE_PATIENT_VARIABLE,
    URL_VARIABLE,
    StudyQuery,
    is_uid,
)
from barocard_scoring.predictions.record import PatientCheck
from barocard_service.api.json_parsing import build_record_batch, parse_json
from barocard_service.api.multipart import MULTIPART
from barocard_service.asgi.api_keys import KeyScope
from barocard_service.asgi.auth import check_scope
from barocard_service.asgi.request import BodyLimits, Request
from barocard_service.asgi.responses import HTTPError
from barocard_service.inference.pacs import StudyFetcher
from barocard_service.inference.predictor import Predictor
from barocard_service.inference.records import RecordBatch, validate_records
from barocard_service.settings import MIB

# The parsed body stays in memory during the fetch, so it has the limit of an upload's record.
STUDY_REQUEST_LIMITS = BodyLimits(MIB, 60)

_FIELD_NAMES = {"record", "study_uid", "patient_id", "series"}


class _StudyRequest(msgspec.Struct):
    study_uid: str
    record: object = msgspec.field(default_factory=dict)
    patient_id: str | None = None
    series: int | None = None


class StudyReader:
    """Add a study's image to a record. Without a `fetcher`, every such request is rejected."""

    def __init__(self, fetcher: StudyFetcher | None) -> None:
        self._fetcher = fetcher

    async def read_request(
        self, request: Request, predictor: Predictor, extra_names: Sequence[str]
    ) -> tuple[RecordBatch, PatientCheck]:
        """Read a body with `record`, `study_uid`, `patient_id` and optionally `series`."""
        self.authorize(request)
        body = _parse_study_request(await request.read_body(STUDY_REQUEST_LIMITS))
        batch = build_record_batch(predictor.feature_names, [body.record], extra_names)
        patient_ids = () if body.patient_id is None else (body.patient_id,)
        query = StudyQuery(body.study_uid, predictor.preprocessing, body.series, patient_ids)
        return batch, await self.add_image(request, predictor, batch, query)

    async def add_image(
        self, request: Request, predictor: Predictor, batch: RecordBatch, query: StudyQuery
    ) -> PatientCheck:
        """Set the image of a batch of one record. An invalid request does not reach the PACS."""
        fetcher = self.authorize(request)
        if not is_uid(query.study_uid):
            raise HTTPError(422, "the study UID must be digits and periods, 64 characters at most")
        if not all(map(str.strip, query.patient_ids)):
            raise HTTPError(422, "the patient id must not be blank")
        if fetcher.config.requires_patient_id and not query.patient_ids:
            raise HTTPError(
                422,
                "a study is fetched only for a named patient: send patient_id, or in FHIR a "
                "patient's current identifier. For a pseudonymized archive, the operator can set "
                f"{REQUIRE_PATIENT_VARIABLE}=false",
            )
        validate_records(batch, predictor.model.features, predictor.model.validator)
        batch.images = [
            await fetcher.fetch_image(query, request.client, request.reserve_upload_bytes)
        ]
        return "matched" if query.patient_ids else "waived"

    def authorize(self, request: Request) -> StudyFetcher:
        """Return the fetcher. Raise `HTTPError` if there is none, or the key may not use it."""
        if self._fetcher is None:
            raise HTTPError(
                415,
                f"this model takes {MULTIPART}, with a record and an image. To take a study's "
                f"UID, the server needs {URL_VARIABLE}",
            )
        check_scope(request.client, [KeyScope.PACS])
        return self._fetcher


def _parse_study_request(body: bytearray) -> _StudyRequest:
    document = parse_json(body)
    # A misspelled patient_id must not skip its check. Its name is not quoted, as msgspec would.
    if type(document) is not dict or not document.keys() <= _FIELD_NAMES:
        raise HTTPError(
            422,
            "the body must be an object with record, study_uid and patient_id, and optionally "
            f"series. To upload an image, send {MULTIPART}",
        )
    try:
        return msgspec.convert(document, _StudyRequest)
    except msgspec.ValidationError as error:
        raise HTTPError(422, f"the body is invalid: {error}") from None
