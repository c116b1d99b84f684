"""The errors for invalid environment variables."""

import pytest

from barocard import BarocardError
from barocard_service.settings import ServiceSettings


@pytest.mark.parametrize(
    ("variable", "text", "constraint"),
    [
        ("BAROCARD_CACHE_MB", "0.5", "a number above 0, without a fraction"),
        ("BAROCARD_POLL_SECONDS", "0", "greater than 0"),
        ("BAROCARD_AUTH", "none", "'keys', 'proxy' or 'loopback'"),
    ],
)
def test_load_settings_names_variable_constraint_and_value(monkeypatch, variable, text, constraint):
    monkeypatch.setenv(variable, text)
    with pytest.raises(BarocardError) as raised:
        ServiceSettings.load()
    assert str(raised.value) == f"{variable} must be {constraint}, got {text!r}"
