"""The linear map from the weights of rules to the rows that a card prints.

The search weights thresholds such as age ≥ 60, but a card prints bins such as 60 ≤ age < 70, whose
points are sums of those weights. The bound on the points applies to what is printed, so rounding
works on the printed rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from barocard_scoring.models.terms import Term
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.cohort import Cohort
from barocard_training.search.conditions import Condition
from barocard_training.search.integer_points import PointConstraints
from barocard_training.search.terms import FeatureBins, build_term, make_feature_bins


class _FeatureLayout(NamedTuple):
    bins: FeatureBins
    row_weights: FloatArray
    """Maps the weights of the feature's columns to the points of its rows: (rows, columns)."""
    bin_rows: FloatArray
    """One-hot, (bins + 1, rows): the row of each bin and of unknown. The reference has none."""
    has_unknown_row: bool
    constraints: PointConstraints


class CardLayout:
    """The rows of a card with the given rules.

    Parameters
    ----------
    cohort : Cohort
    conditions : sequence of Condition
        The model's columns. Those of one feature must be consecutive.
    means, weights : ndarray of shape (columns,)
        Each column's training mean, and its real-valued log-odds.
    constraints : FeatureConstraints
    max_points : int

    Attributes
    ----------
    row_weights : ndarray of shape (rows, columns)
        Maps column weights to the points of every row that is not a feature's reference.
    constraints : PointConstraints
    """

    def __init__(
        self,
        cohort: Cohort,
        conditions: Sequence[Condition],
        means: FloatArray,
        weights: FloatArray,
        constraints: FeatureConstraints,
        max_points: int,
    ) -> None:
        features = np.array([condition.feature for condition in conditions])
        self._layouts = {}
        for index in dict.fromkeys(features.tolist()):
            is_selected = features == index
            feature_conditions = [rule for rule in conditions if rule.feature == index]
            self._layouts[index] = _lay_out_feature(
                make_feature_bins(cohort, index, feature_conditions),
                feature_conditions,
                means[is_selected],
                weights[is_selected],
                index in constraints.required,
                constraints.directions.get(index, 0),
                max_points,
            )

        layouts = self._layouts.values()
        self.row_weights = block_diag(*(layout.row_weights for layout in layouts))
        self.constraints = PointConstraints(
            np.concatenate([layout.constraints.low for layout in layouts]),
            np.concatenate([layout.constraints.high for layout in layouts]),
            block_diag(*(layout.constraints.inequalities for layout in layouts)),
        )

    def build_terms(self, points: FloatArray) -> list[Term]:
        """Build the terms, in the cohort's order of features, from the `points` of each row."""
        terms, start = {}, 0
        for index, layout in self._layouts.items():
            end = start + len(layout.row_weights)
            *bin_points, unknown_points = (layout.bin_rows @ points[start:end] + 0.0).tolist()
            if not layout.has_unknown_row:
                unknown_points = round(np.average(bin_points, weights=layout.bins.row_counts))
            terms[index] = build_term(layout.bins, bin_points, unknown_points, step=1)
            start = end
        return [term for index in sorted(terms) if (term := terms[index])]


def _lay_out_feature(
    bins: FeatureBins,
    conditions: Sequence[Condition],
    means: FloatArray,
    weights: FloatArray,
    is_required: bool,
    direction: int,
    max_points: int,
) -> _FeatureLayout:
    # The value of each column in each bin, and for unknown, where a rule is imputed by its mean.
    is_rule = np.array([condition.is_rule for condition in conditions])
    has_unknown_row = not is_rule.all()
    bin_values = np.array([condition.evaluate(bins.starts) for condition in conditions], float).T
    values = np.vstack([bin_values, means * is_rule])

    # Bins with the same values share a row.
    row_of_values: dict[bytes, int] = {}
    rows = [row_of_values.setdefault(value.tobytes(), len(row_of_values)) for value in bin_values]
    known_row_count = len(row_of_values)
    bin_rows = np.eye(known_row_count + 1)[[*rows, known_row_count]]
    row_values = values[bin_rows.argmax(axis=0)]

    # The reference, which gets 0 points, is the row that keeps the others smallest.
    # Ties go to the row with the most levels, and then to the lowest, for positive points.
    effects = row_values[:-1] @ weights
    largest_points = np.abs(effects - effects[:, None]).max(axis=1)
    reference = np.lexsort((effects, -np.bincount(rows), largest_points))[0]
    is_printed = np.arange(known_row_count + 1) != reference
    is_printed[-1] = has_unknown_row
    if not is_rule.any():  # a checkbox scores when it is filled in
        reference, is_printed = -1, np.array([True, False])
    row_weights = (row_values - row_values[reference])[is_printed]
    bin_rows = bin_rows[:, is_printed]

    low, high = np.full((2, len(row_weights)), [[-max_points], [max_points]], float)
    if is_required:  # its largest row must not round to 0
        known_points = row_weights @ weights * bin_rows[:-1].any(axis=0)
        largest = np.abs(known_points).argmax()
        if known_points[largest] > 0:
            low[largest] = 1
        elif known_points[largest] < 0:
            high[largest] = -1
    steps = np.diff(bin_rows[:-1], axis=0) if direction else bin_rows[:0]
    constraints = PointConstraints(low, high, direction * steps)
    return _FeatureLayout(bins, row_weights, bin_rows, has_unknown_row, constraints)
