"""Choosing a model, following its alias, and the API key."""

import pytest
from playwright.sync_api import expect

from support.browser import assert_accessible, print_pages
from support.cards import make_card, make_numeric_feature, make_step_term
from support.server import API_KEY

pytestmark = pytest.mark.slow


def make_version(baseline, unit="mg/dL"):
    """Make a card whose estimate for [1, 1] is `baseline` + 2, flagged above 25."""
    features = [make_numeric_feature("age"), make_numeric_feature("creatinine", unit=unit)]
    terms = [make_step_term(feature["name"], [1], [0, 1]) for feature in features]
    flag = {"name": "high", "comparator": ">", "threshold": 25}
    return make_card(features, terms, baseline, flag=flag)


@pytest.fixture
def name(deployer):
    return deployer.deploy(make_version(10), make_version(30), make_version(50, unit="µmol/L"))


def test_promotion_with_result_on_screen_is_announced_and_rescored(
    calculator, page, deployer, name
):
    calculator.open(name)
    calculator.fill([1, 1])
    expect(calculator.estimate).to_have_text("12")

    deployer.promote(name, 2)

    expect(calculator.estimate).to_have_text("32")
    expect(calculator.version).to_have_text(f"{name}, version 2")
    expect(page.get_by_role("status")).to_contain_text("from version 1 to version 2")
    assert_accessible(page)


def test_rollback_before_next_poll_scores_with_restored_version(calculator, page, deployer, name):
    page.add_init_script("window.setInterval = () => 0")
    deployer.promote(name, 2)
    calculator.open(name)

    deployer.rollback(name)
    calculator.fill([1, 1])

    expect(calculator.estimate).to_have_text("12")
    expect(calculator.flag).to_have_text("Not flagged")
    expect(calculator.version).to_have_text(f"{name}, version 1")


def test_promotion_with_changed_unit_clears_only_that_value(calculator, page, deployer, name):
    calculator.open(name)
    calculator.fill([70, 1.2])
    calculator.get_field(0).focus()

    deployer.promote(name, 3)
    calculator.refocus()

    expect(page.get_by_role("status")).to_contain_text("Enter again: creatinine.")
    expect(calculator.get_field(0)).to_have_value("70")
    expect(calculator.get_field(0)).to_be_focused()
    expect(calculator.get_field(1)).to_have_value("")
    expect(calculator.estimate).to_have_count(0)


def test_retired_version_removes_result(calculator, page, registry, name):
    calculator.open(f"{name}@2")
    calculator.fill([1, 1])
    expect(calculator.estimate).to_have_text("32")

    registry.retire(f"{name}@2", reason="test")
    calculator.refocus()

    expect(page.locator("#model-error")).to_contain_text(f"“{name}@2” has been withdrawn")
    expect(calculator.estimate).to_have_count(0)


def test_rollback_under_pinned_version_is_printed(calculator, page, deployer, name):
    deployer.promote(name, 2)
    calculator.open(f"{name}@2")
    calculator.fill([1, 1])
    expect(calculator.estimate).to_have_text("32")

    deployer.rollback(name)
    calculator.refocus()

    expect(calculator.version).to_contain_text("not in production")
    assert "version 2 (not in production)" in print_pages(page)[0]


def test_unreachable_service_marks_version_on_screen_and_paper(calculator, page, name):
    calculator.open(name)
    calculator.fill([1, 1])
    expect(calculator.estimate).to_have_text("12")

    page.context.set_offline(True)
    calculator.refocus()
    expect(page.locator("#unchecked")).to_be_visible()
    assert "version 1 (cannot be checked)" in print_pages(page)[0]

    page.context.set_offline(False)
    calculator.refocus()
    expect(calculator.version).to_have_text(f"{name}, version 1")


def test_key_accepted_focuses_first_field(calculator):
    calculator.open("mpap")

    expect(calculator.get_field(0)).to_be_focused()


def test_fragment_unknown_model_shows_error(calculator, page):
    calculator.visit("typo")

    expect(page.locator("#model-error")).to_contain_text("“typo” cannot be opened")
    expect(page.locator("#calculator")).to_be_hidden()
    assert_accessible(page)

    page.get_by_label("Model", exact=False).first.select_option("mpap")
    expect(calculator.version).to_contain_text("mpap, version")


def test_fragment_version_number_opens_that_version(calculator, name):
    calculator.open(f"{name}@2")
    calculator.fill([1, 1])

    expect(calculator.estimate).to_have_text("32")
    expect(calculator.version).to_have_text(f"{name}, version 2 (not in production)")


def test_fragment_change_opens_other_model_without_values(calculator, page, name):
    calculator.open(name)
    calculator.fill([1, 1])

    page.evaluate("location.hash = 'plr'")

    expect(calculator.version).to_contain_text("plr, version")
    expect(page.locator("#models")).to_have_value("plr")
    expect(calculator.get_field(0)).to_have_value("")


def test_fragment_absent_opens_first_production_model(calculator, page):
    calculator.open("")

    expect(page).to_have_url(f"{calculator.base_url}/ui#ics")


def test_key_incorrect_is_requested_again(calculator, page):
    page.goto(f"{calculator.base_url}/ui/")
    calculator.enter_key("incorrect")

    expect(page.locator("#model-error-text")).to_have_text("That key was not accepted.")
    assert_accessible(page)


@pytest.mark.parametrize(("status", "message"), [(401, "not accepted"), (403, "may not use “ics”")])
def test_key_replaced_after_model_change_opens_that_model(calculator, page, proxy, status, message):
    def reject_key(exchange):
        exchange.set_problem(status, "rejected")
        exchange.headers["www-authenticate"] = "Bearer"

    calculator.open("mpap")
    proxy.intercept = lambda exchange: exchange.path.endswith("/ics") and reject_key(exchange)
    page.locator("#models").select_option("ics")
    expect(page.locator("#model-error")).to_contain_text(message)

    proxy.intercept = lambda exchange: None
    calculator.enter_key(API_KEY)

    expect(calculator.version).to_contain_text("ics, version")
    expect(calculator.get_field(0)).to_be_visible()
