"""Each entry of the table of methods agrees with the classes that it names."""

from pkgutil import resolve_name

import pytest

import barocard
from barocard_training.method_table import COMMON_OPTIONS, METHODS
from barocard_training.methods import get_setting_names


@pytest.mark.parametrize("name", METHODS)
def test_every_option_sets_a_setting_of_its_method(name):
    options = [*COMMON_OPTIONS, *METHODS[name].options]
    renamed = {"rules": "n_rules", "rising": "monotone", "falling": "monotone"}
    renamed["horizon"] = "horizons"
    assert {renamed.get(option.name, option.name) for option in options} <= get_setting_names(name)


@pytest.mark.parametrize("name", METHODS)
def test_estimator_is_exported_and_trainer_is_callable(name):
    estimator_class = resolve_name(METHODS[name].estimator)
    assert estimator_class.__name__ in barocard.__all__
    assert getattr(barocard, estimator_class.__name__) is estimator_class
    assert callable(resolve_name(METHODS[name].trainer))
