"""Following the printed card's instructions for unknown values gives the API's result."""

import re
from decimal import Decimal
from itertools import product

import pytest

from support.cards import make_card, make_numeric_feature, make_step_term

pytestmark = pytest.mark.slow

# The label of each bin on the printed card, by a value in that bin.
BIN_LABELS = {0: "< 1", 1: "≥ 1"}

READ_TABLES_SCRIPT = """() => Object.fromEntries([...document.querySelectorAll("table")].map(
    (table) => [
        table.caption?.textContent ?? "",
        [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent)),
    ]
))"""


@pytest.fixture(scope="module")
def card():
    """a and b share a grid, c has a training average, d has none, and e has an unknown bin."""
    grid = {"axes": [{"feature": name, "cuts": [1]} for name in "ab"], "points": [[6, 0], [1, 3]]}
    terms = [
        make_step_term("a", [1], [0, 4], average=2),
        grid | {"average": 2.5},
        make_step_term("c", [1], [-1.5, 5], average=4),
        make_step_term("d", [1], [0, 2.5]),
        make_step_term("e", [1], [0, 1, 0.5], unknown=True),
    ]
    flag = {"name": "high", "comparator": ">", "threshold": 19}
    interval = {"low": [-12], "high": [3], "limits": [0, None]}
    features = [make_numeric_feature(name) for name in "abcde"]
    return make_card(features, terms, 10, flag=flag, interval=interval)


def add_by_hand(tables, record):
    """Return the lowest and highest total, from the printed tables alone."""
    points = dict(tables[""][1:]) | dict(tables["If a value is unknown"][1:])
    ranges = {f"{name} unknown": ends for name, *ends in tables["Range of an unknown value"][1:]}
    (_, *columns), *rows = tables["a (down) with b (across)"]
    grid = {label: dict(zip(columns, cells, strict=True)) for label, *cells in rows}

    totals = []
    choices = [BIN_LABELS if record[name] is None else [record[name]] for name in "ab"]
    for a, b, end in product(*choices, [0, 1]):
        cells = [points["baseline"], grid[BIN_LABELS[a]][BIN_LABELS[b]]]
        for name, value in (record | {"a": a, "b": b}).items():
            rule = f"{name} {BIN_LABELS.get(value, 'unknown')}"
            cells.append(ranges[rule][end] if rule in ranges else points.get(rule, 0))
        totals.append(float(sum(map(Decimal, cells))))
    return min(totals), max(totals)


def test_printed_card_with_unknown_values_matches_api(card, page, client, deployer):
    page.set_content(card.to_html())
    tables = page.evaluate(READ_TABLES_SCRIPT)
    pattern = r"add (\S+) and (\S+), but never go below (\d+)\."
    below, above, floor = map(float, re.search(pattern, page.inner_text("body")).groups())
    records = [dict(zip("abcde", row, strict=True)) for row in product([0, 1, None], repeat=5)]

    url = f"/v1/models/{deployer.deploy(card)}/predict?monitor=false"
    predictions = client.post(url, json={"records": records}).json()["predictions"]

    for record, prediction in zip(records, predictions, strict=True):
        lowest, highest = add_by_hand(tables, record)
        flags = {lowest > 19, highest > 19}
        assert (prediction["range"] or [prediction["estimate"]] * 2) == [lowest, highest]
        assert prediction["interval"] == [max(lowest + below, floor), highest + above]
        assert prediction["flag"] == (flags.pop() if len(flags) == 1 else None)


@pytest.mark.parametrize(
    "sentence",
    [
        "add up a lowest and a highest total",
        "If a or b is unknown, add up the card for every value",
        "there is no single estimate",
        "The interval starts below the lowest, and ends above the highest.",
        "The flag is undecided unless both totals give the same flag.",
    ],
)
def test_printed_card_explains_unknown_values(card, sentence):
    assert sentence in card.to_html()
    assert sentence in " ".join(str(card).split())


def test_detail_unknowns_match_hand_computed_ranges(card, client, deployer):
    """With b = 0, the two bins of a are worth 0 + 6 and 4 + 1. The batch is deduplicated."""
    records = [
        {"a": None, "b": 0, "c": 0, "d": 0, "e": None},
        {"a": 0, "b": 0, "c": 0, "d": 0, "e": 0},
        {"a": 1, "b": None, "c": None, "d": 0, "e": 0},
    ]
    expected = [
        [{"feature": "a", "range": [5, 6]}],
        [],
        [{"feature": "b", "range": [1, 3]}, {"feature": "c", "range": [-1.5, 5]}],
    ]

    url = f"/v1/models/{deployer.deploy(card)}/predict?detail=true&monitor=false"
    predictions = client.post(url, json={"records": records * 30}).json()["predictions"]

    assert [prediction["unknowns"] for prediction in predictions] == expected * 30
