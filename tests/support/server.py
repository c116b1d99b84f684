"""Run and query a real server."""

import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.cards import make_card
from support.cli import BIN, run_process

API_KEY = "a-key-for-the-tests"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(predicate, timeout=60):
    """Return the first truthy result of `predicate`."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := predicate():
                return result
        time.sleep(0.02)
    pytest.fail(f"the condition was not met in {timeout} seconds")


@contextmanager
def serve_in_thread(server):
    """Run a `socketserver` server in the background, and close it afterwards."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def run_server_command(log_path, *command, headers=None, **options):
    """Run a command that takes --port, and yield a client for it."""
    port = find_free_port()
    with (
        run_process(log_path, *command, "--port", port, **options) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, headers=headers
        ) as client,
    ):

        def is_live():
            assert server.poll() is None, log_path.read_text()
            return client.get("/livez").is_success

        wait_until(is_live, timeout=180)
        client.process = server
        yield client


@contextmanager
def run_server(directory, registry, workers=1, headers=None, **variables):
    """Run `barocard serve`, and wait for all its workers. Its output goes to `directory/log`."""
    log_path = directory / "log"
    command = [BIN / "barocard", "serve", "--workers", workers, "--registry", registry.location]
    environment = os.environ | variables
    with run_server_command(log_path, *command, headers=headers, env=environment) as client:
        wait_until(lambda: log_path.read_text().count("initialized") >= workers)
        yield client


@contextmanager
def generate_load(client, *senders):
    """Call each of `senders` in a loop, on new connections so that every worker gets some."""
    stop, results = threading.Event(), []

    def send_repeatedly(send):
        options = {"base_url": client.base_url, "timeout": 60, "trust_env": False}
        with httpx.Client(headers={"connection": "close"}, **options) as thread_client:
            while not stop.wait(0.005):
                results.append(send(thread_client))

    with ThreadPoolExecutor(len(senders)) as pool:
        futures = [pool.submit(send_repeatedly, send) for send in senders]
        try:
            yield results
        finally:
            stop.set()
    for future in futures:
        future.result()


def open_socket(client, timeout=None):
    """Open a raw socket to the client's server."""
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout)


def sum_metric(client, name, **labels):
    """Sum the samples of `barocard_NAME` that have these labels."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"barocard_{name}" and sample.labels.items() >= labels.items()
    )


def wait_for_audit_line(directory, response):
    """Return the audit line of `response`. The server has then finished with its request."""

    def find_line():
        lines = read_audit_lines(directory)
        request_id = response.headers["x-request-id"]
        return next((line for line in lines if line["request_id"] == request_id), None)

    return wait_until(find_line)


def wait_for_value_metrics(client, registry):
    """Wait until one worker has flushed the value metrics of all its earlier requests.

    Flushes run in the order of their requests, so one more block, for the model `barrier`, is last.
    """
    if "barrier" not in registry.names():
        registry.promote(registry.publish(make_card([], [], 0), "barrier"))
    expected_count = sum_metric(client, "records_total", model="barrier") + 20
    body = {"records": [{}] * 20}
    wait_until(lambda: client.post("/v1/models/barrier/predict", json=body).is_success)
    wait_until(lambda: sum_metric(client, "records_total", model="barrier") == expected_count)


def read_audit_lines(directory):
    """Parse the complete audit lines in the output of `run_server`."""
    lines = (directory / "log").read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]


def start_post(client, path, body, media_type="application/json", withheld_bytes=1, key=None):
    """Open a socket, and send a whole request except for its last `withheld_bytes`."""
    headers = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Type: {media_type}"]
    headers += [f"Content-Length: {len(body)}", f"X-API-Key: {key}", "", ""]
    connection = open_socket(client, timeout=60)
    connection.sendall("\r\n".join(headers).encode())
    connection.sendall(memoryview(body)[: len(body) - withheld_bytes])
    return connection
