"""Short forms of the soak benchmark's memory checks, on a real server."""

import json
import zipfile
from io import BytesIO

import psutil
import pytest
import yaml

from barocard_service.memory import compute_memory_budget
from barocard_service.settings import ServiceSettings
from support.cli import ROOT
from support.server import run_server, sum_metric, wait_until

pytestmark = pytest.mark.slow

MIB = 2**20
CINE = (ROOT / "tests/stored/format-1/cine.nii.gz").read_bytes()
MAX_GROWTH_MIB = 100


@pytest.fixture(scope="module")
def client(server_directory, stored):
    variables = {"BAROCARD_DECODERS": "1", "BAROCARD_CACHE_MB": "150"}
    with run_server(server_directory, stored, **variables) as client:
        yield client


@pytest.fixture(scope="module")
def post_upload(client, stored):
    record = json.dumps(dict.fromkeys(feature.name for feature in stored.load("plr").features))

    def post(*contents, name="plr"):
        files = [("image", content) for content in contents]
        return client.post(f"/v1/models/{name}/predict", data={"record": record}, files=files)

    post(CINE).raise_for_status()
    return post


@pytest.fixture
def measure_growth(client, post_upload):
    """Return a function that gives the growth of all the server's processes, in MiB."""

    def measure_memory():
        processes = psutil.Process(client.process.pid).children(recursive=True)
        return sum(process.memory_info().rss for process in processes) / MIB

    initial = measure_memory()
    return lambda: measure_memory() - initial


def test_rejected_bodies_are_freed(client, measure_growth):
    body = json.dumps({"records": [{"note": "x" * 12 * MIB}]})
    headers = {"content-type": "application/json"}
    for _ in range(30):
        assert (
            client.post("/v1/models/mpap/predict", content=body, headers=headers).status_code == 422
        )
    assert measure_growth() < MAX_GROWTH_MIB


def test_accepted_uploads_are_freed(post_upload, measure_growth):
    for _ in range(3):
        assert post_upload(CINE, b"notes" * 30 * MIB).status_code == 200
    wait_until(lambda: measure_growth() < MAX_GROWTH_MIB, timeout=30)


def test_expanded_zips_are_freed(post_upload, measure_growth):
    file = BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for index in range(2):
            archive.writestr(f"{index}.dcm", bytes(128) + b"DICM" + bytes(120 * MIB))
    assert post_upload(file.getvalue()).status_code == 422
    wait_until(lambda: measure_growth() < MAX_GROWTH_MIB, timeout=30)


def test_evicted_image_models_are_freed(client, stored, post_upload):
    model = stored.load("plr")
    versions = [
        stored.publish(model.model_copy(update={"notice": f"Copy {index}."}), "copies")
        for index in range(5)
    ]
    aliased_bytes = sum_metric(client, "model_memory_bytes")
    for version in versions * 2:
        post_upload(CINE, name=version).raise_for_status()
    assert 0 < sum_metric(client, "model_memory_bytes") - aliased_bytes <= 150 * MIB


def test_manifest_memory_limit_covers_budget():
    deployment = yaml.safe_load((ROOT / "k8s/base/deployment.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    settings = ServiceSettings(decoders=variables["BAROCARD_DECODERS"])
    limit_gib = int(container["resources"]["limits"]["memory"].removesuffix("Gi"))
    assert limit_gib - 1 < compute_memory_budget(settings) / 2**30 <= limit_gib
