"""The export command, its refusals, the calculator sheet, LaTeX and the nomogram."""

import hashlib
import sqlite3
import subprocess
from contextlib import closing

import openpyxl
import pypdfium2
import pytest
import sqlglot

import barocard
from barocard import BarocardError, plots
from barocard_scoring.export.sql import write_sql
from barocard_scoring.export.workbook import build_workbook
from support import random_cards
from support.cards import (
    make_categorical_feature,
    make_format_3_card,
    make_level_term,
    make_numeric_feature,
    make_step_term,
)
from support.cli import find_executable, run_cli
from support.engines import recalculate_workbooks
from support.stored import STORED

pytestmark = pytest.mark.slow

LEVEL = "=1+1"


@pytest.fixture(scope="module")
def card():
    features = [
        make_numeric_feature("rvef", unit="%", limits=[2, 100]),
        make_categorical_feature("=kind", LEVEL, "b"),
    ]
    terms = [
        {"feature": "rvef", "slope": -0.2, "start": 25, "end": 55, "reference": 55, "step": 0.1},
        make_level_term("=kind", {LEVEL: 4, "b": 0}),
    ]
    risk = {"intercept": -5, "slope": 0.2}
    return make_format_3_card(features, terms, 20, risk=risk, notice="=For research.")


def read_workbook_text(path):
    rows = openpyxl.load_workbook(path, read_only=True)["Calculator"].values
    return " ".join(str(cell) for row in rows for cell in row)


@pytest.mark.parametrize("format", ["sql", "xlsx", "r"])
def test_export_carries_name_checksum_and_notice(card, tmp_path, format):
    card.save(tmp_path / "my-card")
    path = tmp_path / f"export.{format}"
    barocard.export(barocard.load(tmp_path / "my-card"), path, format)

    text = read_workbook_text(path) if format == "xlsx" else path.read_text(encoding="utf-8")
    checksum = hashlib.sha256((tmp_path / "my-card/model.json").read_bytes()).hexdigest()
    assert [item for item in ("my-card", checksum, card.notice) if item not in text] == []


def test_export_command_writes_query_for_table(tmp_path):
    options = ["--format", "sql", "--dialect", "sqlite", "--table", "main.scans"]
    run_cli("export", "bundled:mpap", *options, "--out", tmp_path / "mpap.sql")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(
            "CREATE TABLE scans AS SELECT 10 AS reveal_score, 1.2 AS vmi, '30' AS rvef, "
            "1000 AS systolic_pa_area, 190 AS septal_angle_syst"
        )
        query = f"SELECT estimate, flag FROM ({(tmp_path / 'mpap.sql').read_text('utf-8')})"
        assert connection.execute(query).fetchall() == [(59.31, 1)]


@pytest.mark.parametrize(
    "dialect", ["bigquery", "mysql", "oracle", "snowflake", "spark", "trino", "tsql"]
)
def test_write_sql_gives_one_select(card, dialect):
    statements = sqlglot.parse(write_sql(card, dialect, "a; DROP TABLE b"), dialect)
    assert [statement.key for statement in statements] == ["select"]


def test_write_sql_rejects_name_that_spark_would_substitute():
    card = make_format_3_card(["${a}"], [make_step_term("${a}", [1], [0, 1])])
    with pytest.raises(BarocardError, match="would substitute a variable"):
        write_sql(card, "spark", "patients")


def test_write_sql_renames_output_that_is_also_input():
    card = make_format_3_card(["low"], [make_step_term("low", [1], [0, 1])])
    assert 'AS "predicted_low"' in write_sql(card, "duckdb", "patients")


@pytest.mark.parametrize(
    ("format", "options", "cause"),
    [
        ("sql", {"dialect": "postgresql"}, "must be one of .*postgres"),
        ("r", {"table": "patients"}, "only to sql"),
        ("csv", {}, "must be sql, xlsx or r"),
    ],
)
def test_export_invalid_option_names_cause(card, tmp_path, format, options, cause):
    with pytest.raises(BarocardError, match=cause):
        barocard.export(card, tmp_path / "file", format, **options)
    assert not (tmp_path / "file").exists()


def test_export_image_model_is_rejected(tmp_path):
    with pytest.raises(BarocardError, match="image model cannot be exported"):
        barocard.export(barocard.load("plr", STORED / "registry"), tmp_path / "file", "sql")


def test_workbook_past_excel_limit_is_rejected():
    levels = [f"level {index}" for index in range(80)]
    term = make_level_term("a", dict.fromkeys(levels, 1))
    with pytest.raises(BarocardError, match="Excel allows 8,192 and 64"):
        build_workbook(make_format_3_card([make_categorical_feature("a", *levels)], [term]))


def test_range_past_cell_limit_is_rejected(tmp_path):
    def make_grid(names):
        axes = [{"feature": name, "cuts": list(range(19))} for name in names]
        return {"axes": axes, "points": [[1] * 20] * 20}

    card = make_format_3_card(list("abc"), list(map(make_grid, ["ab", "bc", "ca"])))
    with pytest.raises(BarocardError, match="cannot be exported exactly"):
        barocard.export(card, tmp_path / "file", "r")


def test_calculator_validates_inputs(card):
    validations = build_workbook(card, 1)["Calculator"].data_validations.dataValidation
    actual = [(item.type, item.formula1, item.formula2) for item in validations]
    assert actual == [("decimal", "2", "100"), ("list", "Steps!$H$1:$H$2", None)]


def test_recalculated_workbook_scores_calculator_and_checks_header(card, tmp_path):
    workbook = build_workbook(card, 1)
    workbook["Calculator"]["B7"] = 40
    workbook["Calculator"]["B8"] = LEVEL
    workbook["Calculator"]["B8"].data_type = "s"
    table = workbook["Table"]
    table.cell(1, table.max_column, "misspelled")
    table.cell(2, table.max_column, "b")

    (result,) = recalculate_workbooks([workbook], tmp_path)
    cells = {row[0]: row[1] for row in result.get_sheet_by_name("Calculator").to_python()}
    assert (cells["Estimate"], cells["=kind"], cells["Error"]) == (27, LEVEL, "")
    assert card.notice in cells
    row = dict(zip(*result.get_sheet_by_name("Table").to_python(), strict=True))
    assert (row["estimate"], row["error"]) == (
        "",
        "the header needs each of these once: rvef, =kind",
    )


def test_latex_compiles_and_keeps_names_as_text(tmp_path):
    name = r"[a_b] \input{x} $50% & #1 ~^ größe µm² β 心 'x'; =1"
    card = make_format_3_card([name], [make_step_term(name, [1], [0, 1.5])])
    (tmp_path / "card.tex").write_text(card.to_latex(), encoding="utf-8")
    command = [
        find_executable("pdflatex"),
        "-interaction=nonstopmode",
        "-halt-on-error",
        "card.tex",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    with closing(pypdfium2.PdfDocument(tmp_path / "card.pdf")) as document:
        text = "".join(document[0].get_textpage().get_text_range().split())
    expected = [r"\input{x}$50%&#1", "[U+5FC3]", "≥1", "+1.5", card.checksum]
    assert [item for item in expected if item not in text] == []


def test_nomogram_aligns_values_with_their_points(card):
    texts = plots.nomogram(card).axes[0].texts
    positions = {text.get_text(): text.get_position()[0] for text in reversed(texts)}
    actual = [positions[label] for label in ("≥ 55", "40", "≤ 25", LEVEL)]
    assert actual == pytest.approx([positions[points] for points in ("0", "3", "6", "4")])


def test_nomogram_aligns_risk_with_its_total(card):
    texts = plots.nomogram(card).axes[0].texts
    positions = {text.get_text(): text.get_position()[0] for text in texts}
    assert positions["50%"] == pytest.approx(positions["25"])


@pytest.mark.parametrize("seed", range(4))
def test_nomogram_names_every_feature(seed):
    card = random_cards.generate_card(seed)
    names = {label.get_text() for label in plots.nomogram(card).axes[0].get_yticklabels()}
    assert names >= {feature.name for feature in card.features}


def test_report_includes_nomogram(card):
    assert 'alt="Plot: Nomogram"' in barocard.report(card)
