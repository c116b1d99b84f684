import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barocard import BarocardError
from barocard_scoring.tabular.file_predictions import iter_scored_chunks
from barocard_scoring.tabular.readers import delimited, open_table
from support.card_strategies import RECORDS, generate_card
from support.cards import make_card, make_numeric_feature, make_step_term
from support.table_files import make_workbook, write_table

pytestmark = pytest.mark.slow


@pytest.fixture
def card():
    return make_card(
        [make_numeric_feature("size", unit="%")], [make_step_term("size", [50], [0, 1])]
    )


def score_content(card, directory, content):
    chunks = list(iter_scored_chunks(card, open_table(write_table(directory, content), ["size"])))
    output = chunks[0].csv_header + b"".join(chunk.csv_rows for chunk in chunks)
    return pd.read_csv(io.BytesIO(output))


def test_scored_chunks_many_blocks_keep_row_order(card, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTER_COUNT", 200)
    sizes = np.random.default_rng(0).integers(0, 100, 500)
    table = pd.DataFrame({"row": range(500), "size": sizes})
    output = score_content(card, tmp_path, table.to_csv(index=False))
    expected = table.assign(estimate=(sizes >= 50).astype(int))
    pd.testing.assert_frame_equal(output[["row", "size", "estimate"]], expected)


@given(generate_card(), st.lists(RECORDS, min_size=1, max_size=30))
def test_scored_chunks_match_dataframe_predictions(tmp_path_factory, random_card, records):
    table = pd.DataFrame(records).assign(size=1)
    output = score_content(random_card, tmp_path_factory.mktemp("table"), table.to_csv(index=False))
    expected = pd.read_csv(io.StringIO(random_card.predict(table).to_csv(index=False)))
    pd.testing.assert_frame_equal(output[expected.columns], expected, check_dtype=False)


def test_scored_chunks_many_terms_keep_rows_distinct(tmp_path):
    """The combinations of bins outnumber a 64-bit key."""
    names = [f"x{index}" for index in range(70)]
    terms = [make_step_term(name, [1], [0, index + 1]) for index, name in enumerate(names)]
    wide_card = make_card(list(map(make_numeric_feature, names)), terms)
    table = pd.DataFrame(np.eye(70, dtype=int), columns=names)
    output = score_content(wide_card, tmp_path, table.to_csv(index=False))
    assert output.estimate.tolist() == list(range(1, 71))


def test_scored_chunks_use_file_decimal_separator(card, tmp_path):
    output = score_content(card, tmp_path, "size;other\n1.234;0,5\n1,234;7\n")
    assert output.estimate.tolist() == [1, 0]


def test_scored_chunks_ambiguous_number_rejects_its_row_only(card, tmp_path):
    output = score_content(card, tmp_path, "size;other\n1.234;a\n60%;b\n")
    assert output.error.notna().tolist() == [True, False]


def test_scored_chunks_input_with_output_name_gains_prefix(card, tmp_path):
    output = score_content(card, tmp_path, "size,error,input_error\n1,a,b\n")
    assert list(output.columns[:3]) == ["size", "input_input_error", "input_error"]


def test_scored_chunks_late_malformed_row_raises(card, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTER_COUNT", 20)
    with pytest.raises(BarocardError, match="row 102 has 3"):
        score_content(card, tmp_path, "size,sex\n" + "1,F\n" * 100 + "1,5,F\n")


def test_scored_chunks_uncalculated_feature_raises(card, tmp_path):
    with pytest.raises(BarocardError, match="size is a formula with no stored value"):
        score_content(card, tmp_path, make_workbook([["size", "sex"], ["=1+1", "F"]]))


@given(
    cells=st.lists(st.text("1a-+=@. ;\t\xa0é", max_size=3), min_size=1, max_size=3),
    size=st.sampled_from(["", "-5", "60"]),
    line_break=st.sampled_from(["\n", "\r\n", "\r"]),
    has_final_break=st.booleans(),
)
def test_scored_chunks_copied_lines_equal_formatted_cells(
    tmp_path_factory, cells, size, line_break, has_final_break
):
    card = make_card([make_numeric_feature("size")], [make_step_term("size", [50], [0, 1])])
    lines = ["note,size,other", *(f"{cell},{size},{cell}" for cell in cells)]
    content = line_break.join(lines) + line_break * has_final_break
    outputs = []
    for text in (content, content.replace(",", "|")):  # only commas allow lines to be copied
        reader = open_table(write_table(tmp_path_factory.mktemp("table"), text), ["size"])
        outputs.append(b"".join(chunk.csv_rows for chunk in iter_scored_chunks(card, reader)))
    assert outputs[0] == outputs[1]
