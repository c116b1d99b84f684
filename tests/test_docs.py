"""The examples in the README and the manual, run as they are written."""

import json
import os
import re
import socket
import subprocess
import sys

import pandas as pd
import pytest

from barocard import Card, Schema
from support.cli import BIN, ROOT, run_process
from support.docs import extract_examples, run_shell
from support.server import find_free_port, run_server_command, wait_until

pytestmark = pytest.mark.slow


def run_python(script):
    return subprocess.check_output([sys.executable, "-c", script], encoding="utf-8")


def select_keys(actual, expected):
    """Reduce `actual` to the keys that `expected` has, at every depth."""
    if isinstance(expected, dict):
        return {key: select_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [select_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def test_readme_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    _, predict_script, train_script = extract_examples("README.md", "sh")
    outcome_script = extract_examples("docs/monitoring.md", "sh")[0]
    expected = json.loads(extract_examples("README.md", "json")[0])

    with run_server_command(tmp_path / "log", BIN / "barocard", "serve") as client:
        port = str(client.base_url.port)
        response = json.loads(run_shell(predict_script.replace("3000", port)))
        assert select_keys(response, expected) == expected

        (service_script, *_) = extract_examples("docs/service.md", "sh")
        expected = json.loads(extract_examples("docs/service.md", "json")[0])
        response = json.loads(run_shell(service_script.replace("3000", port)))
        assert select_keys(response, expected) == expected

        assert "diabetes@1" in run_shell(train_script)
        assert client.get("/v1/models/diabetes").json()["version"] == 1
        assert json.loads(run_shell(outcome_script.replace("3000", port)))["accepted"] == 1

    for page in ("README.md", "docs/registry.md"):
        for script in extract_examples(page, "python"):
            assert "baseline" in run_python(script)
    for page, expected_word in (("docs/training.md", "baseline"), ("docs/scoring.md", "estimate")):
        for script in extract_examples(page, "sh"):
            run_shell(script)
        assert expected_word in run_python(extract_examples(page, "python")[0])
    assert "random forest" in run_python(extract_examples("docs/evaluation.md", "python")[0])


def test_demo_script_predicts_and_stops_its_server(tmp_path):
    log, port = tmp_path / "log", find_free_port()
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    with run_process(log, "sh", ROOT / "docs/demo.sh", tmp_path, port, 40, env=environment) as demo:
        wait_until(lambda: demo.poll() is not None or "Still serving" in log.read_text(), 300)
        demo.terminate()
        assert demo.wait(30) == 0, log.read_text()

    response = json.loads(re.search(r'\{"model":"demo".*', log.read_text())[0])
    assert response["synthetic"]
    assert response["predictions"][0]["contributions"]
    socket.create_server(("127.0.0.1", port)).close()  # fails if the port is still in use


def test_example_card_gives_documented_estimate():
    card = Card.from_json(extract_examples("docs/cards.md", "json")[0].encode(), "cards.md")
    patient = pd.DataFrame({"age": [70], "bmi": [-999], "smoker": ["current"]})

    assert card.predict(patient).estimate[0] == 112.5 + 17.5 + 1.2 + 6


def test_example_schema_is_valid():
    content = extract_examples("docs/training.md", "json")[0].encode()

    assert Schema.from_json(content, "training.md").columns


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_page_has_no_broken_link(page):
    links = re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]
