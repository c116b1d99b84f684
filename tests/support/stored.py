"""The stored models of format 1, with the records and the cine that they were scored on."""

import json
import shutil

import pandas as pd

from barocard import Registry
from support.cli import ROOT

STORED = ROOT / "tests/stored/format-1"
RECORDS = json.loads(pd.read_csv(STORED / "records.csv").to_json(orient="records"))
CINE = (STORED / "cine.nii.gz").read_bytes()


def copy_stored_registry(directory):
    """Copy the registry, which has a model of each kind in production, into `directory`."""
    return Registry(shutil.copytree(STORED / "registry", directory / "registry"))
