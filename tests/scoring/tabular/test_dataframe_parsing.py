import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barocard import BarocardError
from barocard_scoring.schema.columns import Column, Feature
from barocard_scoring.schema.parsing import INVALID, UNKNOWN, parse_number_cell
from barocard_scoring.tabular.dataframe_parsing import (
    parse_categorical_column,
    parse_numeric_column,
    to_string_array,
    with_detected_unit,
)
from support.cards import make_card, make_numeric_feature, make_step_term

COLUMN = Column(name="x")


def parse_numbers(cells, **column_fields):
    return parse_numeric_column(Column(name="x", **column_fields), pd.Series(cells))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *[("3", 3), (" 2.5 ", 2.5), ("1e3", 1000)],
        *[(cell, UNKNOWN) for cell in ["", "NA", "#N/A", "nan"]],
        *[(cell, INVALID) for cell in ["<0.1", "12 mm", "45%", "inf", "None", "10³", "1e999"]],
        *[(cell, INVALID) for cell in ["-nan", "0x10", "-inf"]],
    ],
)
def test_parse_numeric_column_text_cell(cell, expected):
    np.testing.assert_equal(parse_numbers([cell, "1"]), [expected, 1])


@given(st.text("0123456789.,-+e ", max_size=8), st.sampled_from([".", ",", ""]))
def test_parse_numeric_column_bulk_conversion_matches_cell_parser(text, decimal):
    expected = parse_number_cell(COLUMN, text, decimal)
    np.testing.assert_equal(parse_numeric_column(COLUMN, pd.Series([text]), decimal), [expected])


@pytest.mark.parametrize("dtype", ["float32", "Float32", "Float64", "object", "string", "category"])
def test_predict_value_on_cut_is_in_upper_bin_for_any_dtype(dtype):
    card = make_card([make_numeric_feature("x")], [make_step_term("x", [49.17], [0, 1])])
    table = pd.DataFrame({"x": pd.Series([49.17, 49.16, None]).astype(dtype)})
    np.testing.assert_equal(card.predict(table).estimate.to_numpy(), [1, 0, np.nan])


@pytest.mark.parametrize("dtype", ["float64", "Float64", "float64[pyarrow]", "int64"])
def test_parse_numeric_column_unknown_code_leaves_input_unchanged(dtype):
    cells = pd.Series([1, -999], dtype=dtype)
    parse_numeric_column(Column(name="x", unknown_codes=[-999]), cells)
    assert cells.tolist() == [1, -999]


def test_parse_numeric_column_boolean_is_invalid():
    np.testing.assert_equal(parse_numbers(pd.array([True, None])), [INVALID, UNKNOWN])


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series([True, False, True]),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([True, None, False], dtype="bool[pyarrow]"),
        pd.Series([1, 0, 2], dtype="int8"),
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series([1.0, None, 0.5], dtype="float32"),
        pd.Series([1, None, 0], dtype="category"),
        pd.Series([True, False, False], dtype="category"),
        pd.Series([], dtype="boolean"),
    ],
    ids=lambda cells: str(cells.dtype),
)
def test_parse_categorical_column_typed_cells_match_their_text(cells):
    feature = Feature(name="x", type="category", levels=["false", "true"])
    expected = parse_categorical_column(feature, cells.astype("string"))
    np.testing.assert_equal(parse_categorical_column(feature, cells), expected)


@pytest.mark.parametrize("dtype", ["boolean", "category", "object"])
def test_to_string_array_missing_value_is_empty(dtype):
    cells = pd.Series([True, None, False], dtype=dtype)
    assert to_string_array(cells).to_pylist() == ["True", "", "False"]


@pytest.mark.parametrize(
    ("cell", "unit", "expected"),
    [
        ("45%", "%", 45),
        ("12,5 %", "%", 12.5),
        ("25MMHG", "mmHg", 25),
        ("60 mL/min/1.73 m²", "mL/min/1.73 m²", 60),
        ("1.5 days", "hours", 36),
        ("45 kg", "%", INVALID),
        ("5 mg", "g", INVALID),
        ("5 mm", "m", INVALID),
        ("%", "%", INVALID),
        ("<5%", "%", INVALID),
    ],
)
def test_parse_numeric_column_accepts_only_declared_unit(cell, unit, expected):
    assert parse_numbers([cell], unit=unit).item() == expected


@pytest.mark.parametrize(
    ("cell", "limits", "expected"),
    [("54%", [0, 4], 0.54), ("3%", [0, 4], INVALID), ("54%", [0, 400], INVALID)],
)
def test_parse_numeric_column_percentage_is_fraction_if_limits_require(cell, limits, expected):
    assert parse_numbers([cell], limits=limits).item() == expected


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "timedelta64[ns]", "duration[us][pyarrow]"])
@pytest.mark.parametrize(("unit", "expected"), [("days", 1.5), ("h", 36), (None, INVALID)])
def test_parse_numeric_column_duration_is_in_declared_unit(dtype, unit, expected):
    durations = pd.Series(pd.to_timedelta(["36h", None])).astype(dtype)
    np.testing.assert_equal(parse_numbers(durations, unit=unit), [expected, UNKNOWN])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["45%", "50 %", "48", "", "NA"], "%"),
        (["0.4%", "1.5%", "0.7"], "%"),
        ([f"{number} mmHg" for number in range(20)], "mmHg"),
        (pd.to_timedelta(["36h"]), "days"),
        (pd.to_timedelta(["6min"]), "min"),
        (["1A", "2A", "3A"], None),
        (["<25%", "25-50%", ">50%", "0%"], None),
        ([*map(str, range(20)), "6 months"], None),
        ([*map(str, range(20)), "6 days"], None),
        ([1.5, 2.5], None),
    ],
)
def test_with_detected_unit_finds_common_suffix(cells, expected):
    assert with_detected_unit(COLUMN, pd.Series(cells)).unit == expected


def test_with_detected_unit_declared_unit_is_kept():
    assert with_detected_unit(Column(name="x", unit="kg"), pd.Series(["45%"])).unit == "kg"


def test_with_detected_unit_percentages_and_fractions_are_rejected():
    with pytest.raises(BarocardError, match=r"x has both percentages.* and fractions"):
        with_detected_unit(COLUMN, pd.Series(["54%", "60%", "0.48"]))


@pytest.mark.parametrize(
    ("unit", "cell", "expected"),
    [
        ("1/min", "71 1/min", 71),
        ("1/min", "71/min", 71),
        ("1/min", "71 /min", 71),
        ("10^9/L", "2 10^9/L", 2),
        ("10^9/L", "210^9/L", INVALID),
    ],
)
def test_parse_numeric_column_unit_takes_no_digit_from_the_number(unit, cell, expected):
    assert parse_numbers([cell], unit=unit).item() == expected


@given(st.lists(st.sampled_from(["1.050", "1,050", "900,5", "900.5", "7", "", 1.05]), min_size=1))
def test_parse_numeric_column_cell_is_independent_of_other_rows(cells):
    np.testing.assert_equal(parse_numbers(cells), [parse_numbers([cell]).item() for cell in cells])


def test_parse_numeric_column_text_has_decimal_point_as_in_python():
    assert parse_numbers(["1.050", "1,050", "900,5"]).tolist() == [1.05, INVALID, 900.5]


@pytest.mark.parametrize("cell", ["#NULL!", "#DIV/0!", "#VALUE!", "#NAME?", "#N/A", "#WERT!"])
def test_parse_spreadsheet_error_is_unknown_unless_it_is_a_level(cell):
    def parse_level(levels):
        feature = Feature(name="x", type="category", levels=levels)
        return parse_categorical_column(feature, pd.Series([cell])).item()

    assert np.isnan([parse_numbers([cell]).item(), parse_level(["no", "yes"])]).all()
    assert parse_level(["no", cell]) == 1
