"""A prediction log with its key, and a service in this process that writes it."""

import asyncio
from compression import zstd
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import httpx
import pandas as pd
import pyrage
from typer.testing import CliRunner

from barocard.cli import app
from barocard_service.app import create_app
from barocard_service.asgi import router
from barocard_service.prediction_log.encryption import read_identities, write_identity
from barocard_service.prediction_log.export import export_table
from barocard_service.prediction_log.reader import PredictionLog
from barocard_service.settings import ServiceSettings
from support.cards import POSITIVE_RECORD


def invoke(*arguments, **options):
    """Run the command line in this process. Errors propagate."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


class LogFixture:
    """A key in `directory`, and a log there or at `location`."""

    def __init__(self, directory, location=None, identity_path=None):
        self.directory = directory
        self.location = location or str(directory / "predictions-log")
        self.identity_path = identity_path or directory / "log.key"
        if identity_path is None:
            write_identity(self.identity_path)
        identities = read_identities(self.identity_path)
        self.recipient = str(identities[0].to_public())
        self.reader = PredictionLog(self.location, identities)
        self.variables = {
            "BAROCARD_PREDICTION_LOG": self.location,
            "BAROCARD_LOG_RECIPIENT": self.recipient,
        }
        self.options = ["--log", self.location, "--identity", self.identity_path]

    def list_segments(self, kind="*"):
        return sorted(Path(self.location).rglob(f"*-{kind}-*.age"))

    def decrypt_all(self, identity_path=None):
        """Return the plaintext of every encrypted file, without barocard's reader."""
        identities = read_identities(identity_path or self.identity_path)
        paths = Path(self.location).rglob("*.age*")
        contents = (pyrage.decrypt(path.read_bytes(), identities) for path in paths)
        return b"".join(map(zstd.decompress, contents)).decode()

    def run(self, command, *arguments, **options):
        return invoke("log", command, *arguments, *self.options, **options)

    def export(self, name, **options):
        path = self.directory / "export.parquet"
        summary = export_table(self.reader, name, path, **options)
        assert summary.report.gaps == []
        self.unmatched_outcomes = summary.report.unmatched_outcomes
        return pd.read_parquet(path)


class InProcessService:
    """The application on an event loop that runs only during calls, so tests control its timing."""

    def __init__(self, runner, application):
        self._runner = runner
        self._application = application
        transport = httpx.ASGITransport(application)
        self._client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    def get(self, path):
        return self._runner.run(self._client.get(path))

    def post(self, path, **options):
        return self._runner.run(self._client.post(path, **options))

    def predict(self, name, records, query=""):
        return self.post(f"/v1/models/{name}/predict{query}", json={"records": records})

    def predict_concurrently(self, name, requests):
        async def post_all():
            path = f"/v1/models/{name}/predict"
            posts = (self._client.post(path, json={"records": records}) for records in requests)
            return await asyncio.gather(*posts)

        return self._runner.run(post_all())

    def post_outcomes(self, name, outcomes):
        return self.post(f"/v1/models/{name}/outcomes", json={"outcomes": outcomes})

    def run_background_tasks(self):
        async def wait_for_tasks():
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.gather(*tasks)

        self._runner.run(wait_for_tasks())

    def shut_down(self):
        """Finish the shadow's queue, and close the log."""
        self.run_background_tasks()
        self._runner.run(self._application({"type": "lifespan"}, None, _ignore_message))


@contextmanager
def run_in_process(registry, log=None, **settings):
    if log:
        settings |= {"prediction_log": log.location, "log_recipient": log.recipient}
    settings = ServiceSettings(auth="proxy", poll_seconds=3600, **settings)
    with asyncio.Runner() as runner:
        service = InProcessService(runner, create_app(settings, registry, _complete_shutdown))
        yield service
        service.shut_down()


def serve_at(monkeypatch, registry, log, name, time):
    """Log one request that arrived at `time`, and its outcome, which arrives now."""
    request_ids = (f"{0:012x}-{int(time.timestamp()):08x}-{number:x}" for number in count())
    monkeypatch.setattr(router, "generate_request_ids", lambda: request_ids)
    with run_in_process(registry, log) as service:
        response = service.predict(name, [POSITIVE_RECORD | {"id": time.isoformat()}])
        service.post_outcomes(name, name_outcomes(response, [50])).raise_for_status()
    return response.headers["x-request-id"]


def name_outcomes(response, measurements):
    """Return an outcome for each prediction in `response`, naming its request and index."""
    pairs = zip(response.raise_for_status().json()["predictions"], measurements, strict=True)
    return [
        {
            "request_id": response.headers["x-request-id"],
            "index": index,
            "estimate": prediction["estimate"],
            "measured": measured,
        }
        for index, (prediction, measured) in enumerate(pairs)
    ]


def identify_outcomes(response, measurements):
    """Return an outcome for each prediction in `response`, with its `prediction_id`."""
    pairs = zip(response.raise_for_status().json()["predictions"], measurements, strict=True)
    return [
        {"prediction_id": item["prediction_id"], "estimate": item["estimate"], "measured": measured}
        for item, measured in pairs
    ]


async def _complete_shutdown(scope, receive, send):
    await send({"type": "lifespan.shutdown.complete"})


async def _ignore_message(message):
    pass
