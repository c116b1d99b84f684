"""Check and time each network size on a GPU, with synthetic data. It takes no argument.

Without a GPU it runs a shortened form on the CPU. Serving on CUDA needs onnxruntime-gpu: without
it, those cells say "not run". The exit status is 1 if any device's predictions differ.
"""

import os
import sys
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from time import perf_counter
from unittest.mock import patch

import numpy as np
import torch

from barocard import BarocardError
from barocard_scoring.images.file_loading import ImageFile
from barocard_scoring.images.preprocessing import preprocess_image
from barocard_scoring.predictions.inference import infer
from barocard_scoring.utils.onnx_runtime import verify_device
from barocard_training.tip.config import ARCHITECTURES
from common import print_header, print_row
from images import make_synthetic_cohort
from networks import Workload, format_comparison, measure_seconds

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
PATIENT_COUNT = 1000 if HAS_GPU else 20
EPOCHS = 5 if HAS_GPU else 1
EPOCH_REPEATS = 5 if HAS_GPU else 1
CALL_REPEATS = 50 if HAS_GPU else 3
NOT_RUN = "not run"


class Experiment:
    """A briefly trained model of one size, loaded on each device that ONNX Runtime can use."""

    def __init__(self, data, size, serving_devices):
        self.size = size
        self.workload = Workload(data, size, epochs=EPOCHS)
        trainer = self.workload.trainer

        start_time = perf_counter()
        with trainer.run.context.deterministic_mode():
            members = [member.fit() for member in trainer.members]
            model = trainer.export_model(members)
        self.training_seconds = perf_counter() - start_time

        self.models = {device: load_on_device(model, device) for device in serving_devices}
        wrapper, _ = trainer.wrap_networks([member.network for member in members])
        self.eager_network = deepcopy(wrapper).to(DEVICE)
        fitted = members[0]
        self.batch = fitted.validation_data.select_rows(
            torch.arange(16) % len(fitted.validation_data.y)
        )
        self.values = trainer.cohort.get_feature_values(model.features)[:, :1]
        self.files = [ImageFile("cine", (data.directory / data.table["image"][0]).read_bytes())]

    def run_eager(self, batch_size):
        """Go from host arrays to host arrays, as a session does."""
        inputs = self.batch.select_rows(slice(batch_size)).to(DEVICE).network_inputs
        with torch.inference_mode():
            return [output.cpu().numpy() for output in self.eager_network(**inputs)]

    def run_session(self, device, batch_size):
        inputs = self.batch.select_rows(slice(batch_size)).network_inputs
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        return self.models[device].session.run(arrays)

    def run_request(self, device):
        """Do all that the service does between parsing a request and encoding its response."""
        model = self.models[device]
        image = preprocess_image(self.files, model.preprocessing)
        return infer(model, self.values, [image]).to_records()

    def compute_difference(self, outputs):
        """Return the largest difference of a baseline or weight from ONNX Runtime's on the CPU."""
        baseline, weights, _ = outputs
        expected_baseline, expected_weights, _ = self.run_session("cpu", len(baseline))
        return np.abs(np.append(baseline - expected_baseline, weights - expected_weights)).max()


@contextmanager
def use_device(device):
    with patch.dict(os.environ, BAROCARD_DEVICE=device):
        yield


def load_on_device(model, device):
    loaded_model = model.model_copy()
    with use_device(device):
        loaded_model.warm_up()
    return loaded_model


def find_serving_devices():
    try:
        with use_device("cuda"):
            verify_device()
    except BarocardError as error:
        print(f"Serving on CUDA is not run: {error}")
        return ["cpu"]
    return ["cpu", "cuda"]


def report_agreement(experiments):
    """Return whether every difference is within the tolerance of the export."""
    print_header(
        "Size", "Training, s", "Validation MAE", f"torch on {DEVICE}", "ONNX Runtime on cuda"
    )
    is_within_tolerance = []
    for experiment in experiments:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            differences = [experiment.compute_difference(experiment.run_eager(16))]
        if "cuda" in experiment.models:
            outputs = [experiment.run_session("cuda", batch_size) for batch_size in (1, 3, 16)]
            differences.append(np.max([experiment.compute_difference(part) for part in outputs]))

        tolerance = experiment.eager_network.tolerance
        is_within_tolerance += [difference <= tolerance for difference in differences]
        mae = experiment.models["cpu"].provenance.metrics["mae"]
        cells = [*(f"{difference:.1e}" for difference in differences), NOT_RUN][:2]
        print_row(experiment.size, f"{experiment.training_seconds:.0f}", mae, *cells)
    return all(is_within_tolerance)


def report_training(experiments):
    print_header("Size", "Rows", "barocard, ms", "Plain fp32 loop, ms", "Ratio")
    for experiment in experiments:
        workload = experiment.workload
        seconds = workload.time_epoch(EPOCH_REPEATS)
        plain_seconds = measure_seconds(workload.build_plain_epoch(), EPOCH_REPEATS)
        cells = format_comparison(seconds, plain_seconds)
        print_row(experiment.size, workload.train_data.row_count, *cells)


def report_inference(experiments):
    print_header("Size", "Batch", "barocard, ms", "Eager PyTorch, ms", "Ratio")
    for experiment in experiments:
        for batch_size in (1, 16):
            eager_seconds = measure_seconds(partial(experiment.run_eager, batch_size), CALL_REPEATS)
            cells = NOT_RUN, f"{1000 * eager_seconds:.4g}", ""
            if DEVICE.type in experiment.models:
                run_session = partial(experiment.run_session, DEVICE.type, batch_size)
                cells = format_comparison(measure_seconds(run_session, CALL_REPEATS), eager_seconds)
            print_row(experiment.size, batch_size, *cells)


def report_requests(experiments):
    print_header("Size", "cuda, ms", "cpu, ms", "Ratio")
    for experiment in experiments:
        seconds = {
            device: measure_seconds(partial(experiment.run_request, device), CALL_REPEATS)
            for device in experiment.models
        }
        cells = NOT_RUN, f"{1000 * seconds['cpu']:.4g}", ""
        if "cuda" in seconds:
            cells = format_comparison(seconds["cuda"], seconds["cpu"])
        print_row(experiment.size, *cells)


def main():
    device_name = torch.cuda.get_device_name() if HAS_GPU else "no GPU, so a shortened run"
    print(f"torch {torch.__version__}, {device_name}")
    serving_devices = find_serving_devices()
    data = make_synthetic_cohort(PATIENT_COUNT)
    experiments = [Experiment(data, size, serving_devices) for size in ARCHITECTURES]

    print("\nThe largest difference from ONNX Runtime on the CPU, in mmHg\n")
    devices_agree = report_agreement(experiments)
    print(f"\nAn epoch of fine-tuning on {DEVICE}\n")
    report_training(experiments)
    print(f"\nInference on {DEVICE}\n")
    report_inference(experiments)
    print("\nA whole request, without HTTP\n")
    report_requests(experiments)
    if not devices_agree:
        sys.exit("the devices' predictions differ")


if __name__ == "__main__":
    main()
