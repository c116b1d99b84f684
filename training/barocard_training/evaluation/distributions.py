"""Compare a table with the histograms that a model keeps of its training rows."""

from math import isqrt

import numpy as np
import pandas as pd

from barocard_scoring.models.base import FeatureHistogram, Model
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from barocard_training.outcomes import get_outcome

STORED_SHARE_PRECISION = 0.0005 + 1e-9  # the histograms are rounded to three decimal places
MIN_EXCESS_UNKNOWN_FRACTION = 0.1

type EncodedColumns = dict[str, FloatArray]


def encode_columns(model: Model, table: pd.DataFrame, y: FloatArray) -> EncodedColumns:
    """Return the encoded values of the model's features and target, by name."""
    names = [feature.name for feature in model.features]
    columns = dict(zip(names, parse_dataframe(model.features, table), strict=True))
    return columns | {model.target.name: y}


def is_training_table(model: Model, table: pd.DataFrame, y: FloatArray) -> bool:
    """Return whether `table` has the row count and the histograms of the model's training rows.

    The test ignores the order of the rows, other columns and the file format. It allows edits to
    about √rows / 10 rows, which is far less than another sample would differ by. A model stores
    no patient row, so a table that only overlaps the training rows cannot be recognized.
    """
    training_row_count = model.provenance.rows
    is_labeled = get_outcome(model).find_measured(y)
    if not model.spreads or not training_row_count:
        return False
    max_edited_count = 1 + isqrt(training_row_count) // 10
    if abs(int(is_labeled.sum()) - training_row_count) > max_edited_count:
        return False

    tolerance = STORED_SHARE_PRECISION + max_edited_count / training_row_count
    columns = encode_columns(model, table, y)
    # The histograms of a pre-trained image model include the rows without a target.
    for rows in (is_labeled, slice(None)):
        differences = [
            _compute_fractions(model, histogram, columns[histogram.name][rows]) - histogram.shares
            for histogram in model.spreads
        ]
        if abs(np.concatenate(differences)).max() <= tolerance:
            return True
    return False


def find_missing_features(
    model: Model, table: pd.DataFrame
) -> dict[str, tuple[float, float | None]]:
    """Return the fractions unknown in `table` and in training, where the first is far greater.

    That is by 10 percentage points, and either doubled or with the known fraction halved.
    """
    training_fractions = {histogram.name: histogram.shares[-1] for histogram in model.spreads}
    missing_features = {}
    for feature, values in zip(model.features, parse_dataframe(model.features, table), strict=True):
        fraction, expected = float(np.isnan(values).mean()), training_fractions.get(feature.name)
        excess = fraction - (baseline := expected or 0)
        if excess >= max(MIN_EXCESS_UNKNOWN_FRACTION, min(baseline, (1 - baseline) / 2)):
            missing_features[feature.name] = fraction, expected
    return missing_features


def build_distribution_tables(model: Model, columns: EncodedColumns) -> list[DisplayTable]:
    """Lay out each histogram of the training rows, and that of `columns` if they have it."""
    tables = []
    for histogram in model.spreads:
        fractions = {"Training": np.array(histogram.shares)}
        if histogram.name in columns:
            fractions["This table"] = _compute_fractions(model, histogram, columns[histogram.name])
        labels = model.get_histogram_axis(histogram).format_bin_labels()
        rows = [
            [label, *(f"{fraction:.1%}" for fraction in bin_fractions)]
            for label, *bin_fractions in zip(labels, *fractions.values(), strict=True)
            if any(bin_fractions)
        ]
        tables.append(DisplayTable("", [histogram.name, *fractions], rows))
    return tables


def _compute_fractions(model: Model, histogram: FeatureHistogram, values: FloatArray) -> FloatArray:
    counts = model.count_bins(histogram, values[~np.isinf(values)])  # infinity encodes an error
    fractions: FloatArray = counts / (counts.sum() or 1)
    return fractions
