"""Select instances from a study's metadata, and extract their files. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from email.message import Message
from itertools import islice
from typing import Any

import msgspec
from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.tag import Tag
from pydicom.uid import UID, MRImageStorage

from barocard_scoring.dicomweb.types import (
    PADDING,
    InstanceSelection,
    SeriesListing,
    SeriesRetrieval,
    StudyQuery,
    is_url_segment,
)
from barocard_scoring.errors import ImageError, PacsError
from barocard_scoring.images.dicom import DicomStudy
from barocard_scoring.images.dicom_headers import (
    HEADER_TAGS,
    FrameHeader,
    check_same_patient,
    get_frame_count,
    parse_frame_headers,
)
from barocard_scoring.images.dicom_parsing import (
    PER_FRAME_GROUPS_TAG,
    SHARED_GROUPS_TAG,
    ParsingBudget,
    may_have_pixels,
    read_dicom_header,
    requires_pixels,
)
from barocard_scoring.images.dicom_series import (
    drop_copies,
    is_still_image,
    select_series_frames,
    select_stack,
)
from barocard_scoring.images.file_loading import (
    MAX_FILES,
    ImageFile,
    check_file_count,
    check_frame_count,
    select_image_files,
)
from barocard_scoring.images.preprocessing import translate_decoder_errors

_INSTANCE_UID_TAG = Tag("SOPInstanceUID")
_SELECTION_TAGS = (*HEADER_TAGS, Tag("SOPClassUID"), SHARED_GROUPS_TAG, PER_FRAME_GROUPS_TAG)
_SELECTION_KEYS = {f"{tag:08X}" for tag in _SELECTION_TAGS}
_METADATA_DECODER = msgspec.json.Decoder(list[dict[str, msgspec.Raw]])
_BINARY_NUMBER_VRS = {"US", "SS", "UL", "SL", "FL", "FD"}
_GEOMETRY_KEYWORDS = "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"
_NAME_GROUPS = "Alphabetic", "Ideographic", "Phonetic"
_FILE_MEDIA_TYPES = "application/dicom", "application/octet-stream"


def select_instances(
    bodies: Iterator[bytes],
    content_types: Sequence[str],
    listings: Sequence[SeriesListing],
    query: StudyQuery,
) -> InstanceSelection:
    """Choose the instances that an upload of the whole study would use.

    `bodies` yields the metadata of each of `listings`, then any instances that an earlier call
    asked for. Raise `ImageError` if the study is unsuitable, and `PacsError` if the metadata is
    invalid or incomplete.
    """
    headers: list[FrameHeader] = []
    incomplete_headers: list[FrameHeader] = []
    instance_counts = {}
    with translate_decoder_errors():
        for listing, body in zip(listings, islice(bodies, len(listings)), strict=True):
            instances = _parse_metadata(body, listing)
            instance_counts[listing.uid] = len(instances)
            for index, instance in enumerate(filter(_is_image, instances)):
                if _lacks_frame_attributes(instance) or _lacks_geometry(instance):
                    instance.NumberOfFrames, instance.PerFrameFunctionalGroupsSequence = 1, []
                    incomplete_headers += _parse_headers(instance, index, listing, query)
                else:
                    headers += _parse_headers(instance, index, listing, query)
                check_frame_count(len(headers) + len(incomplete_headers))
        _check_patient(headers + incomplete_headers, query.patient_ids)

        if incomplete_headers:
            retrievals = _group_by_series(incomplete_headers, instance_counts)
            file_types = content_types[len(listings) :]
            if not file_types:
                return InstanceSelection(retrievals, needs_headers=True)
            files = extract_files(bodies, file_types, retrievals)
            headers += _complete_headers(incomplete_headers, files)
            check_frame_count(len(headers))
        selected_headers = _select_frames(drop_copies(headers), query)
    return InstanceSelection(_group_by_series(selected_headers, instance_counts))


def extract_files(
    bodies: Iterator[bytes], content_types: Sequence[str], retrievals: Sequence[SeriesRetrieval]
) -> list[ImageFile]:
    """Return the files in the responses to `retrievals`. Raise `PacsError` unless all were sent."""
    expected_uids = [uid for retrieval in retrievals for uid in retrieval.instance_uids]
    budget = ParsingBudget(len(expected_uids))
    content_by_uid = {}
    with translate_decoder_errors():
        for content_type, body in zip(content_types, bodies, strict=True):
            for content in _split_body(body, content_type):
                with budget.meter_file():
                    header = read_dicom_header(content, budget, [_INSTANCE_UID_TAG])
                if header:
                    content_by_uid[header.dataset.get("SOPInstanceUID")] = content

    if not all(uid in content_by_uid for uid in expected_uids):
        raise PacsError("the PACS did not send every instance that its metadata lists")
    return [ImageFile("instance.dcm", content_by_uid[uid]) for uid in expected_uids]


def _parse_metadata(body: bytes, listing: SeriesListing) -> list[Dataset]:
    """Parse the DICOM JSON of a series. Only the attributes that select a stack are converted."""
    try:
        instances = list(map(_convert_instance, _METADATA_DECODER.decode(body)))
    except msgspec.DecodeError, ValueError, TypeError, KeyError, AttributeError, RecursionError:
        raise PacsError("the PACS sent metadata that is not valid DICOM JSON") from None
    if len(instances) < max(listing.instance_count, 1):
        raise PacsError("the PACS sent the metadata of only part of a series")
    return instances


def _convert_instance(attributes: Mapping[str, msgspec.Raw]) -> Dataset:
    keys = attributes.keys() & _SELECTION_KEYS
    return _convert_dataset({key: msgspec.json.decode(attributes[key]) for key in keys})


def _convert_dataset(attributes: Mapping[str, Any]) -> Dataset:
    """Convert DICOM JSON, keeping text as unvalidated text, as the reading of a file does.

    `Dataset.from_json` keeps padding, and fails on one malformed number in any attribute.
    """
    dataset = Dataset()
    for key, attribute in attributes.items():
        vr, values = attribute["vr"], attribute.get("Value") or []
        if vr == "SQ":
            value: Any = [_convert_dataset(item or {}) for item in values]
        elif vr in _BINARY_NUMBER_VRS:
            value = values or None
        else:
            vr, value = "UT", "\\".join(map(_format_value, values)).strip(PADDING)
        dataset.add(DataElement(int(key, 16), vr, value, validation_mode=IGNORE))
    return dataset


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "=".join(value.get(group, "").strip(PADDING) for group in _NAME_GROUPS).rstrip("=")
    return "" if value is None else str(value)


def _lacks_frame_attributes(instance: Dataset) -> bool:
    """Detect an omitted per-frame sequence. Google's server omits a sequence over 1 MiB."""
    has_functional_groups = (
        SHARED_GROUPS_TAG in instance
        or PER_FRAME_GROUPS_TAG in instance
        or "Enhanced" in UID(instance.get("SOPClassUID") or "").name
    )
    per_frame_groups = instance.get("PerFrameFunctionalGroupsSequence") or ()
    return has_functional_groups and len(per_frame_groups) < get_frame_count(instance)


def _lacks_geometry(instance: Dataset) -> bool:
    """Detect a possible cine frame with a gap. Azure's server omits any invalid attribute."""
    has_values = [bool(instance.get(keyword)) for keyword in _GEOMETRY_KEYWORDS]
    may_be_cine_frame = any(has_values) or "TriggerTime" in instance
    is_mr_image = instance.get("SOPClassUID") == MRImageStorage
    return is_mr_image and may_be_cine_frame and not all(has_values)


def _parse_headers(
    instance: Dataset, index: int, listing: SeriesListing, query: StudyQuery
) -> list[FrameHeader]:
    headers = parse_frame_headers(instance, index)
    if (headers[0].study_uid, headers[0].series_uid) != (query.study_uid, listing.uid):
        raise PacsError("the PACS sent the metadata of another study or series")
    if not is_url_segment(headers[0].instance_uid):
        raise PacsError("the PACS sent an invalid instance UID")
    return headers


def _complete_headers(
    incomplete_headers: Sequence[FrameHeader], files: Sequence[ImageFile]
) -> list[FrameHeader]:
    """Read the frames of `files`. Each keeps the series that the metadata gives its instance."""
    series_uids = {header.instance_uid: header.series_uid for header in incomplete_headers}
    frames = DicomStudy(select_image_files(files)[1]).frames
    return [frame._replace(series_uid=series_uids[frame.instance_uid]) for frame in frames]


def _group_by_series(
    headers: Iterable[FrameHeader], instance_counts: Mapping[str, int]
) -> list[SeriesRetrieval]:
    uids_by_series = defaultdict[str, set[str]](set)
    for header in headers:
        uids_by_series[header.series_uid].add(header.instance_uid)
    check_file_count(sum(map(len, uids_by_series.values())))
    return [
        SeriesRetrieval(series_uid, sorted(uids), len(uids) == instance_counts[series_uid])
        for series_uid, uids in uids_by_series.items()
    ]


def _is_image(instance: Dataset) -> bool:
    """Decide without the pixel data. A spectrum or a private object may also have Rows."""
    sop_class = UID(instance.get("SOPClassUID") or "")
    keywords = ["Rows"] if requires_pixels(sop_class) else ["Rows", "Columns", "BitsAllocated"]
    return may_have_pixels(sop_class) and all(map(instance.get, keywords))


def _check_patient(headers: Sequence[FrameHeader], patient_ids: Sequence[str]) -> None:
    if not headers:
        raise ImageError("is a study with no images")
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


def _split_body(body: bytes, content_type: str) -> list[bytes]:
    """Return the one file that `body` is, or each part of multipart/related (RFC 2046, 5.1.1)."""
    message = Message()
    message["Content-Type"] = content_type
    if message.get_content_type() in _FILE_MEDIA_TYPES:
        return [body]
    boundary = message.get_boundary()
    if not boundary:
        raise PacsError("the PACS sent instances that are neither DICOM nor multipart/related")

    delimiter = b"\r\n--" + boundary.encode()
    content_end = body.rfind(delimiter + b"--")
    if content_end < 0:
        raise PacsError("the PACS sent a response that is truncated before its closing boundary")
    parts: list[bytes] = []
    start = body.find(delimiter.lstrip())  # the first delimiter needs no line break before it
    while start < content_end and len(parts) <= MAX_FILES:
        end = body.find(delimiter, start)
        header_end = body.find(b"\r\n\r\n", start, end)
        parts.append(body[header_end + 4 : end] if header_end >= 0 else b"")
        start = end + 2
    return parts
