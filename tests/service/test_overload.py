"""Load shedding, bursts of connections, and shutdown."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from support.cards import POSITIVE_RECORD
from support.cli import ROOT
from support.server import (
    open_socket,
    read_audit_lines,
    run_server,
    start_post,
    sum_metric,
    wait_until,
)

pytestmark = pytest.mark.slow

PREDICT = "/v1/models/mpap/predict"


def encode_get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def count_unread_bytes(client):
    """Return the bytes in the kernel's queues of all connections to the server."""
    port = f":{client.base_url.port:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = [row[4] for row in rows if row[1].endswith(port) or row[2].endswith(port)]
    return sum(int(size, 16) for queue in queues for size in queue.split(":"))


def test_overload_is_shed_with_retry_after(tmp_path, stored):
    body = json.dumps({"records": [POSITIVE_RECORD] * 20_000}).encode()
    with run_server(tmp_path, stored) as client, ExitStack() as stack:
        connections = [stack.enter_context(start_post(client, PREDICT, body)) for _ in range(120)]
        wait_until(lambda: not count_unread_bytes(client))
        for connection in connections:
            connection.sendall(body[-1:])
        assert client.get("/livez").is_success

        heads = [connection.recv(400) for connection in connections]
        assert {head[9:12] for head in heads} == {b"200", b"503"}
        shed_heads = [head for head in heads if head.startswith(b"HTTP/1.1 503")]
        for head in shed_heads:
            assert b"retry-after: 1" in head
        assert sum_metric(client, "errors_total", cause="overloaded") == len(shed_heads)
        assert client.post(PREDICT, json={"records": [POSITIVE_RECORD]}).is_success


def test_busy_worker_accepts_burst_of_connections(tmp_path, stored):
    """The last of 500 new connections is served before an old one's 100 requests have been."""

    def get_routes():
        routes = [line["route"] for line in read_audit_lines(tmp_path)]
        return [route for route in routes if route in ("server", "models")]

    with run_server(tmp_path, stored) as client, ExitStack() as stack:
        old_connection = stack.enter_context(open_socket(client, 60))
        old_connection.sendall(encode_get("/livez"))
        assert old_connection.recv(1000).startswith(b"HTTP/1.1 200")
        with ExitStack() as suspension:
            for worker in psutil.Process(client.process.pid).children():
                worker.suspend()
                suspension.callback(worker.resume)
            old_connection.sendall(100 * encode_get("/v2"))
            new_connections = [stack.enter_context(open_socket(client, 60)) for _ in range(500)]
            new_connections[-1].sendall(encode_get("/v1/models"))

        wait_until(lambda: get_routes().count("server") == 100)
        assert "models" in get_routes()[:-1]


def test_sigterm_lets_started_request_finish(tmp_path, stored):
    record = dict.fromkeys(feature.name for feature in stored.load("plr").features)
    cine = (ROOT / "tests/stored/format-1/cine.nii.gz").read_bytes()
    with run_server(tmp_path, stored) as client:
        parts = {"data": {"record": json.dumps(record)}, "files": {"image": cine}}
        request = client.build_request("POST", "/", **parts)
        body, media_type = request.read(), request.headers["content-type"]
        with (
            open_socket(client, 60) as idle_connection,
            start_post(client, "/v1/models/plr/predict", body, media_type, 50) as connection,
        ):
            wait_until(lambda: not count_unread_bytes(client))
            client.process.terminate()
            assert idle_connection.recv(1) == b""  # the shutdown has begun
            connection.sendall(body[-50:])
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
        assert client.process.wait(30) == 0

    last_line = read_audit_lines(tmp_path)[-1]
    assert last_line.items() >= {"model": "plr", "version": 1, "status": 200}.items()


def test_killed_supervisor_frees_port(tmp_path, mpap_registry):
    def is_port_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0

    with run_server(tmp_path, mpap_registry) as client:
        client.process.kill()
        assert wait_until(is_port_closed)
