import csv
import io
from pathlib import Path

import pytest

from support.cards import FIELDS
from support.cli import run_cli

pytestmark = pytest.mark.slow

HEADER = ",".join(FIELDS)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """The result of scoring a valid row, an invalid row, and a row with a missing value."""
    path = tmp_path_factory.mktemp("predict") / "in.csv"
    path.write_text(
        f"id,flag,{HEADER}\n"
        "007,=1+1,10,1.20,30,1000,190\n"
        '008,"a,b",3,0.4,0.6173,500,140\n'
        "009,-1,3,0.4,60,500,\n"
    )
    return run_cli("predict", "mpap", path, status=1)


@pytest.fixture
def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


@pytest.fixture
def truncated_table(working_directory):
    """A table whose last row, far past the first chunk, is incomplete."""
    path = Path("in.csv")
    path.write_text(f"{HEADER}\n" + "10,1.2,30,1000,190\n" * 150_000 + "10,1")
    return path


def test_predict_appends_output_columns(rows):
    assert list(rows[0]) == [
        *("id", "input_flag", *FIELDS),
        *("estimate", "low", "high", "range_low", "range_high", "flag", "probability", "baseline"),
        *(f"points_{field}" for field in FIELDS),
        *("model", "warnings", "error"),
    ]


def test_predict_escapes_formulas(rows):
    assert [row["input_flag"] for row in rows] == ["'=1+1", "a,b", "-1"]


def test_predict_valid_row_keeps_input_text(rows):
    expected = {"id": "007", "vmi": "1.20", "estimate": "59.31", "flag": "true", "model": "mpap@1"}

    assert rows[0].items() >= expected.items()


def test_predict_invalid_row_has_error_and_no_estimate(rows):
    assert rows[1]["estimate"] == ""
    assert rows[1]["error"].startswith("rvef is outside")


def test_predict_missing_value_gives_range_and_no_flag(rows):
    assert rows[2].items() >= {"range_low": "14.81", "range_high": "25.52", "flag": ""}.items()


def test_predict_error_names_row_and_omits_value(result):
    assert "row 3: rvef" in result.stderr
    assert "6173" not in result.stderr


def test_predict_truncated_table_keeps_existing_output(truncated_table, tmp_path):
    output_path = tmp_path / "out.csv"
    output_path.write_text("yesterday")

    result = run_cli("predict", "mpap", truncated_table, "--out", output_path, status=2)

    assert "row 150002" in result.stderr
    assert output_path.read_text() == "yesterday"
    assert not list(tmp_path.glob(".*"))


def test_predict_truncated_table_prints_nothing(truncated_table):
    assert not run_cli("predict", "mpap", truncated_table, status=2).stdout


def test_predict_output_equal_to_input_is_rejected(truncated_table):
    result = run_cli("predict", "mpap", truncated_table, "--out", truncated_table, status=2)

    assert "table itself" in result.stderr
