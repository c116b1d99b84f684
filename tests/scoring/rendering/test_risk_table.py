"""The printed risk table and flag of a logistic card."""

import pytest

from support.cards import make_card, make_numeric_feature, make_step_term


def make_risk_score(points, cutoff, unknown=False):
    return make_card(
        [make_numeric_feature("age")],
        [make_step_term("age", [40, 60], points, unknown)],
        link="logistic",
        flag={"name": "event", "comparator": ">", "threshold": 0.5, "cutoff": cutoff},
        risk={"intercept": -2, "slope": 4 / max(points)},
    )


def get_printed_scores(card):
    (table,) = (table for table in card.build_printout().tables if table.title == "Risk profile")
    return [float(score) for score, _ in table.rows]


def test_risk_table_of_a_small_card_has_every_score():
    assert get_printed_scores(make_risk_score([-7, 0, 30], 17)) == list(range(-7, 31))


def test_risk_table_has_the_scores_of_unknown_rows():
    card = make_risk_score([0, 2, 4, 1], 2, unknown=True)
    assert get_printed_scores(card) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("cutoff", [123, 122.5])
def test_risk_table_of_a_large_card_has_both_sides_of_the_cutoff(cutoff):
    scores = get_printed_scores(make_risk_score([0, 101, 300], cutoff))
    assert scores == [0, 50, 100, 122, 123, 150, 200, 250, 300]


def test_flag_states_the_risk_at_its_cutoff():
    assert "score is >= 1), a risk of 26.9% or more" in str(make_risk_score([0, 1, 4], 1))


def test_risk_table_never_states_certainty():
    card = make_risk_score([-20, 0, 20], 0).model_copy(update={"risk": None})
    (table,) = (table for table in card.build_printout().tables if table.title == "Risk profile")
    assert [risk for _, risk in table.rows] == ["under 0.1%", "50.0%", "over 99.9%"]


def test_flag_never_states_certainty():
    card = make_risk_score([-20, 0, 20], 20).model_copy(update={"risk": None})
    assert card.flag_rule.endswith("a risk of 99.9% or more")
