"""The validated, encoded columns that trainers work on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.models.target import Target
from barocard_scoring.schema.columns import Column, Feature, Schema
from barocard_scoring.schema.derivation import add_formula_inputs, select_checks
from barocard_scoring.schema.parsing import UNKNOWN, FloatArray
from barocard_scoring.tabular.dataframe_parsing import find_columns
from barocard_training.data.type_inference import to_canonical_array

MIN_ROWS = 10


class UnusedColumn(NamedTuple):
    """A column that is no feature."""

    name: str
    reason: str
    """A predicate of the column, such as "holds dates"."""


def get_target_column(y: FloatArray) -> FloatArray:
    """Return the values of the target's own column. For a time to an event, that is the status."""
    return y if y.ndim == 1 else y[:, 0]


@dataclass(frozen=True)
class Cohort:
    """Validated training data."""

    features: tuple[Feature, ...]
    values: tuple[FloatArray, ...]
    """Each feature's encoded values: numbers or level indices, with NaN where missing. Complete
    booleans are int8: use `get_feature_values` for a matrix of floats."""
    target: Target
    y: FloatArray
    """Numbers or class indices, or for a time to an event, statuses and times of shape (rows, 2).
    It contains NaN only with `keep_unlabeled`."""
    groups: NDArray[np.intp] | None
    """Each row's group index. A group, such as one patient's visits, is never split."""
    schema: Schema
    """The declared schema, completed with the inferred types, levels and limits."""
    rows: NDArray[np.intp]
    """Each row's index in the input table."""
    group: str | None = None
    """The name of the group column. Without one, `groups` may still join identical rows."""
    declarations: tuple[Column, ...] = ()
    """The entries of the user's schema. A declared feature is not a leak."""
    formula_inputs: tuple[Feature, ...] = ()
    """The columns that a derived feature reads, and that get no points themselves."""
    unused_columns: tuple[UnusedColumn, ...] = ()
    """The table's columns that are neither the target nor a feature."""

    @property
    def group_indices(self) -> NDArray[np.intp]:
        """Each row's group index. Without `groups`, each row is a group of its own."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    def count_groups(self, row_mask: NDArray[np.bool_] | None = None) -> int:
        """Return the number of groups, or of those that have a row in `row_mask`."""
        return int(np.count_nonzero(np.bincount(self.group_indices, row_mask)))

    def select_rows(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        """Return the `rows`, a mask or indices, with the groups renumbered from 0."""
        groups = None if self.groups is None else pd.factorize(self.groups[rows])[0]
        values = tuple(column[rows] for column in self.values)
        return replace(self, values=values, y=self.y[rows], groups=groups, rows=self.rows[rows])

    def select_features(self, indices: Sequence[int]) -> Self:
        """Return the features at `indices`, in that order."""
        return replace(
            self,
            features=tuple(self.features[index] for index in indices),
            values=tuple(self.values[index] for index in indices),
        )

    def get_feature_values(self, features: Sequence[Feature]) -> FloatArray:
        """Return the encoded values of a model's features, with shape (features, rows).

        Those of `formula_inputs` are unknown: the derived values are already there.
        """
        indices = {feature.name: index for index, feature in enumerate(self.features)}
        input_names = {feature.name for feature in self.formula_inputs}
        values = np.full((len(features), len(self.y)), UNKNOWN)
        for feature, row in zip(features, values, strict=True):
            if feature.name not in input_names:
                row[:] = self.values[indices[feature.name]]
        return values

    def select_model_inputs(self, scored_names: Collection[str]) -> dict[str, Any]:
        """Return a card's `features` and `checks`, given the features that its terms score.

        The card also holds what their formulas read, and each check that needs no other field.
        """
        available = [*self.features, *self.formula_inputs]
        names = add_formula_inputs(scored_names, available)
        return {
            "features": [feature for feature in available if feature.name in names],
            "checks": select_checks(self.schema.checks, names),
        }

    def get_network_inputs(self) -> dict[str, Any]:
        """Return the `features` and `checks` of an image model, which has no unscored feature.

        A derived feature keeps its formula only if all that it reads are features too.
        """
        names = {feature.name for feature in self.features}
        features = [
            item
            if names.issuperset(item.input_names)
            else item.model_copy(update={"formula": None})
            for item in self.features
        ]
        return {"features": features, "checks": select_checks(self.schema.checks, names)}

    def find_feature_indices(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the named features, or raise a `TableError`."""
        feature_names = [feature.name for feature in self.features]
        return find_columns(feature_names, names, " among its usable features")

    def compute_sha256(self) -> str:
        """Hash the encoded features and the target."""
        digest = sha256()
        for column in (*self.values, self.y):
            digest.update(to_canonical_array(column).data)
        return digest.hexdigest()
