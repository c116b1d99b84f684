"""Write a stored prediction log: `PYTHONPATH=tests python tests/stored/make_log.py DIRECTORY`.

Never rewrite an existing one: later releases prove on it that they read what users logged. The
records are synthetic, the models are those of `format-2`, and both private keys are for tests only.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from barocard import Registry
from support.cli import run_cli
from support.prediction_log import name_outcomes, run_in_process

MODELS_DIRECTORY = Path(__file__).parent / "format-2"
PATIENT_IDS = ["patient-a", "patient-b", "patient-c", "patient-a", 7, None]


def send_requests(service, records):
    for name in ("mpap", "regscore"):
        outcomes = name_outcomes(service.predict(name, records), [31.5, 32.5, 33.5, 34.5, 35, 36])
        service.post_outcomes(name, outcomes[:5]).raise_for_status()
        service.post_outcomes(name, [outcomes[0] | {"measured": 41.5}]).raise_for_status()
    service.predict("mpap", records[:2], "?monitor=false").raise_for_status()
    upload = {"image": (MODELS_DIRECTORY / "cine.nii.gz").read_bytes()}
    fields = {"record": json.dumps(records[0])}
    service.post("/v1/models/plr/predict", data=fields, files=upload).raise_for_status()


def main(directory):
    directory.mkdir()
    recipients = [
        run_cli("log", "keygen", directory / f"test-only-{name}.txt").stdout.strip()
        for name in ("first", "second")
    ]
    table = pd.read_csv(MODELS_DIRECTORY / "records.csv").assign(id=PATIENT_IDS)
    settings = {"prediction_log": str(directory / "log"), "log_recipient": ",".join(recipients)}
    with tempfile.TemporaryDirectory() as parent:
        registry = Registry(shutil.copytree(MODELS_DIRECTORY / "registry", f"{parent}/registry"))
        registry.promote("mpap@2", "shadow")
        with run_in_process(registry, decoders=1, **settings) as service:
            send_requests(service, json.loads(table.to_json(orient="records")))

    options = ["--log", directory / "log", "--identity", directory / "test-only-first.txt"]
    for name in ("mpap", "regscore", "plr"):
        run_cli("log", "export", name, "--out", directory / f"{name}.csv", *options)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
