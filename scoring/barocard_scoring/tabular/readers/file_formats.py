"""Identification of a table file's format by its signature."""

import re
from pathlib import Path

from barocard_scoring.errors import TableError

SIGNATURE_LENGTH = 64

_SUPPORTED_SIGNATURES: dict[str, bytes] = {
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "parquet": rb"PAR1",
    # Before release 117: the release number, the byte order and the file type.
    "Stata": rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01",
    "SPSS": rb"\$FL[23]",
    "SPSS portable": rb"(?s).{40}ASCII SPSS PORT FILE",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}",
}
# An optional byte-order mark and whitespace. UTF-16 has a zero byte beside each character.
_TEXT_START = rb"(?i)[\xef\xbb\xbf\xff\xfe\x00\s]*"
_UNSUPPORTED_SIGNATURES = {
    "an XML document": _TEXT_START + rb"<\x00?\?",
    "an HTML page": _TEXT_START + rb"(<\x00?[a-z!]|MIME-Version:)",
    "an R data file": rb"RD[AX][23]\n|X\n\x00\x00\x00[\x02\x03]",
    "a compressed file, or R data": rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "a Feather file": rb"ARROW1\x00|FEA1\x00",
    "an SQLite database": rb"SQLite format 3\x00",
    "an Access database": rb"\x00\x01\x00\x00Standard (Jet|ACE) DB",
    "a PDF document": rb"%PDF-",
}


def detect_file_format(path: Path) -> str:
    """Return the format of a file, or raise a `TableError` that names an unsupported one."""
    with path.open("rb") as file:
        signature = file.read(SIGNATURE_LENGTH)

    for file_format, pattern in _SUPPORTED_SIGNATURES.items():
        if re.match(pattern, signature):
            return file_format

    for description, pattern in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, signature):
            raise TableError(
                f"{path} is {description}, which barocard does not read: save the table as CSV, "
                "Excel or Parquet"
            )
    return "text"
