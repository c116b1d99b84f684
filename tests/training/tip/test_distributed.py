"""Where the training data is kept, with CUDA's memory query replaced."""

import pytest
import torch

from barocard_training.tip.dataset import TensorBatch
from barocard_training.tip.distributed import DistributedContext

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("free_bytes", "expected_device"), [(6400, "meta"), (6399, "cpu")])
def test_move_if_fits_uses_at_most_quarter_of_free_memory(monkeypatch, free_bytes, expected_device):
    context = DistributedContext()
    context.is_cuda, context.device = True, torch.device("meta")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 2**30))
    data = TensorBatch(*torch.zeros(4, 100))  # 1,600 bytes
    assert context.move_if_fits(data).image.device.type == expected_device
