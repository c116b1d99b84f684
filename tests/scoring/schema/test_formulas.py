"""Derived features and checks between fields."""

import numpy as np
import pandas as pd
import pytest

from barocard import BarocardError, Schema
from barocard_scoring.schema.formulas import Formula
from barocard_scoring.schema.parsing import extract_columns, parse_columns
from support.cards import make_format_3_card, make_numeric_feature, make_step_term, predict_record


@pytest.fixture(scope="module")
def card():
    features = [
        make_numeric_feature("rvesvi", formula="rvesv / bsa"),
        make_numeric_feature("bsa", formula="sqrt(height * weight / 3600)"),
        make_numeric_feature("rvef", formula="100 * (rvedv - rvesv) / rvedv"),
        *["height", "weight", "rvedv", "rvesv"],
    ]
    terms = [
        {"feature": "rvesvi", "slope": 1, "start": 0, "end": 200, "average": 40},
        make_step_term("rvef", [50], [100, 0]),
    ]
    return make_format_3_card(features, terms, checks=["rvesv < rvedv"])


INPUTS = {"height": 180, "weight": 80, "rvedv": 140, "rvesv": 55}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + a * b^2", 19),
        ("-a^2", -4),
        ("a^b^0.5 / a^sqrt(b)", 1),
        ("a - b - 1", -2),
        ("min(a, b, 1) + max(a, b) + abs(a - b)", 5),
        ("log10(50 * a) + ln(b - a)", 2),
        ("0.1 * b", 0.3),
        ("1 / (1 / (a - 2))", np.nan),
        ("min(ln(a - 2), 1)", np.nan),
        ("(-a)^0.5", np.nan),
        ("a^9^9^9", np.nan),
    ],
)
def test_evaluate_follows_arithmetic(text, expected):
    result = Formula(text).evaluate({"a": np.array([2.0]), "b": np.array([3.0])})
    np.testing.assert_equal(result, [expected])


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "a.real",
        "a[0]",
        "exp(a)",
        "ln(a, 2)",
        "min(a)",
        "max(a, key=b)",
        "max(*a, b)",
        "a if b else 1",
        "a < b",
        "a // 2",
        "a + True",
        "a + 1j",
        "a + 1e999",
        "a # b",
        "a +",
        "1 + 2",
        "",
        "(" * 240 + "a" + ")" * 240,
        "-" * 400 + "a",
        "a + " * 200 + "a",
    ],
    ids=lambda text: text[:20],
)
def test_invalid_formula_is_rejected(text):
    with pytest.raises(BarocardError, match=r"columns\.0\.formula"):
        Schema.from_dict({"columns": [{"name": "c", "formula": text}]}, "schema")


def test_formula_keeps_spelling_of_names():
    assert Formula("größe_\N{MICRO SIGN}m * 2").names == ("größe_\N{MICRO SIGN}m",)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"columns": [{"name": "a", "formula": "b"}, {"name": "b", "formula": "a"}]}, "on itself"),
        (
            {"columns": [{"name": "a", "formula": "b"}, {"name": "b", "levels": ["x"]}]},
            "not a number",
        ),
        ({"columns": [{"name": "a", "formula": "b", "levels": ["x"]}]}, "must be a number"),
        ({"checks": ["a + b"]}, "must be a comparison"),
        ({"checks": ["a is b"]}, "must be a comparison"),
    ],
)
def test_invalid_schema_names_cause(fields, cause):
    with pytest.raises(BarocardError, match=cause):
        Schema.from_dict(fields, "schema")


def test_card_formula_with_undeclared_input_is_rejected():
    with pytest.raises(BarocardError, match="formula of a uses b, which is not among"):
        make_format_3_card([make_numeric_feature("a", formula="b")], [{"feature": "a", "slope": 1}])


def test_columns_are_inputs(card):
    assert card.columns == list(INPUTS)


def test_predict_derives_features_from_inputs(card):
    prediction = predict_record(card, **INPUTS)
    assert prediction[["derived_bsa", "derived_rvesvi", "estimate"]].tolist() == [2, 27.5, 27.5]


@pytest.mark.parametrize(
    "record", [{"rvesvi": 27.5, "rvef": 61}, {"bsa": 2, "rvedv": 140, "rvesv": 55}]
)
def test_predict_accepts_derived_values_without_inputs(card, record):
    assert predict_record(card, **record).estimate == 27.5


@pytest.mark.parametrize(
    "derived_fields", [{"rvef": 61}, {"rvef": 60.7}, {"rvesvi": 28}, {"rvef": None}]
)
def test_predict_accepts_derived_value_within_rounding(card, derived_fields):
    assert predict_record(card, **INPUTS, **derived_fields).estimate == 27.5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rvef": 25}, "rvef contradicts rvedv and rvesv"),
        ({"rvef": 62}, "rvef contradicts rvedv and rvesv"),
        ({"rvesv": 210}, "rvesv contradicts rvedv: expected rvesv < rvedv"),
        ({"weight": 0}, "rvesvi cannot be derived from rvesv and bsa"),
        ({"weight": -1}, "bsa cannot be derived from height and weight"),
        ({"rvef": "high"}, "rvef is not a finite number"),
    ],
)
def test_predict_rejects_record_and_names_fields(card, fields, message):
    prediction = predict_record(card, **INPUTS | fields)
    assert prediction.error.startswith(message)
    assert np.isnan(prediction.estimate)


def test_predict_unknown_input_makes_derived_value_unknown(card):
    prediction = predict_record(card, **INPUTS | {"weight": None})
    assert prediction[["estimate", "range_low", "range_high"]].tolist() == [40, 0, 200]


def test_predict_table_without_input_or_derived_column_names_input(card):
    with pytest.raises(BarocardError, match="no column 'weight'"):
        card.predict(pd.DataFrame([INPUTS]).drop(columns="weight"))


def test_validate_reports_absent_input_every_time(card):
    names = [feature.name for feature in card.features]
    values = parse_columns(card.features, extract_columns(names, [{"rvef": 60, "bsa": 2}]), 1)
    for _ in range(2):
        issues = card.validator.group_issues_by_record(card.validator.validate(values))[0]
        assert [issue.field for issue in issues if issue.is_absent] == ["rvesvi", "rvesv"]


def test_derived_value_on_cut_is_in_upper_bin():
    features = [make_numeric_feature("total", formula="a + b"), "a", "b"]
    card = make_format_3_card(features, [make_step_term("total", [0.8], [0, 1])])
    assert predict_record(card, a=0.1, b=0.7).estimate == 1


def test_edited_formula_changes_fingerprint():
    fingerprints = {
        make_format_3_card(
            [make_numeric_feature("a", formula=text), "b"], [{"feature": "a", "slope": 1}]
        ).fingerprint
        for text in ("b * 2", "b * 3")
    }
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, 365), ({"max_age_days": None}, None), ({"max_age_days": 90}, 90)]
)
def test_max_age_days_survives_round_trip(fields, expected):
    schema = Schema.from_json(Schema(columns=[{"name": "a"} | fields]).to_json().encode(), "file")
    assert schema.columns[0].get_max_age_days(365) == expected
