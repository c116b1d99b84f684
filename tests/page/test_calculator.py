"""Entering values, and reading the result."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from support.browser import LAPTOP, PHONE, assert_accessible
from support.cards import (
    POSITIVE_RECORD,
    PUBLISHED_CASES,
    make_card,
    make_categorical_feature,
    make_level_term,
    make_numeric_feature,
    make_step_term,
)
from support.server import sum_metric, wait_until

pytestmark = pytest.mark.slow

FLAG_TEXTS = {True: "Flagged: above 25 mmHg", False: "Not flagged", None: "Flag undecided"}
MARKUP_LEVELS = ["<b>x</b>", "=1+1", '"><img src=x onerror=alert(1)>']


@pytest.fixture
def scored_card(calculator):
    calculator.open("mpap")
    calculator.fill(POSITIVE_RECORD.values())
    expect(calculator.estimate).to_have_text("59.31 mmHg")
    return calculator


def test_page_published_cases_shows_their_results(calculator, page):
    calculator.open("mpap")
    expect(calculator.status).to_contain_text("5 fields left")

    for values, estimate, total_range, flag, _ in PUBLISHED_CASES:
        calculator.fill(values)
        expected = f"{estimate:.2f}" if estimate else "{:.2f} to {:.2f}".format(*total_range)
        expect(calculator.estimate).to_have_text(f"{expected} mmHg")
        expect(calculator.flag).to_have_text(FLAG_TEXTS[flag])

    expect(calculator.details).to_contain_text("Measuring REVEAL risk score would narrow it most")
    assert_accessible(page)


def test_page_requests_stay_out_of_record_metrics(scored_card, client, proxy):
    """The monitor publishes only whole blocks, so the page's request is replayed to fill some."""
    exchange = proxy.predictions[-1]
    headers = {"content-type": exchange.request_type}
    for _ in range(50):
        client.post(
            exchange.path, content=exchange.request_body, headers=headers
        ).raise_for_status()

    assert sum_metric(client, "records_total") == 0


def test_page_keyboard_entry_highlights_matching_rules(calculator, page):
    calculator.open("mpap")
    calculator.get_field(0).focus()
    page.keyboard.type("10")
    for text in ("1,2", "30"):
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.type("\n1000\n190")

    expect(calculator.details.locator("td:last-child")).to_have_text(
        ["40.46", "+8.14", "+10.71", "59.31"]
    )
    expect(page.locator("#card [aria-current]")).to_have_text(["+8.14", "+10.71"])


def test_contributions_use_labels_and_units(scored_card):
    scored_card.set_field(3, 500)

    expect(scored_card.details.locator("th")).to_have_text(
        [
            "Baseline",
            "Ventricular mass index ≥ 0.73",
            "Pulmonary artery area in systole < 672 mm²",
            "Septal angle in systole ≥ 166°",
            "Estimate",
        ]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.6", r"not valid: check it and its unit\. Expected: 2 to 100\s%"),
        ("30 mL", "Type a number, in %"),
        ("1,215", r"two numbers\. Type 1\.215 or 1215\."),
    ],
)
def test_field_invalid_value_shows_error_and_no_result(scored_card, page, text, message):
    scored_card.set_field(2, text)

    expect(scored_card.get_field(2)).to_have_accessible_description(re.compile(message))
    expect(scored_card.error).to_have_text("Check right ventricular ejection fraction.")
    expect(scored_card.estimate).to_have_count(0)


@pytest.mark.parametrize("text", ["30%", "30 %"])
def test_field_value_with_its_unit_is_read(scored_card, text):
    scored_card.set_field(2, 60)
    expect(scored_card.estimate).to_have_text("53.41 mmHg")
    scored_card.set_field(2, text)
    expect(scored_card.estimate).to_have_text("59.31 mmHg")


def test_field_hint_gives_training_range_not_derived_limits(calculator, deployer, page):
    feature = make_numeric_feature("age", unit="years", limits=[4, 420], seen=[20.27789, 84])
    calculator.open(deployer.deploy(make_card([feature], [make_step_term("age", [50], [0, 1])])))

    expect(page.locator(".field .hint")).to_have_text("20.27 to 84 years in training")


def test_estimate_has_decimal_places_of_its_points(calculator, deployer):
    card = make_card([make_numeric_feature("x")], [make_step_term("x", [1], [0, 0.5])], 53.5)
    calculator.open(deployer.deploy(card))
    calculator.fill([1])

    expect(calculator.estimate).to_have_text("54.0")
    expect(calculator.details.locator(".total td:last-child")).to_have_text("54.0")


def test_field_error_is_accessible(scored_card, page):
    scored_card.set_field(2, 0.6)
    assert_accessible(page)


def test_field_incomplete_number_shows_no_error(scored_card, page):
    scored_card.get_field(3).fill("1")

    expect(scored_card.status).to_have_text("Finish entering pulmonary artery area in systole.")
    expect(page.locator("[aria-invalid=true]")).to_have_count(0)
    page.keyboard.type("000")
    expect(scored_card.estimate).to_have_text("59.31 mmHg")


def test_field_unknown_code_outside_limits_scores_as_unknown(calculator, deployer):
    feature = make_numeric_feature("x", limits=[0, 10], unknown_codes=[-999])
    calculator.open(deployer.deploy(make_card([feature], [make_step_term("x", [5], [1, 2])])))
    calculator.fill([-999])

    expect(calculator.estimate).to_have_text("1 to 2")


def test_field_unknown_checkbox_overrides_and_restores_value(scored_card, page):
    checkbox = page.get_by_label("Septal angle in systole is unknown")

    checkbox.check()
    expect(scored_card.estimate).to_have_text("48.60 to 59.31 mmHg")
    checkbox.uncheck()
    expect(scored_card.estimate).to_have_text("59.31 mmHg")


def test_field_labels_keep_meaningful_case(calculator, deployer, page):
    labels = ["pH", "eGFR", "proBNP", "β-blocker dose", "hs-CRP", "heart rate"]
    features = [make_numeric_feature(f"x{i}", label=label) for i, label in enumerate(labels)]
    terms = [make_step_term(feature["name"], [1], [0, 1]) for feature in features]
    target = {"name": "y", "label": "mPAP"}
    calculator.open(deployer.deploy(make_card(features, terms, target=target)))

    assert page.locator(".field div label").all_inner_texts() == [*labels[:-1], "Heart rate"]
    assert page.locator("#target").inner_text() == "mPAP"


def test_unknown_feature_in_two_terms_shows_joint_range(calculator, deployer):
    """With b = 1, the bins of a are worth 5 + 0, 24 + 10 and 10 + 15."""
    grid = {
        "axes": [{"feature": "a", "cuts": [1, 2]}, {"feature": "b", "cuts": [1]}],
        "points": [[0, 0], [0, 10], [0, 15]],
    }
    features = [make_numeric_feature(name) for name in "abc"]
    terms = [make_step_term("a", [1, 2], [5, 24, 10]), grid, make_step_term("c", [1], [0, 20])]
    calculator.open(deployer.deploy(make_card(features, terms)))
    calculator.fill([None, 1, None])

    expect(calculator.details).to_contain_text(
        "Measuring a would narrow it most: its rules are worth 5 to 34."
    )


def test_page_ics_card_shows_grid_score_and_risk(calculator, page, registry, stored_record):
    card = registry.load("ics")
    expected = card.predict(pd.DataFrame([stored_record])).iloc[0]
    calculator.open("ics")
    calculator.fill(stored_record[name] for name in card.columns)

    expect(calculator.estimate).to_have_text(f"{expected.estimate:g} points")
    expect(page.locator("#headline")).to_contain_text(f"{expected.probability:.0%}")
    expect(page.locator(".grid [aria-current]")).to_have_count(1)
    assert_accessible(page)


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_synthetic_badge_stays_in_view_with_estimate(scored_cine, page, viewport):
    page.set_viewport_size(viewport)

    for selector in ("#field-0", "#field-14", "#details .total"):
        page.locator(selector).scroll_into_view_if_needed()
        expect(scored_cine.estimate).to_be_in_viewport(ratio=1)
        expect(page.locator("#headline .synthetic")).to_be_in_viewport(ratio=1)


def test_page_markup_in_model_stays_text(calculator, deployer, page):
    feature = make_categorical_feature("c", *MARKUP_LEVELS, label=MARKUP_LEVELS[0])
    term = make_level_term("c", dict(zip(MARKUP_LEVELS, [1, 2, 3], strict=True)))
    calculator.open(deployer.deploy(make_card([feature], [term], notice=MARKUP_LEVELS[2])))

    for points, level in enumerate(MARKUP_LEVELS, 1):
        calculator.fill([level])
        expect(calculator.details.locator(".increase")).to_have_text(f"<b>x</b>: {level}+{points}")
        expect(page.locator("#card tr:has([aria-current]) th")).to_have_text(f"c = {level}")
    assert page.locator("main :is(b, img):not(#image *, dialog *)").count() == 0


def test_edit_with_slow_response_removes_result_at_once(scored_card, page, proxy):
    page.set_viewport_size(PHONE)

    with proxy.block_predictions():
        scored_card.set_field(0, 3)
        assert scored_card.estimate.count() == 0
        assert page.locator("#card [aria-current], #details *, #printout *").count() == 0
    expect(scored_card.estimate).to_have_text("48.08 mmHg")


def test_new_patient_with_slow_response_discards_it(calculator, page, proxy):
    page.set_viewport_size(PHONE)
    calculator.open("mpap")

    with proxy.block_predictions():
        calculator.fill(POSITIVE_RECORD.values())
        wait_until(lambda: proxy.predictions)
        with page.expect_event("requestfailed"):
            calculator.click("New patient")

    expect(calculator.status).to_contain_text("5 fields left")
    assert calculator.estimate.count() == 0


def test_request_without_response_times_out_and_can_be_retried(calculator, page, proxy):
    page.set_viewport_size(PHONE)
    page.clock.install()
    calculator.open("mpap")

    with proxy.block_predictions():
        calculator.fill(POSITIVE_RECORD.values())
        wait_until(lambda: proxy.predictions)
        page.clock.fast_forward(15_000)
        expect(calculator.error).to_have_text("The service did not respond within 15 seconds.")
        expect(calculator.error).to_be_in_viewport()

    calculator.click("Try again")
    expect(calculator.estimate).to_have_text("59.31 mmHg")


def test_request_with_gateway_error_page_shows_status(scored_card, proxy):
    def replace_with_error_page(exchange):
        exchange.status = 502
        exchange.body = b"<h1>Bad Gateway</h1>"

    proxy.intercept_predictions(replace_with_error_page)
    scored_card.set_field(0, 3)

    expect(scored_card.error).to_contain_text("HTTP 502")
