"""Fairness between API keys."""

import asyncio
from types import SimpleNamespace

import pytest

from barocard_service.asgi import admission
from barocard_service.asgi.admission import AdmissionController, Quota, WorkQueue
from barocard_service.asgi.api_keys import Client
from barocard_service.errors import UnavailableError

BUSY, QUIET, THIRD = (Client(name, has_api_key=True) for name in ("busy", "quiet", "third"))


def test_quota_one_key_gets_half():
    quota = Quota(10)
    quota.acquire(BUSY, 5)
    with pytest.raises(UnavailableError, match="busy"):
        quota.acquire(BUSY, 1)
    quota.acquire(QUIET, 5)
    assert quota.used == 10


def test_quota_full_rejects_until_release():
    quota = Quota(10)
    quota.acquire(BUSY, 5)
    quota.acquire(QUIET, 5)
    with pytest.raises(UnavailableError, match="busy"):
        quota.acquire(THIRD, 1)
    quota.release(BUSY, 1)
    quota.acquire(THIRD, 1)
    assert quota.used == 10


def test_quota_without_keys_is_whole():
    quota = Quota(10)
    quota.acquire(Client("proxy"), 10)
    assert quota.used == 10


def test_admit_lagging_loop_sheds_only_busy_key(monkeypatch):
    clock = SimpleNamespace(seconds=1.0)
    monkeypatch.setattr(admission, "monotonic", lambda: clock.seconds)

    async def block_loop():
        controller = AdmissionController()
        controller.admit(BUSY)
        clock.seconds += 2 * admission.MAX_LOOP_LAG_SECONDS
        controller.admit(QUIET)
        with pytest.raises(UnavailableError, match="busy"):
            controller.admit(BUSY)

    asyncio.run(block_loop())


def test_work_queue_backlog_of_one_key_does_not_delay_another():
    order = []

    async def run_job(queue, client):
        async with queue.acquire(client):
            order.append(client)
            await asyncio.sleep(0)

    async def run_all():
        queue = WorkQueue(concurrency=1, max_size=100)
        await asyncio.gather(*(run_job(queue, client) for client in [*[BUSY] * 20, QUIET]))

    asyncio.run(run_all())
    assert order.index(QUIET) == 1
