"""Select instances from a study's metadata, and extract their files. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from email.message import Message
from typing import Any

import msgspec
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import UID

from barocard_scoring.dicomweb.types import (
    BodyInfo,
    SeriesListing,
    SeriesRetrieval,
    StudyQuery,
    is_uid,
    split_bodies,
)
from barocard_scoring.errors import ImageError, PacsError
from barocard_scoring.images.dicom_headers import (
    HEADER_TAGS,
    FrameHeader,
    check_frame_count,
    check_same_patient,
    may_have_pixels,
    parse_frame_headers,
    requires_pixels,
)
from barocard_scoring.images.dicom_parsing import (
    PER_FRAME_GROUPS_TAG,
    SHARED_GROUPS_TAG,
    DicomParser,
    ParsingBudget,
)
from barocard_scoring.images.dicom_series import (
    drop_copies,
    is_still_image,
    select_series_frames,
    select_stack,
)
from barocard_scoring.images.file_loading import MAX_FILES, ImageFile, check_file_count
from barocard_scoring.images.preprocessing import translate_decoder_errors

_INSTANCE_UID_TAG = Tag("SOPInstanceUID")
_SELECTION_TAGS = (*HEADER_TAGS, Tag("SOPClassUID"), SHARED_GROUPS_TAG, PER_FRAME_GROUPS_TAG)
_SELECTION_KEYS = {f"{tag:08X}" for tag in _SELECTION_TAGS}
_METADATA_DECODER = msgspec.json.Decoder(list[dict[str, msgspec.Raw]])


def select_instances(
    chunks: Iterator[bytes],
    bodies: Sequence[BodyInfo],
    listings: Sequence[SeriesListing],
    query: StudyQuery,
) -> list[SeriesRetrieval]:
    """Choose the instances that an upload of the whole study would use.

    `chunks` streams the metadata of `listings`. Raise `ImageError` if the study is unsuitable,
    and `PacsError` if the metadata is invalid or incomplete.
    """
    headers: list[FrameHeader] = []
    instance_counts = {}
    with translate_decoder_errors():
        for listing, body in zip(listings, split_bodies(chunks, bodies), strict=True):
            instances = _parse_metadata(body, listing)
            instance_counts[listing.uid] = len(instances)
            headers += _parse_series_headers(instances, listing, query.study_uid)
            check_frame_count(len(headers))
        if not headers:
            raise ImageError("is a study with no images")
        _check_patient(headers, query.patient_ids)
        selected_headers = _select_frames(drop_copies(headers), query)

    uids_by_series = defaultdict[str, set[str]](set)
    for header in selected_headers:
        uids_by_series[header.series_uid].add(header.instance_uid)
    check_file_count(sum(map(len, uids_by_series.values())))
    return [
        SeriesRetrieval(series_uid, sorted(uids), len(uids) == instance_counts[series_uid])
        for series_uid, uids in uids_by_series.items()
    ]


def extract_files(
    chunks: Iterator[bytes], bodies: Sequence[BodyInfo], retrievals: Sequence[SeriesRetrieval]
) -> list[ImageFile]:
    """Return the files in multipart responses. Raise `PacsError` unless all were sent."""
    expected_uids = [uid for retrieval in retrievals for uid in retrieval.instance_uids]
    budget = ParsingBudget(len(expected_uids))
    content_by_uid = {}
    with translate_decoder_errors():
        for info, body in zip(bodies, split_bodies(chunks, bodies), strict=True):
            for content in _split_multipart(body, info.content_type):
                with budget.meter_file():
                    dataset = DicomParser(content, budget).read_attributes([_INSTANCE_UID_TAG])
                content_by_uid[dataset.get("SOPInstanceUID")] = content

    if not all(uid in content_by_uid for uid in expected_uids):
        raise PacsError("the PACS did not send every instance that its metadata lists")
    return [ImageFile("instance.dcm", content_by_uid[uid]) for uid in expected_uids]


def _parse_metadata(body: bytes, listing: SeriesListing) -> list[Dataset]:
    """Parse the DICOM JSON of a series. Only the attributes that select a stack are converted."""
    try:
        instances = list(map(_convert_instance, _METADATA_DECODER.decode(body)))
    except msgspec.DecodeError, ValueError, TypeError, KeyError, RecursionError:
        raise PacsError("the PACS sent metadata that is not valid DICOM JSON") from None
    if len(instances) < max(listing.instance_count, 1):
        raise PacsError("the PACS sent the metadata of only part of a series")
    return instances


def _convert_instance(attributes: dict[str, msgspec.Raw]) -> Dataset:
    keys = attributes.keys() & _SELECTION_KEYS
    selected: dict[str, Any] = {key: msgspec.json.decode(attributes[key]) for key in keys}
    return Dataset.from_json(selected)


def _parse_series_headers(
    instances: Sequence[Dataset], listing: SeriesListing, study_uid: str
) -> list[FrameHeader]:
    headers: list[FrameHeader] = []
    for index, instance in enumerate(instances):
        if _is_image(instance):
            headers += parse_frame_headers(instance, index)
            check_frame_count(len(headers))

    for header in headers:
        if (header.study_uid, header.series_uid) != (study_uid, listing.uid):
            raise PacsError("the PACS sent the metadata of another study or series")
        if not is_uid(header.instance_uid):
            raise PacsError("the PACS sent an invalid instance UID")
    return headers


def _is_image(instance: Dataset) -> bool:
    """Decide without the pixel data. A spectrum or a private object may also have Rows."""
    sop_class = UID(instance.get("SOPClassUID") or "")
    keywords = ["Rows"] if requires_pixels(sop_class) else ["Rows", "Columns", "BitsAllocated"]
    return may_have_pixels(sop_class) and all(map(instance.get, keywords))


def _check_patient(headers: Sequence[FrameHeader], patient_ids: Sequence[str]) -> None:
    for header in headers:
        check_same_patient(headers[0], header)
    if patient_ids and headers[0].patient.id.strip() not in map(str.strip, patient_ids):
        raise ImageError("has a PatientID that does not match the request's patient id")


def _select_frames(headers: Sequence[FrameHeader], query: StudyQuery) -> list[FrameHeader]:
    preprocessing = query.preprocessing
    if preprocessing:
        is_still = preprocessing.kind == "still"
    else:
        is_still = is_still_image(headers, query.series_number)
    if not is_still:
        plane = preprocessing.plane if preprocessing else None
        stack = select_stack(headers, plane, query.series_number)
        return [frame for acquisition in stack.slices for frame in acquisition.frames]

    # Two frames are enough for preprocessing to reject a study that has more than one.
    return select_series_frames(headers, query.series_number)[:2] or [headers[0]]


def _split_multipart(body: bytes, content_type: str) -> list[bytes]:
    """Return the content of each part of a multipart/related body (RFC 2046, 5.1.1)."""
    message = Message()
    message["Content-Type"] = content_type
    boundary = message.get_boundary()
    if not boundary:
        raise PacsError("the PACS sent instances that are not multipart/related")

    delimiter = b"\r\n--" + boundary.encode()
    content, closing_delimiter, _ = (b"\r\n" + body).rpartition(delimiter + b"--")
    if not closing_delimiter:
        raise PacsError("the PACS sent a response that is truncated before its closing boundary")
    _, *parts = content.split(delimiter, MAX_FILES + 1)
    return [part.partition(b"\r\n\r\n")[2] for part in parts]
