"""The patient, the keys and the studies of the tests under tests/hospital."""

from support.images import make_series
from support.stored import RECORDS

MARKER = "73173173"  # stands for a patient value, which no error, log or metric may repeat
PATIENT_ID = f"P{MARKER}"
PHANTOM_UID = f"1.2.{MARKER}"
PACS_TOKEN = "a-token-for-the-pacs"
PACS_KEY = "a-key-with-the-pacs-scope"
PLAIN_KEY = "a-key-with-default-scopes"

IMAGE_RECORD = RECORDS[0]


def make_study(study_uid, depths=range(3)):
    """Build a synthetic stack with one series for each slice."""
    return [
        dataset
        for depth in depths
        for dataset in make_series(
            depth,
            spacing=(6, 6),
            PatientID=PATIENT_ID,
            StudyInstanceUID=study_uid,
            SeriesInstanceUID=f"{study_uid}.{depth + 1}",
            SeriesNumber=depth + 1,
        )
    ]
