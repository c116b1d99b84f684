"""Parse a DICOM header with bounded work.

pydicom builds an object for every item of a sequence, so a few megabytes of empty items take
minutes. It therefore reads through a stream that charges each read to a budget.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from io import SEEK_CUR, BytesIO
from typing import Any, NamedTuple

from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import (
    data_element_generator,
    read_dataset,
    read_partial,
    read_preamble,
    read_sequence,
)
from pydicom.tag import BaseTag, Tag

from barocard_scoring.errors import ImageError
from barocard_scoring.images.file_loading import check_frame_count

# A read costs one unit, and one more for each BYTES_PER_UNIT. A single-frame header costs about
# 500 units, and a unit takes at most about 10 microseconds.
BYTES_PER_UNIT = 64
MAX_UNITS_PER_FILE, EXTRA_UNITS_PER_FRAME = 50_000, 2000
MAX_UNITS_PER_UPLOAD, EXTRA_UNITS_PER_FILE = 1_000_000, 1000
EXTRA_UPLOAD_UNITS_PER_FRAME = 400  # a frame of Enhanced MR costs up to about 320

SHARED_GROUPS_TAG = Tag("SharedFunctionalGroupsSequence")
PER_FRAME_GROUPS_TAG = Tag("PerFrameFunctionalGroupsSequence")
_SOP_CLASS_TAG = int(Tag("MediaStorageSOPClassUID"))
_TRANSFER_SYNTAX_TAG = int(Tag("TransferSyntaxUID"))
# Comparing pydicom's tag objects is several times slower than comparing integers.
PIXEL_DATA_TAG = int(Tag("PixelData"))
_FRAME_COUNT_TAG = int(Tag("NumberOfFrames"))
_UNDEFINED_LENGTH = 0xFFFFFFFF
_COMMAND_GROUP = b"\0\0"
_SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0"
_PIXEL_CLASS_PATTERN = re.compile("Image|Volume|Map|Segmentation|Dose")


class ParsingBudget:
    """The work that parsing may still do, for the current file and for the whole upload."""

    def __init__(self, file_count: int = 1) -> None:
        self._upload_units = MAX_UNITS_PER_UPLOAD + EXTRA_UNITS_PER_FILE * file_count
        self._file_units = MAX_UNITS_PER_FILE
        self._frame_count = 0

    @contextmanager
    def meter_file(self) -> Iterator[None]:
        """Renew the allowance for one file, which the block parses."""
        self._file_units = MAX_UNITS_PER_FILE
        try:
            yield
        except OSError:  # pydicom replaces any exception from reading an item's tag with this
            self.charge(0)
            raise

    def add_frames(self, frame_count: int) -> None:
        """Increase both budgets for the headers of `frame_count` frames, up to `MAX_FRAMES`."""
        check_frame_count(frame_count)
        self._frame_count += frame_count
        check_frame_count(self._frame_count)
        self._upload_units += EXTRA_UPLOAD_UNITS_PER_FRAME * frame_count
        self._file_units += EXTRA_UNITS_PER_FRAME * frame_count

    def charge(self, byte_count: int) -> None:
        """Deduct one read of `byte_count` bytes. Raise `ImageError` if a budget is exceeded."""
        units = 1 + byte_count // BYTES_PER_UNIT
        self._file_units -= units
        self._upload_units -= units
        if self._file_units < 0 or self._upload_units < 0:
            raise ImageError("has a DICOM header with too many elements or sequence items")


class _DeflatedError(ImageError):
    """The dataset is deflated."""


class _MeteredStream(BytesIO):
    def __init__(self, content: bytes, budget: ParsingBudget) -> None:
        super().__init__(content)
        self._charge = budget.charge

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:  # pydicom reads without a size only to inflate a dataset
            raise _DeflatedError("is deflated DICOM, whose size has no bound: save it uncompressed")
        self._charge(size)
        return BytesIO.read(self, size)


class _FileMeta(NamedTuple):
    sop_class: uid.UID
    transfer_syntax: uid.UID
    encoding: Any
    """Whether the dataset has implicit VRs, and whether it is little-endian."""

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> _FileMeta:
        return cls(
            uid.UID(dataset.file_meta.get("MediaStorageSOPClassUID") or ""),
            uid.UID(dataset.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian),
            dataset.original_encoding,
        )


class PixelDataLocation(NamedTuple):
    """The byte range of the value of a file's PixelData element."""

    offset: int
    length: int
    value_representation: str | None


class DicomHeader(NamedTuple):
    """The requested elements of one file, and what its file meta states."""

    dataset: Dataset
    sop_class: uid.UID
    transfer_syntax: uid.UID
    pixel_data: PixelDataLocation | None
    """None if the file has no PixelData, or if its tag was not requested."""


def may_have_pixels(sop_class: uid.UID) -> bool:
    """Return False for a standard class without pixels, such as a directory or most reports."""
    return not sop_class.keyword or bool(_PIXEL_CLASS_PATTERN.search(sop_class.name))


def requires_pixels(sop_class: uid.UID) -> bool:
    """Return whether an instance without pixels is corrupt. One with no class is taken as such."""
    return not sop_class or "Image" in sop_class.name


def read_dicom_header(
    content: bytes, budget: ParsingBudget, tags: Collection[int]
) -> DicomHeader | None:
    """Read the top-level elements among `tags`. Return None for a file that is not an image.

    These are the two steps of `dcmread`, with a check of the class between them: a report or a
    DICOMDIR can hold more items than `budget` allows.
    """
    stream = _MeteredStream(content, budget)
    try:
        meta = _read_file_meta(stream)
    except _DeflatedError:
        prefix = dcmread(BytesIO(content[: stream.tell()]), force=True)
        if requires_pixels(_FileMeta.from_dataset(prefix).sop_class):
            raise
        return None
    if not may_have_pixels(meta.sop_class):
        return None

    last_tag = max(map(int, tags))
    pixel_data = None

    def should_stop(tag: BaseTag, value_representation: str | None, length: int) -> bool:
        """pydicom calls this for each top-level element, with `stream` at its value."""
        nonlocal pixel_data
        tag_number, offset = int(tag), stream.tell()
        if tag_number == _FRAME_COUNT_TAG:
            digits = content[offset : offset + length].strip(b" \0+")
            budget.add_frames(int(digits) if digits.isdigit() else 0)
        elif tag_number == PIXEL_DATA_TAG == last_tag:
            pixel_data = _locate_pixel_data(stream, len(content), value_representation, length)
            return True
        return tag_number > last_tag

    is_implicit, is_little_endian = meta.encoding
    dataset = read_dataset(
        stream, is_implicit, is_little_endian, stop_when=should_stop, specific_tags=list(tags)
    )
    return DicomHeader(dataset, meta.sop_class, meta.transfer_syntax, pixel_data)


def _read_file_meta(stream: BytesIO) -> _FileMeta:
    """Read up to the dataset. `read_partial` would add a tenth to a study's time."""
    read_preamble(stream, force=True)
    elements = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2)
    values = {int(element.tag): element.value for element in elements}
    syntax, offset = _parse_uid(values.get(_TRANSFER_SYNTAX_TAG)), stream.tell()
    if syntax.is_transfer_syntax and not syntax.is_deflated and stream.read(2) != _COMMAND_GROUP:
        stream.seek(offset)
        encoding = syntax.is_implicit_VR, syntax.is_little_endian
        return _FileMeta(_parse_uid(values.get(_SOP_CLASS_TAG)), syntax, encoding)

    stream.seek(0)
    return _FileMeta.from_dataset(read_partial(stream, stop_when=lambda *_: True, force=True))


@lru_cache(maxsize=64)
def _parse_uid(value: bytes | None) -> uid.UID:
    return uid.UID((value or b"").rstrip(b"\0 ").decode("latin-1"))


def _locate_pixel_data(
    stream: BytesIO, file_size: int, value_representation: str | None, length: int
) -> PixelDataLocation:
    """Raise `ImageError` unless the value at the position of `stream` is complete."""
    offset = stream.tell()
    if length == _UNDEFINED_LENGTH:
        length = _skip_fragments(stream) - offset
    if offset + length > file_size:
        raise ImageError("has a DICOM file that is truncated")
    return PixelDataLocation(offset, length, value_representation)


def _skip_fragments(stream: BytesIO) -> int:
    """Skip the items of encapsulated pixel data, and return the offset of its end."""
    while len(item_header := stream.read(8)) == 8:
        if item_header.startswith(_SEQUENCE_DELIMITER):
            return stream.tell()
        stream.seek(int.from_bytes(item_header[4:], "little"), SEEK_CUR)
    raise ImageError("has a DICOM file that is truncated")


def read_sequence_items(dataset: Dataset, tag: BaseTag, budget: ParsingBudget) -> Sequence[Dataset]:
    """Return the items of a sequence. pydicom's own deferred parsing would bypass `budget`."""
    element = dataset.get_item(tag, keep_deferred=True)
    if element is None or not element.value:
        return ()
    if not isinstance(element, RawDataElement):
        return list(element.value)

    stream = _MeteredStream(element.value, budget)
    is_implicit = element.is_implicit_VR or element.VR == "UN"
    return read_sequence(stream, is_implicit, element.is_little_endian, element.length, "latin_1")
