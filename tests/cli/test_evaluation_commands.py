import json

import pytest

from barocard import RegScore, evaluate
from support.cli import run_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def card(clinic):
    card = RegScore(flag=">120").fit(*clinic).card_
    card.save("card")
    return card


def test_evaluate_matches_python_api(clinic, card):
    X, y = clinic

    result = run_cli("evaluate", "card", "clinic.csv", "--by", "smoker", "--json")

    expected = evaluate(card, X.assign(pressure=y), by=["smoker"])
    assert json.loads(result.stdout) == expected.to_dict() | {"model": "card"}


@pytest.mark.usefixtures("clinic")
def test_compare_lists_baselines():
    result = run_cli("compare", "clinic.csv", "--target", "pressure", "--rules", 3)

    assert "random forest" in result.stdout


@pytest.mark.usefixtures("card")
def test_report_with_table_embeds_plots(tmp_path):
    run_cli("report", "card", "--table", "clinic.csv", "--out", "report.html")

    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 9


@pytest.mark.usefixtures("card")
def test_show_markdown_prints_table():
    assert "| rule |" in run_cli("show", "card", "--format", "markdown").stdout
