"""What a model's total means: its interval, flag, risks and band."""

from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from barocard_scoring.models.calibration import PredictionInterval, RiskCurve
from barocard_scoring.models.flag import Comparator, Flag, apply_comparator
from barocard_scoring.models.link import LINKS, Link, LinkName
from barocard_scoring.models.risk import (
    Band,
    RiskField,
    RiskFunction,
    RiskTable,
    build_band_steps,
    find_band_indices,
    validate_bands,
)
from barocard_scoring.models.scores import Scores
from barocard_scoring.models.target import Target
from barocard_scoring.predictions.outputs import (
    Labels,
    NamedNumbers,
    Output,
    Ranges,
)
from barocard_scoring.schema.columns import (
    Feature,
)
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.frozen_model import FrozenModel
from barocard_scoring.utils.number_text import format_number

_MAX_STATED_RISK = 0.999  # A higher one would be rounded to a certainty.


class Decision(NamedTuple):
    """The comparison of a total that raises the flag."""

    comparator: Comparator
    cutoff: float


class OutputDefinition(FrozenModel):
    """The fields of a model that turn a total into a prediction, however the total was computed."""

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

    @model_validator(mode="after")
    def _validate_outputs(self) -> Self:
        self.link_function.validate(self.target, self.flag, self.interval, self.risk)
        if self.bands:
            validate_bands(self.bands)
            if self.risk and self.bands[0].risk is not None:
                raise ValueError("a model may have a risk, or bands with risks, but not both")
        return self

    @property
    def total_unit(self) -> str | None:
        """The unit of the total and of the points. A score has none."""
        return self.target.unit if self.link_function.estimates_target else None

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

    def _interpret_scores(self, scores: Scores) -> dict[str, Output]:
        """Return the outputs that follow from `scores`."""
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
        return outputs
