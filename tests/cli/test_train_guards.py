"""The command line's guards against repeated patients and leaks."""

import numpy as np
import pytest

import barocard
from support.cards import make_synthetic_clinic
from support.cli import run_cli

pytestmark = pytest.mark.slow


def test_train_leak_stops_and_writes_nothing(cases_directory, tmp_path):
    arguments = ["--target", "death", "--method", "ics", "--out", tmp_path / "card"]
    result = run_cli("train", cases_directory / "flchain_leak.csv", *arguments, status=2)
    assert "chapter alone predicts death with an AUC of 1.000" in result.stderr
    assert not (tmp_path / "card").exists()


@pytest.mark.parametrize(("options", "expected_group"), [([], "mrn"), (["--no-group"], None)])
def test_train_required_leak_trains_with_detected_group(tmp_path, options, expected_group):
    X, y = make_synthetic_clinic()
    path = tmp_path / "table.csv"
    X.assign(mrn=np.arange(len(y)) // 3, billed=2 * y, y=y).to_csv(path, index=False)

    run_cli("train", path, "--target", "y", "--require", "billed", "--out", tmp_path, *options)

    assert barocard.load(tmp_path).provenance.group == expected_group
