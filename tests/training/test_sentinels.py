"""Detection of numeric codes for unknown."""

import numpy as np
import pandas as pd
import pytest

from barocard import BarocardError, RegScore, Schema, TrainingWarning, refit, train
from barocard_training.data.sentinels import find_sentinels
from support.cards import make_synthetic_clinic

X, Y = make_synthetic_clinic()
AGES = np.resize(np.arange(18.0, 91), 500)
BMIS = np.linspace(16, 62, 500).round(1)


@pytest.mark.parametrize(
    ("values", "codes", "count"),
    [
        (AGES, [999], 1),
        (AGES, [-99], 1),
        (AGES, [-1], 5),
        (AGES, [-999, 777, 999, 9999], 5),
        (np.append(AGES, 2500), [999], 5),
        (AGES * 7, [999], 20),
        (BMIS, [99], 5),
        (BMIS, [99.9], 5),
        (BMIS - 40, [-99], 5),
        (np.resize([0, 1], 500), [9], 5),
        (np.resize([0, 1], 500), [99], 2),
        (np.resize([1, 2, 3, 4], 500), [9], 5),
        (np.resize([1, 2, 3, 4, 5], 500), [98, 99], 5),
        (np.resize([0, 1], 500), [7, 9], 5),
        (np.resize([1, 2], 500), [7, 8, 9], 2),
        (np.resize([0, 1, 2], 500), [-9, -8], 5),
        (AGES, [888], 1),
        (AGES, [555, 666, 888], 5),
        (AGES, [1000], 5),
        (np.resize([0, 1], 500), [9], 1),
        (np.resize([0, 1], 500), [8, 9], 1),
        (np.resize([1, 2], 500), [9], 2),
        (BMIS, [-1], 1),
    ],
)
def test_find_sentinels_isolated_codes_are_returned(values, codes, count):
    assert find_sentinels(np.append(values, np.repeat(codes, count))) == codes


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99],
        [1, 2, 3, 4, 5, 6, 7] * 50 + [99],
        [*AGES, 99, 99, 99],
        [*AGES, 111],
        [*AGES, 1000, 1001, 1002, 5000],
        [*AGES * 20, 999, 999, 999],
        [-1, 0, 1] * 50,
        [-1, 1] * 50,
        [0] * 200 + [1] * 30 + [2] * 5 + [7],
        [*np.arange(2, 60), -1, -2, -4],
        [*np.arange(4, 60), -8],
        [5, 6, 7, 8, 9] * 50,
        [0, 25, 50, 70, 99] * 50,
        [94, 95, 97, 98, 99] * 50,
    ],
)
def test_find_sentinels_measurements_and_outliers_yield_none(values):
    assert find_sentinels(np.array(values, float)) == []


@pytest.mark.parametrize(
    ("values", "zero_count", "expected"),
    [
        (BMIS, 400, [0]),
        (np.random.default_rng(0).normal(72, 12, 500).round(), 30, [0]),
        (np.linspace(44, 199, 500).round(), 5, [0]),
        (np.append(BMIS, [-1, 999] * 5), 5, [-1, 0, 999]),
        (BMIS, 2, []),
        (BMIS - 30, 50, []),
        (-BMIS[::2] + 10, 50, []),
        (np.resize([20, 40, 80], 500), 50, []),
        (np.resize(np.arange(1, 41), 500), 50, []),
        (np.geomspace(5, 3000, 500).round(), 50, []),
    ],
)
def test_find_sentinels_zero_is_code_far_below_continuous_values(values, zero_count, expected):
    assert find_sentinels(np.append(values, np.zeros(zero_count))) == expected


@pytest.mark.parametrize("name", ["heart_rate", "Gewicht", "x1"])
def test_fit_zero_code_raises_whatever_the_name(name):
    table = X.assign(**{name: (X.age + 30).mask(X.index < 20, 0)}).drop(columns="age")
    with pytest.raises(BarocardError, match=f"{name} holds 0, far from"):
        RegScore().fit(table, Y)


def test_fit_zeros_that_continue_the_trend_are_measurements():
    walk = np.where(X.index < 20, 0, np.resize(np.arange(200, 600), len(X)))
    with pytest.warns(TrainingWarning, match="walk holds 0.* read as a measurement"):
        card = RegScore().fit(X.assign(walk=walk), Y - walk / 10).card_
    assert card.features[-1].seen == (0, 599)


@pytest.mark.parametrize(
    ("name", "expected"), [("codes_7_9", "smoker holds 7, 9,"), ("codes_666_888", "666, 888,")]
)
def test_train_several_codes_are_all_named(cases_directory, name, expected):
    with pytest.raises(BarocardError, match=expected):
        train(cases_directory / f"{name}.csv", "mpap")


def test_fit_zero_code_raises_until_declared():
    table = X.assign(bmi=np.where(X.index < 9, 0, np.resize(BMIS, len(X))))
    with pytest.raises(BarocardError, match=r'"name": "bmi", "unknown_codes": \[0\]'):
        RegScore(require=["bmi"]).fit(table, Y)
    schema = {"columns": [{"name": "bmi", "unknown_codes": [0]}]}
    card = RegScore(require=["bmi"], schema=schema).fit(table, Y).card_
    assert card.features[-1].seen == (16, 62)


@pytest.mark.parametrize("sigma", [0.5, 1, 2])
def test_find_sentinels_long_tails_yield_none(sigma):
    rng = np.random.default_rng(0)
    columns = rng.lognormal(rng.uniform(0, 6, (500, 1)), sigma, (500, 400)).round()
    assert [code for column in columns for code in find_sentinels(column)] == []


@pytest.mark.parametrize(("name", "column"), [("high", "bmi"), ("target", "progression")])
def test_fit_undeclared_sentinel_raises_with_schema_entry(cases_directory, name, column):
    table = pd.read_csv(cases_directory / f"code999_{name}.csv")
    with pytest.raises(BarocardError, match=rf'"name": "{column}", "unknown_codes": \[-?999\]'):
        RegScore().fit(table, table.pop("progression"))


@pytest.mark.parametrize("declaration", [{"unknown_codes": [999]}, {"limits": [0, 1000]}])
def test_fit_declared_sentinel_trains(declaration):
    schema = {"columns": [{"name": "age", **declaration}]}
    model = RegScore(schema=schema).fit(X.assign(age=X.age.mask(X.index < 9, 999)), Y)
    assert "age" in model.card_.columns


@pytest.fixture
def coded_refit_input():
    """A card whose derived limits include 999, and a table that uses 999 as a code."""
    table = X.assign(age=X.age * 3, pressure=Y)
    card = RegScore().fit(table, Y).card_
    return card, table.assign(age=table.age.mask(X.index < 9, 999))


def test_refit_sentinel_within_derived_limits_raises(coded_refit_input):
    with pytest.raises(BarocardError, match="age holds 999"):
        refit(*coded_refit_input)


def test_refit_sentinel_within_declared_limits_is_number(coded_refit_input):
    card = refit(*coded_refit_input, schema=Schema(columns=[{"name": "age", "limits": [0, 999]}]))
    assert card.features[0].seen[1] == 999
