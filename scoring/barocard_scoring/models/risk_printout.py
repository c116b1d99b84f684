"""The printed tables that turn a total into a band or a risk."""

from collections.abc import Iterator
from math import gcd

import numpy as np

from barocard_scoring.models.base import Model
from barocard_scoring.models.calibration import RiskCurve
from barocard_scoring.models.card_scorer import CardScorer, list_stored_points
from barocard_scoring.models.risk import RiskTable
from barocard_scoring.models.terms import Axis
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.number_text import format_number

RISK_TABLE_TITLE = "Risk profile"
BAND_TABLE_TITLE = "Bands"
MAX_COMPLETE_RISK_PROFILE_STEPS = 60
MAX_RISK_PROFILE_STEPS = 12
# The risk profile spans risks from 0.5% to 99.5%.
MAX_RISK_PROFILE_LOG_ODDS = 5.3


def build_risk_tables(card: Model, scorer: CardScorer) -> Iterator[DisplayTable]:
    """Yield the risks of a score, and the bands, where the card has them."""
    curve = card.risk_curve
    if isinstance(card.risk, RiskTable):
        yield _build_stored_risk_table(card, card.risk)
    elif not card.link_function.estimates_target and curve and curve.slope:
        yield _build_risk_profile(card, scorer, curve)
    if card.bands:
        yield _build_band_table(card)


def _build_stored_risk_table(card: Model, risk: RiskTable) -> DisplayTable:
    headings = [column.heading for column in card.link_function.list_risk_columns(card.target)]
    header = [card.link_function.total_name, *(headings or ["risk"])]
    cells = [
        [format_number(score), *map(_format_stored_risk, risks)] for score, *risks in risk.table
    ]
    if risk.at_risk:
        header += [f"at risk at {label}" for label in card.risk_labels] or ["patients"]
        for row, counts in zip(cells, risk.at_risk, strict=True):
            row += [f"{count:,}" for count in counts]
    return DisplayTable(RISK_TABLE_TITLE, header, cells)


def _build_band_table(card: Model) -> DisplayTable:
    cuts = tuple(band.max for band in card.bands if band.max is not None)
    labels = (
        Axis(feature="total", cuts=cuts, closed="right").format_bin_labels() if cuts else ["any"]
    )
    header = ["band", card.link_function.total_name]
    cells = [[band.name, label] for band, label in zip(card.bands, labels, strict=False)]
    if risks := [band.risk for band in card.bands if band.risk is not None]:
        header.append(f"chance of {card.condition}" if card.condition else "risk")
        cells = [[*row, _format_stored_risk(risk)] for row, risk in zip(cells, risks, strict=True)]
    return DisplayTable(BAND_TABLE_TITLE, header, cells)


def _format_stored_risk(risk: float) -> str:
    """Format a percentage with all its stored digits, since scoring returns that very number."""
    return f"{format_number(round(100 * risk, 10))}%"


def _build_risk_profile(card: Model, scorer: CardScorer, curve: RiskCurve) -> DisplayTable:
    scores = _list_risk_profile_scores(card, scorer, curve)
    risks = curve.predict_probability(scores)
    cells = [
        [format_number(score), _format_risk(risk)]
        for score, risk in zip(scores, risks, strict=True)
    ]
    return DisplayTable(RISK_TABLE_TITLE, ["score", "risk"], cells)


def _format_risk(risk: float) -> str:
    """Format a percentage. No score makes an outcome certain, so 0% and 100% are never shown."""
    text = f"{risk:.1%}"
    return {"0.0%": "under 0.1%", "100.0%": "over 99.9%"}.get(text, text)


def _list_risk_profile_scores(card: Model, scorer: CardScorer, curve: RiskCurve) -> FloatArray:
    """Return every score, or if there are too many, round ones and those around the cutoff."""
    decimal_places, scale = scorer.decimal_places, scorer.scale
    points = [
        scorer.baseline,
        *(value for term in scorer.terms for value in list_stored_points(term)),
    ]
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
