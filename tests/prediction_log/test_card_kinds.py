"""The log, the live metrics and the shadow, for cards with slopes, formulas, risks or none."""

import json
import uuid

import numpy as np
import pandas as pd
import pytest

from barocard import load
from barocard_service.prediction_log.replay import replay_request
from support.cards import make_format_3_card, make_numeric_feature, make_step_term
from support.prediction_log import identify_outcomes, invoke, run_in_process
from support.random_cards import generate_card, generate_table
from support.server import sum_metric, wait_until

pytestmark = pytest.mark.slow

FLAG = {"name": "high", "comparator": ">", "threshold": 0.5, "cutoff": 1}
AGE_TERM = make_step_term("age", [60], [0, 2])
YOUNG_AND_OLD = [{"age": 30}] * 10 + [{"age": 70}] * 10
RISKS = {"table": [[0, 0.2, 0.1], [2, 0.9, 0.6]]}
FOLLOW_UP = {"time": "years", "event": 1, "censored": 0, "competing": [2], "horizons": [5, 1]}


@pytest.fixture
def name():
    return f"m{uuid.uuid4().hex}"


def deploy(registry, name, *cards):
    for card, alias in zip(cards, ["production", "shadow"], strict=False):
        registry.promote(registry.publish(card, name), alias)


def make_survival_card(**flag_fields):
    fields = {"target": {"name": "died", "follow_up": FOLLOW_UP}, "flag": FLAG | flag_fields}
    return make_format_3_card(["age"], [AGE_TERM], link="survival", risk=RISKS, **fields)


def make_binary_card(**fields):
    target = {"name": "died", "classes": ["no", "yes"]}
    return make_format_3_card(["age"], [AGE_TERM], link="logistic", target=target, **fields)


def list_series(service, name, metric):
    lines = service.get("/metrics").text.splitlines()
    return [line for line in lines if line.startswith(f"barocard_{metric}") and name in line]


@pytest.mark.parametrize("seed", range(12))
def test_random_card_is_logged_replayed_monitored_and_shadowed(registry, log, name, seed):
    card, shadow = generate_card(seed), generate_card(seed + 100)
    table = generate_table(seed, 120)
    table = table[card.predict(table)["error"].fillna("") == ""]
    records = json.loads(table.to_json(orient="records"))
    deploy(registry, name, card, shadow)

    with run_in_process(registry, log) as service:
        response = service.predict(name, records).raise_for_status()
        wait_until(lambda: sum_metric(service, "records_total", model=name))
        bin_counts = {
            feature.name: sum_metric(
                service, "feature_bins_total", model=name, feature=feature.name
            )
            for feature in card.features
        }
        assert set(bin_counts.values()) == {len(records)}
        assert sum_metric(service, "estimates_total", model=name) == len(records)

    replay = replay_request(log.reader, registry, response.headers["x-request-id"])
    assert replay["agrees"]
    exported = log.export(name)
    np.testing.assert_array_equal(card.predict(exported)["estimate"], exported["barocard_estimate"])
    expected = shadow.predict(table)
    for output in ("estimate", "probability"):
        np.testing.assert_array_equal(exported[f"barocard_shadow_{output}"], expected[output])


def test_shadow_rejects_record_without_feature_that_production_derives(registry, log, name):
    ratio = make_numeric_feature("ratio", formula="a / b")
    terms = [make_step_term("ratio", [1], [0, 5])]
    shadow = make_format_3_card(["ratio"], terms, 1)
    deploy(registry, name, make_format_3_card(["a", "b", ratio], terms), shadow)

    with run_in_process(registry, log) as service:
        response = service.predict(name, [{"a": 4, "b": 2}, {"ratio": 2}]).raise_for_status()

    np.testing.assert_array_equal(log.export(name)["barocard_shadow_estimate"], [np.nan, 6])
    replay = replay_request(log.reader, registry, response.headers["x-request-id"])
    assert replay["agrees"]
    assert [record["fields"] for record in replay["records"]] == [{"a": 4, "b": 2}, {"ratio": 2}]


def test_shadow_compares_no_risks_of_different_horizons(registry, name):
    deploy(registry, name, make_survival_card(), make_survival_card(horizon=1))
    with run_in_process(registry) as service:
        service.predict(name, YOUNG_AND_OLD)
        service.run_background_tasks()
        assert sum_metric(service, "shadow_records_total", model=name) == 20
        assert sum_metric(service, "shadow_compared_total", model=name) == 0


def test_time_and_status_are_exported_and_have_no_error_metric(registry, log, name):
    deploy(registry, name, make_survival_card())
    statuses, times = [0, 1, 2, "1"] * 5, np.arange(20) / 2
    with run_in_process(registry, log) as service:
        outcomes = identify_outcomes(service.predict(name, YOUNG_AND_OLD), statuses)
        for outcome, time in zip(outcomes, times, strict=True):
            outcome |= {"status": outcome.pop("measured"), "time": time}
        service.post_outcomes(name, outcomes).raise_for_status()
        service.post_outcomes(name, [outcomes[0] | {"status": 1, "time": 3}]).raise_for_status()

        assert sum_metric(service, "outcomes_total", model=name) == 20
        assert list_series(service, name, "outcome_") == []
    table = log.export(name)
    assert table["died"].tolist() == ["1", *map(str, statuses[1:])]
    assert table["years"].tolist() == [3, *times[1:]]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"status": 1}, "time"),
        ({"status": 1, "time": -1}, "time"),
        ({"time": 1}, "status"),
        ({"status": 3, "time": 1}, "status"),
    ],
)
def test_invalid_time_or_status_gets_422(registry, name, fields, field):
    deploy(registry, name, make_survival_card())
    with run_in_process(registry) as service:
        response = service.post_outcomes(name, [{"estimate": 2} | fields])
    assert [error["field"] for error in response.json()["errors"]] == [field]


def test_ordered_class_is_exported_and_judged_at_the_flag(registry, log, name):
    target = {"name": "stage", "levels": ["I", "II", "III"]}
    fields = {"target": target, "flag": FLAG | {"comparator": ">=", "threshold": 2}, "risk": RISKS}
    deploy(registry, name, make_format_3_card(["age"], [AGE_TERM], link="ordinal", **fields))
    stages = ["II"] * 15 + ["III"] * 5
    with run_in_process(registry, log) as service:
        service.post_outcomes(name, identify_outcomes(service.predict(name, YOUNG_AND_OLD), stages))
        error = sum_metric(service, "outcome_error_total", model=name)
        assert error == pytest.approx(10 * 0.1 + 5 * 0.6 + 5 * 0.4)
        assert sum_metric(service, "outcome_flags_total", model=name, result="true_positive") == 5
    assert log.export(name)["stage"].tolist() == stages


def test_score_without_probability_has_flag_metrics_and_no_error(registry, name):
    deploy(registry, name, make_binary_card(flag=FLAG | {"otherwise": "undecided"}))
    with run_in_process(registry) as service:
        response = service.predict(name, YOUNG_AND_OLD)
        service.post_outcomes(name, identify_outcomes(response, ["no"] * 7 + ["yes"] * 13))

        assert list_series(service, name, "outcome_error") == []
        counts = [
            sum_metric(service, "outcome_flags_total", model=name, result=result)
            for result in ("true_positive", "true_negative", "undecided_case", "undecided_control")
        ]
    assert counts == [10, 0, 3, 7]


@pytest.mark.parametrize("kind", ["survival", "ordinal"])
def test_export_retrains_the_same_card(registry, log, name, tmp_path, kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(30, 90, 400), "smoker": rng.choice(["no", "yes"], 400)})
    times = rng.exponential(10 * np.exp((60 - X["age"]) / 20 - (X["smoker"] == "yes"))).round(2)
    if kind == "survival":
        labels = pd.DataFrame({"status": (times < 8).astype(int), "time": times.clip(0.01, 8)})
        table = X.assign(died=labels["status"], years=labels["time"])
        options = ["--target=died", "--time=years", "--horizon=5"]
    else:
        labels = pd.DataFrame({"measured": 3 - np.digitize(times, [2, 8])})
        table = X.assign(stage=labels["measured"])
        options = ["--target=stage", "--method=ordinal"]
    table.to_csv(tmp_path / "cohort.csv", index=False)
    invoke("train", tmp_path / "cohort.csv", *options, "--rules=3", "--out", tmp_path / "first")
    card = load(tmp_path / "first")
    deploy(registry, name, card)

    with run_in_process(registry, log) as service:
        predictions = service.predict(name, X.to_dict("records")).json()["predictions"]
        labels["prediction_id"] = [prediction["prediction_id"] for prediction in predictions]
        service.post_outcomes(name, labels.to_dict("records")).raise_for_status()
        service.predict(name, X[:5].to_dict("records"))  # no outcome yet
    log.run("export", name, "--out", tmp_path / "served.csv")
    like = ["--like", tmp_path / "first"]
    invoke("train", tmp_path / "served.csv", *like, "--out", tmp_path / "second")

    retrained = load(tmp_path / "second")
    assert (retrained.target, retrained.provenance.rows) == (card.target, 400)
    assert retrained.predict(X)["probability"].corr(card.predict(X)["probability"]) > 0.9
