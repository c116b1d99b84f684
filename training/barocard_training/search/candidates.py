"""Pack the candidate rules of a cohort into a design matrix."""

from dataclasses import dataclass
from hashlib import blake2b
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.parsing import FloatArray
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
    StepSum,
    WordArray,
    make_design,
    pack_bits,
)
from barocard_training.search.slopes import (
    NumberCandidates,
    Rule,
    Slope,
    generate_number_candidates,
)

PADDING = -1


@dataclass(frozen=True)
class Candidates:
    """The candidate rules of a cohort, as a bit-packed design matrix."""

    cohort: Cohort
    design: PackedDesignMatrix
    rules: list[Rule]
    """What each column of the design represents."""
    row_indices: IndexArray
    """The cohort's row at each bit of a column, or PADDING."""
    indicator_columns: dict[int, int]
    """For each feature with a row for unknown, the column that is true where it is known."""

    def list_cuts(self, feature: int) -> list[float]:
        """Return the cuts of the steps that a card may have on the number at that index."""
        return [
            rule.low
            for rule in compress(self.rules, self.design.is_rule.tolist())
            if rule.feature == feature and isinstance(rule, Condition)
        ]

    def get_rows(self, words: slice) -> IndexArray:
        """Return the entries of `row_indices` for a slice of a column's words."""
        return self.row_indices[WORD_BITS * words.start : WORD_BITS * words.stop]


def make_candidates(
    cohort: Cohort,
    folds: NDArray[np.intp],
    constraints: FeatureConstraints,
    *,
    bins: Bins = "learned",
    has_slopes: bool = False,
    is_pocket_score: bool = False,
    validation_fold: int | None = None,
) -> Candidates:
    """Generate and pack the distinct rules of every feature, with rows grouped by `folds`.

    The rows of `validation_fold` are packed too, but do not help to generate the rules.
    """
    training = cohort if validation_fold is None else cohort.select_rows(folds != validation_fold)

    def generate_rules(index: int) -> list[Condition] | NumberCandidates:
        if index in constraints.cuts:
            return [Condition(index, cut) for cut in constraints.cuts[index]]
        if has_slopes and cohort.features[index].type == "number":
            return generate_number_candidates(training, index, is_pocket_score)
        return generate_conditions(training, index, bins, index in constraints.directions)

    # Of identical columns only the first is kept, so the required features come first.
    indices = dict.fromkeys([*constraints.required, *range(len(cohort.features))])
    feature_order = [index for index in indices if index not in constraints.excluded]
    rules = {
        index: generate_rules(index) for index in track_progress(feature_order, "finding cuts")
    }

    fold_rows = [_pad_to_words(np.flatnonzero(folds == fold)) for fold in range(folds.max() + 1)]
    row_indices = np.concatenate(fold_rows)
    step_count = sum(len(getattr(feature, "steps", feature)) for feature in rules.values())
    builder = _ColumnBuilder(row_indices != PADDING, max_count=1 + len(rules) + step_count)
    for index in track_progress(feature_order, "generating rules"):
        builder.add_feature(index, cohort.values[index].take(row_indices), rules[index])

    design = builder.build_design(
        target=np.append(cohort.y - cohort.y.mean(), 0)[row_indices],
        fold_offsets=np.cumsum([0, *(len(rows) // WORD_BITS for rows in fold_rows)]),
    )
    features = np.array([rule.feature for rule in builder.rules])
    for group, index in enumerate(constraints.required, 1):
        design.required_group[design.is_rule & (features == index)] = group
    for index, direction in constraints.directions.items():
        design.signs[design.is_rule & (features == index)] = direction
    return Candidates(cohort, design, builder.rules, row_indices, builder.indicator_columns)


def _pad_to_words(row_indices: IndexArray) -> IndexArray:
    return np.append(row_indices, np.full(-len(row_indices) % WORD_BITS, PADDING))


class _ColumnBuilder:
    """Accumulates up to `max_count` binary columns, and the slopes that follow them."""

    def __init__(self, is_row: NDArray[np.bool_], max_count: int) -> None:
        self.conditions: list[Condition] = []
        self.slopes: list[Slope] = []
        self.indicator_columns: dict[int, int] = {}
        self._bits = np.empty((max_count, len(is_row) // WORD_BITS), np.uint64)
        self._is_rule: list[bool] = []
        self._known_columns = {-1: 0}
        self._step_sums: list[StepSum] = []
        self._conflicts = [np.empty((2, 0), np.int64)]
        self._digests: set[bytes] = set()
        self._append(Condition(-1), pack_bits(is_row[None])[0], is_rule=False)

    @property
    def rules(self) -> list[Rule]:
        """What each column represents."""
        return [*self.conditions, *self.slopes]

    def add_feature(
        self, index: int, values: FloatArray, rules: list[Condition] | NumberCandidates
    ) -> None:
        """Add the `rules` that no earlier column duplicates. `values` has an entry for each bit."""
        row_bits = self._bits[0]  # masks the padding, whose values are arbitrary
        known_bits = pack_bits(values[None] == values)[0] & row_bits  # NaN differs from itself
        missing_count = int(np.bitwise_count(known_bits ^ row_bits).sum())
        self._known_columns[index] = len(self.conditions) if missing_count else 0
        if missing_count >= MIN_MISSING_COUNT and np.nanmin(values) == np.nanmax(values):
            # A checkbox: its only rule is that it is filled in.
            self._append(Condition(index), known_bits, is_rule=True)
            return
        if missing_count >= MIN_MISSING_COUNT:
            self.indicator_columns[index] = len(self.conditions)
        if missing_count:
            self._append(Condition(index), known_bits, is_rule=False)

        conditions = rules.steps if isinstance(rules, NumberCandidates) else rules
        is_true = np.array([condition.evaluate(values) for condition in conditions], bool)
        rule_bits = pack_bits(is_true.reshape(-1, len(values))) & row_bits
        known_digest = blake2b(known_bits.data).digest() if missing_count else b""
        # A rule and its complement span the same centered column.
        digests = [
            blake2b(min(bits.tobytes(), (bits ^ known_bits).tobytes())).digest() + known_digest
            for bits in rule_bits
        ]
        if isinstance(rules, NumberCandidates):
            self._add_number(rules, rule_bits, digests)
            return
        for condition, bits, digest in zip(conditions, rule_bits, digests, strict=True):
            if self._register(digest):
                self._append(condition, bits, is_rule=True)

    def build_design(self, target: FloatArray, fold_offsets: IndexArray) -> PackedDesignMatrix:
        """Return the design of all the columns. `target` has an entry for each bit."""
        binary_count, rules = len(self.conditions), self.rules
        known_column = np.array([self._known_columns[rule.feature] for rule in rules])
        known_column[known_column == np.arange(len(rules))] = 0
        is_rule = np.array(self._is_rule + [True] * len(self.slopes))
        design = make_design(
            self._bits[:binary_count], target, fold_offsets, known_column, is_rule, self._step_sums
        )

        pairs = np.hstack(self._conflicts)
        columns, others = np.where(
            pairs < len(self._bits), pairs, pairs - len(self._bits) + binary_count
        )
        design.conflict_offsets[1:] = np.bincount(columns, minlength=len(rules)).cumsum()
        return design._replace(conflicts=others[columns.argsort(kind="stable")])

    def _add_number(self, number: NumberCandidates, bits: WordArray, digests: list[bytes]) -> None:
        first_step, first_slope = len(self.conditions), len(self.slopes)
        for i, step in enumerate(number.steps):  # the slopes need the duplicates too
            self._append(step, bits[i], is_rule=number.is_round[i] and self._register(digests[i]))

        shape = np.sort(number.increments, axis=None).round(6).tobytes()
        slope_count = len(number.slopes) * self._register(b"".join(sorted(digests)) + shape + b".")
        self.slopes += number.slopes[:slope_count]
        for increments in number.increments[:slope_count]:
            first, last = np.flatnonzero(increments)[[0, -1]].tolist()
            self._step_sums.append(StepSum(first_step + first, increments[first : last + 1]))

        # Until the number of binary columns is known, slopes are numbered from its upper bound.
        slope_columns = len(self._bits) + first_slope + np.arange(slope_count)
        columns = np.r_[first_step + np.arange(len(number.steps)), slope_columns]
        conflicts = number.conflicts[: len(columns), : len(columns)]
        self._conflicts.append(columns[np.array(conflicts.nonzero())])

    def _register(self, digest: bytes) -> bool:
        """Record `digest`, and return whether it is new."""
        is_new = digest not in self._digests
        self._digests.add(digest)
        return is_new

    def _append(self, condition: Condition, bits: WordArray, is_rule: bool) -> None:
        self._bits[len(self.conditions)] = bits
        self.conditions.append(condition)
        self._is_rule.append(is_rule)
