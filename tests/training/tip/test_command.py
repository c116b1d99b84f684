"""`barocard train --image`, with the sizes for a CPU, on the synthetic cohort."""

import json
import os
import sys

import pytest

from barocard import load
from support.cli import BIN, run_cli, run_process
from support.server import find_free_port, wait_until

pytestmark = pytest.mark.slow


def build_arguments(example, output_directory, epochs, size="small"):
    columns = ["--target", "mpap", "--group", "patient", "--image", "image"]
    review_path = output_directory.with_name("review.html")
    options = ["--epochs", epochs, "--review", review_path, "--out", output_directory]
    return ["train", example / "cohort.csv", *columns, "--size", size, *options]


@pytest.fixture(scope="module")
def uninterrupted_model(example, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted") / "model"
    run_cli(*build_arguments(example, directory, 4))
    return load(directory)


@pytest.fixture(scope="module")
def resumed_run(example, tmp_path_factory):
    """Kill a training during fine-tuning and rerun it. Return its directory and its stderr."""
    directory = tmp_path_factory.mktemp("resumed") / "model"
    arguments = build_arguments(example, directory, 4)
    with run_process(directory.with_name("log"), BIN / "barocard", *arguments) as process:
        wait_until(lambda: list(directory.glob(".checkpoints/fine-tuning*")), 300)
        process.kill()
    return directory, run_cli(*arguments).stderr


@pytest.fixture(scope="module")
def torchrun_directory(example, tmp_path_factory):
    directory = tmp_path_factory.mktemp("torchrun") / "model"
    log_path = directory.with_name("log")
    address = ["--master-addr", "127.0.0.1", "--master-port", find_free_port()]
    launcher = [BIN / "torchrun", "--nproc-per-node", 2, *address, "--module", "barocard"]
    arguments = [*build_arguments(example, directory, 1, "compact"), "--method", "prs"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    with run_process(log_path, *launcher, *arguments, env=environment) as process:
        assert process.wait(600) == 0, log_path.read_text()
    return directory


def test_train_after_kill_reports_resuming(resumed_run):
    _, stderr = resumed_run
    assert "fine-tuning of member 1 resumes after epoch" in stderr


def test_train_reports_no_leaked_objects_at_exit(resumed_run):
    _, stderr = resumed_run
    assert "leaked" not in stderr


def test_train_after_kill_equals_uninterrupted_model(resumed_run, uninterrupted_model):
    directory, _ = resumed_run
    assert load(directory) == uninterrupted_model


def test_train_removes_checkpoints(resumed_run):
    directory, _ = resumed_run
    file_names = sorted(path.name for path in directory.iterdir())
    assert file_names == ["model.json", "model.onnx", "schema.json"]


def test_train_writes_review_page(resumed_run):
    directory, _ = resumed_run
    assert "A sample of the others (50)" in directory.with_name("review.html").read_text()


def test_exported_network_contains_no_local_path(uninterrupted_model):
    assert os.fsencode(sys.prefix) not in uninterrupted_model.serialize_files()["model.onnx"]


def test_torchrun_records_process_count(torchrun_directory):
    assert load(torchrun_directory).provenance.chosen["processes"] == 2


def test_torchrun_model_can_be_evaluated(torchrun_directory, example):
    process = run_cli("evaluate", torchrun_directory, example / "cohort.csv", "--json")
    evaluation = json.loads(process.stdout)
    assert evaluation["synthetic"] is True
    assert evaluation["groups"] == 60
