"""Training stops where follow-up would become a feature."""

import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import barocard
from barocard import BarocardError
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
