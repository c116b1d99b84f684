"""The examples of the pages on cards, published scores and exports, run as they are written."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from barocard import Schema, load
from support.cards import make_format_3_card, predict_record
from support.cli import find_executable
from support.docs import extract_examples, run_shell

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_slope_and_schema_examples_are_valid():
    _, slope, schema = map(json.loads, extract_examples("docs/cards.md", "json"))
    assert predict_record(make_format_3_card(["rvef"], [slope]), rvef=40.25).estimate == 3
    assert Schema.from_dict(schema, "cards.md").checks == ("rvesv < rvedv",)


def test_published_scores_are_evaluated():
    page = "docs/published-scores.md"
    exec(extract_examples(page, "python")[0], {})
    for name, content in zip(
        ["cha2ds2-vasc", "equation"], extract_examples(page, "json"), strict=True
    ):
        Path(f"{name}.json").write_text(content, encoding="utf-8")

    score_output, equation_output = map(run_shell, extract_examples(page, "sh"))
    assert re.search(r"^0 +0\.2%$", score_output, re.MULTILINE)
    assert "AUC" in score_output
    assert "absolute error" in equation_output
    record = {"septal_angle": 140, "rv_mass": 40, "lv_mass": 100}
    assert predict_record(load("equation.json"), **record).estimate == 34.12


def test_exports_return_documented_estimate(capsys):
    page = "docs/export.md"
    run_shell(extract_examples(page, "sh")[0])
    duckdb_script, _spark_script, nomogram_script = extract_examples(page, "python")
    exec(duckdb_script, {})
    assert capsys.readouterr().out == "[(59.31, True, None)]\n"

    exec(nomogram_script, {})
    assert Path("nomogram.pdf").read_bytes().startswith(b"%PDF")
    command = [find_executable("Rscript"), "--vanilla", "-"]
    r_script = extract_examples(page, "r")[0]
    assert subprocess.check_output(command, input=r_script, text=True) == "[1] 59.31\n"
