"""Column declarations: the type, unit and valid values of each column."""

from collections.abc import Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from math import inf
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from barocard_scoring.schema.formulas import Check, CheckText, Formula, FormulaText
from barocard_scoring.utils.frozen_model import FrozenModel, Number, validate_unique
from barocard_scoring.utils.name_matching import NameIndex, normalize_level, normalize_text
from barocard_scoring.utils.number_text import format_number

SCHEMA_FILE = "schema.json"
# An export of the prediction log has this marker, and identifies patients by this group column.
EXPORT_MARKER_COLUMN = "barocard_request_id"
EXPORT_GROUP_COLUMN = "id"
MAX_FORMULA_COUNT = 200


def _convert_level_to_text(value: object) -> object:
    """Convert a JSON scalar to a string. Other types are left for pydantic to reject."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return format_number(value)
    return normalize_text(str(value)) if isinstance(value, str | int) else value


Name = Annotated[str, Field(min_length=1)]
Level = Annotated[
    Name, BeforeValidator(_convert_level_to_text, json_schema_input_type=str | float | bool)
]
Bounds = tuple[Number | None, Number | None]


def resolve_bounds(bounds: Bounds | None) -> tuple[float, float]:
    """Return bounds with infinity on each open side."""
    low, high = bounds or (None, None)
    return -inf if low is None else low, inf if high is None else high


def format_bounds(bounds: Bounds | None, unit: str | None) -> str:
    """Format bounds as text, such as '2 to 100 %' or 'at most 2.87'."""
    low, high = bounds or (None, None)
    suffix = f" {unit}" if unit else ""
    if low is None:
        return "" if high is None else f"at most {format_number(high)}{suffix}"
    if high is None:
        return f"at least {format_number(low)}{suffix}"
    return f"{format_number(low)} to {format_number(high)}{suffix}"


class Coding(FrozenModel):
    """A code in a terminology such as LOINC, in the form that FHIR uses."""

    system: Name
    """The terminology's URI, such as http://loinc.org."""
    code: Name

    def __str__(self) -> str:
        return f"{self.system}|{self.code}"


class Column(FrozenModel):
    """The declaration of one column. Training infers the fields that are omitted."""

    name: Name
    type: Literal["number", "category"] | None = None
    label: str | None = None
    unit: str | None = None
    limits: Bounds | None = None
    """The lowest and highest valid number. Null leaves a side open."""
    levels: tuple[Level, ...] = ()
    """Every valid value of a category."""
    unknown_codes: tuple[Level, ...] = ()
    """Values that mean unknown, such as -999."""
    codes: tuple[Coding, ...] = ()
    """The codes by which a FHIR Observation matches this column."""
    max_age_days: Annotated[Number, Field(ge=0)] | Literal["default"] | None = "default"
    """How old a FHIR Observation may be. Null is no limit. The service sets the default."""
    absent_level: Level | None = None
    """The level of a category when a FHIR Bundle has no Observation or Condition for it."""
    formula: FormulaText | None = None
    """How a number is derived from other columns, such as weight / (height / 100)^2."""

    @model_validator(mode="after")
    def _validate_column(self) -> Self:
        low, high = resolve_bounds(self.limits)
        if low > high:
            raise ValueError(f"the limits of {self.name} must be [lowest, highest]")

        is_categorical = self.levels or self.type == "category"
        is_numeric = self.limits or self.type == "number"
        if is_categorical and is_numeric:
            raise ValueError(f"{self.name} must be a number with limits or a category with levels")

        if is_categorical and self.formula:
            raise ValueError(f"{self.name} has a formula, so it must be a number")
        if self.levels and self.absent_level not in (None, *self.levels):
            raise ValueError(f"the absent_level of {self.name} must be one of its levels")

        validate_unique(self.levels, "level")
        if any(map(self.is_unknown_code, self.levels)):
            raise ValueError(f"a level of {self.name} is also one of its unknown codes")
        return self

    @cached_property
    def _unknown_keys(self) -> frozenset[str]:
        return frozenset(map(normalize_level, self.unknown_codes))

    @cached_property
    def parsed_formula(self) -> Formula | None:
        """The parsed `formula`, or None if the column is not derived."""
        return Formula(self.formula) if self.formula else None

    @property
    def input_names(self) -> tuple[str, ...]:
        """The columns that `formula` reads."""
        return self.parsed_formula.names if self.parsed_formula else ()

    def get_max_age_days(self, default: float | None) -> float | None:
        """Return `max_age_days`, or `default` if it is not declared. None means no limit."""
        return default if self.max_age_days == "default" else self.max_age_days

    def is_unknown_code(self, text: str) -> bool:
        """Return whether `text` matches one of `unknown_codes`."""
        return bool(self.unknown_codes) and normalize_level(text) in self._unknown_keys


class Feature(Column):
    """One input of a model."""

    type: Literal["number", "category"]
    seen: Bounds | None = None
    """The lowest and highest number in the training data."""
    unseen_levels: tuple[Level, ...] = ()
    """Valid levels that the training data lacked."""

    @model_validator(mode="after")
    def _validate_feature(self) -> Self:
        if self.type == "category" and not self.levels:
            raise ValueError(f"the category {self.name} needs its levels")
        if not set(self.unseen_levels) <= set(self.levels):
            raise ValueError(f"an unseen level of {self.name} is not one of its levels")
        low, high = resolve_bounds(self.seen)
        if low > high:
            raise ValueError(f"the seen range of {self.name} must be [lowest, highest]")
        return self

    @cached_property
    def level_indices(self) -> dict[str, int]:
        """The index of each level, which is its encoded value."""
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def level_index(self) -> NameIndex:
        """The index that matches string variants of the levels."""
        return NameIndex(self.levels, normalize_level)

    @cached_property
    def valid_values_text(self) -> str:
        """The valid values, as a phrase for messages and the printed card."""
        if self.type == "category":
            return "one of " + ", ".join(map(repr, self.levels))
        limits = format_bounds(self.limits, self.unit)
        text = f"a number, {limits}" if limits else "a number"
        return f"{text}, derived as {self.formula}" if self.formula else text


def sort_derived_columns[T: Column](columns: Sequence[T]) -> list[T]:
    """Return the columns with a formula, each after those that it reads, or raise `ValueError`."""
    derived = {column.name: column for column in columns if column.formula}
    sorter = TopologicalSorter({name: column.input_names for name, column in derived.items()})
    try:
        return [derived[name] for name in sorter.static_order() if name in derived]
    except CycleError as error:
        raise ValueError(f"the formula of {error.args[1][0]} depends on itself") from None


def validate_formulas(
    columns: Sequence[Column], checks: Sequence[str], *, allow_undeclared: bool = False
) -> set[str]:
    """Return the names that formulas and `checks` read. Raise `ValueError` unless all are valid."""
    names_by_source = {
        f"the formula of {column.name}": column.input_names
        for column in sort_derived_columns(columns)
    }
    names_by_source |= {f"the check {text!r}": Check(text).names for text in checks}
    if len(names_by_source) > MAX_FORMULA_COUNT:
        raise ValueError(f"there may be at most {MAX_FORMULA_COUNT} formulas and checks")

    declared = {column.name: column for column in columns}
    for source, names in names_by_source.items():
        for name in names:
            if name not in declared and not allow_undeclared:
                raise ValueError(f"{source} uses {name}, which is not among the features")
            if name in declared and (declared[name].levels or declared[name].type == "category"):
                raise ValueError(f"{source} uses {name}, which is not a number")
    return {name for names in names_by_source.values() for name in names}


class Schema(FrozenModel):
    """The contents of a `schema.json`: what training should know about a table's columns.

    Parameters
    ----------
    columns : sequence of Column or dict, optional
        The declarations. Training infers the columns and fields that are omitted.
    ignore : sequence of str, optional
        Columns that training leaves out.
    synthetic : bool, default=False
        Whether the rows are synthetic.
    notice : str, optional
        Text that accompanies every prediction.
    checks : sequence of str, optional
        Conditions that every record must meet, such as 'rvesv < rvedv'.

    Examples
    --------
    >>> from barocard import Schema
    >>> schema = Schema(columns=[{"name": "age", "unit": "years", "limits": [18, 110]}])
    >>> schema.columns[0].limits
    (18.0, 110.0)
    """

    columns: tuple[Column, ...] = ()
    ignore: tuple[Name, ...] = ()
    """Columns that training leaves out, if the table has them."""
    synthetic: StrictBool = False
    """Whether the rows are synthetic. Every prediction of a model trained on them says so."""
    notice: str | None = None
    """Text that accompanies every prediction."""
    checks: tuple[CheckText, ...] = ()
    """Conditions that every record must meet, such as rvesv < rvedv."""

    @model_validator(mode="after")
    def _validate_schema(self) -> Self:
        validate_unique((column.name for column in self.columns), "column")
        validate_formulas(self.columns, self.checks, allow_undeclared=True)
        return self

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read a schema from a file.

        Parameters
        ----------
        path : str or Path
            The `schema.json`, such as the one that training writes beside a model.

        Returns
        -------
        Schema

        Raises
        ------
        BarocardError
            If the file is not a valid schema.
        """
        return cls.from_json(Path(path).read_bytes(), str(path))
