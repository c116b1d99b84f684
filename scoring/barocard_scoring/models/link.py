"""Link functions: what a model's total means for its target."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from barocard_scoring.models.calibration import PredictionInterval, RiskCurve
from barocard_scoring.models.flag import Comparator, Flag
from barocard_scoring.models.risk import RiskTable
from barocard_scoring.models.target import FollowUp, Target
from barocard_scoring.utils.number_text import format_number

LinkName = Literal["identity", "logistic", "survival", "ordinal"]

_PLURAL_UNITS = ("minutes", "hours", "days", "weeks", "months", "years")


class RiskColumn(NamedTuple):
    """One of the several probabilities that a model gives for each total.

    Attributes
    ----------
    label : str
        Its key in a prediction's `risks`: a horizon or a class.
    heading : str
        Its heading in the printed table, such as 'within 5 years'.
    condition : str
        What it is the probability of, such as 'death = 1 within 5 years'.
    """

    label: str
    heading: str
    condition: str


class Link(ABC):
    """The behavior that depends on a model's stored `link` field.

    Attributes
    ----------
    name : {"identity", "logistic", "survival", "ordinal"}
        The stored value of `link`.
    estimates_target : bool
        Whether the total is in the target's unit, and so comparable with a measurement.
    total_name : str
        The noun for the total in printed text.
    description : str
        What the model outputs, with its article.
    default_method : str
        The training method for a card that does not record one.
    default_risk : RiskCurve or None
        In formats 1 and 2, the risk curve of a model that stores none.
    """

    name: ClassVar[LinkName]
    estimates_target: ClassVar[bool]
    total_name: ClassVar[str]
    description: ClassVar[str]
    default_method: ClassVar[str]
    default_risk: ClassVar[RiskCurve | None] = None

    @abstractmethod
    def format_title(self, target_text: str, condition: str | None) -> str:
        """Return the heading of a model, from its target's description and flagged condition."""

    @abstractmethod
    def get_flag_comparator(self, flag: Flag) -> Comparator:
        """Return the comparison of the total with the cutoff that raises `flag`."""

    def list_risk_columns(self, target: Target) -> list[RiskColumn]:
        """Return the entries of a prediction's `risks`. A model with one probability has none."""
        return []

    def find_risk_index(self, target: Target, flag: Flag | None) -> int:
        """Return which of a total's probabilities is the prediction's `probability`."""
        return 0

    def format_condition(self, target: Target, flag: Flag | None) -> str | None:
        """Return the condition on the target that the flag and `probability` predict."""
        if columns := self.list_risk_columns(target):
            return columns[self.find_risk_index(target, flag)].condition
        if flag is None:
            return None
        if target.classes:
            return f"{target.name} = {target.classes[1]}"
        return f"{target.name} {flag.comparator} {format_number(flag.threshold)}"

    def validate(
        self,
        target: Target,
        flag: Flag | None,
        interval: PredictionInterval | None,
        risk: RiskCurve | RiskTable | None,
    ) -> None:
        """Raise `ValueError` if this link does not support these fields of a model."""
        if bool(target.follow_up) != (self.name == "survival"):
            raise ValueError('a target needs follow_up if and only if the link is "survival"')
        if bool(target.levels) != (self.name == "ordinal"):
            raise ValueError('a target needs levels if and only if the link is "ordinal"')

        columns = self.list_risk_columns(target)
        if isinstance(risk, RiskTable) and risk.risk_count != (len(columns) or 1):
            raise ValueError(
                f"each row of the risk table needs a score and {len(columns) or 1} probabilities, "
                f"got {risk.risk_count}"
            )
        if columns and not isinstance(risk, RiskTable):
            raise ValueError(f"a {self.name} card needs a risk table")
        if flag is None:
            return

        horizons = target.follow_up.horizons if target.follow_up else ()
        if flag.horizon not in (None, *horizons):
            raise ValueError(
                f"the flag's horizon must be one of the target's, got {flag.horizon:g}"
            )
        is_flagged = flag.evaluate_condition(np.array([0.0, 1.0])).tolist()
        if (target.classes or target.follow_up) and is_flagged != [False, True]:
            raise ValueError("with classes, the flag's condition must be > 0.5: the second class")


class IdentityLink(Link):
    """The total is an estimate of the target."""

    name = "identity"
    estimates_target = True
    total_name = "estimate"
    description = "an estimate"
    default_method = "regscore"

    def format_title(self, target_text: str, condition: str | None) -> str:
        return target_text

    def get_flag_comparator(self, flag: Flag) -> Comparator:
        return flag.comparator


class ScoreLink(Link):
    """The total is a score without a unit, which increases with the risk."""

    estimates_target = False
    total_name = "score"

    def format_title(self, target_text: str, condition: str | None) -> str:
        return f"Risk score for {target_text}"

    def get_flag_comparator(self, flag: Flag) -> Comparator:
        return ">="

    def validate(
        self,
        target: Target,
        flag: Flag | None,
        interval: PredictionInterval | None,
        risk: RiskCurve | RiskTable | None,
    ) -> None:
        super().validate(target, flag, interval, risk)
        if flag and flag.cutoff is None:
            raise ValueError(f"the flag of a {self.name} card needs a cutoff on the score")
        if interval:
            raise ValueError(f"a {self.name} card has no interval")


class LogisticLink(ScoreLink):
    """The score predicts the flagged condition."""

    name = "logistic"
    description = "a risk score"
    default_method = "ics"
    default_risk = RiskCurve(intercept=0, slope=1)

    def format_title(self, target_text: str, condition: str | None) -> str:
        return super().format_title(condition or target_text, condition)


class SurvivalLink(ScoreLink):
    """The score predicts the event by each horizon."""

    name = "survival"
    description = "a time-to-event score"
    default_method = "survival"

    def list_risk_columns(self, target: Target) -> list[RiskColumn]:
        follow_up = target.follow_up
        assert follow_up
        columns = []
        for label in map(format_number, follow_up.horizons):
            heading = _format_horizon(follow_up, label)
            columns.append(
                RiskColumn(label, heading, f"{target.name} = {follow_up.event} {heading}")
            )
        return columns

    def find_risk_index(self, target: Target, flag: Flag | None) -> int:
        assert target.follow_up
        return target.follow_up.horizons.index(flag.horizon) if flag and flag.horizon else 0


class OrdinalLink(ScoreLink):
    """The score predicts each class or higher. A flag's threshold is an index into the levels."""

    name = "ordinal"
    description = "a score for ordered classes"
    default_method = "ordinal"

    def list_risk_columns(self, target: Target) -> list[RiskColumn]:
        headings = [*(f"{level} or higher" for level in target.levels[1:-1]), target.levels[-1]]
        return [
            RiskColumn(level, heading, f"{target.name} = {heading}")
            for level, heading in zip(target.levels[1:], headings, strict=True)
        ]

    def find_risk_index(self, target: Target, flag: Flag | None) -> int:
        if flag is None:
            return 0
        return int(flag.evaluate_condition(np.arange(1.0, len(target.levels))).argmax())

    def validate(
        self,
        target: Target,
        flag: Flag | None,
        interval: PredictionInterval | None,
        risk: RiskCurve | RiskTable | None,
    ) -> None:
        if len(target.levels) < 2:
            raise ValueError("the target of an ordinal card needs at least two levels")
        super().validate(target, flag, interval, risk)
        ends = np.array([0.0, len(target.levels) - 1])
        if flag and flag.evaluate_condition(ends).tolist() != [False, True]:
            raise ValueError(
                "with levels, the flag's condition must be >= the index of a level, "
                f"in [1, {len(target.levels) - 1}]"
            )


def _format_horizon(follow_up: FollowUp, horizon: str) -> str:
    """Return a phrase such as 'within 5 years'. The time column's name may be its unit."""
    unit = follow_up.unit or (follow_up.time if follow_up.time in _PLURAL_UNITS else None)
    if unit is None:
        return f"by {follow_up.time} = {horizon}"
    is_singular = horizon == "1" and unit in _PLURAL_UNITS
    return f"within {horizon} {unit.removesuffix('s') if is_singular else unit}"


IDENTITY = IdentityLink()
LOGISTIC = LogisticLink()
LINKS: dict[LinkName, Link] = {
    link.name: link for link in (IDENTITY, LOGISTIC, SurvivalLink(), OrdinalLink())
}
