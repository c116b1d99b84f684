"""What cards and image models share: their inputs, their files and their printed forms."""

from abc import abstractmethod
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import PrivateAttr, model_validator

from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.fingerprint import compute_fingerprint
from barocard_scoring.models.histogram import FeatureHistogram
from barocard_scoring.models.output_definition import OutputDefinition
from barocard_scoring.models.provenance import Provenance
from barocard_scoring.models.risk import (
    RiskTable,
)
from barocard_scoring.models.scores import Scores
from barocard_scoring.models.terms import Axis
from barocard_scoring.predictions.outputs import (
    NamedNumbers,
    Output,
)
from barocard_scoring.rendering.html import render_page, render_styled_fragment
from barocard_scoring.rendering.latex import render_latex
from barocard_scoring.rendering.tables import Printout
from barocard_scoring.rendering.text import render_markdown, render_text
from barocard_scoring.schema.columns import (
    SCHEMA_FILE,
    Feature,
    Schema,
    validate_formulas,
)
from barocard_scoring.schema.formulas import CheckText
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_scoring.utils.atomic_io import write_files_atomically
from barocard_scoring.utils.frozen_model import validate_unique

if TYPE_CHECKING:
    import pandas as pd

# The format of new models. A loaded model keeps its own, so that its checksum does not change.
FORMAT = 3
MODEL_FILE = "model.json"
NOTICE = "Research use only: not a medical device, and not clinically validated."


class Model(OutputDefinition):
    """An immutable model. Its fields are the keys of `model.json`."""

    notice: str = NOTICE
    """Text that accompanies every prediction."""
    provenance: Provenance = Provenance()
    features: tuple[Feature, ...]
    checks: tuple[CheckText, ...] = ()
    """Conditions that every record must meet, such as rvesv < rvedv."""
    spreads: tuple[FeatureHistogram, ...] = ()

    _origin: str | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _reject_newer_format(cls, fields: Any) -> Any:
        check_format_version(fields, FORMAT)
        return fields

    @model_validator(mode="after")
    def _validate_model(self) -> Self:
        validate_unique((feature.name for feature in self.features), "feature")
        validate_formulas(self.features, self.checks)
        if self.format < 3 and (names := self._list_format_3_fields()):
            raise ValueError(f'{names[0]} needs "format": 3, got {self.format}')

        _ = self.target_feature  # Building it validates the target's fields.
        for histogram in self.spreads:
            if len(histogram.shares) != self.get_histogram_axis(histogram).bin_count + 1:
                raise ValueError(f"the spread of {histogram.name} needs a share for each bin")
        return self

    def _list_format_3_fields(self) -> list[str]:
        """Return the fields in use that the fingerprint of an earlier format would not cover."""
        values = {
            "formula": any(feature.formula for feature in self.features),
            "checks": self.checks,
            "bands": self.bands,
            "population": self.population,
            "a risk table": isinstance(self.risk, RiskTable),
            "otherwise": self.flag and self.flag.otherwise == "undecided",
        }
        return [name for name, value in values.items() if value]

    @property
    @abstractmethod
    def validator(self) -> FeatureValidator:
        """The validator of this model's inputs."""

    @abstractmethod
    def compute_outputs(
        self, values: FloatArray, images: Sequence[PreprocessedImage], detail: bool
    ) -> dict[str, Output]:
        """Score valid records for `infer`. The keys are fields of `Prediction`."""

    @abstractmethod
    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that `barocard predict` adds, for each row of `table`."""

    @abstractmethod
    def build_printout(self) -> Printout:
        """Return the content that `str`, `to_markdown` and `to_html` format."""

    @property
    def title(self) -> str:
        """The heading: what the model predicts, and whether its training data were synthetic."""
        target = self.target
        target_text = f"{target.name}: {target.label}" if target.label else target.name
        title = self.link_function.format_title(target_text, self.condition)
        return f"{title} [trained on synthetic data]" if self.provenance.synthetic else title

    @property
    def input_features(self) -> list[Feature]:
        """The features that have no formula."""
        return [feature for feature in self.features if not feature.formula]

    @property
    def columns(self) -> list[str]:
        """The columns that a table needs in order to be scored."""
        return [feature.name for feature in self.input_features]

    @property
    def image_columns(self) -> list[str]:
        """The names in `columns` that hold paths to images."""
        feature_names = {feature.name for feature in self.features}
        return [name for name in self.columns if name not in feature_names]

    @property
    def fingerprint(self) -> str:
        """A hash of the fields that determine the estimates and flags."""
        return compute_fingerprint(self.model_dump(mode="json", exclude_defaults=True))

    @property
    def checksum(self) -> str:
        """The SHA-256 digest of `model.json`, as `save` and the registry write it."""
        return sha256(self.to_json().encode()).hexdigest()

    @property
    def origin(self) -> str | None:
        """The directory or registry version that this model was loaded from."""
        return self._origin

    @property
    def label(self) -> str | None:
        """`origin`, with a mark if the model was trained on synthetic data."""
        return f"{self.origin or 'model'} (synthetic)" if self.provenance.synthetic else self.origin

    def with_origin(self, origin: str) -> Self:
        """Return a copy that reports `origin` in its predictions.

        Parameters
        ----------
        origin : str
            The name of a directory or a registry version.
        """
        model = self.__copy__()
        model._origin = origin
        return model

    def get_histogram_axis(self, histogram: FeatureHistogram) -> Axis:
        """Return the bins of one of `spreads`."""
        columns = {column.name: column for column in (self.target_feature, *self.features)}
        if histogram.name not in columns:
            raise ValueError(f"the spread of {histogram.name} belongs to no feature")

        level_groups = tuple((level,) for level in columns[histogram.name].levels)
        return Axis(feature=histogram.name, cuts=histogram.cuts, levels=level_groups)

    def _build_outputs(self, values: FloatArray, scores: Scores) -> dict[str, Output]:
        """Return the outputs that follow from the encoded `values` and their `scores`."""
        outputs = self._interpret_scores(scores)
        if indices := [index for index, feature in enumerate(self.features) if feature.formula]:
            names = [self.features[index].name for index in indices]
            outputs["derived"] = NamedNumbers(names, values[indices], "derived_")
        return outputs

    def warm_up(self) -> None:
        """Run the initialization of the first prediction, and raise its errors now."""
        _ = self.validator

    def serialize_files(self) -> dict[str, bytes]:
        """Return the content of each file in the model's directory, by name."""
        return {MODEL_FILE: self.to_json().encode()}

    def save(
        self, directory: str | Path, *, schema: Schema | None = None, overwrite: bool = False
    ) -> None:
        """Write the model's files atomically.

        Parameters
        ----------
        directory : str or Path
            The output directory. It is created if necessary, and its other files are kept.
        schema : Schema, optional
            A schema to write as `schema.json` in the same directory.
        overwrite : bool, default=False
            Whether to replace existing files.

        Raises
        ------
        BarocardError
            If a file exists and `overwrite` is false.
        """
        files = self.serialize_files()
        if schema:
            files[SCHEMA_FILE] = schema.to_json().encode()
        write_files_atomically(Path(directory), files, overwrite=overwrite)

    def to_markdown(self) -> str:
        """Return the printed card as Markdown."""
        return render_markdown(self.build_printout())

    def to_html(self) -> str:
        """Return the printed card as a self-contained HTML page."""
        return render_page(self.build_printout())

    def to_latex(self) -> str:
        """Return the printed card as a LaTeX document."""
        return render_latex(self.build_printout())

    def _repr_html_(self) -> str:
        return render_styled_fragment(self.build_printout())

    def __str__(self) -> str:
        return render_text(self.build_printout())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.title}, from {len(self.features)} features>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.to_json())


def check_format_version(fields: object, max_version: int) -> None:
    """Raise `ValueError` if a JSON document's `format` is greater than `max_version`."""
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > max_version:
        raise ValueError(
            f"format {version} is newer than this release, which reads up to {max_version}: "
            "upgrade barocard"
        )
