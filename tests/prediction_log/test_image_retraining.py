"""The manual's recipe for retraining an image model from an export, run as it is written."""

import json
import shutil

import pandas as pd
import pytest

from barocard import load
from support.docs import extract_examples, run_shell
from support.prediction_log import name_outcomes, run_in_process

pytestmark = pytest.mark.slow

MEASURED_COUNT = 56


def test_recipe_trains_on_archived_images_that_have_an_outcome(
    registry, stored, log, example, monkeypatch
):
    monkeypatch.chdir(log.directory)
    for variable, value in (log.variables | {"BAROCARD_REGISTRY": registry.location}).items():
        monkeypatch.setenv(variable, value)
    registry.promote(registry.publish(stored.load("plr"), "cine"))
    records = json.loads(pd.read_csv(example / "cohort.csv").to_json(orient="records"))

    with run_in_process(registry, log, decoders=1) as service:
        for index, record in enumerate(records):
            fields = {"record": json.dumps(record | {"id": record["patient"]})}
            files = {"image": (example / record["image"]).read_bytes()}
            response = service.post("/v1/models/cine/predict", data=fields, files=files)
            if index < MEASURED_COUNT:
                outcomes = name_outcomes(response, [record["mpap"]])
                service.post_outcomes("cine", outcomes).raise_for_status()
    archive = shutil.copytree(example, log.directory / "archive")
    (archive / records[0]["image"]).unlink()

    scripts = extract_examples("docs/prediction-log.md", "sh")
    run_shell(next(script for script in scripts if "--like cine" in script))

    provenance = load(log.directory / "retrained").provenance
    assert (provenance.rows, provenance.group) == (MEASURED_COUNT - 1, "id")
