"""The cards and tables on which every export must agree with `predict`."""

import pandas as pd

from barocard import load
from support import random_cards
from support.cards import (
    make_categorical_feature,
    make_format_3_card,
    make_level_term,
    make_numeric_feature,
    make_step_term,
)

HOSTILE_TEXT = '=x\'; DROP TABLE patients; -- "ü" \\ ${env:HOME} */'


def make_hostile_case():
    name, levels = HOSTILE_TEXT.replace("$", ""), [HOSTILE_TEXT, "Yes", "a", "A"]
    card = make_format_3_card(
        [make_categorical_feature(name, *levels)],
        [make_level_term(name, dict(zip(levels, [1, 2, 3, 4], strict=True)))],
        bands=[{"name": HOSTILE_TEXT, "risk": 0.5}],
        population=HOSTILE_TEXT * 8,
        notice=f"{HOSTILE_TEXT}\nSELECT 1; stop()\\",
    )
    table = pd.DataFrame({name: [*levels, " YES ", "x", "", None], "id": range(8)})
    return card.with_origin(HOSTILE_TEXT), table


def make_column_type_case():
    features = [
        make_numeric_feature("text", unknown_codes=["unk"]),
        make_numeric_feature("whole"),
        make_categorical_feature("coded", 0, 1),
        make_categorical_feature("ticked", 0, 1),
    ]
    terms = [
        make_step_term("text", [0], [1, 2], average=1.5),
        {"feature": "whole", "slope": 0.5, "step": 1},
        make_level_term("coded", {0: 0, 1: 10}, average=5),
        make_level_term("ticked", {0: 0, 1: 100}),
    ]
    columns = {
        "text": ["abc", "NA", "", "UNK", "inf", "0x10"],
        "whole": [1, -1, 3, 2_000_000_001, 0, 0],
        "coded": [0, 1, None, 1, 0, 2],
        "ticked": [True, False] * 3,
    }
    return make_format_3_card(features, terms), pd.DataFrame(columns)


def make_extreme_value_case():
    features = [make_numeric_feature("c", formula="a * b / (a - 1) + 0 * b^a"), "a", "b"]
    terms = [
        make_step_term("c", [0], [1, 2]),
        {"feature": "a", "slope": 0.001, "start": -1, "end": 1},
    ]
    values = [1e-150, 1e-60, -2, 0, 1, 0.5, 1e150]
    table = pd.DataFrame([(a, b) for a in values for b in values], columns=["a", "b"])
    return make_format_3_card(features, terms), table


def make_long_table_case():
    cuts = list(range(1, 120))
    risk = {"table": [[score, score / 200] for score in range(110)]}
    terms = [make_step_term("a", cuts, [0, *cuts], average=7.5)]
    card = make_format_3_card(["a"], terms, link="logistic", risk=risk)
    return card, pd.DataFrame({"a": [0, 1, 59.5, 60, 61, 118, 119, None], "id": range(8)})


def make_published_case():
    card = load("bundled:mpap")
    rows = [[6, 0.73, 49.17, 672, 166], [0, 3, 30, None, 190], [10, 1.2, 101, 1000, 190]]
    return card, pd.DataFrame(rows, columns=card.columns)


def build_cases(random_card_count):
    """Return pairs of a card and a table, by name."""
    cases = {
        "hostile text": make_hostile_case(),
        "column types": make_column_type_case(),
        "extreme values": make_extreme_value_case(),
        "long tables": make_long_table_case(),
        "format 1": make_published_case(),
    }
    for seed in range(random_card_count):
        cases[f"seed {seed}"] = (
            random_cards.generate_card(seed),
            random_cards.generate_table(seed, 50),
        )
    return cases
