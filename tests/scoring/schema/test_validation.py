import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cards import (
    make_card,
    make_categorical_feature,
    make_level_term,
    make_numeric_feature,
    make_step_term,
)


@pytest.fixture
def boundary_predictions():
    feature = make_numeric_feature("x", limits=[1, 9], seen=[3, 7])
    card = make_card([feature], [make_step_term("x", [5], [0, 1])])
    values = [0.999, 1, 2.999, 3, 7, 7.001, 9, 9.001]
    return card.predict(pd.DataFrame({"x": values}, index=values))


@pytest.fixture
def unseen_level_predictions():
    feature = make_categorical_feature("x", "a", "b", unseen_levels=["b"])
    card = make_card([feature], [make_level_term("x", {"a": 1, "b": 0})])
    return card.predict(pd.DataFrame({"x": ["a", "b"]}))


def test_validator_limits_are_inclusive(boundary_predictions):
    assert boundary_predictions.error.dropna().index.tolist() == [0.999, 9.001]


def test_validator_seen_range_is_inclusive(boundary_predictions):
    assert boundary_predictions.warnings.dropna().index.tolist() == [1, 2.999, 7.001, 9]


def test_validator_unseen_level_is_scored(unseen_level_predictions):
    assert unseen_level_predictions.estimate.tolist() == [1, 0]


def test_validator_unseen_level_has_warning(unseen_level_predictions):
    assert unseen_level_predictions.warnings.notna().tolist() == [False, True]


@given(st.lists(st.integers(0, 10), min_size=1, max_size=3), st.integers(1, 9), st.integers(0, 4))
def test_validator_number_issues_match_direct_comparisons(values, seen_low, seen_width):
    seen_high = min(seen_low + seen_width, 9)
    feature = make_numeric_feature("x", limits=[1, 9], seen=[seen_low, seen_high])
    card = make_card([feature], [make_step_term("x", [5], [0, 1])])
    predictions = card.predict(pd.DataFrame({"x": values}))

    assert predictions.error.notna().tolist() == [not 1 <= value <= 9 for value in values]
    expected = [1 <= value <= 9 and not seen_low <= value <= seen_high for value in values]
    assert predictions.warnings.notna().tolist() == expected
