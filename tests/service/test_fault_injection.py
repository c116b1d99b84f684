"""Faults that only a test inside the server's process can cause."""

import asyncio
import gc
import json
import signal
import subprocess
import sys
import threading
import tracemalloc

import psutil
import pytest

from barocard import Card
from barocard_registry.reference import Reference
from barocard_scoring.errors import ImageError
from barocard_service.api import json_parsing
from barocard_service.asgi import request
from barocard_service.asgi.api_keys import Client
from barocard_service.asgi.request import BodyLimits, Request
from barocard_service.errors import UnavailableError
from barocard_service.inference import decoder_pool, model_cache
from barocard_service.inference.batching import Batcher
from barocard_service.inference.decoder_pool import DecoderPool
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.poller import RegistryPoller
from barocard_service.inference.predictor import CardPredictor
from barocard_service.monitoring import audit_log, metrics
from barocard_service.monitoring.audit_log import AuditLogger
from support import decoder_jobs
from support.cards import POSITIVE_RECORD
from support.server import wait_until

CLIENT = Client("proxy")


def gather(make_awaitables):
    """Run awaitables concurrently, and return each one's result or exception."""

    async def run_all():
        return await asyncio.gather(*make_awaitables(), return_exceptions=True)

    return asyncio.run(run_all())


def make_model_cache(registry, max_bytes, loaded_numbers):
    def make_predictor(version, model):
        loaded_numbers.append(version.number)
        return CardPredictor(version, model)

    return ModelCache(RegistryPoller(registry, make_predictor), max_bytes)


def count_dropped_audit_lines():
    return next(iter(metrics.AUDIT_DROPPED.collect())).samples[0].value


def test_predict_crash_leaks_no_value(post_in_process, monkeypatch, caplog):
    def crash(_, values, *arguments):
        raise ZeroDivisionError(f"while scoring {values.tolist()}")

    monkeypatch.setattr(Card, "compute_outputs", crash)
    response = post_in_process(json={"records": [POSITIVE_RECORD | {"vmi": 1.73173}]})
    assert response.status_code == 500
    assert response.headers["content-type"] == "application/problem+json"
    assert "ZeroDivisionError at test_fault_injection.py" in caplog.text
    assert "73173" not in response.text + caplog.text


def test_read_body_stalled_client_gets_408(post_in_process, monkeypatch):
    async def stall():
        yield b'{"records": ['
        await asyncio.sleep(60)

    monkeypatch.setattr(request, "STALL_TIMEOUT_SECONDS", 0.05)
    assert post_in_process(content=stall()).status_code == 408


def test_read_body_trickling_client_gets_408(post_in_process, monkeypatch):
    async def trickle():
        while True:
            yield b" "
            await asyncio.sleep(0.01)

    monkeypatch.setattr(json_parsing, "JSON_LIMITS", BodyLimits(1000, timeout_seconds=0.1))
    assert post_in_process(content=trickle()).status_code == 408


@pytest.mark.parametrize("record", [POSITIVE_RECORD, {}, 1], ids=["valid", "absent", "no_object"])
def test_predict_frees_body_without_garbage_collection(post_in_process, record):
    body = json.dumps({"records": [record], "padding": "x" * 2**23}).encode()
    post_in_process(content=body)
    gc.disable()
    tracemalloc.start()
    try:
        post_in_process(content=body)
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < 2**20


def test_model_cache_over_budget_evicts_least_recently_used(mpap_registry, mpap):
    for baseline in range(2, 12):
        mpap_registry.publish(mpap.model_copy(update={"baseline": baseline}), "mpap")
    loaded_numbers = []
    cache = make_model_cache(mpap_registry, 4 * 2**20, loaded_numbers)

    for other_number in range(3, 12):
        for number in (2, other_number):
            predictor = asyncio.run(cache.get_or_load(Reference("mpap", number), CLIENT))
            assert predictor.model.baseline == number

    assert loaded_numbers == list(range(1, 12))
    live_numbers = [predictor.version.number for predictor in cache.poller.live_predictors]
    assert sorted(live_numbers) == [1, 2, 10, 11]


def test_model_cache_full_queue_rejects_load(mpap_registry, monkeypatch):
    monkeypatch.setattr(model_cache, "MAX_QUEUE_SIZE", 2)
    cache = make_model_cache(mpap_registry, 2**22, [])
    has_queued, sync_model = threading.Event(), cache.poller.sync_model
    monkeypatch.setattr(
        cache.poller, "sync_model", lambda name: has_queued.wait(30) and sync_model(name)
    )

    async def finish_queueing():  # a load that ended at once would leave the queue empty
        has_queued.set()

    *admitted, rejected, _ = gather(
        lambda: [
            *(cache.get_or_load(Reference("mpap", 1), CLIENT) for _ in range(3)),
            finish_queueing(),
        ]
    )
    assert list(map(type, admitted)) == [CardPredictor, CardPredictor]
    assert rejected.cause == "overloaded"


def test_batcher_failed_batch_is_retried_by_item():
    batch_sizes = []

    async def invert(numbers):
        batch_sizes.append(len(numbers))
        return [1 / number for number in numbers]

    batcher = Batcher(3)
    results = gather(lambda: [batcher.submit(invert, number) for number in [1, 0, 2, 4, 5]])
    assert isinstance(results.pop(1), ZeroDivisionError)
    assert results == [1, 0.5, 0.25, 0.2]
    assert batch_sizes == [3, 1, 1, 1, 2]


def test_decoder_pool_crashing_job_fails_alone():
    pool = DecoderPool(2)
    functions = [b"".join, decoder_jobs.crash, b"-".join]
    results = gather(lambda: [pool.run(CLIENT, function, b"abc") for function in functions])
    assert isinstance(results.pop(1), ImageError)
    assert results == [b"abc", b"abc"]


def test_decoder_pool_endless_job_times_out(monkeypatch):
    monkeypatch.setattr(decoder_pool, "CPU_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(ImageError, match=r"takes over 0\.1 seconds"):
        asyncio.run(DecoderPool(1).run(CLIENT, decoder_jobs.loop_forever, b""))


def test_decoder_pool_job_over_memory_limit_fails_alone():
    pool = DecoderPool(1)
    payload = bytes(3 * decoder_pool.CHUNK_BYTES)  # the failed job leaves it unread
    functions = [decoder_jobs.allocate_gibibyte, b"".join]
    error, result = gather(lambda: [pool.run(CLIENT, function, payload) for function in functions])
    assert "needs over 768 MiB" in str(error)
    assert result == payload


def test_decoder_pool_killed_idle_process_is_replaced():
    async def kill_and_run():
        pool = DecoderPool(1)
        process = psutil.Process(await pool.run(CLIENT, decoder_jobs.get_process_id, b""))
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1)
        return await pool.run(CLIENT, b"".join, b"abc")

    assert asyncio.run(kill_and_run()) == b"abc"


def test_decoder_pool_full_queue_rejects_job(monkeypatch):
    monkeypatch.setattr(decoder_pool, "MAX_QUEUE_SIZE", 2)
    pool = DecoderPool(1)
    *admitted, rejected = gather(lambda: [pool.run(CLIENT, list, b"") for _ in range(3)])
    assert admitted == [[], []]
    assert isinstance(rejected, UnavailableError)
    assert rejected.cause == "overloaded"


def test_audit_logger_full_queue_drops_and_counts_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(audit_log, "MAX_QUEUE_SIZE", 3)
    monkeypatch.setattr(audit_log, "FLUSH_INTERVAL_SECONDS", 3600)
    dropped_before = count_dropped_audit_lines()
    with (tmp_path / "audit").open("wb") as file:
        logger = AuditLogger(file.fileno())
        for _ in range(5):
            logger.record(Request("1", {"headers": []}, None, None), 200, 0, "")
        logger.close()
    assert len((tmp_path / "audit").read_text().splitlines()) == 3
    assert count_dropped_audit_lines() - dropped_before == 2


def test_service_imports_no_training_library():
    script = "import sys, barocard.cli, barocard_service.bento_service; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "barocard_scoring.models.card" in modules
    assert not {"sklearn", "numba", "torch", "pandas", "pyarrow"} & set(modules)
