"""Clients that stall or send too much are cut off, and other clients do not notice."""

import json
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

from support.cards import POSITIVE_RECORD
from support.server import API_KEY, open_socket, run_server, start_post, wait_until

pytestmark = pytest.mark.slow

MIB = 2**20
STALLING_KEY = f"{API_KEY}-stalling"
PREDICT, UPLOAD = "/v1/models/mpap/predict", "/v1/models/plr/predict"
MULTIPART = "multipart/form-data; boundary=x"
LARGE_BODY = json.dumps({"records": [POSITIVE_RECORD] * 20_000}).encode()
GET_PREFIX = b"GET /livez HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def client(server_directory, stored):
    options = {"BAROCARD_API_KEYS": f"a:{API_KEY},b:{STALLING_KEY}"}
    with run_server(server_directory, stored, headers={"x-api-key": API_KEY}, **options) as client:
        yield client


@pytest.fixture(scope="module")
def stalled(client):
    """Connections of each kind that stall, opened together so that their timeouts overlap."""
    with ExitStack() as stack:

        def send(content):
            connection = stack.enter_context(open_socket(client, 60))
            connection.sendall(content)
            return connection

        def post(*arguments, **options):
            return stack.enter_context(start_post(client, *arguments, key=STALLING_KEY, **options))

        def post_without_reading():
            connection = post(f"{PREDICT}?detail=true", LARGE_BODY, withheld_bytes=0)
            connection.recv(1, socket.MSG_PEEK)  # so that the next request is not shed behind it
            return connection

        yield {
            "idle": [send(GET_PREFIX + b"\r\n")],
            "silent": [send(b"")],
            "headers": [send(GET_PREFIX) for _ in range(200)],
            "second_headers": [send(GET_PREFIX + b"\r\n" + GET_PREFIX)],
            "reader": [post_without_reading() for _ in range(2)],
            "upload": [post(UPLOAD, bytes(255 * MIB), MULTIPART) for _ in range(2)],
        }


def read_until_closed(connection):
    chunks = []
    with suppress(ConnectionError):
        while chunk := connection.recv(MIB):
            chunks.append(chunk)
    return b"".join(chunks)


@pytest.mark.parametrize("key", [API_KEY, STALLING_KEY])
@pytest.mark.parametrize("record_count", [1, 2000])
def test_stalled_clients_do_not_block_cards(client, stalled, key, record_count):
    body = {"records": [POSITIVE_RECORD] * record_count}
    assert client.post(PREDICT, json=body, headers={"x-api-key": key}).status_code == 200


def test_stalled_uploads_do_not_block_upload_of_other_key(client, stalled):
    response = client.post(UPLOAD, data={"record": "{}"}, files={"image": bytes(MIB)})
    assert response.status_code == 422


def test_stalled_uploads_of_one_key_get_408_and_503(stalled):
    statuses = [connection.recv(12)[9:] for connection in stalled["upload"]]
    assert statuses[0] == b"408"
    assert statuses[1] in (b"503", b"408")  # 408 if the first timed out while the second was sent


@pytest.mark.parametrize("kind", ["silent", "headers", "second_headers"])
def test_incomplete_headers_are_cut_off(stalled, kind):
    for connection in stalled[kind]:
        assert read_until_closed(connection).count(b"HTTP/1.1") == (kind == "second_headers")


def test_idle_connection_outlasts_header_timeout(stalled):
    read_until_closed(stalled["silent"][0])
    (connection,) = stalled["idle"]
    connection.sendall(GET_PREFIX + b"Connection: close\r\n\r\n")
    assert read_until_closed(connection).count(b"HTTP/1.1 200") == 2


def test_client_that_never_reads_is_cut_off(client, stalled):
    for connection in stalled["reader"]:
        client_port = connection.getsockname()[1]
        wait_until(lambda port=client_port: port not in get_peer_ports(client))
        response = read_until_closed(connection)
        assert response.startswith(b"HTTP/1.1 200")
        assert not response.endswith(b"}]}")


def get_peer_ports(client):
    """Return the ports of the clients for which the server's worker holds a socket."""
    (worker, *_) = psutil.Process(client.process.pid).children()
    return {connection.raddr.port for connection in worker.net_connections() if connection.raddr}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(GET_PREFIX + b"X: " + b"x" * 40_000 + b"\r\n\r\n", id="complete"),
        pytest.param(GET_PREFIX + b"X: " + b"x" * 40_000, id="incomplete"),
        pytest.param(GET_PREFIX + b"X: x\r\n" * 8000, id="many"),
        pytest.param(b"GET /" + b"x" * 40_000, id="path"),
    ],
)
def test_oversized_headers_get_431(client, content):
    with open_socket(client, 60) as connection:
        connection.sendall(content)
        assert read_until_closed(connection).startswith(b"HTTP/1.1 431")


def test_large_headers_within_limit_are_accepted_with_body(client):
    headers = {"cookie": "x" * 30_000}
    assert client.post(
        PREDICT, json={"records": [POSITIVE_RECORD] * 500}, headers=headers
    ).is_success


@pytest.mark.parametrize("connection_header", ["keep-alive", "close"])
def test_head_request_gets_its_response(client, connection_header):
    assert client.head("/livez", headers={"connection": connection_header}).status_code == 200


def test_expect_continue_is_sent_before_body(client):
    with open_socket(client, 60) as connection:
        headers = f"X-API-Key: {API_KEY}\r\nContent-Type: application/json\r\nContent-Length: 2\r\n"
        request = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\n{headers}Expect: 100-continue"
        connection.sendall(f"{request}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")


def test_long_pipeline_is_cut_off(client):
    with open_socket(client, 60) as connection:
        connection.sendall((GET_PREFIX + b"\r\n") * 1000)
        assert read_until_closed(connection).count(b"HTTP/1.1 200") < 1000
