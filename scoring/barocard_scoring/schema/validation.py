"""Validation of an encoded feature matrix."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from math import inf, nextafter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Column, Feature, format_bounds, resolve_bounds
from barocard_scoring.schema.derivation import FeatureDeriver
from barocard_scoring.schema.formulas import Check
from barocard_scoring.schema.parsing import (
    ABSENT,
    INVALID,
    MAX_FLOAT,
    UNKNOWN,
    FloatArray,
    find_bin_indices,
)


class ValidationIssue(NamedTuple):
    """An error or a warning about one field. It never contains the value.

    Attributes
    ----------
    field : str
        The feature's name.
    cause : str
        A predicate that follows the name, such as "is outside its valid limits".
    is_error : bool
        Whether the record is rejected.
    is_absent : bool
        Whether the record lacks the field.
    """

    field: str
    cause: str
    is_error: bool
    is_absent: bool = False

    @property
    def message(self) -> str:
        """The issue as a sentence."""
        return f"{self.field} {self.cause}"


class IssueInterval(NamedTuple):
    """The encoded values from `start` up to the start of the next interval."""

    start: float
    issue: ValidationIssue | None


class FeatureValidator:
    """Derives features, and finds the errors and warnings in an encoded feature matrix.

    Each feature's encoded values are partitioned into intervals with one issue each, so a single
    search validates a whole column. NaN sorts after infinity, which gives it its own interval.

    Parameters
    ----------
    features : sequence of Feature
        The features, in the order of the matrix.
    unknown_warnings : mapping of str to str
        The cause to report for an unknown value, by feature name. Other unknowns have no issue.
    reject_unknown : bool, default=False
        Whether every unknown value is an error.
    checks : sequence of str, default=()
        The conditions that a record must meet.
    scored_names : collection of str, optional
        The features that give points: by default, all. A record may omit any other input of a
        formula, if it gives that formula's result.

    Attributes
    ----------
    intervals : list of list of IssueInterval
        Each feature's partition: absent, its finite values, invalid, then unknown.
    issues : list of ValidationIssue or None
        The issue for each issue code. Code 0 means that there is none.
    is_error : ndarray of shape (n_issue_codes,)
        Whether each issue code rejects its record.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        unknown_warnings: Mapping[str, str],
        reject_unknown: bool = False,
        *,
        checks: Sequence[str] = (),
        scored_names: Collection[str] | None = None,
    ) -> None:
        self.intervals: list[list[IssueInterval]] = []
        self.rejects_unknown = reject_unknown
        self.issues: list[ValidationIssue | None] = [None]
        self._lookups: list[tuple[FloatArray, NDArray[np.intp]]] = []
        self._valid_starts = np.empty((len(features), 1))
        self._valid_stops = np.empty((len(features), 1))

        for index, feature in enumerate(features):
            cause = "must be known" if reject_unknown else unknown_warnings.get(feature.name)
            unknown_issue = ValidationIssue(feature.name, cause, reject_unknown) if cause else None
            intervals = [*_build_intervals(feature), IssueInterval(UNKNOWN, unknown_issue)]

            self.intervals.append(intervals)
            edges = np.array([interval.start for interval in intervals[1:]])
            issue_codes = np.array([self._register_issue(interval.issue) for interval in intervals])
            self._lookups.append((edges, issue_codes))
            self._valid_starts[index], self._valid_stops[index] = _find_valid_range(intervals)

        self._names = [feature.name for feature in features]
        self._deriver = FeatureDeriver(
            features, self._names if scored_names is None else scored_names
        )
        self._checks = [Check(text) for text in checks]
        derived_features = self._deriver.derived_features
        rule_issues = [
            *map(describe_undefined_formula, derived_features),
            *map(_describe_inconsistent_value, derived_features),
            *map(describe_broken_check, self._checks),
        ]
        self._rule_codes = np.array([[self._register_issue(issue)] for issue in rule_issues])
        self.is_error = np.array([bool(issue and issue.is_error) for issue in self.issues])

    @cached_property
    def messages(self) -> list[str]:
        """The message of each issue code."""
        return [issue.message if issue else "" for issue in self.issues]

    def validate(self, values: FloatArray) -> NDArray[np.intp]:
        """Fill in the derived features of `values`, in place, and return the issue codes.

        Parameters
        ----------
        values : ndarray of shape (n_features, n_records)
            The encoded values.

        Returns
        -------
        ndarray of shape (n_features + 2 * n_formulas + n_checks, n_records)
            The code of each value, followed by those of the formulas and checks.
        """
        if not self._rule_codes.size:
            return self._validate_values(values)

        is_undefined, is_inconsistent = self._deriver.derive(values)
        rows = dict(zip(self._names, values, strict=True))
        is_broken = [~check.evaluate(rows) for check in self._checks]
        has_issue = np.array([*is_undefined, *is_inconsistent, *is_broken])
        return np.concatenate([self._validate_values(values), has_issue * self._rule_codes])

    def _validate_values(self, values: FloatArray) -> NDArray[np.intp]:
        issue_codes = np.zeros(values.shape, np.intp)
        is_valid = (values >= self._valid_starts) & (values < self._valid_stops)
        for index in (~is_valid.all(axis=1)).nonzero()[0].tolist():  # most features need no search
            edges, interval_codes = self._lookups[index]
            issue_codes[index] = interval_codes.take(find_bin_indices(edges, values[index]))
        return issue_codes

    def group_issues_by_record(
        self, issue_codes: NDArray[np.intp]
    ) -> dict[int, list[ValidationIssue]]:
        """Return the issues of each record that has any, ordered by record and then by feature."""
        codes_by_record = issue_codes.T
        record_indices, feature_indices = codes_by_record.nonzero()
        nonzero_codes = codes_by_record[record_indices, feature_indices]

        issues_by_record = defaultdict(list)
        for record_index, code in zip(record_indices.tolist(), nonzero_codes.tolist(), strict=True):
            issues_by_record[record_index].append(self.issues[code])
        return issues_by_record

    def _register_issue(self, issue: ValidationIssue | None) -> int:
        """Add an issue to `issues`, and return its code."""
        if issue is None:
            return 0
        self.issues.append(issue)
        return len(self.issues) - 1


def describe_undefined_formula(feature: Column) -> ValidationIssue:
    """Return the error of a record for which the formula of `feature` has no result."""
    cause = (
        f"cannot be derived from {' and '.join(feature.input_names)}: its formula divides by zero, "
        "or takes a logarithm, root or power that has no finite result"
    )
    return ValidationIssue(feature.name, cause, is_error=True)


def describe_broken_check(check: Check) -> ValidationIssue:
    """Return the error of a record that does not pass `check`."""
    first_name, *other_names = check.names
    subject = f"contradicts {' and '.join(other_names)}" if other_names else "is not valid"
    return ValidationIssue(first_name, f"{subject}: expected {check.text}", is_error=True)


def _describe_inconsistent_value(feature: Column) -> ValidationIssue:
    input_names = " and ".join(feature.input_names)
    cause = f"contradicts {input_names}: expected {feature.formula}, within rounding"
    return ValidationIssue(feature.name, cause, is_error=True)


def _build_intervals(feature: Feature) -> list[IssueInterval]:
    """Partition all encoded values except NaN, in increasing order."""
    absent_issue = _make_error(feature, "is absent")._replace(is_absent=True)
    if feature.type == "category":
        finite_intervals = _build_level_intervals(feature)
        invalid_issue = _make_error(feature, "is not a listed level")
    else:
        finite_intervals = _build_number_intervals(feature)
        invalid_issue = _make_error(feature, "is not a finite number")
    return [
        IssueInterval(ABSENT, absent_issue),
        *finite_intervals,
        IssueInterval(INVALID, invalid_issue),
    ]


def _find_valid_range(intervals: Sequence[IssueInterval]) -> tuple[float, float]:
    """Return the start and stop of the first run of intervals without an issue, if there is one."""
    remaining = iter(intervals)
    start = next((interval.start for interval in remaining if not interval.issue), inf)
    stop = next((interval.start for interval in remaining if interval.issue), inf)
    return start, stop


def _build_level_intervals(feature: Feature) -> list[IssueInterval]:
    unseen_issue = _make_warning(feature, "is a level that training never saw")
    return [
        IssueInterval(level_index, unseen_issue if level in feature.unseen_levels else None)
        for level_index, level in enumerate(feature.levels)
    ]


def _build_number_intervals(feature: Feature) -> list[IssueInterval]:
    low, high = resolve_bounds(feature.limits)
    seen_low, seen_high = np.clip(resolve_bounds(feature.seen), low, high).tolist()
    seen_range = f"the range seen in training ({format_bounds(feature.seen, feature.unit)})"
    limits_issue = _make_error(feature, "is outside its valid limits")
    return [
        IssueInterval(-MAX_FLOAT, limits_issue),
        IssueInterval(max(low, -MAX_FLOAT), _make_warning(feature, f"is below {seen_range}")),
        IssueInterval(max(seen_low, -MAX_FLOAT), None),
        IssueInterval(nextafter(seen_high, inf), _make_warning(feature, f"is above {seen_range}")),
        IssueInterval(nextafter(high, inf), limits_issue),
    ]


def _make_error(feature: Feature, cause: str) -> ValidationIssue:
    cause = f"{cause}: expected {feature.valid_values_text}"
    return ValidationIssue(feature.name, cause, is_error=True)


def _make_warning(feature: Feature, cause: str) -> ValidationIssue:
    return ValidationIssue(feature.name, cause, is_error=False)
