"""What a model records of its training, as tables."""

from math import nan
from typing import Any

import pandas as pd

from barocard_scoring.models.base import Model
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.utils.number_text import format_number
from barocard_training.outcomes import get_outcome

_FIELD_LABELS = {
    "method": "Method",
    "source": "Source",
    "rows": "Training rows",
    "synthetic": "Synthetic data",
    "group": "Patient column",
    "candidates": "Candidate features",
    "settings": "Settings given",
    "chosen": "Settings chosen by training",
    "seed": "Seed",
    "validation": "Training's own validation",
    "data_sha256": "SHA-256 of the training data",
    "fingerprint": "Fingerprint after training",
}
_DIRECTION_LABELS = {1: "rising", -1: "falling", 0: "free"}


def get_training_figures(model: Model) -> pd.DataFrame | None:
    """Return the stored metrics, laid out like `Evaluation.figures`, unless the model changed."""
    provenance = model.provenance
    if provenance.fingerprint not in (None, model.fingerprint):
        return None
    rows = {
        name: [
            provenance.metrics[name],
            *provenance.metric_intervals.get(name, (nan, nan)),
            metric.get_null_value(provenance.metrics),
        ]
        for name, metric in get_outcome(model).metrics.items()
        if name in provenance.metrics
    }
    columns = ["value", "low", "high", "trivial"]
    return pd.DataFrame(list(rows.values()), list(rows), columns) if rows else None


def build_provenance_table(model: Model) -> DisplayTable:
    """Lay out how `model` was trained, in words."""
    fields = model.provenance.model_dump(mode="json")
    if directions := fields["settings"].get("monotone"):
        fields["settings"]["monotone"] = {
            name: _DIRECTION_LABELS[direction] for name, direction in directions.items()
        }
    texts = {label: _format_value(fields[name]) for name, label in _FIELD_LABELS.items()}
    rows = [[label, text] for label, text in texts.items() if text]
    return DisplayTable("", ["Field", "Value"], rows, is_numeric=False)


def _format_value(value: Any, is_nested: bool = False) -> str:
    """Write a JSON value without brackets or quotes. An empty or null one gives ''."""
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case float():
            return format_number(value)
        case list():
            return ", ".join(_format_value(item, True) for item in value)
        case dict():
            texts = {key: _format_value(item, True) for key, item in value.items()}
            if is_nested:
                return ", ".join(f"{key} ({text})" for key, text in texts.items() if text)
            return "; ".join(f"{key}: {text}" for key, text in texts.items() if text)
    return str(value)
