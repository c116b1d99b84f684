from pathlib import Path

import pydicom
import pytest

from barocard_scoring.errors import ImageError
from barocard_scoring.images.dicom_parsing import PIXEL_DATA_TAG, ParsingBudget, read_dicom_header

SAMPLE_PATHS = sorted(Path(pydicom.__file__).parent.glob("data/test_files/*.dcm"))
REJECTED_SAMPLES = {"image_dfl.dcm": "deflated", "MR_truncated.dcm": "truncated"}
TAGS = [0x00080018, 0x00280010, PIXEL_DATA_TAG]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", SAMPLE_PATHS, ids=lambda path: path.name)
def test_read_dicom_header_matches_dcmread_on_its_sample_files(path):
    content = path.read_bytes()
    if path.name in REJECTED_SAMPLES:
        with pytest.raises(ImageError, match=REJECTED_SAMPLES[path.name]):
            read_dicom_header(content, ParsingBudget(), TAGS)
        return

    expected = pydicom.dcmread(path, force=True)
    header = read_dicom_header(content, ParsingBudget(), TAGS)
    if header is None:
        assert "PixelData" not in expected
        return

    assert header.dataset.get("SOPInstanceUID") == expected.get("SOPInstanceUID")
    assert header.dataset.get("Rows") == expected.get("Rows")
    offset, length, _ = header.pixel_data or (0, 0, None)
    assert content[offset : offset + length].startswith(expected.get("PixelData") or b"")
