"""Link functions: how a model's total relates to its target."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from barocard_scoring.models.calibration import PredictionInterval, RiskCurve
from barocard_scoring.models.flag import Comparator, Flag

LinkName = Literal["identity", "logistic"]


class Link(ABC):
    """The behaviour that depends on a model's stored `link` field.

    Attributes
    ----------
    name : {"identity", "logistic"}
        The stored value of `link`.
    estimates_target : bool
        Whether the total is in the target's unit, and so comparable with a measurement.
    total_name : str
        The noun for the total in printed text.
    description : str
        What the model outputs, with its article.
    primary_metric, calibration_metric : str
        The names of the metrics that summarize the model's accuracy and its systematic error.
    default_method : str
        The training method for a card that does not record one.
    default_risk : RiskCurve or None
        The risk curve of a model that stores none.
    """

    name: ClassVar[LinkName]
    estimates_target: ClassVar[bool]
    total_name: ClassVar[str]
    description: ClassVar[str]
    primary_metric: ClassVar[str]
    calibration_metric: ClassVar[str]
    default_method: ClassVar[str]
    default_risk: ClassVar[RiskCurve | None]

    @abstractmethod
    def format_title(self, target_text: str, condition: str | None) -> str:
        """Return the heading of a model, from its target's description and flagged condition."""

    @abstractmethod
    def get_flag_comparator(self, flag: Flag) -> Comparator:
        """Return the comparison of the total with the cutoff that raises `flag`."""

    @abstractmethod
    def validate(self, flag: Flag | None, interval: PredictionInterval | None) -> None:
        """Raise `ValueError` if this link does not support a model's flag or interval."""


class IdentityLink(Link):
    """The total is an estimate of the target."""

    name = "identity"
    estimates_target = True
    total_name = "estimate"
    description = "an estimate"
    primary_metric = "mae"
    calibration_metric = "bias"
    default_method = "regscore"
    default_risk = None

    def format_title(self, target_text: str, condition: str | None) -> str:
        return target_text

    def get_flag_comparator(self, flag: Flag) -> Comparator:
        return flag.comparator

    def validate(self, flag: Flag | None, interval: PredictionInterval | None) -> None:
        """Accept every flag and interval."""


class LogisticLink(Link):
    """The total is a score that increases with the risk of the flagged condition."""

    name = "logistic"
    estimates_target = False
    total_name = "score"
    description = "a risk score"
    primary_metric = "auc"
    calibration_metric = "calibration_intercept"
    default_method = "ics"
    default_risk = RiskCurve(intercept=0, slope=1)

    def format_title(self, target_text: str, condition: str | None) -> str:
        return f"Risk score for {condition or target_text}"

    def get_flag_comparator(self, flag: Flag) -> Comparator:
        return ">="

    def validate(self, flag: Flag | None, interval: PredictionInterval | None) -> None:
        if flag and flag.cutoff is None:
            raise ValueError("the flag of a logistic card needs a cutoff on the score")
        if interval:
            raise ValueError("a logistic card has no interval")


IDENTITY = IdentityLink()
LOGISTIC = LogisticLink()
LINKS: dict[LinkName, Link] = {link.name: link for link in (IDENTITY, LOGISTIC)}
