"""Tables whose image column holds study UIDs, and the PACS's settings."""

import numpy as np
import pandas as pd
import pytest
from pydicom import uid

from barocard_scoring.dicomweb.types import load_pacs_config
from barocard_scoring.errors import BarocardError, PacsError
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_scoring.tabular.table_loading import resolve_image_paths
from support.hospital import IMAGE_RECORD, MARKER, PHANTOM_UID
from support.images import (
    MOTION_CINE,
    STILL,
    assert_same_input,
    make_dataset,
    make_enhanced_dicom,
    make_phantom,
    make_series,
    preprocess_bytes,
    to_dicom_bytes,
    to_zip_bytes,
)
from support.pacs import PacsResponse

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def pacs_url(pacs, monkeypatch):
    monkeypatch.setenv("BAROCARD_DICOMWEB_URL", pacs.url)


def make_column(*cells):
    return ImageColumn(pd.DataFrame({"image": cells}), "image")


def store_study(pacs, study_uid, datasets):
    for dataset in datasets:
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study_uid, f"{study_uid}.1"
    files = list(map(to_dicom_bytes, datasets))
    pacs.orthanc.post("/instances", content=to_zip_bytes(files)).raise_for_status()
    return files


def get_file_bodies(pacs):
    bodies = (exchange.response.body for exchange in pacs.exchanges)
    return [body for body in bodies if b"DICM" in body]


def test_predict_uid_equals_path(registry, phantom_files, tmp_path):
    (tmp_path / "study.zip").write_bytes(to_zip_bytes(phantom_files))
    table = pd.DataFrame([IMAGE_RECORD | {"image": cell} for cell in ("study.zip", PHANTOM_UID)])
    predictions = registry.load("plr").predict(resolve_image_paths(table, ["image"], tmp_path))
    assert np.isfinite(predictions["estimate"][0])
    pd.testing.assert_series_equal(predictions.loc[1], predictions.loc[0], check_names=False)


def test_read_enhanced_multiframe_study_equals_file(pacs):
    files = store_study(pacs, "1.4", [make_enhanced_dicom(range(3))])
    image = make_column("1.4").read(0, MOTION_CINE)
    assert_same_input(image, preprocess_bytes(files, MOTION_CINE))


def test_read_still_study_equals_file(pacs):
    files = store_study(pacs, "1.5", [make_dataset(make_phantom()[0])])
    image = make_column("1.5").read(0, STILL)
    np.testing.assert_array_equal(image.pixels, preprocess_bytes(files, STILL).pixels)
    assert make_column("1.5").detect_kind(0) == "still"


@pytest.mark.parametrize(
    ("study_uid", "sop_class", "removed_keyword"),
    [("1.51", uid.MRSpectroscopyStorage, "PixelData"), ("1.52", "1.3.12.2.1107.5.9.1", "Columns")],
)
def test_read_still_study_ignores_non_image_with_rows(pacs, study_uid, sop_class, removed_keyword):
    image, other = make_dataset(make_phantom()[0]), make_dataset(make_phantom()[1])
    other.SOPClassUID = sop_class
    for keyword in {"PixelData", removed_keyword}:
        delattr(other, keyword)
    store_study(pacs, study_uid, [image, other])

    actual = make_column(study_uid).read(0, STILL)
    np.testing.assert_array_equal(actual.pixels, preprocess_bytes([image], STILL).pixels)
    assert not any(other.SOPInstanceUID.encode() in body for body in get_file_bodies(pacs))


def test_detect_kind_study_of_many_frames_is_cine():
    assert make_column(PHANTOM_UID).detect_kind(0) == "cine"


def test_read_mixed_series_fetches_only_stack_instances(pacs):
    cine, scout = make_series(spacing=(6, 6)), make_dataset(make_phantom()[0])
    store_study(pacs, "1.6", [*cine, scout])
    make_column("1.6").read(0, MOTION_CINE)
    traffic = b"".join(exchange.response.body for exchange in pacs.exchanges)
    assert cine[0].PixelData in traffic
    assert scout.PixelData not in traffic


def test_read_directory_named_by_uid_is_preferred(pacs, phantom_files, tmp_path):
    (tmp_path / PHANTOM_UID).mkdir()
    (tmp_path / PHANTOM_UID / "study.zip").write_bytes(to_zip_bytes(phantom_files))
    table = resolve_image_paths(pd.DataFrame({"image": [PHANTOM_UID]}), ["image"], tmp_path)
    image = ImageColumn(table, "image").read(0, MOTION_CINE)
    assert (image.slice_count, image.frame_count) == (3, 12)
    assert pacs.exchanges == []


def test_read_unknown_study_rejects_its_row():
    error = make_column(f"1.3.{MARKER}").read(0, MOTION_CINE)
    assert str(error) == "image names a study that the PACS does not have"


def test_read_uid_without_pacs_names_the_variable(monkeypatch):
    monkeypatch.delenv("BAROCARD_DICOMWEB_URL")
    assert "BAROCARD_DICOMWEB_URL" in str(make_column(PHANTOM_UID).read(0, MOTION_CINE))


def test_read_failing_pacs_stops_the_table(pacs):
    pacs.intercept = lambda path, forward: PacsResponse(500)
    with pytest.raises(PacsError, match="status 500"):
        make_column(PHANTOM_UID).read(0, MOTION_CINE)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("URL", "127.0.0.1/dicom-web"),
        ("URL", f"http://user:{MARKER}@127.0.0.1"),
        ("URL", f"http://127.0.0.1?token={MARKER}"),
        ("URL", "http://127.0.0.1:port"),
        ("TIMEOUT_SECONDS", "0"),
        ("TOKEN", f"{MARKER}\nX-Other: 1"),
        ("TOKEN_FILE", "absent"),
    ],
)
def test_load_config_invalid_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"BAROCARD_DICOMWEB_{name}", value)
    with pytest.raises(BarocardError, match=f"BAROCARD_DICOMWEB_{name} ") as error:
        load_pacs_config()
    assert MARKER not in str(error.value)
