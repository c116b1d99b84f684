"""A card's printed tables. They are built from the rows that scoring uses."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, isnan

import numpy as np

from barocard_scoring.models.base import Model
from barocard_scoring.models.calibration import RiskCurve
from barocard_scoring.models.card_scorer import CardRow, CardScorer
from barocard_scoring.models.terms import Axis, Term
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import count_decimal_places, format_number

RANGE_TABLE_TITLE = "Range of an unknown value"

# In characters, without the row labels. A grid of this width fits on A4 and Letter.
MAX_GRID_WIDTH = 72
MAX_COMPLETE_RISK_PROFILE_STEPS = 60
MAX_RISK_PROFILE_STEPS = 12
# The risk profile spans risks from 0.5% to 99.5%.
MAX_RISK_PROFILE_LOG_ODDS = 5.3


def build_card_tables(card: Model, scorer: CardScorer) -> list[DisplayTable]:
    """Return the rule list, a grid for each interaction, the unknown rows and the risk profile."""
    shown_rows = [row for row in scorer.rows if row.is_shown]
    decimal_places = count_decimal_places([scorer.baseline, *(row.points for row in shown_rows)])
    main_effect_rows = [row for row in shown_rows if len(row.features) == 1]

    known_rows = [row for row in main_effect_rows if not row.unknown]
    baseline_cells = ["baseline", f"{scorer.baseline:.{decimal_places}f}"]
    tables = [_build_rule_list(card, "", known_rows, decimal_places, [baseline_cells])]

    for term in scorer.terms:
        if len(term.axes) > 1:
            term_rows = [row for row in scorer.rows if row.features == term.features]
            tables += _split_wide_grid(_build_interaction_grid(term, term_rows, decimal_places))

    if unknown_rows := [row for row in main_effect_rows if row.unknown]:
        tables.append(_build_rule_list(card, "If a value is unknown", unknown_rows, decimal_places))
    if independent_terms := _find_independent_terms(scorer):
        tables.append(_build_unknown_range_table(independent_terms, decimal_places))

    curve = card.risk_curve
    if not card.link_function.estimates_target and curve and curve.slope:
        tables.append(_build_risk_profile(card, scorer, curve, decimal_places))
    return tables


def _format_points(points: float, decimal_places: int) -> str:
    if isnan(points):
        return ""
    return f"{points:+.{decimal_places}f}" if points else "0"


def _build_rule_list(
    card: Model,
    title: str,
    rows: Sequence[CardRow],
    decimal_places: int,
    leading_cells: Sequence[Sequence[str]] = (),
) -> DisplayTable:
    unit = card.total_unit
    header = ["rule", f"points ({unit})" if unit else "points"]
    rule_cells = [[row.rule, _format_points(row.points, decimal_places)] for row in rows]
    rules = {(index, 1): row.rule for index, row in enumerate(rows, len(leading_cells))}
    return DisplayTable(title, header, [*leading_cells, *rule_cells], rules)


def _build_unknown_range_table(terms: Sequence[Term], decimal_places: int) -> DisplayTable:
    cells = []
    for term in terms:
        lowest = _format_points(min(term.points), decimal_places)
        highest = _format_points(max(term.points), decimal_places)
        cells.append([term.name, lowest, highest])
    return DisplayTable(RANGE_TABLE_TITLE, ["feature", "lowest", "highest"], cells)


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
        words = [*grid.header[column].split(), *(row[column] for row in grid.rows)]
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
    }
    return DisplayTable(title, header, cells, rules)


def _build_risk_profile(
    card: Model, scorer: CardScorer, curve: RiskCurve, decimal_places: int
) -> DisplayTable:
    scores = _list_risk_profile_scores(card, scorer, curve, decimal_places)
    risks = curve.predict_probability(scores)
    cells = [
        [format_number(score), _format_risk(risk)]
        for score, risk in zip(scores, risks, strict=True)
    ]
    return DisplayTable("Risk profile", ["score", "risk"], cells)


def _format_risk(risk: float) -> str:
    """Format a percentage. No score makes an outcome certain, so 0% and 100% are never shown."""
    text = f"{risk:.1%}"
    return {"0.0%": "under 0.1%", "100.0%": "over 99.9%"}.get(text, text)


def _list_risk_profile_scores(
    card: Model, scorer: CardScorer, curve: RiskCurve, decimal_places: int
) -> FloatArray:
    """Return every score, or if there are too many, round ones and those around the cutoff."""
    scale = 10**decimal_places
    points = [scorer.baseline, *(row.points for row in scorer.rows if not isnan(row.points))]
    unit = (gcd(*(round(value * scale) for value in points)) or 1) / scale
    low, high = scorer.bounds
    if (high - low) / unit <= MAX_COMPLETE_RISK_PROFILE_STEPS:
        return np.arange(low, high + unit / 2, unit).round(decimal_places) + 0.0

    log_odds_range = (-MAX_RISK_PROFILE_LOG_ODDS, MAX_RISK_PROFILE_LOG_ODDS)
    score_range = sorted((log_odds - curve.intercept) / curve.slope for log_odds in log_odds_range)
    start, end = np.clip(score_range, low, high)
    steps = (unit * digit * 10**power for power in range(17) for digit in (1, 2, 5))
    step = next(step for step in steps if (end - start) / step <= MAX_RISK_PROFILE_STEPS)
    scores = np.arange(np.ceil(start / step), np.floor(end / step) + 1) * step

    if card.decision:
        lowest_flagged = np.ceil(round(card.decision.cutoff / unit, 6)) * unit
        scores = np.append(scores, np.clip([lowest_flagged - unit, lowest_flagged], low, high))
    distinct_scores: FloatArray = np.unique(scores.round(decimal_places)) + 0.0
    return distinct_scores


def _find_independent_terms(scorer: CardScorer) -> list[Term]:
    """Return the terms whose one feature has no unknown bin, and is in no grid.

    Their lowest and highest points can be added without regard to any other term.
    """
    names = scorer.features_without_unknown_bin - _find_grid_features(scorer)
    return [term for term in scorer.terms if term.features[0] in names]


def format_unknown_instructions(card: Model, scorer: CardScorer) -> Iterator[str]:
    """Yield the sentences that explain how to score an unknown value by hand."""
    unbinned_names = scorer.features_without_unknown_bin
    total = card.link_function.total_name

    if _find_independent_terms(scorer):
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
