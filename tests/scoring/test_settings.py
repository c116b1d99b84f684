import pytest

from barocard import BarocardError
from barocard_scoring.settings import DEFAULT_THREAD_COUNT, get_rank
from barocard_scoring.utils.environment import RuntimeSettings


def test_load_settings_without_variables_returns_defaults():
    assert RuntimeSettings.load() == RuntimeSettings(device="cpu", threads=DEFAULT_THREAD_COUNT)


def test_load_settings_with_variables_parses_them(monkeypatch):
    monkeypatch.setenv("BAROCARD_DEVICE", " CUDA ")
    monkeypatch.setenv("BAROCARD_THREADS", "3")
    assert RuntimeSettings.load() == RuntimeSettings(device="cuda", threads=3)


@pytest.mark.parametrize("text", ["auto", "-1", "2.5", "99999"])
def test_load_settings_invalid_thread_count_names_variable(monkeypatch, text):
    monkeypatch.setenv("BAROCARD_THREADS", text)
    with pytest.raises(BarocardError, match=f"BAROCARD_THREADS must be an integer .* got '{text}'"):
        RuntimeSettings.load()


def test_load_settings_invalid_device_names_variable(monkeypatch):
    monkeypatch.setenv("BAROCARD_DEVICE", "gpu")
    with pytest.raises(BarocardError, match="BAROCARD_DEVICE must be cpu or cuda, got 'gpu'"):
        RuntimeSettings.load()


@pytest.mark.parametrize(("text", "expected"), [("", 0), ("0", 0), ("3", 3)])
def test_get_rank_reads_torchrun_variable(monkeypatch, text, expected):
    monkeypatch.setenv("RANK", text)
    assert get_rank() == expected
