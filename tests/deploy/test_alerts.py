"""Test the alert rules with promtool, on series that must fire them and on near misses."""

import json
import math
import re
import subprocess

import pytest
import yaml

from support.cli import ROOT, find_executable

pytestmark = pytest.mark.slow

RULES = yaml.safe_load((ROOT / "k8s/monitoring/alerts.yaml").read_text())["spec"]
MODEL_LABELS = 'model="m", version="1"'
MODEL_INFO = f"model_info{{{MODEL_LABELS}}}"
PRODUCTION_INFO = 'model_info{alias="production", model="%s"}'
SAMPLE_COUNT = 200


def make_counter(increase_per_sample):
    return f"0+{increase_per_sample}x{SAMPLE_COUNT}"


def make_gauge(value):
    return f"{value}+0x{SAMPLE_COUNT}"


def make_request_series(status, percentage, route="predict"):
    name = f'requests_total{{route="{route}", model="m", status="%s"}}'
    return {name % status: make_counter(percentage), name % 200: make_counter(100 - percentage)}


def make_latency_series(slow_per_thousand):
    name = 'request_seconds_bucket{route="predict", model="m", le="%s"}'
    return {
        name % 2.5: make_counter(1000 - slow_per_thousand),
        name % 5: make_counter(1000),
        name % "+Inf": make_counter(1000),
    }


def make_bin_series(low_fraction, record_rate=100):
    series = {f"records_total{{{MODEL_LABELS}}}": make_counter(record_rate)}
    for name, fraction in (("low", low_fraction), ("high", 1 - low_fraction)):
        labels = f'{{{MODEL_LABELS}, feature="age", bin="{name}"}}'
        series[f"feature_bins_total{labels}"] = make_counter(fraction * record_rate)
        series[f"feature_training_share{labels}"] = make_gauge(0.5)
    return series


def make_out_of_range_series(percentage, record_rate=100):
    name = f'feature_out_of_range_total{{{MODEL_LABELS}, feature="age"}}'
    return make_bin_series(0.5, record_rate) | {
        name: make_counter(record_rate * percentage / 100),
        MODEL_INFO: make_gauge(1),
    }


def make_unusual_image_series(percentage):
    return {
        f"records_total{{{MODEL_LABELS}}}": make_counter(100),
        f"unusual_images_total{{{MODEL_LABELS}}}": make_counter(percentage),
        MODEL_INFO: make_gauge(1),
    }


def make_outcome_series(error=1, coverage=0.9, outcome_rate=10):
    intervals = f'outcome_intervals_total{{{MODEL_LABELS}, covered="%s"}}'
    errors = f'outcome_error_total{{{MODEL_LABELS}, direction="over"}}'
    return {
        f"outcomes_total{{{MODEL_LABELS}}}": make_counter(outcome_rate),
        MODEL_INFO: make_gauge(1),
        f"training_mae{{{MODEL_LABELS}}}": make_gauge(1),
        errors: make_counter(error * outcome_rate),
        intervals % "true": make_counter(coverage * outcome_rate),
        intervals % "false": make_counter((1 - coverage) * outcome_rate),
    }


FIRING_CASES = [
    ("Down", {'model_info{alias="candidate"}': make_gauge(1)}),
    ("ProductionGone", {PRODUCTION_INFO % "a": make_gauge(1), PRODUCTION_INFO % "b": "1x10 stale"}),
    ("OnlyErrors", make_request_series(401, 100)),
    ("OnlyErrors", {'requests_total{route="predict", status="404"}': make_counter(1)}),
    ("KeysInvalid", {"api_keys_invalid": make_gauge(1)}),
    ("ScrapeFailing", {'up{job="barocard"}': make_gauge(0)}),
    ("ServingFromCache", {"registry_cache_in_use": make_gauge(1)}),
    ("UnusualImages", make_unusual_image_series(30)),
    ("Failing", make_request_series(503, 3)),
    ("RefusingRecords", make_request_series(422, 30)),
    ("OutcomesRefused", make_request_series(422, 100, "outcomes") | make_request_series(503, 0)),
    ("OutcomesRefused", {'requests_total{route="outcomes", status="403"}': "_x99 1x99"}),
    ("PacsFailing", make_request_series(502, 1)),
    ("PacsFailing", {'requests_total{route="predict", status="504"}': "_x9 1x50 2x50 3x99"}),
    ("Slow", make_latency_series(20)),
    ("RegistryUnreachable", {"registry_up": make_gauge(0)}),
    ("ModelStale", {'model_stale{model="m"}': make_gauge(1)}),
    ("AuditLost", {"audit_lines_dropped_total": make_counter(1)}),
    ("LogUnwritable", {"log_write_errors_total": make_counter(1)}),
    ("LogUnwritable", {"log_write_errors_total": "0x145 1x50"}),
    ("Drift", make_bin_series(0.25)),
    ("OutOfRange", make_out_of_range_series(15)),
    ("ErrorGrew", make_outcome_series(error=1.6)),
    ("CoverageFell", make_outcome_series(coverage=0.7)),
]
INACTIVE_CASES = [
    ("Down", {'model_info{alias="production"}': make_gauge(1)}),
    ("ProductionGone", {PRODUCTION_INFO % "a": make_gauge(1)}),
    ("OnlyErrors", make_request_series(401, 99)),
    ("KeysInvalid", {"api_keys_invalid": make_gauge(0)}),
    ("ScrapeFailing", {'up{job="barocard"}': make_gauge(1), 'up{job="other"}': make_gauge(0)}),
    ("ServingFromCache", {"registry_cache_in_use": make_gauge(0)}),
    ("UnusualImages", make_unusual_image_series(10)),
    ("Failing", make_request_series(503, 1)),
    ("Failing", make_request_series(422, 50)),
    ("RefusingRecords", make_request_series(422, 20)),
    ("OutcomesRefused", make_request_series(422, 10, "outcomes") | make_request_series(422, 90)),
    ("PacsFailing", make_request_series(503, 1)),
    ("PacsFailing", {'requests_total{route="predict", status="502"}': "_x9 1x199"}),
    ("Slow", make_latency_series(5)),
    ("RegistryUnreachable", {"registry_up": make_gauge(1)}),
    ("ModelStale", {'model_stale{model="m"}': make_gauge(0)}),
    ("AuditLost", {"audit_lines_dropped_total": make_gauge(5)}),
    ("LogUnwritable", {"log_write_errors_total": make_gauge(5)}),
    ("Drift", make_bin_series(0.35)),
    ("Drift", make_bin_series(0.0, record_rate=1)),
    ("OutOfRange", make_out_of_range_series(5)),
    ("ErrorGrew", make_outcome_series(error=1.4)),
    ("ErrorGrew", make_outcome_series(error=9, outcome_rate=0.1)),
    ("CoverageFell", make_outcome_series(coverage=0.8)),
    ("CoverageFell", make_outcome_series(coverage=0.7) | {MODEL_INFO: "1x10 stale"}),
]
# For hourly samples: 58 records or 14 outcomes a day, so no one day reaches a minimum.
CLINIC_CASES = [
    ("Drift", make_bin_series(0.25, record_rate=2.4)),
    ("OutOfRange", make_out_of_range_series(15, record_rate=2.4)),
    ("ErrorGrew", make_outcome_series(error=1.6, outcome_rate=0.6)),
    ("CoverageFell", make_outcome_series(coverage=0.7, outcome_rate=0.6)),
]


def assert_alert_state(directory, alert, series, *, is_firing, **timing):
    expression = f'count(ALERTS{{alertname="Barocard{alert}", alertstate="firing"}})'
    assert_query_result(directory, series, expression, 1 if is_firing else None, **timing)


def assert_query_result(directory, series, expression, expected, time="150m", interval="1m"):
    """Evaluate the rules on `series`, and check the value of `expression` at `time`."""
    expression_test = {
        "expr": expression,
        "eval_time": time,
        "exp_samples": [] if expected is None else [{"labels": "{}", "value": expected}],
    }
    test = {
        "interval": interval,
        "input_series": [
            {"series": name if name.startswith("up{") else f"barocard_{name}", "values": values}
            for name, values in series.items()
        ],
        "promql_expr_test": [expression_test],
    }
    suite = {"rule_files": ["rules.yaml"], "evaluation_interval": interval, "tests": [test]}
    (directory / "rules.yaml").write_text(yaml.safe_dump(RULES))
    (directory / "tests.yaml").write_text(yaml.safe_dump(suite))

    command = [find_executable("promtool"), "test", "rules", "tests.yaml"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("cases", [FIRING_CASES, INACTIVE_CASES], ids=["firing", "inactive"])
def test_cases_cover_every_alert(cases):
    rules = [rule for group in RULES["groups"] for rule in group["rules"]]
    alerts = {rule["alert"] for rule in rules if "alert" in rule}

    assert {f"Barocard{alert}" for alert, _ in cases} == alerts


@pytest.mark.parametrize(("alert", "series"), FIRING_CASES)
def test_alert_past_threshold_fires(tmp_path, alert, series):
    assert_alert_state(tmp_path, alert, series, is_firing=True)


@pytest.mark.parametrize(("alert", "series"), INACTIVE_CASES)
def test_alert_within_threshold_stays_inactive(tmp_path, alert, series):
    assert_alert_state(tmp_path, alert, series, is_firing=False)


def test_failures_older_than_three_hours_do_not_alert(tmp_path):
    series = {'requests_total{route="predict", status="502"}': "_x9 5x300"}

    assert_alert_state(tmp_path, "PacsFailing", series, is_firing=False, time="200m")


def test_rules_read_no_sample_older_than_24_hours():
    expressions = " ".join(rule["expr"] for group in RULES["groups"] for rule in group["rules"])
    durations = set(re.findall(r"(?:\[|offset )(\w+)", expressions))

    assert durations
    for duration in durations:
        assert re.fullmatch(r"\d+ms|\d\d?m|1?\dh", duration), f"{duration} may exceed retention"


@pytest.mark.parametrize(("alert", "series"), CLINIC_CASES)
def test_alert_at_clinic_traffic_fires_within_five_days(tmp_path, alert, series):
    assert_alert_state(tmp_path, alert, series, is_firing=True, time="5d", interval="1h")


def test_running_sum_counts_restarts_and_new_pods_once(tmp_path):
    name = f'outcomes_total{{{MODEL_LABELS}, pod="%s"}}'
    series = {
        name % "restarted": "0 40 stale 40 60 20 20 stale",
        name % "new": "_ _ _ _ _ _ 20 40 40 40 40",
    }

    expression = "round(sum(barocard:outcomes:30d))"
    assert_query_result(tmp_path, series, expression, 60 + 20 + 40, time="10m")


def test_running_sum_decays_with_its_time_constant(tmp_path):
    series = {f"records_total{{{MODEL_LABELS}}}": "1000 stale"}

    expression = "round(sum(barocard:records:7d))"
    assert_query_result(tmp_path, series, expression, round(1000 / math.e), "7d", interval="1h")


def test_dashboard_mean_estimate_omits_records_without_estimate(tmp_path):
    panels = json.loads((ROOT / "k8s/monitoring/dashboard.json").read_text())["panels"]
    (target,) = next(panel["targets"] for panel in panels if panel["title"] == "Mean estimate")
    series = {
        f"records_total{{{MODEL_LABELS}}}": make_counter(20),
        f'estimates_total{{{MODEL_LABELS}, bin="estimate ≥ 30"}}': make_counter(10),
        f'estimates_total{{{MODEL_LABELS}, bin="estimate unknown"}}': make_counter(10),
        f'estimate_sum_total{{{MODEL_LABELS}, sign="plus"}}': make_counter(400),
        f'estimate_sum_total{{{MODEL_LABELS}, sign="minus"}}': make_counter(0),
    }

    expression = target["expr"].replace("$model", "m").replace("$window", "1h")
    assert_query_result(tmp_path, series, f"round(sum({expression}))", 40)
