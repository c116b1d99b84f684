"""What the service's benchmarks share: a temporary registry, real servers, and load from wrk."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd
import psutil

from barocard import Registry, RegScore, TIPRegressor
from barocard_scoring.models.bundled import load_mpap_card
from barocard_training.example.writer import write_example
from common import HERE, PEERS, read_tables

API_KEY, OTHER_API_KEY = "a-key-for-benchmarks", "another-key-for-benchmarks"
HEADERS = {"Content-Type": "application/json", "X-API-Key": API_KEY}
LOAD_SECONDS = 5
CONNECTION_COUNT = 16
PREDICT_PATHS = {
    "barocard": "/v1/models/{}/predict",
    "mlserver": "/v2/models/card/infer",
    "kserve": "/v1/models/card:predict",
    "bentoml": "/predict",
    "mlflow": "/invocations",
    "uvicorn": "/",
}

_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
DIRECTORY = Path(_TEMPORARY_DIRECTORY.name)
REGISTRY = Registry(DIRECTORY / "registry")


class LoadResult(NamedTuple):
    requests_per_second: float
    p99_ms: float
    error_fraction: float
    request_count: int


@cache
def publish_card(name):
    """Publish a card, and return 1,000 complete records for it.

    `fifty` is a card of 50 steps, and `slopes` one of 50 steps and slopes.
    """
    if name == "mpap":
        card, rng = load_mpap_card(), np.random.default_rng(0)
        ranges = [(1, 14), (0.2, 1.5), (15, 70), (400, 1400), (120, 210)]
        columns = [rng.uniform(low, high, 1000).round(2) for low, high in ranges]
        table = pd.DataFrame(dict(zip(card.columns, columns, strict=True)))
    else:
        dataset = next(read_tables({"ames": "Sale_Price"}))
        estimator = RegScore(50, flag=">200000", slopes=name == "slopes")
        card, table = estimator.fit(dataset.X, dataset.y).card_, dataset.X
    REGISTRY.promote(REGISTRY.publish(card, name))
    card.save(DIRECTORY / name)
    records = table[card.columns].dropna()[:1000]
    return records.replace(r"\s+$", "", regex=True)  # the peers match a level exactly


@cache
def publish_image_model():
    """Publish a compact PLR model as `plr`, and return a record for it as JSON.

    One epoch on synthetic data is enough, since training does not change its speed.
    """
    directory = DIRECTORY / "example"
    write_example(directory, 60, 0)
    X = pd.read_csv(directory / "cohort.csv").drop(columns="patient")
    X["image"] = [str(directory / path) for path in X["image"]]
    y = X.pop("mpap")
    REGISTRY.promote(REGISTRY.publish(TIPRegressor(epochs=1).fit(X, y).model_, "plr"))
    return (directory / "record.json").read_text()


@contextmanager
def run_server(peer, card_name="mpap", worker_count=1, **variables):
    """Yield a client, with the server's `process` and the `predict_url` of its card."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    is_installed = peer in ("barocard", "bentoml", "uvicorn")
    python = sys.executable if is_installed else PEERS / peer / "bin/python"
    command = [python, HERE / "peer_servers.py", peer, port]
    if peer == "barocard":
        command = [python, "-m", "barocard", "serve", "--port", port, f"--workers={worker_count}"]
    environment = os.environ | {
        "BAROCARD_REGISTRY": REGISTRY.location,
        "BAROCARD_API_KEYS": f"main:{API_KEY} predict outcomes metrics,other:{OTHER_API_KEY}",
        "BENTOML_DO_NOT_TRACK": "true",
        "BENTOML_HOME": str(DIRECTORY / "bentoml"),
        "CARD": str(DIRECTORY / card_name / "model.json"),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        **variables,
    }
    log_path = DIRECTORY / f"{port}.log"
    with log_path.open("w") as log, tempfile.TemporaryDirectory() as working_directory:
        process = psutil.Popen(
            command, stdout=log, stderr=log, env=environment, cwd=working_directory
        )
        try:
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=90)
            _wait_for_server(client, process, log_path)
            time.sleep(worker_count)
            client.process = process
            client.predict_url = f"{client.base_url}{PREDICT_PATHS[peer].format(card_name)}"
            yield client
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait()


def encode_records(peer, table):
    if peer != "mlserver":
        key = "dataframe_records" if peer == "mlflow" else "records"
        return json.dumps({key: table.to_dict("records")})
    inputs = [
        {
            "name": name,
            "shape": [len(table)],
            "datatype": "FP64" if cells.dtype.kind in "if" else "BYTES",
            "data": cells.tolist(),
        }
        for name, cells in table.items()
    ]
    return json.dumps({"inputs": inputs})


def decode_estimates(response):
    body = response.raise_for_status().json()
    if "outputs" in body:  # MLServer wraps the body in a tensor
        body = json.loads(body["outputs"][0]["data"][0])
    if isinstance(body["predictions"], dict):  # MLflow wraps it in an object
        body = body["predictions"]
    return [prediction["estimate"] for prediction in body["predictions"]]


def build_upload(client, record_json, paths):
    """Encode an upload for the model `plr` once, and return a function that posts it."""
    parts = [("image", path.read_bytes()) for path in paths]
    request = client.build_request(
        "POST", "/v1/models/plr/predict", data={"record": record_json}, files=parts
    )
    headers, body = HEADERS | {"Content-Type": request.headers["content-type"]}, request.read()
    return lambda: client.post(request.url, content=body, headers=headers).raise_for_status()


def measure_milliseconds(function):
    start_time = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start_time)


def run_wrk(url, body, seconds=LOAD_SECONDS, connection_count=CONNECTION_COUNT):
    lines = ['wrk.method = "POST"', f"wrk.body = {json.dumps(body)}"]
    lines += [f'wrk.headers["{name}"] = "{value}"' for name, value in HEADERS.items()]
    script_path = DIRECTORY / "post.lua"
    script_path.write_text("\n".join(lines))
    options = ["-t1", f"-c{connection_count}", f"-d{seconds}s", "--timeout=60s", "--latency"]
    report = subprocess.check_output(["wrk", *options, "-s", script_path, url], text=True)
    assert "Socket errors" not in report, report

    p99, unit = re.search(r"99% +([\d.]+)(\w+)", report).groups()
    errors = re.search(r"3xx responses: (\d+)", report)
    request_count = int(re.search(r"(\d+) requests in", report)[1])
    return LoadResult(
        requests_per_second=float(re.search(r"Requests/sec: *(\S+)", report)[1]),
        p99_ms=float(p99) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit],
        error_fraction=int(errors[1]) / request_count if errors else 0,
        request_count=request_count,
    )


def measure_memory_mib(client):
    """Return the resident memory of the supervisor and all its descendants."""
    total_bytes = 0
    for process in [client.process, *client.process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes >> 20


def measure_cpu_seconds(client):
    """Return the CPU time that the server and its workers have used."""
    times = [process.cpu_times() for process in [client.process, *client.process.children()]]
    return sum(time.user + time.system for time in times)


def measure_requests_per_cpu_second(client, body, seconds=2):
    """Return requests per second of the server's CPU time, which other load changes little."""
    start_seconds = measure_cpu_seconds(client)
    result = run_wrk(client.predict_url, body, seconds)
    # The server also completes the request that each connection had sent when wrk stopped.
    client.post(client.predict_url, content=body, headers=HEADERS)
    request_count = result.request_count * (1 - result.error_fraction) + CONNECTION_COUNT
    return request_count / (measure_cpu_seconds(client) - start_seconds)


def _wait_for_server(client, process, log_path):
    while True:
        assert process.poll() is None, log_path.read_text()
        with suppress(httpx.TransportError):
            client.get("/")
            return
        time.sleep(0.2)
