"""Train, register and serve clinical models whose every prediction adds up by hand."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from barocard_training.method_table import METHODS as _METHODS

if TYPE_CHECKING:
    from barocard.exporting import export
    from barocard.loading import load
    from barocard.registry import Registry
    from barocard_registry.diff import differ
    from barocard_scoring.errors import BarocardError
    from barocard_scoring.models.card import Card
    from barocard_scoring.schema.columns import Schema
    from barocard_scoring.tabular.table_loading import read_table
    from barocard_training.errors import TrainingWarning
    from barocard_training.evaluation.compare import compare
    from barocard_training.evaluation.evaluate import evaluate
    from barocard_training.evaluation.report import report
    from barocard_training.evaluation.validate import validate
    from barocard_training.ics.estimator import IntervalCodedScore
    from barocard_training.prognosis.estimators import OrdinalScore, SurvivalScore
    from barocard_training.refit import refit
    from barocard_training.regscore.estimator import RegScore
    from barocard_training.riskscore.estimator import RiskScore
    from barocard_training.tip.estimator import TIPClassifier, TIPRegressor
    from barocard_training.training import train

__all__ = [
    "BarocardError",
    "Card",
    "IntervalCodedScore",
    "OrdinalScore",
    "RegScore",
    "Registry",
    "RiskScore",
    "Schema",
    "SurvivalScore",
    "TIPClassifier",
    "TIPRegressor",
    "TrainingWarning",
    "compare",
    "differ",
    "evaluate",
    "export",
    "load",
    "read_table",
    "refit",
    "report",
    "train",
    "validate",
]

# Imported on first use, so that the command line starts fast and scoring needs no scikit-learn.
_LAZY_IMPORTS = {
    "BarocardError": "barocard_scoring.errors",
    "Card": "barocard_scoring.models.card",
    "Registry": "barocard.registry",
    "Schema": "barocard_scoring.schema.columns",
    "TIPClassifier": "barocard_training.tip.estimator",
    "TrainingWarning": "barocard_training.errors",
    "compare": "barocard_training.evaluation.compare",
    "differ": "barocard_registry.diff",
    "evaluate": "barocard_training.evaluation.evaluate",
    "export": "barocard.exporting",
    "load": "barocard.loading",
    "read_table": "barocard_scoring.tabular.table_loading",
    "refit": "barocard_training.refit",
    "report": "barocard_training.evaluation.report",
    "train": "barocard_training.training",
    "validate": "barocard_training.evaluation.validate",
}
for _method in _METHODS.values():
    _module, _name = _method.estimator.split(":")
    _LAZY_IMPORTS[_name] = _module


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'barocard' has no attribute {name!r}")
    return getattr(import_module(_LAZY_IMPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
