"""The condition that a model flags."""

import operator
import re
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ModelError
from barocard_scoring.schema.columns import Name
from barocard_scoring.utils.frozen_model import FrozenModel, Number
from barocard_scoring.utils.number_text import parse_number

Comparator = Literal[">", ">=", "<", "<="]

_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_FLAG_SYNTAX = re.compile(r"(?P<name>[^<>=]*)(?P<comparator>[<>]=?)(?P<threshold>.+)")


def apply_comparator(
    values: NDArray[Any], comparator: Comparator, bound: float
) -> NDArray[np.bool_]:
    """Compare each of `values` with `bound`."""
    result: NDArray[np.bool_] = _OPERATORS[comparator](values, bound)
    return result


class Flag(FrozenModel):
    """A condition on the target, and the cutoff on the total that predicts it."""

    name: Name
    comparator: Comparator
    threshold: Number
    """The boundary of the condition, in the target's unit."""
    cutoff: Number | None = None
    """The total at which the flag is raised. Null means the threshold."""
    otherwise: Literal["negative", "undecided"] = "negative"
    """What a total that does not raise the flag means. An undecided flag is null, never false."""
    horizon: Number | None = None
    """For a time to an event: the horizon of the condition. Null means the first."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a condition such as '>=140' or 'hypertension >= 140', or raise `ModelError`."""
        match = _FLAG_SYNTAX.fullmatch(text.replace("≥", ">=").replace("≤", "<="))
        threshold = parse_number(match["threshold"]) if match else None
        if not match or threshold is None:
            raise ModelError(
                "the flag must be >, >=, < or <= and a number, such as '>20' or 'ph > 20', "
                f"got {text!r}"
            )

        comparator = match["comparator"]
        default_name = "high" if ">" in comparator else "low"
        name = match["name"].strip(" :") or default_name
        fields = {"name": name, "comparator": comparator, "threshold": threshold}
        return cls.from_dict(fields, "flag")

    @property
    def is_greater_than(self) -> bool:
        """Whether the condition is true for high values of the target."""
        return ">" in self.comparator

    def evaluate_condition(self, target: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether each measured value of the target meets the condition."""
        return apply_comparator(target, self.comparator, self.threshold)
