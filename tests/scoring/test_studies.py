"""Selecting one stack from a study as a scanner exports it."""

import gzip
import io
import random
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file

from barocard_scoring.errors import ImageError
from barocard_scoring.images import file_loading
from barocard_scoring.images.dicom import DicomStudy
from barocard_scoring.images.dicom_headers import parse_frame_headers
from barocard_scoring.images.dicom_series import select_stack
from barocard_scoring.images.file_loading import ImageFile, list_image_files, select_image_files
from barocard_scoring.images.preprocessing import preprocess_image
from barocard_scoring.images.types import SeriesSelection
from barocard_scoring.tabular.image_column import ImageColumn
from support.images import (
    CINE,
    FRAME_COUNT,
    MOTION_CINE,
    NORMAL,
    SYSTOLE,
    assert_same_input,
    compress_dicom,
    make_dataset,
    make_enhanced_dicom,
    make_nifti,
    make_phantom,
    make_plane,
    make_sequence,
    make_series,
    preprocess_bytes,
    to_dicom_bytes,
    to_zip_bytes,
)

pytestmark = pytest.mark.slow

SHORT_AXIS_CINE = CINE.model_copy(update={"plane": tuple(NORMAL.tolist())})
LONG_AXIS_ORIENTATION = [0.8, 0.6, 0, -0.48, 0.64, 0.6]
DEFLATED = uid.DeflatedExplicitVRLittleEndian
PRIVATE_CLASS = "1.3.12.2.1107.5.9.1"


def make_numbered_series(number, depth=0, **options):
    options = {"EchoTime": 1.5, "FlipAngle": 60} | options
    return make_series(depth, SeriesNumber=number, SeriesInstanceUID=f"1.2.3.{number}", **options)


def make_stack(numbers):
    """Build three slices, with the series numbers `numbers`."""
    slices = map(make_numbered_series, numbers, (-1, 0, 1), strict=True)
    return [dataset for datasets in slices for dataset in datasets]


def mirror(pixels):
    return pixels[::-1].copy()


def make_non_image(sop_class, transfer_syntax=uid.ExplicitVRLittleEndian, **attributes):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = sop_class, "1.2.4"
    dataset.StudyInstanceUID = "1.2"
    dataset.update(attributes)
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    return dataset


def make_parametric_map():
    dataset = make_dataset(make_phantom()[0], SOPClassUID=uid.ParametricMapStorage)
    dataset.FloatPixelData = make_phantom()[0].astype(np.float32).tobytes()
    del dataset.PixelData
    return dataset


def make_office_document():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    return buffer.getvalue()


def make_single_frames(depths, **attributes):
    return [
        make_dataset(make_phantom()[0], SeriesInstanceUID="1.2.8", **make_plane(depth) | attributes)
        for depth in depths
    ]


def make_ge_phase_series():
    datasets = make_series(transform=mirror)
    for dataset in datasets:
        dataset.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 1)
    return datasets


@pytest.fixture(scope="module")
def reference():
    return preprocess_bytes(make_series())


UNRELATED_FILES = {
    "localizers": lambda: make_single_frames([0, 1], ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
    "parallel single frames": lambda: make_single_frames([2, 3]),
    "single frame at the same position": lambda: make_single_frames([0]),
    "screenshot": lambda: [make_dataset(make_phantom()[0], SeriesInstanceUID="1.2.7")],
    "report": lambda: [make_non_image(uid.BasicTextSRStorage)],
    "deflated report": lambda: [make_non_image(uid.BasicTextSRStorage, DEFLATED)],
    "deflated dose report": lambda: [make_non_image(uid.XRayRadiationDoseSRStorage, DEFLATED)],
    "deflated private object": lambda: [make_non_image(PRIVATE_CLASS, DEFLATED)],
    "private object with rows": lambda: [make_non_image(PRIVATE_CLASS, Rows=1, Columns=1)],
    "private object with empty pixel data": lambda: [
        make_non_image(PRIVATE_CLASS, BitsAllocated=16, PixelData=b"")
    ],
    "parametric map": lambda: [make_parametric_map()],
    "DICOMDIR": lambda: [Path(get_testdata_file("DICOMDIR", download=False)).read_bytes()],
    "compressed log": lambda: [gzip.compress(b"log line\n" * 100)],
    "office document": lambda: [make_office_document()],
    "long axis": lambda: make_numbered_series(9, ImageOrientationPatient=LONG_AXIS_ORIENTATION),
    "phase in its own series": lambda: make_numbered_series(
        9, transform=mirror, ImageType=["ORIGINAL", "PRIMARY", "P"]
    ),
    "phase in the same series": lambda: make_series(
        transform=mirror, ImageType=["ORIGINAL", "PRIMARY", "PHASE MAP", "P"]
    ),
    "phase from a GE scanner": make_ge_phase_series,
    "derived copy": lambda: make_numbered_series(
        9, transform=mirror, ImageType=["DERIVED", "SECONDARY"]
    ),
    "inversion recovery": lambda: make_numbered_series(
        9, transform=mirror, ScanningSequence=["GR", "IR"]
    ),
}


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("kind", UNRELATED_FILES)
def test_preprocess_study_ignores_unrelated_files(kind, is_zipped, reference):
    contents = [
        content if isinstance(content, bytes) else to_dicom_bytes(content)
        for content in [*UNRELATED_FILES[kind](), *make_series()]
    ]
    image = preprocess_bytes([to_zip_bytes(contents)] if is_zipped else contents)
    assert_same_input(image, reference)


def test_preprocess_study_reports_series_and_file_positions():
    image = preprocess_bytes(
        [b"a text file", *make_numbered_series(7), make_non_image(uid.BasicTextSRStorage)]
    )
    assert image.series == SeriesSelection(number=7, files=tuple(range(1, FRAME_COUNT + 1)))


def test_preprocess_zip_reports_position_of_archive():
    archive = to_zip_bytes(map(to_dicom_bytes, make_numbered_series(7)))
    assert preprocess_bytes([b"a text file", archive]).series.files == (1,)


def test_preprocess_reported_files_alone_reproduce_input():
    datasets = make_stack([1, 2, 3]) + UNRELATED_FILES["long axis"]()
    random.Random(0).shuffle(datasets)
    image = preprocess_bytes(datasets)
    repeated = preprocess_bytes([datasets[position] for position in image.series.files])
    assert_same_input(repeated, image)
    assert repeated.frames == image.frames


def test_preprocess_study_selects_plane_of_training_images():
    long_axis_normal = np.cross(LONG_AXIS_ORIENTATION[:3], LONG_AXIS_ORIENTATION[3:])
    settings = CINE.model_copy(update={"plane": tuple(long_axis_normal.tolist())})
    datasets = make_stack([1, 1, 1]) + UNRELATED_FILES["long axis"]()
    assert preprocess_bytes(datasets, settings).series.number == 9


def test_preprocess_requested_series_in_other_plane_is_rejected():
    datasets = make_stack([1, 1, 1]) + UNRELATED_FILES["long axis"]()
    with pytest.raises(ImageError, match="another view"):
        preprocess_bytes(datasets, SHORT_AXIS_CINE, series_number=9)


@pytest.mark.parametrize(
    ("first", "second", "listing"),
    [
        ([4, 4, 4], [8, 8, 8], r"series 4 \(3 slices\), series 8 \(3 slices\)"),
        ([1, 2, 3], [5, 6, 7], r"series 1 to 3 \(3 slices\), series 5 to 7 \(3 slices\)"),
    ],
)
def test_preprocess_equally_suitable_stacks_lists_series(first, second, listing):
    with pytest.raises(ImageError, match=listing):
        preprocess_bytes(make_stack(first) + make_stack(second))


def test_preprocess_requested_series_selects_its_whole_stack():
    image = preprocess_bytes(make_stack([1, 2, 3]) + make_stack([5, 6, 7]), series_number=5)
    positions = tuple(range(3 * FRAME_COUNT, 6 * FRAME_COUNT))
    assert image.series == SeriesSelection(number=5, files=positions)


def test_preprocess_unknown_series_lists_available_series():
    with pytest.raises(ImageError, match="no cine in the requested series: it has series 7"):
        preprocess_bytes(make_numbered_series(7), series_number=8)


def test_preprocess_series_of_nifti_is_rejected():
    with pytest.raises(ImageError, match="no series to choose"):
        preprocess_bytes([make_nifti()], series_number=1)


@pytest.mark.parametrize("numbers", [[1, 1, 1], [1, 2, 3]])
def test_preprocess_repeated_slice_uses_later_acquisition(numbers):
    repeat = make_numbered_series(9, transform=mirror)
    image = preprocess_bytes(make_stack(numbers) + repeat)
    assert (image.slice_count, image.frame_count) == (3, FRAME_COUNT)
    assert_same_input(image, preprocess_bytes(repeat))


@pytest.mark.parametrize("depth", [0, 0.125, 0.5], ids=["same depth", "1 mm off", "between"])
@pytest.mark.parametrize(
    "protocol",
    [
        {"SequenceName": "*fl2d1_9grid"},
        {"PulseSequenceName": "*fl2d1_9grid"},
        {"SeriesDescription": "tagging"},
        {"FlipAngle": 12},
        {"EchoTime": 4},
        {"InversionRecovery": "YES"},
    ],
    ids=str,
)
def test_preprocess_later_series_of_other_protocol_is_ignored(protocol, depth, reference):
    other_series = make_numbered_series(9, depth, transform=mirror, **protocol)
    image = preprocess_bytes(make_stack([1, 2, 3]) + other_series)
    assert image.slice_count == 3
    assert_same_input(image, reference)


@pytest.mark.parametrize(
    "shared_groups",
    [
        {"MRModifierSequence": make_sequence(InversionRecovery="YES")},
        {"MRImagingModifierSequence": make_sequence(Tagging="GRID")},
    ],
    ids=["inversion", "tagging"],
)
def test_preprocess_enhanced_stack_with_preparation_pulse_is_ignored(shared_groups, reference):
    cine, other = make_enhanced_dicom([-1, 0, 1]), make_enhanced_dicom([0, 1, 2])
    other.SeriesInstanceUID = "1.2.9"
    other.SharedFunctionalGroupsSequence[0].update(shared_groups)
    assert_same_input(preprocess_bytes([cine, other]), reference)


def test_preprocess_series_of_unknown_protocol_replaces_no_slice(reference):
    stack = [dataset for depth in (-1, 0, 1) for dataset in make_series(depth, SeriesNumber=1)]
    later_series = make_series(transform=mirror, SeriesNumber=9, SeriesInstanceUID="1.2.9")
    assert_same_input(preprocess_bytes(stack + later_series), reference)


def test_preprocess_slices_with_adapted_parameters_are_one_stack():
    datasets = []
    for depth in range(3):
        protocol = {"SequenceName": f"*tfi2d1_{10 + depth}", "FlipAngle": 60 - 5 * depth}
        datasets += make_numbered_series(1 + depth, depth, **protocol)
    assert preprocess_bytes(datasets).slice_count == 3


@pytest.mark.parametrize("series_number", [1, 9], ids=["same series", "new series"])
@pytest.mark.parametrize("depth", [-0.875, 0.875, 1.25])
def test_preprocess_displaced_repeat_is_not_another_slice(depth, series_number, reference):
    image = preprocess_bytes(make_stack([1, 1, 1]) + make_numbered_series(series_number, depth))
    assert image.slice_count == 3
    assert_same_input(image, reference)


def test_preprocess_thin_slices_stay_distinct():
    depths = (0, 0.25, 0.5)
    datasets = [dataset for depth in depths for dataset in make_series(depth, SliceThickness=2)]
    assert preprocess_bytes(datasets).slice_count == 3


@pytest.mark.parametrize("kind", ["phase in its own series", "phase from a GE scanner"])
def test_preprocess_only_phase_images_are_rejected(kind):
    with pytest.raises(ImageError, match="magnitude images"):
        preprocess_bytes(UNRELATED_FILES[kind]())


def test_preprocess_one_tie_in_trigger_times_is_ordered_by_instance_number(reference):
    datasets = make_series()
    datasets[SYSTOLE].TriggerTime = datasets[SYSTOLE + 1].TriggerTime
    for index, dataset in enumerate(datasets):
        dataset.InstanceNumber = index + 1
    assert_same_input(preprocess_bytes(datasets[::-1]), reference)


def test_preprocess_nifti_with_swapped_slice_and_time_axes_is_rejected(data):
    with pytest.raises(ImageError, match="slice and time axes swapped"):
        preprocess_image([data / "cases/cine_t_z_swapped.nii.gz"], CINE)


def test_preprocess_nifti_with_unit_slice_spacing_matches_true_spacing(data):
    image = preprocess_image([data / "cases/cine_z_spacing_1.nii.gz"], CINE)
    assert_same_input(image, preprocess_image([data / "cases/cine_reference.nii.gz"], CINE))


def test_preprocess_requested_series_overrides_repeated_slice(reference):
    datasets = make_stack([1, 2, 3]) + make_numbered_series(9, transform=mirror)
    assert_same_input(preprocess_bytes(datasets, series_number=2), reference)


def test_preprocess_slice_repeated_within_series_uses_later_acquisition(reference):
    datasets = make_series(transform=mirror) + make_series()
    for index, dataset in enumerate(datasets):
        dataset.InstanceNumber = index + 1
    assert_same_input(preprocess_bytes(datasets), reference)


@pytest.mark.parametrize("has_same_uids", [True, False])
def test_preprocess_copies_in_two_transfer_syntaxes_count_once(has_same_uids, reference, tmp_path):
    datasets = make_series()
    originals = datasets if has_same_uids else make_series()
    copies = [compress_dicom(dataset, uid.JPEGLSLossless, tmp_path) for dataset in originals]
    assert_same_input(preprocess_bytes(copies + datasets), reference)


def test_preprocess_enhanced_file_orders_by_dimension_index(reference):
    dataset = make_enhanced_dicom([0])
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        time_index = groups.CardiacSynchronizationSequence[0].NominalCardiacTriggerDelayTime / 45
        groups.FrameContentSequence = make_sequence(
            DimensionIndexValues=[1, 1, int(time_index) + 1]
        )
        del groups.CardiacSynchronizationSequence
    assert_same_input(preprocess_bytes([dataset]), reference)


def test_preprocess_enhanced_file_ignores_phase_frames(reference):
    dataset = make_enhanced_dicom([0, 1])
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        plane = groups.PlanePositionSequence[0]
        is_phase = plane.ImagePositionPatient != make_plane(0)["ImagePositionPatient"]
        plane.ImagePositionPatient = make_plane(0)["ImagePositionPatient"]
        groups.MRImageFrameTypeSequence = make_sequence(
            ComplexImageComponent="PHASE" if is_phase else "MAGNITUDE"
        )
    assert_same_input(preprocess_bytes([dataset]), reference)


@pytest.mark.parametrize(
    "make_datasets",
    [
        lambda: make_series()[:3],
        lambda: make_series()[-3:],
        lambda: make_series(HeartRate=111)[:7],
        lambda: make_series(-1) + make_series(0)[:7] + make_series(1),
    ],
    ids=["first frames", "last frames", "short for the heart rate", "shorter than other slices"],
)
def test_preprocess_partial_cycle_without_frame_count_is_rejected(make_datasets):
    with pytest.raises(ImageError, match="part of the cardiac cycle"):
        preprocess_bytes(make_datasets())


@pytest.mark.parametrize("content", [b"", bytes(4000)], ids=["empty", "zeros"])
@pytest.mark.parametrize("name", ["IM0005", "1.2.840.5", "IM0005.dcm"])
def test_preprocess_emptied_file_is_rejected_by_position(name, content):
    files = [ImageFile("", to_dicom_bytes(dataset)) for dataset in make_series()]
    files[5] = ImageFile(name, content)
    with pytest.raises(ImageError, match=r"truncated.*\(file 5, counting from 0\)") as error:
        preprocess_image(files, CINE)
    assert name not in str(error.value)


@pytest.mark.parametrize("name", [".nomedia", "LOCKFILE", "notes.txt"])
def test_preprocess_empty_marker_file_is_ignored(name, reference):
    files = [ImageFile("", to_dicom_bytes(dataset)) for dataset in make_series()]
    assert_same_input(preprocess_image([ImageFile(name, b""), *files], CINE), reference)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("study\\", b""),
        ("study\\LOCKFILE", b""),
        ("study/Icon\r", b""),
        ("__MACOSX/study/._0.dcm", b"\0\5\x16\7"),
    ],
)
def test_preprocess_zip_ignores_windows_and_macos_entries(name, content, reference):
    buffer = io.BytesIO(to_zip_bytes(map(to_dicom_bytes, make_series())))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(name, content)
    assert_same_input(preprocess_bytes([buffer.getvalue()]), reference)


def write_macos_copy(directory):
    """Write a cine with the metadata files that macOS and Windows add."""
    for index, dataset in enumerate(make_series()):
        (directory / f"{index}.dcm").write_bytes(to_dicom_bytes(dataset))
        (directory / f"._{index}.dcm").write_bytes(b"\0\5\x16\7")
    for name in (".DS_Store", "Thumbs.db", "desktop.ini"):
        (directory / name).write_bytes(b"metadata")


def test_preprocess_directory_metadata_files_do_not_count(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(file_loading, "MAX_FILES", FRAME_COUNT)
    write_macos_copy(tmp_path)
    assert_same_input(preprocess_image(list_image_files(tmp_path), CINE), reference)


def test_preprocess_zip_metadata_entries_do_not_count(reference, monkeypatch):
    monkeypatch.setattr(file_loading, "MAX_FILES", FRAME_COUNT)
    buffer = io.BytesIO(to_zip_bytes(map(to_dicom_bytes, make_series())))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.mkdir("__MACOSX/study")
        for index in range(FRAME_COUNT):
            archive.writestr(f"__MACOSX/study/._{index}", b"\0\5\x16\7")
    assert_same_input(preprocess_bytes([buffer.getvalue()]), reference)


def test_preprocess_too_many_metadata_entries_are_rejected(monkeypatch):
    monkeypatch.setattr(file_loading, "MAX_ENTRIES", 2)
    with pytest.raises(ImageError, match="limit of 2 entries"):
        preprocess_image([ImageFile("._0", b"")] * 3, CINE)


def test_preprocess_private_class_with_pixels_is_used(reference):
    assert_same_input(preprocess_bytes(make_series(SOPClassUID=PRIVATE_CLASS)), reference)


@pytest.mark.parametrize(
    ("name", "character_set"),
    [
        ("Müller^Jürgen", "ISO_IR 100"),
        ("Иванов^Иван", "ISO_IR 144"),
        ("Yamada^Tarou=山田^太郎", ["", "ISO 2022 IR 87"]),
    ],
)
def test_preprocess_name_in_two_character_sets_is_same_patient(name, character_set, reference):
    cine = make_series(PatientName=name, SpecificCharacterSet=character_set)
    others = make_single_frames([2], PatientName=name, SpecificCharacterSet="ISO_IR 192")
    assert_same_input(preprocess_bytes(cine + others), reference)


def test_preprocess_name_with_undeclared_character_set_is_same_patient(reference):
    cine = make_series(PatientName="Müller", SpecificCharacterSet="ISO_IR 192")
    others = make_single_frames([2], PatientName="Müller".encode())
    assert_same_input(preprocess_bytes(cine + others), reference)


def test_preprocess_names_that_differ_in_an_accent_are_two_patients():
    cine = make_series(PatientName="Müller", SpecificCharacterSet="ISO_IR 100")
    others = make_single_frames([2], PatientName="Möller", SpecificCharacterSet="ISO_IR 192")
    with pytest.raises(ImageError, match="more than one patient"):
        preprocess_bytes(cine + others)


def test_preprocess_undecodable_names_that_differ_are_two_patients():
    options = {"SpecificCharacterSet": "ISO_IR 192"}
    cine = make_series(PatientName="Иванов".encode("cp1251"), **options)
    others = make_single_frames([2], PatientName="Петров".encode("cp1251"), **options)
    with pytest.raises(ImageError, match="more than one patient"):
        preprocess_bytes(cine + others)


def test_preprocess_private_class_truncated_before_pixels_is_rejected():
    datasets = make_series(SOPClassUID=PRIVATE_CLASS)
    del datasets[5].PixelData
    with pytest.raises(ImageError, match="truncated"):
        preprocess_bytes(datasets)


def test_preprocess_name_with_trailing_delimiters_is_same_patient(reference):
    datasets = make_series(PatientName="A^B") + make_single_frames([2], PatientName="A^B^^^")
    assert_same_input(preprocess_bytes(datasets), reference)


def test_preprocess_truncated_zip_member_is_rejected_by_position():
    contents = list(map(to_dicom_bytes, make_series()))
    contents[3] = contents[3][:-10]
    with pytest.raises(ImageError, match=r"truncated \(member 3 of file 1,"):
        preprocess_bytes([b"a text file", to_zip_bytes(contents)])


def test_select_stack_from_dicomweb_metadata_returns_instance_indices():
    datasets = UNRELATED_FILES["long axis"]() + make_stack([1, 2, 3])
    headers = []
    for index, dataset in enumerate(datasets):
        del dataset.PixelData
        headers += parse_frame_headers(Dataset.from_json(dataset.to_json()), index)
    assert select_stack(headers, NORMAL).file_indices == list(range(FRAME_COUNT, 4 * FRAME_COUNT))


def test_detect_kind_requested_series_of_one_frame_is_still(tmp_path):
    views = [
        make_dataset(make_phantom()[0], SeriesNumber=number, SeriesInstanceUID=f"1.2.3.{number}")
        for number in (1, 2)
    ]
    path = tmp_path / "study.zip"
    path.write_bytes(to_zip_bytes(map(to_dicom_bytes, views)))
    table = pd.DataFrame({"image": [str(path)], "image_series": [2]})
    assert ImageColumn(table, "image").detect_kind(0) == "still"


def test_image_column_series_column_selects_series(tmp_path):
    for index, dataset in enumerate(make_numbered_series(4) + make_numbered_series(8)):
        (tmp_path / str(index)).write_bytes(to_dicom_bytes(dataset))
    table = pd.DataFrame({"scan": str(tmp_path), "scan_series": [8, None, 1.5]})
    column = ImageColumn(table, "scan")
    assert column.read(0, CINE).series.number == 8
    assert "equally suitable" in str(column.read(1, CINE))
    assert "not a whole number" in str(column.read(2, CINE))


def make_nifti_with_unscaled_sform(has_qform):
    image = nibabel.Nifti1Image.from_bytes(gzip.decompress(make_nifti()))
    header = image.header.copy()
    header.set_qform(image.affine, code=int(has_qform))
    header.set_sform(image.affine / [*header.get_zooms()[:3], 1], code=2)
    return nibabel.Nifti1Image(np.asarray(image.dataobj), None, header).to_bytes()


@pytest.mark.parametrize("has_qform", [True, False])
def test_preprocess_nifti_with_unscaled_sform_uses_true_spacing(has_qform, reference):
    image = preprocess_bytes([make_nifti_with_unscaled_sform(has_qform)], MOTION_CINE)
    assert_same_input(image, reference, tolerance=1)


def test_preprocess_nifti_with_unscaled_sform_for_format_1_keeps_scale_and_warns():
    image = preprocess_bytes([make_nifti_with_unscaled_sform(has_qform=True)], CINE)
    radius_mm = 2 * np.sqrt(np.sum(image.pixels[2] > 155) / np.pi)
    assert radius_mm == pytest.approx(20 / 3, abs=1)
    assert "contradicts its pixdim" in image.warnings[0]


@pytest.mark.filterwarnings("ignore:::pydicom.*")
@pytest.mark.parametrize(
    "name",
    [
        "SC_rgb_jpeg.dcm",
        "SC_jpeg_no_color_transform.dcm",
        "SC_jpeg_no_color_transform_2.dcm",
        "SC_rgb_dcmtk_+eb+cr.dcm",
        "SC_rgb_jpeg_dcmtk.dcm",
        "SC_rgb_small_odd_big_endian.dcm",
        "SC_rgb_rle.dcm",
        "MR_small_bigendian.dcm",
    ],
)
def test_decode_frame_matches_pydicom_with_other_plugins(name):
    path = get_testdata_file(name, download=False)
    dataset = pydicom.dcmread(path)
    is_jpeg = dataset.file_meta.TransferSyntaxUID in uid.JPEGTransferSyntaxes
    expected = pydicom.pixels.pixel_array(dataset, decoding_plugin="pillow" if is_jpeg else "")

    study = DicomStudy(select_image_files([Path(path)])[1])
    np.testing.assert_allclose(study.decode_frame(study.frames[0]), expected, atol=1)
