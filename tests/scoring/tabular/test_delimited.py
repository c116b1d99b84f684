import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barocard import BarocardError
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from barocard_scoring.tabular.readers import delimited, open_table
from support.table_files import FEATURES, SEX, SIZE, load_content, write_table


@pytest.mark.parametrize(
    "content",
    [
        "size,sex\n1.5,F\n1234,M\n",
        "size,sex\r1.5,F\r1234,M",
        "size\tsex\r\n1.5\tF\r\n1234\tM\r\n",
        "size|sex\n1.5|F\n1234|M\n",
        '"size","sex"\n1.5,"F"\n"1,234","M"\n',
        '"size", "sex"\n"1.5", "F"\n"1,234", "M"\n',
        "size,sex,\n1.5,f,\n  \n1234, M\n,,\n\n",
        "\ufeffClinic export;\r\n;\r\n Size ;SEX\r\n1,5;F\r\n;\r\n1.234;M\r\n",
        "sep=;\nsize;sex\n1,5;F\n1234;M\n",
        "Exported,today,by,the,registry\n,patient,\nward,size,sex\nA,1.5,F\nB,1234,M\n",
    ],
)
def test_reader_layout_variant_gives_clean_values(tmp_path, content):
    table = load_content(tmp_path, content)
    assert parse_dataframe(FEATURES, table).tolist() == [[1.5, 1234], [0, 1]]


def test_reader_space_in_name_and_period_after_level_match(tmp_path):
    features = [SIZE.model_copy(update={"name": "body_size"}), SEX]
    table = load_content(tmp_path, "Body Size,sex\n2,M.\n")
    assert parse_dataframe(features, table).tolist() == [[2], [1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("", "no header", id="empty"),
        pytest.param(
            "size,sex\n1,5,F\n", "header in row 1 .* has 2 cells, but row 2 has 3", id="long_row"
        ),
        pytest.param("size,sex\n1,F\n\n2", "row 4 has 1", id="short_row"),
        pytest.param('size,sex\n1,"F\n2,M\n', "row 2 .* unmatched quote", id="open_quote"),
        pytest.param("size,sex\n1,é\n".encode("cp1252"), "`encoding`", id="encoding"),
        pytest.param("size,sex" + ",x" * 10_000, "limit of 10,000 columns", id="too_wide"),
    ],
)
def test_reader_invalid_file_names_cause(tmp_path, content, cause):
    with pytest.raises(BarocardError, match=cause):
        load_content(tmp_path, content)


@pytest.mark.parametrize("last_line", ['2,"M\n', '2,"M"x\n'])
def test_reader_malformed_quote_after_sample_names_row(tmp_path, last_line):
    with pytest.raises(BarocardError, match=r"row 20002 .* unmatched quote"):
        load_content(tmp_path, "size,sex\n" + "1,F\n" * 20_000 + last_line)


def test_reader_named_encoding_decodes_file(tmp_path):
    table = load_content(tmp_path, "size,sex\n1,é\n".encode("cp1252"), encoding="cp1252")
    assert table.sex.tolist() == ["é"]


def test_reader_unknown_encoding_is_rejected(tmp_path):
    with pytest.raises(BarocardError, match="no text encoding called 'utf-9'"):
        load_content(tmp_path, "size,sex\n", encoding="utf-9")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_reader_byte_order_mark_sets_encoding(tmp_path, encoding):
    table = load_content(tmp_path, "\ufeffsize\tsex\r\n1\té\r\n".encode(encoding))
    assert table.to_dict("list") == {"size": [1], "sex": ["é"]}


def test_reader_header_only_gives_empty_table(tmp_path):
    assert load_content(tmp_path, "size,sex\n").shape == (0, 2)


def test_reader_duplicate_names_are_kept(tmp_path):
    table = load_content(tmp_path, "size,Complete?,sex,Complete?\n1,yes,F,no\n")
    assert list(table.columns) == ["size", "Complete?", "sex", "Complete?"]


@pytest.mark.parametrize("block_size", [1, 12, 1000])
def test_reader_any_block_size_keeps_cells_and_row_numbers(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTER_COUNT", block_size)
    monkeypatch.setattr(delimited, "CHUNK_CELL_COUNT", 2)
    content = 'Title\nsize,sex\n007,"two\nlines"\n\n1.50, F \n2,NA\n'
    table = pd.concat(open_table(write_table(tmp_path, content), ["size"]).iter_chunks())
    assert table.T.to_dict("list") == {3: ["007", "two\nlines"], 5: ["1.50", " F "], 6: ["2", "NA"]}


CELLS = st.text('a1 ",;\n\r\té\ufeff', max_size=4)


@given(
    rows=st.lists(st.just([]) | st.lists(CELLS, min_size=2, max_size=2), max_size=8),
    block_size=st.sampled_from([1, 7, 1000]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    delimiter=st.sampled_from(",;\t|"),
)
def test_reader_random_rows_round_trip(tmp_path_factory, rows, block_size, line_ending, delimiter):
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_ending)
    writer.writerows([["size", "sex"], *rows])
    path = write_table(tmp_path_factory.mktemp("table"), text.getvalue())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTER_COUNT", block_size)
        table = pd.concat(open_table(path, ["size", "sex"]).iter_chunks())

    expected = {number: row for number, row in enumerate(rows, 2) if "".join(row).strip()}
    assert table.T.to_dict("list") == expected


def test_reader_empty_rows_are_counted(tmp_path):
    reader = open_table(write_table(tmp_path, "size,sex\n\n1,F\n , \n,M\n"), ["size"])
    list(reader.iter_chunks())
    assert reader.empty_row_count == 2
