"""What a scrape shows of patient values."""

import pytest

from barocard import Registry, load
from support.cards import POSITIVE_RECORD
from support.server import run_server, sum_metric, wait_for_value_metrics

pytestmark = pytest.mark.slow

OUTCOMES = "/v1/models/mpap/outcomes"


@pytest.fixture(scope="module")
def mpap_registry(tmp_path_factory):
    registry = Registry(tmp_path_factory.mktemp("registry"))
    registry.promote(registry.publish(load("bundled:mpap"), "mpap"))
    return registry


@pytest.fixture(scope="module")
def client(server_directory, mpap_registry):
    with run_server(server_directory, mpap_registry) as client:
        yield client


def post_records(client, record_count, query=""):
    body = {"records": [POSITIVE_RECORD | {"vmi": 3, "rvef": None}] * record_count}
    client.post(f"/v1/models/mpap/predict{query}", json=body).raise_for_status()


def post_outcomes(client, outcome_count):
    body = {"outcomes": [{"estimate": 30, "measured": 22}] * outcome_count}
    assert client.post(OUTCOMES, json=body).json()["accepted"] == outcome_count


def scrape_value_metrics(client, registry):
    wait_for_value_metrics(client, registry)
    lines = [line for line in client.get("/metrics").text.splitlines() if 'model="mpap"' in line]
    return sorted(line for line in lines if 'version="' in line and not line.endswith(" 0.0"))


def test_value_metrics_change_in_blocks_of_twenty(tmp_path, mpap_registry):
    with run_server(tmp_path, mpap_registry) as client:
        initial = scrape_value_metrics(client, mpap_registry)
        assert 'outcomes_total{model="mpap",version="1"} 0.0' in client.get("/metrics").text

        post_records(client, 19)
        post_outcomes(client, 19)
        assert scrape_value_metrics(client, mpap_registry) == initial

        post_records(client, 1)
        post_outcomes(client, 1)
        after_first_block = scrape_value_metrics(client, mpap_registry)
        post_records(client, 1)
        post_outcomes(client, 1)
        assert scrape_value_metrics(client, mpap_registry) == after_first_block

        assert sum_metric(client, "records_total", model="mpap") == 20
        assert sum_metric(client, "flags_total", model="mpap", flag="true") == 20
        assert sum_metric(client, "feature_bins_total", model="mpap", bin="vmi ≥ 0.73") == 20
        assert sum_metric(client, "feature_unknown_total", feature="rvef") == 20
        assert sum_metric(client, "feature_out_of_range_total") == 20
        assert sum_metric(client, "outcome_error_total", direction="over") == 160
        assert sum_metric(client, "outcome_flags_total", result="false_positive") == 20


def test_value_metrics_ignore_trial_requests(client, mpap_registry):
    initial = scrape_value_metrics(client, mpap_registry)
    post_records(client, 50, "?monitor=false")
    assert scrape_value_metrics(client, mpap_registry) == initial


@pytest.mark.parametrize(
    "outcome", [{"estimate": 593.1, "measured": 52}, {"estimate": 59.31, "measured": 520_000}]
)
def test_outcomes_outlier_is_rejected_and_not_counted(client, mpap_registry, outcome):
    initial = scrape_value_metrics(client, mpap_registry)
    assert client.post(OUTCOMES, json={"outcomes": [outcome] * 20}).status_code == 422
    assert scrape_value_metrics(client, mpap_registry) == initial


def test_unknown_paths_add_few_series(client):
    line_count = len(client.get("/metrics").text.splitlines())
    for number in range(100):
        client.get(f"/{number}")
        client.get(f"/v1/models/m{number}")
    assert len(client.get("/metrics").text.splitlines()) < line_count + 50
