"""The card: one immutable object that is scored, printed and stored."""

from collections.abc import Sequence
from functools import cache, cached_property
from math import isnan
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.models.base import Model, Scores
from barocard_scoring.models.card_printout import build_card_tables, format_unknown_instructions
from barocard_scoring.models.card_scorer import CardRow, CardScorer
from barocard_scoring.models.descriptions import assemble_printout
from barocard_scoring.models.terms import Term
from barocard_scoring.models.unknown_ranges import UnknownRangeScorer
from barocard_scoring.predictions.outputs import Contributions, Numbers, Objects, Output, RuleTable
from barocard_scoring.predictions.record import Contribution, TermDetail
from barocard_scoring.rendering.tables import Printout
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.schema.validation import FeatureValidator
from barocard_scoring.utils.frozen_model import Number, validate_unique

if TYPE_CHECKING:
    import pandas as pd

# The working arrays for this many records fit in the CPU cache.
CHUNK_RECORD_COUNT = 8192


def split_into_chunks(record_count: int) -> list[slice]:
    """Return slices of at most `CHUNK_RECORD_COUNT` that cover `record_count` records."""
    starts = range(0, record_count, CHUNK_RECORD_COUNT)
    return [slice(start, start + CHUNK_RECORD_COUNT) for start in starts]


class Card(Model):
    """A scorecard, whose total is a baseline plus the points of one bin from each term.

    Training and `barocard.load` return cards. A card is immutable: `model_copy(update=...)`
    returns a validated copy with other fields.

    Attributes
    ----------
    baseline : float
        The total of a record that gets no points.
    terms : tuple of Term
        The tables of points, each over the bins of one or more features.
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
    terms: tuple[Term, ...]

    @model_validator(mode="after")
    def _validate_card(self) -> Self:
        features = {feature.name: feature for feature in self.features}
        validate_unique((":".join(sorted(term.features)) for term in self.terms), "term")

        has_unknown_bin: dict[str, bool] = {}
        for axis in (axis for term in self.terms for axis in term.axes):
            if axis.feature not in features:
                raise ValueError(f"a term uses {axis.feature}, which is not among the features")
            axis.check(features[axis.feature])
            if has_unknown_bin.setdefault(axis.feature, axis.unknown) != axis.unknown:
                raise ValueError(
                    f"{axis.feature} must have an unknown bin in all its terms or none"
                )

        if unused_names := [name for name in features if name not in has_unknown_bin]:
            raise ValueError(f"no term uses the feature {unused_names[0]}")

        _ = self._scorer  # Building it rejects points that cannot be added exactly.
        _ = self._row_widenings  # Building it rejects a widening of a row that does not exist.
        return self

    @cached_property
    def _scorer(self) -> CardScorer:
        return CardScorer(self.baseline, self.terms, self.features)

    @cached_property
    def _row_widenings(self) -> FloatArray | None:
        """Each row's further interval offsets, of shape (2, n_rows), or None if all are 0."""
        if not self.interval or not self.interval.widenings:
            return None
        rows = self._scorer.rows
        row_indices = {row.rule: index for index, row in enumerate(rows)}
        offsets = np.zeros((2, len(rows)))
        for widening in self.interval.widenings:
            if widening.rule not in row_indices:
                raise ValueError(
                    f"the interval widens on {widening.rule!r}, which is not a row of the card: "
                    "edit or remove that entry of interval.widenings"
                )
            offsets[:, row_indices[widening.rule]] += widening.low, widening.high

        # An unknown value without a bin could be on any row of its term.
        for index, row in enumerate(rows):
            if self.get_row_range(index) is not None:
                lows, highs = offsets[:, [other.features == row.features for other in rows]]
                offsets[:, index] = lows.min(), highs.max()
        return offsets

    @property
    def rows(self) -> list[CardRow]:
        """Every row of every term, including those with zero points and those for unknowns."""
        return list(self._scorer.rows)

    @property
    def rules(self) -> list[CardRow]:
        """The rows with nonzero points for known values. Each has a `rule` and its `points`."""
        return [row for row in self._scorer.rows if row.points and not row.unknown]

    @property
    def bounds(self) -> tuple[float, float]:
        """A lower and an upper bound on the total."""
        return self._scorer.bounds

    @cached_property
    def validator(self) -> FeatureValidator:
        """The validator of the inputs. It warns of an unknown value that has no bin."""
        warning = "is unknown, and the card has no row for that: see the range"
        unknown_warnings = dict.fromkeys(self.features_without_unknown_bin, warning)
        return FeatureValidator(self.features, unknown_warnings)

    @property
    def features_without_unknown_bin(self) -> set[str]:
        """The names of the features whose unknown value gives a range of totals."""
        return self._scorer.features_without_unknown_bin

    def build_printout(self) -> Printout:
        """Return the content that `str`, `to_markdown` and `to_html` format."""
        total_name = self.link_function.total_name.title()
        return assemble_printout(
            self,
            build_card_tables(self, self._scorer),
            f"{total_name} = baseline + the points of every line that holds.",
            list(format_unknown_instructions(self, self._scorer)),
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
        return self._scorer.get_row_range(row_index)

    def find_row_indices(self, values: FloatArray) -> NDArray[np.intp]:
        """Like `score`, but find only the rows. They determine all of a record's scores.

        Parameters
        ----------
        values : ndarray of shape (n_features, n_records)
            The encoded values.

        Returns
        -------
        ndarray of shape (n_terms, n_records)
            The index in `rows` of each record's row in each term.
        """
        return self._scorer.find_row_indices(values)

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
        row_indices = self._scorer.find_row_indices(values)
        totals = self._scorer.sum_points(row_indices, values)
        widening = None
        if self._row_widenings is not None:
            widening = self._row_widenings.take(row_indices, axis=1).sum(axis=1)
        return row_indices, self.compute_scores(totals, self._scorer.decimal_places, widening)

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
        row_indices, scores = self.score(values)
        table = self._rule_table
        points, is_listed = table.points.take(row_indices), self._is_row_shown.take(row_indices)
        outputs = scores.to_outputs()
        outputs["baseline"] = Numbers(np.full(values.shape[1], float(self.baseline)))
        outputs["contributions"] = Contributions(table, row_indices, points, is_listed)
        if detail:
            outputs["terms"] = Objects.from_values(self._describe_terms(row_indices))
            outputs["unknowns"] = Objects.from_values(self._unknown_ranges.compute_ranges(values))
        return outputs

    @cached_property
    def _rule_table(self) -> RuleTable:
        rules = [Contribution(row.rule, row.features, row.points) for row in self._scorer.rows]
        return RuleTable(rules, [term.name for term in self.terms])

    @cached_property
    def _is_row_shown(self) -> NDArray[np.bool_]:
        return np.array([row.is_shown for row in self._scorer.rows], bool)

    @cached_property
    def _unknown_ranges(self) -> UnknownRangeScorer:
        return UnknownRangeScorer(self.terms, self.features, self.features_without_unknown_bin)

    def _describe_terms(self, row_indices: NDArray[np.intp]) -> list[list[TermDetail]]:
        @cache  # records in the same row share one object
        def describe_row(index: int) -> TermDetail:
            row = self._scorer.rows[index]
            points = None if isnan(row.points) else row.points
            return TermDetail(row.rule, row.features, points, self.get_row_range(index))

        return [list(map(describe_row, indices)) for indices in row_indices.T.tolist()]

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
            row_indices = self._scorer.find_row_indices(values[:, chunk])
            estimates[chunk] = self._scorer.sum_estimates(row_indices)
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
