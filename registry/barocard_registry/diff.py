"""The differences between two models."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from hashlib import sha256
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from barocard_registry.promotion_checks import find_breaking_changes
from barocard_scoring.models import descriptions
from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.models.risk import RiskTable
from barocard_scoring.models.terms import SlopeTerm
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.rendering.text import format_page
from barocard_scoring.utils.number_text import format_number

if TYPE_CHECKING:
    import pandas as pd

_MAX_VALUE_LENGTH = 120
# These describe the training, and no prediction depends on them.
_IGNORED_FIELDS = {"format", "provenance", "spreads"}
# Any field that has no description of its own is compared as JSON, so a new one is never missed.
_DESCRIBED_FIELDS = {
    *("kind", "target", "link", "flag", "interval", "risk", "bands", "notice", "features"),
    *("baseline", "terms"),
    *("head", "network_sha256", "preprocessing", "inputs"),
}

_UNDECIDED = -1
_FLAG_LABELS = {1: "flagged", 0: "not flagged", _UNDECIDED: "no flag"}


@dataclass(frozen=True, repr=False)
class ModelDiff:
    """The differences between two models. It prints as a report.

    Attributes
    ----------
    old, new : str
        The directory or registry version of each model.
    points : dict of str to tuple
        The old and new points of each rule that differs. None means that the rule is absent.
    changes : dict of str to tuple
        The old and new description of each other attribute that differs.
    breaks : list of str
        The compatibility checks that promoting `new` over `old` would fail.
    patients : dict or None
        With a table: its number of `rows`, the number of flags that `flip` between true and
        false, the count of each flag transition in `moves`, and the estimates' `mean_change`.
    """

    old: str
    new: str
    points: dict[str, tuple[float | None, float | None]]
    changes: dict[str, tuple[str, str]]
    breaks: list[str]
    patients: dict[str, Any] | None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, under the keys that `barocard diff --json` prints."""
        return asdict(self)

    def __repr__(self) -> str:
        names = [self.old, self.new]
        tables = []
        if self.points:
            rows = [[rule, *map(_format_points, pair)] for rule, pair in self.points.items()]
            tables.append(DisplayTable("", ["rule", *names], rows))
        if self.changes:
            rows = [[attribute, *pair] for attribute, pair in self.changes.items()]
            tables.append(DisplayTable("", ["", *names], rows, is_numeric=False))
        return format_page(" → ".join(names), tables, self._format_notes())

    def _format_notes(self) -> Iterator[str]:
        if not self.points and not self.changes:
            yield "They give the same predictions."
        for change in self.breaks:
            yield f"{self.new} would break clients: {change}."
        if not self.patients:
            return

        row_count, flip_count = self.patients["rows"], self.patients["flip"]
        yield f"Of {row_count:,} rows, {flip_count:,} flags flip from yes to no, or back."
        for transition, count in self.patients["moves"].items():
            yield f"  {transition}: {count:,}"
        if self.patients["mean_change"] is not None:
            yield f"An estimate changes by {self.patients['mean_change']:.3g} on average."


def differ(old: Model, new: Model, table: pd.DataFrame | None = None) -> ModelDiff:
    """Compare two models.

    Parameters
    ----------
    old, new : Card or ImageModel
        The models to compare.
    table : DataFrame, optional
        Records to score with both models, to count the flags that change.

    Returns
    -------
    ModelDiff

    Examples
    --------
    >>> from barocard import differ, load
    >>> card = load("mpap")
    >>> list(differ(card, card.model_copy(update={"baseline": 39})).points)
    ['baseline']
    """
    points = _find_changed_items(_get_points(old), _get_points(new), default=None)
    changes = _find_changed_items(_describe_attributes(old), _describe_attributes(new), default="")
    if not points and not changes:
        # The descriptions omit some details, such as the order of terms and bins without points.
        old_fields = _format_fields(old, exclude=_IGNORED_FIELDS)
        new_fields = _format_fields(new, exclude=_IGNORED_FIELDS)
        changes = _find_changed_items(old_fields, new_fields, default="")

    return ModelDiff(
        old=old.origin or "old",
        new=new.origin or "new",
        points=points,
        changes=changes,
        breaks=list(find_breaking_changes(old, new)),
        patients=None if table is None else _compare_predictions(old, new, table),
    )


def _find_changed_items[T](
    old: Mapping[str, T], new: Mapping[str, T], default: T
) -> dict[str, tuple[T, T]]:
    """Return the old and new value of each key that differs. An absent key has `default`."""
    changed = {}
    for key in {**old, **new}:
        old_value, new_value = old.get(key, default), new.get(key, default)
        if old_value != new_value:
            changed[key] = (old_value, new_value)
    return changed


def _get_points(model: Model) -> dict[str, float]:
    if not isinstance(model, Card):
        return {}
    rule_points = {row.rule: row.points for row in model.rows if row.is_shown}
    return {"baseline": model.baseline} | rule_points


def _format_points(points: float | None) -> str:
    return "" if points is None else format_number(points)


def _describe_attributes(model: Model) -> dict[str, str]:
    attributes = {
        "target": f"{model.title} {model.target.unit or ''}".strip(),
        "flag": model.flag_rule or "",
        "interval": descriptions.format_interval(model.interval) if model.interval else "",
        "risk": descriptions.format_risk_formula(model) or "",
        "notice": model.notice,
    }
    attributes |= _format_fields(model, exclude=_IGNORED_FIELDS | _DESCRIBED_FIELDS)
    attributes |= _format_fields(model.target, "target ", exclude={"name", "label", "unit"})
    attributes |= _describe_risk_rows(model)
    if model.interval:
        attributes |= _format_fields(model.interval, "interval ", exclude={"cuts", "low", "high"})

    for feature in model.features:
        label = f"input {feature.name}"
        attributes[label] = feature.valid_values_text
        described = {"name", "type", "limits", "levels", "formula"}
        attributes |= _format_fields(feature, f"{label} ", exclude=described)

    for term in model.terms if isinstance(model, Card) else ():
        if isinstance(term, SlopeTerm):
            attributes[f"rounding of {term.format_rule()}"] = format_number(term.step)
    if isinstance(model, ImageModel):
        attributes["network"] = f"{model.head}, {model.network_sha256[:12]}"
        attributes["images"] = model.preprocessing.model_dump_json(exclude_defaults=True)
        for network_input in model.inputs:
            prefix = f"network input {network_input.feature} "
            attributes |= _format_fields(network_input, prefix, exclude={"feature"})
    return attributes


def _describe_risk_rows(model: Model) -> dict[str, str]:
    """Describe each band and each row of a risk table, so that only the changed ones are listed."""
    attributes: dict[str, str] = {}
    for band in model.bands:
        attributes |= _format_fields(band, f"band {band.name} ", exclude={"name"})
        attributes[f"band {band.name}"] = "defined"
    for score, *risks in model.risk.table if isinstance(model.risk, RiskTable) else ():
        attributes[f"risk at {format_number(score)}"] = ", ".join(map(format_number, risks))
    return attributes


def _format_fields(document: BaseModel, prefix: str = "", *, exclude: set[str]) -> dict[str, str]:
    """Format each non-default field as JSON, or as a digest if that is long."""
    formatted = {}
    fields = document.model_dump(mode="json", exclude=exclude, exclude_defaults=True)
    for name, value in fields.items():
        text = json.dumps(value, ensure_ascii=False)
        if len(text) > _MAX_VALUE_LENGTH:
            text = f"SHA-256 {sha256(text.encode()).hexdigest()[:12]}"
        formatted[prefix + name] = text
    return formatted


def _compare_predictions(old: Model, new: Model, table: pd.DataFrame) -> dict[str, Any]:
    before, after = old.predict(table), new.predict(table)
    old_flags = before["flag"].to_numpy(float, na_value=_UNDECIDED)
    new_flags = after["flag"].to_numpy(float, na_value=_UNDECIDED)

    transitions = {}
    for old_flag, new_flag in permutations(_FLAG_LABELS, 2):
        count = int(np.sum((old_flags == old_flag) & (new_flags == new_flag)))
        if count:
            transitions[f"{_FLAG_LABELS[old_flag]} → {_FLAG_LABELS[new_flag]}"] = count

    is_decided = (old_flags != _UNDECIDED) & (new_flags != _UNDECIDED)
    estimate_changes = (after["estimate"] - before["estimate"]).abs().dropna()
    return {
        "rows": len(table),
        "flip": int(np.sum(is_decided & (old_flags != new_flags))),
        "moves": transitions,
        "mean_change": float(estimate_changes.mean()) if len(estimate_changes) else None,
    }
