"""Pack the candidate rules of a cohort into a design matrix."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.utils.progress import track_progress
from barocard_training.constraints import FeatureConstraints
from barocard_training.data.binning import Bins
from barocard_training.data.cohort import Cohort
from barocard_training.data.features import MIN_MISSING_COUNT
from barocard_training.search.conditions import Condition, generate_conditions
from barocard_training.search.gram import (
    WORD_BITS,
    IndexArray,
    PackedDesignMatrix,
    WordArray,
    make_design,
    pack_bits,
)

PADDING = -1


@dataclass(frozen=True)
class Candidates:
    """The candidate rules of a cohort, as a bit-packed design matrix."""

    design: PackedDesignMatrix
    conditions: list[Condition]
    """The condition of each column of the design."""
    row_indices: IndexArray
    """The cohort's row at each bit of a column, or PADDING."""


def make_candidates(
    cohort: Cohort,
    bins: Bins,
    folds: NDArray[np.intp],
    constraints: FeatureConstraints,
    validation_fold: int | None = None,
) -> Candidates:
    """Generate and pack the distinct rules of every feature, with rows grouped by `folds`.

    The rows of `validation_fold` are packed too, but do not help to generate the rules.
    """
    training = cohort if validation_fold is None else cohort.select_rows(folds != validation_fold)
    fold_rows = [_pad_to_words(np.flatnonzero(folds == fold)) for fold in range(folds.max() + 1)]
    row_indices = np.concatenate(fold_rows)
    is_row = row_indices != PADDING
    builder = _ColumnBuilder(is_row)

    # Of identical columns only the first is kept, so the required features come first.
    feature_order = dict.fromkeys([*constraints.required, *range(len(cohort.features))])
    for index in track_progress(feature_order, "generating rules"):
        conditions = generate_conditions(training, index, bins, index in constraints.directions)
        builder.add_feature(index, cohort.values[index].take(row_indices), conditions)

    is_rule = np.array(builder.is_rule)
    design = make_design(
        bits=np.array(builder.bits),
        target=np.append(cohort.y - cohort.y.mean(), 0)[row_indices],
        fold_offsets=np.cumsum([0, *(len(rows) // WORD_BITS for rows in fold_rows)]),
        known_column=np.array(builder.known_columns),
        indicator_column=np.array(builder.indicator_columns),
        is_rule=is_rule,
    )

    features = np.array([condition.feature for condition in builder.conditions])
    for group, index in enumerate(constraints.required, 1):
        design.required_group[is_rule & (features == index)] = group
    for index, direction in constraints.directions.items():
        design.signs[is_rule & (features == index)] = direction
    return Candidates(design, builder.conditions, row_indices)


def _pad_to_words(row_indices: IndexArray) -> IndexArray:
    return np.append(row_indices, np.full(-len(row_indices) % WORD_BITS, PADDING))


class _ColumnBuilder:
    """Accumulates the design's columns, starting with the one that is true in every row."""

    def __init__(self, is_row: NDArray[np.bool_]) -> None:
        self.bits: list[WordArray] = []
        self.conditions: list[Condition] = []
        self.is_rule: list[bool] = []
        self.known_columns: list[int] = []
        self.indicator_columns: list[int] = []
        self._digests: set[bytes] = set()
        self._append(Condition(-1), pack_bits(is_row[None])[0])

    def add_feature(self, index: int, values: NDArray[np.float64], rules: list[Condition]) -> None:
        """Add the `rules` that no earlier column duplicates. `values` has an entry for each bit."""
        row_bits = self.bits[0]  # masks the padding, whose values are arbitrary
        known_bits = pack_bits(values[None] == values)[0] & row_bits  # NaN differs from itself
        missing_count = int(np.bitwise_count(known_bits ^ row_bits).sum())
        known_column = 0
        if missing_count:
            known_column = len(self.bits)
            self._append(Condition(index), known_bits)
        indicator_column = known_column if missing_count >= MIN_MISSING_COUNT else 0
        if indicator_column and np.nanmin(values) == np.nanmax(values):
            self.is_rule[known_column] = True  # a checkbox: its only rule is that it is filled in
            return

        known_digest = blake2b(known_bits.data).digest() if known_column else b""
        is_true = np.array([rule.evaluate(values) for rule in rules], bool)
        rule_bits = pack_bits(is_true.reshape(-1, len(values))) & row_bits
        for rule, bits in zip(rules, rule_bits, strict=True):
            # A rule and its complement span the same centred column.
            canonical_bytes = min(bits.tobytes(), (bits ^ known_bits).tobytes())
            digest = blake2b(canonical_bytes).digest() + known_digest
            if digest not in self._digests:
                self._digests.add(digest)
                self._append(rule, bits, known_column, indicator_column)

    def _append(
        self, condition: Condition, bits: WordArray, known_column: int = 0, indicator: int = 0
    ) -> None:
        self.bits.append(bits)
        self.conditions.append(condition)
        self.is_rule.append(condition.is_rule)
        self.known_columns.append(known_column)
        self.indicator_columns.append(indicator)
