"""Training stops where follow-up would become a feature."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import barocard
from barocard import BarocardError
from barocard_scoring.schema.columns import Column
from barocard_training.data.follow_up_detection import ColumnSample, find_follow_up
from support.cohorts import make_cohort
from support.prognosis import make_censored_cohort

ENDPOINTS = [
    ("rotterdam", "death", "dtime", "recur", "rtime"),
    ("rotterdam", "recur", "rtime", "death", "dtime"),
    ("mgus2", "death", "futime", "pstat", "ptime"),
    ("mgus2", "pstat", "ptime", "death", "futime"),
]


@pytest.mark.parametrize(
    ("name", "status", "time"),
    [("gbsg", "status", "rfstime"), ("pbc", "status", "time"), *(row[:3] for row in ENDPOINTS)],
)
def test_follow_up_time_without_option_stops(tables, name, status, time):
    with pytest.raises(BarocardError, match=f"{time} looks like follow-up time.*`time`"):
        barocard.train(tables / f"{name}.csv", status)


@pytest.mark.parametrize("days_per_unit", [1, 30.4375, 365.25])
def test_follow_up_time_is_recognized_by_values(tables, days_per_unit):
    table = pd.read_csv(tables / "gbsg.csv")
    table["Verlauf"] = table.pop("rfstime") / days_per_unit

    with pytest.raises(BarocardError, match="Verlauf looks like follow-up time"):
        barocard.RiskScore().fit(table.drop(columns="status"), table["status"])


def test_follow_up_time_as_target_stops(tables):
    with pytest.raises(BarocardError, match="rfstime looks like follow-up time, and status like"):
        barocard.train(tables / "gbsg.csv", "rfstime")


@pytest.mark.parametrize(("name", "status", "time", "other_status", "other_time"), ENDPOINTS)
def test_other_endpoint_stops_until_ignored(tables, name, status, time, other_status, other_time):
    def train(*ignore):
        path = tables / f"{name}.csv"
        return barocard.train(path, status, time=time, horizons=[200], n_rules=1, ignore=ignore)

    with pytest.raises(BarocardError, match=f"Leave out {other_time} and {other_status} with"):
        train()
    with pytest.raises(BarocardError, match=f"Leave out {other_status} with"):
        train(other_time)
    assert other_status not in train(other_time, other_status).model.provenance.candidates


def test_declared_limits_keep_a_time_as_feature():
    table, _ = make_censored_cohort(300)
    schema = {"columns": [{"name": "years", "limits": [0, 20]}]}

    with pytest.raises(BarocardError, match="follow-up time"):
        barocard.train(table, "status")
    assert "years" in barocard.train(table, "status", schema=schema).model.provenance.candidates


def test_measurements_that_start_near_zero_are_not_follow_up():
    X, y = load_breast_cancer(as_frame=True, return_X_y=True)

    assert len(make_cohort(X, y, two_classes=True).features) == X.shape[1]


@pytest.mark.parametrize(("name", "status", "time"), [row[:3] for row in ENDPOINTS[:3]])
def test_follow_up_time_stops_where_lowest_code_is_event(tables, name, status, time):
    table = pd.read_csv(tables / f"{name}.csv")

    with pytest.raises(BarocardError, match=f"{time} looks like follow-up time"):
        make_cohort(table[["age", time]], 1 - table[status], two_classes=True)


def test_pressure_with_some_zeros_is_not_follow_up(tables):
    table = pd.read_csv(tables / "support2_aps.csv")

    for seed in range(40):
        rows = table.sample(900, random_state=seed)
        target = ColumnSample(Column(name="severe"), (rows["aps"] >= 80).to_numpy(float))
        pressure = ColumnSample(Column(name="meanbp"), rows["meanbp"].to_numpy())
        assert list(find_follow_up(target, [pressure])) == []


def test_duration_barely_shorter_in_cases_is_not_follow_up():
    rng = np.random.default_rng(0)
    durations = rng.gamma(2, 12, 250).round() + 1
    X = pd.DataFrame({"pack_years": np.append(durations + 1, durations)})

    assert len(make_cohort(X, pd.Series(X.index >= 250), two_classes=True).features) == 1
