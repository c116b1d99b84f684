"""JSON records and DataFrames are parsed by different code, which must agree."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import (
    ABSENT,
    INVALID,
    UNKNOWN,
    extract_columns,
    find_bin_indices,
    parse_columns,
)
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from support.cards import make_categorical_feature, make_numeric_feature

LEVEL_VARIANTS = [
    ([2, 3], [3, 3.0, "3", "3.0", " 3 "]),
    ([False, True], [True, "true", "TRUE", "True", 1]),
    (["Yes", "No"], ["No", " no", "NO "]),
    (["Mild", "None"], ["None", "none"]),
    (["Mild", "NA"], ["NA", "na"]),
    (["x", "é"], ["e\N{COMBINING ACUTE ACCENT}", "É"]),
    (["AA", "Aa", "aa"], ["Aa", " Aa"]),
]


def parse_as_record(feature_fields, cell):
    return parse_columns([Feature(**feature_fields)], [[cell]], 1).item()


def parse_as_dataframe(feature_fields, cell):
    return parse_dataframe([Feature(**feature_fields)], pd.DataFrame({"x": [cell]})).item()


@pytest.fixture(params=[parse_as_record, parse_as_dataframe])
def parse_cell(request):
    return request.param


@pytest.mark.parametrize(
    ("levels", "cell"), [(levels, cell) for levels, cells in LEVEL_VARIANTS for cell in cells]
)
def test_parse_level_string_variant_matches(parse_cell, levels, cell):
    assert parse_cell(make_categorical_feature("x", *levels), cell) == 1


@pytest.mark.parametrize("cell", ["aA", "NA", "None", 7])
def test_parse_level_ambiguous_or_unlisted_is_invalid(parse_cell, cell):
    assert parse_cell(make_categorical_feature("x", "AA", "Aa", "aa"), cell) == INVALID


@pytest.mark.parametrize("cell", [-999, -999.0, "-999", "Not done", "not done", None])
@pytest.mark.parametrize(
    "fields", [make_numeric_feature("x", limits=[0, 9]), make_categorical_feature("x", "a", "b")]
)
def test_parse_declared_code_is_unknown(parse_cell, fields, cell):
    assert np.isnan(parse_cell(fields | {"unknown_codes": [-999, "not done"]}, cell))


@pytest.mark.parametrize("cell", [True, "3", [3], {}, float("nan"), float("-inf"), 10**400])
def test_parse_columns_non_finite_or_non_number_is_invalid(cell):
    assert parse_as_record(make_numeric_feature("x"), cell) == INVALID


def test_parse_columns_missing_field_is_absent():
    columns = extract_columns(["x"], [{}])
    assert parse_columns([Feature(**make_numeric_feature("x"))], columns, 1).item() == ABSENT


@given(st.lists(st.floats(allow_nan=False), max_size=70), st.lists(st.floats(), max_size=20))
def test_find_bin_indices_long_column_matches_binary_search(cuts, other_values):
    edges = np.array([*sorted(cuts), UNKNOWN])
    values = np.resize([*edges, *other_values, INVALID, ABSENT], 5000)
    np.testing.assert_equal(find_bin_indices(edges, values), edges.searchsorted(values, "right"))


@pytest.mark.parametrize("cell", [2.5, 2**70, None, ..., True, "3", float("inf"), 10**400])
def test_parse_columns_long_column_matches_single_cell(cell):
    features = [Feature(**make_numeric_feature("x"))]
    expected = [*range(99), parse_columns(features, [[cell]], 1).item()]
    np.testing.assert_equal(parse_columns(features, [[*range(99), cell]], 100)[0], expected)
