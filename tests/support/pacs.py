"""A real Orthanc, behind an HTTP proxy that records its traffic and can alter its responses.

Orthanc listens on every interface, so it runs in a network namespace that has only loopback. Run
as a script inside that namespace, this module relays a socket that was opened outside it.
"""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ORTHANC_PORT = 8042
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


@dataclass
class PacsResponse:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    sent_bytes: int | None = None
    """If set, the connection closes after this many bytes of the body."""
    resume: threading.Event | None = None
    """If set, the connection stays open and silent until this event."""


@dataclass
class Exchange:
    path: str
    headers: dict
    response: PacsResponse


class PacsProxy(ThreadingHTTPServer):
    """`intercept(path, forward)` returns each response. `forward(path)` returns Orthanc's."""

    def __init__(self, orthanc):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.orthanc = orthanc
        self.url = f"http://127.0.0.1:{self.server_port}/dicom-web"
        self.reset()

    def reset(self):
        self.exchanges = []
        self.intercept = lambda path, forward: forward(path)


class _ProxyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.last_headers = self.headers
        response = self.server.intercept(self.path, self._forward)
        self.server.exchanges.append(Exchange(self.path, dict(self.headers), response))
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in ({"Content-Length": len(response.body)} | response.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body[: response.sent_bytes])
        if response.resume:
            response.resume.wait()

    def _forward(self, path):
        # Orthanc sends even one instance as multipart.
        accept = self.headers["Accept"].replace(
            "application/dicom;", 'multipart/related; type="application/dicom";'
        )
        response = self.server.orthanc.get(path, headers={"Accept": accept})
        headers = {"Content-Type": response.headers.get("Content-Type", "")}
        return PacsResponse(response.status_code, response.content, headers)

    def log_message(self, *_):
        pass


@contextmanager
def run_pacs(directory):
    """Yield a `PacsProxy`, whose `orthanc` is a client of Orthanc itself."""
    import httpx

    from support.cli import find_executable, run_process, skip_or_fail
    from support.server import serve_in_thread, wait_until

    executable, unshare, _ = map(find_executable, ("Orthanc", "unshare", "ip"))
    if not PLUGIN.exists():
        skip_or_fail("Orthanc's DICOMweb plugin")
    settings = {
        "HttpPort": ORTHANC_PORT,
        "DicomServerEnabled": False,
        "SyncStorageArea": False,
        "Plugins": [str(PLUGIN)],
        "DicomWeb": {"Enable": True, "Root": "/dicom-web/"},
    }
    (directory / "orthanc.json").write_text(json.dumps(settings))

    log_path = directory / "orthanc.log"
    listener = socket.create_server(("127.0.0.1", 0))
    command = [unshare, "--map-root-user", "--net", sys.executable, "-P", __file__]
    command += [listener.fileno(), executable, "orthanc.json"]
    base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with (
        listener,
        run_process(log_path, *command, cwd=directory, pass_fds=[listener.fileno()]) as process,
        httpx.Client(base_url=base_url, timeout=120, trust_env=False) as orthanc,
        serve_in_thread(PacsProxy(orthanc)) as proxy,
    ):

        def is_ready():
            assert process.poll() is None, log_path.read_text()
            return orthanc.get("/system", timeout=5).is_success

        wait_until(is_ready)
        yield proxy


def _relay_connections(listener):
    while True:
        outer, _ = listener.accept()
        threading.Thread(target=_relay_connection, args=[outer], daemon=True).start()


def _relay_connection(outer):
    with suppress(OSError), outer, socket.create_connection(("127.0.0.1", ORTHANC_PORT)) as inner:
        for connection in (outer, inner):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_copy_stream, args=[outer, inner], daemon=True).start()
        _copy_stream(inner, outer)


def _copy_stream(source, destination):
    with suppress(OSError):
        while chunk := source.recv(2**20):
            destination.sendall(chunk)
        destination.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.Popen(sys.argv[2:])
    _relay_connections(socket.socket(fileno=int(sys.argv[1])))
