"""The card: one immutable object that is scored, printed and stored."""

from collections.abc import Sequence
from functools import cache, cached_property
from math import isnan, nan
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.base import Model
from barocard_scoring.models.card_printout import (
    build_card_tables,
    format_slope_instructions,
    format_unknown_instructions,
)
from barocard_scoring.models.card_scorer import CardRow, CardScorer
from barocard_scoring.models.descriptions import assemble_printout, format_population_note
from barocard_scoring.models.scores import Scores
from barocard_scoring.models.terms import AnyTerm, Axis, SlopeTerm, Term, TermField
from barocard_scoring.models.unknown_ranges import UnknownRangeScorer
from barocard_scoring.predictions.outputs import (
    Contributions,
    Messages,
    Numbers,
    Objects,
    Output,
    RuleTable,
)
from barocard_scoring.predictions.record import Contribution, TermDetail
from barocard_scoring.rendering.tables import Printout
from barocard_scoring.schema.columns import Feature, validate_formulas
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_scoring.utils.frozen_model import Number, validate_unique

if TYPE_CHECKING:
    import pandas as pd

# The working arrays for this many records fit in the CPU cache.
CHUNK_RECORD_COUNT = 8192

_RANGE_WARNING = "is unknown, and the card has no row for that: see the range"
_UNKNOWN_ROW_WARNING = "is unknown, and gets the card's points for an unknown value"
LOWEST_ESTIMATE_NOTE = "this is the card's lowest estimate, and the true value may be lower"
HIGHEST_ESTIMATE_NOTE = "this is the card's highest estimate, and the true value may be higher"


def split_into_chunks(record_count: int) -> list[slice]:
    """Return slices of at most `CHUNK_RECORD_COUNT` that cover `record_count` records."""
    starts = range(0, record_count, CHUNK_RECORD_COUNT)
    return [slice(start, start + CHUNK_RECORD_COUNT) for start in starts]


class Card(Model):
    """A scorecard, whose total is a baseline plus the points of each term.

    Training and `barocard.load` return cards. A card is immutable: `model_copy(update=...)`
    returns a validated copy with other fields.

    Attributes
    ----------
    baseline : float
        The total of a record that gets no points.
    terms : tuple of Term or SlopeTerm
        The tables of points over the bins of features, and the points per unit of a feature.
    features : tuple of Feature
        The inputs, with their valid values.
    provenance : Provenance
        How the card was trained, and its validation metrics.

    Examples
    --------
    >>> import barocard
    >>> card = barocard.load("bundled:mpap")
    >>> card.baseline
    40.46
    """

    kind: Literal["card"]
    baseline: Number
    terms: tuple[TermField, ...]

    @model_validator(mode="after")
    def _validate_card(self) -> Self:
        features = {feature.name: feature for feature in self.features}
        tables = [term for term in self.terms if isinstance(term, Term)]
        slopes = [term for term in self.terms if isinstance(term, SlopeTerm)]
        validate_unique((":".join(sorted(term.features)) for term in tables), "term")
        validate_unique((term.format_rule() for term in slopes), "term")

        has_unknown_bin: dict[str, bool] = {}
        for term in self.terms:
            for axis in term.row_axes:
                if axis.feature not in features:
                    raise ValueError(f"a term uses {axis.feature}, which is not among the features")
                self._validate_axis(term, axis, features[axis.feature])
                if has_unknown_bin.setdefault(axis.feature, axis.unknown) != axis.unknown:
                    raise ValueError(
                        f"{axis.feature} must have an unknown bin in all its terms or none"
                    )

        used_names = validate_formulas(self.features, self.checks) | has_unknown_bin.keys()
        for feature in self.input_features:
            if feature.name not in used_names:
                raise ValueError(f"no term uses the feature {feature.name}")

        _ = self.scorer  # Building it rejects points that cannot be added exactly.
        _ = self.row_widenings  # Building it rejects a widening of a row that does not exist.
        return self

    def _validate_axis(self, term: AnyTerm, axis: Axis, feature: Feature) -> None:
        if isinstance(term, SlopeTerm):
            if feature.type != "number":
                raise ValueError(f"a slope needs a number, and {feature.name} is a category")
            return
        axis.check(feature)
        if self.format >= 3 and not (axis.cuts or axis.levels or axis.unknown):
            raise ValueError(
                f"the term of {feature.name} has no cuts, so its points are the same for everyone: "
                f'for points per unit, write {{"feature": "{feature.name}", "slope": ...}}'
            )

    def _list_format_3_fields(self) -> list[str]:
        values = {
            "slope": any(isinstance(term, SlopeTerm) for term in self.terms),
            "closed": any(axis.closed != "left" for term in self.terms for axis in term.axes),
        }
        return [*super()._list_format_3_fields(), *filter(values.get, values)]

    @cached_property
    def scorer(self) -> CardScorer:
        """The terms as one table of rows, with their points scaled to integers."""
        return CardScorer(self.baseline, self.terms, self.features)

    @cached_property
    def row_widenings(self) -> FloatArray | None:
        """Each row's further interval offsets, of shape (2, n_rows), or None if all are 0."""
        if not self.interval or not self.interval.widenings:
            return None
        rows = self.scorer.rows
        row_indices = {row.rule: index for index, row in enumerate(rows) if not row.is_merged}
        offsets = np.zeros((2, len(rows)))
        for widening in self.interval.widenings:
            if widening.rule not in row_indices:
                raise ValueError(
                    f"the interval widens on {widening.rule!r}, which is not a row of the card: "
                    "edit or remove that entry of interval.widenings"
                )
            offsets[:, row_indices[widening.rule]] += widening.low, widening.high

        # An unknown value without a bin could be on any row of its term.
        for term_index, term in enumerate(self.terms):
            term_rows = self.scorer.get_term_rows(term_index)
            lows, highs = offsets[:, term_rows]
            is_unbinned = term.name in self.features_without_unknown_bin
            for index in term_rows:
                if self.get_row_range(index) is not None or (rows[index].is_merged and is_unbinned):
                    offsets[:, index] = lows.min(), highs.max()
        return offsets

    @property
    def rows(self) -> list[CardRow]:
        """Every row of every term, including those with zero points and those for unknowns."""
        return list(self.scorer.rows)

    @property
    def rules(self) -> list[CardRow]:
        """The rows with nonzero points for known values. Each has a `rule` and its `points`."""
        return [row for row in self.scorer.rows if row.points and not row.unknown]

    @property
    def bounds(self) -> tuple[float, float]:
        """A lower and an upper bound on the total."""
        return self.scorer.bounds

    @cached_property
    def validator(self) -> FeatureValidator:
        """The validator of the inputs. It warns of an unknown value that has no bin."""
        scored_names = {name for term in self.terms for name in term.features}
        warnings = dict.fromkeys(self.features_without_unknown_bin, _RANGE_WARNING)
        if self.format >= 3:
            # The blank of a checkbox, which is a category with one level, is not an unknown value.
            names = {feature.name for feature in self.features if len(feature.levels) != 1}
            warnings = dict.fromkeys(names & scored_names, _UNKNOWN_ROW_WARNING) | warnings
        features = self.scorer.restrict_limits()
        return FeatureValidator(features, warnings, checks=self.checks, scored_names=scored_names)

    @property
    def features_without_unknown_bin(self) -> set[str]:
        """The names of the features whose unknown value gives a range of totals."""
        return self.scorer.features_without_unknown_bin

    def build_printout(self) -> Printout:
        """Return the content that `str`, `to_markdown` and `to_html` format."""
        total_name = self.link_function.total_name.title()
        return assemble_printout(
            self,
            build_card_tables(self, self.scorer),
            f"{total_name} = baseline + the points of every line that holds.",
            [
                *format_slope_instructions(self.scorer),
                *format_unknown_instructions(self, self.scorer),
            ],
        )

    def get_row_range(self, row_index: int) -> tuple[float, float] | None:
        """Return the lowest and highest points that a row could give.

        Parameters
        ----------
        row_index : int
            An index into `rows`.

        Returns
        -------
        tuple of (float, float) or None
            None unless the row is for an unknown value without a bin.
        """
        return self.scorer.get_row_range(row_index)

    def find_row_indices(self, values: FloatArray) -> NDArray[np.intp]:
        """Like `score`, but find only the rows.

        Parameters
        ----------
        values : ndarray of shape (n_features, n_records)
            The encoded values.

        Returns
        -------
        ndarray of shape (n_terms, n_records)
            The index in `rows` of each record's row in each term.
        """
        return self.scorer.find_row_indices(values)

    def score(self, values: FloatArray) -> tuple[NDArray[np.intp], Scores]:
        """Score an encoded feature matrix. The results for a rejected record are meaningless.

        Parameters
        ----------
        values : ndarray of shape (n_features, n_records)
            The encoded values.

        Returns
        -------
        row_indices : ndarray of shape (n_terms, n_records)
            The index in `rows` of each record's row in each term.
        scores : Scores
            The predictions.
        """
        row_indices = self.scorer.find_row_indices(values)
        slope_points = self.scorer.compute_slope_points(values)
        return row_indices, self._score_rows(row_indices, slope_points, values)

    def compute_points(self, values: FloatArray) -> FloatArray:
        """Return the points of each term for encoded `values`, of shape (n_terms, n_records)."""
        slope_points = self.scorer.compute_slope_points(values)
        return self.scorer.compute_points(self.find_row_indices(values), slope_points)

    def _score_rows(
        self, row_indices: NDArray[np.intp], slope_points: FloatArray, values: FloatArray
    ) -> Scores:
        totals = self.scorer.sum_points(row_indices, slope_points, values)
        widening = None
        if self.row_widenings is not None:
            widening = self.row_widenings.take(row_indices, axis=1).sum(axis=1)
        return self.compute_scores(totals, self.scorer.decimal_places, widening)

    def compute_outputs(
        self, values: FloatArray, images: Sequence[PreprocessedImage], detail: bool
    ) -> dict[str, Output]:
        """Score valid records for `infer`. The keys are fields of `Prediction`.

        Parameters
        ----------
        values : ndarray of shape (n_features, n_records)
            The encoded values.
        images : sequence of PreprocessedImage
            Ignored.
        detail : bool
            Whether to add `terms` and `unknowns`.
        """
        row_indices = self.scorer.find_row_indices(values)
        slope_points = self.scorer.compute_slope_points(values)
        scores = self._score_rows(row_indices, slope_points, values)
        points = self.scorer.compute_points(row_indices, slope_points)
        is_listed = self._is_row_shown.take(row_indices)

        outputs = self._build_outputs(values, scores)
        outputs["baseline"] = Numbers(np.full(values.shape[1], float(self.baseline)))
        outputs["contributions"] = Contributions(self._rule_table, row_indices, points, is_listed)
        if notes := self._build_notes(scores):
            outputs["notes"] = notes
        if detail:
            outputs["terms"] = Objects.from_values(self._describe_terms(row_indices, points))
            outputs["unknowns"] = Objects.from_values(self._unknown_ranges.compute_ranges(values))
        return outputs

    @property
    def has_limit_notes(self) -> bool:
        """Whether a prediction says so when it is the card's lowest or highest estimate."""
        return self.format >= 3 and self.link_function.estimates_target

    def _build_notes(self, scores: Scores) -> Messages | None:
        """Mark an estimate at a limit of the card, and say whom a probability applies to."""
        texts, codes = [""], []
        if self.has_limit_notes:
            low, high = self.scorer.known_range
            texts += [LOWEST_ESTIMATE_NOTE, HIGHEST_ESTIMATE_NOTE]
            codes.append(np.where(scores.estimate <= low, 1, 2 * (scores.estimate >= high)))
        if self.population:
            codes.append(np.where(np.isnan(scores.probability), 0, len(texts)))
            texts.append(format_population_note(self.population))
        return Messages(texts, np.array(codes)) if codes else None

    @cached_property
    def _rule_table(self) -> RuleTable:
        rules = [
            Contribution(row.rule, row.features, nan if row.is_slope else row.points)
            if row.is_shown
            else Contribution(row.rule, row.features, 0.0)
            for row in self.scorer.rows
        ]
        return RuleTable(rules, [term.name for term in self.terms], self.scorer.decimal_places)

    @cached_property
    def _is_row_shown(self) -> NDArray[np.bool_]:
        return np.array([row.is_shown for row in self.scorer.rows], bool)

    @cached_property
    def _unknown_ranges(self) -> UnknownRangeScorer:
        return UnknownRangeScorer(self.terms, self.features, self.features_without_unknown_bin)

    def _describe_terms(
        self, row_indices: NDArray[np.intp], points: FloatArray
    ) -> list[list[TermDetail]]:
        rows = self.scorer.rows

        @cache  # records with the same row and points share one object
        def describe_row(index: int, row_points: float | None) -> TermDetail:
            row = rows[index]
            return TermDetail(row.rule, row.features, row_points, self.get_row_range(index))

        return [
            [
                describe_row(index, None if isnan(row_points) else row_points)
                for index, row_points in zip(*record, strict=True)
                if not rows[index].is_merged
            ]
            for record in zip(row_indices.T.tolist(), points.T.tolist(), strict=True)
        ]

    def estimate(self, values: FloatArray) -> FloatArray:
        """Like `score`, but compute only the estimates, in bounded memory.

        Parameters
        ----------
        values : ndarray of shape (n_features, n_records)
            The encoded values. For a DataFrame, use `predict`.

        Returns
        -------
        ndarray of shape (n_records,)
        """
        estimates = np.empty(values.shape[1])
        for chunk in split_into_chunks(len(estimates)):
            estimates[chunk] = self.scorer.compute_estimates(values[:, chunk])
        return estimates

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """Score each row of a table.

        Parameters
        ----------
        table : pandas.DataFrame of shape (n_rows, n_columns)
            It must have every name in `columns`. Other columns are ignored.

        Returns
        -------
        pandas.DataFrame
            The columns that `barocard predict` adds, with the index of `table`. A rejected row has
            an `error` and no numbers.

        Raises
        ------
        BarocardError
            If a column is missing, or its name is ambiguous.

        Examples
        --------
        >>> import barocard, pandas
        >>> card = barocard.load("bundled:mpap")
        >>> table = pandas.DataFrame([[10, 1.2, 30, 1000, 190]], columns=card.columns)
        >>> card.predict(table)["estimate"].tolist()
        [59.31]
        """
        # Imported here, so that the service does not load pandas.
        from barocard_scoring.tabular.predictions import predict_table

        return predict_table(self, table)
