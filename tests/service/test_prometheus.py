"""A real Prometheus, with the shipped rules and dashboard, scraping two workers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

import httpx
import numpy as np
import pytest
import yaml

from barocard import Registry, RegScore
from support.cards import make_synthetic_clinic
from support.cli import ROOT, find_executable, run_process
from support.server import API_KEY, find_free_port, read_audit_lines, run_server, wait_until

pytestmark = pytest.mark.slow

VISIT_COUNT = 120
RECORDS_PER_VISIT = 25
PANELS = json.loads((ROOT / "k8s/monitoring/dashboard.json").read_text())["panels"]


class Prometheus:
    def __init__(self):
        self.address = f"127.0.0.1:{find_free_port()}"

    def query(self, expression):
        url = f"http://{self.address}/api/v1/query"
        response = httpx.get(url, params={"query": expression}, trust_env=False)
        return response.json()["data"]["result"] if response.is_success else []

    def query_value(self, expression):
        results = self.query(expression)
        return float(results[0]["value"][1]) if results else np.nan


@pytest.fixture(scope="module")
def card():
    return RegScore(4, flag=">120").fit(*make_synthetic_clinic(2000)).card_


@pytest.fixture(scope="module")
def client(server_directory, mpap, card):
    registry = Registry(server_directory / "registry")
    for name, model in {"mpap": mpap, "steady": card, "shifted": card}.items():
        registry.promote(registry.publish(model, name))
    shadow_card = RegScore(1, flag=">120").fit(*make_synthetic_clinic()).card_
    registry.promote(registry.publish(shadow_card, "steady"), "shadow")
    headers = {"x-api-key": API_KEY, "connection": "close"}
    keys = f"a:{API_KEY} predict outcomes metrics"
    with run_server(server_directory, registry, 2, headers, BAROCARD_API_KEYS=keys) as client:
        yield client


@pytest.fixture(scope="module")
def prometheus(server_directory, client):
    """Prometheus, after it has scraped all the traffic of `send_visit`."""
    write_config(server_directory, client.base_url.port)
    prometheus = Prometheus()
    command = [find_executable("prometheus"), f"--web.listen-address={prometheus.address}"]
    command += ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb"]
    with run_process(server_directory / "prometheus.log", *command, cwd=server_directory):
        wait_until(lambda: prometheus.query_value("up") == 1)
        with ThreadPoolExecutor(8) as pool:
            for seeds in batched(range(VISIT_COUNT), 8, strict=True):  # spread over several scrapes
                list(pool.map(partial(send_visit, client), seeds))
                wait_for_scrape(prometheus)
        record_count = 2 * VISIT_COUNT * RECORDS_PER_VISIT
        wait_until(lambda: prometheus.query_value("sum(barocard_records_total)") == record_count)
        wait_until(
            lambda: prometheus.query('ALERTS{alertname="BarocardDrift", alertstate="firing"}')
        )
        yield prometheus


def wait_for_scrape(prometheus):
    start_time = time.time()
    wait_until(lambda: prometheus.query_value("timestamp(up)") > start_time)


def write_config(directory, port):
    rules = yaml.safe_load((ROOT / "k8s/monitoring/alerts.yaml").read_text())["spec"]
    (directory / "rules.yaml").write_text(yaml.safe_dump(rules).replace("for: 1h", "for: 2s"))
    job = {
        "job_name": "barocard",
        "authorization": {"credentials": API_KEY},
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [job],
    }
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))


def post_table(client, name, table):
    records = json.loads(table.to_json(orient="records"))
    return client.post(f"/v1/models/{name}/predict", json={"records": records}).raise_for_status()


def send_visit(client, seed):
    """Send three predict requests: a shifted sample, a steady one, and an empty or invalid one."""
    table, measurements = make_synthetic_clinic(RECORDS_PER_VISIT, 100 + seed)
    post_table(client, "shifted", table.assign(age=np.minimum(table.age + 30, 89)))
    predictions = post_table(client, "steady", table).json()["predictions"]
    outcomes = [
        {"estimate": prediction["estimate"], "measured": measured}
        for prediction, measured in zip(predictions, measurements, strict=True)
    ]
    client.post("/v1/models/steady/outcomes", json={"outcomes": outcomes}).raise_for_status()
    client.post("/v1/models/steady/predict", json={"records": [{}] if seed % 10 == 0 else []})


@pytest.mark.parametrize(
    "series",
    [
        'requests_total{route="predict"}',
        'request_seconds_count{route="predict"}',
        'request_seconds_bucket{route="predict", le="+Inf"}',
    ],
)
def test_request_counters_add_up_across_workers(prometheus, server_directory, series):
    wait_until(lambda: prometheus.query_value(f"sum(barocard_{series})") == 3 * VISIT_COUNT)
    lines = read_audit_lines(server_directory)
    worker_ids = {line["request_id"][:12] for line in lines if line["route"] == "predict"}
    assert len(worker_ids) == 2


def test_only_shifted_feature_alerts(prometheus):
    (alert,) = prometheus.query('ALERTS{alertstate="firing"}')
    assert alert["metric"]["model"] == "shifted"
    assert alert["metric"]["feature"] == "age"


def test_outcome_coverage_matches_interval(prometheus):
    assert prometheus.query_value("barocard:outcome_coverage:30d") == pytest.approx(0.9, abs=0.04)


def test_outcome_error_matches_training(prometheus, card):
    expected = card.provenance.metrics["mae"]
    assert prometheus.query_value("barocard:outcome_mae:30d") == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_dashboard_panel_has_data(prometheus, panel):
    for target in panel["targets"]:
        expression = target["expr"].replace("$model", ".*").replace("$window", "7d")
        results = prometheus.query(expression.replace("$__rate_interval", "5m"))
        assert {result["value"][1] for result in results} - {"NaN"}, expression
