"""The values in a table, and how they compare with the histograms of a model's training rows."""

from contextlib import suppress
from math import isqrt

import numpy as np
import pandas as pd

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_scoring.models.histogram import FeatureHistogram
from barocard_scoring.schema.columns import Column, Feature, sort_derived_columns
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import get_column, parse_dataframe
from barocard_training.data.cohort import get_target_column
from barocard_training.data.type_inference import EncodedColumn, UnusableColumnError, infer_feature
from barocard_training.outcomes import get_outcome

STORED_SHARE_PRECISION = 0.0005 + 1e-9  # the histograms are rounded to three decimal places
MIN_EXCESS_UNKNOWN_FRACTION = 0.1

type EncodedColumns = dict[str, FloatArray]


def encode_features(model: Model, table: pd.DataFrame) -> EncodedColumns:
    """Return the encoded values of the model's features, the derived ones included, by name."""
    values = parse_dataframe(model.features, table)
    model.validator.validate(values)
    return dict(zip((feature.name for feature in model.features), values, strict=True))


def encode_columns(model: Model, table: pd.DataFrame, y: FloatArray) -> EncodedColumns:
    """Return the encoded values of the model's features and target, by name."""
    return encode_features(model, table) | {model.target.name: get_target_column(y)}


def encode_candidates(
    model: Model, table: pd.DataFrame, y: FloatArray
) -> dict[str, EncodedColumn | None]:
    """Encode the target, the model's features and its other candidates, as training would.

    A candidate is None if `table` lacks it, or holds nothing that training could use.
    """
    values = encode_columns(model, table, y)
    features = {feature.name: feature for feature in (model.target_feature, *model.features)}
    declarations = {column.name: column for column in model.provenance.declarations}
    time_names = [model.target.follow_up.time] if model.target.follow_up else []
    names = dict.fromkeys([model.target.name, *time_names, *model.provenance.candidates, *features])
    derived_columns = sort_derived_columns([*model.features, *model.provenance.declarations])
    input_names = [name for column in derived_columns for name in column.input_names]

    for name in dict.fromkeys([*names, *input_names]).keys() - features.keys():
        with suppress(TableError, UnusableColumnError):
            declaration = declarations.get(name) or Column(name=name)
            features[name], values[name] = infer_feature(declaration, get_column(table, name))
    for column in derived_columns:
        if column.name not in values and values.keys() >= set(column.input_names):
            assert column.parsed_formula
            features[column.name] = Feature(**column.model_dump() | {"type": "number"})
            values[column.name] = column.parsed_formula.evaluate(values)
    return {
        name: EncodedColumn(features[name], values[name]) if name in values else None
        for name in names
    }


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
            compute_bin_fractions(model, histogram, columns[histogram.name][rows])
            - histogram.shares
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
    for name, values in encode_features(model, table).items():
        fraction, expected = float(np.isnan(values).mean()), training_fractions.get(name)
        excess = fraction - (baseline := expected or 0)
        if excess >= max(MIN_EXCESS_UNKNOWN_FRACTION, min(baseline, (1 - baseline) / 2)):
            missing_features[name] = fraction, expected
    return missing_features


def compute_bin_fractions(
    model: Model, histogram: FeatureHistogram, values: FloatArray
) -> FloatArray:
    """Return the fraction of the valid `values` in each bin, then the fraction that is unknown."""
    counts = histogram.count_bins(values[~np.isinf(values)])  # infinity encodes an error
    fractions: FloatArray = counts / (counts.sum() or 1)
    return fractions
