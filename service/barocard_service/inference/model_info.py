"""What a response says about the version that served it."""

from typing import Annotated, Any, Self

from msgspec import Meta, Raw, Struct
from msgspec.structs import astuple

from barocard_registry.history import ModelVersion
from barocard_scoring.models.base import Model
from barocard_scoring.rendering.html import render_fragment

_MODEL_SCHEMA = {
    "anyOf": [{"$ref": f"#/components/schemas/{name}"} for name in ("Card", "ImageModel")]
}


class ModelInfo(Struct, frozen=True, cache_hash=True):
    """One version of a model."""

    model: str
    version: int
    checksum: Annotated[str, Meta(description="The SHA-256 of the version's `model.json`.")]
    target: str
    unit: str | None
    flag_rule: str | None
    synthetic: bool
    notice: str


class ModelDetails(ModelInfo, frozen=True):
    """One version of a model, with its file and its printed form."""

    card: Annotated[Any, Meta(description="Its `model.json`.", extra_json_schema=_MODEL_SCHEMA)]
    condition: Annotated[str | None, Meta(description="What the flag stands for.")]
    bounds: Annotated[
        tuple[float | None, float | None] | None,
        Meta(description="No total of a card is outside these. Null is no bound."),
    ]
    html: Annotated[str, Meta(description="Its printed form, to be styled by /ui/card.css.")]

    @classmethod
    def from_model(cls, info: ModelInfo, model: Model, bounds: tuple[float, float] | None) -> Self:
        """Render `model`, which `info` describes."""
        html = render_fragment(model.build_printout())
        fields: list[Any] = [*astuple(info), Raw(model.to_json()), model.condition, bounds, html]
        return cls(*fields)


def describe_version(version: ModelVersion, model: Model) -> ModelInfo:
    """Return the fields that accompany every prediction of `version`."""
    return ModelInfo(
        model=version.name,
        version=version.number,
        checksum=version.checksum,
        target=model.target.name,
        unit=model.target.unit,
        flag_rule=model.flag_rule,
        synthetic=model.provenance.synthetic,
        notice=model.notice,
    )
