"""Run a network with ONNX Runtime on the requested device, without falling back to another."""

import os
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import BarocardError, ModelError
from barocard_scoring.utils.environment import Device, RuntimeSettings

CUDA_BATCH_SIZES = (1, 4, 16)
PROBE_FILE = "convolution_probe.onnx"

_CUDA_PROVIDER = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    # TF32 would change the estimates from those that were validated.
    "use_tf32": "0",
    # The default search times each algorithm, so two replicas could choose different ones.
    "cudnn_conv_algo_search": "HEURISTIC",
}


def import_onnxruntime() -> Any:
    """Import and return the `onnxruntime` module, with its telemetry disabled."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when the library is loaded
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def verify_device() -> None:
    """Raise `BarocardError` if the device is CUDA, and cannot compute a convolution.

    Loading a network proves less, since ONNX Runtime can start without cuDNN.
    """
    if RuntimeSettings.load().device != "cuda":
        return
    network = files("barocard_scoring.utils").joinpath(PROBE_FILE).read_bytes()
    session = OnnxSession(network)
    try:
        (window_sums,) = session.run({"image": np.ones((1, 1, 8, 8), np.float32)})
    except Exception as error:  # its exceptions have no common base class
        raise _make_gpu_error(f"a test convolution failed: {_summarize_error(error)}") from None
    if not np.allclose(window_sums, 9):  # the kernel is 3 × 3 ones
        raise _make_gpu_error("a test convolution gave a wrong result")


class OnnxSession:
    """A serialized ONNX `network`, loaded on `device`, with `thread_count` threads for each run.

    Both default to the environment's settings.

    ONNX Runtime's CUDA convolution caches its plan for the last input shape only. So on CUDA,
    batches are padded to one of `CUDA_BATCH_SIZES`, and each size has a session to itself.
    """

    def __init__(
        self, network: bytes, device: Device | None = None, thread_count: int | None = None
    ) -> None:
        self._arguments = (network, device, thread_count)
        self._is_cuda = (device or RuntimeSettings.load().device) == "cuda"
        self.batch_sizes = CUDA_BATCH_SIZES if self._is_cuda else (1,)
        """The batch sizes to run once as a warm-up."""

        self._sessions = {
            size: _create_session(network, self._is_cuda, thread_count) for size in self.batch_sizes
        }
        self._input_names = [node.name for node in self._sessions[1].get_inputs()]

    def __reduce__(self) -> tuple[Any, ...]:
        """Support `deepcopy`, which scikit-learn applies to fitted estimators."""
        return OnnxSession, self._arguments

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Return all outputs for at most 16 rows. Inputs that the network lacks are ignored."""
        feed = {name: inputs[name] for name in self._input_names}
        if not self._is_cuda:
            return list(self._sessions[1].run(None, feed))

        row_count = len(feed[self._input_names[0]])
        batch_size = min(size for size in self.batch_sizes if size >= row_count)
        repeated_rows = np.arange(batch_size) % row_count
        padded_feed = {name: array[repeated_rows] for name, array in feed.items()}
        return [output[:row_count] for output in self._sessions[batch_size].run(None, padded_feed)]


def _create_session(network: bytes, is_cuda: bool, thread_count: int | None) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or RuntimeSettings.load().threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4

    providers: list[Any] = ["CPUExecutionProvider"]
    if is_cuda:
        if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise _make_gpu_error("onnxruntime-gpu is not installed in place of onnxruntime")
        onnxruntime.preload_dlls()
        providers = [(_CUDA_PROVIDER, _CUDA_OPTIONS)]

    try:
        session = onnxruntime.InferenceSession(network, options, providers)
    except Exception as error:  # its exceptions have no common base class
        reason = _summarize_error(error)
        raise ModelError(f"ONNX Runtime cannot load the network: {reason}") from None

    # Without a usable GPU it falls back to the CPU, and only logs that.
    if is_cuda and _CUDA_PROVIDER not in session.get_providers():
        raise _make_gpu_error("ONNX Runtime found no GPU, or not the CUDA libraries that it needs")
    session.disable_fallback()
    return session


def _summarize_error(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _make_gpu_error(reason: str) -> BarocardError:
    return BarocardError(f"BAROCARD_DEVICE is cuda, but {reason}")
