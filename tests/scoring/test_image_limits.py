"""The bounds on the memory and the work that one image may take."""

import gzip
import struct
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from barocard_scoring.errors import ImageError
from barocard_scoring.images import dicom_parsing, file_loading, nifti, still
from barocard_scoring.images.dicom import DicomStudy
from support.images import (
    FRAME_COUNT,
    assert_same_input,
    make_dataset,
    make_enhanced_dicom,
    make_nifti,
    make_sequence,
    make_series,
    preprocess_bytes,
    to_dicom_bytes,
    to_zip_bytes,
)

EMPTY_ITEM = b"\xfe\xff\x00\xe0\0\0\0\0"
SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
PRIVATE_TAG, PER_FRAME_GROUPS_TAG, PLANE_POSITION_TAG = (
    (0x29, 0x1010),
    (0x5200, 0x9230),
    (0x20, 0x9113),
)


def encode_sequence(tag, items, has_length=False):
    length = len(items) if has_length else 0xFFFFFFFF
    header = struct.pack("<HH2s2xL", *tag, b"SQ", length)
    return header + items + (b"" if has_length else SEQUENCE_DELIMITER)


def encode_item(content):
    return EMPTY_ITEM[:4] + struct.pack("<L", len(content)) + content


def insert_before_pixels(elements):
    content = to_dicom_bytes(make_series()[0])
    offset = content.index(PIXEL_DATA_TAG)
    return content[:offset] + elements + content[offset:]


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "make_elements",
    [
        lambda items: encode_sequence(PRIVATE_TAG, items),
        lambda items: encode_sequence(PER_FRAME_GROUPS_TAG, items),
        lambda items: encode_sequence(PER_FRAME_GROUPS_TAG, items, has_length=True),
        lambda items: encode_sequence(
            PER_FRAME_GROUPS_TAG,
            encode_item(encode_sequence(PLANE_POSITION_TAG, items, has_length=True)),
            has_length=True,
        ),
        lambda items: bytes(len(items)),
    ],
    ids=["private", "per-frame groups", "with a length", "nested", "zeros"],
)
def test_preprocess_very_long_sequence_is_rejected(make_elements):
    with pytest.raises(ImageError, match=r"too many elements or sequence items \(file 0"):
        preprocess_bytes([insert_before_pixels(make_elements(EMPTY_ITEM * 200_000))])


def test_preprocess_many_long_sequences_exhaust_upload_budget(monkeypatch):
    monkeypatch.setattr(dicom_parsing, "MAX_UNITS_PER_UPLOAD", 10_000)
    content = insert_before_pixels(encode_sequence(PRIVATE_TAG, EMPTY_ITEM * 2000))
    with pytest.raises(ImageError, match="too many elements or sequence items"):
        preprocess_bytes([content] * 10)


def test_preprocess_frames_of_enhanced_file_raise_upload_budget(monkeypatch):
    monkeypatch.setattr(dicom_parsing, "MAX_UNITS_PER_UPLOAD", 0)
    dataset = make_enhanced_dicom([-1, 0, 1])
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        groups.ReferencedImageSequence = make_sequence(ReferencedFrameNumber=1) * 50
        groups["ReferencedImageSequence"].is_undefined_length = True  # so that it is parsed
    assert preprocess_bytes([dataset]).slice_count == 3


def test_preprocess_files_without_pixels_cannot_claim_unlimited_frames():
    dataset = make_dataset(np.zeros((2, 2), np.uint16), SOPClassUID=uid.ParametricMapStorage)
    dataset.NumberOfFrames = file_loading.MAX_FRAMES
    del dataset.PixelData
    with pytest.raises(ImageError, match="limit of 20,000 frames"):
        preprocess_bytes([dataset, dataset])


def test_preprocess_deflated_dicom_is_rejected():
    dataset = make_series()[0]
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with pytest.raises(ImageError, match="is deflated DICOM"):
        preprocess_bytes([dataset])


def test_preprocess_zip_holds_one_member_at_a_time():
    large_file = to_dicom_bytes(make_dataset(np.zeros((1024, 1024), np.uint16)))
    archive = to_zip_bytes([*map(to_dicom_bytes, make_series()), *[large_file] * 20])
    assert measure_peak_bytes(lambda: preprocess_bytes([archive])) < 4 * len(large_file)


def test_preprocess_oversized_zip_member_is_rejected(monkeypatch):
    monkeypatch.setattr(file_loading, "MAX_MEMBER_BYTES", 100_000)
    with pytest.raises(ImageError, match="file in a zip that is larger than the limit"):
        preprocess_bytes([to_zip_bytes([to_dicom_bytes(make_enhanced_dicom([0]))])])


def test_preprocess_stack_decodes_only_selected_slice(monkeypatch):
    decoded_positions = []
    decode_frame = DicomStudy.decode_frame

    def record_decode(study, header):
        decoded_positions.append(header.position)
        return decode_frame(study, header)

    monkeypatch.setattr(DicomStudy, "decode_frame", record_decode)
    preprocess_bytes([make_enhanced_dicom([-1, 0, 1])])
    assert decoded_positions == decoded_positions[:1] * FRAME_COUNT


def test_preprocess_large_nifti_is_streamed(monkeypatch):
    content = make_nifti(np.linspace(-2, 2, 61))
    expected = preprocess_bytes([content])
    monkeypatch.setattr(nifti, "MAX_CACHED_BYTES", 0)
    assert_same_input(preprocess_bytes([content]), expected)
    peak_bytes = measure_peak_bytes(lambda: preprocess_bytes([content]))
    assert peak_bytes < len(gzip.decompress(content)) / 2


def test_letterbox_image_in_strips_matches_one_resize(monkeypatch):
    pixels = np.random.default_rng(0).integers(5, 255, (300, 300), np.uint8)
    expected = Image.fromarray(pixels - np.float32(5)).resize((128, 128), Image.Resampling.BILINEAR)
    monkeypatch.setattr(still, "STRIP_PIXELS", 10_000)
    np.testing.assert_array_equal(still.letterbox_image(pixels, 5, 128)[0], expected)


@pytest.mark.parametrize("method_name", ["_decode_stored_values", "list_slices"])
def test_preprocess_out_of_memory_is_not_reported_as_corrupt(method_name, monkeypatch):
    monkeypatch.setattr(DicomStudy, method_name, Mock(side_effect=MemoryError))
    with pytest.raises(ImageError, match="needs too much memory"):
        preprocess_bytes(make_series())
