"""Recognize the columns of a table that are not measurements of a patient."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.name_matching import casefold_text

_ROW_INDEX_NAME = re.compile(r"(?i:index|unnamed:\ \d+|row[ _.]?(id|no|nr|number|\#)?)")
_PATIENT_ID_NAME = re.compile(
    r"""id | .*\b(mrn|empi)(\ hash)? | seqn | u?subjid | pid | eid | pseudonym
        | (.*\ )? (patient|pat|pt|subject|subj|participant|person|case|record)\ ?
          (id|uid|identifier|no|nr|num|number|code|key|hash|name|\#)
        | patient | subject | participant | person | case | record
        | (nhs|hospital|chart|study)\ ?(no|nr|number|\#)
        | (fall|patienten|pat|patient|patiënt)\ ?(nummer|nr|id) | ipp | nhc
        | (id|no|num|numero|numéro)\ (patient|paciente|paziente)""",
    re.VERBOSE,
)
_OTHER_ID_NAME = re.compile(r"(.*\ )?(id|uu?id|identifier)|id\ .*")
_DATE_NAME = re.compile(r"(?i:(^|[ _.-])(date|dob)([ _.-]|\d|$))|[a-z]Date|^[Dd]ate[A-Z]")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(\w+,?\ )?                                             # a weekday
        ( \d{{1,4}} [-/.]\ ? \d{{1,2}} [-/.]\ ? \d{{1,4}}       # 2021-03-04, 4.3.21
        | \d{{1,2}} (\w\w|\.)? [- /]? {_MONTH} [- /,]* \d{{2,4}}  # 4th March 2021, 04MAR21
        | {_MONTH}\ \d{{1,2}}\w*,?\ \d{{4}} )                   # March 4, 2021
        ([ t,].*)?                                              # a time""",
    re.VERBOSE,
)

MAX_LEVELS = 100
MIN_PATIENT_ID_COUNT = 5
MIN_OTHER_ID_COUNT = 21  # with fewer values, a column such as site_id is a category
LOG_COLUMN_PREFIX = "barocard_"  # of the columns that an export of the prediction log adds
MIN_ROWS_PER_GAP = 40  # a measurement this dense has about 14 ties, and none once in a million
MIN_UNIFORM_COUNT = 100
MIN_UNIFORM_SPREAD = 0.4  # the interquartile range over the range: 0.5 if uniform, 0.27 if normal
MIN_RECORD_NUMBER_DIGITS = 6
MAX_MEASURED_DIGITS = 8


def is_row_index_name(name: str) -> bool:
    """Return whether a column is named like a saved row index."""
    return bool(_ROW_INDEX_NAME.fullmatch(name))


def is_patient_identifier_name(name: str) -> bool:
    """Return whether a column is named like a patient's identifier, such as `subject` or `MRN`."""
    return bool(_PATIENT_ID_NAME.fullmatch(_split_words(name)))


def is_identifier_name(name: str) -> bool:
    """Return whether a column is named like any identifier, such as `MRN` or `visit_id`."""
    return is_named_identifier(name, MIN_OTHER_ID_COUNT)


def is_named_identifier(name: str, distinct_count: int) -> bool:
    """Return whether a column has an identifier's name, and enough distinct values to be one."""
    if is_patient_identifier_name(name):
        return distinct_count >= MIN_PATIENT_ID_COUNT
    has_id_name = bool(_OTHER_ID_NAME.fullmatch(_split_words(name))) or is_row_index_name(name)
    return has_id_name and distinct_count >= MIN_OTHER_ID_COUNT


def has_too_many_levels(distinct_count: int, cell_count: int) -> bool:
    """Return whether text has too many distinct values to be a category."""
    return distinct_count > min(MAX_LEVELS, max(10, cell_count / 2))


def are_dates(texts: Collection[str]) -> bool:
    """Return whether most of the case-folded `texts` are dates."""
    date_count = sum(len(text) < 50 and bool(_DATE.fullmatch(text)) for text in texts)
    return 2 * date_count > len(texts)


def are_date_numbers(name: str, numbers: FloatArray) -> bool:
    """Return whether a column named like a date holds serial days, YYYYMMDD or Unix times."""
    return bool(_DATE_NAME.search(name)) and len(numbers) > 0 and bool(np.median(numbers) > 5000)


def is_row_counter(values: FloatArray, row_indices: NDArray[np.intp]) -> bool:
    """Return whether `values` are the rows' indices, counted from 0 or from 1."""
    if len(values) <= 20 or (offset := values[-1] - row_indices[-1]) not in (0, 1):
        return False
    return bool((values - row_indices == offset).all())


def are_too_precise(values: FloatArray) -> bool:
    """Return whether `values` are integers with more digits than any measurement, as phones are."""
    if np.fmin.reduce(values) < 10**MAX_MEASURED_DIGITS:
        return False
    numbers = values[~np.isnan(values)]
    is_rounded = numbers % 10 == 0
    return not (numbers % 1).any() and bool(len(numbers)) and bool(is_rounded.mean() < 0.5)


def are_record_numbers(values: FloatArray) -> bool:
    """Return whether the known `values` are distinct integers that were assigned, not measured.

    Distinct values alone are no evidence. These are also too dense to lack ties by chance, or are
    sorted, uniformly spread and of one length. Other identifiers stay features, which is the safer
    error: they carry no signal, while a measurement that is left out may.
    """
    if (values[:MIN_ROWS_PER_GAP] % 1 > 0).any():  # most columns need no sort
        return False
    numbers = values[~np.isnan(values)]
    if len(numbers) < MIN_ROWS_PER_GAP or not pd.Index(numbers[:MIN_ROWS_PER_GAP]).is_unique:
        return False
    sorted_numbers = np.sort(numbers)
    gaps, lowest, highest = np.diff(sorted_numbers), sorted_numbers[0], sorted_numbers[-1]
    if lowest < 0 or not gaps.all() or (numbers % 1).any():
        return False
    if len(numbers) >= MIN_ROWS_PER_GAP * np.median(gaps):
        return True

    digit_count = len(str(int(highest)))
    has_fixed_length = digit_count == len(str(int(lowest))) >= MIN_RECORD_NUMBER_DIGITS
    spread = np.ptp(np.quantile(sorted_numbers, [0.25, 0.75])) / (highest - lowest)
    is_uniform = len(numbers) >= MIN_UNIFORM_COUNT and spread >= MIN_UNIFORM_SPREAD
    is_sorted = np.array_equal(numbers, sorted_numbers)
    return bool(has_fixed_length and is_uniform and is_sorted)


def _split_words(name: str) -> str:
    """Convert `PatientID` or `patient_id` to `patient id`."""
    return casefold_text(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name))
