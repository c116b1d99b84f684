"""The header values of each DICOM frame, which are all that selecting a stack needs."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from typing import Any, NamedTuple

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from barocard_scoring.errors import ImageError
from barocard_scoring.images.dicom_parsing import (
    PER_FRAME_GROUPS_TAG,
    SHARED_GROUPS_TAG,
    ParsingBudget,
    read_sequence_items,
)
from barocard_scoring.images.file_loading import check_frame_count
from barocard_scoring.images.types import Demographics

MAX_VALUE_BYTES = 512
MAX_AGE_YEARS = 110  # anonymizers write a birth in 1900, or an age of 0

# The attributes that can order frames in time, best first.
CLOCK_KEYWORDS = (
    "TriggerTime",
    "NominalCardiacTriggerDelayTime",
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "DimensionIndexValues",
    "InstanceNumber",
)
_TOP_LEVEL_KEYWORDS = [
    "PatientID",
    "PatientName",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "SeriesNumber",
    "SOPInstanceUID",
    "ImageType",
    "SequenceName",
    "PulseSequenceName",
    "SeriesDescription",
    "ScanningSequence",
    "SequenceVariant",
    "ScanOptions",
    "EchoTime",
    "FlipAngle",
    "InversionRecovery",
    "Tagging",
    "SliceThickness",
    "LossyImageCompression",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "BitsAllocated",
    "PhotometricInterpretation",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "RescaleSlope",
    "RescaleIntercept",
    "TriggerTime",
    "TemporalPositionIdentifier",
    "InstanceNumber",
    "CardiacNumberOfImages",
    "NominalInterval",
    "HeartRate",
    "ComplexImageComponent",
]
# The functional groups in which a multi-frame file stores attributes of its frames.
_FUNCTIONAL_GROUP_KEYWORDS = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    "CardiacSynchronizationSequence": ["NominalCardiacTriggerDelayTime"],
    "FrameContentSequence": ["TemporalPositionIndex", "DimensionIndexValues"],
    "MRImageFrameTypeSequence": ["FrameType", "ComplexImageComponent"],
    "MRModifierSequence": ["InversionRecovery"],
    "MRImagingModifierSequence": ["Tagging"],
    "MREchoSequence": ["EffectiveEchoTime"],
    "MRTimingAndRelatedParametersSequence": ["FlipAngle"],
}
_DEMOGRAPHIC_KEYWORDS = ["StudyDate", "PatientBirthDate", "PatientSex", "PatientAge"]
_DAYS_BY_AGE_UNIT = {"D": 1, "W": 7, "M": 365.25 / 12, "Y": 365.25}
_NON_MAGNITUDE_TYPES = {"P", "PHASE", "PHASE MAP", "VELOCITY", "R", "REAL", "I", "IMAGINARY"}
_BINARY_REPRESENTATIONS = {"US", "UL", "FD"}
_DIGITS_PATTERN = re.compile(r"\d+")
_ESCAPE = "\x1b"  # switches to another character set, which may use only 7 bits

# GE's single-frame files state the component only in a private attribute, where 0 is magnitude.
_GE_CREATOR_TAG, _GE_COMPONENT_TAG = 0x00430010, 0x0043102F
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}

_get_tag = cache(Tag)
HEADER_TAGS = [*map(int, map(Tag, _TOP_LEVEL_KEYWORDS)), _GE_CREATOR_TAG, _GE_COMPONENT_TAG]
DEMOGRAPHIC_TAGS = [*map(int, map(Tag, _DEMOGRAPHIC_KEYWORDS))]

type Numbers = tuple[float, ...]


class Patient(NamedTuple):
    """PatientID and PatientName, decoded with the file's character set."""

    id: str
    name: str
    undecoded: tuple[str, str]
    """The same attributes as stored, for a file that misstates its character set."""


class Protocol(NamedTuple):
    """How a series was acquired, as far as its header states. Absent values are empty or None."""

    name: str
    """Of the pulse sequence, or else the description. Without digits, which vary by slice."""
    options: tuple[str, ...]
    """ScanningSequence, SequenceVariant and ScanOptions."""
    echo_time_ms: float | None
    flip_angle_degrees: float | None


class FrameHeader(NamedTuple):
    """One frame of a DICOM file. An absent or malformed list of numbers is empty."""

    file_index: int
    frame_index: int
    patient: Patient
    study_uid: str
    series_uid: str
    series_number: int | None
    instance_uid: str
    transfer_syntax: str
    protocol: Protocol
    shape: tuple[int, int, int]
    """Rows, columns and samples per pixel."""
    position: Numbers
    orientation: Numbers
    spacing: Numbers
    thickness_mm: float | None
    clocks: tuple[Numbers, ...]
    """The values of `CLOCK_KEYWORDS`."""
    trigger_time_ms: float | None
    instance_number: Numbers
    expected_frame_count: float | None
    heartbeat_ms: float | None
    rescale: tuple[str, str]
    """The slope and the intercept, as text: they are validated if the frame is decoded."""
    is_magnitude: bool
    is_derived: bool
    has_preparation_pulse: bool
    """Inversion or tagging, which change the contrast of a cine."""
    is_lossy: bool


def check_same_patient(first: FrameHeader, second: FrameHeader) -> None:
    """Raise `ImageError` unless two frames have the same PatientID and PatientName."""
    patient, other = first.patient, second.patient
    has_same_text = patient.id == other.id and patient.name == other.name
    if not has_same_text and patient.undecoded != other.undecoded:
        raise ImageError("holds the files of more than one patient")


def get_frame_count(dataset: Dataset) -> int:
    """Return NumberOfFrames, or 1 if it is absent. Raise `ImageError` if it is invalid."""
    frame_count = int(_get_texts(dataset, ["NumberOfFrames"])["NumberOfFrames"] or 1) or 1
    check_frame_count(frame_count)
    return frame_count


def parse_frame_headers(
    dataset: Dataset,
    file_index: int,
    transfer_syntax: str = "",
    budget: ParsingBudget | None = None,
) -> list[FrameHeader]:
    """Extract one header for each frame of an instance, without using its pixel data.

    Parameters
    ----------
    dataset : pydicom.Dataset
        The instance's attributes, from a file or from DICOMweb metadata.
    file_index : int
        Identifies the instance in the returned headers.
    transfer_syntax : str, optional
        Lets two encodings of one instance be recognized as copies.
    budget : ParsingBudget, optional
        Limits the work on sequences that are still unparsed.
    """
    budget = budget or ParsingBudget()
    values = _get_texts(dataset, _TOP_LEVEL_KEYWORDS)
    values["ComplexImageComponent"] = values["ComplexImageComponent"] or _get_ge_component(dataset)
    for groups in read_sequence_items(dataset, SHARED_GROUPS_TAG, budget)[:1]:
        values |= _get_group_values(groups, budget)

    patient = _read_patient(dataset, values)
    per_frame_groups = read_sequence_items(dataset, PER_FRAME_GROUPS_TAG, budget)
    headers = []
    for frame_index in range(get_frame_count(dataset)):
        frame_values = values
        if per_frame_groups:
            frame_values = values | _get_group_values(per_frame_groups[frame_index], budget)
        headers.append(
            _build_header(frame_values, patient, file_index, frame_index, transfer_syntax)
        )
    return headers


def parse_demographics(dataset: Dataset) -> Demographics:
    """Read the sex, age and study date. A malformed or implausible value is left out."""
    values = _get_texts(dataset, _DEMOGRAPHIC_KEYWORDS)
    ages_days: list[float] = []
    with suppress(ValueError, KeyError):
        age = values["PatientAge"]
        ages_days.append(int(age[:-1]) * _DAYS_BY_AGE_UNIT[age[-1:]])
    study_date = None
    with suppress(ValueError):
        study_date = date.fromisoformat(values["StudyDate"]) if values["StudyDate"] else None
        birth_date = date.fromisoformat(values["PatientBirthDate"])
        ages_days.append(((study_date or date.today()) - birth_date).days)

    ages_years = (days / _DAYS_BY_AGE_UNIT["Y"] for days in ages_days)
    plausible_ages = tuple(age for age in ages_years if 0 < age < MAX_AGE_YEARS)
    return Demographics(values["PatientSex"], plausible_ages, study_date)


def _read_patient(dataset: Dataset, values: Mapping[str, str]) -> Patient:
    stored_id, stored_name = values["PatientID"], values["PatientName"]
    patient_id = _decode_text(dataset, "PatientID", stored_id)
    name = _decode_text(dataset, "PatientName", stored_name)
    # A person name may omit its trailing empty components and their delimiters.
    return Patient(patient_id, name.rstrip("^= "), (stored_id, stored_name.rstrip("^= ")))


def _build_header(
    values: Mapping[str, str],
    patient: Patient,
    file_index: int,
    frame_index: int,
    transfer_syntax: str,
) -> FrameHeader:
    image_type = (values.get("FrameType") or values["ImageType"]).split("\\")
    components = {values["ComplexImageComponent"], *image_type[2:]}
    series_number = values["SeriesNumber"]
    heart_rate = _parse_positive_number(values["HeartRate"])
    nominal_interval_ms = _parse_positive_number(values["NominalInterval"])
    clocks = {keyword: _parse_numbers(values.get(keyword, "")) for keyword in CLOCK_KEYWORDS}
    trigger_times_ms = clocks["TriggerTime"] or clocks["NominalCardiacTriggerDelayTime"]
    scanning_sequence = values["ScanningSequence"].split("\\")
    has_inversion = "IR" in scanning_sequence or values["InversionRecovery"] == "YES"
    return FrameHeader(
        file_index=file_index,
        frame_index=frame_index,
        patient=patient,
        study_uid=values["StudyInstanceUID"],
        series_uid=values["SeriesInstanceUID"],
        series_number=int(series_number) if series_number.isdecimal() else None,
        instance_uid=values["SOPInstanceUID"],
        transfer_syntax=transfer_syntax,
        protocol=_parse_protocol(values),
        shape=(int(values["Rows"]), int(values["Columns"]), int(values["SamplesPerPixel"] or 1)),
        position=_parse_numbers(values["ImagePositionPatient"]),
        orientation=_parse_numbers(values["ImageOrientationPatient"]),
        spacing=_parse_numbers(values["PixelSpacing"]),
        thickness_mm=_parse_positive_number(values["SliceThickness"]),
        clocks=tuple(clocks.values()),
        trigger_time_ms=trigger_times_ms[0] if trigger_times_ms else None,
        instance_number=clocks["InstanceNumber"],
        expected_frame_count=_parse_positive_number(values["CardiacNumberOfImages"]),
        heartbeat_ms=nominal_interval_ms or (heart_rate and 60_000 / heart_rate),
        rescale=(values["RescaleSlope"] or "1", values["RescaleIntercept"] or "0"),
        is_magnitude=components.isdisjoint(_NON_MAGNITUDE_TYPES),
        is_derived=image_type[0] == "DERIVED",
        has_preparation_pulse=has_inversion or values["Tagging"] not in ("", "NONE"),
        is_lossy=values["LossyImageCompression"] == "01",
    )


def _parse_protocol(values: Mapping[str, str]) -> Protocol:
    name = values["SequenceName"] or values["PulseSequenceName"] or values["SeriesDescription"]
    return Protocol(
        _DIGITS_PATTERN.sub("", name).strip(),
        (values["ScanningSequence"], values["SequenceVariant"], values["ScanOptions"]),
        _parse_positive_number(values.get("EffectiveEchoTime") or values["EchoTime"]),
        _parse_positive_number(values["FlipAngle"]),
    )


def _get_group_values(groups: Dataset, budget: ParsingBudget) -> dict[str, str]:
    """Return the non-empty attributes in one item of a functional groups sequence."""
    values: dict[str, str] = {}
    for group_keyword, keywords in _FUNCTIONAL_GROUP_KEYWORDS.items():
        for item in read_sequence_items(groups, _get_tag(group_keyword), budget)[:1]:
            values |= {name: text for name, text in _get_texts(item, keywords).items() if text}
    return values


def _get_ge_component(dataset: Dataset) -> str:
    if _GE_COMPONENT_TAG not in dataset or "GEMS_PARM_01" not in dataset.private_creators(0x0043):
        return ""
    code = dataset[_GE_COMPONENT_TAG].value
    return _GE_COMPONENTS.get(code, "") if isinstance(code, int) else ""


def _get_texts(dataset: Dataset, keywords: Sequence[str]) -> dict[str, str]:
    """Apply `_get_text` to each keyword. Looking up integers is faster than pydicom's tags."""
    elements = {int(tag): element for tag, element in dataset.items()}
    return {name: _get_text(elements.get(int(_get_tag(name))), name) for name in keywords}


def _get_text(element: Any, keyword: str) -> str:
    """Return an element as backslash-separated text, which is empty if it is absent.

    This is several times faster than pydicom's validating conversion, whose warnings quote values.
    """
    if element is None or element.value is None:
        return ""
    if isinstance(element, RawDataElement):
        if element.length > MAX_VALUE_BYTES:
            raise ImageError(f"has a DICOM header whose {keyword} is too long")
        if not _is_binary(keyword):
            return bytes(element.value or b"").strip(b" \0").decode("latin-1")
        element = convert_raw_data_element(element)
    if isinstance(element.value, MultiValue | list):
        return "\\".join(map(str, element.value))
    return "" if element.value is None else str(element.value)


def _decode_text(dataset: Dataset, keyword: str, text: str) -> str:
    """Apply SpecificCharacterSet to an attribute's `text` from `_get_text`, if it is valid."""
    if text.isascii() and _ESCAPE not in text:
        return text
    decoded = unicodedata.normalize("NFC", str(dataset[keyword].value).strip())
    return text if "\N{REPLACEMENT CHARACTER}" in decoded else decoded


@cache
def _is_binary(keyword: str) -> bool:
    return dictionary_VR(keyword) in _BINARY_REPRESENTATIONS


def _parse_numbers(text: str) -> Numbers:
    try:
        return tuple(map(float, text.split("\\"))) if text else ()
    except ValueError:
        return ()


def _parse_positive_number(text: str) -> float | None:
    numbers = _parse_numbers(text)
    return numbers[0] if numbers and numbers[0] > 0 else None
