"""An HTTP proxy between the browser and a test server, to record, delay and alter responses."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@dataclass
class Exchange:
    """One request, and the response that the browser will get."""

    path: str
    request_type: str
    request_body: bytes
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def is_prediction(self):
        return "/predict?" in self.path

    @property
    def parts(self):
        """The contents of the request's multipart parts, as a list for each name."""
        header = f"Content-Type: {self.request_type}\r\n\r\n".encode()
        parts = defaultdict(list)
        for part in BytesParser().parsebytes(header + self.request_body).get_payload():
            name = part.get_param("name", header="content-disposition")
            parts[name].append(part.get_payload(decode=True))
        return parts

    def update_prediction(self, **fields):
        response = json.loads(self.body)
        response["predictions"][0] |= fields
        self.body = json.dumps(response).encode()

    def set_problem(self, status, detail, **fields):
        self.status = status
        self.body = json.dumps({"status": status, "detail": detail, **fields}).encode()


class Proxy(ThreadingHTTPServer):
    """Forwards to `client`'s server. `intercept` sees each API exchange before the browser does."""

    request_queue_size = 64

    def __init__(self, client):
        super().__init__(("127.0.0.1", 0), _ForwardingHandler)
        self.client = client
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.predictions = []
        self.intercept = lambda exchange: None

    def intercept_predictions(self, callback):
        self.intercept = lambda exchange: exchange.is_prediction and callback(exchange)

    @contextmanager
    def block_predictions(self):
        """Withhold the responses to predictions until the block ends."""
        release = threading.Event()
        self.intercept_predictions(lambda exchange: release.wait())
        try:
            yield
        finally:
            release.set()


class _ForwardingHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        url = self.server.client.base_url.join(self.path)
        # client.request() would add the client's own API key.
        request = httpx.Request(self.command, url, headers=self.headers.items(), content=body)
        response = self.server.client.send(request)
        exchange = Exchange(
            path=self.path,
            request_type=self.headers.get("content-type"),
            request_body=body,
            status=response.status_code,
            headers=response.headers,
            body=response.content,
        )

        if exchange.is_prediction:
            self.server.predictions.append(exchange)
        if self.path.startswith("/v1/"):
            self.server.intercept(exchange)

        exchange.headers["content-length"] = str(len(exchange.body))
        with suppress(ConnectionError):  # the page aborts outdated requests
            self.send_response_only(exchange.status)
            for name, value in exchange.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(exchange.body)

    do_GET = do_POST = forward_request
