import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barocard import BarocardError
from barocard_scoring.schema.columns import Column
from barocard_scoring.tabular.dataframe_parsing import parse_numeric_column
from barocard_scoring.tabular.readers import open_table
from barocard_scoring.tabular.table_loading import load_table
from barocard_scoring.utils.number_text import parse_number
from support.table_files import SIZE, load_content, write_table

PATIENT_ROWS = "".join(f"{number},{'FM'[number % 2]},{20 + number}\n" for number in range(12))


def test_load_table_ambiguous_number_needs_decimal_separator(tmp_path):
    with pytest.raises(BarocardError, match=r"in row 2, size .* ambiguous .* `decimal`"):
        load_content(tmp_path, "size;sex\n1.234;F\n")


def test_load_table_separator_of_other_column_applies(tmp_path):
    table = load_content(tmp_path, "size;sex;other\n1.234;F;0,5\n1,234;M;7\n")
    assert parse_numeric_column(SIZE, table["size"]).tolist() == [1234, 1.234]


def test_load_table_ambiguous_number_with_unit_uses_file_separator(tmp_path):
    table = load_content(tmp_path, "size;sex\n1,234 mg;F\n", decimal=",")
    assert parse_numeric_column(Column(name="size", unit="mg"), table["size"]).tolist() == [1.234]


@given(
    cells=st.lists(st.sampled_from(["1,234", "-1.234", "12,5", "12.5", "7", "NA"]), min_size=1),
    decimal=st.sampled_from(".,"),
)
def test_load_table_result_parses_without_read_options(tmp_path_factory, cells, decimal):
    content = "size;sex\n" + "".join(f"{cell};F\n" for cell in cells)
    table = load_content(tmp_path_factory.mktemp("table"), content, decimal=decimal)
    expected = np.array([parse_number(cell, decimal) for cell in cells], float)
    np.testing.assert_equal(parse_numeric_column(SIZE, table["size"]), expected)


def test_load_table_declared_category_is_not_rewritten(tmp_path):
    columns = [Column(name="size", type="category")]
    assert load_content(tmp_path, "size;sex\n1.234;F\n", columns)["size"].tolist() == ["1.234"]


def test_load_table_code_resembling_number_is_not_rewritten(tmp_path):
    table = load_content(tmp_path, "size;sex\nE11.9;F\nI27.0;F\nI50.1;M\n250.123;F\n")
    assert table["size"].iloc[-1] == "250.123"


def test_load_table_image_paths_are_joined_to_file_directory(tmp_path):
    path = write_table(tmp_path, "Scan,size\n cines\\a.nii ,1\n,2\n/data/b.nii,3\n")
    table = load_table(open_table(path, ["scan"]), image_columns=["scan"])
    assert table.Scan.tolist() == [str(tmp_path / "cines/a.nii"), "", "/data/b.nii"]


@pytest.mark.parametrize("first_row", [",,mm", "Record,Sex at birth,Size (mm)", "-,F/M,%"])
def test_load_table_units_row_names_cause(tmp_path, first_row):
    with pytest.raises(BarocardError, match=r"row 2 .* looks like a row of units"):
        load_content(tmp_path, f"id,sex,size\n{first_row}\n{PATIENT_ROWS}")


@pytest.mark.parametrize("first_row", ["99,,not done", ",F,not done", ",X,NA", ",,declined"])
def test_load_table_first_patient_with_text_is_not_a_units_row(tmp_path, first_row):
    columns = [Column(name="size", unknown_codes=["declined"])]
    assert len(load_content(tmp_path, f"id,sex,size\n{first_row}\n{PATIENT_ROWS}", columns)) == 13


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2"], pd.Series([1, 2])),
        (["1", "NA", "2"], pd.Series([1, None, 2], dtype="Int64")),
        (["1,5", "1.234", "#DIV/0!"], pd.Series([1.5, 1234, np.nan])),
        (["007", "7"], pd.Series(["007", "7"], dtype="string")),
        (["0", "1", "NA"], pd.Series(["0", "1", "NA"], dtype="string")),
        (["12345678901234567", "1"], pd.Series(["12345678901234567", "1"], dtype="string")),
    ],
)
def test_load_table_text_of_numbers_is_typed_unless_its_form_matters(tmp_path, cells, expected):
    content = "size;sex\n" + "".join(f"{cell};F\n" for cell in cells)
    table = load_content(tmp_path, content, decimal=",")
    pd.testing.assert_series_equal(table["size"], expected, check_index=False, check_names=False)
