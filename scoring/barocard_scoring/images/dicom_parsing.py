"""Parse a DICOM header with bounded work.

pydicom builds an object for every item of a sequence, so a few megabytes of empty items take
minutes. It therefore reads through a stream that charges each read to a budget.
"""

import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from io import SEEK_CUR, BytesIO
from typing import Any, NamedTuple

from pydicom import Dataset, uid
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

# A read costs one unit, and one more for each BYTES_PER_UNIT. A single-frame header costs about
# 500 units, and a unit takes at most about 10 microseconds.
BYTES_PER_UNIT = 64
MAX_UNITS_PER_FILE, EXTRA_UNITS_PER_FRAME = 50_000, 2000
MAX_UNITS_PER_UPLOAD, EXTRA_UNITS_PER_FILE = 1_000_000, 1000

SHARED_GROUPS_TAG = Tag("SharedFunctionalGroupsSequence")
PER_FRAME_GROUPS_TAG = Tag("PerFrameFunctionalGroupsSequence")
_PIXEL_DATA_TAG = Tag("PixelData")
_SOP_CLASS_TAG = int(Tag("MediaStorageSOPClassUID"))
_TRANSFER_SYNTAX_TAG = int(Tag("TransferSyntaxUID"))
_COMMAND_GROUP = b"\0\0"  # its elements have another encoding than the dataset
_UNDEFINED_LENGTH = 0xFFFFFFFF
_SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0"
# Replaces a deflated dataset, whose size has no bound, so that its file meta can still be read.
_EMPTY_DEFLATE_STREAM = b"\x03\x00"


class ParsingBudget:
    """The work that parsing may still do, for the current file and for the whole upload."""

    def __init__(self, file_count: int = 1) -> None:
        self._upload_units = MAX_UNITS_PER_UPLOAD + EXTRA_UNITS_PER_FILE * file_count
        self._file_units = MAX_UNITS_PER_FILE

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
        """Increase the current file's budget for the headers of `frame_count` frames."""
        self._file_units += EXTRA_UNITS_PER_FRAME * frame_count

    def charge(self, byte_count: int) -> None:
        """Deduct one read of `byte_count` bytes. Raise `ImageError` if a budget is exceeded."""
        units = 1 + byte_count // BYTES_PER_UNIT
        self._file_units -= units
        self._upload_units -= units
        if self._file_units < 0 or self._upload_units < 0:
            raise ImageError("has a DICOM header with too many elements or sequence items")


class _MeteredStream(BytesIO):
    def __init__(self, content: bytes, budget: ParsingBudget) -> None:
        super().__init__(content)
        self._charge = budget.charge

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:  # pydicom reads without a size only to inflate a dataset
            return _EMPTY_DEFLATE_STREAM
        self._charge(size)
        return BytesIO.read(self, size)


class _FileMeta(NamedTuple):
    sop_class: uid.UID
    transfer_syntax: uid.UID
    encoding: Any
    """Whether the dataset has implicit VRs, and whether it is little-endian."""


def _read_file_meta(stream: BytesIO) -> _FileMeta:
    """Read up to the dataset. Only irregular files need `read_partial`, which is much slower."""
    read_preamble(stream, force=True)
    elements = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2)
    values = {int(element.tag): element.value for element in elements}
    syntax = _to_uid(values.get(_TRANSFER_SYNTAX_TAG))
    dataset_offset = stream.tell()
    if syntax.is_transfer_syntax and stream.read(2) != _COMMAND_GROUP:
        stream.seek(dataset_offset)
        encoding = syntax.is_implicit_VR, syntax.is_little_endian
        return _FileMeta(_to_uid(values.get(_SOP_CLASS_TAG)), syntax, encoding)

    stream.seek(0)
    prefix = read_partial(stream, stop_when=lambda *_: True, force=True)
    return _FileMeta(
        uid.UID(prefix.file_meta.get("MediaStorageSOPClassUID") or ""),
        uid.UID(prefix.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian),
        prefix.original_encoding,
    )


def _to_uid(value: bytes | None) -> uid.UID:
    return uid.UID((value or b"").rstrip(b"\0 ").decode("latin-1"))


class PixelDataLocation(NamedTuple):
    """The byte range of a file's PixelData element."""

    offset: int
    length: int
    value_representation: str | None


class DicomParser:
    """Parse one file in stages. The methods must be called in the order of their definition."""

    def __init__(self, content: bytes, budget: ParsingBudget) -> None:
        self._stream, self._size = _MeteredStream(content, budget), len(content)
        file_meta = _read_file_meta(self._stream)
        self.sop_class = file_meta.sop_class
        self.transfer_syntax = file_meta.transfer_syntax
        self._encoding: Any = file_meta.encoding
        self.is_deflated = self.transfer_syntax == uid.DeflatedExplicitVRLittleEndian

    def read_attributes(self, tags: Collection[int]) -> Dataset:
        """Read the top-level elements among `tags` that precede the functional groups."""
        return self._read_until(SHARED_GROUPS_TAG, tags)

    def read_functional_groups(self) -> Dataset:
        """Read the shared and the per-frame functional groups, up to the pixel data."""
        return self._read_until(_PIXEL_DATA_TAG, [SHARED_GROUPS_TAG, PER_FRAME_GROUPS_TAG])

    def locate_pixel_data(self) -> PixelDataLocation | None:
        """Return None if the file has no pixel data, and raise if the pixel data is truncated."""
        is_implicit, is_little_endian = self._encoding
        byte_order = "<" if is_little_endian else ">"
        layout = struct.Struct(byte_order + ("HH0sL" if is_implicit else "HH2s2xL"))
        element_header = self._stream.read(layout.size)
        if len(element_header) < layout.size:
            return None
        group, element, value_representation, length = layout.unpack(element_header)
        if (group << 16 | element) != _PIXEL_DATA_TAG:
            return None

        offset = self._stream.tell()
        if length == _UNDEFINED_LENGTH:
            length = self._skip_fragments() - offset
        if offset + length > self._size:
            raise ImageError("has a DICOM file that is truncated")
        return PixelDataLocation(offset, length, value_representation.decode("latin-1") or None)

    def _read_until(self, stop_tag: int, tags: Collection[int]) -> Dataset:
        if self.is_deflated:
            raise ImageError("is deflated DICOM, whose size has no bound: save it uncompressed")

        # Comparing pydicom's tag objects is several times slower than comparing integers.
        has_passed = int(stop_tag).__le__
        is_implicit, is_little_endian = self._encoding
        dataset = read_dataset(
            self._stream,
            is_implicit,
            is_little_endian,
            stop_when=lambda tag, _vr, _length: has_passed(tag),
            specific_tags=list(tags),
        )
        self._encoding = dataset.original_encoding  # some files misstate their encoding
        return dataset

    def _skip_fragments(self) -> int:
        """Skip the items of encapsulated pixel data, and return the offset of its end."""
        while len(item_header := self._stream.read(8)) == 8:
            if item_header.startswith(_SEQUENCE_DELIMITER):
                return self._stream.tell()
            self._stream.seek(int.from_bytes(item_header[4:], "little"), SEEK_CUR)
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
