"""Slope terms and strict cuts, against decimal arithmetic and enumeration."""

import json
from decimal import ROUND_HALF_UP, Decimal
from itertools import product
from math import inf
from random import Random

import numpy as np
import pandas as pd
import pytest

from barocard import BarocardError, Card, differ
from barocard_scoring.models.terms import SlopeTerm
from barocard_scoring.predictions.inference import infer
from support import random_cards
from support.cards import (
    make_card,
    make_categorical_feature,
    make_format_3_card,
    make_level_term,
    make_numeric_feature,
    make_step_term,
    predict_record,
    sum_decimals,
)

RVEF_SLOPE = {"feature": "rvef", "slope": -0.2, "start": 25, "end": 55, "step": 0.1}


def compute_decimal_points(term, value):
    clipped = min(max(value, term.clip_bounds[0]), term.clip_bounds[1])
    slope, step, reference, clipped = (
        Decimal(repr(float(number)))
        for number in (term.slope, term.step, term.reference_value, clipped)
    )
    return float((slope * (clipped - reference) / step).quantize(1, ROUND_HALF_UP) * step)


def find_bin_index(axis, value):
    if pd.isna(value):
        return -1
    if axis.levels:
        return [value in group for group in axis.levels].index(True)
    cuts = zip(axis.cuts, axis.sides, strict=True)
    return sum(value >= cut if side == "left" else value > cut for cut, side in cuts)


def compute_reference_total(card, record):
    all_points = []
    for term in card.terms:
        if isinstance(term, SlopeTerm):
            value = record[term.feature]
            points = term.unknown if pd.isna(value) else compute_decimal_points(term, value)
        else:
            points = term.points
            for axis in term.axes:
                points = points[find_bin_index(axis, record[axis.feature])]
        all_points.append(points)
    return sum_decimals(card.baseline, *all_points)


@pytest.mark.parametrize("seed", range(20))
def test_compute_points_matches_decimal_arithmetic(seed):
    rng = Random(seed)
    reference = rng.choice([0, 0.1, 37.3, -12.05, 25000.7])
    slope = rng.choice([0.1, -0.35, 0.23, 16.3, 0.0007, 3])
    step = rng.choice([0.01, 0.1, 0.25, 0.3, 1])
    term = SlopeTerm(feature="x", slope=slope, reference=reference, step=step)
    values = [round(reference + count / 200, 3) for count in range(-1000, 1000)]
    expected = [compute_decimal_points(term, value) for value in values]
    assert term.compute_points(np.array(values)).tolist() == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(1.005, 1.01), (-1.005, -1.01), (1.00499999999, 1.0), (0.285, 0.29)]
)
def test_predict_slope_rounds_halves_away_from_zero(value, expected):
    card = make_format_3_card(["x"], [{"feature": "x", "slope": 1}])
    assert predict_record(card, x=value).estimate == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(10, 0), (25, 0), (40.25, -3.1), (55, -6), (80, -6)]
)
def test_predict_slope_clips_value(value, expected):
    card = make_format_3_card(["rvef"], [RVEF_SLOPE])
    assert predict_record(card, rvef=value).points_rvef == expected


def test_predict_equation_as_slopes():
    terms = [{"feature": "angle", "slope": 0.23}, {"feature": "vmi", "slope": 16.3}]
    card = make_format_3_card(["angle", "vmi"], terms, -4.6)
    assert predict_record(card, angle=140, vmi=0.4).estimate == 34.12


def test_term_without_cuts_points_to_slope():
    with pytest.raises(BarocardError, match=r'same for everyone.*"slope"'):
        make_format_3_card(["angle"], [make_step_term("angle", [], [0.23])])


def test_term_without_cuts_loads_in_format_2():
    card = make_card([make_numeric_feature("a")], [make_step_term("a", [], [0.23])], format=2)
    assert predict_record(card, a=140).estimate == 0.23


@pytest.mark.parametrize("seed", range(16))
def test_predict_random_card_matches_enumeration(seed):
    card = random_cards.generate_card(seed)
    table = random_cards.generate_table(seed, 40).replace([-999, "n/k"], np.nan)
    predictions = card.predict(table)
    if "derived_c" in predictions:
        table["c"] = predictions["derived_c"]
    # Every term is monotone between these values, so they include its extremes.
    numbers = [
        cut + offset for cut in (-2, -1, 0, 0.3, 1, 2.5, 6, 7) for offset in (-1e-9, 0, 1e-9)
    ]
    domains = {"a": [-5, *numbers, 10], "kind": random_cards.LEVELS}

    compared_count = 0
    for index in predictions.index[predictions["error"].isna()]:
        record, prediction = table.loc[index].to_dict(), predictions.loc[index]
        names = [name for name in card.features_without_unknown_bin if pd.isna(record[name])]
        if not domains.keys() >= set(names):
            continue
        totals = [
            compute_reference_total(card, record | dict(zip(names, values, strict=True)))
            for values in product(*map(domains.get, names))
        ]
        actual = prediction[["range_low", "range_high"] if names else ["estimate", "estimate"]]
        if names:  # A cut on a half of a step widens the range by that step.
            assert min(totals) - 1 <= actual.iloc[0] <= min(totals)
            assert max(totals) <= actual.iloc[1] <= max(totals) + 1
        else:
            assert actual.tolist() == totals * 2
        compared_count += 1
    assert compared_count >= 3


@pytest.mark.parametrize("seed", range(16))
def test_predict_random_card_contributions_add_up(seed):
    card = random_cards.generate_card(seed)
    predictions = card.predict(random_cards.generate_table(seed, 60)).dropna(subset="estimate")
    sums = [sum_decimals(card.baseline, *row) for row in predictions.filter(like="points_").values]
    assert predictions["estimate"].tolist() == sums


@pytest.mark.parametrize("seed", range(8))
def test_predict_random_card_single_record_matches_batch(seed):
    card, table = random_cards.generate_card(seed), random_cards.generate_table(seed, 15)
    single_predictions = [card.predict(table.iloc[[index]]) for index in range(len(table))]
    pd.testing.assert_frame_equal(pd.concat(single_predictions), card.predict(table))


@pytest.mark.parametrize("seed", range(8))
def test_random_card_round_trips_and_prints(seed):
    card = random_cards.generate_card(seed)
    loaded = Card.from_json(card.to_json().encode(), "file")
    assert (loaded.model_dump(), str(loaded)) == (card.model_dump(), str(card))


@pytest.fixture
def step_and_slope_card():
    terms = [
        make_step_term("rvef", [40], [0, 10], average=4.5),
        RVEF_SLOPE | {"average": -3.25},
    ]
    flag = {"name": "high", "comparator": ">", "threshold": 10}
    return make_format_3_card(["rvef"], terms, flag=flag)


def test_predict_step_and_slope_share_one_column(step_and_slope_card):
    prediction = predict_record(step_and_slope_card, rvef=41)
    assert prediction.filter(like="points_").to_dict() == {"points_rvef": 6.8}


def test_predict_unknown_has_joint_range_of_step_and_slope(step_and_slope_card):
    prediction = predict_record(step_and_slope_card, rvef=None)
    assert prediction[["estimate", "range_low", "range_high", "flag"]].tolist() == [
        1.25,
        -3,
        7,
        False,
    ]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (41, {"rvef ≥ 40": 10, "rvef: -0.2 per unit above 25, up to 55": -3.2}),
        (np.nan, {"rvef unknown (training average)": 1.25}),
    ],
)
def test_infer_lists_printed_rules(step_and_slope_card, value, expected):
    (prediction,) = json.loads(infer(step_and_slope_card, np.array([[value]], float)).to_json())
    assert {item["rule"]: item["points"] for item in prediction["contributions"]} == expected


def test_predict_unknown_on_unbounded_slope_is_undecided():
    flag = {"name": "high", "comparator": ">", "threshold": 10}
    card = make_format_3_card(["x"], [{"feature": "x", "slope": 2, "start": 1}], flag=flag)
    prediction = predict_record(card, x=None)
    assert [prediction.range_low, prediction.range_high] == [0, inf]
    assert prediction[["estimate", "flag"]].isna().all()


def test_predict_unknown_on_unbounded_slope_uses_limits():
    card = make_format_3_card(
        [make_numeric_feature("x", limits=[1, 4])], [{"feature": "x", "slope": -2}]
    )
    assert predict_record(card, x=None)[["range_low", "range_high"]].tolist() == [-8, -2]


def test_predict_value_too_large_for_exact_sum_is_rejected():
    card = make_format_3_card(["x"], [{"feature": "x", "slope": 2}])
    assert predict_record(card, x=1e300).error.startswith("x is outside its valid limits")


def test_predict_unknown_row_warns_except_for_checkbox():
    checkbox = {"axes": [{"feature": "b", "levels": [["x"]], "unknown": True}], "points": [2, 0]}
    features = ["rvef", make_categorical_feature("b", "x")]
    card = make_format_3_card(features, [RVEF_SLOPE | {"unknown": -1}, checkbox])
    prediction = predict_record(card, rvef=None, b=None)
    assert prediction.estimate == -1
    assert prediction.warnings == "rvef is unknown, and gets the card's points for an unknown value"


@pytest.mark.parametrize(("value", "expected"), [(30, [-3, 4]), (None, [-8, 5])])
def test_predict_interval_widens_on_slope(value, expected):
    widening = {"rule": SlopeTerm(**RVEF_SLOPE).format_rule(), "low": -1, "high": 4}
    interval = {"low": [-1], "high": [1], "widenings": [widening]}
    card = make_format_3_card(["rvef"], [RVEF_SLOPE], interval=interval)
    assert predict_record(card, rvef=value)[["low", "high"]].tolist() == expected


@pytest.mark.parametrize(
    ("closed", "expected_points", "expected_rules"),
    [
        ("right", [0, 1], ["2 < bili ≤ 3", "bili > 3"]),
        (["left", "right"], [1, 1], ["2 ≤ bili ≤ 3", "bili > 3"]),
    ],
)
def test_closed_side_decides_bin_of_cut(closed, expected_points, expected_rules):
    term = {"axes": [{"feature": "bili", "cuts": [2, 3], "closed": closed}], "points": [0, 1, 2]}
    card = make_format_3_card(["bili"], [term])
    estimates = card.predict(pd.DataFrame({"bili": [2, 3, 3.00001]}))["estimate"]
    assert estimates.tolist() == [*expected_points, 2]
    assert [row.rule for row in card.rules] == expected_rules


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"start": 60}, "start below its end"),
        ({"slope": 0}, "must be nonzero"),
        ({"step": 0}, "terms.0.step: Input should be greater than 0"),
        ({"slope": 1e11}, "more than 12 digits"),
        ({"feature": "sex"}, "sex is a category"),
        ({"slop": 1}, "terms.0.slop: Extra inputs"),
    ],
)
def test_invalid_slope_names_cause(fields, cause):
    features = ["rvef", make_categorical_feature("sex", "f", "m")]
    with pytest.raises(BarocardError, match=cause):
        make_format_3_card(
            features, [RVEF_SLOPE | fields, make_level_term("sex", {"f": 0, "m": 1})]
        )


def test_slope_in_format_2_is_rejected():
    with pytest.raises(BarocardError, match='slope needs "format": 3'):
        make_card([make_numeric_feature("rvef")], [RVEF_SLOPE], format=2)


@pytest.mark.parametrize(
    "fields",
    [{"slope": 1}, {"start": 20}, {"end": 60}, {"reference": 55}, {"step": 1}, {"unknown": 1}],
    ids=str,
)
def test_edited_slope_changes_fingerprint_and_diff(fields):
    old, new = (make_format_3_card(["rvef"], [term]) for term in (RVEF_SLOPE, RVEF_SLOPE | fields))
    assert old.fingerprint != new.fingerprint
    assert "rvef" in str(differ(old, new))


def get_lookup(term, **feature_fields):
    card = make_format_3_card([make_numeric_feature(term["feature"], **feature_fields)], [term])
    tables = [table for table in card.build_printout().tables if table.title.startswith("Points")]
    return [
        pair for table in tables for pair in zip(table.header[1:], table.rows[0][1:], strict=True)
    ]


def test_lookup_has_round_values_between_ends():
    lookup = get_lookup(RVEF_SLOPE | {"reference": 55, "start": 38})
    assert lookup[:2] + lookup[-2:] == [
        ("≤ 38", "+3.4"),
        ("40", "+3.0"),
        ("54", "+0.2"),
        ("≥ 55", "0"),
    ]


def test_lookup_of_staircase_has_every_step():
    term = {"feature": "age", "slope": 0.1, "start": 40, "end": 70, "reference": 50, "step": 1}
    expected = [("≤ 45", "-1"), ("> 45 to < 55", "0"), ("55 to < 65", "+1"), ("≥ 65", "+2")]
    assert get_lookup(term) == expected


def test_lookup_of_unbounded_slope_spans_limits():
    lookup = get_lookup({"feature": "vmi", "slope": 16.3}, limits=[0.1, 2])
    assert (lookup[1], lookup[-1]) == (("0.5", "+8.15"), ("2", "+32.60"))


def test_lookup_of_one_step_per_unit_lists_whole_numbers():
    term = {"feature": "nodes", "slope": 2, "start": 1, "end": 3, "reference": 2, "step": 2}
    assert get_lookup(term) == [("≤ 1", "-2"), ("2", "0"), ("≥ 3", "+2")]
    rule = "nodes: +2 per unit above 2, up to 3; -2 per unit below 2, down to 1"
    assert SlopeTerm(**term).format_rule() == rule
