"""Drives Firefox through WebDriver BiDi. Playwright needs commands that its ESR release lacks."""

import json
import re
from contextlib import contextmanager
from itertools import count

import httpx
from httpx_ws import connect_ws

from support.cli import find_executable, run_process
from support.server import wait_until

ENTER = "\ue007"


class Firefox:
    """One tab."""

    def __init__(self, socket):
        self._socket = socket
        self._command_ids = count()
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        self._socket.send_json(
            {"id": next(self._command_ids), "method": method, "params": parameters}
        )
        response = self._socket.receive_json(timeout=60)
        assert response["type"] == "success", response
        return response["result"]

    def open(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, expression):
        options = {"target": {"context": self.context}, "awaitPromise": True}
        return self.send("script.evaluate", expression=expression, **options)["result"]

    def find(self, selector):
        """Wait until an element is visible, and return a reference to it."""
        element = f"document.querySelector({json.dumps(selector)})"
        expression = f"{element}?.checkVisibility() && {element}"
        return {"sharedId": wait_until(lambda: self.evaluate(expression).get("sharedId"))}

    def read_text(self, selector):
        self.find(selector)
        text = self.evaluate(f"document.querySelector({json.dumps(selector)}).innerText")["value"]
        return " ".join(text.split())

    def click(self, selector):
        origin = {"type": "element", "element": self.find(selector)}
        self.evaluate(
            f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})"
        )
        presses = [{"type": name, "button": 0} for name in ("pointerDown", "pointerUp")]
        self._perform(
            "pointer", [{"type": "pointerMove", "origin": origin, "x": 0, "y": 0}, *presses]
        )

    def type(self, text):
        self._perform(
            "key", [{"type": name, "value": key} for key in text for name in ("keyDown", "keyUp")]
        )

    def choose_file(self, selector, path):
        self.send(
            "input.setFiles", context=self.context, element=self.find(selector), files=[str(path)]
        )

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


@contextmanager
def run_firefox(directory):
    """Start a headless Firefox that resolves no host name."""
    (directory / "user.js").write_text('user_pref("network.dns.disabled", true);')
    log_path = directory / "log"
    options = ["--headless", "--no-remote", "--remote-debugging-port=0", "--profile", directory]
    with run_process(log_path, find_executable("firefox-esr"), *options):
        match = wait_until(lambda: re.search(r"ws://(127\.0\.0\.1:\d+)\s", log_path.read_text()))
        with (
            httpx.Client(trust_env=False, timeout=60) as client,
            connect_ws(
                f"http://{match[1]}/session",
                client,
                max_message_size_bytes=2**24,
                keepalive_ping_interval_seconds=None,
            ) as socket,
        ):
            yield Firefox(socket)
