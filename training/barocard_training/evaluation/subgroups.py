"""Split a column into subgroups: its levels, or the tertiles of a number."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import Column
from barocard_scoring.schema.parsing import INVALID, FloatArray
from barocard_scoring.tabular.dataframe_parsing import (
    find_columns,
    parse_numeric_column,
    to_string_array,
    with_detected_unit,
)
from barocard_scoring.utils.name_matching import NameIndex, normalize_level, normalize_text
from barocard_scoring.utils.number_text import format_number
from barocard_training.data.binning import compute_tertile_cuts
from barocard_training.data.sentinels import find_sentinels

MAX_SUBGROUPS = 50
MAX_NUMERIC_LEVELS = 10  # a numeric column with more distinct values is split into tertiles

type RowMasks = dict[str, NDArray[np.bool_]]


def find_subgroups(
    model: Model, table: pd.DataFrame, names: Sequence[str], row_indices: NDArray[np.intp]
) -> RowMasks:
    """Split the rows at `row_indices` by each named column. The masks span the whole table."""
    declarations = [*model.features, *model.provenance.declarations]
    declared_names = NameIndex(column.name for column in declarations)
    masks: RowMasks = {}
    for column_index in find_columns(list(table.columns), names):
        cells = table.iloc[row_indices, column_index]
        matches = declared_names.find(str(cells.name))
        masks |= split_into_subgroups(cells, declarations[matches[0]] if matches else None)
    return expand_masks(masks, row_indices, len(table))


def expand_masks(masks: RowMasks, row_indices: NDArray[np.intp], row_count: int) -> RowMasks:
    """Convert masks over the rows at `row_indices` to masks over all `row_count` rows."""
    return {
        label: np.bincount(row_indices[mask], minlength=row_count) > 0
        for label, mask in masks.items()
    }


def split_into_subgroups(cells: pd.Series, declaration: Column | None) -> RowMasks:
    """Return the row mask of each non-empty subgroup, by label. A sentinel is in no tertile."""
    name = normalize_text(str(cells.name))
    column = declaration or with_detected_unit(Column(name=name or "column"), cells)
    if column.levels:
        return split_by_level(cells)

    numbers = parse_numeric_column(column, cells)
    non_missing = numbers[~np.isnan(numbers)]
    if INVALID in non_missing or len(np.unique(non_missing)) <= MAX_NUMERIC_LEVELS:
        return split_by_level(cells)
    sentinels = [] if column.limits else find_sentinels(non_missing)
    masks = _split_into_tertiles(name, np.where(np.isin(numbers, sentinels), np.nan, numbers))
    return {label: mask for label, mask in masks.items() if mask.any()}


def split_by_level(cells: pd.Series, max_level_count: int = MAX_SUBGROUPS) -> RowMasks:
    """Return the row mask of each level, by label. Variants such as 'Male' and 'male' merge."""
    name = normalize_text(str(cells.name))
    text_codes, texts = pd.factorize(pd.Series(to_string_array(cells).to_pylist()), sort=True)
    level_codes, levels = pd.factorize(pd.Series([normalize_level(text) for text in texts]))
    if len(levels) > max_level_count:
        raise TableError(f"{name} must have at most {max_level_count} levels, got {len(levels):,}")

    masks = {}
    for code in range(len(levels)):
        is_variant = level_codes == code
        level = normalize_text(texts[is_variant.argmax()])
        masks[f"{name} = {level}" if level else f"{name} unknown"] = is_variant[text_codes]
    return masks


def _split_into_tertiles(name: str, numbers: FloatArray) -> RowMasks:
    is_missing = np.isnan(numbers)
    masks = {}
    for low, high in pairwise([-np.inf, *compute_tertile_cuts(numbers[~is_missing]), np.inf]):
        prefix = f"{format_number(low)} ≤ " if low > -np.inf else ""
        suffix = f" < {format_number(high)}" if high < np.inf else ""
        masks[f"{prefix}{name}{suffix}"] = (numbers >= low) & (numbers < high)
    return masks | {f"{name} unknown": is_missing}
