from pathlib import Path

import pydicom
import pytest
from pydicom import uid

from barocard_scoring.images.dicom_parsing import DicomParser, ParsingBudget

SAMPLE_PATHS = sorted(Path(pydicom.__file__).parent.glob("data/test_files/*.dcm"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", SAMPLE_PATHS, ids=lambda path: path.name)
def test_parser_matches_pydicom_on_its_sample_files(path):
    expected = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    parser = DicomParser(path.read_bytes(), ParsingBudget())

    file_meta = expected.file_meta
    assert parser.sop_class == (file_meta.get("MediaStorageSOPClassUID") or "")
    expected_syntax = file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    assert parser.transfer_syntax == expected_syntax
    if not parser.is_deflated:
        attributes = parser.read_attributes([0x00080018, 0x00280010])
        assert attributes.get("SOPInstanceUID") == expected.get("SOPInstanceUID")
        assert attributes.get("Rows") == expected.get("Rows")
