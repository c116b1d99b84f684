"""Risk tables, bands, horizons and ordered classes."""

import json

import numpy as np
import pandas as pd
import pytest

from barocard import BarocardError, differ
from barocard_scoring.predictions.inference import infer
from support.cards import make_format_3_card, make_step_term, predict_record

FLAG = {"name": "high", "comparator": ">", "threshold": 0.5, "cutoff": 2}
BANDS = [{"name": "low", "max": 1}, {"name": "high"}]
FOLLOW_UP = {"time": "time", "unit": "years", "event": 1, "censored": 0, "horizons": [5, 1]}
TWO_RISKS = {"table": [[0, 0.2, 0.05], [2, 0.6, 0.3]], "at_risk": [[80, 1200], [9, 30]]}


def make_score(**fields):
    """The score is the whole part of x, from 0 to 3. An unknown x gets 1.46."""
    terms = [make_step_term("x", [1, 2, 3], [0, 1, 2, 3], average=1.46)]
    return make_format_3_card(["x"], terms, **{"link": "logistic", "flag": FLAG} | fields)


def predict_column(card, name, values=(0, 1, 2, 3)):
    return card.predict(pd.DataFrame({"x": values}))[name].tolist()


def get_table(card, title):
    (table,) = (table for table in card.build_printout().tables if table.title == title)
    return [table.header, *table.rows]


def test_score_without_risk_has_no_probability():
    card = make_score()
    assert np.isnan(predict_column(card, "probability")).all()
    assert "%" not in str(card)


def test_risk_table_gives_lower_rows_risk():
    card = make_score(risk={"table": [[1, 0.006], [3, 0.032]]})
    np.testing.assert_equal(predict_column(card, "probability"), [np.nan, 0.006, 0.006, 0.032])


def test_risk_table_prints_stored_digits():
    card = make_score(risk={"table": [[0, 0.0025], [1, 0.07]]})
    assert get_table(card, "Risk profile") == [["score", "risk"], ["0", "0.25%"], ["1", "7%"]]


def test_unknown_value_gives_range_of_risk_over_every_row():
    card = make_score(risk={"table": [[0, 0.1], [1, 0.2], [2, 0.9], [3, 0.8]]})
    prediction = predict_record(card, x=None)
    assert prediction[["probability", "probability_low", "probability_high"]].tolist() == [
        0.2,
        0.1,
        0.9,
    ]


def test_unknown_value_gives_risk_of_unrounded_average():
    prediction = predict_record(make_score(risk={"intercept": -1.46, "slope": 1}), x=None)
    actual = prediction[["probability", "probability_low", "probability_high"]].tolist()
    assert actual == pytest.approx([0.5, 0.188, 0.823], abs=1e-3)


def test_fractional_average_keeps_whole_points_in_print():
    card = make_score(risk={"intercept": -1, "slope": 1})
    assert [points for _, points in get_table(card, "")[1:]] == ["0", "+1", "+2", "+3"]
    assert [score for score, _ in get_table(card, "Risk profile")[1:]] == ["0", "1", "2", "3"]


def test_band_includes_its_max():
    assert predict_column(make_score(bands=BANDS), "band") == ["low", "low", "high", "high"]


def test_band_is_null_if_range_spans_several():
    assert pd.isna(predict_record(make_score(bands=BANDS), x=None).band)


def test_band_risk_is_probability():
    card = make_score(bands=[BANDS[0] | {"risk": 0.4}, BANDS[1] | {"risk": 0.9}])
    assert predict_column(card, "probability") == [0.4, 0.4, 0.9, 0.9]
    assert get_table(card, "Bands")[1:] == [["low", "≤ 1", "40%"], ["high", "> 1", "90%"]]


def test_flag_otherwise_undecided_is_never_false():
    card = make_score(flag=FLAG | {"otherwise": "undecided"})
    assert predict_column(card, "flag", [0, 3]) == [pd.NA, True]


def test_population_accompanies_probability():
    card = make_score(risk={"intercept": 0, "slope": 1}, population="referred adults")
    assert predict_record(card, x=1).notes == "the chance applies to referred adults"
    assert "The chances apply to referred adults." in str(card)


def test_estimate_at_limit_has_note():
    notes = make_score(link="identity").predict(pd.DataFrame({"x": [0, 1, 3]}))["notes"]
    assert notes.str.extract("(lowest|highest)")[0].fillna("").tolist() == ["lowest", "", "highest"]


@pytest.mark.parametrize(("horizon", "expected"), [(None, 0.6), (1, 0.3)])
def test_survival_probability_is_that_of_flag_horizon(horizon, expected):
    target = {"name": "died", "follow_up": FOLLOW_UP}
    card = make_score(
        link="survival", target=target, risk=TWO_RISKS, flag=FLAG | {"horizon": horizon}
    )
    (prediction,) = json.loads(infer(card, np.array([[3.0]])).to_json())
    assert (prediction["risks"], prediction["probability"]) == ({"5": 0.6, "1": 0.3}, expected)


def test_survival_card_prints_horizons_and_patients_at_risk():
    target = {"name": "died", "follow_up": FOLLOW_UP}
    card = make_score(link="survival", target=target, risk=TWO_RISKS)
    assert get_table(card, "Risk profile")[:2] == [
        ["score", "within 5 years", "within 1 year", "at risk at 5", "at risk at 1"],
        ["0", "20%", "5%", "80", "1,200"],
    ]
    assert card.condition == "died = 1 within 5 years"


@pytest.mark.parametrize(
    ("threshold", "condition", "expected"),
    [(1, "stage = II or higher", 0.6), (2, "stage = III", 0.3)],
)
def test_ordinal_probability_is_that_of_flagged_class(threshold, condition, expected):
    flag = FLAG | {"comparator": ">=", "threshold": threshold}
    target = {"name": "stage", "levels": ["I", "II", "III"]}
    card = make_score(link="ordinal", target=target, risk={"table": TWO_RISKS["table"]}, flag=flag)
    actual = predict_record(card, x=2)[["risk_II", "risk_III", "probability"]].tolist()
    assert (card.condition, actual) == (condition, [0.6, 0.3, expected])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"risk": {"table": [[0, 2.2]]}}, "write 2.2% as 0.022"),
        ({"risk": {"table": [[1, 0.1], [0, 0.2]]}}, "must increase"),
        ({"risk": TWO_RISKS}, "a score and 1 probabilities, got 2"),
        ({"bands": BANDS[:1]}, "except the last"),
        ({"bands": [BANDS[0] | {"risk": 0.1}, BANDS[1]]}, "all bands or none"),
        ({"bands": [{"name": "all", "risk": 0.1}], "risk": {"table": [[0, 0.1]]}}, "not both"),
        ({"link": "survival"}, "needs follow_up"),
        (
            {"link": "survival", "target": {"name": "y", "follow_up": FOLLOW_UP}},
            "needs a risk table",
        ),
        ({"link": "ordinal"}, "at least two levels"),
        ({"flag": FLAG | {"horizon": 3}}, "horizon must be one of"),
    ],
)
def test_invalid_risk_fields_name_cause(fields, cause):
    with pytest.raises(BarocardError, match=cause):
        make_score(**fields)


def test_diff_lists_changed_risk_rows_and_bands():
    old = make_score(risk={"table": [[0, 0.1], [1, 0.2]]}, bands=BANDS)
    new = make_score(risk={"table": [[0, 0.1], [1, 0.3]]}, bands=[BANDS[0] | {"max": 2}, BANDS[1]])
    assert differ(old, new).changes == {"band low max": ("1.0", "2.0"), "risk at 1": ("0.2", "0.3")}


@pytest.mark.parametrize(("time", "expected"), [("days", "within 5 days"), ("fu", "by fu = 5")])
def test_horizon_without_unit_names_time_column(time, expected):
    target = {"name": "died", "follow_up": FOLLOW_UP | {"time": time, "unit": None}}
    assert make_score(link="survival", target=target, risk=TWO_RISKS).condition.endswith(expected)
