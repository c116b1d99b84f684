"""Slopes, derived values, checks, bands, horizons and ordered classes, on screen and on paper."""

import json
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from support.browser import assert_accessible, print_pages
from support.cards import make_format_3_card, make_numeric_feature, make_step_term
from support.random_cards import generate_card, generate_table

pytestmark = pytest.mark.slow

POPULATION = "patients referred for catheterization"


def make_volume_card():
    """20 + 0.2 for each point of ejection fraction under 55, down to 25, + 3 if over 65 years."""
    features = [
        make_numeric_feature("age", label="age", unit="years"),
        make_numeric_feature("edv", label="end-diastolic volume", unit="mL"),
        make_numeric_feature("esv", label="end-systolic volume", unit="mL"),
        make_numeric_feature(
            "ef", label="ejection fraction", unit="%", formula="100 * (edv - esv) / edv"
        ),
    ]
    terms = [
        {"feature": "ef", "slope": -0.2, "start": 25, "end": 55, "reference": 55, "step": 0.1},
        {"axes": [{"feature": "age", "cuts": [65], "closed": "right"}], "points": [0, 3]},
    ]
    flag = {"name": "ph", "comparator": ">", "threshold": 20, "cutoff": 26}
    bands = [
        {"name": "lower", "max": 22, "risk": 0.55},
        {"name": "middle", "max": 26, "risk": 0.78},
        {"name": "high", "risk": 0.93},
    ]
    return make_format_3_card(
        features,
        terms,
        20,
        target={"name": "mpap", "label": "mPAP", "unit": "mmHg"},
        flag=flag | {"otherwise": "undecided"},
        bands=bands,
        checks=["esv < edv"],
        population=POPULATION,
    )


def make_table_card(link, target, **fields):
    """One point from x = 1, with two risks for each score."""
    risk = {"table": [[0, 0.2, 0.006], [1, 0.5, 0.031]]}
    terms = [make_step_term("x", [1], [0, 1])]
    return make_format_3_card(["x"], terms, link=link, target=target, risk=risk, **fields)


@pytest.fixture(scope="module")
def volume_card_name(deployer):
    return deployer.deploy(make_volume_card())


@pytest.fixture
def volumes(calculator, volume_card_name):
    calculator.open(volume_card_name)
    return calculator


def test_derived_value_is_shown_and_has_no_input(volumes, page):
    expect(page.locator(".field")).to_have_count(3)
    volumes.fill([66, 150, 95])

    expect(page.get_by_label("Ejection fraction", exact=True)).to_have_text("36.67 %")
    expect(volumes.details.locator(".waterfall tr")).to_have_text(
        [
            "Baseline20.0",
            "Ejection fraction: 0.2 × (55 − 36.67 %)+3.7",
            "Age > 65 years+3.0",
            "Estimate26.7",
        ]
    )
    expect(volumes.details).to_contain_text("products rounded to the nearest 0.1")
    assert "Ejection fraction (derived) 36.67 %" in print_pages(page)[0]
    assert_accessible(page)


def test_derived_value_is_not_rounded_onto_a_breakpoint(volumes, page):
    volumes.fill([65, 100, 45.001])

    expect(page.get_by_label("Ejection fraction", exact=True)).to_have_text("54.999 %")


def test_value_beyond_slope_counts_as_its_end(volumes):
    volumes.fill([65, 100, 82])

    expect(volumes.details).to_contain_text(
        "Ejection fraction (18 counts as 25): 0.2 × (55 − 25 %)"
    )


def test_lowest_estimate_is_undecided_beside_its_limit_and_population(volumes, page):
    volumes.fill([65, 140, 55])

    expect(volumes.flag).to_have_text("Undecided")
    expect(volumes.details).to_contain_text("Ejection fraction ≥ 55 %")
    expect(page.locator("#details .bands [aria-current]")).to_contain_text("Lower")
    for text in (page.locator("#headline").inner_text(), *print_pages(page)):
        words = " ".join(text.split())
        assert f"Chance of mPAP > 20 mmHg: 55%, among {POPULATION}" in words
        assert "This is the card's lowest estimate" in words
        assert "cannot rule the condition out" in words
        assert "Not flagged" not in words


def test_unknown_input_leaves_band_undecided_with_range_of_chance(volumes, page):
    volumes.fill([None, 140, 55])

    expect(page.locator("#headline .band")).to_have_text("Band undecided")
    expect(page.locator("#headline")).to_contain_text("55% to 78%")
    expect(page.locator("#details .bands .possible b")).to_have_text(["Lower", "Middle"])


def test_failed_check_marks_its_fields_until_one_is_corrected(volumes, page):
    volumes.fill([60, 140, 210])

    expect(volumes.error).to_have_text("Check end-systolic volume, end-diastolic volume.")
    message = "End-systolic volume contradicts end-diastolic volume: expected esv < edv."
    expect(volumes.get_field(2)).to_have_accessible_description(re.compile(message))
    expect(page.locator("[aria-invalid=true]")).to_have_count(2)
    expect(page.locator("#calculate")).to_be_hidden()
    assert_accessible(page)

    volumes.set_field(1, 310)
    expect(volumes.estimate).to_have_text("24.5 mmHg")


def test_undefined_formula_is_named(volumes, page):
    volumes.fill([60, 0, -1])

    expect(page.locator(".derived .error")).to_contain_text(
        "Ejection fraction cannot be derived from end-diastolic volume and end-systolic volume"
    )


def test_survival_card_shows_every_horizon(calculator, page, deployer):
    follow_up = {"time": "t", "unit": "years", "event": 1, "censored": 0, "horizons": [5, 1]}
    target = {"name": "status", "label": "death", "follow_up": follow_up}
    calculator.open(deployer.deploy(make_table_card("survival", target)))
    calculator.fill([1])

    expect(calculator.estimate).to_have_text("1 point")
    expect(page.locator("#headline")).to_contain_text("Chance of death within 5 years: 50%")
    assert "Within 1 year 3.1% Within 5 years 50%" in print_pages(page)[0]
    assert_accessible(page)


def test_ordinal_card_shows_every_class_or_higher(calculator, page, deployer):
    target = {"name": "stage", "levels": ["I", "II", "III"]}
    flag = {"name": "late", "comparator": ">=", "threshold": 2, "cutoff": 1}
    calculator.open(deployer.deploy(make_table_card("ordinal", target, flag=flag)))
    calculator.fill([0])

    expect(page.locator("#headline")).to_contain_text("Chance of stage III: 0.6%")
    expect(calculator.details.locator(".risks tr")).to_have_text(["II or higher20%", "III0.6%"])


@pytest.mark.parametrize("seed", range(4))
def test_random_card_shows_python_estimate_and_no_undefined_text(calculator, page, deployer, seed):
    card, table = generate_card(seed), generate_table(seed, 10)
    table = table[card.predict(table).error.isna() & table.kind.ne("n/k")]
    calculator.open(deployer.deploy(card))

    for record in json.loads(table.to_json(orient="records")):
        calculator.fill(record.values())
        expect(calculator.estimate).to_be_visible()
        assert not re.search("undefined|NaN|null|Infinity", page.locator("#result").inner_text())
        expected = card.predict(pd.DataFrame([record])).estimate[0]
        if pd.notna(expected):
            assert float(calculator.estimate.inner_text().split()[0].replace("−", "-")) == expected
