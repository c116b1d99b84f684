"""Results as JSON-compatible values. None holds a patient's values."""

from math import isfinite
from typing import Any

import pandas as pd

from barocard_training.evaluation.paired import PairedComparison
from barocard_training.evaluation.presentation.notes import HEADINGS, describe_comparison
from barocard_training.evaluation.results import Comparison, Evaluation, Validation
from barocard_training.evaluation.stability import Stability
from barocard_training.statistics.sample_size import SampleSize

type Fields = dict[str, Any]


def serialize_evaluation(result: Evaluation) -> Fields:
    """Return the output of `barocard evaluate --json`."""
    return {
        "model": result.model.origin,
        "synthetic": result.model.provenance.synthetic,
        "kind": result.kind,
        "heading": HEADINGS[result.kind],
        "missing_features": {
            name: {"fraction": fraction, "training_fraction": training_fraction}
            for name, (fraction, training_fraction) in result.missing_features.items()
        },
        "rows": result.rows,
        "events": result.event_count,
        "censored": result.censored_count,
        "groups": result.groups,
        "rejection_reasons": result.rejection_reasons,
        "figures": _to_dict(result.figures),
        "subgroups": _serialize_subgroups(result),
        "estimate_calibration": _to_records(result.estimate_calibration),
        "risk_calibration": _to_records(result.risk_calibration),
        "risk_calibrations": {
            label: _to_records(curve) for label, curve in result.risk_calibrations.items()
        },
        "bands": None if result.band_figures is None else _to_dict(result.band_figures),
        "decision_curve": _to_records(result.decision_curve),
        "against": _serialize_paired(result.against) if result.against else None,
    }


def serialize_validation(result: Validation) -> Fields:
    """Return the output of `barocard validate --json`."""
    sites = None
    if result.sites and result.heterogeneity is not None:
        sites = {
            "held_out": _serialize_subgroups(result.sites),
            "heterogeneity": _to_dict(result.heterogeneity),
            "shifted": result.shifted_sites,
        }
    return serialize_evaluation(result.nested) | {
        "folds": result.fold_count,
        "repeats": result.repeat_count,
        "failure_reasons": result.failure_reasons,
        "reproduces_model": result.reproduces_model,
        "stability": _serialize_stability(result.stability),
        "sample_size": _serialize_sample_size(result.sample_size) if result.sample_size else None,
        "sites": sites,
    }


def serialize_comparison(result: Comparison) -> Fields:
    """Return the output of `barocard compare --json`."""
    tests = result.tests
    return {
        "measure": result.measure,
        "means": _to_dict(result.means),
        "folds": {name: _to_dict(result.folds.loc[name]) for name in result.means.index},
        "tests": {card: _to_dict(pd.DataFrame(tests.loc[card])) for card in result.cards},
        "notes": describe_comparison(result),
    }


def _serialize_subgroups(result: Evaluation) -> Fields:
    return {
        label: {**result.subgroup_counts[label], "figures": _to_dict(figures)}
        for label, figures in result.subgroups.items()
    }


def _serialize_paired(comparison: PairedComparison) -> Fields:
    return {
        "model": comparison.other.origin,
        "apparent": comparison.other_is_apparent,
        "rows": comparison.row_count,
        "figures": _to_dict(comparison.figures),
        "net_benefit": _to_records(comparison.net_benefit),
    }


def _serialize_stability(stability: Stability) -> Fields:
    return {
        "resamples": len(stability.rule_counts),
        "features": stability.features.to_dict("index"),
        "unstable_features": stability.unstable_features,
        "cuts": _to_records(stability.cuts),
        **stability.summary,
    }


def _serialize_sample_size(size: SampleSize) -> Fields:
    return {
        "required": size.required,
        "available": size.available,
        "criteria": size.criteria,
        "parameters": size.parameter_count,
        "r_squared": size.r_squared,
        "r_squared_assumed": size.is_r_squared_assumed,
    }


def _to_dict(frame: pd.DataFrame) -> dict[str, Fields]:
    """Convert a frame to `{row: {column: value}}`."""
    return dict(zip(map(str, frame.index), _to_records(frame) or [], strict=True))


def _to_records(frame: pd.DataFrame | None) -> list[Fields] | None:
    """Convert a frame to `[{column: value}]`, with None for an undefined number."""
    if frame is None:
        return None
    return [
        {
            str(column): None if isinstance(value, float) and not isfinite(value) else value
            for column, value in record.items()
        }
        for record in frame.to_dict("records")
    ]
