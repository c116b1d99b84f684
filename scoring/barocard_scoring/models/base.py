"""The fields and behaviour that cards and image models share."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PrivateAttr, StrictBool, model_validator

from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.calibration import PredictionInterval, RiskCurve
from barocard_scoring.models.fingerprint import compute_fingerprint
from barocard_scoring.models.flag import Comparator, Flag, apply_comparator
from barocard_scoring.models.link import LINKS, Link, LinkName
from barocard_scoring.models.terms import Axis
from barocard_scoring.predictions.outputs import Flags, Numbers, Output, Ranges
from barocard_scoring.rendering.html import render_page, render_styled_fragment
from barocard_scoring.rendering.tables import Printout
from barocard_scoring.rendering.text import render_markdown, render_text
from barocard_scoring.schema.columns import (
    SCHEMA_FILE,
    Bounds,
    Column,
    Feature,
    Level,
    Name,
    Schema,
)
from barocard_scoring.schema.parsing import UNKNOWN, FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_scoring.utils.atomic_io import write_files_atomically
from barocard_scoring.utils.frozen_model import FrozenModel, Number, validate_unique
from barocard_scoring.utils.number_text import format_number

if TYPE_CHECKING:
    import pandas as pd

# The format of new models. A loaded model keeps its own, so that its checksum does not change.
FORMAT = 2
MODEL_FILE = "model.json"
NOTICE = "Research use only: not a medical device, and not clinically validated."

_MAX_STATED_RISK = 0.999  # A higher one would be rounded to a certainty.


class Target(FrozenModel):
    """The quantity or class that a model predicts."""

    name: Name
    label: str | None = None
    unit: str | None = None
    limits: Bounds | None = None
    unknown_codes: tuple[Level, ...] = ()
    classes: tuple[Level, Level] | None = None
    """For a binary target: the negative class, then the positive class."""


class Provenance(FrozenModel):
    """How a model was trained. It has no patient row and no timestamp, so it is reproducible."""

    method: str | None = None
    source: str | None = None
    """The publication that an imported model comes from, or the card that it was refitted from."""
    settings: dict[str, JsonValue] = Field(default={})
    chosen: dict[str, JsonValue] = Field(default={})
    """The hyperparameters that training selected."""
    candidates: tuple[str, ...] = ()
    """The features that training chose from. Format 1 does not record them."""
    declarations: tuple[Column, ...] = ()
    """The schema's entries for the candidates that were not selected, which `validate` needs."""
    group: str | None = None
    """The column that identified each row's patient."""
    seed: int | None = None
    data_sha256: str | None = None
    """A hash of the encoded training data."""
    rows: int | None = None
    validation: str | None = None
    """Which rows the metrics were measured on."""
    metrics: dict[str, Number] = Field(default={})
    metric_intervals: dict[str, tuple[Number, Number]] = Field(default={})
    """The 95% confidence intervals of the metrics. Format 1 does not record them."""
    fingerprint: str | None = None
    """The model's fingerprint when the metrics were measured."""
    curves: dict[str, tuple[Number, ...]] = Field(default={})
    """Series from training, such as the error after each epoch."""
    synthetic: StrictBool = False

    @property
    def is_trained(self) -> bool:
        """Whether barocard fitted the model to a table. A card that was typed in is not trained."""
        return self.data_sha256 is not None


class FeatureHistogram(FrozenModel):
    """The distribution of one column in training, which is the reference for drift."""

    name: Name
    cuts: tuple[Number, ...] = ()
    """The bin edges of a numeric column. A category has one bin for each level."""
    shares: tuple[Number, ...]
    """The fraction of rows in each bin, then the fraction that was unknown."""

    @classmethod
    def empty(cls, name: str, cuts: Sequence[float], levels: Sequence[str]) -> Self:
        """Return a histogram of zeros over `levels`, or over the bins between `cuts`."""
        known_bin_count = len(levels) or len(cuts) + 1
        return cls(name=name, cuts=tuple(cuts), shares=(0.0,) * (known_bin_count + 1))


class Scores(NamedTuple):
    """Predictions, as arrays of shape (n_records,) with NaN for null.

    The field names are the output columns of `predict`, so they are a public interface.
    """

    estimate: FloatArray
    low: FloatArray
    high: FloatArray
    range_low: FloatArray
    range_high: FloatArray
    flag: FloatArray
    probability: FloatArray

    def to_outputs(self) -> dict[str, Output]:
        """Return the fields of `Prediction` that these arrays fill."""
        return {
            "estimate": Numbers(self.estimate),
            "interval": Ranges(self.low, self.high, column_prefix=""),
            "range": Ranges(self.range_low, self.range_high, column_prefix="range_"),
            "flag": Flags(self.flag),
            "probability": Numbers(self.probability),
        }


class Decision(NamedTuple):
    """The comparison of a total that raises the flag."""

    comparator: Comparator
    cutoff: float


class Model(FrozenModel):
    """An immutable model. Its fields are the keys of `model.json`."""

    format: Literal[1, 2]
    kind: str
    target: Target
    link: LinkName = "identity"
    """Whether the total estimates the target, or is a score for the flagged condition."""
    flag: Flag | None = None
    interval: PredictionInterval | None = None
    risk: RiskCurve | None = None
    """Without it, the score of a logistic card is the log-odds."""
    notice: str = NOTICE
    """Text that accompanies every prediction."""
    provenance: Provenance = Provenance()
    features: tuple[Feature, ...]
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
        self.link_function.validate(self.flag, self.interval)

        if self.target.classes and self.flag:
            is_class_flagged = self.flag.evaluate_condition(np.array([0.0, 1.0]))
            if is_class_flagged.tolist() != [False, True]:
                raise ValueError(
                    "with classes, the flag's condition must be > 0.5: the second class"
                )

        _ = self.target_feature  # Building it validates the target's fields.
        for histogram in self.spreads:
            if len(histogram.shares) != self.get_histogram_axis(histogram).bin_count + 1:
                raise ValueError(f"the spread of {histogram.name} needs a share for each bin")
        return self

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
    def total_unit(self) -> str | None:
        """The unit of the total and of the points. A score has none."""
        return self.target.unit if self.link_function.estimates_target else None

    @property
    def columns(self) -> list[str]:
        """The columns that a table needs in order to be scored."""
        return [feature.name for feature in self.features]

    @property
    def image_columns(self) -> list[str]:
        """The names in `columns` that hold paths to images."""
        feature_names = {feature.name for feature in self.features}
        return [name for name in self.columns if name not in feature_names]

    @property
    def link_function(self) -> Link:
        """The link that the field `link` names."""
        return LINKS[self.link]

    @cached_property
    def target_feature(self) -> Feature:
        """The target as a feature, for parsing and validating measurements of it."""
        fields = self.target.model_dump(exclude={"classes"})
        if self.target.classes:
            return Feature(**fields, type="category", levels=self.target.classes)
        return Feature(**fields, type="number")

    @cached_property
    def decision(self) -> Decision | None:
        """The comparison of the total that raises the flag, or None without a flag."""
        if self.flag is None:
            return None
        cutoff = self.flag.threshold if self.flag.cutoff is None else self.flag.cutoff
        return Decision(self.link_function.get_flag_comparator(self.flag), cutoff)

    @property
    def condition(self) -> str | None:
        """The condition on the target that the flag predicts, such as 'mpap > 25'."""
        if self.flag is None:
            return None
        if self.target.classes:
            return f"{self.target.name} = {self.target.classes[1]}"
        return f"{self.target.name} {self.flag.comparator} {format_number(self.flag.threshold)}"

    @property
    def flag_rule(self) -> str | None:
        """The flag's name and condition, then any cutoff of its own, with a score's risk there."""
        if self.flag is None or self.decision is None:
            return None

        rule = f"{self.flag.name}: {self.condition}"
        link = self.link_function
        if link.estimates_target and self.decision.cutoff == self.flag.threshold:
            return rule

        comparison = f"{self.decision.comparator} {format_number(self.decision.cutoff)}"
        rule += f" (flagged when the {link.total_name} is {comparison})"
        if link.estimates_target or not self.risk_curve or self.risk_curve.slope <= 0:
            return rule
        (risk,) = self.risk_curve.predict_probability(np.array([self.decision.cutoff]))
        return f"{rule}, a risk of {min(risk, _MAX_STATED_RISK):.1%} or more"

    @cached_property
    def risk_curve(self) -> RiskCurve | None:
        """The mapping from total to probability, or None if the model has none."""
        return self.risk or self.link_function.default_risk

    @property
    def fingerprint(self) -> str:
        """A hash of the fields that determine the estimates and flags."""
        return compute_fingerprint(self.model_dump(mode="json", exclude_defaults=True))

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

    def count_bins(self, histogram: FeatureHistogram, values: FloatArray) -> NDArray[np.intp]:
        """Count the encoded `values` in each bin of `histogram`. The last bin counts unknowns."""
        bin_count = len(histogram.shares)
        edges = histogram.cuts or range(1, bin_count - 1)
        bin_indices = np.searchsorted([*edges, UNKNOWN], values, "right")  # NaN sorts last.
        return np.bincount(bin_indices, minlength=bin_count)

    def compute_scores(
        self, totals: FloatArray, decimal_places: int, widening: FloatArray | None = None
    ) -> Scores:
        """Derive the interval, range, flag and probability from totals.

        Parameters
        ----------
        totals : ndarray of shape (4, n_records)
            The estimate; the minimum and maximum total over the unknown values; and a nonzero
            value where an unknown value gives the record a range.
        decimal_places : int
            The decimal places of the totals.
        widening : ndarray of shape (2, n_records), optional
            Further offsets of each record's interval.
        """
        estimate, min_total, max_total, has_range = totals
        low = high = flag = probability = np.full(len(estimate), np.nan)

        if self.interval:
            low, high = self.interval.compute_bounds(min_total, max_total, decimal_places, widening)
        if self.decision:
            flag_at_min = apply_comparator(min_total, *self.decision)
            flag_at_max = apply_comparator(max_total, *self.decision)
            flag = np.where(flag_at_min == flag_at_max, flag_at_min, np.nan)
        if self.risk_curve:
            probability = self.risk_curve.predict_probability(estimate)

        range_low = np.where(has_range, min_total, np.nan)
        range_high = np.where(has_range, max_total, np.nan)
        return Scores(estimate, low, high, range_low, range_high, flag, probability)

    def compute_scores_from_estimates(self, estimate: FloatArray, decimal_places: int) -> Scores:
        """Like `compute_scores`, for estimates of shape (n_records,) that have no range."""
        has_range = np.zeros(len(estimate))
        totals = np.array([estimate, estimate, estimate, has_range])
        return self.compute_scores(totals, decimal_places)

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
