"""RegScore's controls: required and monotone features, steps, alternatives, size and proof."""

import numpy as np
import pytest

from barocard import BarocardError, RegScore
from support.cards import make_synthetic_clinic

pytestmark = pytest.mark.slow

X, Y = make_synthetic_clinic(1500)


@pytest.mark.parametrize("solver", ["beam", "exact"])
def test_require_and_exclude_determine_the_features(solver):
    card = RegScore(2, solver=solver, require=["noise"], exclude=["effusion"]).fit(X, Y).card_
    assert card.columns == ["age", "noise"]


def test_feature_both_required_and_excluded_is_rejected():
    with pytest.raises(BarocardError, match="age cannot be both required and excluded"):
        RegScore(require=["age"], exclude=["age"]).fit(X, Y)


@pytest.mark.parametrize("solver", ["beam", "exact"])
@pytest.mark.parametrize("direction", [1, -1])
def test_monotone_points_follow_the_direction_against_the_data(solver, direction):
    y = Y + 0.01 * (X.age - 45) ** 2 * direction
    card = RegScore(4, solver=solver, monotone={"age": direction}).fit(X, y).card_
    points = card.predict(X.sort_values("age")).points_age
    assert set(np.sign(np.diff(points))) == {0, direction}


@pytest.mark.parametrize("step", [0.5, 1, 5])
def test_step_makes_points_multiples_at_little_cost(step):
    incomplete = X.mask(np.random.default_rng(0).random(X.shape) < 0.05)
    model = RegScore(6, step=step).fit(incomplete, Y)
    assert not (model.card_.predict(incomplete).filter(like="points_") % step).any(axis=None)
    assert model.card_.baseline % step == 0
    assert np.abs(model.predict(X) - Y).mean() < 1 + step / 3


def test_alternatives_are_near_optimal_cards_with_other_features():
    twin = X.age + np.random.default_rng(0).normal(0, 0.3, len(X))
    pool = RegScore(3, alternatives=2).fit(X.assign(twin=twin), Y).pool_
    assert len({frozenset(card.columns) for card in pool}) == 3
    assert set(pool[0].columns) ^ set(pool[1].columns) == {"age", "twin"}


def test_auto_size_is_the_planted_size():
    model = RegScore("auto").fit(X.assign(age=X.age // 5 * 5), Y)
    assert model.suggested_rules_ == len(model.card_.rules) == 3


def test_exact_solver_proof_is_printed():
    assert "Proven optimal" in str(RegScore(4, solver="exact").fit(X, Y).card_)


def test_exact_solver_timeout_returns_a_card_and_a_gap():
    wide = np.random.default_rng(0).normal(size=(300, 30))
    model = RegScore(20, solver="exact", time_limit=0.5).fit(wide, wide.sum(axis=1))
    assert 0 < model.gap_ <= 1
    assert len(model.card_.rules) > 10
