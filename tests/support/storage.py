"""A real MinIO server, an unreliable link to it, and a disk that can fill up."""

import os
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx

from support.cli import find_executable, run_process, skip_or_fail
from support.server import find_free_port, serve_in_thread, wait_until

CREDENTIAL = "not-a-secret"


class Minio(ExitStack):
    """A MinIO server on loopback, with the AWS_* variables pointing to it."""

    url = "s3://models/team"

    def __init__(self, directory, monkeypatch):
        super().__init__()
        self.directory = directory
        self.port = find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        (directory / "data/models").mkdir(parents=True, exist_ok=True)

        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{self.address}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", CREDENTIAL)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", CREDENTIAL)

    def __enter__(self):
        return self.start()

    def start(self):
        environment = os.environ | {
            "HOME": str(self.directory),
            "MINIO_ROOT_USER": CREDENTIAL,
            "MINIO_ROOT_PASSWORD": CREDENTIAL,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CI_CD": "on",
        }
        arguments = ["server", self.directory / "data", "--address", self.address]
        server = run_process(
            self.directory / "log", find_executable("minio"), *arguments, env=environment
        )
        self.process = self.enter_context(server)

        health_url = f"http://{self.address}/minio/health/cluster"
        wait_until(lambda: httpx.get(health_url, trust_env=False).is_success)
        return self


class UnreliableProxy(socketserver.ThreadingTCPServer):
    """A TCP proxy to a MinIO server, whose attributes select its faults."""

    daemon_threads = True

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream_port = minio.port
        self.upload_bytes_per_second = float("inf")
        self.lost_response_marker = None  # the first request with these bytes gets no response
        self.lost_response_count = 0


class _ProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        self.is_muted = False
        address = ("127.0.0.1", self.server.upstream_port)
        with suppress(OSError), socket.create_connection(address) as upstream:
            threading.Thread(target=self.forward_responses, args=[upstream], daemon=True).start()
            self.forward_requests(upstream)

    def forward_requests(self, upstream):
        proxy = self.server
        while chunk := self.request.recv(2**16):
            if proxy.lost_response_marker and proxy.lost_response_marker in chunk:
                proxy.lost_response_marker = None
                proxy.lost_response_count += 1
                self.is_muted = True
            upstream.sendall(chunk)
            time.sleep(len(chunk) / proxy.upload_bytes_per_second)

    def forward_responses(self, upstream):
        with suppress(OSError):
            while chunk := upstream.recv(2**16):
                if not self.is_muted:
                    self.request.sendall(chunk)


@contextmanager
def run_proxy(minio, monkeypatch):
    """Route new S3 clients through an UnreliableProxy."""
    with serve_in_thread(UnreliableProxy(minio)) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_address[1]}")
        yield proxy


@contextmanager
def mount_small_disk(directory, megabytes):
    """Mount a tmpfs of this size at `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        skip_or_fail("permission to mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)
