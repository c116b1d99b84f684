"""A server that starts while its store is down."""

import pytest

from barocard import Registry
from support.cards import POSITIVE_RECORD
from support.server import run_server, sum_metric, wait_until

pytestmark = pytest.mark.slow


def post_record(client):
    return client.post("/v1/models/mpap/predict", json={"records": [POSITIVE_RECORD]})


def fill_cache(tmp_path, registry, **variables):
    with run_server(tmp_path, registry, **variables):
        wait_until(lambda: list((tmp_path / "cache").rglob("model.json")))
    (tmp_path / "log").unlink()


def test_server_starts_from_cache_then_follows_store(tmp_path, minio, mpap):
    registry = Registry(minio.url)
    registry.promote(registry.publish(mpap, "mpap"))
    variables = {"BAROCARD_REGISTRY_CACHE": str(tmp_path / "cache")}
    fill_cache(tmp_path, registry, **variables)
    minio.process.kill()

    with run_server(tmp_path, registry, **variables) as client:
        assert post_record(client).json()["predictions"][0]["estimate"] == 59.31
        assert sum_metric(client, "registry_cache_in_use") == 1

        minio.start()
        registry.promote(registry.publish(mpap.model_copy(update={"baseline": 2}), "mpap"))
        wait_until(lambda: post_record(client).json()["version"] == 2)
        wait_until(lambda: sum_metric(client, "registry_cache_in_use") == 0)


def test_server_with_expired_cache_says_store_is_unreachable(tmp_path, minio, mpap):
    registry = Registry(minio.url)
    registry.promote(registry.publish(mpap, "mpap"))
    variables = {
        "BAROCARD_REGISTRY_CACHE": str(tmp_path / "cache"),
        "BAROCARD_REGISTRY_CACHE_HOURS": "0.000001",
    }
    fill_cache(tmp_path, registry, **variables)
    minio.process.kill()

    with run_server(tmp_path, registry, **variables) as client:
        readiness = client.get("/readyz")
    assert readiness.status_code == 503
    assert "cannot be reached" in readiness.json()["detail"]
