"""The CUDA code path of `OnnxSession`, with real sessions that compute on the CPU."""

from importlib.resources import files

import numpy as np
import onnx
import pytest

from barocard import BarocardError
from barocard_scoring.utils.onnx_runtime import PROBE_FILE, import_onnxruntime, verify_device

PROBE_SOURCE = """
<ir_version: 10, opset_import: ["" : 20]>
probe (float[batch, 1, 8, 8] image) => (float[batch, 1, 6, 6] window_sums)
<float[1, 1, 3, 3] kernel = {1, 1, 1, 1, 1, 1, 1, 1, 1}>
{ window_sums = Conv(image, kernel) }
"""


@pytest.fixture
def session_class(monkeypatch):
    """Make ONNX Runtime report a CUDA provider, and record how its sessions are used."""
    onnxruntime = import_onnxruntime()

    class RecordingSession(onnxruntime.InferenceSession):
        instances = []  # noqa: RUF012

        def __init__(self, network, options, providers):
            super().__init__(network, options, ["CPUExecutionProvider"])
            self.requested_providers = dict(providers)
            self.batch_sizes = set()
            self.instances.append(self)

        def get_providers(self):
            return list(self.requested_providers)

        def run(self, output_names, feed):
            self.batch_sizes.add(len(feed["image"]))
            return super().run(output_names, feed)

    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "InferenceSession", RecordingSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setenv("BAROCARD_DEVICE", "cuda")
    return RecordingSession


@pytest.fixture
def model(stored):
    """A copy that has no session yet."""
    return stored.load("plr").model_copy()


def score_random_rows(model, row_count):
    rng = np.random.default_rng(row_count)
    values = rng.integers(0, 2, (len(model.features), row_count)).astype(float)
    return model.score(values, rng.integers(0, 256, (row_count, 3, 128, 128), np.uint8))


@pytest.mark.parametrize("row_count", [1, 2, 4, 5, 16, 19])
def test_score_on_cuda_padding_leaves_estimates_unchanged(model, row_count, request):
    expected = score_random_rows(model, row_count).scores.estimate
    request.getfixturevalue("session_class")
    estimates = score_random_rows(model.model_copy(), row_count).scores.estimate
    assert estimates.tolist() == expected.tolist()


def test_score_on_cuda_gives_one_batch_size_per_session(model, session_class):
    for row_count in range(1, 18):
        score_random_rows(model, row_count)
    assert [session.batch_sizes for session in session_class.instances] == [{1}, {4}, {16}]


def test_warm_up_on_cuda_runs_every_batch_size(model, session_class):
    model.warm_up()
    assert [session.batch_sizes for session in session_class.instances] == [{1}, {4}, {16}]


def test_session_on_cuda_disables_tf32_and_timed_search(model, session_class):
    model.warm_up()
    options = session_class.instances[0].requested_providers["CUDAExecutionProvider"]
    assert options == {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def test_verify_device_runs_convolution(session_class):
    verify_device()
    assert session_class.instances[0].batch_sizes == {1}


def test_verify_device_failing_convolution_raises(session_class, monkeypatch):
    def raise_missing_library(*_):
        raise RuntimeError("libcudnn.so.9: cannot open shared object file")

    monkeypatch.setattr(session_class, "run", raise_missing_library)
    with pytest.raises(BarocardError, match="a test convolution failed: libcudnn"):
        verify_device()


def test_verify_device_wrong_result_raises(session_class, monkeypatch):
    monkeypatch.setattr(session_class, "run", lambda *_: [np.zeros((1, 1, 6, 6))])
    with pytest.raises(BarocardError, match="wrong result"):
        verify_device()


def test_verify_device_silent_cpu_fallback_raises(session_class, monkeypatch):
    monkeypatch.setattr(session_class, "get_providers", lambda _: ["CPUExecutionProvider"])
    with pytest.raises(BarocardError, match="found no GPU"):
        verify_device()


def test_probe_file_matches_its_source():
    content = files("barocard_scoring.utils").joinpath(PROBE_FILE).read_bytes()
    assert onnx.load_from_string(content) == onnx.parser.parse_model(PROBE_SOURCE)
