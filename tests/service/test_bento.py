import os
import subprocess
from pathlib import Path

import pytest

from support.cards import POSITIVE_RECORD
from support.cli import BIN, ROOT
from support.server import API_KEY, run_server_command

pytestmark = pytest.mark.slow


def test_built_bento_serves_packed_code_without_usage_reports(tmp_path):
    # With this switch, BentoML logs each usage report instead of sending it.
    environment = os.environ | {"__BENTOML_DEBUG_USAGE": "true", "PATH": f"{BIN}:{os.defpath}"}
    del environment["BENTOML_DO_NOT_TRACK"]
    build = subprocess.run(
        [BIN / "bentoml", "build", "--version", "test", ROOT],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert build.returncode == 0, build.stderr
    source = Path(environment["BENTOML_HOME"], "bentos/barocard/test/src")
    (card,) = source.rglob("mpap/model.json")
    card.write_text(card.read_text("utf-8").replace("Research use", "Packed"), "utf-8")

    # As in a container: by its path, with a home that does not exist yet.
    environment |= {"XDG_DATA_HOME": str(tmp_path), "BENTOML_HOME": str(tmp_path / "home")}
    command, options = (
        [BIN / "bentoml", "serve", source.parent],
        {"cwd": tmp_path, "env": environment},
    )
    keyless_run = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert keyless_run.returncode
    assert "the service needs API keys" in keyless_run.stdout + keyless_run.stderr

    environment["BAROCARD_API_KEYS"] = f"tests:{API_KEY}"
    with run_server_command(
        tmp_path / "log", *command, headers={"x-api-key": API_KEY}, **options
    ) as client:
        assert "Patient" in client.get("/ui").text
        body = client.post("/v1/models/mpap/predict", json={"records": [POSITIVE_RECORD]}).json()
    assert body["predictions"][0]["estimate"] == 59.31
    assert body["notice"].startswith("Packed")
    log = build.stdout + build.stderr + (tmp_path / "log").read_text()
    assert "listening on http://127.0.0.1" in log
    assert "Tracking Payload" not in log
