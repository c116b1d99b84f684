"""Derived features: which inputs they need, and their values in an encoded feature matrix."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import Column, sort_derived_columns
from barocard_scoring.schema.formulas import Check, Formula
from barocard_scoring.schema.parsing import ABSENT, INVALID, UNKNOWN, FloatArray

MAX_INPUT_DECIMAL_PLACES = 7


def add_formula_inputs(names: Iterable[str], columns: Sequence[Column]) -> set[str]:
    """Return `names` with all the columns that their formulas read, directly or not."""
    required_names = set(names)
    for column in reversed(sort_derived_columns(columns)):
        if column.name in required_names:
            required_names.update(column.input_names)
    return required_names


def select_checks(checks: Iterable[str], names: Collection[str]) -> tuple[str, ...]:
    """Return the checks that read only the features in `names`."""
    return tuple(text for text in checks if all(name in names for name in Check(text).names))


def find_missing_names(columns: Sequence[Column], present_names: Collection[str]) -> list[str]:
    """Return the columns that a table lacks, and that no derived column in it stands in for."""
    derived_columns = sort_derived_columns(columns)
    input_names = {name for column in derived_columns for name in column.input_names}
    required_names = {column.name for column in columns} - input_names
    for column in reversed(derived_columns):
        if column.name in required_names and column.name not in present_names:
            required_names.update(column.input_names)
    return [
        column.name
        for column in columns
        if column.name in required_names and column.name not in present_names and not column.formula
    ]


class FeatureDeriver:
    """Computes the derived features of an encoded feature matrix.

    Parameters
    ----------
    features : sequence of Column
        The features, in the order of the matrix.
    scored_names : collection of str
        The features that give points. An input of a formula is otherwise optional.

    Attributes
    ----------
    derived_features : list of Column
        The features with a formula. Each comes after those that it reads.
    """

    def __init__(self, features: Sequence[Column], scored_names: Collection[str]) -> None:
        self.derived_features = sort_derived_columns(features)
        self._names = [feature.name for feature in features]
        self._optional_names = {
            name
            for feature in self.derived_features
            for name in (feature.name, *feature.input_names)
            if name not in scored_names
        }

    def derive(self, values: FloatArray) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Fill in the derived rows of `values`, and make unneeded absent inputs unknown, in place.

        Returns
        -------
        is_undefined, is_inconsistent : ndarray of shape (n_derived_features, n_records)
            Whether the formula has no result for known inputs, and whether its result differs from
            the value that the record gives by more than rounding explains.
        """
        rows = dict(zip(self._names, values, strict=True))
        is_undefined, is_inconsistent = np.zeros(
            (2, len(self.derived_features), values.shape[1]), bool
        )
        has_supplied_value = any(
            np.isfinite(rows[item.name]).any() for item in self.derived_features
        )
        rounding_errors = {
            name: compute_rounding_errors(row) for name, row in rows.items() if has_supplied_value
        }

        for index, feature in enumerate(self.derived_features):
            formula, supplied = feature.parsed_formula, rows[feature.name]
            assert formula
            inputs = np.array([rows[name] for name in formula.names])
            computed = formula.evaluate(rows)
            is_computed = ~np.isnan(computed) & (supplied != INVALID)
            is_undefined[index] = np.isnan(computed) & np.isfinite(inputs).all(axis=0)

            if has_supplied_value:
                propagated = _propagate_errors(formula, rows, computed, rounding_errors)
                tolerance = rounding_errors[feature.name] + propagated
                is_inconsistent[index] = np.isfinite(supplied) & (
                    abs(supplied - computed) > tolerance
                )
                np.copyto(rounding_errors[feature.name], propagated, where=is_computed)

            supplied[(supplied == ABSENT) & (inputs != ABSENT).all(axis=0)] = UNKNOWN
            np.copyto(supplied, computed, where=is_computed & ~is_inconsistent[index])

        self._replace_unneeded_inputs(rows)
        return is_undefined, is_inconsistent

    def _replace_unneeded_inputs(self, rows: Mapping[str, FloatArray]) -> None:
        """Keep an optional feature absent only where deriving a required one needs it."""
        is_needed = {name: np.full(len(rows[name]), False) for name in self._optional_names}
        for feature in reversed(self.derived_features):
            is_missing = (rows[feature.name] == ABSENT) & is_needed.get(feature.name, True)
            for name in self._optional_names.intersection(feature.input_names):
                is_needed[name] |= is_missing
        for name in self._optional_names:
            rows[name][(rows[name] == ABSENT) & ~is_needed[name]] = UNKNOWN


def compute_rounding_errors(values: FloatArray) -> FloatArray:
    """Return half a unit in the last decimal place of each value: 0.5 for 61, and 0.05 for 1.8."""
    errors = np.full(len(values), 0.5 / 10**MAX_INPUT_DECIMAL_PLACES)
    with np.errstate(all="ignore"):
        for decimal_places in reversed(range(MAX_INPUT_DECIMAL_PLACES)):
            errors[values.round(decimal_places) == values] = 0.5 / 10**decimal_places
    return errors


def _propagate_errors(
    formula: Formula,
    rows: Mapping[str, FloatArray],
    result: FloatArray,
    errors: Mapping[str, FloatArray],
) -> FloatArray:
    """Sum, over the inputs, the largest change in `result` that each one's error can cause."""
    total = np.zeros(len(result))
    for name in formula.names:
        lower, upper = (
            formula.evaluate({**rows, name: rows[name] + sign * errors[name]}) for sign in (-1, 1)
        )
        total += np.nan_to_num(np.fmax(abs(lower - result), abs(upper - result)))
    return total
