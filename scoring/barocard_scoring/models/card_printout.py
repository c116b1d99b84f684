"""A card's printed tables. They are built from the rows that scoring uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise, product
from math import ceil, floor, isinf, isnan, log10

import numpy as np

from barocard_scoring.models.base import Model
from barocard_scoring.models.card_scorer import CardRow, CardScorer, list_stored_points
from barocard_scoring.models.risk_printout import build_risk_tables
from barocard_scoring.models.terms import Axis, Side, SlopeTerm, Term
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.schema.columns import Feature, resolve_bounds
from barocard_scoring.utils.number_text import count_decimal_places, format_number, to_decimal

RANGE_TABLE_TITLE = "Range of an unknown value"

# In characters, without the row labels. A grid of this width fits on A4 and Letter.
MAX_GRID_WIDTH = 72
MAX_SLOPE_STEPS = 12
MAX_SLOPE_SAMPLES = 9
_UNBOUNDED_SAMPLE_OFFSETS = (0, 1, 2, 5, 10, 20, 50, 100)


def build_card_tables(card: Model, scorer: CardScorer) -> list[DisplayTable]:
    """Return the rule list, the slopes' lookups, the grids, the unknown rows and the risks."""
    stored_points = [points for term in scorer.terms for points in list_stored_points(term)]
    decimal_places = count_decimal_places([scorer.baseline, *stored_points])
    tables = [_build_rule_list(card, scorer, decimal_places)]

    features = {feature.name: feature for feature in card.features}
    for term_index, term in enumerate(scorer.terms):
        if isinstance(term, SlopeTerm):
            tables += _split_wide_grid(_build_slope_lookup(term, features[term.feature]))
        elif len(term.axes) > 1:
            term_rows = [scorer.rows[index] for index in scorer.get_term_rows(term_index)]
            tables += _split_wide_grid(_build_interaction_grid(term, term_rows, decimal_places))

    rows = [row for row in scorer.rows if row.is_shown and row.unknown and len(row.features) == 1]
    if rows:
        cells = [[row.rule, _format_points(row.points, scorer.decimal_places)] for row in rows]
        rules = {(index, 1): row.rule for index, row in enumerate(rows)}
        tables.append(DisplayTable("If a value is unknown", _get_rule_header(card), cells, rules))
    if ranges := _find_independent_ranges(scorer):
        cells = [
            [name, *(_format_points(points, decimal_places) for points in extremes)]
            for name, extremes in ranges.items()
        ]
        tables.append(DisplayTable(RANGE_TABLE_TITLE, ["feature", "lowest", "highest"], cells))
    return [*tables, *build_risk_tables(card, scorer)]


def _format_points(points: float, decimal_places: int) -> str:
    """Format signed points with at least `decimal_places`. An average may need more."""
    if isnan(points):
        return ""
    if isinf(points):
        return "no limit"
    decimal_places = max(decimal_places, count_decimal_places([points]))
    return f"{points:+.{decimal_places}f}" if points else "0"


def _get_rule_header(card: Model) -> list[str]:
    return ["rule", f"points ({card.total_unit})" if card.total_unit else "points"]


def _build_rule_list(card: Model, scorer: CardScorer, decimal_places: int) -> DisplayTable:
    cells = [["baseline", f"{scorer.baseline:.{decimal_places}f}"]]
    rules = {}
    for term_index, term in enumerate(scorer.terms):
        rows = [scorer.rows[index] for index in scorer.get_term_rows(term_index)]
        for row in rows:
            if row.is_shown and not row.unknown and len(row.features) == 1:
                rules[len(cells), 1] = row.rule
                points = (
                    _format_slope_range(term, decimal_places)
                    if isinstance(term, SlopeTerm)
                    else _format_points(row.points, decimal_places)
                )
                cells.append([row.rule, points])
    return DisplayTable("", _get_rule_header(card), cells, rules)


def _format_slope_range(term: SlopeTerm, decimal_places: int) -> str:
    extremes = sorted(term.compute_points(np.array(term.clip_bounds)).tolist(), key=abs)
    if isinf(extremes[1]):
        return "by value"
    return " to ".join(_format_points(points, decimal_places) for points in extremes)


def _build_slope_lookup(term: SlopeTerm, feature: Feature) -> DisplayTable:
    """Return every step of a short staircase, or else the points at some round values."""
    heading = f"{feature.name} ({feature.unit})" if feature.unit else feature.name
    if staircase := build_staircase(term):
        title = f"Points for {feature.name}"
        labels, points = staircase.axes[0].format_bin_labels()[:-1], staircase.to_array()
    else:
        title = f"Points for {feature.name}, at round values"
        values = choose_sample_values(term, feature)
        labels, points = list(map(format_number, values)), term.compute_points(np.array(values))
        if values[0] == term.start:
            labels[0] = f"≤ {labels[0]}"
        if values[-1] == term.end:
            labels[-1] = f"≥ {labels[-1]}"

    decimal_places = count_decimal_places([term.step])
    cells = [_format_points(value, decimal_places) for value in points.tolist()]
    return DisplayTable(title, [heading, *labels], [["points", *cells]])


def build_staircase(term: SlopeTerm) -> Term | None:
    """Return a table with the same points as `term`, if it has few bins and short cuts."""
    first, last = term.arrays.count_steps(np.array(term.clip_bounds)).tolist()
    if not 0 < abs(last - first) <= MAX_SLOPE_STEPS or _steps_at_whole_numbers(term):
        return None

    counts = np.linspace(first, last, int(abs(last - first)) + 1).round().astype(int).tolist()
    reference = Fraction(to_decimal(term.reference_value))
    cuts = [reference + Fraction(sum(pair), 2) / term.steps_per_unit for pair in pairwise(counts)]
    if any(Fraction(f"{float(cut):.8g}") != cut for cut in cuts):
        return None

    # A half is rounded away from zero, so a cut belongs to the bin farther from the reference.
    sides: tuple[Side, ...] = tuple("left" if cut > reference else "right" for cut in cuts)
    axis = Axis(feature=term.feature, cuts=tuple(map(float, cuts)), closed=sides)
    step = to_decimal(term.step)
    return Term(axes=(axis,), points=tuple(float(count * step) for count in counts))


def _steps_at_whole_numbers(term: SlopeTerm) -> bool:
    """Return whether each whole number has its own step, so that a list of them needs no cuts."""
    return abs(term.steps_per_unit) == 1 and float(term.reference_value).is_integer()


def choose_sample_values(term: SlopeTerm, feature: Feature) -> list[float]:
    """Return round values between the slope's ends, or else the feature's."""
    candidates = [
        (term.start, term.end),
        feature.seen or (None, None),
        feature.limits or (None, None),
    ]
    low, high = (
        next((end for end in ends if end is not None), None)
        for ends in zip(*candidates, strict=True)
    )
    if low is None or high is None or low >= high:
        sign = -1 if term.end is not None else 1
        origin = next(
            end for end in (term.start, term.end, term.reference_value) if end is not None
        )
        return sorted(
            float(to_decimal(origin) + sign * offset) for offset in _UNBOUNDED_SAMPLE_OFFSETS
        )

    exponent = floor(log10((high - low) / MAX_SLOPE_SAMPLES))
    spacings = (Fraction(10) ** exponent * digit for digit in (1, 2, 5, 10, 20))
    spacing = next(item for item in spacings if (high - low) / item < MAX_SLOPE_SAMPLES)
    if _steps_at_whole_numbers(term) and high - low <= MAX_SLOPE_STEPS:
        spacing = Fraction(1)
    multiples = range(floor(Fraction(low) / spacing), ceil(Fraction(high) / spacing) + 1)
    values = np.array([float(multiple * spacing) for multiple in multiples])
    valid_values = values.clip(*resolve_bounds(feature.limits)).clip(*term.clip_bounds)
    return sorted(set(valid_values.tolist()))


def _get_grid_labels(term: Term, axis: Axis) -> list[str]:
    """Return the bin labels of an axis. The unknown bin is omitted if it has no points."""
    *labels, unknown_label = axis.format_bin_labels()
    if axis.unknown:
        labels.append(unknown_label)
    elif term.average is not None:
        labels.append(f"{unknown_label} (average)")
    return labels


def _build_interaction_grid(
    term: Term, rows: Sequence[CardRow], decimal_places: int
) -> DisplayTable:
    """Lay out a term with several axes. The axis with the shortest labels forms the columns."""
    axis_labels = [_get_grid_labels(term, axis) for axis in term.axes]
    label_widths = [len("  ".join(labels)) for labels in axis_labels]
    column_axis = min(reversed(range(len(term.axes))), key=label_widths.__getitem__)

    row_indices = np.arange(len(rows)).reshape([axis.bin_count + 1 for axis in term.axes])
    row_indices = row_indices[tuple(slice(len(labels)) for labels in axis_labels)]
    column_labels = axis_labels.pop(column_axis)
    row_indices = np.moveaxis(row_indices, column_axis, -1).reshape(-1, len(column_labels))

    cells = []
    for labels, indices in zip(product(*axis_labels), row_indices, strict=True):
        points = [_format_points(rows[index].points, decimal_places) for index in indices]
        cells.append(["; ".join(labels), *points])
    rules = {
        (grid_row, grid_column + 1): rows[int(index)].rule
        for (grid_row, grid_column), index in np.ndenumerate(row_indices)
    }

    row_features = list(term.features)
    column_feature = row_features.pop(column_axis)
    title = f"{' and '.join(row_features)} (down) with {column_feature} (across)"
    return DisplayTable(title, ["; ".join(row_features), *column_labels], cells, rules)


def _split_wide_grid(grid: DisplayTable) -> list[DisplayTable]:
    """Split the columns over as many tables as `MAX_GRID_WIDTH` requires. Headers wrap."""
    column_groups: list[list[int]] = []
    group_width = 0
    for column in range(1, len(grid.header)):
        words = [
            *(grid.header[column].split() if grid.rules else [grid.header[column]]),
            *(row[column] for row in grid.rows),
        ]
        column_width = max(map(len, words)) + 2
        if not column_groups or group_width + column_width > MAX_GRID_WIDTH:
            column_groups.append([])
            group_width = 0
        column_groups[-1].append(column)
        group_width += column_width
    return [_select_grid_columns(grid, columns) for columns in column_groups]


def _select_grid_columns(grid: DisplayTable, columns: Sequence[int]) -> DisplayTable:
    """Return the row labels with the given columns, which count from 1."""
    title = grid.title if columns[0] == 1 else f"{grid.title}, continued"
    header, *cells = (
        [row[0], *(row[column] for column in columns)] for row in (grid.header, *grid.rows)
    )
    rules = {
        (row_index, new_column): grid.rules[row_index, column]
        for row_index in range(len(cells))
        for new_column, column in enumerate(columns, 1)
        if grid.rules
    }
    return DisplayTable(title, header, cells, rules)


def _find_independent_ranges(scorer: CardScorer) -> dict[str, tuple[float, float]]:
    """Return the lowest and highest points of each feature that has no unknown bin and no grid.

    They can be added without regard to any other term.
    """
    names = scorer.features_without_unknown_bin - _find_grid_features(scorer)
    return {
        row.features[0]: extremes
        for index, row in enumerate(scorer.rows)
        if row.features[0] in names and (extremes := scorer.get_row_range(index))
    }


def format_slope_instructions(scorer: CardScorer) -> Iterator[str]:
    """Yield the sentence on how the points of slopes are rounded, if the card has any."""
    names_by_step = defaultdict(list)
    for term in scorer.terms:
        if isinstance(term, SlopeTerm):
            names_by_step[format_number(term.step)].append(term.feature)
    steps = [
        step if len(names_by_step) == 1 else f"{step} for {', '.join(dict.fromkeys(names))}"
        for step, names in names_by_step.items()
    ]
    if steps:
        yield (
            f"Round the points of each slope to the nearest {'; '.join(steps)}, with halves "
            "away from zero."
        )


def format_unknown_instructions(card: Model, scorer: CardScorer) -> Iterator[str]:
    """Yield the sentences that explain how to score an unknown value by hand."""
    unbinned_names = scorer.features_without_unknown_bin
    total = card.link_function.total_name

    if _find_independent_ranges(scorer):
        yield (
            f'If a value in the table "{RANGE_TABLE_TITLE}" is unknown, add up a lowest and a '
            "highest total, with that table's points for it."
        )
    if grid_names := sorted(unbinned_names & _find_grid_features(scorer)):
        yield (
            f"If {' or '.join(grid_names)} is unknown, add up the card for every value that it "
            "could have, using the same one in all tables, and keep the lowest and highest total."
        )
    if not unbinned_names:
        return

    consequences = [f"The {total} is then between those totals."]
    if any(term.average is None and unbinned_names & set(term.features) for term in scorer.terms):
        consequences.append(f"Without a training average, there is no single {total}.")
    if card.interval:
        consequences.append("The interval starts below the lowest, and ends above the highest.")
    if card.flag:
        consequences.append("The flag is undecided unless both totals give the same flag.")
    yield " ".join(consequences)


def _find_grid_features(scorer: CardScorer) -> set[str]:
    return {name for term in scorer.terms if len(term.axes) > 1 for name in term.features}
