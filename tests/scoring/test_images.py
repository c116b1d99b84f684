"""Reading one cine or still image, in every supported format."""

import random

import nibabel
import numpy as np
import pytest
from pydicom import uid
from pydicom.pixels.utils import _get_jpg_parameters

from barocard_scoring.errors import ImageError
from barocard_scoring.images import file_loading
from barocard_scoring.images.cardiac_phases import detect_cardiac_phases
from barocard_scoring.images.cine import Cine
from barocard_scoring.images.dicom import DicomStudy
from barocard_scoring.images.dicom_series import select_stack
from barocard_scoring.images.file_loading import list_image_files, select_image_files
from barocard_scoring.images.preprocessing import preprocess_image
from barocard_scoring.images.types import FrameSelection
from support.images import (
    CINE,
    FRAME_COUNT,
    PATIENT_ID,
    STILL,
    SYSTOLE,
    assert_same_input,
    compress_dicom,
    encode_still_image,
    make_dataset,
    make_enhanced_dicom,
    make_nifti,
    make_phantom,
    make_series,
    preprocess_bytes,
    to_dicom_bytes,
    to_zip_bytes,
)

pytestmark = pytest.mark.slow

LOSSLESS_SYNTAXES = [
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.ImplicitVRLittleEndian,
]


@pytest.fixture(scope="module")
def reference():
    return preprocess_bytes(make_series())


@pytest.fixture(scope="module")
def gray_frame():
    return (make_phantom()[0] // 4).astype(np.uint8)


def test_preprocess_cine_returns_three_frames(reference):
    assert reference.pixels.shape == (3, 128, 128)


def test_preprocess_cine_detects_phases(reference):
    assert reference.frames.diastole in (0, 1)
    assert reference.frames.systole == SYSTOLE


def test_preprocess_cine_keeps_physical_scale(reference):
    radius_mm = 2 * np.sqrt(np.sum(reference.pixels[2] > 155) / np.pi)
    assert radius_mm == pytest.approx(20, abs=1)


def test_preprocess_shuffled_instance_numbers_orders_by_trigger_time(reference):
    datasets = make_series()
    random.Random(0).shuffle(datasets)
    for index, dataset in enumerate(datasets):
        dataset.InstanceNumber = index
    assert_same_input(preprocess_bytes(datasets), reference)


@pytest.mark.parametrize("has_series_per_slice", [False, True])
def test_preprocess_stack_selects_middle_slice(has_series_per_slice, reference):
    stack = []
    for depth in (1, -1, 0):
        stack += make_series(depth, SeriesInstanceUID=f"1.2.{5 + depth * has_series_per_slice}")
    image = preprocess_bytes([to_zip_bytes([b"a text file", *map(to_dicom_bytes, stack)])])
    assert image.frames.slice == 1
    assert_same_input(image, reference)


def test_preprocess_multi_frame_file_matches_single_frame_files(reference):
    assert_same_input(preprocess_bytes([make_enhanced_dicom([-1, 0, 1])]), reference)


def test_preprocess_evenly_subsampled_cycle_is_accepted():
    datasets = make_series(CardiacNumberOfImages=FRAME_COUNT, NominalInterval=45 * FRAME_COUNT)
    assert preprocess_bytes(datasets[::2]).frames.systole == SYSTOLE // 2


def test_preprocess_requested_frames_override_detected_frames():
    requested = FrameSelection(slice=1, diastole=10, systole=2)
    image = preprocess_bytes([make_nifti([-1, 0, 1])], frames=requested)
    assert image.frames == FrameSelection(slice=1, diastole=10, between=0, systole=2)


def test_preprocess_requested_frame_out_of_range_is_rejected():
    with pytest.raises(ImageError, match="no such systole: choose from 0 to 11"):
        preprocess_bytes(make_series(), frames=FrameSelection(systole=FRAME_COUNT))


def test_preprocess_monochrome1_is_inverted(reference):
    datasets = make_series(
        transform=lambda pixels: 4000 - pixels, PhotometricInterpretation="MONOCHROME1"
    )
    assert_same_input(preprocess_bytes(datasets), reference)


def test_preprocess_rescale_is_applied_per_frame(reference):
    rescaled = make_series(
        transform=lambda pixels: 2 * pixels + 50, RescaleSlope=0.5, RescaleIntercept=-25
    )
    datasets = make_series()
    datasets[SYSTOLE] = rescaled[SYSTOLE]
    assert_same_input(preprocess_bytes(datasets), reference)


@pytest.mark.parametrize("syntax", LOSSLESS_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_preprocess_lossless_files_match_uncompressed(syntax, tmp_path, reference):
    contents = [compress_dicom(dataset, syntax, tmp_path) for dataset in make_series()]
    assert_same_input(preprocess_bytes(contents), reference)


@pytest.mark.parametrize("syntax", LOSSLESS_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_preprocess_lossless_multi_frame_file_matches_uncompressed(syntax, tmp_path, reference):
    content = compress_dicom(make_enhanced_dicom([0]), syntax, tmp_path)
    assert_same_input(preprocess_bytes([content]), reference)


def test_pydicom_private_jpeg_parser_keeps_its_contract():
    """`dicom_codecs` depends on this private function."""
    parameters = _get_jpg_parameters(encode_still_image(np.zeros((8, 8, 3), np.uint8), "jpeg"))
    assert parameters["precision"] == 8
    assert parameters["app"][b"\xff\xe0"].startswith(b"JFIF")


def test_preprocess_anisotropic_pixels_match_square_pixels(reference):
    image = preprocess_bytes(make_series(spacing=(1.5, 3)))
    assert np.abs(image.pixels.astype(int) - reference.pixels).mean() < 0.5


@pytest.mark.parametrize("canonical", [False, True])
def test_preprocess_nifti_in_any_axis_order_matches_dicom(canonical, reference):
    image = preprocess_bytes([make_nifti([-1, 0, 1], canonical)])
    assert_same_input(image, reference, tolerance=1)


def test_preprocess_real_nifti_matches_its_dicom(data):
    from_dicom = preprocess_image(list_image_files(data / "cine/dicom/SCD0000301"), CINE)
    stack = list_image_files(data / "cine/nifti/SCD0000301_4d.nii.gz")
    from_nifti = preprocess_image(stack, CINE, FrameSelection(slice=5))
    assert_same_input(from_nifti, from_dicom, tolerance=1)


@pytest.mark.parametrize(
    "times",
    [
        20 * (np.arange(20) / 20) ** 1.6,
        20 * (np.arange(20) / 20) ** 0.65,
        np.arange(30) / 1.5,
        (np.arange(20.0) + 9) % 20,
    ],
    ids=["slow start", "fast start", "30 frames", "rotated"],
)
def test_detect_cardiac_phases_resampled_real_cycle_keeps_systole(times, data):
    earlier_indices = times.astype(int)
    weights = (times % 1)[:, None, None].astype(np.float32)
    for patient_directory in (data / "cine/dicom").iterdir():
        _, files = select_image_files(list_image_files(patient_directory))
        study = DicomStudy(files)
        slices = study.list_slices(select_stack(study.frames))
        cine = slices[len(slices) // 2].read_cine()
        earlier, later = cine.frames[earlier_indices], cine.frames[(earlier_indices + 1) % 20]
        resampled = Cine(earlier * (1 - weights) + later * weights, cine.steps)
        systole_time = times[detect_cardiac_phases(resampled).systole]
        assert systole_time == pytest.approx(detect_cardiac_phases(cine).systole, abs=1.01)


@pytest.mark.parametrize(
    ("make_contents", "reason"),
    [
        (lambda: make_series() + make_series(1, PatientID="8"), "more than one patient"),
        (lambda: make_series() + make_series(1, StudyInstanceUID="1.9"), "more than one study"),
        (lambda: make_series() + make_series(), "two acquisitions of one slice"),
        (
            lambda: make_series() + make_series(SeriesInstanceUID="1.2.9"),
            "2 equally suitable acquisitions",
        ),
        (lambda: make_series(transform=np.zeros_like), "is blank"),
        (lambda: make_series(transform=lambda _: make_phantom()[0]), "no motion"),
        (lambda: [*make_series()[1:], to_dicom_bytes(make_series()[0])[:-500]], "truncated"),
        (lambda: [make_nifti()[:-2000]], "truncated"),
        (lambda: [to_zip_bytes(map(to_dicom_bytes, make_series()))[:-100]], "truncated"),
        (lambda: [to_zip_bytes([to_zip_bytes([b""])])], "zip inside a zip"),
        (lambda: make_series()[:4] + make_series()[8:], "part of the cardiac cycle"),
        (lambda: make_series(CardiacNumberOfImages=FRAME_COUNT)[:7], "part of the cardiac cycle"),
        (lambda: make_series()[:1], "takes a cine"),
        (lambda: [encode_still_image(make_phantom()[0])], "but this model takes a cine"),
        (lambda: [nibabel.Nifti1Image(make_phantom(), np.eye(4)).to_bytes()], "not a cine"),
        (lambda: [PATIENT_ID.encode()], "is not DICOM, NIfTI, PNG or JPEG"),
        (lambda: [to_zip_bytes([b""] * 5001)], "limit of 5,000 files"),
    ],
)
def test_preprocess_invalid_cine_gives_reason_without_header_values(
    make_contents, reason, caplog, recwarn
):
    with pytest.raises(ImageError, match=reason) as error:
        preprocess_bytes(make_contents())
    assert PATIENT_ID not in str(error.value)
    assert PATIENT_ID not in caplog.text
    assert PATIENT_ID not in str([str(warning) for warning in recwarn])


@pytest.mark.parametrize(
    ("make_contents", "settings"),
    [
        (make_series, CINE),
        (lambda: [make_nifti()], CINE),
        (lambda: [encode_still_image(make_phantom()[0])], STILL),
    ],
    ids=["dicom", "nifti", "png"],
)
def test_preprocess_too_many_pixels_is_rejected(make_contents, settings, monkeypatch):
    monkeypatch.setattr(file_loading, "MAX_PIXELS", 5000)
    with pytest.raises(ImageError, match="5,000 pixels"):
        preprocess_bytes(make_contents(), settings)


@pytest.mark.parametrize(
    "make_content", [make_nifti, lambda: to_zip_bytes([bytes(200_000)])], ids=["nifti", "zip"]
)
def test_preprocess_too_large_when_uncompressed_is_rejected(make_content, monkeypatch):
    monkeypatch.setattr(file_loading, "MAX_UNCOMPRESSED_BYTES", 100_000)
    with pytest.raises(ImageError, match="larger than the limit"):
        preprocess_bytes([make_content()])


def test_preprocess_still_dicom_matches_png(gray_frame):
    from_png = preprocess_bytes([encode_still_image(gray_frame)], STILL)
    from_dicom = preprocess_bytes([make_dataset(gray_frame.astype(np.uint16))], STILL)
    assert np.abs(from_png.pixels.astype(int) - from_dicom.pixels).max() <= 1


def test_preprocess_still_jpeg_approximates_png(gray_frame):
    from_png = preprocess_bytes([encode_still_image(gray_frame)], STILL)
    from_jpeg = preprocess_bytes([encode_still_image(gray_frame, "jpeg")], STILL)
    assert np.abs(from_png.pixels.astype(int) - from_jpeg.pixels).mean() < 6


def test_preprocess_cine_for_still_model_is_rejected():
    with pytest.raises(ImageError, match="takes one still"):
        preprocess_bytes([make_nifti()], STILL)
