"""The check that a version is compatible with the clients of the one that it replaces."""

from collections.abc import Callable, Iterable, Iterator

from barocard_scoring.models.base import Model
from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.schema.columns import Feature, resolve_bounds

type PromotionCheck = Callable[[Model, Model], Iterable[str]]
"""A function of the current model and the new one, which describes each failure."""


def find_breaking_changes(old: Model, new: Model) -> Iterator[str]:
    """Describe each change that would make the clients of `old` fail or misread `new`."""
    if new.provenance.synthetic and not old.provenance.synthetic:
        yield "it was trained on synthetic data, and would replace a model of real data"

    old_interface = _describe_interface(old)
    for attribute, new_value in _describe_interface(new).items():
        old_value = old_interface[attribute]
        if new_value != old_value:
            yield f"its {attribute} is {new_value or 'none'}, not {old_value or 'none'}"

    if removed_labels := [label for label in old.risk_labels if label not in new.risk_labels]:
        yield f"its risks no longer have {', '.join(removed_labels)}"

    old_features = {feature.name: feature for feature in old.features}
    for feature in new.features:
        if feature.name in old_features:
            yield from _find_feature_restrictions(old_features[feature.name], feature)
        else:
            yield f"it requires a new field, {feature.name}"


def _describe_interface(model: Model) -> dict[str, str | None]:
    """Describe what clients rely on, other than the features."""
    return {
        "target": model.target.name,
        "target's unit": model.target.unit,
        "output": model.link_function.description,
        "flag": model.condition,
        "image": f"a {model.preprocessing.kind}" if isinstance(model, ImageModel) else None,
    }


def _find_feature_restrictions(old: Feature, new: Feature) -> Iterator[str]:
    if old.type != new.type:
        yield f"{new.name} is a {new.type}, not a {old.type}"
        return

    if old.unit != new.unit:
        yield f"the unit of {new.name} is {new.unit or 'none'}, not {old.unit or 'none'}"

    removed_levels = [level for level in old.levels if len(new.level_index.find(level)) != 1]
    if removed_levels:
        yield f"{new.name} no longer accepts {', '.join(map(repr, removed_levels))}"

    removed_codes = [code for code in old.unknown_codes if not new.is_unknown_code(code)]
    if removed_codes:
        yield f"{new.name} no longer reads {', '.join(removed_codes)} as unknown"

    removed_codings = [str(coding) for coding in old.codes if coding not in new.codes]
    if removed_codings:
        yield f"{new.name} no longer has the code {', '.join(removed_codings)}"

    low, high = resolve_bounds(new.limits)
    if not all(low <= bound <= high for bound in _get_required_range(old, new)):
        yield f"{new.name} must be {new.valid_values_text}, which rejects values that clients send"


def _get_required_range(old: Feature, new: Feature) -> list[float]:
    """Return the lowest and highest value that `new` must accept.

    Derived limits change with every training table, so a `seen` range takes precedence over them.
    """
    bounds = list(resolve_bounds(old.limits))
    for seen in (new.seen, old.seen):
        for index, bound in enumerate(seen or ()):
            if bound is not None:
                bounds[index] = bound
    return bounds
