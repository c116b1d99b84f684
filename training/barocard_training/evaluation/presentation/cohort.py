"""The report's description of the patients: a paper's Table 1, and the training histograms."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.models.base import Model
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import format_number
from barocard_training.data.type_inference import EncodedColumn
from barocard_training.evaluation.distributions import compute_bin_fractions
from barocard_training.evaluation.presentation.numbers import format_rounded
from barocard_training.evaluation.results import Evaluation

MAX_LISTED_LEVELS = 8
MAX_DISCRETE_VALUES = 5  # a number with so few values is counted like a category

type Columns = Mapping[str, EncodedColumn | None]
"""The encoded cells of each column, or None if the table has no usable column of that name."""


def build_characteristics_table(result: Evaluation, columns: Columns) -> DisplayTable:
    """Describe each of `columns` in the rows of `result`: all, and by the flag's condition."""
    row_indices = result.sample.row_indices
    groups = {"All": row_indices}
    if events := result.outcome.classify_rows(result.sample.y):
        groups[f"With {result.model.condition}"] = row_indices[events.cases > 0]
        groups["Without"] = row_indices[events.controls > 0]
        if result.censored_count:
            groups["Censored earlier"] = row_indices[events.totals == 0]

    rows = [["Rows", *(f"{len(indices):,}" for indices in groups.values()), ""]]
    for name, column in columns.items():
        if column is None:
            rows.append([name, *[""] * len(groups), "not in this table"])
        elif not (events and name == result.model.target.name and result.model.target.classes):
            rows += _describe_column(column, list(groups.values()))
    title = "Characteristics: median (quartiles), or count (% of the known values)"
    return DisplayTable(title, ["Variable", *groups, "Missing"], rows)


def _describe_column(column: EncodedColumn, groups: list[NDArray[np.intp]]) -> Iterator[list[str]]:
    feature, values = column
    samples = [sample[np.isfinite(sample)] for sample in (values[rows] for rows in groups)]
    missing = _format_count(len(groups[0]) - len(samples[0]), len(groups[0]))
    codes, counts = np.unique(samples[0], return_counts=True)
    if not feature.levels and len(codes) > MAX_DISCRETE_VALUES:
        yield [_format_label(feature), *map(_format_quartiles, samples), missing]
        return

    yield [_format_label(feature), *[""] * len(groups), missing]
    listed_codes = np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_LISTED_LEVELS]])
    level_codes = {
        feature.levels[int(code)] if feature.levels else format_number(code): [code]
        for code in listed_codes
    }
    if len(codes) > len(listed_codes):
        level_codes["(other levels)"] = list(np.setdiff1d(codes, listed_codes))
    for level, members in level_codes.items():
        cells = (
            _format_count(int(np.isin(sample, members).sum()), len(sample)) for sample in samples
        )
        yield [f"\N{EM SPACE}{level}", *cells, ""]


def _format_label(feature: Feature) -> str:
    label = f"{feature.name} ({feature.label})" if feature.label else feature.name
    return f"{label}, {feature.unit}" if feature.unit else label


def _format_count(count: int, total: int) -> str:
    if not count:
        return "0"
    return f"{count:,} ({count / total:.0%})" if count >= total / 100 else f"{count:,} (<1%)"


def _format_quartiles(values: FloatArray) -> str:
    if not len(values):
        return ""
    median, low, high = map(format_rounded, np.quantile(values, [0.5, 0.25, 0.75]).tolist())
    return f"{median} ({low} to {high})"


def build_distribution_tables(
    model: Model, values: Mapping[str, FloatArray]
) -> Iterator[DisplayTable]:
    """Lay out each histogram of the training rows, and that of `values` if they have it."""
    for histogram in model.spreads:
        fractions = {"Training": np.array(histogram.shares)}
        if histogram.name in values:
            fractions["This table"] = compute_bin_fractions(
                model, histogram, values[histogram.name]
            )
        labels = model.get_histogram_axis(histogram).format_bin_labels()
        rows = [
            [label, *(f"{fraction:.1%}" for fraction in bin_fractions)]
            for label, *bin_fractions in zip(labels, *fractions.values(), strict=True)
            if any(bin_fractions)
        ]
        yield DisplayTable("", [histogram.name, *fractions], rows)
