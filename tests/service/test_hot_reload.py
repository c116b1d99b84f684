"""Promotions, corruption and outages under load, with two workers."""

import json
import shutil
import signal

import pandas as pd
import pytest

from barocard import Registry
from barocard_registry.object_store import ObjectStore
from support.cards import POSITIVE_RECORD
from support.server import generate_load, run_server, sum_metric, wait_until
from support.stored import CINE, STORED

pytestmark = pytest.mark.slow

TABLE = pd.read_csv(STORED / "records.csv")[:1].assign(image=str(STORED / "cine.nii.gz"))
UPLOAD = {
    "data": {"record": json.dumps(json.loads(TABLE.to_json(orient="records"))[0])},
    "files": {"image": CINE},
}


def post_card(client):
    return client.post("/v1/models/card/predict", json={"records": [POSITIVE_RECORD]})


def post_image(client):
    return client.post("/v1/models/network/predict", **UPLOAD)


@pytest.fixture
def registry(location, mpap, stored):
    registry = Registry(location)
    for model in (
        mpap,
        mpap.model_copy(update={"baseline": 2}),
        mpap.model_copy(update={"baseline": 3}),
    ):
        registry.publish(model, "card")
    for name in ("plr", "prs", "plain"):
        registry.publish(stored.load(name), "network")
    for name in ("card", "network"):
        registry.promote(f"{name}@1")
    return registry


def verify_responses(responses, registry):
    """Check each response against the version that it names, and return those versions."""
    assert {response.status_code for response in responses} == {200}
    results = {
        (body["model"], body["version"], body["predictions"][0]["estimate"])
        for body in (response.json() for response in responses)
    }
    for name, version, estimate in results:
        table = TABLE if name == "network" else pd.DataFrame([POSITIVE_RECORD])
        assert registry.load(f"{name}@{version}").predict(table).estimate[0] == estimate
    return {result[:2] for result in results}


def wait_for_production_versions(responses, registry):
    """Wait until each model's production version has served one more request."""
    start = len(responses)
    expected = {(name, registry.resolve(name).number) for name in ("card", "network")}

    def get_response_versions():
        bodies = [response.raise_for_status().json() for response in responses[start:]]
        return {(body["model"], body["version"]) for body in bodies}

    wait_until(lambda: get_response_versions() >= expected)


def test_promotions_and_rollbacks_under_load_fail_no_request(tmp_path, registry):
    with (
        run_server(tmp_path, registry, workers=2, BAROCARD_POLL_SECONDS="0.05") as client,
        generate_load(client, post_card, post_card, post_image, post_image) as responses,
    ):
        for step in range(24):
            for name in ("card", "network"):
                if step % 4 < 2:
                    registry.promote(f"{name}@{2 + step % 4}", force=True, reason="a drill")
                else:
                    registry.rollback(name)
            wait_for_production_versions(responses, registry)
    assert len(verify_responses(responses, registry)) == 6


def test_corrupt_version_leaves_previous_one_serving(tmp_path, registry):
    second = registry.resolve("card@2")
    key = f"models/card/files/{second.files['model.json']}/model.json"
    model = registry.load(second)
    with run_server(tmp_path, registry) as client, generate_load(client, post_card) as responses:
        ObjectStore(registry.location).write(key, b"{}")
        registry.load = lambda version: (
            model
        )  # as if it was corrupted just after the promotion checks
        registry.promote(second)
        del registry.load
        wait_until(lambda: sum_metric(client, "model_stale", model="card") == 1)
        assert sum_metric(client, "registry_errors_total", cause="damaged") > 0
    assert verify_responses(responses, registry) == {("card", 1)}
    with run_server(tmp_path, registry) as client:
        assert post_card(client).json()["version"] == 1
        registry.publish(model, "card")
        wait_until(lambda: post_card(client).json()["version"] == 2)
        wait_until(lambda: sum_metric(client, "model_stale") == 0)


def test_store_outage_under_load_fails_no_request(tmp_path, registry, request):
    with (
        run_server(tmp_path, registry, workers=2) as client,
        generate_load(client, post_card, post_image) as responses,
    ):
        if registry.is_remote:
            minio = request.getfixturevalue("minio")
            minio.process.send_signal(signal.SIGSTOP)  # first it hangs, then it is gone
            response_count = len(responses)
            wait_until(lambda: len(responses) > response_count + 200)
            minio.process.kill()
        else:
            (tmp_path / "registry").rename(tmp_path / "away")
        wait_until(lambda: sum_metric(client, "registry_up") == 0)
        assert client.get("/readyz").is_success
        assert client.get("/v1/models/card@3").status_code == 503
        minio.start() if registry.is_remote else (tmp_path / "away").rename(tmp_path / "registry")
        registry.promote("card@2")
        wait_until(lambda: any(response.json()["version"] == 2 for response in responses[-20:]))
        wait_until(lambda: sum_metric(client, "registry_up") == 1)
    assert verify_responses(responses, registry) == {("card", 1), ("card", 2), ("network", 1)}


def test_restored_backup_takes_effect_only_after_recovery(tmp_path, mpap):
    def promote(baseline):
        registry.promote(registry.publish(mpap.model_copy(update={"baseline": baseline}), "card"))

    def get_baseline():
        return post_card(client).json()["predictions"][0]["baseline"]

    registry, directory = Registry(tmp_path / "registry"), tmp_path / "registry/models/card"
    promote(1)
    shutil.copytree(directory, tmp_path / "backup")
    promote(2)
    with run_server(tmp_path, registry, BAROCARD_POLL_SECONDS="1") as client:
        assert get_baseline() == 2
        shutil.rmtree(directory)
        (tmp_path / "backup").rename(directory)
        wait_until(lambda: sum_metric(client, "model_stale") == 1)
        assert get_baseline() == 2

        registry.recover("card", reason="restored a backup")
        wait_until(lambda: get_baseline() == 1)
        promote(3)
        wait_until(lambda: get_baseline() == 3)
        shutil.rmtree(directory)
        wait_until(lambda: sum_metric(client, "model_stale") == 1)
        assert get_baseline() == 3
