"""The loop of one training stage, with weight averaging, early stopping and checkpoints."""

from collections.abc import Callable
from copy import deepcopy
from math import cos, pi
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from barocard_scoring.errors import ModelError
from barocard_scoring.utils.atomic_io import open_atomic
from barocard_scoring.utils.progress import track_progress
from barocard_training.data.diagnostics import warn_training
from barocard_training.tip.dataset import TensorBatch
from barocard_training.tip.distributed import DistributedContext

MAX_EPOCHS_WITHOUT_IMPROVEMENT = 10
WARMUP_FRACTION = 0.05
AVERAGING_EPOCHS = 2
MAX_CHECKPOINT_TIME_FRACTION = 0.05


class StageConfig(NamedTuple):
    """The settings of one training stage."""

    name: str
    epochs: int
    batch_size: int
    """For each process."""
    learning_rate: float
    seed: int
    augment: Callable[[Tensor], Tensor]
    compute_errors: Callable[[Tensor, Tensor], Tensor]
    """From totals and targets, the errors whose validation mean selects the best epoch."""
    checkpoint_path: Path | None = None
    validation_data: TensorBatch | None = None
    """If set, the stage stops early, and keeps the best averaged weights instead of the last."""


class _LossModule(nn.Module):
    """Augment a batch, and compute its loss in mixed precision."""

    def __init__(self, module: nn.Module, stage: StageConfig, context: DistributedContext) -> None:
        super().__init__()
        self.module = module
        self.augment = stage.augment
        self.autocast = context.autocast

    def forward(self, batch: TensorBatch) -> Tensor:
        batch = batch._replace(image=self.augment(batch.image))
        with self.autocast():
            loss: Tensor = self.module(batch)
        return loss


class StageTrainer:
    """Train `module`, which maps a `TensorBatch` to its loss, in place.

    With validation data, the module also needs `Network`'s method `compute_totals`.
    """

    def __init__(
        self, module: nn.Module, data: TensorBatch, stage: StageConfig, context: DistributedContext
    ) -> None:
        self.module = module.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.data = context.move_if_fits(data)
        self.stage = stage
        self.context = context
        self.steps_per_epoch = max(1, data.row_count // (stage.batch_size * context.world_size))

        self.optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.01, fused=True)
        self.averaged_module = deepcopy(module).eval()
        self.best_module = deepcopy(self.averaged_module)
        self.losses: list[float] = []
        self.validation_totals = torch.empty(0)
        """Of the averaged weights: (epochs, validation rows)."""
        self._loss_module = context.wrap_module(_LossModule(module, stage, context).train())

    @property
    def validation_errors(self) -> list[float]:
        """The mean validation error after each epoch."""
        data = self.stage.validation_data
        if data is None or not len(self.validation_totals):
            return []
        return self.stage.compute_errors(self.validation_totals, data.y.cpu()).mean(dim=1).tolist()

    def run(self) -> None:
        """Train the remaining epochs, and leave the final weights in the module."""
        self._load_checkpoint()
        progress = track_progress(range(len(self.losses), self.stage.epochs), self.stage.name)
        next_checkpoint_time = 0.0
        for _ in progress:
            if self._should_stop_early():
                break
            self.train_epoch()
            if self.stage.validation_data:
                self._validate_epoch(self.stage.validation_data)
                error = self.validation_errors[-1]
                progress.set_postfix_str(f"validation error {error:.3f}", refresh=False)

            is_last_epoch = self._should_stop_early() or len(self.losses) == self.stage.epochs
            if is_last_epoch or monotonic() > next_checkpoint_time:
                start_time = monotonic()
                self._save_checkpoint()
                duration = monotonic() - start_time
                next_checkpoint_time = start_time + duration / MAX_CHECKPOINT_TIME_FRACTION

        final_module = self.best_module if self.stage.validation_data else self.module
        final_state = final_module.state_dict()
        self.module.load_state_dict(
            {name: self.context.broadcast_tensor(tensor) for name, tensor in final_state.items()}
        )

    def train_epoch(self) -> None:
        """Train one epoch. It is seeded by its index, so resuming does not change the result."""
        epoch = len(self.losses)
        seed_generator = np.random.default_rng([self.stage.seed, epoch, self.context.rank])
        torch.manual_seed(int(seed_generator.integers(2**62)))

        averaged_tensors = _get_float_tensors(self.averaged_module)
        current_tensors = _get_float_tensors(self.module)
        total_loss = torch.zeros((), device=self.context.device)
        first_step = epoch * self.steps_per_epoch + 1
        for step, rows in enumerate(self._sample_batches(epoch), first_step):
            self.optimizer.param_groups[0]["lr"] = self._get_learning_rate(step)
            total_loss += self._compute_gradients(self.data.select_rows(rows))
            self.optimizer.step()
            if self.stage.validation_data:
                torch._foreach_lerp_(averaged_tensors, current_tensors, self._get_update_rate(step))

        if not total_loss.isfinite():
            raise ModelError(f"{self.stage.name} diverged: check the table for extreme values")
        self.losses.append(float(total_loss) / self.steps_per_epoch)

    def _compute_gradients(self, batch: TensorBatch) -> Tensor:
        """Overwrite the parameters' gradients with those of `batch`, and return its loss."""
        self.optimizer.zero_grad()
        loss: Tensor = self._loss_module(batch.to(self.context.device))
        loss.backward()
        return loss.detach()

    def _sample_batches(self, epoch: int) -> Tensor:
        """Return this process's row indices (steps, batch size).

        All batches have one size, so that cuDNN and oneDNN reuse their convolution plans.
        """
        row_count = self.data.row_count
        permutation = np.random.default_rng([self.stage.seed, epoch]).permutation(row_count)
        batch_size = min(self.stage.batch_size, row_count)
        rows = np.resize(permutation, (self.steps_per_epoch, self.context.world_size, batch_size))
        return torch.from_numpy(rows[:, self.context.rank]).to(self.data.y.device)

    def _get_learning_rate(self, step: int) -> float:
        """Apply a linear warm-up and a cosine decay."""
        elapsed_fraction = step / (self.stage.epochs * self.steps_per_epoch + 1)
        warmup = min(1, elapsed_fraction / WARMUP_FRACTION)
        decay = (1 + cos(pi * elapsed_fraction)) / 2
        return self.stage.learning_rate * warmup * decay

    def _get_update_rate(self, step: int) -> float:
        """Return the moving average's update rate, which starts high to forget early weights."""
        return max(min(1, 8 / step), 1 / (AVERAGING_EPOCHS * self.steps_per_epoch))

    @torch.no_grad()
    def _validate_epoch(self, data: TensorBatch) -> None:
        batch_totals = []
        for batch in data.iter_batches(self.stage.batch_size):
            with self.context.autocast():
                totals = self.averaged_module.compute_totals(batch.to(self.context.device))  # type: ignore[operator]
            batch_totals.append(totals)
        totals = self.context.broadcast_tensor(torch.cat(batch_totals)).cpu()

        self.validation_totals = torch.cat([self.validation_totals, totals[None]])
        if self._count_epochs_since_best() == 0:
            self.best_module.load_state_dict(self.averaged_module.state_dict())

    def _count_epochs_since_best(self) -> int:
        errors = self.validation_errors
        return len(errors) - 1 - int(np.argmin(errors)) if errors else 0

    def _should_stop_early(self) -> bool:
        return self._count_epochs_since_best() >= MAX_EPOCHS_WITHOUT_IMPROVEMENT

    def _get_checkpointed_modules(self) -> nn.ModuleDict:
        modules = nn.ModuleDict({"current": self.module})
        if self.stage.validation_data:
            modules.update({"averaged": self.averaged_module, "best": self.best_module})
        return modules

    def _save_checkpoint(self) -> None:
        if not self.stage.checkpoint_path or self.context.rank != 0:
            return
        tensors = self._get_checkpointed_modules().state_dict()
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        tensors["losses"] = torch.tensor(self.losses)
        tensors["validation_totals"] = self.validation_totals

        with open_atomic(self.stage.checkpoint_path) as file:
            file.write(save({name: tensor.contiguous() for name, tensor in tensors.items()}))

    def _load_checkpoint(self) -> None:
        path = self.stage.checkpoint_path
        content = self.context.broadcast_bytes(
            path.read_bytes() if path and path.is_file() else b""
        )
        if not content:
            return
        try:
            tensors = load(content)
        except SafetensorError:
            warn_training(f"the checkpoint of {self.stage.name} is corrupt, so the stage restarts")
            return

        self.losses = tensors.pop("losses").tolist()
        self.validation_totals = tensors.pop("validation_totals")
        optimizer_keys = [key for key in tensors if key.startswith("optimizer/")]
        self._load_optimizer_state({key: tensors.pop(key) for key in optimizer_keys})
        self._get_checkpointed_modules().load_state_dict(tensors)
        warn_training(f"{self.stage.name} resumes after epoch {len(self.losses)}")

    def _load_optimizer_state(self, tensors: dict[str, Tensor]) -> None:
        state_dict = self.optimizer.state_dict()
        parameters = list(self.module.parameters())
        for key, tensor in tensors.items():
            _, index, name = key.split("/")
            if name != "step":  # fused Adam needs its moments in their parameter's memory format
                tensor = torch.empty_like(parameters[int(index)]).copy_(tensor)
            state_dict["state"].setdefault(int(index), {})[name] = tensor
        self.optimizer.load_state_dict(state_dict)


def _get_float_tensors(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
