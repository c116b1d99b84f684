"""Printing a result, a blank card and a report."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from barocard import report
from support.browser import assert_accessible, print_pages
from support.cards import POSITIVE_RECORD, make_card, make_numeric_feature, make_step_term

pytestmark = pytest.mark.slow

PIXELS_PER_MM = 96 / 25.4
PAPERS = ["A4", "Letter"]


def make_grid_card(column_count):
    """Make a card with one square grid, in which every cell has its own points."""
    cuts = [1000.25 + index for index in range(column_count - 1)]
    points = [
        [1000 + column_count * row + column for column in range(column_count)]
        for row in range(column_count)
    ]
    term = {"axes": [{"feature": name, "cuts": cuts} for name in "ab"], "points": points}
    return make_card([make_numeric_feature(name) for name in "ab"], [term])


def test_print_image_result_gives_one_complete_page(scored_cine, page):
    scored_cine.set_field(2, 8)
    scored_cine.calculate()
    systole = page.locator("#frame-systole").input_value()
    screen_texts = page.locator(
        "#version, #notice, #headline .estimate, #headline .uncertainty, #details th"
    ).all_inner_texts()

    for paper in PAPERS:
        (text,) = print_pages(page, paper)
        for expected in screen_texts:
            assert "".join(expected.split()) in text.replace(" ", "")
        assert "REVEAL risk score 8" in text
        assert "Synthetic" in text
        assert "patient-one.nii.gz" in text
        assert f"End-systole, frame {systole}" in text
    assert page.locator("#printout img[src^='data:image/png']").count() == 3


def test_print_result_of_sixty_features_gives_one_page(calculator, page, deployer):
    label = "a measurement with a label that needs two lines"
    features = [make_numeric_feature(f"x{index}", label=label) for index in range(60)]
    terms = [make_step_term(feature["name"], [1], [0, 2], average=1) for feature in features]
    calculator.open(deployer.deploy(make_card(features, terms)))
    calculator.click("Mark the rest unknown")
    expect(calculator.estimate).to_have_text("60")

    assert len(print_pages(page, "Letter")) == 1
    page.emulate_media(media="print")
    page.set_viewport_size({"width": round(186 * PIXELS_PER_MM), "height": 1000})
    assert page.locator("#printout").bounding_box()["height"] > 200 * PIXELS_PER_MM


def test_print_blank_card_omits_patient(calculator, page):
    calculator.open("mpap")
    calculator.fill(POSITIVE_RECORD.values())
    expect(calculator.estimate).to_have_text("59.31 mmHg")
    page.evaluate("window.print = () => {}; null")
    calculator.click("Print blank card")

    (text,) = print_pages(page)
    assert "mpap, version" in text
    assert "reveal_score < 6 -11.23" in text
    assert "Research use only" in text
    assert "59.31" not in text


@pytest.mark.parametrize("source", ["page", "html"])
def test_print_wide_grid_keeps_every_cell(calculator, page, deployer, source):
    card = make_grid_card(20)
    if source == "page":
        calculator.open(deployer.deploy(card))
    else:
        page.set_content(card.to_html())

    expected = {f"+{points}" for points in range(1000, 1400)}
    for paper in PAPERS:
        printed_words = set(" ".join(print_pages(page, paper)).split())
        assert expected - printed_words == set()


@pytest.mark.parametrize("name", ["mpap", "regscore", "ics"])
def test_print_stored_card_gives_one_page(page, registry, name):
    page.set_content(registry.load(name).to_html())

    assert len(print_pages(page)) == 1


def test_report_shows_all_plots(page, registry, example):
    page.set_content(report(registry.load("regscore"), pd.read_csv(example / "cohort.csv")))

    assert (
        page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 9
    )
    assert_accessible(page)
