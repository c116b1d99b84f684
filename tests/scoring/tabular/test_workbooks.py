import io
import zipfile
from datetime import date, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

from barocard import BarocardError, train
from barocard_scoring.errors import TableWarning
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe, to_string_array
from barocard_scoring.tabular.readers import open_table
from support.table_files import (
    FEATURES,
    load_content,
    make_titled_workbook,
    make_workbook,
    write_table,
)

TABLE = pd.DataFrame({"size": [49.17, None, 0.1 + 0.2, 1234.0], "sex": ["F", "M", None, "F"]})
FORMULA_ROWS = [["size", "sex"], [1, "F"], ["=A2*2", "M"]]


def replace_in_parts(content, replacements):
    """Edit the XML of a workbook, to get what openpyxl cannot write."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as target:
        parts = {name: source.read(name).replace(b" />", b"/>") for name in source.namelist()}
        for old, new in replacements.items():
            assert any(old in part for part in parts.values())
            parts = {name: part.replace(old, new) for name, part in parts.items()}
        for name, part in parts.items():
            target.writestr(name, part)
    return output.getvalue()


def read_texts(directory, content):
    table = load_content(directory, content)
    return {name: to_string_array(cells).to_pylist() for name, cells in table.items()}


def test_reader_several_sheets_selects_one_with_columns(tmp_path):
    content = make_titled_workbook(notes=pd.DataFrame({"about": ["this file"]}), data=TABLE)
    values = parse_dataframe(FEATURES, load_content(tmp_path, content))
    np.testing.assert_equal(values, [[49.17, np.nan, 0.3, 1234], [0, 1, np.nan, 0]])


def test_reader_title_rows_keep_spreadsheet_row_numbers(tmp_path):
    assert load_content(tmp_path, make_titled_workbook(data=TABLE)).index.tolist() == [4, 5, 6, 7]


def test_reader_two_matching_sheets_is_rejected(tmp_path):
    with pytest.raises(BarocardError, match="'train' and 'test' could both be"):
        load_content(tmp_path, make_titled_workbook(train=TABLE, test=TABLE[:1]))


def test_reader_named_sheet_is_selected(tmp_path):
    path = write_table(tmp_path, make_titled_workbook(train=TABLE, test=TABLE[:1]))
    reader = open_table(path.with_name(f"{path.name}#Test"), ["size"])
    assert len(next(reader.iter_chunks())) == 1


def test_reader_named_sheet_of_file_with_number_sign_is_selected(tmp_path):
    content = make_titled_workbook(train=TABLE, test=TABLE[:1])
    (tmp_path / "export #2.xlsx").write_bytes(content)
    reader = open_table(tmp_path / "export #2.xlsx#test", ["size"])
    assert len(next(reader.iter_chunks())) == 1


def test_reader_mixed_separators_in_text_leave_numeric_cells_unambiguous(tmp_path):
    content = make_workbook([["size", "sex"], ["12,5", "F"], ["3.5", "F"], [1.234, "F"]])
    values = parse_dataframe(FEATURES, load_content(tmp_path, content))
    assert values[0].tolist() == [12.5, 3.5, 1.234]


def test_reader_decimal_comma_in_text_leaves_numeric_cells_unchanged(tmp_path):
    content = make_workbook([["size", "sex"], ["12,5", "F"], ["1,234", "F"], [1.234, "F"]])
    sizes, _ = parse_dataframe(FEATURES, load_content(tmp_path, content))
    assert sizes.tolist() == [12.5, 1.234, 1.234]


def test_reader_truncated_file_is_rejected(tmp_path):
    with pytest.raises(BarocardError, match="corrupt"):
        load_content(tmp_path, make_titled_workbook(data=TABLE)[:-40])


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("0%", "54.5%"),
        ("0.00%", "54.5%"),
        ("0.0\\ %;[Red]-0.0%", "54.5%"),
        ('0.0"%"', "0.545"),
        ("0.0\\%", "0.545"),
        ("0.0", "0.545"),
    ],
)
def test_reader_percent_format_scales_only_its_cell(tmp_path, number_format, expected):
    rows = [[], [None, "size", "sex"], [None, 0.545, "F"], [None, 48.5, "M"]]
    content = make_workbook(rows, number_formats={"B3": number_format})
    assert read_texts(tmp_path, content)["size"] == [expected, "48.5"]


def test_reader_duration_keeps_its_type(tmp_path):
    content = make_workbook([["size", "sex"], [timedelta(hours=36), "F"]])
    assert load_content(tmp_path, content)["size"].tolist() == [timedelta(hours=36)]


@pytest.mark.parametrize("first_id", [1_234_567_890_123_451, 9_876_543_210_123_451])
def test_reader_16_digit_integers_stay_distinct(tmp_path, first_id):
    content = make_workbook([["size", "sex"], [111, "F"], [222, "M"]])
    content = replace_in_parts(
        content, {b">111<": b">%d<" % first_id, b">222<": b">%d<" % (first_id + 1)}
    )
    assert read_texts(tmp_path, content)["size"] == [str(first_id), str(first_id + 1)]


def test_reader_vertical_merge_fills_its_rows_only(tmp_path):
    rows = [[None, "sex", "size"], [None, "F", 1], [None, None, 2], [None, None, 3]]
    table = load_content(tmp_path, make_workbook(rows, ["B2:B3"]))
    assert table.sex.tolist() == ["F", "F", ""]


def test_reader_horizontal_merge_fills_number_but_not_note(tmp_path):
    rows = [["size", "other"], [7, None], ["Source: the clinic", None]]
    table = load_content(tmp_path, make_workbook(rows, ["A2:B2", "A3:B3"]))
    assert table.other.tolist() == [7, pd.NA]


@pytest.mark.parametrize(
    ("header_rows", "merged_ranges"),
    [
        ([["sex", "Echo", None], [None, "size", "other"]], ["A1:A2", "B1:C1"]),
        ([["sex", "size", "other"], []], ["A1:A2", "B1:B2", "C1:C2"]),
    ],
)
def test_reader_merged_header_adds_no_data_row(tmp_path, header_rows, merged_ranges):
    table = load_content(tmp_path, make_workbook([*header_rows, ["F", 1, 2]], merged_ranges))
    assert table.to_dict("list") == {"sex": ["F"], "size": [1], "other": [2]}


@pytest.mark.parametrize("stored_result", [b"<v/>", b"", b"<v>0</v>"])
def test_reader_uncalculated_formula_names_row_and_column(tmp_path, stored_result):
    content = replace_in_parts(make_workbook(FORMULA_ROWS), {b"<v/>": stored_result})
    with pytest.raises(BarocardError, match=r"in row 3 .* size is a formula with no stored value"):
        load_content(tmp_path, content)


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ({b"<v/>": b"<v>2</v>"}, "2"),
        ({b"<v/>": b"<v>0</v>", b' fullCalcOnLoad="1"': b""}, "0"),
        ({b'<c r="A3">': b'<c r="A3" t="str">'}, ""),
    ],
)
def test_reader_calculated_formula_gives_its_result(tmp_path, replacements, expected):
    content = replace_in_parts(make_workbook(FORMULA_ROWS), replacements)
    assert read_texts(tmp_path, content)["size"] == ["1", expected]


def test_reader_uncalculated_formula_in_unused_column_is_accepted(tmp_path):
    reader = open_table(write_table(tmp_path, make_workbook(FORMULA_ROWS)), ["sex"])
    reader.check_columns(["sex"])
    assert next(reader.iter_chunks()).sex.tolist() == ["F", "M"]


def test_reader_xls_applies_merges_and_percent_formats(tmp_path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    sheet.write(1, 1, "sex")
    sheet.write(1, 2, "size")
    sheet.write_merge(2, 3, 1, 1, "F")
    sheet.write(2, 2, 0.54, xlwt.easyxf(num_format_str="0%"))
    sheet.write(3, 2, 48)
    workbook.save(file := io.BytesIO())

    assert read_texts(tmp_path, file.getvalue()) == {"sex": ["F", "F"], "size": ["54%", "48"]}


ODS_CONTENT = """<office:document-content
    xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
    xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
    xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0"
><office:body><office:spreadsheet><table:table table:name="data">{rows}</table:table>
</office:spreadsheet></office:body></office:document-content>"""
ODS_EMPTY_CELLS = '<table:table-cell table:number-columns-repeated="2"/>'


def make_ods_text_cell(text, attributes=""):
    start_tag = f'<table:table-cell office:value-type="string" {attributes}>'
    return f"{start_tag}<text:p>{text}</text:p></table:table-cell>"


def make_ods(*rows):
    """Return an OpenDocument workbook with a header in C3:D3, and `rows` of cell elements below."""
    header = make_ods_text_cell("sex") + make_ods_text_cell("size")
    row_elements = [
        f'<table:table-row table:number-rows-repeated="2">{ODS_EMPTY_CELLS}</table:table-row>',
        *(f"<table:table-row>{ODS_EMPTY_CELLS}{row}</table:table-row>" for row in (header, *rows)),
    ]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", ODS_CONTENT.format(rows="".join(row_elements)))
    return file.getvalue()


def test_reader_ods_applies_merges_and_percentages(tmp_path):
    merged_cell = make_ods_text_cell("F", 'table:number-rows-spanned="2"')
    percent_cell = '<table:table-cell office:value-type="percentage" office:value="0.54"/>'
    number_cell = '<table:table-cell office:value-type="float" office:value="48"/>'
    content = make_ods(merged_cell + percent_cell, "<table:covered-table-cell/>" + number_cell)

    assert read_texts(tmp_path, content) == {"sex": ["F", "F"], "size": ["54%", "48"]}


def test_reader_ods_uncalculated_formula_names_row_and_column(tmp_path):
    content = make_ods(make_ods_text_cell("F") + '<table:table-cell table:formula="of:=1+1"/>')
    with pytest.raises(BarocardError, match=r"in row 4 .* size is a formula with no stored value"):
        load_content(tmp_path, content)


def make_hiding_xlsx():
    workbook = openpyxl.Workbook()
    for sheet, size in ((workbook.active, 1), (workbook.create_sheet("data"), 2)):
        for row in (["size", "sex"], [size, "F"], ["#DIV/0!", "M"]):
            sheet.append(row)
    workbook.active.title, workbook.active = "old", 1
    workbook["old"].sheet_state = "hidden"
    workbook["data"].row_dimensions[2].hidden = True
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def make_hiding_xls():
    workbook = xlwt.Workbook()
    for name, size in (("old", 1), ("data", 2)):
        sheet = workbook.add_sheet(name)
        for row_index, (first, second) in enumerate([("size", "sex"), (size, "F")]):
            sheet.write(row_index, 0, first)
            sheet.write(row_index, 1, second)
        sheet.row(2).set_cell_error(0, "#DIV/0!")
        sheet.write(2, 1, "M")
        sheet.row(1).hidden, sheet.visibility = True, int(name == "old")
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def make_hiding_ods():
    def make_table(name, size):
        rows = [
            ("", make_ods_text_cell("size") + make_ods_text_cell("sex")),
            (
                'table:visibility="filter"',
                f'<table:table-cell office:value-type="float" office:value="{size}"/>',
            ),
            ("", make_ods_text_cell("#DIV/0!") + make_ods_text_cell("M")),
        ]
        content = "".join(
            f"<table:table-row {state}>{row}</table:table-row>" for state, row in rows
        )
        return f'<table:table table:name="{name}" table:style-name="{name}">{content}</table:table>'

    style = (
        '<style:style xmlns:style="urn:oasis:names:tc:opendocument:xmlns:style:1.0" '
        'style:name="old"><style:table-properties table:display="false"/></style:style>'
    )
    placeholder = '<table:table table:name="data">{rows}</table:table>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        tables = style + make_table("old", 1) + make_table("data", 2)
        archive.writestr("content.xml", ODS_CONTENT.replace(placeholder, tables))
    return file.getvalue()


@pytest.mark.parametrize("make_content", [make_hiding_xlsx, make_hiding_xls, make_hiding_ods])
def test_reader_skips_hidden_sheet_and_notes_hidden_rows_and_errors(tmp_path, make_content):
    with pytest.warns(TableWarning) as caught:
        table = load_content(tmp_path, make_content())
    assert table["size"].tolist() == [2, pd.NA]
    assert [str(warning.message) for warning in caught] == [
        "read the sheet 'data', including its 1 hidden rows",
        "1 cell(s) hold a spreadsheet's error value, read as unknown",
    ]


def test_reader_hidden_sheet_is_read_by_name(tmp_path):
    path = write_table(tmp_path, make_hiding_xlsx())
    assert (
        next(open_table(path.with_name(f"{path.name}#old"), ["size"]).iter_chunks()).iloc[0, 0] == 1
    )


def make_detailed_xlsx():
    """Return a workbook with a percentage, a long integer and a hidden row, beyond column Z."""
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row in (["size", "sex"], [0.54, "F"], [111, "M"], ["#NULL!", "F"]):
        sheet.append([None] * 26 + row)
    sheet["AA2"].number_format = "0%"
    sheet.row_dimensions[3].hidden = True
    workbook.save(file := io.BytesIO())
    return replace_in_parts(file.getvalue(), {b">111<": b">9876543210123451<"})


STRICT_NAMESPACES = {
    b"http://schemas.openxmlformats.org/spreadsheetml/2006/main": (
        b"http://purl.oclc.org/ooxml/spreadsheetml/main"
    ),
    b"http://schemas.openxmlformats.org/officeDocument/2006/relationships": (
        b"http://purl.oclc.org/ooxml/officeDocument/relationships"
    ),
}


@pytest.mark.parametrize(
    "replacements",
    [
        {},
        STRICT_NAMESPACES,
        {b'Target="/xl/worksheets/': b'Target="worksheets/'},
        {b'<c r="AB2"': b"<c", b'<row r="3"': b"<row"},
    ],
    ids=["transitional", "strict", "relative_target", "implicit_references"],
)
def test_reader_xlsx_variant_keeps_details(tmp_path, replacements):
    with pytest.warns(TableWarning) as caught:
        texts = read_texts(tmp_path, replace_in_parts(make_detailed_xlsx(), replacements))
    assert texts == {"size": ["54%", "9876543210123451", ""], "sex": ["F", "M", "F"]}
    assert "including its 1 hidden rows" in str(caught[0].message)


def test_reader_strict_xlsx_reads_iso_date(tmp_path):
    content = make_workbook([["size", "sex"], [111, "F"]])
    iso_cell = {b't="n"><v>111<': b't="d"><v>2024-05-04<'}
    content = replace_in_parts(content, STRICT_NAMESPACES | iso_cell)
    assert read_texts(tmp_path, content)["size"] == ["2024-05-04"]


def test_train_date_among_numbers_names_its_row(tmp_path):
    rows = [["size", "y"], *([20 + index, index % 7] for index in range(30))]
    rows[5][0] = date(2024, 5, 4)
    with pytest.raises(BarocardError, match="size holds numbers, but text in row 6"):
        train(write_table(tmp_path, make_workbook(rows)), "y")


def test_train_minutes_and_seconds_are_a_duration(tmp_path):
    rows = [
        ["walk", "y"],
        *([time(0, index, 30), index / 4 + 3 * (index % 3)] for index in range(40)),
    ]
    [feature] = train(write_table(tmp_path, make_workbook(rows)), "y").model.features
    assert (feature.unit, feature.seen) == ("min", (0.5, 39.5))


@pytest.mark.parametrize(
    ("value_type", "value", "expected"),
    [
        ("time", "PT36H06M06S", timedelta(hours=36, seconds=366)),
        ("time", "PT00H06M06.5S", timedelta(seconds=366.5)),
        ("date", "2024-05-04", "2024-05-04"),
        ("boolean", "true", True),
    ],
)
def test_reader_ods_cell_keeps_its_type(tmp_path, value_type, value, expected):
    attributes = f'office:value-type="{value_type}" office:{value_type}-value="{value}"'
    content = make_ods(f"{make_ods_text_cell('F')}<table:table-cell {attributes}/>")
    assert load_content(tmp_path, content)["size"].tolist() == [expected]
