"""The fields and behaviour that cards and image models share."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr, model_validator

from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.calibration import PredictionInterval, RiskCurve
from barocard_scoring.models.fingerprint import compute_fingerprint
from barocard_scoring.models.flag import Comparator, Flag, apply_comparator
from barocard_scoring.models.link import LINKS, Link, LinkName
from barocard_scoring.models.provenance import Provenance as Provenance
from barocard_scoring.models.risk import (
    Band,
    RiskField,
    RiskFunction,
    RiskTable,
    build_band_steps,
    find_band_indices,
    validate_bands,
)
from barocard_scoring.models.scores import Scores as Scores
from barocard_scoring.models.target import Target as Target
from barocard_scoring.models.terms import Axis
from barocard_scoring.predictions.outputs import (
    Labels,
    NamedNumbers,
    Output,
    Ranges,
)
from barocard_scoring.rendering.html import render_page, render_styled_fragment
from barocard_scoring.rendering.latex import render_latex
from barocard_scoring.rendering.tables import Printout
from barocard_scoring.rendering.text import render_markdown, render_text
from barocard_scoring.schema.columns import (
    SCHEMA_FILE,
    Feature,
    Name,
    Schema,
    validate_formulas,
)
from barocard_scoring.schema.formulas import CheckText
from barocard_scoring.schema.parsing import UNKNOWN, FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_scoring.utils.atomic_io import write_files_atomically
from barocard_scoring.utils.frozen_model import FrozenModel, Number, validate_unique
from barocard_scoring.utils.number_text import format_number

if TYPE_CHECKING:
    import pandas as pd

# The format of new models. A loaded model keeps its own, so that its checksum does not change.
FORMAT = 3
MODEL_FILE = "model.json"
NOTICE = "Research use only: not a medical device, and not clinically validated."

_MAX_STATED_RISK = 0.999  # A higher one would be rounded to a certainty.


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


class Decision(NamedTuple):
    """The comparison of a total that raises the flag."""

    comparator: Comparator
    cutoff: float


class Model(FrozenModel):
    """An immutable model. Its fields are the keys of `model.json`."""

    format: Literal[1, 2, 3]
    kind: str
    target: Target
    link: LinkName = "identity"
    """Whether the total estimates the target, or is a score for the flagged condition."""
    flag: Flag | None = None
    interval: PredictionInterval | None = None
    risk: RiskField | None = None
    """The probability for each total. Without it, a card of format 3 gives none."""
    bands: tuple[Band, ...] = ()
    """Named ranges of the total, in increasing order."""
    population: str | None = None
    """The patients that the probabilities apply to. It accompanies each of them."""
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
        self.link_function.validate(self.target, self.flag, self.interval, self.risk)
        validate_formulas(self.features, self.checks)
        if self.bands:
            validate_bands(self.bands)
            if self.risk and self.bands[0].risk is not None:
                raise ValueError("a model may have a risk, or bands with risks, but not both")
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
    def total_unit(self) -> str | None:
        """The unit of the total and of the points. A score has none."""
        return self.target.unit if self.link_function.estimates_target else None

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
    def link_function(self) -> Link:
        """The link that the field `link` names."""
        return LINKS[self.link]

    @cached_property
    def target_feature(self) -> Feature:
        """The target as a feature, for parsing and validating measurements of it."""
        return self.target.to_feature()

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
        return self.link_function.format_condition(self.target, self.flag)

    @property
    def flag_rule(self) -> str | None:
        """The flag's name and condition, then any cutoff of its own, with a score's risk there."""
        if self.flag is None or self.decision is None:
            return None

        rule = f"{self.flag.name}: {self.condition}"
        link, curve = self.link_function, self.risk_curve
        if not link.estimates_target or self.decision.cutoff != self.flag.threshold:
            comparison = f"{self.decision.comparator} {format_number(self.decision.cutoff)}"
            rule += f" (flagged when the {link.total_name} is {comparison})"
        if not link.estimates_target and curve and curve.slope > 0:
            (risk,) = curve.predict_probability(np.array([self.decision.cutoff]))
            rule += f", a risk of {min(risk, _MAX_STATED_RISK):.1%} or more"
        if self.flag.otherwise == "undecided":
            rule += "; otherwise undecided, never negative"
        return rule

    @cached_property
    def risk_function(self) -> RiskFunction | None:
        """The mapping from a total to its probabilities, or None if the model has none."""
        if self.risk:
            return self.risk.steps if isinstance(self.risk, RiskTable) else self.risk
        if self.bands and self.bands[0].risk is not None:
            return build_band_steps(self.bands)
        return self.link_function.default_risk if self.format < 3 else None

    @property
    def risk_curve(self) -> RiskCurve | None:
        """`risk_function`, if it is a logistic curve."""
        return self.risk_function if isinstance(self.risk_function, RiskCurve) else None

    @property
    def has_probability(self) -> bool:
        """Whether predictions have a `probability`."""
        return self.risk_function is not None

    @cached_property
    def risk_labels(self) -> list[str]:
        """The keys of a prediction's `risks`: the horizons, or each class but the lowest."""
        return [column.label for column in self.link_function.list_risk_columns(self.target)]

    @cached_property
    def risk_index(self) -> int:
        """The row of `predict_risks` that is the probability of `condition`."""
        return self.link_function.find_risk_index(self.target, self.flag)

    def predict_risks(self, totals: FloatArray) -> FloatArray:
        """Return the probabilities of `totals`, of shape (n_risks, n_records). NaN means none."""
        if self.risk_function is None:
            return np.full((1, len(totals)), np.nan)
        return self.risk_function.predict_risks(totals)

    def predict_probability(self, totals: FloatArray) -> FloatArray:
        """Return the probability of `condition` for each total. NaN means none."""
        probability: FloatArray = self.predict_risks(totals)[self.risk_index]
        return probability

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

    def count_bins(self, histogram: FeatureHistogram, values: FloatArray) -> NDArray[np.intp]:
        """Count the encoded `values` in each bin of `histogram`. The last bin counts unknowns."""
        bin_count = len(histogram.shares)
        edges = histogram.cuts or range(1, bin_count - 1)
        # Sorting is vectorized, unlike a search for each value. NaN sorts last.
        ends = np.sort(values).searchsorted([-np.inf, *edges, UNKNOWN])
        return np.diff(ends, append=len(values))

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
        if self.flag and self.flag.otherwise == "undecided":
            flag = np.where(flag == 1, flag, np.nan)
        if self.has_probability:
            probability = self.predict_probability(estimate)

        range_low = np.where(has_range, min_total, np.nan)
        range_high = np.where(has_range, max_total, np.nan)
        return Scores(estimate, low, high, range_low, range_high, flag, probability)

    def compute_scores_from_estimates(self, estimate: FloatArray, decimal_places: int) -> Scores:
        """Like `compute_scores`, for estimates of shape (n_records,) that have no range."""
        has_range = np.zeros(len(estimate))
        totals = np.array([estimate, estimate, estimate, has_range])
        return self.compute_scores(totals, decimal_places)

    def _build_outputs(self, values: FloatArray, scores: Scores) -> dict[str, Output]:
        """Return the outputs that follow from the encoded `values` and their `scores`."""
        outputs = scores.to_outputs()
        if self.format < 3:
            return outputs

        if self.risk_function is not None:
            low, high = self.risk_function.compute_risk_range(
                scores.range_low, scores.range_high, self.risk_index
            )
            outputs["probability_range"] = Ranges(low, high, "probability_")
        if self.bands:
            band_indices = find_band_indices(self.bands, *scores.extremes)
            outputs["band"] = Labels([band.name for band in self.bands], band_indices)
        if self.risk_labels:
            risks = self.predict_risks(scores.estimate)
            outputs["risks"] = NamedNumbers(self.risk_labels, risks, "risk_")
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
