"""The compact network's speed on a CPU, beside plain PyTorch with the same weights and threads."""

import os
from functools import partial
from statistics import median
from timeit import repeat

import torch
from torch.utils.flop_counter import FlopCounterMode

from barocard_scoring.utils.onnx_runtime import OnnxSession
from barocard_training.tip.config import TipConfig
from barocard_training.tip.dataset import augment_images
from barocard_training.tip.export import export_network
from barocard_training.tip.member import FINE_TUNING
from barocard_training.tip.network import FusionNetwork
from barocard_training.tip.train import TipTrainer
from barocard_training.tip.trainer import StageTrainer
from common import print_header, print_row, run_studies
from images import make_synthetic_cohort


class Workload:
    """Synthetic training data, and untrained networks of one size for it."""

    def __init__(self, data, size, **settings):
        cohort = data.build_cohort(data.features, data.table["mpap"])
        config = TipConfig(image="image", **settings)
        self.trainer = TipTrainer(cohort, data.images, data.preprocessing, config, size)
        self.member = self.trainer.members[0]
        self.inputs = self.member.build_encoder_inputs()
        self.train_data = self.member.build_tensors(self.inputs, self.member.split.train_mask)

    def build_network(self):
        head = self.member.build_head(self.inputs)
        return FusionNetwork(self.member.build_encoder(), head, self.member.scale)

    def time_epoch(self, repeat_count=3):
        """Time an epoch of barocard's fine-tuning, with its weight averaging."""
        context = self.trainer.run.context
        stage = self.member.build_stage(FINE_TUNING, 100, 1e-4)
        stage = stage._replace(validation_data=self.train_data)
        with context.deterministic_mode():
            stage_trainer = StageTrainer(self.build_network(), self.train_data, stage, context)
            return measure_seconds(stage_trainer.train_epoch, repeat_count)

    def build_plain_epoch(self):
        """Return a tutorial's epoch: fp32, the default memory format and the default AdamW."""
        architecture, device = self.trainer.run.architecture, self.trainer.run.context.device
        network = self.build_network().to(device)
        optimizer = torch.optim.AdamW(network.parameters())
        row_count = self.train_data.row_count
        batch_size = min(architecture.batch_size, row_count)

        def train_epoch():
            for rows in torch.randperm(row_count // batch_size * batch_size).split(batch_size):
                batch = self.train_data.select_rows(rows).to(device)
                images = augment_images(batch.image, architecture.image_size, allow_flip=False)
                loss = network(batch._replace(image=images.contiguous()))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            return loss.item()

        return train_epoch


def measure_seconds(function, repeat_count):
    """Return the median duration of a call, after one call to warm up."""
    function()
    return median(repeat(function, repeat=repeat_count, number=1))


def format_comparison(seconds, baseline_seconds):
    """Return both durations in milliseconds, and the speed-up."""
    speedup = baseline_seconds / seconds
    return f"{1000 * seconds:.5g}", f"{1000 * baseline_seconds:.5g}", f"{speedup:.1f}×"


def estimate_flops_bound(function):
    """Return the milliseconds of its multiplications alone, at a large fp32 product's rate."""
    with FlopCounterMode(display=False) as counter:
        function()
    matrix = torch.randn(2048, 2048)
    flops_per_second = 2 * len(matrix) ** 3 / measure_seconds(lambda: matrix @ matrix, 5)
    return f"{1000 * counter.get_total_flops() / flops_per_second:.5g}"


def training():
    """An epoch of fine-tuning."""
    workload = Workload(make_synthetic_cohort(400), "compact")
    print_header("Rows", "Threads", "barocard, ms", "Plain PyTorch, ms", "Ratio", "CPU floor, ms")
    for thread_count in (2, 1):
        torch.set_num_threads(thread_count)
        plain_epoch = workload.build_plain_epoch()
        cells = format_comparison(workload.time_epoch(), measure_seconds(plain_epoch, 3))
        row_count = workload.train_data.row_count
        print_row(row_count, thread_count, *cells, estimate_flops_bound(plain_epoch))


def inference():
    """One call of the exported network."""
    workload = Workload(make_synthetic_cohort(60), "compact")
    wrapper, _ = workload.trainer.wrap_networks([workload.build_network()])
    network = export_network(wrapper, workload.train_data.select_rows(slice(16)))

    print_header("Batch", "Threads", "barocard, ms", "Eager PyTorch, ms", "Ratio", "CPU floor, ms")
    for thread_count, batch_size in ((1, 1), (1, 16), (2, 1), (2, 16)):
        torch.set_num_threads(thread_count)
        os.environ["BAROCARD_THREADS"] = str(thread_count)
        tensors = workload.train_data.select_rows(slice(batch_size)).network_inputs
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        run_onnx = partial(OnnxSession(network).run, arrays)
        run_eager = partial(wrapper, **tensors)
        with torch.inference_mode():
            cells = format_comparison(measure_seconds(run_onnx, 40), measure_seconds(run_eager, 40))
        print_row(batch_size, thread_count, *cells, estimate_flops_bound(run_eager))


if __name__ == "__main__":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # gpu.py measures the GPU
    run_studies(training, inference)
