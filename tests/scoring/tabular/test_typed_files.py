"""Parquet, SPSS, SAS and Stata files, whose columns have types."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from barocard import BarocardError, read_table, train
from barocard_scoring.schema.columns import Column
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe, to_string_array
from support.table_files import FEATURES, load_content

TABLE = pd.DataFrame({"size": [49.17, None, 0.1 + 0.2, 1234.0], "sex": ["F", "M", None, "F"]})
TYPED_TABLE = TABLE.astype({"size": "float32", "sex": "category"})
ENCODED_VALUES = [[49.17, np.nan, 0.3, 1234], [0, 1, np.nan, 0]]


def to_stata_bytes(table, **options):
    file = io.BytesIO()
    table.to_stata(file, write_index=False, **options)
    return file.getvalue()


def test_parquet_float32_keeps_its_digits_beside_nested_column(tmp_path):
    content = TYPED_TABLE.assign(other=[[1], [], None, [2]]).to_parquet()
    values = parse_dataframe(FEATURES, load_content(tmp_path, content))
    np.testing.assert_equal(values, ENCODED_VALUES)


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([True, False], "bool"),
        ([True, None], "boolean"),
        ([1, 2], "int64"),
        ([2**60 + 1, None], "Int64"),
        ([0.1, None], "float64"),
        (["36h", None], "timedelta64[us]"),
    ],
)
def test_parquet_typed_column_keeps_type_and_values(tmp_path, cells, dtype):
    expected = pd.Series(cells, dtype=dtype, name="size")
    table = load_content(tmp_path, expected.to_frame().to_parquet())
    pd.testing.assert_series_equal(table["size"], expected, check_index=False)


@pytest.mark.parametrize(
    ("index", "expected_extra_columns"),
    [
        pytest.param(pd.Index([3, 5, 8, 20]), [], id="filtered"),
        pytest.param(pd.Index([0, 1, 1, 0]), [], id="concatenated"),
        pytest.param(pd.Index([3, 5, 8, 20], name="serial"), [], id="named"),
        pytest.param(pd.Index([3, 3, 8, 8], name="patient"), ["patient"], id="repeated_patients"),
    ],
)
def test_parquet_index_is_dropped_unless_it_groups_rows(tmp_path, index, expected_extra_columns):
    table = load_content(tmp_path, TABLE.set_axis(index).to_parquet())
    assert list(table.columns) == ["size", "sex", *expected_extra_columns]


def test_parquet_index_with_expected_name_is_kept(tmp_path):
    assert "size" in load_content(tmp_path, TABLE.set_index("size").to_parquet())


def test_parquet_without_rows_gives_empty_table(tmp_path):
    assert load_content(tmp_path, TABLE[:0].to_parquet()).shape == (0, 2)


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_labels_and_missing_values_are_read(tmp_path, version):
    table = load_content(tmp_path, to_stata_bytes(TYPED_TABLE, version=version))
    np.testing.assert_equal(parse_dataframe(FEATURES, table), ENCODED_VALUES)


@pytest.mark.parametrize("serialize", [pd.DataFrame.to_parquet, to_stata_bytes])
def test_reader_text_column_with_decimal_commas_is_detected(tmp_path, serialize):
    content = serialize(pd.DataFrame({"size": ["0,98", "1,234"], "sex": "F"}))
    assert parse_dataframe(FEATURES, load_content(tmp_path, content))[0].tolist() == [0.98, 1.234]


@pytest.mark.parametrize("text_cells", [["0,5", "1,5"], ["0,5", "1.5"]])
def test_parquet_decimal_column_is_independent_of_text_separator(tmp_path, text_cells):
    table = pd.DataFrame({"size": [Decimal("1.234"), None], "sex": "F", "other": text_cells})
    values = parse_dataframe(FEATURES, load_content(tmp_path, table.to_parquet()))
    np.testing.assert_equal(values[0], [1.234, np.nan])


def test_stata_unlabeled_value_is_independent_of_text_separator(tmp_path):
    table = pd.DataFrame({"size": [1.234, 9], "sex": "F", "other": "0,5"})
    content = to_stata_bytes(table, value_labels={"size": {9: "NA"}})
    values = parse_dataframe(FEATURES, load_content(tmp_path, content, decimal=","))
    np.testing.assert_equal(values[0], [1.234, np.nan])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_stata_unlabeled_value_keeps_its_digits(tmp_path, dtype):
    table = pd.DataFrame({"size": pd.Series([49.17, 9, None], dtype=dtype), "sex": "F"})
    content = to_stata_bytes(table, value_labels={"size": {9: "NA"}})
    values = parse_dataframe(FEATURES, load_content(tmp_path, content))
    np.testing.assert_equal(values[0], [49.17, np.nan, np.nan])


def test_stata_partly_labeled_column_keeps_other_values(tmp_path):
    content = to_stata_bytes(
        pd.DataFrame({"size": [3, 99]}), value_labels={"size": {99: "unknown"}}
    )
    cells = to_string_array(load_content(tmp_path, content)["size"])
    assert cells.to_pylist() == ["3", "unknown"]


@pytest.mark.parametrize("serialize", [pd.DataFrame.to_parquet, to_stata_bytes])
def test_reader_truncated_file_is_rejected(tmp_path, serialize):
    with pytest.raises(BarocardError, match="corrupt"):
        load_content(tmp_path, serialize(TABLE)[:-40])


@pytest.mark.parametrize(
    ("signature", "description"),
    [
        (b'<table border="1">', "an HTML page"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html>", "an HTML page"),
        ("<html>".encode("utf-16"), "an HTML page"),
        (b'<?xml version="1.0"?>', "an XML document"),
        (b"\x1f\x8b\x08\x00", "a compressed file, or R data"),
        (b"ARROW1\x00\x00", "a Feather file"),
    ],
)
def test_open_table_unsupported_format_is_named(tmp_path, signature, description):
    with pytest.raises(BarocardError, match=f"is {description}, which barocard does not read"):
        load_content(tmp_path, signature + bytes(100))


@pytest.mark.parametrize("suffix", ["sav", "por", "sas7bdat", "xport", "dta"])
def test_statistical_file_gives_its_values(tmp_path, suffix):
    path = tmp_path / "table"
    getattr(pyreadstat, f"write_{suffix}")(TABLE.round(2), path)
    np.testing.assert_allclose(parse_dataframe(FEATURES, read_table(path)), ENCODED_VALUES, 1e-12)


def test_spss_declared_missing_values_are_unknown(tmp_path):
    table = pd.DataFrame({"size": [1.5, 99, 950], "sex": [1.0, 2, 9]})
    pyreadstat.write_sav(
        table,
        tmp_path / "table.sav",
        variable_value_labels={"sex": {1: "F", 2: "M", 9: "refused"}},
        missing_ranges={"size": [99, {"lo": 900, "hi": 999}], "sex": [9]},
    )
    values = parse_dataframe(FEATURES, read_table(tmp_path / "table.sav"))
    np.testing.assert_equal(values, [[1.5, np.nan, np.nan], [0, 1, np.nan]])


@pytest.mark.parametrize(
    ("labels", "declaration", "expected"),
    [
        ({85: "85 or older"}, None, [3, 85]),
        ({85: "not asked"}, None, [3, "not asked"]),
        ({85: "oldest"}, {"limits": [0, 90]}, [3, 85]),
        ({3: "other", 85: "other"}, None, ["other", "other"]),
        ({3: "low", 85: "high"}, {"levels": [3, 85]}, [3, 85]),
        ({3: "low", 85: "high"}, {"levels": ["low", "high"]}, ["low", "high"]),
    ],
)
def test_stata_labeled_code_is_read_as_what_it_means(tmp_path, labels, declaration, expected):
    path = tmp_path / "table.dta"
    pyreadstat.write_dta(pd.DataFrame({"x": [3, 85]}), path, variable_value_labels={"x": labels})
    declarations = [Column(name="x", **declaration)] if declaration else []
    assert read_table(path, declarations=declarations).x.tolist() == expected


def write_labeled_outcome(path, codes, labels):
    table = pd.DataFrame({"age": np.arange(60) + 20.5, "outcome": np.repeat(codes, 30)})
    table.loc[[10, 50], "outcome"] = codes[::-1]
    value_labels = {"outcome": dict(zip(codes, labels, strict=True))}
    pyreadstat.write_sav(
        table, path, column_labels={"age": "Age"}, variable_value_labels=value_labels
    )
    return path


def test_train_labeled_code_1_is_the_positive_class(tmp_path):
    path = write_labeled_outcome(tmp_path / "table.sav", [0, 1], ["Stable", "Readmitted"])
    card = train(path, "outcome", n_rules=1).model
    assert card.target.classes == ("Stable", "Readmitted")
    assert card.features[0].label == "Age"


def test_train_labeled_codes_1_and_2_stop_for_positive(tmp_path):
    path = write_labeled_outcome(tmp_path / "table.sav", [1, 2], ["Dead", "Alive"])
    with pytest.raises(BarocardError, match="`positive`"):
        train(path, "outcome")
