import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from markdown_it import MarkdownIt

from barocard import Card
from support.card_strategies import RECORDS, generate_card
from support.cards import (
    make_card,
    make_categorical_feature,
    make_level_term,
    make_numeric_feature,
    make_step_term,
    sum_decimals,
)

MARKUP_LEVEL = "<b>x</b> | *y* [z](http://a) \x1b[2J"


def parse_printed_rules(text):
    """Yield each rule and its points from the rule lists and grids of a printed card."""
    for lines in (section.splitlines() for section in text.split("\n\n") if "\n---" in section):
        divider_index = next(index for index, line in enumerate(lines) if line.startswith("---"))
        header = re.split(r" {2,}", lines[divider_index - 1])
        rows = [re.split(r" {2,}", line) for line in lines[divider_index + 1 :]]
        if header[0] == "rule":
            yield from (row for row in rows if row[0] != "baseline")
        elif header[0] not in ("score", "feature"):
            yield from parse_printed_grid(lines[0], header, rows)


def parse_printed_grid(title, header, rows):
    column_feature = re.search(r"with (\w+) \(across", title)[1]
    feature_names = [*header[0].split("; "), column_feature]
    for row_label, *cells in rows:
        for column_label, points in zip(header[1:], cells, strict=False):
            labels = [*row_label.split("; "), column_label]
            conditions = map(convert_label_to_condition, feature_names, labels, strict=True)
            yield " and ".join(conditions), points


def convert_label_to_condition(name, label):
    if " to < " in label:
        return label.replace(" to < ", f" ≤ {name} < ")
    if label == "known":
        return f"{name} == {name}"
    return f"{name} {label.removesuffix(' (average)')}"


def evaluate_printed_rule(rule, record):
    conditions = rule.removesuffix(" (training average)").split(" and ")
    return all(evaluate_printed_condition(condition, record) for condition in conditions)


def evaluate_printed_condition(condition, record):
    is_unknown = record[re.search("[abc]", condition)[0]] is None
    if condition.endswith("unknown"):
        return is_unknown
    return not is_unknown and eval(condition.replace("≥", ">=").replace("≤", "<="), {}, record)


@given(generate_card(), RECORDS)
def test_str_printed_points_add_up_to_estimate(card, record):
    estimate = card.predict(pd.DataFrame([record])).estimate[0]
    if np.isnan(estimate):
        assert None in [term.average for term in card.terms]
        return

    printed_rules = parse_printed_rules(str(card))
    points = [points for rule, points in printed_rules if evaluate_printed_rule(rule, record)]
    assert estimate == sum_decimals(card.baseline, *points)


def test_str_no_break_space_is_not_escaped(mpap):
    assert str(mpap.model_copy(update={"notice": "Up to 5\xa0mg."})).endswith("5\xa0mg.")


@pytest.fixture
def markup_card():
    feature = make_categorical_feature("c", MARKUP_LEVEL, "n")
    return make_card([feature], [make_level_term("c", {MARKUP_LEVEL: 1, "n": 0})])


@pytest.mark.parametrize("render", [str, Card.to_markdown])
def test_text_control_character_in_level_is_escaped(markup_card, render):
    assert "\x1b" not in render(markup_card)


@pytest.mark.parametrize("render", [Card.to_html, Card._repr_html_])
def test_html_markup_in_level_is_escaped(markup_card, render):
    page = render(markup_card)
    assert "c = &lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>" not in page


def test_markdown_markup_in_level_renders_as_text(markup_card):
    page = MarkdownIt("commonmark").enable("table").render(markup_card.to_markdown())
    assert "<td>c = &lt;b&gt;x&lt;/b&gt; | *y* [z](http://a) " in page


def test_inputs_show_range_in_training_in_place_of_wide_limits():
    feature = make_numeric_feature("age", unit="years", limits=[4, 420], seen=[40.2777, 84.01])
    card = make_card([feature], [make_step_term("age", [60], [0, 1])])
    assert card.build_printout().inputs == ["age: 40.2 to 84.1 years in training"]
