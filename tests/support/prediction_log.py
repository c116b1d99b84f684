"""A prediction log with its key, and a service in this process that writes it."""

import asyncio
from contextlib import contextmanager

import httpx
import pandas as pd

from barocard_service.app import create_app
from barocard_service.prediction_log.encryption import read_identities, write_identity
from barocard_service.prediction_log.export import export_table
from barocard_service.prediction_log.reader import PredictionLog
from barocard_service.settings import ServiceSettings


class LogFixture:
    """A key in `directory`, and a log there or at `location`."""

    def __init__(self, directory, location=None):
        self.directory = directory
        self.location = location or str(directory / "predictions-log")
        self.identity_path = directory / "log.key"
        self.recipient = write_identity(self.identity_path)
        self.reader = PredictionLog(self.location, read_identities(self.identity_path))
        self.variables = {
            "BAROCARD_PREDICTION_LOG": self.location,
            "BAROCARD_LOG_RECIPIENT": self.recipient,
        }
        self.options = ["--log", self.location, "--identity", self.identity_path]

    def export(self, name, **options):
        path = self.directory / "export.parquet"
        export_table(self.reader, name, path, **options)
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

    def post_outcomes(self, name, outcomes):
        return self.post(f"/v1/models/{name}/outcomes", json={"outcomes": outcomes})

    def run_background_tasks(self):
        async def wait_for_tasks():
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self._runner.run(wait_for_tasks())

    def shut_down(self):
        """Finish the shadow's queue, and flush the log."""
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


async def _complete_shutdown(scope, receive, send):
    await send({"type": "lifespan.shutdown.complete"})


async def _ignore_message(message):
    pass
